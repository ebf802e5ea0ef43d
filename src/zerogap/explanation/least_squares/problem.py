"""One target's least-squares objective, at the fit and at the θ being explained."""

import math
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.validation import as_targets
from zerogap.errors import InputError
from zerogap.explanation.document import COLUMNS_SHOWN, Slice, most_important, snap_to_zero
from zerogap.explanation.drawing import (
    drawn_rows,
)
from zerogap.explanation.subject import Subject, checked_part
from zerogap.inference.covariance import infer
from zerogap.inference.influence import Influence
from zerogap.inference.result import Inference
from zerogap.least_squares.objective import LeastSquares

DESCENT_STEPS = 30  # Enough to show a zigzag.
_MOST_FACTORED = 1500  # Coefficients. The Hessian's eigenvalues then take about a second.


class TargetProblem:
    """What the derivation and its figures share, with rounding errors shown as zeros."""

    def __init__(
        self, subject: Subject, part: int | None = None, at: ArrayLike | None = None
    ) -> None:
        settings, thetas = subject.model.settings, np.atleast_2d(subject.model.theta)
        part = checked_part(part or 0, len(thetas), "target")
        targets = as_targets(subject.y, len(subject.rows)).reshape(len(subject.rows), -1)
        self.subject, self.target = subject, subject.targets[part]
        self.alpha = settings.alpha[part] if isinstance(settings.alpha, tuple) else settings.alpha
        self.first = int(settings.fit_intercept)  # Where the features start in θ.
        self.names = ["intercept", *subject.features][1 - self.first :]
        self.objective = self._objective(subject.X, targets[:, part])
        fit = thetas[part, 1 - self.first :]
        self.fit: Floats = self.snapped_theta(fit)
        self.is_at_fit = at is None
        self.theta = fit if at is None else self._checked(at)

    def _objective(self, X: Matrix, y: Floats) -> LeastSquares:
        weights = self.subject.weights
        return LeastSquares(X, y, weights, alpha=self.alpha, fit_intercept=bool(self.first))

    def _checked(self, at: ArrayLike) -> Floats:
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

    def snapped_theta(self, theta: Floats) -> Floats:
        """Without the coefficients that are only rounding error beside the targets."""
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes = np.abs(self.objective.y).max() / self._spreads[0]
        return snap_to_zero(theta, np.where(np.isfinite(sizes), sizes / 100, 0))

    def leading(self, count: int) -> Indices:
        """Positions in θ: the intercept, and the features that move the predictions most."""
        effects = np.abs(self.fit) * self._spreads[1]
        effects[: self.first] = np.inf
        return most_important(effects, count)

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
        return snap_to_zero(self.objective.residuals(theta), np.abs(self.objective.y).max() / 10)

    def loss(self, theta: Floats) -> float:
        exact = not (self.alpha or self.residuals(theta).any())
        return 0.0 if exact else self.objective.loss(theta)

    def gradient(self, theta: Floats) -> Floats:
        """The shown part of it."""
        size = math.sqrt(self.weights @ self.objective.y**2)
        sizes = size * np.sqrt(self.narrow.hessian().diagonal())
        return snap_to_zero(self.objective.gradient(theta)[self.shown], sizes)

    @cached_property
    def slices(self) -> list[Slice]:
        """The loss along each shown coefficient."""
        slices, loss = [], self.loss(self.theta)
        for position, slope in zip(self.shown, self.gradient(self.theta), strict=True):
            direction = (np.arange(len(self.names)) == position).astype(float)
            curvature = self.objective.along(self.theta, direction).curvature / 2
            reach = 1.0
            if curvature:  # Far enough to double the loss from a minimum, and to pass the minimum.
                reach = max(math.sqrt((loss or 1) / curvature), 1.2 * abs(slope) / curvature)
                reach = float(f"{reach:.1g}")
            value = float(self.snapped_theta(self.theta)[position])
            slices.append(Slice(self.names[position], value, loss, float(slope), curvature, reach))
        return slices

    @cached_property
    def steepest(self) -> Slice:
        """The coefficient that could lower the loss most; at a minimum, the first feature."""
        features_first = self.slices[self.first :] + self.slices[: self.first]
        return max(features_first, key=lambda s: s.slope**2 / s.curvature if s.curvature else 0)

    @property
    def small_step(self) -> float:
        """A round step that is small, yet shows in the loss."""
        return float(10.0 ** math.floor(math.log10(self.steepest.reach / 5)))

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats] | None:
        """The Hessian's eigenvalues, ascending, and eigenvectors; None if it is too large."""
        if len(self.names) > _MOST_FACTORED:
            return None
        values, vectors = np.linalg.eigh(self.objective.hessian())
        return snap_to_zero(values, values[-1] / 10).clip(0), vectors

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
            return subject.inference
        if subject.model.factor is None:
            raise InputError("This fit has too many features, or too few rows, for intervals.")
        return infer(subject.X, self.objective.y, subject.weights, subject.model.settings)

    @cached_property
    def influence(self) -> Influence:
        return self.inference.influence(self.subject.X, self.objective.y, self.subject.weights)
