"""A = √D·(X - mean) as products, never formed, for data with too many features to factor.

More features than rows: factor the small matrix AAᵀ, where A is the weighted and centred X.

The answer lies in A's row space, so it is the shortest one.

Ridge regression with coefficients ≥ 0, for features too many to factor.

With A the weighted and centred X, the slopes are max(0, Aᵀu) at the minimum of the smooth dual
½‖max(0, Aᵀu)‖² + ½α‖u‖² - bᵀu. A Newton step on it is an ordinary ridge fit to the columns that
are positive now, and a few such steps settle which those are.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.certificate import LeastSquaresCertificate, Status
from zerogap.data.dataset import Block
from zerogap.data.products import dense, gram_operator, shifted, typical_shift
from zerogap.data.validation import is_sparse, require_finite
from zerogap.least_squares.certify import (
    certificate_of,
    column_distances,
    rival_distances,
    yardsticks,
)
from zerogap.least_squares.factor import lengths, targets_of, triangle_of
from zerogap.least_squares.model import LeastSquaresModel, model_of
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.linalg import cholesky


class Centred:
    """A, and the targets b treated likewise. Without an intercept nothing is centred."""

    def __init__(self, block: Block, has_intercept: bool, n_jobs: int | None = None) -> None:
        require_finite(block.X, "X")
        X, Y, weights = block.X, targets_of(block), block.weights
        if weights is not None and not weights.all():
            X, Y, weights = X[weights > 0], Y[weights > 0], weights[weights > 0]
        self.has_intercept, self.one_target = has_intercept, block.y.ndim == 1
        self.n_rows, self.n_features = X.shape
        self.shift = typical_shift(X, weights, Y) * has_intercept
        self.rows, Y = shifted(X, self.shift[: X.shape[1]]), Y - self.shift[X.shape[1] :]
        self._columns, self._weights, self._n_jobs = self.rows.T, weights, n_jobs
        weights = np.ones(len(Y)) if weights is None else weights
        shares = weights * has_intercept / weights.sum()
        self.roots, self.mean, self.target_mean = np.sqrt(weights), shares @ self.rows, shares @ Y
        self.targets = (Y - self.target_mean).T * self.roots  # A row for each.
        if is_sparse(X):
            self.squares = weights @ self.rows.power(2)
        else:
            self.squares = np.einsum("i,ij,ij->j", weights, self.rows, self.rows)
        self.norms = np.concatenate(
            [np.sqrt([weights.sum()]), np.sqrt(self.squares), lengths(self.targets.T)]
        )

    def times(self, slopes: Floats) -> Floats:
        """A·v, for a vector v or for each row of a matrix."""
        return ((self.rows @ slopes.T) - self.mean @ slopes.T).T * self.roots  # type: ignore[no-any-return]

    def transposed_times(self, values: Floats) -> Floats:
        """Aᵀ·u, likewise."""
        return (self._columns @ (self._level(values) * self.roots).T).T  # type: ignore[no-any-return]

    def gram_times(self, slopes: Floats) -> Floats:
        """AᵀA·v."""
        return self._by_rows(slopes) - self.mean * (self.norms[0] ** 2 * (self.mean @ slopes))  # type: ignore[no-any-return]

    def row_gram_times(self, values: Floats) -> Floats:
        """AAᵀ·u."""
        return self._level(self._by_columns(self._level(values) * self.roots) * self.roots)

    def _level(self, values: Floats) -> Floats:
        """Taking √w out of u is the same as centring X, and is cheaper."""
        if not self.has_intercept:
            return values
        return values - (values @ self.roots)[..., None] * (self.roots / self.norms[0] ** 2)  # type: ignore[no-any-return]

    @cached_property
    def _by_rows(self) -> Callable[[Floats], Floats]:
        return gram_operator(self.rows, self._weights, self._n_jobs)

    @cached_property
    def _by_columns(self) -> Callable[[Floats], Floats]:
        return gram_operator(self._columns, None, self._n_jobs)

    def row_gram(self) -> tuple[Floats, Floats]:
        """AAᵀ + ffᵀ and f, where f fills the null space that centring leaves.

        As b is orthogonal to f, it changes no solution.
        """
        leaning = self.rows @ self.mean - self.mean @ self.mean / 2
        square = dense(self.rows @ self._columns)
        variances = (square.diagonal() - 2 * leaning) * self.roots**2
        filling = self.has_intercept * abs(variances.mean()) / self.norms[0] ** 2
        square -= leaning - filling
        square -= leaning[:, None]
        square *= self.roots
        square *= self.roots[:, None]
        return square, self.roots * math.sqrt(filling)

    def theta(self, slopes: Floats) -> Floats:
        """Each row of slopes, with its best intercept in front."""
        intercept = self.shift[self.n_features :] - slopes @ self.shift[: self.n_features]
        return np.column_stack([intercept + (self.target_mean - slopes @ self.mean), slopes])

    def certify(
        self,
        theta: Floats,
        settings: LeastSquaresSettings,
        failure: Status = "stalled",
        rivals: Floats | None = None,
    ) -> tuple[LeastSquaresCertificate, Floats]:
        """The certificate of rows θ over [1, X], and twice their losses.

        `rivals` are other slopes, which must not be much better.
        """
        slopes, alpha = theta[:, 1:], settings.penalty
        residuals = self.times(slopes) - self.targets
        misplaced = (theta[:, 0] - self.theta(slopes)[:, 0]) * self.norms[0] ** 2
        gradient = np.column_stack([misplaced, self.transposed_times(residuals) + alpha * slopes])
        distance = column_distances(gradient, theta, self.norms, settings)
        squares = np.square(residuals).sum(axis=1) + alpha * np.square(slopes).sum(axis=1)
        if rivals is not None:
            moves = np.pad(rivals - slopes, ((0, 0), (1, 0)))
            images = np.hstack([self.times(moves[:, 1:]), math.sqrt(alpha) * moves])
            parts = moves, gradient, lengths(images.T), squares, self.norms, self.shift
            distance = np.maximum(distance, rival_distances(*parts))
        scaled = distance / yardsticks(theta, self.norms, self.shift, settings.tolerance)
        return certificate_of(scaled, settings, failure=failure), squares

    def model(
        self, slopes: Floats, settings: LeastSquaresSettings, failure: Status, **fields: Any
    ) -> LeastSquaresModel:
        theta = self.theta(slopes)
        certificate, squares = self.certify(theta, settings, failure)
        fields |= {"settings": settings, "certificate": certificate, "residual_squares": squares}
        return model_of(theta, self.one_target, **fields)


_CHOLESKY_CONDITION = 1e5  # Each correction then gains six digits or more.
_CORRECTED_CONDITION = 10, 1e3  # One correction for each of these that the condition exceeds.


def fit_dual(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel | None:
    """slopes = Aᵀ(AAᵀ + α)⁻¹b. None if, without a penalty, the rows are nearly dependent."""
    with np.errstate(all="ignore"):  # Data too extreme to square fail the test of the condition.
        data = Centred(block, settings.fit_intercept)
        square, filler = data.row_gram()
    return solve_dual(data, square, filler, settings)


def solve_dual(
    data: Centred, square: Floats, filler: Floats, settings: LeastSquaresSettings
) -> LeastSquaresModel | None:
    """From `data.row_gram()`."""
    alpha, square = settings.penalty, square.copy()
    square.ravel()[:: len(square) + 1] += alpha
    triangle, condition = _cholesky(square)
    if not condition < _CHOLESKY_CONDITION:
        if not alpha:
            return None
        axes = np.eye(len(square))
        stack = np.vstack([data.transposed_times(axes).T, filler, math.sqrt(alpha) * axes])
        triangle = triangle_of(stack)
        condition = cholesky.conditioning(triangle, 0)[0]
    duals = cholesky.solve_factored(triangle, data.targets.T).T
    slopes = data.transposed_times(duals)
    for _ in range(np.searchsorted(_CORRECTED_CONDITION, condition)):
        residuals = data.targets - data.times(slopes) - alpha * duals
        step = cholesky.solve_factored(triangle, residuals.T).T
        duals, slopes = duals + step, slopes + data.transposed_times(step)
    model = data.model(slopes, settings, "stalled", solver="dual")
    rank = data.n_features if alpha else data.n_rows - data.has_intercept
    certificate = replace(model.certificate, rank=rank, condition_number=condition)
    if alpha:
        return replace(model, certificate=certificate)
    squares = np.linalg.eigvalsh(square - np.outer(filler, filler))[::-1]
    return replace(
        model,
        certificate=certificate,
        singular_values=np.sqrt(squares.clip(0)),
        unidentified=np.arange(1 - data.has_intercept, 1 + data.n_features),
    )


def _cholesky(square: Floats) -> tuple[Floats, float]:
    if (triangle := cholesky.factor_with_numpy(square)) is None:
        return square, math.inf
    return triangle, cholesky.conditioning(triangle, 0)[0]


_MOST_STEPS = 200
_SHARES = 0.5 ** np.arange(50)  # Of a Newton step, in the order in which they are tried.

Fit = Callable[[Block, LeastSquaresSettings], LeastSquaresModel]


def fit_positive(block: Block, settings: LeastSquaresSettings, fit: Fit) -> LeastSquaresModel:
    """For one target. `fit` solves a problem without the constraint."""
    data, alpha = Centred(block, settings.fit_intercept), settings.penalty
    (target,), unconstrained = data.targets, replace(settings, positive=False)

    def newton_point(free: Array) -> Floats:
        """u, then Aᵀu."""
        slopes = np.zeros(data.n_features)
        if free.any():
            slopes[free] = fit(replace(block, X=block.X[:, free]), unconstrained).coef
        duals = (target - data.times(slopes)) / alpha
        return np.append(duals, np.where(free, slopes, data.transposed_times(duals)))

    def objective(point: Floats) -> float:
        duals, slopes = point[: data.n_rows], point[data.n_rows :].clip(0)
        return float((slopes @ slopes + alpha * (duals @ duals)) / 2 - target @ duals)

    point, free = np.zeros(data.n_rows + data.n_features), data.transposed_times(target) > 0
    for _ in range(_MOST_STEPS):
        aim, height = newton_point(free), objective(point)
        trials = (point + share * (aim - point) for share in _SHARES)
        lower = next((trial for trial in trials if objective(trial) < height), None)
        if lower is None or np.array_equal(aim[data.n_rows :] > 0, free):
            break
        point, free = lower, lower[data.n_rows :] > 0
    return data.model(aim[None, data.n_rows :].clip(0), settings, "stalled", solver="active_set")
