"""Pictures of a lasso's path, and of its cross-validation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats
from zerogap.explanation.document import most_important
from zerogap.explanation.drawing import BLUE, GREY, INK, ORANGE, label_axes, short_name
from zerogap.language import tr
from zerogap.lasso.model import ValidationCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED_LINES, _DRAWN_LINES = 6, 100


def path(ax: "Axes", alphas: Floats, weights: Floats, names: Sequence[str], alpha: float) -> None:
    """`weights` has a column for each name. The largest are drawn, and the very largest named."""
    sizes = np.abs(weights).max(axis=0)
    named = most_important(sizes, _NAMED_LINES)
    for column in np.setdiff1d(most_important(sizes, _DRAWN_LINES), named):
        ax.plot(alphas, weights[:, column], color=GREY, linewidth=0.6)
    for column in named:
        ax.plot(alphas, weights[:, column], label=short_name(names[column]))
    _along_alpha(ax, alpha, tr("coefficient"))


def validation(ax: "Axes", curve: ValidationCurve, ratio: int, alpha: float) -> None:
    alphas, means, errors = curve.alphas[ratio], curve.means[ratio], curve.standard_errors[ratio]
    ax.fill_between(alphas, means - errors, means + errors, color=BLUE, alpha=0.2, linewidth=0)
    ax.plot(alphas, means, color=BLUE)
    ax.axhline((means + errors)[means.argmin()], color=ORANGE, linewidth=0.8)
    _along_alpha(ax, alpha, tr("held-out mean squared error"))


def _along_alpha(ax: "Axes", alpha: float, y_axis: str) -> None:
    from matplotlib.ticker import NullFormatter, StrMethodFormatter

    if alpha > 0:
        ax.axvline(alpha, color=INK, linewidth=0.8, linestyle="--")
    if ax.dataLim.x1 > 0:
        ax.set_xscale("log", nonpositive="mask")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    label_axes(ax, "α", y_axis)
