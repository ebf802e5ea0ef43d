"""One prediction of any model, as the terms of its `decision_form()` that add up to it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.explanation.document import (
    Block,
    Column,
    Figure,
    Section,
    Table,
    label,
    most_important,
    number,
    others,
    selection_note,
    sentences,
    snap_scalar,
)
from zerogap.explanation.drawing import bars
from zerogap.explanation.subject import Subject, checked_part
from zerogap.language import tr
from zerogap.model import KernelExpansion
from zerogap.svm.multiclass import pair_numbers, pair_sums

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SCORES_SHOWN = 3  # Of a multiclass model: the winner's, and its closest rivals'.


@dataclass(frozen=True, eq=False)
class Contributions:
    """Σ terms + intercept, and the factors of the largest terms."""

    noun: str
    selection: str  # A message for `selection_note`.
    terms: Floats
    intercept: float
    shown: Indices
    names: list[str]  # Of the shown terms.
    factors: list[Column]  # Likewise.

    @property
    def total(self) -> float:
        return snap_scalar(math.fsum([*self.terms, self.intercept]), np.abs(self.terms).sum())

    @property
    def parts(self) -> list[tuple[str, float]]:
        """The shown terms, all the others together, and the intercept."""
        parts = list(zip(self.names, self.terms[self.shown], strict=True))
        if len(hidden := np.delete(self.terms, self.shown)):
            parts.append((others(len(hidden)), math.fsum(hidden)))
        largest = np.abs(self.terms).max(initial=0)
        return [*parts, (tr("intercept"), snap_scalar(self.intercept, largest))]

    def table(self) -> Table:
        names, values = zip(*self.parts, (tr("sum"), self.total), strict=True)
        blanks = [""] * (len(names) - len(self.shown))
        factors: list[Column] = [(name, [*cells, *blanks]) for name, cells in self.factors]
        caption = selection_note(self.shown, len(self.terms), self.selection)
        return Table.of_columns(
            [(self.noun, names), *factors, (tr("contribution"), values)], caption, totals=1
        )

    def draw(self, ax: "Axes") -> None:
        names, values = zip(*self.parts, strict=True)
        bars(ax, names, np.array(values), tr("contribution"))


class RowPrediction:
    def __init__(self, subject: Subject, position: int, part: int | None) -> None:
        self._subject, self._model, self._form = subject, subject.model, subject.form
        self._position, self._x = position, subject.X[position : position + 1]
        self._regresses = subject.spec.task == "regression"
        self._answer = self._model.predict(self._x)[0]
        if part is None:
            self._output = self._deciding_output()
        else:
            noun = "target" if self._regresses else "sub-problem"
            self._output = checked_part(part, len(self._form.intercept), noun)

    def _deciding_output(self) -> int:
        """The winning class's sub-problem, or the one of its pairs in which it did worst."""
        form = self._form
        if self._model.classes is None or len(form.intercept) == 1:
            return 0
        winner = int(self._model.classes.searchsorted(self._answer))
        if not isinstance(form, KernelExpansion):
            return winner
        if form.coef is None:
            values = kernel_values(form, self._x, np.arange(form.dual_coef.shape[1]))
            sums = pair_sums(values, form.dual_coef, form.n_support)
        else:
            sums = self._x @ form.coef.T
        pairs = pair_numbers(len(form.n_support))[winner]
        in_its_favour = np.where(np.arange(len(pairs)) < winner, -1, 1)
        return int(pairs[(in_its_favour * (sums[0] + form.intercept)[pairs]).argmin()])

    def section(self) -> Section:
        found, row = self.contributions(), self._subject.rows[self._position]
        outcome = [self._predicted_target()] if self._regresses else self._decision(found.total)
        if self._form.coef is None:
            how = tr(
                "Each support vector adds its coefficient times its kernel value with this row."
            )
        else:
            how = tr("Each feature adds its value times its coefficient.")
        figure = Figure(found.draw, tr("The contributions, and the intercept."))
        title = tr("One prediction: row {row}", row=row)
        return Section(title, [*outcome, how, found.table(), figure])

    def _predicted_target(self) -> str:
        targets, inference = self._subject.targets, self._subject.inference
        target = targets[self._output] if self._output < len(targets) else f"y{self._output + 1}"
        if inference is not None and not inference.determines(self._x)[0]:
            return tr(
                "The model has no prediction of {target} for this row, which is unlike any "
                "that were fitted. The sum below is one of many that fit the data as well.",
                target=target,
            )
        value = number(np.ravel(self._answer)[self._output])
        return tr("The model predicts {target} = {value}.", target=target, value=value)

    def _decision(self, value: float) -> Iterator[Block]:
        subject, model, is_multiclass = self._subject, self._model, len(self._form.intercept) > 1
        positive, negative = subject.sides(self._output)
        if model.classes is None:
            answer = negative if self._answer < 0 else positive
        else:
            answer = label(self._answer)
        yield sentences(
            tr("The model predicts “{answer}”.", answer=answer),
            tr("What follows is the sub-problem {name}.", name=subject.output_name(self._output))
            if is_multiclass
            else "",
            tr(
                "The decision value f(x) is {value}, where a positive one favours “{positive}” "
                "over “{negative}”.",
                value=number(value),
                positive=positive,
                negative=negative,
            ),
        )
        if "probability" in subject.spec.parameters and model.settings.probability:
            probability = model.predict_proba(self._x)[0, model.classes.searchsorted(self._answer)]
            yield tr(
                "The calibrated probability of “{answer}” is {value}.",
                answer=answer,
                value=number(probability, 3),
            )
        if is_multiclass:
            scores = model.decision_function(self._x)[0]
            best = np.argsort(-scores)[:_SCORES_SHOWN]
            columns = [(tr("class"), map(label, model.classes[best])), (tr("score"), scores[best])]
            yield Table.of_columns(columns, tr("The highest scores, from all the sub-problems."))

    def contributions(self) -> Contributions:
        form, intercept = self._form, float(self._form.intercept[self._output])
        if form.coef is not None:
            return self._of_features(form.coef[self._output], intercept)
        assert isinstance(form, KernelExpansion)
        return self._of_vectors(form, intercept)

    def _of_features(self, coef: Floats, intercept: float) -> Contributions:
        subject, values = self._subject, dense(self._x)[0].astype(float)
        terms = coef * values
        shown = most_important(np.abs(terms))
        if len(shown) < len(terms):
            shown = shown[terms[shown] != 0]
        factors: list[Column] = [
            (tr("value"), subject.values_in_units(np.array([self._position]), shown)[0])
        ]
        if subject.is_standardised:
            factors.append((tr("standardised"), values[shown]))
        factors.append((tr("coefficient"), coef[shown]))
        which = tr("Showing {shown:,} of {total:,} features: the largest contributions.")
        names = subject.names(shown)
        return Contributions(tr("feature"), which, terms, intercept, shown, names, factors)

    def _of_vectors(self, form: KernelExpansion, intercept: float) -> Contributions:
        subject, coefficients = self._subject, form.coefficients_of(self._output)
        used = np.flatnonzero(coefficients)
        coefficients, values = coefficients[used], kernel_values(form, self._x, used)[0]
        terms = coefficients * values
        shown = most_important(np.abs(terms))
        if not form.kernel.is_precomputed and subject.has_support_vectors:
            names = [tr("row {row}", row=row) for row in subject.rows[form.support[used[shown]]]]
        else:
            names = [tr("vector {number}", number=k + 1) for k in used[shown]]
        factors: list[Column] = [(tr("coefficient"), coefficients[shown]), ("K", values[shown])]
        if self._model.classes is not None:
            positive, negative = subject.sides(self._output)
            classes = [negative if value < 0 else positive for value in coefficients[shown]]
            factors.insert(0, (tr("class"), classes))
        which = tr("Showing {shown:,} of {total:,} support vectors: the largest contributions.")
        return Contributions(tr("support vector"), which, terms, intercept, shown, names, factors)


def kernel_values(form: KernelExpansion, X: Matrix, vectors: Indices) -> Floats:
    """K between the rows of X and these of the support vectors."""
    if len(vectors) == 0:
        return np.empty((X.shape[0], 0))
    if form.kernel.is_precomputed:
        return dense(X[:, form.support[vectors]]).astype(np.float64)
    return form.kernel(X, form.vectors[vectors])
