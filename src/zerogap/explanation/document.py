"""The blocks that an explanation is made of, and how the numbers in them are written.

A `Section` holds paragraphs (plain `str`) and blocks: `Formula`, `Equation`, `Table`, `Facts`,
`Figure`, `Slider` and `Control`. They have no particular format, and their strings are plain text,
never markup. Pass your own sections to `zg.explain` as `extra`.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import groupby
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from zerogap.arrays import Floats, Indices
from zerogap.language import ENGLISH, tr, trn
from zerogap.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from zerogap.explanation.controls import Panel

Cell: TypeAlias = str | int | float
Column: TypeAlias = tuple[str, Iterable[Cell]]


ROWS_SHOWN, COLUMNS_SHOWN = 12, 6  # So many fit on a screen.
COEFFICIENTS_SHOWN = 30  # More than other tables show, since this one is the result.
_ROUNDING = 1e-13  # Relative to the terms of a sum, what rounding leaves of zero.
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Formula:
    """Mathematics in Unicode, which a page sets as MathML.

    Parameters
    ----------
    text : str
        The formula, with none of the data's own words. Two spaces mark where a line may break.

    Examples
    --------
    >>> from zerogap.explanation.document import Formula
    >>> Formula("r = Xθ − y,  J = ½Σrᵢ²").text
    'r = Xθ − y,  J = ½Σrᵢ²'
    """

    text: str


@dataclass(frozen=True)
class Grid:
    """A matrix within an `Equation`.

    Parameters
    ----------
    rows : sequence of sequences of str
        Its entries, each written as a `Formula` is.

    Examples
    --------
    >>> from zerogap.explanation.document import Grid
    >>> Grid([["1", "5"], ["1", "7"]]).rows[1]
    ['1', '7']
    """

    rows: Sequence[Sequence[str]]


Side: TypeAlias = str | Sequence[str | Grid]


class Equation:
    """Arithmetic that a reader can check: a quantity, and expressions that all equal it.

    Parameters
    ----------
    name : str
        The quantity in symbols, or nothing.
    *sides : str, or sequence of str and Grid
        Numbers and operators, written as a `Formula` is. They are equal at any value of a variable
        that they hold. One that repeats the side before it is left out.

    Examples
    --------
    >>> from zerogap.explanation.document import Equation
    >>> Equation("J", "½(3² + 4²)", "12.5").parts
    ['J', '= ½(3² + 4²)', '= 12.5']
    """

    def __init__(self, name: str, *sides: Side) -> None:
        self.name, self.sides = name, [side for side, _ in groupby(sides)]

    @property
    def parts(self) -> list[str | Grid]:
        """All that is printed, in order. A line may break between any two."""
        parts: list[str | Grid] = [self.name] if self.name else []
        for side in self.sides:
            if isinstance(side, str):
                parts += (f"= {side}" if parts else side).split("  ")
            else:
                parts += ["=", *side] if parts else side
        return parts


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. Floats are shown to six digits.

    Parameters
    ----------
    header : sequence of str
        The columns' names.
    rows : sequence of sequences of str, int or float
        A cell for each column. The first names its row.
    caption : str, default=""
        A sentence below the table.
    totals : int, default=0
        How many of the last rows sum up the others, and stand below a rule.

    Examples
    --------
    >>> from zerogap.explanation.document import Table
    >>> Table(["fold", "rows"], [["first", 40], ["second", 60], ["all", 100]], totals=1).numeric
    [False, True]
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    totals: int = 0

    @classmethod
    def of_columns(cls, columns: Sequence[Column], caption: str = "", totals: int = 0) -> "Table":
        """Build a table from its columns.

        Parameters
        ----------
        columns : sequence of (str, iterable)
            Each column's name and cells.
        caption : str, default=""
            A sentence below the table.
        totals : int, default=0
            How many of the last rows sum up the others.

        Returns
        -------
        Table
            The same cells, by rows.

        Examples
        --------
        >>> from zerogap.explanation.document import Table
        >>> Table.of_columns([("fold", ["first", "second"]), ("rows", [40, 60])]).rows
        [('first', 40), ('second', 60)]
        """
        header, cells = zip(*columns, strict=True)
        return cls(header, list(zip(*cells, strict=True)), caption, totals)

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds a number."""
        columns = range(len(self.header))
        return [any(not isinstance(row[k], str) for row in self.rows) for k in columns]


@dataclass(frozen=True)
class Facts:
    """A few headline figures.

    Parameters
    ----------
    values : dict of str to str, int or float
        Each figure, by its name.

    Examples
    --------
    >>> from zerogap.explanation.document import Facts
    >>> Facts({"Test rows": 120, "Accuracy": 0.95}).values["Accuracy"]
    0.95
    """

    values: dict[str, Cell]


@dataclass(frozen=True)
class Figure:
    """A plot. Only a page draws it, so text needs no Matplotlib.

    Parameters
    ----------
    draw : callable
        Draws on the Matplotlib axes that it is given.
    caption : str
        A sentence below the plot.

    Examples
    --------
    >>> from zerogap.explanation.document import Figure
    >>> Figure(lambda ax: ax.plot([1, 4, 9]), "The first squares.").caption
    'The first squares.'
    """

    draw: Callable[["Axes"], object]
    caption: str


class Slice(NamedTuple):
    """A quadratic loss along one coefficient: loss + slope·δ + curvature·δ², for a step δ.

    Parameters
    ----------
    name : str
        The coefficient's name.
    value : float
        The coefficient at δ = 0.
    loss, slope, curvature : float
        The terms of the parabola.
    reach : float
        The largest step worth showing.

    Examples
    --------
    >>> from zerogap.explanation.document import Slice
    >>> Slice("area", value=0.5, loss=2.0, slope=-4.0, curvature=8.0, reach=1.0).slope
    -4.0
    """

    name: str
    value: float
    loss: float
    slope: float
    curvature: float
    reach: float


@dataclass(frozen=True)
class Slider:
    """Lets the reader of a page move a coefficient and watch the loss. Text leaves it out.

    Parameters
    ----------
    slices : sequence of Slice
        The coefficients to choose from. The first is shown first.

    Examples
    --------
    >>> from zerogap.explanation.document import Slice, Slider
    >>> Slider([Slice("area", 0.5, 2.0, -4.0, 8.0, 1.0)]).slices[0].name
    'area'
    """

    slices: Sequence[Slice]


@dataclass(frozen=True)
class Control:
    """Something for the reader of a page to try. Text leaves it out, and so never builds it."""

    title: str
    build: Callable[[], "Panel"]


Block: TypeAlias = str | Formula | Equation | Table | Facts | Figure | Slider | Control


@dataclass(frozen=True)
class Section:
    """One numbered step of an explanation.

    Parameters
    ----------
    title : str
        Its heading.
    blocks : sequence of str, Formula, Equation, Table, Facts, Figure or Slider
        A string is a paragraph.
    is_derivation : bool, default=False
        Whether a page folds it away until the reader opens it.

    Examples
    --------
    >>> import zerogap as zg
    >>> from zerogap.explanation.document import Facts, Section
    >>> X, y = [[0], [1], [2]], [1, 3, 4]
    >>> notes = Section("Notes", ["Fitted to the pilot study.", Facts({"Sites": 3})])
    >>> zg.explain(zg.LinearRegression().fit(X, y), X, y, extra=[notes]).sections[-1].title
    'Notes'
    """

    title: str
    blocks: Sequence[Block]
    is_derivation: bool = False


@dataclass(frozen=True, repr=False)
class Document:
    """A whole report. `Explanation` describes its fields, and renders it."""

    title: str
    verdict: str
    ok: bool
    opening: Sequence[Block]
    sections: Sequence[Section]
    language: str = ENGLISH


def results(*parts: tuple[str, Iterable[Block]]) -> list[Section]:
    """Sections from their titles and blocks, without those that are empty."""
    return [Section(title, found) for title, blocks in parts if (found := list(blocks))]


def derivation(*steps: tuple[str, Iterable[Block]]) -> list[Section]:
    """Sections that fold away, from their titles and blocks."""
    return [Section(title, list(blocks), is_derivation=True) for title, blocks in steps]


def number(value: float, digits: int = 6) -> str:
    if isinstance(value, Integral):
        return f"{value:,}"
    if math.isnan(value):
        return tr("n/a")
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:.0f}" if 1e6 <= abs(value) < 1e10 else f"{value + 0.0:.{digits}g}"


def closed_forms(value: float) -> list[str]:
    """The number, after its closed form if that is 1/n or √n for a small whole n."""
    if 0.01 < value < 10 and not math.isclose(value, round(value)):
        for sign, inner in (("1/", 1 / value), ("√", value**2)):
            if math.isclose(inner, round(inner)):
                return [f"{sign}{round(inner)}", number(value)]
    return [number(value)]


def cell(value: Cell) -> str:
    return printable(value) if isinstance(value, str) else number(value)


def label(value: object) -> str:
    """A class's name."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def vector(values: Floats) -> str:
    shown = [number(value) for value in values[:COLUMNS_SHOWN]]
    if len(values) > len(shown):
        shown.append("…")
    return f"({', '.join(shown)})"


def polynomial(terms: Iterable[tuple[float, str]], space: str = " ") -> str:
    """Coefficients and their symbols as a sum without the zeros, with `space` before each sign."""
    text = ""
    for coefficient, symbol in terms:
        size = number(abs(coefficient))
        if coefficient:
            joint = "·" if symbol and "e" in size else ""
            text += f"{space}{'−' if coefficient < 0 else '+'} "
            text += symbol if symbol and size == "1" else size + joint + symbol
    return re.sub("^ +(?:(−)|\\+) ", r"\1", text) or "0"


def subscript(index: int) -> str:
    return str(index).translate(_SUBSCRIPTS)


def superscript(power: int) -> str:
    return "" if power == 1 else str(power).translate(_SUPERSCRIPTS)


def counted(count: int, noun: str) -> str:
    """For the command line's English. A report has `trn`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def others(count: int) -> str:
    """The name of a table's row that sums those not shown."""
    return trn("{count:,} other", "{count:,} others", count)


def sentences(*texts: str) -> str:
    return " ".join(filter(None, texts))


def snap_to_zero(values: ArrayLike, size: ArrayLike) -> Floats:
    """Sums of terms of this size, with zero for those that only rounding keeps from it."""
    return np.where(np.abs(values) <= np.multiply(_ROUNDING, size), 0.0, values)


def snap_scalar(value: float, size: float) -> float:
    return float(snap_to_zero(value, size))


def most_important(importance: Floats, count: int = ROWS_SHOWN) -> Indices:
    """All the positions in order if they are few, and else the most important ones first."""
    if len(importance) <= count:
        return np.arange(len(importance))
    return np.argsort(-importance, kind="stable")[:count]


def selection_note(shown: Sized, total: int, message: str) -> str:
    """A message with the placeholders `shown` and `total`; nothing if all the items are shown."""
    return message.format(shown=len(shown), total=total) if len(shown) < total else ""
