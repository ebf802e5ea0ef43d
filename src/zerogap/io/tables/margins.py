"""What people put around a table: titles above its header, and totals and notes below."""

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
_ROUNDING = 0.02  # How far a printed total or mean may be from that of its printed terms.
_SUMMARY = (
    r"(?i)^\s*((grand |sub)?totals?|sum|summe|gesamt|итого|합계|총계|合計|合计|总计|"
    r"average|mean|평균):?\s*$"
)
NOTE = r"(?i)^\s*([*#©※] ?\S+ |(sources?|notes?|quelle|출처|주) ?[:)])"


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
    """The batches without the bare separators, notes and totals that end the table."""
    held: list[Batch] = []  # They are part of the table only if more data follows.
    for batch in batches:
        if end := _without_summaries(batch, _end_of_data(batch.cells)):
            yield from held
            held.clear()
            yield batch.rows(0, end)
        if end < len(batch.lines):
            held.append(batch.rows(end, len(batch.lines)))
    for batch in held:
        for row in filled_rows(batch.cells).arg_true():
            what = "totals" if _is_data(batch.cells[row])[0] else "notes"
            warnings.warn(f"The {what} on {batch.place(row)} were left out.", stacklevel=1)


def _is_data(cells: pl.DataFrame) -> pl.Series:
    first = cells.to_series()
    if cells.width == 1:  # Then "" is a row with a missing value, and only a blank line is none.
        return first.is_not_null()
    is_word = first.cast(pl.String).str.contains(r"\S") & ~first.cast(pl.String).str.contains(NOTE)
    return is_word.fill_null(False) | filled_rows(cells[:, 1:])


def _end_of_data(cells: pl.DataFrame) -> int:
    if cells.is_empty() or any(cell and str(cell).strip() for cell in cells.row(-1)[1:]):
        return cells.height
    return int(np.flatnonzero(_is_data(cells).to_numpy()).max(initial=-1)) + 1


def _without_summaries(batch: Batch, end: int) -> int:
    """Where the first `end` rows stop, less any last rows of totals and means."""
    start = end
    while start > 1 and batch.cells.width > 1 and _ends_in_summary_label(batch.cells[:start]):
        start -= 1
    if start == end or any(_sums_up(cells[:start], cells[start]) for cells in batch.cells):
        return start
    warnings.warn(f"No number on {batch.place(start)} is a total, so it was kept.", stacklevel=1)
    return end


def _ends_in_summary_label(cells: pl.DataFrame) -> bool:
    """One that the column has nowhere else, so that it is no level."""
    written = ((at, str(cell)) for at, cell in enumerate(cells.row(-1)) if cell is not None)
    at, label = next(((at, text) for at, text in written if text.strip()), (0, ""))
    return bool(re.match(_SUMMARY, label) and (cells.to_series(at) == label).sum() == 1)


def _sums_up(cells: pl.Series, summary: object) -> bool:
    """With either decimal mark. A total may be larger, since earlier batches are part of it."""
    for mark in get_args(DecimalMark):
        terms = read_numbers(cells.cast(pl.String), mark).drop_nulls().to_numpy()
        value = read_numbers(pl.Series([str(summary)]), mark).item()
        if value is not None and terms.any():
            is_total = abs(value) >= (1 - _ROUNDING) * abs(terms.sum())
            if is_total or abs(value - terms.mean()) <= _ROUNDING * terms.std():
                return True
    return False
