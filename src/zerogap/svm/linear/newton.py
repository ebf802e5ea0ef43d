"""Newton's method on the smoothed loss, whose ramp narrows until a plane can be proved optimal.

Each step is two passes that keep no state: one for the gradient and Hessian, and one for the line
search. Once few rows lie near the margin they are gathered and this same method runs on them in
memory, which yields a far better step than Newton's; once very few do, the exact solver ends it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import Status
from zerogap.matrix.dataset import InMemory
from zerogap.runtime.control import Control
from zerogap.svm.linear import directions
from zerogap.svm.linear.finish import finish
from zerogap.svm.linear.primal import Candidate, Point, Primal, Survey

WIDEST_GRAM = 4096  # Features; a Hessian of more takes seconds to factor.
MOST_EXACT_ROWS = 3000
_QUICK_ZONE = 100  # The exact solver takes about a millisecond on a zone of this many rows.
_NARROWING = 4.0
_NARROWING_IN_BAND = 16.0
# The ramp narrows when Newton's predicted gain is this share of the gap that smoothing leaves.
_SETTLED = 0.1
_BAND_PER_ZONE_ROW = 3
_BAND_PER_FEATURE = 4
_LEAST_BAND = 300
_BAND_SHARE = 1 / 3  # Gathering a larger share of the rows saves less than it costs.
_LEAST_BANDED_ENTRIES = 100_000  # A pass over fewer costs no more than its overhead.
_MOST_GATHERED_ENTRIES = 1 << 24  # 128 MB: what bounds the client's memory.
_STEPS_IN_BAND = 100
_SAMPLE_PER_FEATURE = 20
_LEAST_SAMPLE = 4000
_LEAST_STRIDE = 6
_ROUNDING = 1e-22  # A predicted gain of this share of the objective is noise.
_NARROWEST = 1e-13  # As a share of the targets' spread: the ramp is then as wide as rounding.
_PATIENCE = 5  # Candidates in a row that may be refused at one width.

TRACE = False


@dataclass
class Effort:
    """What one fit's solvers aim at and may spend, and what they have spent."""

    control: Control
    goal: float  # A relative gap.
    max_iter: float = math.inf
    widest: float = math.inf  # The widest ramp whose multipliers would be accepted.
    iterations: float = 0

    def exhausted(self) -> Status | None:
        if self.control.out_of_time():
            return "time_limit"
        return "iteration_limit" if self.iterations >= self.max_iter else None

    def report(self, gap: float) -> None:
        if self.control.wants_report() and gap > 0:
            self.control.report(min(max(math.log(gap) / math.log(min(self.goal, 0.1)), 0), 1), gap)


class Descent:
    """Iterating over it yields ever better candidates, until the effort or the progress ends."""

    def __init__(self, problem: Primal, at: Point, spread: float, effort: Effort) -> None:
        self.problem, self.at, self._spread, self._effort = problem, at, spread, effort
        self._factors = not problem.l1 and len(at.plane) <= WIDEST_GRAM
        self._may_band = problem.n_rows * problem.row_entries >= _LEAST_BANDED_ENTRIES
        self._last_zone = math.inf

    def __iter__(self) -> Iterator[Candidate]:
        yield from self._descend(max(self.problem.true_width, _NARROWEST * self._spread), math.inf)
        yield Candidate(self.at)

    def start_from_sample(self) -> None:
        """Take the first, rough steps on a sample, where there are rows to spare."""
        problem = self.problem
        size = max(_LEAST_SAMPLE, _SAMPLE_PER_FEATURE * len(self.at.plane))
        stride = problem.n_rows // size
        if stride < _LEAST_STRIDE or size * problem.row_entries > _MOST_GATHERED_ENTRIES:
            return
        effort = Effort(self._effort.control, 0.0, min(_STEPS_IN_BAND, self._effort.max_iter))
        rough = Descent(problem.sample(stride), self.at, self._spread, effort)
        for _ in rough._descend(max(problem.true_width, self._spread / 16), _STEPS_IN_BAND, False):
            pass
        self.at = rough.at

    def _descend(self, floor: float, most_steps: float, exact: bool = True) -> Iterator[Candidate]:
        problem, effort = self.problem, self._effort
        last_step, refusals = effort.iterations + most_steps, 0
        while effort.iterations < last_step and not effort.exhausted():
            effort.iterations += 1
            at = self.at
            survey = problem.survey(at, self._factors, True)
            size = abs(problem.beside_losses(at.plane) + survey.dual)
            smoothing = max(survey.loss - survey.dual, 0.0)
            step, gain = self._newton_step(survey, size)
            if TRACE:
                print(
                    problem.n_rows,
                    f"h={at.width:.2g} zone={survey.zone} size={size:.8g} sm={smoothing / size:.2g} gain={gain / size:.2g}",
                )
            if not math.isfinite(gain):
                return
            effort.report((smoothing + gain) / (size + smoothing + gain or 1))
            settled = gain <= max(_SETTLED * min(smoothing, size), _ROUNDING * size)
            close = (
                smoothing <= 0.7 * effort.goal * size
                and refusals < _PATIENCE
                and at.width <= effort.widest
            )
            narrows = (settled or refusals >= _PATIENCE) and not close and at.width > floor
            if narrows and exact and self._is_ripe(survey, smoothing, size):
                yield from self._finish(survey)
            if narrows:
                self._last_zone, refusals = survey.zone, 0
            elif refusals >= _PATIENCE or (settled and not close):
                if exact and most_steps == math.inf:
                    yield from self._finish(survey)
                return
            if narrows:
                if (band := self._band(survey)) is not None:
                    width = max(at.width / _NARROWING_IN_BAND, floor) if narrows else at.width
                    inner = Descent(band, at, self._spread, effort)
                    yield from inner._descend(width, _STEPS_IN_BAND, exact)
                    self.at, step = Point(at.plane, inner.at.width), inner.at.plane - at.plane
                    self._move(step)
                    continue
            if narrows:
                self._narrow(survey, max(at.width / _NARROWING, floor))
                continue
            length, crossed = self._move(step)
            if not (crossed and gain > 0.1 * effort.goal * size) and (close or length == 0):
                if self._factors or gain <= 0.1 * effort.goal * size or length == 0:
                    refusals += 1
                    yield Candidate(self.at)
                    if most_steps < math.inf:
                        return

    def _newton_step(self, survey: Survey, size: float) -> tuple[Floats, float]:
        """The step, and twice the gain that the quadratic model predicts for it."""
        problem, at, control = self.problem, self.at, self._effort.control
        gradient = directions.smooth_gradient(problem, at, survey)
        if problem.l1:
            step = directions.with_l1_penalty(problem, at, gradient, size, control)
            change = problem.penalty(at.plane + step) - problem.penalty(at.plane)
            return step, -float(gradient @ step) - change
        if self._factors:
            step = directions.by_cholesky(problem, at, survey, gradient)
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

    def _narrow(self, survey: Survey, width: float) -> None:
        problem, at = self.problem, self.at
        self.at = Point(at.plane, width)
        if self._factors:
            gradient = directions.smooth_gradient(problem, at, survey)
            self._move(directions.by_cholesky(problem, at, survey, gradient, at.width / width))

    def _nearest(self, survey: Survey, wanted: float, most: float) -> Primal | None:
        """The problem of about `wanted` rows around the zone, unless that takes more than `most`."""
        counts = survey.distances.cumsum()
        last_bin = min(int(counts.searchsorted(wanted)), len(counts) - 1)
        if counts[last_bin] > most:
            last_bin -= 1
        if last_bin < 0 or counts[last_bin] == 0:
            return None
        return self.problem.band(self.at, last_bin)

    def _band(self, survey: Survey) -> Primal | None:
        problem = self.problem
        rank = len(self.at.plane) if self._factors else 0
        wanted = max(_BAND_PER_ZONE_ROW * survey.zone, _BAND_PER_FEATURE * rank, _LEAST_BAND)
        most = min(_BAND_SHARE * problem.n_rows, _MOST_GATHERED_ENTRIES / problem.row_entries)
        return self._nearest(survey, wanted, most) if self._may_band and wanted <= most else None

    def _is_ripe(self, survey: Survey, smoothing: float, size: float) -> bool:
        """Whether the zone is small, or else has stopped shrinking."""
        steady = survey.zone > 0.8 * self._last_zone and smoothing < 1e-3 * size
        return steady or survey.zone <= _QUICK_ZONE

    def _finish(self, survey: Survey) -> Iterator[Candidate]:
        wanted = min(max(2 * survey.zone, _QUICK_ZONE), survey.zone + MOST_EXACT_ROWS // 4)
        if not self.problem.l1 and (band := self._nearest(survey, wanted, MOST_EXACT_ROWS)):
            if TRACE:
                print("   finish", band.n_rows)
            yield finish(band, cast(InMemory, band.data).whole, self.at, self._effort.control)
