"""One sub-problem's fit: where each route starts, and when an answer is enough.

Each route that applies proposes candidates, and `certify` takes their duality gaps. The first that
meets `tol` ends the fit; a route that falls short leaves its best θ to the next.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from zerogap.arrays import Floats
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.routes import SMALL_PRIMAL_GAP, SMALL_PRIMAL_ROWS, Route, applicable
from zerogap.runtime.progress import Control
from zerogap.svm.linear.certify import certify, multipliers_of
from zerogap.svm.linear.primal import (
    STEPS_FOR_LAST_DIGITS,
    Budget,
    Candidate,
    Iterate,
)
from zerogap.svm.linear.problem import LinearProblem
from zerogap.svm.models import LinearModel

_RESCALABLE_VIOLATION = 1e-4  # A KKT violation that scaling θ up may cure.
_WARM_GAP = 0.5  # A θ with a smaller gap than this is worth a smaller δ.
_LEAST_WARM_DELTA = 1 / 256  # Of the residual scale: a smaller δ would miss the new margin's rows.


class Solution(NamedTuple):
    candidate: Candidate
    certificate: SvmCertificate
    route: str
    iterations: int = 0


class Subproblem:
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
        is_small = self.primal.n_rows <= SMALL_PRIMAL_ROWS
        self.budget = Budget(control, settings.tol, max_iter, is_small=is_small)
        self.trial_steps_taken = 0.0
        self._best: Solution | None = None

    def solve(self, routes: "list[LinearRoute]") -> Solution:
        for route, candidate in self._candidates(routes):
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

    def resumed_pair(self) -> tuple[Floats, Floats | None]:
        """The θ and β where a dual method should start. Zero multipliers bound nothing."""
        if self._best is None or not self._best.certificate.dual > 0:
            return self.cold.theta, None
        candidate, primal = self._best.candidate, self.primal
        return candidate.at.theta, multipliers_of(primal.model, candidate, primal.rows)[1]

    def _candidates(self, routes: "list[LinearRoute]") -> Iterator[tuple[str, Candidate]]:
        for route in applicable(routes, self):
            for candidate in route.run(self):
                yield route.name, candidate

    def _is_final(self, proved: Solution) -> bool:
        """Whether to stop. A small problem's first proof only lowers the target."""
        budget, certificate = self.budget, proved.certificate
        if budget.target_gap > budget.final_gap:
            budget.target_gap, budget.is_refining = budget.final_gap, True
            budget.max_iter = min(budget.max_iter, budget.iterations + STEPS_FOR_LAST_DIGITS)
        is_exact = len(proved.candidate.rows) > 0 and certificate.kkt_violation < SMALL_PRIMAL_GAP
        return is_exact or certificate.gap <= budget.target_gap

    def _best_scaling(self, candidate: Candidate, route: str) -> Solution:
        """At a large C, rows that miss the margin by rounding cost more than scaling θ up does."""
        given = Solution(candidate, self._certify(candidate), route)
        violation = given.certificate.kkt_violation
        is_near = len(candidate.rows) > 0 and violation < _RESCALABLE_VIOLATION
        if given.certificate.ok or not (is_near and self.problem.settings.classifies):
            return given
        candidate = _with_theta(candidate, (1 + 2 * violation + 1e-15) * candidate.at.theta)
        scaled = Solution(candidate, self._certify(candidate), route)
        return scaled if scaled.certificate.gap < given.certificate.gap else given

    def _certify(self, candidate: Candidate) -> SvmCertificate:
        problem, theta = self.problem, candidate.at.theta
        if problem.totals.sample.shift is not None:  # The model's intercept is large, and rounded.
            candidate = _with_theta(candidate, problem.theta(theta[1:], problem.intercept(theta)))
        return certify(self.primal, candidate, problem.settings.tol, problem.names[self.part])


def _with_theta(candidate: Candidate, theta: Floats) -> Candidate:
    return candidate._replace(at=Iterate(theta, candidate.at.delta))


LinearRoute = Route[Subproblem, Callable[[Subproblem], Iterator[Candidate]]]
