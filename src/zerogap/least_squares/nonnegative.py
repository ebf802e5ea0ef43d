"""Least squares with coefficients ≥ 0, on working sets: the positive columns, and the steepest.

The lasso's solver takes each working set by its Gram matrix, which lets many columns in at a step.
Where that squares too poor a condition, the orthogonal steps of Lawson and Hanson (1974), "Solving
Least Squares Problems", start afresh.
"""

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.linalg import cholesky
from zerogap.linalg.cholesky import EPSILON
from zerogap.linalg.coordinate_descent import Penalty
from zerogap.linalg.l1_quadratic import Quadratic, empty_active_set, minimise

_FIRST_SIZE = 64  # Of a working set. It then grows to twice the positive columns.
_MIN_RANK = 128  # Below it, Lawson and Hanson's method is the quicker.
_MAX_ROUNDS, _MAX_SWEEPS = 200, 200  # Rarely reached, and then the orthogonal steps take over.
_MAX_CONDITION = 1e5  # Each step of iterative refinement then gains three digits or more.
_REFINEMENTS = 4
_STEPS_PER_COLUMN = 30  # Ten times SciPy's default.
_LEAST_SAVING = 3  # The orthogonal steps' working set must be so many times smaller than the whole.
_GROWTH = 1.25  # Of that working set in each round, which bounds the rounds.
_ROUNDING = 4 * EPSILON


def nonnegative_solution(A: Floats, b: Floats, rank: int) -> Floats:
    """The x ≥ 0 that minimises ‖A·x - b‖, with at most `rank` entries above zero.

    The columns of A have a length of one or zero.
    """
    x = _refined(A, b, *_by_gram_matrices(A, b, rank)) if rank >= _MIN_RANK else None
    return _by_orthogonal_steps(A, b) if x is None else x


def _by_gram_matrices(A: Floats, b: Floats, rank: int) -> tuple[Indices, Floats]:
    """The columns that seem to be positive, and the Cholesky factor of their Gram matrix."""
    working, rows = np.zeros(rank, np.intp), np.zeros((rank, len(b)))  # Their columns, as rows.
    square, active, weights = np.zeros((rank, rank)), empty_active_set(rank), np.zeros(rank)
    residuals, size, members = b, 0, active.members[:0]
    for _ in range(_MAX_ROUNDS):
        size = min(max(size, _FIRST_SIZE, 2 * len(members)), rank)
        vacant, descent = np.setdiff1d(np.arange(size), members), residuals @ A
        descent[working[members]] = -np.inf
        if len(vacant) == 0 or descent.max() <= _gradient_rounding(b, weights):
            break
        working[vacant], weights[vacant] = np.argsort(-descent)[: len(vacant)], 0.0
        rows[vacant] = A.T[working[vacant]]
        products = rows[vacant] @ rows[:size].T
        square[vacant, :size], square[:size, vacant] = products, products.T
        quadratic = Quadratic(square, rows[:size] @ b, float(b @ b))
        bounds = Penalty(np.zeros(size), np.zeros(size), True)
        found = minimise(quadratic, bounds, np.ones(1), weights[:size], 0.0, _MAX_SWEEPS, active)
        weights[:size], members = found.weights[0], active.members[: active.size[0]]
        previous, residuals = residuals, b - weights[:size] @ rows[:size]
        if not residuals @ residuals < previous @ previous:
            break
    return working[members], np.triu(active.factor[: len(members), : len(members)])


def _refined(A: Floats, b: Floats, columns: Indices, triangle: Floats) -> Floats | None:
    """The fit to these columns alone, if it is the optimum.

    The residuals are updated, not recomputed. That leaves them orthogonal to these columns to their
    own last digits, so even a column that differs little from these shows its descent.
    """
    if len(columns) == 0 or not cholesky.conditioning(triangle, 0)[0] < _MAX_CONDITION:
        return None
    x, chosen, residuals = np.zeros(A.shape[1]), A[:, columns], b
    for _ in range(_REFINEMENTS):
        step = cholesky.solve_factored(triangle, residuals @ chosen)
        x[columns] += step
        residuals = residuals - chosen @ step
    length, rounding = np.linalg.norm(residuals), _gradient_rounding(b, x)
    descent = np.delete(residuals @ A, columns).max(initial=0.0)
    is_optimal = x.min() >= -rounding and (length <= rounding or descent <= _ROUNDING * length)
    return x.clip(0) if is_optimal else None


def _by_orthogonal_steps(A: Floats, b: Floats) -> Floats:
    """Each step goes over every column that it is given."""
    from scipy.optimize import nnls

    n_rows, n_columns = A.shape
    limit, size = _STEPS_PER_COLUMN * (1 + n_columns), 2 * n_rows
    x, descent = np.zeros(n_columns), b @ A
    while _LEAST_SAVING * size < n_columns:
        working = np.argpartition(np.where(x > 0, -np.inf, -descent), size)[:size]
        x[working] = nnls(A[:, working], b, maxiter=limit)[0]
        descent = (b - A @ x) @ A
        if np.delete(descent, working).max() <= _gradient_rounding(b, x):
            return x
        size = int(_GROWTH * size) + 1
    return np.asarray(nnls(A, b, maxiter=limit)[0])


def _gradient_rounding(b: Floats, x: Floats) -> float:
    return float(_ROUNDING * (np.linalg.norm(b) + np.linalg.norm(x)))
