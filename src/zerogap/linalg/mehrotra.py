"""The predictor-corrector iteration of a primal-dual interior-point method.

Mehrotra (1992), "On the implementation of a primal-dual interior point method". A problem supplies
its Newton system; the centring, the second-order correction and the step length are here.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np

from zerogap.arrays import Floats

MAX_ITERATIONS = 100  # Twice what the hardest problems seen have needed.
_FRACTION_TO_BOUNDARY = 0.995  # The share of the way to a bound that a step may go.


class PrimalDual(NamedTuple):
    """A point, or a step. At the optimum, each slack or its multiplier is zero."""

    slacks: Floats
    multipliers: Floats
    free: tuple[Floats, ...] = ()  # The variables that may have any sign.

    @property
    def complementarity(self) -> float:
        return cast(float, np.vdot(self.slacks, self.multipliers))  # NumPy's: it may overflow.


# Maps the wanted products of slacks and multipliers to the Newton step that aims at them.
NewtonSolver = Callable[[Floats], PrimalDual]


def predictor_corrector(
    point: PrimalDual,
    linearise: Callable[[], NewtonSolver],
    is_optimal: Callable[[], bool] = lambda: False,
) -> Iterator[PrimalDual]:
    """Move `point` in place; `linearise` factors the Newton system wherever it then is.

    After each iteration, this yields the share of each slack and multiplier that the predictor
    would have removed. It tends to one for those that vanish at the optimum, and else to zero.
    """
    slacks, multipliers, free = point
    for _ in range(MAX_ITERATIONS):
        newton = linearise()
        predictor = newton(np.zeros_like(slacks))
        falls = PrimalDual(-predictor.slacks / slacks, -predictor.multipliers / multipliers)
        if is_optimal():
            yield falls
            return
        gap, length = point.complementarity, _longest_step(point, predictor)
        predicted_gap = np.vdot(
            slacks * (1 - length * falls.slacks), multipliers + length * predictor.multipliers
        )
        centre = (predicted_gap / gap) ** 3 * gap / slacks.size
        step = newton(centre - length * predictor.slacks * predictor.multipliers)
        length = _FRACTION_TO_BOUNDARY * _longest_step(point, step)
        slacks += length * step.slacks
        multipliers += length * step.multipliers
        for variable, change in zip(free, step.free, strict=True):
            variable += length * change
        yield falls


def _longest_step(point: PrimalDual, step: PrimalDual) -> float:
    """The length, at most one, at which a slack or a multiplier would reach zero."""
    rates = (step.slacks / point.slacks).min(), (step.multipliers / point.multipliers).min()
    return float(1 / max(1.0, -min(rates)))
