"""A fit with its covariance: plain arrays, and the statistics that follow from them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.least_squares.factor import TINY, lengths
from zerogap.least_squares.inference.hypotheses import FTest, TTest, wald
from zerogap.least_squares.inference.rows import Influence, Plane, influence_of
from zerogap.least_squares.inference.summary import Summary, summarise
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.matrix.checks import as_matrix, as_targets, as_weights, require_width
from zerogap.matrix.dataset import Block
from zerogap.matrix.products import spans, times

_ESTIMABLE = 1e-8  # How nearly a combination must be orthogonal to the null space.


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
    meat: Floats  # The covariance in the plane's orthonormal coordinates.
    bse: Floats
    vif: Floats  # The variance inflation factor of each of `params`.
    null: Floats  # Columns over [1, X] that span the null space.
    overall: FTest  # Of everything but the constant.
    cov_type: str
    n_clusters: tuple[int, ...] = ()
    maxlags: int | None = None
    use_t: bool

    @property
    def params(self) -> Floats:
        return self.model.theta[-len(self.names) :]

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

    def t_test(self, restrictions: Any, values: Any = 0.0) -> TTest:
        """Test each row of restrictions·params = values on its own."""
        matrix = self._estimable(restrictions)
        sd = self._deviations(self._directions(matrix))
        return TTest(matrix @ self.params, sd, self._df, np.ravel(values))

    def f_test(self, restrictions: Any, values: Any = 0.0) -> FTest:
        """Test all rows of restrictions·params = values together."""
        matrix = self._estimable(restrictions)
        gaps = matrix @ self.params - np.ravel(values)
        return wald(self._directions(matrix), gaps, self.meat, self.overall.df_denom)

    def intervals(self, X: Any, weights: Any = None) -> tuple[TTest, TTest]:
        """For each row, its mean and a new observation of it: take `conf_int` of either."""
        X = X if 0 in np.shape(X) else as_matrix(X)  # A formula may leave no rows or no columns.
        require_width(X, self.model.n_features)
        mean, n_rows = self.model.at(X), X.shape[0]
        parts = (self.plane.whitened(X[span]) for span in spans(n_rows, len(self.names)))
        sd = np.concatenate([[], *map(self._deviations, parts)])
        if self.null.size:
            sd[~self._is_estimable(np.ones((n_rows, 1)), X)] = np.nan
        precision = as_weights(weights, n_rows, "weights") if n_rows else None
        with np.errstate(divide="ignore"):
            spread = np.sqrt(sd**2 + self.scale / (1.0 if precision is None else precision))
        return TTest(mean, sd, self._df), TTest(mean, spread, self._df)

    def influence(self, X: Any, y: Any, weights: Any = None) -> Influence:
        """Of the rows that were fitted, with their precision weights."""
        X = as_matrix(X)
        block = Block(X, as_targets(y, X.shape[0]).ravel(), as_weights(weights, X.shape[0]))
        return influence_of(self.plane, block, self.scale, self.df_resid)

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

    def _deviations(self, directions: Floats) -> Floats:
        return deviations(directions, self.meat)

    def _is_estimable(self, ones: Floats, X: Any) -> Any:
        leak = np.abs(times(X, self.null[1:]) + ones * self.null[0])
        size = times(abs(X), np.abs(self.null[1:])) + np.abs(ones * self.null[0])
        return (leak <= _ESTIMABLE * size).all(axis=1)

    def _estimable(self, restrictions: Any) -> Floats:
        matrix = np.atleast_2d(np.asarray(restrictions, float))
        if matrix.ndim != 2 or matrix.shape[1] != len(self.names):
            raise InputError(
                f"A restriction needs {len(self.names)} numbers, one for each of {self.names}."
            )
        if not self._is_estimable(*self._split(matrix)).all():
            raise InputError(
                "The data cannot test this hypothesis, as these columns depend on each other: "
                f"{', '.join(self.dependent_columns)}."
            )
        return matrix


def ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom > 0 else math.nan


def deviations(directions: Floats, meat: Floats) -> Floats:
    """Two-way clustering can make a variance negative, which leaves NaN."""
    sizes = lengths(directions.T) + TINY
    units = directions / sizes[:, None]  # Squaring the directions themselves could overflow.
    with np.errstate(invalid="ignore"):
        return sizes * np.sqrt(np.einsum("ij,ij->i", units @ meat, units))  # type: ignore[no-any-return]
