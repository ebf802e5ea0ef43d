"""Each formulation's primal, Lagrangian and dual, as formulas.

They are put together from what the formulations share. A ξ is a row's slack; a regression row has
one α for each edge of the tube, and β is their difference.

What a kernel stands in for.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    Block,
    Formula,
    Section,
    Table,
    counted,
    foremost,
    number,
    polynomial,
    shortened,
    subscript,
    superscript,
    tidy,
)
from zerogap.explanation.svm.subproblem import Machine
from zerogap.kernels.functions import Kernel
from zerogap.svm.models import KernelModel
from zerogap.svm.settings import SvmSettings


class Statements:
    def __init__(self, settings: SvmSettings, weighted: bool) -> None:
        self._kind, self._settings, self._weighted = settings.formulation, settings, weighted
        self.is_hard = settings.is_hard
        if settings.has_hard_tube:  # ν has no say then.
            self._kind = "svr"
        self.is_l1 = settings.is_primal and settings.penalty == "l1"
        self._squared = settings.is_squared
        self._regresses = settings.regresses
        self._no_intercept = settings.is_primal and not settings.fit_intercept
        self.intercept_scale = None
        if settings.is_primal and settings.fit_intercept:
            self.intercept_scale = settings.intercept_scaling
        self._is_linear = settings.kernel == "linear"
        self._x = "xᵢ" if self._is_linear else "φ(xᵢ)"
        self.beta = "βᵢ" if self._regresses else "αᵢyᵢ" if settings.classifies else "αᵢ"
        self._level = (
            "yᵢ − f(xᵢ)" if self._regresses else "yᵢf(xᵢ)" if settings.classifies else "f(xᵢ)"
        )
        self.has_cost = not self.is_hard and self._kind not in ("nu_svc", "one_class")
        self._bound = "C" * self.has_cost + "sᵢ" * weighted or "1"

    @property
    def function(self) -> str:
        return (
            f"f(x) = w·{'x' if self._is_linear else 'φ(x)'}{'' if self._no_intercept else ' + b'}"
        )

    @property
    def penalty(self) -> str:
        if self.intercept_scale is None:
            return "‖w‖₁" if self.is_l1 else "½‖w‖²"
        scaled = "b" if self.intercept_scale == 1 else f"b/{number(self.intercept_scale)}"
        return f"‖w‖₁ + |{scaled}|" if self.is_l1 else f"½‖w‖² + ½({scaled})²"

    @property
    def loss(self) -> str:
        return f"{'C' * self.has_cost}Σ{'sᵢ' * self._weighted}ξᵢ{'²' * self._squared}"

    @property
    def reward(self) -> str:
        """The term through which ν sets the margin, the tube or the boundary; else nothing."""
        return {"nu_svc": "−νnρ", "nu_svr": "Cνnε", "one_class": "νnb"}.get(self._kind, "")

    @property
    def _objective(self) -> str:
        reward = f" + {self.reward}".replace("+ −", "− ") if self.reward else ""
        return self.penalty + ("" if self.is_hard else f" + {self.loss}") + reward

    @property
    def _plane(self) -> str:
        return {"nu_svc": "ρ", "one_class": "0"}.get(self._kind, "1")

    @property
    def primal(self) -> str:
        if self._regresses:
            most = "ε" if self.is_hard else "ε + ξᵢ,  ξᵢ ≥ 0"
            return f"minimise {self._objective}  subject to |{self._level}| ≤ {most}"
        least = self._plane if self.is_hard else f"{self._plane} − ξᵢ,  ξᵢ ≥ 0".replace("0 − ", "−")
        return f"minimise {self._objective}  subject to {self._level} ≥ {least}"

    @property
    def lagrangian(self) -> str:
        if self._regresses:
            most = "ε" if self.is_hard else "ε + ξᵢ"
            prices = f"− Σαᵢ⁺({most} − yᵢ + f(xᵢ))  − Σαᵢ⁻({most} + yᵢ − f(xᵢ))"
        else:
            plane = f" − {self._plane}".removesuffix(" − 0")
            prices = f"− Σαᵢ({self._level}{plane}{'' if self.is_hard else ' + ξᵢ'})"
        return f"L = {self._objective}  {prices}{'' if self.is_hard else '  − Σμᵢξᵢ'}"

    @property
    def _alpha(self) -> str:
        return "|βᵢ|" if self._regresses else "αᵢ"

    @property
    def _balance(self) -> list[str]:
        """What a free intercept asks of the multipliers."""
        if self._no_intercept or self.intercept_scale is not None:
            return []
        return [f"Σ{self.beta} = {'νn' if self._kind == 'one_class' else 0}"]

    @property
    def _mass(self) -> list[str]:
        return {"nu_svc": ["Σαᵢ = νn"], "nu_svr": ["Σ|βᵢ| ≤ Cνn"]}.get(self._kind, [])

    @property
    def _box(self) -> str:
        if self.is_hard or self._squared:
            return "" if self._regresses else "αᵢ ≥ 0"
        return f"|βᵢ| ≤ {self._bound}" if self._regresses else f"0 ≤ αᵢ ≤ {self._bound}"

    @property
    def stationarity(self) -> list[str]:
        pull = f"Σ{self.beta}{self._x}"
        lines = [f"∂L/∂w = 0  ⇒ {f'{pull} ∈ ∂‖w‖₁' if self.is_l1 else f'w = {pull}'}"]
        lines += [f"∂L/∂b = 0  ⇒ {balance}" for balance in self._balance]
        if not self.is_hard:
            prices = "αᵢ⁺ + αᵢ⁻" if self._regresses else "αᵢ"
            slack = f"{prices} + μᵢ = {self._bound}  ⇒ {self._box}"
            slack = f"{self._alpha} = 2{self._bound}ξᵢ" if self._squared else slack
            lines.append(f"∂L/∂ξᵢ = 0  ⇒ {slack}")
        free = "ρ" if self._kind == "nu_svc" else "ε"
        return lines + [f"∂L/∂{free} = 0  ⇒ {mass}" for mass in self._mass]

    @property
    def _gain(self) -> str:
        """The dual's linear term, if it has one."""
        if self._kind in ("nu_svc", "one_class"):
            return ""
        return "Σβᵢyᵢ" + " − εΣ|βᵢ|" * (self._kind != "nu_svr") if self._regresses else "Σαᵢ"

    @property
    def dual(self) -> str:
        pairs = "βᵢβⱼ" if self._regresses else "αᵢαⱼ" + "yᵢyⱼ" * self._settings.classifies
        product = "xᵢ·xⱼ" if self._is_linear else "K(xᵢ,xⱼ)"
        limits = [self._box, *self._balance, *self._mass]
        terms = [self._gain]
        if self.is_l1:
            limits.append(f"|Σ{self.beta}xᵢⱼ| ≤ 1")
        else:
            extra = self.intercept_scale and number(self.intercept_scale**2)
            terms.append(f"½ΣΣ{pairs}{f'({product} + {extra})' if extra else product}")
        if self._squared:
            terms.append(f"Σ{self._alpha}²/(4{self._bound})")
        conditions = ",  ".join(filter(None, limits))
        return f"maximise {'  − '.join(terms).strip()}" + f"  subject to {conditions}" * bool(
            conditions
        )

    @property
    def cases(self) -> list[tuple[str, str]]:
        """Each KKT case that can occur: what α is, and where that puts the row."""
        alpha = self._alpha.replace("ᵢ", "")
        bound = f"{'sᵢ' if self._weighted else 1}/ρ" if self._kind == "nu_svc" else self._bound
        bound = bound.replace("ᵢ", "")
        if self._regresses:
            places = ["|y − f| ≤ ε", "|y − f| = ε", "|y − f| ≥ ε"]
        else:
            level, plane = ("y·f", 1) if self._settings.classifies else ("f", 0)
            places = [f"{level} {relation} {plane}" for relation in "≥=≤"]
        if self.is_hard or self._squared:
            place = places[1] if self.is_hard else places[2].replace("≤", "<").replace("≥", ">")
            return [(f"{alpha} = 0", places[0]), (f"{alpha} > 0", place)]
        sizes = [f"{alpha} = 0", f"0 < {alpha} < {bound}", f"{alpha} = {bound}"]
        return list(zip(sizes, places, strict=True))


_MOST_MONOMIALS = 21  # Five features at degree 2, or two at degree 5.
_FORMULAS = {
    "rbf": "exp(−γ‖x − z‖²)",
    "laplacian": "exp(−γ‖x − z‖₁)",
    "sigmoid": "tanh(γx·z + c)",
}


def kernel_values(model: KernelModel, X: Matrix, vectors: Indices) -> Floats:
    """K between the rows of X and these of the model's support vectors."""
    if len(vectors) == 0:
        return np.empty((X.shape[0], 0))
    if model.kernel.name == "precomputed":
        return dense(X[:, model.support[vectors]]).astype(np.float64)
    return model.kernel(X, model.support_vectors[vectors])


def kernel_section(machine: Machine) -> Section:
    opening = (
        "The dual and f use the rows only through products φ(x)·φ(z). The kernel gives such a "
        "product directly, so φ itself is never computed."
    )
    blocks = [opening, *_feature_map(machine), *_matrix(machine)]
    return Section("What the kernel stands in for", blocks)


def _feature_map(machine: Machine) -> Iterator[Block]:
    kernel: Kernel = machine.subject.model.kernel
    if kernel.is_given:
        yield "These values are your own. A φ exists only if they are positive semi-definite."
        return
    formula = _FORMULAS.get(str(kernel.name), f"(γx·z + c){superscript(kernel.degree)}")
    offset = "" if kernel.of_distances else f",  c = {number(kernel.coef0)}"
    yield Formula(f"K(x,z) = φ(x)·φ(z)  = {formula},  γ = {number(kernel.gamma)}{offset}")
    if kernel.may_be_indefinite:
        yield "This kernel need not be positive semi-definite, and then no such φ exists."
    elif kernel.name == "poly":
        yield from _monomials(machine, kernel)
    elif kernel.gamma > 0:
        reach = (math.log(2) / kernel.gamma) ** (0.5 if kernel.name == "rbf" else 1)
        yield (
            "This φ has infinitely many features. Read K as a likeness: it is 1 for equal rows "
            f"and one half at a distance of {number(reach, 3)}, so a support vector sways only "
            "the predictions near it."
        )


def _monomials(machine: Machine, kernel: Kernel) -> Iterator[Block]:
    """Expand (γx·z + c)^d by the multinomial theorem, and f with it."""
    subject, degree = machine.subject, kernel.degree
    width, has_constant = subject.X.shape[1], kernel.coef0 > 0
    count = math.comb(width + has_constant + degree - 1, degree)
    how = "up to" if has_constant else "exactly"
    yield f"This φ holds every product of {how} {counted(degree, 'feature')}: {count:,} of them."
    if count > _MOST_MONOMIALS or degree == 0:
        return
    support = np.flatnonzero(machine.beta)
    vectors = subject.values(machine.members[support], np.arange(width))
    rows = []
    for factors in combinations_with_replacement(range(-has_constant, width), degree):
        powers = Counter(factors)  # The factor -1 is the constant.
        ways = math.factorial(degree) / math.prod(map(math.factorial, powers.values()))
        constants = powers.pop(-1, 0)
        square = ways * kernel.coef0**constants * kernel.gamma ** (degree - constants)
        terms = square * machine.beta[support] * vectors[:, list(powers.elements())].prod(1)
        symbol = "".join(f"x{subscript(k + 1)}{superscript(power)}" for k, power in powers.items())
        total = terms.sum() + (0 if powers else machine.f.intercept)
        rows.append((math.sqrt(square), symbol, float(tidy(total, 100 * np.abs(terms).sum()))))
    yield Formula(f"φ(x) = ({',  '.join(polynomial([row[:2]]) for row in rows)})")
    yield "Multiplied out, the sum over the support vectors is an ordinary polynomial:"
    yield Formula(f"f(x) = {polynomial(((total, symbol) for _, symbol, total in rows), '  ')}")
    key = ", ".join(f"x{subscript(k + 1)} is {name}" for k, name in enumerate(subject.features))
    yield f"Here {key}{', after standardising' * subject.is_standardised}."


def _matrix(machine: Machine) -> Iterator[Block]:
    subject, model = machine.subject, machine.subject.model
    sizes = np.abs(model.coefficients_of(machine.f.number))
    used = np.flatnonzero(sizes)[model.support[sizes > 0].argsort()]
    shown = used[foremost(sizes[used], COLUMNS_SHOWN)]
    if len(shown):
        values = kernel_values(model, subject.X[model.support[shown]], shown)
        names = [f"row {row}" for row in subject.rows[model.support[shown]]]
        caption = "The kernel's values. " + shortened(shown, len(used), "support vectors")
        yield Table.of_columns([("K", names), *zip(names, values.T, strict=True)], caption)
