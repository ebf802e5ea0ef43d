"""Which classes a classifier takes for which."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from zerogap.arrays import Array, Indices
from zerogap.explanation.document import Block, Figure, Table
from zerogap.explanation.drawing import heat_map
from zerogap.explanation.subject import Subject
from zerogap.explanation.wording import COLUMNS_SHOWN, foremost, label, number, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Confusion(NamedTuple):
    counts: Array  # A row for each true class, and a column for each predicted one.
    actual: list[str]
    predicted: list[str]

    @classmethod
    def of(
        cls, subject: Subject, rows: Indices | slice = slice(None), known: Array | None = None
    ) -> "Confusion":
        """`known` are the rows' predictions as positions among the classes, if they are at hand."""
        model, weights = subject.model, None if subject.weights is None else subject.weights[rows]
        present, actual = np.unique(subject.y[rows], return_inverse=True)
        if known is None:
            known = model.classes.searchsorted(model.predict(subject.X[rows]))
        shape = len(present), len(model.classes)
        counts = np.bincount(actual * shape[1] + known, weights, shape[0] * shape[1])
        return cls(counts.reshape(shape), [*map(label, present)], [*map(label, model.classes)])

    def draw(self, ax: "Axes") -> None:
        heat_map(ax, self.counts, ("predicted", self.predicted), ("actual", self.actual))

    def blocks(self, scope: str) -> Iterator[Block]:
        """`scope` says which rows these are, with a place for their number."""
        counts, actual, predicted = self
        wrong = counts * np.not_equal.outer(actual, predicted)
        yield (
            f"The model gets {number(wrong.sum())} of {scope.format(number(counts.sum()))} wrong "
            f"({wrong.sum() / (counts.sum() or 1):.2%}). If it was fitted to them, that is a "
            "training score: expect more errors on new rows."
        )
        if len(predicted) <= COLUMNS_SHOWN:
            columns = [("actual", actual), *zip(predicted, counts.T, strict=True)]
            caption = "The confusion matrix: a column for each predicted class."
            yield Table.of_columns(columns, caption)
            return
        places = np.argwhere(wrong)
        shown = places[foremost(wrong[wrong > 0])]
        if len(shown):
            rows = [[actual[i], predicted[j], wrong[i, j]] for i, j in shown]
            caption = shortened(shown, len(places), "kinds of mistake: the commonest")
            yield Table(["actual", "predicted", "rows"], rows, caption)
        yield Figure(self.draw, "The confusion matrix.")


def confusion(ax: "Axes", subject: Subject) -> None:
    Confusion.of(subject).draw(ax)
