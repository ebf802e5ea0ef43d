"""The method of multipliers (Hestenes, 1969; Powell, 1969), for an unsquared loss in memory.

Conjugate gradients converge slowly at a small δ. Shifting each row's smoothed loss by its last
multiplier reaches the same optimum with a large δ, for one number a row.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from zerogap.data.dataset import Block, InMemory
from zerogap.svm.linear import smoothed_loss
from zerogap.svm.linear.newton import NewtonStep
from zerogap.svm.linear.primal import Budget, Candidate, Iterate, Primal
from zerogap.svm.linear.smoothed_loss import BETA, TARGET

_ROUNDS, _STEPS_PER_ROUND = 60, 10
_ROUND_TOLERANCE = 0.1  # Of what a round's change in the multipliers is worth.
_REDUCTION = 4.0  # What divides δ between rounds.
_EASY_STEPS, _SLOW_REDUCTION = 2, 1.5  # After a round of more steps, δ falls only by the latter.


def method_of_multipliers(primal: Primal, at: Iterate, budget: Budget) -> Iterator[Candidate]:
    rows, beta = primal.rows, np.zeros(primal.n_rows)
    for _ in range(_ROUNDS):
        costs = smoothed_loss.costs_towards(rows.y, beta)
        per_cost = np.divide(1, costs, np.zeros(len(costs)), where=costs > 0)
        shifted = Block(rows.X, rows.y.copy())
        shifted.y[:, TARGET] += at.delta * beta * per_cost
        lagrangian = replace(primal, data=InMemory(shifted, primal.n_jobs))
        earlier, steps = beta, 0
        while steps < _STEPS_PER_ROUND:
            if budget.exhausted():
                return
            step, steps = NewtonStep(lagrangian, at, budget, factored=False), steps + 1
            length, _ = lagrangian.line_search(at, step.direction)
            at = Iterate(at.theta + length * step.direction, at.delta)
            beta = primal.model.derivatives(shifted, at)[BETA]
            worth = at.delta * float(per_cost @ (beta - earlier) ** 2)
            if step.decrement <= _ROUND_TOLERANCE * worth:
                break
        yield primal.listing(at.theta, beta)
        at = Iterate(at.theta, at.delta / (_REDUCTION if steps <= _EASY_STEPS else _SLOW_REDUCTION))
