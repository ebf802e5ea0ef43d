"""Dates as people write them, read as days since 1970-01-01. A time of day is a fraction."""

import datetime
import warnings
from typing import cast

import polars as pl

from zerogap.tables.cells import tidy
from zerogap.tables.options import DateOrder

SECONDS_PER_DAY = 86_400
USUAL_LAST_YEAR = 2068  # As POSIX has it: 69 is 1969, and 68 is 2068.
_YEARS_AHEAD = 10  # Few tables look further into the future.
_SCATTERED_DAYS = 20 * 365  # Days of the month, taken for years, scatter at least so widely.
_SORTED_BY_DESIGN = 6  # Fewer dates may be in order by chance.

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_BETWEEN = r"(?:st|nd|rd|th)?[-/., 年년月월]{1,3}"
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE = (
    rf"^(?:{_WEEKDAY})?(?<first>[0-9]{{4}}|[0-9]{{1,2}}|{_MONTH})(?<between>{_BETWEEN})"
    rf"(?<second>[0-9]{{1,2}}|{_MONTH}){_BETWEEN}(?<third>[0-9]{{4}}|[0-9]{{1,2}})[.日일]?"
    r"(?: ?\(.\))?(?:[t,: ]+(?<hours>[01]?[0-9]|2[0-4]):(?<minutes>[0-5][0-9])"
    r"(?::(?<seconds>[0-6][0-9](?:\.[0-9]+)?))?"
    r" ?(?:(?<half>[ap])\.?m\.?)? ?(?<zone>z|[a-z]{2,4})? ?"
    r"(?:(?<zone_sign>[+-])(?<zone_hours>[0-9]{1,2}):?(?<zone_minutes>[0-9]{2})?)?)?$"
)
_SHORT_MONTH = rf"^({'|'.join(_MONTHS)}|sept)(?:-| ?['’])([0-9]{{2}})$"  # As spreadsheets show one.
_ISO_WEEK = r"^([12][0-9]{3})[- ]?w([0-9]{1,2})(?:-?([1-7]))?$"
# Other spellings, each with one that `_DATE` knows. A month or a quarter is its first day.
_OTHER_FORMS = {
    r"^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])(?:\.0)?$": "$1-$2-$3",
    r"^([12][0-9]{3})[-/](0[1-9]|1[0-2])$": "$1-$2-01",
    r"^([12][0-9]{3})(?:\. |m|[年년] ?)(0?[1-9]|1[0-2])[.月월]?$": "$1-$2-01",
    r"^(0?[1-9]|1[0-2])/([12][0-9]{3})$": "$2-$1-01",
    rf"^({_MONTH})[- ]?([0-9]{{4}})$": "1 $1 $2",
    _SHORT_MONTH: "1 $1 $2",
    rf"^([12][0-9]{{3}})[- ]?({_MONTH})$": "1 $2 $1",
    rf"^([0-9]{{1,2}})({_MONTH})([0-9]{{2}})": "$1 $2 $3",
    rf"^(?:{_WEEKDAY})({_MONTH} +[0-9]+) ([0-9:]+(?: [a-z]+)?) ([0-9]{{4}})$": "$1 $3 $2",
    r" ?(?:오전|午前|上午) ?([0-9:]+)": " $1 am",
    r" ?(?:오후|午後|下午) ?([0-9:]+)": " $1 pm",
    rf"^{_MONTH} [0-9]{{1,2}} ?- ?[0-9]{{1,2}}$": "",  # May 20-26 is no day of 2026.
}
# In hours east of UTC: those of RFC 5322, and others that have one meaning.
_ZONES = {
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "kst": 9, "jst": 9},
}


def are_dates(texts: pl.Series) -> pl.Series:
    if not (has_digits := texts.str.contains("[0-9]")).any():
        return has_digits
    found, words = _spelt_out(texts).str.contains(_DATE), tidy(texts).str.to_lowercase()
    is_short = words.str.contains(_SHORT_MONTH)
    if 2 * is_short.sum() < len(texts) or _end_in_years(words.filter(is_short)):
        return found
    warnings.warn(
        f"In column {texts.name!r}, {texts.filter(is_short)[0]!r} may be a month of a year or a "
        "day without one, so it is not read as a date. Write the years with four digits.",
        stacklevel=1,
    )
    return found & ~is_short


def _end_in_years(words: pl.Series) -> bool:
    """Whether the likes of jan-23 are months. As days they would be impossible, or out of order,
    or have more figures than months."""
    words = words.unique(maintain_order=True)
    months = words.str.head(3).replace_strict(_MONTHS, range(len(_MONTHS)))
    figures = words.str.tail(2).cast(int)
    if words.str.contains("['’]").any() or not figures.is_between(1, 31).all():
        return True
    if _is_monotone(12 * figures + months) and not _is_monotone(31 * months + figures):
        return True
    # Days run through a month before the next one begins, and years through the months.
    return months.n_unique() >= max(2, figures.n_unique())


def _is_monotone(values: pl.Series) -> bool:
    return values.is_sorted() or values.is_sorted(descending=True)


def are_compact_dates(numbers: pl.Series) -> bool:
    """Whether every one of these numbers reads as 20240131 does."""
    if numbers.is_empty() or not 19000101 <= cast(float, numbers.min() or 0) <= 20991231:
        return False
    if ((numbers := numbers.drop_nans().drop_nulls()) % 1 != 0).any():
        return False
    return not Dates(numbers.cast(pl.String)).days("ymd").has_nulls()


class Dates:
    """A column's cells, split into their fields."""

    def __init__(self, texts: pl.Series) -> None:
        self._texts, self._distinct = texts, texts.drop_nulls().unique(maintain_order=True)
        self._parts = _spelt_out(self._distinct).str.extract_groups(_DATE).struct.unnest()
        short = pl.col("first", "second").str.contains("^[0-9]{1,2}$")
        self._unordered = self._parts.filter(pl.all_horizontal(short))

    def days(self, order: DateOrder, last_year: int = USUAL_LAST_YEAR) -> pl.Series:
        """Null where a cell is not a date. `order` is for cells that do not show their own."""
        days = self._parts.select(_day(order, last_year) + _time_of_day() / SECONDS_PER_DAY)
        return self._texts.replace_strict(
            self._distinct, days.to_series(), default=None, return_dtype=pl.Float64
        )

    def possible_orders(self, year_first_with: str = "-/. 年년") -> list[DateOrder]:
        """The orders in which most cells are dates; none if every cell shows its own. A short
        year may come first if one of the characters `year_first_with` follows it."""
        parts = self._unordered
        if parts.is_empty():
            return []
        between = parts["between"].str.head(1)
        if between.is_in(["年", "년"]).all():
            return ["ymd"]
        orders: list[DateOrder] = ["dmy"]
        if not (parts["between"] == ".").all():  # Nobody who writes points puts the month first.
            orders.append("mdy")
        if (between.is_in(list(year_first_with)) & (parts["third"].str.len_bytes() <= 2)).all():
            orders.append("ymd")
        valid = {order: self._whole_days(order).count() for order in orders}
        return [order for order in orders if valid[order] == max(valid.values())]

    def likely_orders(self, orders: list[DateOrder]) -> list[DateOrder]:
        """Whether the year is first or last, as in 23/01/08: the wrong reading puts sorted rows
        out of order, or scatters them over decades. All of `orders` unless the signs agree."""
        if "ymd" not in orders or len(orders) == 1:
            return orders
        days = {order: self._whole_days(order).drop_nulls() for order in orders}
        spans = {
            order: int(each.to_numpy().max(initial=0) - each.to_numpy().min(initial=1 << 30))
            for order, each in days.items()
        }
        widest = max(spans.values())
        narrow = [o for o in orders if widest >= max(_SCATTERED_DAYS, 2 * spans[o])]
        in_order = [
            order
            for order, each in days.items()
            if each.n_unique() >= _SORTED_BY_DESIGN and _is_monotone(each)
        ]
        signs = [sign for sign in (narrow, in_order) if sign]
        likely = [order for order in orders if all(order in sign for sign in signs)]
        if not likely or "ymd" in likely[1:]:
            return orders
        return likely if likely == ["ymd"] else [order for order in orders if order != "ymd"]

    def short_years(self, order: DateOrder) -> list[int]:
        """The years that are written with two digits, as POSIX reads them."""
        parts = self._parts.filter(pl.col("third").str.len_bytes() <= 2)
        if not (parts := parts.filter(~pl.col("first").str.contains("^[0-9]{4}"))).height:
            return []
        days = parts.select(_day(order, USUAL_LAST_YEAR).cast(pl.Date).dt.year())
        return days.to_series().drop_nulls().unique().to_list()

    def _whole_days(self, order: DateOrder) -> pl.Series:
        return self._unordered.select(_day_in(order, USUAL_LAST_YEAR)).to_series()


def last_year_for(short_years: list[int]) -> int | None:
    """The last year that two digits can stand for, or None if it makes no difference.

    Years far ahead are of the past, as birth dates are, unless they run on from this century's.
    """
    now = datetime.date.today().year
    if not short_years or max(short_years) <= now + _YEARS_AHEAD:
        return None
    return USUAL_LAST_YEAR if 2000 <= min(short_years) <= now else now


def _spelt_out(texts: pl.Series) -> pl.Series:
    texts = tidy(texts).str.to_lowercase()
    if texts.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}[ -~]*$").all():
        return texts
    for other, usual in _OTHER_FORMS.items():
        texts = texts.str.replace(other, usual)
    if texts.str.contains(_ISO_WEEK).any():  # Without its day, a week is its Monday.
        weeks = texts.str.replace(_ISO_WEEK, "$1 $2 $3").str.replace(" $", " 1")
        texts = weeks.str.to_date("%G %V %u", strict=False).cast(pl.String).fill_null(texts)
    if texts.str.contains("q[1-4]").any():
        texts = texts.str.replace(r"^q([1-4])[- ]?([12][0-9]{3})$", "${2}q$1")
        for quarter in range(1, 5):
            texts = texts.str.replace(
                rf"^([12][0-9]{{3}})[- ]?q{quarter}$", f"$1-{3 * quarter - 2}-1"
            )
    return texts


def _day(order: DateOrder, last_year: int) -> pl.Expr:
    first, second = pl.col("first"), pl.col("second")
    return (
        pl.when(first.str.contains("^[0-9]{4}"))
        .then(_day_in("ymd", last_year))
        .when(first.str.contains("^[a-z]"))
        .then(_day_in("mdy", last_year))
        .when(second.str.contains("^[a-z]"))
        .then(_day_in("dmy", last_year))
        .otherwise(_day_in(order, last_year))
    )


def _day_in(order: DateOrder, last_year: int) -> pl.Expr:
    fields = dict(zip(order, map(pl.col, ("first", "second", "third")), strict=True))
    year = fields["y"].cast(int, strict=False)
    year = pl.when(year < 100).then(last_year - (last_year - year) % 100).otherwise(year)
    month = fields["m"].str.head(3).replace(_MONTHS, [str(number) for number in range(1, 13)])
    written = pl.concat_str(year, month, fields["d"], separator="-")
    is_year = fields["y"].str.len_bytes() > 1  # 1.2.3 is a version.
    return pl.when(is_year).then(written.str.to_date("%Y-%m-%d", strict=False).cast(int))


def _time_of_day() -> pl.Expr:
    """In seconds, and in UTC if a zone is given."""
    hours, minutes, seconds, zone_hours, zone_minutes = (
        pl.col(name).cast(float).fill_null(0)
        for name in ("hours", "minutes", "seconds", "zone_hours", "zone_minutes")
    )
    half = pl.col("half")
    hours = pl.when(half.is_null()).then(hours).otherwise(hours % 12 + 12 * (half == "p"))
    east = pl.when(pl.col("zone_sign") == "-").then(-1).otherwise(1)
    named = pl.col("zone").replace_strict(_ZONES, default=0)
    is_offset = pl.col("zone_sign").is_not_null()
    offset = pl.when(is_offset).then(east * (zone_hours * 60 + zone_minutes)).otherwise(60 * named)
    return (hours * 60 + minutes - offset) * 60 + seconds
