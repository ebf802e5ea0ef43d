"""From parsed rows to features: numbers are centred and scaled, levels become indicators, and
free text becomes tf-idf weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.design_matrix import Entries, assemble, one_hot
from zerogap.tables.cells import level_keys
from zerogap.tables.kinds import Kind
from zerogap.tables.text import Vocabulary

# With this many features, and so many more for each column, a matrix is kept sparse.
_SPARSE_FROM, _SPARSE_PER_COLUMN = 60, 4
_FAR = 0.5  # How far beyond its training range a value is far outside, as a share of that range.


@dataclass(frozen=True)
class Column:
    """A number or date gives one feature, and a category one for each of `indicated_levels`; then
    comes one more if it is `flagged`. Free text gives one for each term of its vocabulary."""

    name: str
    kind: Kind | Literal["text"]
    levels: tuple[str, ...] = ()
    baseline: bool = False  # The first level has no indicator, since the intercept stands for it.
    keep_case: bool = False
    centre: float = 0.0
    scale: float = 1.0
    # If the encoding imputes: what stands in for a missing number, or the position of the level
    # that does for an unknown one, with -1 for none.
    fill: float = 0.0
    flagged: bool = False  # Training rows lacked this column, so a last feature says which do.
    low: float = -math.inf  # The range of the training rows, where it is known.
    high: float = math.inf
    clipped: bool = False  # A value beyond that range is taken as its nearer end.
    vocabulary: Vocabulary | None = None

    @property
    def read_as(self) -> Kind:
        return "category" if self.kind == "text" else self.kind

    @property
    def indicated_levels(self) -> tuple[str, ...]:
        return self.levels[self.baseline :]

    @property
    def feature_names(self) -> list[str]:
        if self.vocabulary is not None:
            return [f"{self.name}: {term}" for term in self.vocabulary.terms]
        flag = [f"{self.name} is missing"] if self.flagged else []
        if self.kind != "category":
            return [self.name, *flag]
        return [f"{self.name}={level}" for level in self.indicated_levels] + flag

    @property
    def width(self) -> int:
        if self.vocabulary is not None:
            return len(self.vocabulary.terms)
        return (len(self.indicated_levels) if self.kind == "category" else 1) + self.flagged

    @property
    def unknown_code(self) -> int:
        return int(self.fill) if 0 <= self.fill < len(self.levels) else -1

    def is_outside(self, values: Floats) -> Array:
        """Which values are clipped, or else lie far outside the training range."""
        margin = 0.0 if self.clipped else _FAR * (self.high - self.low)
        return (values < self.low - margin) | (values > self.high + margin)

    def entries(self, cells: pl.Series, start: int) -> Iterator[Entries]:
        """The features of a number, a date or a category's `codes`, from feature `start` on."""
        if self.kind == "category":
            codes = cells.fill_null(len(self.levels) if self.flagged else -1).to_numpy()
            if self.width:
                yield one_hot(np.where(codes < 0, self.unknown_code, codes) - self.baseline, start)
            return
        values = (cells.fill_null(self.fill) if cells.has_nulls() else cells).to_numpy()
        if self.clipped:
            values = values.clip(self.low, self.high)
        yield Entries((values - self.centre) / self.scale, np.array([start]))
        if self.flagged:
            yield Entries(cells.is_null().to_numpy().astype(float), np.array([start + 1]))

    @cached_property
    def _code_of_key(self) -> dict[str, int]:
        keys = level_keys(pl.Series(self.levels, dtype=pl.String), self.keep_case)
        return {key: code for code, key in enumerate(keys)}

    def codes(self, cells: pl.Series) -> pl.Series:
        """Each cell's position in `levels`: null if it is missing, and -1 if it is not there."""
        exact = cells.cast(pl.Enum(self.levels), strict=False)
        if exact.null_count() == cells.null_count():
            return exact.to_physical().cast(pl.Int64)
        distinct = cells.unique().drop_nulls()
        codes = [self._code_of_key.get(key, -1) for key in level_keys(distinct, self.keep_case)]
        return cells.replace_strict(distinct, codes, default=None, return_dtype=pl.Int64)


@dataclass(frozen=True)
class Encoding:
    """X = (the user's units - `centres`) / `scales`."""

    columns: tuple[Column, ...]
    imputes: bool = False  # Then a row with a missing value or an unknown level has features too.

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @property
    def centres(self) -> Floats:
        return self._of_first_features([column.centre for column in self.columns], 0.0)

    @property
    def scales(self) -> Floats:
        return self._of_first_features([column.scale for column in self.columns], 1.0)

    def _of_first_features(self, values: list[float], others: float) -> Floats:
        every, has_any = np.full(self._widths.sum(), others), self._widths > 0
        every[self.starts[has_any]] = np.compress(has_any, values)
        return every

    @cached_property
    def _widths(self) -> Indices:
        return np.array([column.width for column in self.columns], int)

    @property
    def starts(self) -> Indices:
        """The position of each column's first feature."""
        return np.cumsum(self._widths) - self._widths

    @property
    def _is_sparse(self) -> bool:
        is_wide = self._widths.sum() >= _SPARSE_FROM + _SPARSE_PER_COLUMN * len(self.columns)
        return bool(is_wide) or any(column.kind == "text" for column in self.columns)

    @property
    def entries_per_row(self) -> int:
        """The room that a row of X takes, in numbers of eight bytes."""
        if not self._is_sparse:
            return max(1, int(self._widths.sum()))
        return 2 * sum(c.vocabulary.terms_per_row if c.vocabulary else 1 for c in self.columns)

    def outside(self, rows: pl.DataFrame) -> dict[Column, Array]:
        """For each column that has any, which rows it clips or finds far outside its range."""
        ranged = (column for column in self.columns if column.high < math.inf)
        found = {column: column.is_outside(rows[column.name].to_numpy()) for column in ranged}
        return {column: outside for column, outside in found.items() if outside.any()}

    def arrays(self, rows: pl.DataFrame, training: bool) -> tuple[Matrix, Array | None, Array]:
        """X, y if it is made here, and which rows gave them. `rows` hold each category as its
        `codes`, and are complete unless the encoding imputes."""
        shape = rows.height, int(self._widths.sum())
        placed = list(zip(self.columns, self.starts.tolist(), strict=True))
        parts = [c.vocabulary.tf_idf(rows[c.name], at, shape) for c, at in placed if c.vocabulary]
        if others := [
            (column, at) for column, at in placed if column.kind != "text" and column.width
        ]:
            entries = (each for c, at in others for each in c.entries(rows[c.name], at))
            parts.append(assemble(entries, shape, self._is_sparse))
        X = sum(parts[1:], parts[0]) if parts else np.zeros(shape)
        return X, None, np.ones(rows.height, bool)
