"""One sub-problem, step by step: planes, primal, Lagrangian, dual, α's, w and b, and the gap."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.data import products
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    ROWS_SHOWN,
    Block,
    Cell,
    Column,
    Figure,
    Formula,
    Section,
    Table,
    closed_form,
    counted,
    most_important,
    number,
    selection_note,
    snap_scalar,
    snap_to_zero,
    vector,
)
from zerogap.explanation.svm import figures
from zerogap.explanation.svm.formulas import Formulas, kernel_section
from zerogap.explanation.svm.subproblem import AT_BOUND, AT_ZERO, FREE, Solution
from zerogap.model import KernelExpansion

_VISIBLE = 1e-6  # In numbers of six digits.
# By task: the first section's title, and where a row lies in each KKT case.
_GEOMETRY = {
    "classification": "The three planes and the margin",
    "regression": "The tube",
    "novelty_detection": "The region",
}
_PLACES = {
    "classification": ("clear of the margin", "on the margin", "inside it, or wrong"),
    "regression": ("inside the tube", "on its edge", "outside it"),
    "novelty_detection": ("inside the region", "on its boundary", "outside it"),
}


class SvmDerivation:
    def __init__(self, solution: Solution, certificate: SvmCertificate) -> None:
        self._solution, self._certificate = solution, certificate
        self._subject, self._settings = solution.subject, solution.settings
        weighted = self._subject.weights is not None or bool(self._settings.class_weight)
        self._weighted, self._formulas = weighted, Formulas(self._settings, weighted)
        self._intercept = float(solution.snapped(self._solution.b))
        self._alpha = solution.beta if self._settings.regresses else np.abs(solution.beta)
        self._alpha_name = "β" if self._settings.regresses else "α"

    def sections(self) -> list[Section]:
        steps = [
            (_GEOMETRY[self._subject.spec.task], [*self._planes(), *self._pictures()]),
            ("The primal problem", self._primal()),
            ("The Lagrangian", self._lagrangian()),
            ("The dual problem", self._dual()),
            ("The α's, and each row's KKT case", self._multipliers()),
            ("w and b, rebuilt from the support vectors", [*self._weights(), *self._rebuilt_b()]),
            ("Primal and dual meet", self._duality_gap()),
        ]
        sections = [Section(title, list(blocks)) for title, blocks in steps]
        if isinstance(form := self._subject.form, KernelExpansion) and form.coef is None:
            sections.append(kernel_section(self._solution, form))
        return sections

    def summary(self) -> Section:
        """The figures alone, for a sub-problem whose steps are like another's."""
        blocks = [self._sides(), *self._w_and_b(), *self._pictures(), self._case_table()]
        name = self._subject.output_name(self._solution.output)
        return Section(f"Another sub-problem: {name}", [*blocks, str(self._certificate)])

    def _sides(self) -> str:
        positive, negative = self._solution.sides
        return f"The rows have y = +1 for “{positive}” and y = −1 for “{negative}”."

    def _planes(self) -> Iterator[Block]:
        if self._settings.classifies:
            yield (
                f"{self._sides()} The plane f = 0 is the boundary between them. The planes f = +1 "
                "and f = −1 run beside it, and the distance between those two is the margin."
            )
        elif self._settings.regresses:
            yield (
                f"The model predicts {self._subject.targets[0]} by f. A row within ε of its "
                "prediction lies inside the tube and costs nothing, and the flattest f wins."
            )
        else:
            yield (
                "The plane f = 0 parts the rows from the origin, as far out as it can be. Rows "
                "with a negative f are outliers, and at most a share ν of them end there."
            )
        if self._solution.w is None:
            yield "Here f is flat in φ(x), the features that the kernel stands in for, not in x."
        yield Formula(self._formulas.function)
        yield from self._w_and_b()
        if self._subject.is_standardised:
            yield (
                "Numeric columns were standardised for the fit, so w, the margin and the kernel "
                "count in standard deviations. To fit in the table's own units, use "
                "--no-standardise."
            )

    def _w_and_b(self) -> Iterator[Block]:
        solution, w = self._solution, self._solution.w
        slope = "" if w is None else f"w = {vector(snap_to_zero(w, np.abs(w).max()))},  "
        tube = f",  ε = {number(solution.epsilon)}" if self._settings.regresses else ""
        yield Formula(f"{slope}b = {number(self._intercept)}{tube}")
        if self._settings.classifies:
            norm = number(solution.squared_norm)
            yield Formula(f"margin = 2/‖w‖ = 2/√{norm}  = {closed_form(solution.margin)}")

    def _pictures(self) -> Iterator[Block]:
        solution = self._solution
        yield Figure(
            partial(figures.boundary, solution=solution), figures.boundary_caption(solution)
        )
        if len(solution.members) > ROWS_SHOWN or self._subject.X.shape[1] > 2:
            if self._settings.classifies:
                reading = "Rows left of 1 have slack, and those left of 0 are on the wrong side."
            elif self._settings.regresses:
                reading = "Rows between the dashed lines are inside the tube."
            else:
                reading = "Rows left of 0 are outliers."
            scope = "The sample" if solution.is_sampled else f"All {len(solution.members):,} rows"
            caption = f"{scope}; the end bars hold any beyond. {reading}"
            yield Figure(partial(figures.histogram, solution=solution), caption)

    def _primal(self) -> Iterator[Block]:
        settings, formulas = self._settings, self._formulas
        if settings.has_hard_tube:
            yield "The flattest f has the shortest w. C = ∞ makes the tube hard: no row may leave."
        elif formulas.is_hard:
            yield "The widest margin has the shortest w. C = ∞ makes it hard: no row may enter."
        else:
            yield (
                "The first term keeps f simple. The second charges each row for its slack ξ, the "
                "distance in f by which it falls on the wrong side of its plane."
            )
        yield Formula(formulas.primal)
        given = [f"C = {number(float(settings.C))}"] if formulas.has_cost else []
        if formulas.nu_term:
            given += [
                f"ν = {number(self._solution.nu)}",
                f"n = {number(self._solution.total_weight)}",
            ]
        if settings.formulation == "nu_svc":
            given.append(f"ρ = {number(self._solution.rho)}")
        yield Formula(",  ".join(given))
        if self._weighted:
            yield "A row's s is its weight times its class's: it counts as that many rows."
        if formulas.nu_term:
            yield f"Here n is the {'sum of those' if self._weighted else 'number of rows'}."
        if settings.formulation == "nu_svr" and formulas.is_hard:
            yield "C is also the price of the tube's width, so ε = 0."
        elif settings.formulation == "nu_svr":
            yield "The solver chooses ε too: the last term charges for a wider tube."
        if settings.formulation == "nu_svc":
            yield (
                "The solver chooses ρ too. The model's w, b and α are this problem's divided by ρ, "
                "which puts the margin's planes at ±1."
            )

    def _lagrangian(self) -> Iterator[Block]:
        text = (
            "Give each constraint a price that is never negative, and move it into the objective."
        )
        if not self._formulas.is_hard:
            text += " A row's α prices its plane, and its μ prices ξ ≥ 0."
        if self._settings.regresses:
            text += " A row has an α for each edge of the tube; β = α⁺ − α⁻."
        yield text
        yield Formula(self._formulas.lagrangian)
        yield "At the optimum, L is stationary in each variable of the primal:"
        yield from map(Formula, self._formulas.stationarity)

    def _dual(self) -> Iterator[Block]:
        yield "Put those back into L, and only the prices are left."
        yield Formula(self._formulas.dual)
        if self._certificate.convex:
            yield (
                "Any prices that meet these conditions give a value that no solution of the primal "
                "can go below. That is what makes a proof possible."
            )

    def _case_table(self) -> Table:
        counts = np.bincount(self._solution.cases, minlength=3).tolist()
        places = _PLACES[self._subject.spec.task]
        if self._settings.is_squared:
            places = places[AT_ZERO], places[AT_BOUND], ""
        rows = [
            [*case, place, count]
            for case, place, count in zip(self._formulas.cases, places, counts, strict=False)
        ]
        return Table(["case", "implies", "the row is", "rows"], rows)

    def _multipliers(self) -> Iterator[Block]:
        alpha, name = self._alpha, self._alpha_name
        yield (
            "A price is paid only where its constraint binds, so it tells where the row lies. "
            f"Rows whose {name} is not zero are the support vectors, here "
            f"{np.count_nonzero(alpha):,} of {len(alpha):,}. The others have no part in f."
        )
        yield self._case_table()
        if (miss := self._certificate.kkt_violation) > _VISIBLE:
            yield f"These hold to within the certificate's KKT violation, {number(miss, 2)}."
        if len(alpha) <= COLUMNS_SHOWN:
            yield Formula(f"{name} = {vector(alpha)}")
        if np.allclose(alpha, alpha[0], rtol=1e-9, atol=0):
            yield f"Every {name} is {closed_form(alpha[0])}."
        yield self._row_table()
        if self._certificate.convex and not self._formulas.is_l1:
            yield "The best w is unique, but α need not be, and a row on a plane can have α = 0."

    def _rows_to_show(self) -> Indices:
        """The most slack, the largest free α's, and the closest rows whose α is zero."""
        solution = self._solution
        if len(solution.members) <= ROWS_SHOWN:
            return np.arange(len(solution.members))
        signed_slack, picks = solution.signed_slack, []
        for case, measure in (
            (AT_BOUND, signed_slack),
            (FREE, np.abs(solution.beta)),
            (AT_ZERO, signed_slack),
        ):
            rows = solution.in_case(case)
            picks.append(rows[most_important(measure[rows], ROWS_SHOWN // 3)])
        return np.concatenate(picks)

    def _row_table(self) -> Table:
        solution, subject, shown = self._solution, self._subject, self._rows_to_show()
        few = subject.few_columns()
        columns: list[Column] = [("row", self._labels(shown))]
        values = subject.values_in_units(solution.members[shown], few).T.tolist()
        columns += zip(subject.names(few), values, strict=True)
        if subject.spec.needs_targets:
            columns.append(("y", solution.y[shown].tolist()))
        cases = [self._formulas.cases[case].condition for case in solution.cases[shown]]
        columns += [
            (solution.statistic_name, solution.statistic[shown].tolist()),
            ("slack ξ", solution.slack[shown].tolist()),
            (self._alpha_name, self._alpha[shown].tolist()),
            ("case", cases),
        ]
        which = "rows: those with the most slack, the largest free α's, and the nearest others"
        if solution.is_sampled:
            which += ", within the sample"
        return Table.of_columns(columns, selection_note(shown, len(solution.members), which))

    def _labels(self, rows: Indices) -> list[str]:
        return self._subject.labels(self._solution.members[rows])

    def _weights(self) -> Iterator[Block]:
        beta, w = self._formulas.beta, self._solution.w
        if w is None:
            yield "With a kernel, w is never formed: f needs only its products with φ(x)."
            yield Formula(f"w = Σ{beta}φ(xᵢ)  ⇒ f(x) = Σ{beta}K(xᵢ,x) + b")
            return
        if self._formulas.is_l1:
            yield (
                f"Under the L1 penalty, the support vectors' pull Σ{beta}xᵢ on each weight is "
                "the sign of that weight. Where it is weaker than 1, the weight stays at zero."
            )
        else:
            yield f"Each support vector adds {beta}xᵢ to w, and no other row adds anything."
        yield self._rebuilt_w(w)
        if self._subject.is_standardised or len(w) > COLUMNS_SHOWN:
            yield self._w_table(w)

    def _rebuilt_w(self, w: Floats) -> Table:
        solution, subject = self._solution, self._subject
        support, columns = np.flatnonzero(solution.beta), most_important(np.abs(w), COLUMNS_SHOWN)
        shown = support[most_important(np.abs(solution.beta[support]), COLUMNS_SHOWN)]
        shares = solution.beta[shown, None] * subject.values(solution.members[shown], columns)
        vectors = subject.X[solution.members[support]][:, columns]
        total = np.zeros(len(columns))
        if len(support):
            total = products.transposed_times(vectors, solution.beta[support])
        size = np.abs(shares).max(initial=0)
        rows = np.column_stack([solution.beta[shown], shares]).tolist()
        rows = [[label, *row] for label, row in zip(self._labels(shown), rows, strict=True)]
        if others := len(support) - len(shown):
            rest = solution.beta.sum() - solution.beta[shown].sum()
            rows.append([counted(others, "other"), rest, *(total - shares.sum(0))])
        rows.append(
            [
                "sum",
                snap_scalar(solution.beta.sum(), np.abs(solution.beta).sum()),
                *snap_to_zero(total, size),
            ]
        )
        rows.append(["the model's w", "", *snap_to_zero(w[columns], size)])
        header = ["row", self._formulas.beta, *subject.names(columns)]
        return Table(
            header, rows, selection_note(columns, len(w), "features: the largest weights"), totals=2
        )

    def _w_table(self, w: Floats) -> Table:
        subject, shown = self._subject, most_important(np.abs(w))
        columns: list[Column] = [
            ("feature", [*subject.names(shown), "b"]),
            ("w", [*w[shown], self._intercept]),
        ]
        if subject.is_standardised:
            own = w / subject.scales
            offset = snap_scalar(
                self._intercept - float(own @ subject.centres),
                float(np.abs(own) @ np.abs(subject.centres)),
            )
            columns.append(("in the table's own units", [*own[shown], offset]))
        return Table.of_columns(columns, selection_note(shown, len(w), "weights: the largest"))

    def _rebuilt_b(self) -> Iterator[Block]:
        solution, b = self._solution, number(self._intercept)
        free = solution.in_case(FREE)
        if not self._settings.has_free_intercept:
            state = "penalised like a weight" if self._settings.fit_intercept else "fixed"
            yield f"The intercept is {state}: b = {b}."
        elif len(free) == 0:
            yield (
                "No support vector is free, so the KKT cases only confine b to an interval. "
                f"The model takes b = {b}."
            )
        else:
            yield (
                "The intercept is not penalised. At a free support vector, one whose α is strictly "
                "within its bounds, the value of f is known, so each of them gives b."
            )
            yield self._b_table(free)

    def _b_table(self, free: Indices) -> Table:
        solution = self._solution
        required, product = solution.f_at_free(free), solution.decisions[free] - self._solution.b
        shown, each = most_important(np.abs(solution.beta[free]), COLUMNS_SHOWN), required - product
        cells = solution.snapped(np.column_stack([required, product, each])[shown]).tolist()
        rows = [[label, *row] for label, row in zip(self._labels(free[shown]), cells, strict=True)]
        rows.append([f"mean of {len(free):,}", "", "", float(solution.snapped(each.mean()))])
        rows.append(["the model's b", "", "", self._intercept])
        header = ["row", "f must be", "w·φ(x)" if self._solution.w is None else "w·x", "so b is"]
        total = int(np.count_nonzero(solution.cases == FREE))
        return Table(header, rows, selection_note(shown, total, "free support vectors"), totals=2)

    def _primal_terms(self) -> list[list[Cell]]:
        solution, formulas = self._solution, self._formulas
        rescale = solution.rho**2  # Back from the model's units to those of NuSVC's problem.
        as_weight = (
            abs(self._intercept) / formulas.intercept_scale if formulas.intercept_scale else 0.0
        )
        if formulas.is_l1 and solution.w is not None:
            penalty = np.abs(solution.w).sum() + as_weight
        else:
            penalty = rescale * (solution.squared_norm + as_weight**2) / 2
        terms: list[list[Cell]] = [[formulas.penalty, penalty]]
        nu_term = self._nu_term() if formulas.nu_term else 0.0
        if solution.is_sampled and not formulas.is_hard:
            terms.append(
                [f"{formulas.loss}, from the fit", self._certificate.primal - penalty - nu_term]
            )
        elif not formulas.is_hard:
            losses = solution.slack**2 if self._settings.is_squared else solution.slack
            terms.append([formulas.loss, float(rescale * (solution.costs @ losses))])
        return [*terms, [formulas.nu_term, nu_term]] if formulas.nu_term else terms

    def _nu_term(self) -> float:
        solution = self._solution
        nu_n = solution.nu * solution.total_weight
        if self._settings.classifies:
            return -nu_n * solution.rho
        if self._settings.regresses:
            return nu_n * self._settings.C * solution.epsilon
        return nu_n * self._intercept

    def _duality_gap(self) -> Iterator[Block]:
        solution, found = self._solution, self._certificate
        yield "The primal's value at this w and b, beside the dual's at these α's:"
        gap = snap_scalar(found.primal - found.dual, abs(found.primal))
        totals: list[list[Cell]] = [["primal", found.primal], ["dual", found.dual], ["gap", gap]]
        yield Table(["term", "value"], [*self._primal_terms(), *totals], totals=3)
        if not found.convex:
            yield "This kernel may be indefinite, so a small gap proves a stationary point only."
        elif not found.ok:
            yield str(found)
        else:
            yield (
                "The optimum lies between the two, so no other model can improve on this one by "
                "more than the gap."
            )
        is_soft = self._settings.formulation in ("svc", "svr") and not self._formulas.is_hard
        if is_soft and not solution.is_sampled:
            caption = "As the α's grow, the dual rises and the primal falls. The gap is shaded."
            yield Figure(partial(figures.duality_gap, solution=solution), caption)
