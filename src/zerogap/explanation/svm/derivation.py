"""One sub-problem: its result, and then its derivation from the margin to the duality gap."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.explanation.arithmetic import (
    amount,
    entries,
    factor,
    minus,
    product,
    reading_note,
    total,
)
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    ROWS_SHOWN,
    Block,
    Cell,
    Column,
    Equation,
    Figure,
    Formula,
    Section,
    Table,
    closed_forms,
    derivation,
    most_important,
    number,
    others,
    selection_note,
    sentences,
    snap_scalar,
    snap_to_zero,
)
from zerogap.explanation.svm import figures
from zerogap.explanation.svm.duality import Duality
from zerogap.explanation.svm.formulas import formulas_of
from zerogap.explanation.svm.kernel import kernel_steps
from zerogap.explanation.svm.margin import margin_steps
from zerogap.explanation.svm.result import case_table
from zerogap.explanation.svm.subproblem import AT_BOUND, AT_ZERO, FREE, Solution
from zerogap.explanation.svm.worked import Worked
from zerogap.language import tr

_VISIBLE = 1e-6  # In numbers of six digits.


class SvmDerivation:
    def __init__(self, solution: Solution, certificate: SvmCertificate) -> None:
        self._solution, self._certificate = solution, certificate
        self._subject, self._settings = solution.subject, solution.settings
        self._formulas, self._worked = formulas_of(solution), Worked(solution)
        self._intercept, self._alpha = self._worked.b, self._worked.alpha
        self._alpha_name = "β" if self._settings.regresses else "α"

    def sections(self) -> list[Section]:
        worked = self._worked
        first, *later = [
            *(margin_steps(worked) if self._settings.classifies else []),
            *Duality(worked, self._formulas, self._certificate.convex).sections(),
            *derivation(
                (tr("The KKT conditions"), [*self._conditions(), *self._multipliers()]),
                (
                    tr("w and b, rebuilt from the support vectors"),
                    [*self._weights(), *self._rebuilt_b()],
                ),
                (tr("Primal and dual meet"), self._duality_gap()),
            ),
            *kernel_steps(worked),
        ]
        row = int(self._solution.members[worked.example])
        opening = [reading_note(), *self._subject.standardising(row, worked.columns)]
        return [replace(first, blocks=[*opening, *first.blocks]), *later]

    def _conditions(self) -> Iterator[Block]:
        worked, solution = self._worked, self._solution
        yield tr(
            "A solution is optimal when it meets the four Karush-Kuhn-Tucker (KKT) conditions."
        )
        for name, condition in self._formulas.kkt_conditions:
            yield from (name, Formula(condition))
        yield tr("So in each row one factor or the other is zero, to the solver's tolerance:")
        rows = worked.rows
        if not worked.is_small:
            rows = np.concatenate([solution.in_case(k)[:1] for k in (FREE, AT_BOUND, AT_ZERO)])
        for row in rows:
            y, f, size = solution.y[row], solution.decisions[row], abs(solution.beta[row])
            slack = 0.0 if self._formulas.is_hard else solution.slack[row]
            written = "" if self._formulas.is_hard else amount(slack)
            if self._settings.regresses:
                room = total(amount(solution.epsilon), written, f"−|{amount(y)} − {factor(f)}|")
            elif self._settings.classifies:
                room = total(product(y, f), "−1", written)
            else:
                room = total(amount(f), written)
            name = f"{'|βᵢ|' if self._settings.regresses else 'αᵢ'}({self._formulas.room})"
            spare = slack - solution.signed_slack[row]
            sides = f"{factor(size)}·({room})", product(size, spare), amount(size * spare)
            yield Equation(name.replace("ᵢ", worked.index(row)), *sides)

    def _multipliers(self) -> Iterator[Block]:
        alpha, name = self._alpha, self._alpha_name
        yield tr(
            "A price is paid only where its constraint binds, so it tells where the row lies. "
            "Rows whose {alpha} is not zero are the support vectors, here {count:,} of {total:,}. "
            "The others have no part in f.",
            alpha=name,
            count=np.count_nonzero(alpha),
            total=len(alpha),
        )
        yield case_table(self._solution)
        if (miss := self._certificate.kkt_violation) > _VISIBLE:
            yield tr(
                "These hold to within the certificate's KKT violation, {value}.",
                value=number(miss, 2),
            )
        if len(alpha) <= COLUMNS_SHOWN:
            yield Equation(name, entries(alpha))
        if np.allclose(alpha, alpha[0], rtol=1e-9, atol=0):
            yield tr(
                "Every {alpha} is {value}.", alpha=name, value=" = ".join(closed_forms(alpha[0]))
            )
        yield self._row_table()
        if self._certificate.convex and not self._formulas.is_l1:
            yield tr(
                "The best w is unique, but α need not be, and a row on a plane can have α = 0."
            )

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
        columns: list[Column] = [(tr("row"), self._labels(shown))]
        values = subject.values(solution.members[shown], few).T.tolist()
        columns += zip(subject.names(few), values, strict=True)
        if subject.spec.needs_targets:
            columns.append(("y", solution.y[shown].tolist()))
        cases = [self._formulas.cases[case].condition for case in solution.cases[shown]]
        columns += [
            (solution.statistic_name, solution.statistic[shown].tolist()),
            (tr("slack ξ"), solution.slack[shown].tolist()),
            (self._alpha_name, self._alpha[shown].tolist()),
            (tr("case"), cases),
        ]
        which = tr(
            "Showing {shown:,} of {total:,} rows: those with the most slack, the largest free α's, "
            "and the nearest others."
        )
        notes = [selection_note(shown, len(solution.members), which)]
        if solution.is_sampled:
            notes.append(tr("They are chosen within the sample."))
        if len(few) and subject.is_standardised:
            notes.append(tr("The features are standardised."))
        return Table.of_columns(columns, sentences(*notes))

    def _labels(self, rows: Indices) -> list[str]:
        return self._subject.labels(self._solution.members[rows])

    def _weights(self) -> Iterator[Block]:
        beta, w = self._formulas.beta, self._solution.w
        if w is None:
            yield tr("With a kernel, w is never formed: f needs only its products with φ(x).")
            yield Formula(f"w = Σ{beta}φ(xᵢ)  ⇒ f(x) = Σ{beta}K(xᵢ,x) + b")
            return
        if self._formulas.is_l1:
            yield tr(
                "Under the L1 penalty, the support vectors' pull {pull} on each weight is the sign "
                "of that weight. Where it is weaker than 1, the weight stays at zero.",
                pull=f"Σ{beta}xᵢ",
            )
        else:
            yield tr(
                "Each support vector adds {term} to w, and no other row adds anything.",
                term=f"{beta}xᵢ",
            )
        yield from (self._sum_of_support_vectors(), self._rebuilt_w(w))

    def _sum_of_support_vectors(self) -> Equation:
        worked, solution = self._worked, self._solution
        (written, hidden), columns, terms = worked.support, worked.columns, []
        unwritten = worked.dual_w[columns]
        for row in written:
            x, beta = worked.x(row)[columns], solution.beta[row]
            factors = [abs(beta), solution.y[row]] if self._settings.classifies else [beta]
            terms.append(f"{product(*factors)}·{entries(x)}")
            unwritten = unwritten - beta * x
        if len(hidden) or not terms:
            terms.append(f"[{entries(unwritten)}]")
        return Equation(f"Σ{self._formulas.beta}xᵢ", total(*terms), entries(worked.dual_w[columns]))

    def _rebuilt_w(self, w: Floats) -> Table:
        solution, subject = self._solution, self._subject
        support, columns = np.flatnonzero(solution.beta), self._worked.columns
        shown = support[most_important(np.abs(solution.beta[support]), COLUMNS_SHOWN)]
        shares = solution.beta[shown, None] * subject.values(solution.members[shown], columns)
        sums = self._worked.dual_w[columns]
        size = np.abs(shares).max(initial=0)
        rows = np.column_stack([solution.beta[shown], shares]).tolist()
        rows = [[label, *row] for label, row in zip(self._labels(shown), rows, strict=True)]
        if count := len(support) - len(shown):
            rest = solution.beta.sum() - solution.beta[shown].sum()
            rows.append([others(count), rest, *(sums - shares.sum(0))])
        rows.append(
            [
                tr("sum"),
                snap_scalar(solution.beta.sum(), np.abs(solution.beta).sum()),
                *snap_to_zero(sums, size),
            ]
        )
        rows.append([tr("the model's w"), "", *snap_to_zero(w[columns], size)])
        header = [tr("row"), self._formulas.beta, *subject.names(columns)]
        return Table(
            header,
            rows,
            selection_note(
                columns, len(w), tr("Showing {shown:,} of {total:,} features: the largest weights.")
            ),
            totals=2,
        )

    def _rebuilt_b(self) -> Iterator[Block]:
        solution, b = self._solution, number(self._intercept)
        free = solution.in_case(FREE)
        if not self._settings.has_free_intercept:
            if self._settings.fit_intercept:
                yield tr("The intercept is penalised like a weight: b = {b}.", b=b)
            else:
                yield tr("The intercept is fixed: b = {b}.", b=b)
        elif len(free) == 0:
            yield tr(
                "No support vector is free, so the KKT cases only confine b to an interval. "
                "The model takes b = {b}.",
                b=b,
            )
        else:
            yield tr(
                "The intercept is not penalised. At a free support vector, one whose α is strictly "
                "within its bounds, the value of f is known, so each of them gives b. Take row "
                "{row}:",
                row=self._worked.label(free[0]),
            )
            yield from (self._b_from(int(free[0])), self._b_table(free))

    def _b_from(self, row: int) -> Equation:
        solution, index = self._solution, self._worked.index(row)
        required = float(solution.f_at_free(np.array([row]))[0])
        found = float(solution.snapped(solution.decisions[row] - solution.b))
        term = f"w·x{index}" if solution.w is not None else f"Σ{self._formulas.beta}K(xᵢ,x{index})"
        return Equation(
            f"b = f(x{index}) − {term}",
            f"{amount(required)}  − ({self._worked.product(row)})",
            total(amount(required), minus(found)),
            amount(float(solution.snapped(required - found))),
        )

    def _b_table(self, free: Indices) -> Table:
        solution = self._solution
        required, product = solution.f_at_free(free), solution.decisions[free] - self._solution.b
        shown, each = most_important(np.abs(solution.beta[free]), COLUMNS_SHOWN), required - product
        cells = solution.snapped(np.column_stack([required, product, each])[shown]).tolist()
        rows = [[label, *row] for label, row in zip(self._labels(free[shown]), cells, strict=True)]
        rows.append(
            [tr("mean of {count:,}", count=len(free)), "", "", float(solution.snapped(each.mean()))]
        )
        rows.append([tr("the model's b"), "", "", self._intercept])
        header = [
            tr("row"),
            tr("f must be"),
            "w·φ(x)" if self._solution.w is None else "w·x",
            tr("so b is"),
        ]
        count = int(np.count_nonzero(solution.cases == FREE))
        which = tr("Showing {shown:,} of {total:,} free support vectors.")
        return Table(header, rows, selection_note(shown, count, which), totals=2)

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
                [
                    tr("{term}, from the fit", term=formulas.loss),
                    self._certificate.primal - penalty - nu_term,
                ]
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
        yield tr("The primal's value at this w and b, beside the dual's at these α's:")
        gap = snap_scalar(found.primal - found.dual, abs(found.primal))
        totals: list[list[Cell]] = [
            [tr("primal"), found.primal],
            [tr("dual"), found.dual],
            [tr("gap"), gap],
        ]
        terms = self._primal_terms()
        yield Table([tr("term"), tr("value")], [*terms, *totals], totals=3)
        if np.isfinite(found.primal - found.dual):
            # The two nearly cancel, so six digits of each would not give the gap's.
            primal, dual = (number(float(value), 12) for value in (found.primal, found.dual))
            difference = f"{primal}  − ({dual})" if found.dual < 0 else f"{primal}  − {dual}"
            yield Equation(tr("gap"), difference, amount(gap))
        if not found.convex:
            yield tr(
                "This kernel may be indefinite, so a small gap proves a stationary point only."
            )
        elif not found.ok:
            yield str(found)
        else:
            yield tr(
                "The optimum lies between the two, so no other model can improve on this one by "
                "more than the gap."
            )
        is_soft = self._settings.formulation in ("svc", "svr") and not self._formulas.is_hard
        if is_soft and not solution.is_sampled:
            caption = tr("As the α's grow, the dual rises and the primal falls. The gap is shaded.")
            yield Figure(partial(figures.duality_gap, solution=solution), caption)
