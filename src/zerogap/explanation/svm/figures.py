"""Pictures of one sub-problem.

Which classes a classifier takes for which.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data import products
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    Block,
    Figure,
    Table,
    foremost,
    label,
    number,
    shortened,
)
from zerogap.explanation.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    brief,
    dots,
    drawn_rows,
    finish,
    heat_map,
)
from zerogap.explanation.subject import Subject
from zerogap.explanation.svm.subproblem import FREE, IDLE, Machine
from zerogap.svm import formulations
from zerogap.svm.dual_qp import assess

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID, _PADDING = 120, 0.15
_POWER_STEPS = 30  # Enough for a direction that shows the spread; it need not be the very best.
_MOST_RINGS = 300  # Beyond this they hide the rows, and only the free support vectors get one.


def _is_direct(machine: Machine) -> bool:
    """Whether the features themselves can be the axes."""
    most = 1 if machine.settings.regresses else 2
    return machine.subject.X.shape[1] <= most and machine.settings.kernel != "precomputed"


def _shown(machine: Machine) -> Indices:
    seen = machine.seen
    return seen[drawn_rows(len(seen), machine.slack[seen], 1.0 * (machine.cases[seen] == FREE))]


def _ringed(machine: Machine, shown: Indices) -> tuple[Indices, str]:
    """Positions in `shown`, and what they are."""
    support = np.flatnonzero(machine.cases[shown] != IDLE)
    if len(support) <= _MOST_RINGS:
        return support, "support vectors"
    free = np.flatnonzero(machine.cases[shown] == FREE)
    return free[: 0 if len(free) > _MOST_RINGS else None], "free support vectors"


def boundary_caption(machine: Machine) -> str:
    """What `boundary` shows, and through which projection."""
    which = "a sample" if machine.is_sampled else "the most extreme, and a sample"
    rows = shortened(_shown(machine), len(machine.members), f"rows: {which}")
    if machine.settings.regresses:
        view = "The fit" if _is_direct(machine) else "Each row's target against its prediction"
        return f"{view}, with the tube dashed. {rows}"
    lines = "The boundary f = 0" + ", with f = ±1 dashed" * machine.settings.classifies
    if _is_direct(machine):
        return f"{lines}. {rows}"
    apart = " at right angles to w" if machine.f.plane is not None else ""
    return (
        f"A projection. Across is f(x), so each row is truly as far from the lines as it looks; "
        f"upward is the direction of greatest spread{apart}. {lines}. {rows}"
    )


def boundary(ax: "Axes", machine: Machine) -> None:
    shown = _shown(machine)
    if not _is_direct(machine):
        view = _fit_against_target if machine.settings.regresses else _projection
    else:
        view = _curve if machine.subject.X.shape[1] == 1 else _contours
    across, upward, titles = view(ax, machine, shown)
    if machine.settings.regresses:
        dots(ax, across, upward, len(shown))
    else:
        positive = (machine.y if machine.settings.classifies else machine.decisions)[shown] > 0
        styles = zip((positive, ~positive), machine.f.sides, (BLUE, ORANGE), "os", strict=True)
        for side, name, colour, marker in styles:
            style = {"color": colour, "marker": marker, "label": brief(name)}
            dots(ax, across[side], upward[side], len(shown), **style)
    ringed, name = _ringed(machine, shown)
    if len(ringed):
        dots(ax, across[ringed], upward[ringed], len(shown), ring=True, label=name)
    finish(ax, *titles)


View = tuple[Floats, Floats, tuple[str, str]]  # The rows' places, and the axes' titles.


def _edges(machine: Machine) -> list[float]:
    """The margin's or the tube's offsets."""
    half = machine.epsilon if machine.settings.regresses else float(machine.settings.classifies)
    return [-half, half] if half else []


def _span(values: Floats) -> Floats:
    room = _PADDING * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - room, values.max() + room, _GRID)


def _at(machine: Machine, points: Floats) -> Floats:
    """f at points in the user's units."""
    return machine.f((points - machine.subject.centres) / machine.subject.scales)


def _contours(ax: "Axes", machine: Machine, shown: Indices) -> View:
    across, upward = machine.subject.own_values(machine.members[shown], np.arange(2)).T
    grid = np.meshgrid(_span(across), _span(upward))
    heights = _at(machine, np.stack(grid, -1).reshape(-1, 2)).reshape(_GRID, _GRID)
    reach = np.abs(heights).max() + 1
    ax.contourf(*grid, heights, [-reach, 0, reach], colors=[ORANGE, BLUE], alpha=0.08)
    for level in [0.0, *_edges(machine)]:
        if heights.min() < level < heights.max():
            style, width = ("dashed", 0.9) if level else ("solid", 1.6)
            ax.contour(*grid, heights, [level], colors=INK, linestyles=style, linewidths=width)
    return across, upward, (machine.subject.features[0], machine.subject.features[1])


def _curve(ax: "Axes", machine: Machine, shown: Indices) -> View:
    subject = machine.subject
    across = subject.own_values(machine.members[shown], np.arange(1))[:, 0]
    grid = _span(across)
    heights = _at(machine, grid[:, None])
    ax.plot(grid, heights, color=INK if machine.settings.regresses else GREY)
    middle = heights if machine.settings.regresses else np.zeros(_GRID)
    _band(ax, machine, grid, middle)
    if machine.settings.regresses:
        return across, machine.y[shown], (subject.features[0], subject.targets[0])
    return across, machine.decisions[shown], (subject.features[0], "f(x)")


def _band(ax: "Axes", machine: Machine, across: Floats, middle: Floats) -> None:
    ax.plot(across, middle, color=INK, linewidth=1.6)
    for edge in _edges(machine):
        ax.plot(across, middle + edge, "--", color=INK, linewidth=0.9)


def _fit_against_target(ax: "Axes", machine: Machine, shown: Indices) -> View:
    ends = _span(machine.decisions[shown])[[0, -1]]
    _band(ax, machine, ends, ends)
    return machine.decisions[shown], machine.y[shown], ("f(x)", machine.subject.targets[0])


def _uprights(ax: "Axes", middle: float, edges: list[float]) -> None:
    ax.axvline(middle, color=INK, linewidth=1.6)
    for edge in edges:
        ax.axvline(edge, color=INK, linewidth=0.9, linestyle="--")


def _projection(ax: "Axes", machine: Machine, shown: Indices) -> View:
    _uprights(ax, 0, _edges(machine))
    upward = _main_component(machine.subject.X[machine.members[shown]], machine.f.plane)
    return machine.decisions[shown], upward, ("f(x)", "first principal component")


def _main_component(X: Matrix, apart: Floats | None) -> Floats:
    """The rows' scores on their direction of greatest spread, at right angles to `apart`."""
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    for _ in range(_POWER_STEPS):
        if apart is not None and apart.any():
            direction -= apart * (apart @ direction) / (apart @ apart)
        scores = products.times(X, direction / (np.linalg.norm(direction) or 1.0))
        scores -= scores.mean()
        direction = products.transposed_times(X, scores)
    return scores


def histogram(ax: "Axes", machine: Machine) -> None:
    seen, weights = machine.seen, machine.subject.weights
    levels, y, members = machine.levels[seen], machine.y[seen], machine.members[seen]
    ends = np.quantile(levels, [0.002, 0.998]) if len(levels) > 1000 else levels
    bins = np.histogram_bin_edges([ends.min(), ends.max(), 0, *_edges(machine)], 41)
    groups = [(np.ones(len(levels), bool), "_", BLUE)]
    if machine.settings.classifies:
        names = map(brief, machine.f.sides)
        groups = list(zip((y > 0, y < 0), names, (BLUE, ORANGE), strict=True))
    for rows, name, colour in groups:
        repeats = None if weights is None else weights[members[rows]]
        counts, _ = np.histogram(levels[rows].clip(bins[0], bins[-1]), bins, weights=repeats)
        ax.stairs(counts, bins, fill=True, color=colour, alpha=0.55, label=name)
    _uprights(ax, 0, _edges(machine)[machine.settings.classifies :])
    finish(ax, machine.level_name, "rows")


def meeting(ax: "Axes", machine: Machine) -> None:
    """The primal and the dual as all the multipliers, and so f's slope, grow to their values."""
    problem = formulations.build(machine.settings, machine.y, machine.costs / machine.settings.C)
    beta = formulations.variables_of(problem, machine.beta)
    pulls = (machine.decisions - machine.f.intercept)[problem.rows]
    shares = np.linspace(0.5, 1, 26)
    path = [
        assess(problem, share * beta, share * pulls + problem.linear, machine.f.intercept)
        for share in shares
    ]
    primal, dual = [found.dual + found.gap for found in path], [found.dual for found in path]
    ax.fill_between(shares, primal, dual, color=GREY, alpha=0.15, linewidth=0)
    ax.plot(shares, primal, color=BLUE, label="primal")
    ax.plot(shares, dual, color=ORANGE, label="dual")
    dots(ax, np.ones(2), np.array([primal[-1], dual[-1]]), 2, color=INK)
    finish(ax, "share of the fitted α's", "objective")


class Confusion(NamedTuple):
    counts: Array  # A row for each true class, and a column for each predicted one.
    actual: list[str]
    predicted: list[str]

    @classmethod
    def of(
        cls, subject: Subject, rows: Indices | slice = slice(None), known: Array | None = None
    ) -> "Confusion":
        """`known` are the rows' predictions as positions among the classes, if they are at hand."""
        model, weights = subject.model, None if subject.weights is None else subject.weights[rows]
        present, actual = np.unique(subject.y[rows], return_inverse=True)
        if known is None:
            known = model.classes.searchsorted(model.predict(subject.X[rows]))
        shape = len(present), len(model.classes)
        counts = np.bincount(actual * shape[1] + known, weights, shape[0] * shape[1])
        return cls(counts.reshape(shape), [*map(label, present)], [*map(label, model.classes)])

    def draw(self, ax: "Axes") -> None:
        heat_map(ax, self.counts, ("predicted", self.predicted), ("actual", self.actual))

    def blocks(self, scope: str) -> Iterator[Block]:
        """`scope` says which rows these are, with a place for their number."""
        counts, actual, predicted = self
        wrong = counts * np.not_equal.outer(actual, predicted)
        yield (
            f"The model gets {number(wrong.sum())} of {scope.format(number(counts.sum()))} wrong "
            f"({wrong.sum() / (counts.sum() or 1):.2%}). If it was fitted to them, that is a "
            "training score: expect more errors on new rows."
        )
        if len(predicted) <= COLUMNS_SHOWN:
            columns = [("actual", actual), *zip(predicted, counts.T, strict=True)]
            caption = "The confusion matrix: a column for each predicted class."
            yield Table.of_columns(columns, caption)
            return
        places = np.argwhere(wrong)
        shown = places[foremost(wrong[wrong > 0])]
        if len(shown):
            rows = [[actual[i], predicted[j], wrong[i, j]] for i, j in shown]
            caption = shortened(shown, len(places), "kinds of mistake: the commonest")
            yield Table(["actual", "predicted", "rows"], rows, caption)
        yield Figure(self.draw, "The confusion matrix.")


def confusion(ax: "Axes", subject: Subject) -> None:
    Confusion.of(subject).draw(ax)
