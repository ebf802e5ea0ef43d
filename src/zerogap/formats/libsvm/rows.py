"""The line that all of LIBSVM's files share: a few plain numbers, then `index:value` pairs.

Numbers are C's `strtod`. Blank lines, `# comments`, `qid:` and every kind of line end are allowed.

Rows with their values in C's `%g`, which is where svm-scale spends its time.
"""

import codecs
import locale
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from zerogap.arrays import Array, Floats, Indices
from zerogap.errors import InputError
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import fused

LARGEST_INDEX = 2**31 - 1  # The originals keep indices and labels in a C int.

# Whole numbers and powers of ten up to these are exact, so one division rounds correctly.
_EXACT_WHOLE = 2**53
_EXACT_POWERS = np.array([float(10**power) for power in range(19)])
_ENTRIES_PER_BATCH = 1 << 16

_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON = b"\t\n\r #+-.09:"
_Q, _I, _D = b"qid"
_FINE, _NOT_NUMBER, _NOT_PAIR, _NOT_FINITE, _NOT_RISING, _TOO_LARGE, _ZERO_INDEX = range(7)
_FAULTS = {
    _NOT_NUMBER: "a number must stand here, not {}",
    _NOT_PAIR: "{} is not of the form index:value",
    _NOT_FINITE: "{} is not a finite number",
    _NOT_RISING: "the index of {} must be larger than the one before it",
    _TOO_LARGE: f"the index of {{}} is above the limit of {LARGEST_INDEX}",
    _ZERO_INDEX: "LIBLINEAR's indices start at 1, unlike that of {}",
}

_strtod = types.ExternalFunction("strtod", types.float64(types.intp, types.intp))


class Rows(NamedTuple):
    leading: Floats  # (rows, plain numbers in each)
    starts: Indices  # Row i's pairs are starts[i]:starts[i + 1].
    indices: Array
    values: Floats


def parse_rows(
    text: bytes,
    source: str,
    n_leading: int = 1,
    *,
    start: int = 0,
    first_line: int = 1,
    least_index: int = 0,
    finite_leading: bool = True,
) -> Rows:
    """The rows from byte `start` on. Messages say that `text` is at `first_line` of `source`."""
    if start == 0 and text.startswith(codecs.BOM_UTF8):
        start = len(codecs.BOM_UTF8)
    buffer = np.frombuffer(_for_strtod(text if text.endswith(b"\n") else text + b"\n"), np.uint8)
    n_lines, n_pairs = _count(buffer)
    n_lines = min(n_lines, 1 + len(buffer) // max(1, n_leading))
    leading, starts = np.empty((n_lines, n_leading)), np.zeros(n_lines + 1, np.intp)
    indices, values, scratch = np.empty(n_pairs, np.int32), np.empty(n_pairs), np.empty(1, np.intp)
    n_rows, fault, at = _scan(
        buffer, start, least_index, finite_leading, leading, starts, indices, values, scratch
    )
    if fault != _FINE:
        line = first_line + count_lines(text[:at])
        raise InputError(
            f"Wrong input format at line {line} of {source}: {_cause(text, at, fault)}."
        )
    n_pairs = starts[n_rows]
    return Rows(leading[:n_rows], starts[: n_rows + 1], indices[:n_pairs], values[:n_pairs])


def count_lines(text: bytes) -> int:
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + lone_returns


def _cause(text: bytes, at: int, fault: int) -> str:
    if b"\0" in text[:80]:
        return "this is not plain text; unpack the file, or save it as UTF-8"
    word = re.split(rb"[ \t\r\n]", text[at : at + 40])[0]
    return _FAULTS[fault].format(repr(word.decode(errors="replace")) if word else "the line's end")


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
    """Append one row's pairs to the `count` so far. Gives the new count, a fault and a place."""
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
            return count, _NOT_RISING, at
        if not abs(value) < np.inf:
            return count, _NOT_FINITE, at
        indices[count], values[count], previous = index, value, index
        count, at = count + 1, _past_blanks(text, end)
    return count, _FINE, at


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
    """Fill the arrays from text that ends in a newline. Gives the rows, a fault and its place."""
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
            count, fault, at = _scan_pairs(
                text, at, least_index, starts[row], indices, values, scratch
            )
            if fault != _FINE:
                return row, fault, at
            row += 1
            starts[row] = count
        while text[at] != _LF and text[at] != _CR:
            at += 1
        at += 1
    return row, _FINE, at


def exactly(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value)).removesuffix(".0")


def format_rows(rows: Rows, spell: Callable[[float], str] = exactly) -> Iterator[bytes]:
    """The lines of `rows`, some at a time, with a space after every word as in the originals."""
    weight = rows.starts + np.arange(len(rows.starts)) * rows.leading.shape[1]
    cuts = np.searchsorted(weight, np.arange(0, weight[-1], _ENTRIES_PER_BATCH))
    line = "%.17g " * rows.leading.shape[1]
    for first, last in zip(cuts, [*cuts[1:], len(rows.leading)], strict=False):
        starts = rows.starts[first : last + 1]
        pairs = slice(starts[0], starts[-1])
        words = np.empty((starts[-1] - starts[0], 2), object)
        words[:, 0] = _spelt(rows.indices[pairs], "{}:".format)
        words[:, 1] = _spelt(rows.values[pairs], lambda value: spell(value) + " ")
        flat, edges = words.ravel().tolist(), (2 * (starts - starts[0])).tolist()
        yield "".join(
            f"{line % tuple(numbers)}{''.join(flat[edges[row] : edges[row + 1]])}\n"
            for row, numbers in enumerate(rows.leading[first:last].tolist())
        ).encode()


def _spelt(numbers: Array, spell: Callable[[Any], str]) -> Array:
    """Real data repeat their values, so each is spelt only once."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([spell(number) for number in distinct.tolist()], object)[places]


_LEAST_SIGNIFICAND = 100_000  # Six digits.
# Between these, an exact power of ten brings six digits before the point, and `%g` has no e+.
_LEAST, _MOST = 1e-16, 999_999.0
_POWERS = np.array([float(10**power) for power in range(23)])
_MOST_LEADING_ZEROS = 4
_LONGEST_PAIR = len("2147483647:-0.000123456 ")
_E = ord("e")


def format_rounded(rows: Rows) -> Iterable[bytes]:
    """The lines of `rows`, which have one leading number and no zeros."""
    sizes = np.abs(rows.values)
    if not ((sizes >= _LEAST) & (sizes <= _MOST)).all():
        return format_rows(rows, "{:g}".format)
    buffer = np.empty(_LONGEST_PAIR * len(sizes), np.uint8)
    ends = np.zeros(len(sizes) + 1, np.intp)
    _write_pairs(rows.indices.astype(np.intp), rows.values, buffer, ends)
    text, edges = buffer[: ends[-1]].tobytes(), ends[rows.starts].tolist()
    lines = zip(rows.leading[:, 0].tolist(), edges, edges[1:], strict=False)
    return [b"".join([b"%.17g %s\n" % (label, text[start:end]) for label, start, end in lines])]


@inlined
def _significand(size: float) -> tuple[int, int]:
    """`size`, correctly rounded, as digits / 10^decimals, with no needless zero at the end."""
    decimals = 0
    while size * _POWERS[decimals] < _LEAST_SIGNIFICAND:
        decimals += 1
    product = size * _POWERS[decimals]
    digits = int(product)
    # Only at exactly a half can the product's own rounding error matter.
    excess = product - digits - 0.5 or fused(size, _POWERS[decimals], -product)
    digits += excess > 0 or (excess == 0 and digits % 2 == 1)
    while decimals > 0 and digits % 10 == 0:
        digits, decimals = digits // 10, decimals - 1
    return digits, decimals


@inlined
def _length(whole: int) -> int:
    length = 1
    while whole >= _POWERS[length]:
        length += 1
    return length


@inlined
def _write(text: Array, at: int, digits: int, decimals: int) -> int:
    """Write digits / 10^decimals at `at`, and give its end."""
    end = at + max(_length(digits), decimals + 1) + (decimals > 0)
    for place in range(end - 1, at - 1, -1):
        if decimals > 0 and place == end - 1 - decimals:
            text[place] = _POINT
        else:
            text[place], digits = _ZERO + digits % 10, digits // 10
    return end


@allocation_free
def _write_pairs(indices: Array, values: Floats, text: Array, ends: Array) -> None:
    for pair in range(len(values)):
        at = _write(text, ends[pair], indices[pair], 0)
        text[at], text[at + 1] = _COLON, _MINUS
        at += 1 + (values[pair] < 0)
        digits, decimals = _significand(abs(values[pair]))
        shift = decimals + 1 - _length(digits)
        if shift <= _MOST_LEADING_ZEROS:
            at = _write(text, at, digits, decimals)
        else:
            at = _write(text, at, digits, decimals - shift)
            text[at], text[at + 1], text[at + 2] = _E, _MINUS, _ZERO
            at = _write(text, at + 2 + (shift < 10), shift, 0)
        text[at] = _SPACE
        ends[pair + 1] = at + 1
