"""The report on a quantile regression: its loss, why a share q of the rows lie below it, why a
coefficient is exactly zero, and why no other coefficients do better."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from zerogap.data.dataset import Block as Rows
from zerogap.explanation import sparsity
from zerogap.explanation.arithmetic import amount, factor, product, total
from zerogap.explanation.document import (
    COEFFICIENTS_SHOWN,
    Block,
    Cell,
    Column,
    Document,
    Equation,
    Facts,
    Figure,
    Formula,
    Table,
    derivation,
    most_important,
    number,
    results,
    selection_note,
    sentences,
    snap_scalar,
    snap_to_zero,
)
from zerogap.explanation.drawing import INK, ORANGE, POINTS_DRAWN, label_axes, sampled_rows, scatter
from zerogap.explanation.subject import Subject, checked_part
from zerogap.language import tr
from zerogap.quantiles import family
from zerogap.quantiles.model import QuantileModel, pinball_losses

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def report(subject: Subject, part: int | None, at: ArrayLike | None) -> Document:
    checked_part(part or 0, 1, "target")
    fit = _Fit(subject)
    facts: dict[str, Cell] = {
        tr("Quantile q"): fit.q,
        "α": fit.alpha,
        tr("Mean pinball loss"): fit.loss,
        tr("Relative duality gap"): number(fit.certificate.gap, 2),
    }
    sections = results(
        (tr("The fitted quantile"), fit.coefficients()),
        (tr("The pinball loss"), fit.pinball()),
        (tr("Why about a share q of the rows lie below the fit"), fit.balance()),
        (tr("Why a coefficient is exactly zero"), fit.zeros()),
        (tr("The path of the coefficients"), fit.path()),
    )
    sections += derivation((tr("The objective and its lower bound"), fit.proof()))
    opening: list[Block] = [Facts(facts), subject.summary()]
    return Document(subject.title(), str(fit.certificate), fit.certificate.ok, opening, sections)


class _Fit:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._model: QuantileModel = subject.model
        self.q, self.alpha = float(self._model.settings.quantile), float(self._model.settings.alpha)
        self._rows: Rows = family.checked_rows(subject.X, subject.y, subject.weights)
        self._problem, found, self.certificate = family.checked_against(self._model, self._rows)
        self._multipliers, self._shares = found.multipliers, self._problem.shares
        self._errors = self._model.residuals(self._rows.X, self._rows.y)
        self._losses = pinball_losses(self._errors, self.q)
        self.loss = float(self._shares @ self._losses)
        correlations = self._problem.correlations(found.multipliers)
        self._correlations = snap_to_zero(correlations, self._problem.norms)

    def coefficients(self) -> Iterator[Block]:
        subject, model, inference = self._subject, self._model, self._subject.inference
        yield tr(
            "Least squares follows the target's mean. This fit follows its quantile q = {q}: for "
            "given features, the value that a share q of the targets stay below. A coefficient "
            "says how that value changes with one more unit of its feature.",
            q=number(self.q),
        )
        yield Figure(self._draw_fit, self._fit_caption())
        first = int(model.settings.fit_intercept)
        shown = most_important(np.abs(model.coef) * self._problem.norms, COEFFICIENTS_SHOWN)
        places = np.append(np.zeros(first, int), shown + first)
        values = model.theta[1 - first :] if inference is None else inference.params
        columns: list[Column] = [
            (tr("feature"), [tr("intercept")] * first + subject.names(shown)),
            (tr("coefficient"), values[places]),
        ]
        if subject.is_standardised:
            own = model.coef / subject.scales
            in_units = np.append([model.intercept - own @ subject.centres] * first, own)
            columns.append((tr("in its own units"), in_units[places]))
        if inference is not None:
            columns.append((tr("std. error"), inference.bse[places]))
            columns.append((tr("p-value"), inference.pvalues[places]))
        note = tr("Showing {shown:,} of {total:,} coefficients: those with the largest effects.")
        yield Table.of_columns(columns, selection_note(shown, model.n_features, note))

    def _fit_caption(self) -> str:
        n_rows, note = len(self._errors), tr("Showing a sample of {shown:,} of {total:,} rows.")
        return sentences(
            tr("The rows above and below the fit. Rings mark those that it passes through."),
            selection_note(sampled_rows(n_rows, POINTS_DRAWN), n_rows, note),
        )

    def _draw_fit(self, ax: "Axes") -> None:
        subject, rows = self._subject, sampled_rows(len(self._errors), POINTS_DRAWN)
        y, errors = self._rows.y[rows], self._errors[rows]
        across, title = y - errors, tr("prediction")
        if len(subject.features) == 1:
            across, title = subject.values_in_units(rows, np.arange(1))[:, 0], subject.features[0]
        ends = [across.argmin(), across.argmax()]
        ax.plot(across[ends], (y - errors)[ends], color=INK, label=tr("fit"))
        scatter(ax, across[errors >= 0], y[errors >= 0], len(rows))
        scatter(ax, across[errors < 0], y[errors < 0], len(rows), color=ORANGE)
        scatter(ax, across[errors == 0], y[errors == 0], len(rows), ring=True)
        label_axes(ax, title, subject.targets[0])

    def pinball(self) -> Iterator[Block]:
        yield tr(
            "A row's error is e = y − ŷ. Each unit by which a row lies above the fit costs "
            "q = {above}, and each unit below it costs 1 − q = {below}. The cost grows in a "
            "straight line, so a far target pulls on the fit no harder than a near one.",
            above=number(self.q),
            below=number(1 - self.q),
        )
        yield Formula("ρ(e) = max(q·e, (q − 1)·e)")
        yield Figure(self._draw_loss, tr("The pinball loss of one row, by its error."))
        shown = most_important(self._shares * self._losses)
        worst = int(np.argmax(self._shares * self._losses))
        yield tr("Row {row} costs the most:", row=self._subject.rows[worst])
        slope = self.q if self._errors[worst] > 0 else self.q - 1
        yield Equation("ρ", product(slope, self._errors[worst]), amount(self._losses[worst]))
        columns: list[Column] = [
            (tr("row"), self._subject.labels(shown)),
            ("y", self._rows.y[shown]),
            ("ŷ", (self._rows.y - self._errors)[shown]),
            ("e", self._errors[shown]),
            ("ρ(e)", self._losses[shown]),
        ]
        note = tr("Showing {shown:,} of {total:,} rows: those that cost the most.")
        yield Table.of_columns(columns, selection_note(shown, len(self._errors), note))

    def _draw_loss(self, ax: "Axes") -> None:
        errors = np.array([-1.0, 0.0, 1.0])
        ax.plot(errors, pinball_losses(errors, self.q), color=INK)
        label_axes(ax, "e = y − ŷ", "ρ(e)")

    def balance(self) -> Iterator[Block]:
        sides = [self._errors < 0, self._errors == 0, self._errors > 0]
        below, on, above = shares = [float(self._shares @ side) for side in sides]
        yield Table.of_columns(
            [
                (tr("rows"), [tr("below the fit"), tr("on the fit"), tr("above the fit")]),
                (tr("count"), [int(np.count_nonzero(self._shares[side])) for side in sides]),
                (tr("share of the weight"), shares),
            ]
        )
        if not self._model.settings.fit_intercept:
            yield tr(
                "This model has no intercept, so it may be unable to move up or down as a whole. "
                "Then nothing holds the share below it to q."
            )
            return
        yield tr(
            "Raise the whole fit a little. The rows above it each save q, and those on or below "
            "it each pay 1 − q more. So the mean loss changes at the rate:"
        )
        yield self._rate(1 - self.q, below + on, self.q, above)
        yield tr("Lower it instead, and the rows on or above it pay while those below save:")
        yield self._rate(self.q, above + on, 1 - self.q, below)
        yield tr(
            "At the optimum neither rate is negative. That is so just when at most a share q of "
            "the rows lie below the fit, and at least a share q lie on or below it."
        )

    @staticmethod
    def _rate(cost: float, payers: float, saving: float, savers: float) -> Equation:
        written = total(product(cost, payers), f"−{factor(saving)}·{factor(savers)}")
        return Equation("", written, amount(snap_scalar(cost * payers - saving * savers, 1)))

    def zeros(self) -> Iterator[Block]:
        dropped = np.flatnonzero(self._model.coef == 0)
        if not (self.alpha and len(dropped) and self.certificate.ok):
            return
        yield tr(
            "Under the pinball loss only the side of an error counts. So here each error stands "
            "for its row's pull: q above the fit, q − 1 below it, and a value between on it. A "
            "feature's correlation c is the mean of its values times those pulls, and λ is α."
        )
        thresholds = np.full(self._model.n_features, self.alpha)
        correlations = self._correlations.clip(-self.alpha, self.alpha)  # They were checked.
        yield from sparsity.zeros(self._subject, dropped, correlations, thresholds)

    def path(self) -> Iterator[Block]:
        if not self.alpha:
            return
        settings = self._model.settings
        grid = np.array(family.alphas_to_tune(self._rows, settings))[::-1]
        alphas = np.geomspace(grid[0], max(min(self.alpha, grid[0]) / 4, grid[-1]), len(grid))
        steps = [replace(settings, alpha=alpha) for alpha in alphas.tolist()]
        weights = np.array([model.coef for model in family.along(self._rows, steps)])
        if len(used := np.flatnonzero(weights.any(axis=0))):
            yield sparsity.path(alphas, weights[:, used], self._subject.names(used), self.alpha)

    def proof(self) -> Iterator[Block]:
        found, size = self.certificate, float(np.abs(self._model.coef).sum())
        yield tr(
            "The fit minimises P: the mean pinball loss, plus the penalty. That is a linear "
            "programme, so it has an optimum at a vertex, where the fit passes through at least as "
            "many rows as it has coefficients that are not zero."
        )
        yield Formula("P = Σρ(yᵢ − ŷᵢ)/n  + αΣ|wⱼ|")
        parts = total(amount(self.loss), product(self.alpha, size))
        yield Equation("P", parts, amount(self.loss + self.alpha * size))
        yield tr(
            "Give each row a pull a from q − 1 to q. Then a·e is never more than ρ(e). If the "
            "pulls sum to zero wherever there is an intercept, and the mean of each feature times "
            "the pulls is within ±α, then no coefficients can bring P below D, the mean of a·y. "
            "Here D = {dual}, so at most {gap} is left to gain.",
            dual=number(found.dual),
            gap=number(found.gap * found.primal, 2),
        )
        if found.ok and len(on := np.flatnonzero((self._errors == 0) & (self._shares > 0))):
            shown = on[most_important(self._shares[on])]
            yield tr("Rows above the fit pull with q, and rows below with q − 1. Those on it have:")
            pulls = snap_to_zero(self._multipliers[shown] / self._shares[shown], 1)
            columns: list[Column] = [(tr("row"), self._subject.labels(shown)), ("a", pulls)]
            note = tr("Showing {shown:,} of {total:,} rows on the fit.")
            yield Table.of_columns(columns, selection_note(shown, len(on), note))
