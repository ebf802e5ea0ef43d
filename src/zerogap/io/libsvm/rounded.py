"""Rows with their values in C's `%g`, which is where svm-scale spends its time."""

from collections.abc import Iterable

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.io.libsvm.rows import Rows, format_rows
from zerogap.runtime.compiling import allocation_free, inlined
from zerogap.runtime.simd import fused

_LEAST_SIGNIFICAND = 100_000  # Six digits.
# Between these, an exact power of ten brings six digits before the point, and `%g` has no e+.
_LEAST, _MOST = 1e-16, 999_999.0
_POWERS = np.array([float(10**power) for power in range(23)])
_MOST_LEADING_ZEROS = 4
_LONGEST_PAIR = len("2147483647:-0.000123456 ")
_SPACE, _MINUS, _POINT, _ZERO, _COLON, _E = b" -.0:e"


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
