"""The condition number of a triangular factor, by power iteration on it and on its inverse."""

import math

import numpy as np

from zerogap.arrays import Floats
from zerogap.runtime.compiling import vectorised

_STEPS = 4, 16  # The fewest and the most; between them, what `_WORK` multiplications pay for.
_WORK = 200_000


def conditioning(triangle: Floats, skip: int) -> tuple[float, float]:
    """The condition number of R[skip:, skip:] with unit columns, and how much longer R's are.

    With the ones skipped, the first is that of the centred features, and the second is what
    imperfect centring costs.
    """
    size = len(triangle) - skip
    if size == 0:
        return 1.0, 1.0
    steps = min(max(_WORK // size**2, _STEPS[0]), _STEPS[1])
    return _estimate(np.ascontiguousarray(triangle.T), skip, steps, np.empty((4, size)))


@vectorised
def _estimate(lower: Floats, skip: int, steps: int, work: Floats) -> tuple[float, float]:
    norms, strong, weak, image = work[0], work[1], work[2], work[3]
    size, excess = len(norms), 1.0
    for j in range(size):
        pivot, square = lower[skip + j, skip + j], 0.0
        for i in range(j + 1):
            square += (lower[skip + j, skip + i] / pivot) ** 2
        norms[j] = math.sqrt(square) * abs(pivot)
        excess = max(excess, 1 + skip * abs(lower[skip + j, 0] / norms[j]))
        strong[j], weak[j] = 2 + math.sin(j), math.cos(j * j)  # Anything without a pattern.
    growth = inverse_growth = 1.0
    for _ in range(steps):
        for j in range(size):  # image = R·strong, and weak = R⁻ᵀ·weak.
            column, share, known = lower[skip + j, skip:], strong[j] / norms[j], 0.0
            for i in range(j):
                image[i] += column[i] * share
                known += column[i] * weak[i]
            image[j], weak[j] = column[j] * share, (weak[j] * norms[j] - known) / column[j]
        strong_square = weak_square = 0.0
        for j in range(size - 1, -1, -1):  # strong = Rᵀ·image, and weak = R⁻¹·weak.
            column = lower[skip + j, skip:]
            share, total = weak[j] / column[j], column[j] * image[j]
            for i in range(j):
                weak[i] -= column[i] * share
                total += column[i] * image[i]
            strong[j], weak[j] = total / norms[j], share * norms[j]
            strong_square += strong[j] ** 2
            weak_square += weak[j] ** 2
        growth, inverse_growth = math.sqrt(strong_square), math.sqrt(weak_square)
        for j in range(size):
            strong[j], weak[j] = strong[j] / growth, weak[j] / inverse_growth
    return math.sqrt(growth * inverse_growth), excess
