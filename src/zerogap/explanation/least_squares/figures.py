"""Pictures of the loss, and of a fit's residuals."""

from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.errors import InputError
from zerogap.explanation.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    POINTS_DRAWN,
    brief,
    dots,
    drawn_rows,
    finish,
)
from zerogap.explanation.least_squares.problem import DESCENT_STEPS, Problem
from zerogap.explanation.wording import number
from zerogap.least_squares.objective import Parabola

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 101
_NAMED_ROWS = 3


def parabola(ax: "Axes", problem: Problem) -> None:
    name, _, loss, slope, curvature, _ = problem.nudged
    curve, nudge = Parabola(loss, slope, 2 * curvature), problem.nudge
    steps = curve.best_step / 2 + np.linspace(-1, 1, _GRID) * (2 * abs(curve.best_step) + 2 * nudge)
    ax.plot(steps, curve(steps), color=BLUE, label="loss")
    ax.plot(steps, loss + slope * steps, color=ORANGE, label=f"tangent, slope {number(slope, 3)}")
    marks = np.array([-nudge, nudge])
    dots(ax, marks, curve(marks), 2, label=f"δ = ±{number(nudge)}")
    dots(ax, np.zeros(1), curve([0]), 1, color=ORANGE)
    finish(ax, f"step δ along {brief(name)}", "loss J")


def descent(ax: "Axes", problem: Problem) -> None:
    """The loss is a sum of squares along H's eigenvectors, so any two have true contours."""
    if problem.spectrum is None or problem.newton is None or len(problem.names) < 2:
        raise InputError("The contours need at least two coefficients, and not thousands.")
    values, vectors = problem.spectrum
    offsets = problem.descent - problem.newton
    if len(values) == 2:
        path, centre, titles = problem.descent, problem.newton, list(map(brief, problem.names))
        curvature = problem.objective.hessian()
    else:
        remaining = values * (offsets[-1] @ vectors) ** 2
        pair = [remaining[:-1].argmax(), -1]
        path, centre, curvature = offsets @ vectors[:, pair], np.zeros(2), np.diag(values[pair])
        titles = ["along the valley", "across it, the steepest way"]
    _contours(ax, np.vstack([path, centre]), curvature)
    ax.plot(*path.T, ".-", color=BLUE, linewidth=1, label=f"{DESCENT_STEPS} gradient steps")
    ax.plot(*np.array([path[0], centre]).T, color=ORANGE, label="Newton's step")
    dots(ax, centre[:1], centre[1:], 1, color=INK, label="minimum")
    finish(ax, *titles)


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


def residuals(ax: "Axes", problem: Problem) -> None:
    errors = -problem.residuals(problem.fit)
    rows = np.flatnonzero(problem.weights)
    rows = rows[drawn_rows(len(rows), np.abs(errors[rows]))]
    ax.axhline(0, color=INK, linewidth=0.8)
    dots(ax, (problem.objective.y - errors)[rows], errors[rows], len(rows))
    finish(ax, f"predicted {brief(problem.target)}", "observed − predicted")


def _judged(problem: Problem) -> tuple[Indices, Floats]:
    """The rows that have a studentised residual, and those residuals."""
    scores = problem.influence.studentized_internal
    rows = np.flatnonzero(np.isfinite(scores) & (problem.weights > 0))
    return rows, scores[rows]


def qq(ax: "Axes", problem: Problem) -> None:
    scores = np.sort(_judged(problem)[1])
    ranks = np.arange(len(scores))
    if len(ranks) > POINTS_DRAWN:  # Ever denser towards the ends, where the plot spreads them out.
        lower = np.unique(np.geomspace(1, len(ranks) / 2, POINTS_DRAWN // 2).astype(int)) - 1
        ranks = np.union1d(lower, ranks[-1] - lower)
    normal = np.array([NormalDist().inv_cdf((rank + 0.5) / len(scores)) for rank in ranks])
    ax.axline((0, 0), slope=1, color=INK, linewidth=0.8)
    dots(ax, normal, scores[ranks], len(ranks))
    finish(ax, "normal quantile", "studentised residual")


def leverage(ax: "Axes", problem: Problem) -> None:
    rows, scores = _judged(problem)
    levers, distances = problem.influence.leverage[rows], problem.influence.cooks_distance[rows]
    levers = levers.round(12)  # Or equal ones would be spread over the axis by their rounding.
    drawn = drawn_rows(len(rows), distances, levers)
    ax.axhline(0, color=INK, linewidth=0.8)
    dots(ax, levers[drawn], scores[drawn], len(drawn))
    named = np.argsort(-distances)[: _NAMED_ROWS * (len(rows) > 2 * _NAMED_ROWS)]
    dots(ax, levers[named], scores[named], 1, color=ORANGE)
    for k in named:
        name, place = str(problem.subject.rows[rows[k]]), (levers[k], scores[k])
        ax.annotate(name, place, (0, 6), textcoords="offset points", ha="center", size="small")
    ax.margins(0.08)
    finish(ax, "leverage", "studentised residual")
