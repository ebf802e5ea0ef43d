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


class Refined(NamedTuple):
    theta: Floats
    squares: Floats  # The sums of squared residuals, with the penalty.
    distance: Floats  # How far the fitted values were from the best ones before the last step.


def gradients(
    dataset: Dataset, shift: Floats, theta: Floats, alpha: float, goal: Floats | None = None
) -> tuple[Floats, Floats]:
    """For each row of the doubled θ, the gradient over the shifted [1, X] and twice the loss."""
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
    theta = np.zeros((2, *start.shape))
    theta[0] = start
    enough = min(_NEGLIGIBLE / (basis.error * basis.condition), _SMALL_STEP) * scale
    previous = np.inf + enough
    for _ in range(_MOST_PASSES):
        gradient, squares = gradients(dataset, basis.factor.shift, theta, alpha, goal)
        whitened = basis.whiten(gradient)
        distance = lengths(whitened)
        doubled.subtract(theta, basis.unshift(basis.unwhiten(whitened)))
        if not _is_gaining(distance, previous, enough):
            break
    return Refined(theta[0], np.maximum(squares - distance * distance, 0), distance)


@compiled
def _is_gaining(distance: Floats, previous: Floats, enough: Floats) -> bool:
    """Whether some row is both unfinished and closer by half. It notes the distances."""
    gaining = False
    for row in range(len(distance)):
        gaining |= enough[row] < distance[row] < previous[row] / 2
        previous[row] = min(previous[row], distance[row])
    return gaining
