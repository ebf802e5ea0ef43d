"""Solvers for features too many to factor, on A = √D·(X - mean) as products that never form it.

With more features than rows, the dual solution Aᵀ(AAᵀ + α)⁻¹b needs only a Cholesky factor of the
small matrix AAᵀ. It lies in A's row space, so without a penalty it has the minimum norm.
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
    candidate_distances,
    certify,
    coordinate_distances,
)
from zerogap.least_squares.factor import TINY, lengths, targets_of, triangle_of
from zerogap.least_squares.model import LeastSquaresModel, model_of
from zerogap.least_squares.nonnegative import nonnegative_solution
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.linalg import cholesky
from zerogap.runtime.threads import single_threaded_blas

_CHOLESKY_CONDITION = 1e5  # Each step of iterative refinement then gains six digits or more.
_QR_CONDITION = 1e9  # The same for a triangle from QR.
_REFINED_CONDITIONS = 10, 1e3  # One such step for each of these that the condition exceeds.
_MAX_COPIED = 64_000_000  # Entries of a dense copy of A.
_MAX_NEWTON_STEPS = 200  # A few usually settle which coefficients are positive.
_STEP_LENGTHS = 0.5 ** np.arange(50)  # Of the backtracking line search.

Fit = Callable[[Block, LeastSquaresSettings], LeastSquaresModel]


class CentredData:
    """A, and the targets b treated likewise. Without an intercept nothing is centred."""

    def __init__(self, block: Block, has_intercept: bool, n_jobs: int | None = None) -> None:
        require_finite(block.X, "X")
        X, Y, weights = block.X, targets_of(block), block.weights
        if weights is not None and not weights.all():
            X, Y, weights = X[weights > 0], Y[weights > 0], weights[weights > 0]
        self.has_intercept, self.one_target = has_intercept, block.y.ndim == 1
        self.n_rows, self.n_features = X.shape
        self.shift = np.zeros(X.shape[1] + Y.shape[1])
        if has_intercept:
            self.shift = typical_shift(X, weights, Y)
        self.rows, Y = shifted(X, self.shift[: X.shape[1]]), Y - self.shift[X.shape[1] :]
        self._columns, self._weights, self._n_jobs = self.rows.T, weights, n_jobs
        weights = np.ones(len(Y)) if weights is None else weights
        shares = weights / weights.sum() if has_intercept else np.zeros(len(Y))
        self.root_weights, self.mean, self.target_mean = (
            np.sqrt(weights),
            shares @ self.rows,
            shares @ Y,
        )
        self.targets = (Y - self.target_mean).T * self.root_weights  # A row for each.
        if is_sparse(X):
            self.squares = weights @ self.rows.power(2)
        else:
            self.squares = np.einsum("i,ij,ij->j", weights, self.rows, self.rows)
        self.norms = np.concatenate(
            [np.sqrt([weights.sum()]), np.sqrt(self.squares), lengths(self.targets.T)]
        )

    def times(self, slopes: Floats) -> Floats:
        """A·v, for a vector v or for each row of a matrix."""
        product: Floats = ((self.rows @ slopes.T) - self.mean @ slopes.T).T * self.root_weights
        return product

    def transposed_times(self, values: Floats) -> Floats:
        """Aᵀ·u, likewise."""
        product: Floats = (self._columns @ (self.project(values) * self.root_weights).T).T
        return product

    def gram_times(self, slopes: Floats) -> Floats:
        """AᵀA·v."""
        product: Floats = self._column_gram(slopes) - self.mean * (
            self.norms[0] ** 2 * (self.mean @ slopes)
        )
        return product

    def row_gram_times(self, values: Floats) -> Floats:
        """AAᵀ·u."""
        return self.project(
            self._row_gram(self.project(values) * self.root_weights) * self.root_weights
        )

    def project(self, values: Floats) -> Floats:
        """Taking √w out of u is the same as centring X, and is cheaper."""
        if not self.has_intercept:
            return values
        product: Floats = values - (values @ self.root_weights)[..., None] * (
            self.root_weights / self.norms[0] ** 2
        )
        return product

    @cached_property
    def _column_gram(self) -> Callable[[Floats], Floats]:
        return gram_operator(self.rows, self._weights, self._n_jobs)

    @cached_property
    def _row_gram(self) -> Callable[[Floats], Floats]:
        return gram_operator(self._columns, None, self._n_jobs)

    def row_gram(self) -> tuple[Floats, Floats]:
        """AAᵀ + ffᵀ and f, where f fills the null space that centring leaves.

        As b is orthogonal to f, it changes no solution.
        """
        mean_products = self.rows @ self.mean - self.mean @ self.mean / 2
        square = dense(self.rows @ self._columns)
        variances = (square.diagonal() - 2 * mean_products) * self.root_weights**2
        null_weight = abs(variances.mean()) / self.norms[0] ** 2 if self.has_intercept else 0.0
        square -= mean_products - null_weight
        square -= mean_products[:, None]
        square *= self.root_weights
        square *= self.root_weights[:, None]
        return square, self.root_weights * math.sqrt(null_weight)

    def transposed(self, below: Floats) -> Floats:
        """Aᵀ itself in Fortran order, above further rows."""
        stack = np.empty((self.n_rows, self.n_features + len(below)))
        matrix, stack[:, self.n_features :] = stack[:, : self.n_features], below.T
        np.subtract(dense(self.rows), self.mean, out=matrix)
        if self._weights is not None:
            matrix *= self.root_weights[:, None]
        return stack.T

    def theta(self, slopes: Floats) -> Floats:
        """Each row of slopes, with its best intercept in front."""
        intercept = self.shift[self.n_features :] - slopes @ self.shift[: self.n_features]
        return np.column_stack([intercept + (self.target_mean - slopes @ self.mean), slopes])

    def certify(
        self,
        theta: Floats,
        settings: LeastSquaresSettings,
        failure: Status = "stalled",
        candidates: Floats | None = None,
        rank: int | None = None,
        condition: float | None = None,
    ) -> tuple[LeastSquaresCertificate, Floats]:
        """The certificate of rows θ over [1, X], and twice their losses.

        `candidates` are other slopes, which must not be much better.
        """
        slopes, alpha = theta[:, 1:], settings.penalty
        residuals = self.times(slopes) - self.targets
        intercept_gradient = (theta[:, 0] - self.theta(slopes)[:, 0]) * self.norms[0] ** 2
        gradient = np.column_stack(
            [intercept_gradient, self.transposed_times(residuals) + alpha * slopes]
        )
        distance = coordinate_distances(gradient, theta, self.norms, settings)
        squares = np.square(residuals).sum(axis=1) + alpha * np.square(slopes).sum(axis=1)
        if candidates is not None:
            moves = np.pad(candidates - slopes, ((0, 0), (1, 0)))
            images = np.hstack([self.times(moves[:, 1:]), math.sqrt(alpha) * moves])
            parts = moves, gradient, lengths(images.T), squares, self.norms, self.shift
            distance = np.maximum(distance, candidate_distances(*parts))
        certificate = certify(
            theta, distance, self.norms, self.shift, settings, rank, condition, failure
        )
        return certificate, squares

    def model(
        self, slopes: Floats, settings: LeastSquaresSettings, failure: Status, **fields: Any
    ) -> LeastSquaresModel:
        theta = self.theta(slopes)
        certificate, squares = self.certify(theta, settings, failure)
        fields |= {"settings": settings, "certificate": certificate, "residual_squares": squares}
        return model_of(theta, self.one_target, **fields)


def fit_dual(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel | None:
    """slopes = Aᵀ(AAᵀ + α)⁻¹b. None if, without a penalty, the rows are nearly dependent.

    Non-negative slopes, which take no penalty here, need AAᵀ only for the rank.
    """
    with np.errstate(all="ignore"):  # Data too extreme to square fail the test of the condition.
        data = CentredData(block, settings.fit_intercept)
        square, null_vector = data.row_gram()
    return solve_dual(data, square, null_vector, settings)


def solve_dual(
    data: CentredData, square: Floats, null_vector: Floats, settings: LeastSquaresSettings
) -> LeastSquaresModel | None:
    """From `data.row_gram()`."""
    alpha, square = settings.penalty, square.copy()
    square.ravel()[:: len(square) + 1] += alpha
    triangle, condition = _cholesky(square)
    if not condition < _CHOLESKY_CONDITION:
        if not (alpha or _has_independent_rows(data)):
            return None
        below = np.vstack([null_vector, math.sqrt(alpha) * np.eye(len(square))])
        with single_threaded_blas():  # SciPy's threads would compete with NumPy's.
            triangle = triangle_of(data.transposed(below))
        condition = cholesky.conditioning(triangle, 0)[0]
        if not (alpha or condition < _QR_CONDITION):
            return None
    if settings.positive:
        slopes = _nonnegative_slopes(data)
    else:
        slopes = _shortest_slopes(data, triangle, condition, alpha)
    model = data.model(slopes, settings, "stalled", solver="dual")
    rank = data.n_features if alpha else data.n_rows - data.has_intercept
    certificate = replace(model.certificate, rank=rank, condition_number=condition)
    if alpha:
        return replace(model, certificate=certificate)
    if condition < _CHOLESKY_CONDITION:
        squares = np.linalg.eigvalsh(square - np.outer(null_vector, null_vector))[::-1]
        values = np.sqrt(squares.clip(0))
    else:
        values = np.linalg.svd(data.project(triangle), compute_uv=False)
    return replace(
        model,
        certificate=certificate,
        singular_values=values,
        unidentified=np.arange(1 - data.has_intercept, 1 + data.n_features),
    )


def _has_independent_rows(data: CentredData) -> bool:
    """Judged on columns with equal rounding errors, so that their units do not matter."""
    if data.n_rows * data.n_features > _MAX_COPIED:
        return False
    with np.errstate(all="ignore"):
        sizes = np.sqrt(data.squares) + data.norms[0] * np.abs(data.shift[: data.n_features])
        columns = data.transposed(np.empty((0, data.n_rows)))
        columns /= np.where(sizes > 0, sizes, 1.0)[:, None]
        square = columns.T @ columns
        if data.has_intercept:
            unit = data.root_weights / data.norms[0]
            square += square.diagonal().mean() * np.outer(unit, unit)
    return _cholesky(square)[1] < _CHOLESKY_CONDITION


def _shortest_slopes(data: CentredData, triangle: Floats, condition: float, alpha: float) -> Floats:
    duals = cholesky.solve_factored(triangle, data.targets.T).T
    slopes = data.transposed_times(duals)
    for _ in range(np.searchsorted(_REFINED_CONDITIONS, condition)):
        residuals = data.targets - data.times(slopes) - alpha * duals
        step = cholesky.solve_factored(triangle, residuals.T).T
        duals, slopes = duals + step, slopes + data.transposed_times(step)
    return slopes


def _nonnegative_slopes(data: CentredData) -> Floats:
    columns = data.transposed(np.empty((0, data.n_rows)))
    scale = lengths(columns.T)
    scale[scale == 0] = 1
    columns /= scale[:, None]
    sizes = np.maximum(data.norms[1 + data.n_features :, None], TINY)
    shares = [nonnegative_solution(columns.T, target) for target in data.targets / sizes]
    return np.array(shares) * sizes / scale


def _cholesky(square: Floats) -> tuple[Floats, float]:
    if (triangle := cholesky.factor_with_numpy(square)) is None:
        return square, math.inf
    return triangle, cholesky.conditioning(triangle, 0)[0]


def fit_positive(block: Block, settings: LeastSquaresSettings, fit: Fit) -> LeastSquaresModel:
    """Ridge regression of one target with coefficients ≥ 0, by semismooth Newton on the dual.

    The slopes are max(0, Aᵀu) at the minimum of ½‖max(0, Aᵀu)‖² + ½α‖u‖² - bᵀu. A Newton step on it
    is an ordinary ridge fit, by `fit`, to the columns that are positive now.
    """
    data, alpha = CentredData(block, settings.fit_intercept), settings.penalty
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
    for _ in range(_MAX_NEWTON_STEPS):
        newton, current = newton_point(free), objective(point)
        trials = (point + length * (newton - point) for length in _STEP_LENGTHS)
        lower = next((trial for trial in trials if objective(trial) < current), None)
        if lower is None or np.array_equal(newton[data.n_rows :] > 0, free):
            break
        point, free = lower, lower[data.n_rows :] > 0
    return data.model(newton[None, data.n_rows :].clip(0), settings, "stalled", solver="active_set")
