"""Terms whose value in one row depends on the other rows, such as a rank or a quartile's number.

A caller's function can do anything, so it is judged by what it does: it is worked out again on
parts of the fitted rows, and must give those rows the values that they were fitted with.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from zerogap.arrays import Array, Indices
from zerogap.errors import InputError
from zerogap.least_squares.formula.frames import Frame, Values, is_missing
from zerogap.least_squares.formula.names import columns_in

Evaluate = Callable[[str, Frame], Values]
# A lag, a difference or a rolling mean needs a row's neighbours, and is missing without them.
Reach = Literal["own row", "neighbours", "all rows"]

_ROUNDING = 1e-6  # Of a term's spread. A function may work in float32.


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The columns that a design reads, and the values of its factors that the caller computed."""

    frame: Frame
    values: dict[str, Values]
    _reach: dict[str, Reach] = field(default_factory=dict)  # Found when first needed.

    def require_reproducible(self, label: str, frame: Frame, evaluate: Evaluate) -> None:
        if label not in self._reach:
            with warnings.catch_warnings(action="ignore"):
                self._reach[label] = self._probe(label, evaluate)
        if self._reach[label] == "own row":
            return
        keys = _keys(frame, self.frame.names)
        if keys.equals(self._keys):
            return
        if self._reach[label] == "all rows":
            raise InputError(
                f"{label} depends on all the rows that were fitted, so it cannot be worked out "
                "for others, or for only some of them. Make it a column of the frame."
            )
        if self._keys.is_unique and (rows := self._keys.get_indexer(keys)).min(initial=0) >= 0:
            values = evaluate(label, frame)
            if not (self._agree(label, rows, values) | is_missing(values)).all():
                raise InputError(
                    f"{label} depends on neighbouring rows, and these rows were fitted beside "
                    "others. Give them in their order, or make it a column of the frame."
                )

    @cached_property
    def _keys(self) -> Any:
        return _keys(self.frame, self.frame.names)

    def _probe(self, label: str, evaluate: Evaluate) -> Reach:
        def attempt(rows: Indices) -> tuple[Array, Array]:
            """Which rows get their fitted values, and which get none."""
            try:
                values = evaluate(label, self.frame.take(rows))
            except InputError:  # Many an honest function fails on a single row.
                return np.full(len(rows), len(rows) < 2), np.zeros(len(rows), bool)
            return self._agree(label, rows, values), is_missing(values)

        every = np.arange(len(self.frame))
        halves = [attempt(half) for half in np.array_split(every, 2)]
        if not all((agree | missing).all() for agree, missing in halves):
            return "all rows"
        if not all(agree.all() for agree, _ in halves):
            return "neighbours"
        is_own = all(attempt(rows)[0].all() for rows in self._batches(label, every))
        return "own row" if is_own else "all rows"

    def _batches(self, label: str, every: Indices) -> Iterator[Indices]:
        """As unlike the whole as can be: the lowest rows, the highest, and the extremes alone."""
        yield from (every[::-2], every[:1], every[-1:])
        names = dict.fromkeys(columns_in(label, self.frame.names))
        for values in (self.values[label], *(self.frame[name] for name in names)):
            missing = is_missing(values)
            column = values if values.ndim == 1 else values[:, 0]
            order = every[~missing][column[~missing].argsort()]
            batches = *np.array_split(order, 2), order[:1], order[-1:], every[missing][-1:]
            yield from (rows for rows in batches if len(rows))

    def _agree(self, label: str, rows: Indices, values: Values) -> Array:
        fitted = self.values[label]
        expected = fitted[rows]
        if values.shape != expected.shape:
            return np.zeros(len(rows), bool)
        if values.dtype == float and fitted.dtype == float:
            spread = np.nan_to_num(fitted[np.isfinite(fitted)].std())
            same = np.isclose(values, expected, 1e-12, _ROUNDING * spread, equal_nan=True)
        else:
            same = np.asarray(values, object) == np.asarray(expected, object)
            same |= pd.isna(values) & pd.isna(expected)
        return same if same.ndim == 1 else np.asarray(same.all(axis=1))


def _keys(frame: Frame, names: list[str]) -> Any:
    """A hash of each row, which is the same whatever types hold its values."""
    columns = [np.zeros(len(frame))]  # A design may read no column at all.
    for values in (frame[name] for name in names):
        columns.append(values.astype(float) if isinstance(values, np.ndarray) else values)
    table = pd.DataFrame(dict(enumerate(columns)))
    return pd.Index(pd.util.hash_pandas_object(table, index=False))
