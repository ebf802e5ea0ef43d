"""The one problem behind every formulation:

    minimise ½βᵀKβ + pᵀβ  over  lower ≤ β ≤ upper,  with the sum of β fixed in each group.

β carries the label's sign (β = yα), so K is the plain kernel matrix. There are one or two groups.
Variable i belongs to row `rows[i]`; regression gives each row two variables.

How far a point is from solving the dual, judged from its gradient alone.

With scores s = -(Kβ + p) and a multiplier b for each group's sum, the primal objective exceeds the
dual by Σ (s - b)·(upper - β) over s > b, plus Σ (b - s)·(β - lower) over s < b: the slack of the
primal's constraints. The multipliers are the intercept, give or take ν's margin or tube.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import Status, relative_gap
from zerogap.runtime.jit import allocation_free, inlined

# Relative to Σ|β|: a sum's own rounding, and what the bounds' rounding may add to it. A variable
# that left its bound for less would count as free, and so be held to the margin.
_LAST_DIGIT, _SUM_OF_BOUNDS = 1e-15, 1e-13
_AMPLE = 1 + 1e-6  # With less room than this, sharing would leave only rounding error in β.


class DualProblem(NamedTuple):
    rows: Indices
    linear: Floats  # p
    lower: Floats
    upper: Floats
    split: int  # Variables before this one form the first group, and the rest the second.
    start: Floats  # A feasible β, which also fixes the groups' sums.

    @property
    def groups(self) -> list[slice]:
        if self.split == len(self.rows):
            return [slice(0, self.split)]
        return [slice(0, self.split), slice(self.split, len(self.rows))]


@dataclass(frozen=True)
class DualSolution:
    beta: Floats  # A variable at a bound equals it exactly.
    gradient: Floats  # Kβ + p
    iterations: int
    status: Status


def restore_sums(beta: Floats, problem: DualProblem) -> Floats:
    """`beta`, moved within the box to the problem's sums: by its free variables if they can."""
    for group in problem.groups:
        parts = beta[group], problem.start[group], problem.lower[group], problem.upper[group]
        if _restore_sum(*parts):
            _restore_sum(*parts)  # A move that cancels most of β leaves its own rounding behind.
    return beta


@allocation_free
def _restore_sum(beta: Floats, start: Floats, lower: Floats, upper: Floats) -> bool:
    """Whether the sum was off."""
    lacking = lost = size = room = 0.0
    for k in range(len(beta)):
        beta[k] = min(max(beta[k], lower[k]), upper[k])
        # Kahan's sum: equal terms would all round the same way.
        term, size = start[k] - beta[k] - lost, size + abs(beta[k])
        lacking, lost = lacking + term, (lacking + term - lacking) - term
    if abs(lacking) <= _LAST_DIGIT * size:
        return False
    bounds = upper if lacking > 0 else lower
    for k in range(len(beta)):
        room += (bounds[k] - beta[k]) * (lower[k] < beta[k] < upper[k])
    if abs(room) > _AMPLE * abs(lacking):
        for k in range(len(beta)):
            if lower[k] < beta[k] < upper[k]:
                beta[k] += (bounds[k] - beta[k]) * (lacking / room)
        return True
    # As few as possible move: the free ones, then those at a bound, and last the zeros, lest every
    # row become a support vector.
    for turn in range(3):
        negligible = size * (_LAST_DIGIT if turn == 0 else _SUM_OF_BOUNDS)
        for k in range(len(beta)):
            its_turn = 0 if lower[k] < beta[k] < upper[k] else 1 if beta[k] != 0 else 2
            if its_turn == turn and abs(lacking) > negligible:
                if abs(lacking) < abs(bounds[k] - beta[k]):
                    beta[k], lacking = beta[k] + lacking, 0.0
                else:
                    beta[k], lacking = bounds[k], lacking - (bounds[k] - beta[k])
    return True


class Assessment(NamedTuple):
    dual: float  # -(½βᵀKβ + pᵀβ)
    gap: float
    violation: float
    squared_norm: float  # βᵀKβ = ‖w‖²
    intercept: float  # The mean of the groups' multipliers.
    spread: float  # Half of the second group's less the first's; zero with one group.

    @property
    def margin(self) -> float:
        return 2 / math.sqrt(self.squared_norm) if self.squared_norm > 0 else math.inf

    @property
    def relative_gap(self) -> float:
        return relative_gap(self.dual + self.gap, self.dual)


def assess(
    problem: DualProblem,
    beta: Floats,
    gradient: Floats,
    intercept: float = math.nan,
    spread: float = math.nan,
) -> Assessment:
    """Judge β with the given intercept and spread, or else with the best ones."""
    return Assessment(*assessed(problem, beta, gradient, intercept, spread))


@inlined
def group_extremes(
    problem: DualProblem, beta: Floats, gradient: Floats, start: int, stop: int
) -> tuple[float, float, float]:
    """A group's top and bottom scores, and its multiplier.

    That is the free variables' mean score or, with none, the middle of the feasible interval.
    """
    top, bottom, free, summed = -np.inf, np.inf, 0, 0.0
    for k in range(start, stop):
        rises, falls = beta[k] < problem.upper[k], beta[k] > problem.lower[k]
        top = max(top, -gradient[k] if rises else -np.inf)
        bottom = min(bottom, -gradient[k] if falls else np.inf)
        free += rises & falls
        summed -= gradient[k] if rises & falls else 0.0
    if free:
        return top, bottom, summed / free
    if top == -np.inf:
        return top, bottom, bottom if bottom < np.inf else 0.0
    return top, bottom, (top + bottom) / 2 if bottom < np.inf else top


@allocation_free
def assessed(
    problem: DualProblem, beta: Floats, gradient: Floats, intercept: float, spread: float
) -> tuple[float, float, float, float, float, float]:
    size, split = len(beta), problem.split
    first = group_extremes(problem, beta, gradient, 0, split)
    second = group_extremes(problem, beta, gradient, split, size) if split < size else first
    if math.isnan(intercept):
        intercept = (first[2] + second[2]) / 2
    if math.isnan(spread):
        spread = (second[2] - first[2]) / 2
        least = max(intercept - first[1], second[0] - intercept)
        most = min(intercept - first[0], second[1] - intercept)
        if split < size and least <= most:
            spread = min(max(spread, least), most)
    violation = 0.0
    for (top, bottom, _), multiplier in (first, intercept - spread), (second, intercept + spread):
        violation = max(violation, top - bottom, top - multiplier, multiplier - bottom)
    gap = squared_norm = linear = 0.0
    for k in range(size):
        excess = -gradient[k] - (intercept - spread if k < split else intercept + spread)
        bound = problem.upper[k] if excess > 0 else problem.lower[k]
        gap += excess * (bound - beta[k])
        squared_norm += beta[k] * (gradient[k] - problem.linear[k])
        linear += beta[k] * problem.linear[k]
    return -squared_norm / 2 - linear, gap, violation, squared_norm, intercept, spread
