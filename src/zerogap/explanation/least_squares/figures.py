"""Pictures of a least-squares fit, of its loss, and of its residuals."""

from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.errors import InputError
from zerogap.explanation.document import ROWS_SHOWN, number, selection_note, sentences
from zerogap.explanation.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    POINTS_DRAWN,
    Box,
    arrow,
    corners_of,
    drawn_rows,
    label_axes,
    number_points,
    sampled_rows,
    scatter,
    segments,
    short_name,
)
from zerogap.explanation.least_squares.contours import valley_of
from zerogap.explanation.least_squares.problem import TargetProblem
from zerogap.language import tr
from zerogap.least_squares.objective import Parabola

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 101  # Points along a curve.
_WITH_RESIDUALS = 200  # More rows' residuals would hide each other.
_STEPS_DRAWN, _STEPS_NUMBERED = 8, 4  # Later steps are too short to tell apart.
_NAMED_ROWS = 3  # The most influential, as in R's plot of leverage.


def _fitted_rows(problem: TargetProblem) -> Indices:
    rows = np.flatnonzero(problem.weights)
    return rows[sampled_rows(len(rows), _WITH_RESIDUALS)]


def fit_caption(problem: TargetProblem) -> str:
    views = {
        1: tr("The rows and the fitted line. Each upright stroke is a residual."),
        2: tr("The rows and the fitted plane. Each upright stroke is a residual."),
    }
    other = tr("Each row against its prediction. Each upright stroke is a residual.")
    which = tr("Showing a sample of {shown:,} of {total:,} rows.")
    rows = selection_note(_fitted_rows(problem), len(problem.weights), which)
    return sentences(views.get(len(problem.subject.features), other), rows)


def fit(ax: "Axes", problem: TargetProblem) -> None:
    subject, rows = problem.subject, _fitted_rows(problem)
    y, width = problem.objective.y[rows], len(subject.features)
    predictions = y + problem.residuals(problem.fit)[rows]
    X = subject.values_in_units(rows, np.arange(width)) if width <= 2 else predictions[:, None]
    observed, fitted = np.column_stack([X, y]), np.column_stack([X, predictions])
    if width == 2:
        corners = corners_of(X)
        slopes, level = problem.fit[problem.first :], problem.fit[: problem.first].sum()
        heights = (corners - subject.centres) / subject.scales @ slopes + level
        plane = np.column_stack([corners, heights])
        box = Box(ax, np.vstack([observed, plane]), [*subject.features, problem.target])
        box.plane(plane, tr("fit"))
        observed, fitted = box(observed), box(fitted)
    else:
        ax.plot(*fitted[[X.argmin(), X.argmax()]].T, color=INK, label=tr("fit"))
    thickness = 1.8 if len(rows) <= ROWS_SHOWN else 0.6
    segments(ax, observed, fitted, color=ORANGE, linewidth=thickness, label=tr("residual"))
    scatter(ax, observed[:, 0], observed[:, 1], len(rows), label=tr("observed"))
    if len(rows) <= ROWS_SHOWN:
        number_points(ax, observed[:, 0], observed[:, 1], subject.labels(rows))
    label_axes(ax, subject.features[0] if width == 1 else tr("prediction"), problem.target)


def parabola(ax: "Axes", problem: TargetProblem) -> None:
    name, _, loss, slope, curvature, _ = problem.steepest
    curve, small_step = Parabola(loss, slope, 2 * curvature), problem.small_step
    steps = curve.best_step / 2 + np.linspace(-1, 1, _GRID) * (
        2 * abs(curve.best_step) + 2 * small_step
    )
    ax.plot(steps, curve(steps), color=BLUE, label=tr("loss"))
    ax.plot(
        steps,
        loss + slope * steps,
        color=ORANGE,
        label=tr("tangent, slope {slope}", slope=number(slope, 3)),
    )
    marks = np.array([-small_step, small_step])
    scatter(ax, marks, curve(marks), 2, label=f"δ = ±{number(small_step)}")
    scatter(ax, np.zeros(1), curve([0]), 1, color=ORANGE)
    label_axes(ax, tr("step δ along {name}", name=short_name(name)), tr("Loss J"))


def descent(ax: "Axes", problem: TargetProblem) -> None:
    """The axes are to scale, so each step is seen to cross its contour at right angles."""
    from matplotlib.lines import Line2D

    if (valley := valley_of(problem)) is None:
        raise InputError("The contours need two coefficients that the data determine.")
    least, most = valley.eigenvalues
    # Long steps zigzag down a narrow valley, but would retrace each other across a round one.
    path = valley.path((1.6 if most > 3 * least else 0.4) / most, _STEPS_DRAWN)
    for contour in valley.contours():  # As artists, they leave the frame to the steps.
        ax.add_artist(Line2D(*contour.T, color=GREY, linewidth=0.6, label="_contour"))
    ax.update_datalim(valley.contours()[1])
    ax.margins(0.12)
    ax.plot(*np.array([path[0], valley.minimum]).T, "--", color=ORANGE, label=tr("Newton's step"))
    ax.plot(*path.T, ".-", color=BLUE, linewidth=1, label=tr("gradient descent"))
    for step in range(_STEPS_NUMBERED - 1):
        arrow(ax, path[step], path[step + 1], BLUE)
    numbered = path[:_STEPS_NUMBERED]
    number_points(ax, numbered[:, 0], numbered[:, 1], list(map(str, range(len(numbered)))))
    scatter(ax, valley.minimum[:1], valley.minimum[1:], 1, color=INK, label=tr("minimum"))
    ax.set_aspect(valley.scales[1] / valley.scales[0], adjustable="datalim")
    label_axes(ax, *valley.titles)


def residuals(ax: "Axes", problem: TargetProblem) -> None:
    errors = problem.residuals(problem.fit)
    rows = np.flatnonzero(problem.weights)
    rows = rows[drawn_rows(len(rows), np.abs(errors[rows]))]
    ax.axhline(0, color=INK, linewidth=0.8)
    scatter(ax, (problem.objective.y + errors)[rows], errors[rows], len(rows))
    label_axes(
        ax, tr("predicted {target}", target=short_name(problem.target)), tr("predicted − observed")
    )


def _studentised(problem: TargetProblem) -> tuple[Indices, Floats]:
    """The rows that have a studentised residual, and those, as prediction minus observation."""
    scores = -problem.influence.studentized_internal
    rows = np.flatnonzero(np.isfinite(scores) & (problem.weights > 0))
    return rows, scores[rows]


def qq(ax: "Axes", problem: TargetProblem) -> None:
    scores = np.sort(_studentised(problem)[1])
    ranks = np.arange(len(scores))
    if len(ranks) > POINTS_DRAWN:  # Ever denser towards the ends, where the plot spreads them out.
        lower = np.unique(np.geomspace(1, len(ranks) / 2, POINTS_DRAWN // 2).astype(int)) - 1
        ranks = np.union1d(lower, ranks[-1] - lower)
    normal = np.array([NormalDist().inv_cdf((rank + 0.5) / len(scores)) for rank in ranks])
    ax.axline((0, 0), slope=1, color=INK, linewidth=0.8)
    scatter(ax, normal, scores[ranks], len(ranks))
    label_axes(ax, tr("normal quantile"), tr("studentised residual"))


def leverage(ax: "Axes", problem: TargetProblem) -> None:
    rows, scores = _studentised(problem)
    leverages, distances = problem.influence.leverage[rows], problem.influence.cooks_distance[rows]
    leverages = leverages.round(12)  # Or rounding would spread equal ones over the axis.
    drawn = drawn_rows(len(rows), distances, leverages)
    ax.axhline(0, color=INK, linewidth=0.8)
    scatter(ax, leverages[drawn], scores[drawn], len(drawn))
    n_named = _NAMED_ROWS if len(rows) > 2 * _NAMED_ROWS else 0
    named = np.argsort(-distances)[:n_named]
    scatter(ax, leverages[named], scores[named], 1, color=ORANGE)
    for k in named:
        name, place = str(problem.subject.rows[rows[k]]), (leverages[k], scores[k])
        ax.annotate(name, place, (0, 6), textcoords="offset points", ha="center", size="small")
    ax.margins(0.08)
    label_axes(ax, tr("leverage"), tr("studentised residual"))
