"""Pictures of one sub-problem of an SVM, and a classifier's confusion matrix."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data import products
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    ROWS_SHOWN,
    Block,
    Figure,
    Table,
    label,
    most_important,
    number,
    selection_note,
    sentences,
)
from zerogap.explanation.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Box,
    arrow,
    corners_of,
    drawn_rows,
    heat_map,
    label_axes,
    number_points,
    plain_text,
    sampled_rows,
    scatter,
    segments,
    short_name,
)
from zerogap.explanation.subject import Subject
from zerogap.explanation.svm.subproblem import AT_ZERO, FREE, Solution
from zerogap.kernels.specs import takes_negatives
from zerogap.language import tr
from zerogap.svm.dual_qp import assess
from zerogap.svm.formulations import formulation_of, variables_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID, _PADDING = 120, 0.15  # Points along an axis, and the room beyond the rows.
_POWER_STEPS = 30  # Enough for a direction that shows the spread; it need not be the very best.
_SHAPE = 1.45  # The width of a figure's axes, over their height.
_MOST_LIFTED = 200  # More rows would hide the plane.
_MOST_STRETCHED = 8  # Features whose ranges differ more cannot be drawn to scale.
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
        return support, tr("support vectors")
    free = np.flatnonzero(solution.cases[shown] == FREE)
    return free if len(free) <= _MOST_RINGS else free[:0], tr("free support vectors")


def boundary_caption(solution: Solution) -> str:
    """What `boundary` shows, and through which projection."""
    if solution.is_sampled:
        which = tr("Showing a sample of {shown:,} of {total:,} rows.")
    else:
        which = tr("Showing {shown:,} of {total:,} rows: the most extreme, and a sample.")
    rows = selection_note(_shown(solution), len(solution.members), which)
    if solution.settings.regresses:
        if _is_direct(solution):
            return sentences(tr("The fit, with the tube dashed."), rows)
        return sentences(
            tr("Each row's target against its prediction, with the tube dashed."), rows
        )
    if solution.settings.classifies:
        lines = tr("The boundary f = 0, with f = ±1 dashed.")
    else:
        lines = tr("The boundary f = 0.")
    if _is_direct(solution):
        return sentences(lines, rows)
    view = tr(
        "A projection. Across is f(x), so each row is truly as far from the lines as it looks; "
        "upward is the direction in which the rows spread most."
    )
    return sentences(view, lines, rows)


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
        _classes(ax, np.column_stack([across, upward]), positive, solution.sides)
    ringed, name = _ringed(solution, shown)
    if len(ringed):
        scatter(ax, across[ringed], upward[ringed], len(shown), ring=True, label=name)
    named = np.arange(len(shown)) if len(shown) <= ROWS_SHOWN else ringed
    if len(named) <= ROWS_SHOWN:
        labels = solution.subject.labels(solution.members[shown[named]])
        number_points(ax, across[named], upward[named], labels)
    label_axes(ax, *titles)


def _classes(ax: "Axes", points: Floats, is_positive: Array, sides: Sequence[str]) -> None:
    styles = zip((is_positive, ~is_positive), sides, (BLUE, ORANGE), "os", strict=True)
    for side, name, colour, marker in styles:
        style = {"color": colour, "marker": marker, "label": short_name(name)}
        scatter(ax, points[side, 0], points[side, 1], len(points), **style)


def _mark(ax: "Axes", text: str, place: Sequence[float] | Floats, **style: Any) -> None:
    backing = {"facecolor": "white", "alpha": 0.9, "linewidth": 0, "pad": 1}
    plain: dict[str, Any] = {"ha": "center", "va": "center", "size": "small", "zorder": 4}
    ax.text(place[0], place[1], text, bbox=backing, **plain_text([text]), **plain | style)


def _width(solution: Solution) -> str:
    return tr("margin {width}", width=number(solution.margin, 3))


def _w_and_margin(ax: "Axes", solution: Solution, w: Floats, spans: list[Floats]) -> list[Floats]:
    """Returns spans widened to the scale that the model saw, where w is square to the lines."""
    centres, scales = solution.subject.centres, solution.subject.scales
    seen, unit = (np.transpose(spans) - centres) / scales, w / np.linalg.norm(w)
    ranges, along = np.ptp(seen, axis=0), np.array([-unit[1], unit[0]])
    if ranges.max() > _MOST_STRETCHED * ranges.min():
        _mark(ax, _width(solution), [0.5, 0.04], transform=ax.transAxes)
        return spans
    middle, size = (seen.min(axis=0) + seen.max(axis=0)) / 2, max(ranges[1], ranges[0] / _SHAPE)
    foot = middle - (middle @ w + solution.b) / (w @ w) * w
    half = w / (w @ w)
    places = [foot + 0.22 * size * along + share * unit * size for share in (0, 0.2, 0.25)]
    places += [foot - 0.22 * size * along + share * half for share in (-1, 1)]
    places.append(foot - 0.34 * size * along)
    start, tip, name, lower, upper, label = np.array(places) * scales + centres
    arrow(ax, start, tip, INK)
    _mark(ax, "w", name, size="medium", style="italic")
    if solution.margin < 1.2 * size:
        arrow(ax, lower, upper, INK, "<->")
    _mark(ax, _width(solution), label)
    ax.set_aspect(scales[0] / scales[1])
    reach = np.array([max(ranges[0], _SHAPE * ranges[1]), max(ranges[1], ranges[0] / _SHAPE)]) / 2
    return list((np.linspace(middle - reach, middle + reach, _GRID) * scales + centres).T)


def lift(
    ax: "Axes",
    points: Floats,
    y: Floats,
    level: float,
    sides: Sequence[str],
    titles: Sequence[str],
    labels: Sequence[str],
) -> None:
    """Points of two features and a height, about the level plane that parts their classes."""
    plane = np.column_stack([corners_of(points[:, :2]), np.full(4, level)])
    box = Box(ax, np.vstack([points, plane]), titles)
    box.plane(plane, "f = 0")
    places, feet = box(points), box(np.column_stack([points[:, :2], np.full(len(points), level)]))
    segments(ax, feet, places, linestyle=":", linewidth=1.4 if len(points) <= ROWS_SHOWN else 0.4)
    _classes(ax, places, y > 0, sides)
    if labels:
        number_points(ax, places[:, 0], places[:, 1], labels)
    label_axes(ax, "", "")


def lifted_rows(ax: "Axes", solution: Solution, height: str) -> None:
    subject, evaluated = solution.subject, solution.evaluated
    rows = evaluated[sampled_rows(len(evaluated), _MOST_LIFTED)]
    members, b = solution.members[rows], float(solution.snapped(solution.b))
    points = np.column_stack(
        [subject.values_in_units(members, np.arange(2)), solution.decisions[rows] - b]
    )
    labels = subject.labels(members) if len(rows) <= ROWS_SHOWN else []
    lift(ax, points, solution.y[rows], -b, solution.sides, [*subject.features, height], labels)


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
    spans, w = [_span(across), _span(upward)], solution.w
    if solution.settings.classifies and w is not None and w.any():
        spans = _w_and_margin(ax, solution, w, spans)
    grid = np.meshgrid(*spans)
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
    if solution.settings.classifies:
        gap = 0.1 * (np.ptp(upward) or 1.0)
        top, bottom = upward.max() + gap, upward.min() - gap
        arrow(ax, np.array([-1, top]), np.array([1, top]), INK, "<->")
        _mark(ax, _width(solution), [0, top + 0.7 * gap])
        tip = max(0.8, 0.1 * np.ptp(solution.decisions[shown]))
        arrow(ax, np.array([0, bottom]), np.array([tip, bottom]), INK)
        _mark(ax, " w", [tip, bottom], ha="left", size="medium", style="italic")
        ax.set_ylim(bottom - 0.6 * gap, top + 1.3 * gap)
    return _View(solution.decisions[shown], upward, "f(x)", tr("first principal component"))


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
    label_axes(ax, solution.statistic_name, tr("rows"))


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
    ax.plot(shares, primal, color=BLUE, label=tr("primal"))
    ax.plot(shares, dual, color=ORANGE, label=tr("dual"))
    scatter(ax, np.ones(2), np.array([primal[-1], dual[-1]]), 2, color=INK)
    label_axes(ax, tr("share of the fitted α's"), tr("objective"))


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
        heat_map(ax, self.counts, (tr("predicted"), self.predicted), (tr("actual"), self.actual))

    def blocks(self, *notes: str) -> Iterator[Block]:
        """The notes say which rows these are, and how they count."""
        counts, actual, predicted = self
        wrong = counts * np.not_equal.outer(actual, predicted)
        score = tr(
            "The model gets {wrong} of these {total} rows wrong ({share:.2%}). If it was fitted to "
            "them, that is a training score: expect more errors on new rows.",
            wrong=number(wrong.sum()),
            total=number(counts.sum()),
            share=wrong.sum() / (counts.sum() or 1),
        )
        yield sentences(*notes, score)
        if len(predicted) <= COLUMNS_SHOWN:
            columns = [(tr("actual"), actual), *zip(predicted, counts.T, strict=True)]
            caption = tr("The confusion matrix: a column for each predicted class.")
            yield Table.of_columns(columns, caption)
            return
        places = np.argwhere(wrong)
        shown = places[most_important(wrong[wrong > 0])]
        if len(shown):
            rows = [[actual[i], predicted[j], wrong[i, j]] for i, j in shown]
            caption = selection_note(
                shown,
                len(places),
                tr("Showing {shown:,} of {total:,} kinds of mistake: the commonest."),
            )
            yield Table([tr("actual"), tr("predicted"), tr("rows")], rows, caption)
        yield Figure(self.draw, tr("The confusion matrix."))


def confusion(ax: "Axes", subject: Subject) -> None:
    ConfusionMatrix.of(subject).draw(ax)
