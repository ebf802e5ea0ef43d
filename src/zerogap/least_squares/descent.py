"""Gradient descent and Newton's method, which keep their paths for a reader to follow."""

from itertools import islice

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, InMemory
from zerogap.data.products import shifted
from zerogap.least_squares.certify import residual_scales
from zerogap.least_squares.direct import factorise, gradients, refine
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.objective import LeastSquares, Trace
from zerogap.least_squares.rank import Basis
from zerogap.least_squares.settings import LeastSquaresSettings

_MAX_DESCENT_STEPS = 100_000  # Unless `max_iter` says otherwise.
_KEPT_THETAS = 1000  # A trace keeps the first iterates, and the losses of all.
_STEPS_BETWEEN_TESTS = 10  # After those, since a test of convergence costs more than a step.


def fit_newton(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """One step from zero reaches the minimum; refinement removes that step's rounding."""
    dataset = InMemory(block, settings.n_jobs)
    factorisation = factorise(dataset, settings)
    basis, objective = factorisation.basis, _objective(block, settings)
    path = [np.zeros(objective.n_parameters)]
    path.append(objective.newton_step(path[0], basis))
    losses = np.array([objective.loss(theta) for theta in path])
    gradient_norms = np.array([np.linalg.norm(objective.gradient(theta)) for theta in path])
    start = _with_target(path[1], basis)
    theta, squares, distance = refine(dataset, basis, start, basis.norms[-1:], settings.penalty)
    traces = (Trace(np.array(path), losses, gradient_norms),)
    return factorisation.model(
        theta[:, :-1], distance, settings, residual_squares=squares, traces=traces
    )


def fit_descent(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """A learning rate applies to the data as given; the line search, to standardised columns."""
    dataset = InMemory(block, settings.n_jobs)
    factorisation = factorise(dataset, settings)  # Only to know when to stop, and the rank.
    basis = factorisation.basis
    centre, preconditioner = np.zeros_like(basis.factor.shift), None
    if settings.learning_rate is None:
        centre, preconditioner = _standardisation(basis, settings.penalty)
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
        scale = residual_scales(restored(theta)[:, :-1], basis.norms, basis.factor.shift, tol)
        return bool(np.linalg.norm(basis.solve_transposed(row)) <= tol * scale[0] / 2)

    thetas, losses, gradient_norms = [], [], []
    steps = objective.descend(
        np.zeros(objective.n_parameters), settings.learning_rate, preconditioner
    )
    for taken, (theta, loss, gradient) in enumerate(
        islice(steps, 1 + (settings.max_iter or _MAX_DESCENT_STEPS))
    ):
        losses.append(loss)
        gradient_norms.append(np.sqrt(gradient @ gradient))
        if taken <= _KEPT_THETAS:
            thetas.append(restored(theta)[0, -1 - len(theta) : -1])
        is_due = taken < _KEPT_THETAS or taken % _STEPS_BETWEEN_TESTS == 0
        if is_due and is_close(theta, gradient):
            break
    final = restored(theta)
    gradient, squares = gradients(dataset, basis.factor.shift, final, settings.penalty)
    return factorisation.model(
        final[:, :-1],
        np.linalg.norm(basis.solve_transposed(gradient), axis=0),
        settings,
        "iteration_limit",
        residual_squares=squares,
        traces=(Trace(np.array(thetas), np.array(losses), np.array(gradient_norms)),),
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
    means = factor.sums[1:] / factor.sums[0] if basis.has_intercept else np.zeros_like(factor.shift)
    curvatures = basis.norms[:-1] ** 2
    curvatures[1:] += alpha - curvatures[0] * means[:-1] ** 2
    preconditioner = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    return factor.shift + means, preconditioner[1 - basis.has_intercept :]
