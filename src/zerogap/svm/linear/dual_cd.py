"""Dual coordinate descent with shrinking: the quickest way on wide, well-scaled rows in memory.

Hsieh, Chang, Lin, Keerthi and Sundararajan (2008), "A dual coordinate descent method for
large-scale linear SVM", which is LIBLINEAR's method.

A free intercept is the multiplier of Σβ = 0, and an augmented Lagrangian finds it: during a sweep
it acts as a penalised intercept would, and after each its penalty is centred afresh.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.data.products import shifted
from zerogap.linalg.coordinate_descent import unsigned_compressed
from zerogap.runtime.jit import fastmath, inlined
from zerogap.svm.linear.primal import Budget, Candidate, Iterate, Primal
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, TARGET

_RHO_PER_SQUARED_NORM = 0.03  # The weight ρ of ½(Σβ)², as a share of the mean ‖x‖².
_SWEEPS_BETWEEN_UNSHRINKS = 20  # Rows set aside are looked at again at least this often.
_GAP_SHARE = 0.5  # Of the target: a sweep's gap is only an estimate, since w moves during it.


class _State(NamedTuple):
    """What one sweep hands to the next, beside β and w."""

    n_active: int  # The rows that are not shrunk away come first in the order.
    intercept: float
    beta_sum: float = 0.0
    dual: float = 0.0
    violation: float = math.inf  # The sweep's worst. A row further than this from moving is shrunk.


def dual_coordinate_descent(
    primal: Primal, at: Iterate, budget: Budget, max_sweeps: float, seed: int
) -> Iterator[Candidate]:
    """Candidates from at most the work of so many full sweeps. Only `at`'s intercept is used."""
    model, rows, n_rows = primal.model, primal.rows, primal.n_rows
    values, columns, starts = unsigned_compressed(shifted(rows.X, model.shift))
    has_free_intercept = not primal.penalised[0]
    if has_free_intercept:
        rho = _RHO_PER_SQUARED_NORM * float(values @ values) / n_rows or 1.0
        state = _State(n_rows, float(at.theta[0]))
    else:
        rho, state = model.unit**2, _State(n_rows, 0.0)
    beta, weights = np.zeros(n_rows), np.zeros(len(at.theta) - 1)
    order, random = np.arange(n_rows), np.random.default_rng(seed)
    problem = values, columns, starts, rows.y, model.epsilon, model.squared, rho
    count, last_iteration = 0, budget.iterations + max_sweeps

    def candidate() -> Candidate:
        theta, listed = np.append(state.intercept / (model.unit or 1), weights), beta.nonzero()[0]
        return Candidate(Iterate(theta, math.inf), listed, beta[listed])

    while budget.iterations < last_iteration and not budget.exhausted():
        is_full_sweep, count = state.n_active == n_rows, count + 1
        budget.iterations += max(state.n_active / n_rows, 1 / _SWEEPS_BETWEEN_UNSHRINKS)
        random.shuffle(order[: state.n_active])
        gap, after = _sweep(*problem, order, beta, weights, *state)
        state = _State(*after)
        if has_free_intercept:
            state = state._replace(intercept=state.intercept + rho * state.beta_sum)
        budget.report(gap / (abs(state.dual) + gap or 1))
        close = gap <= _GAP_SHARE * budget.target_gap * state.dual
        if close and is_full_sweep:
            yield candidate()
        if close or count % _SWEEPS_BETWEEN_UNSHRINKS == 0:
            state = state._replace(n_active=n_rows)
    yield candidate()


@fastmath
def _sweep(
    values: Floats,
    columns: Array,
    starts: Array,
    table: Floats,
    epsilon: float,
    squared: bool,
    rho: float,
    order: Indices,
    beta: Floats,
    weights: Floats,
    n_active: int,
    intercept: float,
    beta_sum: float,
    dual: float,
    last_violation: float,
) -> tuple[float, tuple[int, float, float, float, float]]:
    """Minimise over each active row's multiplier, and shrink away those firmly at a bound.

    Returns the sum of the rows' duality gaps as they were met, and the fields of the next `_State`.
    """
    is_dense, kept, gap, violation = len(columns) == 0, 0, 0.0, 0.0
    for position in range(n_active):
        i = order[position]
        first, last = starts[i], starts[i + 1]
        residual, curvature, old = table[i, TARGET] - intercept, rho + 1e-300, beta[i]
        for entry in range(first, last):
            column = entry - first if is_dense else np.uint64(columns[entry])
            residual -= values[entry] * weights[column]
            curvature += values[entry] * values[entry]
        above, below = table[i, COST_ABOVE], table[i, COST_BELOW]
        left_out = old * curvature + residual  # The residual at β = 0.
        cost, excess = above if left_out > 0 else below, max(abs(left_out) - epsilon, 0.0)
        size = excess / (curvature + 0.5 / cost) if squared else min(excess / curvature, cost)
        change = math.copysign(size, left_out) - old
        missed = max(abs(residual) - epsilon, 0.0)
        conjugate = _conjugate_loss(old, above, below, epsilon, squared)
        loss = (above if residual > 0 else below) * missed * (missed if squared else 1.0)
        gap += loss - residual * old + conjugate
        if change != 0:
            beta[i] = math.copysign(size, left_out)
            for entry in range(first, last):
                column = entry - first if is_dense else np.uint64(columns[entry])
                weights[column] += change * values[entry]
            dual += change * (residual - change * curvature / 2)
            dual += conjugate - _conjugate_loss(beta[i], above, below, epsilon, squared)
            intercept, beta_sum = intercept + rho * change, beta_sum + change
            violation = max(violation, abs(change) * curvature)
        if change != 0 or abs(abs(residual) - epsilon) <= last_violation:
            order[kept], order[position] = i, order[kept]
            kept += 1
    return gap, (kept, intercept, beta_sum, dual, violation)


@inlined
def _conjugate_loss(
    beta: float, above: float, below: float, epsilon: float, squared: bool
) -> float:
    if squared and beta != 0:
        return epsilon * abs(beta) + beta * beta / (4 * (above if beta > 0 else below))
    return epsilon * abs(beta)
