"""Consecutive rows as a file holds them, with their columns found by name."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, lru_cache

import polars as pl

from zerogap.arrays import Indices
from zerogap.errors import InputError

CELLS_PER_BATCH = 1 << 21
_NAMES_SHOWN, _CHARACTERS_SHOWN = 12, 80  # In a message.
_SAMPLE_ROWS = 2000  # Enough cells to tell what kind a column is.


@lru_cache(1 << 15)
def name_key(name: str) -> str:
    """What is left of a column's name without letter case, underscores and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def listing(names: Sequence[object]) -> str:
    """Users' words for a message: quoted, with control characters escaped, and not too many."""
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    return shown + (f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else "")


def sample_of(cells: pl.Series) -> pl.Series:
    if len(values := cells.drop_nulls() if cells.has_nulls() else cells) < _SAMPLE_ROWS:
        return values
    return values.gather_every(1 + len(values) // _SAMPLE_ROWS)


@dataclass(frozen=True, eq=False)
class Batch:
    header: Sequence[str]  # It may repeat a name, which a data frame cannot.
    cells: pl.DataFrame  # A column for each name, in the same order.
    lines: Indices  # Each row's number in the source.
    source: str
    separator: str | None = None  # None where the source is not delimited text.
    is_last: bool = True  # Of its file.
    index: Collection[str] = ()  # The columns that pandas stored to label the rows.

    def rows(self, start: int, stop: int) -> "Batch":
        if (start, stop) == (0, len(self.lines)):
            return self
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


def column_names(header: Sequence[str]) -> list[str]:
    names = (" ".join(name.split()) or f"unnamed {at}" for at, name in enumerate(header, 1))
    # Polars would take such a name for a pattern; a space at its end does not hinder finding it.
    return [f"{name} " if name[0] + name[-1] == "^$" else name for name in names]


def filled_rows(cells: pl.DataFrame) -> pl.Series:
    """Which rows hold anything but spaces."""
    words = pl.selectors.string().str.contains(r"\S").fill_null(False)
    return cells.select(pl.any_horizontal(words, pl.selectors.numeric().is_not_null())).to_series()


def storable(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise InputError(
            f"Column {cells.name!r} holds {cells.dtype}, which cannot be a feature. "
            "Leave it out with --exclude."
        )
    if cells.dtype in (pl.Duration, pl.Time):
        return cells.cast(pl.Duration("ns")).dt.total_seconds(fractional=True)
    return cells
