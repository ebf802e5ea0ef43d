"""What the sweeps for both penalties share: the rows' order, one row's step, and the rule for σ."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from zerogap.arrays import Array, Floats, Indices
from zerogap.linalg.coordinate_descent import Compressed
from zerogap.runtime.jit import compiled, inlined
from zerogap.runtime.simd import prefetch
from zerogap.svm.linear.primal import Candidate, Iterate, Primal
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, COSTS

SWEEPS_BETWEEN_BALANCES = 4  # At least.
SWEEPS_BETWEEN_UNSHRINKS = 20  # At most: θ's momentum carries it past the rows that are set aside.
_MOST_STEP_CHANGE = 3.0  # The factor by which σ may change at once.
_AHEAD = 4  # A row is fetched this many rows before its turn.


class Losses(NamedTuple):
    table: Floats
    epsilon: float
    squared: bool

    @classmethod
    def of(cls, primal: Primal) -> "Losses":
        return cls(primal.rows.y, primal.model.epsilon, primal.model.squared)

    def clipped(self, beta: Floats) -> Floats:
        """A start within the bounds, from multipliers that may be for other costs."""
        costs = self.table[:, COSTS]
        bounds = np.where(costs, np.inf, 0.0) if self.squared else costs
        return beta.clip(-bounds[:, 1], bounds[:, 0])


class Visits(NamedTuple):
    """The rows' order. Those that are not shrunk away come first."""

    order: Indices
    random: Array  # The generator's one word of state.

    @classmethod
    def of(cls, n_rows: int, seed: int) -> "Visits":
        return cls(np.arange(n_rows), np.array([seed % 2**64], np.uint64))


def dual_candidate(theta: Floats, beta: Floats) -> Candidate:
    listed = (beta != 0).nonzero()[0]
    return Candidate(Iterate(theta, math.inf), listed, beta[listed])


@compiled
def balanced(step: float, primal_move: float, dual_move: float) -> float:
    """A step halfway to the ratio of the moves, which are given as squared norms."""
    if not (0 < primal_move < math.inf and 0 < dual_move < math.inf):
        return step
    change = math.sqrt(math.sqrt(primal_move / dual_move) / step)
    return step * min(max(change, 1 / _MOST_STEP_CHANGE), _MOST_STEP_CHANGE)


@inlined
def column_of(rows: Compressed, first: int, entry: int) -> int:
    return uint64(rows[1][entry]) if len(rows[1]) else entry - first  # type: ignore[return-value]


@inlined
def shuffle(visits: Visits, count: int) -> None:
    """By Fisher and Yates, from the leading bits of Knuth's linear congruential generator."""
    order, state = visits.order, visits.random[0]
    for last in range(count - 1, 0, -1):
        state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
        other = ((state >> uint64(32)) * uint64(last + 1)) >> uint64(32)
        order[last], order[other] = order[other], order[last]
    visits.random[0] = state


@inlined
def fetch_ahead(
    rows: Compressed, table: Floats, beta: Floats, order: Indices, position: int
) -> None:
    """Short rows in a random order would otherwise spend most of their time waiting for memory."""
    values, columns, starts = rows
    if position + 2 * _AHEAD < len(order):
        later, first = order[position + 2 * _AHEAD], np.intp(starts[order[position + _AHEAD]])
        prefetch(starts, later)
        prefetch(beta, later)
        prefetch(table, later * table.shape[1])
        for line in range(4):
            prefetch(values, first + 8 * line)
        prefetch(columns, first)
        prefetch(columns, first + 16)


@inlined
def best_multiplier(losses: Losses, i: int, residual: float, old: float, curvature: float) -> float:
    left_out = old * curvature + residual  # The residual at β = 0.
    cost = losses.table[i, COST_ABOVE + (left_out <= 0)]
    excess = max(abs(left_out) - losses.epsilon, 0.0)
    size = excess / (curvature + 0.5 / cost) if losses.squared else min(excess / curvature, cost)
    return math.copysign(size, left_out)


@inlined
def gap_and_loss(losses: Losses, i: int, residual: float, beta: float) -> tuple[float, float]:
    """A row's part of the duality gap, and of the objective."""
    table, epsilon, squared = losses
    missed = max(abs(residual) - epsilon, 0.0)
    loss = table[i, COST_ABOVE + (residual <= 0)] * missed * (missed if squared else 1.0)
    conjugate = epsilon * abs(beta)
    if squared:
        conjugate += beta * beta / max(4 * table[i, COST_BELOW - (beta > 0)], 1e-300)
    return loss - residual * beta + conjugate, loss
