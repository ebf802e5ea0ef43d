"""Conjugate gradients on a Gram matrix that is well conditioned, in place of its Cholesky factor.

A sparse matrix of a thousand columns has a Gram matrix that costs less to form than to factor. The
model keeps it all the same, so the factor can be made later, for standard errors.
"""

import math

import numpy as np
from scipy.linalg import blas

from zerogap.arrays import Floats
from zerogap.least_squares.certify import certify
from zerogap.least_squares.direct import CANCELLATION, UNREFINED_ACCURACY, offsets_hide_dependence
from zerogap.least_squares.factor import EPSILON, Factor
from zerogap.least_squares.model import LeastSquaresModel, model_of
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.linalg.cg import conjugate_gradients, ritz_range

_COLUMNS_PER_STEP = 32  # With more steps than that in the first run, Cholesky is the quicker.
_SOLVING_STEPS = 3  # For each of those, since the second run goes on to the level of rounding.
# A random vector is this nearly orthogonal to a given null vector less than once in ten million.
_PROBE_REDUCTION = 1e-9
_FIRST_STEPS = 3  # Too few to tell the pace by.


class _ScaledGram:
    """The features' Gram matrix with the penalty, centred and scaled to a unit diagonal.

    Vectors are over all of Z = [1, X, y], and are zero at both ends.
    """

    def __init__(self, factor: Factor, has_intercept: bool, alpha: float) -> None:
        square = self.square = factor.matrix
        self.means = square[0] / square[0, 0] * has_intercept
        self.penalties = np.pad(np.full(factor.n_features, alpha), 1)
        curvatures = square.diagonal() - square[0] * self.means + alpha
        with np.errstate(all="ignore"):
            self.units = np.pad(curvatures[1:-1] ** -0.5, 1)

    def unscaled_times(self, vector: Floats) -> Floats:
        image: Floats = blas.dsymv(1.0, self.square.T, vector)
        return image - self.means * float(image[0]) + self.penalties * vector

    def times(self, vector: Floats) -> Floats:
        return np.asarray(self.units * self.unscaled_times(self.units * vector))

    def extreme_eigenvalues(self, limit: int) -> tuple[float, float] | None:
        """From a run on a random vector, which converges only at full rank. None if it is slow."""
        history: list[tuple[float, float]] = []

        def is_behind() -> bool:
            """Whether it falls short of half the pace that would finish within the limit."""
            reduction, steps = math.prod(ratio for _, ratio in history), len(history)
            return bool(steps > _FIRST_STEPS and reduction > _PROBE_REDUCTION ** (steps / limit))

        noise = np.pad(np.random.default_rng(0).normal(size=len(self.units) - 2), 1)
        goal = _PROBE_REDUCTION**2
        conjugate_gradients(self.times, noise, np.copy, limit, goal, 0.0, is_behind, history)
        return ritz_range(history) if math.prod(ratio for _, ratio in history) <= goal else None


def solve_without_cholesky(
    factor: Factor, settings: LeastSquaresSettings
) -> LeastSquaresModel | None:
    """For one target. None unless Cholesky's answer would need no refinement either."""
    if not factor.in_range:
        return None
    has_intercept, limit = settings.fit_intercept, factor.n_features // _COLUMNS_PER_STEP
    about = factor if has_intercept else factor.about(np.zeros_like(factor.shift))
    gram = _ScaledGram(about, has_intercept, settings.penalty)
    norms, shift = about.norms, about.shift
    if not np.isfinite(gram.units).all() or (extremes := gram.extreme_eigenvalues(limit)) is None:
        return None
    least, condition = extremes[0], math.sqrt(extremes[1] / extremes[0])
    excess = max(1.0, (gram.units * norms).max())  # What imperfect centring costs.
    if not EPSILON * (condition * excess) ** 2 < UNREFINED_ACCURACY:
        return None
    if offsets_hide_dependence(shift[:-1], norms, condition):
        return None
    right = gram.units * (gram.square[-1] - gram.means * gram.square[-1, 0])
    found = conjugate_gradients(gram.times, right, np.copy, _SOLVING_STEPS * limit, EPSILON**2)
    row = gram.units * found.solution
    row[-1] = -1
    gradient = gram.unscaled_times(row)
    squares, row[0] = row @ gradient, 0.0 - gram.means @ row
    total = np.square(row * norms).sum() + norms[-1] ** 2
    if found.steps == _SOLVING_STEPS * limit or squares <= CANCELLATION * total:
        return None
    # The Gram matrix cannot see its own rounding, which tilts the columns against the residuals.
    distance = np.linalg.norm(gram.units * gradient) / math.sqrt(least)
    distances = np.array([distance + EPSILON * condition * math.sqrt(squares)])
    row[0] -= row[1:] @ shift
    theta = row[None, :-1]
    return model_of(
        theta,
        factor.one_target,
        settings=settings,
        certificate=certify(theta, distances, norms, shift, settings, factor.n_features, condition),
        solver="normal",
        factor=factor,
        residual_squares=np.array([squares]),
    )
