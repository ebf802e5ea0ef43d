"""What people put around a table: titles above its header, and totals and empty rows below."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from zerogap.io.tables.batch import Batch, name_key

HEADER_SEARCH_ROWS = 60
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
    """Which rows of text hold anything but spaces."""
    filled = pl.any_horizontal(pl.all().str.contains(r"\S").fill_null(False))
    return cells.select(filled).to_series()


def without_footer(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Batches of text without the rows of bare separators, or of totals, that end the table."""
    held: list[Batch] = []  # They are part of the table only if more data follows.
    for batch in batches:
        if end := _end_of_data(batch.cells):
            yield from held
            held.clear()
            yield batch.rows(0, end)
        if end < len(batch.lines):
            held.append(batch.rows(end, len(batch.lines)))
    for batch in held:
        if filled_rows(batch.cells)[0]:
            warnings.warn(f"The totals on {batch.place(0)} were left out.", stacklevel=1)


def _end_of_data(cells: pl.DataFrame) -> int:
    end = cells.height
    if end and not any(cell and cell.strip() for cell in cells.row(-1)):
        end = int(np.flatnonzero(filled_rows(cells).to_numpy()).max(initial=-1)) + 1
    if end < 2 or cells.width < 2:
        return end
    label = next(at for at, cell in enumerate(cells.row(end - 1)) if cell and cell.strip())
    totals = cells.to_series(label).str.contains(_TOTAL)
    return end - 1 if totals[end - 1] and totals.sum() == 1 else end
