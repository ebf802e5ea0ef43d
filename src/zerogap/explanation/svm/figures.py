"""Pictures of one sub-problem of an SVM, and a classifier's confusion matrix."""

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
    label,
    most_important,
    number,
    selection_note,
)
from zerogap.explanation.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    drawn_rows,
    heat_map,
    label_axes,
    scatter,
    short_name,
)
from zerogap.explanation.subject import Subject
from zerogap.explanation.svm.subproblem import AT_ZERO, FREE, Solution
from zerogap.kernels.specs import takes_negatives
from zerogap.svm.dual_qp import assess
from zerogap.svm.formulations import formulation_of, variables_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID, _PADDING = 120, 0.15  # Points along an axis, and the room beyond the rows.
_POWER_STEPS = 30  # Enough for a direction that shows the spread; it need not be the very best.
_MOST_RINGS = 300  # Beyond this they hide the rows, and only the free support vectors get one.


class _View(NamedTuple):
    """Where the shown rows go, on axes that already show the model."""

    x: Floats
    y: Floats
    x_title: str
    y_title: str


def _is_direct(solution: Solution) -> bool:
    """Whether the features themselves can be the axes."""
    most = 1 if solution.settings.regresses else 2
    return solution.subject.X.shape[1] <= most and solution.settings.kernel != "precomputed"


def _shown(solution: Solution) -> Indices:
    evaluated = solution.evaluated
    return evaluated[
        drawn_rows(
            len(evaluated), solution.slack[evaluated], 1.0 * (solution.cases[evaluated] == FREE)
        )
    ]


def _ringed(solution: Solution, shown: Indices) -> tuple[Indices, str]:
    """Positions in `shown`, and what they are."""
    support = np.flatnonzero(solution.cases[shown] != AT_ZERO)
    if len(support) <= _MOST_RINGS:
        return support, "support vectors"
    free = np.flatnonzero(solution.cases[shown] == FREE)
    return free if len(free) <= _MOST_RINGS else free[:0], "free support vectors"


def boundary_caption(solution: Solution) -> str:
    """What `boundary` shows, and through which projection."""
    which = "a sample" if solution.is_sampled else "the most extreme, and a sample"
    rows = selection_note(_shown(solution), len(solution.members), f"rows: {which}")
    if solution.settings.regresses:
        view = "The fit" if _is_direct(solution) else "Each row's target against its prediction"
        return f"{view}, with the tube dashed. {rows}"
    lines = "The boundary f = 0"
    if solution.settings.classifies:
        lines += ", with f = ±1 dashed"
    if _is_direct(solution):
        return f"{lines}. {rows}"
    apart = " at right angles to w" if solution.w is not None else ""
    return (
        f"A projection. Across is f(x), so each row is truly as far from the lines as it looks; "
        f"upward is the direction of greatest spread{apart}. {lines}. {rows}"
    )


def boundary(ax: "Axes", solution: Solution) -> None:
    shown = _shown(solution)
    if not _is_direct(solution):
        view = _fit_against_target if solution.settings.regresses else _projection
    else:
        view = _curve if solution.subject.X.shape[1] == 1 else _contours
    across, upward, *titles = view(ax, solution, shown)
    if solution.settings.regresses:
        scatter(ax, across, upward, len(shown))
    else:
        positive = (solution.y if solution.settings.classifies else solution.decisions)[shown] > 0
        styles = zip((positive, ~positive), solution.sides, (BLUE, ORANGE), "os", strict=True)
        for side, name, colour, marker in styles:
            style = {"color": colour, "marker": marker, "label": short_name(name)}
            scatter(ax, across[side], upward[side], len(shown), **style)
    ringed, name = _ringed(solution, shown)
    if len(ringed):
        scatter(ax, across[ringed], upward[ringed], len(shown), ring=True, label=name)
    label_axes(ax, *titles)


def _edges(solution: Solution) -> list[float]:
    """The margin's or the tube's offsets."""
    half = 1.0 if solution.settings.classifies else solution.epsilon
    return [-half, half] if half else []


def _span(values: Floats) -> Floats:
    room = _PADDING * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - room, values.max() + room, _GRID)


def _at(solution: Solution, points: Floats) -> Floats:
    """f at points in the user's units."""
    rows = (points - solution.subject.centres) / solution.subject.scales
    # A picture's border may reach below zero, where a kernel of counts has no value.
    return solution.f(rows if takes_negatives(solution.settings.kernel) else rows.clip(0))


def _contours(ax: "Axes", solution: Solution, shown: Indices) -> _View:
    across, upward = solution.subject.values_in_units(solution.members[shown], np.arange(2)).T
    grid = np.meshgrid(_span(across), _span(upward))
    heights = _at(solution, np.stack(grid, -1).reshape(-1, 2)).reshape(_GRID, _GRID)
    reach = np.abs(heights).max() + 1
    ax.contourf(*grid, heights, [-reach, 0, reach], colors=[ORANGE, BLUE], alpha=0.08)
    for level in [0.0, *_edges(solution)]:
        if heights.min() < level < heights.max():
            style, width = ("dashed", 0.9) if level else ("solid", 1.6)
            ax.contour(*grid, heights, [level], colors=INK, linestyles=style, linewidths=width)
    return _View(across, upward, solution.subject.features[0], solution.subject.features[1])


def _curve(ax: "Axes", solution: Solution, shown: Indices) -> _View:
    subject = solution.subject
    across = subject.values_in_units(solution.members[shown], np.arange(1))[:, 0]
    grid = _span(across)
    heights = _at(solution, grid[:, None])
    ax.plot(grid, heights, color=INK if solution.settings.regresses else GREY)
    middle = heights if solution.settings.regresses else np.zeros(_GRID)
    _band(ax, solution, grid, middle)
    if solution.settings.regresses:
        return _View(across, solution.y[shown], subject.features[0], subject.targets[0])
    return _View(across, solution.decisions[shown], subject.features[0], "f(x)")


def _band(ax: "Axes", solution: Solution, across: Floats, middle: Floats) -> None:
    ax.plot(across, middle, color=INK, linewidth=1.6)
    for edge in _edges(solution):
        ax.plot(across, middle + edge, "--", color=INK, linewidth=0.9)


def _fit_against_target(ax: "Axes", solution: Solution, shown: Indices) -> _View:
    ends = _span(solution.decisions[shown])[[0, -1]]
    _band(ax, solution, ends, ends)
    return _View(solution.decisions[shown], solution.y[shown], "f(x)", solution.subject.targets[0])


def _vertical_lines(ax: "Axes", edges: list[float]) -> None:
    ax.axvline(0, color=INK, linewidth=1.6)
    for edge in edges:
        ax.axvline(edge, color=INK, linewidth=0.9, linestyle="--")


def _projection(ax: "Axes", solution: Solution, shown: Indices) -> _View:
    _vertical_lines(ax, _edges(solution))
    upward = _first_component(solution.subject.X[solution.members[shown]], solution.w)
    return _View(solution.decisions[shown], upward, "f(x)", "first principal component")


def _first_component(X: Matrix, w: Floats | None) -> Floats:
    """The rows' scores on their first principal component orthogonal to `w`, by power iteration."""
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    for _ in range(_POWER_STEPS):
        if w is not None and w.any():
            direction -= w * (w @ direction) / (w @ w)
        scores = products.times(X, direction / (np.linalg.norm(direction) or 1.0))
        scores -= scores.mean()
        direction = products.transposed_times(X, scores)
    return scores


def histogram(ax: "Axes", solution: Solution) -> None:
    evaluated, weights = solution.evaluated, solution.subject.weights
    statistic, y, members = (
        solution.statistic[evaluated],
        solution.y[evaluated],
        solution.members[evaluated],
    )
    ends = np.quantile(statistic, [0.002, 0.998]) if len(statistic) > 1000 else statistic
    bins = np.histogram_bin_edges([ends.min(), ends.max(), 0, *_edges(solution)], 41)
    groups = [(np.ones(len(statistic), bool), "_", BLUE)]
    if solution.settings.classifies:
        names = map(short_name, solution.sides)
        groups = list(zip((y > 0, y < 0), names, (BLUE, ORANGE), strict=True))
    for rows, name, colour in groups:
        repeats = None if weights is None else weights[members[rows]]
        counts, _ = np.histogram(statistic[rows].clip(bins[0], bins[-1]), bins, weights=repeats)
        ax.stairs(counts, bins, fill=True, color=colour, alpha=0.55, label=name)
    _vertical_lines(ax, [1.0] if solution.settings.classifies else _edges(solution))
    label_axes(ax, solution.statistic_name, "rows")


def duality_gap(ax: "Axes", solution: Solution) -> None:
    """The primal and the dual as all the multipliers, and so f's slope, grow to their values."""
    problem = formulation_of(solution.settings).build(solution.y, solution.weights)
    beta = variables_of(problem, solution.beta)
    sums = (solution.decisions - solution.b)[problem.rows]
    shares = np.linspace(0.5, 1, 26)
    path = [
        assess(problem, share * beta, share * sums + problem.linear, solution.b) for share in shares
    ]
    primal, dual = [found.dual + found.gap for found in path], [found.dual for found in path]
    ax.fill_between(shares, primal, dual, color=GREY, alpha=0.15, linewidth=0)
    ax.plot(shares, primal, color=BLUE, label="primal")
    ax.plot(shares, dual, color=ORANGE, label="dual")
    scatter(ax, np.ones(2), np.array([primal[-1], dual[-1]]), 2, color=INK)
    label_axes(ax, "share of the fitted α's", "objective")


class ConfusionMatrix(NamedTuple):
    counts: Array  # A row for each true class, and a column for each predicted one.
    actual: list[str]
    predicted: list[str]

    @classmethod
    def of(
        cls, subject: Subject, rows: Indices | slice = slice(None), known: Array | None = None
    ) -> "ConfusionMatrix":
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
        shown = places[most_important(wrong[wrong > 0])]
        if len(shown):
            rows = [[actual[i], predicted[j], wrong[i, j]] for i, j in shown]
            caption = selection_note(shown, len(places), "kinds of mistake: the commonest")
            yield Table(["actual", "predicted", "rows"], rows, caption)
        yield Figure(self.draw, "The confusion matrix.")


def confusion(ax: "Axes", subject: Subject) -> None:
    ConfusionMatrix.of(subject).draw(ax)
