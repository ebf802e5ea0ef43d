"""The kernel formulations: each builds the one dual problem, and reads its solution back.

The duals are LIBSVM's (Chang and Lin, 2011, "LIBSVM: a library for support vector machines"). `y`
is ±1 for classifiers, with the positive rows first. `costs` are the rows' weights; a cost of zero
holds a row out.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.certificate import Status, SvmCertificate, relative_gap
from zerogap.errors import InputError
from zerogap.svm.dual_qp import Assessment, DualProblem, DualSolution, assess, restore_sums
from zerogap.svm.settings import SvmSettings

# What rounding may add to a bound or a sum, relative to the coefficients' own size.
_ROUNDING = 1e-9
NU_ROUNDING = 1 + 1e-12  # By this factor ν may exceed its largest value, as a user computed it.
_NO_MARGIN = 1e-3  # A ρ so low that it explains why a ν-classifier has failed.
_OVERLAP = "the classes overlap too much to leave a margin at this nu; raise nu"


class Formulation(ABC):
    """What sets one formulation apart. The defaults are those of C-SVC."""

    # The dual fixes Σ|β| and leaves the margin's level ρ free, to be scaled to 1 afterwards.
    is_normalised = False
    # The model keeps less than the dual that was solved, and is certified on what it keeps.
    is_certified_as_stored = False
    # Going beyond `tol` may take this many times the first solve's steps. None is no limit.
    refinement_effort: int | None = 3

    def __init__(self, settings: SvmSettings) -> None:
        self.settings = settings

    @abstractmethod
    def build(self, y: Floats, costs: Floats) -> DualProblem: ...

    def tolerance(self, y: Floats, costs: Floats) -> float:
        """The KKT violation at which a first solve stops."""
        return self.settings.tol

    def violation_unit(self, rho: float) -> float:
        """The violation that becomes 1 once a normalised solution is scaled."""
        return 1.0

    def error_gain(self, scale: float) -> float:
        """The violation that a unit of error in the scaled f makes."""
        return 1.0

    def finish(
        self, problem: DualProblem, y: Floats, costs: Floats, last: DualSolution, found: Assessment
    ) -> tuple[Floats, Assessment]:
        """The rows' coefficients and the intercept to keep, where the optimum leaves a choice."""
        return coefficients_of(last.beta, len(y)), found

    def required_costs(self, totals: Floats) -> Floats | float:
        """What a subset of each class must cost to be feasible, given the classes' total costs."""
        return 0.0

    def assess_model(
        self,
        y: Floats,
        costs: Floats,
        coefficients: Floats,
        products: Floats,
        intercept: float,
        only: Array | None = None,
    ) -> tuple[Assessment, str]:
        """Assess the function Σ coefficient·K + intercept, and say why if it is infeasible.

        Given a mask, `only` those rows are assessed; feasibility is always that of them all.
        """
        problem, scale, rho = self._claimed_problem(y, costs, coefficients)
        wanted = coefficients * scale
        beta = variables_of(problem, wanted)
        gradient = products[problem.rows] * scale + problem.linear
        reason = _infeasibility(problem, beta, wanted)
        if only is not None:
            kept = only[problem.rows].nonzero()[0]
            problem, beta, gradient = problem.restricted(kept), beta[kept], gradient[kept]
        return assess(problem, beta, gradient, intercept * scale, rho), reason

    def _claimed_problem(
        self, y: Floats, costs: Floats, coefficients: Floats
    ) -> tuple[DualProblem, float, float]:
        """The problem that the coefficients claim to solve, their factor to its units, and ρ."""
        return self.build(y, costs), 1.0, math.nan

    def certify(
        self, name: str, found: Assessment, convex: bool, failure: Status = "stalled", why: str = ""
    ) -> SvmCertificate:
        """`failure` is the status unless the tolerance holds; `why` is a known fault."""
        violation, fault = self._verdict(found, failure)
        reason, tol = why or fault, self.settings.tol
        return SvmCertificate(
            status="optimal" if violation <= tol and not reason else failure,
            reason=reason,
            tol=tol,
            primal=found.dual + found.gap,
            dual=found.dual,
            gap=relative_gap(found.dual + found.gap, found.dual),
            kkt_violation=violation,
            convex=convex,
            name=name,
        )

    def _verdict(self, found: Assessment, failure: Status) -> tuple[float, str]:
        """The violation of the model as scaled, and any fault that it shows."""
        return found.violation, ""


class CSvc(Formulation):
    def build(self, y: Floats, costs: Floats) -> DualProblem:
        return soft_margin(y, self.settings.C * costs)


class HardMarginSvc(Formulation):
    """The nearest points of the two classes' convex hulls."""

    is_normalised = is_certified_as_stored = True
    refinement_effort = None

    def build(self, y: Floats, costs: Floats) -> DualProblem:
        return two_hulls(y, np.where(costs > 0, 2.0, 0.0), 1.0)  # No β reaches this bound.

    def violation_unit(self, rho: float) -> float:
        return rho / 2  # The two groups' violations add up.

    def assess_model(
        self,
        y: Floats,
        costs: Floats,
        coefficients: Floats,
        products: Floats,
        intercept: float,
        only: Array | None = None,
    ) -> tuple[Assessment, str]:
        found, reason = super().assess_model(y, costs, coefficients, products, intercept, only)
        # Only once w is scaled until every row clears the margin is the primal feasible.
        margins = y * (products + found.intercept)
        least = float((margins if only is None else margins[only]).min())
        primal = found.squared_norm / 2 / least / least if least > 0 else math.inf
        return found._replace(gap=max(primal - found.dual, 0.0)), reason

    def _claimed_problem(
        self, y: Floats, costs: Floats, coefficients: Floats
    ) -> tuple[DualProblem, float, float]:
        unreached = 2 * float(np.abs(coefficients).sum()) + 1
        return soft_margin(y, np.full(len(y), unreached)), 1.0, math.nan


class NuSvc(Formulation):
    is_normalised = True
    refinement_effort = 30

    def build(self, y: Floats, costs: Floats) -> DualProblem:
        lighter = min(costs[y > 0].sum(), costs[y < 0].sum())  # No greater total is feasible.
        return two_hulls(y, costs, min(self.settings.nu * costs.sum() / 2, lighter))

    def violation_unit(self, rho: float) -> float:
        return min(1.0, rho)

    def error_gain(self, scale: float) -> float:
        return max(1.0, 1 / scale)

    def finish(
        self, problem: DualProblem, y: Floats, costs: Floats, last: DualSolution, found: Assessment
    ) -> tuple[Floats, Assessment]:
        """At its largest ν a pair has a ray of optimal intercepts, along which the heavier class
        gains ground, as it does when C shrinks. A ν beyond the largest moves along that ray."""
        excess = float((y * costs).sum() / costs.sum())
        growth = found.rho * (self.settings.nu / max(1 - abs(excess), 1e-15) - 1)
        if growth <= 0 or found.rho <= 0:
            return last.beta, found
        # The ray needs all of the lighter class at its bounds; rounding may have left a row short.
        beta = np.where(y * excess < 0, y * costs, last.beta)
        intercept = found.intercept + math.copysign(growth, excess)
        return beta, assess(problem, beta, last.gradient, intercept, found.rho + growth)

    def required_costs(self, totals: Floats) -> Floats:
        nu, largest = self.settings.nu, largest_nu(totals)
        if nu > largest * NU_ROUNDING:
            raise InputError(
                f"The specified nu is infeasible: a class is too rare for nu={nu:g}. "
                f"Choose a nu of at most {largest:.4g}."
            )
        return nu * (totals + float(totals.max())) / 2

    def _claimed_problem(
        self, y: Floats, costs: Floats, coefficients: Floats
    ) -> tuple[DualProblem, float, float]:
        problem, total = self.build(y, costs), float(np.abs(coefficients).sum())
        scale = float(np.abs(problem.start).sum()) / total if total > 0 else 1.0
        return problem, scale, scale  # The scale states the margin's level, and is held to it.

    def _verdict(self, found: Assessment, failure: Status) -> tuple[float, str]:
        violation, tol = found.violation, self.settings.tol
        if found.rho <= 0:
            return violation, _OVERLAP if failure == "stalled" or violation <= tol else ""
        violation /= self.violation_unit(found.rho)
        is_too_narrow = failure == "stalled" and violation > tol and found.rho < _NO_MARGIN
        return violation, _OVERLAP if is_too_narrow else ""


class EpsilonSvr(Formulation):
    def build(self, y: Floats, costs: Floats) -> DualProblem:
        return tube(y, self.settings.C * costs, self.settings.epsilon)

    def tolerance(self, y: Floats, costs: Floats) -> float:
        """Small targets need a tolerance to match, or zero would pass for the answer."""
        return self.settings.tol * (min(1.0, float(np.ptp(y)) / 2) or 1.0)


class HardTubeSvr(EpsilonSvr):
    """Regression with C = ∞. `hard_margin` solves it through finite values of C."""

    is_certified_as_stored = True

    def _claimed_problem(
        self, y: Floats, costs: Floats, coefficients: Floats
    ) -> tuple[DualProblem, float, float]:
        unreached = np.full(len(y), 2 * np.abs(coefficients).max() or 1.0)
        return tube(y, unreached, self.settings.hard_tube_width), 1.0, math.nan


class NuSvr(EpsilonSvr):
    is_certified_as_stored = True

    def build(self, y: Floats, costs: Floats) -> DualProblem:
        bounds = self.settings.C * costs
        alpha = _first_feasible(bounds, self.settings.nu * bounds.sum() / 2)
        # With α = α*, the start costs no kernel values.
        return tube(y, bounds, 0.0)._replace(split=len(y), start=np.concatenate([alpha, -alpha]))

    def required_costs(self, totals: Floats) -> Floats:
        return self.settings.nu * totals

    def _claimed_problem(
        self, y: Floats, costs: Floats, coefficients: Floats
    ) -> tuple[DualProblem, float, float]:
        problem = self.build(y, costs)
        if np.abs(coefficients).sum() < np.abs(problem.start).sum() * (1 - _ROUNDING):
            # Σ|β| ≤ ν·C·n holds with room to spare, which is optimal only for a tube of no width.
            problem = tube(y, self.settings.C * costs, 0.0)
        return problem, 1.0, math.nan


class OneClass(Formulation):
    def build(self, y: Floats, costs: Floats) -> DualProblem:
        size, zeros = len(costs), np.zeros(len(costs))
        start = _first_feasible(costs, self.settings.nu * costs.sum())
        return DualProblem(np.arange(size), zeros, zeros, costs, size, start)

    def tolerance(self, y: Floats, costs: Floats) -> float:
        """f shrinks with the weights, so the tolerance must too."""
        return self.settings.tol * min(1.0, float(costs.mean()))

    def finish(
        self, problem: DualProblem, y: Floats, costs: Floats, last: DualSolution, found: Assessment
    ) -> tuple[Floats, Assessment]:
        """Of the intercepts within the tolerance, one that counts the boundary's rows as inside.

        Otherwise rounding would decide their labels, and more than the share ν could be outliers.
        """
        highest = -last.gradient[last.beta < problem.upper].min(initial=math.inf)
        spare = max(self.settings.tol - found.violation, 0) / 2
        intercept = max(found.intercept, highest + min(1e-11 * max(abs(found.intercept), 1), spare))
        return last.beta, assess(problem, last.beta, last.gradient, intercept)

    def required_costs(self, totals: Floats) -> Floats:
        return self.settings.nu * totals


_FORMULATIONS: dict[str, type[Formulation]] = {
    "svc": CSvc,
    "nu_svc": NuSvc,
    "svr": EpsilonSvr,
    "nu_svr": NuSvr,
    "one_class": OneClass,
}


def formulation_of(settings: SvmSettings) -> Formulation:
    if settings.is_hard:
        return HardMarginSvc(settings) if settings.classifies else HardTubeSvr(settings)
    return _FORMULATIONS[settings.formulation](settings)


def largest_nu(totals: Floats) -> float:
    """The largest ν that is feasible for every pair of classes with these total costs."""
    return float(2 * totals.min() / (totals.min() + totals.max()))


def soft_margin(y: Floats, bounds: Floats) -> DualProblem:
    signed, size = y * bounds, len(y)
    lower, upper = np.minimum(signed, 0), np.maximum(signed, 0)
    return DualProblem(np.arange(size), -y, lower, upper, size, np.zeros(size))


def two_hulls(y: Floats, bounds: Floats, total: float) -> DualProblem:
    """The distance of the classes' reduced convex hulls, in which each class's α sum to `total`."""
    split = int(np.count_nonzero(y > 0))
    sides = _first_feasible(bounds[:split], total), -_first_feasible(bounds[split:], total)
    start = np.concatenate(sides)
    return soft_margin(y, bounds)._replace(linear=np.zeros(len(y)), split=split, start=start)


def tube(y: Floats, bounds: Floats, epsilon: float) -> DualProblem:
    """The ε-insensitive loss, with β = (α, -α*)."""
    rows, zeros = np.arange(len(y)), np.zeros(len(y))
    return DualProblem(
        rows=np.concatenate([rows, rows]),
        linear=np.concatenate([epsilon - y, -epsilon - y]),
        lower=np.concatenate([zeros, -bounds]),
        upper=np.concatenate([bounds, zeros]),
        split=2 * len(y),
        start=np.zeros(2 * len(y)),
    )


def _first_feasible(bounds: Floats, total: float) -> Floats:
    """LIBSVM's start: the first variables at their bounds, until they sum to `total`."""
    sums, rounding = np.cumsum(bounds), 1e-14 * total
    alpha = np.where(sums <= total + rounding, bounds, total - (sums - bounds))
    return np.where(alpha > rounding, alpha, 0.0)


def coefficients_of(beta: Floats, n_rows: int) -> Floats:
    """β summed by row."""
    return beta if len(beta) == n_rows else beta[:n_rows] + beta[n_rows:]


def variables_of(problem: DualProblem, coefficients: Floats, rescaled: bool = True) -> Floats:
    """The β within the box that is nearest to giving each row this coefficient."""
    beta = np.minimum(np.maximum(coefficients[problem.rows], problem.lower), problem.upper)
    if rescaled:  # Rounding may have made it miss a bound.
        for bound in problem.lower, problem.upper:
            np.copyto(beta, bound, where=np.abs(beta - bound) <= 1e-12 * np.abs(bound))
    return beta


def made_feasible(problem: DualProblem, beta: Floats) -> Floats:
    """β as a model will hold it: a row's α and α* cancel where they can, and the sums are exact.

    A solver's sums drift by the rounding of the largest β on its way, which may dwarf the last.
    """
    n_rows = problem.rows[-1] + 1
    if problem.split == len(beta) == 2 * n_rows:
        beta = variables_of(problem, coefficients_of(beta, n_rows), rescaled=False)
    return restore_sums(beta, problem)


def _infeasibility(problem: DualProblem, beta: Floats, wanted: Floats) -> str:
    if not np.allclose(coefficients_of(beta, len(wanted)), wanted, rtol=_ROUNDING, atol=0):
        return "a dual coefficient lies outside its bounds"
    allowed = _ROUNDING * np.abs(beta).sum()
    for group in problem.groups:
        if abs(beta[group].sum() - problem.start[group].sum()) > allowed:
            return "the dual coefficients do not have the sum that they must"
    return ""
