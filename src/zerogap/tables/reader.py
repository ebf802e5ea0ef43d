"""A table read in batches: what kind each column is, and its cells as values of that kind."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import tee
from typing import Any

import numpy as np
import polars as pl

from zerogap.arrays import Array
from zerogap.data.validation import EXACT_IN_FLOATS
from zerogap.errors import InputError
from zerogap.runtime.forks import require_polars
from zerogap.tables.batch import Batch, sample_of, storable
from zerogap.tables.cells import (
    MISSING,
    MISSING_NUMBER,
    NUMBER,
    amounts,
    read_numbers,
    tidy,
    without_missing,
    without_unit,
    words_among,
)
from zerogap.tables.dates import (
    SECONDS_PER_DAY,
    USUAL_LAST_YEAR,
    Dates,
    are_compact_dates,
    last_year_for,
)
from zerogap.tables.decimal_mark import decimal_mark
from zerogap.tables.frames import frame_batch
from zerogap.tables.kinds import PADDED, Kind, are_codes, has_few_grades, kind_of_texts, shared_unit
from zerogap.tables.options import (
    UNRECORDED,
    Context,
    Conventions,
    DateOrder,
    DecimalMark,
    ReadOptions,
)
from zerogap.tables.source import Source

# The column of parsed rows that holds their line numbers. No header's name starts with a space.
LINE = " line"
_GLANCE_ROWS, _GLANCE_CELLS = 2000, 50_000  # Enough to see how a column's figures are written.
# A word for "missing" may be a code, if each other level and some other level look so.
_CODES = {
    "NA": (r"^(.{0,2}|[^\p{Ll}]*|Other)$", "^[A-Z]{2,5}$"),
    "Na": ("^.{0,2}$", "^[A-Z][a-z]$"),
}
_MONEY = r"^(\p{Sc}#|#\p{Sc})$"


class TableReader:
    """`data` is a path, a `Source` or a data frame. It can be read once.

    Kinds, units, the decimal mark and the order of dates are settled by the first batch that shows
    them, and a later cell that does not conform is an error. `remembered` settles what the table
    leaves open, and `conventions` holds what it has shown so far.
    """

    def __init__(
        self,
        data: Any,
        options: ReadOptions | None = None,
        expected: Collection[str] = (),
        remembered: Conventions | None = None,
        every_row: bool = False,
    ) -> None:
        require_polars()
        self._options = options or ReadOptions()
        self._context = Context(self._options, expected, remembered, every_row)
        self._remembered, self.conventions = remembered or Conventions(), self._context.found
        self._source = Source(data) if isinstance(data, str | os.PathLike) else data
        self._later: Iterator[Batch] = (
            self._source.batches(self._context)
            if isinstance(self._source, Source)
            else iter([frame_batch(self._source)])
        )
        first = next((batch for batch in self._later if len(batch.lines)), None)
        if first is None:
            raise InputError("The table is empty: it has no rows of data.")
        self.first = first
        self._decimal = self.conventions.decimal = self._options.decimal
        codes = pl.Series(self._options.missing or (), dtype=pl.String).cast(float, strict=False)
        self._codes = codes.drop_nans().drop_nulls().unique().to_list()  # Such as -999.
        self._units: dict[str, str] = {}
        self._short_years: dict[str, list[int]] = {}

    def batches(
        self, kinds: Mapping[str, Kind], verbatim: Collection[str] = ()
    ) -> Iterator[tuple[Batch, pl.DataFrame]]:
        """Each batch and its parsed rows. In the batch, the `verbatim` columns stay as written."""
        wanted = [self.first.spelt(name) for name, kind in kinds.items() if kind == "number"]
        plain = set(wanted) - set(verbatim)
        batch: Batch | None = self.first
        while batch is not None:
            rows = self._parse(batch, kinds)
            plain = {name for name in plain if self._plain_numbers(batch, name) is not None}
            self._context.plain.names, self._context.plain.mark = plain, self._decimal
            yield batch, rows
            batch = next(self._later, None)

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

    def kind(self, name: str, codes: bool = True) -> Kind | None:
        """What most of a column's cells are, or None if it has no values. With `codes`, figures
        that only label things, as 02134 does, are a category."""
        cells = self.first[name]
        if (values := self.first.plain_numbers(name)) is None:
            if (kind := self._kind_of(cells, self.missing)) != "number":
                return kind
            values = read_numbers(sample_of(storable(cells)).cast(pl.String), ".")
            if codes and cells.dtype == pl.String and not _shows_fractions(cells):
                gaps = (*self.missing, *MISSING, *MISSING_NUMBER)
                if are_codes(cells, gaps) or has_few_grades(cells, gaps):
                    return "category"
        elif codes and self._padded[self.first.position(name)] and are_codes(cells, ()):
            return "category"
        return "date" if are_compact_dates(values) else "number"

    @cached_property
    def _padded(self) -> Array:
        """Which columns have figures such as 007. All at once, for the sake of wide tables."""
        cells = self.first.cells
        places = [at for at, dtype in enumerate(cells.dtypes) if dtype == pl.String]
        n_rows = min(_GLANCE_ROWS, max(50, _GLANCE_CELLS // cells.width))
        sample = cells[:: 1 + cells.height // n_rows, places]
        found = np.zeros(cells.width, bool)
        if places:
            padded = pl.concat(sample.get_columns()).rechunk().str.contains(PADDED).fill_null(False)
            found[places] = padded.to_numpy().reshape(len(places), -1).any(1)
        return found

    def unit(self, name: str) -> str:
        """The one that a column's numbers are written with, such as `$#` or `#kg`, or else ""."""
        if name not in self._units:
            unit, cells = self._remembered.units.get(name, ""), self.first[name]
            if not unit and cells.dtype == pl.String and self.first.plain_numbers(name) is None:
                unit = shared_unit(tidy(sample_of(cells)))
                # Beside a model's bare numbers, 84% or 12k may be on another scale.
                if self._context.remembered and not pl.Series([unit]).str.contains(_MONEY).item():
                    unit = ""
            self._units[name] = unit
        return self._units[name]

    def holds_long_integers(self, name: str) -> bool:
        """Whether a column has whole numbers, such as ids, that floats would round."""
        cells = self.first[name]
        if not (cells.dtype == pl.String or cells.dtype.is_integer() or cells.dtype.is_decimal()):
            return False
        texts = cells.cast(pl.String).str.strip_chars()
        long = texts.filter(texts.str.contains(r"^[+-]?[0-9]{16,}$"))
        return bool((long.cast(pl.Float64).abs() >= EXACT_IN_FLOATS).any())

    def require_clear_levels(self, name: str) -> None:
        """Among EMEA and APAC, NA may be North America, and among K and Ca, Na is sodium."""
        cells, given = self.first[name], self._options.missing or ()
        if cells.dtype != pl.String or "" in given or "na" in map(str.lower, given):
            return
        codes = sample_of(cells).unique().str.strip_chars()
        if codes.is_in(["TRUE", "FALSE", "YES", "NO", "NA"]).all():  # As R writes a gap among them.
            return
        for word, (each, some) in _CODES.items():
            others = codes.filter(codes != word)
            if (
                word in cells
                and others.str.contains(each).all()
                and others.str.contains(some).any()
            ):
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
        return kind_of_texts(values)

    def _parse(self, batch: Batch, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        """These columns and `LINE`: floats for numbers and dates, text for categories, and null
        for what is missing."""
        numbers = [name for name in kinds if kinds[name] == "number"]
        batch = self._without_units(batch, numbers)
        if self._decimal is None:
            self._decimal = decimal_mark(batch, numbers, self._context.remembered)
            if batch.separator or self._decimal == ",":  # A workbook's own numbers tell nothing.
                self.conventions.decimal = self._decimal
        readers = {"number": self._numbers, "date": self._dates, "category": self._levels}

        def parsed(name: str) -> pl.Series:
            plain = self._plain_numbers(batch, name) if kinds[name] == "number" else None
            if plain is None or self._codes:
                return readers[kinds[name]](batch, storable(batch[name])).alias(name)
            return plain.alias(name)

        return pl.DataFrame([*map(parsed, kinds), pl.Series(LINE, batch.lines)])

    def _without_units(self, batch: Batch, names: list[str]) -> Batch:
        bare = []
        expects_commas = self._decimal is None and batch.separator == ";"
        for name in names:
            if expects_commas and batch.with_marks_swapped.plain_numbers(name) is not None:
                continue
            if self._plain_numbers(batch, name) is None:
                cells = batch.cells.to_series(batch.position(name))
                if unit := self.unit(name):
                    self.conventions.units[name] = unit
                if cells.dtype == pl.String and (figures := without_unit(cells, unit)) is not cells:
                    bare.append(figures)
        return replace(batch, cells=batch.cells.with_columns(bare)) if bare else batch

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
            remedy = _number_remedy(str(cells[row]), self._decimal, self.unit(cells.name))
            raise batch.refusal(cells, row, remedy)
        if (infinite := values.is_infinite()).any():
            raise batch.refusal(cells, infinite.arg_true()[0], "is infinite. Correct or empty it")
        return values.fill_nan(None)

    def _dates(self, batch: Batch, cells: pl.Series) -> pl.Series:
        if cells.dtype in (pl.Date, pl.Datetime):
            return cells.dt.epoch("ms") / 1000 / SECONDS_PER_DAY
        texts = cells.cast(pl.String)
        dates = Dates(texts)
        order = self.conventions.date_orders.get(cells.name) or self._order(batch, texts, dates)
        days = dates.days(order, self._last_year(batch, texts, dates.short_years(order)))
        if (row := self._first_unread(cells, days)) is not None:
            remedy = "is not a date. Correct it, or see --date-order and --categorical"
            if re.fullmatch(r"[1-7]\d{4}(\.\d+)?", texts[row]):
                remedy = (
                    "is not a date. If it is a spreadsheet's serial number, format it as a date"
                )
            raise batch.refusal(cells, row, remedy)
        return days

    def _order(self, batch: Batch, texts: pl.Series, dates: Dates) -> DateOrder:
        """The order of a column's dates. If this batch leaves it open, later ones may show it."""
        name, given = texts.name, self._options.date_order
        orders = [given] if given else self._orders(dates, name)
        if len(orders) > 1 and not self._is_only(batch):
            for later in self._looking_ahead():
                shown = self._orders(Dates(later[name].cast(pl.String)), name)
                if len(orders := [order for order in orders if order in shown] or orders) == 1:
                    break
        if (known := self._remembered.date_orders.get(name)) in orders:
            orders = [known]
        if len(orders) == 1:
            self.conventions.date_orders[name] = orders[0]
        for other in orders[1:]:
            if (differs := dates.days(orders[0]).ne_missing(dates.days(other))).any():
                choices = " or ".join(f"--date-order {order}" for order in orders)
                raise batch.refusal(texts, differs.arg_true()[0], f"is ambiguous. Give {choices}")
        return orders[0] if orders else "ymd"

    def _orders(self, dates: Dates, name: str) -> list[DateOrder]:
        if self._remembered is UNRECORDED:
            return dates.possible_orders(year_first_with="-")
        orders = dates.possible_orders()
        return (
            orders
            if self._remembered.date_orders.get(name) in orders
            else dates.likely_orders(orders)
        )

    def _is_only(self, batch: Batch) -> bool:
        if not isinstance(self._source, Source):
            return True
        return (
            batch is self.first
            and batch.is_last
            and bool(batch.separator)
            and len(self._source.paths) == 1
        )

    def _looking_ahead(self) -> Iterator[Batch]:
        """From a second reading, or else at the cost of holding the batches that are seen."""
        if self._source.repeatable:
            context = Context(self._options, self._context.expected, self._context.remembered)
            return Source(self._source.path).batches(context)
        self._later, ahead = tee(self._later)
        return ahead

    def _last_year(self, batch: Batch, texts: pl.Series, short_years: list[int]) -> int:
        """The last year that two digits stand for in this column."""
        name, settled = texts.name, self.conventions.last_years
        if not short_years or self._remembered is UNRECORDED:
            return USUAL_LAST_YEAR
        if last_year := self._remembered.last_years.get(name) or settled.get(name):
            return last_year
        earlier = self._short_years.get(name, [])
        years = self._short_years[name] = sorted({*earlier, *short_years})
        if (last_year := last_year_for(years)) is None:
            return USUAL_LAST_YEAR
        if max(earlier, default=0) > last_year:
            raise InputError(
                f"Column {name!r} of {batch.source} has years of two digits whose century is "
                "unclear. Write them with four."
            )
        settled[name] = last_year
        return last_year

    def _first_unread(self, cells: pl.Series, values: pl.Series) -> int | None:
        """The first cell that gave no value, although it is not missing."""
        if values.null_count() == cells.null_count():
            return None
        rows = (values.is_null() & cells.is_not_null()).arg_true()
        missing = (*self.missing, *MISSING, *MISSING_NUMBER)
        unread = without_missing(cells.gather(rows).cast(pl.String), missing).is_not_null()
        return rows.filter(unread)[0] if unread.any() else None


def _shows_fractions(cells: pl.Series) -> bool:
    """At a glance, which spares most columns of amounts the search for codes."""
    return any(re.fullmatch(r"-?(0|[1-9]\d*)[.,]\d+", cell or "") for cell in cells.head(5))


def _stored_kind(cells: pl.Series) -> Kind:
    dtype = storable(cells).dtype
    if dtype.is_numeric():
        return "number"
    return "date" if dtype.is_temporal() else "category"


def _number_remedy(cell: str, mark: DecimalMark | None, unit: str) -> str:
    text = tidy(pl.Series([cell]))
    if text.str.contains(NUMBER).any():
        return f"is not a number with the decimal mark {mark!r}. See --decimal and --categorical"
    if amounts(text)["unit"].item():
        usual = f"are in {unit.replace('#', '')!r}" if unit else "have none"
        return f"has a unit, but the column's numbers {usual}. Correct it, or see --categorical"
    return "is not a number. Correct it, or see --missing, --categorical and --exclude"
