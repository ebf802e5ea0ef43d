"""The rows that `zerogap predict` writes, batch by batch."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from zerogap.arrays import Array
from zerogap.cli import inputs
from zerogap.cli.printing import counted, shown_labels
from zerogap.errors import InputError
from zerogap.io.tables.model import TableModel
from zerogap.io.tables.options import ReadOptions
from zerogap.io.tables.recipe import Encoded
from zerogap.io.tables.selection import spelt
from zerogap.io.tables.source import Source
from zerogap.io.tables.table import Table, storable

if TYPE_CHECKING:
    from zerogap.cli.predict import Extras

_MOST_UNKNOWN_LEVELS = 10_000  # To remember, so that memory does not grow with the file.


def predictions(
    model: Any, source: Source, extras: "Extras", options: ReadOptions
) -> Iterator[pl.DataFrame]:
    if source.format == "libsvm":
        return _of_indexed(inputs.by_index(model), source, extras)
    return _of_table(*inputs.with_table(model, source, options), extras)


def _of_indexed(model: Any, source: Source, extras: "Extras") -> Iterator[pl.DataFrame]:
    from zerogap.io.libsvm.data import read_batches

    if extras.keep not in (None, ("label",)):
        raise InputError("In LIBSVM's format, the only column to --keep is label.")
    for rows in source.read(read_batches):
        kept = [pl.Series("label", shown_labels(rows.y))] if extras.keep else []
        yield _results(model, rows, extras).select(*kept, pl.all())


def _of_table(model: TableModel, table: Table, extras: "Extras") -> Iterator[pl.DataFrame]:
    kept = list(dict.fromkeys(spelt(table, extras.keep or ())))
    n_empty, first_empty, unknown = 0, "", {}
    for batch in table.batches():
        encoded = model.encode(table.parse(batch, model.feature_kinds))
        results = _for_every_row(model, encoded, extras)
        if clash := set(kept) & set(results.columns):
            raise InputError(f"--keep {clash.pop()!r} would give two columns of that name.")
        yield pl.DataFrame([*(_copied(batch[name]) for name in kept), *results])
        if len(empty := np.flatnonzero(~encoded.kept)):
            n_empty, first_empty = n_empty + len(empty), first_empty or batch.place(empty[0])
        if len(unknown) < _MOST_UNKNOWN_LEVELS:
            unknown = encoded.unknown | unknown
    for complaint in model.complaints(unknown):
        warnings.warn(f"{complaint}.", stacklevel=1)
    if n_empty:
        cause = "a missing value" + " or an unknown level" * bool(unknown)
        message = (
            f"No prediction for {counted(n_empty, 'row')} with {cause} (first on {first_empty})."
        )
        warnings.warn(message, stacklevel=1)


def _copied(cells: pl.Series) -> pl.Series:
    cells = storable(cells)
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String)


def _for_every_row(model: TableModel, encoded: Encoded, extras: "Extras") -> pl.DataFrame:
    results = _results(model.model_, encoded.rows_or_placeholder, extras)
    places = pl.Series(encoded.kept.cumsum() - 1).set(pl.Series(~encoded.kept), None)
    return results if encoded.kept.all() else results[places]


def _results(model: Any, X: Any, extras: "Extras") -> pl.DataFrame:
    """`model` is a core model or a `LibsvmModel`."""
    core = inputs.core_of(model)
    classes = getattr(core, "classes", None)
    labels = [] if classes is None else shown_labels(classes).tolist()
    predicted = model.predict(X)
    if labels:
        columns = {"prediction": pl.Series(labels).gather(np.searchsorted(classes, predicted))}
    else:
        columns = _named("prediction", predicted)
    if extras.scores:
        if not hasattr(core, "decision_function"):
            raise InputError("--scores is for SVMs: a least-squares prediction is its own score.")
        columns |= _named("score", model.decision_function(X), labels)
    if extras.probabilities:
        if not (getattr(core, "calibration", None) or getattr(model, "is_calibrated", False)):
            raise InputError("This model has no probabilities: fit it with --probability.")
        columns |= _named("probability", model.predict_proba(X), labels)
    return pl.DataFrame(columns)


def _named(name: str, values: Array, labels: list[Any] | None = None) -> dict[str, pl.Series]:
    """One column, or one for each class or target."""
    if values.ndim == 1:
        return {name: pl.Series(values)}
    suffixes = labels or range(1, values.shape[1] + 1)
    return {f"{name}_{key}": pl.Series(part) for key, part in zip(suffixes, values.T, strict=True)}
