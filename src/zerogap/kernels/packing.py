"""Rows in the form that the compiled tiles read: shifted, contiguous and of one precision."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense, frozen
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.specs import Base
from zerogap.runtime.jit import fastmath
from zerogap.runtime.threads import parallel_map, shares

# The dense tile is about four times as fast per multiplication as the sparse one.
_DENSE_SHARE = 0.25
_ALWAYS_DENSE = 50_000  # Entries.
_SAMPLED_ROWS = 63
_ENTRIES_PER_THREAD = 500_000
_NO_STARTS = np.empty(0, np.intp)
_NO_COLUMNS = np.empty(0, np.int32)


class Points(NamedTuple):
    """Dense rows one after another, or compressed sparse rows when `starts` is not empty."""

    values: Array
    starts: Indices
    columns: Array
    width: int
    norms: Array  # Squared lengths; for sparse rows and a base of power 1, sums of magnitudes.


@dataclass(frozen=True, eq=False)
class RowLayout:
    """The origin and storage that two sets of points must share to meet in a kernel.

    Kernels of distances do not mind the origin, and one amid the data spares their digits.
    """

    origin: Floats  # For sparse storage, only over `shifted`.
    base: Base
    kept: Indices | None = None  # Sparse storage: the columns in use, which alone are numbered.
    shifted: Indices | None = None

    @classmethod
    def around(cls, X: Matrix, base: Base, must_be_dense: bool) -> "RowLayout":
        centred = base.is_shift_invariant
        n_rows, width = X.shape
        if (
            is_sparse(X)
            and not must_be_dense
            and n_rows * width > max(_ALWAYS_DENSE, X.nnz / _DENSE_SHARE)
        ):
            kept, counts = _column_counts(X)
            # Shifting a column that is mostly filled at most doubles its entries.
            shifted = kept[counts > n_rows / 2] if centred else kept[:0]
            return cls(middle(_columns(X, shifted)), base, kept, shifted)
        return cls(middle(X) if centred else np.zeros(width), base)

    def points(
        self, X: Matrix, dtype: DTypeLike, rows: Indices | None = None, threads: int = 1
    ) -> Points:
        """All of X, or else the given rows of it."""
        if rows is None and not self.base.takes_negatives:
            _require_no_negatives(X)
        if is_sparse(X) and rows is not None:
            X, rows = X[rows], None
        if self.kept is not None:
            return self._sparse_points(X if rows is None else X[rows], dtype)
        X = frozen(dense(X))
        rows = np.arange(len(X)) if rows is None else rows
        values, norms = np.empty((len(rows), X.shape[1]), dtype), np.empty(len(rows), dtype)
        parts = shares(len(rows), threads if values.size > _ENTRIES_PER_THREAD else 1)
        parallel_map(
            lambda at: _shift(X, rows[at], self.origin, values[at], norms[at]), parts, threads
        )
        return Points(values.reshape(-1), _NO_STARTS, _NO_COLUMNS, X.shape[1], norms)

    def _sparse_points(self, X: Matrix, dtype: DTypeLike) -> Points:
        from scipy.sparse import csr_array

        assert self.kept is not None and self.shifted is not None
        rows, n_rows = csr_array(X, dtype=np.float64), X.shape[0]
        if len(self.shifted):
            starts = np.arange(n_rows + 1) * len(self.shifted)
            entries = np.tile(self.origin, n_rows), np.tile(self.shifted, n_rows), starts
            rows = rows - csr_array(entries, shape=rows.shape)
        # A column outside the layout adds to a row's length, but never to a product.
        owners = np.repeat(np.arange(n_rows), np.diff(rows.indptr))
        norms = np.bincount(owners, np.abs(rows.data) ** self.base.power, n_rows)
        rows = _columns(rows, self.kept)
        return Points(
            rows.data.astype(dtype),
            rows.indptr.astype(np.intp),
            rows.indices.astype(np.int32),
            len(self.kept),
            norms.astype(dtype),
        )


def _require_no_negatives(X: Matrix) -> None:
    if X.size and (least := X.min()) < 0:
        raise InputError(
            "Negative values in data: the chi2 kernel is for counts and shares, but column "
            f"{X.argmin() % X.shape[1]} of X holds {least:g}. Do not centre the features."
        )


@fastmath
def _shift(X: Array, rows: Indices, origin: Floats, values: Array, norms: Array) -> None:
    for i in range(len(rows)):
        row, norm = np.uintp(rows[i]), 0.0
        for k in range(len(origin)):
            values[i, k] = X[row, k] - origin[k]
            norm += np.float64(values[i, k]) ** 2
        norms[i] = norm


def _is_hypersparse(X: Matrix) -> bool:
    """Whether an array with one entry per column would outweigh the sparse matrix itself."""
    return bool(X.shape[1] > max(X.nnz, 1 << 16))


def _column_counts(X: Matrix) -> tuple[Indices, Indices]:
    if _is_hypersparse(X):
        return np.unique(X.indices, return_counts=True)
    counts = np.bincount(X.indices, minlength=X.shape[1])
    return np.flatnonzero(counts), counts[counts > 0]


def _columns(X: Matrix, wanted: Indices) -> Matrix:
    """`X[:, wanted]` for sorted columns, at no cost in the width of X."""
    if len(wanted) == X.shape[1]:
        return X
    if not _is_hypersparse(X):
        return X[:, wanted]
    found = np.isin(X.indices, wanted)
    starts = np.concatenate([[0], np.cumsum(found)])[X.indptr]
    entries = X.data[found], np.searchsorted(wanted, X.indices[found]), starts
    return type(X)(entries, shape=(X.shape[0], len(wanted)))


def middle(X: Matrix) -> Floats:
    """The mean of a sample of rows, less each column's extremes: wild rows do not drag it away."""
    if X.shape[0] == 0:
        return np.zeros(X.shape[1])
    sample = dense(X[:: 1 + X.shape[0] // _SAMPLED_ROWS])
    trimmed = np.sort(sample, axis=0)[len(sample) // 10 : len(sample) - len(sample) // 10]
    return trimmed.sum(0, np.float64) / len(trimmed)  # type: ignore[no-any-return]
