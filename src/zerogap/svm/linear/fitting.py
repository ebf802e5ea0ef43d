"""LinearSVC and LinearSVR: which solvers are tried in which order, and when one has finished."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import SvmCertificate
from zerogap.matrix.checks import is_sparse
from zerogap.matrix.dataset import Block, Dataset, InMemory
from zerogap.runtime.control import Control
from zerogap.runtime.threads import parallel_map, single_threaded_blas, thread_count
from zerogap.svm.linear.coordinate import sweeps
from zerogap.svm.linear.finish import finish
from zerogap.svm.linear.newton import Descent, Effort
from zerogap.svm.linear.primal import Candidate, Point, Primal
from zerogap.svm.linear.streaming import task_of
from zerogap.svm.linear.task import Task
from zerogap.svm.linear.verification import certify, claim_of
from zerogap.svm.models import LinearModel, Witness
from zerogap.svm.settings import SvmSettings
from zerogap.svm.training import Training

# So few rows are solved to the last digits for next to nothing, and weights then equal repeats.
_SMALL, _LAST_DIGITS, _STEPS_FOR_LAST_DIGITS = 500, 1e-12, 50
_HAIR = 1e-4  # A KKT violation.
_TINY = 200  # Rows that go straight to the exact solver.
_ITERATIONS_FOR_EXACT = 50  # A lower max_iter asks for less work than an exact solve may be.
_WORTH_THREADS = 100_000  # Entries.
_WIDE = 256  # With fewer features than this, Newton's steps are always cheap.
_MOST_SWEEPS = 200
_WARM_WIDTH = 1 / 256  # Of the targets' spread: a narrower ramp would not find the new zone.


def fit_linear(
    training: Training, settings: SvmSettings, control: Control, warm_start: LinearModel | None
) -> LinearModel:
    return _fit(Task.in_memory(training, settings), control, warm_start)


def fit_linear_dataset(
    dataset: Dataset, settings: SvmSettings, control: Control, warm_start: LinearModel | None = None
) -> LinearModel:
    """The same fit by passes over rows that lie anywhere, in memory that they do not enlarge."""
    return _fit(task_of(dataset, settings), control, warm_start)


class _Machine(NamedTuple):
    weights: Floats
    intercept: float
    witness: Witness
    certificate: SvmCertificate
    iterations: int = 0


def _fit(task: Task, control: Control, earlier: LinearModel | None) -> LinearModel:
    count, overview = len(task.names), task.overview
    large = overview.n_rows * overview.row_entries >= _WORTH_THREADS
    threads = thread_count(task.settings.n_jobs) if large else 1
    side_by_side = min(threads, count) if isinstance(task.source, Block) else 1
    control.expect(count)

    def solve(part: int) -> _Machine:
        machine = _SubproblemFit(task, part, threads // side_by_side, control).machine(earlier)
        control.finish_part()
        return machine

    with single_threaded_blas() if large else nullcontext(), np.errstate(all="ignore"):
        machines = parallel_map(solve, range(count), side_by_side)
        planes = np.array([machine.weights for machine in machines])
        margins = 2 / np.sqrt(np.einsum("ij,ij->i", planes, planes))
    return LinearModel(
        settings=task.settings,
        n_features=planes.shape[1],
        classes=task.classes,
        class_weights=task.class_weights,
        planes=planes,
        intercept=np.array([machine.intercept for machine in machines]),
        witnesses=tuple(machine.witness for machine in machines),
        certificate=SvmCertificate.worst_of([machine.certificate for machine in machines]),
        margins=margins,
        iterations=np.array([machine.iterations for machine in machines]),
    )


class _SubproblemFit:
    def __init__(self, task: Task, part: int, threads: int, control: Control) -> None:
        settings = task.settings
        self._task, self._part, self._problem = task, part, task.problem(part, threads)
        max_iter = math.inf if settings.max_iter < 0 else settings.max_iter
        self._effort = Effort(control, settings.tol, max_iter)

    def machine(self, earlier: LinearModel | None) -> _Machine:
        effort, best = self._effort, None
        for candidate in self._candidates(earlier):
            machine = self._best_of(candidate)
            if best is None or machine.certificate.gap <= best.certificate.gap:
                best = machine
            if (
                best.certificate.ok
                and self._problem.n_rows <= _SMALL
                and effort.goal > _LAST_DIGITS
            ):
                effort.goal = _LAST_DIGITS
                effort.max_iter = min(effort.max_iter, effort.iterations + _STEPS_FOR_LAST_DIGITS)
            if best.certificate.gap <= effort.goal:
                break
        assert best is not None
        if not best.certificate.ok and (stop := effort.exhausted()):
            best = best._replace(certificate=replace(best.certificate, status=stop))
        return best._replace(iterations=math.ceil(min(effort.iterations, effort.max_iter)))

    def _best_of(self, candidate: Candidate) -> _Machine:
        """At a large C, rows that miss the margin by a hair cost more than stretching the plane."""
        machine = self._judged(candidate)
        miss = machine.certificate.kkt_violation
        if machine.certificate.ok or not (self._task.settings.classifies and miss < _HAIR):
            return machine
        (plane, _), rows, multipliers = candidate
        stretched = Point(plane * (1 + 2 * miss + 1e-15), candidate.point.width)
        other = self._judged(Candidate(stretched, rows, multipliers)) if len(rows) else machine
        return other if other.certificate.gap < machine.certificate.gap else machine

    def _judged(self, candidate: Candidate) -> _Machine:
        """Judge the plane as the model will hold it, with its intercept rounded."""
        task, ((plane, width), rows, multipliers) = self._task, candidate
        intercept = task.intercept(plane)
        if self._problem.model.shift is not None:
            candidate = Candidate(Point(task.plane(plane[1:], intercept), width), rows, multipliers)
        certificate = certify(self._problem, candidate, task.settings.tol, task.names[self._part])
        return _Machine(plane[1:], intercept, Witness(width, rows, multipliers), certificate)

    def _candidates(self, earlier: LinearModel | None) -> Iterator[Candidate]:
        task, problem, effort = self._task, self._problem, self._effort
        at = task.start(problem)
        warm = self._warm(earlier)
        if warm is not None:
            yield warm
            width = min(max(warm.point.width, _WARM_WIDTH * task.spread), at.width)
            at = Point(warm.point.plane, max(width, problem.true_width))
        if isinstance(problem.data, InMemory) and not problem.l1 and not effort.exhausted():
            yield from self._in_memory(problem.data.whole, at)
        descent = Descent(problem, at, task.spread, effort)
        if warm is None:
            descent.start_from_sample()
        yield from descent

    def _warm(self, earlier: LinearModel | None) -> Candidate | None:
        shape = len(self._task.names), self._problem.data.n_features
        if earlier is None or earlier.planes.shape != shape:
            return None
        return claim_of(earlier, self._part, self._task, self._problem)

    def _in_memory(self, rows: Block, at: Point) -> Iterator[Candidate]:
        """Quicker ways that usually work, and leave Newton's method nothing to do."""
        problem, effort = self._problem, self._effort
        if problem.n_rows <= _TINY and effort.max_iter >= _ITERATIONS_FOR_EXACT:
            effort.iterations += 1
            yield finish(problem, Point(at.plane, math.inf), effort.control)
        elif most := _sweeps_worth_trying(problem, is_sparse(rows.X)):
            yield from sweeps(problem, rows, at, effort, most, self._task.settings.random_state)


def _sweeps_worth_trying(problem: Primal, sparse: bool) -> float:
    """As many as cost what Newton's method would: then neither can waste more than the other."""
    width = problem.data.n_features
    if width < _WIDE or not (sparse or 2 * width > problem.n_rows):
        return 0
    factorisations = width**3 / 10 / (problem.n_rows * problem.row_entries)
    return min(factorisations, _MOST_SWEEPS) if factorisations > 10 else 0
