"""Which decimal mark a table uses, since 1,234 and 1.234 can each mean two things."""

import polars as pl

from zerogap.io.tables import numbers
from zerogap.io.tables.batch import Batch, sample_of
from zerogap.io.tables.options import DecimalMark


def decimal_mark(batch: Batch, names: list[str]) -> DecimalMark | None:
    """The mark that the numbers in use show, or else the other columns. None if it is moot."""
    if not (used := [cells for name in names if (cells := batch[name]).dtype == pl.String]):
        return None
    everything = [cells for cells in batch.cells if cells.dtype == pl.String]
    commas = (cells.str.contains(",", literal=True).any() for cells in batch.other_texts)
    if batch.separator != ";" and not any(commas):
        return "." if pl.concat(everything).str.contains(".", literal=True).any() else None
    if mark := _evident_mark(used):
        return mark
    # Where the comma is the decimal mark, it seldom separates the fields too.
    usual: DecimalMark | None = "." if batch.separator == "," else None
    if (mark := _evident_mark(everything) or usual) and usual in (None, mark):
        return mark
    for cells in used:
        ambiguous = numbers.tidy(cells).str.contains(numbers.AMBIGUOUS)
        if batch.separator not in (";", ","):
            ambiguous &= cells.str.contains(",")
        if ambiguous.any():
            remedy = "is ambiguous. Name the decimal mark: --decimal '.' or --decimal ','"
            raise batch.refusal(cells, ambiguous.arg_true()[0], remedy)
    return None


def _evident_mark(columns: list[pl.Series]) -> DecimalMark | None:
    sample = pl.concat(map(sample_of, columns))
    return numbers.evident_mark(sample) or numbers.evident_mark(pl.concat(columns))
