"""`Inference`: a fit with its covariance as plain arrays, and the statistics that follow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.dataset import Block, Dataset
from zerogap.data.validation import (
    as_matrix,
    as_some_weights,
    as_targets,
    as_weights,
    require_width,
)
from zerogap.errors import InputError
from zerogap.inference.estimates import Estimates
from zerogap.inference.hypotheses import (
    ZERO_VARIANCE,
    Covariance,
    TTest,
    Wishart,
)
from zerogap.inference.influence import Influence, influence_of
from zerogap.inference.summary import Summary, summarise
from zerogap.least_squares.factor import Factor
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.rank import rounding_errors

_EQUAL_WEIGHTS = 1e-6  # The most that rounding adds to a row's weight or to its logarithm.
_NEARLY_EXACT = 1e-3  # Residuals longer than this share of y are never put down to X's rounding.


@dataclass(frozen=True, kw_only=True, eq=False)
class Inference(Estimates):
    """Standard errors, tests and diagnostics of a least-squares fit, under statsmodels' names.

    `LinearRegression.inference` makes one. Whatever the data do not determine is NaN.

    Attributes
    ----------
    params, bse : ndarray
        The coefficients and their standard errors.
    tvalues, pvalues : ndarray
        Each coefficient's test against zero.
    vif : ndarray
        The variance inflation factors.
    nobs : float
        The number of rows of positive weight, counting repeats.
    n_dropped : int
        The rows left out for a missing value.
    df_model, df_resid : int, float
        The rank less any constant, and `nobs` less the rank.
    ssr, ess : float
        The residual and the explained sum of squares.
    scale, mse_resid : float
        The residual variance, `ssr / df_resid`.
    rsquared, rsquared_adj : float
        R², uncentred where there is no constant, and R² adjusted for `df_model`.
    fvalue, f_pvalue : float
        The Wald test that every coefficient but the constant is zero. Under CR2 errors it is NaN
        where hundreds of both coefficients and clusters make it slow; `f_test` still gives it.
    llf, aic, bic : float
        The Gaussian log-likelihood, and Akaike's and Schwarz's criteria.
    cov_type : str
        The estimator of the covariance.
    n_clusters : tuple of int
        The number of clusters in each grouping.
    maxlags : int or None
        The lags of a HAC covariance.
    use_t : bool
        Whether p-values and intervals come from Student's t, and not from the normal.
    names : tuple of str
        Those of `params`: the intercept first, if there is one.
    dependent_columns : tuple of str
        The names whose coefficients the data do not determine.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 0]], [1, 3, 4, 8, 9]
    >>> fit = zg.LinearRegression().fit(X, y).inference()
    >>> fit.bse.round(3)
    array([0.877, 0.287, 0.829])
    """

    model: LeastSquaresModel
    log_weights: float
    ess: float  # Explained squares: about the mean if there is a constant, else about zero.
    vif: Floats  # The variance inflation factor of each of `params`.
    maxlags: int | None = None
    wishart: Wishart | None = None  # Of CR2 errors. It holds rows, so a model file does not.

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "plane" in state:  # Pickled by version 0.1.0.
            state["centred"] = state.pop("plane")
            state = vars(from_version_1(**state))
        vars(self).update(state)

    @property
    def is_exact(self) -> bool:
        """Whether the fit passes through every row, which leaves no errors to estimate."""
        return self.meat.size > 0 and math.isnan(self.meat[0, 0])

    @property
    def is_weighted(self) -> bool:
        """Whether the rows had precisions. Only ones have both means, plain and geometric, of 1."""
        total = self.nobs if self.model.factor is None else self.model.factor.sums[0]
        return bool(abs(total - self.nobs) + abs(self.log_weights) > _EQUAL_WEIGHTS * self.nobs)

    @property
    def covariance(self) -> Covariance:
        """The covariance in orthonormal coordinates, from which every test is made."""
        wishart = None if self.df_params is None else self.wishart or _needs_rows
        return Covariance(self.meat, self.degenerate, self.scale, wishart)

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return float(self.model.residual_squares[0])

    @property
    def scale(self) -> float:
        """The residual variance."""
        return ratio(self.ssr, self.df_resid)

    @property
    def mse_resid(self) -> float:
        """The same as `scale`."""
        return self.scale

    @property
    def error_variance(self) -> float:
        """`scale`, unless the residuals are only rounding."""
        return math.nan if self.is_exact else self.scale

    @property
    def rsquared(self) -> float:
        """The explained share of the squares; uncentred where there is no constant."""
        return ratio(self.ess, self.ess + self.ssr)

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for `df_model`."""
        return 1 - ratio(self.scale * (self.nobs - self.has_constant), self.ess + self.ssr)

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood."""
        if self.ssr == 0:
            return math.inf
        deviance = self.nobs * (math.log(2 * math.pi * self.ssr / self.nobs) + 1)
        return (self.log_weights - deviance) / 2

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * len(self.meat) - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's Bayesian information criterion."""
        return math.log(self.nobs) * len(self.meat) - 2 * self.llf

    def intervals(self, X: Matrix, weights: ArrayLike | None = None) -> tuple[TTest, TTest]:
        """Estimate each row's mean, and a new observation of it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The rows to predict.
        weights : array-like of shape (n_rows,) or float, optional
            The precision of each new observation; 1 by default.

        Returns
        -------
        mean : TTest
            Its `conf_int` gives confidence intervals.
        observation : TTest
            Its `conf_int` gives prediction intervals.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 0]], [1, 3, 4, 8, 9]
        >>> fit = zg.LinearRegression().fit(X, y).inference()
        >>> mean, observation = fit.intervals([[5, 1]])
        >>> observation.conf_int().round(1)
        array([[ 3.8, 16.4]])
        """
        X = X if 0 in np.shape(X) else as_matrix(X)  # A formula may leave no rows or no columns.
        require_width(X, self.model.n_features)
        mean, n_rows = self.mean_estimates(X), X.shape[0]
        precision: Floats | float = 1.0
        if weights is not None and n_rows:
            precision = as_some_weights(weights, n_rows, "weights")
        return mean, self._observations(mean, precision)

    def _observations(self, mean: TTest, precision: Floats | float) -> TTest:
        with np.errstate(divide="ignore"):
            return replace(mean, sd=np.sqrt(mean.sd**2 + self.error_variance / precision))

    def influence(self, X: Matrix, y: ArrayLike, weights: ArrayLike | None = None) -> Influence:
        """Each fitted row's leverage, studentised residuals and Cook's distance.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The rows that were fitted.
        y : array-like of shape (n_rows,)
            Their targets.
        weights : array-like of shape (n_rows,), optional
            Their precision weights.

        Returns
        -------
        Influence
            With an entry for each row.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 0]], [1, 3, 4, 8, 9]
        >>> fit = zg.LinearRegression().fit(X, y).inference()
        >>> fit.influence(X, y).leverage.round(2)
        array([0.65, 0.75, 0.65, 0.35, 0.6 ])
        """
        X = X if 0 in np.shape(X) else as_matrix(X)
        block = Block(X, as_targets(y, X.shape[0]).ravel(), as_weights(weights, X.shape[0]))
        return influence_of(self.centred, block, self.error_variance, self.df_resid)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The regression table.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        Summary
            It prints as text, and converts to HTML, Markdown, LaTeX or a data frame.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 0]], [1, 3, 4, 8, 9]
        >>> fit = zg.LinearRegression().fit(X, y).inference()
        >>> fit.summary().title
        'Least squares of y'
        """
        return summarise(self, alpha)

    @property
    def _unidentified(self) -> Indices:
        return self.model.unidentified

    @property
    def _column_sizes(self) -> Floats:
        if (factor := self.model.factor) is None:
            return np.zeros(self.model.n_features)
        return np.asarray(factor.norms[1:-1] / factor.norms[0])

    # A fit with absorbed effects or instruments overrides these three.

    def _with_classical_errors(self, plain: "Inference") -> Self:
        """`plain` is the ordinary fit to the same rows."""
        parts: dict[str, Any] = vars(plain) | {"n_dropped": self.n_dropped}
        return type(self)(**parts)

    def _absorbed_leverage(self, dataset: Dataset) -> Floats | None:
        """What each row's leverage has besides that of its columns."""
        return None

    def _hidden_by_effects(self, dataset: Dataset, is_clustered: bool) -> Floats | None:
        """The directions that rest on one cluster or row; None unless effects can hide that."""
        return None

    def _clustered_meat(self, terms: Sequence[tuple[Floats, int]], dataset: Dataset) -> Floats:
        """From the signed meat of each grouping and intersection, with its number of clusters."""
        meat: Any = sum(meat * (count / (count - 1)) for meat, count in terms)
        return np.asarray(meat * ratio(self.nobs - 1, self.df_resid))


Kind = TypeVar("Kind", bound=Inference)


def _needs_rows(directions: Floats) -> float:
    raise InputError(
        "Under CR2 errors, a test's degrees of freedom need the fitted rows, which a model file "
        "does not hold. It has those of the coefficients."
    )


def ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom > 0 else math.nan


def fits_exactly(model: LeastSquaresModel, factor: Factor) -> bool:
    """Whether the rounding of y and of the columns accounts for all of the residuals."""
    norms, residual = factor.norms, math.sqrt(model.residual_squares[0])
    uncentred = math.hypot(norms[-1], norms[0] * factor.shift[-1])
    if residual > 2 * _NEARLY_EXACT * uncentred:  # Beyond all the terms below, and much quicker.
        return False
    errors = rounding_errors(factor)
    of_columns = min(np.abs(model.coef) @ errors[1:-1], _NEARLY_EXACT * norms[-1])
    # Conjugate gradients are not refined, and leave as much as their certificate says.
    of_solver = 2 * model.certificate.gradient_norm * norms[-1] if model.solver == "cg" else 0.0
    return bool(residual <= errors[-1] + of_columns + of_solver)


def from_version_1(**fields: Any) -> Inference:
    """A result stored without `degenerate`, less the errors and tests that it cannot support."""
    rank = len(fields["meat"])
    fit = Inference(**fields, degenerate=np.empty((rank, 0)))
    if fit.model.factor is not None and fits_exactly(fit.model, fit.model.factor):
        fit = replace(fit, meat=np.full((rank, rank), np.nan))
    elif fit.cov_type == "nonrobust" or not np.isfinite(fit.meat).all():
        return fit
    elif all(count > rank for count in fit.n_clusters):  # Fewer leave any covariance singular.
        variances, axes = np.linalg.eigh(fit.meat)  # Without the rows, no more can be told.
        fit = replace(fit, degenerate=axes[:, np.abs(variances) < ZERO_VARIANCE * fit.scale])
    covariance, directions = fit.covariance, fit.centred.coefficient_directions()[-len(fit.names) :]
    bse = np.where(np.isnan(covariance.deviations(directions)), np.nan, fit.bse)
    tested = np.eye(rank)[int(fit.model.settings.fit_intercept) :]
    overall = covariance.orthonormal_wald(tested, np.zeros(len(tested)), fit.overall.df_denom)
    fvalue = math.nan if math.isnan(overall.fvalue) else fit.fvalue
    return replace(fit, bse=bse, overall=replace(fit.overall, fvalue=fvalue))
