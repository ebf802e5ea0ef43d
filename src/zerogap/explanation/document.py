"""What an explanation is made of, in no particular format. All its strings are plain text.

How numbers and users' words are written, and which items of a long list are shown.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Cell: TypeAlias = str | int | float
Column: TypeAlias = tuple[str, Iterable[Cell]]


@dataclass(frozen=True)
class Formula:
    """Mathematics in Unicode, with none of the user's words. Two spaces part its clauses."""

    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    totals: int = 0  # How many of the last rows sum up the others.

    @classmethod
    def of_columns(cls, columns: Sequence[Column], caption: str = "", totals: int = 0) -> "Table":
        header, cells = zip(*columns, strict=True)
        return cls(header, list(zip(*cells, strict=True)), caption, totals)

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds a number."""
        columns = range(len(self.header))
        return [any(not isinstance(row[k], str) for row in self.rows) for k in columns]


@dataclass(frozen=True)
class Facts:
    """A few headline figures."""

    values: dict[str, Cell]


@dataclass(frozen=True)
class Figure:
    draw: Callable[["Axes"], object]  # Only a page calls it, so text needs no Matplotlib.
    caption: str


class Slice(NamedTuple):
    """The loss along one coefficient: loss + slope·δ + curvature·δ²."""

    name: str
    value: float
    loss: float
    slope: float
    curvature: float
    reach: float  # The largest step worth showing.


@dataclass(frozen=True)
class Slider:
    """Lets the reader of a page move any of these coefficients; the first is shown first."""

    slices: Sequence[Slice]


Block: TypeAlias = str | Formula | Table | Facts | Figure | Slider


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, repr=False)
class Document:
    title: str
    verdict: str
    ok: bool
    opening: Sequence[Block]
    sections: Sequence[Section]


ROWS_SHOWN, COLUMNS_SHOWN = 12, 6
FEW_FEATURES = 3  # So many fit beside a row's other figures.
_DUST = 1e-13  # Relative to the terms of a sum, what rounding leaves of zero.
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def number(value: float, digits: int = 6) -> str:
    if isinstance(value, Integral):
        return f"{value:,}"
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else "∞" if value > 0 else "-∞"
    return f"{value:.0f}" if 1e6 <= abs(value) < 1e10 else f"{value + 0.0:.{digits}g}"


def exactly(value: float) -> str:
    """The number, after its closed form if that is 1/n or √n for a small whole n."""
    if 0.01 < value < 10 and not math.isclose(value, round(value)):
        for sign, inner in (("1/", 1 / value), ("√", value**2)):
            if math.isclose(inner, round(inner)):
                return f"{sign}{round(inner)} = {number(value)}"
    return number(value)


def cell(value: Cell) -> str:
    return printable(value) if isinstance(value, str) else number(value)


def label(value: Any) -> str:
    """A class's name."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def vector(values: Floats) -> str:
    shown = [number(value) for value in values[:COLUMNS_SHOWN]]
    return f"({', '.join(shown + ['…'] * (len(values) > len(shown)))})"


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
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tidy(values: Any, size: Any) -> Any:
    """Sums of terms of this size, with zero for those that only rounding keeps from it."""
    return np.where(np.abs(values) <= _DUST * size, 0.0, values)[()]


def foremost(importance: Floats, count: int = ROWS_SHOWN) -> Indices:
    """All the positions in order if they are few, and else the most important ones first."""
    if len(importance) <= count:
        return np.arange(len(importance))
    return np.argsort(-importance, kind="stable")[:count]


def shortened(shown: Sequence[Any] | Indices, total: int, which: str) -> str:
    """The sentence that owns up to a selection; nothing if there was none."""
    return f"Showing {len(shown):,} of {total:,} {which}. " if len(shown) < total else ""
