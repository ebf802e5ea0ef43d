"""A model's predictions beside the right answers. Of the rows, only those two are kept."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats
from zerogap.cli import inputs
from zerogap.cli.options import Reading
from zerogap.cli.output import shown_labels
from zerogap.errors import InputError
from zerogap.fitted import as_fitted, is_panel
from zerogap.tables.caveats import Caveats
from zerogap.tables.encoding import Column
from zerogap.tables.model import TableModel, TableRegression
from zerogap.tables.source import Source
from zerogap.tuning.metrics import Classification, Regression, quantile_of

_MOST_NEW_CLASSES = 100  # With more, the column can hardly be the model's target.


@dataclass(frozen=True, eq=False)
class Comparison:
    title: str  # The model's.
    scores: Classification | Regression
    n_skipped: int  # Rows without a right answer, or without a prediction.
    classes: list[Any]  # The model's, and then any others among the rows.


class _Part(NamedTuple):
    actual: Array
    predicted: Array
    weights: Floats
    scores: Floats  # A classifier's decision values.


def compare(model: Any, source: Source, options: Reading) -> Comparison:
    if is_panel(model):
        raise InputError("A fit with absorbed effects or instruments cannot be scored here.")
    fitted = as_fitted(model)
    if not fitted.spec.needs_targets:
        raise InputError(f"{fitted.spec.name} has no target to score against. See zerogap predict.")
    batches: list[tuple[_Part | None, int]]
    if source.format == "libsvm":
        rows = inputs.read_libsvm(source)
        batches = [(_part(inputs.by_index(model), rows, rows.y, None), len(rows.y))]
    else:
        batches = list(_of_table(model, source, options))
    parts = [part for part, _ in batches if part is not None]
    if not any(part.weights.any() for part in parts):
        raise InputError("No row of the table has both its target and a prediction.")
    actual, predicted, weights, scores = map(np.concatenate, zip(*parts, strict=True))
    n_skipped, known = sum(n_rows for _, n_rows in batches) - len(actual), fitted.core.classes
    if known is None:
        errors = Regression(actual, predicted, weights, quantile_of(fitted.core))
        return Comparison(fitted.spec.title, errors, n_skipped, [])
    present, codes = np.unique(actual, return_inverse=True)
    classes = list(dict.fromkeys([*known.tolist(), *present.tolist()]))
    _require_few_new(len(classes) - len(known))
    places = np.array([classes.index(label) for label in present.tolist()])
    found = Classification(
        places[codes], known.searchsorted(predicted), weights, len(classes), scores
    )
    return Comparison(fitted.spec.title, found, n_skipped, shown_labels(np.array(classes)).tolist())


def _of_table(loaded: Any, source: Source, options: Reading) -> Iterator[tuple[_Part | None, int]]:
    """For each batch, what can be scored and how many rows it had."""
    model, table = inputs.with_table(loaded, source, options)
    repeats = model.freq_weights if (model.freq_weights or "") in table.first else None
    model = replace(
        model,
        target=inputs.target_of(model, options.target),
        weights=None,
        freq_weights=options.weights or repeats,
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
