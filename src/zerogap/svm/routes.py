"""Which solver takes each sub-problem of a kernel model: `ROUTES`, with its thresholds.

A model's `solver` names the routes that its sub-problems took and the `STAGES` that they needed,
joined by "+".
"""

import copy
import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import times
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.device import DeviceKernelMatrix, DeviceSource
from zerogap.kernels.functions import Kernel
from zerogap.kernels.given import checked_asymmetry, dense_kernel
from zerogap.kernels.matrix import KernelData, KernelMatrix
from zerogap.kernels.sources import (
    CachedSource,
    ComputedSource,
    KernelSource,
    PrecomputedSource,
    cache_bytes,
)
from zerogap.routes import Route, applicable
from zerogap.runtime.device import open_device
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import out_of_turn, thread_count
from zerogap.svm.dual_qp import DualProblem, DualSolution
from zerogap.svm.models import KernelModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.batch.state import LARGEST_WORKING_SET
from zerogap.svm.smo.decomposition import SmoSolver
from zerogap.svm.subproblems import linear_origin

# The cost of a whole kernel matrix, in multiplications: of one that a single thread may take, and
# of one that outweighs the other problems, for which the other threads would wait.
COSTLIEST_BATCHED, COSTLIEST_LONE = 5e9, 1e9
_LONE_SHARE = 0.5  # Of all the problems' rows.
LONGEST_LONE = 3000  # Rows of such a problem.
LONGEST_BATCHED = 8000  # Rows; beyond, cheap kernel values are quicker recomputed than kept.
COSTLY_ENTRY = 60  # Multiplications in a kernel value.
MOST_CHEAP_ENTRIES = 2_000_000  # That a long problem keeps; more would lie in slow memory.
_ALWAYS_ROOM = 1 << 24  # Bytes, for each thread, whatever the size of the cache.
WIDEST_PRIMAL = 2000  # Features; XᵀDX must be cheap to form and to factor.
LONGEST_LINEAR_SMO = 512  # Rows; up to here SMO is the quicker for the linear kernel.
UNSCALED = 1e5  # C‖x‖², beyond which the linear kernel's matrix has too few digits left.
WORTH_CACHING = 100  # A kernel value of more multiplications is quicker fetched than recomputed.
# In a larger problem kept rows lie in slow memory, and recomputing gains more from shrinking.
ROWS_PER_MULTIPLICATION, ALWAYS_WORTH_CACHING = 60, 350
FEW_ROWS = 256  # So few are solved in float64, as one working set.
_ROUNDING = 1e-15  # A few units of float64.

# What a route may need besides. None of these is a choice: the problem, or a solve, calls for it.
STAGES = (
    "decomposition",  # More variables than one working set holds, or SMO was slow on that one.
    "dense_qp",  # SMO has cost as much as a dense solve of the free variables would.
    "hard_margin",
    "hard_tube",
    "chunking",  # The rows are not in memory.
)


class Solver(Protocol):
    """Solves duals over one sub-problem's rows, and remembers its last solution."""

    stages: tuple[str, ...]  # Its route, and those of `STAGES` that its solves have needed.

    @property
    def products(self) -> Floats:
        """Kβ of the last solve, for each row."""

    @property
    def resolution(self) -> float:
        """The rounding error of a product, at best."""

    def solve(self, problem: DualProblem, start: Floats, tol: float, limit: int) -> DualSolution:
        """From a feasible `start`, reach a KKT violation of `tol` within `limit` steps."""

    def adopt(self, coefficients: Floats) -> None:
        """Take these for the last solve's coefficients, from which they differ by rounding."""

    def branch(self) -> Self:
        """A copy that can go its own way from here."""


class PrimalSolver:
    """The linear kernel by Newton's method on the primal, which unscaled features do not slow."""

    def __init__(self, X: Matrix, control: Control, threads: int, device: str) -> None:
        self._X, self._control, self._threads, self._device = X, control, threads, device
        self._longest = float((X * X).sum(1).max())
        self.plane, self.resolution = np.zeros(X.shape[1]), 0.0
        self.stages: tuple[str, ...] = ()

    @property
    def products(self) -> Floats:
        return times(self._X, self.plane)

    def solve(self, problem: DualProblem, start: Floats, tol: float, limit: int) -> DualSolution:
        """It has no use for a dual start."""
        from zerogap.svm.linear.linear_kernel import solve_linear

        with out_of_turn():
            solution, self.plane = solve_linear(
                self._X, problem, tol, self._control, limit, self._threads, self._device
            )
        self.resolution = 1e-16 * self._longest * float(np.sqrt(np.square(solution.beta).sum()))
        return solution

    def adopt(self, coefficients: Floats) -> None:
        from zerogap.svm.linear.linear_kernel import plane_of

        self.plane = plane_of(self._X, coefficients, self._X.T @ coefficients, self.plane)

    def branch(self) -> Self:
        return copy.copy(self)


class SharedKernel:
    """One kernel on the training rows: what all the sub-problems of a fit share."""

    def __init__(self, X: Matrix, kernel: Kernel, settings: SvmSettings, control: Control) -> None:
        self.kernel, self.settings, self.control = kernel, settings, control
        self.device = open_device(settings.device)
        self.origin = linear_origin(X, settings)
        self.X = X if self.origin is None else X - self.origin
        if kernel.is_given:
            if self.device:
                raise InputError(
                    "A precomputed or callable kernel leaves a GPU nothing to compute."
                )
            values = X if kernel.is_precomputed else kernel(X, X)
            self.given = dense_kernel(values, (X.shape[0], X.shape[0]))
            self._asymmetry = checked_asymmetry(self.given)
            return
        if not is_sparse(X):
            self.X = np.ascontiguousarray(self.X)
        if not kernel.is_linear:  # Made now, before the threads could each make their own.
            self.matrix = self._new_matrix()

    def _new_matrix(self) -> KernelMatrix:
        is_small = self.X.shape[0] <= FEW_ROWS
        threads = 1 if is_small else thread_count(self.settings.n_jobs)
        data = KernelData(self.X, self.kernel, threads, must_be_dense=self.device is not None)
        return KernelMatrix(data, self.kernel, np.float64 if is_small else np.float32)

    @cached_property
    def matrix(self) -> KernelMatrix:
        """The primal route may never need it."""
        return self._new_matrix()

    @cached_property
    def on_device(self) -> DeviceKernelMatrix:
        assert self.device is not None
        return DeviceKernelMatrix(self.matrix, self.device, thread_count(self.settings.n_jobs))

    def batched(self, sizes: Indices, n_stages: int = 1) -> Indices:
        """Which of these problems go to `batches.Batch`."""
        if next(applicable(ROUTES, Case(self, int(sizes.min()), len(sizes) * n_stages))).run:
            return sizes[:0]
        suits = self.has_room(sizes, np.float32)
        if self.kernel.is_linear:
            suits &= sizes <= LONGEST_LINEAR_SMO
        if n_stages == 1:
            is_lone = sizes > _LONE_SHARE * sizes.sum()
            most = np.where(is_lone, COSTLIEST_LONE, COSTLIEST_BATCHED)
            suits &= sizes**2.0 * self.matrix.entry_cost <= most
            suits &= ~is_lone | (sizes <= LONGEST_LONE)
        if n_stages == 1 or self.matrix.entry_cost <= WORTH_CACHING:
            suits &= sizes <= LONGEST_BATCHED
        return suits.nonzero()[0]

    def most_cached(self, sizes: Indices) -> Indices:
        """The kernel rows from which a batch should leave each problem to a solver that recomputes.

        Only solving tells how many a problem needs, and it loses little by beginning in the batch.
        """
        if sizes.max() <= LONGEST_LONE or self.matrix.entry_cost > WORTH_CACHING:
            return sizes
        return np.where(sizes > LONGEST_LONE, MOST_CHEAP_ENTRIES // sizes, sizes)

    def has_room(self, sizes: Indices, dtype: DTypeLike) -> Array:
        """Whether each thread can keep a kernel matrix of each size, and a working set's."""
        needed = np.dtype(dtype).itemsize * (
            sizes**2.0 + np.minimum(sizes, LARGEST_WORKING_SET) ** 2
        )
        if needed.max(initial=0) <= _ALWAYS_ROOM:
            return np.ones(len(sizes), bool)
        room = cache_bytes(self.settings.cache_size) / thread_count(self.settings.n_jobs)
        return np.asarray(needed <= max(room, _ALWAYS_ROOM))

    def solver(self, members: Indices, threads: int = 1, cache_share: float = 1.0) -> Solver:
        """The solver of these rows alone."""
        route = next(applicable(ROUTES, Case(self, len(members))))
        assert route.run is not None
        solver = route.run(self, members, threads, cache_share)
        solver.stages = (route.name,)
        return solver

    def discrepancy(self, model: KernelModel) -> float:
        """How far rounding may set the finished model's f apart from the solvers'."""
        if model.planes is not None:
            if self.origin is None:
                return 0.0
            # Its intercept has had to absorb w·origin.
            return _ROUNDING * float((np.abs(model.planes) @ np.abs(self.origin)).max())
        norm = math.sqrt(np.einsum("ij,ij", model.dual_coef, model.dual_coef))
        if self.kernel.is_given:
            return 2 * norm * self._asymmetry
        return norm * _ROUNDING * self.matrix.worst_rounding


class Case(NamedTuple):
    """What a route is chosen by."""

    shared: SharedKernel
    n_rows: int
    n_solves: int = 0  # That could be batched together: sub-problems times stages.


def _suits_batch(case: Case) -> bool:
    if case.shared.kernel.is_linear and _suits_primal(case):
        return False
    if case.n_solves > 1 or case.n_rows <= FEW_ROWS:
        return case.n_solves > 1
    settings = case.shared.settings  # Alone, only what makes kernel rows costlier or more numerous.
    return settings.regresses or case.shared.matrix.entry_cost > COSTLY_ENTRY


def _can_batch(case: Case) -> bool:
    return case.n_solves > 0 and _has_formula(case) and case.shared.device is None


def _suits_primal(case: Case) -> bool:
    shared, n_rows = case.shared, case.n_rows
    if shared.X.shape[1] > min(WIDEST_PRIMAL, n_rows):
        return False
    if n_rows > LONGEST_LINEAR_SMO:
        return True
    return shared.settings.C * shared.matrix.typical_rounding > UNSCALED


def _suits_cache(case: Case) -> bool:
    least_cost = min(
        max(WORTH_CACHING, case.n_rows / ROWS_PER_MULTIPLICATION), ALWAYS_WORTH_CACHING
    )
    if case.n_rows <= FEW_ROWS:
        return False
    # Bytes are cheap, but their many features leave many variables free, which keep moving.
    matrix = case.shared.matrix
    return matrix.entry_cost * (2 if matrix.data.points(np.float32).bits == 8 else 1) > least_cost


def _primal(shared: SharedKernel, members: Indices, threads: int, cache_share: float) -> Solver:
    return PrimalSolver(shared.X[members], shared.control, threads, shared.settings.device)


def _given(shared: SharedKernel, members: Indices, threads: int, cache_share: float) -> Solver:
    return _smo(shared, PrecomputedSource(shared.given, members, threads), members)


def _on_device(shared: SharedKernel, members: Indices, threads: int, cache_share: float) -> Solver:
    return _smo(shared, DeviceSource(shared.on_device, members, threads), members)


def _cached(shared: SharedKernel, members: Indices, threads: int, cache_share: float) -> Solver:
    room = cache_share * cache_bytes(shared.settings.cache_size)
    return _smo(shared, CachedSource(shared.matrix, members, threads, room), members)


def _computed(shared: SharedKernel, members: Indices, threads: int, cache_share: float) -> Solver:
    return _smo(shared, ComputedSource(shared.matrix, members, threads), members)


def _smo(shared: SharedKernel, source: KernelSource, members: Indices) -> Solver:
    return SmoSolver(source, len(members), shared.control, shared.settings.shrinking)


def _has_formula(case: Case) -> bool:
    return not case.shared.kernel.is_given


BATCHED = "batched_smo"  # It has no solver of its own, and leaves what it fails on to the others.
ROUTES: list[Route[Case, Callable[[SharedKernel, Indices, int, float], Solver] | None]] = [
    Route(BATCHED, None, _can_batch, _suits_batch),
    Route("primal_newton", _primal, lambda case: case.shared.kernel.is_linear, _suits_primal),
    Route("smo_given", _given, lambda case: case.shared.kernel.is_given),
    Route("smo_device", _on_device, lambda case: case.shared.device is not None),
    Route("smo_cached", _cached, _has_formula, _suits_cache),
    Route("smo", _computed, _has_formula),
]
_ORDER = [*(route.name for route in ROUTES), *STAGES]


def solver_name(stages: Iterable[str]) -> str:
    return "+".join(sorted(set(stages), key=_ORDER.index))
