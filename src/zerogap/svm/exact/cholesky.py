"""A Cholesky factor RᵀR that gains and loses columns. R is the top left corner of `factor`."""

import math

from numpy import uint64

from zerogap.arrays import Floats
from zerogap.runtime.compiling import inlined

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
