"""Data in LIBSVM's format: `label index:value ...`, one row a line."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.io.libsvm.rows import Rows, count_lines, parse_rows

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
