"""The report on a model and its table, for `zerogap explain` and `zerogap fit --report`."""

from pathlib import Path
from typing import Any

from zerogap.explanation.report import explanation_of
from zerogap.explanation.subject import Subject
from zerogap.fitted import CoreRows, as_fitted
from zerogap.text import printable

FIRST_ROW = 1  # As people count the rows of a file.


def subject_of(model: Any, encoded: Any) -> Subject:
    fitted = as_fitted(model)
    rows = CoreRows(fitted.core, encoded.X, encoded.y, encoded.weights, encoded.kept)
    return Subject.of_rows(fitted, rows, FIRST_ROW)


def write_report(model: Any, rows: Any, path: Path, search: Any, language: str) -> None:
    """The page for a model that was just fitted to these `Encoded` rows, perhaps after a search."""
    explanation_of(subject_of(model, rows), search=search, language=language).to_html(path)
    print(printable(f"Wrote {path}."))
