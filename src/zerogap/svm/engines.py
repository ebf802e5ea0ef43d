"""Chooses how each sub-problem of a kernel model is solved."""

from functools import cached_property
from typing import Protocol, Self

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.matrix.checks import is_sparse
from zerogap.runtime.control import Control
from zerogap.runtime.threads import out_of_turn, thread_count
from zerogap.svm.decomposition.solver import Decomposition
from zerogap.svm.dual import DualProblem, DualSolution
from zerogap.svm.kernels.functions import Kernel, dense_kernel
from zerogap.svm.kernels.points import middle
from zerogap.svm.kernels.sources import Computed, Formula, KernelData, KernelSource
from zerogap.svm.kernels.stored import Cached, Given
from zerogap.svm.settings import SvmSettings

# A kernel value that costs more multiplications than this is quicker fetched than recomputed.
_WORTH_CACHING = 100
_SHARE_OF_FREE_MEMORY = 0.25
_SMALL = 256  # Rows; so few are solved in float64, as one block.
_UNSCALED = 1e5  # C‖x‖², beyond which the matrix of products has too few digits left.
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

    def __init__(self, X: Matrix, control: Control, threads: int) -> None:
        self._X, self._control, self._threads = X, control, threads
        self.plane = np.zeros(X.shape[1])
        self.resolution = 0.0

    @property
    def products(self) -> Floats:
        return self._X @ self.plane  # type: ignore[no-any-return]

    def solve(self, problem: DualProblem, tol: float, limit: int) -> DualSolution:
        from zerogap.svm.linear.dual import solve_linear

        with out_of_turn():
            solution, self.plane = solve_linear(
                self._X, problem, tol, self._control, limit, self._threads
            )
        self.resolution = 1e-16 * float((self._X**2).sum(1).max() * np.linalg.norm(solution.beta))
        return solution

    def branch(self) -> "InFeatureSpace":
        return InFeatureSpace(self._X, self._control, self._threads)


def cache_bytes(settings: SvmSettings) -> float:
    if settings.cache_size is not None:
        return settings.cache_size * 2**20
    import psutil

    return float(_SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available)


def linear_origin(X: Matrix, settings: SvmSettings) -> Floats | None:
    """Where to move the origin, which spares digits and, when Σβ = 0, changes only the intercept."""
    movable = settings.kernel == "linear" and settings.formulation != "one_class"
    return middle(X) if movable and not is_sparse(X) else None


class Engine:
    """One kernel on the training rows: what all the sub-problems of a fit share."""

    def __init__(self, X: Matrix, kernel: Kernel, settings: SvmSettings, control: Control) -> None:
        self.kernel, self._settings, self._control = kernel, settings, control
        self.origin = linear_origin(X, settings)
        self.X = X if self.origin is None else X - self.origin
        if not is_sparse(X) and not kernel.is_given:
            self.X = np.ascontiguousarray(self.X)
        if kernel.is_given:
            values = kernel.name(X, X) if callable(kernel.name) else X
            self._matrix = dense_kernel(values, (X.shape[0], X.shape[0]))
        elif kernel.name != "linear":
            self._formula  # noqa: B018  Made now, before the threads could each make their own.

    @cached_property
    def _formula(self) -> Formula:
        dtype = np.float32 if self.X.shape[0] > _SMALL else np.float64
        return Formula(
            KernelData(
                self.X,
                self.kernel,
                thread_count(self._settings.n_jobs) if dtype is np.float32 else 1,
            ),
            self.kernel,
            dtype,
        )

    def solver(self, members: Indices, threads: int, cache_share: float) -> Solver:
        if self.kernel.name == "linear" and self._suits_feature_space(len(members)):
            return InFeatureSpace(self.X[members], self._control, threads)
        source = self._source(members, threads, cache_share)
        return Decomposition(source, len(members), self._control, self._settings.shrinking)

    def _suits_feature_space(self, n_rows: int) -> bool:
        width = self.X.shape[1]
        if width > min(_WIDEST_PRIMAL, n_rows):
            return False
        return n_rows > _SMALL or self._settings.C * self._formula.typical_rounding > _UNSCALED

    def _source(self, members: Indices, threads: int, cache_share: float) -> KernelSource:
        if self.kernel.is_given:
            return Given(self._matrix, members, threads)
        if self._formula.entry_cost > _WORTH_CACHING and len(members) > _SMALL:
            return Cached(
                self._formula, members, threads, cache_share * cache_bytes(self._settings)
            )
        return Computed(self._formula, members, threads)

    def plane(self, solver: Solver, members: Indices, coefficients: Floats) -> Floats:
        """w, for the linear kernel."""
        if isinstance(solver, InFeatureSpace):
            return solver.plane
        return self.X[members].T @ coefficients  # type: ignore[no-any-return]
