"""Cholesky factors of matrices that may be singular, and factors that gain and lose columns.

The condition number of a triangular factor, by power iteration on it and on its inverse.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy import uint64

from zerogap.arrays import Floats
from zerogap.runtime.jit import inlined, vectorised

EPSILON = float(np.finfo(float).eps)
# Relative to the diagonal: just more than the rounding errors of a few thousand rows.
RIDGE = 256 * EPSILON


def solver(matrix: Floats, diagonal: Floats) -> Callable[[Floats], Floats]:
    """What solves systems in `matrix` with this `diagonal`, raised as little as rounding allows."""
    from scipy.linalg import lapack

    ridge, failed = RIDGE, True
    while failed and ridge < 1:
        factor = matrix.copy()
        factor.ravel()[:: len(factor) + 1] = diagonal * (1 + ridge)
        factor, failed = lapack.dpotrf(factor.T, lower=True, overwrite_a=True, clean=False)
        ridge *= 100
    return lambda right: lapack.dpotrs(factor, right, lower=True)[0]


# Below, the matrix is RᵀR, and R is the top left corner of `factor`.
# Indices are unsigned because Numba vectorises no loop whose index might count from the end.


@inlined
def solve_transposed(factor: Floats, size: int, vector: Floats) -> None:
    """Replace `vector` by R⁻ᵀ·vector."""
    for row in range(size):
        value = vector[row] = vector[row] / factor[row, row]
        for column in range(uint64(row + 1), uint64(size)):
            vector[column] -= value * factor[row, column]


@inlined
def solve(factor: Floats, size: int, vector: Floats) -> None:
    """Replace `vector` by R⁻¹·vector."""
    for row in range(size - 1, -1, -1):
        known = 0.0
        for column in range(uint64(row + 1), uint64(size)):
            known += factor[row, column] * vector[column]
        vector[row] = (vector[row] - known) / factor[row, row]


@inlined
def append(factor: Floats, size: int, column: Floats, least_pivot: float) -> None:
    """Border the matrix with `column`, which ends in the diagonal entry and is overwritten."""
    solve_transposed(factor, size, column)
    pivot = column[size]
    for row in range(size):
        factor[row, size] = column[row]
        pivot -= column[row] * column[row]
    factor[size, size] = math.sqrt(max(pivot, least_pivot))


@inlined
def remove(factor: Floats, size: int, position: int) -> None:
    """Drop a row and column of the matrix, and rotate R back into a triangle."""
    for row in range(size):
        for column in range(uint64(max(position, row - 1)), uint64(size - 1)):
            factor[row, column] = factor[row, column + uint64(1)]
    for row in range(position, size - 1):
        length = math.hypot(factor[row, row], factor[row + 1, row])
        cosine, sine = factor[row, row] / length, factor[row + 1, row] / length
        for column in range(uint64(row), uint64(size - 1)):
            above, below = factor[row, column], factor[row + 1, column]
            factor[row, column] = cosine * above + sine * below
            factor[row + 1, column] = cosine * below - sine * above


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
