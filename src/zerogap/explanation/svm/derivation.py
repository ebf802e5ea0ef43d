"""One sub-problem, step by step: planes, primal, Lagrangian, dual, α's, w and b, and the gap."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.data import products
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    FEW_FEATURES,
    ROWS_SHOWN,
    Block,
    Cell,
    Column,
    Figure,
    Formula,
    Section,
    Table,
    counted,
    exactly,
    foremost,
    number,
    shortened,
    tidy,
    vector,
)
from zerogap.explanation.svm import figures
from zerogap.explanation.svm.statements import Statements, kernel_section
from zerogap.explanation.svm.subproblem import BOUND, FREE, IDLE, Machine

_VISIBLE = 1e-6  # In numbers of six digits.
_PLACES = {
    "margin": ("clear of the margin", "on the margin", "inside it, or wrong"),
    "tube": ("inside the tube", "on its edge", "outside it"),
    "region": ("inside the region", "on its boundary", "outside it"),
}


class Derivation:
    def __init__(self, machine: Machine, certificate: SvmCertificate) -> None:
        self._machine, self._certificate = machine, certificate
        self._subject, self._settings, self._f = machine.subject, machine.settings, machine.f
        weighted = self._subject.weights is not None or bool(self._settings.class_weight)
        self._weighted, self._says = weighted, Statements(self._settings, weighted)
        self._intercept = float(machine.tidied(self._f.intercept))
        self._alpha = machine.beta if self._settings.regresses else np.abs(machine.beta)
        self._alpha_name = "β" if self._settings.regresses else "α"

    def sections(self) -> list[Section]:
        shape = self._machine.shape
        title = "The three planes and the margin" if self._settings.classifies else f"The {shape}"
        steps = [
            (title, [*self._planes(), *self._pictures()]),
            ("The primal problem", self._primal()),
            ("The Lagrangian", self._lagrangian()),
            ("The dual problem", self._dual()),
            ("The α's, and each row's KKT case", self._multipliers()),
            ("w and b, rebuilt from the support vectors", [*self._weights(), *self._offset()]),
            ("Primal and dual meet", self._meeting()),
        ]
        sections = [Section(title, list(blocks)) for title, blocks in steps]
        return [*sections, kernel_section(self._machine)] if self._f.plane is None else sections

    def digest(self) -> Section:
        """The figures alone, for a sub-problem whose steps are like another's."""
        blocks = [self._sides(), *self._solution(), *self._pictures(), self._case_table()]
        return Section(f"Another sub-problem: {self._f.name}", [*blocks, str(self._certificate)])

    def _sides(self) -> str:
        positive, negative = self._f.sides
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
        if self._f.plane is None:
            yield "Here f is flat in φ(x), the features that the kernel stands in for, not in x."
        yield Formula(self._says.function)
        yield from self._solution()
        if self._subject.is_standardised:
            yield (
                "Numeric columns were standardised for the fit, so w, the margin and the kernel "
                "count in standard deviations. To fit in the table's own units, use "
                "--no-standardise."
            )

    def _solution(self) -> Iterator[Block]:
        machine, plane = self._machine, self._f.plane
        slope = "" if plane is None else f"w = {vector(tidy(plane, np.abs(plane).max()))},  "
        tube = f",  ε = {number(machine.epsilon)}" * self._settings.regresses
        yield Formula(f"{slope}b = {number(self._intercept)}{tube}")
        if self._settings.classifies:
            norm = number(machine.squared_norm)
            yield Formula(f"margin = 2/‖w‖ = 2/√{norm}  = {exactly(machine.margin)}")

    def _pictures(self) -> Iterator[Block]:
        machine = self._machine
        yield Figure(partial(figures.boundary, machine=machine), figures.boundary_caption(machine))
        if len(machine.members) > ROWS_SHOWN or self._subject.X.shape[1] > 2:
            reading = "Rows between the dashed lines are inside the tube."
            if self._settings.classifies:
                reading = "Rows left of 1 have slack, and those left of 0 are on the wrong side."
            elif not self._settings.regresses:
                reading = "Rows left of 0 are outliers."
            scope = "The sample" if machine.is_sampled else f"All {len(machine.members):,} rows"
            caption = f"{scope}; the end bars hold any beyond. {reading}"
            yield Figure(partial(figures.histogram, machine=machine), caption)

    def _primal(self) -> Iterator[Block]:
        settings, says = self._settings, self._says
        if settings.has_hard_tube:
            yield "The flattest f has the shortest w. C = ∞ makes the tube hard: no row may leave."
        elif says.is_hard:
            yield "The widest margin has the shortest w. C = ∞ makes it hard: no row may enter."
        else:
            yield (
                "The first term keeps f simple. The second charges each row for its slack ξ, the "
                "distance in f by which it falls on the wrong side of its plane."
            )
        yield Formula(says.primal)
        given = [f"C = {number(float(settings.C))}"] * says.has_cost
        if says.reward:
            given += [
                f"ν = {number(self._machine.nu)}",
                f"n = {number(self._machine.total_weight)}",
            ]
        if settings.formulation == "nu_svc":
            given.append(f"ρ = {number(self._machine.rho)}")
        yield Formula(",  ".join(given))
        if self._weighted:
            yield "A row's s is its weight times its class's: it counts as that many rows."
        if says.reward:
            yield f"Here n is the {'sum of those' if self._weighted else 'number of rows'}."
        if settings.formulation == "nu_svr" and says.is_hard:
            yield "C is also the price of the tube's width, so ε = 0."
        elif settings.formulation == "nu_svr":
            yield "The solver chooses ε too: the last term charges for a wider tube."
        if settings.formulation == "nu_svc":
            yield (
                "The solver chooses ρ too. The model's w, b and α are this problem's divided by ρ, "
                "which puts the margin's planes at ±1."
            )

    def _lagrangian(self) -> Iterator[Block]:
        yield (
            "Give each constraint a price that is never negative, and move it into the objective."
            + " A row's α prices its plane, and its μ prices ξ ≥ 0." * (not self._says.is_hard)
            + " A row has an α for each edge of the tube; β = α⁺ − α⁻." * self._settings.regresses
        )
        yield Formula(self._says.lagrangian)
        yield "At the optimum, L is stationary in each variable of the primal:"
        yield from map(Formula, self._says.stationarity)

    def _dual(self) -> Iterator[Block]:
        yield "Put those back into L, and only the prices are left."
        yield Formula(self._says.dual)
        if self._certificate.convex:
            yield (
                "Any prices that meet these conditions give a value that no solution of the primal "
                "can go below. That is what makes a proof possible."
            )

    def _case_table(self) -> Table:
        counts = np.bincount(self._machine.cases, minlength=3).tolist()
        places = _PLACES[self._machine.shape]
        if self._settings.is_squared:
            places = places[IDLE], places[BOUND], ""
        rows = [
            [*case, place, count]
            for case, place, count in zip(self._says.cases, places, counts, strict=False)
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
            yield f"Every {name} is {exactly(alpha[0])}."
        yield self._row_table()
        if self._certificate.convex and not self._says.is_l1:
            yield "The best w is unique, but α need not be, and a row on a plane can have α = 0."

    def _telling_rows(self) -> Indices:
        """The most slack, the largest free α's, and the idle rows that come closest."""
        machine = self._machine
        if len(machine.members) <= ROWS_SHOWN:
            return np.arange(len(machine.members))
        excess, picks = machine.excess, []
        for case, measure in (BOUND, excess), (FREE, np.abs(machine.beta)), (IDLE, excess):
            rows = machine.in_case(case)
            picks.append(rows[foremost(measure[rows], ROWS_SHOWN // 3)])
        return np.concatenate(picks)

    def _row_table(self) -> Table:
        machine, subject, shown = self._machine, self._subject, self._telling_rows()
        few = np.arange(subject.X.shape[1] if subject.X.shape[1] <= FEW_FEATURES else 0)
        columns: list[Column] = [("row", self._labels(shown))]
        values = subject.own_values(machine.members[shown], few).T.tolist()
        columns += zip(subject.names(few), values, strict=True)
        if self._settings.formulation != "one_class":
            columns.append(("y", machine.y[shown].tolist()))
        cases = [self._says.cases[case][0] for case in machine.cases[shown]]
        columns += [
            (machine.level_name, machine.levels[shown].tolist()),
            ("slack ξ", machine.slack[shown].tolist()),
            (self._alpha_name, self._alpha[shown].tolist()),
            ("case", [*cases]),
        ]
        which = "rows: those with the most slack, the largest free α's, and the nearest others"
        which += ", within the sample" * machine.is_sampled
        return Table.of_columns(columns, shortened(shown, len(machine.members), which))

    def _labels(self, rows: Indices) -> list[str]:
        return self._subject.labels(self._machine.members[rows])

    def _weights(self) -> Iterator[Block]:
        says, plane = self._says, self._f.plane
        if plane is None:
            yield "With a kernel, w is never formed: f needs only its products with φ(x)."
            yield Formula(f"w = Σ{says.beta}φ(xᵢ)  ⇒ f(x) = Σ{says.beta}K(xᵢ,x) + b")
            return
        if says.is_l1:
            yield (
                f"Under the L1 penalty, the support vectors' pull Σ{says.beta}xᵢ on each weight is "
                "the sign of that weight. Where it is weaker than 1, the weight stays at zero."
            )
        else:
            yield f"Each support vector adds {says.beta}xᵢ to w, and no other row adds anything."
        yield self._rebuilt_plane(plane)
        if self._subject.is_standardised or len(plane) > COLUMNS_SHOWN:
            yield self._plane_table(plane)

    def _rebuilt_plane(self, plane: Floats) -> Table:
        machine, subject = self._machine, self._subject
        support, columns = np.flatnonzero(machine.beta), foremost(np.abs(plane), COLUMNS_SHOWN)
        shown = support[foremost(np.abs(machine.beta[support]), COLUMNS_SHOWN)]
        shares = machine.beta[shown, None] * subject.values(machine.members[shown], columns)
        vectors = subject.X[machine.members[support]][:, columns]
        total = (
            products.transposed_times(vectors, machine.beta[support])
            if len(support)
            else 0 * plane[columns]
        )
        size = np.abs(shares).max(initial=0)
        rows = np.column_stack([machine.beta[shown], shares]).tolist()
        rows = [[label, *row] for label, row in zip(self._labels(shown), rows, strict=True)]
        if others := len(support) - len(shown):
            rest = machine.beta.sum() - machine.beta[shown].sum()
            rows.append([counted(others, "other"), rest, *(total - shares.sum(0))])
        rows.append(
            ["sum", tidy(machine.beta.sum(), np.abs(machine.beta).sum()), *tidy(total, size)]
        )
        rows.append(["the model's w", "", *tidy(plane[columns], size)])
        header = ["row", self._says.beta, *subject.names(columns)]
        return Table(
            header, rows, shortened(columns, len(plane), "features: the largest weights"), 2
        )

    def _plane_table(self, plane: Floats) -> Table:
        subject, shown = self._subject, foremost(np.abs(plane))
        columns: list[Column] = [
            ("feature", [*subject.names(shown), "b"]),
            ("w", [*plane[shown], self._intercept]),
        ]
        if subject.is_standardised:
            own = plane / subject.scales
            offset = tidy(
                self._intercept - own @ subject.centres, np.abs(own) @ np.abs(subject.centres)
            )
            columns.append(("in the table's own units", [*own[shown], offset]))
        return Table.of_columns(columns, shortened(shown, len(plane), "weights: the largest"))

    def _offset(self) -> Iterator[Block]:
        machine, b = self._machine, number(self._intercept)
        free = machine.in_case(FREE)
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
            yield self._offset_table(free)

    def _offset_table(self, free: Indices) -> Table:
        machine = self._machine
        due, product = machine.due(free), machine.decisions[free] - self._f.intercept
        shown, each = foremost(np.abs(machine.beta[free]), COLUMNS_SHOWN), due - product
        figures = machine.tidied(np.column_stack([due, product, each])[shown]).tolist()
        rows = [
            [label, *row] for label, row in zip(self._labels(free[shown]), figures, strict=True)
        ]
        rows.append([f"mean of {len(free):,}", "", "", float(machine.tidied(each.mean()))])
        rows.append(["the model's b", "", "", self._intercept])
        header = ["row", "f must be", "w·φ(x)" if self._f.plane is None else "w·x", "so b is"]
        total = int(np.count_nonzero(machine.cases == FREE))
        return Table(header, rows, shortened(shown, total, "free support vectors"), 2)

    def _primal_terms(self) -> list[list[Cell]]:
        machine, says, plane = self._machine, self._says, self._f.plane
        area = machine.rho**2  # Back from the model's units to those of NuSVC's problem.
        extra = abs(self._intercept) / says.intercept_scale if says.intercept_scale else 0.0
        penalty = area * (machine.squared_norm + extra**2) / 2
        if says.is_l1 and plane is not None:
            penalty = np.abs(plane).sum() + extra
        unit = {"−νnρ": -machine.rho, "Cνnε": self._settings.C * machine.epsilon, "": 0.0}
        reward = unit.get(says.reward, self._intercept)
        reward *= machine.nu * machine.total_weight if says.reward else 0
        terms: list[list[Cell]] = [[says.penalty, penalty]]
        if machine.is_sampled and not says.is_hard:
            terms.append(
                [f"{says.loss}, from the fit", self._certificate.primal - penalty - reward]
            )
        elif not says.is_hard:
            loss = machine.costs @ machine.slack ** (1 + self._settings.is_squared)
            terms.append([says.loss, float(area * loss)])
        return [*terms, [says.reward, reward]] if says.reward else terms

    def _meeting(self) -> Iterator[Block]:
        machine, found = self._machine, self._certificate
        yield "The primal's value at this w and b, beside the dual's at these α's:"
        gap = tidy(found.primal - found.dual, abs(found.primal))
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
        is_soft = self._settings.formulation in ("svc", "svr") and not self._says.is_hard
        if is_soft and not machine.is_sampled:
            caption = "As the α's grow, the dual rises and the primal falls. The gap is shaded."
            yield Figure(partial(figures.meeting, machine=machine), caption)
