"""`explain`, and what it returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from zerogap.errors import InputError
from zerogap.explanation import terminal, tuning
from zerogap.explanation.document import Document, Section
from zerogap.explanation.prediction import Prediction
from zerogap.explanation.subject import Subject
from zerogap.io.atomic import replacing
from zerogap.pipelines import final_model
from zerogap.svm.models import SvmModel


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
        from zerogap.explanation.page.rendering import render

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
    extra = [*tuning.sections(search), *extra]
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
