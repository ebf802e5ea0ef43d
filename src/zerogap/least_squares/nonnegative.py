"""Least squares with coefficients ≥ 0: Lawson and Hanson (1974), "Solving Least Squares Problems".

Each of their steps goes over every column, though no more can be positive than there are rows. So
a wide matrix is solved on working sets: the positive columns, and those of the steepest descent.
"""

import numpy as np

from zerogap.arrays import Floats
from zerogap.least_squares.factor import EPSILON

_STEPS_PER_COLUMN = 30  # Ten times SciPy's default.
_LEAST_SAVING = 3  # A working set must be so many times smaller than the whole.
_GROWTH = 1.25  # Of the working set in each round, which bounds the rounds.
_ROUNDINGS = 4


def nonnegative_solution(A: Floats, b: Floats) -> Floats:
    """The x ≥ 0 that minimises ‖A·x - b‖. The columns of A have a length of one or zero."""
    from scipy.optimize import nnls

    n_rows, n_columns = A.shape
    limit, size = _STEPS_PER_COLUMN * (1 + n_columns), 2 * n_rows
    x, descent = np.zeros(n_columns), b @ A
    while _LEAST_SAVING * size < n_columns:
        working = np.argpartition(np.where(x > 0, -np.inf, -descent), size)[:size]
        x[working] = nnls(A[:, working], b, maxiter=limit)[0]
        descent = (b - A @ x) @ A
        rounding = _ROUNDINGS * EPSILON * (np.linalg.norm(b) + np.linalg.norm(x))
        if np.delete(descent, working).max() <= rounding:
            return x
        size = int(_GROWTH * size) + 1
    return np.asarray(nnls(A, b, maxiter=limit)[0])
