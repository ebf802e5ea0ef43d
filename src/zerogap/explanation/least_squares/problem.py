"""One target's objective, at the fit and at the θ being explained.

Pictures of the loss, and of a fit's residuals.
"""

import math
from functools import cached_property
from itertools import islice
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.validation import as_targets
from zerogap.errors import InputError
from zerogap.explanation.document import COLUMNS_SHOWN, Slice, foremost, number, tidy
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
from zerogap.explanation.subject import Subject, checked_part
from zerogap.inference.covariance import infer
from zerogap.inference.influence import Influence
from zerogap.inference.result import Inference
from zerogap.least_squares.objective import LeastSquares, Parabola

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DESCENT_STEPS = 30
_MOST_FACTORED = 1500  # Coefficients. The Hessian's eigenvalues then take about a second.


class Problem:
    def __init__(self, subject: Subject, part: int | None = None, at: Any = None) -> None:
        settings, thetas = subject.model.settings, np.atleast_2d(subject.model.theta)
        part = checked_part(part or 0, len(thetas), "target")
        targets = as_targets(subject.y, len(subject.rows)).reshape(len(subject.rows), -1)
        self.subject, self.target = subject, subject.targets[part]
        self.alpha = settings.alpha[part] if isinstance(settings.alpha, tuple) else settings.alpha
        self.first = int(settings.fit_intercept)  # Where the features start in θ.
        self.names = ["intercept"] * self.first + list(subject.features)
        self.objective = self._objective(subject.X, targets[:, part])
        fit = thetas[part, 1 - self.first :]
        self.fit: Floats = self.tidy_theta(fit)
        self.is_at_fit = at is None
        self.theta = fit if at is None else self._checked(at)

    def _objective(self, X: Any, y: Floats) -> LeastSquares:
        weights = self.subject.weights
        return LeastSquares(X, y, weights, alpha=self.alpha, fit_intercept=bool(self.first))

    def _checked(self, at: Any) -> Floats:
        theta = as_targets(np.ravel(at), np.size(at), "at")
        if not math.isfinite(self.objective.loss(theta)):
            raise InputError("The loss overflows at this θ.")
        return theta

    @cached_property
    def _spreads(self) -> tuple[Floats, Floats]:
        """Roughly each column's root mean square, and its standard deviation."""
        sample = self.subject.X[drawn_rows(len(self.subject.rows))].astype(float)
        squares = (sample * sample).mean(axis=0)
        deviations = np.sqrt((squares - sample.mean(axis=0) ** 2).clip(0))
        ones = np.ones(self.first)
        return np.append(ones, np.sqrt(squares)), np.append(ones, deviations)

    def tidy_theta(self, theta: Floats) -> Floats:
        """Without the coefficients that are only rounding's dust beside the targets."""
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes = np.abs(self.objective.y).max() / self._spreads[0]
        return tidy(theta, np.where(np.isfinite(sizes), sizes / 100, 0))  # type: ignore[no-any-return]

    def leading(self, count: int) -> Indices:
        """Positions in θ: the intercept, and the features that move the predictions most."""
        effects = np.abs(self.fit) * self._spreads[1]
        effects[: self.first] = np.inf
        return foremost(effects, count)

    @cached_property
    def shown(self) -> Indices:
        return np.sort(self.leading(COLUMNS_SHOWN))

    @property
    def shown_names(self) -> list[str]:
        return [self.names[k] for k in self.shown]

    @cached_property
    def narrow(self) -> LeastSquares:
        """The objective of the shown columns alone: its Hessian is a block of the whole one."""
        columns = self.shown[self.first :] - self.first
        return self._objective(self.subject.X[:, columns], self.objective.y)

    @cached_property
    def weights(self) -> Floats:
        weights = self.subject.weights
        return np.ones(len(self.subject.rows)) if weights is None else weights

    def residuals(self, theta: Floats) -> Floats:
        return tidy(self.objective.residuals(theta), np.abs(self.objective.y).max() / 10)  # type: ignore[no-any-return]

    def loss(self, theta: Floats) -> float:
        exact = not (self.alpha or self.residuals(theta).any())
        return 0.0 if exact else self.objective.loss(theta)

    def gradient(self, theta: Floats) -> Floats:
        """The shown part of it."""
        size = math.sqrt(self.weights @ self.objective.y**2)
        sizes = size * np.sqrt(self.narrow.hessian().diagonal())
        return tidy(self.objective.gradient(theta)[self.shown], sizes)  # type: ignore[no-any-return]

    @cached_property
    def slices(self) -> list[Slice]:
        """The loss along each shown coefficient."""
        slices, loss = [], self.loss(self.theta)
        for position, slope in zip(self.shown, self.gradient(self.theta), strict=True):
            direction = (np.arange(len(self.names)) == position).astype(float)
            curvature = self.objective.along(self.theta, direction).curvature / 2
            # So far from a minimum, the loss has doubled.
            reach = float(f"{math.sqrt((loss or 1) / curvature):.1g}") if curvature else 1.0
            reach = max(reach, float(f"{1.2 * abs(slope) / curvature:.1g}") if curvature else 0)
            value = float(self.tidy_theta(self.theta)[position])
            slices.append(Slice(self.names[position], value, loss, float(slope), curvature, reach))
        return slices

    @cached_property
    def nudged(self) -> Slice:
        """The coefficient that could lower the loss most; at a minimum, the first feature."""
        features_first = self.slices[self.first :] + self.slices[: self.first]
        return max(features_first, key=lambda s: s.slope**2 / s.curvature if s.curvature else 0)

    @property
    def nudge(self) -> float:
        """A round step that is small, yet shows in the loss."""
        return float(10.0 ** math.floor(math.log10(self.nudged.reach / 5)))

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats] | None:
        """The Hessian's eigenvalues, ascending, and eigenvectors; None if it is too large."""
        if len(self.names) > _MOST_FACTORED:
            return None
        values, vectors = np.linalg.eigh(self.objective.hessian())
        return tidy(values, values[-1] / 10).clip(0), vectors

    @cached_property
    def descent(self) -> Floats:
        """θ at each step of gradient descent, from the given θ or else from zero."""
        start = np.zeros(len(self.names)) if self.is_at_fit else self.theta
        steps = islice(self.objective.descend(start), DESCENT_STEPS + 1)
        return np.array([theta for theta, _, _ in steps])

    @cached_property
    def newton(self) -> Floats | None:
        return self.objective.newton_step(self.descent[0]) if self.spectrum else None

    @cached_property
    def inference(self) -> Inference:
        """Raises an `InputError` that says why, where there are no standard errors."""
        subject = self.subject
        if subject.inference is not None:
            return subject.inference  # type: ignore[no-any-return]
        if subject.model.factor is None:
            raise InputError("This fit has too many features, or too few rows, for intervals.")
        return infer(subject.X, self.objective.y, subject.weights, subject.model.settings)

    @cached_property
    def influence(self) -> Influence:
        return self.inference.influence(self.subject.X, self.objective.y, self.subject.weights)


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
