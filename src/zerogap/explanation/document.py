"""What an explanation is made of, in no particular format. All its strings are plain text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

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
