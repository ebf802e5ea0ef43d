"""Data files in LIBSVM's format: `label index:value ...`, one row a line.

The bodies of model files and range files have the same lines, with several plain numbers in front.
Blank lines, `# comments`, `qid:` and every kind of line end are allowed.

Numbers are spelt as for C's `strtod`, which is not called: its decimal point follows the locale,
and Windows' own refuses `nan`. Short decimals take the fast path of Clinger (1990), "How to read
floating point numbers accurately", and the others are scaled in double-double arithmetic. The rare
word that this leaves in doubt is deferred to Python's `float`.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import fused

LARGEST_INDEX = 2**31 - 1  # The originals keep indices and labels in a C int.

# Whole numbers and powers of ten up to these are exact, so one division rounds correctly.
_EXACT_WHOLE = 2**53
_EXACT_POWERS = np.array([float(10**power) for power in range(19)])
_LARGEST_POWER = 270  # Within it, no part of a double-double product underflows or overflows.
_PRODUCT_ERROR = 2.0**-90  # A generous bound on that product's relative error.
_NAN_BITS = 0x7FF8 << 48  # A deferred word is a NaN, with the word's place in its other bits.
_ALWAYS_KEPT = 1000  # So few empty columns cost nothing, however small the file.
# These bound the memory of reading and of writing.
_BYTES_PER_BATCH, _ENTRIES_PER_BATCH = 1 << 25, 1 << 16

_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON = b"\t\n\r #+-.09:"
_Q, _I, _D, _E, _CAPITAL_E = b"qideE"
_OK, _NOT_NUMBER, _NOT_PAIR, _NOT_FINITE, _NOT_ASCENDING, _TOO_LARGE, _ZERO_INDEX = range(7)
_ERRORS = {
    _NOT_NUMBER: "a number must stand here, not {}",
    _NOT_PAIR: "{} is not of the form index:value",
    _NOT_FINITE: "{} is not a finite number",
    _NOT_ASCENDING: "the index of {} must be larger than the one before it",
    _TOO_LARGE: f"the index of {{}} is above the limit of {LARGEST_INDEX}",
    _ZERO_INDEX: "LIBLINEAR's indices start at 1, unlike that of {}",
}

_WORD = re.compile(
    rb"""(?: (?P<decimal> [-+]? (?: (?:\d+(?:\.\d*)? | \.\d+) (?:e[-+]?\d+)? | inf(?:inity)? ))
           | (?P<hex> [-+]?0x (?:[\da-f]+(?:\.[\da-f]*)? | \.[\da-f]+) (?:p[-+]?\d+)? )
           | [-+]?nan (?:\(\w*\))?
         ) [ \t\r\n#]""",
    re.IGNORECASE | re.VERBOSE,
)
_INDEX = re.compile(rb"[+\d]+:[ \t]*")


def _power_of_ten(exponent: int) -> tuple[float, float]:
    """The nearest float, and what it lacks."""
    numerator, denominator = (10**exponent, 1) if exponent >= 0 else (1, 10**-exponent)
    above, below = (nearest := numerator / denominator).as_integer_ratio()
    return nearest, (numerator * below - above * denominator) / (denominator * below)


_POWERS = np.array([_power_of_ten(power) for power in range(-_LARGEST_POWER, _LARGEST_POWER + 1)])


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
    text = text if text.endswith(b"\n") else text + b"\n"
    buffer = np.frombuffer(text, np.uint8)
    n_lines, n_pairs = _count(buffer)
    n_lines = min(n_lines, 1 + len(buffer) // max(1, n_leading))
    leading, starts = np.zeros((n_lines, n_leading)), np.zeros(n_lines + 1, np.intp)
    indices, values = np.empty(n_pairs, np.int32), np.empty(n_pairs)
    n_rows, n_pairs, error, at = _scan(buffer, start, least_index, leading, starts, indices, values)
    faults = [
        *_read_deferred(text, leading[: n_rows + 1].reshape(-1), finite_leading, are_pairs=False),
        *_read_deferred(text, values[:n_pairs], must_be_finite=True, are_pairs=True),
        *([] if error == _OK else [(at, error)]),
    ]
    if faults:
        at, error = min(faults)
        line = first_line + count_lines(text[:at])
        raise InputError(
            f"Wrong input format at line {line} of {source}: {_cause(text, at, error)}."
        )
    return ParsedLines(leading[:n_rows], starts[: n_rows + 1], indices[:n_pairs], values[:n_pairs])


def _read_deferred(
    text: bytes, numbers: Floats, must_be_finite: bool, are_pairs: bool
) -> list[tuple[int, int]]:
    """Put each deferred word's value in its place. Gives the first fault and its place, if any."""
    if len(slots := np.isnan(numbers).nonzero()[0]) == 0:
        return []
    found = []
    for at in (numbers[slots].view(np.int64) - _NAN_BITS).tolist():
        index = _INDEX.match(text, at) if are_pairs else None
        if not (word := _WORD.match(text, index.end() if index else at)):
            return [(at, _NOT_PAIR if are_pairs else _NOT_NUMBER)]
        try:
            value = (
                float.fromhex(word["hex"].decode())
                if word["hex"]
                else float(word["decimal"] or "nan")
            )
        except OverflowError:
            value = np.inf
        if must_be_finite and not abs(value) < np.inf:
            return [(at, _NOT_FINITE)]
        found.append(value)
    numbers[slots] = found
    return []


def count_lines(text: bytes) -> int:
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + lone_returns


def _cause(text: bytes, at: int, error: int) -> str:
    if b"\0" in text[:80]:
        return "this is not plain text; unpack the file, or save it as UTF-8"
    word = re.split(rb"[ \t\r\n]", text[at : at + 40])[0]
    return _ERRORS[error].format(repr(word.decode(errors="replace")) if word else "the line's end")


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
def _ends_word(byte: int) -> bool:
    return _is_blank(byte) | _ends_row(byte)


@inlined
def _number(text: Array, at: int, place: int) -> tuple[float, int]:
    """The word at `at` as a number, or else deferred as the one at `place`; and where it ends."""
    first = at + ((text[at] == _MINUS) | (text[at] == _PLUS))
    whole, end = _digits(text, first, 0)
    n_digits, n_decimals = end - first, 0
    if text[end] == _POINT:
        point = end
        whole, end = _digits(text, point + 1, whole)
        n_decimals = end - point - 1
    n_digits += n_decimals
    if 0 < n_digits < len(_EXACT_POWERS) and whole <= _EXACT_WHOLE and _ends_word(text[end]):
        value = whole / _EXACT_POWERS[n_decimals]
        return (-value if text[at] == _MINUS else value), end
    fraction, power = 0.0, -n_decimals
    if n_digits >= len(_EXACT_POWERS):
        whole, fraction, n_dropped = _significant_digits(text, first, end)
        power += n_dropped
    exponent, end = _exponent(text, end)
    value = _scaled(whole, fraction, power + exponent)
    if n_digits > 0 and _ends_word(text[end]) and not np.isnan(value):
        return (-value if text[at] == _MINUS else value), end
    while not _ends_word(text[end]):
        end += 1
    return np.int64(_NAN_BITS + place).view(np.float64), end


@inlined
def _significant_digits(text: Array, first: int, end: int) -> tuple[int, float, int]:
    """The first 18 as a whole number, the others as a fraction, and how many others there are."""
    whole, fraction, unit, n_dropped = 0, 0.0, 0.1, 0
    for at in range(first, end):
        if text[at] == _POINT:
            continue
        if whole < 10**17:
            whole = 10 * whole + (text[at] - _ZERO)
        else:
            fraction += unit * (text[at] - _ZERO)
            unit, n_dropped = 0.1 * unit, n_dropped + 1
    return whole, fraction, n_dropped


@inlined
def _exponent(text: Array, at: int) -> tuple[int, int]:
    """That of up to four digits at `at`, if there is one, and where it ends."""
    if text[at] == _E or text[at] == _CAPITAL_E:
        first = at + 1 + ((text[at + 1] == _MINUS) | (text[at + 1] == _PLUS))
        size, end = _digits(text, first, 0)
        if 0 < end - first <= 4:
            return (-size if text[at + 1] == _MINUS else size), end
    return 0, at


@inlined
def _scaled(whole: int, fraction: float, power: int) -> float:
    """(whole + fraction)·10^power, correctly rounded, or NaN where that is not certain."""
    if abs(power) > _LARGEST_POWER:
        return np.nan
    high = float(whole)
    low = (whole - int(high)) + fraction
    scale, scale_low = _POWERS[_LARGEST_POWER + power, 0], _POWERS[_LARGEST_POWER + power, 1]
    product = high * scale
    rest: float = fused(high, scale, -product) + (high * scale_low + low * scale)
    error = _PRODUCT_ERROR * product
    value: float = product + (rest - error)
    return value if value == product + (rest + error) else np.nan


@inlined
def _past_query_id(text: Array, at: int) -> int:
    if text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON:
        end = _digits(text, at + 4, 0)[1]
        if _ends_word(text[end]):
            return _past_blanks(text, end)
    return at


@inlined
def _scan_pairs(
    text: Array, at: int, least: int, count: int, indices: Array, values: Floats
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
        value, end = _number(text, _past_blanks(text, colon + 1), at)
        if index < least:
            return count, _ZERO_INDEX, at
        if index <= previous:
            return count, _NOT_ASCENDING, at
        indices[count], values[count], previous = index, value, index
        count, at = count + 1, _past_blanks(text, end)
    return count, _OK, at


@allocation_free
def _scan(
    text: Array,
    at: int,
    least_index: int,
    leading: Floats,
    starts: Indices,
    indices: Array,
    values: Floats,
) -> tuple[int, int, int, int]:
    """Fill the arrays from text that ends in a newline. Gives rows, pairs, an error and a place."""
    row = count = 0
    while at < len(text):
        at = _past_blanks(text, at)
        if not _ends_row(text[at]):
            for column in range(leading.shape[1]):
                if _ends_row(text[at]):
                    return row, count, _NOT_NUMBER, at
                leading[row, column], end = _number(text, at, at)
                at = _past_blanks(text, end)
            at = _past_query_id(text, at)
            count, error, at = _scan_pairs(text, at, least_index, count, indices, values)
            if error != _OK:
                return row, count, error, at
            row += 1
            starts[row] = count
        while text[at] != _LF and text[at] != _CR:
            at += 1
        at += 1
    return row, count, _OK, at
