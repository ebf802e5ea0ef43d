"""The report on a model and its table, for `zerogap explain` and `zerogap fit --report`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zerogap.explanation.document import Section
from zerogap.explanation.report import explanation_of
from zerogap.explanation.subject import Subject
from zerogap.fitted import CoreRows, as_fitted

if TYPE_CHECKING:
    from zerogap.cli.fit.steps import Outcome
    from zerogap.tables.recipe import Encoded

FIRST_ROW = 1  # As people count the rows of a file.


def subject_of(model: Any, encoded: "Encoded") -> Subject:
    fitted = as_fitted(model)
    rows = CoreRows(fitted.core, encoded.X, encoded.y, encoded.weights, encoded.kept)
    return Subject.of_rows(fitted, rows, FIRST_ROW)


def write_report(
    outcome: "Outcome", path: Path, language: str, scores: Sequence[Section] = ()
) -> None:
    """The page for a model that was just fitted. `scores` come before the derivation."""
    subject = subject_of(outcome.model, outcome.examples.whole())
    report = explanation_of(subject, search=outcome.search, language=language)
    at = len(list(takewhile(lambda section: not section.is_derivation, report.sections)))
    replace(report, sections=[*report.sections[:at], *scores, *report.sections[at:]]).to_html(path)
