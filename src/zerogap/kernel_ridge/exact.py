"""The exact fit: (SKS + αI)u = S(y - b), where S² holds the weights and the coefficients are Su.

A small system is factored. A large one takes conjugate gradients on kernel sums, which never form
K, preconditioned by a low-rank factor as in Díaz, Epperly, Frangella, Tropp and Webber (2023),
"Robust, randomized preconditioning for kernel ridge regression". Where alpha dwarfs its rounding
errors they run in float32, within iterative refinement against float64 residuals.

Half the squared residual of the system is exactly the duality gap.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.centres import fits_float32
from zerogap.data.products import dense
from zerogap.errors import InputError
from zerogap.kernel_ridge.model import KernelRidgeSettings
from zerogap.kernels.expansion import Expansion, given_values, some
from zerogap.kernels.functions import FAR_FROM_ORIGIN, Kernel, checked_asymmetry
from zerogap.linalg import cholesky
from zerogap.linalg.cg import conjugate_gradients
from zerogap.linalg.low_rank import randomly_pivoted_cholesky
from zerogap.runtime.limits import available_memory
from zerogap.runtime.threads import thread_count

_ALL = slice(None)
_ALWAYS_FACTORED = 400  # Rows.
_LARGEST_MATRIX, _LARGEST_FACTOR = 4e9, 2e9  # Bytes.
# The iteration goes this far below `tol`, which bounds a mean, so that single rows are within it.
_AIM = 1 / 20
MOST_STEPS = 2000
_RANK_FLOOR = {8: 1e-12, 4: 1e-5}  # By the bytes of a number.
_FLOAT32_SHARE = 0.04  # Of alpha: the most that rounding to float32 may disturb the matrix.
_FIRST_GOAL = 1e-3  # The residual to which float32 is trusted before its error is measured.
_LEAST_SHIFT = 1e-11  # Of the trace. With less, Woodbury's identity cancels to noise.
# Costs are in floating-point operations of a matrix product.
_FEWEST_STEPS = 12  # A factorisation that costs fewer steps than this is never beaten.
_TRIAL_SHARE = 0.08  # Of a factorisation's cost: what is spent to learn whether iterating pays.


class Solved(NamedTuple):
    solution: Floats
    solver: str
    steps: int = 1


class KernelSystem:
    """The matrix SKS."""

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
        self._is_weighted = bool((weights != 1).any())
        self.lower_triangle: Floats | None = None  # What a factorisation has left of the matrix.
        if kernel.is_given:
            self._given = given_values(kernel, X, X)
            checked_asymmetry(self._given)
        else:
            self._expansion = Expansion(kernel, X, dtype)

    @cached_property
    def _in_float32(self) -> "KernelSystem":
        return KernelSystem(self.kernel, self._X, self.roots[:, 0] ** 2, self._threads, np.float32)

    def coarsest(self, allowance: float) -> "KernelSystem":
        """This system in float32, if rounding moves its entries by under `allowance` on average."""
        if self.kernel.is_given or not self.kernel.spec.base.is_distance:
            return self
        errors = np.finfo(np.float32).eps * self._expansion.rounding() * self.diagonal()
        is_safe = errors.mean() < allowance and fits_float32(self._X) and fits_float32(self.roots)
        return self._in_float32 if is_safe else self

    def cancellation(self, columns: Floats) -> Floats | float:
        """Each row's error in `times`, where distances between wide sparse rows lose digits."""
        if self.kernel.is_given or not self.kernel.spec.base.is_distance:
            return 0.0
        if not len(self._expansion.own.points.starts):
            return 0.0
        lost = np.maximum(self._expansion.rounding() - FAR_FROM_ORIGIN, 0)[:, None]
        return np.asarray(cholesky.EPSILON * lost * self.roots**2 * np.abs(columns))

    def times(self, columns: Floats, alpha: float = 0.0) -> Floats:
        """(SKS + αI)·columns."""
        if self.lower_triangle is None:
            return self.roots * self._sums(self.roots * columns) + alpha * columns
        from scipy.linalg.blas import dsymm

        return np.asarray(dsymm(1.0, self.lower_triangle.T, columns) + alpha * columns)

    def _sums(self, coefficients: Floats) -> Floats:
        """K·coefficients."""
        if self.kernel.is_given:
            return self._given @ coefficients
        if self.kernel.is_linear:
            return np.asarray(self._X @ (self._X.T @ coefficients))
        return self._expansion.own_sums(coefficients, self._threads)

    @property
    def product_cost(self) -> float:
        if self.kernel.is_given:
            return 20.0 * self.size**2  # It waits on memory.
        if self.kernel.is_linear:
            return 40.0 * float(self._X.size + self.size)
        return 0.6 * self.size**2 * self._expansion.entry_cost

    def diagonal(self) -> Floats:
        values: Floats = self._expansion.diagonal() * self.roots[:, 0] ** 2
        return values

    def rows(self, at: Indices | slice) -> Floats:
        if self.kernel.is_given:
            values = self._given[at].copy()
        elif self.kernel.is_linear:
            values = dense(self._X[at] @ self._X.T)
        elif at is _ALL:
            values = self._expansion.own_values(self._threads)
        else:
            values = self._expansion.values(some(self._expansion.own, at), self._threads)
        if self._is_weighted:
            values *= self.roots[at]
            values *= self.roots.T
        return values

    def whole(self) -> Floats:
        self.lower_triangle = None  # So that there is one matrix at a time.
        return np.ascontiguousarray(self.rows(_ALL))


def solve(
    system: KernelSystem, right: Floats, alpha: float, sizes: Floats, settings: KernelRidgeSettings
) -> Solved:
    """Each column's residual is to be within `tol` times its entry of `sizes`."""
    needed, kernel = 8.0 * system.size**2, system.kernel
    can_iterate = alpha > 0 and not kernel.may_be_indefinite
    if system.size <= _ALWAYS_FACTORED:
        return _factored(system, right, alpha)
    if not can_iterate:
        if needed > available_memory():
            raise InputError(
                f"With alpha=0 or a kernel that may be indefinite, the fit holds the whole kernel "
                f"matrix, and its {needed / 1e9:,.0f} GB do not fit in memory."
            )
        return _factored(system, right, alpha)
    fits = needed <= min(_LARGEST_MATRIX, available_memory() / 2)
    factoring = system.size**3 / 3 if fits else math.inf
    if factoring < _FEWEST_STEPS * system.product_cost / 2:  # Even at float32's cost.
        return _factored(system, right, alpha)
    # Errors add up in a factor, but partly cancel in a product.
    for_factor = system.coarsest(_FLOAT32_SHARE * alpha / system.size)
    for_products = system.coarsest(_FLOAT32_SHARE * alpha / math.sqrt(system.size))
    step_cost = for_products.product_cost
    budget = factoring / step_cost
    if precondition := _preconditioner(for_factor, alpha, step_cost, budget, settings):
        limit = int(min(budget, settings.max_iter or MOST_STEPS))
        solved, residual = _refined(
            system, for_products, right / sizes, alpha, precondition, limit, _AIM * settings.tol
        )
        if residual <= settings.tol or not fits or limit == settings.max_iter:
            return solved._replace(solution=solved.solution * sizes)
    return _factored(system, right, alpha)


def _factored(system: KernelSystem, right: Floats, alpha: float) -> Solved:
    from scipy.linalg import LinAlgError, cho_solve, lstsq

    matrix = system.whole()
    diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, diagonal + alpha)
    least = system.size * cholesky.EPSILON * matrix.diagonal()  # A smaller pivot is only rounding.
    triangle = cholesky.factor_in_place(matrix)
    if triangle is not None and (triangle.diagonal() ** 2 > least).all():
        solution = cho_solve((triangle.T, True), right, check_finite=False)
        np.fill_diagonal(matrix, diagonal)
        system.lower_triangle = matrix
        return Solved(solution, "cholesky")
    del matrix, triangle
    matrix = system.whole()
    np.fill_diagonal(matrix, diagonal + alpha)
    if alpha > 0 and system.kernel.may_be_indefinite:
        with suppress(LinAlgError):
            return Solved(np.asarray(np.linalg.solve(matrix, right), float), "lu")
    cutoff = system.size * cholesky.EPSILON
    return Solved(lstsq(matrix, right, cutoff, overwrite_a=True)[0], "svd")


def _preconditioner(
    system: KernelSystem,
    alpha: float,
    step_cost: float,
    budget: float,
    settings: KernelRidgeSettings,
) -> Callable[[Floats], Floats] | None:
    """(FᵀF + αI)⁻¹, or None if the iteration would take more than `budget` steps even so."""
    size = system.dtype.itemsize

    def steps_for(trace: float) -> float:
        return 2 + 0.55 * math.sqrt(trace / alpha)  # Fitted to measured runs.

    def is_enough(rank: int, trace: float) -> bool:
        spent, steps = 2.5 * system.size * rank**2 * (size / 8) / step_cost, steps_for(trace)
        is_hopeless = spent > _TRIAL_SHARE * budget and steps > 1.5 * budget
        return spent > 0.6 * steps or is_hopeless

    diagonal, room = system.diagonal(), min(_LARGEST_FACTOR, available_memory() / 2)
    most = min(system.size // 3, int(room / (size * system.size)))
    _, factor, remainder = randomly_pivoted_cholesky(
        system.rows,
        diagonal,
        most,
        _RANK_FLOOR[size],
        settings.random_state,
        is_enough,
        system.dtype,
    )
    if steps_for(remainder.sum()) > 0.8 * budget:
        return None
    if len(factor) == 0:
        return np.copy
    inner = (factor @ factor.T).astype(np.float64)
    shift = max(alpha, _LEAST_SHIFT * diagonal.sum())
    solve_inner = cholesky.regularised_solver(inner, inner.diagonal() + shift)

    def precondition(columns: Floats) -> Floats:
        inside = solve_inner(factor @ columns.astype(factor.dtype))
        return columns - factor.T @ inside.astype(factor.dtype)

    return precondition


def _refined(
    system: KernelSystem,
    coarse: KernelSystem,
    right: Floats,
    alpha: float,
    precondition: Callable[[Floats], Floats],
    limit: int,
    aim: float,
) -> tuple[Solved, float]:
    """Iterative refinement, with corrections from the `coarse` system. Also gives the residual."""
    solution, residual, steps = np.zeros_like(right), right, 0
    error = math.inf  # Of a product in `coarse`, for a vector of unit length.
    while (before := _longest(residual)) > aim and steps < limit:
        goal = aim if coarse is system or steps else max(aim, _FIRST_GOAL)
        found, left = _iterated(coarse, residual, alpha, precondition, limit - steps, goal)
        solution, steps = solution + found.solution, steps + found.steps
        if coarse is system or (goal == aim and error * _longest(found.solution) < aim):
            return Solved(solution, "cg", steps), _longest(left)
        residual = right - system.times(solution, alpha)
        error = _longest(residual - left) / (_longest(found.solution) or 1)
        if _longest(residual) > before / 100:
            coarse = system
    return Solved(solution, "cg", steps), before


def _iterated(
    system: KernelSystem,
    right: Floats,
    alpha: float,
    precondition: Callable[[Floats], Floats],
    limit: int,
    goal: float,
) -> tuple[Solved, Floats]:
    """The solution and its residual. The columns share a matrix, so they converge as one vector."""
    left = right

    def watched(residual: Floats) -> Floats:
        nonlocal left
        left = residual.reshape(right.shape)
        return precondition(left).ravel()

    found = conjugate_gradients(
        lambda vector: system.times(vector.reshape(right.shape), alpha).ravel(),
        right.ravel(),
        watched,
        limit,
        0.0,
        is_interrupted=lambda: _longest(left) <= goal,
    )
    return Solved(found.solution.reshape(right.shape), "cg", found.steps), left


def _longest(columns: Floats) -> float:
    return float(np.linalg.norm(columns, axis=0).max())
