"""Too many features to factor: the small matrix AAᵀ of wide data, or else conjugate gradients.

A is the weighted and centred X. Both stay in its row space, so their answer is the shortest one.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from zerogap.arrays import Floats
from zerogap.certificate import Status
from zerogap.least_squares.centred import Centred
from zerogap.least_squares.conditioning import conditioning
from zerogap.least_squares.factor import triangle_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.dataset import Block

_CHOLESKY_CONDITION = 1e5  # Each correction then gains six digits or more.
_CORRECTED_CONDITION = 10, 1e3  # One correction for each of these that the condition exceeds.
_STEPS_PER_DIMENSION = 10  # In exact arithmetic one would do.
_MOST_GAIN = 1e-13  # Beyond it, a run follows rounding into the null space.
_MARGIN = 0.1  # Conjugate gradients' own residual drifts from the true one.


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
        condition = conditioning(triangle, 0)[0]
    duals = lapack.dpotrs(triangle, data.targets.T)[0].T
    slopes = data.transposed_times(duals)
    for _ in range(np.searchsorted(_CORRECTED_CONDITION, condition)):
        step = lapack.dpotrs(triangle, (data.targets - data.times(slopes) - alpha * duals).T)[0].T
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
    try:  # NumPy's, since SciPy's threads would fight those that have just made the matrix.
        triangle = np.asarray(np.linalg.cholesky(square).T, float)
    except np.linalg.LinAlgError:
        return square, math.inf
    return triangle, conditioning(triangle, 0)[0]


def fit_cg(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """Balanced columns converge sooner, but without a penalty they lose the shortest solution."""
    data = Centred(block, settings.fit_intercept)
    limit = settings.max_iter or _STEPS_PER_DIMENSION * min(data.n_rows, data.n_features) + 100
    slopes, taken = np.zeros((len(data.targets), data.n_features)), 0
    for attempt, budget in enumerate([limit - limit // 2, limit, limit]):
        if attempt == 0 and settings.penalty and data.n_rows < data.n_features:
            runs = [_by_rows(data, target, settings, budget) for target in data.targets]
        else:
            balance = attempt > 0 or settings.penalty > 0
            runs = [
                _by_columns(data, start, target, settings, budget - taken, balance)
                for start, target in zip(slopes, data.targets, strict=True)
            ]
        slopes, taken = np.array([run[0] for run in runs]), taken + max(run[1] for run in runs)
        failure: Status = "iteration_limit" if taken >= limit else "stalled"
        model = data.model(slopes, settings, failure, solver="cg", iterations=taken)
        if model.certificate.ok or taken >= limit:
            break
    return model


_Run = tuple[Floats, int]


def _by_rows(data: Centred, target: Floats, settings: LeastSquaresSettings, limit: int) -> _Run:
    """(AAᵀ + α)·duals = b, whose vectors are the shorter ones."""
    duals, taken = _conjugate_gradients(
        lambda duals: data.times(data.transposed_times(duals)) + settings.penalty * duals,
        target,
        1.0,
        settings.tolerance * float(np.linalg.norm(target)),
        limit,
    )
    return data.transposed_times(duals), taken


def _by_columns(
    data: Centred,
    start: Floats,
    target: Floats,
    settings: LeastSquaresSettings,
    limit: int,
    balance: bool,
) -> _Run:
    """(AᵀA + α)·slopes = Aᵀb, from `start`."""
    alpha = settings.penalty
    curvatures = data.norms[1 : 1 + data.n_features] ** 2 + alpha
    least = curvatures[curvatures > 0].min(initial=math.inf)
    step, taken = _conjugate_gradients(
        lambda slopes: data.transposed_times(data.times(slopes)) + alpha * slopes,
        data.transposed_times(target - data.times(start)) - alpha * start,
        1 / (np.maximum(curvatures, least) if balance else least),
        settings.tolerance * float(np.linalg.norm(target)),
        limit,
    )
    return start + step, taken


def _conjugate_gradients(
    apply: Callable[[Floats], Floats],
    right: Floats,
    metric: Floats | float,
    close: float,
    limit: int,
) -> _Run:
    """Solve apply(x) = right, until the residual's length in the metric is well within `close`."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = metric * residual
    square = float(residual @ direction)
    enough = max((_MARGIN * close) ** 2, _MOST_GAIN**2 * square)
    for taken in range(limit):
        if not square > enough:
            return solution, taken
        image = apply(direction)
        if not (curvature := direction @ image) > 0:
            return solution, taken
        solution += square / curvature * direction
        residual -= square / curvature * image
        scaled, previous = metric * residual, square
        square = float(residual @ scaled)
        direction = scaled + square / previous * direction
    return solution, limit
