"""Newton's direction at a point: by Cholesky, by conjugate gradients, or under an L1 penalty."""

import math
from functools import partial

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.matrix import products
from zerogap.matrix.dataset import Block
from zerogap.runtime.control import Control
from zerogap.svm.dual import DualProblem
from zerogap.svm.exact import solve_dense
from zerogap.svm.exact.cholesky import solver
from zerogap.svm.linear.primal import Point, Primal, RowModel, Survey

# An intercept that no row holds in place is sent this many widths away, for the line search to cut.
_BLIND_STEP = 1e6
_CG_STEPS = 1000
_CG_REDUCTION = 1e-3  # Of the squared residual.
# Scaling by the whole diagonal would spread out the many eigenvalues that the penalty makes equal.
_DIAGONAL_SHARE = 0.01
_NEW_COLUMNS = 64  # At least so many zero weights may leave zero in one L1 step.
_L1_BOX = 1e4  # Bounds a step, in units in which a useful one is at most about 1.


def smooth_gradient(problem: Primal, at: Point, survey: Survey) -> Floats:
    """The gradient of all but an L1 penalty."""
    pull = survey.pull + problem.pull
    return -pull if problem.l1 else problem.penalised * at.plane - pull


def _damped(diagonal: Floats, gradient: Floats, width: float) -> Floats:
    if not diagonal.all():
        blind = diagonal == 0
        diagonal[blind] = np.abs(gradient[blind]) / (_BLIND_STEP * width) + 1e-300
    return diagonal


def _narrowed(gram: Floats, gradient: Floats, narrowing: float) -> tuple[Floats, Floats]:
    """The loss's Hessian and the gradient under a ramp that much narrower, with the same zone."""
    if narrowing == 1:
        return gram[:-1, :-1], gradient
    return narrowing * gram[:-1, :-1], gradient - (narrowing - 1) * gram[-1, :-1]


def by_cholesky(
    problem: Primal, at: Point, survey: Survey, gradient: Floats, narrowing: float
) -> Floats:
    hessian, gradient = _narrowed(survey.gram, gradient, narrowing)
    diagonal = _damped(hessian.diagonal() + problem.penalised, gradient, at.width)
    return -solver(hessian, diagonal)(gradient)


def _curvature(model: RowModel, at: Point, vector: Floats, block: Block) -> Floats:
    weighted = model.response(block, at)[1] * model.scores(block.X, vector)
    return model.pull(block.X, weighted, weighted.sum())


def _diagonal(model: RowModel, at: Point, block: Block) -> Floats:
    slopes, rows = model.response(block, at)[1], products.shifted(block.X, model.shift)
    return np.append(model.unit**2 * slopes.sum(), products.transposed_times(rows * rows, slopes))


def by_conjugate_gradients(
    problem: Primal, at: Point, gradient: Floats, control: Control
) -> Floats:
    """An inexact step for wide data. `problem` needs only the zone's rows."""
    diagonal = _DIAGONAL_SHARE * problem.total(partial(_diagonal, problem.model, at))
    scale = _damped(diagonal + problem.penalised, gradient, at.width)
    step, residual = np.zeros_like(gradient), -gradient
    direction = residual / scale
    size = first_size = residual @ direction
    for _ in range(_CG_STEPS):
        image = problem.total(partial(_curvature, problem.model, at, direction))
        image += problem.penalised * direction
        if not (curvature := direction @ image) > 0:
            return step + direction
        step += size / curvature * direction
        residual -= size / curvature * image
        scaled = residual / scale
        size, last_size = residual @ scaled, size
        if size <= _CG_REDUCTION * first_size or control.out_of_time():
            break
        direction = scaled + size / last_size * direction
    return step


def _gram_of_columns(model: RowModel, at: Point, columns: Indices, block: Block) -> Floats:
    shift = None if model.shift is None else model.shift[columns]
    X = block.X if len(columns) == block.X.shape[1] else block.X[:, columns]
    return model.gram(X, model.response(block, at), shift)


def _moving_coordinates(plane: Floats, gradient: Floats) -> Indices:
    """The intercept, the non-zero weights, and as many again of the zeros that most want to move."""
    moving = plane != 0
    moving[0] = True
    eager = np.flatnonzero(~moving & (np.abs(gradient) > 1))
    count = max(_NEW_COLUMNS, int(moving.sum()))
    moving[eager[np.argsort(-np.abs(gradient[eager]))[:count]]] = True
    return np.flatnonzero(moving)


def with_l1_penalty(
    problem: Primal,
    at: Point,
    gradient: Floats,
    narrowing: float,
    objective: float,
    control: Control,
) -> Floats:
    """The exact minimum of the quadratic model plus the penalty.

    That is a `DualProblem` in the changes to each weight's positive and negative parts, with one
    idle variable to take up their sum.
    """
    moving = _moving_coordinates(at.plane, gradient)
    gram = problem.total(partial(_gram_of_columns, problem.model, at, moving[1:] - 1))
    gram, slope = _narrowed(gram, gradient[moving], narrowing)
    count, scale = len(moving), np.sqrt(gram.diagonal())
    scale[scale == 0] = 1
    K = np.zeros((count + 1, count + 1))
    K[:count, :count] = gram / scale / scale[:, None]
    weights, price = at.plane[moving] * scale, problem.penalised[moving]
    positive, negative = np.maximum(weights, 0), np.minimum(weights, 0)
    box = np.full(count, _L1_BOX * math.sqrt(abs(objective)) + np.abs(weights).max() or 1.0)
    parts = DualProblem(
        rows=np.concatenate([np.arange(count), np.arange(count + 1)]),
        linear=np.concatenate([(slope + price) / scale, (slope - price) / scale, [0]]),
        lower=np.concatenate([-positive, -box, [-4 * box.sum()]]),
        upper=np.concatenate([box, -negative, [4 * box.sum()]]),
        split=2 * count + 1,
        start=np.zeros(2 * count + 1),
    )
    rise, fall = solve_dense(K, parts, control).beta[:-1].reshape(2, count)
    step = np.zeros_like(gradient)
    vanishes = (positive + rise) + (negative + fall) == 0
    step[moving] = np.where(vanishes, -at.plane[moving], (rise + fall) / scale)
    return step
