"""A table of results, in the format that its file's name says. Users' text stays text in each."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from zerogap.errors import InputError
from zerogap.formats.atomic import replacing

# A spreadsheet computes a cell that starts so, unless it is a lone sign or a plain number.
_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠](?s:.))"
_PLAIN_NUMBER = r"^\s*[+-][0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?\s*$|^\s*[+-][.,][0-9]+\s*$"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1 << 20, 1 << 14, 32_767  # Excel's limits.
_SHEET_DIGITS = 15


def csv_pieces(batches: Iterable[pl.DataFrame], separator: str = ",") -> Iterator[str]:
    """Text that a spreadsheet would compute gets an apostrophe in front, which keeps it text."""
    for number, batch in enumerate(batches):
        if number == 0:
            header = _as_text(pl.Series(batch.columns)).to_frame().transpose()
            yield header.write_csv(include_header=False, separator=separator)
        safe = pl.DataFrame([_as_text(c) if c.dtype == pl.String else c for c in batch])
        # Most readers would skip an empty line, and put the rows after it out of step.
        yield safe.write_csv(
            include_header=False, separator=separator, null_value='""' if batch.width == 1 else ""
        )


def _as_text(texts: pl.Series) -> pl.Series:
    risky = texts.str.contains(_FORMULA).fill_null(False)
    if not risky.any():
        return texts
    return (
        ("'" + texts).zip_with(risky & ~texts.str.contains(_PLAIN_NUMBER), texts).alias(texts.name)
    )


def json_pieces(batches: Iterable[pl.DataFrame]) -> Iterator[str]:
    """One array, with an object for each row."""
    opening = "[\n"
    for batch in batches:
        if batch.height:
            yield opening + batch.write_ndjson().rstrip("\n").replace("\n", ",\n")
            opening = ",\n"
    yield "[]\n" if opening == "[\n" else "\n]\n"


def _write_workbook(table: pl.DataFrame, file: BinaryIO) -> None:
    from xlsxwriter import Workbook

    texts = [column for column in table if column.dtype == pl.String]
    is_too_long = any((column.str.len_chars() > _CELL_CHARACTERS).any() for column in texts)
    if table.height >= _SHEET_ROWS or table.width > _SHEET_COLUMNS or is_too_long:
        raise InputError(
            f"A sheet holds {_SHEET_ROWS - 1:,} rows, {_SHEET_COLUMNS:,} columns and "
            f"{_CELL_CHARACTERS:,} characters in a cell. Write .csv or .parquet instead."
        )
    long = [
        c
        for c in table
        if c.dtype.is_integer() and (c.cast(float).abs() >= 10**_SHEET_DIGITS).any()
    ]
    table = table.with_columns(column.cast(pl.String) for column in long)
    content = io.BytesIO()
    with Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        for at, column in enumerate(table):
            # The plain `write` would make a formula or a link of text that looks like one.
            write = sheet.write_string if column.dtype == pl.String else sheet.write_number
            sheet.write_string(0, at, column.name)
            for row, value in enumerate(column, 1):
                if value is not None:
                    write(row, at, value)
                elif table.width == 1:  # Or else a last row without a value would be no row.
                    sheet.write_string(row, at, "")
    file.write(content.getbuffer())


@contextmanager
def _zipped(file: BinaryIO, name: str) -> Iterator[Any]:
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open(name, "w", force_zip64=True) as member,
    ):
        yield member


DELIMITED = (".csv", ".tsv")
TEXT_FORMATS: dict[str, Callable[[Iterable[pl.DataFrame]], Iterator[str]]] = {
    ".csv": csv_pieces,
    ".tsv": partial(csv_pieces, separator="\t"),
    ".json": json_pieces,
    **dict.fromkeys((".jsonl", ".ndjson"), partial(map, pl.DataFrame.write_ndjson)),
}
_BINARY_FORMATS: dict[str, Callable[[pl.DataFrame, BinaryIO], Any]] = {
    ".xlsx": _write_workbook,
    **dict.fromkeys((".parquet", ".pq"), pl.DataFrame.write_parquet),
    **dict.fromkeys((".arrow", ".feather"), pl.DataFrame.write_ipc),
}
_COMPRESSIONS: dict[str, Callable[[BinaryIO, str], Any]] = {
    ".gz": lambda file, name: gzip.GzipFile(name, "wb", 6, file),
    ".bz2": lambda file, _: bz2.BZ2File(file, "wb"),
    ".xz": lambda file, _: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
    ".zip": _zipped,
}
_NOT_WRITTEN = {
    *(".xls", ".xlsm", ".xlsb", ".ods", ".dta", ".sav", ".rds", ".arff", ".h5", ".npy", ".pkl"),
    *(".html", ".xml", ".pdf", ".zst", ".7z", ".tar"),
}


def format_of(path: Path | None, json: bool) -> str:
    """The ending that names the format. A name that says nothing gets CSV."""
    path = Path(path.name.lower() if path else "")
    is_compressed = path.suffix in _COMPRESSIONS
    ending = Path(path.stem).suffix if is_compressed else path.suffix
    if ending in _NOT_WRITTEN or (is_compressed and ending in _BINARY_FORMATS):
        raise InputError(
            f"{path} names a format that is not written. Choose .csv, .tsv, .json or .jsonl, "
            "compressed or not, or .xlsx, .parquet or .arrow."
        )
    if json and ending in _BINARY_FORMATS:
        raise InputError(f"--json does not go with a name that ends in {ending}.")
    is_known = ending in TEXT_FORMATS or ending in _BINARY_FORMATS
    if json and (ending in DELIMITED or not is_known):
        return ".json"
    return ending if is_known else ".csv"


def write_table(batches: Iterable[pl.DataFrame], path: Path, ending: str) -> None:
    with replacing(path) as file:
        if ending in _BINARY_FORMATS:
            _BINARY_FORMATS[ending](pl.concat(batches, how="vertical_relaxed"), file)
            return
        pieces = (piece.encode() for piece in TEXT_FORMATS[ending](batches))
        if compressed := _COMPRESSIONS.get(path.suffix.lower()):
            with compressed(file, path.stem) as stream:
                stream.writelines(pieces)
        else:
            file.writelines(pieces)
