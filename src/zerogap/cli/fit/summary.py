"""How well a model does on the rows that it was fitted to.

The facts of a fit, as `zerogap fit --json` prints them.

The facts of a fit in plain words.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from zerogap.cli.fit.steps import Outcome
from zerogap.cli.output import certificate_facts, shown_labels
from zerogap.data.dataset import Block
from zerogap.explanation.document import counted
from zerogap.tables.batch import listing
from zerogap.tables.model import Encoded, TableDataset
from zerogap.text import printable

# Scoring every row of a large kernel fit could take as long as the fit.
_MOST_KERNEL_ROWS = 10_000


def training_score(model: Any, examples: Encoded | TableDataset) -> dict[str, float]:
    """The `rows` that were scored, and their `accuracy`, `outliers`, or `r2` and `rmse`."""
    core, inference = model.model_, getattr(model, "inference", None)
    if isinstance(examples, TableDataset):
        if inference is not None and inference.has_constant:  # This spares a pass over the files.
            rmse = np.sqrt(inference.ssr / core.factor.sums[0])
            return {"rows": core.factor.n_rows, "r2": inference.rsquared, "rmse": rmse}
        return score(core, examples.blocks())
    block = examples.as_block()
    if getattr(core, "planes", True) is None and len(block.y) > _MOST_KERNEL_ROWS:
        rows = np.sort(np.random.default_rng(0).permutation(len(block.y))[:_MOST_KERNEL_ROWS])
        weights = None if block.weights is None else block.weights[rows]
        block = Block(block.X[rows], block.y[rows], weights)
    return score(core, [block])


def score(core: Any, blocks: Iterable[Block]) -> dict[str, float]:
    """Weights count as repeats."""
    is_one_class = getattr(core.settings, "formulation", "") == "one_class"
    classifies = getattr(core, "classes", None) is not None
    n_rows, sums, origin = 0, np.zeros(4), None
    for block in blocks:
        weights = np.ones(len(block.y)) if block.weights is None else block.weights
        predicted, n_rows = core.predict(block.X), n_rows + len(block.y)
        if is_one_class or classifies:
            terms = [1, predicted == (-1 if is_one_class else block.y), 0, 0]
        else:
            origin = block.y.mean() if origin is None else origin  # Against cancellation.
            terms = [1, (predicted - block.y) ** 2, block.y - origin, (block.y - origin) ** 2]
        sums += [np.sum(weights * term) for term in terms]
    with np.errstate(all="ignore"):
        mean, first, second = sums[1:] / sums[0]
        if is_one_class or classifies:
            return {"rows": n_rows, "outliers" if is_one_class else "accuracy": mean}
        return {"rows": n_rows, "r2": 1 - mean / (second - first**2), "rmse": np.sqrt(mean)}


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


_MOST_COEFFICIENTS_SHOWN = 40


def text(outcome: Outcome, facts: Facts) -> str:
    saved = f"Saved in {facts['output']}." if facts["output"] else "Not saved: add -o MODEL.zg."
    opening = [*_model_lines(outcome, facts), *_data_lines(outcome, facts)]
    closing = [*_settings_lines(facts), _score_line(facts), *_held_out_lines(facts)]
    if "inference" in facts:  # Its summary ends with the certificate.
        middle = str(outcome.model.summary()).split("\n")[2:]
        paragraphs = [opening, middle + closing, [saved]]
    else:
        closing.append(str(outcome.model.model_.certificate))
        paragraphs = [opening, list(_coefficient_lines(outcome, facts)), closing, [saved]]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)


def _model_lines(outcome: Outcome, facts: Facts) -> Iterator[str]:
    kind = outcome.kind
    target = f" to predict {facts['target']!r}" if facts.get("target") else ""
    name = "" if kind.name == "least-squares" else f" ({kind.name})"
    yield f"Fitted {kind.title}{name}{target}."
    yield from outcome.advice


def _data_lines(outcome: Outcome, facts: Facts) -> Iterator[str]:
    used = f"Used {counted(facts['rows'], 'row')} and {counted(len(facts['features']), 'feature')}"
    if outcome.roles is None or outcome.profile is None:
        yield f"{used}, as they are."
        return
    columns = outcome.model.encoding.columns
    scaled = any((column.centre, column.scale) != (0, 1) for column in columns)
    yield used + ", with numbers standardised" * scaled + ", streamed" * facts["streamed"] + "."
    if facts["rows_dropped"]:
        gaps = ", ".join(f"{name} {count:,}" for name, count in facts["missing"].items())
        yield f"Dropped {counted(facts['rows_dropped'], 'row')} with missing values ({gaps})."
    if levels := [f"{c.name} ({counted(len(c.levels), 'level')})" for c in columns if c.levels]:
        yield f"Encoded as categories: {', '.join(levels)}."
    if dates := [column.name for column in columns if column.kind == "date"]:
        yield f"Read as dates, in days since 1970: {', '.join(dates)}."
    for column in filter(None, [outcome.model.target, *columns]):
        levels_of = outcome.profile.spellings
        spellings = levels_of(column.name, column.keep_case) if column.levels else []
        if merged := [" = ".join(alike) for alike in spellings if len(alike) > 1]:
            yield f"Taken as one level of {column.name!r}: {listing(merged)} (see --keep-case)."
    for name, reason in facts["left_out"].items():
        yield f"Left out {name!r}: {reason}."
    for name, doubt in facts["doubtful"].items():
        yield f"{name!r} {doubt}. If it is an identifier, see --exclude and --categorical."


def _coefficient_lines(outcome: Outcome, facts: Facts) -> Iterator[str]:
    if not 0 < len(facts.get("coefficients", ())) <= _MOST_COEFFICIENTS_SHOWN:
        return
    rows = [("Intercept", facts["intercept"]), *facts["coefficients"].items()]
    favoured = f", positive for {facts['classes'].tolist()[1]!r}" if "classes" in facts else ""
    yield f"Coefficients, in the data's own units{favoured}:"
    width = max(len(str(name)) for name, _ in rows)
    unknown = _undetermined(outcome)
    for place, (name, value) in enumerate(rows):
        shown = "-" if place in unknown else f"{value + 0:.6g}"
        yield f"  {name:<{width}}  {shown:>12}"
    if unknown:
        from zerogap.inference.summary import dependence_note

        yield dependence_note([str(rows[place][0]) for place in sorted(unknown)])


def _undetermined(outcome: Outcome) -> set[int]:
    """Positions among the intercept and the coefficients."""
    places = set(map(int, getattr(outcome.model.model_, "unidentified", ())))
    encoding = getattr(outcome.model, "encoding", None)
    if places and encoding is not None and encoding.centres.any():
        return places | {0}  # In the data's own units, the intercept takes a part of each slope.
    return places


def _settings_lines(facts: Facts) -> Iterator[str]:
    settings = facts["parameters"]
    shown = {name: settings[name] for name in ("C", "nu", "epsilon", "alpha") if name in settings}
    if settings.get("kernel", "linear") not in ("linear", "precomputed"):
        shown["gamma"] = facts["gamma"]
    named = [f"{name} {settings[name]}" for name in ("kernel", "loss") if name in settings]
    if named or shown:
        yield f"Settings: {', '.join(named + [f'{n} = {v:.4g}' for n, v in shown.items()])}."
    if "classes" in facts:
        yield f"Classes: {listing(facts['classes'].tolist())}."
    if "support_vectors" in facts:
        margins = np.unique([f"{bound(facts['margins']):.4g}" for bound in (min, max)])
        margin = " to ".join(sorted(margins, key=float))
        yield f"{counted(facts['support_vectors'], 'support vector')}; the margin is {margin}."


def _held_out_lines(facts: Facts) -> Iterator[str]:
    if score := facts.get("held_out_score"):
        name, form = ("accuracy", ".2%") if "accuracy" in score else ("rmse", ".4g")
        title = "Accuracy" if name == "accuracy" else "RMSE"
        if "class_weighted" in score:
            title = "Class-weighted accuracy"
        yield f"{title} on held-out rows, in {score['folds']} folds: {score[name]:{form}}."
        if tuning := facts.get("tuning"):
            tuned = " and ".join(key for key, values in tuning["grid"].items() if len(values) > 1)
            count = tuning[name].size
            yield f"Tuned {tuned}: as the best of {count} scores, that is a little optimistic."


def _score_line(facts: Facts) -> str:
    score = facts["training_score"]
    rows = (
        "the"
        if score["rows"] == facts["rows"] or facts.get("streamed")
        else f"a sample of {score['rows']:,}"
    )
    if "accuracy" in score:
        return f"Accuracy on {rows} training rows: {score['accuracy']:.2%}."
    if "outliers" in score:
        return f"Outliers among {rows} training rows: {score['outliers']:.2%}."
    return f"On {rows} training rows, R² is {score['r2']:.4g} and the RMSE {score['rmse']:.4g}."
