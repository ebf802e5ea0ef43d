"""A fitted quantile regression, and its settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.certificate import QuantileCertificate
from zerogap.data.products import spans, times
from zerogap.data.validation import as_matrix, require_width
from zerogap.model import Affine
from zerogap.params import is_whole, require, require_number
from zerogap.runtime.threads import check_n_jobs

_ON_THE_FIT = 1e-14  # Of the sizes of a prediction's terms: a smaller residual is rounding.


@dataclass(frozen=True)
class QuantileSettings:
    quantile: float = 0.5
    alpha: float = 0.0  # The L1 penalty, beside the weighted mean of the pinball losses.
    fit_intercept: bool = True
    tol: float = 1e-9  # What the certificate must reach. The solvers go on to a vertex regardless.
    max_iter: int | None = None
    max_time: float | None = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        require_number("quantile", self.quantile, lambda q: 0 < q < 1, "strictly between 0 and 1")
        require_number("alpha", self.alpha, lambda alpha: alpha >= 0, "finite and at least 0")
        require_number("tol", self.tol, lambda tol: tol > 0, "positive")
        is_flag = isinstance(self.fit_intercept, bool | np.bool_)
        require("fit_intercept", self.fit_intercept, is_flag, "True or False")
        check_n_jobs(self.n_jobs)
        if self.max_iter is not None:
            require("max_iter", self.max_iter, is_whole(self.max_iter, 1), "a count, or None")
        if self.max_time is not None:
            require_number("max_time", self.max_time, lambda time: time > 0, "positive, or None")


@dataclass(frozen=True, kw_only=True, eq=False)
class QuantileModel:
    """Predicts X·coef + intercept."""

    settings: QuantileSettings
    coef: Floats
    intercept: float
    certificate: QuantileCertificate | None
    solver: str
    iterations: int

    @property
    def kind(self) -> str:
        return "quantile_lasso" if self.settings.alpha else "quantile"

    @property
    def classes(self) -> None:
        return None

    @property
    def n_features(self) -> int:
        return len(self.coef)

    @property
    def theta(self) -> Floats:
        """The intercept, then the coefficients."""
        return np.append(self.intercept, self.coef)

    def decision_form(self) -> Affine:
        return Affine(self.coef[None], np.array([self.intercept]))

    def predict(self, X: Any) -> Floats:
        matrix = as_matrix(X)
        require_width(matrix, self.n_features)
        return self.at(matrix)

    def at(self, X: Matrix) -> Floats:
        """`predict`, for rows that are already checked."""
        return times(X, self.coef) + self.intercept

    def residuals(self, X: Matrix, y: Floats) -> Floats:
        """y less the predictions: exactly zero for a row that the fit passes through."""
        residuals, sizes = y - self.at(X), np.abs(self.coef)
        terms = np.concatenate([times(abs(X[span]), sizes) for span in spans(*X.shape)])
        terms += abs(self.intercept)
        residuals[np.abs(residuals) <= _ON_THE_FIT * (terms + terms.mean())] = 0.0
        return residuals


def weighted_quantile(values: Floats, weights: Floats, quantile: float) -> float:
    """The least value that has this share of the weight at or below it: the best constant."""
    order = values.argsort()
    below = weights[order].cumsum()
    return float(values[order[below.searchsorted(quantile * below[-1])]])


def pinball_losses(residuals: Floats, quantile: float) -> Floats:
    return np.maximum(quantile * residuals, (quantile - 1) * residuals)
