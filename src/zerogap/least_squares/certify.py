"""The certificate of least squares: the scaled gradient, one figure for the distance from optimal.

With a factor R it is ‖R⁻ᵀg‖, the distance of the fitted values from the best ones. Conjugate
gradients bound or estimate that distance themselves. Otherwise, or under a constraint, it is the
longest descent that is found: along one coordinate, |gⱼ|/‖xⱼ‖, or towards a candidate solution.
Each is taken relative to the spread of y, plus an allowance for what rounding the coefficients to
float64 must do to the fitted values.
"""

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import LeastSquaresCertificate, Status
from zerogap.least_squares.factor import EPSILON, TINY
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.jit import compiled

_ROUNDINGS = 4  # The allowance for rounding a coefficient, in units of its last place.


def certify(
    theta: Floats,
    distances: Floats,
    norms: Floats,
    shift: Floats,
    settings: LeastSquaresSettings,
    rank: int | None = None,
    condition: float | None = None,
    failure: Status = "stalled",
) -> LeastSquaresCertificate:
    """Of a row θ over [1, X] for each target, whose fitted values lie `distances` from the best.

    Every route and `verify` end here. `norms` are those of [1, X - shift, Y - shift].
    """
    tol = settings.tolerance
    scaled = distances / residual_scales(theta, norms, shift, tol)
    worst = float(scaled[scaled.argmax()])
    status: Status = "optimal" if worst <= tol else failure
    reason = ""
    if settings.positive and (theta[:, 1:] < 0).any():
        status, reason = "stalled", "a coefficient is negative"
    elif not settings.fit_intercept and theta[:, 0].any():
        status, reason = "stalled", "the intercept should be zero"
    return LeastSquaresCertificate(
        status=status,
        reason=reason,
        tol=tol,
        gradient_norm=worst,
        rank=rank,
        condition_number=condition,
    )


def residual_scales(theta: Floats, norms: Floats, shift: Floats, tol: float) -> Floats:
    """For each row θ over [1, X], what its distance from the optimum is divided by."""
    return _residual_scales(np.array(theta, order="C"), norms, shift, tol)


@compiled
def _residual_scales(theta: Floats, norms: Floats, shift: Floats, tol: float) -> Floats:
    n_targets, width = theta.shape
    scales = np.empty(n_targets)
    for target in range(n_targets):
        size = abs(theta[target, 0]) * norms[0]
        for column in range(1, width):
            length = norms[column] + norms[0] * abs(shift[column - 1])
            size += abs(theta[target, column]) * length
        scales[target] = norms[width + target] + size * (_ROUNDINGS * EPSILON / tol) + TINY
    return scales


def coordinate_distances(
    gradient: Floats, theta: Floats, norms: Floats, settings: LeastSquaresSettings
) -> Floats:
    """For each row θ, the most that moving one coefficient could move the fitted values."""
    partials = np.abs(gradient)
    if not settings.fit_intercept:
        partials[:, 0] = 0
    curvatures = np.hypot(norms[: theta.shape[1]], np.sqrt(settings.penalty))
    if settings.positive:  # A coefficient at zero may be pushed against its bound.
        partials[:, 1:][(theta[:, 1:] == 0) & (gradient[:, 1:] > 0)] = 0
    distances: Floats = (partials / np.maximum(curvatures, TINY)).max(axis=1)
    return distances


def candidate_distances(
    moves: Floats,
    gradient: Floats,
    fit_changes: Floats,
    squares: Floats,
    norms: Floats,
    shift: Floats,
) -> Floats:
    """For each row θ, how far the fitted values move towards a candidate while the loss falls.

    This sees nearly dependent columns that must move together, as no single coordinate can. A poor
    candidate only gives a shorter distance. `moves` and `gradient` are over the shifted [1, X],
    `fit_changes` are the lengths of the moves' fitted values, and `squares` are twice the losses.
    """
    width = moves.shape[1]
    sizes = norms[:width] + norms[0] * np.abs(np.append(0, shift[: width - 1]))
    rounding = _ROUNDINGS * EPSILON * np.sqrt(squares) * (np.abs(moves) @ sizes)
    descent = -(gradient * moves).sum(axis=1) - rounding
    distances: Floats = np.fmin(np.fmax(descent, 0) / np.maximum(fit_changes, TINY), fit_changes)
    return distances
