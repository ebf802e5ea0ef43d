"""`explain`: a family's derivation of the fit, then one prediction, then any cross-validation."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import ArrayLike

from zerogap.errors import InputError
from zerogap.explanation import terminal
from zerogap.explanation.document import Block, Document, Figure, Section, Table, counted, number
from zerogap.explanation.drawing import heat_map
from zerogap.explanation.prediction import RowPrediction
from zerogap.explanation.subject import Subject
from zerogap.fitted import as_fitted
from zerogap.formats.atomic import replacing
from zerogap.registry import LEAST_SQUARES, SVM

if TYPE_CHECKING:
    from zerogap.tuning.search import Search

# By a model's family: the module whose `report(subject, part, at)` derives its fit.
REPORTS = {
    LEAST_SQUARES: "zerogap.explanation.least_squares.report",
    SVM: "zerogap.explanation.svm.report",
}


@dataclass(frozen=True, repr=False)
class Explanation(Document):
    """A derivation that prints as text, shows as a page in a notebook, and saves as HTML.

    Attributes
    ----------
    title : str
        The kind of model, and its target.
    verdict : str
        The certificate, in a sentence.
    ok : bool
        Whether the certificate proves the model optimal.
    opening : sequence of blocks
        The headline figures, and what data this is.
    sections : sequence of Section
        The steps, made of the blocks in `zerogap.explanation.document`.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2]], [1, 3, 4]
    >>> explanation = zg.explain(zg.LinearRegression().fit(X, y), X, y)
    >>> explanation.title, explanation.ok
    ('Least squares', True)
    """

    def __repr__(self) -> str:
        return terminal.render(self)

    def _repr_html_(self) -> str | None:
        return None if _missing_extra() else self._html(whole_page=False)

    @overload
    def to_html(self, path: None = None) -> str: ...
    @overload
    def to_html(self, path: str | os.PathLike[str]) -> None: ...
    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Render one HTML page, with plots, that needs no network. It needs the `report` extra.

        Parameters
        ----------
        path : str or path-like, optional
            The file to write. An earlier file stays whole if this fails.

        Returns
        -------
        str or None
            The page, if there is no `path`.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0], [1], [2]], [1, 3, 4]
        >>> page = zg.explain(zg.LinearRegression().fit(X, y), X, row=0).to_html()
        >>> "<title>Least squares</title>" in page
        True
        """
        page = self._html(whole_page=True)
        if path is None:
            return page
        with replacing(path) as file:
            file.write(page.encode())
        return None

    def _html(self, whole_page: bool) -> str:
        require_report_extra()
        from zerogap.explanation.html import render

        return render(self, whole_page=whole_page)


def explain(
    model: object,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    at: ArrayLike | None = None,
    row: int | None = None,
    part: int | None = None,
    extra: Sequence[Section] = (),
) -> Explanation:
    """Recompute a fitted model's certificate, and derive the fit step by step on its own data.

    Parameters
    ----------
    model : fitted model
        Any model that `zg.verify` takes.
    X : array-like, sparse matrix, frame or path, optional
        The data that the model was fitted to, as for `zg.verify`. A result of `zg.ols` needs none.
    y : array-like, optional
        The targets, unless the model needs none or a table holds them.
    sample_weight : array-like of shape (n_rows,), optional
        The weights of the fit.
    at : array-like, optional
        Derive least squares at these coefficients, intercept first, in place of the fitted ones.
    row : int, optional
        Explain only the prediction for this row of X, counted from 0. X may then be new data
        without y, and the certificate shown is the fit's own.
    part : int, optional
        Which sub-problem of a multiclass model, or which of several targets, counted from 0. By
        default, the sub-problem with the narrowest margin, or the first target.
    extra : sequence of Section, default=()
        Further sections, made of the blocks in `zerogap.explanation.document`.

    Returns
    -------
    Explanation
        Print it, show it in a notebook, or call its `to_html`.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2]], [1, 3, 4]
    >>> model = zg.LinearRegression().fit(X, y)
    >>> zg.explain(model, X, y).sections[0].title
    'Residuals and loss'
    >>> zg.explain(model, [[5]], row=0).sections[0].blocks[0]
    'The model predicts y = 8.66667.'
    """
    fitted = as_fitted(model)
    subject = Subject.of(fitted, X, y, sample_weight, training=row is None)
    if row is None:
        extra = [*search_sections(fitted.search), *extra]
    return explanation_of(subject, at=at, row=row, part=part, extra=extra)


def explanation_of(
    subject: Subject,
    *,
    at: ArrayLike | None = None,
    row: int | None = None,
    part: int | None = None,
    extra: Sequence[Section] = (),
) -> Explanation:
    if at is not None and (row is not None or subject.spec.module != LEAST_SQUARES):
        raise InputError(
            "'at' is a θ for deriving least squares: it fits neither an SVM nor 'row'."
        )
    if row is None:
        report = import_module(REPORTS[subject.spec.module]).report
        fit, position = report(subject.with_targets(), part, at), 0
    else:
        fit, position = _stored_verdict(subject), subject.position(row)
    sections = [*fit.sections, RowPrediction(subject, position, part).section(), *extra]
    return Explanation(fit.title, fit.verdict, fit.ok, fit.opening, sections)


def _stored_verdict(subject: Subject) -> Document:
    """The opening for data that may be new, and so cannot check the model."""
    found = subject.model.certificate
    verdict = f"At the fit. {found}" if found is not None else "This model has no certificate."
    return Document(subject.title(), verdict, found is not None and found.ok, [], [])


def search_sections(search: "Search | None") -> list[Section]:
    """How the settings were chosen, or scored, by cross-validation."""
    if search is None:
        return []
    shown, folds = search.shown, counted(search.scores.shape[-1], "fold")
    best = ", ".join(f"{name} = {_text(value)}" for name, value in search.best.items())
    score = f"{search.measure} on the held-out rows is {number(shown.flat[search.best_index], 4)}"
    method = f"Each of {folds} was held out in turn, and predicted by a fit to the other rows."
    if shown.size == 1:
        return [Section("Cross-validation", [f"{method} The mean {score}."])]
    verdict = (
        f"{method} The best of {shown.size} settings is {best}, whose mean {score}. That is a "
        "little optimistic, since the same rows chose it. The model was then fitted to every row."
    )
    return [Section("Choosing the settings", [verdict, *_grid(search)])]


def _grid(search: "Search") -> list[Block]:
    down, *others = [(name, list(map(_text, values))) for name, values in search.axes.items()]
    across = others[0] if others else ("", [search.measure])
    values = search.shown.reshape(len(down[1]), -1)
    caption = f"The mean {search.measure} on held-out rows, by {' and '.join(search.axes)}."
    rows = [
        [name, *(number(value, 4) for value in row)]
        for name, row in zip(down[1], values, strict=True)
    ]
    return [
        Figure(partial(heat_map, values=values, x_axis=across, y_axis=down), caption),
        Table([" \\ ".join(search.axes), *across[1]], rows, caption),
    ]


def _text(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.5g}"


def _missing_extra() -> list[str]:
    return [name for name in ("matplotlib", "jinja2") if find_spec(name) is None]


def require_report_extra() -> None:
    if missing := _missing_extra():
        raise InputError(
            f"Pages and plots need {' and '.join(missing)}: "
            "install the extra with pip install 'zerogap[report]'."
        )
