"""Newton's method on the smoothed loss, whose ramp narrows until a plane can be proved optimal.

Each step is two passes that keep no state: one for the gradient and Hessian, and one for the line
search. Once few rows lie near the margin they are gathered and this same method runs on them in
memory, which yields a far better step than Newton's; once very few do, the exact solver ends it.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from zerogap.arrays import Floats
from zerogap.svm.linear.effort import Effort
from zerogap.svm.linear.outlook import MOST_GATHERED_ENTRIES, Outlook, is_factored
from zerogap.svm.linear.primal import Candidate, Point, Primal

_NEGLIGIBLE = 0.1  # The share of a gap that is not worth another step.
_SMOOTHING_SHARE = 0.7  # Of the gap that is allowed in the end.
_NARROWING, _FAST_NARROWING = 4.0, 16.0
_NARROWEST = 1e-11  # As a share of the spread; a narrower ramp would follow rounding errors.
_ROUNDING = 1e-15  # A step that gains this share of the objective has gained nothing.
_PATIENCE = 4.0  # Steps in vain, at one width.
_STEPS_PER_WIDTH = 300  # More than this are a zigzag among rounding errors.
_STEPS_IN_SERVICE = 100

_SAMPLE_PER_FEATURE, _LEAST_SAMPLE, _LEAST_STRIDE = 20, 4000, 6
_SAMPLE_GAP = 1e-3
_THIN_ZONE = 8  # Rows per feature. A sample's thinner zone says little about the whole's.

_QUICK_ZONE = 100  # The exact solver takes about a millisecond on a zone of this many rows,
_BEARABLE_ZONE = 500  # and about a tenth of a second on this many.
_STEADY = 0.8  # A zone that keeps this share of its rows is mostly rows that stay on the margin.
_LATE = 2e-5  # Down to this gap, narrowing further is cheaper than a large exact solve.


@dataclass
class Descent:
    """Iterating over it yields ever better candidates, until the effort or the progress ends."""

    problem: Primal
    at: Point
    spread: float  # The size of the residuals before any fitting.
    effort: Effort
    # A descent that serves another stops at this width, or at its first smooth candidate.
    floor: float = 0.0
    is_sample: bool = False

    def __post_init__(self) -> None:
        self._serves = self.floor > 0
        noise = max(_NARROWEST * self.spread, _ROUNDING * abs(self.at.plane[0]))
        self.floor = max(self.floor, self.problem.true_width, noise)
        allowed = _STEPS_IN_SERVICE if self._serves else math.inf
        self._last_iteration = self.effort.iterations + allowed
        self._earlier_zone = self._finished_width = math.inf
        self._narrowing, self._narrowed_iteration = _NARROWING, -math.inf

    def start_from_sample(self) -> None:
        """Take the first, rough steps on a sample, where there are rows to spare."""
        problem, size = self.problem, max(_LEAST_SAMPLE, _SAMPLE_PER_FEATURE * len(self.at.plane))
        stride = problem.n_rows // size
        if stride >= _LEAST_STRIDE and size * problem.row_entries <= MOST_GATHERED_ENTRIES:
            effort = Effort(self.effort.control, _SAMPLE_GAP, self.effort.max_iter, quiet=True)
            floor = self.spread / _FAST_NARROWING
            rough = Descent(problem.sample(stride), self.at, self.spread, effort, floor, True)
            next(iter(rough), None)
            self.at = rough.at

    def __iter__(self) -> Iterator[Candidate]:
        while (outlook := (yield from self._settle())) is not None:
            if not self.is_sample:
                yield from self._proposals(outlook)
            elif outlook.zone < _THIN_ZONE * len(self.at.plane):
                break
            if self.at.width <= self.floor:
                break
            yield from self._narrow(outlook)
        if not self._serves:
            yield Candidate(self.at)

    def _settle(self) -> Generator[Candidate, None, Outlook | None]:
        """Step until only a narrower ramp can help. None means that the descent is over."""
        effort, patience, refused_gain = self.effort, _PATIENCE, math.inf
        while effort.iterations < self._last_iteration and not effort.exhausted():
            outlook = Outlook(self.problem, self.at, effort)
            if not math.isfinite(outlook.gain):
                break
            effort.report(outlook.rough_gap)
            narrow_enough = self._is_narrow_enough(outlook)
            settled = outlook.gain <= _NEGLIGIBLE * min(outlook.smoothing, outlook.size)
            if patience <= 0 or (settled and not narrow_enough):
                return outlook
            length, crossed = self._move(outlook.step)
            in_vain = length * outlook.gain <= _ROUNDING * outlook.size
            arrived = in_vain or (is_factored(self.problem) and not crossed)
            close = outlook.gain <= _NEGLIGIBLE * effort.goal * outlook.size
            if narrow_enough and (arrived or close):
                yield Candidate(self.at)
                if self._serves:
                    break
                if in_vain or not crossed:
                    yield from outlook.corrected()
                in_vain |= outlook.gain > refused_gain and not outlook.is_rough
                refused_gain = outlook.gain
            patience -= 1 if in_vain else _PATIENCE / _STEPS_PER_WIDTH
        return None

    def _is_narrow_enough(self, outlook: Outlook) -> bool:
        allowed = _SMOOTHING_SHARE * self.effort.goal * outlook.size
        return outlook.smoothing <= allowed and outlook.at.width <= self.effort.widest

    def _move(self, step: Floats) -> tuple[float, bool]:
        length, crossed = self.problem.line_search(self.at, step)
        self.at = Point(self.at.plane + length * step, self.at.width)
        return length, crossed

    def _narrow(self, outlook: Outlook) -> Iterator[Candidate]:
        """Narrow the ramp, and move to where its minimum is expected."""
        at, self._earlier_zone = outlook.at, outlook.zone
        if (band := outlook.band()) is not None:
            floor = max(at.width / _FAST_NARROWING, self.floor)
            inner = Descent(band, at, self.spread, self.effort, floor, self.is_sample)
            yield from inner
            # A band that saw no need to narrow would be asked again, for ever.
            self.at = Point(at.plane, min(inner.at.width, max(at.width / _NARROWING, self.floor)))
            self._move(inner.at.plane - at.plane)
        else:
            self.at = Point(at.plane, max(at.width / self._next_narrowing(), self.floor))
            if is_factored(self.problem) or self.problem.l1:
                self._move(outlook.step_for(self.at.width))

    def _next_narrowing(self) -> float:
        """A ramp wider than all residuals only stands for a smaller C, and often changes little."""
        effortless = self.effort.iterations <= self._narrowed_iteration + 1
        haste = self._narrowing if effortless and self.at.width > self.spread else 1.0
        self._narrowing = _NARROWING * min(haste, _FAST_NARROWING)
        self._narrowed_iteration = self.effort.iterations
        return self._narrowing

    def _proposals(self, outlook: Outlook) -> Iterator[Candidate]:
        """What may end the fit at a settled point, although its ramp is too wide."""
        is_last = outlook.at.width <= self.floor and not self._serves
        margin_is_hard = outlook.slack < _NEGLIGIBLE * self.effort.goal * outlook.size
        if is_last or margin_is_hard:
            yield from outlook.corrected()
        rested = outlook.at.width <= self._finished_width / _FAST_NARROWING
        if (is_last and outlook.zone <= _BEARABLE_ZONE) or (rested and self._is_ripe(outlook)):
            self._finished_width = outlook.at.width
            yield from outlook.finished()

    def _is_ripe(self, outlook: Outlook) -> bool:
        """Whether the zone is small, so thin that Newton's steps zigzag, or no longer shrinks."""
        if outlook.zone <= max(_QUICK_ZONE, min(len(self.at.plane) / _STEADY, _BEARABLE_ZONE)):
            return True
        late = outlook.smoothing < _LATE * outlook.size or outlook.at.width < _LATE * self.spread
        steady = outlook.zone > _STEADY * self._earlier_zone
        # Under a squared loss all of the zone's multipliers are free, and dear.
        return late and steady and not self.problem.model.squared
