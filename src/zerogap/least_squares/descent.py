"""The solvers that walk on the objective itself: gradient descent and Newton's method."""

from itertools import islice

import numpy as np

from zerogap.arrays import Floats
from zerogap.least_squares.basis import Basis
from zerogap.least_squares.certifying import yardsticks
from zerogap.least_squares.direct import decompose
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.objective import LeastSquares, Trace
from zerogap.least_squares.refinement import gradients, refine
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.dataset import Block, InMemory
from zerogap.matrix.products import shifted

_MOST_STEPS = 100_000
_KEPT_THETAS = 1000
_STEPS_BETWEEN_TESTS = 10


def fit_newton(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """One step from zero reaches the minimum; refinement removes that step's rounding."""
    dataset = InMemory(block, settings.n_jobs)
    decomposition = decompose(dataset, settings)
    basis, objective = decomposition.basis, _objective(block, settings)
    path = [np.zeros(objective.n_parameters)]
    path.append(objective.newton_step(path[0], basis))
    losses = np.array([objective.loss(theta) for theta in path])
    slopes = np.array([np.linalg.norm(objective.gradient(theta)) for theta in path])
    start = _with_target(path[1], basis)
    theta, squares, distance = refine(dataset, basis, start, basis.norms[-1:], settings.penalty)
    traces = (Trace(np.array(path), losses, slopes),)
    return decomposition.model(
        theta[:, :-1], distance, settings, residual_squares=squares, traces=traces
    )


def fit_descent(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """A learning rate applies to the data as given; the line search, to standardised columns."""
    dataset = InMemory(block, settings.n_jobs)
    decomposition = decompose(dataset, settings)  # Only to know when to stop, and the rank.
    basis = decomposition.basis
    centre, metric = np.zeros_like(basis.factor.shift), None
    if settings.learning_rate is None:
        centre, metric = _standardisation(basis, settings.penalty)
    moved = Block(shifted(block.X, centre[:-1]), block.y - centre[-1], block.weights)
    objective = _objective(moved, settings)

    def restored(theta: Floats) -> Floats:
        row = _with_target(theta, basis)
        row[:, 0] -= row[:, 1:] @ centre
        return row

    def is_close(theta: Floats, gradient: Floats) -> bool:
        row = _with_target(gradient, basis)[:, :-1]
        row[:, 1:] += row[0, 0] * (centre - basis.factor.shift)[:-1]
        tol = settings.tolerance
        unit = yardsticks(restored(theta)[:, :-1], basis.norms, basis.factor.shift, tol)
        return bool(np.linalg.norm(basis.whiten(row)) <= tol * unit[0] / 2)

    thetas, losses, slopes = [], [], []
    steps = objective.descend(np.zeros(objective.n_parameters), settings.learning_rate, metric)
    for taken, (theta, loss, gradient) in enumerate(
        islice(steps, 1 + (settings.max_iter or _MOST_STEPS))
    ):
        losses.append(loss)
        slopes.append(np.sqrt(gradient @ gradient))
        if taken <= _KEPT_THETAS:
            thetas.append(restored(theta)[0, -1 - len(theta) : -1])
        if (taken < _KEPT_THETAS or taken % _STEPS_BETWEEN_TESTS == 0) and is_close(
            theta, gradient
        ):
            break
    final = restored(theta)
    gradient, squares = gradients(dataset, basis.factor.shift, final, settings.penalty)
    return decomposition.model(
        final[:, :-1],
        np.linalg.norm(basis.whiten(gradient), axis=0),
        settings,
        "iteration_limit",
        residual_squares=squares,
        traces=(Trace(np.array(thetas), np.array(losses), np.array(slopes)),),
        iterations=taken,
    )


def _objective(block: Block, settings: LeastSquaresSettings) -> LeastSquares:
    return LeastSquares(
        block.X,
        block.y,
        block.weights,
        alpha=settings.penalty,
        fit_intercept=settings.fit_intercept,
    )


def _with_target(theta: Floats, basis: Basis) -> Floats:
    """An objective's θ as one row over [1, X, y]."""
    return np.concatenate([[] if basis.has_intercept else [0.0], theta, [-1.0]])[None]


def _standardisation(basis: Basis, alpha: float) -> tuple[Floats, Floats]:
    """The centre of [X, y], and one over the Hessian's diagonal about it."""
    factor = basis.factor
    means = factor.sums[1:] / factor.sums[0] * basis.has_intercept
    curvatures = basis.norms[:-1] ** 2
    curvatures[1:] += alpha - curvatures[0] * means[:-1] ** 2
    metric = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    return factor.shift + means, metric[1 - basis.has_intercept :]
