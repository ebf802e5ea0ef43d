"""Rows in memory, read by column: Z = √D(X - mean) without a centred copy of X."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.products import Strided, dense, shifted, strided, transposed_times, typical_shift
from zerogap.data.validation import is_sparse
from zerogap.runtime.jit import compiled, fastmath
from zerogap.runtime.simd import peek
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.runtime.threads import shares as runs

_WORK_PER_THREAD = 2_000_000  # Multiplications. With fewer, waking a thread does not pay.
_COPIES_PER_THREAD = 200_000  # The same, in entries to gather.
_GATHERED_ROWS = 64
_FULL_ENOUGH, _ROWS_PER_COLUMN = 0.01, 5  # For a dense copy to pay, and to take little memory.
_FEW_ENTRIES = 100_000  # A pass over so few costs less than choosing among them.


def _product(left: Floats, right: Floats, threads: int) -> Floats:
    """On our own threads, which unlike BLAS's do not spin while the solver works."""
    product = np.empty((len(left), right.shape[1]))
    threads = min(threads, 1 + len(left) * right.size // _WORK_PER_THREAD)

    def fill(columns: slice) -> None:
        with np.errstate(all="ignore"):  # Callers look for NaN and overflow themselves.
            np.matmul(left, right[:, columns], out=product[:, columns])

    parallel_map(fill, runs(right.shape[1], threads), threads)
    return product


@compiled
def _gather(X: Strided, columns: Indices, out: Floats) -> None:
    """Copy columns into the rows of `out`, from a few rows of X at a time, which stay in cache."""
    first, row_step, column_step, _ = X
    n_rows = out.shape[1]
    span = n_rows if row_step == 1 else _GATHERED_ROWS
    for start in range(0, n_rows, span):
        for place in range(len(columns)):
            offset = start * row_step + columns[place] * column_step
            for row in range(min(span, n_rows - start)):
                out[place, uint64(start + row)] = peek(first, offset + row * row_step)


@fastmath
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@compiled
def centre(
    rows: Floats, shares: Floats, fit_intercept: bool, means: Floats, squares: Floats
) -> None:
    """Make each row √D(row - mean), and note its mean and squared length.

    A constant row becomes exactly zero.
    """
    roots, heaviest = np.empty(len(shares)), 0
    for at in range(len(shares)):
        roots[at] = math.sqrt(shares[at])
        if shares[at] > shares[heaviest]:
            heaviest = at
    for place in range(len(rows)):
        values, first, rest = rows[place], 0.0, 0.0
        if fit_intercept:
            first = values[heaviest]
            for at in range(len(values)):
                values[at] -= first
            rest = _dot(values, shares)
        for at in range(len(values)):
            values[at] = (values[at] - rest) * roots[at]
        means[place], squares[place] = first + rest, _dot(values, values)


class Submatrix(NamedTuple):
    """Some columns of Z, each a row of `rows` less `offsets` times √D.

    Dense rows are centred already, and their offsets are zero. Sparse rows stay sparse.
    """

    rows: Matrix
    offsets: Floats
    means: Floats  # Of X's columns, for the intercept.
    squares: Floats  # Each column's squared length.

    def gram(self, other: "Submatrix", threads: int = 1) -> Floats:
        if not is_sparse(self.rows):
            return _product(self.rows, other.rows.T, threads)
        # SciPy's product of two sparse matrices takes many times longer for each multiplication.
        is_full = self.rows.nnz >= _FULL_ENOUGH * math.prod(self.rows.shape)
        is_short = self.rows.shape[1] <= other.rows.shape[0] * _ROWS_PER_COLUMN
        left = self.rows.toarray("F") if is_full and is_short else self.rows
        product: Floats = dense(other.rows @ left.T).T - np.outer(self.offsets, other.offsets)
        return product

    def of(self, some: Indices | slice) -> "Submatrix":
        return Submatrix(self.rows[some], self.offsets[some], self.means[some], self.squares[some])


class Columns:
    """X, which the folds of a cross-validation and the targets of a fit can share."""

    def __init__(
        self, X: Matrix, weights: Floats | None, fit_intercept: bool, n_jobs: int | None
    ) -> None:
        self.threads = thread_count(n_jobs)
        self.X, self.fit_intercept, self.is_sparse = X, bool(fit_intercept), is_sparse(X)
        self._shift = np.zeros(X.shape[1])
        if self.is_sparse:
            if fit_intercept:  # So that no full column's mean swamps its spread.
                self._shift = typical_shift(X, weights)
            self._transposed = shifted(X, self._shift).tocsc().T
            self._lengths = np.bincount(X.indices, np.abs(X.data), X.shape[1])
            self._lengths[self._shift != 0] = np.inf
        else:
            self._strided = strided(X)

    def submatrix(self, columns: Indices, shares: Floats, out: Floats | None = None) -> Submatrix:
        """`shares` are the rows' weights over their sum. Dense rows go into `out`, if given."""
        if self.is_sparse:
            rows = self._transposed[columns]
            offsets = rows @ shares * self.fit_intercept
            rows.data *= np.sqrt(shares)[rows.indices]
            owners = np.arange(len(columns)).repeat(np.diff(rows.indptr))
            squares = (np.bincount(owners, rows.data**2, len(columns)) - offsets**2).clip(0)
            return Submatrix(rows, offsets, offsets + self._shift[columns], squares)
        rows = np.empty((len(columns), len(shares))) if out is None else out
        offsets, means, squares = np.zeros((3, len(columns)))
        threads = min(self.threads, 1 + rows.size // _COPIES_PER_THREAD)

        def fill(run: slice) -> None:
            _gather(self._strided, columns[run], rows[run])
            centre(rows[run], shares, self.fit_intercept, means[run], squares[run])

        parallel_map(fill, runs(len(columns), threads), threads)
        return Submatrix(rows, offsets, means, squares)

    def correlations(
        self, residuals: Floats, shares: Floats, least: Floats | None = None
    ) -> tuple[Indices | slice, Floats]:
        """Some columns, and their Zᵀr for each row r of `residuals`, which are centred.

        A column may be left out if that is sure to be below its entry of `least`, by Hölder's
        inequality. Most columns of a text are so rare that it is.
        """
        weighted = residuals * np.sqrt(shares)
        if not self.is_sparse:
            if self.X.dtype == np.float64:
                return slice(None), _product(weighted, self.X, self.threads)
            return slice(None), transposed_times(self.X, weighted.T).T
        if least is None or self.X.nnz <= _FEW_ENTRIES:
            return slice(None), (self._transposed @ weighted.T).T
        with np.errstate(invalid="ignore"):
            checked = np.flatnonzero(self._lengths * np.abs(weighted).max() > least)
        return checked, np.ascontiguousarray((self._transposed[checked] @ weighted.T).T)
