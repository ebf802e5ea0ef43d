"""One sub-problem of a fitted model, row by row: its decisions, multipliers and KKT cases.

In every formulation, a row's *excess* is how far it lies on the wrong side of its plane: 1 - y·f,
|y - f| - ε, or -f. Its α is zero if that is negative, and at its bound if that is positive.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.explanation.subject import Subject
from zerogap.explanation.wording import label, tidy
from zerogap.svm import formulations
from zerogap.svm.certifying import Judge
from zerogap.svm.linear.task import has_free_intercept
from zerogap.svm.models import KernelModel, SvmModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblems
from zerogap.svm.training import Training, prepare
from zerogap.svm.verification import has_other_classes, support_is_in

IDLE, FREE, BOUND = range(3)  # The KKT cases: α = 0, 0 < α < C and α = C.
_DECISIONS_AT_ONCE = 1 << 24
_AT_BOUND = 1 - 1e-9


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
        step = _DECISIONS_AT_ONCE // len(self.model.intercept)
        batches = (X[start : start + step] for start in range(0, X.shape[0], step))
        columns = [self.sign * self.model.raw_decisions(rows)[:, self.number] for rows in batches]
        return np.concatenate(columns)


@dataclass(frozen=True, eq=False)
class Machine:
    """Arrays have an entry for each of `members`."""

    subject: Subject
    f: Function
    members: Indices
    y: Floats  # ±1, regression targets, or zeros.
    costs: Floats  # What the primal charges for a unit of slack.
    beta: Floats  # yα, or the difference of a regression row's two α's.
    decisions: Floats
    epsilon: float = 0.0  # The tube's half-width, given or found.
    rho: float = 1.0  # NuSVC's f is its problem's divided by this, and so are `costs` and `beta`.

    @property
    def settings(self) -> SvmSettings:
        return self.f.model.settings

    @property
    def regresses(self) -> bool:
        return self.settings.formulation.endswith("svr")

    @property
    def shape(self) -> str:
        return "margin" if self.settings.classifies else "tube" if self.regresses else "region"

    @property
    def is_squared(self) -> bool:
        return self.settings.is_primal and self.settings.loss.startswith("squared")

    @property
    def has_free_intercept(self) -> bool:
        return not self.settings.is_primal or has_free_intercept(self.settings)

    @cached_property
    def levels(self) -> Floats:
        """y·f, the residual y - f, or f."""
        if self.settings.classifies:
            return self.y * self.decisions
        return self.tidied(self.y - self.decisions) if self.regresses else self.decisions

    @cached_property
    def slack(self) -> Floats:
        if self.regresses:
            return self.tidied(np.abs(self.levels) - self.epsilon).clip(0)
        return self.tidied(self.settings.classifies - self.levels).clip(0)

    @cached_property
    def cases(self) -> Indices:
        alpha = np.abs(self.beta)
        at_bound = (alpha >= _AT_BOUND * self.costs) & (not self.is_squared)
        return np.where(alpha == 0, IDLE, np.where(at_bound, BOUND, FREE))

    @cached_property
    def squared_norm(self) -> float:
        """‖w‖², which under a kernel is βᵀKβ."""
        plane = self.f.plane
        if plane is not None:
            return float(plane @ plane)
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

    def due(self, rows: Indices) -> Floats:
        """What f must be at these free support vectors."""
        beta = self.beta[rows]
        softening = beta / (2 * self.costs[rows]) if self.is_squared else 0.0
        return self.y[rows] - np.sign(beta) * self.epsilon - softening

    def tidied(self, values: Any) -> Floats:
        """Values in the units of f, without rounding's dust."""
        return tidy(values, 10 * np.abs(self.decisions).max())  # type: ignore[no-any-return]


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


def machine_of(subject: Subject, number: int, decisions: Floats | None = None) -> Machine:
    """`decisions` are f at every row of the data, if they are at hand."""
    training, f = training_of(subject), Function(subject.model, number)
    if training is None:
        raise InputError("The classes in this data are not the model's.")
    if isinstance(subject.model, KernelModel):
        return _kernel_machine(subject, f, training, decisions)
    return _linear_machine(subject, f, training)


def _decisions(f: Function, X: Matrix, members: Indices, known: Floats | None = None) -> Floats:
    if known is None and 2 * len(members) > X.shape[0]:
        known = f(X)
    decisions = f(X[members]) if known is None else known[members]
    return tidy(decisions, np.abs(decisions).max())  # type: ignore[no-any-return]


def _kernel_machine(
    subject: Subject, f: Function, training: Training, known: Floats | None
) -> Machine:
    model, settings = subject.model, subject.model.settings
    part = Subproblems(training, settings)[f.number]
    by_row = np.zeros(len(training.y))
    if knows_its_rows(subject):
        by_row[model.support] = f.sign * model.coefficients[:, f.number]
    beta, decisions = by_row[part.members], _decisions(f, training.X, part.members, known)
    epsilon, rho, price = 0.0, 1.0, settings.C
    match settings.formulation:
        case "svr":
            epsilon = settings.epsilon
        case "nu_svr":
            products = decisions - f.intercept
            found, _ = Judge(settings, True).examine(part, beta, products, f.intercept)
            epsilon = max(-found.spread, 0.0)
        case "nu_svc" if beta.any():
            start = formulations.build(settings, part.y, part.costs).start
            rho = float(np.abs(start).sum() / np.abs(beta).sum())
            price = 1 / rho
        case "one_class":
            price = 1.0
    order = part.members.argsort()
    per_row = (f.sign * part.y, price * part.costs, beta, decisions)
    y, costs, beta, decisions = (values[order] for values in per_row)
    return Machine(subject, f, part.members[order], y, costs, beta, decisions, epsilon, rho)


def _linear_machine(subject: Subject, f: Function, training: Training) -> Machine:
    from zerogap.svm.linear.verification import multipliers

    model, settings = subject.model, subject.model.settings
    members, y, costs = np.flatnonzero(training.weights), training.y, training.costs
    if model.classes is not None:
        is_binary = len(model.classes) == 2
        y = np.where(y == (1 if is_binary else f.number), 1.0, -1.0)
        costs = costs if is_binary else np.where(y > 0, costs, training.weights)
    beta = multipliers(model, training, f.number)
    per_row = y[members], settings.C * costs[members], beta[members]
    epsilon = 0.0 if settings.classifies else settings.epsilon
    return Machine(subject, f, members, *per_row, _decisions(f, training.X, members), epsilon)
