"""The fit of a linear SVM: which solvers run, in which order, and when an answer is enough.

Each route in `ROUTES` that applies proposes candidates, and `certify` takes their duality gaps. The
first that meets `tol` ends the fit; a route that falls short leaves its best θ to the next.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import SvmCertificate
from zerogap.data.dataset import Block, Dataset
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.routes import SMALL_PRIMAL_GAP, SMALL_PRIMAL_ROWS, Route, applicable
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.linear import newton
from zerogap.svm.linear.certify import candidate_of, certify, multipliers_of
from zerogap.svm.linear.dual_cd import dual_coordinate_descent
from zerogap.svm.linear.l1_interior_point import interior_point
from zerogap.svm.linear.polish import MOST_POLISHED_ROWS, polish
from zerogap.svm.linear.primal import LARGE, Budget, Candidate, Iterate, Primal, solver_context
from zerogap.svm.linear.problem import LinearProblem
from zerogap.svm.models import LinearModel, Witness
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Training

# What chooses among the routes.
TINY_ROWS = 200  # So few go straight to the dense QP solver.
COMPILED_WORK = 1_000_000  # Rows × coordinates², beyond which passes in tiles are quicker.
WIDE_FEATURES = 256  # With fewer, Newton's steps are always cheaper than coordinate descent.
FACTORED_COORDINATES = 4096  # A Hessian of more takes seconds to factor.
_ROWS_PER_FEATURE = 4  # Dense rows that are more numerous than this slow coordinate descent.
_L1_ROWS_PER_FEATURE = 8  # Likewise for sparse rows under an L1 penalty.
_FEWEST_SWEEPS, _MOST_SWEEPS = 20, 500  # Fewer cannot converge; more mean that it will not.
_TRIAL_STEPS, _ROWS_PER_TRIAL_STEP = 20, 30  # They cost about as much as factoring the rows would.
_DENSE_QP_ITERATIONS = 50  # A lower max_iter asks for less work than a dense solve may be.

_COLUMNS_PER_ENTRY = 0.5  # With more, sparse rows are worth searching for empty columns.
_STEPS_FOR_LAST_DIGITS = 50  # What a small problem may spend once it has met `tol`.
_RESCALABLE_VIOLATION = 1e-4  # A KKT violation that scaling θ up may cure.
_WARM_GAP = 0.5  # A θ with a smaller gap than this is worth a smaller δ.
_LEAST_WARM_DELTA = 1 / 256  # Of the residual scale: a smaller δ would miss the new margin's rows.


class _Solution(NamedTuple):
    candidate: Candidate
    certificate: SvmCertificate
    route: str
    iterations: int = 0


class _Fit:
    """One sub-problem, and the best solution that any route has found for it."""

    def __init__(
        self,
        problem: LinearProblem,
        part: int,
        threads: int,
        control: Control,
        earlier: LinearModel | None,
    ) -> None:
        self.problem, self.part, self.earlier = problem, part, earlier
        self.primal, settings = problem.primal(part, threads), problem.settings
        self.cold = problem.cold_start(self.primal)
        max_iter = math.inf if settings.max_iter < 0 else settings.max_iter
        self.budget = Budget(control, settings.tol, max_iter)
        self.trial_steps_taken = 0.0
        self._best: _Solution | None = None

    def solve(self) -> _Solution:
        for route, candidate in self._candidates():
            best = self._best_scaling(candidate, route)
            if self._best is not None and self._best.certificate.gap < best.certificate.gap:
                best = self._best
            self._best = best
            if best.certificate.ok and self._is_final(best):
                break
        if not math.isfinite(best.certificate.primal):
            raise InputError(
                "The objective overflows: scale the features or the target, or lower C."
            )
        if not best.certificate.ok and (stop := self.budget.exhausted()):
            best = best._replace(certificate=replace(best.certificate, status=stop))
        iterations = math.ceil(min(self.budget.iterations, self.budget.max_iter))
        return best._replace(iterations=iterations)

    def resumed(self) -> Iterate:
        """Where Newton's method should start, given what is known by now."""
        if self._best is None:
            return self.cold
        (theta, delta), gap = self._best.candidate.at, self._best.certificate.gap
        if gap < _WARM_GAP:
            delta = self.problem.residual_scale * max(gap, _LEAST_WARM_DELTA)
        elif not 0 < delta < math.inf:  # Else it is Newton's own, stopped early.
            return self.cold
        return Iterate(theta, max(min(delta, self.cold.delta), self.primal.true_delta))

    def resumed_pair(self) -> tuple[Floats, Floats]:
        """The θ and β where a dual method should start. Zero multipliers bound nothing."""
        if self._best is None or not self._best.certificate.dual > 0:
            return self.cold.theta, np.zeros(self.primal.n_rows)
        candidate, primal = self._best.candidate, self.primal
        return candidate.at.theta, multipliers_of(primal.model, candidate, primal.rows)[1]

    def _candidates(self) -> Iterator[tuple[str, Candidate]]:
        for route in applicable(ROUTES, self):
            for candidate in route.run(self):
                yield route.name, candidate

    def _is_final(self, proved: _Solution) -> bool:
        """Whether to stop. A small problem's first proof only lowers the target."""
        budget, certificate = self.budget, proved.certificate
        if self.primal.n_rows <= SMALL_PRIMAL_ROWS and budget.target_gap > SMALL_PRIMAL_GAP:
            budget.target_gap = SMALL_PRIMAL_GAP
            budget.max_iter = min(budget.max_iter, budget.iterations + _STEPS_FOR_LAST_DIGITS)
        is_exact = len(proved.candidate.rows) > 0 and certificate.kkt_violation < SMALL_PRIMAL_GAP
        return is_exact or certificate.gap <= budget.target_gap

    def _best_scaling(self, candidate: Candidate, route: str) -> _Solution:
        """At a large C, rows that miss the margin by rounding cost more than scaling θ up does."""
        given = _Solution(candidate, self._certify(candidate), route)
        violation = given.certificate.kkt_violation
        is_near = len(candidate.rows) > 0 and violation < _RESCALABLE_VIOLATION
        if given.certificate.ok or not (is_near and self.problem.settings.classifies):
            return given
        candidate = _with_theta(candidate, (1 + 2 * violation + 1e-15) * candidate.at.theta)
        scaled = _Solution(candidate, self._certify(candidate), route)
        return scaled if scaled.certificate.gap < given.certificate.gap else given

    def _certify(self, candidate: Candidate) -> SvmCertificate:
        problem, theta = self.problem, candidate.at.theta
        if problem.totals.sample.shift is not None:  # The model's intercept is large, and rounded.
            candidate = _with_theta(candidate, problem.theta(theta[1:], problem.intercept(theta)))
        return certify(self.primal, candidate, problem.settings.tol, problem.names[self.part])


def _with_theta(candidate: Candidate, theta: Floats) -> Candidate:
    return candidate._replace(at=Iterate(theta, candidate.at.delta))


# How each route runs.


def _warm_start(fit: _Fit) -> Iterator[Candidate]:
    shape = len(fit.problem.names), fit.primal.data.n_features
    if fit.earlier is not None and fit.earlier.planes.shape == shape:
        yield candidate_of(fit.earlier, fit.part, fit.problem)


def _dense_qp(fit: _Fit) -> Iterator[Candidate]:
    if fit.budget.max_iter >= _DENSE_QP_ITERATIONS and not fit.budget.exhausted():
        fit.budget.iterations += 1
        yield polish(fit.primal, Iterate(fit.cold.theta, math.inf), fit.budget.control)


def _compiled_newton(fit: _Fit) -> Iterator[Candidate]:
    if not fit.budget.exhausted():
        yield newton.compiled_newton(fit.primal, fit.resumed().theta, fit.budget)


def _dual_cd(fit: _Fit) -> Iterator[Candidate]:
    if not fit.budget.exhausted():
        sweeps = min(_sweeps_like_newton(fit.primal), _MOST_SWEEPS, fit.budget.max_iter / 2)
        seed = fit.problem.settings.random_state
        yield from dual_coordinate_descent(
            fit.primal, *fit.resumed_pair(), fit.budget, sweeps, seed
        )


def _multipliers(fit: _Fit) -> Iterator[Candidate]:
    start = Iterate(fit.resumed().theta, fit.cold.delta)
    return newton.method_of_multipliers(fit.primal, start, fit.budget)


def _newton(fit: _Fit, factored: bool) -> Iterator[Candidate]:
    start, scale = fit.resumed(), fit.problem.residual_scale
    continuation = newton.Continuation(fit.primal, start, scale, fit.budget, factored)
    if start is fit.cold:
        continuation.start_from_sample()
    return iter(continuation)


def _interior_point(fit: _Fit) -> Iterator[Candidate]:
    return interior_point(fit.primal, fit.budget)


# When each can, and should.


def hessian_is_small(primal: Primal) -> bool:
    return len(primal.penalised) <= FACTORED_COORDINATES


def _is_l2_in_memory(fit: _Fit) -> bool:
    return fit.primal.in_memory and not fit.primal.l1


def _is_tiny(fit: _Fit) -> bool:
    """Under a squared loss most multipliers are free, and Newton's few steps are often cheaper."""
    primal = fit.primal
    few_are_free = not primal.model.squared or primal.n_rows < 2 * len(primal.penalised)
    return primal.n_rows <= TINY_ROWS and few_are_free


def _is_small(fit: _Fit) -> bool:
    is_cheap = fit.primal.n_rows * len(fit.primal.penalised) ** 2 <= COMPILED_WORK
    return is_cheap and (fit.primal.l1 or not _is_tiny(fit))


def _is_wide(fit: _Fit) -> bool:
    primal, n_features = fit.primal, fit.primal.data.n_features
    if n_features < WIDE_FEATURES:
        return False
    tallness, has_sparse_rows = primal.n_rows / n_features, is_sparse(primal.rows.X)
    if not primal.l1:
        suits = not _is_tiny(fit) and (has_sparse_rows or tallness < _ROWS_PER_FEATURE)
    elif has_sparse_rows:
        suits = tallness < _L1_ROWS_PER_FEATURE
    else:
        suits = tallness < 1 and primal.n_rows > SMALL_PRIMAL_ROWS
    return suits and _sweeps_like_newton(primal) >= _FEWEST_SWEEPS


def _sweeps_like_newton(primal: Primal) -> float:
    """About as many as cost what Newton's factorisations would, so that little can be wasted."""
    return primal.data.n_features**3 / primal.entries / (3 if primal.model.squared else 1)


def _is_very_wide(fit: _Fit) -> bool:
    return not hessian_is_small(fit.primal)


def _has_few_rows(fit: _Fit) -> bool:
    """Whether inexact steps would run, and a matrix of rows by rows could take over from them."""
    primal = fit.primal
    is_few = primal.n_rows <= MOST_POLISHED_ROWS and primal.entries <= newton.MOST_GATHERED_ENTRIES
    is_inexact = primal.model.squared if primal.l1 else _is_very_wide(fit)
    return is_few and is_inexact and primal.in_memory


_Route = Route[_Fit, Callable[[_Fit], Iterator[Candidate]]]


def _on_trial(route: _Route) -> _Route:
    """Inexact steps are usually cheaper than factoring the rows, so they get its price in steps."""

    def run(fit: _Fit) -> Iterator[Candidate]:
        n_rows, budget = fit.primal.n_rows, fit.budget
        tallness = max(1.0, n_rows / fit.primal.data.n_features)
        allowed = (_TRIAL_STEPS + n_rows / _ROWS_PER_TRIAL_STEP) * tallness**2
        budget.trial_steps = allowed - fit.trial_steps_taken
        yield from route.run(fit)
        fit.trial_steps_taken, budget.trial_steps = allowed - budget.trial_steps, math.inf

    return replace(route, run=run, is_preferred=_has_few_rows)


_DENSE_QP: _Route = Route("dense_qp", _dense_qp, _is_l2_in_memory, _is_tiny)
_MULTIPLIERS: _Route = Route(
    "multipliers",
    _multipliers,
    can_solve=lambda fit: _is_l2_in_memory(fit) and not fit.primal.model.squared,
    is_preferred=_is_very_wide,
)
_NEWTON_CG: _Route = Route(
    "newton_cg", partial(_newton, factored=False), lambda fit: not fit.primal.l1, _is_very_wide
)
_PROXIMAL_NEWTON: _Route = Route(
    "proximal_newton", partial(_newton, factored=False), can_solve=lambda fit: fit.primal.l1
)

ROUTES: list[_Route] = [
    Route("warm_start", _warm_start, can_solve=lambda fit: fit.earlier is not None),
    # Shortcuts, of which one at most applies. They usually leave the rest nothing to do.
    _DENSE_QP,
    Route(
        "compiled_newton",
        _compiled_newton,
        can_solve=lambda fit: fit.primal.in_memory and fit.primal.model.squared,
        is_preferred=_is_small,
    ),
    Route("dual_cd", _dual_cd, can_solve=lambda fit: fit.primal.in_memory, is_preferred=_is_wide),
    # On few rows: some inexact steps, and if those crawl, a method that factors the rows.
    _on_trial(_MULTIPLIERS),
    _on_trial(_NEWTON_CG),
    _on_trial(_PROXIMAL_NEWTON),
    replace(_DENSE_QP, is_preferred=_has_few_rows),
    Route(
        "interior_point",
        _interior_point,
        can_solve=lambda fit: fit.primal.in_memory and fit.primal.l1 and fit.primal.model.squared,
        is_preferred=_has_few_rows,
    ),
    # Without a limit. One of the last three applies to any problem.
    _MULTIPLIERS,
    Route(
        "newton",
        partial(_newton, factored=True),
        can_solve=lambda fit: not fit.primal.l1,
        is_preferred=lambda fit: hessian_is_small(fit.primal),
    ),
    _NEWTON_CG,
    _PROXIMAL_NEWTON,
]


def fit_linear(
    training: Training, settings: SvmSettings, control: Control, warm_start: LinearModel | None
) -> LinearModel:
    X = training.X
    if not (is_sparse(X) and X.shape[1] > _COLUMNS_PER_ENTRY * X.nnz + 2 * FACTORED_COORDINATES):
        return _fit(LinearProblem.in_memory(training, settings), control, warm_start)
    # An empty column's weight is zero. Hashed features, or a few rows' words, leave most empty.
    is_used = np.zeros(X.shape[1], bool)
    # Enough stay that a Hessian of words, which is slow to factor, still counts as too large.
    is_used[X.indices] = is_used[:FACTORED_COORDINATES] = True
    used = is_used.nonzero()[0]
    if warm_start is not None and warm_start.n_features == X.shape[1]:
        warm_start = replace(warm_start, n_features=len(used), planes=warm_start.planes[:, used])
    problem = LinearProblem.in_memory(replace(training, X=X[:, used]), settings)
    model = _fit(problem, control, warm_start)
    planes = np.zeros((len(model.planes), X.shape[1]))
    planes[:, used] = model.planes
    return replace(model, n_features=X.shape[1], planes=planes)


def fit_linear_dataset(
    dataset: Dataset, settings: SvmSettings, control: Control, warm_start: LinearModel | None = None
) -> LinearModel:
    """The same fit by passes over rows that lie anywhere, in memory that they do not enlarge."""
    return _fit(LinearProblem.streamed(dataset, settings), control, warm_start)


def _fit(problem: LinearProblem, control: Control, earlier: LinearModel | None) -> LinearModel:
    count, entries = len(problem.names), problem.totals.entries
    threads = thread_count(problem.settings.n_jobs) if entries >= LARGE else 1
    at_once = min(threads, count) if isinstance(problem.source, Block) else 1
    control.expect(count)

    def solve(part: int) -> _Solution:
        with solver_context(entries):
            solution = _Fit(problem, part, threads // at_once, control, earlier).solve()
        control.finish_part()
        return solution

    candidates, certificates, routes, iterations = zip(
        *parallel_map(solve, range(count), at_once), strict=True
    )
    planes = np.array([candidate.at.theta[1:] for candidate in candidates])
    norms = np.sqrt(np.einsum("ij,ij->i", planes, planes)).tolist()
    return LinearModel(
        settings=problem.settings,
        n_features=planes.shape[1],
        classes=problem.classes,
        class_weights=problem.class_weights,
        planes=planes,
        intercept=np.array([problem.intercept(candidate.at.theta) for candidate in candidates]),
        witnesses=tuple(Witness(at.delta, rows, beta) for at, rows, beta in candidates),
        certificate=SvmCertificate.worst_of(list(certificates)),
        margins=np.array([2 / norm if norm else np.inf for norm in norms]),
        iterations=np.array(iterations),
        solver="+".join(sorted(set(routes))),
    )
