"""An explanation's plots, one by one.

Each takes a model and its data as `explain` does, draws on `ax` or else on new axes, and returns
the axes. `part` chooses a sub-problem of a multiclass model, or one of several targets.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from zerogap.errors import InputError
from zerogap.explanation.least_squares import problem as least_squares
from zerogap.explanation.least_squares.problem import Problem
from zerogap.explanation.prediction import Prediction
from zerogap.explanation.report import require_report_extra
from zerogap.explanation.subject import Subject
from zerogap.explanation.svm import figures as svm
from zerogap.explanation.svm import figures as svm_confusion
from zerogap.explanation.svm import report
from zerogap.explanation.svm.subproblem import machine_of
from zerogap.svm.models import SvmModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    require_report_extra()
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _plot(
    draw: Callable[["Axes", Any], None], view: Callable[[Subject, Any, Any], Any], doc: str
) -> Callable[..., "Axes"]:
    def plot(
        model: Any,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        ax: "Axes | None" = None,
        part: int | None = None,
        at: Any = None,
    ) -> "Axes":
        viewed = view(Subject.of(model, X, y, sample_weight).with_targets(), part, at)
        draw(ax := _axes(ax), viewed)
        return ax

    plot.__name__, plot.__qualname__, plot.__doc__ = draw.__name__, draw.__name__, doc
    return plot


def _loss(subject: Subject, part: int | None, at: Any) -> Problem:
    if isinstance(subject.model, SvmModel):
        raise InputError("This plot is for least squares, but the model is an SVM.")
    return Problem(subject, part, at)


def _fit(subject: Subject, part: int | None, at: Any) -> Problem:
    if at is not None:
        raise InputError("This plot is of the fit itself, so it takes no 'at'.")
    return _loss(subject, part, None)


def _machine(subject: Subject, part: int | None, at: Any) -> Any:
    if not isinstance(subject.model, SvmModel) or at is not None:
        raise InputError("This plot is for an SVM, and takes no 'at'.")
    return machine_of(subject, report.chosen_part(subject.model, part))


def _classifier(subject: Subject, part: int | None, at: Any) -> Subject:
    if getattr(subject.model, "classes", None) is None or part is not None or at is not None:
        raise InputError("This plot is for a whole classifier, and takes no 'part' or 'at'.")
    return subject


parabola = _plot(least_squares.parabola, _loss, "The loss along one coefficient, and its tangent.")
descent = _plot(least_squares.descent, _loss, "Gradient descent and Newton's step, on contours.")
residuals = _plot(least_squares.residuals, _fit, "Residuals against predictions.")
qq = _plot(least_squares.qq, _fit, "Studentised residuals against normal quantiles.")
leverage = _plot(least_squares.leverage, _fit, "Studentised residuals against leverage.")
boundary = _plot(svm.boundary, _machine, "The boundary, margins or tube, and support vectors.")
histogram = _plot(svm.histogram, _machine, "The histogram of y·f(x), y - f(x) or f(x).")
confusion = _plot(svm_confusion.confusion, _classifier, "The confusion matrix.")


def contributions(
    model: Any, X: Any = None, *, row: int = 0, ax: "Axes | None" = None, part: int | None = None
) -> "Axes":
    """The features or support vectors that add up to one row's prediction."""
    subject = Subject.of(model, X, None, None, features_only=True)
    found = Prediction(subject, subject.position(row), part).sum()
    found.draw(ax := _axes(ax))
    return ax
