"""CSV and its relatives, as batches of text cells that know their line numbers.

Polars splits a chunk that has one row on each line. The csv module takes any other chunk, since
it can tell on which line a row begins.
"""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TextIO

import numpy as np
import polars as pl

from zerogap.errors import InputError
from zerogap.io.tables.batch import Batch
from zerogap.io.tables.margins import (
    HEADER_SEARCH_ROWS,
    column_names,
    filled_rows,
    header_position,
    names_found,
)

CHUNK_CHARACTERS = 1 << 23
LONGEST_LINE = 1 << 24  # So that a file without line ends cannot fill the memory.
_SEPARATORS = ",\t;|"


def read_delimited(
    text: TextIO, source: str, expected: Collection[str], separator: str | None
) -> Iterator[Batch]:
    lines = _lines(text, source)
    head = "".join(islice(lines, HEADER_SEARCH_ROWS)).removeprefix("\ufeff")
    if not head.strip(_SEPARATORS + ' "\n'):
        raise InputError(f"The table is empty: there is nothing in {source}.")
    layout = max(
        (_layout(head, source, expected, choice) for choice in _choices(separator)),
        key=lambda layout: layout.plausibility,
    )
    line = layout.header_lines + 1
    chunk = "".join(io.StringIO(head).readlines()[layout.header_lines :])
    while chunk := chunk + text.read(CHUNK_CHARACTERS) + next(lines, ""):
        batch, line = layout.split_regular(chunk, line) or layout.split_any(chunk, line, lines)
        yield batch
        chunk = ""


def _lines(text: TextIO, source: str) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise InputError(f"A line of {source} is over the limit of {len(line):,} characters.")
        yield line


def _choices(separator: str | None) -> str:
    choices = {None: _SEPARATORS, "\\t": "\t", "tab": "\t"}.get(separator, separator or "")
    if separator is not None and (len(choices.encode()) != 1 or choices in '"\r\n'):
        raise InputError(f"--separator must be one ASCII character, not {separator!r}.")
    return choices


@dataclass(frozen=True)
class _Layout:
    source: str
    separator: str
    header: list[str]
    header_lines: int
    plausibility: tuple[float, ...]

    @property
    def _schema(self) -> dict[str, type[pl.String]]:
        return {str(position): pl.String for position in range(len(self.header))}

    def split_regular(self, chunk: str, first_line: int) -> tuple[Batch, int] | None:
        """The rows and the next line's number, if every line is one row."""
        if '"' in chunk and (chunk.count('"') % 2 or f'{self.separator} "' in chunk):
            return None
        content = f"{self.separator.join(self._schema)}\n{chunk}".encode()
        try:
            cells = pl.read_csv(content, separator=self.separator, schema=self._schema)
        except pl.exceptions.PolarsError:
            return None
        n_lines = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")) - 1
        if cells.height != n_lines + (chunk[-1] != "\n"):
            return None
        lines = np.arange(first_line, first_line + cells.height)
        if cells.width > 1 and cells.to_series(-1).has_nulls() and not filled_rows(cells).all():
            written = np.array([bool(line.strip(" \t")) for line in chunk.split("\n")])
            cells, lines = cells.filter(written[: len(lines)]), lines[written[: len(lines)]]
        batch = Batch(self.header, cells, lines, self.source, self.separator)
        return batch, first_line + int(n_lines)

    def split_any(self, chunk: str, line: int, following: Iterator[str]) -> tuple[Batch, int]:
        """The rows and the next line's number. The last row may run on into `following`."""
        own_lines = io.StringIO(chunk).readlines()
        end, width = line + len(own_lines), len(self.header)
        rows, lines = [], []
        try:
            for row, span in _records(chain(own_lines, following), self.separator):
                if any(cell.strip() for cell in row[width:]):
                    raise csv.Error(f"it has {len(row)} fields, but the header has {width}")
                if len(row) > 1 or width == 1 or "".join(row).strip():
                    rows.append(
                        [cell or None for cell in row[:width]] + [None] * (width - len(row))
                    )
                    lines.append(line)
                if (line := line + span) >= end:
                    break
        except csv.Error as error:
            raise InputError(
                f"Line {line} of {self.source} cannot be read: {error}. Look there for a stray "
                f"quote, or for a value that holds {self.separator!r} and is not in quotes."
            ) from None
        cells = pl.DataFrame(rows, self._schema, orient="row")
        return Batch(self.header, cells, np.array(lines, int), self.source, self.separator), line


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


def _layout(head: str, source: str, expected: Collection[str], separator: str) -> _Layout:
    """How the first lines read with this separator."""
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:  # With the wrong separator, a long line is one overlong field.
        pass
    if not any(cell.strip() for row in rows for cell in row):
        return _Layout(source, separator, column_names([""]), 0, ())
    at = header_position(rows, expected)
    header, body = rows[at], [row for row in rows[at:] if row]
    regularity = sum(len(row) == len(header) for row in body) / len(body)
    plausibility = (names_found(header, expected), len(header) > 1, regularity, len(header))
    return _Layout(source, separator, column_names(header), ends[at], plausibility)
