"""`zerogap fit`."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from cyclopts import Parameter

from zerogap.cli.fit.options import (
    Afterwards,
    Columns,
    Errors,
    Parameters,
    Request,
    Running,
    Tuning,
    model_named,
    model_names,
)
from zerogap.cli.options import Data, FileOptions, Json, Language, Reading
from zerogap.errors import InputError
from zerogap.formats.atomic import require_writable
from zerogap.language import ENGLISH, require_language
from zerogap.tables.options import ReadOptions
from zerogap.text import printable

if TYPE_CHECKING:
    from zerogap.cli.fit.steps import Outcome
    from zerogap.explanation.document import Section
    from zerogap.formula.panel import Parts
    from zerogap.tables.source import Source

_MODEL_HELP = (
    f"{model_names()}. "
    "auto is svc for a target of labels or of two values, and otherwise least-squares; "
    "or a linear SVM if a column holds free text."
)


def fit(
    data: Data,
    /,
    *,
    model: Annotated[str, Parameter(alias="-m", help=_MODEL_HELP)] = "auto",
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    report: Path | None = None,
    language: Language = ENGLISH,
    test: Data | None = None,
    test_sheet: str | None = None,
    json: Json = False,
    columns: Columns = Columns(),
    parameters: Parameters = Parameters(),
    tuning: Tuning = Tuning(),
    errors: Errors = Errors(),
    afterwards: Afterwards = Afterwards(),
    running: Running = Running(),
    reading: FileOptions = ReadOptions(),
) -> None:
    """Fit a model to a table, and prove that it is the best one.

    Parameters
    ----------
    data
        A table (CSV, Excel, Parquet, Stata...) or LIBSVM's data: a file, folder, quoted glob or -.
    output
        Save the model in this .zg file.
    report
        Write the derivation of the fit to this HTML file.
    test
        Score the model on this other table, as zerogap evaluate does.
    test_sheet
        The sheet to score on: of the workbook of --test, or else of DATA.
    json
        Print the result as JSON.
    """
    from zerogap.cli.output import print_json
    from zerogap.formats.zg import save_model
    from zerogap.tables.source import Source

    test = data if test_sheet and test is None else test
    source, held_out = Source(data), None if test is None else Source(test)
    if test_sheet and held_out is not None and held_out.format != "workbook":
        raise InputError(f"--test-sheet needs a workbook, and {test} is none.")
    read = [*source.paths, *(held_out.paths if held_out else ())]
    require_writable(output, *read)
    require_writable(report, *read, *filter(None, [output]))
    afterwards.check(columns.formula)
    columns = replace(columns, formula=_as_held(columns.formula, afterwards))
    _check_report(report, language, columns.formula)
    request = Request(model_named(model), columns, parameters, errors, running, reading, tuning)

    fitted, facts, text, tests, outcome = _fit(source, request, afterwards)
    facts["output"] = output and str(output)
    if output:
        save_model(fitted, output)
    if not json:
        print(text(facts))
    if tests:
        from zerogap.cli.fit import postestimation

        facts |= postestimation.facts(tests)
        if not json:
            print(f"\n{postestimation.text(tests)}")
    scores: Sequence[Section] = ()
    if held_out is not None:  # After the saving, so that a faulty table does not cost the fit.
        from zerogap.cli.evaluate import presentation, scoring

        options = Reading(**vars(replace(reading, sheet=test_sheet)))
        evaluation = scoring.evaluation_of(fitted, held_out, options)
        facts["test_score"] = presentation.facts(evaluation)
        scores = presentation.for_report(evaluation, str(test), language) if report else ()
        if not json:
            print(f"\n{presentation.document(evaluation, str(test))}")
    if json:
        print_json(facts)
    if report and outcome is not None:
        from zerogap.cli.report import write_report

        write_report(outcome, report, language, scores)
        print(printable(f"Wrote {report}."), file=sys.stderr if json else sys.stdout)


class _Result(NamedTuple):
    model: object
    facts: dict[str, Any]
    text: Callable[[dict[str, Any]], str]  # The summary, from those facts.
    tests: dict[str, Any]  # The tables that `Afterwards` asked for.
    outcome: "Outcome | None"  # What a report needs. A panel has none.


def _fit(source: "Source", request: Request, afterwards: Afterwards) -> _Result:
    from zerogap.cli.fit import solve, steps, summary

    parts = _panel_parts(request.columns.formula)
    tests: dict[str, Any] = {}
    if parts is not None or afterwards.has_tests:
        from zerogap.cli.fit import panel

        if parts is not None:
            model, tests = panel.fit(source, request, parts, afterwards)
            return _Result(model, panel.facts_of(model), partial(panel.text, model), tests, None)
        tests = panel.tests_of_plain_formula(source, request, afterwards)
    scheduler = request.running.scheduler
    with solve.connected(scheduler) if scheduler else nullcontext():
        outcome = steps.fit(source, request)
    text = partial(summary.text, outcome)
    return _Result(outcome.model, summary.facts_of(outcome), text, tests, outcome)


def _check_report(report: Path | None, language: str, formula: str | None) -> None:
    if report is None:
        if language != ENGLISH:
            raise InputError("--language is that of the report, so it goes with --report.")
        return
    from zerogap.explanation.report import require_report_extra

    require_report_extra()
    require_language(language)
    if _panel_parts(formula) is not None:
        raise InputError("--report does not go with absorbed effects, instruments or lags.")


def _as_held(formula: str | None, asked: Afterwards) -> str | None:
    """Times join rows of different batches, so their formula is a panel's, with no effects."""
    if formula is None or _panel_parts(formula) is not None:
        return formula
    is_timed = asked.time or asked.unit or re.search(r"(?<![\w.`])lag\s*\(", formula)
    return f"{formula} | 0" if is_timed else formula


def _panel_parts(formula: str | None) -> "Parts | None":
    if formula is None:  # Formulas need pandas, which is slow to import.
        return None
    from zerogap.formula.panel import parts_of

    return parts_of(formula)
