"""How the settings were chosen, or scored, by cross-validation.

`explain`, and what it returns.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from zerogap.errors import InputError
from zerogap.explanation import terminal
from zerogap.explanation.document import Block, Document, Figure, Section, Table, counted, number
from zerogap.explanation.drawing import heat_map
from zerogap.explanation.prediction import Prediction
from zerogap.explanation.subject import Subject
from zerogap.formats.atomic import replacing
from zerogap.pipelines import final_model
from zerogap.svm.models import SvmModel
from zerogap.tuning.search import Search


def sections(search: Search | None) -> list[Section]:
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


def _grid(search: Search) -> list[Block]:
    down, *others = [(name, list(map(_text, values))) for name, values in search.axes.items()]
    across = others[0] if others else ("", [search.measure])
    values = search.shown.reshape(len(down[1]), -1)
    caption = f"The mean {search.measure} on held-out rows, by {' and '.join(search.axes)}."
    rows = [
        [name, *(number(value, 4) for value in row)]
        for name, row in zip(down[1], values, strict=True)
    ]
    return [
        Figure(partial(heat_map, values=values, across=across, down=down), caption),
        Table([" \\ ".join(search.axes), *across[1]], rows, caption),
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.5g}"


def _missing_extra() -> list[str]:
    return [name for name in ("matplotlib", "jinja2") if find_spec(name) is None]


def require_report_extra() -> None:
    if missing := _missing_extra():
        raise InputError(
            f"Pages and plots need {' and '.join(missing)}: "
            "install the extra with pip install 'zerogap[report]'."
        )


@dataclass(frozen=True, repr=False)
class Explanation(Document):
    """It prints as text, shows as a page in a notebook, and saves as one HTML file."""

    def __repr__(self) -> str:
        return terminal.render(self)

    def _repr_html_(self) -> str | None:
        return None if _missing_extra() else self._html(whole_page=False)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the page to `path`; without one, return it."""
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
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    at: Any = None,
    row: int | None = None,
    part: int | None = None,
    extra: Sequence[Section] = (),
) -> Explanation:
    """Derive a fitted model step by step, on the data that it was fitted to.

    `model` and the data are as for `verify`; a result of `ols` needs no data.
    at: a θ, intercept first, at which to derive least squares in place of the fit.
    row: explain only the prediction for this row of X, which may be new data without y.
    part: which sub-problem of a multiclass model, or which of several targets.
    extra: further sections, to follow the derivation.
    """
    subject = Subject.of(model, X, y, sample_weight, features_only=row is not None)
    search = getattr(final_model(model), "search_", None) if row is None else None
    extra = [*sections(search), *extra]
    return explanation_of(subject, at=at, row=row, part=part, extra=extra)


def explanation_of(
    subject: Subject,
    *,
    at: Any = None,
    row: int | None = None,
    part: int | None = None,
    extra: Sequence[Section] = (),
) -> Explanation:
    is_svm = isinstance(subject.model, SvmModel)
    if at is not None and (is_svm or row is not None):
        raise InputError(
            "'at' is a θ for deriving least squares: it fits neither an SVM nor 'row'."
        )
    if row is not None:
        whole = _as_fitted(subject)
    elif is_svm:
        from zerogap.explanation.svm import report as svm

        whole = svm.report(subject.with_targets(), part)
    else:
        from zerogap.explanation.least_squares import report as least_squares

        whole = least_squares.report(subject.with_targets(), part, at)
    example = Prediction(subject, 0 if row is None else subject.position(row), part).section()
    sections = [*whole.sections, example, *extra]
    return Explanation(whole.title, whole.verdict, whole.ok, whole.opening, sections)


def _as_fitted(subject: Subject) -> Document:
    """The opening for data that may be new, and so cannot check the model."""
    found = subject.model.certificate
    verdict = f"At the fit. {found}" if found is not None else "This model has no certificate."
    return Document(subject.title(), verdict, found is not None and found.ok, [], [])
