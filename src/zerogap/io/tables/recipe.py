"""All that is learnt about a table in order to turn its rows into arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.io.tables.batch import listing
from zerogap.io.tables.encoding import Column, Encoding
from zerogap.io.tables.learning import product_of
from zerogap.io.tables.options import ReadOptions
from zerogap.io.tables.table import LINE, Kind, Table
from zerogap.io.tables.words import MISSING
from zerogap.matrix.dataset import Block
from zerogap.runtime.forks import with_polars


@dataclass(frozen=True, eq=False)
class Encoded:
    """The rows that have no missing value and no unknown level."""

    X: Matrix
    y: Array | None
    weights: Floats | None
    lines: Indices  # In the source.
    kept: Array  # For each row that was given, whether it is here.
    unknown: dict[tuple[str, str], int] = field(default_factory=dict)  # (column, level): its line
    repeats: Floats | None = None  # The frequency weights, which are a factor of `weights`.
    groups: Array | None = None  # The clusters' numbers.

    @classmethod
    def all_of(cls, X: Matrix, y: Array) -> "Encoded":
        return cls(X, y, None, np.arange(len(y)) + 1, np.ones(len(y), bool))

    def whole(self) -> "Encoded":
        """As `TableDataset.whole`."""
        return self

    @property
    def rows_or_placeholder(self) -> Matrix:
        """Models refuse an empty matrix, yet even empty results need their shape."""
        return self.X if len(self.lines) else np.zeros((1, self.X.shape[1]))

    def as_block(self, first_row: int = 0) -> Block:
        y = np.zeros(len(self.lines)) if self.y is None else self.y
        return Block(self.X, y, self.weights, first_row, self.repeats, self.groups)


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    encoding: Encoding
    target: Column | None = None
    spellings: tuple[str, ...] = ()  # How the table writes classes that are numbers: +1, 2.0.
    weights: str | None = None
    freq_weights: str | None = None
    clusters: tuple[str, ...] = ()  # A row without its cluster was not fitted.
    missing: tuple[str, ...] = MISSING

    @cached_property
    def feature_kinds(self) -> dict[str, Kind]:
        return {column.name: column.kind for column in self.encoding.columns}

    @cached_property
    def training_kinds(self) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(self.clusters, "category")
        kinds |= dict.fromkeys(filter(None, (self.weights, self.freq_weights)), "number")
        return kinds | {column.name: column.kind for column in self._targets} | self.feature_kinds

    @property
    def _targets(self) -> tuple[Column, ...]:
        return (self.target,) if self.target else getattr(self.encoding, "responses", ())

    def table(self, data: Any, options: ReadOptions | None = None) -> Table:
        """A path or a data frame, in which what was missing in training is still missing."""
        if isinstance(data, Table):
            return data
        options = options or ReadOptions()
        missing = ("", *self.missing, *(options.missing or ()))
        return Table(data, replace(options, missing=missing), self.training_kinds)

    def encode(self, rows: pl.DataFrame, training: bool = False) -> Encoded:
        """Parsed rows as arrays; for `training`, with their targets and weights."""
        columns = [*self.encoding.columns, *self._targets * training]
        coded, kept, unknown = _coded(rows, columns)
        X, y, usable = self.encoding.arrays(coded, training)
        if not usable.all():
            coded, kept[kept.copy()] = coded.filter(usable), usable
        if not training:
            return Encoded(X, None, None, coded[LINE].to_numpy(), kept, unknown)
        if self.target is not None:
            y = _labels(self.target, coded[self.target.name].to_numpy())
        weights = product_of(coded, [self.weights, self.freq_weights])
        repeats = product_of(coded, [self.freq_weights])
        return Encoded(X, y, weights, coded[LINE].to_numpy(), kept, unknown, repeats)

    def features(self, data: Any, options: ReadOptions | None = None) -> Encoded:
        return with_polars(Recipe._read, self._recipe, data, options, False)

    def training_data(self, data: Any, options: ReadOptions | None = None) -> Encoded:
        """A path or a data frame, exactly as a fit sees it."""
        encoded = with_polars(Recipe._read, self._recipe, data, options, True)
        for complaint in complaints(encoded.unknown):
            raise InputError(f"{complaint}, so the model was not fitted to this table.")
        if not len(encoded.lines):
            raise InputError("Every row of the table lacks a value that the model needs.")
        return encoded

    def _read(self, data: Any, options: ReadOptions | None, training: bool) -> Encoded:
        kinds = self.training_kinds if training else self.feature_kinds
        return self.encode(pl.concat(self.table(data, options).rows(kinds)), training)

    @property
    def _recipe(self) -> "Recipe":
        """Without a subclass's model, which would be slow to send to another process."""
        return Recipe(**{part.name: getattr(self, part.name) for part in fields(Recipe)})


def complaints(unknown: dict[tuple[str, str], int]) -> Iterator[str]:
    """For each column with `Encoded.unknown` levels, a sentence that names them."""
    by_line = sorted(unknown, key=unknown.__getitem__)
    for name in dict.fromkeys(name for name, _ in by_line):
        levels = [level for column, level in by_line if column == name]
        yield (
            f"In column {name!r}, training never saw {listing(levels)} "
            f"(first on line {unknown[name, levels[0]]})"
        )


def _coded(
    rows: pl.DataFrame, columns: Iterable[Column]
) -> tuple[pl.DataFrame, Array, dict[tuple[str, str], int]]:
    """The usable rows with their levels as codes, which rows those are, and the unknown levels."""
    kept = rows.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    codes = {column.name: column.codes(rows[column.name]) for column in columns if column.levels}
    unknown: dict[tuple[str, str], int] = {}
    for strange in [(column == -1) & kept for column in codes.values()]:
        if strange.any():
            found = pl.DataFrame([rows[strange.name], rows[LINE]]).filter(strange)
            unknown |= {(strange.name, text): line for text, line in found.reverse().rows()}
            kept &= ~strange
    coded = pl.DataFrame([codes.get(column.name, column) for column in rows])
    return coded if kept.all() else coded.filter(kept), kept.to_numpy(writable=True), unknown


def _labels(target: Column, values: Array) -> Array:
    return np.array(target.levels)[values] if target.kind == "category" else values
