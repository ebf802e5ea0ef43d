"""Dates as people write them, read as days since 1970-01-01. A time of day is a fraction."""

import polars as pl

from zerogap.io.tables.numbers import tidy
from zerogap.io.tables.options import DateOrder

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_BETWEEN = r"(?:st|nd|rd|th)?[-/., 年년月월]{1,3}"
_DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<first>[0-9]{{4}}|[0-9]{{1,2}}|{_MONTH})(?<between>{_BETWEEN})"
    rf"(?<second>[0-9]{{1,2}}|{_MONTH}){_BETWEEN}(?<third>[0-9]{{4}}|[0-9]{{1,2}})[.日일]?"
    r"(?:[T, ]+(?<hours>[01]?[0-9]|2[0-4]):(?<minutes>[0-5][0-9])"
    r"(?::(?<seconds>[0-6][0-9](?:\.[0-9]+)?))? ?(?<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?<zone_sign>[+-])(?<zone_hours>[0-9]{2}):?(?<zone_minutes>[0-9]{2})?)?)?$"
)
# Shorter spellings, each with its long form. A month is taken as its first day.
_SHORT_FORMS = {
    r"^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])(?:\.0)?$": "$1-$2-$3",
    r"^([12][0-9]{3})[-/](0[1-9]|1[0-2])$": "$1-$2-01",
    r"^(0?[1-9]|1[0-2])/([12][0-9]{3})$": "$2-$1-01",
    rf"^({_MONTH})[- ]([0-9]{{4}})$": "1 $1 $2",
}
_RANGE_OF_DAYS = rf"^{_MONTH} [0-9]{{1,2}} ?- ?[0-9]{{1,2}}$"  # May 20-26 is no day of 2026.
SECONDS_PER_DAY = 86_400
_FIRST_SHORT_YEAR = 69  # As POSIX has it: 69 is 1969, and 68 is 2068.


def are_dates(texts: pl.Series) -> pl.Series:
    return _spelt_out(texts).str.contains(_DATE)


def are_compact_dates(numbers: pl.Series) -> bool:
    """Whether every one of these numbers reads as 20240131 does."""
    if numbers.is_empty() or not 19000101 <= numbers[0] <= 20991231 or (numbers % 1 != 0).any():
        return False
    texts = numbers.cast(pl.String)
    return not read_dates(texts, "ymd").has_nulls()


def read_dates(texts: pl.Series, order: DateOrder) -> pl.Series:
    """Null where a cell is not a date. `order` applies only to cells that do not show their own."""
    distinct = texts.unique().drop_nulls()
    days = _parts(distinct).select(_day(order) + _time_of_day() / SECONDS_PER_DAY).to_series()
    return texts.replace_strict(distinct, days, default=None, return_dtype=pl.Float64)


def possible_orders(texts: pl.Series) -> list[DateOrder]:
    """The orders in which most of these cells are dates."""
    parts = _parts(texts.unique().drop_nulls())
    orders: list[DateOrder] = ["dmy"]
    if not (parts["between"] == ".").all():  # Nobody who writes points puts the month first.
        orders.append("mdy")
    if ((parts["between"] == "-") & (parts["third"].str.len_bytes() == 2)).all():
        orders.append("ymd")
    valid = {order: parts.select(_day(order).count()).item() for order in orders}
    return [order for order in orders if valid[order] == max(valid.values())]


def _parts(texts: pl.Series) -> pl.DataFrame:
    return _spelt_out(texts).str.extract_groups(_DATE).struct.unnest()


def _spelt_out(texts: pl.Series) -> pl.Series:
    texts = tidy(texts).str.to_lowercase().str.replace(_RANGE_OF_DAYS, "")
    for short, long in _SHORT_FORMS.items():
        texts = texts.str.replace(short, long)
    return texts


def _day(order: DateOrder) -> pl.Expr:
    first, second = pl.col("first"), pl.col("second")
    return (
        pl.when(first.str.contains("^[0-9]{4}"))
        .then(_day_in("ymd"))
        .when(first.str.contains("^[a-z]"))
        .then(_day_in("mdy"))
        .when(second.str.contains("^[a-z]"))
        .then(_day_in("dmy"))
        .otherwise(_day_in(order))
    )


def _day_in(order: DateOrder) -> pl.Expr:
    fields = dict(zip(order, map(pl.col, ("first", "second", "third")), strict=True))
    year = fields["y"].cast(int, strict=False)
    year += pl.when(year < _FIRST_SHORT_YEAR).then(2000).when(year < 100).then(1900).otherwise(0)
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
    hours = pl.when(half.is_null()).then(hours).otherwise(hours % 12 + 12 * (half == "pm"))
    east = pl.when(pl.col("zone_sign") == "-").then(-1).otherwise(1)
    return (hours * 60 + minutes - east * (zone_hours * 60 + zone_minutes)) * 60 + seconds
