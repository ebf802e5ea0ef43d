"""Cyclic coordinate descent with soft thresholding, for the lasso and the L1-penalised SVM.

Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via
coordinate descent". These are its naive updates, on the columns; `l1_quadratic` has its covariance
updates.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import frozen
from zerogap.data.validation import is_sparse
from zerogap.runtime.jit import fastmath, inlined

Compressed: TypeAlias = tuple[Floats, Array, Array]


class Penalty(NamedTuple):
    """Σ l1·|w| + ½Σ l2·w²; and infinity, if `positive` and some w < 0."""

    l1: Floats
    l2: Floats
    positive: bool

    def times(self, alpha: float) -> "Penalty":
        return Penalty(alpha * self.l1, alpha * self.l2, self.positive)

    def of(self, columns: Indices) -> "Penalty":
        return Penalty(self.l1[columns], self.l2[columns], self.positive)

    def value(self, weights: Floats) -> float:
        return float(self.l1 @ np.abs(weights) + (self.l2 * weights) @ weights / 2)


def unsigned_compressed(X: Matrix) -> Compressed:
    """The values, indices and pointers of CSR or CSC. Dense rows need no indices.

    They are unsigned, so that Numba need not check whether they count from the end.
    """
    if is_sparse(X):
        return frozen(X.data), X.indices.astype(np.uint32), X.indptr.astype(np.uint64)
    starts = np.arange(0, X.size + 1, X.shape[1], dtype=np.uint64)
    return frozen(X.ravel()), np.empty(0, np.uint32), starts


@inlined
def soft_threshold(
    correlation: float, curvature: float, l1: float, positive: bool, held: float
) -> float:
    """What minimises ½curvature·w² - correlation·w + l1·|w|: soft thresholding."""
    size = (correlation if positive else abs(correlation)) - l1
    if curvature > 0:
        return math.copysign(size, correlation) / curvature if size > 0 else 0.0
    return 0.0 if size < 0 else held


@fastmath
def sweep_columns(
    columns: Compressed,
    offsets: Floats,
    curvatures: Floats,
    penalty: Penalty,
    weights: Floats,
    gradient: Floats,
    image: Floats,
    max_sweeps: int,
    tol: float,
) -> int:
    """Improve `weights` for a quadratic of Hessian ZᵀZ - offsets·offsetsᵀ, plus the penalty.

    `columns` are Z's, and `curvatures` the Hessian's diagonal. The quadratic's gradient is
    `gradient + Zᵀ·image - offsets·(offsets·weights)`, and `image` moves to keep it so. It ends when
    a sweep gains no more than the share `tol` of what all have gained. Returns the sweeps made.
    """
    (values, rows, starts), (l1, l2, positive) = columns, penalty
    gained = offset = 0.0
    for j in range(len(weights)):
        offset += offsets[j] * weights[j]
    for sweep in range(max_sweeps):
        gain = 0.0
        for j in range(len(weights)):
            slope, start, stop = gradient[j] - offsets[j] * offset, starts[j], starts[j + 1]
            if len(rows):
                for entry in range(start, stop):
                    slope += values[entry] * image[rows[entry]]
            else:
                for row in range(uint64(stop - start)):
                    slope += values[start + row] * image[row]
            correlation = curvatures[j] * weights[j] - slope
            new = soft_threshold(correlation, curvatures[j] + l2[j], l1[j], positive, weights[j])
            change = new - weights[j]
            if change == 0:
                continue
            weights[j], gain = new, gain + curvatures[j] * change * change
            offset += change * offsets[j]
            if len(rows):
                for entry in range(start, stop):
                    image[rows[entry]] += change * values[entry]
            else:
                for row in range(uint64(stop - start)):
                    image[row] += change * values[start + row]
        gained += gain
        if gain <= tol * gained:
            return sweep + 1
    return max_sweeps
