"""The objective J(θ) = ½Σwᵢrᵢ² + ½α‖slopes‖², with r = [1, X]·θ - y, and steps that descend it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block, InMemory
from zerogap.data.distributed import collected
from zerogap.data.gram import gram
from zerogap.data.products import dense, times, transposed_times
from zerogap.data.validation import as_matrix, as_targets, as_weights
from zerogap.errors import InputError
from zerogap.least_squares.factor import root_factor
from zerogap.least_squares.rank import Basis, basis_of


@dataclass(frozen=True)
class Parabola:
    """The loss after a step δ along a direction: loss + slope·δ + ½·curvature·δ², exactly.

    Call it with a step, or an array of them, for that loss.

    Attributes
    ----------
    loss, slope, curvature : float
        The loss before the step, and its first two derivatives in δ.
    best_step : float
        The step with the least loss.

    Examples
    --------
    >>> import zerogap as zg
    >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
    >>> parabola = problem.along([0, 0], [1, 2])
    >>> parabola([0, 0.5, 1])
    array([17.5  ,  4.375,  0.   ])
    """

    loss: float
    slope: float
    curvature: float

    def __call__(self, step: ArrayLike) -> Floats:
        steps: Floats = np.asarray(step, float)
        return self.loss + steps * (self.slope + steps * self.curvature / 2)

    @property
    def best_step(self) -> float:
        """The step with the least loss."""
        return -self.slope / self.curvature if self.curvature else 0.0


@dataclass(frozen=True, eq=False)
class Trace:
    """The path of `solver="gd"` or `solver="newton"`, from its start at zero.

    Attributes
    ----------
    thetas : ndarray of shape (n_iterates, n_parameters)
        The iterates; of a long descent, those of the first thousand steps.
    losses, gradient_norms : ndarray
        The loss and the length of its gradient at every iterate.

    Examples
    --------
    >>> import zerogap as zg
    >>> model = zg.LinearRegression(solver="newton").fit([[0], [1], [2]], [1, 3, 5])
    >>> model.trace_.losses.round(6)
    array([17.5,  0. ])
    """

    thetas: Floats
    losses: Floats
    gradient_norms: Floats


class LeastSquares:
    """The loss J(θ) = ½Σwᵢrᵢ² + ½α‖slopes‖² of a linear model, to evaluate and descend by hand.

    θ holds the intercept first, if there is one, and r is prediction minus observation.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The features.
    y : array-like of shape (n_rows,)
        The target.
    sample_weight : array-like of shape (n_rows,), optional
        The weights w.
    alpha : float, default=0.0
        The ridge penalty, which spares the intercept.
    fit_intercept : bool, default=True
        Whether θ has an intercept.

    Attributes
    ----------
    n_parameters : int
        The length of θ.

    Examples
    --------
    >>> import zerogap as zg
    >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
    >>> problem.loss([0, 0]), problem.loss([1, 2])
    (17.5, 0.0)
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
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
        """The length of θ."""
        return len(self._penalties)

    def predictions(self, theta: ArrayLike) -> Floats:
        """The model's predictions at θ.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
            The intercept, if there is one, then the slopes.

        Returns
        -------
        ndarray of shape (n_rows,)
            One for each row.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> problem.predictions([1, 1])
        array([1., 2., 3.])
        """
        theta = self._checked(theta)
        return times(self.X, theta[1:]) + theta[0] if self.fit_intercept else times(self.X, theta)

    def residuals(self, theta: ArrayLike) -> Floats:
        """Prediction minus observation, at θ.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
            The intercept, if there is one, then the slopes.

        Returns
        -------
        ndarray of shape (n_rows,)
            One for each row.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> problem.residuals([1, 1])
        array([ 0., -1., -2.])
        """
        return self.predictions(theta) - self.y

    def loss(self, theta: ArrayLike) -> float:
        """The loss at θ.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
            The intercept, if there is one, then the slopes.

        Returns
        -------
        float
            Half the weighted sum of squared residuals, with the penalty.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> problem.loss([1, 1])
        2.5
        """
        theta, residuals = self._checked(theta), self.residuals(theta)
        return self._product(residuals, residuals, theta, theta) / 2

    def contributions(
        self, theta: ArrayLike, rows: slice | list[int] | Array = slice(None)
    ) -> Floats:
        """Each row's share wᵢrᵢxᵢⱼ of each partial derivative.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
            The intercept, if there is one, then the slopes.
        rows : slice or array-like, optional
            The rows to show; by default, all.

        Returns
        -------
        ndarray of shape (n_rows, n_parameters)
            The penalty belongs to no row, so it is left out.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> problem.contributions([1, 1], [2])
        array([[-2., -4.]])
        """
        weighted = self._weighted(self.residuals(theta))[rows, None]
        return np.hstack([weighted, weighted * dense(self.X[rows])])[:, self._first :]

    def gradient(self, theta: ArrayLike) -> Floats:
        """The gradient Xᵀr of the loss at θ.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
            The intercept, if there is one, then the slopes.

        Returns
        -------
        ndarray of shape (n_parameters,)
            The column sums of `contributions`, plus the penalty's gradient.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> problem.gradient([1, 1])
        array([-3., -5.])
        """
        weighted = self._weighted(self.residuals(theta))
        sums = np.concatenate([[weighted.sum()], transposed_times(self.X, weighted)])
        gradient: Floats = sums[self._first :] + self._penalties * self._checked(theta)
        return gradient

    def hessian(self) -> Floats:
        """The Hessian XᵀX, which is the same at every θ.

        Returns
        -------
        ndarray of shape (n_parameters, n_parameters)
            Weighted, and with the penalty on its diagonal.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> problem.hessian()
        array([[3., 3.],
               [3., 5.]])
        """
        hessian = gram(self.X, self.weights)[self._first :, self._first :]
        hessian += np.diag(self._penalties)
        return hessian

    def along(self, theta: ArrayLike, direction: ArrayLike) -> Parabola:
        """The loss along a line through θ.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
            The intercept, if there is one, then the slopes.
        direction : array-like of shape (n_parameters,)
            The change in θ for a step of one.

        Returns
        -------
        Parabola
            The loss as a function of the step.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> problem.along([0, 0], [1, 2]).best_step
        1.0
        """
        theta, direction = self._checked(theta), self._checked(direction)
        residuals, change = self.residuals(theta), self.predictions(direction)
        return Parabola(
            self._product(residuals, residuals, theta, theta) / 2,
            self._product(change, residuals, direction, theta),
            self._product(change, change, direction, direction),
        )

    def largest_stable_step(self) -> float:
        """The learning rate above which gradient descent diverges.

        Returns
        -------
        float
            Two over the Hessian's largest eigenvalue.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> round(problem.largest_stable_step(), 4)
        0.2792
        """
        largest = np.linalg.eigvalsh(self.hessian())[-1]
        return float(2 / largest) if largest > 0 else np.inf

    def descend(
        self,
        theta: ArrayLike,
        learning_rate: float | None = None,
        preconditioner: Floats | None = None,
    ) -> Iterator[tuple[Floats, float, Floats]]:
        """Gradient descent from θ, without end: θ ← θ - η·preconditioner·Xᵀr.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
            The intercept, if there is one, then the slopes.
        learning_rate : float, optional
            The step η, at most `largest_stable_step`. By default, an exact line search.
        preconditioner : ndarray of shape (n_parameters,), optional
            A factor for each partial derivative.

        Yields
        ------
        theta : ndarray of shape (n_parameters,)
            The iterate before each step, starting with the one given.
        loss : float
            Its loss.
        gradient : ndarray of shape (n_parameters,)
            Its gradient.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> steps = problem.descend([0, 0], learning_rate=0.1)
        >>> [round(next(steps)[1], 3) for _ in range(3)]
        [17.5, 1.45, 0.151]
        """
        theta = self._checked(theta)
        if learning_rate is not None and learning_rate > (stable := self.largest_stable_step()):
            raise InputError(
                f"Gradient descent diverges at learning_rate={learning_rate:g}: on these data the "
                f"largest stable step is {stable:.6g}. Lower it, or give None for a line search."
            )
        while True:
            gradient = self.gradient(theta)
            direction = -gradient if preconditioner is None else -preconditioner * gradient
            if learning_rate is None:
                parabola = self.along(theta, direction)
                loss, step = parabola.loss, parabola.best_step
            else:
                loss, step = self.loss(theta), learning_rate
            yield theta, loss, gradient
            theta = theta + step * direction

    def newton_step(self, theta: ArrayLike, basis: Basis | None = None) -> Floats:
        """One step of Newton's method, which reaches a minimum.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
            The intercept, if there is one, then the slopes.
        basis : Basis, optional
            This problem's factorisation, if it is at hand.

        Returns
        -------
        ndarray of shape (n_parameters,)
            The point θ - (XᵀX)⁻¹Xᵀr.

        Examples
        --------
        >>> import zerogap as zg
        >>> problem = zg.LeastSquares([[0], [1], [2]], [1, 3, 5])
        >>> problem.newton_step([0, 0]).round(6)
        array([1., 2.])
        """
        if basis is None:
            rows = InMemory(Block(self.X, self.y, self.weights))
            basis = basis_of(root_factor(rows), self.fit_intercept, self.alpha)
        gradient = np.append(np.zeros(self._first), self.gradient(theta))
        gradient[1:] -= gradient[0] * basis.factor.shift[:-1]
        step = basis.unshift(basis.solve(basis.solve_transposed(gradient[None])))
        return self._checked(theta) - step[0, self._first : -1]

    def _weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else self.weights * values

    def _product(self, rows: Floats, other_rows: Floats, theta: Floats, other: Floats) -> float:
        """The inner product in which twice the loss is the squared length of (r, θ)."""
        penalty = (self._penalties * theta) @ other if self.alpha else 0.0
        return float(self._weighted(rows) @ other_rows + penalty)

    def _checked(self, theta: ArrayLike) -> Floats:
        checked = np.asarray(theta, float)
        if checked.shape != self._penalties.shape:
            layout = "the intercept, then " if self.fit_intercept else ""
            raise InputError(
                f"θ must hold {self.n_parameters} numbers ({layout}one for each feature), "
                f"but its shape is {checked.shape}."
            )
        return checked
