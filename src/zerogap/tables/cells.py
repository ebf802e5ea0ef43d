"""Cells as people write them: numbers, words for "missing", and levels of a category.

Numbers may be 1234.5, 1,234.5, 1.234,5, 1 234,5 or 1'234.5, with a unit before or after them.
"""

from collections.abc import Collection

import polars as pl

from zerogap.tables.options import DecimalMark


def _number_pattern(mark: str, other: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}([{other} '’][0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?([{other}][0-9]{{2}})+[{other}][0-9]{{3}}" if other == "," else grouped
    return rf"[+-]?(([0-9]+|{grouped}|{lakhs})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"


_DOCUMENT_BYTES = 100  # Cells this long on average are texts, and not words.
BLANKS = " \t\r\n\0"
_OTHER_MARK = {".": ",", ",": "."}
_WRITTEN_WITH = {mark: f"^{_number_pattern(mark, other)}$" for mark, other in _OTHER_MARK.items()}
_EITHER = f"(?:{_number_pattern('.', ',')}|{_number_pattern(',', '.')})"
NUMBER = rf"^(?:{_EITHER}|(?i)[+-]?inf(inity)?)$"
_AMOUNT = (
    r"^(?<sign>[-+(]?) ?(?<before>\p{Sc}|\p{L}{1,3} ?\p{Sc}|\p{L}{1,3}\.? |[A-Z]{3}|)?? ?"
    r"(?<inner>[-+(]?)(?<figure>[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?(?:[eE][+-]?[0-9]+)?)(?<shut>\)?) ?"
    r"(?<after>(?:[\p{L}\p{Sc}%‰°/][\p{L}\p{Sc}/∕·. ]{0,11}[23]?)?)(?<last>\)?)$"
)
BESIDE_FIGURES = "[^0-9.,eE+ -]"
AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234 is a number with either mark.

# In lower case. A spreadsheet's errors count too.
MISSING = (
    *("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "missing", "?", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
# These could be real levels, so among words they count only if the table's numbers use them.
MISSING_NUMBER = ("none", "nil", "-", "--", "---", "–", "—", "..", "...")

_TIDY = pl.first().str.normalize("NFKC").str.strip_chars(BLANKS).str.replace("−", "-", literal=True)
# Ledgers write 12.50- for -12.50. Without a mark, 2- may be a grade, and 65- an age.
_MINUS_LAST = r"^([0-9][0-9 '’]*[.,][0-9.,]*[0-9])-$"


def tidy(texts: pl.Series) -> pl.Series:
    """Without stray spaces, with full-width digits and odd spaces as ASCII, and with any minus
    sign as ASCII's and in front."""
    return texts.to_frame().select_seq(_TIDY.str.replace(_MINUS_LAST, "-$1")).to_series()


def amounts(texts: pl.Series) -> pl.DataFrame:
    """Each cell's `figure`, and its `unit` with a # in the figure's place, as in `$#` and `#kg`.

    The unit of a bare number is "", and both are null for any other cell. (12) is -12.
    """
    parts = tidy(texts).str.extract_groups(_AMOUNT).struct.unnest().fill_null("")
    signs, shut = pl.col("sign") + pl.col("inner"), pl.col("shut") + pl.col("last")
    is_amount = (pl.col("figure") != "") & (signs + shut).is_in(["", "+", "-", "()"])
    singular = pl.col("after").str.replace(r"(\p{L}{3})s$", "$1")
    unit = (pl.col("before").str.strip_chars() + "#" + singular).replace("#", "")
    figure = signs.replace("(", "-") + pl.col("figure")
    return parts.select(figure=pl.when(is_amount).then(figure), unit=pl.when(is_amount).then(unit))


def without_unit(texts: pl.Series, unit: str) -> pl.Series:
    """Cells with this unit, or with none, as bare figures. Any other stays as it is."""
    places = texts.str.contains(BESIDE_FIGURES).arg_true()
    places = places.filter(texts.gather(places).str.contains("[0-9０-９]"))
    if places.is_empty():
        return texts
    found = amounts(texts.gather(places))
    fits = found["unit"].is_in(["", unit]).fill_null(False)
    return texts.clone().scatter(places.filter(fits), found["figure"].filter(fits))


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
    if texts.estimated_size() > _DOCUMENT_BYTES * len(texts):  # Tidying documents is slow.
        longest = _DOCUMENT_BYTES + 4 * max(map(len, words), default=0)
        texts = texts.filter(texts.str.strip_chars().str.len_bytes() <= longest)
    is_word = _TIDY.str.to_lowercase().is_in(list(words))
    return texts.unique().to_frame().filter(is_word).to_series().to_list()


def without_missing(texts: pl.Series, missing: Collection[str]) -> pl.Series:
    found = words_among(texts, ["", *missing])
    return texts.set(texts.is_in(found), None) if found else texts


def level_keys(texts: pl.Series, keep_case: bool) -> pl.Series:
    """The same for `Male`, ` Male` and `Ｍａｌｅ`, and for `3` and `3.0`; and unless `keep_case`,
    for `male` and `male.` too."""
    keys = tidy(texts).str.replace_all(r"\s+", " ").str.replace(r"^(-?\d+)\.0+$", "$1")
    return keys if keep_case else keys.str.to_lowercase().str.replace(r"(\w)\.$", "$1")
