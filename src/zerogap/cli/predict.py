"""`zerogap predict`."""

import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from zerogap.cli.options import Data, FileOptions, Json
from zerogap.formats.atomic import replacing, require_writable
from zerogap.tables.options import ReadOptions
from zerogap.text import printable, printable_json


@Parameter(name="*", group=Group("More columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Extras:
    keep: Annotated[tuple[str, ...] | None, Parameter(consume_multiple=True)] = None
    "Input columns to copy, with commas or spaces between."

    scores: Annotated[bool, Parameter(show_default=False)] = False
    "An SVM's decision values."

    probabilities: Annotated[bool, Parameter(show_default=False)] = False
    "Each class's probability, from a model fitted with --probability."

    interval: Literal["prediction", "confidence"] | None = None
    "For least squares, the bounds of a new observation, or of the mean response."

    level: float | None = None
    "The coverage of --interval, if not 0.95."


def predict(
    model: Path,
    data: Data,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    json: Json = False,
    device: str = "cpu",
    extras: Extras = Extras(),
    reading: FileOptions = ReadOptions(),
) -> None:
    """Apply a model to a table, and write CSV with one line for each row.

    Parameters
    ----------
    model
        A .zg file, or a model of LIBSVM or LIBLINEAR.
    data
        Anything that fit reads. Columns are matched by name.
    output
        Write this file, and not standard output.
    json
        Write JSON: an array with an object for each row.
    device
        cpu, or cuda to compute a kernel SVM's predictions on a GPU.
    """
    from zerogap.cli import inputs
    from zerogap.cli.output import csv_pieces, json_pieces
    from zerogap.cli.predictions import predictions
    from zerogap.tables.source import Source

    loaded, source = inputs.on_device(inputs.load_model(model), device), Source(data)
    require_writable(output, model, *source.paths)
    if json and hasattr(loaded, "spellings"):  # JSON has its own way to write a number.
        loaded = replace(loaded, spellings=())
    pieces = (json_pieces if json else csv_pieces)(predictions(loaded, source, extras, reading))
    if output is None:
        if sys.stdout.isatty():  # A file or a pipe gets the users' text as it is.
            pieces = map(printable_json if json else partial(printable, keep="\n"), pieces)
        sys.stdout.writelines(pieces)
        return
    with replacing(output) as file:
        file.writelines(piece.encode() for piece in pieces)
