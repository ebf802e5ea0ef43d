"""Coordinate descent on the dual, which is the quickest way on wide, well-scaled rows in memory.

A free intercept is the multiplier of Σβ = 0. It is found as in an augmented Lagrangian: during a
sweep it acts as a penalised intercept would, and after each its penalty is centred afresh.
"""

import math
from collections.abc import Iterator

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import frozen, shifted
from zerogap.data.validation import is_sparse
from zerogap.runtime.jit import inlined, vectorised
from zerogap.svm.linear.primal import Candidate, Effort, Point, Primal
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, TARGET

_COUPLING = 0.03  # The weight of (Σβ)², as a share of the mean ‖x‖².
_SWEEPS_BETWEEN_RECALLS = 20  # Rows set aside are looked at again at least this often.


def compressed(X: Matrix) -> tuple[Floats, Array, Array]:
    """The values, their columns and where each row starts. Full rows need no columns."""
    if is_sparse(X):
        return frozen(X.data), X.indices.astype(np.uint32), X.indptr.astype(np.uint64)
    starts = np.arange(0, X.size + 1, X.shape[1], dtype=np.uint64)
    return frozen(X.ravel()), np.empty(0, np.uint32), starts


def sweeps(
    problem: Primal, at: Point, effort: Effort, most: float, seed: int
) -> Iterator[Candidate]:
    """Candidates from at most the work of `most` full sweeps, starting with `at`'s intercept."""
    model, n_rows, free = problem.model, problem.n_rows, not problem.penalised[0]
    rows = problem.rows
    matrix = compressed(shifted(rows.X, model.shift))
    coupling = _COUPLING * float(matrix[0] @ matrix[0]) / n_rows or 1.0 if free else model.unit**2
    beta, weights = np.zeros(n_rows), np.zeros(len(at.plane) - 1)
    # The intercept, Σβ, the dual objective and the last sweep's worst violation.
    state = np.array([at.plane[0] * free, 0.0, 0.0, math.inf])
    order, random = np.arange(n_rows), np.random.default_rng(seed)
    active, count, last = n_rows, 0, effort.iterations + most

    def candidate() -> Candidate:
        plane, listed = np.append(state[0] / (model.unit or 1), weights), beta.nonzero()[0]
        return Candidate(Point(plane, math.inf), listed, beta[listed])

    while effort.iterations < last and not effort.exhausted():
        complete, count = active == n_rows, count + 1
        effort.iterations += max(active / n_rows, 1 / _SWEEPS_BETWEEN_RECALLS)
        random.shuffle(order[:active])
        loss = (model.epsilon, model.squared, coupling)
        active, gap = _sweep(*matrix, rows.y, *loss, order, active, beta, weights, state)
        state[0] += free * coupling * state[1]
        effort.report(gap / (abs(state[2]) + gap or 1))
        close = gap <= 0.5 * effort.goal * state[2]
        if close and complete:
            yield candidate()
        if close or count % _SWEEPS_BETWEEN_RECALLS == 0:
            active = n_rows
    yield candidate()


@vectorised
def _sweep(
    values: Floats,
    columns: Array,
    starts: Array,
    terms: Floats,
    epsilon: float,
    squared: bool,
    coupling: float,
    order: Indices,
    active: int,
    beta: Floats,
    weights: Floats,
    state: Floats,
) -> tuple[int, float]:
    """Minimise over each active row's multiplier, and set aside those firmly at a bound.

    Returns how many stay active, and the sum of the rows' duality gaps as they were met.
    """
    intercept, total, dual, firm = state[0], state[1], state[2], state[3]
    full, kept, gap, worst = len(columns) == 0, 0, 0.0, 0.0
    for position in range(active):
        i = order[position]
        first, last = starts[i], starts[i + 1]
        residual, curvature, old = terms[i, TARGET] - intercept, coupling + 1e-300, beta[i]
        for entry in range(first, last):
            residual -= (
                values[entry] * weights[entry - first if full else np.uint64(columns[entry])]
            )
            curvature += values[entry] * values[entry]
        above, below = terms[i, COST_ABOVE], terms[i, COST_BELOW]
        aim = old * curvature + residual
        cost, excess = above if aim > 0 else below, max(abs(aim) - epsilon, 0.0)
        size = excess / (curvature + 0.5 / cost) if squared else min(excess / curvature, cost)
        change = math.copysign(size, aim) - old
        missed = max(abs(residual) - epsilon, 0.0)
        price = _price(old, above, below, epsilon, squared)
        loss = (above if residual > 0 else below) * missed * (missed if squared else 1.0)
        gap += loss - residual * old + price
        if change != 0:
            beta[i] = math.copysign(size, aim)
            for entry in range(first, last):
                weights[entry - first if full else np.uint64(columns[entry])] += (
                    change * values[entry]
                )
            dual += change * (residual - change * curvature / 2)
            dual += price - _price(beta[i], above, below, epsilon, squared)
            intercept, total = intercept + coupling * change, total + change
            worst = max(worst, abs(change) * curvature)
        if change != 0 or abs(abs(residual) - epsilon) <= firm:
            order[kept], order[position] = i, order[kept]
            kept += 1
    state[0], state[1], state[2], state[3] = intercept, total, dual, worst
    return kept, gap


@inlined
def _price(beta: float, above: float, below: float, epsilon: float, squared: bool) -> float:
    """The loss's conjugate: what the dual pays for a multiplier."""
    if squared and beta != 0:
        return epsilon * abs(beta) + beta * beta / (4 * (above if beta > 0 else below))
    return epsilon * abs(beta)
