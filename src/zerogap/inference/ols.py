"""`zg.ols`: least squares of a formula on a data frame, with inference under statsmodels' names."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context
from numpy.typing import ArrayLike

from zerogap.arrays import Array, Floats
from zerogap.certificate import LeastSquaresCertificate
from zerogap.data.dataset import Block, InMemory
from zerogap.data.distributed import collected
from zerogap.errors import InputError
from zerogap.fitted import Fitted, FormulaTerms
from zerogap.formula.design import Design, DesignRows, learn
from zerogap.formula.frames import Frame, is_missing
from zerogap.formula.panel import parts_of
from zerogap.inference.anova import anova_table
from zerogap.inference.covariance import (
    ClassicalFit,
    CovarianceOptions,
    classical_fit,
    covariance_options,
    with_covariance,
)
from zerogap.inference.formula_result import FormulaResult, formula_context, labels, scattered
from zerogap.inference.hypotheses import FTest, TTest
from zerogap.inference.influence import influence_of, precisions
from zerogap.inference.observations import Observations, per_row, rows_of
from zerogap.inference.postestimation import Postestimation
from zerogap.inference.result import Inference
from zerogap.inference.summary import dependence_note
from zerogap.least_squares.factor import blas_threads_for
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings

if TYPE_CHECKING:
    from zerogap.inference.instruments import ChiSquaredTest
    from zerogap.inference.panel import Panel
    from zerogap.inference.within import WithinInference


def ols(
    formula: str,
    data: Any,
    *,
    weights: str | ArrayLike | None = None,
    freq_weights: str | ArrayLike | None = None,
    cov_type: str | None = None,
    cluster: str | Sequence[str | ArrayLike] | ArrayLike | None = None,
    maxlags: int | None = None,
    time: str | None = None,
    unit: str | None = None,
    use_t: bool | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> "OlsResult":
    """Fit a formula by least squares, with standard errors, tests and intervals.

    Rows that lack a value, a weight or a cluster are dropped.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ a + C(g) + np.log(b)"``. It can use the caller's variables and functions.
        Fixed effects to absorb, and then instruments, follow bars, as in fixest:
        ``"y ~ x | unit + region^year | d ~ z"``. Either part may be left out.
    data : data frame or dict of columns
        From pandas, Polars, Arrow or Dask.
    weights : str or array-like, optional
        Precision weights, inversely proportional to each row's variance: a column's name, or a
        value for each row.
    freq_weights : str or array-like, optional
        How many times each row was observed.
    cov_type : str, optional
        The estimator of the covariance: "nonrobust", "HC0" to "HC3", "cluster", "CR2", "CR3",
        "HAC", "NW" (Newey-West within units) or "DK" (Driscoll-Kraay). By default it is "cluster"
        if `cluster` is given, else "nonrobust".
    cluster : str, array-like or a list of them, optional
        Each row's cluster, in any number of groupings. ``"a^b"`` crosses two columns.
    maxlags : int, optional
        The lags of "HAC"; by default 4·(n/100)^(2/9), rounded down. For "NW" and "DK", the default
        is the fourth root of the number of periods.
    time, unit : str, optional
        The columns of each row's time and, in a panel, its unit. ``lag(x, k)`` in the formula needs
        them, as do "NW" and "DK".
    use_t : bool, optional
        False takes p-values and intervals from the normal distribution, and not from Student's t.
    cov_kwds : dict, optional
        The spelling in statsmodels of `cluster` and `maxlags`: the keys "groups" and "maxlags".
    n_jobs : int, optional
        The number of threads; by default, every core that the process may use.

    Returns
    -------
    OlsResult
        The fit. Printing it shows the regression table.

    Raises
    ------
    InputError
        If the formula cannot be read or evaluated, no row is complete, the model is not
        identified, or the effects do not converge.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
    >>> fit.params.round(1).to_dict()
    {'Intercept': -5410.3, 'flipper_length_mm': 47.0, 'sex[T.male]': 347.9}
    """
    keywords = dict(cov_kwds or {})
    cluster, maxlags = keywords.pop("groups", cluster), keywords.pop("maxlags", maxlags)
    if keywords:
        raise InputError(f"cov_kwds takes 'groups' and 'maxlags' only; got {sorted(keywords)}.")
    data, weights, freq_weights, cluster = collected(
        data=data, weights=weights, freq_weights=freq_weights, cluster=cluster
    )
    errors, frame = covariance_options(cov_type, cluster is not None, maxlags, use_t), Frame(data)
    context = formula_context(capture_context(1))
    given = Observations(frame, weights, freq_weights, cluster, time, unit)
    return fit_formula(formula, given, errors, context, n_jobs)


def fit_formula(
    formula: str,
    given: Observations,
    errors: CovarianceOptions,
    context: Mapping[str, Any] | None,
    n_jobs: int | None,
) -> "OlsResult":
    """Without a `context`, the formula can use only the frame's columns."""
    frame, errors = given.frame, given.prepare(errors)
    source: dict[str, Any] = {"frame": frame.held(), "time": given.time, "unit": given.unit}
    source["weights_column"] = given.weights_column
    if (parts := parts_of(formula)) is not None:
        from zerogap.inference.panel import fit_panel

        second, first, kept = fit_panel(formula, parts, given, context, errors, n_jobs)
        index = rows_of(frame.index, kept)
        *stages, result = (
            OlsResult(
                inference, design, (block, index), panel=panel, kept=kept, classical=plain, **source
            )
            for inference, design, block, panel, plain in (*first, second)
        )
        return replace(result, stages=tuple(stages))
    design, (X, y, kept) = learn(formula, frame, given.usable, context)
    block = given.block(X, np.asarray(y), kept)
    settings = LeastSquaresSettings(fit_intercept=design.has_intercept, n_jobs=n_jobs)
    with blas_threads_for(block):
        dataset = InMemory(block, n_jobs)
        plain = classical_fit(dataset, settings, design.feature_names, design.response)
        inference = with_covariance(plain.inference, plain.basis, dataset, errors)
    inference = replace(inference, n_dropped=len(frame) - len(block.y))
    if inference.dependent_columns:
        warnings.warn(dependence_note(inference.dependent_columns), stacklevel=3)
    rows = block, rows_of(frame.index, kept)
    source["repeats_column"] = given.repeats_column
    return OlsResult(inference, design, rows, kept=kept, classical=plain, **source)


@dataclass(frozen=True, eq=False)
class Prediction:
    """For each row, its mean and a new observation of it.

    Attributes
    ----------
    mean : TTest
        The mean of each complete row, with its standard error.
    observation : TTest or None
        The same for a new observation. None if the fit had weights and these rows have none.
    complete : ndarray of bool
        Which rows had every value.
    index : pandas.Index
        The rows' labels.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
    >>> fit.get_prediction().mean.sd[:2].round(1)
    array([43.6, 32.2])
    """

    mean: TTest
    observation: TTest | None
    complete: Array
    index: pd.Index

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """An interval for each row.

        Parameters
        ----------
        obs : bool, default=False
            True gives the prediction interval of a new observation, and False that of the mean.
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and upper limits; NaN for an incomplete row.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.get_prediction().conf_int(obs=True)[0].round()
        array([2736., 4147.])
        """
        if (estimate := self.observation if obs else self.mean) is None:
            raise InputError(
                "This fit has weights, so a prediction interval needs each new row's weight: pass "
                "weights= to get_prediction. conf_int() gives the mean's interval without them."
            )
        return scattered(estimate.conf_int(alpha), self.complete)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each row's mean, its standard error and both intervals.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        pandas.DataFrame
            With the columns that statsmodels gives.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> list(fit.get_prediction().summary_frame())
        ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper', 'obs_ci_lower', 'obs_ci_upper']
        """
        leading = (scattered(values, self.complete) for values in (self.mean.effect, self.mean.sd))
        table = np.array([*leading, *self.conf_int(False, alpha).T, *self.conf_int(True, alpha).T])
        ends = [f"{kind}_ci_{end}" for kind in ("mean", "obs") for end in ("lower", "upper")]
        return pd.DataFrame(table.T, self.index, labels("mean", "mean_se", *ends), copy=False)


class _Forwarding(FormulaResult):
    """What a result reads from its `Inference`, declared so that type checkers see it."""

    inference: Inference
    ssr: float
    ess: float
    scale: float
    mse_resid: float
    rsquared: float
    rsquared_adj: float
    llf: float
    aic: float
    bic: float
    maxlags: int | None
    cluster_names: tuple[str, ...]
    df_params: Floats | None
    # Of a fit with absorbed effects or instruments.
    rsquared_within: float
    n_singletons: int
    absorbed_columns: tuple[str, ...]
    collinear_columns: tuple[str, ...]
    first_stage_f: dict[str, FTest]
    first_stage_wald: dict[str, FTest]
    wu_hausman: FTest
    sargan: "ChiSquaredTest | None"


@dataclass(frozen=True, eq=False, repr=False)
class OlsResult(_Forwarding, Postestimation):
    """What `ols` returns: an `Inference` with labels, its formula and its rows.

    Whatever the data do not determine is NaN.

    Attributes
    ----------
    params, bse : pandas.Series
        The coefficients and their standard errors.
    tvalues, pvalues : pandas.Series
        Each coefficient's test against zero.
    vif : pandas.Series
        The variance inflation factors.
    resid, fittedvalues : pandas.Series
        For each fitted row. A model file does not keep them.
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
        The lags of a HAC, NW or DK covariance.
    df_params : ndarray or None
        Under CR2 errors, each coefficient's degrees of freedom.
    use_t : bool
        Whether p-values and intervals come from Student's t, and not from the normal.
    names : tuple of str
        Those of `params`: the intercept first, if there is one.
    dependent_columns : tuple of str
        The names whose coefficients the data do not determine.
    rsquared_within : float
        With absorbed effects, the share that the regressors explain of what the effects leave.
    n_singletons : int
        With absorbed effects, the rows left out for being alone in a level.
    absorbed_columns, collinear_columns : tuple of str
        With effects or instruments, the columns left out because the effects explain them, or
        earlier columns do.
    first_stage : dict of str to OlsResult
        With instruments, the fit of each endogenous regressor.
    first_stage_f, first_stage_wald : dict of str to FTest
        The test of the instruments in each first stage, with classical errors and with this fit's.
    wu_hausman : FTest
        The test that the endogenous regressors need no instruments.
    sargan : ChiSquaredTest or None
        The test that the instruments agree, if there are more of them than endogenous regressors.
    certificate_ : LeastSquaresCertificate
        The proof that the coefficients are optimal.
    inference : Inference
        The same results as plain arrays.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
    >>> fit.nobs, round(fit.rsquared, 3)
    (333, 0.806)
    """

    inference: Inference
    design: Design
    rows: tuple[Block, pd.Index] | None = None  # Those that were fitted, and their labels.
    weights_column: str | None = None  # Where new rows have their precisions too.
    panel: "Panel | None" = None  # With absorbed effects or instruments. `rows` are transformed.
    stages: tuple["OlsResult", ...] = ()  # The first stages.
    kept: Array | None = None  # For each row of the data, whether it was fitted.
    frame: Frame | None = None  # The data, whose other columns may serve as clusters later.
    time: str | None = None
    unit: str | None = None
    repeats_column: str | None = None
    classical: ClassicalFit | None = None  # Of `rows`. A pickle leaves it out.

    def __getstate__(self) -> dict[str, Any]:
        """Of the data, a pickle keeps only the columns that the fit read."""
        state = {name: value for name, value in vars(self).items() if name != "classical"}
        if self.frame is None:
            return state
        crossed = (part for name in self.cluster_names for part in (name, *name.split("^")))
        names = [*self.design.columns, *filter(None, (self.time, self.unit))]
        names += [name for name in map(str.strip, crossed) if name in self.frame.names]
        if self.panel is not None:
            names += [name for effect in self.panel.effects for name in effect.variables]
        return state | {"frame": self.frame.select(list(dict.fromkeys(names)))}

    @property
    def _frame(self) -> Frame:
        if self.frame is None:
            raise InputError("This needs the fitted rows, which a model file does not hold.")
        return self.frame

    @property
    def _classical(self) -> ClassicalFit:
        if self.classical is not None:
            return self.classical
        settings = self.model_.settings
        dataset, names = InMemory(self.block, settings.n_jobs), self.names[settings.fit_intercept :]
        with blas_threads_for(self.block):
            return classical_fit(dataset, settings, names, self.target)

    @property
    def vif(self) -> "pd.Series[float]":
        """The variance inflation factors."""
        return self._by_name(self.inference.vif)

    def _require_plain(self, what: str) -> None:
        if self.panel is not None:
            raise InputError(
                f"{what} is not available for a fit with absorbed effects or instruments. Few "
                "levels can be regressors instead, as in C(year)."
            )

    def _with_errors(self, errors: CovarianceOptions, groups: Array | None) -> "OlsResult":
        """`groups` has the clusters' numbers of the fitted rows, a column for each grouping."""
        block, (plain, basis) = replace(self.block, groups=groups), self._classical
        start, n_jobs = self.inference._with_classical_errors(plain), self.model_.settings.n_jobs
        with blas_threads_for(block):
            inference = with_covariance(start, basis, InMemory(block, n_jobs), errors)
        if stages := tuple(stage._with_errors(errors, groups) for stage in self.stages):
            first = [stage.inference for stage in stages]
            inference = cast("WithinInference", inference)._with_first_stages(first)
        return replace(self, inference=inference, rows=(block, self.index), stages=stages)

    def _verify_panel(self, data: Any, y: Any, weights: Any) -> LeastSquaresCertificate:
        """Of a fit with absorbed effects or instruments."""
        from zerogap.inference.panel import verify_panel

        assert self.panel is not None
        if data is None or y is not None:
            raise InputError("With effects or instruments, verify takes the data frame and no y.")
        data, weights = collected(data=data, weights=weights)
        named = self.weights_column, self.panel.freq_weights
        precisions, repeats = named if weights is None else (weights, None)
        given = Observations(Frame(data), precisions, repeats, self.panel.clusters or None)
        return verify_panel(self.inference, self.design, self.panel, given)

    @property
    def first_stage(self) -> dict[str, "OlsResult"]:
        """For each endogenous regressor, its fit on the instruments and the other regressors."""
        return {stage.target: stage for stage in self.stages}

    def fixed_effects(self) -> dict[str, "pd.Series[float]"]:
        """The estimates of the absorbed effects.

        The first effect holds the constant. Each later one is zero at its lowest level, in every
        group of levels that the rows connect.

        Returns
        -------
        dict of str to pandas.Series
            For each effect, a value for each of its levels.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm | species + sex", zg.datasets.penguins())
        >>> fit.fixed_effects()["sex"].round().to_dict()
        {'female': 0.0, 'male': 530.0}
        """
        if self.panel is None or not self.panel.effects:
            raise InputError("This fit absorbs no effects. They follow a bar: 'y ~ x | unit'.")
        return self.panel.fixed_effects()

    def _as_fitted(self) -> Fitted:
        self._require_plain("Explaining, plotting or exporting the model")
        return Fitted(self.model_, FormulaTerms(self), self.inference)

    @property
    def model_(self) -> LeastSquaresModel:
        """The core model, whose coefficients are the minimum-norm solution."""
        return self.inference.model

    @property
    def certificate_(self) -> LeastSquaresCertificate:
        """The proof that the coefficients are optimal."""
        if self.panel is not None:
            return cast("WithinInference", self.inference).certificate
        return self.model_.certificate

    @property
    def resid(self) -> "pd.Series[float]":
        """Observation minus prediction."""
        residuals, weights = self.inference.centred.residuals(self.block), self.block.weights
        if weights is not None and self.inference.null.size:
            absent = np.flatnonzero(weights == 0)  # These may be unlike any fitted row.
            residuals[absent[~self.inference.determines(self.block.X[absent])]] = np.nan
        return pd.Series(residuals, self.index)

    @property
    def fittedvalues(self) -> "pd.Series[float]":
        """The prediction for each fitted row."""
        response = self.block.y if self.panel is None else self.panel.response
        return self.resid.rsub(np.asarray(response, float))

    def anova(self, typ: int | str = 1) -> pd.DataFrame:
        """Each term's sum of squares, and its F test under the fit's covariance.

        Parameters
        ----------
        typ : {1, 2, 3, "I", "II", "III"}, default=1
            A term is adjusted for the earlier terms (1), for all that do not contain it (2), or
            for all the others (3).

        Returns
        -------
        pandas.DataFrame
            A row for each term, then "Residual"; columns df, sum_sq, mean_sq, F and PR(>F).

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.anova(2)["F"].round(1).to_dict()
        {'flipper_length_mm': 1062.6, 'sex': 74.3, 'Residual': nan}
        """
        self._require_plain("anova")
        with blas_threads_for(self.block):
            return anova_table(self.design, self.block, self.inference, self._classical.basis, typ)

    def influence(self) -> pd.DataFrame:
        """Each fitted row's leverage, studentised residuals and Cook's distance.

        Returns
        -------
        pandas.DataFrame
            With the attributes of `Influence` as columns.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> print(fit.influence()["leverage"].sum().round(6))
        3.0
        """
        self._require_plain("influence")
        fit = self.inference
        found = vars(influence_of(fit.centred, self.block, fit.error_variance, fit.df_resid))
        return pd.DataFrame(np.array([*found.values()]).T, self.index, labels(*found), copy=False)

    def predict(self, data: Any = None) -> "pd.Series[float]":
        """Predict the response.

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
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> new = {"flipper_length_mm": [200], "sex": ["male"]}
        >>> fit.predict(new).round().tolist()
        [4334.0]
        """
        if data is None:
            return self.fittedvalues
        rows = self.design.rows(frame := Frame(data))
        return pd.Series(self._predicted(frame, rows), frame.index)

    def _predicted(self, frame: Frame, rows: DesignRows) -> Floats:
        X, _, complete = rows
        means = self.inference.means(X if self.panel is None else X[:, self.panel.columns])
        self.inference.warn_undetermined(int(np.isnan(means).sum()))
        if self.panel is not None:
            means += self.panel.offsets(frame, complete)
        return scattered(means, complete)

    def get_prediction(
        self, data: Any = None, weights: str | ArrayLike | None = None
    ) -> Prediction:
        """Predict the response, with confidence and prediction intervals.

        Parameters
        ----------
        data : data frame or dict of columns, optional
            New rows; by default, those that were fitted.
        weights : str, array-like or float, optional
            The new rows' precisions; by default, the column that weighted the fit.

        Returns
        -------
        Prediction
            With an entry for each row.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> new = {"flipper_length_mm": [200], "sex": ["male"]}
        >>> fit.get_prediction(new).conf_int().round()
        array([[4278., 4389.]])
        """
        self._require_plain("get_prediction")
        fit = self.inference
        if data is None:
            mean = fit.mean_estimates(self.block.X)
            observation = fit._observations(mean, precisions(self.block))
            return Prediction(mean, observation, np.ones(len(self.index), bool), self.index)
        data, weights = collected(data=data, weights=weights)
        X, _, complete = self.design.rows(frame := Frame(data))
        if weights is None and self.weights_column in frame.names:
            weights = self.weights_column
        has_weight = np.ones(X.shape[0], bool)
        if not (weights is None or isinstance(weights, Real)):
            given = per_row(weights, frame, "weights")[complete]
            has_weight = ~is_missing(given)
            weights = np.where(has_weight, given, 1)
        mean, observation = fit.intervals(X, weights)
        observation.sd[~has_weight] = np.nan
        fit.warn_undetermined(int(np.isnan(mean.effect).sum()))
        needs_weights = weights is None and fit.is_weighted
        return Prediction(mean, None if needs_weights else observation, complete, frame.index)
