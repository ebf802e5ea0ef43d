"""Too many features to factor: the small matrix XXᵀ of wide data, or else LSQR on Xv and Xᵀv.

Both work on A = √D·(X - mean) without forming it, and both stay in its row space, which makes
their answer the shortest one.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from zerogap.arrays import Floats
from zerogap.certificate import LeastSquaresCertificate, Status
from zerogap.least_squares.certifying import certificate_of, column_distances, yardsticks
from zerogap.least_squares.conditioning import conditioning
from zerogap.least_squares.factor import lengths, targets_of
from zerogap.least_squares.model import LeastSquaresModel, model_of
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.checks import require_finite
from zerogap.matrix.dataset import Block
from zerogap.matrix.products import dense, shifted, typical_shift

_CHOLESKY_CONDITION = 1e5  # Two corrections then leave no error but rounding.
_CORRECTIONS = 2
_STEPS_PER_DIMENSION = 10  # In exact arithmetic one would do.
_LSQR_MARGIN = 1e-3  # Its own test is relative to ‖A‖, which is laxer than the certificate.


class Centred:
    """A, and the targets b treated likewise. Without an intercept nothing is centred."""

    def __init__(self, block: Block, has_intercept: bool) -> None:
        require_finite(block.X, "X")
        X, Y = block.X, targets_of(block)
        weights = np.ones(len(Y)) if block.weights is None else block.weights
        if not weights.all():
            X, Y, weights = X[weights > 0], Y[weights > 0], weights[weights > 0]
        self.has_intercept, self.one_target = has_intercept, block.y.ndim == 1
        self.shape, self.roots = X.shape, np.sqrt(weights)[:, None]
        self.shift = typical_shift(X, weights, Y) * has_intercept
        self.rows, Y = shifted(X, self.shift[: X.shape[1]]), Y - self.shift[X.shape[1] :]
        shares = weights * has_intercept / weights.sum()
        self.mean, self.target_mean = self.rows.T @ shares, shares @ Y
        self.targets = self.roots * (Y - self.target_mean)
        squares = (self.rows * self.rows).T @ weights
        self.norms = np.concatenate([np.sqrt([weights.sum(), *squares]), lengths(self.targets)])

    def times(self, slopes: Floats) -> Floats:
        return self.roots * (self.rows @ slopes - self.mean @ slopes)  # type: ignore[no-any-return]

    def transposed_times(self, values: Floats) -> Floats:
        values = self.roots * values
        return self.rows.T @ values - self.mean[:, None] * values.sum(axis=0)  # type: ignore[no-any-return]

    def row_gram(self) -> tuple[Floats, Floats]:
        """AAᵀ, and a column f such that AAᵀ + ffᵀ lacks the null vector that centring leaves.

        As b is orthogonal to f, adding ffᵀ changes no solution.
        """
        leaning = self.rows @ self.mean - self.mean @ self.mean / 2
        square = dense(self.rows @ self.rows.T) - leaning - leaning[:, None]
        square *= self.roots * self.roots.T
        typical = self.has_intercept * abs(square.trace()) / len(square)
        return square, self.roots * (math.sqrt(typical) / self.norms[0])

    def theta(self, slopes: Floats) -> Floats:
        """Rows (intercept, slopes), with the best intercept for each column of slopes."""
        n_features = self.shape[1]
        intercept = self.shift[n_features:] - self.shift[:n_features] @ slopes
        return np.vstack([intercept + (self.target_mean - self.mean @ slopes), slopes]).T

    def certify(
        self, theta: Floats, settings: LeastSquaresSettings, failure: Status = "stalled"
    ) -> tuple[LeastSquaresCertificate, Floats]:
        """The certificate of rows θ over [1, X], and twice their losses."""
        slopes = theta[:, 1:].T
        residuals = self.times(slopes) - self.targets
        misplaced = (theta[:, 0] - self.theta(slopes)[:, 0]) * self.norms[0] ** 2
        gradient = np.vstack(
            [misplaced, self.transposed_times(residuals) + settings.penalty * slopes]
        )
        distance = column_distances(gradient.T, theta, self.norms, settings)
        scaled = distance / yardsticks(theta, self.norms, self.shift, settings.tolerance)
        squares = np.square(residuals).sum(0) + settings.penalty * np.square(slopes).sum(0)
        return certificate_of(scaled, settings, failure=failure), squares

    def model(
        self, slopes: Floats, settings: LeastSquaresSettings, failure: Status, **fields: Any
    ) -> LeastSquaresModel:
        theta = self.theta(slopes)
        certificate, squares = self.certify(theta, settings, failure)
        fields |= {"settings": settings, "certificate": certificate, "residual_squares": squares}
        return model_of(theta, self.one_target, **fields)


def fit_dual(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel | None:
    """slopes = Aᵀ(AAᵀ + α)⁻¹b. None if, without a penalty, the rows are nearly dependent."""
    with np.errstate(all="ignore"):  # Data too extreme to square fail the test of the condition.
        data, alpha = Centred(block, settings.fit_intercept), settings.penalty
        square, filler = data.row_gram()
        triangle, failed = lapack.dpotrf(square + filler * filler.T + alpha * np.eye(len(square)))
    if failed or not conditioning(triangle, 0)[0] < _CHOLESKY_CONDITION:
        if not alpha:
            return None
        whole = data.transposed_times(np.eye(len(square)))
        stack = np.vstack([whole, filler.T, math.sqrt(alpha) * np.eye(len(square))])
        triangle = np.linalg.qr(stack, mode="r")
    duals = lapack.dpotrs(triangle, data.targets)[0]
    slopes = data.transposed_times(duals)
    for _ in range(_CORRECTIONS):
        step = lapack.dpotrs(triangle, data.targets - data.times(slopes) - alpha * duals)[0]
        duals, slopes = duals + step, slopes + data.transposed_times(step)
    model = data.model(slopes, settings, "stalled", solver="dual")
    rank = data.shape[1] if alpha else len(square) - data.has_intercept
    condition = conditioning(triangle, 0)[0]
    model = replace(
        model, certificate=replace(model.certificate, rank=rank, condition_number=condition)
    )
    if alpha:
        return model
    values = np.sqrt(np.linalg.eigvalsh(square).clip(0))[::-1]
    undetermined = np.arange(1 - data.has_intercept, 1 + data.shape[1])
    return replace(model, singular_values=values, unidentified=undetermined)


def fit_lsqr(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """Columns of one length converge sooner, but only as they are give the shortest solution."""
    data = Centred(block, settings.fit_intercept)
    balanced = np.hypot(data.norms[1 : 1 + data.shape[1]], math.sqrt(settings.penalty))
    balanced[balanced == 0] = 1
    first = balanced if settings.penalty else np.ones_like(balanced)
    limit = settings.max_iter or _STEPS_PER_DIMENSION * min(data.shape) + 100
    slopes, taken = np.zeros((len(balanced), data.targets.shape[1])), 0
    for scale, budget in (first, limit - limit // 2), (balanced, limit), (balanced, limit):
        runs = [
            _lsqr(data, start, target, scale, settings, budget - taken)
            for start, target in zip(slopes.T, data.targets.T, strict=True)
        ]
        slopes = np.column_stack([run[0] for run in runs])
        taken += max(run[1] for run in runs)
        failure: Status = "iteration_limit" if taken >= limit else "stalled"
        model = data.model(slopes, settings, failure, solver="lsqr", iterations=taken)
        if model.certificate.ok or taken >= limit:
            break
    return model


def _lsqr(
    data: Centred,
    start: Floats,
    target: Floats,
    scale: Floats,
    settings: LeastSquaresSettings,
    limit: int,
) -> tuple[Floats, int]:
    """Improve `start`, with the penalty as further rows below A."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    n_rows, root = data.shape[0], math.sqrt(settings.penalty)

    def forward(scaled: Floats) -> Floats:
        slopes = scaled / scale
        return np.concatenate([data.times(slopes[:, None])[:, 0], root * slopes])

    def backward(values: Floats) -> Floats:
        return (data.transposed_times(values[:n_rows, None])[:, 0] + root * values[n_rows:]) / scale

    operator = LinearOperator((sum(data.shape), len(scale)), forward, backward, dtype=float)
    left = np.append(target, np.zeros(len(scale))) - forward(start * scale)
    tol = settings.tolerance * _LSQR_MARGIN
    step, _, taken, *_ = lsqr(operator, left, atol=tol, btol=tol, conlim=0, iter_lim=limit)
    return start + step / scale, taken
