"""An SVM's mathematics as formulas: its primal, Lagrangian and dual, and its kernel's feature map.

They are put together from what the formulations share. A ξ is a row's slack and an s its weight. A
regression row has one α for each edge of the tube, and β is their difference.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    Block,
    Formula,
    Section,
    Table,
    counted,
    most_important,
    number,
    polynomial,
    selection_note,
    snap_scalar,
    subscript,
    superscript,
)
from zerogap.explanation.prediction import kernel_values
from zerogap.explanation.svm.subproblem import Solution
from zerogap.kernels.functions import Kernel
from zerogap.model import KernelExpansion
from zerogap.svm.settings import SvmSettings

_MOST_MONOMIALS = 21  # Five features at degree 2, or two at degree 5.


class KktCase(NamedTuple):
    condition: str  # On α.
    implies: str  # Of the row.


class Formulas:
    def __init__(self, settings: SvmSettings, weighted: bool) -> None:
        self._settings, self._regresses = settings, settings.regresses
        # ν has no say in a hard tube.
        self._kind = "svr" if settings.has_hard_tube else settings.formulation
        self.is_hard, self._squared = settings.is_hard, settings.is_squared
        self.is_l1 = settings.is_primal and settings.penalty == "l1"
        self.has_cost = not self.is_hard and self._kind not in ("nu_svc", "one_class")
        self._has_intercept = not settings.is_primal or settings.fit_intercept
        self.intercept_scale = None  # Where the intercept is penalised like a weight.
        if self._has_intercept and not settings.has_free_intercept:
            self.intercept_scale = settings.intercept_scaling
        self._is_linear = settings.kernel == "linear"

        # The symbols that several formulas share.
        if settings.regresses:
            self.beta, self._alpha, self._constrained = "βᵢ", "|βᵢ|", "yᵢ − f(xᵢ)"
        elif settings.classifies:
            self.beta, self._alpha, self._constrained = "αᵢyᵢ", "αᵢ", "yᵢf(xᵢ)"
        else:
            self.beta, self._alpha, self._constrained = "αᵢ", "αᵢ", "f(xᵢ)"
        self._C, self._s = "C" if self.has_cost else "", "sᵢ" if weighted else ""
        self._bound = self._C + self._s or "1"
        self._margin = {"nu_svc": "ρ", "one_class": "0"}.get(self._kind, "1")
        # The term through which ν sets the margin, the tube or the boundary.
        self.nu_term = {"nu_svc": "−νnρ", "nu_svr": "Cνnε", "one_class": "νnb"}.get(self._kind, "")
        self.loss = f"{self._C}Σ{self._s}ξᵢ²" if self._squared else f"{self._C}Σ{self._s}ξᵢ"

    @property
    def function(self) -> str:
        product = "w·x" if self._is_linear else "w·φ(x)"
        return f"f(x) = {product} + b" if self._has_intercept else f"f(x) = {product}"

    @property
    def penalty(self) -> str:
        if self.intercept_scale is None:
            return "‖w‖₁" if self.is_l1 else "½‖w‖²"
        scaled = "b" if self.intercept_scale == 1 else f"b/{number(self.intercept_scale)}"
        return f"‖w‖₁ + |{scaled}|" if self.is_l1 else f"½‖w‖² + ½({scaled})²"

    @property
    def _objective(self) -> str:
        terms = [self.penalty, "" if self.is_hard else self.loss, self.nu_term]
        return " + ".join(filter(None, terms)).replace("+ −", "− ")

    @property
    def primal(self) -> str:
        if self._regresses:
            constraint, slack = f"|{self._constrained}| ≤ ε", " + ξᵢ"
        else:
            constraint, slack = f"{self._constrained} ≥ {self._margin}", " − ξᵢ"
        if not self.is_hard:
            constraint = f"{constraint}{slack},  ξᵢ ≥ 0".replace("0 − ", "−")
        return f"minimise {self._objective}  subject to {constraint}"

    @property
    def lagrangian(self) -> str:
        slack = "" if self.is_hard else " + ξᵢ"
        if self._regresses:
            terms = [f"Σαᵢ⁺(ε{slack} − yᵢ + f(xᵢ))", f"Σαᵢ⁻(ε{slack} + yᵢ − f(xᵢ))"]
        else:
            margin = f" − {self._margin}".removesuffix(" − 0")
            terms = [f"Σαᵢ({self._constrained}{margin}{slack})"]
        if not self.is_hard:
            terms.append("Σμᵢξᵢ")
        return "  − ".join([f"L = {self._objective}", *terms])

    @property
    def _intercept_constraint(self) -> str:
        """What a free intercept asks of the multipliers."""
        if not self._settings.has_free_intercept:
            return ""
        return f"Σ{self.beta} = {'νn' if self._kind == 'one_class' else 0}"

    @property
    def _nu_constraint(self) -> str:
        return {"nu_svc": "Σαᵢ = νn", "nu_svr": "Σ|βᵢ| ≤ Cνn"}.get(self._kind, "")

    @property
    def _box(self) -> str:
        if self.is_hard or self._squared:
            return "" if self._regresses else "αᵢ ≥ 0"
        return f"|βᵢ| ≤ {self._bound}" if self._regresses else f"0 ≤ αᵢ ≤ {self._bound}"

    @property
    def stationarity(self) -> list[str]:
        """What setting each of L's derivatives to zero gives."""
        w = f"Σ{self.beta}xᵢ" if self._is_linear else f"Σ{self.beta}φ(xᵢ)"
        results = {
            "w": f"{w} ∈ ∂‖w‖₁" if self.is_l1 else f"w = {w}",
            "b": self._intercept_constraint,
        }
        if self._squared:
            results["ξᵢ"] = f"{self._alpha} = 2{self._bound}ξᵢ"
        elif not self.is_hard:
            alphas = "αᵢ⁺ + αᵢ⁻" if self._regresses else "αᵢ"
            results["ξᵢ"] = f"{alphas} + μᵢ = {self._bound}  ⇒ {self._box}"
        results["ρ" if self._kind == "nu_svc" else "ε"] = self._nu_constraint
        return [f"∂L/∂{name} = 0  ⇒ {result}" for name, result in results.items() if result]

    @property
    def dual(self) -> str:
        if self._regresses:
            linear, pairs = "Σβᵢyᵢ" if self._kind == "nu_svr" else "Σβᵢyᵢ − εΣ|βᵢ|", "βᵢβⱼ"
        elif self._settings.classifies:
            linear, pairs = "" if self._kind == "nu_svc" else "Σαᵢ", "αᵢαⱼyᵢyⱼ"
        else:
            linear, pairs = "", "αᵢαⱼ"
        product = "xᵢ·xⱼ" if self._is_linear else "K(xᵢ,xⱼ)"
        if self.intercept_scale:
            product = f"({product} + {number(self.intercept_scale**2)})"
        terms, constraints = [linear], [self._box, self._intercept_constraint, self._nu_constraint]
        if self.is_l1:
            constraints.append(f"|Σ{self.beta}xᵢⱼ| ≤ 1")
        else:
            terms.append(f"½ΣΣ{pairs}{product}")
        if self._squared:
            terms.append(f"Σ{self._alpha}²/(4{self._bound})")
        objective = f"maximise {'  − '.join(terms).strip()}"
        conditions = ",  ".join(filter(None, constraints))
        return f"{objective}  subject to {conditions}" if conditions else objective

    @property
    def cases(self) -> list[KktCase]:
        """Those that can occur, in the order AT_ZERO, FREE, AT_BOUND."""
        alpha = self._alpha.replace("ᵢ", "")
        bound = f"{self._bound}/ρ" if self._kind == "nu_svc" else self._bound
        bound = bound.replace("ᵢ", "")
        if self._regresses:
            slack, tight, violated = (f"|y − f| {relation} ε" for relation in "≤=≥")
        elif self._settings.classifies:
            slack, tight, violated = (f"y·f {relation} 1" for relation in "≥=≤")
        else:
            slack, tight, violated = (f"f {relation} 0" for relation in "≥=≤")
        zero = KktCase(f"{alpha} = 0", slack)
        if self.is_hard:
            return [zero, KktCase(f"{alpha} > 0", tight)]
        if self._squared:
            return [zero, KktCase(f"{alpha} > 0", violated.replace("≤", "<").replace("≥", ">"))]
        return [
            zero,
            KktCase(f"0 < {alpha} < {bound}", tight),
            KktCase(f"{alpha} = {bound}", violated),
        ]


def kernel_section(solution: Solution, form: KernelExpansion) -> Section:
    opening = (
        "The dual and f use the rows only through products φ(x)·φ(z). The kernel gives such a "
        "product directly, so φ itself is never computed."
    )
    blocks = [opening, *_feature_map(solution, form.kernel), *_matrix(solution, form)]
    return Section("What the kernel stands in for", blocks)


def _feature_map(solution: Solution, kernel: Kernel) -> Iterator[Block]:
    if kernel.is_given:
        yield "These values are your own. A φ exists only if they are positive semi-definite."
        return
    spec = kernel.spec
    clauses = [f"K(x,z) = φ(x)·φ(z)  = {spec.text.format(degree=superscript(kernel.degree))}"]
    if "gamma" in spec.parameters:
        clauses.append(f"γ = {number(kernel.gamma)}")
    if "coef0" in spec.parameters:
        clauses.append(f"c = {number(kernel.coef0)}")
    yield Formula(",  ".join(clauses))
    if kernel.may_be_indefinite:
        yield "This kernel need not be positive semi-definite, and then no such φ exists."
    elif spec.is_polynomial:
        yield from _monomials(solution, kernel)
    elif spec.half_at is not None and kernel.scale:
        reach = (spec.half_at / abs(kernel.scale)) ** (1 / spec.base.power)
        yield (
            "This φ has infinitely many features. Read K as a likeness: it is 1 for equal rows "
            f"and one half at a distance of {number(reach, 3)}, so a support vector sways only "
            "the predictions near it."
        )


def _monomials(solution: Solution, kernel: Kernel) -> Iterator[Block]:
    """Expand (γx·z + c)^d by the multinomial theorem, and f with it."""
    subject, degree = solution.subject, kernel.degree
    width, has_constant = subject.X.shape[1], kernel.coef0 > 0
    count = math.comb(width + has_constant + degree - 1, degree)
    how = "up to" if has_constant else "exactly"
    yield f"This φ holds every product of {how} {counted(degree, 'feature')}: {count:,} of them."
    if count > _MOST_MONOMIALS or degree == 0:
        return
    support = np.flatnonzero(solution.beta)
    vectors = subject.values(solution.members[support], np.arange(width))
    rows = []
    for factors in combinations_with_replacement(range(-1 if has_constant else 0, width), degree):
        powers = Counter(factors)  # The factor -1 is the constant.
        ways = math.factorial(degree) / math.prod(map(math.factorial, powers.values()))
        constants = powers.pop(-1, 0)
        square = ways * kernel.coef0**constants * kernel.gamma ** (degree - constants)
        terms = square * solution.beta[support] * vectors[:, list(powers.elements())].prod(1)
        symbol = "".join(f"x{subscript(k + 1)}{superscript(power)}" for k, power in powers.items())
        total = terms.sum() + (0 if powers else solution.b)
        rows.append((math.sqrt(square), symbol, snap_scalar(total, 100 * np.abs(terms).sum())))
    features = (polynomial([(scale, symbol)]) for scale, symbol, _ in rows)
    yield Formula(f"φ(x) = ({',  '.join(features)})")
    yield "Multiplied out, the sum over the support vectors is an ordinary polynomial:"
    yield Formula(f"f(x) = {polynomial(((total, symbol) for _, symbol, total in rows), '  ')}")
    key = ", ".join(f"x{subscript(k + 1)} is {name}" for k, name in enumerate(subject.features))
    yield f"Here {key}, after standardising." if subject.is_standardised else f"Here {key}."


def _matrix(solution: Solution, form: KernelExpansion) -> Iterator[Block]:
    subject, sizes = solution.subject, np.abs(form.coefficients_of(solution.output))
    used = np.flatnonzero(sizes)[form.support[sizes > 0].argsort()]
    shown = used[most_important(sizes[used], COLUMNS_SHOWN)]
    if len(shown):
        values = kernel_values(form, subject.X[form.support[shown]], shown)
        names = [f"row {row}" for row in subject.rows[form.support[shown]]]
        caption = "The kernel's values. " + selection_note(shown, len(used), "support vectors")
        yield Table.of_columns([("K", names), *zip(names, values.T, strict=True)], caption)
