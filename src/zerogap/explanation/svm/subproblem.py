"""One sub-problem of a fitted SVM, row by row: its decision values, multipliers and KKT cases.

In every formulation a row's signed slack says how far it lies on the wrong side of its constraint:
1 - y·f, |y - f| - ε, or -f. Its α is zero if that is negative, and at its bound if it is positive.
Signs are those of `decision_form()`.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.explanation.document import snap_to_zero
from zerogap.explanation.subject import Subject
from zerogap.model import KernelExpansion
from zerogap.svm.certify import has_other_classes
from zerogap.svm.dual_qp import Assessment
from zerogap.svm.formulations import formulation_of
from zerogap.svm.models import SvmModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblems, Training, prepare

AT_ZERO, FREE, AT_BOUND = range(3)  # The KKT cases: α = 0, 0 < α < C and α = C.
_NEARLY = 1 - 1e-9  # Rescaling a model's multipliers can take one this far off its bound.
_OF_EACH_CASE = 6  # Rows that join a sample, which might have none of a rare KKT case.


@dataclass(frozen=True, eq=False)
class Solution:
    """Arrays have an entry for each of `members`, which is NaN if it needs an f not evaluated."""

    subject: Subject
    output: int  # Which of the model's sub-problems this is.
    members: Indices
    y: Floats  # ±1, regression targets, or zeros.
    weights: Floats  # Each row's own times its class's.
    costs: Floats  # What the primal charges for a unit of slack.
    beta: Floats  # yα, or the difference of a regression row's two α's.
    rho: float = 1.0  # NuSVC's f is its problem's divided by this, and so are `costs` and `beta`.
    decisions: Floats = field(default_factory=lambda: np.empty(0))  # `solution_of` adds them.

    @property
    def settings(self) -> SvmSettings:
        model: SvmModel = self.subject.model
        return model.settings

    @property
    def w(self) -> Floats | None:
        """None under a nonlinear kernel."""
        coef = self.subject.form.coef
        return None if coef is None else coef[self.output]

    @property
    def b(self) -> float:
        return float(self.subject.form.intercept[self.output])

    @property
    def sides(self) -> tuple[str, str]:
        return self.subject.sides(self.output)

    def f(self, X: Matrix) -> Floats:
        model: SvmModel = self.subject.model
        return model.from_decisions(X, lambda batch: model.sign * batch[:, self.output])

    @cached_property
    def evaluated(self) -> Indices:
        """The positions at which f was evaluated."""
        return np.flatnonzero(~np.isnan(self.decisions))

    @property
    def is_sampled(self) -> bool:
        return len(self.evaluated) < len(self.members)

    @property
    def statistic_name(self) -> str:
        if self.settings.classifies:
            return "y·f(x)"
        return "y − f(x)" if self.settings.regresses else "f(x)"

    @cached_property
    def statistic(self) -> Floats:
        """What the constraints bound: the functional margin, the residual, or f itself."""
        if self.settings.classifies:
            return self.y * self.decisions
        return self.snapped(self.y - self.decisions) if self.settings.regresses else self.decisions

    @cached_property
    def signed_slack(self) -> Floats:
        if self.settings.regresses:
            return self.snapped(np.abs(self.statistic) - self.epsilon)
        return self.snapped(1 - self.statistic if self.settings.classifies else -self.statistic)

    @cached_property
    def slack(self) -> Floats:
        return self.signed_slack.clip(0)

    @cached_property
    def cases(self) -> Indices:
        alpha = np.abs(self.beta)
        cases = np.where(alpha == 0, AT_ZERO, FREE)
        if not self.settings.is_squared:  # A squared loss puts no bound on α.
            cases[(alpha > 0) & (alpha >= _NEARLY * self.costs)] = AT_BOUND
        return cases

    def in_case(self, case: int) -> Indices:
        """Those of the rows evaluated."""
        return np.flatnonzero((self.cases == case) & ~np.isnan(self.decisions))

    @cached_property
    def squared_norm(self) -> float:
        """‖w‖², which under a kernel is βᵀKβ."""
        if (w := self.w) is not None:
            return float(w @ w)
        if self.is_sampled:
            return float(4 / self.subject.model.margins[self.output] ** 2)
        return float(self.beta @ (self.decisions - self.b))

    @property
    def margin(self) -> float:
        return 2 / math.sqrt(self.squared_norm) if self.squared_norm > 0 else math.inf

    @property
    def total_weight(self) -> float:
        """The n of the formulations that have a ν."""
        return float(self.weights.sum())

    @property
    def nu(self) -> float:
        """The setting, unless one class of this pair is too rare for it."""
        if self.settings.formulation != "nu_svc":
            return self.settings.nu
        return float(self.rho * np.abs(self.beta).sum() / self.total_weight)

    @cached_property
    def epsilon(self) -> float:
        """The tube's half-width. NuSVR's is the multiplier of its constraint on Σ|β|."""
        if self.settings.formulation == "nu_svr":
            return max(0.0, -self._assess()[0].rho)
        return self.settings.epsilon if self.settings.regresses else 0.0

    def kkt_violation(self) -> float:
        """A kernel model's, over the rows evaluated, as its certificate measures it."""
        assessment, infeasibility = self._assess()
        if infeasibility:
            return math.inf
        # Convexity has no bearing on the KKT conditions.
        return formulation_of(self.settings).certify("", assessment, convex=True).kkt_violation

    def _assess(self) -> tuple[Assessment, str]:
        order = np.arange(len(self.y))
        if self.settings.classifies:  # The dual problem has the positive rows first.
            order = np.argsort(-self.y, kind="stable")
        products = self.decisions[order] - self.b
        function = self.beta[order], np.nan_to_num(products), self.b
        return formulation_of(self.settings).assess_model(
            self.y[order], self.weights[order], *function, only=~np.isnan(products)
        )

    def f_at_free(self, rows: Indices) -> Floats:
        """What the KKT conditions say that f is at these free support vectors."""
        beta = self.beta[rows]
        slack = beta / (2 * self.costs[rows]) if self.settings.is_squared else 0.0
        return self.y[rows] - np.sign(beta) * self.epsilon - slack

    def snapped(self, values: Floats | float) -> Floats:
        """Values in the units of f, with rounding errors as zeros."""
        return snap_to_zero(values, 10 * np.nanmax(np.abs(self.decisions)))


def training_of(subject: Subject) -> Training | None:
    """The data as the solver saw it, or None if its classes are not the model's."""
    model = subject.model
    training = prepare(model.checked(subject.X), subject.y, subject.weights, model.settings)
    return None if has_other_classes(model, training.classes) else training


def has_own_rows(subject: Subject) -> bool:
    """Whether the model's multipliers belong to these rows."""
    if isinstance(subject.form, KernelExpansion):
        return subject.has_support_vectors
    return all(each.rows.max(initial=0) < len(subject.rows) for each in subject.model.witnesses)


def solution_of(
    subject: Subject, output: int, sample: Indices | None = None, known: Floats | None = None
) -> Solution:
    """f is evaluated at the rows of `sample`, or at all, unless it is `known` at each of them."""
    if (training := training_of(subject)) is None:
        raise InputError("The classes in this data are not the model's.")
    if isinstance(subject.form, KernelExpansion):
        solution = _kernel_solution(subject, subject.form, output, training)
    else:
        solution = _linear_solution(subject, output, training)
    decisions = _evaluate(solution, sample) if known is None else known[solution.members]
    return replace(solution, decisions=snap_to_zero(decisions, np.nanmax(np.abs(decisions))))


def _evaluate(solution: Solution, sample: Indices | None) -> Floats:
    X, members = solution.subject.X, solution.members
    if sample is None:
        return solution.f(X if len(members) == X.shape[0] else X[members])
    chosen, decisions = np.isin(members, sample), np.full(len(members), np.nan)
    signed_cases = np.copysign(solution.cases, solution.beta)
    for case in np.unique(signed_cases):
        chosen[np.flatnonzero(signed_cases == case)[:_OF_EACH_CASE]] = True
    decisions[chosen] = solution.f(X[members[chosen]])
    return decisions


def _kernel_solution(
    subject: Subject, form: KernelExpansion, output: int, training: Training
) -> Solution:
    settings = subject.model.settings
    part, by_row = Subproblems(training, settings)[output], np.zeros(len(training.y))
    if subject.has_support_vectors:
        by_row[form.support] = form.coefficients_of(output)
    rho = 1.0
    if settings.formulation == "nu_svc" and by_row[part.members].any():
        start = formulation_of(settings).build(part.y, part.costs).start
        rho = float(np.abs(start).sum() / np.abs(by_row[part.members]).sum())
    C = settings.C if "C" in subject.spec.parameters else 1 / rho
    order = part.members.argsort()
    members, y, weights = part.members[order], subject.model.sign * part.y[order], part.costs[order]
    return Solution(subject, output, members, y, weights, C * weights, by_row[members], rho)


def _linear_solution(subject: Subject, output: int, training: Training) -> Solution:
    from zerogap.svm.linear.certify import row_by_row

    members = np.flatnonzero(training.weights)
    y, costs, beta = (values[members] for values in row_by_row(subject.model, training, output))
    return Solution(subject, output, members, y, training.costs[members], costs, beta)
