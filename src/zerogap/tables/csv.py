"""CSV and its relatives, as batches of cells that know their line numbers.

Polars splits a chunk that has one row on each line. The csv module takes any other chunk, since
it can tell on which line a row begins.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from statistics import mode
from typing import BinaryIO

import numpy as np
import polars as pl

from zerogap.errors import InputError
from zerogap.tables.batch import (
    HEADER_SEARCH_ROWS,
    NOTE,
    Batch,
    column_names,
    filled_rows,
    header_position,
    names_found,
)
from zerogap.tables.options import DecimalMark, ReadOptions

CHUNK_BYTES = 1 << 23  # Parsed at a time.
LONGEST_LINE = 1 << 24  # So that a file without line ends cannot fill the memory.
_SEPARATORS = ",\t;|"


@dataclass
class PlainNumbers:
    """The columns that have held nothing but plain numbers so far, and their mark if one was seen.

    Reading them as numbers is twice as fast as by way of text. Whoever takes the batches keeps
    this up to date, and a chunk that does not conform to it comes as text.
    """

    names: Collection[str] = ()
    mark: DecimalMark | None = None


def read_delimited(
    utf8: BinaryIO,
    source: str,
    options: ReadOptions,
    expected: Collection[str],
    plain: PlainNumbers,
) -> Iterator[Batch]:
    lines = _lines(utf8, source)
    head = "".join(islice(lines, HEADER_SEARCH_ROWS)).removeprefix("\ufeff")
    if not head.strip(_SEPARATORS + ' "\n'):
        raise InputError(f"The table is empty: there is nothing in {source}.")
    dialects = [
        _dialect(head, source, expected, choice) for choice in _separators(options.separator)
    ]
    dialect = max(dialects, key=lambda dialect: dialect.plausibility)
    line = dialect.header_lines + 1
    chunk = "".join(io.StringIO(head).readlines()[dialect.header_lines :]).encode()
    while chunk := b"".join([chunk, utf8.read(CHUNK_BYTES), _line(utf8, source)]):
        split = dialect.split_regular(chunk, line, plain)
        if split is None and plain.names:
            split = dialect.split_regular(chunk, line, PlainNumbers())
        batch, line = split or dialect.split_any(chunk, line, lines, options.ragged)
        yield batch
        chunk = b""


def _line(utf8: BinaryIO, source: str) -> bytes:
    if len(line := utf8.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise InputError(f"A line of {source} is over the limit of {len(line):,} bytes.")
    return line


def _lines(utf8: BinaryIO, source: str) -> Iterator[str]:
    while line := _line(utf8, source):
        yield line.decode().replace("\r\n", "\n")


def _separators(separator: str | None) -> str:
    choices = {None: _SEPARATORS, "\\t": "\t", "tab": "\t"}.get(separator, separator or "")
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
    plausibility: tuple[float, ...]

    def split_regular(
        self, chunk: bytes, first_line: int, plain: PlainNumbers
    ) -> tuple[Batch, int] | None:
        """The rows and the next line's number, if every line is one whole row or is blank."""
        has_quotes, width = b'"' in chunk, len(self.header)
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


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row, and the number of lines that it takes."""
    taken: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    for row in csv.reader(noted(), delimiter=separator, skipinitialspace=True):
        if len(taken) > 1 or (row and row[-1].endswith("\n")):
            # A stray quote is forgiven within a line, but must not swallow the lines after it.
            next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
        yield row, len(taken)
        taken.clear()


def _dialect(head: str, source: str, expected: Collection[str], separator: str) -> _Dialect:
    """How the first lines read with this separator."""
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:  # With the wrong separator, a long line is one overlong field.
        pass
    if not any(map(_is_filled, rows)):
        return _Dialect(source, separator, column_names([""]), 0, 1, ())
    at = header_position(rows, expected)
    header, lengths = rows[at], [len(row) for row in rows[at + 1 :] if _is_filled(row)]
    regularity = (1 + lengths.count(len(header))) / (1 + len(lengths))
    plausibility = (names_found(header, expected), len(header) > 1, regularity, len(header))
    usual = mode(lengths or [len(header)])
    if not _is_filled(header[usual:]):  # Only the header ends in separators.
        header = header[:usual]
    n_fields = max(usual, len(header))
    return _Dialect(source, separator, column_names(header), ends[at], n_fields, plausibility)
