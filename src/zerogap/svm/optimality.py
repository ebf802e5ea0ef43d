"""How far a point is from solving the dual, judged from its gradient alone.

With scores s = -(Kβ + p) and a multiplier b for each group's sum, the primal objective exceeds the
dual by Σ (s - b)·(upper - β) over s > b, plus Σ (b - s)·(β - lower) over s < b: the slack of the
primal's constraints. The multipliers are the intercept, give or take ν's margin or tube.
"""

import math
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import relative_gap
from zerogap.runtime.compiling import allocation_free, inlined
from zerogap.svm.dual import DualProblem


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
