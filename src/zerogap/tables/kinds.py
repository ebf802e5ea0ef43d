"""What a column of text holds: amounts, dates, or labels, which may be written as figures too."""

import warnings
from collections.abc import Collection
from typing import Literal

import polars as pl

from zerogap.tables.batch import listing, sample_of
from zerogap.tables.cells import BESIDE_FIGURES, NUMBER, amounts, level_keys, tidy, without_missing
from zerogap.tables.dates import are_dates

Kind = Literal["number", "date", "category"]

PADDED = "^0[0-9]+$"
FEW_LEVELS = 20
_SEVERAL = 3


def kind_of_texts(values: pl.Series) -> Kind:
    """`values` are tidy, and none is missing."""
    if not values.str.contains("[0-9]|^[+-]?(?i:inf)").any():
        return "category"
    is_number = values.str.contains(NUMBER)
    if _prevail(is_number, values):
        return "number"
    if _prevail(are_dates(values), values):
        return "date"
    found = _amounts(values)
    units = found["unit"].filter(found["unit"] != "")
    if units.n_unique() > 1:
        # Mixed units are refused among amounts. 1st and 2nd, or seats 12A and 14C, are levels.
        is_measured = values.str.contains(r"\p{Sc}|%|[0-9][.,][0-9]|[0-9]( \p{L}|[kmc]?[gm]$)")
        is_varied = values.n_unique() > min(FEW_LEVELS, len(values) // 2)
        is_number |= found["unit"].is_not_null() & is_measured & is_varied
    elif values.n_unique() >= _SEVERAL or not values.str.contains("^[0-9]{1,2}[A-Za-z]+$").all():
        is_number |= found["unit"].is_not_null()
    return "number" if _prevail(is_number, values) else "category"


def _amounts(values: pl.Series) -> pl.DataFrame:
    """Letters before a figure make a label, as in `Day 3`, unless they are a currency's: its
    code of three capitals, or anything before sums with a fraction or thousands."""
    found = amounts(values)
    is_lettered = found["unit"].str.contains(r"^[\p{L}.]+#").fill_null(False)
    if not is_lettered.any() or found["figure"].filter(is_lettered).str.contains("[.,'’]").any():
        return found
    is_currency = values.str.contains("^[-(]?[A-Z]{3} [-(]?(0$|[1-9])")
    return found.select(pl.when(~is_lettered | is_currency).then(pl.all()))


def shared_unit(values: pl.Series) -> str:
    """The unit of most of these amounts, or else "". A zero is the same in any unit."""
    values = values.filter(values.str.contains("[1-9]"))
    if not values.str.contains(BESIDE_FIGURES).any():
        return ""
    units = _amounts(values)["unit"].drop_nulls()
    for unit in units.filter(units != "").mode().sort().head(1):
        return str(unit) if 2 * (units == unit).sum() > len(units) else ""
    return ""


def _prevail(marked: pl.Series, values: pl.Series) -> bool:
    """Whether they are half of the values, or two in three of the distinct ones: a word such as
    "untested" may fill most of a column of numbers."""
    matches = values.filter(marked)
    return 2 * len(matches) >= len(values) or 3 * matches.n_unique() >= 2 * values.n_unique()


def are_codes(cells: pl.Series, missing: Collection[str]) -> bool:
    """Whole numbers among which are the likes of 02134, or several such as A/5 21171."""
    values = tidy(without_missing(sample_of(cells), missing).drop_nulls())
    if values.str.contains("^-|^[0-9]*[.,][0-9]").any():  # Unless they are an outline: A, 01, 01.1.
        headings = values.filter(values.str.contains("^[A-Z]+$"))
        return headings.n_unique() >= _SEVERAL and values.str.contains("^0[0-9]").any()
    if values.str.contains("^0[0-9]+(-[0-9]+)?$").any():
        return True
    lettered = values.filter(values.str.contains(r"\p{Lu}.*[0-9]|[0-9]\p{Lu}"))
    lettered = lettered.filter(~lettered.str.contains(NUMBER))
    is_common = lettered.n_unique() >= _SEVERAL or 5 * len(lettered) >= len(values) > 0
    return is_common and not shared_unit(values)


def has_few_grades(cells: pl.Series, missing: Collection[str]) -> bool:
    """A few whole numbers and words that recur, as 9, 10, 11 and `other`. A lone word is a slip."""
    if sample_of(cells).n_unique() > FEW_LEVELS:
        return False
    values = tidy(without_missing(cells, missing).drop_nulls())
    if values.str.contains(NUMBER).all():
        return False
    if not (unit := shared_unit(values)) and values.str.contains("[0-9][.,][0-9]").any():
        return False
    is_amount = amounts(values)["unit"].is_in(["", unit]).fill_null(False)
    return values.filter(~is_amount).is_duplicated().any()


def case_matters(name: str, spellings: pl.Series) -> bool:
    """Whether levels that differ only in case are different: they are genotypes such as Aa and aa,
    or nothing else tells the levels apart. Other short codes are merged, with a warning."""
    if len({text.strip().lower() for text in spellings}) == len(spellings):
        return False
    written = level_keys(spellings, keep_case=True).unique().sort()
    keys = written.str.to_lowercase()
    if (alike := written.filter(keys.is_duplicated())).is_empty():
        return False
    is_short = (alike.str.len_chars() <= 2).all()
    letters = alike.str.to_lowercase().str.replace_all("[/ ]", "")
    if all(word[::2] == word[1::2] for word in letters) or (is_short and keys.n_unique() == 1):
        return True
    if is_short:
        warnings.warn(
            f"In column {name!r}, {listing(alike.to_list())} were read without regard to case. "
            "If they are different levels, give --keep-case.",
            stacklevel=1,
        )
    return False
