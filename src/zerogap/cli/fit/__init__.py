"""`zerogap fit`."""

import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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

if TYPE_CHECKING:
    from zerogap.explanation.document import Section
    from zerogap.formula.panel import Parts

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
    from zerogap.cli.fit import solve, steps, summary
    from zerogap.cli.output import print_json
    from zerogap.formats.zg import save_model
    from zerogap.tables.source import Source

    test = data if test_sheet and test is None else test
    source, held_out = Source(data), None if test is None else Source(test)
    read = [*source.paths, *(held_out.paths if held_out else ())]
    require_writable(output, *read)
    require_writable(report, *read, *filter(None, [output]))
    if report:
        from zerogap.cli.report import write_report
        from zerogap.explanation.report import require_report_extra

        require_report_extra()
        require_language(language)
    elif language != ENGLISH:
        raise InputError("--language is that of the report, so it goes with --report.")
    afterwards.check(columns.formula)
    columns = replace(columns, formula=_as_held(columns.formula, afterwards))
    request = Request(model_named(model), columns, parameters, errors, running, reading, tuning)
    if test_sheet and held_out is not None and held_out.format != "workbook":
        raise InputError(f"--test-sheet needs a workbook, and {test} is none.")
    tables: dict[str, Any] = {}
    if (parts := _panel_parts(columns.formula)) is not None:
        from zerogap.cli.fit import panel

        if report:
            raise InputError("--report does not go with absorbed effects, instruments or lags.")
        absorbed, tables = panel.fit(source, request, parts, afterwards)
        fitted: object = absorbed
        facts, text = panel.facts_of(absorbed), partial(panel.text, absorbed)
    else:
        if afterwards.has_tests:
            from zerogap.cli.fit import panel

            tables = panel.tests_of_plain_formula(source, request, afterwards)
        with solve.connected(running.scheduler) if running.scheduler else nullcontext():
            outcome = steps.fit(source, request)
        fitted, facts = outcome.model, summary.facts_of(outcome)
        text = partial(summary.text, outcome)
    facts["output"] = output and str(output)
    if output:
        save_model(fitted, output)
    if not json:
        print(text(facts))
    if tables:
        from zerogap.cli.fit import afterwards as tests

        facts |= tests.facts(tables)
        if not json:
            print(f"\n{tests.text(tables)}")
    scores: Sequence[Section] = ()
    if held_out is not None:  # After the saving, so that a faulty table does not cost the fit.
        from zerogap.cli.evaluate import presentation, scoring

        options = Reading(**vars(replace(reading, sheet=test_sheet)))
        evaluation = scoring.evaluation_of(fitted, held_out, options)
        facts["test_score"] = presentation.facts(evaluation)
        if not json:
            print(
                f"\n{presentation.document(evaluation, str(test))}", end="\n\n" if report else "\n"
            )
        if report:
            scores = presentation.for_report(evaluation, str(test), language)
    if json:
        print_json(facts)
    if report:
        with redirect_stdout(sys.stderr if json else sys.stdout):
            write_report(outcome, report, language, scores)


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
