"""The plot of several models' coefficients, with their confidence intervals."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.errors import InputError
from zerogap.explanation.drawing import BLUE, GREY, INK, ORANGE, label_axes, name_ticks, short_name
from zerogap.language import tr

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS, _SHAPES = (BLUE, ORANGE, INK, GREY), "os^Dv"  # Twenty models before a pair repeats.


def draw_coefficients(
    ax: "Axes",
    fits: Any,
    terms: str | Sequence[str] | None,
    labels: Mapping[str, str] | None,
    alpha: float = 0.05,
) -> None:
    from zerogap.inference.comparison import chosen_terms, inferences_of, labeller

    models, shown = inferences_of(fits), labeller(labels)
    names = chosen_terms(list(models.values()), terms)
    if terms is None and len(names) > 1:
        names = [name for name in names if name != "Intercept"]
    if not names:
        raise InputError("There is no coefficient to plot.")
    for place, (heading, fit) in enumerate(models.items()):
        own = dict(zip(fit.names, np.column_stack([fit.params, fit.conf_int(alpha)]), strict=True))
        values, low, high = np.transpose([own.get(name, np.full(3, np.nan)) for name in names])
        heights = np.arange(len(names)) + 0.6 * ((place + 0.5) / len(models) - 0.5)
        colour, shape = _COLOURS[place % len(_COLOURS)], _SHAPES[place % len(_SHAPES)]
        ax.hlines(heights, low, high, colour)
        legend = short_name(heading) if len(models) > 1 else None
        ax.plot(values, heights, shape, color=colour, markersize=5, label=legend)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    name_ticks(ax.yaxis, list(map(shown, names)))
    ax.set_ylim(len(names) - 0.5, -0.5)
    label_axes(ax, tr("estimate and {level:g}% confidence interval", level=100 * (1 - alpha)), "")
