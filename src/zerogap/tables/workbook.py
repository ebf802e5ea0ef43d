"""A sheet of a workbook, as a batch of text."""

import io
import warnings
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from zerogap.errors import InputError
from zerogap.tables.batch import Batch, filled_rows, listing, names_found
from zerogap.tables.header import HEADER_SEARCH_ROWS, first_row, names_of
from zerogap.tables.options import Context

if TYPE_CHECKING:
    from fastexcel import ExcelReader


def workbook_batch(content: bytes, source: str, context: Context) -> Batch:
    """The named sheet, or else the first visible one with half of the expected columns, or else
    the one with the most."""
    import fastexcel  # Slow to import, and most tables are no workbooks.

    try:
        book = fastexcel.read_excel(content)
        sheet, names = context.options.sheet, book.sheet_names
        if sheet is not None and sheet not in names:
            raise InputError(
                f"There is no sheet {sheet!r} in {source}. Its sheets are {listing(names)}."
            )
        name, batch = _best_sheet(content, book, [sheet] if sheet else names, source, context)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source} is not a workbook that can be read: {cause}.") from None
    if sheet is None and (later := names[names.index(name) + 1 :]):
        warnings.warn(
            f"The sheet {name!r} of {source} was read. For {listing(later)}, see --sheet.",
            stacklevel=1,
        )
    return batch


def _best_sheet(
    content: bytes, book: "ExcelReader", names: list[str], source: str, context: Context
) -> tuple[str, Batch]:
    expected, most = context.expected, -1
    best: tuple[str, Batch] | None = None
    failure: InputError | None = None
    for name in names:
        place = f"{source} (sheet {name!r})" if len(book.sheet_names) > 1 else source
        try:
            batch = _sheet_batch(content, book, name, place, context)
        except InputError as error:  # It matters only if no other sheet will do.
            failure = failure or (None if best else error)
            continue
        if batch is not None and (found := names_found(batch.header, expected)) > most:
            best, most = (name, batch), found
            if not expected or 2 * found >= len(expected):
                return best
    if best is not None and (most or not failure):
        return best
    raise failure or InputError(f"The table is empty: no visible sheet of {source} holds anything.")


def _sheet_batch(
    content: bytes, book: "ExcelReader", name: str, source: str, context: Context
) -> Batch | None:
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if sheet.visible != "visible" and context.options.sheet is None:
        return None
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    pairs = zip(sheet.to_polars(), numbers, strict=True)
    cells = pl.DataFrame([_every_digit(*pair) for pair in pairs])
    if cells.is_empty() or not (filled := filled_rows(cells)).any():
        return None
    if cells.width == 1:  # Then an empty row is a missing value.
        filled = filled.cum_max()
    lines = np.flatnonzero(filled.to_numpy()) + 1
    at = first_row(cells.filter(filled).head(HEADER_SEARCH_ROWS).fill_null("").rows(), context)
    if any(column.has_nulls() for column in cells[int(lines[at]) - 1 :]):
        cells = _filled_down(cells, content, name, int(lines[at]) - 1)
    cells = cells.filter(filled)
    top, *below = cells[at : at + HEADER_SEARCH_ROWS].fill_null("").rows()
    names, is_header = names_of(top, below, context, f"Row {lines[at]} of {source}")
    return Batch(names, cells[at + is_header :], lines[at + is_header :], source)


def _filled_down(cells: pl.DataFrame, content: bytes, name: str, header_row: int) -> pl.DataFrame:
    """A merged cell holds its value in its first row alone, but shows it in all of them."""
    from python_calamine import load_workbook  # fastexcel does not tell of merged cells.

    if b"application/vnd.oasis" in content[:100]:  # Nor does this library, of OpenDocument.
        return cells
    sheet = load_workbook(io.BytesIO(content)).get_sheet_by_name(name, load_merged_cells=True)
    columns, margin = cells.get_columns(), (sheet.start or (0, 0))[1]
    filled: dict[int, list[str | None]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        at, bottom = left - margin, min(bottom, cells.height - 1)
        if top <= header_row:  # A name must not run on into the data.
            bottom = min(bottom, header_row)
        if top < bottom and 0 <= at < cells.width:
            if at not in filled:
                filled[at] = columns[at].to_list()
            filled[at][top : bottom + 1] = [filled[at][top]] * (bottom + 1 - top)
    return cells.with_columns(pl.Series(columns[at].name, filled[at], pl.String) for at in filled)


def _every_digit(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, fastexcel rounds numbers to nine decimals."""
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, texts).alias(texts.name)
