"""The objective J(θ) = ½Σwᵢrᵢ² + ½α‖slopes‖², with r = [1, X]·θ - y, and steps that descend it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, InMemory
from zerogap.data.distributed import collected
from zerogap.data.products import dense, gram, times, transposed_times
from zerogap.data.validation import as_matrix, as_targets, as_weights
from zerogap.errors import InputError
from zerogap.least_squares.factor import root_factor
from zerogap.least_squares.rank import Basis, basis_of


@dataclass(frozen=True)
class Parabola:
    """The loss after a step δ along a direction: loss + slope·δ + ½·curvature·δ², exactly."""

    loss: float
    slope: float
    curvature: float

    def __call__(self, step: Any) -> Any:
        step = np.asarray(step, float)
        return self.loss + step * (self.slope + step * self.curvature / 2)

    @property
    def best_step(self) -> float:
        return -self.slope / self.curvature if self.curvature else 0.0


@dataclass(frozen=True, eq=False)
class Trace:
    """The path of a descent, from its start."""

    thetas: Floats  # Of a long descent, only the first ones.
    losses: Floats
    gradient_norms: Floats


class LeastSquares:
    """The loss of a linear model on these rows, at any θ: the intercept first, if there is one."""

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        alpha: float = 0.0,
        fit_intercept: bool = True,
    ) -> None:
        X, y, sample_weight = collected(X=X, y=y, sample_weight=sample_weight)
        self.X = as_matrix(X)
        self.y = as_targets(y, self.X.shape[0])
        if self.y.size != len(self.y):
            raise InputError(f"LeastSquares takes one target, but y has shape {self.y.shape}.")
        self.y = self.y.ravel()
        self.weights = as_weights(sample_weight, len(self.y))
        self.alpha, self.fit_intercept = alpha, fit_intercept
        self._first = 0 if fit_intercept else 1  # Where θ starts among the columns of [1, X].
        self._penalties = np.append(0.0, np.full(self.X.shape[1], alpha))[self._first :]

    @property
    def n_parameters(self) -> int:
        return len(self._penalties)

    def predictions(self, theta: Any) -> Floats:
        theta = self._checked(theta)
        return times(self.X, theta[1:]) + theta[0] if self.fit_intercept else times(self.X, theta)

    def residuals(self, theta: Any) -> Floats:
        """Prediction minus observation."""
        return self.predictions(theta) - self.y

    def loss(self, theta: Any) -> float:
        theta, residuals = self._checked(theta), self.residuals(theta)
        return self._product(residuals, residuals, theta, theta) / 2

    def contributions(self, theta: Any, rows: Any = slice(None)) -> Floats:
        """Each row's share wᵢrᵢxᵢⱼ of each partial derivative. The penalty belongs to no row."""
        pulls = self._weighted(self.residuals(theta))[rows, None]
        return np.hstack([pulls, pulls * dense(self.X[rows])])[:, self._first :]

    def gradient(self, theta: Any) -> Floats:
        """Xᵀr: the column sums of the contributions."""
        pulls = self._weighted(self.residuals(theta))
        sums = np.concatenate([[pulls.sum()], transposed_times(self.X, pulls)])
        return sums[self._first :] + self._penalties * self._checked(theta)  # type: ignore[no-any-return]

    def hessian(self) -> Floats:
        """XᵀX, the same at every θ."""
        return gram(self.X, self.weights)[self._first :, self._first :] + np.diag(self._penalties)  # type: ignore[no-any-return]

    def along(self, theta: Any, direction: Any) -> Parabola:
        theta, direction = self._checked(theta), self._checked(direction)
        residuals, change = self.residuals(theta), self.predictions(direction)
        return Parabola(
            self._product(residuals, residuals, theta, theta) / 2,
            self._product(change, residuals, direction, theta),
            self._product(change, change, direction, direction),
        )

    def largest_stable_step(self) -> float:
        """2/λmax: gradient descent diverges at any larger learning rate."""
        largest = np.linalg.eigvalsh(self.hessian())[-1]
        return float(2 / largest) if largest > 0 else np.inf

    def descend(
        self, theta: Any, learning_rate: float | None = None, metric: Floats | None = None
    ) -> Iterator[tuple[Floats, float, Floats]]:
        """θ, its loss and its gradient, before each of the endless steps θ ← θ - η·metric·Xᵀr.

        Without a learning rate, each step goes to the bottom of its parabola.
        """
        theta = self._checked(theta)
        if learning_rate is not None and learning_rate > (stable := self.largest_stable_step()):
            raise InputError(
                f"Gradient descent diverges at learning_rate={learning_rate:g}: on these data the "
                f"largest stable step is {stable:.6g}. Lower it, or give None for a line search."
            )
        while True:
            gradient = self.gradient(theta)
            direction = -gradient if metric is None else -metric * gradient
            if learning_rate is None:
                parabola = self.along(theta, direction)
                loss, step = parabola.loss, parabola.best_step
            else:
                loss, step = self.loss(theta), learning_rate
            yield theta, loss, gradient
            theta = theta + step * direction

    def newton_step(self, theta: Any, basis: Basis | None = None) -> Floats:
        """θ - (XᵀX)⁻¹Xᵀr, which is a minimum. `basis` is this problem's, if it is at hand."""
        if basis is None:
            rows = InMemory(Block(self.X, self.y, self.weights))
            basis = basis_of(root_factor(rows), self.fit_intercept, self.alpha)
        gradient = np.append(np.zeros(self._first), self.gradient(theta))
        gradient[1:] -= gradient[0] * basis.factor.shift[:-1]
        step = basis.unshift(basis.unwhiten(basis.whiten(gradient[None])))
        return self._checked(theta) - step[0, self._first : -1]

    def _weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else self.weights * values

    def _product(self, rows: Floats, other_rows: Floats, theta: Floats, other: Floats) -> float:
        """The inner product in which twice the loss is the squared length of (r, θ)."""
        penalty = (self._penalties * theta) @ other if self.alpha else 0.0
        return float(self._weighted(rows) @ other_rows + penalty)

    def _checked(self, theta: Any) -> Floats:
        checked = np.asarray(theta, float)
        if checked.shape != self._penalties.shape:
            layout = "the intercept, then " if self.fit_intercept else ""
            raise InputError(
                f"θ must hold {self.n_parameters} numbers ({layout}one for each feature), "
                f"but its shape is {checked.shape}."
            )
        return checked
