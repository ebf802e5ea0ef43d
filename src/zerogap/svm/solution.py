"""A short way to find that no hard margin exists, among rows that lie close together.

Two hulls are never farther apart than those of some of their rows. Where the classes mingle most
densely, a few hundred neighbours show what all the rows would take minutes to.

One kernel sub-problem, from its dual to its decision function and certificate.
"""

import math
import sys
from dataclasses import dataclass, replace

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.certificate import Status, SvmCertificate
from zerogap.errors import InputError, NotSeparableError
from zerogap.kernels.sources import KernelSource
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import out_of_turn, single_threaded_blas
from zerogap.svm import formulations
from zerogap.svm.certify import Judge
from zerogap.svm.dual_qp import Assessment, DualProblem, DualSolution, assess, restore_sums
from zerogap.svm.formulations import two_hulls
from zerogap.svm.routes import InFeatureSpace, Solver
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.decomposition import Decomposition
from zerogap.svm.subproblems import Subproblem

_SAMPLE = 500
# A squared distance of the hulls, relative to K(x, x). Scaled up to a margin of 1, the rounding
# error of f would be above a thousandth.
_TOUCHING = 1e-12
# Numbers of neighbours, and the distance that the last number must have reached to try each.
_NEIGHBOURHOODS = {256: np.inf, 512: 1e-7, 1024: 1e-9, 1536: 2e-11}


def touching_hulls(source: KernelSource, part: Subproblem, control: Control) -> Floats | None:
    """The β of two points that rounding cannot tell apart, one in each hull, if it finds any."""
    from zerogap.svm.dense_qp import solve_dense

    nearest, distance = by_nearness(source, part, part.y > 0, part.y < 0), 0.0
    for size, promising in _NEIGHBOURHOODS.items():
        rows = np.sort(nearest[:size])
        if distance > promising or size >= len(nearest) or np.ptp(part.y[rows]) == 0:
            break
        with out_of_turn(), single_threaded_blas():
            K = source.matrix(rows)
            found = solve_dense(K, two_hulls(part.y[rows], np.full(size, 2.0), 1.0), control)
        if (distance := found.beta @ found.gradient / K.diagonal().mean()) <= _TOUCHING:
            return np.bincount(rows, found.beta, len(part.y)).astype(float)
    return None


def by_nearness(source: KernelSource, part: Subproblem, *sides: Array) -> Indices:
    """The rows, from the one that has the most of every side's rows about it outwards."""
    rows = part.costs.nonzero()[0]
    sample = rows[:: 1 + len(rows) // _SAMPLE]
    densities = [source.sums(sample, side[sample] * 1.0, rows, np.float64) for side in sides]
    centre = rows[[np.min(densities, axis=0).argmax()]]
    return rows[np.argsort(-source.sums(centre, np.ones(1), rows, np.float64), kind="stable")]


# A large C turns a small violation into a wide gap. Beyond this multiple of `tol`, go on.
WIDEST_GAP = 30
_MOST_REFINEMENTS = 8
# Going on may take this many times the first solve's steps, and a few more.
_EFFORT_FOR_GAP, _EFFORT_FOR_NU, _FREE_STEPS = 3, 30, 50_000
_NAMED_ROWS = 8
_UNIT_ROUNDOFF = 2.0**-53
_NO_DISTANCE, _SMALL_DISTANCE = 100, 1e10  # In units of rounding error.


@dataclass(frozen=True, eq=False)
class Solved:
    """f = scale·(Σ coefficient·K + intercept), in the units of the dual that was solved."""

    coefficients: Floats
    found: Assessment
    iterations: int
    status: Status
    scale: float = 1.0

    def decisions(self, products: Floats) -> Floats:
        return self.scale * (products + self.found.intercept)


def solve(
    settings: SvmSettings,
    part: Subproblem,
    solver: Solver,
    guess: Floats | None = None,
    aim: float = math.inf,
) -> Solved:
    """Solve to the settings' tolerance, or to `aim` if that is finer, from a guess per row."""
    problem = formulations.build(settings, part.y, part.costs)
    start = problem.start
    if guess is not None and guess.any():
        start = _start_near(problem, guess, formulations.is_normalised(settings))
    limit = settings.max_iter if settings.max_iter >= 0 else sys.maxsize
    tol = min(aim, working_tolerance(settings, part.y, part.costs))
    solution, found = _refined(settings, part, solver, problem, start, tol, limit)
    if not math.isfinite(found.dual):
        raise InputError("The objective overflows: scale the features or the target, or lower C.")
    coefficients = formulations.coefficients_of(solution.beta, len(part.y))
    if settings.formulation == "nu_svr" and np.prod(np.split(solution.beta, 2), axis=0).any():
        # A row is pulled both ways, so the tube has closed. Without the two pulls' cancelling,
        # the same problem is solved to all its digits.
        closed = replace(settings, formulation="svr", epsilon=0.0)
        again = solve(closed, part, solver, coefficients, aim)
        if np.abs(again.coefficients).sum() <= np.abs(problem.start).sum():
            return replace(again, iterations=again.iterations + solution.iterations)
        if tol > 1e-9:
            return solve(settings, part, solver, again.coefficients, tol / 10)
        # The closed tube has many duals, and that one exceeds ν's limit: go back to the first.
        solution, found = _refined(settings, part, solver, problem, solution.beta, tol, limit)
        tube = formulations.build(closed, part.y, part.costs)
        beta = formulations.made_feasible(tube, solution.beta)
        coefficients = formulations.coefficients_of(beta, len(part.y))
        if isinstance(solver, InFeatureSpace):
            solver.adopt(coefficients)
    if settings.formulation == "one_class":
        found = _with_boundary_inside(problem, solution, found, settings.tol)
    if settings.formulation == "nu_svc":
        coefficients, found = _leaning_to_heavier(settings.nu, part, problem, solution, found)
    scale = 1 / found.spread if formulations.is_normalised(settings) and found.spread > 0 else 1.0
    return Solved(coefficients, found, solution.iterations, solution.status, scale)


def _refined(
    settings: SvmSettings,
    part: Subproblem,
    solver: Solver,
    problem: DualProblem,
    start: Floats,
    tol: float,
    limit: int,
) -> tuple[DualSolution, Assessment]:
    """Solve, and again more finely while the answer shows that to be needed and steps remain."""
    steps, budget, asked, earlier = 0, limit, tol, math.inf
    for attempt in range(_MOST_REFINEMENTS):
        solution, found = _feasible_solve(solver, problem, start, tol, budget - steps)
        steps, start = steps + solution.iterations, solution.beta
        if settings.has_hard_margin:
            _require_margin(part, solver, solution.beta, found.squared_norm, earlier)
            earlier = found.squared_norm
        if solution.status == "iteration_limit" and budget < limit:
            # It has stopped halfway, where even the first tolerance need not hold.
            solution, found = _feasible_solve(solver, problem, start, asked, limit - steps)
            steps += solution.iterations
            break
        if attempt == 0 and not settings.has_hard_margin:
            effort = _EFFORT_FOR_NU if settings.formulation == "nu_svc" else _EFFORT_FOR_GAP
            budget = min(limit, effort * steps + _FREE_STEPS)
        tol = _finer_tolerance(settings, found)
        if solution.status != "optimal" or not solver.resolution < found.violation > tol:
            break
    return DualSolution(solution.beta, solution.gradient, steps, solution.status), found


def _feasible_solve(
    solver: Solver, problem: DualProblem, start: Floats, tol: float, limit: int
) -> tuple[DualSolution, Assessment]:
    if isinstance(solver, InFeatureSpace):  # It takes only the sums from a start.
        start = problem.start
    solution = solver.solve(problem._replace(start=start), tol, limit)
    beta, gradient = formulations.made_feasible(problem, solution.beta), solution.gradient
    feasible = DualSolution(beta, gradient, solution.iterations, solution.status)
    return feasible, assess(problem, beta, gradient)


def _require_margin(
    part: Subproblem, solver: Solver, beta: Floats, distance: float, earlier: float
) -> None:
    """Given the hulls' squared distance so far, now and after the solve before."""
    is_convex = not isinstance(solver, Decomposition) or solver.source.convex
    if not is_convex and distance < -_SMALL_DISTANCE * solver.resolution:
        raise NotSeparableError(
            f"No hard margin exists for {part.name}: the kernel is indefinite on these rows, so "
            "the objective has no minimum. Use a finite C, or a positive definite kernel.",
            np.sort(part.members[beta != 0]).tolist(),
        )
    if distance <= _NO_DISTANCE * solver.resolution:
        raise not_separable(part, beta)
    has_become_small = distance <= _SMALL_DISTANCE * solver.resolution < earlier
    if has_become_small and is_convex and isinstance(solver, Decomposition):
        touching = touching_hulls(solver.source, part, solver.control)
        if touching is not None:
            raise not_separable(part, touching)


def _leaning_to_heavier(
    nu: float, part: Subproblem, problem: DualProblem, solution: DualSolution, found: Assessment
) -> tuple[Floats, Assessment]:
    """At its largest ν a pair has a ray of optimal intercepts, along which the heavier class
    gains ground, as it does when C shrinks. A ν beyond the largest moves along that ray."""
    excess = float((part.y * part.costs).sum() / part.costs.sum())
    growth = found.spread * (nu / max(1 - abs(excess), 1e-15) - 1)
    if growth <= 0 or found.spread <= 0:
        return solution.beta, found
    # The ray needs all of the lighter class at its bounds, and rounding may have left a row short.
    beta = np.where(part.y * excess < 0, part.y * part.costs, solution.beta)
    intercept = found.intercept + math.copysign(growth, excess)
    return beta, assess(problem, beta, solution.gradient, intercept, found.spread + growth)


def _with_boundary_inside(
    problem: DualProblem, solution: DualSolution, found: Assessment, tol: float
) -> Assessment:
    """Of the intercepts within the tolerance, one that counts the rows on the boundary as inside.

    Otherwise rounding would decide their labels, and more than the share ν could be outliers.
    """
    top = -solution.gradient[solution.beta < problem.upper].min(initial=math.inf)
    clearance = min(1e-11 * max(abs(found.intercept), 1), max(tol - found.violation, 0) / 2)
    return assess(problem, solution.beta, solution.gradient, max(found.intercept, top + clearance))


def certify(judge: Judge, part: Subproblem, solved: Solved, solver: Solver) -> SvmCertificate:
    found, scale, reason = solved.found, solved.scale, ""
    if judge.settings.is_hard or judge.settings.formulation == "nu_svr":
        # These models keep less than the dual that was solved, and are judged on what they keep.
        function = solved.coefficients * scale, solver.products * scale, found.intercept * scale
        found, reason = judge.examine(part, *function)
    return judge.certify(
        part.name, found, "stalled" if solved.status == "optimal" else solved.status, reason
    )


def rounding_error(solved: Solved, solver: Solver) -> float:
    """That of the violation: from the products, and from the size of what they are added to."""
    sizes = abs(solved.found.intercept) + abs(solved.found.spread) + 1 / max(solved.scale, 1.0)
    return (solver.resolution + _UNIT_ROUNDOFF * sizes) * max(solved.scale, 1.0)


def working_tolerance(settings: SvmSettings, y: Floats, costs: Floats) -> float:
    """Small targets need a tolerance to match, or zero would pass for the answer. So do a
    one-class machine's small weights, with which f shrinks."""
    if settings.formulation == "one_class":
        return settings.tol * min(1.0, float(costs.mean()))
    if not settings.regresses:
        return settings.tol
    return settings.tol * (min(1.0, float(np.ptp(y)) / 2) or 1.0)


def _finer_tolerance(settings: SvmSettings, found: Assessment) -> float:
    """The violation that this solution shows to be needed."""
    tol, needed = settings.tol, found.violation
    if found.relative_gap > WIDEST_GAP * tol:
        needed *= 0.3 * WIDEST_GAP * tol / found.relative_gap
    if formulations.is_normalised(settings):
        # Under a hard margin the two groups' violations add up.
        unit = found.spread / 2 if settings.has_hard_margin else min(1.0, found.spread)
        needed = needed if needed <= tol * unit else 0.9 * tol * unit
    return max(needed, 1e-3 * found.violation)


def _start_near(problem: DualProblem, guess: Floats, normalised: bool) -> Floats:
    if normalised:
        guess = guess * (np.abs(problem.start).sum() / np.abs(guess).sum())
    return restore_sums(formulations.variables_of(problem, guess, normalised), problem)


def listed(rows: Indices) -> str:
    more = f" and {len(rows) - _NAMED_ROWS} more" if len(rows) > _NAMED_ROWS else ""
    return f"{rows[:_NAMED_ROWS].tolist()}{more}"


def not_separable(part: Subproblem, beta: Floats) -> NotSeparableError:
    beta = np.where(np.abs(beta) > 1e-12, beta, 0.0)
    return NotSeparableError(
        f"No hard margin exists for {part.name}: the convex hull of rows "
        f"{listed(part.members[beta > 0])} overlaps that of rows {listed(part.members[beta < 0])}, "
        "to within rounding error. Use a finite C, or a richer kernel.",
        np.sort(part.members[beta != 0]).tolist(),
    )
