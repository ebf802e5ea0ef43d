"""The matrix SKS of an exact fit, where S² holds the weights: its products, rows and factor."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.gram_operator import gram_operator
from zerogap.data.validation import is_sparse
from zerogap.kernels.expansion import Expansion, given_values, some
from zerogap.kernels.functions import Kernel, fits_float32
from zerogap.kernels.given import checked_asymmetry
from zerogap.linalg import cholesky
from zerogap.runtime.threads import thread_count

_STEP_OVERHEAD = 1.5e6  # Python's, beside a product that is itself cheap.


class KernelSystem:
    def __init__(
        self,
        kernel: Kernel,
        X: Matrix,
        weights: Floats,
        n_jobs: int | None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.kernel, self.roots, self.size = kernel, np.sqrt(weights)[:, None], len(weights)
        self.dtype, self._X, self._threads = np.dtype(dtype), X, thread_count(n_jobs)
        self.is_sparse_linear = kernel.is_linear and is_sparse(X)
        self.width = int(X.shape[1])
        self._is_weighted = bool((weights != 1).any())
        self._lower_triangle: Floats | None = None  # What a factorisation has left of the matrix.
        if kernel.is_given:
            self._given = given_values(kernel, X, X)
            checked_asymmetry(self._given)
        else:
            self._expansion = Expansion(kernel, X, dtype)

    def coarsest(self, allowance: float) -> "KernelSystem":
        """This system in float32, if rounding moves its entries by under `allowance` on average."""
        return self._in_float32 if self._float32_error < allowance else self

    @cached_property
    def _in_float32(self) -> "KernelSystem":
        return KernelSystem(self.kernel, self._X, self.roots[:, 0] ** 2, self._threads, np.float32)

    @cached_property
    def _float32_error(self) -> float:
        if self.kernel.is_given or not self.kernel.spec.base.is_distance:
            return np.inf
        if not (fits_float32(self._X) and fits_float32(self.roots)):
            return np.inf
        errors = np.finfo(np.float32).eps * self._expansion.rounding() * self.diagonal()
        return float(errors.mean())

    def times(self, columns: Floats, alpha: float = 0.0) -> Floats:
        """(SKS + αI)·columns."""
        if self._lower_triangle is None and self.is_sparse_linear:
            images = [self._sparse_times(column) for column in columns.T.copy()]
            return np.transpose(images) + alpha * columns
        if self._lower_triangle is None:
            return self.roots * self._sums(self.roots * columns) + alpha * columns
        from scipy.linalg.blas import dsymm, dsymv

        upper = self._lower_triangle.T
        if columns.shape[1] == 1:  # dsymm would first copy the matrix.
            return np.asarray(dsymv(1.0, upper, columns[:, 0])[:, None] + alpha * columns)
        return np.asarray(dsymm(1.0, upper, columns) + alpha * columns)

    @cached_property
    def _sparse_times(self) -> Callable[[Floats], Floats]:
        return gram_operator(self._X, self.roots[:, 0], self._threads, transposed=True)

    def _sums(self, coefficients: Floats) -> Floats:
        """K·coefficients."""
        if self.kernel.is_given:
            return self._given @ coefficients
        if self.kernel.is_linear:
            return np.asarray(self._X @ (self._X.T @ coefficients))
        return self._expansion.own_sums(coefficients, self._threads)

    @property
    def product_cost(self) -> float:
        """Of `times`, in floating-point operations of a matrix product."""
        if self.kernel.is_given:
            return 20.0 * self.size**2  # It waits on memory.
        if self.is_sparse_linear:
            return 45.0 * (int(self._X.size) + self.size) + _STEP_OVERHEAD
        if self.kernel.is_linear:
            return 40.0 * float(self._X.size + sum(self._X.shape))
        return 0.6 * self.size**2 * self._expansion.entry_cost

    def diagonal(self) -> Floats:
        values: Floats = self._expansion.diagonal() * self.roots[:, 0] ** 2
        return values

    def rows(self, at: Indices) -> Floats:
        values = self._expansion.values(some(self._expansion.own, at), self._threads)
        return self._weighted(values, self.roots[at])

    def whole(self) -> Floats:
        self._lower_triangle = None  # So that there is one matrix at a time.
        if self.kernel.is_given:
            return self._weighted(self._given.copy(), self.roots)
        return self._weighted(self._expansion.own_values(self._threads), self.roots)

    def _weighted(self, values: Floats, roots_of_rows: Floats) -> Floats:
        if self._is_weighted:
            values *= roots_of_rows
            values *= self.roots.T
        return values

    def cholesky_solution(self, right: Floats, alpha: float) -> Floats | None:
        """(SKS + αI)⁻¹·right, or None unless that matrix is clearly positive definite."""
        matrix = self.whole()
        diagonal = matrix.diagonal().copy()
        np.fill_diagonal(matrix, diagonal + alpha)
        least = self.size * cholesky.EPSILON * matrix.diagonal()  # A smaller pivot is rounding.
        triangle = cholesky.factor_in_place(matrix)
        if triangle is None or not (triangle.diagonal() ** 2 > least).all():
            return None
        from scipy.linalg.lapack import dpotrs

        solution: Floats = dpotrs(triangle.T, right, lower=True)[0]
        np.fill_diagonal(matrix, diagonal)
        self._lower_triangle = matrix
        return solution
