"""For features too many to factor: A = √D·(X - mean), as products that never form it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.certificate import LeastSquaresCertificate, Status
from zerogap.data.dataset import Block
from zerogap.data.gram_operator import gram_operator
from zerogap.data.products import compressed, dense, frozen, shifted, typical_shift
from zerogap.data.validation import is_sparse, require_finite
from zerogap.least_squares.certify import candidate_distances, certify, coordinate_distances
from zerogap.least_squares.factor import lengths, targets_of
from zerogap.least_squares.model import LeastSquaresModel, model_of
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.jit import compiled


class Point(NamedTuple):
    """Coefficients, and the loss about them. Each field has a row or an entry for each target."""

    theta: Floats  # Over [1, X].
    residuals: Floats  # A·slopes - b.
    gradient: Floats  # Over [1, X - mean].
    squares: Floats  # Twice the loss, with its penalty.


class CentredData:
    """A, and the targets b treated likewise. Without an intercept nothing is centred."""

    def __init__(self, block: Block, settings: LeastSquaresSettings) -> None:
        X, Y, weights = block.X, targets_of(block), block.weights
        if weights is not None and not weights.all():
            require_finite(X, "X")
            X, Y, weights = X[weights > 0], Y[weights > 0], weights[weights > 0]
        self.has_intercept, self.one_target = settings.fit_intercept, block.y.ndim == 1
        self.n_rows, self.n_features = X.shape
        self.shift = np.zeros(X.shape[1] + Y.shape[1])
        if self.has_intercept:
            self.shift = typical_shift(X, weights, Y)
        self.rows, Y = shifted(X, self.shift[: X.shape[1]]), Y - self.shift[X.shape[1] :]
        self.n_jobs, self._is_weighted = settings.n_jobs, weights is not None
        weights = np.ones(len(Y)) if weights is None else weights
        sums, self.squares = _column_moments(self.rows, weights)
        if not np.isfinite(self.squares).all():
            require_finite(block.X, "X")
        share = 1 / weights.sum() if self.has_intercept else 0.0
        self.mean, self.target_mean = sums * share, weights * share @ Y
        self.root_weights = np.sqrt(weights)
        self.targets = (Y - self.target_mean).T * self.root_weights  # A row for each.
        self.target_norms = lengths(self.targets.T)
        self.norms = np.append(np.sqrt(np.append(weights.sum(), self.squares)), self.target_norms)
        # The unit vector that centring takes out of the columns, or zero.
        self.constant = self.root_weights * math.sqrt(share)

    def times(self, slopes: Floats) -> Floats:
        """A·v, for a vector v or for each row of a matrix."""
        product: Floats = (
            (self.rows @ slopes.T).T - (slopes @ self.mean)[..., None]
        ) * self.root_weights
        return product

    def transposed_times(self, values: Floats) -> Floats:
        """Aᵀ·u, likewise."""
        product: Floats = (self.project(values) * self.root_weights) @ self.rows
        return product

    def gram_times(self, slopes: Floats) -> Floats:
        """AᵀA·v."""
        product = self._column_gram(slopes)
        product -= self.norms[0] ** 2 * (self.mean @ slopes) * self.mean
        return product

    def row_gram_times(self, values: Floats) -> Floats:
        """AAᵀ·u."""
        return self.project(self._row_gram(self.project(values)))

    def project(self, values: Floats) -> Floats:
        """Taking √w out of u is the same as centring X, and is cheaper."""
        projected: Floats = values - (values @ self.constant)[..., None] * self.constant
        return projected

    @cached_property
    def _column_gram(self) -> Callable[[Floats], Floats]:
        return gram_operator(self.rows, self.root_weights, self.n_jobs)

    @cached_property
    def _row_gram(self) -> Callable[[Floats], Floats]:
        return gram_operator(self.rows, self.root_weights, self.n_jobs, transposed=True)

    def matrix(self, spare_columns: int = 0) -> Floats:
        """A itself, in C order, and after it columns for the caller to fill."""
        whole = np.empty((self.n_rows, self.n_features + spare_columns))
        matrix = np.subtract(dense(self.rows), self.mean, out=whole[:, : self.n_features])
        if self._is_weighted:
            matrix *= self.root_weights[:, None]
        return whole

    def theta(self, slopes: Floats) -> Floats:
        """Each row of slopes, with its best intercept in front."""
        return np.column_stack([self._intercepts(slopes), slopes])

    def _intercepts(self, slopes: Floats) -> Floats:
        shifts = self.shift[self.n_features :] - slopes @ self.shift[: self.n_features]
        return np.asarray(shifts + (self.target_mean - slopes @ self.mean))

    def point(self, theta: Floats, alpha: float) -> Point:
        slopes = theta[:, 1:]
        residuals = self.times(slopes) - self.targets
        intercept_gradient = (theta[:, 0] - self._intercepts(slopes)) * self.norms[0] ** 2
        gradient = alpha * theta
        gradient[:, 0] = intercept_gradient
        gradient[:, 1:] += self.transposed_times(residuals)
        squares = np.square(residuals).sum(axis=1) + alpha * np.einsum("ij,ij->i", slopes, slopes)
        return Point(theta, residuals, gradient, squares)

    def distances_towards(self, at: Point, candidates: Floats, alpha: float) -> Floats:
        """How far the fitted values move towards those of other slopes while the loss falls."""
        moves = np.pad(candidates - at.theta[:, 1:], ((0, 0), (1, 0)))
        changes = lengths(np.hstack([self.times(moves[:, 1:]), math.sqrt(alpha) * moves]).T)
        return candidate_distances(moves, at.gradient, changes, at.squares, self.norms, self.shift)

    def certify(
        self,
        at: Point,
        settings: LeastSquaresSettings,
        distances: Floats | float = 0.0,
        failure: Status = "stalled",
    ) -> LeastSquaresCertificate:
        """By `distances` from the optimum, or by a single coefficient's move if that is longer."""
        alone = coordinate_distances(at.gradient, at.theta, self.norms, settings)
        longest = np.maximum(alone, distances)
        return certify(at.theta, longest, self.norms, self.shift, settings, failure=failure)

    def model(
        self,
        at: Point,
        settings: LeastSquaresSettings,
        certificate: LeastSquaresCertificate,
        **fields: Any,
    ) -> LeastSquaresModel:
        fields |= {"settings": settings, "certificate": certificate, "residual_squares": at.squares}
        return model_of(at.theta, self.one_target, **fields)


def _column_moments(X: Matrix, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted sum of each column's entries, and of their squares."""
    if is_sparse(X):
        moments = np.zeros((X.shape[1], 2))
        _sparse_moments(*compressed(X), frozen(weights), moments)
        return moments[:, 0], moments[:, 1].copy()
    with np.errstate(all="ignore"):
        return weights @ X, np.einsum("i,ij,ij->j", weights, X, X)


@compiled
def _sparse_moments(
    data: Floats, columns: Array, starts: Array, weights: Floats, moments: Floats
) -> None:
    for row in range(len(weights)):
        for at in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column, weighted = np.uintp(columns[at]), weights[row] * data[at]
            moments[column, 0] += weighted
            moments[column, 1] += weighted * data[at]
