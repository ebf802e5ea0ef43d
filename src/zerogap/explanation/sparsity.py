"""What the reports on L1 penalties share: why a coefficient is exactly zero, and the path."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.explanation.arithmetic import amount, factor, signed, total
from zerogap.explanation.document import (
    Block,
    Column,
    Equation,
    Figure,
    Formula,
    Table,
    most_important,
    selection_note,
)
from zerogap.explanation.drawing import GREY, INK, label_axes, short_name
from zerogap.explanation.subject import Subject
from zerogap.language import tr

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED_LINES, _DRAWN_LINES = 6, 100


def conditions(correlations: Floats, l1: Floats) -> list[Column]:
    return [(tr("correlation c"), correlations), (tr("threshold λ"), l1)]


def zeros(
    subject: Subject, dropped: Indices, correlations: Floats, l1: Floats, is_positive: bool = False
) -> Iterator[Block]:
    """`correlations` and the thresholds `l1` are those of every feature."""
    pulls = correlations if is_positive else np.abs(correlations)
    shares = np.divide(pulls, l1, np.zeros(len(l1)), where=l1 > 0)
    shown = dropped[most_important(shares[dropped])]
    yield tr(
        "Moving a coefficient from zero by a small δ lowers the loss by c·δ, where c is its "
        "feature's correlation with the errors, and raises the penalty by λ·|δ|. While c is "
        "within the threshold λ, no move pays, so the best value is exactly zero. That does "
        "not make the feature irrelevant: a similar one may have taken its place."
    )
    if is_positive:
        yield tr("Coefficients may not be negative here, so a negative c moves nothing.")
    yield Formula("w = 0  ⇒  c ≤ λ" if is_positive else "w = 0  ⇒  |c| ≤ λ")
    nearest = dropped[shares[dropped].argmax()]
    if pulls[nearest] > l1[nearest]:
        message = tr(
            "{feature} is past its threshold, so a small move would pay. The duality gap "
            "bounds what all such moves could gain."
        )
    else:
        message = tr("The nearest to entering is {feature}. Its margin below the threshold is:")
    yield message.format(feature=subject.features[nearest])
    margin = total(signed(l1[nearest]), f"−{factor(pulls[nearest])}")
    name = "λ − c" if is_positive else "λ − |c|"
    yield Equation(name, margin, amount(l1[nearest] - pulls[nearest]))
    columns = [(tr("feature"), subject.names(shown)), *conditions(correlations[shown], l1[shown])]
    note = tr("Showing {shown:,} of {total:,} zeros: those nearest to their thresholds.")
    yield Table.of_columns(columns, selection_note(shown, len(dropped), note))


def path(alphas: Floats, weights: Floats, names: Sequence[str], alpha: float) -> Figure:
    return Figure(
        partial(_draw_path, alphas=alphas, weights=weights, names=names, alpha=alpha),
        tr("The coefficients, refitted at each α. The dashed line marks this model's α."),
    )


def _draw_path(
    ax: "Axes", alphas: Floats, weights: Floats, names: Sequence[str], alpha: float
) -> None:
    """`weights` has a column for each name. The largest are drawn, and the very largest named."""
    sizes = np.abs(weights).max(axis=0)
    named = most_important(sizes, _NAMED_LINES)
    for column in np.setdiff1d(most_important(sizes, _DRAWN_LINES), named):
        ax.plot(alphas, weights[:, column], color=GREY, linewidth=0.6)
    for column in named:
        ax.plot(alphas, weights[:, column], label=short_name(names[column]))
    along_alpha(ax, alpha, tr("coefficient"))


def along_alpha(ax: "Axes", alpha: float, y_axis: str) -> None:
    from matplotlib.ticker import NullFormatter, StrMethodFormatter

    if alpha > 0:
        ax.axvline(alpha, color=INK, linewidth=0.8, linestyle="--")
    if ax.dataLim.x1 > 0:
        ax.set_xscale("log", nonpositive="mask")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    label_axes(ax, "α", y_axis)
