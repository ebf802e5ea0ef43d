"""Pictures of a least-squares loss, and of a fit's residuals."""

from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.errors import InputError
from zerogap.explanation.document import number
from zerogap.explanation.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    POINTS_DRAWN,
    drawn_rows,
    label_axes,
    scatter,
    short_name,
)
from zerogap.explanation.least_squares.problem import DESCENT_STEPS, TargetProblem
from zerogap.least_squares.objective import Parabola

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 101  # Points along a curve or an axis of the contours.
_NAMED_ROWS = 3  # The most influential, as in R's plot of leverage.


def parabola(ax: "Axes", problem: TargetProblem) -> None:
    name, _, loss, slope, curvature, _ = problem.steepest
    curve, small_step = Parabola(loss, slope, 2 * curvature), problem.small_step
    steps = curve.best_step / 2 + np.linspace(-1, 1, _GRID) * (
        2 * abs(curve.best_step) + 2 * small_step
    )
    ax.plot(steps, curve(steps), color=BLUE, label="loss")
    ax.plot(steps, loss + slope * steps, color=ORANGE, label=f"tangent, slope {number(slope, 3)}")
    marks = np.array([-small_step, small_step])
    scatter(ax, marks, curve(marks), 2, label=f"δ = ±{number(small_step)}")
    scatter(ax, np.zeros(1), curve([0]), 1, color=ORANGE)
    label_axes(ax, f"step δ along {short_name(name)}", "loss J")


def descent(ax: "Axes", problem: TargetProblem) -> None:
    """The loss is a sum of squares along H's eigenvectors, so any two have true contours."""
    if problem.spectrum is None or problem.newton is None or len(problem.names) < 2:
        raise InputError("The contours need at least two coefficients, and not thousands.")
    values, vectors = problem.spectrum
    offsets = problem.descent - problem.newton
    if len(values) == 2:
        path, centre, titles = problem.descent, problem.newton, list(map(short_name, problem.names))
        curvature = problem.objective.hessian()
    else:
        remaining = values * (offsets[-1] @ vectors) ** 2
        pair = [remaining[:-1].argmax(), -1]
        path, centre, curvature = offsets @ vectors[:, pair], np.zeros(2), np.diag(values[pair])
        titles = ["along the valley", "across it, the steepest way"]
    _contours(ax, np.vstack([path, centre]), curvature)
    ax.plot(*path.T, ".-", color=BLUE, linewidth=1, label=f"{DESCENT_STEPS} gradient steps")
    ax.plot(*np.array([path[0], centre]).T, color=ORANGE, label="Newton's step")
    scatter(ax, centre[:1], centre[1:], 1, color=INK, label="minimum")
    label_axes(ax, *titles)


def _contours(ax: "Axes", points: Floats, curvature: Floats) -> None:
    """About the last point, on a frame that holds them all."""
    reach = np.abs(points - points[-1]).max(0)
    axes = np.linspace(-1.15, 1.15, _GRID)[:, None] * np.where(reach > 0, reach, 1.0)
    grid = np.stack(np.meshgrid(*axes.T), -1)
    heights = np.sqrt(((grid @ curvature) * grid).sum(-1).clip(0))
    if heights.any():
        levels = heights.max() * np.geomspace(0.01, 0.9, 10)
        ax.contour(
            *np.moveaxis(grid + points[-1], -1, 0), heights, levels, colors=GREY, linewidths=0.6
        )


def residuals(ax: "Axes", problem: TargetProblem) -> None:
    errors = -problem.residuals(problem.fit)
    rows = np.flatnonzero(problem.weights)
    rows = rows[drawn_rows(len(rows), np.abs(errors[rows]))]
    ax.axhline(0, color=INK, linewidth=0.8)
    scatter(ax, (problem.objective.y - errors)[rows], errors[rows], len(rows))
    label_axes(ax, f"predicted {short_name(problem.target)}", "observed − predicted")


def _studentised(problem: TargetProblem) -> tuple[Indices, Floats]:
    """The rows that have a studentised residual, and those residuals."""
    scores = problem.influence.studentized_internal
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
    label_axes(ax, "normal quantile", "studentised residual")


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
    label_axes(ax, "leverage", "studentised residual")
