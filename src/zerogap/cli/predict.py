"""`zerogap predict`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from zerogap.cli.options import Data, Extras, FileOptions, Json
from zerogap.formats.atomic import require_writable
from zerogap.tables.options import ReadOptions
from zerogap.text import printable, printable_json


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
        Write this file: .xlsx, .parquet, .arrow; or .csv, .tsv, .json, .jsonl, compressed or not.
    json
        Write JSON: an array with an object for each row.
    device
        cpu, or cuda to compute a kernel SVM's predictions on a GPU.
    """
    from zerogap.cli import inputs
    from zerogap.cli.predictions import predictions
    from zerogap.cli.table_output import DELIMITED, TEXT_FORMATS, format_of, write_table
    from zerogap.tables.model import TableModel
    from zerogap.tables.source import Source

    loaded, source = inputs.on_device(inputs.load_model(model), device), Source(data)
    require_writable(output, model, *source.paths)
    ending = format_of(output, json)
    if ending not in DELIMITED and isinstance(loaded, TableModel):  # They have types of their own.
        loaded = replace(loaded, spellings=())
    batches = predictions(loaded, source, extras, reading)
    if output is not None:
        write_table(batches, output, ending)
        return
    pieces = TEXT_FORMATS[ending](batches)
    if sys.stdout.isatty():  # A file or a pipe gets the users' text as it is.
        pieces = map(printable_json if json else partial(printable, keep="\n"), pieces)
    sys.stdout.writelines(pieces)
