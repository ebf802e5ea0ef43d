"""Data files in LIBSVM's format: `label index:value ...`, one row a line.

The bodies of model files and range files have the same lines, with several plain numbers in front.
Numbers are those of C's `strtod`. Blank lines, `# comments`, `qid:` and every kind of line end are
allowed. Short decimals take the fast path of Clinger (1990), "How to read floating point numbers
accurately"; the others go to `strtod` itself.
"""

import codecs
import locale
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import numpy as np
from numba import types
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.runtime.jit import allocation_free, inlined

LARGEST_INDEX = 2**31 - 1  # The originals keep indices and labels in a C int.

# Whole numbers and powers of ten up to these are exact, so one division rounds correctly.
_EXACT_WHOLE = 2**53
_EXACT_POWERS = np.array([float(10**power) for power in range(19)])
_ALWAYS_KEPT = 1000  # So few empty columns cost nothing, however small the file.
# These bound the memory of reading and of writing.
_BYTES_PER_BATCH, _ENTRIES_PER_BATCH = 1 << 25, 1 << 16

_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON = b"\t\n\r #+-.09:"
_Q, _I, _D = b"qid"
_OK, _NOT_NUMBER, _NOT_PAIR, _NOT_FINITE, _NOT_ASCENDING, _TOO_LARGE, _ZERO_INDEX = range(7)
_ERRORS = {
    _NOT_NUMBER: "a number must stand here, not {}",
    _NOT_PAIR: "{} is not of the form index:value",
    _NOT_FINITE: "{} is not a finite number",
    _NOT_ASCENDING: "the index of {} must be larger than the one before it",
    _TOO_LARGE: f"the index of {{}} is above the limit of {LARGEST_INDEX}",
    _ZERO_INDEX: "LIBLINEAR's indices start at 1, unlike that of {}",
}

_strtod = types.ExternalFunction("strtod", types.float64(types.intp, types.intp))


class ParsedLines(NamedTuple):
    """The lines' leading numbers, and their pairs in CSR layout."""

    leading: Floats  # (rows, plain numbers in each)
    starts: Indices  # Row i's pairs are starts[i]:starts[i + 1].
    indices: Array
    values: Floats


@dataclass(frozen=True, eq=False)
class LibsvmData:
    """Column j of the sparse X is the file's feature `features[j]`.

    Those are 1, 2, 3 … (from 0 if the file uses 0), unless that would make more columns than
    entries: then only the features that occur get one, so a huge index costs no memory.
    """

    X: Matrix
    y: Floats
    features: Indices

    def rows(self, chosen: Array) -> "LibsvmData":
        return LibsvmData(self.X[chosen], self.y[chosen], self.features)


def read_data(stream: BinaryIO, source: str, *, least_index: int = 0) -> LibsvmData:
    """A whole file to train on. `source` names it in a message."""
    rows = parse_rows(stream.read(), source, least_index=least_index)
    if len(rows.leading) == 0:
        raise InputError(f"{source} has no rows.")
    return _as_data(rows)


def read_batches(stream: BinaryIO, source: str, *, least_index: int = 0) -> Iterator[LibsvmData]:
    """A file to predict, in constant memory. Its labels may be NaN."""
    line, n_rows, text = 1, 0, b""
    while following := stream.read(_BYTES_PER_BATCH) + stream.readline():
        line, text = line + count_lines(text), following
        rows = parse_rows(
            text, source, first_line=line, least_index=least_index, finite_leading=False
        )
        n_rows += len(rows.leading)
        if len(rows.leading):
            yield _as_data(rows)
    if n_rows == 0:
        raise InputError(f"{source} has no rows.")


def _as_data(rows: ParsedLines) -> LibsvmData:
    X, features = to_matrix(rows)
    return LibsvmData(X, rows.leading[:, 0], features)


def to_matrix(rows: ParsedLines) -> tuple[Matrix, Indices]:
    """The pairs as a sparse matrix, and the feature that each of its columns holds."""
    first, last = int(rows.indices.min(initial=1)), int(rows.indices.max(initial=1))
    if last <= max(len(rows.indices), _ALWAYS_KEPT):
        features, columns = np.arange(first, last + 1), rows.indices - first
    else:
        features, columns = np.unique(rows.indices, return_inverse=True)
    return _sparse(rows.values, columns, rows.starts, len(features)), features.astype(np.intp)


def to_rows(leading: Floats, X: Matrix, features: Indices) -> ParsedLines:
    """The reverse of `to_matrix`, for dense or sparse X."""
    sparse = csr_array(X)
    return ParsedLines(
        leading, sparse.indptr, features[sparse.indices], sparse.data.astype(np.float64)
    )


def select_features(X: Matrix, features: Indices, wanted: Indices) -> Matrix:
    """X with a column for each of the ascending `wanted`; of zeros where it has none."""
    if np.array_equal(features, wanted):
        return X
    X = csr_array(X)
    places = np.searchsorted(wanted, features)
    kept = (np.append(wanted, -1)[places] == features)[X.indices]
    starts = np.concatenate([[0], kept.cumsum()])[X.indptr]
    return _sparse(X.data[kept], places[X.indices[kept]], starts, len(wanted))


def _sparse(values: Array, columns: Array, starts: Array, width: int) -> Matrix:
    kind = np.int32 if len(values) < 2**31 else np.int64
    parts = (values, columns.astype(kind, copy=False), starts.astype(kind, copy=False))
    return csr_array(parts, shape=(len(starts) - 1, width))


def _round_trip(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value)).removesuffix(".0")


def format_rows(
    rows: ParsedLines, format_value: Callable[[float], str] = _round_trip
) -> Iterator[bytes]:
    """The lines of `rows`, some at a time, with a space after every word as in the originals."""
    n_before = rows.starts + np.arange(len(rows.starts)) * rows.leading.shape[1]
    cuts = np.searchsorted(n_before, np.arange(0, n_before[-1], _ENTRIES_PER_BATCH))
    line = "%.17g " * rows.leading.shape[1]
    for first, last in zip(cuts, [*cuts[1:], len(rows.leading)], strict=False):
        starts = rows.starts[first : last + 1]
        pairs = slice(starts[0], starts[-1])
        words = np.empty((starts[-1] - starts[0], 2), object)
        words[:, 0] = _formatted(rows.indices[pairs], "{}:".format)
        words[:, 1] = _formatted(rows.values[pairs], lambda value: format_value(value) + " ")
        flat, edges = words.ravel().tolist(), (2 * (starts - starts[0])).tolist()
        yield "".join(
            f"{line % tuple(numbers)}{''.join(flat[edges[row] : edges[row + 1]])}\n"
            for row, numbers in enumerate(rows.leading[first:last].tolist())
        ).encode()


def _formatted(numbers: Array, format_value: Callable[[float], str]) -> Array:
    """Real data repeat their values, so each is formatted only once."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([format_value(number) for number in distinct.tolist()], object)[places]


def parse_rows(
    text: bytes,
    source: str,
    n_leading: int = 1,
    *,
    start: int = 0,
    first_line: int = 1,
    least_index: int = 0,
    finite_leading: bool = True,
) -> ParsedLines:
    """The rows from byte `start` on. Messages say that `text` is at `first_line` of `source`."""
    if start == 0 and text.startswith(codecs.BOM_UTF8):
        start = len(codecs.BOM_UTF8)
    buffer = np.frombuffer(_for_strtod(text if text.endswith(b"\n") else text + b"\n"), np.uint8)
    n_lines, n_pairs = _count(buffer)
    n_lines = min(n_lines, 1 + len(buffer) // max(1, n_leading))
    leading, starts = np.empty((n_lines, n_leading)), np.zeros(n_lines + 1, np.intp)
    indices, values, scratch = np.empty(n_pairs, np.int32), np.empty(n_pairs), np.empty(1, np.intp)
    n_rows, error, at = _scan(
        buffer, start, least_index, finite_leading, leading, starts, indices, values, scratch
    )
    if error != _OK:
        line = first_line + count_lines(text[:at])
        raise InputError(
            f"Wrong input format at line {line} of {source}: {_cause(text, at, error)}."
        )
    n_pairs = starts[n_rows]
    return ParsedLines(leading[:n_rows], starts[: n_rows + 1], indices[:n_pairs], values[:n_pairs])


def count_lines(text: bytes) -> int:
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + lone_returns


def _cause(text: bytes, at: int, error: int) -> str:
    if b"\0" in text[:80]:
        return "this is not plain text; unpack the file, or save it as UTF-8"
    word = re.split(rb"[ \t\r\n]", text[at : at + 40])[0]
    return _ERRORS[error].format(repr(word.decode(errors="replace")) if word else "the line's end")


def _for_strtod(text: bytes) -> bytes:
    """`strtod` follows the host program's locale, where the decimal point may be a comma."""
    point = locale.localeconv()["decimal_point"].encode()[:1]
    return text if point == b"." else text.translate(bytes.maketrans(b"." + point, point + b"."))


@allocation_free
def _count(text: Array) -> tuple[int, int]:
    """Bounds on the number of lines and of pairs."""
    n_lines = n_pairs = 0
    for at in range(len(text)):
        n_lines += (text[at] == _LF) | (text[at] == _CR)
        n_pairs += text[at] == _COLON
    return n_lines, n_pairs


@inlined
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB)


@inlined
def _ends_row(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR) | (byte == _HASH)


@inlined
def _past_blanks(text: Array, at: int) -> int:
    while _is_blank(text[at]):
        at += 1
    return at


@inlined
def _digits(text: Array, at: int, whole: int) -> tuple[int, int]:
    """`whole` with the digits at `at` appended, and where they end. Over 18 digits overflow."""
    while _ZERO <= text[at] <= _NINE:
        whole = 10 * whole + (text[at] - _ZERO)
        at += 1
    return whole, at


@inlined
def _number(text: Array, at: int, scratch: Array) -> tuple[float, int]:
    """The number at `at` and where it ends, which is -1 if the word is anything else."""
    first = at + ((text[at] == _MINUS) | (text[at] == _PLUS))
    whole, end = _digits(text, first, 0)
    n_digits, n_decimals = end - first, 0
    if text[end] == _POINT:
        point = end
        whole, end = _digits(text, point + 1, whole)
        n_decimals = end - point - 1
    is_short = 0 < n_digits + n_decimals < len(_EXACT_POWERS) and whole <= _EXACT_WHOLE
    if is_short and (_is_blank(text[end]) or _ends_row(text[end])):
        value = whole / _EXACT_POWERS[n_decimals]
        return (-value if text[at] == _MINUS else value), end
    if text[at] <= _SPACE:  # `strtod` would go on to the next line.
        return 0.0, -1
    address = np.intp(text.ctypes.data)
    value = _strtod(address + at, np.intp(scratch.ctypes.data))
    end = scratch[0] - address
    return value, (end if end > at and (_is_blank(text[end]) or _ends_row(text[end])) else -1)


@inlined
def _past_query_id(text: Array, at: int) -> int:
    if text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON:
        end = _digits(text, at + 4, 0)[1]
        if _is_blank(text[end]) or _ends_row(text[end]):
            return _past_blanks(text, end)
    return at


@inlined
def _scan_pairs(
    text: Array, at: int, least: int, count: int, indices: Array, values: Floats, scratch: Array
) -> tuple[int, int, int]:
    """Append one row's pairs to the `count` so far. Gives the new count, an error and a place."""
    previous = -1
    while not _ends_row(text[at]):
        first = at + (text[at] == _PLUS)
        index, colon = _digits(text, first, 0)
        if colon == first or text[colon] != _COLON:
            return count, _NOT_PAIR, at
        if index > LARGEST_INDEX or colon - first >= len(_EXACT_POWERS):
            return count, _TOO_LARGE, at
        value, end = _number(text, _past_blanks(text, colon + 1), scratch)
        if end < 0:
            return count, _NOT_PAIR, at
        if index < least:
            return count, _ZERO_INDEX, at
        if index <= previous:
            return count, _NOT_ASCENDING, at
        if not abs(value) < np.inf:
            return count, _NOT_FINITE, at
        indices[count], values[count], previous = index, value, index
        count, at = count + 1, _past_blanks(text, end)
    return count, _OK, at


@allocation_free
def _scan(
    text: Array,
    at: int,
    least_index: int,
    finite_leading: bool,
    leading: Floats,
    starts: Indices,
    indices: Array,
    values: Floats,
    scratch: Indices,
) -> tuple[int, int, int]:
    """Fill the arrays from text that ends in a newline. Gives the rows, an error and its place."""
    row = 0
    while at < len(text):
        at = _past_blanks(text, at)
        if not _ends_row(text[at]):
            for column in range(leading.shape[1]):
                value, end = _number(text, at, scratch)
                if end < 0:
                    return row, _NOT_NUMBER, at
                if finite_leading and not abs(value) < np.inf:
                    return row, _NOT_FINITE, at
                leading[row, column], at = value, _past_blanks(text, end)
            at = _past_query_id(text, at)
            count, error, at = _scan_pairs(
                text, at, least_index, starts[row], indices, values, scratch
            )
            if error != _OK:
                return row, error, at
            row += 1
            starts[row] = count
        while text[at] != _LF and text[at] != _CR:
            at += 1
        at += 1
    return row, _OK, at
