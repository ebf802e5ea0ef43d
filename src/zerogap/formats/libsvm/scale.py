"""What svm-scale does: map each feature's range linearly onto fixed limits, keep the ranges in a
file, and write the scaled values in C's `%g`, which is where the original spends its time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.formats.libsvm.data import (
    LARGEST_INDEX,
    LibsvmData,
    ParsedLines,
    format_rows,
    parse_rows,
    select_features,
    to_rows,
)
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import fused

_ENTRIES_PER_BATCH = 1 << 18  # Bounds the memory of the scaled rows.
_RANGE_FILE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:y(\s[^x]*\s))?x\s+([^\r\n]*)")

_LEAST_SIGNIFICAND = 100_000  # Six digits.
# Between these, an exact power of ten brings six digits before the point, and `%g` has no e+.
_LEAST, _MOST = 1e-16, 999_999.0
_POWERS = np.array([float(10**power) for power in range(23)])
_MOST_LEADING_ZEROS = 4  # With more, `%g` writes an exponent.
_LONGEST_PAIR = len("2147483647:-0.000123456 ")
_SPACE, _MINUS, _POINT, _ZERO, _COLON, _E = b" -.0:e"


class Span(NamedTuple):
    """An interval, or an array of them."""

    low: Any
    high: Any

    def at(self, places: Array) -> "Span":
        return Span(self.low[places], self.high[places])


def rescale(values: Floats, span: Span, limits: Span) -> Floats:
    """In svm-scale's order of operations, on which the last digit depends."""
    (least, most), (lower, upper) = span, limits
    with np.errstate(all="ignore"):
        scaled: Floats = lower + (upper - lower) * (values - least) / (most - least)
    scaled[values == most] = upper
    scaled[values == least] = lower
    if not np.isfinite(scaled).all():
        value = values[~np.isfinite(scaled)][0]
        raise InputError(f"Scaling the value {value:g} overflows: its range is too wide, or empty.")
    return scaled


@dataclass(frozen=True, eq=False)
class Ranges:
    """The contents of a range file. Features that it does not list are dropped."""

    features: Indices
    spans: Span
    limits: Span
    label_span: Span | None = None
    label_limits: Span | None = None

    @classmethod
    def of(cls, data: LibsvmData, limits: Span, label_limits: Span | None = None) -> "Ranges":
        """The ranges of the features that vary. An absent entry counts as zero."""
        columns = data.X.tocsc()
        spans = Span(columns.min(0).toarray() + 0.0, columns.max(0).toarray() + 0.0)
        varies = spans.low != spans.high
        label_span = label_limits and Span(data.y.min(), data.y.max())
        return cls(data.features[varies], spans.at(varies), limits, label_span, label_limits)

    def apply(self, data: LibsvmData) -> Iterator[ParsedLines]:
        """The scaled rows, some at a time: they may be far denser than the data."""
        X, y = select_features(data.X, data.features, self.features), data.y
        if self.label_span and self.label_limits:
            y = rescale(y, self.label_span, self.label_limits)
        filled = rescale(np.zeros(len(self.features)), self.spans, self.limits) != 0
        step = 1 + _ENTRIES_PER_BATCH // (1 + filled.sum() + X.nnz // len(y))
        for first in range(0, len(y), step):
            batch = slice(first, first + step)
            yield to_rows(y[batch, None], self._scaled(X[batch], filled), self.features)

    def _scaled(self, X: Matrix, filled: Array) -> Matrix:
        """The `filled` columns are those whose zeros do not stay zero."""
        columns = np.flatnonzero(filled)
        dense = rescale(X[:, columns].toarray(), self.spans.at(columns), self.limits)
        stored = np.where(
            filled[X.indices], 0, rescale(X.data, self.spans.at(X.indices), self.limits)
        )
        widened = select_features(dense, columns, np.arange(len(filled)))
        return csr_array(widened) + csr_array((stored, X.indices, X.indptr), X.shape)


def format_ranges(ranges: Ranges) -> bytes:
    def line(numbers: Iterable[float]) -> str:
        return " ".join(f"{number:.17g}" for number in numbers) + "\n"

    text = ""
    if ranges.label_limits and ranges.label_span:
        text = "y\n" + line(ranges.label_limits) + line(ranges.label_span)
    features = zip(ranges.features, *ranges.spans, strict=True)
    return (text + "x\n" + line(ranges.limits) + "".join(map(line, features))).encode()


def parse_ranges(text: bytes, source: str) -> Ranges:
    def error(cause: str) -> InputError:
        return InputError(f"{source} is not a usable range file: {cause}.")

    def numbers(start: int, end: int, width: int, n_lines: int | None = None) -> Floats:
        rows = parse_rows(text[:end], source, width, start=start)
        if len(rows.values) or n_lines not in (None, len(rows.leading)):
            raise error("x must be followed by its limits, and y by its limits and its range")
        return rows.leading

    layout = _RANGE_FILE.match(text)
    if layout is None:
        raise error("it must begin with a line x, or with y and then x")
    limits = Span(*numbers(*layout.span(2), 2, 1)[0])
    features, low, high = numbers(layout.end(), len(text), 3).T
    if (features % 1).any() or (np.diff(features, prepend=-1, append=LARGEST_INDEX + 1) <= 0).any():
        raise error("its indices must be whole numbers that rise")
    varies = low != high
    label_limits = label_span = None
    if layout[1] is not None:
        label_limits, label_span = (Span(*line) for line in numbers(*layout.span(1), 2, 2))
    spans = Span(low, high).at(varies)
    return Ranges(features[varies].astype(np.intp), spans, limits, label_span, label_limits)


def format_rounded(rows: ParsedLines) -> Iterable[bytes]:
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
