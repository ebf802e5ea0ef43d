"""Data in LIBSVM's format: `label index:value ...`, one row a line.

svm-scale's linear map of each feature's range onto fixed limits, and its range file.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.formats.libsvm.rows import LARGEST_INDEX, Rows, count_lines, parse_rows

# So few empty columns cost nothing, however small the file.
_ALWAYS_KEPT = 1000
_BYTES_PER_BATCH = 1 << 25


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
        raise _no_rows(source)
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
        raise _no_rows(source)


def _no_rows(source: str) -> InputError:
    return InputError(f"{source} has no rows.")


def _as_data(rows: Rows) -> LibsvmData:
    X, features = to_matrix(rows)
    return LibsvmData(X, rows.leading[:, 0], features)


def to_matrix(rows: Rows) -> tuple[Matrix, Indices]:
    """The pairs as a sparse matrix, and the feature that each of its columns holds."""
    first, last = int(rows.indices.min(initial=1)), int(rows.indices.max(initial=1))
    if last <= max(len(rows.indices), _ALWAYS_KEPT):
        features, columns = np.arange(first, last + 1), rows.indices - first
    else:
        features, columns = np.unique(rows.indices, return_inverse=True)
    return _sparse(rows.values, columns, rows.starts, len(features)), features.astype(np.intp)


def to_rows(leading: Floats, X: Matrix, features: Indices) -> Rows:
    """The reverse of `to_matrix`, for dense or sparse X."""
    sparse = csr_array(X)
    return Rows(leading, sparse.indptr, features[sparse.indices], sparse.data.astype(np.float64))


def select_features(X: Matrix, features: Indices, wanted: Indices) -> Matrix:
    """X with a column for each of the rising `wanted`; of zeros where it has none."""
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


_ENTRIES_PER_BATCH = 1 << 18
_LAYOUT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:y(\s[^x]*\s))?x\s+([^\r\n]*)")


class Span(NamedTuple):
    """Two numbers, or an array of each."""

    low: Any
    high: Any

    def at(self, places: Any) -> "Span":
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
    """Features that it does not list are dropped."""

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

    def apply(self, data: LibsvmData) -> Iterator[Rows]:
        """The scaled rows, some at a time: they may be far denser than the data."""
        X, y = select_features(data.X, data.features, self.features), data.y
        if self.label_span and self.label_limits:
            y = rescale(y, self.label_span, self.label_limits)
        filled = rescale(np.zeros(len(self.features)), self.spans, self.limits) != 0
        step = 1 + _ENTRIES_PER_BATCH // (1 + filled.sum() + X.nnz // len(y))
        for first in range(0, len(y), step):
            batch = slice(first, first + step)
            yield to_rows(y[batch, None], self._scaled(X[batch], filled), self.features)

    def _scaled(self, X: Matrix, filled: Any) -> Matrix:
        """The `filled` columns are those whose zeros do not stay zero."""
        columns = np.flatnonzero(filled)
        dense = rescale(X[:, columns].toarray(), self.spans.at(columns), self.limits)
        stored = np.where(
            filled[X.indices], 0, rescale(X.data, self.spans.at(X.indices), self.limits)
        )
        spread = select_features(dense, columns, np.arange(len(filled)))
        return csr_array(spread) + csr_array((stored, X.indices, X.indptr), X.shape)


def format_ranges(ranges: Ranges) -> bytes:
    lines: list[Any] = ["x", ranges.limits, *zip(ranges.features, *ranges.spans, strict=True)]
    if ranges.label_limits:
        lines[:0] = ["y", ranges.label_limits, ranges.label_span]
    words = (line if isinstance(line, str) else map("{:.17g}".format, line) for line in lines)
    return "".join(" ".join(line) + "\n" for line in words).encode()


def parse_ranges(text: bytes, source: str) -> Ranges:
    def fault(cause: str) -> InputError:
        return InputError(f"{source} is not a usable range file: {cause}.")

    def numbers(start: int, end: int, width: int, n_lines: int | None = None) -> Floats:
        rows = parse_rows(text[:end], source, width, start=start)
        if len(rows.values) or n_lines not in (None, len(rows.leading)):
            raise fault("x must be followed by its limits, and y by its limits and its range")
        return rows.leading

    layout = _LAYOUT.match(text)
    if layout is None:
        raise fault("it must begin with a line x, or with y and then x")
    limits = Span(*numbers(*layout.span(2), 2, 1)[0])
    features, low, high = numbers(layout.end(), len(text), 3).T
    if (features % 1).any() or (np.diff(features, prepend=-1, append=LARGEST_INDEX + 1) <= 0).any():
        raise fault("its indices must be whole numbers that rise")
    varies = low != high
    label_limits = label_span = None
    if layout[1] is not None:
        label_limits, label_span = (Span(*line) for line in numbers(*layout.span(1), 2, 2))
    spans = Span(low, high).at(varies)
    return Ranges(features[varies].astype(np.intp), spans, limits, label_span, label_limits)
