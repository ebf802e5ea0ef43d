"""One plane's fit: which solvers propose candidates in which order, and when one is enough.

LinearSVC and LinearSVR, on rows in memory or anywhere else.

Any `DualProblem` with K = XXᵀ, solved as the `Primal` that it is the dual of.

Each variable becomes a row whose target is -p and whose costs are its bounds, which must hold
zero between them. Each group's sum pulls on an unpenalised intercept; the second group's
intercept is the weight of one more column.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.certificate import Status, SvmCertificate
from zerogap.data import products
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.dual_qp import DualProblem, DualSolution, assess
from zerogap.svm.formulations import made_feasible
from zerogap.svm.linear.certify import certify, claim_of, multipliers_of
from zerogap.svm.linear.dual_cd import sweeps
from zerogap.svm.linear.l1_interior_point import interior_points
from zerogap.svm.linear.newton import (
    EXACT_ROWS,
    MOST_GATHERED_ENTRIES,
    Descent,
    is_factored,
    is_small,
    rounds,
    solve_small,
)
from zerogap.svm.linear.polish import finish
from zerogap.svm.linear.primal import (
    LARGE,
    Candidate,
    Effort,
    Point,
    Primal,
    RowModel,
    arithmetic,
    side_by_side,
)
from zerogap.svm.linear.problem import Glimpse, Task, first_width, task_of
from zerogap.svm.models import LinearModel, Witness
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Training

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


def fit_linear(
    training: Training, settings: SvmSettings, control: Control, warm_start: LinearModel | None
) -> LinearModel:
    return _fit(Task.in_memory(training, settings), control, warm_start)


def fit_linear_dataset(
    dataset: Dataset, settings: SvmSettings, control: Control, warm_start: LinearModel | None = None
) -> LinearModel:
    """The same fit by passes over rows that lie anywhere, in memory that they do not enlarge."""
    return _fit(task_of(dataset, settings), control, warm_start)


def _fit(task: Task, control: Control, earlier: LinearModel | None) -> LinearModel:
    count, entries = len(task.names), task.overview.n_rows * task.overview.row_entries
    threads = thread_count(task.settings.n_jobs) if entries >= LARGE else 1
    side_by_side = min(threads, count) if isinstance(task.source, Block) else 1
    control.expect(count)

    def solve(part: int) -> Fitted:
        with arithmetic(entries):
            fitted = PlaneFit(task, part, threads // side_by_side, control).fit(earlier)
        control.finish_part()
        return fitted

    return _model(task, parallel_map(solve, range(count), side_by_side))


def _model(task: Task, fits: list[Fitted]) -> LinearModel:
    points, rows, multipliers = zip(*(fitted.candidate for fitted in fits), strict=True)
    planes = np.array([point.plane[1:] for point in points])
    norms = np.sqrt(np.einsum("ij,ij->i", planes, planes)).tolist()
    return LinearModel(
        settings=task.settings,
        n_features=planes.shape[1],
        classes=task.classes,
        class_weights=task.class_weights,
        planes=planes,
        intercept=np.array([task.intercept(point.plane) for point in points]),
        witnesses=tuple(map(Witness, (point.width for point in points), rows, multipliers)),
        certificate=SvmCertificate.worst_of([fitted.certificate for fitted in fits]),
        margins=np.array([2 / norm if norm else np.inf for norm in norms]),
        iterations=np.array([fitted.iterations for fitted in fits]),
    )


# A plane this close to Σβx, relative to the terms of that sum, is its more accurate value.
_SAME_PLANE = 1e-10


def solve_linear(
    X: Matrix,
    problem: DualProblem,
    tol: float,
    control: Control,
    limit: int = -1,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> tuple[DualSolution, Floats]:
    """β, with a KKT violation and a relative gap of at most `tol`, and w = Σβx."""
    twin = _Twin(X, problem, n_jobs, device)
    effort = Effort(control, tol, math.inf if limit < 0 else limit, widest=tol / 2)
    errors, best = (math.inf, math.inf), (problem.start, problem.linear, np.zeros(X.shape[1]))
    with arithmetic(X.size):
        descent = twin.descent(effort)
        descent.start_from_sample()
        for candidate in descent:
            point = twin.dual_point(candidate)
            found = assess(problem, *point[:2])
            # Where the optimum is about zero, no point has a small relative gap.
            if (new := (max(found.violation, tol), found.relative_gap)) <= errors:
                errors, best = new, point
            if max(errors) <= tol:
                break
    beta, gradient, weights = best
    status: Status = "optimal" if max(errors) <= tol else effort.exhausted() or "stalled"
    return DualSolution(beta, gradient, int(effort.iterations), status), weights


def plane_of(X: Matrix, beta: Floats, summed: Floats, proposed: Floats) -> Floats:
    """The proposed w if only rounding sets it apart from `summed`, which is Σβx; else that sum."""
    used = beta.nonzero()[0]
    terms = np.abs(beta[used]) @ abs(X[used])
    return proposed if (np.abs(proposed - summed) <= _SAME_PLANE * terms).all() else summed


class _Twin:
    """A dual problem beside its primal."""

    def __init__(self, X: Matrix, dual: DualProblem, n_jobs: int | None, device: str) -> None:
        numbers, self._dual, self._width = np.arange(len(dual.rows)), dual, X.shape[1]
        X = X if np.array_equal(dual.rows, numbers) and len(numbers) == X.shape[0] else X[dual.rows]
        self._glimpse = Glimpse.of(X, dual.upper - dual.lower, may_shift=True)
        shift, total = self._glimpse.shift, dual.start.sum()
        self._X, self._shift = X, shift
        self._offset = np.zeros(self._width) if shift is None else total * shift
        pull, penalised = np.append(-total, self._offset), np.append(0.0, np.ones(self._width))
        if len(dual.groups) == 2:
            X = side_by_side(X, 1.0 * (numbers >= dual.split)[:, None])
            shift = None if shift is None else np.append(shift, 0)
            pull = np.append(pull, -dual.start[dual.split :].sum())
            penalised = np.append(penalised, 0)
        targets = np.median(dual.linear) - dual.linear  # A common offset only moves the intercept.
        self._rows = Block(X, np.column_stack([targets, dual.upper, -dual.lower, numbers]))
        self._primal = Primal(
            data=InMemory(self._rows, n_jobs),
            n_rows=len(numbers),
            row_entries=max(X.size / len(numbers), 1.0),
            model=RowModel(epsilon=0.0, squared=False, unit=1.0, shift=shift, device=device),
            penalised=penalised,
            l1=False,
            pull=pull,
            n_jobs=n_jobs,
        )

    def descent(self, effort: Effort) -> Descent:
        dual, plane = self._dual, self._primal.penalised * self._primal.pull
        residuals = self._primal.model.residuals(self._rows, plane)
        plane[0] = residuals.mean()
        cost = float((dual.upper - dual.lower).mean())
        # Where p gives no scale, the sums do: ‖w‖·‖x‖ is about this if the rows' signs are random.
        chance = math.sqrt(np.abs(dual.start).sum() * cost) * self._glimpse.squared_norm
        spread = 2 * float(np.abs(residuals - plane[0]).max()) or chance or 1.0
        width = first_width(self._primal, spread, cost, self._glimpse)
        return Descent(self._primal, Point(plane, width), spread, effort)

    def dual_point(self, candidate: Candidate) -> tuple[Floats, Floats, Floats]:
        """A feasible β, its gradient and w."""
        beta = multipliers_of(self._primal.model, candidate, self._rows)[1][0]
        beta = made_feasible(self._dual, beta)
        summed = products.transposed_times(self._X, beta, self._shift) + self._offset
        weights = plane_of(self._X, beta, summed, candidate.point.plane[1 : 1 + self._width])
        return beta, products.times(self._X, weights) + self._dual.linear, weights
