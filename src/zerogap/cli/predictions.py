"""The rows that `zerogap predict` writes, batch by batch."""

import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from zerogap.arrays import Array
from zerogap.cli import inputs
from zerogap.cli.options import Extras
from zerogap.cli.output import shown_labels
from zerogap.errors import InputError
from zerogap.explanation.document import counted
from zerogap.fitted import Fitted, as_fitted, is_panel
from zerogap.registry import LEAST_SQUARES, QUANTILE, SVM
from zerogap.tables.batch import CELLS_PER_BATCH, Batch, storable
from zerogap.tables.caveats import Caveats
from zerogap.tables.model import TableModel, TableRegression
from zerogap.tables.options import ReadOptions
from zerogap.tables.profile import product_of
from zerogap.tables.reader import TableReader
from zerogap.tables.recipe import Encoded
from zerogap.tables.selection import spelt
from zerogap.tables.source import Source

if TYPE_CHECKING:
    from zerogap.formats.libsvm.model import LibsvmModel
    from zerogap.inference.estimates import Estimates
    from zerogap.inference.result import Inference
    from zerogap.least_squares.model import LeastSquaresModel

_USUAL_LEVEL = 0.95


def predictions(
    model: Any, source: Source, extras: Extras, options: ReadOptions
) -> Iterator[pl.DataFrame]:
    if is_panel(model):
        return _of_panel(model, source, extras, options)
    if source.format == "libsvm":
        return _of_indexed(inputs.by_index(model), source, extras)
    return _of_table(*inputs.with_table(model, source, options, every_row=True), extras)


def _of_indexed(model: "LibsvmModel", source: Source, extras: Extras) -> Iterator[pl.DataFrame]:
    from zerogap.formats.libsvm.data import read_batches

    if extras.keep not in (None, ("label",)):
        raise InputError("In LIBSVM's format, the only column to --keep is label.")
    fitted = as_fitted(model)
    inference, step = _inference(fitted, extras), _rows_at_once(fitted, extras)
    pieces = (
        batch.rows(np.arange(start, min(start + step, len(batch.y))))
        for batch in source.read(read_batches)
        for start in range(0, len(batch.y), step)
    )
    for rows in pieces:
        kept = [pl.Series("label", shown_labels(rows.y))] if extras.keep else []
        results = _results(model, rows, extras)
        if inference is not None:
            results = results.hstack(_bounds(inference, model.aligned(rows)[1], extras))
        yield pl.DataFrame([*kept, *results])


def _of_table(model: TableModel, table: TableReader, extras: Extras) -> Iterator[pl.DataFrame]:
    copied = list(dict.fromkeys(spelt(table, extras.keep or ())))
    fitted, kinds, gaps = as_fitted(model), model.feature_kinds, _Gaps(model)
    inference = _inference(fitted, extras, model.weights)
    # How far a new observation may stray depends on its own precision.
    precision = model.weights if extras.interval == "prediction" else None
    step = _rows_at_once(fitted, extras)
    batches = table.batches(kinds | {precision: "number"} if precision else kinds, copied)
    pieces = (
        (batch, start, whole.slice(start, step))
        for batch, whole in batches
        for start in range(0, max(whole.height, 1), step)
    )
    regression, n_undetermined = fitted.inference, 0
    for batch, start, rows in pieces:
        encoded = model.encode(rows)
        X, kept = encoded.rows_or_placeholder, encoded.kept
        results = _results(model.model_, X, extras, model.spellings)
        if regression is not None and regression.dependent_columns and kept.any():
            undetermined = np.flatnonzero(~regression.determines(X))
            if not model.encoding.imputes:
                results = results.with_columns(results["prediction"].scatter(undetermined, None))
            n_undetermined += len(undetermined)
        if inference is not None:
            weights = product_of(rows.filter(kept), [precision]) if kept.any() else None
            results = results.hstack(_bounds(inference, X, extras, weights))
        if clash := set(copied) & set(results.columns):
            raise InputError(f"--keep {clash.pop()!r} would give two columns of that name.")
        copies = [_copied(batch[name].slice(start, step)) for name in copied]
        yield pl.DataFrame([*copies, *_with_gaps(results, kept)])
        gaps.note(batch, start, encoded)
    gaps.warn()
    if isinstance(model, TableRegression):
        model.warn_undetermined(n_undetermined)


def _of_panel(
    loaded: object, source: Source, extras: Extras, options: ReadOptions
) -> Iterator[pl.DataFrame]:
    """All at once, since matching the levels costs as much for few rows as for many."""
    from zerogap.tables.panel import as_frame, of_table

    model = of_table(loaded)
    for name in "scores", "probabilities", "interval", "level":
        if getattr(extras, name):
            raise InputError(f"--{name} does not go with absorbed effects or instruments.")
    table = model.reader.table(source, options, every_row=True)
    copied = list(dict.fromkeys(spelt(table, extras.keep or ())))
    if "prediction" in copied:
        raise InputError("--keep 'prediction' would give two columns of that name.")
    batches = list(table.batches(model.reader.kinds(model.inputs), copied))
    frame = model.reader.frame(pl.concat(rows for _, rows in batches))
    predicted, used = model.predicted(as_frame(frame))
    has_values = frame.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    if n_incomplete := int(np.count_nonzero(~(used.complete & has_values))):
        rows = counted(n_incomplete, "row")
        warnings.warn(f"No prediction for {rows} with a missing or unknown value.", stacklevel=1)
    copies = [pl.concat([_copied(batch[name]) for batch, _ in batches]) for name in copied]
    yield pl.DataFrame([*copies, pl.Series("prediction", predicted, nan_to_null=True)])


def _rows_at_once(fitted: Fitted, extras: Extras) -> int:
    """A column for each class can make the results far wider than the rows that were read."""
    n_classes = 0 if fitted.core.classes is None else len(fitted.core.classes)
    per_class = sum([extras.scores, extras.probabilities])
    return 1 + CELLS_PER_BATCH // (1 + 2 * per_class * n_classes)


class _Gaps:
    """The rows that got no prediction, and those whose prediction needs a caveat."""

    def __init__(self, model: TableModel) -> None:
        self._count, self._first, self._caveats = 0, "", Caveats(model.encoding)

    def note(self, batch: Batch, start: int, encoded: Encoded) -> None:
        if len(rows := np.flatnonzero(~encoded.kept)):
            self._count += len(rows)
            self._first = self._first or batch.place(start + rows[0])
        self._caveats.add(encoded.unknown, encoded.outside, encoded.lines)

    def warn(self) -> None:
        for caveat in self._caveats:
            warnings.warn(caveat, stacklevel=1)
        if self._count:
            rows = f"{counted(self._count, 'row')} with a missing or unknown value"
            warnings.warn(f"No prediction for {rows} (first on {self._first}).", stacklevel=1)


def _copied(cells: pl.Series) -> pl.Series:
    cells = storable(cells)
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String)


def _with_gaps(results: pl.DataFrame, kept: Array) -> pl.DataFrame:
    """With an empty row in the place of each that was not kept."""
    if kept.all():
        return results
    return results.select(pl.all().gather(pl.Series(kept.cumsum() - 1).set(pl.Series(~kept), None)))


def _results(model: Any, X: Any, extras: Extras, spellings: Sequence[str] = ()) -> pl.DataFrame:
    """`model` is a core model or a `LibsvmModel`."""
    fitted = as_fitted(model)
    classes = fitted.core.classes
    labels = [] if classes is None else shown_labels(classes).tolist()
    if written := {float(text): text for text in spellings}:
        labels = [written.get(label, str(label)) for label in labels]
    predicted = model.predict(X)
    if classes is not None:
        columns = {"prediction": pl.Series(labels).gather(classes.searchsorted(predicted))}
    else:
        columns = _named("prediction", predicted)
    if extras.scores:
        if fitted.spec.module != SVM:
            raise InputError("--scores is for SVMs: this model's prediction is its own score.")
        columns |= _named("score", model.decision_function(X), labels)
    if extras.probabilities:
        if not _is_calibrated(fitted):
            raise InputError("This model has no probabilities: fit it with --probability.")
        columns |= _named("probability", model.predict_proba(X), labels)
    return pl.DataFrame(columns)


def _is_calibrated(fitted: Fitted) -> bool:
    if fitted.libsvm is not None:
        return fitted.libsvm.is_calibrated
    return "probability" in fitted.spec.parameters and vars(fitted.core)["calibration"] is not None


def _bounds(inference: "Estimates", X: Any, extras: Extras, weights: Any = None) -> pl.DataFrame:
    if extras.interval == "prediction":
        interval = cast("Inference", inference).intervals(X, weights)[1]
    else:
        interval = inference.mean_estimates(X)
    lower, upper = interval.conf_int(1 - (extras.level or _USUAL_LEVEL)).T
    return pl.DataFrame({"lower": lower, "upper": upper}).fill_nan(None)


def _inference(
    fitted: Fitted, extras: Extras, weights_column: str | None = None
) -> "Estimates | None":
    """What --interval needs, or None if it was not asked for."""
    if extras.level is not None and not (extras.interval and 0 < extras.level < 1):
        raise InputError("--level goes with --interval, and lies between 0 and 1, as 0.95 does.")
    if extras.interval is None:
        return None
    if fitted.spec.module == QUANTILE:
        if fitted.inference is None or extras.interval == "prediction":
            raise InputError(
                "A quantile has only --interval confidence, and only if it was fitted with "
                "standard errors. For a range of new observations, fit two quantiles."
            )
        return fitted.inference
    if fitted.spec.module != LEAST_SQUARES:
        raise InputError("--interval is for least squares. An SVM has --scores.")
    from zerogap.inference.covariance import classical

    kept = cast("Inference | None", fitted.inference)
    inference = kept or classical(cast("LeastSquaresModel", fitted.core))
    if extras.interval == "prediction" and inference.is_weighted and weights_column is None:
        raise InputError(
            "This model was fitted with weights but names no column of them, and a prediction "
            "interval needs each row's weight. --interval confidence needs none."
        )
    return inference


def _named(name: str, values: Array, labels: list[Any] | None = None) -> dict[str, pl.Series]:
    """One column, or one for each class or target."""
    if values.ndim == 1:
        return {name: pl.Series(values)}
    suffixes = labels or range(1, values.shape[1] + 1)
    return {f"{name}_{key}": pl.Series(part) for key, part in zip(suffixes, values.T, strict=True)}
