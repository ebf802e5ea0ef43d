"""What people put around a table: titles above its header, and totals and empty rows below."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import get_args

import numpy as np
import polars as pl

from zerogap.io.tables.batch import Batch, name_key
from zerogap.io.tables.numbers import read_numbers
from zerogap.io.tables.options import DecimalMark

HEADER_SEARCH_ROWS = 60
_ROUNDED_TOTAL = 0.98  # Of the sum of its rounded terms, the least that a total may be.
_TOTAL = r"(?i)^\s*((grand |sub)?totals?|sum|summe|gesamt|итого|합계|총계|合計|合计|总计):?\s*$"


def names_found(row: Sequence[str], expected: Collection[str]) -> int:
    return len(set(map(name_key, expected)).intersection(map(name_key, row)))


def header_position(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """The first row that is mostly filled, unless another has more of the expected names."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    first_full = next(at for at, count in enumerate(filled) if 2 * count >= max(filled) + 1)
    candidates = [
        (found, filled[at], -at)
        for at, row in enumerate(rows)
        if (at <= first_full or _could_be_header(rows, at))
        and (found := names_found(row, expected))
    ]
    return -max(candidates)[2] if candidates else first_full


def _could_be_header(rows: Sequence[Sequence[str]], at: int) -> bool:
    """A row of data can hold an expected name too, but it has numbers or repeats other rows."""
    row, others = rows[at], [*rows[:at], *rows[at + 1 :]]
    if any(cell.strip(" -").replace(".", "").replace(",", "").isdecimal() for cell in row):
        return False
    pairs = (pair for other in others for pair in zip(row, other, strict=False))
    return at + 1 < len(rows) and not any(cell and cell == same for cell, same in pairs)


def column_names(header: Sequence[str]) -> list[str]:
    names = (" ".join(name.split()) or f"unnamed {at}" for at, name in enumerate(header, 1))
    # Polars would take such a name for a pattern; a space at its end does not hinder finding it.
    return [f"{name} " if name[0] + name[-1] == "^$" else name for name in names]


def filled_rows(cells: pl.DataFrame) -> pl.Series:
    """Which rows hold anything but spaces."""
    words = pl.selectors.string().str.contains(r"\S").fill_null(False)
    return cells.select(pl.any_horizontal(words, pl.selectors.numeric().is_not_null())).to_series()


def without_footer(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The batches without the rows of bare separators, or of totals, that end the table."""
    held: list[Batch] = []  # They are part of the table only if more data follows.
    for batch in batches:
        if end := _end_of_data(batch):
            yield from held
            held.clear()
            yield batch.rows(0, end)
        if end < len(batch.lines):
            held.append(batch.rows(end, len(batch.lines)))
    for batch in held:
        if filled_rows(batch.cells)[0]:
            warnings.warn(f"The totals on {batch.place(0)} were left out.", stacklevel=1)


def _end_of_data(batch: Batch) -> int:
    cells = batch.cells
    # With one column, "" is a row with a missing value, and only a blank line is none.
    is_data = (lambda rows: rows.to_series().is_not_null()) if cells.width == 1 else filled_rows
    end = cells.height
    if end and not is_data(cells.tail(1)).item():
        end = int(np.flatnonzero(is_data(cells).to_numpy()).max(initial=-1)) + 1
    if end < 2 or cells.width < 2 or not _ends_in_total_label(cells[:end]):
        return end
    if any(map(_ends_in_sum, cells[:end])):
        return end - 1
    warnings.warn(f"No number on {batch.place(end - 1)} is a total, so it was kept.", stacklevel=1)
    return end


def _ends_in_total_label(cells: pl.DataFrame) -> bool:
    at, label = next(
        (at, c) for at, c in enumerate(cells.row(-1)) if c is not None and str(c).strip()
    )
    is_total = re.match(_TOTAL, str(label))
    return bool(is_total and cells.to_series(at).str.contains(_TOTAL).sum() == 1)


def _ends_in_sum(cells: pl.Series) -> bool:
    """With either decimal mark. It may be larger, since earlier batches are part of it."""
    for mark in get_args(DecimalMark):
        *terms, last = read_numbers(cells.cast(pl.String), mark).fill_null(0)
        if abs(last) >= _ROUNDED_TOTAL * abs(sum(terms)) > 0:
            return True
    return False
