"""A table read in batches: what kind each column is, and its cells as values of that kind."""

import os
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import polars as pl

from zerogap.data.validation import EXACT_IN_FLOATS
from zerogap.errors import InputError
from zerogap.runtime.forks import require_polars
from zerogap.tables.batch import Batch, sample_of
from zerogap.tables.cells import (
    AMBIGUOUS,
    MISSING,
    MISSING_NUMBER,
    NUMBER,
    SECONDS_PER_DAY,
    WITH_UNIT,
    are_compact_dates,
    are_dates,
    evident_mark,
    possible_orders,
    read_dates,
    read_numbers,
    tidy,
    without_missing,
    words_among,
)
from zerogap.tables.csv import PlainNumbers
from zerogap.tables.options import DateOrder, DecimalMark, ReadOptions
from zerogap.tables.source import Source, frame_batch

Kind = Literal["number", "date", "category"]

# The column of parsed rows that holds their line numbers. No header's name starts with a space.
LINE = " line"


class Table:
    """`data` is a path, a `Source` or a data frame. It can be read once.

    Kinds, the decimal mark and the order of dates are settled by the first batch that shows them,
    and a later cell that does not conform is an error.
    """

    def __init__(
        self, data: Any, options: ReadOptions | None = None, expected: Collection[str] = ()
    ) -> None:
        require_polars()
        self._options = options or ReadOptions()
        source = Source(data) if isinstance(data, str | os.PathLike) else data
        self._plain = PlainNumbers()
        self._later: Iterator[Batch] = (
            source.batches(self._options, expected, self._plain)
            if isinstance(source, Source)
            else iter([frame_batch(source)])
        )
        first = next((batch for batch in self._later if len(batch.lines)), None)
        if first is None:
            raise InputError("The table is empty: it has no rows of data.")
        self.first = first
        self._decimal = self._options.decimal
        codes = pl.Series(self._options.missing or (), dtype=pl.String).cast(float, strict=False)
        self._codes = codes.drop_nans().drop_nulls().unique().to_list()  # Such as -999.
        self._date_orders: dict[str, DateOrder] = {}

    def batches(
        self, kinds: Mapping[str, Kind], verbatim: Collection[str] = ()
    ) -> Iterator[tuple[Batch, pl.DataFrame]]:
        """Each batch and its parsed rows. In the batch, the `verbatim` columns stay as written."""
        wanted = [self.first.spelt(name) for name, kind in kinds.items() if kind == "number"]
        plain = set(wanted) - set(verbatim)
        for batch in chain([self.first], self._later):
            rows = self._parse(batch, kinds)
            plain = {name for name in plain if self._plain_numbers(batch, name) is not None}
            self._plain.names, self._plain.mark = plain, self._decimal
            yield batch, rows

    def rows(self, kinds: Mapping[str, Kind]) -> Iterator[pl.DataFrame]:
        return (rows for _, rows in self.batches(kinds))

    @cached_property
    def missing(self) -> tuple[str, ...]:
        """The words that stand for a missing value in a column of any kind."""
        given = [word.strip().lower() for word in self._options.missing or ()]
        if "" in given:
            return tuple(filter(None, given))
        used = {
            word.strip().lower()
            for cells in self.first.other_texts
            if (found := words_among(sample_of(cells), MISSING_NUMBER))
            and self._kind_of(cells, MISSING) == "number"
            for word in found
        }
        return (*MISSING, *sorted(used), *given)

    def kind(self, name: str) -> Kind | None:
        """What most of a column's cells are, or None if it has no values."""
        if (values := self.first.plain_numbers(name)) is None:
            if (kind := self._kind_of(self.first[name], self.missing)) != "number":
                return kind
            values = read_numbers(sample_of(storable(self.first[name])).cast(pl.String), ".")
        return "date" if are_compact_dates(values.drop_nans().drop_nulls()) else "number"

    def holds_long_integers(self, name: str) -> bool:
        """Whether a column has whole numbers, such as ids, that floats would round."""
        cells = self.first[name]
        if not (cells.dtype == pl.String or cells.dtype.is_integer() or cells.dtype.is_decimal()):
            return False
        texts = cells.cast(pl.String).str.strip_chars()
        long = texts.filter(texts.str.contains(r"^[+-]?[0-9]{16,}$"))
        return bool((long.cast(pl.Float64).abs() >= EXACT_IN_FLOATS).any())

    def require_clear_levels(self, name: str) -> None:
        """Among EU and AS, NA may be North America, and among K and Ca, Na is sodium."""
        cells, given = self.first[name], self._options.missing or ()
        if cells.dtype != pl.String or "" in given or "na" in map(str.lower, given):
            return
        codes = sample_of(cells).unique().str.strip_chars()
        if not (codes.str.len_chars() <= 2).all():
            return
        for word, shape in (("NA", "^[A-Z]{2}$"), ("Na", "^[A-Z][a-z]$")):
            if word in cells and (codes.str.contains(shape) & (codes != word)).any():
                users = (other for other in self.first.other_texts if word in other)
                if not any(self._kind_of(other, self.missing) == "number" for other in users):
                    remedy = 'may be a code. Give --missing "" if so, and otherwise --missing NA'
                    raise self.first.refusal(cells, (cells == word).arg_true()[0], remedy)

    def _kind_of(self, cells: pl.Series, missing: Collection[str]) -> Kind | None:
        if not cells.count():
            return None
        if cells.dtype != pl.String:
            return _stored_kind(cells)
        sample = tidy(without_missing(sample_of(cells), missing).drop_nulls())
        values = without_missing(sample, MISSING + MISSING_NUMBER).drop_nulls()
        if values.is_empty():
            return None if sample.is_empty() else "category"
        amounts = values.str.contains(WITH_UNIT)
        amounts &= values.filter(amounts).n_unique() > 2
        if _prevail(values.str.contains(NUMBER) | amounts, values):
            return "number"
        return "date" if _prevail(are_dates(values), values) else "category"

    def _parse(self, batch: Batch, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        """These columns and `LINE`: floats for numbers and dates, text for categories, and null
        for what is missing."""
        if self._decimal is None:
            self._decimal = _decimal_mark(batch, [n for n in kinds if kinds[n] == "number"])
        readers = {"number": self._numbers, "date": self._dates, "category": self._levels}

        def parsed(name: str) -> pl.Series:
            plain = self._plain_numbers(batch, name) if kinds[name] == "number" else None
            if plain is None or self._codes:
                return readers[kinds[name]](batch, storable(batch[name])).alias(name)
            return plain.alias(name)

        return pl.DataFrame([*map(parsed, kinds), pl.Series(LINE, batch.lines)])

    def _plain_numbers(self, batch: Batch, name: str) -> pl.Series | None:
        return (batch.with_marks_swapped if self._decimal == "," else batch).plain_numbers(name)

    def _levels(self, _: Batch, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        return without_missing(cells.cast(pl.String), self.missing)

    def _numbers(self, batch: Batch, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values = cells.cast(pl.Float64)
        else:
            values = read_numbers(cells.cast(pl.String), self._decimal or ".")
        if self._codes:
            values = values.replace(self._codes, float("nan"))
        if (row := self._first_unread(cells, values)) is not None:
            raise batch.refusal(cells, row, _number_remedy(str(cells[row]), self._decimal))
        if (infinite := values.is_infinite()).any():
            raise batch.refusal(cells, infinite.arg_true()[0], "is infinite. Correct or empty it")
        return values.fill_nan(None)

    def _dates(self, batch: Batch, cells: pl.Series) -> pl.Series:
        if cells.dtype in (pl.Date, pl.Datetime):
            return cells.dt.epoch("ms") / 1000 / SECONDS_PER_DAY
        texts = cells.cast(pl.String)
        order = self._options.date_order or self._date_orders.get(cells.name)
        days = read_dates(texts, order) if order else self._settle_dates(batch, texts)
        if (row := self._first_unread(cells, days)) is not None:
            remedy = "is not a date. Correct it, or see --date-order and --categorical"
            raise batch.refusal(cells, row, remedy)
        return days

    def _settle_dates(self, batch: Batch, texts: pl.Series) -> pl.Series:
        order, *others = possible_orders(texts)
        days = read_dates(texts, order)
        for other in others:
            if (differs := days.ne_missing(read_dates(texts, other))).any():
                remedy = f"is ambiguous. Give --date-order {order} or --date-order {other}"
                raise batch.refusal(texts, differs.arg_true()[0], remedy)
        if not others:
            self._date_orders[texts.name] = order
        return days

    def _first_unread(self, cells: pl.Series, values: pl.Series) -> int | None:
        """The first cell that gave no value, although it is not missing."""
        if values.null_count() == cells.null_count():
            return None
        rows = (values.is_null() & cells.is_not_null()).arg_true()
        missing = (*self.missing, *MISSING, *MISSING_NUMBER)
        unread = without_missing(cells.gather(rows).cast(pl.String), missing).is_not_null()
        return rows.filter(unread)[0] if unread.any() else None


def _decimal_mark(batch: Batch, names: list[str]) -> DecimalMark | None:
    """The mark that the numbers in use show, or else the other columns. None if it is moot."""
    if not (used := [cells for name in names if (cells := batch[name]).dtype == pl.String]):
        return None
    everything = [cells for cells in batch.cells if cells.dtype == pl.String]
    commas = (cells.str.contains(",", literal=True).any() for cells in batch.other_texts)
    if batch.separator != ";" and not any(commas):
        return "." if pl.concat(everything).str.contains(".", literal=True).any() else None
    if mark := _mark_of_columns(used):
        return mark
    # Where the comma is the decimal mark, it seldom separates the fields too.
    usual: DecimalMark | None = "." if batch.separator == "," else None
    if (mark := _mark_of_columns(everything) or usual) and usual in (None, mark):
        return mark
    for cells in used:
        ambiguous = tidy(cells).str.contains(AMBIGUOUS)
        if batch.separator not in (";", ","):
            ambiguous &= cells.str.contains(",")
        if ambiguous.any():
            remedy = "is ambiguous. Name the decimal mark: --decimal '.' or --decimal ','"
            raise batch.refusal(cells, ambiguous.arg_true()[0], remedy)
    return None


def _mark_of_columns(columns: list[pl.Series]) -> DecimalMark | None:
    sample = pl.concat(map(sample_of, columns))
    return evident_mark(sample) or evident_mark(pl.concat(columns))


def _prevail(marked: pl.Series, values: pl.Series) -> bool:
    """Whether they are half of the values, or two in three of the distinct ones: a word such as
    "untested" may fill most of a column of numbers."""
    matches = values.filter(marked)
    return 2 * len(matches) >= len(values) or 3 * matches.n_unique() >= 2 * values.n_unique()


def storable(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise InputError(
            f"Column {cells.name!r} holds {cells.dtype}, which cannot be a feature. "
            "Leave it out with --exclude."
        )
    if cells.dtype in (pl.Duration, pl.Time):
        return cells.cast(pl.Duration("ns")).dt.total_seconds(fractional=True)
    return cells


def _stored_kind(cells: pl.Series) -> Kind:
    dtype = storable(cells).dtype
    if dtype.is_numeric():
        return "number"
    return "date" if dtype.is_temporal() else "category"


def _number_remedy(cell: str, mark: DecimalMark | None) -> str:
    text = tidy(pl.Series([cell]))
    if text.str.contains(NUMBER).any():
        return f"is not a number with the decimal mark {mark!r}. See --decimal and --categorical"
    if text.str.contains(WITH_UNIT).any():
        return "has a unit beside the number. Remove the unit, or see --categorical"
    return "is not a number. Correct it, or see --missing, --categorical and --exclude"
