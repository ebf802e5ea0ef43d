"""The columns of a design, with only those entries of each row that can be non-zero."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.least_squares.formula.dates import spelt

_SPARSE_SHARE = 1 / 4  # Fuller than this, a dense matrix is the faster one.
_SMALL = 1 << 17  # Entries; a matrix of fewer is always dense.
_MOST_CONTRASTED = 5000  # Contrasts other than Treatment need a square matrix of the levels.
_MOST_ENTRIES = 500_000_000  # 4 GB, which a few words of a formula could otherwise far exceed.
_FEW_SLOTS = 50  # With no more numbers than this for each row, the table itself is what is large.
_PLAIN = str, int, float, tuple, np.number, np.bool_


class Columns(NamedTuple):
    names: list[str]
    values: Floats  # (slots, rows).
    places: Array  # Each value's column: (slots, rows), or (slots, 1) if alike in all rows.

    def __mul__(self, other: Any) -> "Columns":
        """Every column times every one of the other's; the first factor varies fastest."""
        names = [f"{mine}:{theirs}" for theirs in other.names for mine in self.names]
        slots = len(self.values) * len(other.values)
        values = other.values[:, None] * self.values
        places = other.places[:, None] * len(self.names) + self.places
        return Columns(
            names, values.reshape(slots, values.shape[2]), places.reshape(slots, places.shape[2])
        )


def of_numbers(label: str, values: Array, reduced: bool) -> Columns:
    """A spline basis that sums to one is `reduced` by its first column, as a category is."""
    if values.ndim == 1:
        return _full([label], values[None])
    names = [f"{label}[{place + 1}]" for place in range(values.shape[1])]
    return _full(names[reduced:], values.T[reduced:])


def plain_level(level: Any) -> Any:
    """One that is an object, such as an interval of `pd.cut`, is known by its text."""
    if isinstance(level, _PLAIN):
        return level
    if isinstance(level, Decimal):
        return int(level) if level == level.to_integral_value() else float(level)
    return spelt(level) if isinstance(level, datetime.date | pd.Period) else str(level)


def of_categories(
    label: str, codes: Indices, levels: Sequence[Any], contrasts: Any, reduced: bool
) -> Columns:
    if len(levels) == reduced:
        return _full([], np.empty((0, len(codes))))
    try:
        if not isinstance(contrasts, Contrasts):
            contrasts = TreatmentContrasts() if contrasts is None else CustomContrasts(contrasts)
        if type(contrasts) is TreatmentContrasts:
            contrasts = _based(contrasts, levels)
        elif len(levels) > _MOST_CONTRASTED and not isinstance(contrasts, TreatmentContrasts):
            raise ValueError(f"these contrasts take at most {_MOST_CONTRASTED} levels.")
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        form = contrasts.get_factor_format(levels, reduced_rank=reduced)
        names = [form.format(name=label, field=field) for field in fields]
        if not isinstance(contrasts, TreatmentContrasts):
            require_room(len(codes), len(names))
            return _full(names, contrasts.get_coding_matrix(levels, reduced).to_numpy().T[:, codes])
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"Cannot code {label!r}: {error}") from None
    column_of = {field: place for place, field in enumerate(fields)}
    places = np.array([column_of.get(level, -1) for level in levels], np.int32)
    return Columns(names, (places >= 0).astype(float)[codes][None], places.clip(0)[codes][None])


def _based(contrasts: TreatmentContrasts, levels: Sequence[Any]) -> TreatmentContrasts:
    """As in patsy, a whole number among text levels is the baseline's position."""
    base = contrasts.base
    is_position = isinstance(base, int) and all(isinstance(level, str) for level in levels)
    if is_position:
        return TreatmentContrasts(levels[base])
    if base not in levels and plain_level(base) in levels:
        return TreatmentContrasts(plain_level(base))
    return contrasts


def require_room(n_rows: int, n_slots: int) -> None:
    """Of the numbers that a formula adds to each row of its table."""
    if n_rows * n_slots > _MOST_ENTRIES and n_slots > _FEW_SLOTS:
        raise InputError(
            f"The formula adds {n_slots} numbers to each of {n_rows} rows; "
            f"the limit is {_MOST_ENTRIES} in all."
        )


def _full(names: list[str], values: Array) -> Columns:
    return Columns(names, np.asarray(values, float), np.arange(len(names), dtype=np.int32)[:, None])


def assemble(terms: Sequence[Sequence[Columns]], n_rows: int) -> Matrix:
    """Side by side: sparse if there are many indicators."""
    parts = [part for term in terms for part in term]
    starts = np.cumsum([0, *(len(part.names) for part in parts)]).tolist()
    slots = [
        (values, start + places)
        for part, start in zip(parts, starts, strict=False)
        for values, places in zip(part.values, part.places, strict=True)
    ]
    width = starts[-1]
    if len(slots) > _SPARSE_SHARE * width or n_rows * width < _SMALL:
        X, every = np.zeros((width, n_rows)), np.arange(n_rows)
        for values, places in slots:
            X[(places[0], slice(None)) if len(places) == 1 else (places, every)] = values
        return X.T
    data = np.column_stack([values for values, _ in slots]).ravel()
    columns = np.column_stack([np.broadcast_to(places, n_rows) for _, places in slots]).ravel()
    ends = np.arange(0, len(data) + 1, len(slots), dtype=np.int32 if len(data) < 2**31 else int)
    matrix = csr_array((data, columns, ends), (n_rows, width))
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix
