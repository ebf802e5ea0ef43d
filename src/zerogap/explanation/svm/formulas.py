"""An SVM's mathematics as formulas: its primal, Lagrangian and dual.

They are put together from what the formulations share. A ξ is a row's slack and an s its weight. A
regression row has one α for each edge of the tube, and β is their difference.
"""

from typing import NamedTuple

from zerogap.explanation.arithmetic import total
from zerogap.explanation.document import number
from zerogap.explanation.svm.subproblem import Solution
from zerogap.language import tr
from zerogap.svm.settings import SvmSettings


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
        self.is_weighted = weighted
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
        return tr(
            "minimise {objective}  subject to {constraints}",
            objective=self._objective,
            constraints=constraint,
        )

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
    def box(self) -> str:
        if self.is_hard or self._squared:
            return "" if self._regresses else "αᵢ ≥ 0"
        return f"|βᵢ| ≤ {self._bound}" if self._regresses else f"0 ≤ αᵢ ≤ {self._bound}"

    @property
    def stationarity(self) -> list[str]:
        """Each of L's derivatives, and what setting it to zero gives."""
        beta, pull, s = f"Σ{self.beta}", self._pull, self.intercept_scale
        if self.is_l1:
            lines = [f"0 ∈ ∂‖w‖₁ − {pull}  ⇒ |{beta}xᵢⱼ| ≤ 1"]
        else:
            lines = [f"∂L/∂w = w − {pull} = 0  ⇒ w = {pull}"]
        if self._intercept_constraint:
            slope = f"νn − {beta}" if self._kind == "one_class" else f"−{beta}"
            lines.append(f"∂L/∂b = {slope} = 0  ⇒ {self._intercept_constraint}")
        elif s and not self.is_l1:
            lines.append(f"∂L/∂b = b/{number(s**2)} − {beta} = 0  ⇒ b = {number(s**2)}{beta}")
        if self._squared:
            result = f"{self._alpha} = 2{self._bound}ξᵢ"
            lines.append(f"∂L/∂ξᵢ = 2{self._bound}ξᵢ − {self._alphas} − μᵢ = 0  ⇒ {result}")
        elif not self.is_hard:
            lines.append(f"∂L/∂ξᵢ = {self._bound} − {self._alphas} − μᵢ = 0  ⇒ {self.box}")
        if self._kind == "nu_svc":
            lines.append(f"∂L/∂ρ = Σαᵢ − νn = 0  ⇒ {self._nu_constraint}")
        elif self._kind == "nu_svr":
            lines.append(f"∂L/∂ε = Cνn − Σ{self._alphas} = 0  ⇒ {self._nu_constraint}")
        return lines

    @property
    def _pull(self) -> str:
        return f"Σ{self.beta}xᵢ" if self._is_linear else f"Σ{self.beta}φ(xᵢ)"

    @property
    def _alphas(self) -> str:
        """All that a row pays for its planes."""
        return "(αᵢ⁺ + αᵢ⁻)" if self._regresses else "αᵢ"

    @property
    def _pairs(self) -> str:
        if self._regresses:
            return "βᵢβⱼ"
        return "αᵢαⱼyᵢyⱼ" if self._settings.classifies else "αᵢαⱼ"

    @property
    def _product(self) -> str:
        return "xᵢ·xⱼ" if self._is_linear else "K(xᵢ,xⱼ)"

    @property
    def dual_squares(self) -> str:
        """The term that a squared loss adds to the dual."""
        return f"−Σ{self._alpha}²/(4{self._bound})" if self._squared else ""

    @property
    def substitutions(self) -> list[str]:
        """L's terms in each variable of the primal, and what stationarity leaves of them."""
        beta, s = f"Σ{self.beta}", self.intercept_scale
        if self.is_l1:
            lines = [f"‖w‖₁ − w·{self._pull}  = 0"]
        else:
            left = f"−½ΣΣ{self._pairs}{self._product}"
            lines = [f"½‖w‖² − w·{self._pull}  = ½‖w‖² − w·w  = −½‖w‖²  = {left}"]
        if self._intercept_constraint:
            terms = f"b(νn − {beta})" if self._kind == "one_class" else f"−b{beta}"
            lines.append(f"{terms}  = b·0  = 0")
        elif s and self.is_l1:
            lines.append(f"|b|/{number(s)} − b{beta}  = 0")
        elif s:
            lines.append(f"½b²/{number(s**2)} − b{beta}  = −½·{number(s**2)}({beta})²")
        if self._squared:
            lines.append(f"Σ({self._bound}ξᵢ² − {self._alpha}ξᵢ)  = {self.dual_squares}")
        elif not self.is_hard:
            lines.append(f"Σ({self._bound} − {self._alphas} − μᵢ)ξᵢ  = Σ0·ξᵢ  = 0")
        if self._kind == "nu_svc":
            lines.append("ρ(Σαᵢ − νn)  = ρ·0  = 0")
        elif self._kind == "nu_svr":
            lines.append(f"ε(Cνn − Σ{self._alphas})  = ε·0  = 0")
        return lines

    @property
    def room(self) -> str:
        """By how much a row meets its constraint, in the model's own units."""
        slack = "" if self.is_hard else " + ξᵢ"
        if self._regresses:
            return f"ε{slack} − |{self._constrained}|"
        return f"{self._constrained}{' − 1' if self._settings.classifies else ''}{slack}"

    @property
    def kkt_conditions(self) -> list[tuple[str, str]]:
        """Each one's name, and what it says."""
        stationary = [line.rpartition("⇒ ")[2] for line in self.stationarity[:2]]
        feasible, prices = [f"{self.room} ≥ 0"], ["αᵢ ≥ 0"]
        products = [f"{self._alpha}({self.room}) = 0"]
        if not self.is_hard:
            feasible, prices = [*feasible, "ξᵢ ≥ 0"], [*prices, "μᵢ ≥ 0"]
            products.append("μᵢξᵢ = 0")
        return [
            (tr("Stationarity: L's derivatives are zero."), ",  ".join(stationary)),
            (tr("Primal feasibility: every constraint is met."), ",  ".join(feasible)),
            (tr("Dual feasibility: no multiplier is negative."), ",  ".join(prices)),
            (
                tr("Complementary slackness: a constraint with room to spare has no price."),
                ",  ".join(products),
            ),
        ]

    @property
    def dual(self) -> str:
        if self._regresses:
            linear = "Σβᵢyᵢ" if self._kind == "nu_svr" else "Σβᵢyᵢ − εΣ|βᵢ|"
        else:
            linear = "Σαᵢ" if self._settings.classifies and self._kind != "nu_svc" else ""
        product = self._product
        if self.intercept_scale:
            product = f"({product} + {number(self.intercept_scale**2)})"
        quadratic = "" if self.is_l1 else f"−½ΣΣ{self._pairs}{product}"
        objective = f"D = {total(linear, quadratic, self.dual_squares)}"
        constraints = [self.box, self._intercept_constraint, self._nu_constraint]
        if self.is_l1:
            constraints.append(f"|Σ{self.beta}xᵢⱼ| ≤ 1")
        if not any(constraints):
            return tr("maximise {objective}", objective=objective)
        return tr(
            "maximise {objective}  subject to {constraints}",
            objective=objective,
            constraints=",  ".join(filter(None, constraints)),
        )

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


def formulas_of(solution: Solution) -> Formulas:
    settings = solution.settings
    return Formulas(settings, solution.subject.weights is not None or bool(settings.class_weight))
