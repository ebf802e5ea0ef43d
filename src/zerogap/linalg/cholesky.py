"""Cholesky factors A = RᵀR, with R upper triangular: making, updating and judging them.

A may be singular, or indefinite by rounding. No function raises then; each has a policy:

    factor, factor_in_place, factor_with_numpy   return None, for the caller to take another way
    pivoted_factor                               stops at the numerical rank
    regularised_solver                           raises the diagonal until the factor exists
    append                                       raises the new pivot to a given least value

See Golub and Van Loan, "Matrix Computations", for the factorisations and their updates.
"""

import math
from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np
from numpy import uint64

from zerogap.arrays import Floats, Indices
from zerogap.runtime.jit import fastmath, inlined

EPSILON = float(np.finfo(float).eps)
# Relative to the diagonal: just more than the rounding errors of a few thousand rows.
RIDGE = 256 * EPSILON
_RIDGE_GROWTH = 100  # After each failure, so that there are seven tries at most.
# A condition estimate takes as many power iterations as `_ESTIMATE_WORK` multiplications pay for.
_FEWEST_ITERATIONS, _MOST_ITERATIONS, _ESTIMATE_WORK = 4, 16, 200_000


@cache
def _lapack() -> ModuleType:
    from scipy.linalg import lapack  # Slow to import, and small SVM fits never need it.

    return lapack  # type: ignore[no-any-return]


def factor(matrix: Floats) -> Floats | None:
    """R in Fortran order, from the lower triangle of `matrix`."""
    triangle, failed = _lapack().dpotrf(matrix.T)
    return None if failed else triangle


def factor_in_place(matrix: Floats) -> Floats | None:
    """R over the upper triangle of `matrix`, in C order. What lies below it means nothing."""
    lower, failed = _lapack().dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    return None if failed else lower.T


def factor_with_numpy(matrix: Floats) -> Floats | None:
    """R of a matrix that NumPy has just made, whose BLAS threads SciPy's would compete with."""
    try:
        return np.asarray(np.linalg.cholesky(matrix).T, float)
    except np.linalg.LinAlgError:
        return None


def pivoted_factor(matrix: Floats, least_pivot: float) -> tuple[Indices, Floats]:
    """An order of the columns, and R of the leading ones, whose pivots exceed `least_pivot`."""
    upper, order, rank, _ = _lapack().dpstrf(matrix, least_pivot)
    return order.astype(np.intp) - 1, np.triu(upper[:rank, :rank])


def solve_factored(triangle: Floats, right: Floats) -> Floats:
    """(RᵀR)⁻¹·right."""
    solution: Floats = _lapack().dpotrs(triangle, right)[0]
    return solution


def regularised_solver(matrix: Floats, diagonal: Floats) -> Callable[[Floats], Floats]:
    """What solves systems in `matrix` with this `diagonal`, raised as little as rounding allows.

    If no ridge helps, as after an overflow, its solutions are useless and the duality gap says so.
    """
    ridge, triangle = RIDGE, None
    while triangle is None and ridge < 1:
        work = matrix.copy()
        work.ravel()[:: len(work) + 1] = diagonal * (1 + ridge)
        triangle = factor_in_place(work)
        ridge *= _RIDGE_GROWTH
    lower, potrs = (work if triangle is None else triangle).T, _lapack().dpotrs
    return lambda right: potrs(lower, right, lower=True)[0]


# The compiled functions below keep R in the top left corner of `factor`.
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
    """Drop a row and column of the matrix, and make R a triangle again by Givens rotations."""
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


def conditioning(triangle: Floats, skip: int) -> tuple[float, float]:
    """The condition number of R[skip:, skip:] with unit columns, and how much longer R's are.

    With the column of ones skipped, the first is that of the centred features, and the second is
    what imperfect centring costs. It is estimated by power iteration on RᵀR and on its inverse.
    """
    size = len(triangle) - skip
    if size == 0:
        return 1.0, 1.0
    steps = min(max(_ESTIMATE_WORK // size**2, _FEWEST_ITERATIONS), _MOST_ITERATIONS)
    return _estimate(np.ascontiguousarray(triangle.T), skip, steps, np.empty((4, size)))


@fastmath
def _estimate(lower: Floats, skip: int, steps: int, work: Floats) -> tuple[float, float]:
    # `largest` and `smallest` tend to the right singular vectors of the extreme singular values.
    norms, largest, smallest, image = work[0], work[1], work[2], work[3]
    size, excess = len(norms), 1.0
    for j in range(size):
        pivot, square = lower[skip + j, skip + j], 0.0
        for i in range(j + 1):
            square += (lower[skip + j, skip + i] / pivot) ** 2
        norms[j] = math.sqrt(square) * abs(pivot)
        excess = max(excess, 1 + skip * abs(lower[skip + j, 0] / norms[j]))
        largest[j], smallest[j] = 2 + math.sin(j), math.cos(j * j)  # Anything without a pattern.
    growth = inverse_growth = 1.0
    for _ in range(steps):
        for j in range(size):  # image = R·largest, and smallest = R⁻ᵀ·smallest.
            column, share, known = lower[skip + j, skip:], largest[j] / norms[j], 0.0
            for i in range(j):
                image[i] += column[i] * share
                known += column[i] * smallest[i]
            image[j], smallest[j] = column[j] * share, (smallest[j] * norms[j] - known) / column[j]
        largest_square = smallest_square = 0.0
        for j in range(size - 1, -1, -1):  # largest = Rᵀ·image, and smallest = R⁻¹·smallest.
            column = lower[skip + j, skip:]
            share, total = smallest[j] / column[j], column[j] * image[j]
            for i in range(j):
                smallest[i] -= column[i] * share
                total += column[i] * image[i]
            largest[j], smallest[j] = total / norms[j], share * norms[j]
            largest_square += largest[j] ** 2
            smallest_square += smallest[j] ** 2
        growth, inverse_growth = math.sqrt(largest_square), math.sqrt(smallest_square)
        for j in range(size):
            largest[j], smallest[j] = largest[j] / growth, smallest[j] / inverse_growth
    return math.sqrt(growth * inverse_growth), excess
