"""Newton's direction under an L2 penalty: by Cholesky, or by conjugate gradients."""

from functools import partial

import numpy as np

from zerogap.arrays import Floats
from zerogap.matrix import products
from zerogap.matrix.dataset import Block
from zerogap.runtime.control import Control
from zerogap.svm.exact.cholesky import solver
from zerogap.svm.linear.primal import Point, Primal, RowModel, Survey

# An intercept that no row holds in place is sent this many widths away, for the line search to cut.
_BLIND_STEP = 1e6
_CG_STEPS = 1000
_CG_REDUCTION = 1e-3  # Of the squared residual.
# Scaling by the whole diagonal would spread out the many eigenvalues that the penalty makes equal.
_DIAGONAL_SHARE = 0.01


def smooth_gradient(problem: Primal, at: Point, survey: Survey) -> Floats:
    """The gradient of all but an L1 penalty."""
    pull = survey.pull + problem.pull
    return -pull if problem.l1 else problem.penalised * at.plane - pull


def _damped(diagonal: Floats, gradient: Floats, width: float) -> Floats:
    if not diagonal.all():
        blind = diagonal == 0
        diagonal[blind] = np.abs(gradient[blind]) / (_BLIND_STEP * width) + 1e-300
    return diagonal


def narrowed(gram: Floats, gradient: Floats, narrowing: float) -> tuple[Floats, Floats]:
    """The loss's Hessian and the gradient under a ramp that much narrower, with the same zone."""
    if narrowing == 1:
        return gram[:-1, :-1], gradient
    return narrowing * gram[:-1, :-1], gradient - (narrowing - 1) * gram[-1, :-1]


def by_cholesky(
    problem: Primal, at: Point, survey: Survey, gradient: Floats, narrowing: float
) -> Floats:
    hessian, gradient = narrowed(survey.gram, gradient, narrowing)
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
    added = np.where(diagonal + problem.penalised, problem.penalised, scale)
    step, residual = np.zeros_like(gradient), -gradient
    direction = residual / scale
    size = first_size = residual @ direction
    for _ in range(_CG_STEPS):
        image = problem.total(partial(_curvature, problem.model, at, direction))
        image += added * direction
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
