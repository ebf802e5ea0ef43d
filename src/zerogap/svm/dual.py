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
        _restore_sum(beta[group], problem.start[group], problem.lower[group], problem.upper[group])
    return beta


@allocation_free
def _restore_sum(beta: Floats, start: Floats, lower: Floats, upper: Floats) -> None:
    lacking = lost = size = room = 0.0
    for k in range(len(beta)):  # Kahan's sum: equal terms would all round the same way.
        term, size = start[k] - beta[k] - lost, size + abs(beta[k])
        lacking, lost = lacking + term, (lacking + term - lacking) - term
    bounds, negligible = upper if lacking > 0 else lower, 1e-15 * size
    for k in range(len(beta)):
        room += (bounds[k] - beta[k]) * (lower[k] < beta[k] < upper[k])
    # The free variables share it if they can. Otherwise as few as possible move: first of those
    # that are not zero, lest every row become a support vector.
    shared = abs(room) > abs(lacking) > negligible
    for k in range(len(beta) * shared):
        if lower[k] < beta[k] < upper[k]:
            beta[k] += (bounds[k] - beta[k]) * (lacking / room)
    for zeros_move in (False, True):
        for k in range(len(beta) * (not shared)):
            if abs(lacking) > negligible and (zeros_move or beta[k] != 0):
                fits = abs(lacking) < abs(bounds[k] - beta[k])
                beta[k], lacking = (
                    (beta[k] + lacking, 0.0)
                    if fits
                    else (bounds[k], lacking - (bounds[k] - beta[k]))
                )
    for k in range(len(beta)):
        beta[k] = min(max(beta[k], lower[k]), upper[k])
