"""`zg.ols`: a formula and a data frame in, inference under statsmodels' names out."""

import warnings
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.context import capture_context

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.least_squares.formula.anova import anova_table
from zerogap.least_squares.formula.design import Design, learn
from zerogap.least_squares.formula.frames import Frame, Values, is_missing, values_of
from zerogap.least_squares.inference.building import infer_block
from zerogap.least_squares.inference.hypotheses import TTest
from zerogap.least_squares.inference.result import Inference
from zerogap.least_squares.inference.rows import influence_of, precisions
from zerogap.least_squares.inference.sampling import cluster_columns, errors_of, observed
from zerogap.least_squares.inference.summary import dependence_note
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.collecting import collected
from zerogap.matrix.dataset import Block

_TYPES = {kind.__name__: kind for kind in (bool, float, int, str)}  # As in k.astype(str).


def ols(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    maxlags: int | None = None,
    use_t: bool | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> "OlsResult":
    """Least squares of a formula, on the rows that have every value it needs.

    `weights` are precisions, `freq_weights` counts, and `cluster` is one grouping or a list of
    two. Each is a column's name, or has a value for each row.
    """
    spelt_out = dict(cov_kwds or {})
    cluster, maxlags = spelt_out.pop("groups", cluster), spelt_out.pop("maxlags", maxlags)
    if spelt_out:
        raise InputError(f"cov_kwds takes 'groups' and 'maxlags' only; got {sorted(spelt_out)}.")
    data, weights, freq_weights, cluster = collected(
        data=data, weights=weights, freq_weights=freq_weights, cluster=cluster
    )
    errors, frame = errors_of(cov_type, cluster is not None, maxlags, use_t), Frame(data)
    weights_column = weights if isinstance(weights, str) else None
    weights = _per_row(weights, frame, "weights")
    repeats = _per_row(freq_weights, frame, "freq_weights")
    ways = [_per_row(way, frame, "cluster") for way in _ways(cluster, len(frame))]
    usable = np.ones(len(frame), bool)
    for values in (weights, repeats, *ways):
        usable &= values is None or ~is_missing(values)
    context = ChainMap[str, Any](capture_context(1), TRANSFORMS, _TYPES)
    design, (X, y, complete) = learn(formula, frame, usable, context)
    block = observed(
        Block(X, np.asarray(y)),
        None if weights is None else weights[complete],
        None if repeats is None else repeats[complete],
        [getattr(way, "codes", way)[complete] for way in ways] or None,
    )
    settings = LeastSquaresSettings(fit_intercept=design.has_intercept, n_jobs=n_jobs)
    inference = infer_block(block, settings, errors, design.feature_names, design.response)
    inference = replace(inference, n_dropped=len(frame) - len(block.y))
    if inference.dependent_columns:
        warnings.warn(dependence_note(inference.dependent_columns), stacklevel=2)
    return OlsResult(inference, design, (block, frame.index[complete]), weights_column)


def _ways(cluster: Any, n_rows: int) -> list[Any]:
    if cluster is None:
        return []
    if isinstance(cluster, list | tuple) and len(cluster) < min(n_rows, 4):
        return list(cluster)
    return cluster_columns(cluster, n_rows)


def _per_row(given: Any, frame: Frame, name: str) -> Values:
    if given is None:
        return None
    if isinstance(given, str):
        return frame[given]
    if np.shape(given) != (len(frame),):
        raise InputError(
            f"{name} needs a value for each of the {len(frame)} rows, or a column's name."
        )
    if _is_reordered(given, frame.native):
        raise InputError(
            f"{name} has the data's row labels in another order. Pass {name}.loc[data.index] to "
            f"match rows by label, or {name}.to_numpy() to match them by position."
        )
    return values_of(given)


def _is_reordered(given: Any, data: Any) -> bool:
    if not (isinstance(given, pd.Series) and isinstance(data, pd.DataFrame)):
        return False
    return not given.index.equals(data.index) and bool(given.index.isin(data.index).all())


@dataclass(frozen=True, eq=False)
class Prediction:
    """For each new row, its mean and one more observation of it."""

    mean: TTest
    observation: TTest | None  # None if the fit had weights and these rows have none.
    complete: Array
    index: Any

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        if (estimate := self.observation if obs else self.mean) is None:
            raise InputError(
                "This fit has weights, so a prediction interval needs each new row's weight: pass "
                "weights= to get_prediction. conf_int() gives the mean's interval without them."
            )
        return _scattered(estimate.conf_int(alpha), self.complete)

    def summary_frame(self, alpha: float = 0.05) -> Any:
        leading = _scattered(np.column_stack([self.mean.effect, self.mean.sd]), self.complete)
        table = np.hstack([leading, self.conf_int(False, alpha), self.conf_int(True, alpha)])
        ends = [f"{kind}_ci_{end}" for kind in ("mean", "obs") for end in ("lower", "upper")]
        return pd.DataFrame(table, self.index, ["mean", "mean_se", *ends])


def _scattered(values: Floats, complete: Array) -> Floats:
    """With NaN for the incomplete rows."""
    spread = np.full((len(complete), *values.shape[1:]), np.nan)
    spread[complete] = values
    return spread


@dataclass(frozen=True, eq=False, repr=False)
class OlsResult:
    """An `Inference` with labels and with its rows. Every attribute of that is one of this."""

    inference: Inference
    design: Design
    rows: tuple[Block, Any] | None = None  # Those that were fitted, and their labels.
    weights_column: str | None = None  # Where new rows have their precisions too.

    @property
    def block(self) -> Block:
        return self._rows[0]

    @property
    def index(self) -> Any:
        return self._rows[1]

    @property
    def _rows(self) -> tuple[Block, Any]:
        if self.rows is None:
            raise InputError("This needs the fitted rows, which a model file does not hold.")
        return self.rows

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inference":
            raise AttributeError(name)
        value = getattr(self.inference, name)
        return (
            self._by_term(value)
            if name in ("params", "bse", "tvalues", "pvalues", "vif")
            else value
        )

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.inference)})

    def __repr__(self) -> str:
        return str(self.inference.summary())

    def _repr_html_(self) -> str:
        return self.inference.summary().as_html()

    @property
    def model_(self) -> LeastSquaresModel:
        return self.inference.model

    @property
    def certificate_(self) -> Any:
        return self.model_.certificate

    @property
    def resid(self) -> Any:
        """Observation minus prediction."""
        residuals, weights = self.inference.plane.residuals(self.block), self.block.weights
        if weights is not None and self.inference.null.size:
            absent = np.flatnonzero(weights == 0)  # These may be unlike any fitted row.
            residuals[absent[~self.inference.determines(self.block.X[absent])]] = np.nan
        return pd.Series(residuals, self.index)

    @property
    def fittedvalues(self) -> Any:
        return self.block.y - self.resid

    def conf_int(self, alpha: float = 0.05) -> Any:
        return pd.DataFrame(self.inference.conf_int(alpha), list(self.inference.names))

    def cov_params(self) -> Any:
        names = list(self.inference.names)
        return pd.DataFrame(self.inference.cov_params(), names, names)

    def anova(self, typ: int | str = 1) -> Any:
        """Each term's sum of squares, and its F test under the fit's covariance."""
        return anova_table(self.design, self.block, self.inference, typ)

    def influence(self) -> Any:
        """Each row's leverage, studentised residuals and Cook's distance."""
        fit = self.inference
        found = influence_of(fit.plane, self.block, fit.error_variance, fit.df_resid)
        return pd.DataFrame(vars(found), self.index)

    def predict(self, data: Any = None) -> Any:
        """For each row, NaN if it is incomplete or undetermined; without data, the fitted rows'."""
        if data is None:
            return self.fittedvalues
        X, _, complete = self.design.rows(frame := Frame(data))
        means = self.inference.means(X)
        self.inference.warn_undetermined(int(np.isnan(means).sum()))
        return pd.Series(_scattered(means, complete), frame.index)

    def get_prediction(self, data: Any = None, weights: Any = None) -> Prediction:
        """With confidence and prediction intervals.

        `weights` are the new rows' precisions: by default, the column that weighted the fit.
        """
        if data is None:
            found = self.inference.intervals(self.block.X, precisions(self.block))
            return Prediction(*found, np.ones(len(self.index), bool), self.index)
        data, weights = collected(data=data, weights=weights)
        X, _, complete = self.design.rows(frame := Frame(data))
        fit = self.inference
        if weights is None and self.weights_column in frame.names:
            weights = self.weights_column
        has_weight = np.ones(X.shape[0], bool)
        if not (weights is None or isinstance(weights, Real)):
            weights = _per_row(weights, frame, "weights")[complete]
            has_weight = ~is_missing(weights)
            weights = np.where(has_weight, weights, 1)
        mean, observation = fit.intervals(X, weights)
        observation.sd[~has_weight] = np.nan
        fit.warn_undetermined(int(np.isnan(mean.effect).sum()))
        needs_weights = weights is None and fit.is_weighted
        return Prediction(mean, None if needs_weights else observation, complete, frame.index)

    def _by_term(self, values: Floats) -> Any:
        return pd.Series(values, list(self.inference.names))
