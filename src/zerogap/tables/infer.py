"""Which columns of a table become features, and their encoding, learnt from its parsed rows.

No pass holds more than a batch.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.tables.batch import listing
from zerogap.tables.cells import BLANKS, level_keys, tidy, without_missing
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.table import LINE, Kind, Table

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*)|.*[a-z]I[dD]")
# These can also name a measurement, so they are believed only of mostly distinct whole numbers.
_SERIAL_NAME = re.compile(
    r"(?i)index|idx|key|#|번호|(.*[\W_])?(no|nr)\.?|unnamed:? \d+|\.{3}\d+|"
    r"(row|obs|observation|case|record|serial|sample|subject|patient)[ _]?(no|num|number)?"
)
_ROW_NAMES = re.compile(r"(?i)row[ _.]?names?")
# With fewer rows or levels than this, a column can look like an identifier by chance.
_FEW = 20
MOST_LEVELS = 20_000  # Least squares needs 3 GB for the Gram matrix of so many indicators.


@dataclass(frozen=True)
class FeatureSelection:
    features: dict[str, Kind]
    left_out: dict[str, str]  # The columns that were not fit to be features, each with its reason.
    suspects: dict[str, str]  # Features that may be identifiers, each with its reason.


def spelt(table: Table, names: Sequence[str]) -> list[str]:
    """Columns as the table spells them. One entry may list several, with commas between."""
    batch = table.first
    listed = [part for name in names for part in ([name] if name in batch else name.split(","))]
    return [batch.spelt(name) for name in listed]


def select_features(
    table: Table,
    taken: Collection[str],
    features: Sequence[str] = (),
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
) -> FeatureSelection:
    """`features`, or else every usable column that is neither excluded nor `taken` by a role."""
    named, unwanted = spelt(table, features), set(spelt(table, exclude))
    if not features:
        unwanted.update(taken)
    categories = set(spelt(table, categorical))
    chosen = FeatureSelection({}, {}, {})
    for name in named or table.first.header:
        if name in unwanted:
            continue
        kind = "category" if name in categories else table.kind(name)
        if named or name in categories:
            chosen.features[name] = kind or "number"
        elif kind is None:
            chosen.left_out[name] = f"it is empty in the {len(table.first.lines):,} rows examined"
        elif _identifies_rows(table.first[name], kind, table.missing):
            chosen.left_out[name] = "it looks like an identifier; --features can bring it in"
        else:
            chosen.features[name] = kind
            if kind == "number" and _counts_rows(table.first.plain_numbers(name)):
                chosen.suspects[name] = "rises by one on every row"  # As a year or a dose can.
            elif kind == "number" and _ID_NAME.fullmatch(name):
                chosen.suspects[name] = "was taken as an amount, despite its name"
    if not chosen.features:
        reasons = "".join(
            f" {name!r} was left out: {why}." for name, why in chosen.left_out.items()
        )
        raise InputError(f"No column of {table.first.source} is left to be a feature.{reasons}")
    return chosen


def _identifies_rows(cells: pl.Series, kind: Kind, missing: Collection[str]) -> bool:
    if _ROW_NAMES.fullmatch(cells.name):
        return True
    is_named_so = _ID_NAME.fullmatch(cells.name) or _SERIAL_NAME.fullmatch(cells.name)
    if kind == "date" or (kind == "number" and not is_named_so):
        return False
    values = without_missing(cells.cast(pl.String), missing).drop_nulls()
    distinct = values.n_unique()
    if kind == "number":
        return 2 * distinct > len(values) and not values.str.contains(r"[.,]\d*[1-9]").any()
    return distinct == len(cells) > 2 or (distinct > _FEW and 2 * distinct > len(values))


def _counts_rows(cells: pl.Series | None) -> bool:
    if cells is None or len(cells) < _FEW:
        return False
    return bool((np.diff(cells.to_numpy()) == 1).all())


class Profile:
    """The counts, means and spreads of the complete rows: those with no missing value.

    A weight is a number of repeats. The values of `target` are counted even if they are numbers.
    `batches` is gone through a second time if a column is standardised.
    """

    def __init__(
        self,
        batches: Iterable[pl.DataFrame],
        kinds: Mapping[str, Kind],
        target: str | None = None,
        weights: Sequence[str | None] = (),
    ) -> None:
        self.kinds, self._batches, self._target, self._weights = kinds, batches, target, weights
        self.n_rows = self.n_dropped = 0
        self.gaps: Counter[str] = Counter()
        self.values: dict[str, Counter[str | float]] = defaultdict(Counter)
        self._has_weight = False
        for rows in batches:
            self._add(rows)
        if not self.n_rows:
            gaps = ", ".join(f"{name!r} {count:,}" for name, count in self.gaps.most_common(5))
            raise InputError(
                f"Every row lacks a value (missing: {gaps}). Leave columns out with --exclude."
            )
        if not self._has_weight:
            raise InputError("The weight of every row is zero.")

    def _add(self, rows: pl.DataFrame) -> None:
        self.gaps += {column.name: column.null_count() for column in rows}
        complete = _complete(rows)
        self.n_rows += complete.height
        self.n_dropped += rows.height - complete.height
        weights = product_of(complete, self._weights)
        self._has_weight |= weights is None or bool(weights.any())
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

    @cached_property
    def _moments(self) -> dict[str, "_Moments"]:
        moments = {name: _Moments() for name, kind in self.kinds.items() if kind != "category"}
        for rows in map(_complete, self._batches):
            if (weights := product_of(rows, self._weights)) is None:
                weights = np.ones(rows.height)
            if weights.any():
                for name in moments:
                    moments[name].add(rows[name].to_numpy(), weights)
        return moments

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

    def column(
        self, name: str, standardise: bool = False, baseline: bool = False, keep_case: bool = False
    ) -> Column:
        kind = self.kinds[name]
        if kind == "category":
            levels = tuple(spellings[0] for spellings in self.spellings(name, keep_case))
            return Column(name, kind, levels, baseline, keep_case)
        if not standardise:
            return Column(name, kind)
        moments = self._moments[name]
        spread = float(np.sqrt(moments.squares / moments.weight))
        if not np.isfinite(spread):
            raise InputError(f"The numbers in column {name!r} are too large to be standardised.")
        return Column(name, kind, centre=float(moments.mean), scale=spread or 1.0)


class _Moments:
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


def _complete(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop_nulls() if any(column.has_nulls() for column in rows) else rows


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
