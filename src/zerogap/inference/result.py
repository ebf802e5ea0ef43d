"""A fit with its covariance: plain arrays, and the statistics that follow from them."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.dataset import Block
from zerogap.data.products import spans, times
from zerogap.data.validation import (
    as_matrix,
    as_some_weights,
    as_targets,
    as_weights,
    require_width,
)
from zerogap.errors import InputError
from zerogap.inference import influence as unmeasured
from zerogap.inference.hypotheses import Covariance, FTest, TTest, restrictions
from zerogap.inference.influence import Influence, Plane, influence_of
from zerogap.inference.summary import Summary, listed, summarise
from zerogap.least_squares.factor import Factor
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.rank import noise

_ESTIMABLE = 1e-8  # How nearly a combination must be orthogonal to the null space.
_EQUAL_WEIGHTS = (
    1e-6  # For each row, the most that rounding adds to the weights or their logarithms.
)
_NEARLY_EXACT = 1e-3  # Residuals longer than this share of y are never put down to X's rounding.


@dataclass(frozen=True, kw_only=True, eq=False)
class Inference:
    """Under statsmodels' names. Whatever the data do not determine is NaN."""

    model: LeastSquaresModel
    names: tuple[str, ...]  # Of `params`: the intercept first, if there is one.
    target: str
    nobs: float
    n_dropped: int = 0
    log_weights: float
    has_constant: bool  # As an intercept, or hidden in the columns.
    ess: float  # Explained squares: about the mean if there is a constant, else about zero.
    plane: Plane
    meat: Floats  # The covariance in the plane's orthonormal coordinates; NaN for an exact fit.
    unmeasured: Floats  # Columns in those coordinates, whose variance no residual can show.
    bse: Floats
    vif: Floats  # The variance inflation factor of each of `params`.
    null: Floats  # Columns over [1, X] that span the null space.
    overall: FTest  # Of everything but the constant.
    cov_type: str
    n_clusters: tuple[int, ...] = ()
    maxlags: int | None = None
    use_t: bool

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "unmeasured" in state else vars(from_version_1(**state)))

    @property
    def params(self) -> Floats:
        theta = self.model.theta
        theta[self.model.unidentified] = np.nan
        return theta[-len(self.names) :]

    @property
    def tvalues(self) -> Floats:
        return self._coefficients.tvalue

    @property
    def pvalues(self) -> Floats:
        return self._coefficients.pvalue

    def conf_int(self, alpha: float = 0.05) -> Floats:
        return self._coefficients.conf_int(alpha)

    def cov_params(self) -> Floats:
        directions = self._directions(np.eye(len(self.names)))
        covariance = directions @ self.meat @ directions.T
        return np.where(np.isnan(np.add.outer(self.bse, self.bse)), np.nan, covariance)

    @property
    def dependent_columns(self) -> tuple[str, ...]:
        offset = len(self.names) - 1 - self.model.n_features
        return tuple(self.names[place + offset] for place in self.model.unidentified)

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
        return Covariance(self.meat, self.unmeasured, self.scale)

    @property
    def df_model(self) -> int:
        return len(self.meat) - self.has_constant

    @property
    def df_resid(self) -> float:
        return self.nobs - len(self.meat)

    @property
    def ssr(self) -> float:
        return float(self.model.residual_squares[0])

    @property
    def scale(self) -> float:
        """The residual variance."""
        return ratio(self.ssr, self.df_resid)

    mse_resid = scale

    @property
    def error_variance(self) -> float:
        """`scale`, unless the residuals are only rounding."""
        return math.nan if self.is_exact else self.scale

    @property
    def rsquared(self) -> float:
        """Uncentred, where there is no constant."""
        return ratio(self.ess, self.ess + self.ssr)

    @property
    def rsquared_adj(self) -> float:
        return 1 - ratio(self.scale * (self.nobs - self.has_constant), self.ess + self.ssr)

    @property
    def fvalue(self) -> float:
        return self.overall.fvalue

    @property
    def f_pvalue(self) -> float:
        return self.overall.pvalue

    @property
    def llf(self) -> float:
        if self.ssr == 0:
            return math.inf
        deviance = self.nobs * (math.log(2 * math.pi * self.ssr / self.nobs) + 1)
        return (self.log_weights - deviance) / 2

    @property
    def aic(self) -> float:
        return 2 * len(self.meat) - 2 * self.llf

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * len(self.meat) - 2 * self.llf

    def t_test(self, hypothesis: Any, values: Any = None) -> TTest:
        """Each restriction alone: text such as "a = b, c = 1", a dictionary, or a matrix."""
        matrix, values = self._restrictions(hypothesis, values)
        sd = self.covariance.deviations(self._directions(matrix))
        return TTest(self._estimates(matrix), sd, self._df, values)

    def f_test(self, hypothesis: Any, values: Any = None) -> FTest:
        """All the restrictions together."""
        matrix, values = self._restrictions(hypothesis, values)
        directions, estimates = self._directions(matrix), self._estimates(matrix)
        return self.covariance.wald(directions, estimates, values, self.overall.df_denom)

    def determines(self, X: Matrix) -> Array:
        """Which rows keep the fitted rows' dependences, and so have one prediction."""
        found = np.ones(X.shape[0], bool)
        if self.null.size:
            for span in spans(len(found), len(self.names)):
                found[span] = self._is_estimable(np.ones((len(found[span]), 1)), X[span])
        return found

    def means(self, X: Matrix) -> Floats:
        """Predictions, with NaN for rows that the data say nothing about."""
        means = self.model.at(X)
        if self.null.size:
            means[~self.determines(X)] = np.nan
        return means

    def warn_undetermined(self, count: int) -> None:
        if count and self.null.size:
            warnings.warn(
                f"No prediction for {count:,} row{'s' * (count > 1)} unlike any that were fitted: "
                f"the data do not determine the coefficients of {listed(self.dependent_columns)}.",
                stacklevel=3,
            )

    def intervals(self, X: Any, weights: Any = None) -> tuple[TTest, TTest]:
        """For each row, its mean and a new observation of it, whose weight is 1 unless given."""
        X = X if 0 in np.shape(X) else as_matrix(X)  # A formula may leave no rows or no columns.
        require_width(X, self.model.n_features)
        mean, n_rows = self.means(X), X.shape[0]
        parts = (self.plane.whitened(X[span]) for span in spans(n_rows, len(self.names)))
        sd = np.concatenate([[], *map(self.covariance.deviations, parts)])
        sd[np.isnan(mean)] = np.nan
        precision = 1.0
        if weights is not None and n_rows:
            precision = as_some_weights(weights, n_rows, "weights")  # type: ignore[assignment]
        with np.errstate(divide="ignore"):
            spread = np.sqrt(sd**2 + self.error_variance / precision)
        return TTest(mean, sd, self._df), TTest(mean, spread, self._df)

    def influence(self, X: Any, y: Any, weights: Any = None) -> Influence:
        """Of the rows that were fitted, with their precision weights."""
        X = as_matrix(X)
        block = Block(X, as_targets(y, X.shape[0]).ravel(), as_weights(weights, X.shape[0]))
        return influence_of(self.plane, block, self.error_variance, self.df_resid)

    def summary(self, alpha: float = 0.05) -> Summary:
        return summarise(self, alpha)

    @property
    def _df(self) -> float:
        return self.overall.df_denom if self.use_t else math.inf

    @property
    def _coefficients(self) -> TTest:
        return TTest(self.params, self.bse, self._df)

    def _split(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Combinations of `params` as their multiples of the intercept, and of the slopes."""
        ones, slopes = np.hsplit(matrix, [len(self.names) - self.model.n_features])
        return ones.sum(axis=1, keepdims=True), slopes

    def _directions(self, matrix: Floats) -> Floats:
        return self.plane.directions(*self._split(matrix))

    def _estimates(self, matrix: Floats) -> Floats:
        return matrix @ self.model.theta[-len(self.names) :]

    def _is_estimable(self, ones: Floats, X: Any) -> Any:
        leak = np.abs(times(X, self.null[1:]) + ones * self.null[0])
        typical = np.abs(self.null[0])
        if (factor := self.model.factor) is not None:  # A row near zero has its columns' rounding.
            norms = factor.norms
            typical = typical + norms[1:-1] / norms[0] @ np.abs(self.null[1:])
        size = times(abs(X), np.abs(self.null[1:])) + np.abs(ones) * typical
        return (leak <= _ESTIMABLE * size).all(axis=1)

    def _restrictions(self, hypothesis: Any, values: Any) -> tuple[Floats, Floats]:
        given = hypothesis if values is None else (hypothesis, values)
        matrix, values = restrictions(given, self.names)
        if self.null.size and not self._is_estimable(*self._split(matrix)).all():
            raise InputError(
                "The data cannot test this hypothesis, as these columns depend on each other: "
                f"{listed(self.dependent_columns)}."
            )
        return matrix, values


def ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom > 0 else math.nan


def fits_exactly(model: LeastSquaresModel, factor: Factor) -> bool:
    """Whether the rounding of y and of the columns accounts for all of the residuals."""
    errors = noise(factor)
    of_columns = min(np.abs(model.coef) @ errors[1:-1], _NEARLY_EXACT * factor.norms[-1])
    return bool(math.sqrt(model.residual_squares[0]) <= errors[-1] + of_columns)


def from_version_1(**fields: Any) -> Inference:
    """A result stored without `unmeasured`, less the errors and tests that it cannot support."""
    rank = len(fields["meat"])
    fit = Inference(**fields, unmeasured=np.empty((rank, 0)))
    if fit.model.factor is not None and fits_exactly(fit.model, fit.model.factor):
        fit = replace(fit, meat=np.full((rank, rank), np.nan))
    elif fit.cov_type == "nonrobust" or not np.isfinite(fit.meat).all():
        return fit
    elif all(count > rank for count in fit.n_clusters):  # Fewer leave any covariance singular.
        fit = replace(fit, unmeasured=unmeasured.of_meat(fit.meat, fit.scale))
    covariance, directions = fit.covariance, fit.plane.coefficients()[-len(fit.names) :]
    bse = np.where(np.isnan(covariance.deviations(directions)), np.nan, fit.bse)
    tested = np.eye(rank)[int(fit.model.settings.fit_intercept) :]
    overall = covariance.orthonormal_wald(tested, np.zeros(len(tested)), fit.overall.df_denom)
    fvalue = math.nan if math.isnan(overall.fvalue) else fit.fvalue
    return replace(fit, bse=bse, overall=replace(fit.overall, fvalue=fvalue))
