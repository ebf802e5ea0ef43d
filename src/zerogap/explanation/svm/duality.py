"""From the primal problem, through the Lagrangian, to the dual in the user's numbers."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from zerogap.explanation.arithmetic import amount, factor, grid, product, rest, square, total
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    Block,
    Equation,
    Formula,
    Section,
    derivation,
    number,
    polynomial,
    sentences,
    subscript,
)
from zerogap.explanation.svm.formulas import Formulas
from zerogap.explanation.svm.worked import Worked
from zerogap.language import tr


class Duality:
    def __init__(self, worked: Worked, formulas: Formulas, is_convex: bool) -> None:
        self._worked, self._formulas, self._is_convex = worked, formulas, is_convex
        self._solution, self._settings = worked.solution, worked.solution.settings
        # The textbook's problem, which can be written in the unknowns w₁, w₂, … and α₁, α₂, ….
        self._is_textbook = (
            self._settings.classifies
            and self._settings.has_free_intercept
            and not (formulas.nu_term or formulas.is_l1)
        )
        self._has_plain_w = self._is_textbook and worked.w is not None and worked.has_every_column
        self._ws = [f"w{subscript(k + 1)}" for k in worked.columns]

    def sections(self) -> list[Section]:
        return derivation(
            (tr("The primal problem"), [*self._primal(), *self._programme()]),
            (tr("The Lagrangian"), self._lagrangian()),
            (tr("The dual problem"), [*self._dual(), *self._dual_in_numbers(), *self._value()]),
        )

    def _primal(self) -> Iterator[Block]:
        settings, formulas, solution = self._settings, self._formulas, self._solution
        if settings.has_hard_tube:
            yield tr(
                "The flattest f has the shortest w. C = ∞ makes the tube hard: no row may leave."
            )
        elif formulas.is_hard:
            yield tr("The widest margin has the shortest w. C = ∞ makes it hard: no row may enter.")
        else:
            yield tr(
                "The first term keeps f simple. The second charges each row for its slack ξ, the "
                "distance in f by which it falls on the wrong side of its plane."
            )
        yield Formula(formulas.primal)
        given = [f"C = {amount(settings.C)}"] if formulas.has_cost else []
        if formulas.nu_term:
            given += [f"ν = {number(solution.nu)}", f"n = {number(solution.total_weight)}"]
        if settings.formulation == "nu_svc":
            given.append(f"ρ = {number(solution.rho)}")
        if given:
            yield Formula(",  ".join(given))
        if formulas.is_weighted:
            yield tr("A row's s is its weight times its class's: it counts as that many rows.")
        if formulas.nu_term:
            yield tr("Here n is the number of rows, or the sum of their weights.")
        if settings.formulation == "nu_svr" and formulas.is_hard:
            yield tr("C is also the price of the tube's width, so ε = 0.")
        elif settings.formulation == "nu_svr":
            yield tr("The solver chooses ε too: the last term charges for a wider tube.")
        if settings.formulation == "nu_svc":
            yield tr(
                "The solver chooses ρ too. The model's w, b and α are this problem's divided by ρ, "
                "which puts the margin's planes at ±1."
            )

    def _level(self, row: int) -> str:
        return polynomial(self._worked.constraint_terms(row), "  ")

    def _programme(self) -> Iterator[Block]:
        worked, is_hard = self._worked, self._formulas.is_hard
        if self._has_plain_w:
            if worked.is_small:
                yield tr("In your numbers, each row gives one constraint on the unknowns:")
            else:
                yield tr(
                    "In your numbers, row {row} gives this constraint:",
                    row=worked.label(worked.example),
                )
            for row in worked.rows:
                yield Formula(
                    f"{self._level(row)}  ≥ 1{'' if is_hard else ' − ξ' + worked.index(row)}"
                )
        if self._formulas.is_l1:
            yield tr("The objective is convex and the constraints linear, so a minimum is global.")
        elif self._is_convex:
            yield tr(
                "The objective is a quadratic that curves only upward, and each constraint is "
                "linear in the unknowns. That is a convex quadratic programme: the line between "
                "two feasible points stays feasible, and the objective along it has no hump. So "
                "there is no false valley to get stuck in, and a minimum is global."
            )

    def _lagrangian(self) -> Iterator[Block]:
        worked, formulas = self._worked, self._formulas
        texts = [
            tr(
                "Give each constraint a Lagrange multiplier α ≥ 0, and move it into the objective. "
                "The multiplier is a price: breaking the constraint raises L by α times the breach."
            )
        ]
        if not formulas.is_hard:
            texts.append(tr("A row's α prices its plane, and its μ prices ξ ≥ 0."))
        if self._settings.regresses:
            texts.append(tr("A row has an α for each edge of the tube; β = α⁺ − α⁻."))
        yield from (sentences(*texts), Formula(formulas.lagrangian))
        yield tr("At the optimum, L's derivative in each variable of the primal is zero:")
        yield from map(Formula, formulas.stationarity)
        if not (self._has_plain_w and worked.is_small):
            return
        yield tr("In your numbers:")
        alphas, y = [f"α{worked.index(row)}" for row in worked.rows], self._solution.y
        slacks = ["" if formulas.is_hard else f"  + ξ{worked.index(row)}" for row in worked.rows]
        prices = [f"−{alphas[row]}({self._level(row)}  − 1{slacks[row]})" for row in worked.rows]
        charges = [] if formulas.is_hard else [formulas.loss, "−Σμᵢξᵢ"]
        objective = f"½({' + '.join(f'{w}²' for w in self._ws)})"
        yield Formula(f"L = {total(objective, *charges, *prices)}")
        pulls = np.array([y[row] * worked.x(row) for row in worked.rows])
        for w, column in zip(self._ws, pulls.T, strict=True):
            terms = polynomial([(1, w), *zip(-column, alphas, strict=True)], "  ")
            yield Formula(f"∂L/∂{w} = {terms}  = 0")
        yield Formula(f"∂L/∂b = {polynomial(zip(-y, alphas, strict=True), '  ')}  = 0")

    def _dual(self) -> Iterator[Block]:
        yield tr(
            "Multiply L out, and gather its terms by the variable that they hold. Put into each "
            "group what its derivative gave:"
        )
        yield from map(Formula, self._formulas.substitutions)
        yield tr("Add these results to L's remaining terms, and only the multipliers are left:")
        yield Formula(self._formulas.dual)
        if self._is_convex:
            yield tr(
                "Any multipliers that meet these conditions give a value that no solution of the "
                "primal can go below. That is what makes a proof possible."
            )

    def _dual_in_numbers(self) -> Iterator[Block]:
        worked, y = self._worked, self._solution.y
        is_whole = len(y) <= COLUMNS_SHOWN
        rows = worked.rows if is_whole else np.flatnonzero(self._solution.beta)[:3]
        if len(rows) == 0:
            return
        K, last = worked.inner_products(rows), min(1, len(rows) - 1)
        yield tr(
            "The rows enter only through their products with each other. For the rows {rows}, "
            "these make the matrix K:",
            rows=", ".join(str(worked.label(row)) for row in rows),
        )
        if worked.w is not None:
            terms = worked.dot_terms(worked.x(rows[0]), worked.x(rows[last]))
            name = f"x{worked.index(rows[0])}·x{worked.index(rows[last])}"
            yield Equation(name, total(*terms), amount(K[0, last]))
        yield Equation("K", [grid(K)])
        if not (self._is_textbook and is_whole):
            return
        yield tr(
            "Each is multiplied by the two rows' labels, and a pair of different rows comes up "
            "twice. So the dual, in your numbers, is:"
        )
        alphas = [f"α{worked.index(row)}" for row in rows]
        pairs = [
            (K[i, i], f"{alphas[i]}²")
            if i == j
            else (2 * y[i] * y[j] * K[i, j], alphas[i] + alphas[j])
            for i, j in combinations_with_replacement(rows, 2)
        ]
        objective = total(*alphas, f"−½({polynomial(pairs, '  ')})", self._formulas.dual_squares)
        balance = f"{polynomial(zip(y, alphas, strict=True), '  ')} = 0"
        yield Formula(
            tr(
                "maximise {objective}  subject to {constraints}",
                objective=objective,
                constraints=f"{balance},  {self._formulas.box}",
            )
        )

    def _value(self) -> Iterator[Block]:
        """The dual's objective at the fit's multipliers, in the units of the problem itself."""
        worked, solution, formulas = self._worked, self._solution, self._formulas
        beta, (written, hidden) = solution.beta, worked.support
        terms: list[tuple[str, float]] = []
        sizes = total(*map(amount, np.abs(beta[written])), rest(np.abs(beta[hidden])))
        if self._settings.regresses:
            terms.append((total(*worked.support_terms(beta, solution.y)), float(beta @ solution.y)))
            if not formulas.nu_term and (epsilon := solution.epsilon):
                terms.append((f"−{factor(epsilon)}·({sizes})", -epsilon * np.abs(beta).sum()))
        elif self._settings.classifies and not formulas.nu_term:
            terms.append((sizes, np.abs(beta).sum()))
        if not formulas.is_l1:
            squared = (
                solution.squared_norm if worked.w is None else float(worked.dual_w @ worked.dual_w)
            )
            if formulas.intercept_scale:
                squared += (formulas.intercept_scale * beta.sum()) ** 2
            factors = [squared] if solution.rho == 1 else [solution.rho**2, squared]
            terms.append((f"−½·{product(*factors)}", -np.prod(factors) / 2))
        if self._settings.is_squared:
            shares = beta**2 / (4 * solution.costs)
            parts = [f"{square(beta[k])}/(4·{factor(solution.costs[k])})" for k in written]
            terms.append((f"−({total(*parts, rest(shares[hidden]))})", -shares.sum()))
        texts, values = zip(*terms, strict=True)
        yield tr("At the multipliers that the solver found, the dual's terms come to:")
        if worked.w is not None and not formulas.is_l1:
            squares = total(*worked.square_terms(worked.dual_w))
            yield Equation(
                f"‖Σ{formulas.beta}xᵢ‖²", squares, amount(float(worked.dual_w @ worked.dual_w))
            )
        elif worked.w is None and not solution.is_sampled:
            sums = total(
                *worked.support_terms(beta, solution.snapped(solution.decisions - solution.b))
            )
            yield Equation(
                f"‖w‖² = Σ{formulas.beta}(f(xᵢ) − b)", sums, amount(solution.squared_norm)
            )
        yield Equation("D", total(*texts), amount(sum(values)))
