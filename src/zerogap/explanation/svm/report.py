"""The explanation of a whole support vector machine, of one sub-problem or of many."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.explanation.document import (
    Block,
    Cell,
    Column,
    Document,
    Facts,
    Figure,
    Section,
    Table,
)
from zerogap.explanation.drawing import heat_map
from zerogap.explanation.subject import Subject, checked_part
from zerogap.explanation.svm.derivation import Derivation
from zerogap.explanation.svm.machine import Function, knows_its_rows, machine_of, training_of
from zerogap.explanation.wording import COLUMNS_SHOWN, foremost, label, number, shortened
from zerogap.svm.models import KernelModel, SvmModel
from zerogap.svm.subproblems import Subproblem
from zerogap.svm.training import Training
from zerogap.svm.verification import verify, verify_expansion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DIGESTS = 2  # Sub-problems shown beside the one derived in full: all, with three classes.
_PAIRS_LISTED = 15  # All, with six classes.


def report(subject: Subject, part: int | None) -> Document:
    model = subject.model
    training = training_of(subject)
    is_its_data = training is not None and knows_its_rows(subject)
    certificate, decisions = _verified(subject, training if is_its_data else None)
    opening: list[Block] = [_facts(model, certificate), subject.summary()]
    sections = []
    if is_its_data:
        sections = _derivations(subject, certificate, part, decisions)
    else:
        opening.append(
            "The derivation is left out, since the model's multipliers cannot be matched with "
            "these rows. It was fitted to other data, or its file does not number its rows."
        )
    if model.classes is not None:
        outcome = Section("How the rows are classified", list(_outcome(subject, decisions)))
        sections.insert(len(sections) if len(model.intercept) == 1 else 0, outcome)
    return Document(subject.title(), str(certificate), certificate.ok, opening, sections)


def _verified(subject: Subject, own: Training | None) -> tuple[SvmCertificate, Floats | None]:
    """The certificate and, of a single kernel machine on its own data, f at every row.

    Those kernel sums are nearly all of a report's time, so the ones of the check are kept.
    """
    model = subject.model
    f = Function(model, 0)
    if own is None or len(model.intercept) > 1 or f.plane is not None:
        return verify(model, subject.X, subject.y, subject.weights), None
    decisions = np.zeros(len(subject.rows))

    def keep(_: int, part: Subproblem, beta: Floats, products: Floats, b: float) -> Any:
        decisions[part.members] = f.sign * (products + b)
        return part, beta, products, b

    return verify_expansion(model, own, keep), decisions


def _facts(model: SvmModel, certificate: SvmCertificate) -> Facts:
    settings = model.settings
    facts: dict[str, Cell] = {"Loss": settings.loss.replace("_", " ")}
    if isinstance(model, KernelModel):
        kernel = "callable" if callable(settings.kernel) else settings.kernel
        facts = {"Kernel": kernel, "Support vectors": model.dual_coef.shape[1]}
    return Facts(
        facts
        | {
            "Primal": certificate.primal,
            "Dual": certificate.dual,
            "Relative gap": number(certificate.gap, 2),
            "KKT violation": number(certificate.kkt_violation, 2),
        }
    )


def hardest_first(model: SvmModel) -> Indices:
    """The sub-problems, from the narrowest margin to the widest."""
    if model.margins is None:
        return np.arange(len(model.intercept))
    return np.argsort(model.margins, kind="stable")


def chosen_part(model: SvmModel, part: int | None) -> int:
    if part is None:
        return int(hardest_first(model)[0])
    return checked_part(part, len(model.intercept), "sub-problem")


def _derivations(
    subject: Subject, certificate: SvmCertificate, part: int | None, decisions: Floats | None
) -> list[Section]:
    model, first = subject.model, chosen_part(subject.model, part)
    sections = Derivation(machine_of(subject, first, decisions), certificate[first]).sections()
    if len(model.intercept) == 1:
        return sections
    others = hardest_first(model)[1 : 1 + _DIGESTS * (part is None)]
    digests = [Derivation(machine_of(subject, k), certificate[k]).digest() for k in others]
    overview = Section("The sub-problems", list(_overview(model, certificate, first)))
    return [overview, *sections, *digests]


def _overview(model: SvmModel, certificate: SvmCertificate, derived: int) -> Iterator[Block]:
    count = len(model.intercept)
    if isinstance(model, KernelModel):
        yield f"Each pair of classes has a machine of its own, {count:,} in all, and they vote."
    else:
        yield "Each class has a machine of its own, against the rest. The highest f wins."
    shown = np.arange(count) if count <= _PAIRS_LISTED else hardest_first(model)[:_PAIRS_LISTED]
    parts = [certificate[k] for k in shown]
    columns: list[Column] = [
        ("part", [str(k) for k in shown]),
        ("sub-problem", [Function(model, k).name for k in shown]),
        *([] if model.margins is None else [("margin", list(model.margins[shown]))]),
        ("primal", [found.primal for found in parts]),
        ("dual", [found.dual for found in parts]),
        ("status", [found.status for found in parts]),
    ]
    yield Table.of_columns(columns, shortened(shown, count, "sub-problems: the narrowest margins"))
    yield (
        f"The next steps derive {Function(model, derived).name}. To derive another, give its "
        "number as part= or --part."
    )


def _confusion(
    subject: Subject, decisions: Floats | None = None
) -> tuple[Array, list[str], list[str]]:
    """Counts by true class (the rows) and predicted class, and the names of both."""
    present, actual = np.unique(subject.y, return_inverse=True)
    classes = subject.model.classes
    if decisions is None or subject.model.calibration is not None:
        predicted = classes.searchsorted(subject.model.predict(subject.X))
    else:
        predicted = decisions > 0
    cells = actual.ravel() * len(classes) + predicted
    counts = np.bincount(cells, subject.weights, len(present) * len(classes))
    return counts.reshape(len(present), -1), list(map(label, present)), list(map(label, classes))


def confusion(ax: "Axes", subject: Subject) -> None:
    _draw_confusion(ax, *_confusion(subject))


def _draw_confusion(ax: "Axes", counts: Array, actual: list[str], predicted: list[str]) -> None:
    heat_map(ax, counts, ("predicted", predicted), ("actual", actual))


def _outcome(subject: Subject, decisions: Floats | None) -> Iterator[Block]:
    counts, actual, predicted = _confusion(subject, decisions)
    wrong = counts * np.not_equal.outer(actual, predicted)
    yield (
        f"The model gets {number(wrong.sum())} of these {number(counts.sum())} rows wrong "
        f"({wrong.sum() / counts.sum():.2%}){', by weight' * (subject.weights is not None)}. "
        "If it was fitted to them, that is a training score: expect more errors on new rows."
    )
    if len(predicted) <= COLUMNS_SHOWN:
        columns = [("actual", actual), *zip(predicted, counts.T, strict=True)]
        yield Table.of_columns(columns, "The confusion matrix: a column for each predicted class.")
        return
    places = np.argwhere(wrong)
    shown = places[foremost(wrong[wrong > 0])]
    if len(shown):
        rows = [[actual[i], predicted[j], wrong[i, j]] for i, j in shown]
        caption = shortened(shown, len(places), "kinds of mistake: the commonest")
        yield Table(["actual", "predicted", "rows"], rows, caption)
    draw = partial(_draw_confusion, counts=counts, actual=actual, predicted=predicted)
    yield Figure(draw, "The confusion matrix.")
