"""The exact fit: (SKS + αI)u = S(y - b), where S² holds the weights and the coefficients are Su.

A small system is factored. A large one takes conjugate gradients on kernel sums, which never form
K, preconditioned by a low-rank factor as in Díaz, Epperly, Frangella, Tropp and Webber (2023),
"Robust, randomized preconditioning for kernel ridge regression". Where alpha dwarfs its rounding
errors they run in float32, within iterative refinement against float64 residuals. The linear
kernel of sparse rows first tries without that factor, which costs more than its products.

Half the squared residual of the system is exactly the duality gap.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.kernel_ridge.model import KernelRidgeSettings
from zerogap.kernel_ridge.system import KernelSystem
from zerogap.linalg import cholesky
from zerogap.linalg.cg import conjugate_gradients
from zerogap.linalg.low_rank import randomly_pivoted_cholesky
from zerogap.runtime.limits import available_memory
from zerogap.runtime.threads import single_threaded_blas

_ALWAYS_FACTORED = 400  # Rows.
_LARGEST_MATRIX, _LARGEST_FACTOR = 4e9, 2e9  # Bytes.
# The iteration goes this far below `tol`, which bounds a mean, so that single rows are within it.
_AIM = 1 / 20
MOST_STEPS = 2000
_ROWS_PER_RANK = 3  # At least, in the preconditioner.
_RANK_FLOOR = {8: 1e-12, 4: 1e-5}  # By the bytes of a number.
_FLOAT32_SHARE = 0.04  # Of alpha: the most that rounding to float32 may disturb the matrix.
_FIRST_GOAL = 1e-3  # The residual to which float32 is trusted before its error is measured.
_LEAST_SHIFT = 1e-11  # Of the trace. With less, Woodbury's identity cancels to noise.
# Costs are in floating-point operations of a matrix product.
_FEWEST_STEPS = 12  # A factorisation that costs fewer steps than this is never beaten.
_TRIAL_SHARE = 0.08  # Of a factorisation's cost: what is spent to learn whether iterating pays.
_PLAIN_TRIAL_SHARE = 0.25  # The same without a preconditioner, whose first steps gain little.


class Solved(NamedTuple):
    solution: Floats
    solver: str
    steps: int = 1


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
    most_steps, aim = settings.max_iter or MOST_STEPS, _AIM * settings.tol
    if system.is_sparse_linear:
        limit = int(min(factoring / (system.product_cost * right.shape[1]), most_steps))
        if plain := _unpreconditioned(system, right / sizes, alpha, limit, aim):
            return plain._replace(solution=plain.solution * sizes)
        if fits and system.width > system.size // _ROWS_PER_RANK:  # Too wide for a low rank.
            return _factored(system, right, alpha)
    # Errors add up in a factor, but partly cancel in a product.
    for_factor = system.coarsest(_FLOAT32_SHARE * alpha / system.size)
    for_products = system.coarsest(_FLOAT32_SHARE * alpha / math.sqrt(system.size))
    step_cost = for_products.product_cost
    budget = factoring / step_cost
    if precondition := _preconditioner(for_factor, alpha, step_cost, budget, settings):
        limit = int(min(budget, most_steps))
        solved, residual = _refined(
            system, for_products, right / sizes, alpha, precondition, limit, aim
        )
        if residual <= settings.tol or not fits or limit == settings.max_iter:
            return solved._replace(solution=solved.solution * sizes)
    return _factored(system, right, alpha)


def _factored(system: KernelSystem, right: Floats, alpha: float) -> Solved:
    from scipy.linalg import LinAlgError, lstsq

    if (solution := system.cholesky_solution(right, alpha)) is not None:
        return Solved(solution, "cholesky")
    matrix = system.whole()
    np.fill_diagonal(matrix, matrix.diagonal() + alpha)
    if alpha > 0 and system.kernel.may_be_indefinite:
        with suppress(LinAlgError):
            return Solved(np.asarray(np.linalg.solve(matrix, right), float), "lu")
    cutoff = system.size * cholesky.EPSILON
    return Solved(lstsq(matrix, right, cutoff, overwrite_a=True)[0], "svd")


def _unpreconditioned(
    system: KernelSystem, right: Floats, alpha: float, limit: int, aim: float
) -> Solved | None:
    """None if it falls behind the pace that would reach `aim` within `limit` steps."""
    first = least = _longest(right)
    steps = count(1)

    def is_behind(residual: float) -> bool:
        nonlocal least
        least, share = min(least, residual), next(steps) / limit
        return share > _PLAIN_TRIAL_SHARE and bool(least > first * (aim / first) ** share)

    with single_threaded_blas():
        found = _iterated(system, right, alpha, np.copy, limit, aim, is_behind)[0]
    is_solved = _longest(right - system.times(found.solution, alpha)) <= 2 * aim
    return found if is_solved else None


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
    most = min(system.size // _ROWS_PER_RANK, int(room / (size * system.size)))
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
    is_behind: Callable[[float], bool] = lambda residual: False,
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
        is_interrupted=lambda: (residual := _longest(left)) <= goal or is_behind(residual),
    )
    return Solved(found.solution.reshape(right.shape), "cg", found.steps), left


def _longest(columns: Floats) -> float:
    return float(np.linalg.norm(columns, axis=0).max())
