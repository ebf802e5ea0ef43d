"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5 and 1'234.5."""

import polars as pl

from zerogap.io.tables.options import DecimalMark


def _pattern(mark: str, other: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}([{other} '’][0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?([{other}][0-9]{{2}})+[{other}][0-9]{{3}}" if other == "," else grouped
    return rf"[+-]?(([0-9]+|{grouped}|{lakhs})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"


BLANKS = " \t\r\n\0"
_OTHER_MARK = {".": ",", ",": "."}
_WRITTEN_WITH = {mark: f"^{_pattern(mark, other)}$" for mark, other in _OTHER_MARK.items()}
_EITHER = f"(?:{_pattern('.', ',')}|{_pattern(',', '.')})"
NUMBER = rf"^(?:{_EITHER}|(?i)[+-]?inf(inity)?)$"
# Such as $12 or 12 kg, but not A12 or 12th.
WITH_UNIT = (
    rf"^(?:-?\p{{Sc}} ?{_EITHER}|{_EITHER}(?: ?[\p{{Sc}}%°]\w?| [\p{{L}}/]{{1,6}}\d?|[kmc]?[gm]))$"
)
AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def tidy(texts: pl.Series) -> pl.Series:
    """Without stray spaces, and with full-width digits, odd spaces and the minus sign as ASCII."""
    return texts.str.normalize("NFKC").str.strip_chars(BLANKS).str.replace("−", "-", literal=True)


def evident_mark(texts: pl.Series) -> DecimalMark | None:
    """The decimal mark that more of these cells are valid with."""
    texts = tidy(texts.filter(texts.str.contains("[.,]")))
    points, commas = (texts.str.contains(_WRITTEN_WITH[mark]).sum() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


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
