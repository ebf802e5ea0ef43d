"""CSV and its relatives, as batches of cells that know their line numbers.

Polars splits a chunk that has one row on each line. The csv module takes any other chunk, since
it can tell on which line a row begins.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from statistics import mode
from typing import BinaryIO

import numpy as np
import polars as pl

from zerogap.errors import InputError
from zerogap.tables.batch import Batch, filled_rows, names_found
from zerogap.tables.header import HEADER_SEARCH_ROWS, first_row, names_of, shape_of
from zerogap.tables.margins import NOTE
from zerogap.tables.options import Context, PlainNumbers

CHUNK_BYTES = 1 << 23  # Parsed at a time.
LONGEST_LINE = 1 << 24  # So that a file without line ends cannot fill the memory.
_SEPARATORS = ",\t;| "  # A space stands for any run of spaces and tabs.
_SPACED_NUMBERS = r"[-\d.? ]*[\d.?]  +[-\d.? ]+"
_CUT_NUMBER = r"^[^.]*\d,(\d+|\d{3}\.\d+)[^\d.]*$"
_ALIGNED = 0.9  # Spaces separate fields only if this share of the rows is as long as the first.


def read_delimited(utf8: BinaryIO, source: str, context: Context) -> Iterator[Batch]:
    head = "".join(islice(_lines(utf8, source), HEADER_SEARCH_ROWS)).removeprefix("\ufeff")
    if not head.strip(_SEPARATORS + '"\n'):
        raise InputError(f"The table is empty: there is nothing in {source}.")
    if 4 * head.count("\0") > len(head):
        raise InputError(f"{source} is full of NUL bytes. If it is text, see --encoding utf-16-le.")
    usual, *others = list(_separators(context.options.separator))
    choices = [_Head(head, each, context) for each in (usual, *filter(head.__contains__, others))]
    dialect = max(choices, key=lambda choice: choice.plausibility).dialect(source)
    line, plain = dialect.header_lines + 1, context.plain
    ahead = "".join(io.StringIO(head).readlines()[dialect.header_lines :]).encode()
    while chunk := b"".join([ahead, utf8.read(CHUNK_BYTES), _line(utf8, source)]):
        # A short rest joins this chunk, so that a row of totals comes with rows to compare it to.
        ahead = utf8.read(size := 1 + CHUNK_BYTES // 64)
        is_last = len(ahead) < size
        chunk, ahead = (chunk + ahead, b"") if is_last else (chunk, ahead + _line(utf8, source))
        split = dialect.split_regular(chunk, line, plain)
        if split is None and plain.names:
            split = dialect.split_regular(chunk, line, PlainNumbers())
        if split is None:
            rest = io.BytesIO(ahead)
            following = chain(_lines(rest, source), _lines(utf8, source))
            split = dialect.split_any(chunk, line, following, context.options.ragged)
            ahead = rest.read()
        batch, line = split
        yield replace(batch, is_last=is_last)


def _line(utf8: BinaryIO, source: str) -> bytes:
    if len(line := utf8.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise InputError(f"A line of {source} is over the limit of {len(line):,} bytes.")
    return line


def _lines(utf8: BinaryIO, source: str) -> Iterator[str]:
    while line := _line(utf8, source):
        yield line.decode().replace("\r\n", "\n")


def _separators(separator: str | None) -> str:
    named = {None: _SEPARATORS, "\\t": "\t", "tab": "\t", "space": " "}
    choices = named.get(separator, separator or "")
    if separator is not None and (len(choices.encode()) != 1 or choices in '"\r\n'):
        raise InputError(f"--separator must be one ASCII character, not {separator!r}.")
    return choices


@dataclass(frozen=True)
class _Dialect:
    source: str
    separator: str
    header: list[str]
    header_lines: int
    n_fields: int  # More than the header has, if the rows end in separators that it lacks.

    def split_regular(
        self, chunk: bytes, first_line: int, plain: PlainNumbers
    ) -> tuple[Batch, int] | None:
        """The rows and the next line's number, if every line is one whole row or is blank."""
        has_quotes, width = b'"' in chunk, len(self.header)
        if self.separator == " ":
            if has_quotes:
                return None
            chunk = b"\n".join(b" ".join(line.split()) for line in chunk.split(b"\n"))
        if has_quotes and (_count(chunk, '"') % 2 or f'{self.separator} "'.encode() in chunk):
            return None
        if not chunk.endswith(b"\n"):
            chunk += b"\n"
        if (cells := self._cells(chunk, plain)) is None:
            return None
        lines = first_line + np.arange(_count(chunk, "\n"))
        if cells.height != len(lines) or any(extra.count() for extra in cells[:, width:]):
            return None
        next_line = first_line + len(lines)
        if cells.width > 1 and cells.to_series(-1).has_nulls():  # Polars pads any short line.
            if not filled_rows(cells).all():
                blanks = b" \t\r".replace(self.separator.encode(), b"")
                written = [bool(line.strip(blanks)) for line in chunk.split(b"\n")[:-1]]
                cells, lines = cells.filter(written), lines[written]
            n_separators = _count_outside_text(chunk, self.separator, cells)
            if n_separators != cells.height * (cells.width - 1):
                return None
        return Batch(self.header, cells[:, :width], lines, self.source, self.separator), next_line

    def _cells(self, chunk: bytes, plain: PlainNumbers) -> pl.DataFrame | None:
        number, comma = pl.Float64 if plain.mark else pl.Int64, plain.mark == ","
        names = [*self.header, *[""] * (self.n_fields - len(self.header))]
        schema = {str(at): number if n in plain.names else pl.String for at, n in enumerate(names)}
        try:
            cells = pl.read_csv(
                chunk,
                has_header=False,
                separator=self.separator,
                schema=schema,
                decimal_comma=comma,
            )
        except pl.exceptions.PolarsError:
            return None
        # Polars would take the point of 1.234 for a decimal mark too.
        return None if comma and _count_outside_text(chunk, ".", cells) else cells

    def split_any(
        self, chunk: bytes, line: int, following: Iterator[str], ragged: bool | None
    ) -> tuple[Batch, int]:
        """The rows and the next line's number. The last row may run on into `following`."""
        own_lines = io.StringIO(chunk.decode(), newline=None).readlines()
        end, width = line + len(own_lines), len(self.header)
        rows, lines = [], []
        try:
            for row, span in _records(chain(own_lines, following), self.separator):
                if len(row) > 1 or self.n_fields == 1 or _is_filled(row):
                    self._require_whole(row, line, ragged)
                    rows.append(row[:width] + [None] * (width - len(row)))
                    lines.append(line)
                if (line := line + span) >= end:
                    break
        except csv.Error as error:
            raise InputError(
                f"Line {line} of {self.source} cannot be read: {error}. Look for a stray quote."
            ) from None
        cells = pl.DataFrame(rows, dict.fromkeys(map(str, range(width)), pl.String), orient="row")
        cells = cells.select(pl.all().replace("", None)) if width > 1 else cells
        return Batch(self.header, cells, np.array(lines, int), self.source, self.separator), line

    def _require_whole(self, row: list[str], line: int, ragged: bool | None) -> None:
        """A field too few or too many would move the values after it into other columns."""
        if not _is_filled(row) or (len(row) == 1 and re.match(NOTE, row[0])):
            return
        if _is_filled(row[len(self.header) :]):
            fault = f"the header has {len(self.header)}. Quote any value with {self.separator!r}"
        elif len(row) != self.n_fields and not ragged:
            fault = (
                f"a row should have {self.n_fields}, so its values may be in the wrong columns. "
                "Correct it, or give --ragged if rows differ only by empty fields at their ends"
            )
        else:
            return
        fields = "1 field" if len(row) == 1 else f"{len(row)} fields"
        raise InputError(f"Line {line} of {self.source} has {fields}, but {fault}.")


def _count(content: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))


def _count_outside_text(content: bytes, character: str, cells: pl.DataFrame) -> int:
    within = pl.selectors.string().str.count_matches(character, literal=True).sum()
    return _count(content, character) - sum(column.item() for column in cells.select(within))


def _is_filled(row: list[str]) -> bool:
    return bool("".join(row).strip())


def _aligned(lines: Iterable[str], separator: str) -> Iterable[str]:
    """Where spaces separate the fields, so do tabs, and those at a line's ends mean nothing."""
    if separator != " ":
        return lines
    return (line.replace("\t", " ").strip() + "\n" for line in lines)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row, and the number of lines that it takes."""
    taken: list[str] = []

    def noted() -> Iterator[str]:
        for line in _aligned(lines, separator):
            taken.append(line)
            yield line

    for row in csv.reader(noted(), delimiter=separator, skipinitialspace=True):
        if len(taken) > 1 or (row and row[-1].endswith("\n")):
            # A stray quote is forgiven within a line, but must not swallow the lines after it.
            next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
        yield row, len(taken)
        taken.clear()


class _Head:
    """How the first lines read with one separator."""

    def __init__(self, head: str, separator: str, context: Context) -> None:
        self._separator, self._context = separator, context
        self._lines = io.StringIO(head).readlines()
        lines = _aligned(self._lines, separator)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows, self._ends = [], [0]
        try:
            for row in reader:
                rows.append(row)
                self._ends.append(reader.line_num)
        except csv.Error:  # With the wrong separator, a long line is one overlong field.
            pass
        if not any(map(_is_filled, rows)):
            rows, self._ends = [[""]], [0, 0]
        self._at = first_row(rows, context) if any(map(_is_filled, rows)) else 0
        self._top, self._below = rows[self._at], list(filter(_is_filled, rows[self._at + 1 :]))
        if self._lacks_a_name():
            self._top = ["rownames", *self._top]

    def _lacks_a_name(self) -> bool:
        """R writes no name above its row names. A number that is cut in two by a bare comma, as
        1,234 is, would make the rows longer than the header too."""
        top, rows = self._top, self._below
        if len(rows) < 2 or any(len(row) != len(top) + 1 for row in rows):
            return False
        if self._context.options.no_header or not all(top) or not any(row[-1] for row in rows):
            return False
        if len({row[0] for row in rows}) < len(rows):
            return False
        if self._lines[-1].startswith('"') or self._separator in "\t;|":
            return True
        if self._separator == " ":  # A word, then a figure, might be one cell, as `Room 12` is.
            return len(top) > 1
        is_counted = [row[0] for row in rows] == [str(at + 1) for at in range(len(rows))]
        pairs = [pair for row in rows for pair in enumerate(pairwise(row[is_counted:]))]
        uncut = {at for at, pair in pairs if not re.search(_CUT_NUMBER, ",".join(pair))}
        return len(uncut) == len(top) - is_counted

    @property
    def plausibility(self) -> tuple[float, ...]:
        top, is_spaced = self._top, self._separator == " "
        lengths = [len(row) for row in self._below]
        regularity = (1 + lengths.count(len(top))) / (1 + len(lengths))
        if is_spaced and regularity < _ALIGNED:
            return ()
        cells = [cell for row in self._below[:1] or [top] for cell in row]
        # The wrong separator leaves the right one within its cells.
        is_split = not any(re.fullmatch(_SPACED_NUMBERS, cell) for cell in cells)
        is_clean = not any(re.search(r"[;|\t]", cell) for cell in cells)
        words = [cell for cell in top if shape_of(cell) == "word"]
        found = names_found(words, self._context.expected)
        return found, len(top) > 1, regularity, is_split, not is_spaced, is_clean, len(top)

    def dialect(self, source: str) -> _Dialect:
        top, ends, at = self._top, self._ends, self._at
        usual = mode([len(row) for row in self._below] or [len(top)])
        if not _is_filled(top[usual:]):  # Only the header ends in separators.
            top = top[:usual]
        names, is_header = names_of(
            top, self._below, self._context, f"Line {ends[at] + 1} of {source}"
        )
        return _Dialect(source, self._separator, names, ends[at + is_header], max(usual, len(top)))
