"""One plane's fit: which solvers propose candidates in which order, and when one is enough."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.matrix.checks import is_sparse
from zerogap.runtime.control import Control
from zerogap.svm.linear.coordinate import sweeps
from zerogap.svm.linear.effort import Effort
from zerogap.svm.linear.finish import finish
from zerogap.svm.linear.l1.interior_point import interior_points
from zerogap.svm.linear.newton import Descent
from zerogap.svm.linear.outlook import EXACT_ROWS, MOST_GATHERED_ENTRIES, is_factored
from zerogap.svm.linear.primal import Candidate, Point, Primal
from zerogap.svm.linear.proximal import rounds
from zerogap.svm.linear.small import is_small, solve_small
from zerogap.svm.linear.task import Task
from zerogap.svm.linear.verification import certify, claim_of
from zerogap.svm.models import LinearModel

# So few rows are solved to the last digits for next to nothing, and weights then equal repeats.
_SMALL, _LAST_DIGITS, _STEPS_FOR_LAST_DIGITS = 500, 1e-12, 50
_TINY = 200  # Rows that go straight to the exact solver.
_ITERATIONS_FOR_EXACT = 50  # A lower max_iter asks for less work than an exact solve may be.
_HAIR = 1e-4  # A KKT violation that stretching the plane may cure.
_WIDE = 256  # With fewer features than this, Newton's steps are always cheap.
_FEWEST_SWEEPS, _MOST_SWEEPS = 20, 300
_FEWEST_STEPS, _ROWS_PER_STEP = 20, 30  # They cost about as much as factoring would.
_NEAR = 0.5  # A plane with a smaller gap than this is worth a narrower ramp.
_WARM_WIDTH = 1 / 256  # Of the spread: a still narrower one would not find the new zone.


class Fitted(NamedTuple):
    candidate: Candidate
    certificate: SvmCertificate
    iterations: int = 0


class PlaneFit:
    def __init__(self, task: Task, part: int, threads: int, control: Control) -> None:
        settings = task.settings
        self._task, self._part, self._problem = task, part, task.problem(part, threads)
        max_iter = math.inf if settings.max_iter < 0 else settings.max_iter
        self._effort = Effort(control, settings.tol, max_iter)
        self._best: Fitted | None = None

    def fit(self, earlier: LinearModel | None) -> Fitted:
        effort = self._effort
        for candidate in self._candidates(earlier):
            best = self._judged_at_its_best(candidate)
            if self._best is not None and self._best.certificate.gap < best.certificate.gap:
                best = self._best
            self._best = best
            if best.certificate.ok and self._is_final(best):
                break
        if not math.isfinite(best.certificate.primal):
            raise InputError(
                "The objective overflows: scale the features or the target, or lower C."
            )
        if not best.certificate.ok and (stop := effort.exhausted()):
            best = best._replace(certificate=replace(best.certificate, status=stop))
        return best._replace(iterations=math.ceil(min(effort.iterations, effort.max_iter)))

    def _is_final(self, proved: Fitted) -> bool:
        """Whether to stop. A small problem's first proof only raises the aim."""
        effort, (candidate, certificate, _) = self._effort, proved
        if self._problem.n_rows <= _SMALL and effort.goal > _LAST_DIGITS:
            effort.goal = _LAST_DIGITS
            effort.max_iter = min(effort.max_iter, effort.iterations + _STEPS_FOR_LAST_DIGITS)
        only_rounding = len(candidate.rows) > 0 and certificate.kkt_violation < _LAST_DIGITS
        return only_rounding or certificate.gap <= effort.goal

    def _judged_at_its_best(self, candidate: Candidate) -> Fitted:
        """At a large C, rows that miss the margin by a hair cost more than stretching the plane."""
        fitted = self._judged(candidate, 1.0)
        miss, listed = fitted.certificate.kkt_violation, len(candidate.rows) > 0
        if fitted.certificate.ok or not (
            self._task.settings.classifies and listed and miss < _HAIR
        ):
            return fitted
        stretched = self._judged(candidate, 1 + 2 * miss + 1e-15)
        return stretched if stretched.certificate.gap < fitted.certificate.gap else fitted

    def _judged(self, candidate: Candidate, stretch: float) -> Fitted:
        task, (plane, width) = self._task, candidate.point
        plane = plane if stretch == 1 else stretch * plane
        held = plane
        if task.overview.glimpse.shift is not None:  # The model's intercept is large, and rounded.
            held = task.plane(plane[1:], task.intercept(plane))
        claim, name = Candidate(Point(held, width), *candidate[1:]), task.names[self._part]
        certificate = certify(self._problem, claim, task.settings.tol, name)
        return Fitted(Candidate(Point(plane, width), *candidate[1:]), certificate)

    def _candidates(self, earlier: LinearModel | None) -> Iterator[Candidate]:
        task, problem, effort = self._task, self._problem, self._effort
        at = task.start(problem)
        if earlier is not None and earlier.planes.shape == (len(task.names), len(at.plane) - 1):
            yield claim_of(earlier, self._part, task, problem)
        if problem.in_memory and not problem.l1 and not effort.exhausted():
            yield from self._shortcuts(at)
        if math.isfinite(patience := _steps_before_factoring_rows(problem)):
            effort.patience = patience
            yield from self._steps(at)
            effort.patience = math.inf
            yield from interior_points(problem, effort) if problem.l1 else self._exactly(at)
        yield from self._steps(at)

    def _exactly(self, at: Point) -> Iterator[Candidate]:
        if self._effort.max_iter >= _ITERATIONS_FOR_EXACT and not self._effort.exhausted():
            self._effort.iterations += 1
            yield finish(self._problem, Point(at.plane, math.inf), self._effort.control)

    def _steps(self, at: Point) -> Iterator[Candidate]:
        problem, effort = self._problem, self._effort
        by_gradients = not (is_factored(problem) or problem.l1)
        if by_gradients and problem.in_memory and not problem.model.squared:
            yield from rounds(problem, self._resumed(at)._replace(width=at.width), effort)
        descent = Descent(problem, self._resumed(at), self._task.spread, effort)
        if descent.at is at:
            descent.start_from_sample()
        yield from descent

    def _resumed(self, cold: Point) -> Point:
        """Where Newton's method should start, given what is known by now."""
        if self._best is None:
            return cold
        (plane, width), gap = self._best.candidate.point, self._best.certificate.gap
        if gap < _NEAR:
            width = self._task.spread * max(gap, _WARM_WIDTH)
        elif not 0 < width < math.inf:  # Else it is Newton's own, stopped early.
            return cold
        return Point(plane, max(min(width, cold.width), self._problem.true_width))

    def _shortcuts(self, at: Point) -> Iterator[Candidate]:
        """Quicker ways for rows in memory, which usually leave Newton's method nothing to do."""
        problem, effort = self._problem, self._effort
        # Under a squared loss most multipliers are free, and Newton's few steps are cheaper.
        few_free = not problem.model.squared or problem.n_rows < 2 * len(at.plane)
        if problem.n_rows <= _TINY and few_free:
            yield from self._exactly(at)
        elif is_small(problem):
            yield solve_small(problem, self._resumed(at), effort)
        elif (most := _sweeps_worth_trying(problem)) >= _FEWEST_SWEEPS:
            most = min(most, _MOST_SWEEPS, effort.max_iter / 2)
            yield from sweeps(problem, at, effort, most, self._task.settings.random_state)


def _steps_before_factoring_rows(problem: Primal) -> float:
    """Inexact steps may crawl where a matrix of rows by rows would not, but are usually cheaper."""
    n_rows = problem.n_rows
    is_few = n_rows <= EXACT_ROWS and n_rows * problem.row_entries <= MOST_GATHERED_ENTRIES
    is_suited = problem.model.squared if problem.l1 else not is_factored(problem)
    if not (is_few and is_suited and problem.in_memory):
        return math.inf
    tallness = max(1.0, n_rows / problem.data.n_features)
    return (_FEWEST_STEPS + n_rows / _ROWS_PER_STEP) * tallness**2


def _sweeps_worth_trying(problem: Primal) -> float:
    """About as many as cost what Newton's factorisations would, so that little can be wasted."""
    width = problem.data.n_features
    if width < _WIDE or not (is_sparse(problem.rows.X) or 4 * width > problem.n_rows):
        return 0
    return width**3 / (problem.n_rows * problem.row_entries) / (3 if problem.model.squared else 1)
