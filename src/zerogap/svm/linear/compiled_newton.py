"""Newton's method for a squared loss as one compiled loop, on a small dense matrix.

Keerthi and DeCoste (2005), "A modified finite Newton method for fast solution of large scale linear
SVMs". Under an L1 penalty the steps are proximal.
"""

import math

import numpy as np

from zerogap.arrays import Floats
from zerogap.data import products
from zerogap.linalg import cholesky
from zerogap.linalg.coordinate_descent import Penalty
from zerogap.linalg.l1_quadratic import ActiveSet, Quadratic, Solutions, follow_path
from zerogap.runtime.jit import fastmath, inlined
from zerogap.svm.linear import proximal_newton, smoothed_loss
from zerogap.svm.linear.primal import Budget, Candidate, Iterate, Primal
from zerogap.svm.linear.smoothed_loss import BETA, CURVATURE, LONGEST_STEP, SQUARED_DELTA, TARGET

_MOST_STEPS = 30  # Several times what the finite Newton method usually takes.


def compiled_newton(primal: Primal, theta: Floats, budget: Budget) -> Candidate:
    """For where Python would cost more than the passes."""
    model, rows, theta = primal.model, primal.rows, theta.copy()
    Zt = np.empty((len(theta), primal.n_rows))
    Zt[0], Zt[1:] = model.unit, products.dense(products.shifted(rows.X, model.shift)).T
    most = int(min(_MOST_STEPS, budget.max_iter - budget.iterations))
    loop = _proximal_loop if primal.l1 else _newton_loop
    budget.iterations += loop(Zt, rows.y, model.epsilon, primal.penalised, most, theta)
    return Candidate(Iterate(theta, SQUARED_DELTA))


@fastmath
def _newton_loop(
    Zt: Floats, table: Floats, epsilon: float, penalised: Floats, most: int, theta: Floats
) -> int:
    """Improve θ, and count the steps."""
    size, n_rows = Zt.shape
    residuals, rates, derivatives = np.empty(n_rows), np.empty(n_rows), np.empty((3, n_rows))
    step, factor = np.empty(size), np.empty((size, size))
    hessian, packed = np.empty((size, size)), np.empty((size, n_rows))
    breakpoints = np.empty((1 + smoothed_loss.BINS, 2))
    squared = size > 0  # As a constant, it would have the loss's functions compiled once more.
    for count in range(most):
        _times(Zt, theta, residuals)
        for i in range(n_rows):
            residuals[i] = table[i, TARGET] - residuals[i]
        smoothed_loss.differentiate(residuals, table, epsilon, squared, SQUARED_DELTA, derivatives)
        _form_hessian(Zt, derivatives[CURVATURE], packed, hessian)
        for j in range(size):
            step[j] = _neg_gradient(Zt, derivatives, j) - penalised[j] * theta[j]
            hessian[j, j] += penalised[j]
            cholesky.append(factor, j, hessian[j], cholesky.RIDGE * hessian[j, j] or 1.0)
        cholesky.solve_transposed(factor, size, step)
        cholesky.solve(factor, size, step)
        _times(Zt, step, rates)
        breakpoints[:] = slope = value = 0.0
        smoothed_loss.bin_breakpoints(
            residuals, rates, table, epsilon, squared, SQUARED_DELTA, breakpoints
        )
        for j in range(size):
            slope += penalised[j] * step[j] * step[j]
            value += penalised[j] * step[j] * theta[j]
        length, crossed = smoothed_loss.first_root(breakpoints, slope, value, LONGEST_STEP)
        for j in range(size):
            theta[j] += length * step[j]
        if not crossed:
            return count + 1
    return most


@fastmath
def _proximal_loop(
    Zt: Floats, table: Floats, epsilon: float, penalised: Floats, most: int, theta: Floats
) -> int:
    """As `_newton_loop`, for an L1 penalty. The lasso's solver gives each step."""
    size, n_rows = Zt.shape
    residuals, rates, derivatives = np.empty(n_rows), np.empty(n_rows), np.empty((3, n_rows))
    hessian, linear, step = np.empty((size, size)), np.empty(size), np.empty(size)
    breakpoints, work = np.empty((1 + smoothed_loss.BINS, 2)), np.zeros((7, size))
    active = ActiveSet(np.empty((size, size)), np.empty(size, np.intp), np.zeros(1, np.intp))
    found = Solutions(np.empty((1, size)), np.empty(1), np.empty(1), np.empty(1, np.intp))
    packed, squared = np.empty((size, n_rows)), size > 0  # No constant, as above.
    penalty = Penalty(penalised, np.zeros(size), not squared)
    for count in range(most):
        _times(Zt, theta, residuals)
        for i in range(n_rows):
            residuals[i] = table[i, TARGET] - residuals[i]
        loss = smoothed_loss.differentiate(
            residuals, table, epsilon, squared, SQUARED_DELTA, derivatives
        )[0]
        _form_hessian(Zt, derivatives[CURVATURE], packed, hessian)
        for j in range(size):
            linear[j], work[0, j] = _neg_gradient(Zt, derivatives, j), theta[j]
            hessian[j, j] = hessian[j, j] or proximal_newton.FLAT_CURVATURE
            for k in range(size):
                linear[j] += hessian[j, k] * theta[k]
        active.size[0], quadratic = 0, Quadratic(hessian, linear, loss)
        sweeps = proximal_newton.DENSE_SWEEPS * squared  # Likewise.
        follow_path(quadratic, penalty, np.ones(1), -1.0, sweeps, active, work, found)
        breakpoints[:] = value = 0.0
        for j in range(size):
            step[j] = found.weights[0, j] - theta[j]
            value += penalised[j] * (abs(found.weights[0, j]) - abs(theta[j]))
        _times(Zt, step, rates)
        smoothed_loss.bin_breakpoints(
            residuals, rates, table, epsilon, squared, SQUARED_DELTA, breakpoints
        )
        length, crossed = smoothed_loss.first_root(breakpoints, 0.0, value, 1.0)
        for j in range(size):
            theta[j] += length * step[j] if crossed else step[j]
        if not crossed:
            return count + 1
    return most


@inlined
def _neg_gradient(Zt: Floats, derivatives: Floats, j: int) -> float:
    total = 0.0
    for i in range(Zt.shape[1]):
        total += derivatives[BETA, i] * Zt[j, i]
    return total


@inlined
def _form_hessian(Zt: Floats, curvatures: Floats, packed: Floats, hessian: Floats) -> None:
    """Of the loss. The quadratic rows, which are often few, are first copied to `packed`."""
    count = 0
    for i in range(len(curvatures)):
        if curvatures[i] > 0:
            root = math.sqrt(curvatures[i])
            for j in range(len(Zt)):
                packed[j, count] = root * Zt[j, i]
            count += 1
    for j in range(len(Zt)):
        for k in range(j + 1):
            entry = 0.0
            for i in range(np.uintp(count)):
                entry += packed[j, i] * packed[k, i]
            hessian[j, k] = hessian[k, j] = entry


@inlined
def _times(Zt: Floats, theta: Floats, out: Floats) -> None:
    out[:] = 0.0
    for j in range(len(theta)):
        for i in range(len(out)):
            out[i] += theta[j] * Zt[j, i]
