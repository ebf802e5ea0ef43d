"""One kernel sub-problem, from its dual to its decision function and certificate.

A solver stops at a KKT violation of `tol`. Where that leaves a wide duality gap, or the model will
be scaled up, the solve goes on at a finer tolerance.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import Status, SvmCertificate
from zerogap.errors import InputError
from zerogap.svm.dual_qp import Assessment, DualProblem, DualSolution, assess, restore_sums
from zerogap.svm.formulations import (
    Formulation,
    NuSvr,
    coefficients_of,
    formulation_of,
    made_feasible,
    variables_of,
)
from zerogap.svm.routes import Solver
from zerogap.svm.smo.rounding import UNIT_ROUNDOFF
from zerogap.svm.subproblems import Subproblem

# A large C turns a small violation into a wide gap. Beyond this multiple of `tol`, go on.
WIDEST_GAP = 30
_MOST_REFINEMENTS = 8
_FREE_STEPS = 50_000  # That going on may take, besides the formulation's `refinement_effort`.
_FINEST_FOR_CLOSED_TUBE = 1e-9  # The tolerance at which a ν-SVR's tube counts as closed.

Monitor = Callable[[Floats, Assessment], None]  # Sees each solve's β, and may raise.


class Solved(NamedTuple):
    """f = scale·(Σ coefficient·K + intercept), in the units of the dual that was solved."""

    coefficients: Floats
    found: Assessment
    iterations: int
    status: Status
    scale: float = 1.0

    def decisions(self, products: Floats) -> Floats:
        return self.scale * (products + self.found.intercept)

    def rounding_error(self, solver: Solver) -> float:
        """That of the violation: from the products, and from the size of what they are added to."""
        scale = max(self.scale, 1.0)
        sizes = abs(self.found.intercept) + abs(self.found.rho) + 1 / scale
        return (solver.resolution + UNIT_ROUNDOFF[np.float64] * sizes) * scale

    def certificate(
        self, formulation: Formulation, part: Subproblem, solver: Solver, convex: bool
    ) -> SvmCertificate:
        found, scale, reason = self.found, self.scale, ""
        if formulation.is_certified_as_stored:
            function = self.coefficients * scale, solver.products * scale, found.intercept * scale
            found, reason = formulation.assess_model(part.y, part.costs, *function)
        failure = "stalled" if self.status == "optimal" else self.status
        return formulation.certify(part.name, found, convex, failure, reason)


def solve(
    formulation: Formulation,
    part: Subproblem,
    solver: Solver,
    guess: Floats | None = None,
    aim: float = math.inf,
    monitor: Monitor | None = None,
) -> Solved:
    """Solve to the settings' tolerance, or to `aim` if that is finer, from a guess per row."""
    problem = formulation.build(part.y, part.costs)
    start = problem.start
    if guess is not None and guess.any():
        start = _warm_start(problem, guess, formulation.is_normalised)
    tol = min(aim, formulation.tolerance(part.y, part.costs))
    solution, found = _refined(formulation, solver, problem, start, tol, monitor)
    if not math.isfinite(found.dual):
        raise InputError("The objective overflows: scale the features or the target, or lower C.")
    if isinstance(formulation, NuSvr) and np.prod(np.split(solution.beta, 2), axis=0).any():
        return _with_closed_tube(formulation, part, solver, problem, solution, tol, aim)
    coefficients, found = formulation.finish(problem, part.y, part.costs, solution, found)
    scale = 1 / found.rho if formulation.is_normalised and found.rho > 0 else 1.0
    return Solved(coefficients, found, solution.iterations, solution.status, scale)


def _warm_start(problem: DualProblem, guess: Floats, normalised: bool) -> Floats:
    if normalised:
        guess = guess * (np.abs(problem.start).sum() / np.abs(guess).sum())
    return restore_sums(variables_of(problem, guess, normalised), problem)


def _with_closed_tube(
    formulation: NuSvr,
    part: Subproblem,
    solver: Solver,
    problem: DualProblem,
    first: DualSolution,
    tol: float,
    aim: float,
) -> Solved:
    """A ν-SVR in which some row has both α and α* positive, so that its tube has no width.

    ε-SVR with ε = 0 is the same problem without their cancellation, and so has all its digits.
    """
    closed = formulation_of(replace(formulation.settings, formulation="svr", epsilon=0.0))
    again = solve(closed, part, solver, coefficients_of(first.beta, len(part.y)), aim)
    if np.abs(again.coefficients).sum() <= np.abs(problem.start).sum():
        return again._replace(iterations=again.iterations + first.iterations)
    if tol > _FINEST_FOR_CLOSED_TUBE:
        return solve(formulation, part, solver, again.coefficients, tol / 10)
    # The closed tube has many duals, and that one exceeds ν's limit: go back to the first.
    solution, found = _refined(formulation, solver, problem, first.beta, tol, None)
    beta = made_feasible(closed.build(part.y, part.costs), solution.beta)
    coefficients = coefficients_of(beta, len(part.y))
    solver.adopt(coefficients)
    return Solved(coefficients, found, solution.iterations, solution.status)


def _refined(
    formulation: Formulation,
    solver: Solver,
    problem: DualProblem,
    start: Floats,
    tol: float,
    monitor: Monitor | None,
) -> tuple[DualSolution, Assessment]:
    """Solve, and again more finely while the answer shows that to be needed and steps remain."""
    max_iter = formulation.settings.max_iter
    budget = limit = max_iter if max_iter >= 0 else sys.maxsize
    steps, first_tol = 0, tol
    for attempt in range(_MOST_REFINEMENTS):
        solution, found = _feasible_solve(solver, problem, start, tol, budget - steps)
        steps, start = steps + solution.iterations, solution.beta
        if monitor is not None:
            monitor(solution.beta, found)
        if solution.status == "iteration_limit" and budget < limit:
            # It has stopped halfway, where even the first tolerance need not hold.
            solution, found = _feasible_solve(solver, problem, start, first_tol, limit - steps)
            steps += solution.iterations
            break
        if attempt == 0 and formulation.refinement_effort is not None:
            budget = min(limit, formulation.refinement_effort * steps + _FREE_STEPS)
        tol = _finer_tolerance(formulation, found)
        if solution.status != "optimal" or not tol < found.violation > solver.resolution:
            break
    return DualSolution(solution.beta, solution.gradient, steps, solution.status), found


def _feasible_solve(
    solver: Solver, problem: DualProblem, start: Floats, tol: float, limit: int
) -> tuple[DualSolution, Assessment]:
    beta, gradient, iterations, status = solver.solve(problem, start, tol, limit)
    beta = made_feasible(problem, beta)
    return DualSolution(beta, gradient, iterations, status), assess(problem, beta, gradient)


def _finer_tolerance(formulation: Formulation, found: Assessment) -> float:
    """The violation that this solution shows to be needed."""
    tol, needed, gap = formulation.settings.tol, found.violation, found.relative_gap
    if gap > WIDEST_GAP * tol:
        needed *= 0.3 * WIDEST_GAP * tol / gap
    if formulation.is_normalised:
        unit = formulation.violation_unit(found.rho)
        if not needed <= tol * unit:
            needed = 0.9 * tol * unit
    return max(needed, 1e-3 * found.violation)
