"""The one problem behind every formulation:

    minimise ½βᵀKβ + pᵀβ  over  lower ≤ β ≤ upper,  with the sum of β fixed in each group.

β carries the label's sign (β = yα), so K is the plain kernel matrix. There are one or two groups.
Variable i belongs to row `rows[i]`; regression gives each row two variables.
"""

from dataclasses import dataclass
from typing import NamedTuple

from zerogap.arrays import Floats, Indices
from zerogap.certificate import Status
from zerogap.runtime.compiling import allocation_free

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
