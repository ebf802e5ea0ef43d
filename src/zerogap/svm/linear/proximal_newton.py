"""Newton's direction under an L1 penalty: the minimum of the loss's quadratic model plus ‖θ‖₁.

Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions". A
step moves only a working set: the non-zero weights, and the zeros that violate their optimality
condition most.
"""

import math
from functools import partial

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.dataset import Block
from zerogap.data.validation import is_sparse
from zerogap.linalg.cholesky import regularised_solver
from zerogap.linalg.coordinate_descent import Penalty, sweep_columns, unsigned_compressed
from zerogap.linalg.l1_quadratic import Quadratic, minimise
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
DENSE_SWEEPS = 300
_ENTRIES_SWEPT, _FEWEST_SWEEPS = 20_000_000, 20  # Of sparse columns: a few hundredths of a second.
_SWEEP_TOL = 1e-5  # Sweeps end when one gains this share of what all have gained.
_LATE = 1e-5  # While an inexact step gains more of the objective than this, it will do.
_DAMPING, FLAT_CURVATURE = 1e-12, 1e-4  # The second stands in for none, beside a penalty of 1.
_KKT_TOL = 1e-7  # Beside a penalty of 1.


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
    step[working] = _step(
        hessian, gradient, at.theta[working], _penalty(primal, working), objective
    )
    return step


def _penalty(primal: Primal, working: Indices | slice) -> Penalty:
    l1 = np.array(primal.penalised[working], float)
    return Penalty(l1, np.zeros(len(l1)), False)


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
    penalty, image = _penalty(primal, working), np.zeros(len(rows))
    offsets, curvatures = np.zeros(len(working)), delta_ratio * Z.power(2).sum(axis=0)
    sweep_columns(
        columns, offsets, curvatures, penalty, weights, gradient, image, sweeps, _SWEEP_TOL
    )
    return weights - at.theta[working]


def _hessian_of_columns(model: RowModel, at: Iterate, columns: Indices, block: Block) -> Floats:
    shift = None if model.shift is None else model.shift[columns]
    X = block.X if len(columns) == block.X.shape[1] else block.X[:, columns]
    return model.hessian(X, model.derivatives(block, at), shift)


def _step(
    hessian: Floats, gradient: Floats, weights: Floats, penalty: Penalty, objective: float
) -> Floats:
    """What minimises ½ΔᵀHΔ + gradient·Δ + the penalty of weights + Δ, by the lasso's solver."""
    damped, diagonal = np.array(hessian, order="C"), hessian.diagonal()
    # Where every row's loss is linear, only this bounds the step.
    np.fill_diagonal(damped, np.where(diagonal > 0, diagonal * (1 + _DAMPING), FLAT_CURVATURE))
    quadratic = Quadratic(damped, damped @ weights - gradient, float(objective))
    # It is no sum of squares, so it has no gap to stop on, and runs until it gains nothing.
    sweeps = DENSE_SWEEPS if len(weights) <= MOST_SOLVED else _FEWEST_SWEEPS
    (found,) = minimise(quadratic, penalty, np.ones(1), weights, -1.0, sweeps).weights
    exact = _with_signs(hessian, gradient, weights, penalty.l1, np.sign(found))
    return found - weights if exact is None else exact


def _with_signs(
    hessian: Floats, gradient: Floats, weights: Floats, penalties: Floats, signs: Floats
) -> Floats | None:
    """The minimising step, if it leaves the weights with these signs.

    The dual point needs it to more digits than a difference of weights has.
    """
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
