"""Columns that only tell rows apart: identifiers, counters and a stored index."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from zerogap.tables.batch import Batch
from zerogap.tables.cells import without_missing
from zerogap.tables.kinds import Kind

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*)|.*[a-z]I[dD]")
_ROW_NAMES = re.compile(r"(?i)row[ _.]?names?|__index_level_\d+__")
# These are believed only of mostly distinct whole numbers.
_SERIAL_NAME = re.compile(
    r"(?i)idx|#|번호|unnamed:? \d+|\.{3}\d+|"
    r"(row|obs|observation|case|record|serial|sample|subject|patient)[ _]?(no|num|number)?"
)
# These name measurements as often, so the numbers themselves must look assigned.
_SERIAL_OR_MEASURE = re.compile(r"(?i)index|key|(.*[\W_])?(no|nr)\.?")
# Under a symbol, a unit in brackets, or a word for a time or an amount, 1, 2, 3 is being studied.
_VARIABLE = re.compile(
    r"(?i)[a-z]_?\d*|.+[(\[].+[)\]]|n_.+|(.*[\W_])?(time|trend|second|minute|hour|day|week|month|"
    r"quarter|year|period|age|experience|trial|round|step|cycle|epoch|iteration|generation|dose|"
    r"concentration|temperature|depth|distance|size|level|시간|일차|주차|월|분기|연차|회차)s?([\W_].*)?"
)
# With fewer rows or levels than this, a column can look like an identifier by chance.
_FEW = 20
_SHORTEST_COUNT = 4


def identifies_rows(batch: Batch, name: str, kind: Kind, missing: Collection[str]) -> bool:
    if _ROW_NAMES.fullmatch(name) or name in batch.index:
        return True
    is_named_so = ID_NAME.fullmatch(name) or _SERIAL_NAME.fullmatch(name)
    if kind == "date" or (
        kind == "number" and not (is_named_so or _SERIAL_OR_MEASURE.fullmatch(name))
    ):
        return False
    values = without_missing(batch[name].cast(pl.String), missing).drop_nulls()
    distinct = values.n_unique()
    if kind != "number":
        return distinct == len(batch.lines) > 2 or (distinct > _FEW and 2 * distinct > len(values))
    if 2 * distinct <= len(values) or values.str.contains(r"[.,]\d*[1-9]").any():
        return False
    return bool(is_named_so) or _look_assigned(values.cast(pl.Float64, strict=False).drop_nulls())


def _look_assigned(numbers: pl.Series) -> bool:
    """Long and of one length, or without the ties or gaps that so many measurements would have."""
    values = numbers.to_numpy()
    if not len(values):
        return False
    if values.min() >= 1000 and len(f"{values.min():.0f}") == len(f"{values.max():.0f}"):
        return True
    n, width = len(values), values.max() - values.min() + 1
    is_sorted = n >= _FEW and (np.diff(values) > 0).all()
    return numbers.n_unique() == n and bool(is_sorted or width == n or n * n > 10 * width)


def numbers_the_rows(batch: Batch, name: str) -> bool:
    """Whether it is the first column, and counts the rows from 0 or 1."""
    if name != batch.header[0] or _VARIABLE.fullmatch(name):
        return False
    cells = batch.plain_numbers(name)
    return cells is not None and cells[0] in (0, 1) and rises_by_one(cells, _SHORTEST_COUNT)


def rises_by_one(cells: pl.Series | None, at_least: int = _FEW) -> bool:
    if cells is None or len(cells) < at_least:
        return False
    return bool((np.diff(cells.to_numpy()) == 1).all())
