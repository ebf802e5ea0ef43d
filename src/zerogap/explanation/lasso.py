"""The report on a lasso or an elastic net: what it kept, why the rest is exactly zero, how that
changes with the penalty, and why no other coefficients do better."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from zerogap.data.dataset import InMemory
from zerogap.explanation import sparsity
from zerogap.explanation.arithmetic import amount, total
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
)
from zerogap.explanation.drawing import BLUE, ORANGE
from zerogap.explanation.subject import Subject, checked_part
from zerogap.language import tr
from zerogap.lasso import routes
from zerogap.lasso.model import ElasticNetModel, ValidationCurve
from zerogap.lasso.settings import AlphaSearch
from zerogap.lasso.verify import Residual, verify
from zerogap.least_squares.factor import targets_of
from zerogap.least_squares.routes import checked_block

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PATH_ALPHAS = 60
_PATH_BELOW, _PATH_DEPTH = 0.1, 1e-4  # It goes this far below the fit's alpha, and no deeper.


def report(subject: Subject, part: int | None, at: ArrayLike | None) -> Document:
    certificate = verify(subject.model, subject.X, subject.y, subject.weights)
    fit = _Fit(subject, 0 if part is None else checked_part(part, len(subject.targets), "target"))
    facts: dict[str, Cell] = {
        "α": subject.model.settings.alpha,
        tr("Non-zero coefficients"): len(fit.kept),
        tr("Coefficients at zero"): len(fit.dropped),
        tr("Relative duality gap"): number(certificate.gap, 2),
    }
    target = subject.targets[fit.target]
    opening: list[Block] = [Facts(facts), subject.summary(), *subject.which_target(target)]
    sections = results(
        (tr("The features that were kept"), fit.coefficients()),
        (tr("Why a coefficient is exactly zero"), fit.zeros()),
        (tr("The path of the coefficients"), fit.path()),
        (tr("Choosing α by cross-validation"), _validation(subject.model)),
    )
    sections += derivation((tr("The objective and its lower bound"), fit.proof()))
    return Document(subject.title(), str(certificate), certificate.ok, opening, sections)


class _Fit:
    """One target's coefficients, with the residual's correlations that justify them."""

    def __init__(self, subject: Subject, target: int) -> None:
        self._subject, self.target, self._settings = subject, target, subject.model.settings
        self._block = checked_block(subject.X, subject.y, subject.weights)
        self._residual = Residual(subject.model, InMemory(self._block), target)
        self._weights, self._correlations = self._residual.point[:2]
        self._penalty = self._residual.penalty
        self.kept, self.dropped = np.flatnonzero(self._weights), np.flatnonzero(self._weights == 0)

    def coefficients(self) -> Iterator[Block]:
        subject, effects = self._subject, np.abs(self._weights) * self._residual.norms
        intercept = subject.form.intercept[self.target]
        yield tr(
            "The model keeps {kept:,} of {total:,} features, and its intercept is {intercept}.",
            kept=len(self.kept),
            total=len(effects),
            intercept=number(intercept),
        )
        if not len(self.kept):
            return
        shown = self.kept[most_important(effects[self.kept], COEFFICIENTS_SHOWN)]
        yield tr(
            "A feature's correlation c is the mean of its values times the errors y − ŷ. It is the "
            "rate at which the loss falls as its coefficient rises. The L1 penalty charges the "
            "threshold λ for each unit of a coefficient. At the optimum the two balance, which "
            "leaves each penalised coefficient shrunk towards zero."
        )
        yield Formula("c = λ·w/|w| + μw" if self._penalty.l2.any() else "c = λ·w/|w|")
        if self._penalty.l2.any():
            yield tr("The L2 penalty adds μw, where μ is its own strength.")
        columns: list[Column] = [
            (tr("feature"), subject.names(shown)),
            (tr("coefficient"), self._weights[shown]),
        ]
        if subject.is_standardised:
            columns.append((tr("in its own units"), (self._weights / subject.scales)[shown]))
        note = tr("Showing {shown:,} of {total:,} coefficients: those with the largest effects.")
        yield Table.of_columns(
            columns + sparsity.conditions(self._correlations[shown], self._penalty.l1[shown]),
            selection_note(shown, len(self.kept), note),
        )

    def zeros(self) -> Iterator[Block]:
        if not len(self.dropped):
            return
        l1, is_positive = self._penalty.l1, self._penalty.positive
        yield from sparsity.zeros(self._subject, self.dropped, self._correlations, l1, is_positive)

    def path(self) -> Iterator[Block]:
        settings, block = self._settings, self._block
        if not self._penalty.l1.any():
            return
        block = replace(block, y=targets_of(block)[:, self.target])
        solver = routes.route_for(block, True).run(block, settings)
        (greatest,) = routes.alphas_for(solver, settings, AlphaSearch(1))
        least = max(_PATH_BELOW * min(settings.alpha, greatest), _PATH_DEPTH * greatest)
        path = routes.solve(solver, settings, np.geomspace(greatest, least, _PATH_ALPHAS))
        is_in = np.abs(path.weights) * self._residual.norms[path.columns] > 1e-12 * np.sqrt(
            path.null_squares
        )
        if not len(used := np.flatnonzero(is_in.any(axis=0))):
            return
        yield tr(
            "From α = {alpha} up, every penalised coefficient is zero. As α falls, features enter "
            "one by one, and the fit approaches least squares.",
            alpha=number(greatest),
        )
        names = self._subject.names(path.columns[used])
        yield sparsity.path(path.alphas, path.weights[:, used], names, settings.alpha)
        entries = is_in[:, used].argmax(axis=0)
        order = np.argsort(entries, kind="stable")
        first = order[: len(most_important(entries))]
        columns: list[Column] = [
            (tr("feature"), [names[place] for place in first]),
            (tr("in the model by α"), path.alphas[entries[first]]),
        ]
        note = tr("Showing {shown:,} of {total:,} features: the first to enter.")
        yield Table.of_columns(columns, selection_note(first, len(used), note))

    def proof(self) -> Iterator[Block]:
        found, penalty = self._residual.certificate(), self._penalty.value(self._weights)
        yield tr(
            "The fit minimises P: half the mean squared error, plus the penalty. With sample "
            "weights, every mean is a weighted one."
        )
        ridge = " + ½Σμⱼwⱼ²" if self._penalty.l2.any() else ""
        yield Formula(f"P = Σ(yᵢ − ŷᵢ)²/(2n)  + Σλⱼ|wⱼ|{ridge}")
        parts = total(amount(found.primal - penalty), amount(penalty))
        yield Equation("P", parts, amount(found.primal))
        yield tr(
            "Scale the errors down until no correlation is past its threshold. By weak duality, "
            "they then give a bound D below which no coefficients can bring P. Here D = {dual}, so "
            "at most {gap} is left to gain.",
            dual=number(found.dual),
            gap=number(found.primal - found.dual, 2),
        )


def _validation(model: ElasticNetModel) -> Iterator[Block]:
    curve, search = model.curve, model.settings.search
    if curve is None or search is None:
        return
    (ratio, best), (_, simplest) = curve.choice("min"), curve.choice("1se")
    yield tr(
        "Each of {folds:,} folds was held out in turn, and predicted by a path of {count:,} fits "
        "to the other rows. The model was then fitted to every row, with the α that was chosen.",
        folds=curve.errors.shape[2],
        count=curve.errors.shape[1],
    )
    if len(search.l1_ratios) > 1:
        yield tr(
            "Of the L1 ratios {ratios}, the best was {ratio}, and this is its curve.",
            ratios=", ".join(map(number, search.l1_ratios)),
            ratio=number(search.l1_ratios[ratio]),
        )
    yield Figure(
        partial(_draw_validation, curve=curve, ratio=ratio, alpha=model.settings.alpha),
        tr(
            "The mean over the folds, with a band of one standard error. The level line is one "
            "standard error above the least, and the dashed line marks the α that was chosen."
        ),
    )
    places = [best, simplest]
    yield Table.of_columns(
        [
            (tr("rule"), [tr("least error"), tr("largest α within one standard error")]),
            ("α", curve.alphas[ratio, places]),
            (tr("held-out mean squared error"), curve.means[ratio, places]),
            (tr("std. error"), curve.standard_errors[ratio, places]),
            (tr("chosen"), ["✓" * (search.rule == rule) for rule in ("min", "1se")]),
        ]
    )
    if best == curve.errors.shape[1] - 1 and best > 0:
        yield tr("The least α that was tried did best, so a smaller one may do better still.")


def _draw_validation(ax: "Axes", curve: ValidationCurve, ratio: int, alpha: float) -> None:
    alphas, means, errors = curve.alphas[ratio], curve.means[ratio], curve.standard_errors[ratio]
    ax.fill_between(alphas, means - errors, means + errors, color=BLUE, alpha=0.2, linewidth=0)
    ax.plot(alphas, means, color=BLUE)
    ax.axhline((means + errors)[means.argmin()], color=ORANGE, linewidth=0.8)
    sparsity.along_alpha(ax, alpha, tr("held-out mean squared error"))
