"""Whether a table writes 1.5 or 1,5, which settles what 1,234 and 1.234 mean."""

import polars as pl

from zerogap.tables.batch import Batch, sample_of
from zerogap.tables.cells import AMBIGUOUS, evident_mark, tidy
from zerogap.tables.options import UNRECORDED, Conventions, DecimalMark

_GLANCE_ROWS = 2000
_CLEAR_FRACTION = r"^[+-]?(0?\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))$"


def decimal_mark(
    batch: Batch, names: list[str], remembered: Conventions | None
) -> DecimalMark | None:
    """The mark that the numbers in use show, or else the other columns, or else the model's table.
    None if it is moot."""
    if not (used := [cells for name in names if (cells := batch[name]).dtype == pl.String]):
        return None
    known, separator = remembered.decimal if remembered else None, batch.separator
    everything = [cells for cells in batch.cells if cells.dtype == pl.String]
    commas = (cells.str.contains(",", literal=True).any() for cells in batch.other_texts)
    if separator != ";" and not any(commas):
        if not pl.concat(everything).str.contains(".", literal=True).any():
            return None
        if separator is None or remembered is UNRECORDED or (separator == "," and known != ","):
            return "."
        if any(cells.head(_GLANCE_ROWS).str.contains(_CLEAR_FRACTION).any() for cells in used):
            return "."
    if mark := _mark_of_columns(used):
        return mark
    # Where the comma is the decimal mark, it seldom separates the fields too.
    usual = known or ("." if separator == "," else None)
    mark = _mark_of_columns(everything) or usual
    if mark and (separator != "," or mark in (".", usual)):
        return mark
    for cells in used:
        ambiguous = tidy(cells).str.contains(AMBIGUOUS)
        # A column of fractions has three decimals throughout, and one of thousands has not.
        is_mixed = (
            separator
            and remembered is not UNRECORDED
            and cells.str.contains(r"^\s*-?[0-9]+\s*$").any()
        )
        if separator not in (";", ",") and not is_mixed:
            ambiguous &= cells.str.contains(",")
        if ambiguous.any():
            remedy = "is ambiguous. Name the decimal mark: --decimal '.' or --decimal ','"
            raise batch.refusal(cells, ambiguous.arg_true()[0], remedy)
    return "." if any(cells.str.contains(".", literal=True).any() for cells in used) else None


def _mark_of_columns(columns: list[pl.Series]) -> DecimalMark | None:
    sample = pl.concat(map(sample_of, columns))
    return evident_mark(sample) or evident_mark(pl.concat(columns))
