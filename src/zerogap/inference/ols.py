"""`zg.ols`: a formula and a data frame in, inference under statsmodels' names out.

The analysis of variance: what each term adds to a fit that has certain others already.
"""

import warnings
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.context import capture_context

from zerogap.arrays import Array, Floats, Indices
from zerogap.data.dataset import Block
from zerogap.data.distributed import collected
from zerogap.errors import InputError
from zerogap.fitted import Fitted, FormulaTerms
from zerogap.formula.design import Design, learn
from zerogap.formula.frames import Frame, Values, is_missing, values_of
from zerogap.inference.covariance import cluster_columns, errors_of, infer_block, observed
from zerogap.inference.hypotheses import FTest, TTest
from zerogap.inference.influence import influence_of, precisions
from zerogap.inference.result import Inference, ratio
from zerogap.inference.summary import dependence_note
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings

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

    def _as_fitted(self) -> Fitted:
        return Fitted(self.model_, FormulaTerms(self), self.inference)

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


_ANOVA_TYPES: dict[int | str, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


def anova_table(design: Design, block: Block, whole: Inference, typ: int | str) -> Any:
    """The others are the earlier terms (type 1), all that do not contain it (2), or all (3).

    The sums of squares are always the classical ones; the tests follow the fit's covariance.
    """
    if (number := _ANOVA_TYPES.get(typ)) is None:
        raise InputError(f"typ must be 1, 2 or 3; got {typ!r}.")
    factors = [dict.fromkeys(label for label, _ in term[-1]) for term in design.terms]
    spans = [range(*edges) for edges in pairwise(np.cumsum([0, *design.term_widths]))]

    def columns_of(terms: Collection[int]) -> Indices:
        return np.array([column for term in sorted(terms) for column in spans[term]], int)

    @cache
    def fit(terms: Collection[int]) -> Inference:
        if len(columns := columns_of(terms)) == block.X.shape[1]:
            return whole
        return infer_block(replace(block, X=block.X[:, columns]), whole.model.settings)

    @cache
    def span(terms: frozenset[int]) -> Floats:
        """The orthonormal axes of a smaller fit, in the whole fit's coordinates."""
        if (part := fit(terms)) is whole:
            return np.eye(len(whole.meat))
        columns = columns_of(terms)
        return _projected(block, whole, lambda rows: part.plane.whitened(rows.X[:, columns]))

    is_robust = whole.cov_type != "nonrobust"
    if is_robust:
        effects = _projected(block, whole, lambda rows: rows.y - whole.plane.shift[-1])
    table: dict[str, tuple[float, ...]] = {}
    for term, own in enumerate(factors):
        others = frozenset(
            other
            for other, theirs in enumerate(factors)
            if (other < term, not own.keys() <= theirs.keys(), other != term)[number - 1]
        )
        smaller, larger = fit(others), fit(others | {term})
        df, squares = round(smaller.df_resid - larger.df_resid), _added(smaller, larger)
        if is_robust and df > 0:
            test = _wald(whole, effects, span(others), span(others | {term}), number == 2)
        else:
            test = FTest(ratio(ratio(squares, df), whole.error_variance), df, whole.df_resid)
        table[":".join(own)] = df, squares, ratio(squares, df), test.fvalue, test.pvalue
    table["Residual"] = whole.df_resid, whole.ssr, whole.scale, np.nan, np.nan
    columns = ["df", "sum_sq", "mean_sq", "F", "PR(>F)"]
    return pd.DataFrame(list(table.values()), list(table), columns)


def _projected(block: Block, whole: Inference, vectors: Callable[[Block], Floats]) -> Floats:
    """The whole fit's orthonormal coordinates of vectors that have an entry for each row."""
    total: Any = 0.0
    for rows, whitened in whole.plane.chunks(block):
        weighted = whitened.T if rows.weights is None else whitened.T * rows.weights
        total = total + weighted @ vectors(rows)
    return total  # type: ignore[no-any-return]


def _wald(
    whole: Inference, effects: Floats, smaller: Floats, larger: Floats, given_rest: bool
) -> FTest:
    """Test the directions that `larger` adds to `smaller`, under the whole fit's covariance.

    `given_rest` supposes that the effects beyond `larger` are zero, as R's car does for type 2.
    """
    covariance, df = whole.covariance, whole.overall.df_denom
    count = larger.shape[1] - smaller.shape[1]
    added = np.linalg.svd(larger - smaller @ (smaller.T @ larger), False)[0][:, :count].T
    if given_rest and larger.shape[1] < len(larger):
        rest = np.linalg.qr(larger, "complete")[0][:, larger.shape[1] :].T
        if np.isnan(covariance.orthonormal_wald(rest, rest @ effects, df).fvalue):
            return FTest(np.nan, count, df)
        shared = rest @ whole.meat
        added = added - np.linalg.solve(shared @ rest.T, shared @ added.T).T @ rest
    return covariance.wald(added, added @ effects, np.zeros(count), df)


def _added(smaller: Inference, larger: Inference) -> float:
    """By whichever subtraction has the smaller terms."""
    if smaller.has_constant == larger.has_constant and larger.ess < smaller.ssr:
        return max(larger.ess - smaller.ess, 0.0)
    return max(smaller.ssr - larger.ssr, 0.0)
