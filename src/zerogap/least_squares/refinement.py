"""Newton steps θ ← θ - (RᵀR)⁻¹Xᵀr, with θ, r and Xᵀr held in doubled precision.

The residuals are those of the data as given, so neither the shift nor the factor's errors limit
the answer: each pass over the rows multiplies what is left by the basis's `error`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.least_squares.basis import Basis
from zerogap.least_squares.factor import lengths, targets_of
from zerogap.matrix import doubled
from zerogap.matrix.dataset import Block, Dataset
from zerogap.runtime.compiling import compiled

_MOST_PASSES = 30
_NEGLIGIBLE = 1e-18  # Below rounding, so that small coefficients get their digits too.
_SMALL_STEP = 1e-13  # The last step must be this small, as it is what the certificate reports.
_NIL = 1e-24  # Residuals this small are an exact fit.


class Refined(NamedTuple):
    theta: Floats
    squares: Floats  # The sums of squared residuals, with the penalty.
    distance: Floats  # How far the fitted values were from the best ones before the last step.


def gradients(
    dataset: Dataset, shift: Floats, theta: Floats, alpha: float, goal: Floats | None = None
) -> tuple[Floats, Floats]:
    """Of each row θ, doubled or not: the gradient over the shifted [1, X], and twice the loss."""
    theta = theta if theta.ndim == 3 else doubled.of(theta)
    pair = dataset.reduce(partial(_products, theta=theta, shift=shift), doubled.add)
    high = pair[0]
    if goal is not None:
        high[:, :-1] -= goal
    high += pair[1]
    if alpha:
        slopes = theta[0, :, 1 : high.shape[1] - 1]
        high[:, 1:-1] += alpha * slopes
        high[:, -1] += alpha * np.square(slopes).sum(axis=1)
    return high[:, :-1], high[:, -1]


def drop_rounding_of_constants(gradient: Floats, theta: Floats, basis: Basis, alpha: float) -> None:
    """A constant column's gradient is its penalty's; a weak penalty would magnify the rest."""
    if not basis.norms.all():
        constant = np.flatnonzero(basis.norms[: gradient.shape[1]] == 0)
        gradient[:, constant] = alpha * theta[:, constant]


def _products(block: Block, theta: Floats, shift: Floats) -> Floats:
    return doubled.residual_products(block.X, targets_of(block), block.weights, theta, shift)


def refine(
    dataset: Dataset,
    basis: Basis,
    start: Floats,
    scale: Floats,
    alpha: float = 0.0,
    goal: Floats | None = None,
) -> Refined:
    """Bring the gradient of each row of `start`, over [1, X, Y], to zero or else to `goal`.

    `scale` is the rough length of each row's fitted values.
    """
    theta, previous = doubled.of(start), np.inf + scale
    for _ in range(_MOST_PASSES):
        gradient, squares = gradients(dataset, basis.factor.shift, theta, alpha, goal)
        if alpha:
            drop_rounding_of_constants(gradient, theta[0], basis, alpha)
        whitened = basis.whiten(gradient)
        distance, squares = lengths(whitened), squares.copy()
        doubled.subtract(theta, basis.unshift(basis.unwhiten(whitened)))
        if not _note_step(distance, squares, previous, scale, basis.error, basis.condition):
            break
    return Refined(theta[0], squares, distance)


@compiled
def _note_step(
    distance: Floats,
    squares: Floats,
    previous: Floats,
    scale: Floats,
    error: float,
    condition: float,
) -> bool:
    """Bring `squares` and `previous` up to date, and say whether another step is worth its pass."""
    worthwhile = False
    for row in range(len(distance)):
        step = distance[row]
        squares[row] = max(squares[row] - step * step, 0.0)
        rough_theta = step > min(_NEGLIGIBLE / (error * condition), _SMALL_STEP) * scale[row]
        rough_squares = (
            error * step * step > _SMALL_STEP * squares[row] and step > _NIL * scale[row]
        )
        worthwhile |= (rough_theta or rough_squares) and step < previous[row] / 2
        previous[row] = min(previous[row], step)
    return worthwhile
