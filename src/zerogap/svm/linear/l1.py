"""Coordinate descent on ½ΔᵀHΔ + slope·Δ + prices·|weights + Δ|, given H or its sparse factor.

Newton's direction under an L1 penalty: the minimum of the loss's quadratic model plus ‖θ‖₁.

Only the non-zero weights and the zeros that most want to leave zero may move in one step.

Mehrotra's interior-point method, for an L1 penalty and a squared loss on few rows in memory.

Where the penalty is weak the problem is all but a linear programme, and Newton's steps zigzag. With
θ = u - v, a multiplier α for each side of a row that has a cost, and A the rows signed by side,
each of u, v and α is zero unless its slack is:

    1 - Aᵀα,   1 + Aᵀα,   α/2cost + Aθ + sign·b - target.

A free intercept b makes Σ sign·α zero. Each step factors one matrix of rows by rows.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.data.dataset import Block
from zerogap.data.validation import is_sparse
from zerogap.linalg.cholesky import regularised_solver
from zerogap.runtime.jit import compiled, inlined, vectorised
from zerogap.runtime.progress import Control
from zerogap.svm.dense_qp import solve_dense
from zerogap.svm.dual_qp import DualProblem
from zerogap.svm.linear.dual_cd import compressed
from zerogap.svm.linear.primal import (
    Point,
    Primal,
    RowModel,
    Survey,
    narrowed,
    side_by_side,
)

_DENSE_SWEEPS = 300
_ENTRIES_SWEPT, _FEWEST_SWEEPS = 20_000_000, 20  # Of sparse columns: a few hundredths of a second.
_REDUCTION = 1e-5  # Sweeps end when one gains this share of what all have gained.


@inlined
def _best_weight(weight: float, slope: float, curvature: float, price: float) -> float:
    aim = weight * curvature - slope
    size = abs(aim) - price
    if curvature > 0:
        return math.copysign(size, aim) / curvature if size > 0 else 0.0
    return 0.0 if size < 0 else weight


@vectorised
def sweep_hessian(hessian: Floats, prices: Floats, weights: Floats, slope: Floats) -> None:
    """Improve `weights`, and keep `slope` the quadratic's gradient there."""
    gained = 0.0
    for _ in range(_DENSE_SWEEPS):
        gain = 0.0
        for j in range(len(weights)):
            new = _best_weight(weights[j], slope[j], hessian[j, j], prices[j])
            change = new - weights[j]
            if change != 0:
                weights[j], gain = new, gain + hessian[j, j] * change * change
                for k in range(len(weights)):
                    slope[k] += change * hessian[j, k]
        gained += gain
        if gain <= _REDUCTION * gained:
            break


@compiled
def sweep_columns(
    values: Floats,
    rows: Array,
    starts: Array,
    prices: Floats,
    weights: Floats,
    slope: Floats,
    image: Floats,
) -> None:
    """Improve `weights`, where H = ZᵀZ for these columns Z, and keep `image` equal to ZΔ."""
    gained = 0.0
    for _ in range(_FEWEST_SWEEPS + _ENTRIES_SWEPT // (len(values) + len(weights))):
        gain = 0.0
        for j in range(len(weights)):
            curvature, slope_here = 0.0, slope[j]
            for entry in range(starts[j], starts[j + 1]):
                curvature += values[entry] * values[entry]
                slope_here += values[entry] * image[rows[entry]]
            new = _best_weight(weights[j], slope_here, curvature, prices[j])
            change = new - weights[j]
            if change != 0:
                weights[j], gain = new, gain + curvature * change * change
                for entry in range(starts[j], starts[j + 1]):
                    image[rows[entry]] += change * values[entry]
        gained += gain
        if gain <= _REDUCTION * gained:
            break


FEW_COLUMNS = 64  # So many zeros may always move at once.
MOST_SOLVED = 1200  # Coordinates; with more, the exact solver takes tenths of a second.
_MANY_COLUMNS = 300  # With more, the Hessian of sparse rows is not worth forming.
_LATE = 1e-5  # While a rough step gains more of the objective than this, it will do.
_BOX = 1e4  # Bounds a step, in units in which a useful one is at most about 1.
_ON_FACE = 1e-7  # Beside a price of 1.


class _Model(NamedTuple):
    """½ΔᵀHΔ + slope·Δ + prices·|weights + Δ|, over the coordinates that may move."""

    hessian: Floats
    slope: Floats
    weights: Floats
    prices: Floats


def blindness(at: Point, survey: Survey) -> float:
    """How many steps this one counts as. Weights that outnumber the zone's rows herald a zigzag."""
    return max(1.0, np.count_nonzero(at.plane) / (survey.zone + 1)) ** 4


def direction(
    problem: Primal,
    at: Point,
    survey: Survey,
    gradient: Floats,
    narrowing: float,
    objective: float,
    control: Control,
) -> Floats:
    moving: Indices | slice = slice(None)
    gram, step = survey.gram, np.zeros_like(gradient)
    if len(gradient) > FEW_COLUMNS:
        moving = _moving_coordinates(at.plane, gradient)
        if len(moving) > _MANY_COLUMNS and problem.in_memory and is_sparse(problem.rows.X):
            step[moving] = _by_sparse_columns(problem, at, gradient[moving], moving, narrowing)
            gain = problem.gain(at.plane, gradient, step)
            if len(moving) > MOST_SOLVED or gain > _LATE * objective:
                return step
        gram = problem.total(partial(_gram_of_columns, problem.model, at, moving[1:] - 1))
    hessian, slope = narrowed(gram, gradient[moving], narrowing)
    model = _Model(hessian, slope, at.plane[moving], problem.penalised[moving])
    step[moving] = _minimise(model, objective, control)
    return step


def _by_sparse_columns(
    problem: Primal, at: Point, gradient: Floats, moving: Indices, narrowing: float
) -> Floats:
    """A rough step that never forms the Hessian, which would be far denser than the rows."""
    _, slopes, excess = problem.model.response(problem.rows, at)
    zone = slopes.nonzero()[0]
    roots, units = np.sqrt(slopes[zone]), np.full((len(zone), 1), problem.model.unit)
    Z = (side_by_side(units, problem.rows.X[zone][:, moving[1:] - 1]) * roots[:, None]).tocsc()
    slope = gradient - (narrowing - 1) * ((roots * excess[zone]) @ Z)
    columns, moved = compressed(math.sqrt(narrowing) * Z), at.plane[moving]
    sweep_columns(*columns, problem.penalised[moving], moved, slope, np.zeros(len(zone)))
    return moved - at.plane[moving]


def _moving_coordinates(plane: Floats, gradient: Floats) -> Indices:
    moving = plane != 0
    moving[0] = True
    eager = np.flatnonzero(~moving & (np.abs(gradient) > 1))
    count = max(FEW_COLUMNS, int(moving.sum()))
    moving[eager[np.argsort(-np.abs(gradient[eager]))[:count]]] = True
    return np.flatnonzero(moving)


def _gram_of_columns(model: RowModel, at: Point, columns: Indices, block: Block) -> Floats:
    shift = None if model.shift is None else model.shift[columns]
    X = block.X if len(columns) == block.X.shape[1] else block.X[:, columns]
    return model.gram(X, model.response(block, at), shift)


def _minimise(model: _Model, objective: float, control: Control) -> Floats:
    """Coordinate descent usually finds the signs, which make the rest one linear system."""
    hessian = np.ascontiguousarray(model.hessian)
    moved, slope = model.weights.copy(), model.slope.copy()
    sweep_hessian(hessian, model.prices, moved, slope)
    if (exact := _with_signs_of(model, moved)) is not None:
        return exact
    step = moved - model.weights
    gain = model.prices @ (np.abs(model.weights) - np.abs(moved)) - step @ (model.slope + slope) / 2
    if len(moved) <= (MOST_SOLVED if gain < _LATE * objective else 2 * FEW_COLUMNS):
        moved = _by_active_set(_Model(hessian, slope, moved, model.prices), objective, control)
    return moved - model.weights


def _with_signs_of(model: _Model, guess: Floats) -> Floats | None:
    """The minimising step, if its weights have the signs of `guess`."""
    hessian, slope, weights, prices = model
    signs = np.sign(guess)
    used = np.flatnonzero((signs != 0) | (prices == 0))
    step = np.where(signs == 0, -weights, 0.0)
    if len(used):
        block = hessian.take(used, 0).take(used, 1)
        right = (slope + hessian @ step + prices * signs)[used]
        step[used] -= regularised_solver(block, block.diagonal())(right)
    # The gradient must equal minus the price times the sign, or lie within the price at a zero.
    pull, signs = -(slope + hessian @ step), np.sign(weights + step)
    off = np.where(signs == 0, np.abs(pull) - prices, np.abs(pull - prices * signs))
    return step if off.max() < _ON_FACE else None


def _by_active_set(model: _Model, objective: float, control: Control) -> Floats:
    """The minimising weights, from a `DualProblem` in the changes to their signed parts.

    One idle variable takes up their sum.
    """
    count, scale = len(model.slope), np.sqrt(model.hessian.diagonal())
    scale[scale == 0] = 1
    K = np.zeros((count + 1, count + 1))
    K[:count, :count] = model.hessian / scale / scale[:, None]
    weights, slope, prices = model.weights * scale, model.slope / scale, model.prices / scale
    positive, negative = np.maximum(weights, 0), np.minimum(weights, 0)
    box = np.full(count, _BOX * math.sqrt(objective) + np.abs(weights).max() or 1.0)
    parts = DualProblem(
        rows=np.concatenate([np.arange(count), np.arange(count + 1)]),
        linear=np.concatenate([slope + prices, slope - prices, [0]]),
        lower=np.concatenate([-positive, -box, [-4 * box.sum()]]),
        upper=np.concatenate([box, -negative, [4 * box.sum()]]),
        split=2 * count + 1,
        start=np.zeros(2 * count + 1),
    )
    rise, fall = solve_dense(K, parts, control).beta[:-1].reshape(2, count)
    vanishes = (positive + rise) + (negative + fall) == 0
    return np.where(vanishes, 0.0, model.weights + (rise + fall) / scale)
