"""An explanation's plots, one by one, and one of coefficients. They need the `report` extra.

Each draws on `ax` or else on new axes, and returns the axes. Those of an explanation take a model
and its data as `zg.explain` does.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import ArrayLike

from zerogap.errors import InputError
from zerogap.explanation.coefficients import draw_coefficients
from zerogap.explanation.least_squares import figures as least_squares
from zerogap.explanation.least_squares.problem import TargetProblem
from zerogap.explanation.prediction import RowPrediction
from zerogap.explanation.report import require_report_extra
from zerogap.explanation.subject import Subject
from zerogap.explanation.svm import figures as svm
from zerogap.explanation.svm.report import chosen_part
from zerogap.explanation.svm.subproblem import Solution, solution_of
from zerogap.fitted import as_fitted
from zerogap.language import ENGLISH, in_language
from zerogap.registry import LEAST_SQUARES, SVM

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "boundary",
    "coefficients",
    "confusion",
    "contributions",
    "descent",
    "histogram",
    "leverage",
    "parabola",
    "qq",
    "residuals",
]

_T = TypeVar("_T")


def parabola(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: "Axes | None" = None,
    part: int | None = None,
    at: ArrayLike | None = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot the loss along one coefficient, and its tangent.

    Parameters
    ----------
    model : fitted model
        A least-squares model.
    X, y, sample_weight : array-like, optional
        The data that it was fitted to, as for `zg.explain`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    part : int, default=0
        Which of several targets.
    at : array-like, optional
        Coefficients, intercept first, to draw it at. By default, a guess some way from the fit.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> zg.plots.parabola(zg.LinearRegression().fit(X, y), X, y, at=[0, 1]).get_xlabel()
    'step δ along x1'
    """
    with in_language(language):
        problem = _problem(_subject(model, X, y, sample_weight), part, at)
        return _drawn(least_squares.parabola, problem, ax)


def descent(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: "Axes | None" = None,
    part: int | None = None,
    at: ArrayLike | None = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot gradient descent and Newton's step on the contours of the loss in two coefficients.

    The columns are centred, and scaled alike if the contours would be too thin to read.

    Parameters
    ----------
    model : fitted model
        A least-squares model.
    X, y, sample_weight : array-like, optional
        The data that it was fitted to, as for `zg.explain`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    part : int, default=0
        Which of several targets.
    at : array-like, optional
        Coefficients, intercept first, to start from. By default, a guess some way from the fit.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> zg.plots.descent(zg.LinearRegression().fit(X, y), X, y).get_ylabel()
    'coefficient of x1'
    """
    with in_language(language):
        problem = _problem(_subject(model, X, y, sample_weight), part, at)
        return _drawn(least_squares.descent, problem, ax)


def residuals(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: "Axes | None" = None,
    part: int | None = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot the residuals, as prediction minus observation, against the predictions.

    Parameters
    ----------
    model : fitted model
        A least-squares model.
    X, y, sample_weight : array-like, optional
        The data that it was fitted to, as for `zg.explain`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    part : int, default=0
        Which of several targets.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> zg.plots.residuals(zg.LinearRegression().fit(X, y), X, y).get_xlabel()
    'predicted y'
    """
    with in_language(language):
        problem = _problem(_subject(model, X, y, sample_weight), part)
        return _drawn(least_squares.residuals, problem, ax)


def qq(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: "Axes | None" = None,
    part: int | None = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot the studentised residuals against the quantiles of the normal distribution.

    Parameters
    ----------
    model : fitted model
        A least-squares model.
    X, y, sample_weight : array-like, optional
        The data that it was fitted to, as for `zg.explain`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    part : int, default=0
        Which of several targets.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> zg.plots.qq(zg.LinearRegression().fit(X, y), X, y).get_xlabel()
    'normal quantile'
    """
    with in_language(language):
        problem = _problem(_subject(model, X, y, sample_weight), part)
        return _drawn(least_squares.qq, problem, ax)


def leverage(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: "Axes | None" = None,
    part: int | None = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot the studentised residuals against leverage, naming the most influential rows.

    Parameters
    ----------
    model : fitted model
        A least-squares model.
    X, y, sample_weight : array-like, optional
        The data that it was fitted to, as for `zg.explain`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    part : int, default=0
        Which of several targets.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> zg.plots.leverage(zg.LinearRegression().fit(X, y), X, y).get_xlabel()
    'leverage'
    """
    with in_language(language):
        problem = _problem(_subject(model, X, y, sample_weight), part)
        return _drawn(least_squares.leverage, problem, ax)


def boundary(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: "Axes | None" = None,
    part: int | None = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot the boundary, the margins or the tube, and the support vectors.

    With more features than there are axes, the plot is a projection.

    Parameters
    ----------
    model : fitted model
        A support vector machine.
    X, y, sample_weight : array-like, optional
        The data that it was fitted to, as for `zg.explain`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    part : int, optional
        Which sub-problem of a multiclass model. By default, the one with the narrowest margin.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0, 0], [1, 0], [2, 2], [3, 2]], ["a", "a", "b", "b"]
    >>> zg.plots.boundary(zg.SVC().fit(X, y), X, y).get_xlabel()
    'x1'
    """
    with in_language(language):
        return _drawn(svm.boundary, _solution(_subject(model, X, y, sample_weight), part), ax)


def histogram(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: "Axes | None" = None,
    part: int | None = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot the histogram of y·f(x) for a classifier, y - f(x) for a regression, or else f(x).

    Parameters
    ----------
    model : fitted model
        A support vector machine.
    X, y, sample_weight : array-like, optional
        The data that it was fitted to, as for `zg.explain`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    part : int, optional
        Which sub-problem of a multiclass model. By default, the one with the narrowest margin.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0, 0], [1, 0], [2, 2], [3, 2]], ["a", "a", "b", "b"]
    >>> zg.plots.histogram(zg.SVC().fit(X, y), X, y).get_xlabel()
    'y·f(x)'
    """
    with in_language(language):
        return _drawn(svm.histogram, _solution(_subject(model, X, y, sample_weight), part), ax)


def confusion(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: "Axes | None" = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot the confusion matrix.

    Parameters
    ----------
    model : fitted model
        A classifier.
    X, y, sample_weight : array-like, optional
        The data that it was fitted to, as for `zg.explain`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0, 0], [1, 0], [2, 2], [3, 2]], ["a", "a", "b", "b"]
    >>> zg.plots.confusion(zg.SVC().fit(X, y), X, y).get_xlabel()
    'predicted'
    """
    with in_language(language):
        subject = _subject(model, X, y, sample_weight)
        if not subject.spec.classifies:
            raise InputError(
                f"This plot is for a classifier, but the model is: {subject.spec.title}."
            )
        return _drawn(svm.confusion, subject, ax)


def contributions(
    model: object,
    X: Any = None,
    *,
    row: int = 0,
    ax: "Axes | None" = None,
    part: int | None = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot the features or support vectors whose terms add up to one row's prediction.

    Parameters
    ----------
    model : fitted model
        Any model that `zg.explain` takes.
    X : array-like, sparse matrix, frame or path, optional
        Rows to predict, which may be new. A result of `zg.ols` has its own.
    row : int, default=0
        Which of them.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    part : int, optional
        Which sub-problem of a multiclass model, or which of several targets. By default, the
        sub-problem that decided the row's class, or the first target.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> model = zg.LinearRegression().fit([[0], [1], [2]], [1, 3, 4])
    >>> [tick.get_text() for tick in zg.plots.contributions(model, [[5]]).get_yticklabels()]
    ['x1', 'intercept']
    """
    with in_language(language):
        subject = Subject.of(as_fitted(model), X, None, None, training=False)
        terms = RowPrediction(subject, subject.position(row), part).contributions()
        terms.draw(ax := _axes(ax))
        return ax


def coefficients(
    fits: Any,
    *,
    terms: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: "Axes | None" = None,
    language: str = ENGLISH,
) -> "Axes":
    """Plot coefficients with their confidence intervals.

    Parameters
    ----------
    fits : fit, list of fits, or dict of str to fit
        As for `zg.compare`. A dictionary's keys go in the legend.
    terms : str or list of str, optional
        The coefficients to show, as for `zg.compare`. By default, all but the intercept.
    labels : dict of str to str, optional
        Text to show in place of their names.
    alpha : float, default=0.05
        One minus the confidence level.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    language : {"en", "ko"}, default="en"
        That of the labels. Your own names stay as they are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.ols("body_mass_g ~ species + sex", zg.datasets.penguins())
    >>> zg.plots.coefficients(fit).get_xlabel()
    'estimate and 95% confidence interval'
    """
    with in_language(language):
        draw_coefficients(ax := _axes(ax), fits, terms, labels, alpha)
        return ax


def _subject(model: object, X: Any, y: Any, weights: Any) -> Subject:
    return Subject.of(as_fitted(model), X, y, weights).with_targets()


def _problem(subject: Subject, part: int | None, at: ArrayLike | None = None) -> TargetProblem:
    if subject.spec.module != LEAST_SQUARES:
        raise InputError(f"This plot is for least squares, but the model is: {subject.spec.title}.")
    return TargetProblem(subject, part, at)


def _solution(subject: Subject, part: int | None) -> Solution:
    if subject.spec.module != SVM:
        raise InputError(f"This plot is for an SVM, but the model is: {subject.spec.title}.")
    if subject.is_over_centres:
        raise InputError("This plot shows each row's multiplier, so it needs n_centers=None.")
    return solution_of(subject, chosen_part(subject.model, part))


def _drawn(draw: Callable[["Axes", _T], None], what: _T, ax: "Axes | None") -> "Axes":
    draw(ax := _axes(ax), what)
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    require_report_extra()
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
