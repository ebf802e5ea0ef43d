"""What one pass over a table's parsed rows learns, and the encoding that follows from it.

The pass holds no more than a batch.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.tables.batch import listing
from zerogap.tables.cells import BLANKS, level_keys, tidy
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.kinds import Kind, case_matters
from zerogap.tables.reader import LINE
from zerogap.tables.text import TermCounts

MOST_LEVELS = 20_000  # Least squares needs 3 GB for the Gram matrix of so many indicators.


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The choices that are made before any row is seen."""

    impute: bool = False  # A missing value is filled in, and its row is used.
    standardise: bool = False
    baselines: bool = False  # A category has one indicator fewer, so that none is redundant.
    intercept: bool = True  # Without one, the first category keeps all its indicators.
    keep_case: bool = False
    clip_dates: bool = False


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What to learn of which columns."""

    kinds: Mapping[str, Kind]
    target: str | None = None  # Its values are counted even if they are numbers.
    weights: Sequence[str | None] = ()  # A weight is a number of repeats.
    texts: Collection[str] = ()  # The columns of free text.
    optional: Collection[str] = ()  # Those that a row may lack.
    moments: bool = False  # Whether means and deviations are needed.


class Profile:
    """The levels, words, ranges, means and spreads of the rows that lack no required value."""

    def __init__(self, batches: Iterable[pl.DataFrame], survey: Survey) -> None:
        self.survey, self.n_rows, self.n_dropped = survey, 0, 0
        self.gaps: Counter[str] = Counter()  # In the required columns.
        self.filled: Counter[str] = Counter()  # The gaps in the rows that are used.
        self.n_with_target = 0
        self.values: dict[str, Counter[str | float]] = defaultdict(Counter)
        self.moments: dict[str, Moments] = defaultdict(Moments)
        self._ranges: dict[str, tuple[float, float]] = {}
        self._terms = {name: TermCounts() for name in survey.texts}
        self._has_weight = False
        for rows in batches:
            self._add(rows)

    def require_rows(self) -> None:
        if not self.n_rows:
            raise InputError(
                f"Every row lacks a value (missing: {self.commonest_gaps}). "
                "Leave columns out with --exclude."
            )
        if not self._has_weight:
            raise InputError("The weight of every row is zero.")

    @property
    def commonest_gaps(self) -> str:
        return ", ".join(f"{name!r} {count:,}" for name, count in self.gaps.most_common(5))

    def _add(self, rows: pl.DataFrame) -> None:
        survey = self.survey
        nulls = dict(zip(rows.columns, rows.null_count().row(0), strict=True))
        gaps = {name: n for name, n in nulls.items() if n and name not in survey.optional}
        used = rows.drop_nulls(list(gaps)) if gaps else rows
        self.gaps += gaps
        self.n_with_target += rows.height - nulls.get(survey.target or "", 0)
        self.n_rows += used.height
        self.n_dropped += rows.height - used.height
        self.filled += dict(zip(used.columns, used.null_count().row(0), strict=True))
        weights = product_of(used, survey.weights)
        self._has_weight |= weights is None or bool(weights.any())
        weights = np.ones(used.height) if weights is None else weights
        for name, kind in survey.kinds.items():
            cells = used[name]
            if name in self._terms:
                self._terms[name].add(cells)
            elif kind == "category" or name == survey.target:
                self._count(cells.drop_nulls())
            if kind != "category":
                self._measure(cells, weights)

    def drop(self, n_rows: int, lacking: str) -> None:
        """Count rows that turned out to lack something else."""
        self.n_rows, self.n_dropped = self.n_rows - n_rows, self.n_dropped + n_rows
        self.gaps += {lacking: n_rows}

    def _count(self, cells: pl.Series) -> None:
        counts = self.values[cells.name]
        if len(counts) <= MOST_LEVELS:
            counts.update(dict(cells.alias("value").value_counts().head(MOST_LEVELS + 1).rows()))

    def _measure(self, cells: pl.Series, weights: Floats) -> None:
        values = cells.to_numpy()
        if cells.has_nulls():
            values, weights = values[present := ~np.isnan(values)], weights[present]
        if not len(values):
            return
        low, high = self._ranges.get(cells.name, (math.inf, -math.inf))
        self._ranges[cells.name] = min(low, float(values.min())), max(high, float(values.max()))
        if self.survey.moments and weights.any():
            self.moments[cells.name].add(values, weights)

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
            levels[key][text.strip(BLANKS)] = None
        return [list(levels[key]) for key in _in_order(list(levels))]

    def column(self, name: str, how: Preprocessing) -> Column:
        kind, flagged = self.survey.kinds[name], name in self.filled
        if name in self._terms:
            return Column(name, "text", vocabulary=self._terms[name].vocabulary())
        if kind == "category":
            texts = pl.Series(list(self.values[name]), dtype=pl.String)
            keep_case = how.keep_case or case_matters(name, texts)
            levels = tuple(spellings[0] for spellings in self.spellings(name, keep_case))
            baseline = how.baselines and how.intercept and bool(levels)
            column = Column(name, kind, levels, baseline, keep_case, fill=-1, flagged=flagged)
            if not (how.baselines and levels):
                return column
            # Least squares gives "none of the known" no effect of its own, or the first level's.
            commonest = max(sorted(self.values[name], key=str), key=self.values[name].__getitem__)
            return replace(column, fill=column.codes(pl.Series([commonest])).item())
        low, high = self._ranges.get(name, (-math.inf, math.inf))
        clipped = how.clip_dates and kind == "date"
        column = Column(name, kind, flagged=flagged, low=low, high=high, clipped=clipped)
        moments = self.moments[name]
        if how.impute:
            column = replace(column, fill=float(moments.mean))
        if not how.standardise:
            return column
        if not np.isfinite(moments.deviation):
            raise InputError(f"The numbers in column {name!r} are too large to be standardised.")
        return replace(column, centre=float(moments.mean), scale=moments.deviation or 1.0)

    def encoding(self, features: Iterable[str], how: Preprocessing) -> Encoding:
        columns = []
        for name in features:
            columns.append(self.column(name, how))
            if columns[-1].kind == "category":  # Its indicators add up to an intercept.
                how = replace(how, intercept=True)
        return Encoding(tuple(columns), imputes=how.impute)


class Moments:
    weight = mean = squares = 0.0

    @np.errstate(all="ignore")  # An overflow matters only if the column is used.
    def add(self, values: Floats, weights: Floats) -> None:
        """The update of Chan, Golub and LeVeque (1979), which loses nothing to a large offset."""
        weight, origin = weights.sum(), values[weights.argmax()]  # So a constant has no spread.
        deviations = values - origin
        mean = np.einsum("i,i", weights, deviations) / weight
        deviations -= mean
        share, step = weight / (self.weight + weight), origin + mean - self.mean
        own = np.einsum("i,i,i", weights, deviations, deviations)
        self.squares += own + step * step * self.weight * share
        self.mean += step * share
        self.weight += weight

    @property
    def deviation(self) -> float:
        return float(np.sqrt(self.squares / self.weight)) if self.weight else 0.0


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
