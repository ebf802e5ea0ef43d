"""Xv and Xᵀv in float64, whatever X's storage, so that solvers need no sparse twins.

Each can subtract a `shift` from every row on the way, which keeps large offsets from swamping the
arithmetic. A shifted sparse column becomes full, so take shifts from `typical_shift`. Threads are
left to `Dataset.reduce`.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.validation import is_sparse
from zerogap.runtime.jit import compiled

_ENTRIES_PER_CHUNK = 1 << 16  # Half a megabyte, which a second-level cache holds.
_FEW_ENTRIES = 4096  # Shifting so few costs less than asking whether it is needed.
_SAMPLED_ROWS = 64  # A shift need only be near the mean.
_FULL = 0.9  # An emptier column's mean is at most three times its spread, which does no harm.

# The first entry, the steps from row to row and from column to column, and the number of columns.
Strided: TypeAlias = tuple[Array, int, int, int]


def strided(matrix: Array) -> Strided:
    """One compiled signature for each precision, whatever the order and the write flag."""
    row_step, column_step = matrix.strides
    if row_step < 0 or column_step < 0 or not matrix.flags.aligned:
        return strided(np.array(matrix, order="C"))
    size, first = matrix.itemsize, matrix[0, :1]
    first.setflags(write=False)
    return first, row_step // size, column_step // size, matrix.shape[1]


def compressed(matrix: Matrix) -> tuple[Array, Array, Array]:
    """A sparse matrix's values, their columns, and where each row starts."""
    return frozen(matrix.data), frozen(matrix.indices), frozen(matrix.indptr)


def frozen(vector: Array) -> Array:
    """A contiguous read-only view, so that read-only input needs no signature of its own."""
    view = np.ascontiguousarray(vector).view()
    view.setflags(write=False)
    return view


UNWEIGHTED = frozen(np.empty(0))  # How compiled code is told that every weight is one.


def spans(n_rows: int, width: int, least: int = 1) -> Iterator[slice]:
    """Runs of rows that fit in cache, of at least `least` rows each."""
    step = max(least, _ENTRIES_PER_CHUNK // max(width, 1))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X  # type: ignore[no-any-return]


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """The rows of all the parts, which are vectors or matrices."""
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts)
    from scipy.sparse import csr_array, vstack

    return vstack(list(map(csr_array, parts)), format="csr")


def shifted(X: Matrix, shift: Floats | None) -> Matrix:
    """X - shift in float64: a copy, unless there is nothing to do."""
    if shift is None or not shift.any():
        return X.astype(np.float64, copy=False)
    if not is_sparse(X):
        return X - shift
    rows = type(X)
    if X.format == "csr" and X.has_canonical_format:
        offsets = shift[X.indices]
        if np.count_nonzero(offsets) == X.shape[0] * np.count_nonzero(shift):  # No entry is added.
            return rows((X.data - offsets, X.indices.copy(), X.indptr.copy()), X.shape)
    moved = X - rows(np.ones((X.shape[0], 1))) @ rows(shift[None])
    moved.sort_indices()
    return moved


def _shifted_chunks(X: Matrix, shift: Floats | None) -> Iterator[tuple[slice, Matrix]]:
    if is_sparse(X) or not len(X) or (X.dtype == np.float64 and (shift is None or not shift.any())):
        yield slice(None), shifted(X, shift)
    else:
        yield from ((span, shifted(X[span], shift)) for span in spans(*X.shape))


def times(X: Matrix, v: Floats, shift: Floats | None = None) -> Floats:
    """(X - shift)·v, for a vector or a matrix v."""
    if isinstance(X, np.ndarray) and X.size <= _FEW_ENTRIES:
        return (X if shift is None else X - shift) @ v
    parts = [rows @ v for _, rows in _shifted_chunks(X, shift)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def transposed_times(X: Matrix, v: Floats, shift: Floats | None = None) -> Floats:
    """(X - shift)ᵀ·v, for a vector or a matrix v."""
    return sum(rows.T @ v[span] for span, rows in _shifted_chunks(X, shift))  # type: ignore[return-value]


def typical_shift(X: Matrix, weights: Floats | None = None, extra: Floats | None = None) -> Floats:
    """Roughly the mean of each column of [X, extra], or zero where its spread is larger.

    So mostly empty columns stay sparse. A constant column gets exactly its value.
    """
    picked: slice | Array = slice(None, None, 1 + X.shape[0] // _SAMPLED_ROWS)
    if weights is not None:
        counted = np.flatnonzero(weights)
        picked = np.append(weights.argmax(), counted[:: 1 + len(counted) // _SAMPLED_ROWS])
    rows, shares = X[picked], UNWEIGHTED if weights is None else frozen(weights[picked])
    if not is_sparse(X):
        return _shift_of([rows] if extra is None else [rows, extra[picked]], shares)
    shares = shares if len(shares) else frozen(np.ones(rows.shape[0]))
    fullness = np.bincount(rows.indices, shares.repeat(np.diff(rows.indptr)), X.shape[1])
    more = np.empty((len(shares), 0)) if extra is None else extra[picked]
    full = np.append(fullness >= _FULL * shares.sum(), np.ones(more.shape[1], bool))
    shift = np.zeros(len(full))
    shift[full] = _shift_of([dense(rows[:, full[: X.shape[1]]]), more], shares)
    return shift


def _shift_of(parts: list[Array], weights: Floats) -> Floats:
    sample = np.ascontiguousarray(np.concatenate(parts, axis=1), np.float64)
    shift = np.zeros(sample.shape[1])
    _dominant_means(sample, weights, shift)
    return shift


@compiled
def _dominant_means(sample: Floats, weights: Floats, shift: Floats) -> None:
    """Set `shift` to each column's mean, where that is at least its standard deviation."""
    for column in range(sample.shape[1]):
        first, total, linear, square = sample[0, column], 0.0, 0.0, 0.0
        for row in range(sample.shape[0]):
            weight, gap = weights[row] if len(weights) else 1.0, sample[row, column] - first
            total += weight
            linear += weight * gap
            square += weight * gap * gap
        mean = first + linear / total
        if mean * mean >= square / total - (linear / total) ** 2:
            shift[column] = mean
