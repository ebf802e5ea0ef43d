"""Cyclic coordinate descent with soft thresholding, on an L1-penalised quadratic:

    minimise over Δ   ½ΔᵀHΔ + gradient·Δ + Σ penalties·|weights + Δ|.

Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via
coordinate descent": its covariance updates given H, and its naive updates given Z with H = ZᵀZ.
"""

import math

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.products import frozen
from zerogap.data.validation import is_sparse
from zerogap.runtime.jit import compiled, fastmath, inlined


def unsigned_compressed(X: Matrix) -> tuple[Floats, Array, Array]:
    """The values, indices and pointers of CSR or CSC. Dense rows need no indices.

    They are unsigned, so that Numba need not check whether they count from the end.
    """
    if is_sparse(X):
        return frozen(X.data), X.indices.astype(np.uint32), X.indptr.astype(np.uint64)
    starts = np.arange(0, X.size + 1, X.shape[1], dtype=np.uint64)
    return frozen(X.ravel()), np.empty(0, np.uint32), starts


@inlined
def _soft_threshold(weight: float, gradient: float, curvature: float, penalty: float) -> float:
    """The best value of one weight."""
    unpenalised = weight * curvature - gradient
    size = abs(unpenalised) - penalty
    if curvature > 0:
        return math.copysign(size, unpenalised) / curvature if size > 0 else 0.0
    return 0.0 if size < 0 else weight


@fastmath
def sweep_hessian(
    hessian: Floats,
    penalties: Floats,
    weights: Floats,
    gradient: Floats,
    max_sweeps: int,
    tol: float,
) -> None:
    """Improve `weights`, and keep `gradient` the quadratic's there.

    It ends when a sweep gains no more than the share `tol` of what all have gained.
    """
    gained = 0.0
    for _ in range(max_sweeps):
        gain = 0.0
        for j in range(len(weights)):
            new = _soft_threshold(weights[j], gradient[j], hessian[j, j], penalties[j])
            change = new - weights[j]
            if change != 0:
                weights[j], gain = new, gain + hessian[j, j] * change * change
                for k in range(len(weights)):
                    gradient[k] += change * hessian[j, k]
        gained += gain
        if gain <= tol * gained:
            break


@compiled
def sweep_columns(
    values: Floats,
    rows: Array,
    starts: Array,
    penalties: Floats,
    weights: Floats,
    gradient: Floats,
    image: Floats,
    max_sweeps: int,
    tol: float,
) -> None:
    """The same from Z in CSC form. It leaves `gradient`, and keeps `image` equal to ZΔ."""
    gained = 0.0
    for _ in range(max_sweeps):
        gain = 0.0
        for j in range(len(weights)):
            curvature, slope = 0.0, gradient[j]
            for entry in range(starts[j], starts[j + 1]):
                curvature += values[entry] * values[entry]
                slope += values[entry] * image[rows[entry]]
            new = _soft_threshold(weights[j], slope, curvature, penalties[j])
            change = new - weights[j]
            if change != 0:
                weights[j], gain = new, gain + curvature * change * change
                for entry in range(starts[j], starts[j + 1]):
                    image[rows[entry]] += change * values[entry]
        gained += gain
        if gain <= tol * gained:
            break
