"""Cells that hold words: which mean "missing", and which are one level spelt in two ways."""

from collections.abc import Collection

import polars as pl

from zerogap.io.tables.numbers import tidy

# In lower case. A spreadsheet's errors count too.
MISSING = (
    *("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "missing", "?", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
# These could be real levels, so among words they count only if the table's numbers use them.
MISSING_NUMBER = ("none", "nil", "-", "--", "---", "–", "—", "..", "...")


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
