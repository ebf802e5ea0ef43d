"""One target's least-squares objective, at the fit and at the θ being explained."""

import math
from functools import cached_property
from itertools import compress, islice

import numpy as np
from numpy.typing import ArrayLike

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.data.validation import as_targets
from zerogap.errors import InputError
from zerogap.explanation.arithmetic import amount, dot, rest, rounded
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    Slice,
    most_important,
    selection_note,
    snap_to_zero,
    subscript,
)
from zerogap.explanation.drawing import drawn_rows
from zerogap.explanation.subject import Subject, checked_part
from zerogap.inference.covariance import infer
from zerogap.inference.influence import Influence
from zerogap.inference.result import Inference
from zerogap.language import tr
from zerogap.least_squares.objective import LeastSquares, Parabola

DESCENT_STEPS = 30  # Enough to show how slowly it goes.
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
        self.names = [tr("intercept"), *subject.features][1 - self.first :]
        self.objective = self._objective(subject.X, targets[:, part])
        fit = thetas[part, 1 - self.first :]
        self.fit: Floats = self.snapped_theta(fit)
        self.is_given = at is not None
        self.theta = self._guess() if at is None else self._checked(at)
        W = "" if subject.weights is None else "W"
        self.gradient_formula = f"Xᵀ{W}r + αDθ" if self.alpha else f"Xᵀ{W}r"
        self.hessian_formula = f"Xᵀ{W}X + αD" if self.alpha else f"Xᵀ{W}X"

    def _guess(self) -> Floats:
        """Round numbers: about half of each slope, and predictions that are rather low."""
        theta, y = np.zeros(len(self.fit)), self.objective.y
        for k in self.shown[self.first :]:
            # Rounding twice keeps the fit's last digits from deciding a tie.
            theta[k] = rounded(rounded(self.fit[k] / 2, 6))
        if not self.first:
            return theta if theta.any() else theta + 1
        shortfall = float(y.std()) / 2 if np.ptp(y) else 1.0
        level = -self.objective.residuals(theta).mean() - shortfall
        theta[0] = round(float(level), -math.floor(math.log10(shortfall or 1.0)))
        return theta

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

    @property
    def shown_features(self) -> Indices:
        return self.shown[self.first :] - self.first

    @property
    def symbols(self) -> list[str]:
        """Those of the shown coefficients. θ₀ is the intercept's alone."""
        return [f"θ{subscript(k + 1 - self.first)}" for k in self.shown]

    @property
    def which_columns(self) -> str:
        message = tr(
            "Showing {shown:,} of {total:,} coefficients: those that move the predictions most."
        )
        return selection_note(self.shown, len(self.names), message)

    @cached_property
    def columns(self) -> Floats:
        """The shown columns of X, with the intercept's ones."""
        columns = np.ones((len(self.weights), len(self.shown)), order="F")
        columns[:, self.first :] = dense(self.subject.X[:, self.shown_features])
        return columns

    @cached_property
    def means(self) -> Floats:
        """What centring takes off each shown column: nothing without an intercept, or from it."""
        means: Floats = self.first * (self.weights @ self.columns) / self.weights.sum()
        means[: self.first] = 0
        return means

    @cached_property
    def centred(self) -> Floats:
        return snap_to_zero(self.columns - self.means, np.abs(self.means))

    @cached_property
    def _is_indicator(self) -> Array:
        found: Array = ((self.columns == 0) | (self.columns == 1)).all(axis=0)
        return found

    @cached_property
    def ranked_features(self) -> list[int]:
        """Positions among the shown coefficients: the features that vary, by their effect.

        Indicators come last, since multiplying by 0 or 1 shows a learner little.
        """
        spreads = np.sqrt(self.weights @ self.centred**2)
        effects = (np.abs(self.fit[self.shown]) * spreads).astype(np.float32)
        order = np.lexsort([-effects, self._is_indicator]).tolist()
        return [k for k in order if k >= self.first and spreads[k] > 0]

    @cached_property
    def hessian(self) -> Floats:
        """Its block for the shown coefficients."""
        gram = (self.columns.T * self.weights) @ self.columns
        lengths = np.sqrt(gram.diagonal())
        penalties = np.diag(self.alpha * (self.shown >= self.first))
        return snap_to_zero(gram + penalties, np.outer(lengths, lengths))

    def prediction_terms(self, row: int, theta: Floats) -> list[str]:
        """One row's prediction, written out."""
        first, shown = self.first, self.shown
        products = dense(self.subject.X[row : row + 1])[0] * theta[first:]
        return [
            *map(amount, theta[:first]),
            *dot(theta[shown[first:]], self.columns[row, first:]),
            rest(np.delete(products, self.shown_features)),
        ]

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
        sizes = size * np.sqrt(self.hessian.diagonal())
        return snap_to_zero(self.objective.gradient(theta)[self.shown], sizes)

    @cached_property
    def slices(self) -> list[Slice]:
        """The loss along each shown coefficient."""
        slices, loss = [], self.loss(self.theta)
        terms = zip(self.shown, self.gradient(self.theta), self.hessian.diagonal() / 2, strict=True)
        for position, slope, curvature in terms:
            reach = 1.0
            if curvature:  # Far enough to double the loss from a minimum, and to pass the minimum.
                reach = max(math.sqrt((loss or 1) / curvature), 1.2 * abs(slope) / curvature)
                reach = rounded(reach)
            value = float(self.theta[position])
            slices.append(Slice(self.names[position], value, loss, float(slope), curvature, reach))
        return slices

    @cached_property
    def steepest(self) -> Slice:
        """The feature whose coefficient could lower the loss most."""
        features = list(compress(self.slices, ~self._is_indicator)) or self.slices[self.first :]
        return max(
            features, key=lambda s: rounded(s.slope**2 / s.curvature, 9) if s.curvature else 0
        )

    @property
    def small_step(self) -> float:
        """A round step that is small, yet shows in the loss."""
        return float(10.0 ** math.floor(math.log10(self.steepest.reach / 5)))

    @cached_property
    def _whole_hessian(self) -> Floats | None:
        return self.objective.hessian() if len(self.names) <= _MOST_FACTORED else None

    @cached_property
    def spectrum(self) -> Floats | None:
        """The Hessian's eigenvalues, ascending; None if it is too large."""
        if self._whole_hessian is None:
            return None
        values = np.linalg.eigvalsh(self._whole_hessian)
        return snap_to_zero(values, values[-1] / 10).clip(0)

    @cached_property
    def descent(self) -> Floats:
        """The loss at each step of gradient descent, with exact line searches."""
        if (H := self._whole_hessian) is None:
            steps = islice(self.objective.descend(self.theta), DESCENT_STEPS + 1)
            return np.array([loss for _, loss, _ in steps])
        # H spares three passes over the rows at each step.
        losses, gradient = [self.loss(self.theta)], self.objective.gradient(self.theta)
        for _ in range(DESCENT_STEPS):
            change = H @ gradient
            line = Parabola(losses[-1], -float(gradient @ gradient), float(gradient @ change))
            losses.append(float(line(line.best_step)))
            gradient = gradient - line.best_step * change
        return snap_to_zero(losses, 100 * losses[0])

    def newton(self, is_optimal: bool) -> Floats | None:
        """Where Newton's step leads. A proved fit without bounds is that point already."""
        if self.spectrum is None:
            return None
        if is_optimal and not self.subject.model.settings.positive:
            return self.fit
        return self.objective.newton_step(self.theta)

    @cached_property
    def inference(self) -> Inference:
        """Raises an `InputError` that says why, where there are no standard errors."""
        subject = self.subject
        if isinstance(subject.inference, Inference):
            return subject.inference
        if subject.model.factor is None:
            raise InputError(tr("This fit has too many features, or too few rows, for intervals."))
        rows = subject.X, self.objective.y, subject.weights
        return infer(*rows, subject.model.settings, names=subject.features, target=self.target)

    @cached_property
    def influence(self) -> Influence:
        # The intercept of a model with no features is shown as one, but its inference has none.
        X = self.subject.X if self.inference.model.n_features else self.subject.X[:, :0]
        return self.inference.influence(X, self.objective.y, self.subject.weights)
