"""`explain`: a family's results, one prediction and any cross-validation, then its derivation."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import ArrayLike

from zerogap.errors import InputError
from zerogap.explanation import terminal
from zerogap.explanation.document import Block, Document, Figure, Section, Table, number, sentences
from zerogap.explanation.drawing import heat_map
from zerogap.explanation.prediction import RowPrediction
from zerogap.explanation.subject import Subject
from zerogap.fitted import as_fitted
from zerogap.formats.atomic import replacing
from zerogap.language import ENGLISH, in_language, tr
from zerogap.registry import KERNEL_RIDGE, LASSO, LEAST_SQUARES, QUANTILE, SVM
from zerogap.text import for_stdout

if TYPE_CHECKING:
    from zerogap.tuning.search import Search

# By a model's family: the module whose `report(subject, part, at)` derives its fit.
REPORTS = {
    KERNEL_RIDGE: "zerogap.explanation.kernel_ridge",
    LASSO: "zerogap.explanation.lasso",
    LEAST_SQUARES: "zerogap.explanation.least_squares.report",
    QUANTILE: "zerogap.explanation.quantile",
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
    language : str
        That of its text.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2]], [1, 3, 4]
    >>> explanation = zg.explain(zg.LinearRegression().fit(X, y), X, y)
    >>> explanation.title, explanation.ok
    ('Least squares', True)
    """

    def __repr__(self) -> str:
        return for_stdout(terminal.render, self)

    def to_text(self) -> str:
        """The text with all its symbols. Printing spells out any that the output cannot encode.

        Returns
        -------
        str
            Aligned for a fixed-width font.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0], [1], [2]], [1, 3, 4]
        >>> "XᵀX" in zg.explain(zg.LinearRegression().fit(X, y), X, y).to_text()
        True
        """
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
    feature_names: Iterable[str] | None = None,
    language: str = ENGLISH,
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
        Derive least squares at these coefficients, intercept first. By default, at round numbers
        some way from the fit, where the gradient has something to show.
    row : int, optional
        Explain only the prediction for this row of X, counted from 0. X may then be new data
        without y, and the certificate shown is the fit's own. The report numbers rows from 1.
    part : int, optional
        Which sub-problem of a multiclass model, or which of several targets, counted from 0. By
        default, the sub-problem with the narrowest margin, or the first target.
    extra : sequence of Section, default=()
        Further sections, made of the blocks in `zerogap.explanation.document`.
    feature_names : sequence of str, optional
        Names for the model's features, in place of a frame's own or x1, x2 and so on.
    language : {"en", "ko"}, default="en"
        English or Korean. Your own names and `extra` stay as they are.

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
    'The fit'
    >>> zg.explain(model, [[5]], row=0).sections[0].blocks[0]
    'The model predicts y = 8.66667.'
    >>> zg.explain(model, X, y, feature_names=["면적"], language="ko").title
    '최소제곱법'
    """
    fitted = as_fitted(model)
    subject = Subject.of(fitted, X, y, sample_weight, training=row is None).named(feature_names)
    search = fitted.search if row is None else None
    return explanation_of(
        subject, at=at, row=row, part=part, search=search, extra=extra, language=language
    )


def explanation_of(
    subject: Subject,
    *,
    at: ArrayLike | None = None,
    row: int | None = None,
    part: int | None = None,
    search: "Search | None" = None,
    extra: Sequence[Section] = (),
    language: str = ENGLISH,
) -> Explanation:
    if at is not None and (row is not None or subject.spec.module != LEAST_SQUARES):
        raise InputError(
            "'at' is a θ for deriving least squares or ridge: it goes with no other model, and not "
            "with 'row'."
        )
    with in_language(language):
        if row is None:
            # The coefficients of centres are no multipliers, which an SVM's derivation rests on.
            family = KERNEL_RIDGE if subject.is_over_centres else subject.spec.module
            report = import_module(REPORTS[family]).report
            fit, position = report(subject.with_targets(), part, at), 0
        else:
            fit, position = _stored_verdict(subject), subject.position(row)
        results = list(takewhile(lambda section: not section.is_derivation, fit.sections))
        sections = [
            *results,
            RowPrediction(subject, position, part).section(),
            *_search_sections(search),
            *fit.sections[len(results) :],
            *extra,
        ]
    return Explanation(fit.title, fit.verdict, fit.ok, fit.opening, sections, language)


def _stored_verdict(subject: Subject) -> Document:
    """The opening for data that may be new, and so cannot check the model."""
    if (found := subject.model.certificate) is None:
        return Document(subject.title(), tr("This model has no certificate."), False, [], [])
    return Document(subject.title(), sentences(tr("At the fit."), str(found)), found.ok, [], [])


def _search_sections(search: "Search | None") -> list[Section]:
    """How the settings were chosen, or scored, by cross-validation."""
    if search is None:
        return []
    shown, measure = search.shown, tr(search.measure)
    score = number(shown.flat[search.best_index], 4)
    method = tr(
        "Each of {count:,} folds was held out in turn, and predicted by a fit to the other rows.",
        count=search.scores.shape[-1],
    )
    if shown.size == 1:
        found = tr(
            "The mean {measure} on the held-out rows is {score}.", measure=measure, score=score
        )
        return [Section(tr("Cross-validation"), [sentences(method, found)])]
    found = tr(
        "The best of {count:,} settings is {best}, whose mean {measure} on the held-out rows is "
        "{score}. That is a little optimistic, since the same rows chose it. The model was then "
        "fitted to every row.",
        count=shown.size,
        best=", ".join(f"{name} = {_text(value)}" for name, value in search.best.items()),
        measure=measure,
        score=score,
    )
    return [Section(tr("Choosing the settings"), [sentences(method, found), *_grid(search)])]


def _grid(search: "Search") -> list[Block]:
    down, *others = [(name, list(map(_text, values))) for name, values in search.axes.items()]
    across = others[0] if others else ("", [tr(search.measure)])
    values = search.shown.reshape(len(down[1]), -1)
    caption = tr(
        "The mean {measure} on held-out rows, by {settings}.",
        measure=tr(search.measure),
        settings=", ".join(search.axes),
    )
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
