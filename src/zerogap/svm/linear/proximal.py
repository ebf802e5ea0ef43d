"""The method of multipliers, for an unsquared loss on wide rows in memory.

Conjugate gradients founder on a narrow ramp. Moving each row's ramp so that it passes through that
row's last multiplier reaches the same optimum with a wide one, at the price of a number per row.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from zerogap.matrix.dataset import Block, InMemory
from zerogap.svm.linear.effort import Effort
from zerogap.svm.linear.losses import COST_ABOVE, COST_BELOW, TARGET
from zerogap.svm.linear.outlook import Outlook
from zerogap.svm.linear.primal import Candidate, Point, Primal

_ROUNDS, _STEPS_PER_ROUND = 60, 10
_SETTLED = 0.1  # Of what a round's change in the multipliers is worth.
_EASY_STEPS = 2
_NARROWING, _SLOW_NARROWING = 4.0, 1.5  # After an easy round, and after any other.


def rounds(problem: Primal, at: Point, effort: Effort) -> Iterator[Candidate]:
    rows, costs = problem.rows, problem.rows.y[:, COST_ABOVE : COST_BELOW + 1].max(1)
    per_cost = np.divide(1, costs, np.zeros(len(costs)), where=costs > 0)
    beta = np.zeros(len(costs))
    for _ in range(_ROUNDS):
        moved = Block(rows.X, rows.y.copy())
        moved.y[:, TARGET] += at.width * beta * per_cost
        smooth, earlier = replace(problem, data=InMemory(moved, problem.n_jobs)), beta
        for steps in range(1, _STEPS_PER_ROUND + 1):  # noqa: B007  It is read after the loop.
            if effort.exhausted():
                return
            outlook = Outlook(smooth, at, effort)
            at = Point(at.plane + smooth.line_search(at, outlook.step)[0] * outlook.step, at.width)
            beta = problem.model.response(moved, at)[0]
            worth = at.width * float(per_cost @ (beta - earlier) ** 2)
            if outlook.gain <= _SETTLED * worth:
                break
        yield problem.listing(at.plane, beta)
        at = Point(at.plane, at.width / (_NARROWING if steps <= _EASY_STEPS else _SLOW_NARROWING))
