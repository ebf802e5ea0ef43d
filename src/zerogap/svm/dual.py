"""The one problem behind every formulation:

    minimise ½βᵀKβ + pᵀβ  over  lower ≤ β ≤ upper,  with the sum of β fixed in each group.

β carries the label's sign (β = yα), so K is the plain kernel matrix. There are one or two groups.
Variable i belongs to row `rows[i]`; regression gives each row two variables.
"""

from dataclasses import dataclass
from typing import NamedTuple

from zerogap.arrays import Floats, Indices
from zerogap.certificate import Status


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
