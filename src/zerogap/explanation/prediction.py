"""One prediction, as the terms that add up to it: features, or else support vectors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.products import dense
from zerogap.explanation.document import (
    Block,
    Column,
    Figure,
    Section,
    Table,
    counted,
    foremost,
    label,
    number,
    shortened,
    tidy,
)
from zerogap.explanation.drawing import bars
from zerogap.explanation.subject import Subject, checked_part
from zerogap.explanation.svm.statements import kernel_values
from zerogap.explanation.svm.subproblem import Function, knows_its_rows
from zerogap.svm.models import KernelModel, SvmModel
from zerogap.svm.multiclass import pair_numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Sum:
    """Σ terms + intercept, and the figures that made the largest terms."""

    noun: str
    terms: Floats
    intercept: float
    names: list[str]
    shown: Indices
    factors: list[Column]

    @property
    def parts(self) -> list[tuple[str, float]]:
        """The shown terms, all the others together, and the intercept."""
        others = np.delete(self.terms, self.shown)
        rest = [(counted(len(others), "other"), math.fsum(others))] * (len(others) > 0)
        intercept = float(tidy(self.intercept, np.abs(self.terms).max(initial=0)))
        return [
            *zip(self.names, self.terms[self.shown], strict=True),
            *rest,
            ("intercept", intercept),
        ]

    def table(self) -> Table:
        factors = list(zip(*(cells for _, cells in self.factors), strict=True))
        factors += [("",) * len(self.factors)] * 2
        total = tidy(math.fsum([*self.terms, self.intercept]), np.abs(self.terms).sum())
        rows = [
            [name, *made, term] for (name, term), made in zip(self.parts, factors, strict=False)
        ]
        header = [self.noun, *(name for name, _ in self.factors), "contribution"]
        caption = shortened(self.shown, len(self.terms), f"{self.noun}s: the largest contributions")
        return Table(header, [*rows, ["sum", *factors[-1], total]], caption, totals=1)

    def draw(self, ax: "Axes") -> None:
        names, values = zip(*self.parts, strict=True)
        bars(ax, names, np.array(values), "contribution")


class Prediction:
    def __init__(self, subject: Subject, position: int, part: int | None) -> None:
        self._subject, self._model, self._position = subject, subject.model, position
        self._x = subject.X[position : position + 1]
        self._is_svm = isinstance(self._model, SvmModel)
        count, self._answer = np.size(self._model.intercept), self._model.predict(self._x)[0]
        what = "sub-problem" if self._is_svm else "target"
        self._part = self._closest_contest() if part is None else checked_part(part, count, what)

    def _closest_contest(self) -> int:
        """The winner's sub-problem, or the one of its pairs in which it did worst."""
        if not self._is_svm or len(self._model.intercept) == 1:
            return 0
        winner = int(self._model.classes.searchsorted(self._answer))
        if not isinstance(self._model, KernelModel):
            return winner
        pairs = pair_numbers(len(self._model.n_support))[winner]
        signs = np.where(np.arange(len(pairs)) < winner, -1, 1)
        return int(pairs[(signs * self._model.raw_decisions(self._x)[0, pairs]).argmin()])

    def section(self) -> Section:
        found, row = self.sum(), self._subject.rows[self._position]
        how = "Each feature adds its value times its weight."
        if found.noun != "feature":
            how = "Each support vector adds its coefficient times its kernel value with this row."
        figure = Figure(found.draw, "The contributions, and the intercept.")
        return Section(f"One prediction: row {row}", [*self._outcome(), how, found.table(), figure])

    def _outcome(self) -> Iterator[Block]:
        model, targets = self._model, self._subject.targets
        if not self._is_svm or model.settings.regresses:
            target = targets[self._part] if self._part < len(targets) else f"y{self._part + 1}"
            inference = self._subject.inference
            if inference is not None and not inference.determines(self._x)[0]:
                yield (
                    f"The model has no prediction of {target} for this row, which is unlike any "
                    "that were fitted. The sum below is one of many that fit the data as well."
                )
                return
            yield f"The model predicts {target} = {number(np.ravel(self._answer)[self._part])}."
            return
        f = Function(model, self._part)
        answer = f.sides[int(self._answer < 0)] if model.classes is None else label(self._answer)
        where = "The" if len(model.intercept) == 1 else f"In the sub-problem {f.name}, the"
        yield (
            f"The model predicts “{answer}”. {where} decision value f(x) is "
            f"{number(f(self._x)[0])}, where a positive one favours “{f.sides[0]}” over "
            f"“{f.sides[1]}”."
        )
        if getattr(model, "calibration", None) is not None:
            chances = model.predict_proba(self._x)[0]
            chance = number(chances[model.classes.searchsorted(self._answer)], 3)
            yield f"The calibrated probability of “{answer}” is {chance}."
        if len(model.intercept) > 1:
            scores = model.decision_function(self._x)[0]
            best = np.argsort(-scores)[:3]
            columns = [("class", map(label, model.classes[best])), ("score", scores[best])]
            yield Table.of_columns(columns, "The highest scores, from all the sub-problems.")

    def sum(self) -> Sum:
        if not self._is_svm:
            theta = np.atleast_2d(self._model.theta)[self._part]
            return self._of_features(theta[1:], theta[0])
        f = Function(self._model, self._part)
        return self._of_vectors(f) if f.plane is None else self._of_features(f.plane, f.intercept)

    def _of_features(self, plane: Floats, intercept: float) -> Sum:
        subject, values = self._subject, dense(self._x)[0].astype(float)
        shown = foremost(np.abs(plane * values))
        if len(shown) < len(values):
            shown = shown[(plane * values)[shown] != 0]
        factors: list[Column] = [
            ("value", subject.own_values(np.array([self._position]), shown)[0]),
            *[("standardised", values[shown])] * subject.is_standardised,
            ("weight", plane[shown]),
        ]
        return Sum("feature", plane * values, intercept, subject.names(shown), shown, factors)

    def _of_vectors(self, f: Function) -> Sum:
        model, subject = self._model, self._subject
        coefficients = model.coefficients_of(f.number)
        used = np.flatnonzero(coefficients)
        weights = f.sign * coefficients[used]
        likeness = kernel_values(model, self._x, used)[0]
        shown = foremost(np.abs(weights * likeness))
        names = [f"vector {k}" for k in used[shown]]
        if model.kernel.name != "precomputed" and knows_its_rows(subject):
            names = [f"row {row}" for row in subject.rows[model.support[used[shown]]]]
        factors: list[Column] = [("coefficient", weights[shown]), ("K", likeness[shown])]
        if model.classes is not None:
            factors.insert(0, ("class", [f.sides[int(weight < 0)] for weight in weights[shown]]))
        return Sum("support vector", weights * likeness, f.intercept, names, shown, factors)
