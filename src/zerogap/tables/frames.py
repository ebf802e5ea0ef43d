"""Data frames, and the files whose columns have types as theirs do, as batches."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from zerogap.errors import InputError
from zerogap.tables.batch import CELLS_PER_BATCH, Batch, column_names

_BATCHES_PER_READ = 4  # Of Parquet, where each read decodes its first row group from the start.


def parquet_batches(stream: io.BufferedReader, name: str) -> Iterator[Batch]:
    on_disk = isinstance(stream.raw, io.FileIO) and stream.seekable()
    content = stream if on_disk else stream.read()
    # Polars reads from where a file stands, and does not put it back.
    with Path(name).open("rb") if on_disk else nullcontext(content) as footer:
        index = _stored_index(pl.read_parquet_metadata(footer).get("pandas"))
    scan = pl.scan_parquet(content)
    rows, done = 1 + CELLS_PER_BATCH // max(1, scan.collect_schema().len()), 0
    for start in range(0, scan.select(pl.len()).collect().item(), step := _BATCHES_PER_READ * rows):
        for cells in scan.slice(start, step).collect().iter_slices(rows):
            yield replace(frame_batch(cells, name, first_row=done + 1), index=index)
            done += cells.height


def _stored_index(description: str | None) -> list[str]:
    try:
        return [
            name for name in json.loads(description or "")["index_columns"] if isinstance(name, str)
        ]
    except (ValueError, LookupError, TypeError):
        return []


def _stata(file: io.BytesIO) -> Any:
    import pandas as pd

    return pd.read_stata(file)


def _sas(file: io.BytesIO) -> Any:
    import pandas as pd

    return pd.read_sas(file, format="sas7bdat", encoding="infer")


def _arff(file: io.BytesIO) -> pl.DataFrame:
    from scipy.io.arff import loadarff

    rows, _ = loadarff(io.TextIOWrapper(file, "utf-8-sig"))
    columns = {name: rows[name] for name in rows.dtype.names}
    as_text = {"S": "U", "M": "datetime64[ms]"}
    return pl.DataFrame(
        {name: c.astype(as_text.get(c.dtype.kind, c.dtype)) for name, c in columns.items()}
    )


def _json(file: io.BytesIO) -> bytes:
    """In plain UTF-8, and with null for the NaN that Python writes, which JSON lacks."""
    content = file.getvalue()
    content = content.decode(json.detect_encoding(content)).encode()
    if b"NaN" not in content:
        return content
    return re.sub(rb'("(?:[^"\\]|\\.)*+")|NaN', lambda found: found[1] or b"null", content)


# The formats that one call reads whole.
READERS: dict[str, Callable[[io.BytesIO], Any]] = {
    "Stata": _stata,
    "SAS": _sas,
    "ARFF": _arff,
    "Arrow": pl.read_ipc,
    "JSON": lambda file: pl.read_json(_json(file), infer_schema_length=None),
    "JSON Lines": lambda file: pl.read_ndjson(_json(file), infer_schema_length=None),
}


def whole_batch(content: bytes, name: str, kind: str) -> Batch:
    try:
        frame = READERS[kind](io.BytesIO(content))
    except MemoryError:
        raise
    except Exception as error:  # These libraries do not say what a bad file makes them raise.
        cause = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
        raise InputError(
            f"{name} is in the {kind} format, but cannot be read: {cause}. "
            "Save it as CSV or Parquet."
        ) from None
    return frame_batch(frame, name, first_row=1)


def frame_batch(frame: Any, name: str = "the data frame", first_row: int = 0) -> Batch:
    """A Polars or pandas frame, or a mapping of names to columns."""
    header = [str(column) for column in getattr(frame, "columns", ())]
    if hasattr(frame, "iloc") and header:
        frame = {str(at): _from_pandas(column) for at, (_, column) in enumerate(frame.items())}
    elif not (isinstance(frame, dict) or hasattr(frame, "__arrow_c_stream__")):
        raise InputError(
            f"Columns are matched by name: give a data frame or a file, not {type(frame).__name__}."
        )
    cells = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame, strict=False)
    header = header if hasattr(frame, "keys") and header else cells.columns
    return Batch(column_names(header), cells, np.arange(cells.height) + first_row, name)


def _from_pandas(column: Any) -> pl.Series:
    """Polars' own conversion would need PyArrow."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    return pl.Series(
        column.astype("string").to_numpy(object, na_value=None).tolist(), dtype=pl.String
    )
