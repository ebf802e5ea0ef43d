"""`zerogap explain`, and the page of `zerogap fit --report`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from zerogap.cli.options import Data, Reading
from zerogap.errors import InputError
from zerogap.explanation.report import explanation_of, require_report_extra, search_sections
from zerogap.explanation.subject import Subject
from zerogap.fitted import CoreRows, as_fitted
from zerogap.formats.atomic import require_writable
from zerogap.text import printable

_FIRST_ROW = 1  # As people count the rows of a file.


def explain(
    model: Path,
    data: Data,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    at: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    row: int | None = None,
    part: int | None = None,
    reading: Reading = Reading(),
) -> None:
    """Derive a model step by step on its own data, from the certificate to one prediction.

    Parameters
    ----------
    model
        A .zg file.
    data
        The table, or the file in LIBSVM's format, that it was fitted to.
    output
        Write one self-contained HTML page, with plots, in place of the text.
    at
        Derive least squares at these coefficients, intercept first: 2,0.5,0.5.
    row
        Explain only the prediction for this row, from 1 below the header. The data may be new.
    part
        Which sub-problem of a multiclass model, or which of several targets, counted from 0.
    """
    from zerogap.cli import inputs

    if output:
        require_writable(output, model, data)
        require_report_extra()
    theta, loaded = None if at is None else _numbers(at), inputs.load_model(model)
    if row is None:
        subject = _subject(*inputs.with_training_data(loaded, data, reading))
    else:
        subject = _to_predict(loaded, data, reading)
    explanation = explanation_of(subject, at=theta, row=row, part=part)
    if output:
        explanation.to_html(output)
    print(printable(f"Wrote {output}.") if output else explanation)


def write_report(model: Any, rows: Any, path: Path, search: Any = None) -> None:
    """The page for a model that was just fitted to these `Encoded` rows, perhaps after a search."""
    explanation_of(_subject(model, rows), extra=search_sections(search)).to_html(path)
    print(printable(f"Wrote {path}."))


def _subject(model: Any, encoded: Any) -> Subject:
    fitted = as_fitted(model)
    rows = CoreRows(fitted.core, encoded.X, encoded.y, encoded.weights, encoded.kept)
    return Subject.of_rows(fitted, rows, _FIRST_ROW)


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.strip("()[] ").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--at takes numbers, as in 2,0.5,0.5; got {text!r}.") from None


def _to_predict(model: Any, data: str, reading: Reading) -> Subject:
    """The rows' features, which need no targets."""
    from zerogap.cli import inputs
    from zerogap.tables.source import Source

    source = Source(data)
    if source.format == "libsvm":
        rows = inputs.read_libsvm(source)
        subject = Subject.of(as_fitted(inputs.by_index(model)), rows, None, None, training=False)
        return replace(subject, first_row=_FIRST_ROW)
    recipe, table = inputs.with_table(model, source, reading)
    return _subject(recipe, recipe.features(table))
