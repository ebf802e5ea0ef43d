"""Newton's method on the smoothed loss, whose ramp narrows until a plane can be proved optimal.

Each step is two passes that keep no state: one for the gradient and Hessian, and one for the line
search. Once few rows lie near the margin they are gathered and this same method runs on them in
memory, which yields a far better step than Newton's; once very few do, the exact solver ends it.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import Status
from zerogap.runtime.control import Control
from zerogap.svm.linear import directions
from zerogap.svm.linear.finish import finish
from zerogap.svm.linear.primal import Candidate, Point, Primal, Survey

WIDEST_GRAM = 4096  # Features; a Hessian of more takes seconds to factor.

# The ramp narrows when Newton's predicted gain is this share of the gap that smoothing leaves.
_SETTLED = 0.1
_SMOOTHING_SHARE = 0.7  # Of the gap that is allowed in the end.
_NARROWING, _NARROWING_IN_BAND = 4.0, 16.0
_NARROWEST = 1e-11  # As a share of the spread; a narrower ramp would follow rounding errors.
_ROUNDING = 1e-15  # A step that gains this share of the objective has gained nothing.
_PATIENCE = 4  # Refused candidates and useless steps, at one width.
_STEPS_PER_WIDTH = 300  # More than this are a zigzag among rounding errors.
_ROUGH_GAP = 1e-3

# A band holds the rows that may enter the zone as it narrows, if they are few enough to pay.
_BAND_PER_ZONE_ROW, _BAND_PER_FEATURE, _LEAST_BAND, _BAND_SHARE = 3, 4, 300, 1 / 3
_STEPS_IN_BAND = 100
_MOST_GATHERED_ENTRIES = 1 << 24  # 128 MB: what bounds the client's memory.
_SAMPLE_PER_FEATURE, _LEAST_SAMPLE, _LEAST_STRIDE = 20, 4000, 6
_THIN_ZONE = 8  # Rows per feature.

_QUICK_ZONE = 100  # The exact solver takes about a millisecond on a zone of this many rows.
_BEARABLE_ZONE = 500  # And about a tenth of a second on this many.
_STEADY = 0.8  # A zone that keeps this share of its rows is mostly rows that stay on the margin.
_LATE = 2e-5  # Down to this gap, narrowing further is cheaper than a large exact solve.
_EXACT_ROWS = 2500
_MOST_LISTED = 100_000  # Multipliers in a model.

TRACE = False


@dataclass
class Effort:
    """What one fit's solvers aim at and may spend, and what they have spent."""

    control: Control
    goal: float  # A relative gap.
    max_iter: float = inf
    widest: float = inf  # The widest ramp whose multipliers would be accepted.
    quiet: bool = False  # A sample's gap is not the problem's.
    iterations: float = 0

    def exhausted(self) -> Status | None:
        if self.control.out_of_time():
            return "time_limit"
        return "iteration_limit" if self.iterations >= self.max_iter else None

    def report(self, gap: float) -> None:
        if self.control.wants_report() and gap > 0 and not self.quiet:
            self.control.report(min(max(math.log(gap) / math.log(min(self.goal, 0.1)), 0), 1), gap)


class _Outlook(NamedTuple):
    """A point, its survey, and Newton's step from it."""

    at: Point
    survey: Survey
    step: Floats
    gain: float  # Twice what the quadratic model predicts for the step.
    size: float  # About the dual objective.
    smoothing: float  # The part of the duality gap that only a narrower ramp removes.


@dataclass
class Descent:
    """Iterating over it yields ever better candidates, until the effort or the progress ends."""

    problem: Primal
    at: Point
    spread: float  # The size of the residuals before any fitting.
    effort: Effort
    # A descent that serves another stops at this width, or at its first smooth candidate.
    floor: float = 0.0
    proposes: bool = True

    def __post_init__(self) -> None:
        self._factors = not self.problem.l1 and len(self.at.plane) <= WIDEST_GRAM
        self._serves = self.floor > 0
        self.floor = max(self.floor, self.problem.true_width, _NARROWEST * self.spread)
        self._last_iteration = self.effort.iterations + (_STEPS_IN_BAND if self._serves else inf)
        self._last_zone = self._last_finish = inf
        self._narrowing, self._narrowed = _NARROWING, -inf

    def start_from_sample(self) -> None:
        """Take the first, rough steps on a sample, where there are rows to spare."""
        problem, size = self.problem, max(_LEAST_SAMPLE, _SAMPLE_PER_FEATURE * len(self.at.plane))
        stride = problem.n_rows // size
        if stride >= _LEAST_STRIDE and size * problem.row_entries <= _MOST_GATHERED_ENTRIES:
            effort = Effort(self.effort.control, _ROUGH_GAP, self.effort.max_iter, quiet=True)
            floor = self.spread / _NARROWING_IN_BAND
            rough = Descent(problem.sample(stride), self.at, self.spread, effort, floor, False)
            next(iter(rough), None)
            self.at = rough.at

    def __iter__(self) -> Iterator[Candidate]:
        while (outlook := (yield from self._settle())) is not None:
            no_slack = outlook.survey.dual < _SETTLED * self.effort.goal * outlook.size
            if self.proposes and (no_slack or self._is_last(outlook)):
                yield from self._corrected(outlook)
            if self.proposes and self._is_ripe(outlook):
                yield from self._finish(outlook)
            # A sample's zone of few rows says little about where the whole's lies.
            thin = not self.proposes and outlook.survey.zone < _THIN_ZONE * len(self.at.plane)
            if thin or self.at.width <= self.floor:
                break
            self._last_zone = outlook.survey.zone
            yield from self._narrow(outlook)
        if not self._serves:
            yield Candidate(self.at)

    def _settle(self) -> Generator[Candidate, None, _Outlook | None]:
        """Step until only a narrower ramp can help. None means that the descent is over."""
        effort, patience = self.effort, float(_PATIENCE)
        while effort.iterations < self._last_iteration and not effort.exhausted():
            outlook = at, _, step, gain, size, smoothing = self._look()
            if TRACE:
                print(
                    self.problem.n_rows,
                    f"h={at.width:.2g} zone={outlook.survey.zone} size={size:.8g} sm={smoothing / size:.2g} gain={gain / size:.2g}",
                )
            if not math.isfinite(gain):
                break
            allowed = effort.goal * size
            narrow_enough = smoothing <= _SMOOTHING_SHARE * allowed and at.width <= effort.widest
            if patience <= 0 or (gain <= _SETTLED * min(smoothing, size) and not narrow_enough):
                return outlook
            length, crossed = self._move(step)
            stuck = length * gain <= _ROUNDING * size
            solved = stuck or gain <= _SETTLED * allowed or (self._factors and not crossed)
            patience -= 1 if stuck or (solved and narrow_enough) else _PATIENCE / _STEPS_PER_WIDTH
            if solved and narrow_enough:
                yield Candidate(self.at)
                if self._serves:
                    break
                yield from self._corrected(outlook)
        return None

    def _look(self) -> _Outlook:
        problem, at = self.problem, self.at
        self.effort.iterations += 1
        survey = problem.survey(at, self._factors)
        size = abs(problem.beside_losses(at.plane) + survey.dual)
        step, gain = self._newton_step(at, survey, size)
        smoothing = max(survey.loss - survey.dual, 0.0)
        self.effort.report((smoothing + gain) / (size + smoothing + gain or 1))
        return _Outlook(at, survey, step, gain, size, smoothing)

    def _newton_step(
        self, at: Point, survey: Survey, size: float, narrowing: float = 1.0
    ) -> tuple[Floats, float]:
        problem, control = self.problem, self.effort.control
        gradient = directions.smooth_gradient(problem, at, survey)
        if problem.l1:
            step = directions.with_l1_penalty(problem, at, gradient, narrowing, size, control)
            change = problem.penalty(at.plane + step) - problem.penalty(at.plane)
            return step, -float(gradient @ step) - change
        if self._factors:
            step = directions.by_cholesky(problem, at, survey, gradient, narrowing)
        else:
            few = 0 < survey.zone * problem.row_entries <= _MOST_GATHERED_ENTRIES
            zone = problem.band(at, 0) if few else problem
            step = directions.by_conjugate_gradients(zone, at, gradient, control)
        return step, -float(gradient @ step)

    def _move(self, step: Floats) -> tuple[float, bool]:
        length, crossed = self.problem.line_search(self.at, step)
        if TRACE:
            print("    t", length, crossed)
        self.at = Point(self.at.plane + length * step, self.at.width)
        return length, crossed

    def _narrow(self, outlook: _Outlook) -> Iterator[Candidate]:
        """Narrow the ramp, and move to where its minimum is expected."""
        at, survey = outlook.at, outlook.survey
        if (band := self._band(outlook)) is not None:
            floor = max(at.width / _NARROWING_IN_BAND, self.floor)
            inner = Descent(band, at, self.spread, self.effort, floor, self.proposes)
            yield from inner
            self.at = Point(at.plane, inner.at.width)
            self._move(inner.at.plane - at.plane)
            return
        # A ramp wider than all residuals only stands for a smaller C, which often changes little.
        effortless = self.effort.iterations <= self._narrowed + 1 and at.width > self.spread
        self._narrowing = _NARROWING * (
            min(self._narrowing, _NARROWING_IN_BAND) if effortless else 1
        )
        self._narrowed = self.effort.iterations
        self.at = Point(at.plane, max(at.width / self._narrowing, self.floor))
        if self._factors or self.problem.l1:
            self._move(self._newton_step(at, survey, outlook.size, at.width / self.at.width)[0])

    def _nearest(self, outlook: _Outlook, wanted: float, most: float) -> Primal | None:
        """The problem of about `wanted` rows around the zone, if the zone is within `most`."""
        most = min(most, _MOST_GATHERED_ENTRIES / self.problem.row_entries)
        if outlook.survey.zone > most:
            return None
        counts = self.problem.distances(outlook.at, outlook.survey).cumsum()
        last_bin = min(counts.searchsorted(wanted), counts.searchsorted(most, "right") - 1)
        if last_bin < 0 or counts[last_bin] == 0:
            return None
        return self.problem.band(outlook.at, int(last_bin))

    def _band(self, outlook: _Outlook) -> Primal | None:
        n_rows, rank = self.problem.n_rows, len(self.at.plane) if self._factors else 0
        wanted = max(_BAND_PER_ZONE_ROW * outlook.survey.zone, _BAND_PER_FEATURE * rank)
        if not self.problem.is_large or wanted > _BAND_SHARE * n_rows:
            return None
        return self._nearest(outlook, max(wanted, _LEAST_BAND), _BAND_SHARE * n_rows)

    def _is_last(self, outlook: _Outlook) -> bool:
        return outlook.at.width <= self.floor and not self._serves

    def _is_ripe(self, outlook: _Outlook) -> bool:
        """Whether the zone is small or has stopped shrinking, and no finish has just failed."""
        zone, width = outlook.survey.zone, outlook.at.width
        last = self._is_last(outlook)
        if width > self._last_finish / _NARROWING_IN_BAND and not last:
            return False
        # With hardly more rows in the zone than features, Newton's steps zigzag.
        if zone <= max(_QUICK_ZONE, min(len(self.at.plane) / _STEADY, _BEARABLE_ZONE)):
            return True
        if self.problem.model.squared:  # All of the zone's multipliers are then free, and dear.
            return last and zone <= _BEARABLE_ZONE
        late = outlook.smoothing < _LATE * outlook.size or width < _LATE * self.spread
        return late and zone > _STEADY * self._last_zone

    def _around_zone(self, outlook: _Outlook, most: float) -> Primal | None:
        zone = outlook.survey.zone
        return self._nearest(outlook, zone + min(max(zone, _QUICK_ZONE), _EXACT_ROWS // 4), most)

    def _finish(self, outlook: _Outlook) -> Iterator[Candidate]:
        self._last_finish = outlook.at.width
        if not self.problem.l1 and (band := self._around_zone(outlook, _EXACT_ROWS)):
            if TRACE:
                print("   finish", band.n_rows)
            yield finish(band, outlook.at, self.effort.control)

    def _corrected(self, outlook: _Outlook) -> Iterator[Candidate]:
        """A steep ramp magnifies the plane's rounding, so list the multipliers that Newton meant."""
        if band := self._around_zone(outlook, _MOST_LISTED):
            model, rows, at = band.model, band.rows, outlook.at
            beta, slopes, _ = model.response(rows, at)
            beta = beta - slopes * model.scores(rows.X, outlook.step)
            yield band.listing(at.plane + outlook.step, beta)
