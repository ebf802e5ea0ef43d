"""Newton's direction under an L1 penalty: the minimum of the loss's quadratic model plus ‖θ‖₁.

Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions". A
step moves only a working set: the non-zero weights, and the zeros that violate their optimality
condition most.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.dataset import Block
from zerogap.data.validation import is_sparse
from zerogap.linalg.cholesky import regularised_solver
from zerogap.linalg.coordinate_descent import sweep_columns, sweep_hessian, unsigned_compressed
from zerogap.runtime.progress import Control
from zerogap.svm.dense_qp import solve_dense
from zerogap.svm.dual_qp import DualProblem
from zerogap.svm.linear.primal import (
    Iterate,
    LossSums,
    Primal,
    RowModel,
    side_by_side,
    with_smaller_delta,
)

FEW_COLUMNS = 64  # So many zeros may always join the working set at once.
MOST_SOLVED = 1200  # Coordinates; with more, the exact solver takes tenths of a second.
_MANY_COLUMNS = 300  # With more, the Hessian of sparse rows is not worth forming.
_DENSE_SWEEPS = 300
_ENTRIES_SWEPT, _FEWEST_SWEEPS = 20_000_000, 20  # Of sparse columns: a few hundredths of a second.
_SWEEP_TOL = 1e-5  # Sweeps end when one gains this share of what all have gained.
_LATE = 1e-5  # While an inexact step gains more of the objective than this, it will do.
_BOX = 1e4  # Bounds a step, in units in which a useful one is at most about 1.
_KKT_TOL = 1e-7  # Beside a penalty of 1.


class _Quadratic(NamedTuple):
    """½ΔᵀHΔ + gradient·Δ + penalties·|weights + Δ|, over the working set."""

    hessian: Floats
    gradient: Floats
    weights: Floats
    penalties: Floats


def step_cost(at: Iterate, sums: LossSums) -> float:
    """How many steps this one counts as, while the method is on trial.

    With more non-zero weights than quadratic rows the Hessian is singular, and the steps zigzag.
    """
    return max(1.0, np.count_nonzero(at.theta) / (sums.n_quadratic + 1)) ** 4


def direction(
    primal: Primal,
    at: Iterate,
    sums: LossSums,
    gradient: Floats,
    delta_ratio: float,
    objective: float,
    control: Control,
) -> Floats:
    """The direction at `at.delta / delta_ratio`. With few columns, `sums` has their Hessian."""
    working: Indices | slice = slice(None)
    bordered, step = sums.hessian, np.zeros_like(gradient)
    if len(gradient) > FEW_COLUMNS:
        working = _working_set(at.theta, gradient)
        if len(working) > _MANY_COLUMNS and primal.in_memory and is_sparse(primal.rows.X):
            step[working] = _by_sparse_columns(primal, at, gradient[working], working, delta_ratio)
            decrement = primal.decrement(at.theta, gradient, step)
            if len(working) > MOST_SOLVED or decrement > _LATE * objective:
                return step
        bordered = primal.total(partial(_hessian_of_columns, primal.model, at, working[1:] - 1))
    hessian, gradient = with_smaller_delta(bordered, gradient[working], delta_ratio)
    quadratic = _Quadratic(hessian, gradient, at.theta[working], primal.penalised[working])
    step[working] = _minimise(quadratic, objective, control)
    return step


def _working_set(theta: Floats, gradient: Floats) -> Indices:
    working = theta != 0
    working[0] = True
    violators = np.flatnonzero(~working & (np.abs(gradient) > 1))
    count = max(FEW_COLUMNS, int(working.sum()))
    working[violators[np.argsort(-np.abs(gradient[violators]))[:count]]] = True
    return np.flatnonzero(working)


def _by_sparse_columns(
    primal: Primal, at: Iterate, gradient: Floats, working: Indices, delta_ratio: float
) -> Floats:
    """An inexact step that never forms the Hessian, which would be far denser than the rows."""
    _, curvatures, excess = primal.model.derivatives(primal.rows, at)
    rows = curvatures.nonzero()[0]
    roots, units = np.sqrt(curvatures[rows]), np.full((len(rows), 1), primal.model.unit)
    Z = (side_by_side(units, primal.rows.X[rows][:, working[1:] - 1]) * roots[:, None]).tocsc()
    gradient = gradient - (delta_ratio - 1) * ((roots * excess[rows]) @ Z)
    columns, weights = unsigned_compressed(math.sqrt(delta_ratio) * Z), at.theta[working]
    sweeps = _FEWEST_SWEEPS + _ENTRIES_SWEPT // (Z.nnz + len(working))
    penalties, image = primal.penalised[working], np.zeros(len(rows))
    sweep_columns(*columns, penalties, weights, gradient, image, sweeps, _SWEEP_TOL)
    return weights - at.theta[working]


def _hessian_of_columns(model: RowModel, at: Iterate, columns: Indices, block: Block) -> Floats:
    shift = None if model.shift is None else model.shift[columns]
    X = block.X if len(columns) == block.X.shape[1] else block.X[:, columns]
    return model.hessian(X, model.derivatives(block, at), shift)


def _minimise(quadratic: _Quadratic, objective: float, control: Control) -> Floats:
    """Coordinate descent usually finds the signs, which make the rest one linear system."""
    hessian, penalties = np.ascontiguousarray(quadratic.hessian), quadratic.penalties
    weights, gradient = quadratic.weights.copy(), quadratic.gradient.copy()
    sweep_hessian(hessian, penalties, weights, gradient, _DENSE_SWEEPS, _SWEEP_TOL)
    if (exact := _with_signs_of(quadratic, weights)) is not None:
        return exact
    saved = penalties @ (np.abs(quadratic.weights) - np.abs(weights))
    gain = saved - (weights - quadratic.weights) @ (quadratic.gradient + gradient) / 2
    if len(weights) <= (MOST_SOLVED if gain < _LATE * objective else 2 * FEW_COLUMNS):
        rest = _Quadratic(hessian, gradient, weights, penalties)
        weights = _by_active_set(rest, objective, control)
    return weights - quadratic.weights


def _with_signs_of(quadratic: _Quadratic, guess: Floats) -> Floats | None:
    """The minimising step, if its weights have the signs of `guess`."""
    hessian, gradient, weights, penalties = quadratic
    signs = np.sign(guess)
    support = np.flatnonzero((signs != 0) | (penalties == 0))
    step = np.where(signs == 0, -weights, 0.0)
    if len(support):
        block = hessian.take(support, 0).take(support, 1)
        right = (gradient + hessian @ step + penalties * signs)[support]
        step[support] -= regularised_solver(block, block.diagonal())(right)
    # Minus the gradient must be a subgradient of the penalty.
    slopes, signs = -(gradient + hessian @ step), np.sign(weights + step)
    violations = np.where(signs == 0, abs(slopes) - penalties, abs(slopes - penalties * signs))
    return step if violations.max() < _KKT_TOL else None


def _by_active_set(quadratic: _Quadratic, objective: float, control: Control) -> Floats:
    """The minimising weights, from a `DualProblem` in the changes to their signed parts.

    A `DualProblem` fixes its variables' sum, so one slack variable takes that up.
    """
    count, scale = len(quadratic.weights), np.sqrt(quadratic.hessian.diagonal())
    scale[scale == 0] = 1
    K = np.zeros((count + 1, count + 1))
    K[:count, :count] = quadratic.hessian / scale / scale[:, None]
    weights = quadratic.weights * scale
    gradient, penalties = quadratic.gradient / scale, quadratic.penalties / scale
    positive, negative = np.maximum(weights, 0), np.minimum(weights, 0)
    box = np.full(count, _BOX * math.sqrt(objective) + np.abs(weights).max() or 1.0)
    parts = DualProblem(
        rows=np.concatenate([np.arange(count), np.arange(count + 1)]),
        linear=np.concatenate([gradient + penalties, gradient - penalties, [0]]),
        lower=np.concatenate([-positive, -box, [-4 * box.sum()]]),
        upper=np.concatenate([box, -negative, [4 * box.sum()]]),
        split=2 * count + 1,
        start=np.zeros(2 * count + 1),
    )
    rise, fall = solve_dense(K, parts, control).beta[:-1].reshape(2, count)
    vanishes = (positive + rise) + (negative + fall) == 0
    return np.where(vanishes, 0.0, quadratic.weights + (rise + fall) / scale)
