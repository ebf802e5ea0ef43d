"""Learning an encoding from parsed rows, in one pass that holds no more than a batch."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.io.tables.batch import listing
from zerogap.io.tables.encoding import Column, Encoding
from zerogap.io.tables.numbers import tidy
from zerogap.io.tables.table import LINE, Kind
from zerogap.io.tables.words import level_keys

MOST_LEVELS = 20_000  # Least squares needs 3 GB for the Gram matrix of so many indicators.


class Profile:
    """The counts, means and spreads of the complete rows: those with no missing value.

    A weight is a number of repeats. The values of `target` are counted even if they are numbers.
    """

    def __init__(
        self,
        batches: Iterable[pl.DataFrame],
        kinds: Mapping[str, Kind],
        target: str | None = None,
        weights: Sequence[str | None] = (),
    ) -> None:
        self.kinds, self._target, self._weights = kinds, target, weights
        self.n_rows = self.n_dropped = 0
        self.gaps: Counter[str] = Counter()
        self.values: dict[str, Counter[str | float]] = defaultdict(Counter)
        self._numbers = [name for name, kind in kinds.items() if kind != "category"]
        self._mass = 0.0
        self._means, self._squares = np.zeros((2, len(self._numbers)))
        for rows in batches:
            self._add(rows)
        if not self.n_rows:
            gaps = ", ".join(f"{name!r} {count:,}" for name, count in self.gaps.most_common(5))
            raise InputError(
                f"Every row lacks a value (missing: {gaps}). Leave columns out with --exclude."
            )
        if not self._mass:
            raise InputError("The weight of every row is zero.")

    def _add(self, rows: pl.DataFrame) -> None:
        self.gaps += {column.name: column.null_count() for column in rows}
        complete = rows.drop_nulls()
        self.n_rows += complete.height
        self.n_dropped += rows.height - complete.height
        with np.errstate(all="ignore"):  # An overflow matters only if they are used.
            self._add_moments(complete)
        for name, kind in self.kinds.items():
            if kind == "category" or name == self._target:
                self._count(complete[name])

    def drop(self, n_rows: int, lacking: str) -> None:
        """Count rows that turned out to lack something else."""
        self.n_rows, self.n_dropped = self.n_rows - n_rows, self.n_dropped + n_rows
        self.gaps += {lacking: n_rows}

    def _count(self, cells: pl.Series) -> None:
        counts = self.values[cells.name]
        if len(counts) <= MOST_LEVELS:
            counts.update(dict(cells.alias("value").value_counts().head(MOST_LEVELS + 1).rows()))

    def _add_moments(self, rows: pl.DataFrame) -> None:
        """Chan's update, which loses nothing to a large offset."""
        if (weights := product_of(rows, self._weights)) is None:
            weights = np.ones(rows.height)
        if not (mass := weights.sum()):
            return
        share = mass / (self._mass + mass)
        for at, name in enumerate(self._numbers):
            values = rows[name].to_numpy()
            origin = values[weights.argmax()]  # So a constant column has exactly no spread.
            deviations = values - origin
            mean = np.einsum("i,i", weights, deviations) / mass
            deviations -= mean
            step = origin + mean - self._means[at]
            own = np.einsum("i,i,i", weights, deviations, deviations)
            self._squares[at] += own + step * step * self._mass * share
            self._means[at] += step * share
        self._mass += mass

    def spellings(self, name: str, keep_case: bool) -> list[list[str]]:
        """For each level of a category, in order, its spellings from the commonest down."""
        if len(self.values[name]) > MOST_LEVELS:
            raise InputError(
                f"Column {name!r} has more than the limit of {MOST_LEVELS:,} levels, such as "
                f"{listing(list(self.values[name])[:3])}. Leave it out with --exclude."
            )
        counts = sorted(self.values[name].items(), key=lambda item: (-item[1], str(item[0])))
        texts = pl.Series([text for text, _ in counts], dtype=pl.String)
        levels: dict[str, dict[str, None]] = defaultdict(dict)
        for key, text in zip(level_keys(texts, keep_case), texts, strict=True):
            levels[key][text.strip(" \t\n\0")] = None
        return [list(levels[key]) for key in _in_order(list(levels))]

    def column(
        self, name: str, standardise: bool = False, baseline: bool = False, keep_case: bool = False
    ) -> Column:
        kind = self.kinds[name]
        if kind == "category":
            levels = tuple(spellings[0] for spellings in self.spellings(name, keep_case))
            return Column(name, kind, levels, baseline, keep_case)
        if not standardise:
            return Column(name, kind)
        at = self._numbers.index(name)
        spread = float(np.sqrt(self._squares[at] / self._mass))
        if not np.isfinite(spread):
            raise InputError(f"The numbers in column {name!r} are too large to be standardised.")
        return Column(name, kind, centre=float(self._means[at]), scale=spread or 1.0)


def product_of(rows: pl.DataFrame, weights: Sequence[str | None]) -> Floats | None:
    """The rows' weights, from whichever of these columns are named."""
    product = None
    for name in filter(None, weights):
        values = rows[name].to_numpy()
        if (values < 0).any():
            line = rows[LINE][int(np.argmax(values < 0))]
            raise InputError(f"The weight in column {name!r} is negative on line {line}.")
        product = values if product is None else product * values
    return product


def _in_order(keys: list[str]) -> list[str]:
    """By value if all are numbers, and otherwise by code point."""
    values = tidy(pl.Series(keys, dtype=pl.String)).cast(pl.Float64, strict=False)
    if values.has_nulls():
        return sorted(keys)
    return [key for _, key in sorted(zip(values, keys, strict=True))]


def learn_encoding(
    profile: Profile,
    features: Iterable[str],
    *,
    standardise: bool,
    baselines: bool,
    intercept: bool = True,
    keep_case: bool = False,
) -> Encoding:
    """With `baselines`, a category has one indicator fewer than levels, so that none is redundant.

    Without an `intercept`, the first category keeps them all and takes the intercept's place.
    """
    columns = []
    for name in features:
        columns.append(profile.column(name, standardise, baselines and intercept, keep_case))
        intercept = intercept or profile.kinds[name] == "category"
    return Encoding(tuple(columns))
