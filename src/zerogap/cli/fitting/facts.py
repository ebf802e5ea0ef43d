"""The facts of a fit, as `zerogap fit --json` prints them."""

from dataclasses import asdict
from typing import Any

from zerogap.cli.fitting.scores import training_score
from zerogap.cli.fitting.steps import Outcome
from zerogap.cli.printing import certificate_facts, shown_labels
from zerogap.io.tables.dataset import TableDataset

Facts = dict[str, Any]

_STATISTICS = "cov_type nobs df_model df_resid rsquared rsquared_adj fvalue f_pvalue aic bic"


def facts_of(outcome: Outcome) -> Facts:
    core = outcome.model.model_
    settings = asdict(core.settings)
    taken = outcome.kind.parameters.replace("alphas", "alpha").split()
    return {
        "model": outcome.kind.name,
        "parameters": {name: settings[name] for name in taken if name in settings},
        **_data_facts(outcome),
        **(_svm_facts(core) if outcome.kind.is_svm else {}),
        **_plane_facts(outcome),
        **_inference_facts(getattr(outcome.model, "inference", None)),
        "training_score": training_score(outcome.model, outcome.examples),
        **_search_facts(outcome.search),
        "certificate": certificate_facts(core.certificate),
    }


def _data_facts(outcome: Outcome) -> Facts:
    roles, profile, model = outcome.roles, outcome.profile, outcome.model
    if roles is None or profile is None:
        names = [str(index) for index in model.features]
        return {"rows": len(outcome.examples.whole().lines), "rows_dropped": 0, "features": names}
    return {
        "target": roles.target,
        "rows": profile.n_rows,
        "rows_dropped": profile.n_dropped,
        "missing": dict(profile.gaps.most_common()),
        "left_out": roles.selection.left_out,
        "doubtful": roles.selection.suspects,
        "streamed": isinstance(outcome.examples, TableDataset),
        "features": model.encoding.feature_names,
    }


def _svm_facts(core: Any) -> Facts:
    found = {"margins": core.margins}
    if core.classes is not None:
        found["classes"] = shown_labels(core.classes)
    if hasattr(core, "kernel"):
        found |= {"gamma": core.kernel.gamma, "support_vectors": len(core.support)}
    return found


def _plane_facts(outcome: Outcome) -> Facts:
    """A single linear function, in the user's units. Of two classes, it favours the second."""
    core, encoding = outcome.model.model_, getattr(outcome.model, "encoding", None)
    if not outcome.kind.is_svm:
        weights, intercept = core.coef, core.intercept
    elif core.planes is not None and len(core.planes) == 1:
        sign = -1 if hasattr(core, "kernel") and core.classes is not None else 1
        weights, intercept = sign * core.planes[0], sign * core.intercept[0]
    else:
        return {}
    if encoding is None:
        names = outcome.model.features.tolist()
    else:
        names, weights = encoding.feature_names, weights / encoding.scales
        intercept = intercept - weights @ encoding.centres
    return {"intercept": intercept, "coefficients": dict(zip(names, weights.tolist(), strict=True))}


def _inference_facts(inference: Any) -> Facts:
    if inference is None:
        return {}
    by_term = {name: getattr(inference, name) for name in ("params", "bse", "tvalues", "pvalues")}
    by_term["conf_int"] = inference.conf_int()
    return {
        "inference": {
            name: dict(zip(inference.names, by_term[name], strict=True)) for name in by_term
        }
        | {name: getattr(inference, name) for name in [*_STATISTICS.split(), "dependent_columns"]}
    }


def _search_facts(search: Any) -> Facts:
    if search is None:
        return {}
    name, shown = "rmse" if search.measure == "RMSE" else "accuracy", search.shown
    found = {
        "held_out_score": {"folds": search.scores.shape[-1], name: shown.flat[search.best_index]}
    }
    if search.measure == "class-weighted accuracy":
        found["held_out_score"]["class_weighted"] = True
    if shown.size > 1:
        found["tuning"] = {"best": search.best, "grid": search.axes, name: shown}
    return found
