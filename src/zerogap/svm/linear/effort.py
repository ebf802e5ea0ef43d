"""The aim and the budget that all the solvers of one plane share."""

import math
from dataclasses import dataclass

from zerogap.certificate import Status
from zerogap.runtime.control import Control


@dataclass
class Effort:
    """What one fit's solvers aim at and may spend, and what they have spent."""

    control: Control
    goal: float  # A relative gap.
    max_iter: float = math.inf
    widest: float = math.inf  # The widest ramp whose multipliers would be accepted.
    quiet: bool = False  # A sample's gap is not the problem's.
    iterations: float = 0
    patience: float = math.inf  # The steps left before the solvers at work give way to another.
    fraction: float = 0.0  # The share of the goal's digits that has been reached.

    def exhausted(self) -> Status | None:
        if self.control.out_of_time():
            return "time_limit"
        return "iteration_limit" if self.iterations >= self.max_iter or self.patience <= 0 else None

    def report(self, gap: float) -> None:
        if self.control.wants_report() and gap > 0 and not self.quiet:
            digits_gained = math.log(gap) / math.log(min(self.goal, 0.1))
            self.fraction = min(max(digits_gained, self.fraction), 1.0)
            self.control.report(self.fraction, gap)
