"""`zg.quantile`: quantile regression of a formula on a data frame, with inference."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context
from numpy.typing import ArrayLike

from zerogap.certificate import QuantileCertificate
from zerogap.data.dataset import Block
from zerogap.data.distributed import collected
from zerogap.errors import InputError
from zerogap.fitted import Fitted, FormulaTerms
from zerogap.formula.design import Design, learn
from zerogap.formula.frames import Frame
from zerogap.formula.panel import parts_of
from zerogap.inference.formula_result import FormulaResult, formula_context, scattered
from zerogap.inference.observations import Observations, rows_of
from zerogap.inference.quantile_errors import QuantileInference, infer_quantile
from zerogap.inference.summary import dependence_note
from zerogap.params import require_number
from zerogap.quantiles.model import QuantileModel, QuantileSettings


def quantile(
    formula: str,
    data: Any,
    q: float = 0.5,
    *,
    weights: str | ArrayLike | None = None,
    freq_weights: str | ArrayLike | None = None,
    cov_type: str = "nid",
) -> "QuantileResult":
    """Fit a quantile of the response, with standard errors, tests and intervals.

    Rows that lack a value or a weight are dropped. The figures are those of R's
    ``summary(rq(formula, tau=q), se=cov_type)``.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ a + C(g) + np.log(b)"``. It can use the caller's variables and functions.
    data : data frame or dict of columns
        From pandas, Polars, Arrow or Dask.
    q : float, default=0.5
        The quantile, strictly between 0 and 1. The default is the median.
    weights : str or array-like, optional
        What multiplies each row's loss, as in R: a column's name, or a value for each row.
    freq_weights : str or array-like, optional
        How many times each row was observed.
    cov_type : {"nid", "ker", "iid"}, default="nid"
        How the response's density at the fit is estimated: for each row from two more fits, at
        neighbouring quantiles; for each row by a kernel; or as one value that all rows share.

    Returns
    -------
    QuantileResult
        The fit. Printing it shows the regression table.

    Raises
    ------
    InputError
        If the formula cannot be read or evaluated, or no row is complete.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.quantile("body_mass_g ~ flipper_length_mm", zg.datasets.penguins(), q=0.9)
    >>> fit.params.round(1).tolist()
    [-5033.8, 48.5]
    """
    require_number("q", q, lambda value: 0 < value < 1, "one number strictly between 0 and 1")
    if parts_of(formula) is not None:
        raise InputError(
            "Quantile regression absorbs no effects and takes no instruments. Write an effect as "
            "a regressor, as in C(year)."
        )
    data, weights, freq_weights = collected(data=data, weights=weights, freq_weights=freq_weights)
    given = Observations(frame := Frame(data), weights, freq_weights)
    design, (X, y, kept) = learn(formula, frame, given.usable, formula_context(capture_context(1)))
    block = given.block(X, np.asarray(y), kept)
    settings = QuantileSettings(float(q), fit_intercept=design.has_intercept)
    inference = infer_quantile(block, settings, cov_type, design.feature_names, design.response)
    inference = replace(inference, n_dropped=len(frame) - len(block.y))
    if inference.dependent_columns:
        warnings.warn(dependence_note(inference.dependent_columns), stacklevel=2)
    rows = block, rows_of(frame.index, kept)
    return QuantileResult(inference, design, rows, given.weights_column, given.repeats_column)


@dataclass(frozen=True, eq=False, repr=False)
class QuantileResult(FormulaResult):
    """What `quantile` returns. Whatever the data do not determine is NaN.

    Attributes
    ----------
    params, bse : pandas.Series
        The coefficients and their standard errors.
    tvalues, pvalues : pandas.Series
        Each coefficient's test against zero, by Student's t.
    resid, fittedvalues : pandas.Series
        For each fitted row. A model file does not keep them.
    q : float
        The quantile.
    nobs : float
        The number of rows of positive weight, counting repeats.
    n_dropped : int
        The rows left out for a missing value.
    df_model, df_resid : int, float
        The rank less any constant, and `nobs` less the rank.
    loss : float
        The weighted sum of the pinball losses.
    prsquared : float
        Koenker and Machado's pseudo R²: the share of a constant's loss that the fit removes.
    fvalue, f_pvalue : float
        The Wald test that every coefficient but the constant is zero.
    cov_type : str
        The estimator of the covariance.
    dependent_columns : tuple of str
        The names whose coefficients the data do not determine.
    certificate_ : QuantileCertificate
        The proof that the coefficients are optimal.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.quantile("body_mass_g ~ flipper_length_mm", zg.datasets.penguins())
    >>> fit.nobs, fit.certificate_.ok
    (342, True)
    """

    inference: QuantileInference
    design: Design
    rows: tuple[Block, pd.Index] | None = None
    weights_column: str | None = None
    repeats_column: str | None = None

    def _as_fitted(self) -> Fitted:
        return Fitted(self.model_, FormulaTerms(self), self.inference)

    @property
    def q(self) -> float:
        """The quantile."""
        return self.inference.q

    @property
    def loss(self) -> float:
        """The weighted sum of the pinball losses."""
        return self.inference.loss

    @property
    def prsquared(self) -> float:
        """The share of a constant's loss that the fit removes."""
        return self.inference.prsquared

    @property
    def model_(self) -> QuantileModel:
        """The core model, in which a column that depends on others has a coefficient of zero."""
        return self.inference.model

    @property
    def certificate_(self) -> QuantileCertificate:
        """The proof that the coefficients are optimal."""
        assert self.model_.certificate is not None
        return self.model_.certificate

    @property
    def fittedvalues(self) -> "pd.Series[float]":
        """The fitted quantile of each fitted row."""
        return pd.Series(self.inference.means(self.block.X), self.index)

    @property
    def resid(self) -> "pd.Series[float]":
        """Observation minus prediction: exactly zero where the fit passes through a row."""
        residuals = self.model_.residuals(self.block.X, self.block.y)
        return pd.Series(residuals, self.index).where(self.inference.determines(self.block.X))

    def predict(self, data: Any = None) -> "pd.Series[float]":
        """Predict the quantile of the response.

        Parameters
        ----------
        data : data frame or dict of columns, optional
            New rows; by default, those that were fitted.

        Returns
        -------
        pandas.Series
            NaN for a row that is incomplete, or that the fitted rows do not determine.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.quantile("body_mass_g ~ flipper_length_mm", zg.datasets.penguins(), q=0.9)
        >>> fit.predict({"flipper_length_mm": [200]}).round().tolist()
        [4672.0]
        """
        if data is None:
            return self.fittedvalues
        X, _, complete = self.design.rows(frame := Frame(data))
        means = self.inference.means(X)
        self.inference.warn_undetermined(int(np.isnan(means).sum()))
        return pd.Series(scattered(means, complete), frame.index)

    def predict_interval(self, data: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Predict the quantile of the response, with a confidence interval for it.

        For a range that holds most new observations, fit two quantiles instead.

        Parameters
        ----------
        data : data frame or dict of columns, optional
            New rows; by default, those that were fitted.
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        pandas.DataFrame
            With the columns prediction, se, lower and upper.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.quantile("body_mass_g ~ flipper_length_mm", zg.datasets.penguins(), q=0.9)
        >>> list(fit.predict_interval({"flipper_length_mm": [200]}))
        ['prediction', 'se', 'lower', 'upper']
        """
        if data is None:
            X, complete, index = self.block.X, np.ones(len(self.index), bool), self.index
        else:
            X, _, complete = self.design.rows(frame := Frame(data))
            index = frame.index
        found = self.inference.mean_estimates(X)
        self.inference.warn_undetermined(int(np.isnan(found.effect).sum()))
        table = np.column_stack([found.effect, found.sd, found.conf_int(alpha)])
        return pd.DataFrame(
            scattered(table, complete), index, ["prediction", "se", "lower", "upper"]
        )
