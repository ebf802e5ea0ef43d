"""Where rows come from: a file, a glob of files, standard input or a data frame."""

import errno
import glob
import gzip
import io
import os
import re
import sys
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, TypeVar, cast

import numpy as np
import polars as pl

from zerogap.errors import InputError
from zerogap.tables.batch import (
    HEADER_SEARCH_ROWS,
    Batch,
    column_names,
    filled_rows,
    header_position,
    listing,
    names_found,
    without_footer,
)
from zerogap.tables.csv import CHUNK_BYTES, PlainNumbers, read_delimited
from zerogap.tables.options import ReadOptions

if TYPE_CHECKING:
    from fastexcel import DType, ExcelReader

Item = TypeVar("Item")
Format = Literal["parquet", "workbook", "libsvm", "delimited"]

CELLS_PER_BATCH = 1 << 21
_LONGEST_CHARACTER = 4  # In bytes of UTF-8.
_WORKBOOK_READINGS: tuple["DType", ...] = ("string", "float")  # See `_every_digit`.
_SIGNATURES: dict[Format, bytes] = {
    "parquet": rb"PAR1[\x00-\x1f]",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    # Perhaps comments and lone labels, and then "label index:".
    "libsvm": rb"(\xef\xbb\xbf)?(#.*\n|[-+.\deE \t\r]*\n)*[ \t]*[-+]?[.\d][^\s,;]*[ \t]+(\d+|qid):",
}


class Source:
    """The files that a path names; `-` is standard input. Gzip is undone on the way."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.paths = _matching(os.fspath(path))
        self._files = ExitStack()
        weakref.finalize(self, self._files.close)
        self._first: io.BufferedReader | None = None
        with _explained(self.paths[0]):  # A pipe opens only once, so it is kept for the reader.
            self._first = self._open(self.paths[0])
            self.format = _format_of(self._first)

    @property
    def repeatable(self) -> bool:
        return all(path != "-" and Path(path).is_file() for path in self.paths)

    @property
    def is_large(self) -> bool:
        return self.repeatable and sum(Path(p).stat().st_size for p in self.paths) > 2 * CHUNK_BYTES

    def read(
        self, reader: Callable[[io.BufferedReader, str], Iterable[Item]], encoding: str = ""
    ) -> Iterator[Item]:
        """What `reader` makes of each file, given its content and its name for messages."""
        for path in self.paths:
            name = "standard input" if path == "-" else path
            with self._files, _explained(name, encoding):
                stream, self._first = self._first or self._open(path), None
                yield from reader(stream, name)

    def _open(self, path: str) -> io.BufferedReader:
        file: Any = sys.stdin.buffer
        if path != "-":
            file = self._files.enter_context(Path(path).open("rb"))  # noqa: SIM115
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = io.BufferedReader(gzip.GzipFile(fileobj=file))
        return cast(io.BufferedReader, file)

    def batches(
        self, options: ReadOptions, expected: Collection[str], plain: PlainNumbers
    ) -> Iterator[Batch]:
        """The rows of every file. `expected` names columns, which helps to find the header."""

        def batches_of(stream: io.BufferedReader, name: str) -> Iterator[Batch]:
            match _format_of(stream):
                case "parquet":
                    return _parquet_batches(stream, name)
                case "workbook":
                    return without_footer([_workbook_batch(stream, name, expected, options.sheet)])
                case "libsvm":
                    raise InputError(f"{name} is in LIBSVM's format, but named columns are needed.")
            utf8 = _as_utf8(stream, options.encoding)
            return without_footer(read_delimited(utf8, name, options, expected, plain))

        return self.read(batches_of, options.encoding)


def _matching(path: str) -> list[str]:
    if path == "-" or Path(path).exists():
        return [path]
    if not (paths := sorted(glob.glob(path, recursive=True))):  # noqa: PTH207
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return paths


def _format_of(stream: io.BufferedReader) -> Format:
    start = stream.peek()
    return next((name for name, sign in _SIGNATURES.items() if re.match(sign, start)), "delimited")


@contextmanager
def _explained(name: str, encoding: str = "") -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{name} is not {encoding} text. Name its encoding with --encoding: "
            "cp1252, cp949 and utf-16 are common."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, pl.exceptions.PolarsError) as error:
        raise InputError(f"{name} is damaged or cut off: {str(error).splitlines()[0]}.") from None


def _as_utf8(stream: io.BufferedReader, encoding: str) -> io.BufferedReader:
    """In UTF-8, with line feeds. Most files are so already, and Polars takes their bytes."""
    if encoding == "utf-8" and re.match(rb"[^\r\n]*\r?\n", stream.peek()):
        return stream
    try:
        return io.BufferedReader(_Recoded(io.TextIOWrapper(stream, encoding)))
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known encoding.") from None


class _Recoded(io.RawIOBase):
    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._text.read(len(buffer) // _LONGEST_CHARACTER).encode()
        buffer[: len(content)] = content
        return len(content)


def _workbook_batch(
    stream: BinaryIO, source: str, expected: Collection[str], sheet: str | None
) -> Batch:
    """The named sheet, or else the first that has an expected column, or else the very first."""
    import fastexcel  # Slow to import, and most tables are no workbooks.

    first = None
    try:
        book = fastexcel.read_excel(stream.read())
        if sheet is not None and sheet not in book.sheet_names:
            sheets = listing(book.sheet_names)
            raise InputError(f"There is no sheet {sheet!r} in {source}. Its sheets are {sheets}.")
        for name in book.sheet_names if sheet is None else [sheet]:
            place = f"{source} (sheet {name!r})" if len(book.sheet_names) > 1 else source
            if (batch := _sheet_batch(book, name, place, expected)) is not None:
                if not expected or names_found(batch.header, expected):
                    return batch
                first = first or batch
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source} is not a workbook that can be read: {cause}.") from None
    if first is None:
        raise InputError(f"The table is empty: there is nothing in {source}.")
    return first


def _sheet_batch(
    book: "ExcelReader", sheet: str, source: str, expected: Collection[str]
) -> Batch | None:
    texts, numbers = (
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        for dtype in _WORKBOOK_READINGS
    )
    cells = pl.DataFrame([_every_digit(*pair) for pair in zip(texts, numbers, strict=True)])
    if cells.is_empty() or not (filled := filled_rows(cells)).any():
        return None
    if cells.width == 1:  # Then an empty row is a missing value.
        filled = filled.cum_max()
    cells, lines = cells.filter(filled), np.flatnonzero(filled.to_numpy()) + 1
    head = cells.head(HEADER_SEARCH_ROWS).fill_null("").rows()
    at = header_position(head, expected)
    return Batch(column_names(head[at]), cells[at + 1 :], lines[at + 1 :], source)


def _every_digit(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, fastexcel rounds numbers to nine decimals."""
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, texts).alias(texts.name)


def _parquet_batches(stream: io.BufferedReader, name: str) -> Iterator[Batch]:
    on_disk = isinstance(stream.raw, io.FileIO) and stream.seekable()
    scan = pl.scan_parquet(stream if on_disk else stream.read())
    rows, done = 1 + CELLS_PER_BATCH // max(1, scan.collect_schema().len()), 0
    for cells in scan.collect_batches(chunk_size=rows):
        yield frame_batch(cells, name, first_row=done + 1)
        done += cells.height


def frame_batch(frame: Any, name: str = "the data frame", first_row: int = 0) -> Batch:
    """A Polars or pandas frame, or a mapping of names to columns."""
    header = [str(column) for column in getattr(frame, "columns", ())]
    if hasattr(frame, "iloc") and header:
        frame = {str(at): _from_pandas(column) for at, (_, column) in enumerate(frame.items())}
    elif not (isinstance(frame, dict) or hasattr(frame, "__arrow_c_stream__")):
        raise InputError(
            f"Columns are matched by name: give a data frame or a file, not {type(frame).__name__}."
        )
    cells = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame, strict=False)
    header = header if hasattr(frame, "keys") and header else cells.columns
    return Batch(column_names(header), cells, np.arange(cells.height) + first_row, name)


def _from_pandas(column: Any) -> pl.Series:
    """Polars' own conversion would need PyArrow."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    return pl.Series(
        column.astype("string").to_numpy(object, na_value=None).tolist(), dtype=pl.String
    )
