"""What one pass shows of a point: Newton's step, the gap's parts, and the rows near the zone.

Newton's method on the smoothed loss, whose ramp narrows until a plane can be proved optimal.

Each step is two passes that keep no state: one for the gradient and Hessian, and one for the line
search. Once few rows lie near the margin they are gathered and this same method runs on them in
memory, which yields a far better step than Newton's; once very few do, the exact solver ends it.

The method of multipliers, for an unsquared loss on wide rows in memory.

Conjugate gradients founder on a narrow ramp. Moving each row's ramp so that it passes through that
row's last multiplier reaches the same optimum with a wide one, at the price of a number per row.

Newton's method for a squared loss in one compiled call, where Python would cost the most.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, InMemory
from zerogap.data.products import dense, shifted
from zerogap.linalg import cholesky
from zerogap.runtime.jit import inlined, vectorised
from zerogap.svm.linear import l1, primal, smoothed_loss
from zerogap.svm.linear.polish import finish
from zerogap.svm.linear.primal import Candidate, Effort, Point, Primal
from zerogap.svm.linear.smoothed_loss import (
    BINS,
    COST_ABOVE,
    COST_BELOW,
    LONGEST_STEP,
    SQUARED_WIDTH,
    TARGET,
)

MOST_GATHERED_ENTRIES = 1 << 24  # 128 MB: what bounds the client's memory.
EXACT_ROWS = 2500
_WIDEST_GRAM = 4096  # Features; a Hessian of more takes seconds to factor.
_MOST_LISTED = 100_000  # Multipliers in a model.
# A band holds the rows that may enter the zone as it narrows, if they are few enough to pay.
_BAND_PER_ZONE_ROW, _BAND_PER_FEATURE, _LEAST_BAND, _BAND_SHARE = 3, 4, 300, 1 / 3
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 100, 600  # Rows that join the zone in an exact finish.


def is_factored(problem: Primal) -> bool:
    """Whether Newton's steps are exact, from a Cholesky factor of the whole Hessian."""
    return not problem.l1 and len(problem.penalised) <= _WIDEST_GRAM


class Outlook:
    def __init__(self, problem: Primal, at: Point, effort: Effort) -> None:
        effort.iterations += 1
        self.at, self._problem, self._control = at, problem, effort.control
        with_gram = is_factored(problem) or len(at.plane) <= l1.FEW_COLUMNS
        self._survey = survey = problem.survey(at, with_gram)
        self._gradient = primal.smooth_gradient(problem, at, survey)
        self.zone = survey.zone
        effort.patience -= l1.blindness(at, survey) if problem.l1 else 1
        self.slack = survey.dual  # What the rows' multipliers pay for missing their margins.
        self.size = abs(problem.beside_losses(at.plane) + survey.dual)  # About the dual objective.
        # The part of the duality gap that only a narrower ramp removes.
        self.smoothing = max(survey.loss - survey.dual, 0.0)
        self.step = self.step_for(at.width)
        # The objective's slope along the step: twice what the quadratic model expects to gain.
        self.gain = problem.gain(at.plane, self._gradient, self.step)

    @property
    def is_rough(self) -> bool:
        """Whether the step is too inexact for a rise in its gain to be a sign of rounding."""
        return self._problem.l1 and int(np.count_nonzero(self.at.plane)) > l1.MOST_SOLVED

    @property
    def rough_gap(self) -> float:
        gap = self.smoothing + self.gain
        return gap / (self.size + gap or 1)

    def step_for(self, width: float) -> Floats:
        """Newton's step under a ramp of this width, supposing that the zone stays as it is."""
        problem, at, survey, gradient = self._problem, self.at, self._survey, self._gradient
        if problem.l1:
            narrowing = at.width / width
            return l1.direction(problem, at, survey, gradient, narrowing, self.size, self._control)
        if is_factored(problem):
            return primal.by_cholesky(problem, at, survey, gradient, at.width / width)
        few = 0 < self.zone * problem.row_entries <= MOST_GATHERED_ENTRIES
        zone = problem.band(at, 0) if few else problem
        return primal.by_conjugate_gradients(zone, at, gradient, self._control)

    def _nearest(self, wanted: float, most: float) -> Primal | None:
        """The problem of about `wanted` rows around the zone, if the zone is within `most`."""
        most = min(most, MOST_GATHERED_ENTRIES / self._problem.row_entries)
        if self.zone > most:
            return None
        counts = self._problem.distances(self.at, self._survey).cumsum()
        last_bin = int(min(counts.searchsorted(wanted), counts.searchsorted(most, "right") - 1))
        return self._problem.band(self.at, last_bin) if last_bin >= 0 and counts[last_bin] else None

    def band(self) -> Primal | None:
        """A far smaller problem that should have the same minimum under a narrower ramp."""
        problem = self._problem
        rank, most = len(self.at.plane) * is_factored(problem), _BAND_SHARE * problem.n_rows
        wanted = max(_BAND_PER_ZONE_ROW * self.zone, _BAND_PER_FEATURE * rank)
        worthwhile = problem.is_large and wanted <= most
        return self._nearest(max(wanted, _LEAST_BAND), most) if worthwhile else None

    def _around_zone(self, most: float) -> Primal | None:
        neighbours = min(max(self.zone, _FEWEST_NEIGHBOURS), _MOST_NEIGHBOURS)
        return self._nearest(self.zone + neighbours, most)

    def finished(self) -> list[Candidate]:
        """The exact optimum, if no row far from the zone changes sides on the way there."""
        band = None if self._problem.l1 else self._around_zone(EXACT_ROWS)
        return [] if band is None else [finish(band, self.at, self._control)]

    def corrected(self) -> list[Candidate]:
        """A steep ramp magnifies the plane's rounding, so list the multipliers that were meant."""
        if (band := self._around_zone(_MOST_LISTED)) is None:
            return []
        beta, slopes, _ = band.model.response(band.rows, self.at)
        beta = beta - slopes * band.model.scores(band.rows.X, self.step)
        return [band.listing(self.at.plane + self.step, beta)]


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


_ROUNDS, _STEPS_PER_ROUND = 60, 10
_SETTLED = 0.1  # Of what a round's change in the multipliers is worth.
_EASY_STEPS = 2
_MULTIPLIER_NARROWING, _SLOW_NARROWING = 4.0, 1.5  # After an easy round, and after any other.


def rounds(problem: Primal, at: Point, effort: Effort) -> Iterator[Candidate]:
    rows, costs = problem.rows, problem.rows.y[:, COST_ABOVE : COST_BELOW + 1].max(1)
    per_cost = np.divide(1, costs, np.zeros(len(costs)), where=costs > 0)
    beta = np.zeros(len(costs))
    for _ in range(_ROUNDS):
        moved = Block(rows.X, rows.y.copy())
        moved.y[:, TARGET] += at.width * beta * per_cost
        smooth, earlier = replace(problem, data=InMemory(moved, problem.n_jobs)), beta
        for steps in range(1, _STEPS_PER_ROUND + 1):  # noqa: B007  It is read after the loop.
            if effort.exhausted():
                return
            outlook = Outlook(smooth, at, effort)
            at = Point(at.plane + smooth.line_search(at, outlook.step)[0] * outlook.step, at.width)
            beta = problem.model.response(moved, at)[0]
            worth = at.width * float(per_cost @ (beta - earlier) ** 2)
            if outlook.gain <= _SETTLED * worth:
                break
        yield problem.listing(at.plane, beta)
        at = Point(
            at.plane,
            at.width / (_MULTIPLIER_NARROWING if steps <= _EASY_STEPS else _SLOW_NARROWING),
        )


_MOST_WORK = 1_000_000  # Rows × coordinates², beyond which passes in tiles are quicker.
_MOST_STEPS = 30


def is_small(problem: Primal) -> bool:
    return problem.model.squared and problem.n_rows * len(problem.penalised) ** 2 <= _MOST_WORK


def solve_small(problem: Primal, at: Point, effort: Effort) -> Candidate:
    model, rows, plane = problem.model, problem.rows, at.plane.copy()
    Z = np.empty((len(plane), problem.n_rows))
    Z[0], Z[1:] = model.unit, dense(shifted(rows.X, model.shift)).T
    most = int(min(_MOST_STEPS, effort.max_iter - effort.iterations))
    effort.iterations += _descend(Z, rows.y, model.epsilon, problem.penalised, most, plane)
    return Candidate(Point(plane, SQUARED_WIDTH))


@vectorised
def _descend(
    Z: Floats, terms: Floats, epsilon: float, penalised: Floats, most: int, plane: Floats
) -> int:
    """Improve `plane`, and count the steps. Z has a row for each coordinate."""
    size, n_rows = Z.shape
    residuals, rates, response = np.empty(n_rows), np.empty(n_rows), np.empty((3, n_rows))
    step, factor, kinks = np.empty(size), np.empty((size + 1, size)), np.empty((1 + BINS, 2))
    squared = size > 0  # As a constant, it would have the loss's functions compiled once more.
    for count in range(most):
        _scores(Z, plane, residuals)
        for i in range(n_rows):
            residuals[i] = terms[i, TARGET] - residuals[i]
        smoothed_loss.respond(residuals, terms, epsilon, squared, SQUARED_WIDTH, response)
        _direction(Z, response, penalised, plane, factor, step)
        _scores(Z, step, rates)
        kinks[:] = slope = value = 0.0
        smoothed_loss.bin_kinks(residuals, rates, terms, epsilon, squared, SQUARED_WIDTH, kinks)
        for j in range(size):
            slope += penalised[j] * step[j] * step[j]
            value += penalised[j] * step[j] * plane[j]
        length, crossed = smoothed_loss.first_root(kinks, slope, value, LONGEST_STEP)
        for j in range(size):
            plane[j] += length * step[j]
        if not crossed:
            return count + 1
    return most


@inlined
def _scores(Z: Floats, plane: Floats, scores: Floats) -> None:
    scores[:] = 0.0
    for j in range(len(plane)):
        for i in range(len(scores)):
            scores[i] += plane[j] * Z[j, i]


@inlined
def _direction(
    Z: Floats, response: Floats, penalised: Floats, plane: Floats, factor: Floats, step: Floats
) -> None:
    size, column = len(plane), factor[-1]
    for j in range(size):
        pull = 0.0
        for i in range(Z.shape[1]):
            pull += response[0, i] * Z[j, i]
        step[j] = pull - penalised[j] * plane[j]
        for k in range(j + 1):
            entry = penalised[j] * (k == j)
            for i in range(Z.shape[1]):
                entry += response[1, i] * Z[j, i] * Z[k, i]
            column[k] = entry
        cholesky.append(factor, j, column, cholesky.RIDGE * column[j] or 1.0)
    cholesky.solve_transposed(factor, size, step)
    cholesky.solve(factor, size, step)
