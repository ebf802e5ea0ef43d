"""A sheet of an Excel workbook, as one batch of text cells."""

from collections.abc import Collection
from typing import BinaryIO

import fastexcel
import numpy as np
import polars as pl

from zerogap.errors import InputError
from zerogap.io.tables.batch import Batch, listing
from zerogap.io.tables.margins import (
    HEADER_SEARCH_ROWS,
    column_names,
    filled_rows,
    header_position,
    names_found,
)

_READINGS: tuple[fastexcel.DType, ...] = ("string", "float")


def read_workbook(
    stream: BinaryIO, source: str, expected: Collection[str], sheet: str | None
) -> Batch:
    """The named sheet, or else the first that has an expected column, or else the very first."""
    first = None
    try:
        book = fastexcel.read_excel(stream.read())
        if sheet is not None and sheet not in book.sheet_names:
            sheets = listing(book.sheet_names)
            raise InputError(f"There is no sheet {sheet!r} in {source}. Its sheets are {sheets}.")
        for name in book.sheet_names if sheet is None else [sheet]:
            place = f"{source} (sheet {name!r})" if len(book.sheet_names) > 1 else source
            if (batch := _table(book, name, place, expected)) is not None:
                if not expected or names_found(batch.header, expected):
                    return batch
                first = first or batch
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source} is not a workbook that can be read: {cause}.") from None
    if first is None:
        raise InputError(f"The table is empty: there is nothing in {source}.")
    return first


def _table(
    book: fastexcel.ExcelReader, sheet: str, source: str, expected: Collection[str]
) -> Batch | None:
    texts, numbers = (
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        for dtype in _READINGS
    )
    cells = pl.DataFrame([_every_digit(*pair) for pair in zip(texts, numbers, strict=True)])
    if cells.is_empty() or not (filled := filled_rows(cells)).any():
        return None
    if cells.width == 1:  # Then an empty row is a missing value.
        filled = filled.cum_max()
    cells, lines = cells.filter(filled), np.flatnonzero(filled.to_numpy()) + 1
    head = cells.head(HEADER_SEARCH_ROWS).fill_null("").rows()
    at = header_position(head, expected)
    return Batch(column_names(head[at]), cells[at + 1 :], lines[at + 1 :], source)


def _every_digit(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, fastexcel rounds numbers to nine decimals."""
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, texts).alias(texts.name)
