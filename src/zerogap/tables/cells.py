"""Cells as people write them: numbers, dates, words for "missing", and levels of a category.

Numbers may be 1234.5, 1,234.5, 1.234,5, 1 234,5 or 1'234.5. Dates are read as days since
1970-01-01, and a time of day is a fraction.
"""

from collections.abc import Collection

import polars as pl

from zerogap.tables.options import DateOrder, DecimalMark


def _number_pattern(mark: str, other: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}([{other} '’][0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?([{other}][0-9]{{2}})+[{other}][0-9]{{3}}" if other == "," else grouped
    return rf"[+-]?(([0-9]+|{grouped}|{lakhs})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"


BLANKS = " \t\r\n\0"
_OTHER_MARK = {".": ",", ",": "."}
_WRITTEN_WITH = {mark: f"^{_number_pattern(mark, other)}$" for mark, other in _OTHER_MARK.items()}
_EITHER = f"(?:{_number_pattern('.', ',')}|{_number_pattern(',', '.')})"
NUMBER = rf"^(?:{_EITHER}|(?i)[+-]?inf(inity)?)$"
# Such as $12 or 12 kg, but not A12 or 12th.
WITH_UNIT = (
    rf"^(?:-?\p{{Sc}} ?{_EITHER}|{_EITHER}(?: ?[\p{{Sc}}%°]\w?| [\p{{L}}/]{{1,6}}\d?|[kmc]?[gm]))$"
)
AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234 is a number with either mark.

# In lower case. A spreadsheet's errors count too.
MISSING = (
    *("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "missing", "?", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
# These could be real levels, so among words they count only if the table's numbers use them.
MISSING_NUMBER = ("none", "nil", "-", "--", "---", "–", "—", "..", "...")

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


def tidy(texts: pl.Series) -> pl.Series:
    """Without stray spaces, and with full-width digits, odd spaces and the minus sign as ASCII."""
    return texts.str.normalize("NFKC").str.strip_chars(BLANKS).str.replace("−", "-", literal=True)


def evident_mark(texts: pl.Series) -> DecimalMark | None:
    """The decimal mark that more of these cells are valid with."""
    texts = tidy(texts.filter(texts.str.contains("[.,]")))
    points, commas = (texts.str.contains(_WRITTEN_WITH[mark]).sum() for mark in ".,")
    if points == commas:
        return None
    return "." if points > commas else ","


def read_numbers(texts: pl.Series, mark: DecimalMark) -> pl.Series:
    """Null where a cell is not a number."""
    if mark == ".":
        numbers = texts.cast(pl.Float64, strict=False)
    else:  # Swapping the marks leaves anything with a point to the careful reading below.
        numbers = texts.str.replace_many([",", "."], [".", ","]).cast(pl.Float64, strict=False)
    if numbers.null_count() == texts.null_count():
        return numbers
    places = (numbers.is_null() & texts.is_not_null()).arg_true()
    rest = tidy(texts.gather(places))
    plain = rest.str.replace_all(f"[{_OTHER_MARK[mark]} '’]", "").str.replace(",", ".")
    valid = rest.str.contains(_WRITTEN_WITH[mark])
    return numbers.scatter(places.filter(valid), plain.filter(valid).cast(pl.Float64))


def words_among(texts: pl.Series, words: Collection[str]) -> list[str]:
    """The cells that are one of these lower-case words, whatever their case and spaces."""
    distinct = texts.unique()
    return distinct.filter(tidy(distinct).str.to_lowercase().is_in(list(words))).to_list()


def without_missing(texts: pl.Series, missing: Collection[str]) -> pl.Series:
    found = words_among(texts, ["", *missing])
    return texts.set(texts.is_in(found), None) if found else texts


def level_keys(texts: pl.Series, keep_case: bool) -> pl.Series:
    """The same for `Male`, ` Male` and `Ｍａｌｅ`, and for `3` and `3.0`; and unless `keep_case`,
    for `male` and `male.` too."""
    keys = tidy(texts).str.replace_all(r"\s+", " ").str.replace(r"^(-?\d+)\.0+$", "$1")
    return keys if keep_case else keys.str.to_lowercase().str.replace(r"(\w)\.$", "$1")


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
