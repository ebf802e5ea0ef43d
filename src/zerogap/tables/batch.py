"""Consecutive rows as a file holds them, with their columns found by name.

People put titles above a table's header, and totals and notes below it. Those are found here too.
"""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import get_args

import numpy as np
import polars as pl

from zerogap.arrays import Indices
from zerogap.errors import InputError
from zerogap.tables.cells import read_numbers
from zerogap.tables.options import DecimalMark

_NAMES_SHOWN, _CHARACTERS_SHOWN = 12, 80  # In a message.
_SAMPLE_ROWS = 2000  # Enough cells to tell what kind a column is.
HEADER_SEARCH_ROWS = 60  # Titles and notes above a header seldom take more.
_ROUNDING = 0.02  # How far a printed total or mean may be from that of its printed terms.
_SUMMARY = (
    r"(?i)^\s*((grand |sub)?totals?|sum|summe|gesamt|итого|합계|총계|合計|合计|总计|"
    r"average|mean|평균):?\s*$"
)
NOTE = r"(?i)^\s*([*#©※] ?\S+ |(sources?|notes?|quelle|출처|주) ?[:)])"


def name_key(name: str) -> str:
    """What is left of a column's name without letter case, underscores and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def listing(names: Sequence[object]) -> str:
    """Users' words for a message: quoted, with control characters escaped, and not too many."""
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    return shown + (f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else "")


def sample_of(cells: pl.Series) -> pl.Series:
    return cells.drop_nulls().gather_every(1 + (len(cells) - cells.null_count()) // _SAMPLE_ROWS)


@dataclass(frozen=True, eq=False)
class Batch:
    header: Sequence[str]  # It may repeat a name, which a data frame cannot.
    cells: pl.DataFrame  # A column for each name, in the same order.
    lines: Indices  # Each row's number in the source.
    source: str
    separator: str | None = None  # None where the source is not delimited text.

    def rows(self, start: int, stop: int) -> "Batch":
        return replace(self, cells=self.cells[start:stop], lines=self.lines[start:stop])

    def place(self, row: int) -> str:
        return f"{'line' if self.separator else 'row'} {self.lines[row]} of {self.source}"

    def refusal(self, cells: pl.Series, row: int, fault: str) -> InputError:
        value = str(cells[row])[:_CHARACTERS_SHOWN]
        return InputError(f"In column {cells.name!r}, {value!r} on {self.place(row)} {fault}.")

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(name_key(name), []).append(position)
        return positions

    @cached_property
    def _plain_numbers(self) -> list[pl.Series | None]:
        """For all columns at once, since a wide table would spend its time in calls to Polars."""
        dtypes = self.cells.dtypes
        places = [at for at, dtype in enumerate(dtypes) if dtype == pl.String or dtype.is_numeric()]
        found: list[pl.Series | None] = [None] * len(dtypes)
        if places:
            numbers = self.cells.select(pl.nth(places).cast(pl.Float64, strict=False))
            finite = numbers.select(pl.all().is_finite().sum()).row(0)
            for at, column, count in zip(places, numbers, finite, strict=True):
                if 0 < count == len(column) - self.cells.to_series(at).null_count():
                    found[at] = column
        return found

    def plain_numbers(self, name: str) -> pl.Series | None:
        """A column as floats, if each of its cells is empty or a finite number such as 12.5."""
        return self._plain_numbers[self.position(name)]

    @cached_property
    def with_marks_swapped(self) -> "Batch":
        """In which 12,5 is the plain number, and 1.234 is not."""
        swapped = pl.selectors.string().str.replace_many([",", "."], [".", ","])
        return replace(self, cells=self.cells.with_columns(swapped))

    @property
    def other_texts(self) -> list[pl.Series]:
        """The columns of text that are not plain numbers."""
        pairs = zip(self.cells, self._plain_numbers, strict=True)
        return [cells for cells, plain in pairs if plain is None and cells.dtype == pl.String]

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._positions

    def position(self, name: str) -> int:
        """The column of exactly this name, or else the one that differs only in case or spaces."""
        alike = self._positions.get(name_key(name), [])
        found = [position for position in alike if self.header[position] == name] or alike
        if len(found) > 1:
            raise InputError(f"{len(found)} columns of {self.source} are named {name!r}.")
        if not found:
            sentences = [f"There is no column {name!r} in {self.source}."]
            sentences += [
                f"Did you mean {near!r}?" for near in get_close_matches(name, self.header, 1)
            ]
            sentences.append(f"Its columns are {listing(self.header)}.")
            if self.separator and len(self.header) == 1:
                sentences.append("See --separator.")
            raise InputError(" ".join(sentences))
        return found[0]

    def spelt(self, name: str) -> str:
        return self.header[self.position(name)]

    def __getitem__(self, name: str) -> pl.Series:
        return self.cells.to_series(self.position(name)).alias(name)


def names_found(row: Sequence[str], expected: Collection[str]) -> int:
    return len(set(map(name_key, expected)).intersection(map(name_key, row)))


def header_position(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """The first row that is mostly filled, unless another has more of the expected names."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    first_full = next(at for at, count in enumerate(filled) if 2 * count >= max(filled) + 1)
    candidates = [
        at
        for at, row in enumerate(rows)
        if (at <= first_full or _could_be_header(rows, at)) and names_found(row, expected)
    ]
    if not candidates:
        return first_full
    return max(candidates, key=lambda at: (names_found(rows[at], expected), filled[at]))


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
