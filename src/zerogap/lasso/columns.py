"""Rows in memory, read by column: Z = √D(X - mean) without a centred copy of X."""

from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.products import dense, shifted, spans, transposed_times, typical_shift
from zerogap.data.validation import is_sparse
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.runtime.threads import shares as runs

_WORK_PER_THREAD = 2_000_000  # Multiplications. With fewer, waking a thread does not pay.


def _product(left: Floats, right: Floats, threads: int) -> Floats:
    """On our own threads, which unlike BLAS's do not spin while the solver works."""
    product = np.empty((len(left), right.shape[1]))
    threads = min(threads, 1 + len(left) * right.size // _WORK_PER_THREAD)

    def fill(columns: slice) -> None:
        with np.errstate(all="ignore"):  # Callers look for NaN and overflow themselves.
            np.matmul(left, right[:, columns], out=product[:, columns])

    parallel_map(fill, runs(right.shape[1], threads), threads)
    return product


class Submatrix(NamedTuple):
    """Some columns of Z, each a row of `rows` less `offsets` times √D.

    Dense rows are centred already, and their offsets are zero. Sparse rows stay sparse.
    """

    rows: Matrix
    offsets: Floats
    means: Floats  # Of X's columns, for the intercept.

    def gram(self, other: "Submatrix", threads: int = 1) -> Floats:
        if not is_sparse(self.rows):
            return _product(self.rows, other.rows.T, threads)
        return dense(self.rows @ other.rows.T) - np.outer(self.offsets, other.offsets)

    def squares(self) -> Floats:
        """Each column's squared length."""
        if not is_sparse(self.rows):
            return np.einsum("ij,ij->i", self.rows, self.rows)  # type: ignore[no-any-return]
        return (self.rows.power(2).sum(axis=1) - self.offsets**2).clip(0)  # type: ignore[no-any-return]

    def of(self, some: Indices) -> "Submatrix":
        return Submatrix(self.rows[some], self.offsets[some], self.means[some])


class Columns:
    """X, which the folds of a cross-validation and the targets of a fit can share."""

    def __init__(
        self, X: Matrix, weights: Floats | None, fit_intercept: bool, n_jobs: int | None
    ) -> None:
        self.threads = thread_count(n_jobs)
        self.X, self.fit_intercept, self.is_sparse = X, fit_intercept, is_sparse(X)
        self._shift = np.zeros(X.shape[1])
        if self.is_sparse:
            if fit_intercept:  # So that no full column's mean swamps its spread.
                self._shift = typical_shift(X, weights)
            self._transposed = shifted(X, self._shift).tocsc().T
            self._lengths = np.bincount(X.indices, np.abs(X.data), X.shape[1])
            self._lengths[self._shift != 0] = np.inf

    def centred(self, values: Floats, shares: Floats) -> Floats:
        """Make each row of `values` √D(row - mean), and return the means.

        A constant row becomes exactly zero.
        """
        means = np.zeros(len(values))
        if self.fit_intercept:
            first = values[:, shares.argmax()].copy()
            values -= first[:, None]
            means = values @ shares
            values -= means[:, None]
            means += first
        values *= np.sqrt(shares)
        return means

    def submatrix(self, columns: Indices, shares: Floats, out: Floats | None = None) -> Submatrix:
        """`shares` are the rows' weights over their sum. Dense rows go into `out`, if given."""
        if self.is_sparse:
            rows = self._transposed[columns]
            offsets = rows @ shares * self.fit_intercept
            rows.data *= np.sqrt(shares)[rows.indices]
            return Submatrix(rows, offsets, offsets + self._shift[columns])
        rows = np.empty((len(columns), len(shares))) if out is None else out
        for span in spans(len(shares), len(columns), least=64):
            rows[:, span] = self.X[span][:, columns].T
        means = [self.centred(rows[span], shares) for span in spans(*rows.shape, least=8)]
        return Submatrix(rows, np.zeros(len(columns)), np.concatenate([[], *means]))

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
        if least is None:
            return slice(None), (self._transposed @ weighted.T).T
        with np.errstate(invalid="ignore"):
            checked = np.flatnonzero(self._lengths * np.abs(weighted).max() > least)
        return checked, np.ascontiguousarray((self._transposed[checked] @ weighted.T).T)
