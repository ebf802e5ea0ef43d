"""`zerogap explain`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from zerogap.cli.fit.options import (
    Columns,
    Errors,
    Parameters,
    Request,
    Running,
    Tuning,
    flag,
    given_options,
    model_named,
    model_names,
)
from zerogap.cli.options import Data, FileOptions, Language, Reading
from zerogap.cli.report import FIRST_ROW, subject_of
from zerogap.errors import InputError
from zerogap.explanation.report import explanation_of, require_report_extra
from zerogap.explanation.subject import Subject
from zerogap.fitted import as_fitted
from zerogap.formats.atomic import require_writable
from zerogap.language import ENGLISH, require_language
from zerogap.tables.options import ReadOptions
from zerogap.text import printable

_MODEL_HELP = f"With DATA alone, the model to fit: auto, {model_names()}."


def explain(
    model_or_data: Data,
    data: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    language: Language = ENGLISH,
    at: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    row: int | None = None,
    part: int | None = None,
    model: Annotated[str | None, Parameter(alias="-m", help=_MODEL_HELP)] = None,
    columns: Columns = Columns(),
    parameters: Parameters = Parameters(),
    tuning: Tuning = Tuning(),
    errors: Errors = Errors(),
    reading: FileOptions = ReadOptions(),
) -> None:
    """Derive a model step by step on its own data: MODEL DATA, or DATA --target COLUMN to fit it.

    Parameters
    ----------
    model_or_data
        A .zg file. Or, alone, the data to fit first, with the options of zerogap fit.
    data
        The table, or the file in LIBSVM's format, that the model was fitted to.
    output
        Write one self-contained HTML page, with plots and things to try, in place of the text.
    at
        Derive least squares at these coefficients, intercept first: 2,0.5,0.5.
    row
        Explain only the prediction for this row, from 1 below the header. The data may be new.
    part
        Which sub-problem of a multiclass model, or which of several targets, counted from 0.
    """
    from zerogap.cli import inputs
    from zerogap.tables.source import Source

    require_language(language)
    theta, search = None if at is None else _numbers(at), None
    if output:
        require_report_extra()
    if data is None:
        from zerogap.cli.fit import steps

        if model_or_data.endswith(".zg"):
            raise InputError(
                f"{model_or_data} is a model: give the data that it was fitted to too."
            )
        require_writable(output, *(source := Source(model_or_data)).paths)
        spec = model_named(model or "auto")
        outcome = steps.fit(
            source, Request(spec, columns, parameters, errors, Running(), reading, tuning)
        )
        subject, search = subject_of(outcome.model, outcome.examples.whole()), outcome.search
    else:
        _refuse_fit_options(model, columns, parameters, tuning, errors)
        require_writable(output, model_or_data, data)
        loaded = inputs.load_model(model_or_data)
        options = Reading(**vars(reading), target=columns.target, weights=columns.weights)
        if row is None:
            subject = subject_of(*inputs.with_training_data(loaded, data, options))
        else:
            subject = _to_predict(loaded, data, options)
    explanation = explanation_of(
        subject, at=theta, row=row, part=part, search=search, language=language
    )
    if output:
        explanation.to_html(output)
    print(printable(f"Wrote {output}.") if output else explanation)


def _refuse_fit_options(model: str | None, *groups: object) -> None:
    """All but --target and --weights, which also say what a model from Python was fitted to."""
    for name in ["model"] * bool(model) + given_options(*groups):
        if name not in ("target", "weights"):
            raise InputError(f"{flag(name)} is for a new fit: leave out the model's file.")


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
        return replace(subject, first_row=FIRST_ROW)
    recipe, table = inputs.with_table(model, source, reading)
    return subject_of(recipe, recipe.features(table))
