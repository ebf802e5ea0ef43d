"""When a decomposition leaves SMO for a costlier method, and when it gives up.

Costs are in the units of a source's `entry_cost`.
"""

import math

from zerogap.svm.smo.rounding import NEAR_ROUNDING

ROUND_COST = 1e7  # The interpreter's share of a round.

LEAST_WAIT = 20 * ROUND_COST  # Before a dense solve.
_DENSE_COST = 30  # Of one, per cubed variable.
_FIRST_DENSE_SIZE, _LAST_DENSE_SIZE = 1024, 4096  # The limit doubles after a poor gain.
# A factor on the cost of a Newton step. An early one meets many bounds, and SMO often ends soon.
_FIRST_NEWTON_PENALTY = 4
_MOST_POSTPONEMENTS = 4  # Of a dense solve, by Newton steps.

# Rounds without progress that are borne where rounding may explain the violation, and elsewhere.
_PATIENCE_NEAR_ROUNDING, _PATIENCE = 5, 30
_VISIBLE_GAIN = 1e-15  # Relative to the terms of the objective.


class Stagnation:
    """Notices when rounds no longer achieve anything, so that every solve ends."""

    def __init__(self) -> None:
        self._best, self._rounds, self._idle, self._gained = math.inf, 0, 0, False

    def note_gain(self, gain: float, scale: float) -> None:
        self._gained = gain > _VISIBLE_GAIN * scale

    def is_reached(self, violation: float, error: float) -> bool:
        """Call once a round. The violation need not fall in each, as long as the objective does."""
        self._rounds += 1
        near_rounding = violation < NEAR_ROUNDING * error
        self._idle += 1
        if violation < 0.9 * self._best:
            self._best, self._idle = violation, 0
        elif self._gained and not near_rounding:
            self._idle = 0
        patience = _PATIENCE_NEAR_ROUNDING if near_rounding else _PATIENCE + self._rounds / 2
        return self._idle > patience


class Schedule:
    """When to leave SMO for a Newton step or a dense solve, and how large a one.

    SMO runs until it has cost about as much as they would, so neither can waste much more than the
    other. Dense solves then go on for as long as they gain more for their cost.
    """

    def __init__(self, spent: float) -> None:
        self._spent = spent  # Since the last dense solve.
        self._rate = self._last_rate = 0.0  # SMO's gain for its cost: of late, and last round.
        self._limit, self._paid_off = _FIRST_DENSE_SIZE, False
        self._newton_budget = 0.0  # Twice the cost of SMO's slow rounds, less Newton's steps'.
        self._newton_penalty = _FIRST_NEWTON_PENALTY  # It grows when they gain too little.
        self._postponements = 0

    def note_smo(self, gain: float, cost: float, was_slow: bool) -> None:
        self._spent += cost
        self._last_rate = gain / cost
        self._rate += (self._last_rate - self._rate) / 4
        if was_slow:
            self._newton_budget += 2 * cost

    def note_newton(self, gain: float, cost: float, size: int) -> None:
        self._spent += cost
        if not gain > self._last_rate * cost / 2:
            self._newton_penalty *= 3
        elif size > 2 * self._limit and self._postponements < _MOST_POSTPONEMENTS:
            # It did what a dense solve of under half the free variables could not.
            self._spent, self._postponements = 0.0, self._postponements + 1
        self._newton_budget -= cost

    def affords_newton(self, cost: float) -> bool:
        return self._newton_budget > max(self._newton_penalty * cost, 2 * LEAST_WAIT)

    def note_dense(self, gain: float, cost: float, size: int, held_all: bool) -> None:
        self._spent = 0.0
        self._paid_off = gain > 0 and (
            held_all or gain > self._rate * (cost + _DENSE_COST * size**3)
        )
        if not (self._paid_off or held_all):
            self._limit = min(2 * self._limit, _LAST_DENSE_SIZE)

    @property
    def may_be_due(self) -> bool:
        return self._paid_off or self._spent > LEAST_WAIT

    def size_due(self, wanted: int, switch_cost: float) -> int:
        """The size of the working set to solve now, or zero. `switch_cost` buys float64."""
        size = min(wanted, self._limit)
        return (
            size if self._paid_off or self._spent > _DENSE_COST * size**3 + 8 * switch_cost else 0
        )
