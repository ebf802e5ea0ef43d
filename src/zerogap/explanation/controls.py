"""The parts of a control: axes with SVG paths on them, range inputs, and readings.

`assets/controls.js` has a function for each `Panel.kind`. Those functions evaluate a formula, or
show a frame that was computed here. None of them optimises anything.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from zerogap.arrays import Floats
from zerogap.explanation.document import number

WIDTH, HEIGHT = 320, 240  # Of the area inside the axes, in SVG's units.
_PADDING = 0.12
_FAR = 1e5  # Browsers drop a path whose coordinates are too large.


class Axis(NamedTuple):
    title: str
    low: float
    high: float

    @classmethod
    def around(cls, title: str, values: ArrayLike) -> "Axis":
        low, high = float(np.min(values)), float(np.max(values))
        room = _PADDING * (high - low or abs(high) or 1.0)
        return cls(title, low - room, high + room)

    @property
    def length(self) -> float:
        return self.high - self.low

    def widened(self, length: float) -> "Axis":
        room = max(length - self.length, 0) / 2
        return self._replace(low=self.low - room, high=self.high + room)

    def ticks(self) -> list[tuple[float, str]]:
        """Each one's share of the way along, and its label."""
        from matplotlib.ticker import MaxNLocator

        values = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        shares = [((value - self.low) / self.length, number(value)) for value in values]
        return [(round(share, 3), text) for share, text in shares if 0 <= share <= 1]


class View(NamedTuple):
    x: Axis
    y: Axis

    def to_scale(self, ratio: float = 1.0) -> "View":
        """Widened until a unit of x is as long as `ratio` units of y."""
        shape = ratio * HEIGHT / WIDTH
        return View(self.x.widened(self.y.length / shape), self.y.widened(self.x.length * shape))

    def _places(self, points: ArrayLike) -> list[list[float]]:
        shares = (np.reshape(points, (-1, 2)) - [self.x.low, self.y.low]) / [
            self.x.length,
            self.y.length,
        ]
        places: Floats = shares * [WIDTH, -HEIGHT] + [0, HEIGHT]
        rows: list[list[float]] = places.clip(-_FAR, _FAR).round(1).tolist()
        return rows

    def lines(self, lines: Iterable[ArrayLike]) -> str:
        return "".join(
            "M" + " ".join(f"{x:g},{y:g}" for x, y in self._places(line)) for line in lines
        )

    def dots(self, points: ArrayLike) -> str:
        """Segments of no length, which the style sheet gives round or square caps."""
        return "".join(f"M{x:g},{y:g}h0" for x, y in self._places(points))

    def rings(self, points: ArrayLike, radius: float) -> str:
        arc = f"m0,-{radius}a{radius},{radius} 0 1 0 .01,0"
        return "".join(f"M{x:g},{y:g}{arc}" for x, y in self._places(points))


class Range(NamedTuple):
    name: str
    label: str
    low: float
    high: float
    value: float
    step: float

    @classmethod
    def over(cls, name: str, label: str, count: int, start: int) -> "Range":
        """Chooses among frames, each of which has a reading of this name."""
        return cls(name, label, 0, count - 1, start, 1)


class Panel(NamedTuple):
    kind: str
    caption: str
    view: View
    layers: Mapping[str, str]  # SVG paths by their class, lowest first. Those that move are empty.
    ranges: Sequence[Range]
    readings: Mapping[str, str]  # Labels, by name.
    data: Mapping[str, Any]  # For the script.
    button: str = ""  # The label of one that shows the solver's answer.


def dot_size(count: int) -> float:
    return 9.0 if count <= 30 else 5.5
