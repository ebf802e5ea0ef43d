"""From parsed rows to features: numbers are centred and scaled, and levels become indicators."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.design_matrix import Entries, assemble, one_hot
from zerogap.tables.cells import level_keys
from zerogap.tables.table import Kind

# With this many features, and so many more for each column, a matrix is kept sparse.
_SPARSE_FROM, _SPARSE_PER_COLUMN = 60, 4


@dataclass(frozen=True)
class Column:
    """A number or date gives one feature, and a category one for each of `indicated_levels`."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    baseline: bool = False  # The first level has no indicator, since the intercept stands for it.
    keep_case: bool = False
    centre: float = 0.0
    scale: float = 1.0

    @property
    def indicated_levels(self) -> tuple[str, ...]:
        return self.levels[self.baseline :]

    @property
    def feature_names(self) -> list[str]:
        if self.kind != "category":
            return [self.name]
        return [f"{self.name}={level}" for level in self.indicated_levels]

    @cached_property
    def _code_of_level(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _code_of_key(self) -> dict[str, int]:
        keys = level_keys(pl.Series(self.levels, dtype=pl.String), self.keep_case)
        return {key: code for code, key in enumerate(keys)}

    def codes(self, cells: pl.Series) -> pl.Series:
        """Each cell's position in `levels`: null if it is missing, and -1 if it is not there."""
        distinct = cells.unique().drop_nulls()
        codes = [self._code_of_level.get(text, -1) for text in distinct]
        if -1 in codes:
            codes = [self._code_of_key.get(key, -1) for key in level_keys(distinct, self.keep_case)]
        return cells.replace_strict(distinct, codes, default=None, return_dtype=pl.Int64)


@dataclass(frozen=True)
class Encoding:
    """X = (the user's units - `centres`) / `scales`."""

    columns: tuple[Column, ...]

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @property
    def centres(self) -> Floats:
        return np.repeat([column.centre for column in self.columns], self._widths)

    @property
    def scales(self) -> Floats:
        return np.repeat([column.scale for column in self.columns], self._widths)

    @cached_property
    def _widths(self) -> Indices:
        return np.array([len(column.feature_names) for column in self.columns], int)

    @property
    def _is_sparse(self) -> bool:
        return bool(self._widths.sum() >= _SPARSE_FROM + _SPARSE_PER_COLUMN * len(self.columns))

    @property
    def entries_per_row(self) -> int:
        """The room that a row of X takes, in numbers of eight bytes."""
        return 2 * len(self.columns) if self._is_sparse else max(1, int(self._widths.sum()))

    def arrays(self, rows: pl.DataFrame, training: bool) -> tuple[Matrix, Array | None, Array]:
        """X, y if it is made here, and which rows gave them. `rows` are complete, and hold each
        category as its `codes`."""
        shape = rows.height, int(self._widths.sum())
        X = assemble(self._entries(rows), shape, self._is_sparse)
        return X, None, np.ones(rows.height, bool)

    def _entries(self, rows: pl.DataFrame) -> Iterator[Entries]:
        starts = np.cumsum(self._widths) - self._widths
        for column, start in zip(self.columns, starts, strict=True):
            cells = rows[column.name].to_numpy()
            if column.kind != "category":
                yield Entries((cells - column.centre) / column.scale, np.array([start]))
            elif column.indicated_levels:
                yield one_hot(cells - column.baseline, start)
