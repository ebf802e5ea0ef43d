"""The top of a table: titles, the header or the lack of one, and a row of units."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from statistics import mode
from typing import Literal

from zerogap.errors import InputError
from zerogap.tables.batch import column_names, listing, name_key, names_found
from zerogap.tables.cells import MISSING, MISSING_NUMBER
from zerogap.tables.options import Context

Row = Sequence[str]
Shape = Literal["number", "date", "word"]

HEADER_SEARCH_ROWS = 60  # Titles and notes above a header seldom take more.
_NUMBER = re.compile(r"[-+−($€£¥₩ ]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%€) ]*")
_DATE = re.compile(r"\d+[-/:]\d[-+/:.\dTZ ]*")
_GAPS = {"", *MISSING, *MISSING_NUMBER}
_YEARS = range(1800, 2100)
_COUNTED_BY_DESIGN = 4  # So many numbers in a row seldom rise by one by chance.


def shape_of(cell: str) -> Shape | None:
    """A first impression of a cell, or None if it is missing."""
    if (cell := cell.strip()).lower() in _GAPS:
        return None
    if _NUMBER.fullmatch(cell):
        return "number"
    return "date" if _DATE.fullmatch(cell) else "word"


def _usual_shape(cells: Sequence[str]) -> Shape | None:
    counts = Counter(filter(None, map(shape_of, cells)))
    return max(counts, key=counts.__getitem__, default=None)


def first_row(rows: Sequence[Row], context: Context) -> int:
    """The first row below any titles: the header, if there is one."""
    if not _may_lack_header(context):
        return _header_position(rows, context.expected)
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    width = mode(len(row) for row, cells in zip(rows, filled, strict=True) if cells)
    is_title = [
        not cells
        or (len(cells) < min(width - 1, 2) and shape_of(cells[0]) == "word")
        or len(row) < min(width, 2)
        for row, cells in zip(rows, filled, strict=True)
    ]
    return is_title.index(False) if False in is_title else 0


def _may_lack_header(context: Context) -> bool:
    options, remembered = context.options, context.remembered
    if options.no_header and options.header:
        raise InputError("Give --header or --no-header, not both.")
    return bool(options.no_header or (remembered and remembered.layouts and not options.header))


def _header_position(rows: Sequence[Row], expected: Collection[str]) -> int:
    """The first row that is mostly filled, unless another has more of the expected names."""
    filled = [len(list(filter(str.strip, row))) for row in rows]
    most = max(filled)
    first_full = next(at for at, count in enumerate(filled) if 2 * count > most)
    if filled[first_full] == most and names_found(rows[first_full], expected) == len(expected):
        return first_full
    candidates = [
        at
        for at, row in enumerate(rows)
        if (at <= first_full or _could_be_header(rows, at)) and names_found(row, expected)
    ]
    if not candidates:
        return first_full
    return max(candidates, key=lambda at: (names_found(rows[at], expected), filled[at]))


def _could_be_header(rows: Sequence[Row], at: int) -> bool:
    """A row of data can hold an expected name too, but it has numbers or repeats other rows."""
    row, others = rows[at], [*rows[:at], *rows[at + 1 :]]
    if any(cell.strip(" -").replace(".", "").replace(",", "").isdecimal() for cell in row):
        return False
    pairs = (pair for other in others for pair in zip(row, other, strict=False))
    return at + 1 < len(rows) and not any(cell and cell == same for cell, same in pairs)


def names_of(
    top: Row, below: Sequence[Row], context: Context, place: str
) -> tuple[list[str], bool]:
    """The columns' names, and whether the row `top` is the header that holds them."""
    below = [row for row in below if len(row) >= len(top) and row != top]
    columns = [[row[at] for row in below] for at in range(len(top))]
    if _may_lack_header(context) and (context.options.no_header or not _stands_out(top, columns)):
        return _numbered(len(top), context, place), False
    is_known = context.remembered is not None and names_found(top, context.expected)
    if not (context.options.header or is_known) and _looks_like_data(
        top, columns, context.expected
    ):
        raise InputError(
            f"{place} looks like data, not names of columns: {listing(top)}. Give --no-header, "
            f"which names the columns 1 to {len(top)}, or else --header."
        )
    return column_names(top), True


def _numbered(width: int, context: Context, place: str) -> list[str]:
    names = [str(number) for number in range(1, width + 1)]
    if context.remembered is None or not (layouts := context.remembered.layouts):
        context.found.layouts = context.found.layouts or [names]
        return names
    for layout in layouts:
        if len(layout) == width:
            return list(layout)
    raise InputError(
        f"{place} has {width} fields. The model's table had no header, so columns are matched by "
        f"position: give all {len(layouts[0])}, or all but the target."
    )


def _stands_out(top: Row, columns: Sequence[Row]) -> bool:
    """Whether it has a word above numbers or dates, or a date above numbers."""
    return any(
        shape_of(cell) in ("word", "date")
        and _usual_shape(cells) not in (None, "word", shape_of(cell))
        for cell, cells in zip(top, columns, strict=True)
    )


def _looks_like_data(top: Row, columns: Sequence[Row], expected: Collection[str]) -> bool:
    if _stands_out(top, columns):
        return False
    pairs, wanted = list(zip(top, columns, strict=True)), set(map(name_key, expected))
    words = [(cell, cells) for cell, cells in pairs if shape_of(cell) == "word"]
    if any(name_key(cell) in wanted and cell not in cells for cell, cells in words):
        return False
    numbers = [
        (cell, cells) for cell, cells in pairs if shape_of(cell) == _usual_shape(cells) == "number"
    ]
    if numbers:
        return not _label_a_series(numbers)
    recurring = sum(cell in cells for cell, cells in words)
    return recurring > 1 and 2 * recurring >= len(top)


def _label_a_series(numbers: Sequence[tuple[str, Row]]) -> bool:
    """Whether the numbers on top rise as years or wavelengths do, and are unlike those below."""
    try:
        tops = [float(cell) for cell, _ in numbers]
        columns = [[float(cell) for cell in cells if shape_of(cell)] for _, cells in numbers]
    except ValueError:
        return False
    steps = [later - earlier for earlier, later in pairwise(tops)]
    if not steps or min(steps) <= 0:
        return False
    if set(steps) == {1} and (len(tops) >= _COUNTED_BY_DESIGN or tops[0] in _YEARS):
        return True
    if len(tops) < _COUNTED_BY_DESIGN and any(top % 1 for top in tops):
        return False
    unlike = [
        not 2 * min(values) - max(values) <= top <= 2 * max(values) - min(values)
        or ("." not in cell and all(value % 1 for value in values))
        for top, (cell, _), values in zip(tops, numbers, columns, strict=True)
    ]
    return len(columns[0]) > 2 and 2 * sum(unlike) > len(unlike)


def is_row_of_units(top: Row, below: Sequence[Row], missing: Collection[str]) -> bool:
    """Whether it has no value, and above columns of numbers has words that do not recur."""
    if len(below) < 2 or any(shape_of(cell) in ("number", "date") for cell in top):
        return False
    if "".join(top).strip() and not "".join(top).strip("-–— "):  # No column has a unit.
        return not any(cell.strip() and cell in row for cell in set(top) for row in below)
    units, others = [], []
    for cell, cells in zip(top, zip(*below, strict=True), strict=True):
        if shape_of(cell) is None or cell.strip().lower() in missing:
            continue
        if cell in cells or re.match(r"\s*[<>≤≥~]|.*\d[.,]\d|\D*\d+\s*$(?<![a-z^][23])", cell):
            return False
        if _usual_shape(cells) == "number":
            units.append(cell)
        else:
            others.append(cell)
    return len(units) > bool(others)
