"""The scaled gradient: one figure for how far coefficients are from optimal.

With a basis it is ‖R⁻ᵀg‖, the distance of the fitted values from the best ones. Without, or under a
constraint, it is the longest improving move that is found: of one coefficient, |gⱼ|/‖xⱼ‖, or
towards a rival solution. Either is taken relative to the spread of y, plus an allowance for what
rounding the coefficients to float64 must do to the fitted values.
"""

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import LeastSquaresCertificate, Status
from zerogap.least_squares.factor import EPSILON, TINY
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.jit import compiled

_ROUNDINGS = 4


def yardsticks(theta: Floats, norms: Floats, shift: Floats, tol: float) -> Floats:
    """For each row θ over [1, X], what its distance from the optimum is divided by.

    `norms` are those of [1, X - shift, Y - shift].
    """
    return _yardsticks(np.array(theta, order="C"), norms, shift, tol)


@compiled
def _yardsticks(theta: Floats, norms: Floats, shift: Floats, tol: float) -> Floats:
    n_targets, width = theta.shape
    units = np.empty(n_targets)
    for target in range(n_targets):
        size = abs(theta[target, 0]) * norms[0]
        for column in range(1, width):
            length = norms[column] + norms[0] * abs(shift[column - 1])
            size += abs(theta[target, column]) * length
        units[target] = norms[width + target] + size * (_ROUNDINGS * EPSILON / tol) + TINY
    return units


def column_distances(
    gradient: Floats, theta: Floats, norms: Floats, settings: LeastSquaresSettings
) -> Floats:
    """For each row θ, the most that moving one coefficient could move the fitted values."""
    slopes = np.abs(gradient)
    slopes[:, 0] *= settings.fit_intercept
    curvatures = np.hypot(norms[: theta.shape[1]], np.sqrt(settings.penalty))
    if settings.positive:  # A coefficient at zero may be pushed against its bound.
        slopes[:, 1:][(theta[:, 1:] == 0) & (gradient[:, 1:] > 0)] = 0
    return (slopes / np.maximum(curvatures, TINY)).max(axis=1)  # type: ignore[no-any-return]


def rival_distances(
    moves: Floats, gradient: Floats, travels: Floats, squares: Floats, norms: Floats, shift: Floats
) -> Floats:
    """For each row θ, how far the fitted values go along a move before the loss stops falling.

    This sees nearly dependent columns that must move together, as no single coefficient's move
    can. A poor rival only gives a shorter distance. `moves` and `gradient` are over the shifted
    [1, X], `travels` are the lengths of the moves' fitted values, and `squares` twice the losses.
    """
    width = moves.shape[1]
    sizes = norms[:width] + norms[0] * np.abs(np.append(0, shift[: width - 1]))
    rounding = _ROUNDINGS * EPSILON * np.sqrt(squares) * (np.abs(moves) @ sizes)
    descent = -(gradient * moves).sum(axis=1) - rounding
    return np.fmin(np.fmax(descent, 0) / np.maximum(travels, TINY), travels)  # type: ignore[no-any-return]


def certificate_of(
    scaled_gradients: Floats,
    settings: LeastSquaresSettings,
    rank: int | None = None,
    condition: float | None = None,
    failure: Status = "stalled",
) -> LeastSquaresCertificate:
    worst, tol = float(scaled_gradients[scaled_gradients.argmax()]), settings.tolerance
    return LeastSquaresCertificate(
        status="optimal" if worst <= tol else failure,
        tol=tol,
        gradient_norm=worst,
        rank=rank,
        condition_number=condition,
    )
