"""The certificate of one kernel sub-problem, at the end of a fit or from a model's coefficients."""

import math
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import Status, SvmCertificate, relative_gap
from zerogap.svm import formulations
from zerogap.svm.dual import DualProblem
from zerogap.svm.optimality import Assessment, assess
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblem

# What rounding may add to a bound or a sum, relative to the coefficients' own size.
_ROUNDING = 1e-9
_NO_MARGIN = 1e-3  # A level of the ν-margin so low that it explains a failure.
_OVERLAP = "the classes overlap too much to leave a margin at this nu; raise nu"


class Judge(NamedTuple):
    settings: SvmSettings
    convex: bool

    def certify(
        self, name: str, found: Assessment, failure: Status = "stalled", reason: str = ""
    ) -> SvmCertificate:
        violation, tol = found.violation, self.settings.tol
        if self.settings.formulation == "nu_svc":
            # Scaling a narrow margin up to 1 magnifies the violation with it.
            violation /= min(1.0, found.spread) if found.spread > 0 else 1.0
            is_too_narrow = failure == "stalled" and violation > tol and found.spread < _NO_MARGIN
            is_closed = found.spread <= 0 and (failure == "stalled" or violation <= tol)
            if not reason and (is_too_narrow or is_closed):
                reason = _OVERLAP
        return SvmCertificate(
            status="optimal" if violation <= tol and not reason else failure,
            reason=reason,
            tol=tol,
            primal=found.dual + found.gap,
            dual=found.dual,
            gap=relative_gap(found.dual + found.gap, found.dual),
            kkt_violation=violation,
            convex=self.convex,
            name=name,
        )

    def examine(
        self, part: Subproblem, coefficients: Floats, products: Floats, intercept: float
    ) -> tuple[Assessment, str]:
        """Assess the function Σ coefficient·K + intercept, and say why if it is infeasible."""
        problem, scale = self._problem_of(part, coefficients)
        wanted = coefficients * scale
        beta = formulations.variables_of(problem, wanted)
        gradient = products[problem.rows] * scale + problem.linear
        # A ν-classifier's scale states the level of its margin, and is held to it.
        level = scale if self.settings.formulation == "nu_svc" else math.nan
        found = assess(problem, beta, gradient, intercept * scale, level)
        if self.settings.has_hard_margin:
            # Only once w is scaled until every row clears the margin is the primal feasible.
            least = float((part.y * (products + found.intercept)).min())
            primal = found.squared_norm / 2 / least / least if least > 0 else math.inf
            found = found._replace(gap=max(primal - found.dual, 0.0))
        return found, _infeasibility(problem, beta, wanted)

    def _problem_of(self, part: Subproblem, coefficients: Floats) -> tuple[DualProblem, float]:
        """The problem that these coefficients claim to solve, and their factor to its units."""
        mass = float(np.abs(coefficients).sum())
        if self.settings.has_hard_margin:
            return formulations.soft_margin(part.y, np.full(len(part.y), 2 * mass + 1)), 1.0
        if self.settings.has_hard_tube:
            # A bound that no multiplier reaches is as good as none.
            bounds = np.full(len(part.y), 2 * np.abs(coefficients).max() or 1.0)
            return formulations.tube(part.y, bounds, self.settings.hard_tube_width), 1.0
        problem = formulations.build(self.settings, part.y, part.costs)
        due = float(np.abs(problem.start).sum())
        if self.settings.formulation == "nu_svc" and mass > 0:
            return problem, due / mass
        if self.settings.formulation == "nu_svr" and mass < due * (1 - _ROUNDING):
            # Σ|β| ≤ ν·C·n holds with room to spare, which is optimal only for a tube of no width.
            return formulations.tube(part.y, self.settings.C * part.costs, 0.0), 1.0
        return problem, 1.0


def _infeasibility(problem: DualProblem, beta: Floats, wanted: Floats) -> str:
    reached = formulations.coefficients_of(beta, len(wanted))
    if not np.allclose(reached, wanted, rtol=_ROUNDING, atol=0):
        return "a dual coefficient lies outside its bounds"
    allowed = _ROUNDING * np.abs(beta).sum()
    if any(
        abs(beta[group].sum() - problem.start[group].sum()) > allowed for group in problem.groups
    ):
        return "the dual coefficients do not have the sum that they must"
    return ""
