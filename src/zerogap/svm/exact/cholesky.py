"""Cholesky factors of matrices that may be singular, and factors that gain and lose columns."""

import math
from collections.abc import Callable

import numpy as np
from numpy import uint64

from zerogap.arrays import Floats
from zerogap.runtime.compiling import inlined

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
