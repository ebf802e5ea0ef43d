"""`zerogap evaluate`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from zerogap.cli.options import Data, Json, Language, Reading
from zerogap.formats.atomic import require_writable
from zerogap.text import printable


def evaluate(
    model: Path,
    data: Data,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias=("-o", "--report"))] = None,
    outliers: Annotated[tuple[str, ...] | None, Parameter(allow_leading_hyphen=True)] = None,
    json: Json = False,
    language: Language = "en",
    reading: Reading = Reading(),
) -> None:
    """Score a model on rows whose answers are known, with 95% confidence intervals.

    Parameters
    ----------
    model
        A .zg file, or a model of LIBSVM or LIBLINEAR.
    data
        Anything that fit reads, with the target. Rows that were fitted give too good a score.
    output
        Also write one self-contained HTML page, with plots.
    outliers
        For a one-class model, the --target's label for an outlier, if not -1. Repeat it for more.
    json
        Print the scores as JSON.
    """
    from zerogap.cli import inputs
    from zerogap.cli.evaluate import presentation
    from zerogap.cli.evaluate.scoring import evaluation_of
    from zerogap.cli.output import print_json
    from zerogap.explanation.report import require_report_extra
    from zerogap.tables.source import Source

    source = Source(data)
    if output:
        require_writable(output, model, *source.paths)
        require_report_extra()
    evaluation = evaluation_of(inputs.load_model(model), source, reading, outliers or ())
    document = presentation.document(evaluation, data, language)
    if output:
        document.to_html(output)
    if json:
        print_json(presentation.facts(evaluation))
    else:
        print(document, *([printable(f"Wrote {output}.")] if output else []), sep="\n\n")
