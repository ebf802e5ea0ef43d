"""The one problem behind every kernel formulation, and how far a point is from solving it:

    minimise ½βᵀKβ + pᵀβ  over  lower ≤ β ≤ upper,  with the sum of β fixed in each group.

β carries the label's sign (β = yα), so K is the plain kernel matrix. There are one or two groups.
Variable i belongs to row `rows[i]`; regression gives each row two variables.

A variable's *score* is s = -(Kβ + p), LIBSVM's -y∇f. I_up holds the variables below their upper
bound, and I_low those above their lower. The KKT violation of a group is m - M, where m is the
greatest score in I_up and M the least in I_low.

With a multiplier b for each group's sum, the duality gap is Σ (s - b)·(upper - β) over s > b, plus
Σ (b - s)·(β - lower) over s < b. The multipliers are the intercept ∓ ρ.
"""

import math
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

    def restricted(self, variables: Indices) -> "DualProblem":
        """The same data for some variables, given in ascending order."""
        split = int(variables.searchsorted(self.split)) or len(variables)
        lower, upper, start = self.lower[variables], self.upper[variables], self.start[variables]
        return DualProblem(self.rows[variables], self.linear[variables], lower, upper, split, start)


class DualSolution(NamedTuple):
    beta: Floats  # A variable at a bound equals it exactly.
    gradient: Floats  # Kβ + p
    iterations: int
    status: Status


def restore_sums(beta: Floats, problem: DualProblem) -> Floats:
    """`beta`, moved within the box to the problem's sums: by its free variables if they can."""
    for group in problem.groups:
        parts = beta[group], problem.start[group], problem.lower[group], problem.upper[group]
        if restore_sum(*parts):
            restore_sum(*parts)  # A move that cancels most of β leaves its own rounding behind.
    return beta


@allocation_free
def restore_sum(beta: Floats, start: Floats, lower: Floats, upper: Floats) -> bool:
    """Whether the sum was off."""
    lacking = compensation = size = room = 0.0
    for k in range(len(beta)):
        beta[k] = min(max(beta[k], lower[k]), upper[k])
        # Kahan's sum: equal terms would all round the same way.
        term, size = start[k] - beta[k] - compensation, size + abs(beta[k])
        lacking, compensation = lacking + term, (lacking + term - lacking) - term
    if abs(lacking) <= _LAST_DIGIT * size:
        return False
    bounds = upper if lacking > 0 else lower
    for k in range(len(beta)):
        if lower[k] < beta[k] < upper[k]:
            room += bounds[k] - beta[k]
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
            if _turn_of(beta[k], lower[k], upper[k]) == turn and abs(lacking) > negligible:
                if abs(lacking) < abs(bounds[k] - beta[k]):
                    beta[k], lacking = beta[k] + lacking, 0.0
                else:
                    beta[k], lacking = bounds[k], lacking - (bounds[k] - beta[k])
    return True


@inlined
def _turn_of(value: float, lower: float, upper: float) -> int:
    if lower < value < upper:
        return 0
    return 1 if value != 0 else 2


class Assessment(NamedTuple):
    dual: float  # -(½βᵀKβ + pᵀβ)
    gap: float
    violation: float
    squared_norm: float  # βᵀKβ = ‖w‖²
    intercept: float  # The mean of the groups' multipliers.
    rho: float  # Half their difference: ν-SVC's margin level, or minus ν-SVR's ε. Else zero.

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
    rho: float = math.nan,
) -> Assessment:
    """Assess β with the given intercept and ρ, or else with the best ones."""
    return Assessment(*assessment_fields(problem, beta, gradient, intercept, rho))


@inlined
def score_extremes(
    problem: DualProblem, beta: Floats, gradient: Floats, start: int, stop: int
) -> tuple[float, float, float]:
    """A group's m, M and multiplier.

    The multiplier is the free variables' mean score or, with none, the middle of [m, M].
    """
    m, M, free, summed = -np.inf, np.inf, 0, 0.0
    for k in range(start, stop):
        in_up, in_low = beta[k] < problem.upper[k], beta[k] > problem.lower[k]
        m = max(m, -gradient[k] if in_up else -np.inf)
        M = min(M, -gradient[k] if in_low else np.inf)
        free += in_up & in_low
        summed -= gradient[k] if in_up & in_low else 0.0
    if free:
        return m, M, summed / free
    if m == -np.inf:
        return m, M, M if np.inf > M else 0.0
    return m, M, (m + M) / 2 if np.inf > M else m


@allocation_free
def assessment_fields(
    problem: DualProblem, beta: Floats, gradient: Floats, intercept: float, rho: float
) -> tuple[float, float, float, float, float, float]:
    """The fields of an `Assessment`, for compiled callers."""
    size, split = len(beta), problem.split
    first = score_extremes(problem, beta, gradient, 0, split)
    second = score_extremes(problem, beta, gradient, split, size) if split < size else first
    (m1, M1, b1), (m2, M2, b2) = first, second
    if math.isnan(intercept):
        intercept = (b1 + b2) / 2
    if math.isnan(rho):
        rho = (b2 - b1) / 2
        least, most = max(intercept - M1, m2 - intercept), min(intercept - m1, M2 - intercept)
        if split < size and least <= most:
            rho = min(max(rho, least), most)
    violation = 0.0
    for (m, M, _), multiplier in (first, intercept - rho), (second, intercept + rho):
        violation = max(violation, m - M, m - multiplier, multiplier - M)
    gap = squared_norm = linear = 0.0
    for k in range(size):
        excess = -gradient[k] - (intercept - rho if k < split else intercept + rho)
        bound = problem.upper[k] if excess > 0 else problem.lower[k]
        gap += excess * (bound - beta[k])
        squared_norm += beta[k] * (gradient[k] - problem.linear[k])
        linear += beta[k] * problem.linear[k]
    return -squared_norm / 2 - linear, gap, violation, squared_norm, intercept, rho
