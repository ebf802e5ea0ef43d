"""The facts of a fit, as `zerogap fit --json` prints them, and the same in plain words."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from zerogap.arrays import Floats
from zerogap.cli.fit.steps import Outcome
from zerogap.cli.output import certificate_facts, shown_labels
from zerogap.data.dataset import Block
from zerogap.explanation.document import counted
from zerogap.fitted import Fitted, as_fitted
from zerogap.kernels.specs import parameters_of
from zerogap.model import Affine, KernelExpansion
from zerogap.quantiles.model import pinball_losses
from zerogap.registry import LEAST_SQUARES, QUANTILE, SVM
from zerogap.tables.batch import listing
from zerogap.tables.dataset import TableDataset
from zerogap.tables.model import TableModel
from zerogap.tables.recipe import Encoded
from zerogap.text import printable
from zerogap.tuning.scorers import SCORERS

if TYPE_CHECKING:
    from zerogap.inference.estimates import Estimates
    from zerogap.inference.result import Inference
    from zerogap.least_squares.model import LeastSquaresModel
    from zerogap.quantiles.model import QuantileModel
    from zerogap.svm.models import SvmModel
    from zerogap.tuning.search import Search

# Scoring every row of a large kernel fit could take as long as the fit.
_MOST_KERNEL_ROWS = 10_000
_MOST_COEFFICIENTS_SHOWN = 40
_WORDS_SHOWN, _CLASSES_SHOWN = 8, 20
_OUTLIER = -1  # What a one-class model predicts for one.
_STATISTICS = "cov_type nobs df_model df_resid rsquared rsquared_adj fvalue f_pvalue aic bic"
_QUANTILE_STATISTICS = "cov_type nobs df_model df_resid loss prsquared fvalue f_pvalue"
# Of the parameters that are real numbers, those that the summary's line of settings leaves out.
_UNSHOWN = {"gamma", "coef0", "intercept_scaling", "learning_rate", "tol", "max_time", "cache_size"}

Facts = dict[str, Any]


def facts_of(outcome: Outcome) -> Facts:
    fitted = as_fitted(outcome.model)
    core, form = fitted.core, fitted.core.decision_form()
    taken = {"alpha" if name == "alphas" else name for name in outcome.spec.parameters}
    assert core.certificate is not None
    facts = {
        "model": outcome.spec.name,
        "parameters": {name: value for name, value in vars(core.settings).items() if name in taken},
        "solver": core.solver,
        **_data_facts(outcome, fitted),
    }
    if outcome.spec.module == SVM:
        facts["margins"] = cast("SvmModel", core).margins
    if core.classes is not None:
        facts["classes"] = shown_labels(core.classes)
    if isinstance(form, KernelExpansion):
        facts |= {"gamma": form.kernel.gamma, "support_vectors": len(form.support)}
    if form.coef is not None and len(form.coef) == 1:
        facts |= _plane_facts(fitted, facts["features"], form.coef[0], form.intercept[0])
    if form.coef is not None and (words := _telling_words(fitted, form)):
        facts["words"] = words
    statistics = _QUANTILE_STATISTICS if outcome.spec.module == QUANTILE else _STATISTICS
    return facts | {
        **inference_facts(fitted.inference, statistics),
        "training_score": _training_score(fitted, outcome.examples, is_slow=form.coef is None),
        **_search_facts(outcome.search),
        "certificate": certificate_facts(core.certificate),
    }


def _data_facts(outcome: Outcome, fitted: Fitted) -> Facts:
    roles, profile = outcome.roles, outcome.profile
    if fitted.libsvm is not None:
        names = [str(index) for index in fitted.libsvm.features]
        return {"rows": len(outcome.examples.whole().lines), "rows_dropped": 0, "features": names}
    assert roles is not None and profile is not None
    return {
        "target": roles.target,
        "rows": profile.n_rows,
        "rows_dropped": profile.n_dropped,
        "missing": dict(profile.gaps.most_common()),
        "filled": dict(profile.filled.most_common()),
        "texts": roles.selection.texts,
        "left_out": roles.selection.left_out,
        "doubtful": roles.selection.suspects,
        "streamed": isinstance(outcome.examples, TableDataset),
        "features": fitted.features.names,
    }


def _plane_facts(fitted: Fitted, names: list[str], coef: Floats, intercept: float) -> Facts:
    """A single linear function, in the user's units. Of two classes, it favours the second."""
    if (encoding := fitted.encoding) is not None:
        coef = coef / encoding.scales
        intercept = intercept - float(coef @ encoding.centres)
    theta = np.append(intercept, coef)
    theta[list(_undetermined(fitted))] = np.nan
    intercept, *slopes = theta.tolist()
    return {"intercept": intercept, "coefficients": dict(zip(names, slopes, strict=True))}


def _telling_words(fitted: Fitted, form: Affine | KernelExpansion) -> dict[str, list[str]]:
    """The terms of free text that weigh most for each class, or for higher and lower values."""
    encoding, coef, classes = fitted.encoding, form.coef, fitted.core.classes
    if encoding is None or coef is None or (len(coef) > 1 and isinstance(form, KernelExpansion)):
        return {}
    terms = {
        start + at: term
        for column, start in zip(encoding.columns, encoding.starts.tolist(), strict=True)
        for at, term in enumerate(column.vocabulary.terms if column.vocabulary else ())
    }
    places = np.fromiter(terms, int)
    weights = np.vstack([-coef, coef]) if len(coef) == 1 else coef
    sides = ["lower", "higher"] if classes is None else map(str, shown_labels(classes).tolist())
    words = {}
    for side, row in zip(sides, weights, strict=True):
        heaviest = places[np.argsort(-row[places], kind="stable")[:_WORDS_SHOWN]]
        words[side] = [terms[place] for place in heaviest if row[place] > 0]
    return words if terms else {}


def _training_score(fitted: Fitted, examples: Encoded | TableDataset, is_slow: bool) -> Facts:
    """The `rows` that were scored, and their `accuracy`, `outliers`, or `r2` and `rmse`."""
    if isinstance(examples, TableDataset):
        inference = cast("Inference | None", fitted.inference)  # No other kind streams.
        if inference is not None and inference.has_constant and (factor := inference.model.factor):
            rmse = np.sqrt(inference.ssr / factor.sums[0])  # This spares a pass over the files.
            return {"rows": factor.n_rows, "r2": inference.rsquared, "rmse": rmse}
        return _score(fitted, examples.blocks())
    block = examples.as_block()
    if fitted.spec.module == QUANTILE:
        return _quantile_score(cast("QuantileModel", fitted.core), block)
    if is_slow and len(block.y) > _MOST_KERNEL_ROWS:
        rows = np.sort(np.random.default_rng(0).permutation(len(block.y))[:_MOST_KERNEL_ROWS])
        weights = None if block.weights is None else block.weights[rows]
        block = Block(block.X[rows], block.y[rows], weights)
    return _score(fitted, [block])


def _quantile_score(model: "QuantileModel", rows: Block) -> Facts:
    residuals = model.residuals(rows.X, rows.y)
    terms: dict[str, Any] = {
        "mean_pinball_loss": pinball_losses(residuals, model.settings.quantile),
        "share_below": residuals < 0,
        "share_above": residuals > 0,
    }
    means = {name: np.average(term, weights=rows.weights) for name, term in terms.items()}
    return {"rows": len(residuals), **means}


def _score(fitted: Fitted, blocks: Iterable[Block]) -> Facts:
    """Weights count as repeats."""
    task = fitted.spec.task
    n_rows, total_weight, sums, origin = 0, 0.0, np.float64(0), None
    for block in blocks:
        predicted = fitted.core.predict(block.X)
        if task == "regression":
            origin = block.y.mean() if origin is None else origin  # Against cancellation.
            terms = [(predicted - block.y) ** 2, block.y - origin, (block.y - origin) ** 2]
        else:
            terms = [predicted == (block.y if task == "classification" else _OUTLIER)]
        weights = np.ones(len(block.y)) if block.weights is None else block.weights
        n_rows, total_weight = n_rows + len(block.y), total_weight + weights.sum()
        sums = sums + np.array([np.sum(weights * term) for term in terms])
    with np.errstate(all="ignore"):
        means = np.divide(sums, total_weight).ravel()
        if task != "regression":
            return {"rows": n_rows, "accuracy" if fitted.spec.classifies else "outliers": means[0]}
        error, mean, mean_square = means
        return {"rows": n_rows, "r2": 1 - error / (mean_square - mean**2), "rmse": np.sqrt(error)}


def inference_facts(inference: "Estimates | None", statistics: str = _STATISTICS) -> Facts:
    if inference is None:
        return {}
    by_term = {name: getattr(inference, name) for name in ("params", "bse", "tvalues", "pvalues")}
    by_term["conf_int"] = inference.conf_int()
    return {
        "inference": {
            name: dict(zip(inference.names, by_term[name], strict=True)) for name in by_term
        }
        | {name: getattr(inference, name) for name in [*statistics.split(), "dependent_columns"]}
    }


def _search_facts(search: "Search | None") -> Facts:
    if search is None:
        return {}
    keys = {scorer.measure: scorer.key for scorer in SCORERS.values()}
    name, shown = keys.get(search.measure, "accuracy"), search.shown
    found = {
        "held_out_score": {"folds": search.scores.shape[-1], name: shown.flat[search.best_index]}
    }
    if search.measure == "class-weighted accuracy":
        found["held_out_score"]["class_weighted"] = True
    if shown.size > 1:
        found["tuning"] = {"best": search.best, "grid": search.axes, name: shown}
    return found


def text(outcome: Outcome, facts: Facts) -> str:
    saved = saved_line(facts)
    opening = [*_model_lines(outcome, facts), *_data_lines(outcome, facts)]
    closing = [*_settings_lines(facts), _score_line(facts), *_held_out_lines(facts)]
    fitted = as_fitted(outcome.model)
    if fitted.inference is not None:  # Its summary ends with the certificate.
        middle = str(fitted.inference.summary()).split("\n")[2:]
        paragraphs = [opening, middle + closing, [saved]]
    else:
        closing.append(str(fitted.core.certificate))
        middle = [*_coefficient_lines(fitted, facts), *_word_lines(facts)]
        paragraphs = [opening, middle, closing, [saved]]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)


def saved_line(facts: Facts) -> str:
    output = facts["output"]
    return printable(f"Saved in {output}.") if output else "Not saved: add -o MODEL.zg."


def _model_lines(outcome: Outcome, facts: Facts) -> Iterator[str]:
    target = f" to predict {facts['target']!r}" if facts.get("target") else ""
    yield f"{outcome.spec.title} ({outcome.spec.name}), fitted{target}."
    yield from outcome.advice


def _data_lines(outcome: Outcome, facts: Facts) -> Iterator[str]:
    used = f"Used {counted(facts['rows'], 'row')} and {counted(len(facts['features']), 'feature')}"
    if not isinstance(outcome.model, TableModel) or outcome.profile is None:
        yield f"{used}, as they are."
        return
    columns = outcome.model.encoding.columns
    if any((column.centre, column.scale) != (0, 1) for column in columns):
        used += ", with numbers standardised"
    yield f"{used}, streamed." if facts["streamed"] else f"{used}."
    if facts["rows_dropped"]:
        gaps = ", ".join(f"{name} {count:,}" for name, count in facts["missing"].items())
        yield f"Dropped {counted(facts['rows_dropped'], 'row')} with missing values ({gaps})."
    if filled := [f"{name} {count:,}" for name, count in facts["filled"].items()]:
        yield f"Filled in and flagged missing values ({', '.join(filled)}); see --drop-missing."
    for column in columns:
        if column.vocabulary is not None:
            yield f"Read {column.name!r} as free text: tf-idf of {column.width:,} words and pairs."
    if levels := [f"{c.name} ({counted(len(c.levels), 'level')})" for c in columns if c.levels]:
        yield f"Encoded as categories: {', '.join(levels)}."
    if dates := [column.name for column in columns if column.kind == "date"]:
        yield f"Read as dates, in days since 1970: {', '.join(dates)}."
    if any(column.clipped for column in columns):
        yield "A date outside the training range will be held at its nearer end."
    for column in filter(None, [outcome.model.target, *columns]):
        levels_of = outcome.profile.spellings
        spellings = levels_of(column.name, column.keep_case) if column.levels else []
        if merged := [" = ".join(alike) for alike in spellings if len(alike) > 1]:
            yield f"Taken as one level of {column.name!r}: {listing(merged)} (see --keep-case)."
    for name, reason in facts["left_out"].items():
        yield f"Left out {name!r}: {reason}."
    for name, doubt in facts["doubtful"].items():
        yield f"{name!r} {doubt}. If it is an identifier, see --exclude and --categorical."


def _coefficient_lines(fitted: Fitted, facts: Facts) -> Iterator[str]:
    if not 0 < len(facts.get("coefficients", ())) <= _MOST_COEFFICIENTS_SHOWN:
        return
    rows = [("Intercept", facts["intercept"]), *facts["coefficients"].items()]
    favoured = f", positive for {facts['classes'].tolist()[1]!r}" if "classes" in facts else ""
    yield f"Coefficients, in the data's own units{favoured}:"
    width = max(len(str(name)) for name, _ in rows)
    unknown = _undetermined(fitted)
    for place, (name, value) in enumerate(rows):
        shown = "-" if place in unknown else f"{value + 0:.6g}"
        yield f"  {name:<{width}}  {shown:>12}"
    if unknown:
        from zerogap.inference.summary import dependence_note

        yield dependence_note([str(rows[place][0]) for place in sorted(unknown)])


def _word_lines(facts: Facts) -> Iterator[str]:
    if words := facts.get("words"):
        yield "The words that weigh most:"
        for side in list(words)[:_CLASSES_SHOWN]:
            yield f"  {side}: {', '.join(words[side])}"


def _undetermined(fitted: Fitted) -> set[int]:
    """Positions among the intercept and the coefficients."""
    if fitted.spec.module != LEAST_SQUARES:
        return set()
    places = set(cast("LeastSquaresModel", fitted.core).unidentified.tolist())
    encoding = fitted.encoding
    if places and encoding is not None and encoding.centres.any():
        return places | {0}  # In the data's own units, the intercept takes a part of each slope.
    return places


def _settings_lines(facts: Facts) -> Iterator[str]:
    settings = facts["parameters"]
    shown = {n: v for n, v in settings.items() if isinstance(v, float) and n not in _UNSHOWN}
    if "kernel" in settings and "gamma" in parameters_of(settings["kernel"]):
        shown["gamma"] = facts["gamma"]
    named = [f"{name} {settings[name]}" for name in ("kernel", "loss") if name in settings]
    if named or shown:
        yield f"Settings: {', '.join(named + [f'{n} = {v:.4g}' for n, v in shown.items()])}."
    if "classes" in facts:
        yield f"Classes: {listing(facts['classes'].tolist())}."
    if "support_vectors" in facts and "margins" in facts:
        margins = np.unique([f"{bound(facts['margins']):.4g}" for bound in (min, max)])
        margin = " to ".join(sorted(margins, key=float))
        noun = "centre" if settings.get("n_centers") else "support vector"
        yield f"{counted(facts['support_vectors'], noun)}; the margin is {margin}."


def _held_out_lines(facts: Facts) -> Iterator[str]:
    if score := facts.get("held_out_score"):
        scorer = next(scorer for scorer in SCORERS.values() if scorer.key in score)
        name, form = scorer.key, ".2%" if "accuracy" in scorer.key else ".4g"
        title = "class-weighted accuracy" if "class_weighted" in score else scorer.measure
        title = title[0].upper() + title[1:]
        yield f"{title} on held-out rows, in {score['folds']} folds: {score[name]:{form}}."
        if tuning := facts.get("tuning"):
            tuned = " and ".join(key for key, values in tuning["grid"].items() if len(values) > 1)
            count = tuning[name].size
            yield f"Tuned {tuned}: as the best of {count} scores, that is a little optimistic."


def _score_line(facts: Facts) -> str:
    score = facts["training_score"]
    is_whole = score["rows"] == facts["rows"] or facts.get("streamed")
    rows = "the" if is_whole else f"a sample of {score['rows']:,}"
    if "accuracy" in score:
        return f"Accuracy on {rows} training rows: {score['accuracy']:.2%}."
    if "mean_pinball_loss" in score:
        return (
            f"Of {rows} training rows, {score['share_below']:.2%} lie below the fit and "
            f"{score['share_above']:.2%} above it; the mean pinball loss is "
            f"{score['mean_pinball_loss']:.4g}."
        )
    if "outliers" in score:
        return f"Outliers among {rows} training rows: {score['outliers']:.2%}."
    return f"On {rows} training rows, R² is {score['r2']:.4g} and the RMSE {score['rmse']:.4g}."
