"""What all plots share. Each draws on the axes that it is given, and changes no global setting."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.explanation.document import number
from zerogap.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

BLUE, ORANGE, INK, GREY = "#1769aa", "#d9640a", "#1c2430", "#8a94a6"
POINTS_DRAWN = 1500  # More would only overprint, at 150 bytes of SVG each.
_EXTREMES = 15  # More would look like a cluster of their own beside the sample.
_MARKERS = {30: (7.0, 1.0), 400: (4.5, 0.75), math.inf: (3.0, 0.5)}  # Most points: size, opacity.
_LONGEST_NAME = 28  # A longer one would squeeze the axes.
_NUMBERED_TICKS = 6  # More run into each other once they have six digits.
_MOST_TICKS, _MOST_WRITTEN_CELLS = 26, 64  # More would be illegible.


def drawn_rows(n_rows: int, *extremes: Floats) -> Indices:
    """Every row if they are few; else the largest by each measure, and a fixed random sample."""
    if n_rows <= POINTS_DRAWN:
        return np.arange(n_rows)
    kept = [np.argpartition(-np.nan_to_num(measure), _EXTREMES)[:_EXTREMES] for measure in extremes]
    sample = sampled_rows(n_rows, POINTS_DRAWN - _EXTREMES * len(kept))
    return np.unique(np.concatenate([*kept, sample]))


def sampled_rows(n_rows: int, most: int) -> Indices:
    """Every row if they are few, and else a fixed random sample, in order."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(most, n_rows), replace=False))


def scatter(ax: "Axes", x: Array, y: Array, n_points: int, **style: Any) -> None:
    """Points, which are smaller and fainter the more that share the axes."""
    size, alpha = next(marker for most, marker in _MARKERS.items() if n_points <= most)
    if style.pop("ring", False):
        style |= {"markerfacecolor": "none", "markeredgewidth": size / 7, "color": INK}
        size *= 1.9
    plain: dict[str, Any] = {
        "marker": "o",
        "color": BLUE,
        "markeredgewidth": 0,
        "markersize": size,
        "alpha": alpha,
    }
    ax.plot(x, y, linestyle="", **plain | style)


def label_axes(ax: "Axes", x_axis: str, y_axis: str) -> None:
    """Name the axes, and put a legend above them if anything has a label."""
    from matplotlib.ticker import AutoLocator

    for axis in ax.xaxis, ax.yaxis:
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=_NUMBERED_TICKS, steps=[1, 2, 5, 10])
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(printable(x_axis), **plain_text([x_axis]))
    ax.set_ylabel(printable(y_axis), **plain_text([y_axis]))
    entries = [*ax.lines, *ax.patches]
    if entries := [entry for entry in entries if not str(entry.get_label()).startswith("_")]:
        legend = ax.legend(
            handles=entries,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=2 if sum(len(str(entry.get_label())) for entry in entries) > 40 else 4,
            frameon=False,
            fontsize="small",
            borderaxespad=0.2,
            columnspacing=1.2,
            handletextpad=0.4,
        )
        for text in legend.get_texts():
            text.set(**plain_text([text.get_text()]))


def short_name(name: str) -> str:
    """A user's name for a tick or a legend, where a leading underscore would hide it."""
    name = printable(name)
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME - 1] + "…"
    return f" {name}" if name.startswith("_") else name


def plain_text(texts: Iterable[str]) -> dict[str, Any]:
    """Text properties under which a $ is no formula, and every script has a font."""
    from matplotlib import rcParams

    fonts = {_font_for(character) for character in set("".join(texts)) if not character.isascii()}
    family = [*rcParams["font.family"], *sorted(font for font in fonts if font)]
    return {"parse_math": False, "usetex": False, "family": family}


@cache
def _font_for(character: str) -> str | None:
    """An installed font with this character, since Matplotlib falls back only on named ones."""
    if name := _listed_font_for(character):
        return name
    _list_new_fonts()
    return _listed_font_for(character)


def _listed_font_for(character: str) -> str | None:
    from matplotlib import font_manager

    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal"]
    ranked = sorted(upright, key=lambda f: (f.name != "DejaVu Sans", "Sans" not in f.name, f.name))
    for font in ranked:
        usable = font.weight == 400 and "Last Resort" not in font.name and Path(font.fname).exists()
        if usable and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


@cache
def _list_new_fonts() -> None:
    """Matplotlib keeps on disk the list of fonts that it made when it first ran."""
    from matplotlib import font_manager

    listed = {font.fname for font in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - listed):
        with suppress(OSError, RuntimeError, ValueError):  # Not every font file can be read.
            font_manager.fontManager.addfont(path)


def name_ticks(axis: "Axis", names: Sequence[str], **style: Any) -> None:
    stride = math.ceil(len(names) / _MOST_TICKS)
    shown = [short_name(name) for name in names[::stride]]
    size = "medium" if len(shown) <= 14 else "x-small"
    axis.set_ticks(range(0, len(names), stride), shown, fontsize=size, **plain_text(shown), **style)


def number_points(ax: "Axes", x: Array, y: Array, names: Sequence[str]) -> None:
    """Points that coincide share a label."""
    labels = defaultdict(list)
    for *place, name in zip(x.round(9), y.round(9), names, strict=True):
        labels[tuple(place)].append(name)
    for spot, shared in labels.items():
        ax.annotate(", ".join(shared), spot, (7, 6), textcoords="offset points", size="small")


def segments(ax: "Axes", starts: Array, ends: Array, **style: Any) -> None:
    """Each from a row of `starts` to one of `ends`."""
    points = np.stack([starts, ends, np.full(np.shape(starts), np.nan)], axis=1).reshape(-1, 2)
    plain: dict[str, Any] = {"color": GREY, "linewidth": 1}
    ax.plot(*points.T, **plain | style)


def arrow(ax: "Axes", start: Array, end: Array, colour: str, style: str = "-|>") -> None:
    line = {"arrowstyle": style, "color": colour, "shrinkA": 0, "shrinkB": 0, "linewidth": 1.4}
    ax.annotate("", tuple(end), tuple(start), arrowprops=line, annotation_clip=False)


class Box:
    """Three axes, in an oblique projection on plain ones. They hold the given points."""

    _UNITS = np.array([[1.0, -0.12], [0.5, 0.24], [0.0, 1.0]])  # Where each axis points.

    def __init__(self, ax: "Axes", points: Floats, titles: Sequence[str]) -> None:
        self._ax, self._low = ax, points.min(axis=0)
        self._size = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
        ax.set_axis_off()
        ax.set(xlim=(-0.25, 1.85), ylim=(-0.3, 1.3))
        floor = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) @ self._UNITS[:2]
        ax.fill(*floor.T, color=GREY, alpha=0.1, linewidth=0, label="_floor")
        starts = np.array([[0.0, 0, 0], [1, 0, 0], [0, 0, 0]]) @ self._UNITS
        segments(ax, starts, starts + self._UNITS, color=INK, linewidth=0.8)
        outward = np.array([[0.03, -0.08], [0.07, -0.03], [-0.04, 0.02]])
        for k, (title, side) in enumerate(zip(titles, ("right", "left", "right"), strict=True)):
            for share in 0, 1:
                x, y = starts[k] + share * self._UNITS[k] + outward[k]
                tick = number(self._low[k] + share * self._size[k], 4)
                ax.text(x, y, tick, ha=side, va="center", size="x-small", color=INK)
            name = short_name(title)
            x, y = [(0.45, -0.24), (1.33, -0.13), (0, 1.12)][k]
            ax.text(x, y, name, ha="left" if k == 1 else "center", **plain_text([name]))

    def __call__(self, points: Floats) -> Floats:
        """Where these points are drawn."""
        places: Floats = (points - self._low) / self._size @ self._UNITS
        return places

    def plane(self, corners: Floats, name: str) -> None:
        """The corners are in order around it."""
        style: dict[str, Any] = {"facecolor": (GREY, 0.3), "edgecolor": INK, "linewidth": 0.8}
        self._ax.fill(*self(corners).T, label=name, **style)


def corners_of(points: Floats) -> Floats:
    """Of the rectangle that holds these points of a plane, in order around it."""
    (left, bottom), (right, top) = points.min(axis=0), points.max(axis=0)
    return np.array([[left, bottom], [right, bottom], [right, top], [left, top]])


def bars(ax: "Axes", names: Sequence[str], values: Floats, title: str) -> None:
    """Signed amounts, from the top down."""
    ax.barh(range(len(names)), values, 0.7, color=[BLUE if v > 0 else ORANGE for v in values])
    ax.axvline(0, color=INK, linewidth=0.8)
    name_ticks(ax.yaxis, names)
    ax.invert_yaxis()
    label_axes(ax, title, "")


def heat_map(
    ax: "Axes", values: Array, x_axis: tuple[str, Sequence[str]], y_axis: tuple[str, Sequence[str]]
) -> None:
    """A grid of numbers. Each direction has a title, and a name for each of its cells."""
    edges = [np.arange(size + 1) - 0.5 for size in values.shape[::-1]]
    is_large = values.size > _MOST_TICKS**2
    mesh = ax.pcolormesh(*edges, values, cmap="Blues", edgecolors="face", rasterized=is_large)
    if values.size > _MOST_WRITTEN_CELLS:
        ax.figure.colorbar(mesh, ax=ax)
    else:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if np.asarray(mesh.norm(value)) > 0.55 else INK
            ax.text(column, row, number(value, 3), color=colour, ha="center", va="center", size=9)
    crowded = len(x_axis[1]) * max(map(len, x_axis[1])) > 40
    name_ticks(ax.xaxis, x_axis[1], **({"rotation": 45, "ha": "right"} if crowded else {}))
    name_ticks(ax.yaxis, y_axis[1])
    ax.invert_yaxis()
    label_axes(ax, x_axis[0], y_axis[0])
