"""All that is learnt about a table in order to turn its rows into arrays, and those arrays."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.dataset import Block
from zerogap.errors import InputError
from zerogap.runtime.forks import with_polars
from zerogap.tables.caveats import complaints
from zerogap.tables.cells import MISSING
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.kinds import Kind
from zerogap.tables.options import UNRECORDED, Conventions, ReadOptions
from zerogap.tables.profile import product_of
from zerogap.tables.reader import LINE, TableReader


@dataclass(frozen=True, eq=False)
class Encoded:
    """The usable rows: unless the encoding imputes, the complete ones with known levels."""

    X: Matrix
    y: Array | None
    weights: Floats | None
    lines: Indices  # In the source.
    kept: Array  # For each row that was given, whether it is here.
    unknown: dict[tuple[str, str], int] = field(default_factory=dict)  # (column, level): its line
    repeats: Floats | None = None  # The frequency weights, which are a factor of `weights`.
    groups: Array | None = None  # The clusters' numbers.
    # For rows to predict, by column: which of those here lie outside its training range.
    outside: dict[Column, Array] = field(default_factory=dict)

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
    """All that is learnt about a table in order to turn its rows into arrays."""

    encoding: Encoding
    target: Column | None = None
    spellings: tuple[str, ...] = ()  # How the table writes classes that are numbers: +1, 2.0.
    weights: str | None = None
    freq_weights: str | None = None
    clusters: tuple[str, ...] = ()  # A row without its cluster was not fitted.
    missing: tuple[str, ...] = MISSING
    conventions: Conventions | None = None  # How the table was written.

    @cached_property
    def feature_kinds(self) -> dict[str, Kind]:
        """The columns that a prediction reads, each as "number", "date" or "category"."""
        return {column.name: column.read_as for column in self.encoding.columns}

    @cached_property
    def training_kinds(self) -> dict[str, Kind]:
        """The columns that the fit read: those, and the target, weights and clusters."""
        kinds: dict[str, Kind] = dict.fromkeys(self.clusters, "category")
        kinds |= dict.fromkeys(filter(None, (self.weights, self.freq_weights)), "number")
        return (
            kinds | {column.name: column.read_as for column in self._targets} | self.feature_kinds
        )

    @property
    def _targets(self) -> tuple[Column, ...]:
        return (self.target,) if self.target else getattr(self.encoding, "responses", ())

    def table(
        self, data: Any, options: ReadOptions | None = None, every_row: bool = False
    ) -> TableReader:
        """A path or a data frame, read as the training table was wherever it leaves a doubt.

        :meta private:
        """
        if isinstance(data, TableReader):
            return data
        options = options or ReadOptions()
        missing = ("", *self.missing, *(options.missing or ()))
        options, remembered = replace(options, missing=missing), self.conventions or UNRECORDED
        return TableReader(data, options, self.training_kinds, remembered, every_row)

    def encode(self, rows: pl.DataFrame, training: bool = False) -> Encoded:
        """Parsed rows as arrays; for `training`, with their targets and weights.

        :meta private:
        """
        columns = list(self.encoding.columns)
        if training:
            columns += self._targets
        optional = set(self.feature_kinds if self.encoding.imputes else ())
        if training:
            optional -= {self.weights, self.freq_weights, *self.clusters}
        coded, kept, unknown = _coded(rows, columns, optional)
        X, y, usable = self.encoding.arrays(coded, training)
        if not usable.all():
            coded, kept[kept.copy()] = coded.filter(usable), usable
        if not training:
            outside = self.encoding.outside(coded)
            return Encoded(X, None, None, coded[LINE].to_numpy(), kept, unknown, outside=outside)
        if self.target is not None:
            y = _labels(self.target, coded[self.target.name].to_numpy())
        weights = product_of(coded, [self.weights, self.freq_weights])
        repeats = product_of(coded, [self.freq_weights])
        return Encoded(X, y, weights, coded[LINE].to_numpy(), kept, unknown, repeats)

    def features(self, data: Any, options: ReadOptions | None = None) -> Encoded:
        """Turn the rows of a table into the model's features.

        Parameters
        ----------
        data : DataFrame, dict or path
            Rows with the columns that the model was fitted to.
        options : ReadOptions, optional
            How to read a file. By default its dialect is detected.

        Returns
        -------
        Encoded
            Its ``X`` has the rows that the model can use, and ``kept`` says which those are.

        Examples
        --------
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> path = str(zg.datasets.path("penguins"))
        >>> words = ["fit", path, "--target", "species", "-o", "model.zg"]
        >>> status = main(words)  # doctest: +ELLIPSIS
        Support vector classifier ...
        >>> zg.load("model.zg").features(path).X.shape
        (344, 15)
        """
        return with_polars(Recipe._read, self._recipe, data, options, False)

    def training_data(self, data: Any, options: ReadOptions | None = None) -> Encoded:
        """A path or a data frame, exactly as a fit sees it.

        :meta private:
        """
        encoded = with_polars(Recipe._read, self._recipe, data, options, True)
        if complaint := next(complaints(encoded.unknown), None):
            raise InputError(f"{complaint}, so the model was not fitted to this table.")
        if not len(encoded.lines):
            raise InputError("Every row of the table lacks a value that the model needs.")
        return encoded

    def _read(self, data: Any, options: ReadOptions | None, training: bool) -> Encoded:
        kinds = self.training_kinds if training else self.feature_kinds
        return self.encode(pl.concat(self.table(data, options, not training).rows(kinds)), training)

    @property
    def _recipe(self) -> "Recipe":
        """Without a subclass's model, which would be slow to send to another process."""
        return Recipe(**{part.name: getattr(self, part.name) for part in fields(Recipe)})


def _coded(
    rows: pl.DataFrame, columns: Iterable[Column], optional: Collection[str]
) -> tuple[pl.DataFrame, Array, dict[tuple[str, str], int]]:
    """The usable rows with their levels as codes, which rows those are, and the unknown levels.
    A usable row may lack a value, or have an unknown level, in the `optional` columns alone."""
    required = [name for name in rows.columns if name not in optional]
    kept = rows.select(pl.all_horizontal(pl.col(required).is_not_null())).to_series()
    codes = {c.name: c.codes(rows[c.name]) for c in columns if c.kind == "category"}
    unknown: dict[tuple[str, str], int] = {}
    for strange in [(column == -1) & kept for column in codes.values()]:
        if strange.any():
            found = pl.DataFrame([rows[strange.name], rows[LINE]]).filter(strange)
            unknown |= {(strange.name, text): line for text, line in found.reverse().rows()}
            if strange.name not in optional:
                kept &= ~strange
    coded = pl.DataFrame([codes.get(column.name, column) for column in rows])
    return coded if kept.all() else coded.filter(kept), kept.to_numpy(writable=True), unknown


def _labels(target: Column, values: Array) -> Array:
    return np.array(target.levels)[values] if target.kind == "category" else values
