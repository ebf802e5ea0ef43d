"""Where rows come from: a file, a folder or glob of files, or standard input."""

import bz2
import codecs
import errno
import glob
import gzip
import io
import lzma
import os
import re
import sys
import warnings
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote

import polars as pl

from zerogap.errors import InputError
from zerogap.tables.batch import Batch, listing, names_found
from zerogap.tables.csv import CHUNK_BYTES, read_delimited
from zerogap.tables.frames import READERS, parquet_batches, whole_batch
from zerogap.tables.margins import without_margins
from zerogap.tables.options import Context
from zerogap.tables.workbook import workbook_batch

Item = TypeVar("Item")

_LONGEST_CHARACTER = 4  # In bytes of UTF-8.
_SIGNATURE_BYTES = 1 << 15  # ARFF's may come after pages of comments.
_START_BYTES = 1 << 21  # The start of a file, from which its encoding is told.
_UNICODE, _WESTERN = ["utf_8", "utf_16"], "cp1252"
# Most of Windows-1252's symbols, with a letter after them as in °C, are valid in CP949 too. But
# Korean text has characters of two high bytes, and not only within Latin words.
_KOREAN = rb"[\xa1-\xfe]{2}(?![A-Za-z])"
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_COMPRESSED: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_SIGNATURES = {
    "parquet": rb"PAR1[\x00-\x1f]",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    # Perhaps comments and lone labels, and then "label index:".
    "libsvm": rb"(#.*\n|[-+.\deE \t\r]*\n)*[ \t]*[-+]?[.\d][^\s,;]*[ \t]+(\d+|qid):",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "ARFF": rb"(?i)(\s|%.*\n)*@relation\s",
    "Arrow": rb"ARROW1\x00",
    "JSON": rb"\s*\[\s*\{",
    "JSON Lines": rb'\{\s*"',
    # The rest are only named.
    "SPSS": rb"\$FL[23]@",
    "R data": rb"RD[XA][23]\n|X\n\x00\x00\x00",
    "SQLite": rb"SQLite format 3\x00",
    "HDF5": rb"\x89HDF",
    "NumPy": rb"\x93NUMPY",
    "pickle": rb"\x80[\x02-\x05]",
    "PDF": rb"%PDF-",
    "HTML or XML": rb"(?i)\s*<(!doctype|html|table|\?xml)",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "7z": rb"7z\xbc\xaf",
    "tar": rb"(?s).{257}ustar[ \x00]",
}


class Source:
    """The files that a path names; `-` is standard input. Compression is undone on the way."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.paths = _matching(self.path)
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

    def read(self, reader: Callable[[io.BufferedReader, str], Iterable[Item]]) -> Iterator[Item]:
        """What `reader` makes of each file, given its content and its name for messages."""
        for path in self.paths:
            name = "standard input" if path == "-" else path
            with self._files, _explained(name):
                stream, self._first = self._first or self._open(path), None
                yield from reader(stream, name)

    def _open(self, path: str) -> io.BufferedReader:
        """A stream whose `peek` shows all of the file's start."""
        file: Any = sys.stdin.buffer
        if path != "-":
            file = self._files.enter_context(Path(path).open("rb", _START_BYTES))  # noqa: SIM115
        if path == "-" or not file.seekable():  # A pipe shows only what has arrived.
            file = io.BufferedReader(file, _START_BYTES)
            self._files.callback(file.detach)
        start = file.peek()
        for signature, decompressed in _COMPRESSED.items():
            if re.match(signature, start):
                return self._files.enter_context(
                    io.BufferedReader(decompressed(file), _START_BYTES)
                )
        if start.startswith(b"PK\x03\x04"):
            return self._files.enter_context(io.BufferedReader(_unzipped(file, path), _START_BYTES))
        return cast(io.BufferedReader, file)

    def batches(self, context: Context) -> Iterator[Batch]:
        """The rows of every file."""

        def batches_of(stream: io.BufferedReader, name: str) -> Iterator[Batch]:
            partition = self._partition(name, context)
            return (_with_columns(batch, partition) for batch in _batches(stream, name, context))

        return self.read(batches_of)

    def _partition(self, path: str, context: Context) -> dict[str, str | None]:
        """The columns that folders such as `year=2024` stand for. Of the folders that the user
        typed, only those count that name an expected column."""
        typed = Path(self.path).parts
        return {
            unquote(name): None if value == _NO_PARTITION else unquote(value)
            for folder in Path(path).parts[:-1]
            for name, sign, value in [folder.partition("=")]
            if name and sign and (folder not in typed or names_found([name], context.expected))
        }


def _matching(path: str) -> list[str]:
    if path != "-" and Path(path).is_dir():
        return _files_in(Path(path))
    if path == "-" or Path(path).exists():
        return [path]
    if not (paths := sorted(glob.glob(path, recursive=True))):  # noqa: PTH207
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    paths = [each for each in paths if not re.fullmatch("_[A-Za-z_]+", Path(each).name)] or paths
    files = (_files_in(Path(each)) if Path(each).is_dir() else [each] for each in paths)
    return list(dict.fromkeys(file for group in files for file in group))


def _files_in(folder: Path) -> list[str]:
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file() and not _is_bookkeeping(file.relative_to(folder))
    ]
    files = [file for file in files if file.suffix == ".parquet"] or files
    if not files:
        raise InputError(f"The table is empty: there is no file in {folder}.")
    if len(endings := sorted({file.suffix.lower() for file in files})) > 1:
        raise InputError(
            f"The folder {folder} holds files of several kinds: {listing(endings)}. Name one file, "
            "or some with a quoted glob such as 'folder/*.csv'."
        )
    return list(map(str, files))


def _is_bookkeeping(path: Path) -> bool:
    """Such as Spark's _SUCCESS, and what macOS adds to folders and archives."""
    return any(part.startswith((".", "_")) and "=" not in part for part in path.parts)


def _unzipped(file: io.BufferedReader, path: str) -> Any:
    """The one file in a zip archive, or the archive itself if it is a workbook."""
    whole = io.BytesIO(file.read())
    archive = zipfile.ZipFile(whole)
    names = archive.namelist()
    if {"[Content_Types].xml", "mimetype"} & set(names):
        whole.seek(0)
        return whole
    names = [name for name in names if not (name.endswith("/") or _is_bookkeeping(Path(name)))]
    if len(names) != 1:
        raise InputError(
            f"{path} is a zip archive of {len(names)} files: {listing(names)}. Unpack it first."
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # It has a password, or a rare kind of compression.
        raise InputError(f"{path} is a zip archive that must be unpacked first: {error}.") from None


def _format_of(stream: io.BufferedReader) -> str:
    start = stream.peek()[:_SIGNATURE_BYTES].removeprefix(codecs.BOM_UTF8)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        start = start.decode("utf-16", "replace").encode()
    return next((name for name, sign in _SIGNATURES.items() if re.match(sign, start)), "delimited")


def _batches(stream: io.BufferedReader, name: str, context: Context) -> Iterator[Batch]:
    match kind := _format_of(stream):
        case "delimited":
            batches = read_delimited(_as_utf8(stream, name, context), name, context)
            return without_margins(batches, context)
        case "parquet":
            return parquet_batches(stream, name)
        case "workbook":
            return without_margins([workbook_batch(stream.read(), name, context)], context)
        case "libsvm":
            raise InputError(f"{name} is in LIBSVM's format, but named columns are needed.")
    if kind in READERS:
        return iter([whole_batch(stream.read(), name, kind)])
    raise InputError(
        f"{name} is in the {kind} format, which is not read. Save the table as CSV or Parquet."
    )


def _with_columns(batch: Batch, constants: dict[str, str | None]) -> Batch:
    if not (names := [name for name in constants if name not in batch]):
        return batch
    columns = [pl.lit(constants[name], pl.String).alias(f"{name}=") for name in names]
    return replace(batch, header=[*batch.header, *names], cells=batch.cells.with_columns(columns))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    damage = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile)
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {getattr(error, 'encoding', 'readable')} text. Name its encoding with "
            "--encoding, such as cp1252, cp949, cp932, gb18030 or cp1251."
        ) from None
    except (*damage, pl.exceptions.PolarsError) as error:
        raise InputError(f"{name} is damaged or cut off: {str(error).splitlines()[0]}.") from None


def _as_utf8(stream: io.BufferedReader, name: str, context: Context) -> io.BufferedReader:
    """In UTF-8, with line feeds. Most files are so already, and Polars takes their bytes."""
    start = stream.peek()
    given = context.options.encoding or _encoding_of(start, name, context)
    try:
        encoding = codecs.lookup(given).name
        is_ready = encoding == "utf-8" and re.match(rb"[^\r\n]*\r?\n", start)
        utf8 = (
            stream if is_ready else io.BufferedReader(_Recoded(io.TextIOWrapper(stream, encoding)))
        )
    except LookupError:
        raise InputError(f"--encoding {given!r} is not a known encoding.") from None
    context.found.encoding = encoding
    return cast(io.BufferedReader, utf8)


def _encoding_of(start: bytes, name: str, context: Context) -> str:
    from charset_normalizer import from_bytes

    known = context.remembered.encoding if context.remembered else None
    is_known = known not in (None, "utf-8", "utf-16")
    code_pages = [known] if known and is_known else [_WESTERN]
    if not is_known and not start.isascii() and re.search(_KOREAN, start):
        code_pages.append("cp949")
    if len(start) == _START_BYTES:  # It may end within a character.
        start = start.rpartition(b"\n")[0] or start
    # A table is no prose: judged by its letters, even good UTF-8 may lose to a code page. With a
    # sample of one character, what counts is that all the bytes are valid, and Unicode comes first.
    best = from_bytes(
        start,
        steps=1,
        chunk_size=1,
        threshold=100,
        cp_isolation=[*_UNICODE, *code_pages],
        preemptive_behaviour=False,
    ).best()
    if best is None:
        raise UnicodeDecodeError(" or ".join(["Unicode", *code_pages]), b"", 0, 0, "")
    if best.encoding not in _UNICODE and not is_known:
        warnings.warn(
            f"{name} was read as {best.encoding}. If it is not, see --encoding.", stacklevel=1
        )
    return best.encoding


class _Recoded(io.RawIOBase):
    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        with suppress(ValueError):  # The stream is not ours to close, but may be closed already.
            self._text.detach()
        super().close()

    def readinto(self, buffer: Any) -> int:
        content = self._text.read(len(buffer) // _LONGEST_CHARACTER).encode()
        buffer[: len(content)] = content
        return len(content)
