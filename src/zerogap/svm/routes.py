"""Chooses how each sub-problem of a kernel model is solved."""

import copy
import math
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.products import times
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.device import DeviceKernelMatrix, DeviceSource
from zerogap.kernels.functions import Kernel, checked_asymmetry, dense_kernel
from zerogap.kernels.sources import (
    CachedSource,
    ComputedSource,
    KernelData,
    KernelMatrix,
    KernelSource,
    PrecomputedSource,
    cache_bytes,
)
from zerogap.runtime.device import open_device
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import out_of_turn, thread_count
from zerogap.svm.dual_qp import DualProblem, DualSolution
from zerogap.svm.models import KernelModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.decomposition import Decomposition
from zerogap.svm.subproblems import linear_origin

# A kernel value that costs more multiplications than this is quicker fetched than recomputed.
_WORTH_CACHING = 100
_ROUNDING = 1e-15  # A few units of float64.
_SMALL = 256  # Rows; so few are solved in float64, as one block.
_UNSCALED = 1e5  # C‖x‖², beyond which the matrix of products has too few digits left.
_LONGEST_BY_PRODUCTS = 512  # Rows; up to here SMO on their products is the quicker for a plane.
_WIDEST_PRIMAL = 2000  # Features; XᵀDX must be cheap to form and to factor.


class Solver(Protocol):
    @property
    def products(self) -> Floats:
        """Kβ of the last solve, for each row."""
        ...

    @property
    def resolution(self) -> float:
        """The rounding error of a product, at best."""
        ...

    def solve(self, problem: DualProblem, tol: float, limit: int) -> DualSolution: ...

    def branch(self) -> Self: ...


class InFeatureSpace:
    """The linear kernel on many rows, through XᵀDX: unscaled features do not slow it."""

    def __init__(self, X: Matrix, control: Control, threads: int, device: str) -> None:
        self._X, self._control, self._threads, self._device = X, control, threads, device
        self._longest = float((X * X).sum(1).max())
        self.plane, self.resolution = np.zeros(X.shape[1]), 0.0

    @property
    def products(self) -> Floats:
        return times(self._X, self.plane)

    def solve(self, problem: DualProblem, tol: float, limit: int) -> DualSolution:
        from zerogap.svm.linear.routes import solve_linear

        with out_of_turn():
            solution, self.plane = solve_linear(
                self._X, problem, tol, self._control, limit, self._threads, self._device
            )
        self.resolution = 1e-16 * self._longest * float(np.sqrt(np.square(solution.beta).sum()))
        return solution

    def adopt(self, coefficients: Floats) -> None:
        """Hold the plane to these coefficients, which replace those of the last solve."""
        from zerogap.svm.linear.routes import plane_of

        self.plane = plane_of(self._X, coefficients, self._X.T @ coefficients, self.plane)

    def branch(self) -> Self:
        return copy.copy(self)


class Engine:
    """One kernel on the training rows: what all the sub-problems of a fit share."""

    def __init__(self, X: Matrix, kernel: Kernel, settings: SvmSettings, control: Control) -> None:
        self.kernel, self._settings, self._control = kernel, settings, control
        self._device = open_device(settings.device)
        if self._device and kernel.is_given:
            raise InputError("A precomputed or callable kernel leaves a GPU nothing to compute.")
        self.origin = linear_origin(X, settings)
        self.X = X if self.origin is None else X - self.origin
        if not is_sparse(X) and not kernel.is_given:
            self.X = np.ascontiguousarray(self.X)
        if kernel.is_given:
            values = kernel(X, X) if callable(kernel.name) else X
            self._matrix = dense_kernel(values, (X.shape[0], X.shape[0]))
            self._asymmetry = checked_asymmetry(self._matrix)
        elif kernel.name != "linear":
            self.kernel_matrix  # noqa: B018  Made now, before the threads could each make their own.

    @cached_property
    def kernel_matrix(self) -> KernelMatrix:
        small = self.X.shape[0] <= _SMALL
        threads = 1 if small else thread_count(self._settings.n_jobs)
        data = KernelData(self.X, self.kernel, threads, must_be_dense=self._device is not None)
        return KernelMatrix(data, self.kernel, np.float64 if small else np.float32)

    @cached_property
    def _resident(self) -> DeviceKernelMatrix:
        assert self._device is not None
        return DeviceKernelMatrix(self.kernel_matrix, self._device)

    def discrepancy(self, model: KernelModel) -> float:
        """How far rounding may set the finished model's f apart from the solvers'."""
        if model.planes is not None and self.origin is not None:
            # Its intercept has had to absorb w·origin.
            return _ROUNDING * float((np.abs(model.planes) @ np.abs(self.origin)).max())
        walk = math.sqrt(np.einsum("ij,ij", model.dual_coef, model.dual_coef))
        if self.kernel.is_given:
            return 2 * walk * self._asymmetry
        return (
            0.0
            if model.planes is not None
            else walk * _ROUNDING * self.kernel_matrix.worst_rounding
        )

    def solver(self, members: Indices, threads: int, cache_share: float) -> Solver:
        if self.kernel.name == "linear" and self._suits_feature_space(len(members)):
            return InFeatureSpace(self.X[members], self._control, threads, self._settings.device)
        source = self._source(members, threads, cache_share)
        return Decomposition(source, len(members), self._control, self._settings.shrinking)

    def _suits_feature_space(self, n_rows: int) -> bool:
        width = self.X.shape[1]
        if width > min(_WIDEST_PRIMAL, n_rows):
            return False
        return (
            n_rows > _LONGEST_BY_PRODUCTS
            or self._settings.C * self.kernel_matrix.typical_rounding > _UNSCALED
        )

    def _source(self, members: Indices, threads: int, cache_share: float) -> KernelSource:
        if self.kernel.is_given:
            return PrecomputedSource(self._matrix, members, threads)
        if self._device:
            return DeviceSource(self._resident, members, threads)
        if self.kernel_matrix.entry_cost > _WORTH_CACHING and len(members) > _SMALL:
            return CachedSource(
                self.kernel_matrix,
                members,
                threads,
                cache_share * cache_bytes(self._settings.cache_size),
            )
        return ComputedSource(self.kernel_matrix, members, threads)
