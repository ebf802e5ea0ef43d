"""One sub-problem of a fitted model, row by row: its decisions, multipliers and KKT cases.

In every formulation, a row's *excess* is how far it lies on the wrong side of its plane: 1 - y·f,
|y - f| - ε, or -f. Its α is zero if that is negative, and at its bound if that is positive.

What a report rests on: a certificate, and the rows at which the model is evaluated.

Recomputing a kernel model's certificate takes a kernel value for each row and support vector. Where
that is too much, the fit's own certificate stands in, provided that a sample of the rows agrees.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.explanation.document import label, tidy
from zerogap.explanation.subject import Subject
from zerogap.svm import formulations
from zerogap.svm.certify import has_other_classes, support_is_in, verify, verify_expansion
from zerogap.svm.models import KernelModel, SvmModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblem, Subproblems, Training, prepare

IDLE, FREE, BOUND = range(3)  # The KKT cases: α = 0, 0 < α < C and α = C.
_AT_BOUND = 1 - 1e-9
_OF_EACH_CASE = 6  # Rows that join a sample, which might have none of a rare KKT case.


@dataclass(frozen=True, eq=False)
class Function:
    """A sub-problem's f, with the sign that scikit-learn's attributes give it."""

    model: SvmModel
    number: int

    @property
    def sign(self) -> float:
        """A kernel model of two classes stores its f for the first; users see it for the second."""
        is_pair = isinstance(self.model, KernelModel) and len(self.model.n_support) == 2
        return -1.0 if is_pair and self.model.classes is not None else 1.0

    @property
    def intercept(self) -> float:
        return self.sign * float(self.model.intercept[self.number])

    @property
    def plane(self) -> Floats | None:
        planes = getattr(self.model, "planes", None)
        return None if planes is None else self.sign * planes[self.number]

    @property
    def sides(self) -> tuple[str, str]:
        """What a positive f says, and what a negative one does."""
        classes = self.model.classes
        if classes is None:
            return "inlier", "outlier"
        if len(classes) == 2:
            return label(classes[1]), label(classes[0])
        if isinstance(self.model, KernelModel):
            earlier, later = self.model.pairs[self.number]
            return label(classes[earlier]), label(classes[later])
        return label(classes[self.number]), "the rest"

    @property
    def name(self) -> str:
        return " against ".join(self.sides)

    def __call__(self, X: Matrix) -> Floats:
        return self.model.from_decisions(X, lambda batch: self.sign * batch[:, self.number])


@dataclass(frozen=True, eq=False)
class Machine:
    """Arrays have an entry for each of `members`. All that follows from f is NaN outside `seen`."""

    subject: Subject
    f: Function
    members: Indices
    y: Floats  # ±1, regression targets, or zeros.
    costs: Floats  # What the primal charges for a unit of slack.
    beta: Floats  # yα, or the difference of a regression row's two α's.
    epsilon: float  # The tube's half-width, given or found.
    rho: float = 1.0  # NuSVC's f is its problem's divided by this, and so are `costs` and `beta`.
    decisions: Floats = field(default_factory=lambda: np.empty(0))  # `machine_of` adds them.

    @property
    def settings(self) -> SvmSettings:
        return self.f.model.settings

    @cached_property
    def seen(self) -> Indices:
        """The positions at which f was evaluated."""
        return np.flatnonzero(~np.isnan(self.decisions))

    @property
    def is_sampled(self) -> bool:
        return len(self.seen) < len(self.members)

    @property
    def shape(self) -> str:
        return (
            "margin"
            if self.settings.classifies
            else "tube"
            if self.settings.regresses
            else "region"
        )

    @property
    def level_name(self) -> str:
        return {"margin": "y·f(x)", "tube": "y − f(x)", "region": "f(x)"}[self.shape]

    @cached_property
    def levels(self) -> Floats:
        if self.settings.classifies:
            return self.y * self.decisions
        return self.tidied(self.y - self.decisions) if self.settings.regresses else self.decisions

    @cached_property
    def excess(self) -> Floats:
        if self.settings.regresses:
            return self.tidied(np.abs(self.levels) - self.epsilon)
        return self.tidied(self.settings.classifies - self.levels)

    @cached_property
    def slack(self) -> Floats:
        return self.excess.clip(0)

    @property
    def violation(self) -> float:
        """How far the worst of the rows seen lies from where its KKT case puts it."""
        if (np.abs(self.beta) * _AT_BOUND > self.costs).any():
            return math.inf
        # A support vector is measured from the plane that its multiplier pushes on.
        off = np.sign(self.beta) * (self.due(slice(None)) - self.decisions)
        misses = np.choose(self.cases, [self.excess, np.abs(off), -off])
        return float(misses[self.seen].max())

    def in_case(self, case: int) -> Indices:
        """Those of the rows seen."""
        return np.flatnonzero((self.cases == case) & ~np.isnan(self.decisions))

    @cached_property
    def cases(self) -> Indices:
        alpha = np.abs(self.beta)
        at_bound = (alpha >= _AT_BOUND * self.costs) & (not self.settings.is_squared)
        return np.where(alpha == 0, IDLE, np.where(at_bound, BOUND, FREE))

    @cached_property
    def squared_norm(self) -> float:
        """‖w‖², which under a kernel is βᵀKβ."""
        plane = self.f.plane
        if plane is not None:
            return float(plane @ plane)
        if self.is_sampled:
            return float(4 / self.subject.model.margins[self.f.number] ** 2)
        return float(self.beta @ (self.decisions - self.f.intercept))

    @property
    def margin(self) -> float:
        return 2 / math.sqrt(self.squared_norm) if self.squared_norm > 0 else math.inf

    @property
    def total_weight(self) -> float:
        """The n of the formulations that have a ν."""
        price = self.settings.C if self.settings.formulation == "nu_svr" else 1 / self.rho
        return float(self.costs.sum() / price)

    @property
    def nu(self) -> float:
        """The setting, unless one class of this pair is too rare for it."""
        if self.settings.formulation != "nu_svc":
            return self.settings.nu
        return float(self.rho * np.abs(self.beta).sum() / self.total_weight)

    def due(self, rows: Indices | slice) -> Floats:
        """What f must be at these free support vectors."""
        beta = self.beta[rows]
        softening = beta / (2 * self.costs[rows]) if self.settings.is_squared else 0.0
        return self.y[rows] - np.sign(beta) * self.epsilon - softening

    def tidied(self, values: Any) -> Floats:
        """Values in the units of f, without rounding's dust."""
        return tidy(values, 10 * np.nanmax(np.abs(self.decisions)))  # type: ignore[no-any-return]


def training_of(subject: Subject) -> Training | None:
    """The data as the solver saw it, or None if its classes are not the model's."""
    model = subject.model
    training = prepare(model.checked(subject.X), subject.y, subject.weights, model.settings)
    return None if has_other_classes(model, training.classes) else training


def knows_its_rows(subject: Subject) -> bool:
    """Whether the model's multipliers belong to these rows."""
    model = subject.model
    if isinstance(model, KernelModel):
        return len(model.support) == model.dual_coef.shape[1] and support_is_in(model, subject.X)
    return all(witness.rows.max(initial=0) < len(subject.rows) for witness in model.witnesses)


def machine_of(
    subject: Subject, number: int, sample: Indices | None = None, known: Floats | None = None
) -> Machine:
    """f is evaluated at the rows of `sample`, or at all, unless it is `known` at each of them."""
    training, f = training_of(subject), Function(subject.model, number)
    if training is None:
        raise InputError("The classes in this data are not the model's.")
    build = _kernel_machine if isinstance(subject.model, KernelModel) else _linear_machine
    machine = build(subject, f, training)
    decisions = _evaluated(machine, sample) if known is None else known[machine.members]
    machine = replace(machine, decisions=tidy(decisions, np.nanmax(np.abs(decisions))))
    if machine.settings.formulation == "nu_svr":
        return replace(machine, epsilon=_found_epsilon(machine))
    return machine


def _evaluated(machine: Machine, sample: Indices | None) -> Floats:
    X, members = machine.subject.X, machine.members
    if sample is None:
        return machine.f(X if len(members) == X.shape[0] else X[members])
    chosen, decisions = np.isin(members, sample), np.full(len(members), np.nan)
    for case in IDLE, FREE, BOUND:
        chosen[np.flatnonzero(machine.cases == case)[:_OF_EACH_CASE]] = True
    decisions[chosen] = machine.f(X[members[chosen]])
    return decisions


def _found_epsilon(machine: Machine) -> float:
    """NuSVR's tube has its edges at the free support vectors, or else between the other cases."""
    idle, free, bound = (np.abs(machine.levels[machine.in_case(case)]) for case in range(3))
    if np.abs(machine.beta).sum() < _AT_BOUND * machine.nu * machine.costs.sum():
        return 0.0  # With some of Σ|β| to spare, only a tube of no width is optimal.
    if len(free):
        return float(free.mean())
    return float(np.mean([idle.max(initial=0), *np.sort(bound)[:1]]))


def _kernel_machine(subject: Subject, f: Function, training: Training) -> Machine:
    model, settings = subject.model, subject.model.settings
    part = Subproblems(training, settings)[f.number]
    by_row = np.zeros(len(training.y))
    if knows_its_rows(subject):
        by_row[model.support] = f.sign * model.coefficients_of(f.number)
    beta, rho = by_row[part.members], 1.0
    if settings.formulation == "nu_svc" and beta.any():
        start = formulations.build(settings, part.y, part.costs).start
        rho = float(np.abs(start).sum() / np.abs(beta).sum())
    price = 1 / rho if settings.formulation in ("nu_svc", "one_class") else settings.C
    order, epsilon = part.members.argsort(), settings.epsilon * settings.regresses
    y, costs, beta = (values[order] for values in (f.sign * part.y, price * part.costs, beta))
    return Machine(subject, f, part.members[order], y, costs, beta, epsilon, rho)


def _linear_machine(subject: Subject, f: Function, training: Training) -> Machine:
    from zerogap.svm.linear.certify import row_by_row

    members, settings = np.flatnonzero(training.weights), subject.model.settings
    y, costs, beta = (values[members] for values in row_by_row(subject.model, training, f.number))
    return Machine(subject, f, members, y, costs, beta, settings.epsilon * settings.regresses)


# Multiplications, which take about two seconds on two cores. The kernel's function counts as 14.
_MOST_WORK, _FUNCTION_WORK = 2e11, 14
_MULTICLASS_PASSES = 3  # For the certificate, the confusion matrix and the derived pairs.
_SAMPLED_ROWS = 5000


class Evidence(NamedTuple):
    certificate: SvmCertificate
    machines: list[Machine]
    sample: Indices | None = None  # If there is one, the certificate is the fit's own.


def gather(subject: Subject, training: Training, parts: list[int]) -> Evidence:
    """For a model on what seems to be its own data, with a machine for each of these parts."""
    model = subject.model
    if _is_too_dear(subject) and (sampled := _from_sample(subject, parts)):
        return sampled
    if len(model.intercept) == 1 and Function(model, 0).plane is None:
        return _in_one_pass(subject, training)
    certificate = verify(model, subject.X, subject.y, subject.weights)
    return Evidence(certificate, [machine_of(subject, part) for part in parts])


def _is_too_dear(subject: Subject) -> bool:
    model, n_rows = subject.model, len(subject.rows)
    if not isinstance(model, KernelModel) or model.kernel.name in ("linear", "precomputed"):
        return False
    work = len(model.support) * (subject.X.size + n_rows * _FUNCTION_WORK)
    passes = min(len(model.intercept), _MULTICLASS_PASSES)
    return bool(n_rows > _SAMPLED_ROWS and work * passes > _MOST_WORK)


def _from_sample(subject: Subject, parts: list[int]) -> Evidence | None:
    """None if the fit left no proof, or if these rows contradict it."""
    certificate = subject.model.certificate
    if certificate is None:
        return None
    sample = np.random.default_rng(0).choice(len(subject.rows), _SAMPLED_ROWS, replace=False)
    machines = [machine_of(subject, part, sample) for part in parts]
    allowed = 2 * max(certificate.tol, certificate.kkt_violation)
    agrees = all(machine.violation <= allowed for machine in machines)
    return Evidence(certificate, machines, sample) if agrees else None


def _in_one_pass(subject: Subject, training: Training) -> Evidence:
    """The kernel sums are nearly all of a report's time, so those of the check are kept."""
    sign, decisions = Function(subject.model, 0).sign, np.zeros(len(subject.rows))

    def keep(_: int, part: Subproblem, beta: Floats, products: Floats, b: float) -> Any:
        decisions[part.members] = sign * (products + b)
        return part, beta, products, b

    certificate = verify_expansion(subject.model, training, keep)
    return Evidence(certificate, [machine_of(subject, 0, known=decisions)])
