"""A model's predictions beside the right answers. Of the rows, only those two are kept."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats
from zerogap.cli import inputs
from zerogap.cli.options import Reading
from zerogap.cli.output import shown_labels
from zerogap.errors import InputError
from zerogap.fitted import as_fitted, is_panel
from zerogap.registry import MODELS
from zerogap.tables.batch import listing
from zerogap.tables.caveats import Caveats
from zerogap.tables.cells import level_keys
from zerogap.tables.encoding import Column
from zerogap.tables.model import TableModel, TableRegression
from zerogap.tables.profile import product_of
from zerogap.tables.reader import TableReader
from zerogap.tables.source import Source
from zerogap.tuning.metrics import Classification, Estimate, Regression, quantile_of, share

_ONE_CLASS = np.array([-1, 1])  # What such a model predicts for an outlier, and for any other row.
_MOST_NEW_CLASSES = 100  # With more, the column can hardly be the model's target.


class Outliers(NamedTuple):
    """What a one-class model makes of rows whose answers are not known."""

    n_rows: int
    share: Estimate
    nu: float  # About the share that it finds among rows like those of its fit.


@dataclass(frozen=True, eq=False)
class Evaluation:
    title: str  # The model's.
    scores: Classification | Regression | Outliers
    n_skipped: int  # Rows without a right answer, or without a prediction.
    classes: list[Any]  # The model's, and then any others among the rows.


class _Part(NamedTuple):
    actual: Array
    predicted: Array
    weights: Floats
    scores: Floats  # A classifier's decision values.


def evaluation_of(
    model: Any, source: Source, options: Reading, outliers: Sequence[str] = ()
) -> Evaluation:
    """`outliers` are the target's labels that a one-class model should find."""
    is_one_class = not (is_panel(model) or as_fitted(model).spec.needs_targets)
    is_labelled = bool(options.target) or source.format == "libsvm"
    if outliers and not (is_one_class and is_labelled):
        raise InputError("--outliers is for a one-class model, with --target for its column.")
    if is_panel(model):
        return _of_panel(model, source, options)
    fitted = as_fitted(model)
    batches: list[tuple[_Part | None, int]]
    if is_one_class:
        batches = list(_of_one_class(model, source, options, outliers))
    elif source.format == "libsvm":
        rows = inputs.read_libsvm(source)
        batches = [(_part(inputs.by_index(model), rows, rows.y, None), len(rows.y))]
    else:
        batches = list(_of_table(model, source, options))
    parts = [part for part, _ in batches if part is not None]
    _require_rows(any(part.weights.any() for part in parts))
    actual, predicted, weights, scores = map(np.concatenate, zip(*parts, strict=True))
    n_skipped = sum(n_rows for _, n_rows in batches) - len(actual)
    if is_one_class and not is_labelled:
        flagged = share(weights[predicted < 0].sum(), weights.sum())
        unlabelled = Outliers(len(actual), flagged, fitted.core.settings.nu)
        return Evaluation(fitted.spec.title, unlabelled, n_skipped, [])
    if (known := _ONE_CLASS if is_one_class else fitted.core.classes) is None:
        errors = Regression(actual, predicted, weights, quantile_of(fitted.core))
        return Evaluation(fitted.spec.title, errors, n_skipped, [])
    present, codes = np.unique(actual, return_inverse=True)
    classes = list(dict.fromkeys([*known.tolist(), *present.tolist()]))
    _require_few_new(len(classes) - len(known))
    places = np.array([classes.index(label) for label in present.tolist()])
    found = Classification(
        places[codes], known.searchsorted(predicted), weights, len(classes), scores
    )
    return Evaluation(fitted.spec.title, found, n_skipped, shown_labels(np.array(classes)).tolist())


def _require_rows(has_any: bool) -> None:
    if not has_any:
        raise InputError("No row of the table has both its target and a prediction.")


def _of_panel(loaded: object, source: Source, options: Reading) -> Evaluation:
    """The predictions include the effects, so a row whose level was not fitted is skipped."""
    from zerogap.tables.panel import as_frame, of_table

    model = of_table(loaded)
    if options.target:
        raise InputError("--target does not go with a formula, which names its own.")
    table = model.reader.table(source, options)
    repeats = _repeats(model.panel.freq_weights if model.panel else None, table, options)
    kinds = model.reader.kinds({*model.inputs, *model.design.response_columns})
    rows = pl.concat(table.rows(kinds | {repeats: "number"} if repeats else kinds))
    predicted, used = model.predicted(as_frame(model.reader.frame(rows)), with_response=True)
    actual = np.full(rows.height, np.nan)
    actual[used.complete] = cast(Floats, used.y)
    weights = np.ones(rows.height) if (given := product_of(rows, [repeats])) is None else given
    kept = ~np.isnan(actual + predicted + weights)
    _require_rows(bool(weights[kept].any()))
    errors = Regression(actual[kept], predicted[kept], weights[kept])
    return Evaluation(MODELS["least_squares"].title, errors, int((~kept).sum()), [])


def _of_one_class(
    loaded: Any, source: Source, options: Reading, outliers: Sequence[str]
) -> Iterator[tuple[_Part | None, int]]:
    """The right answer is -1 for the `outliers`, and else 1, as it is where there is no target."""
    seen: set[str] = set()
    wanted = set(_label_keys(pl.Series(outliers or ["-1"])))
    for model, X, labels, weights, n_rows in _labelled_rows(loaded, source, options):
        keys = _label_keys(labels)
        seen.update(keys.unique())
        actual = np.where(keys.is_in(wanted), -1, 1)
        weights = np.ones(len(actual)) if weights is None else weights
        if len(actual):
            scores = model.decision_function(X)  # Predicting would compute them again.
            yield _Part(actual, np.where(scores > 0, 1, -1), weights, scores), n_rows
        else:
            yield None, n_rows
    if not (wanted <= seen if outliers else seen <= {"-1", "1"}):
        raise InputError(
            f"Name the outliers' labels with --outliers. The rows have {listing(sorted(seen))}."
        )


def _label_keys(labels: pl.Series) -> pl.Series:
    return level_keys(labels.cast(pl.String), keep_case=False).str.strip_prefix("+")


def _labelled_rows(
    loaded: Any, source: Source, options: Reading
) -> Iterator[tuple[Any, Any, pl.Series, Floats | None, int]]:
    """For each batch: what predicts, its rows, their labels and repeats, and how many were read."""
    if source.format == "libsvm":
        data = inputs.read_libsvm(source)
        yield inputs.by_index(loaded), data, pl.Series(data.y), None, len(data.y)
        return
    model, table = inputs.with_table(loaded, source, options)
    repeats, target = _repeats(model.freq_weights, table, options), options.target
    kinds = dict(model.feature_kinds)
    if repeats:
        kinds[repeats] = "number"
    if target in kinds:
        raise InputError(f"The target {target!r} is one of the model's features.")
    if target:
        kinds[target] = "category"
    for read in table.rows(kinds):
        rows = read.drop_nulls([name for name in (target, repeats) if name])
        encoded = model.encode(rows)
        rows = rows.filter(encoded.kept)
        labels = rows[target] if target else pl.ones(rows.height, eager=True)
        yield model.model_, encoded.X, labels, product_of(rows, [repeats]), read.height


def _repeats(fitted_with: str | None, table: TableReader, options: Reading) -> str | None:
    """The column that says how often each row counts."""
    return options.weights or (fitted_with if (fitted_with or "") in table.first else None)


def _of_table(loaded: Any, source: Source, options: Reading) -> Iterator[tuple[_Part | None, int]]:
    """For each batch, what can be scored and how many rows it had."""
    model, table = inputs.with_table(loaded, source, options)
    model = replace(
        model,
        target=inputs.target_of(model, options.target),
        weights=None,
        freq_weights=_repeats(model.freq_weights, table, options),
        clusters=(),
    )
    caveats, n_known = Caveats(model.encoding), len(model.target.levels) if model.target else 0
    for rows in table.rows(model.training_kinds):
        if model.target is not None and model.target.levels:
            model = replace(model, target=_with_new_classes(model.target, rows, n_known))
        encoded, part = model.encode(rows, training=True), None
        outside = model.encoding.outside(rows.filter(encoded.kept))
        caveats.add(encoded.unknown, outside, encoded.lines)
        if len(encoded.lines):
            part = _determined(
                model, encoded.X, _part(model.model_, encoded.X, encoded.y, encoded.weights)
            )
        yield part, rows.height
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=1)


def _with_new_classes(target: Column, rows: pl.DataFrame, n_known: int) -> Column:
    """A row of a class that training never saw is a mistake, and must not be skipped."""
    cells = rows[target.name]
    levels = (*target.levels, *cells.filter(target.codes(cells) == -1).unique().sort())
    _require_few_new(len(levels) - n_known)
    return replace(target, levels=levels)


def _require_few_new(n_new: int) -> None:
    if n_new > _MOST_NEW_CLASSES:
        raise InputError(f"The target has {n_new:,} classes that the model does not. See --target.")


def _part(model: Any, X: Any, y: Any, weights: Floats | None) -> _Part:
    core, weights = as_fitted(model).core, np.ones(len(y)) if weights is None else weights
    if core.classes is not None:
        scores = model.decision_function(X)
        ranking = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        # Predicting would compute every kernel value again, which only a tie calls for.
        has_ties = np.count_nonzero(ranking == ranking.max(1, keepdims=True)) > len(y)
        if has_ties or not (scores.ndim == 1 or core.settings.break_ties):
            return _Part(y, model.predict(X), weights, scores)
        return _Part(y, core.classes[ranking.argmax(1)], weights, scores)
    if (predicted := model.predict(X)).size != len(y):
        raise InputError("This model predicts several targets, and only one can be scored.")
    return _Part(y, predicted.ravel(), weights, np.zeros(len(y)))


def _determined(model: TableModel, X: Any, part: _Part) -> _Part:
    """Without the rows that `predict` leaves empty."""
    if not isinstance(model, TableRegression) or model.encoding.imputes:
        return part
    kept = ~np.isnan(model.inference.means(X))
    return _Part(*(values[kept] for values in part))
