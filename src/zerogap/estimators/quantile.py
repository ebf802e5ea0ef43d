"""QuantileRegressor, with scikit-learn's parameters and fitted attributes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import QuantileCertificate
from zerogap.estimators.base import Estimator, Regressor
from zerogap.params import require, require_choice
from zerogap.quantiles import family
from zerogap.quantiles.model import QuantileModel, QuantileSettings

_SOLVERS = ("highs", "highs-ds", "highs-ipm", "interior-point", "revised simplex")


class QuantileRegressor(Regressor, Estimator[QuantileModel]):
    """Linear regression of a quantile, with an L1 penalty.

    It minimises the weighted mean of the pinball losses, plus ``alpha * sum(abs(coef_))``. The
    answer is an exact vertex of that linear programme.

    Parameters
    ----------
    quantile : float, default=0.5
        The share of the targets that should lie below the fit, strictly between 0 and 1.
    alpha : float, default=1.0
        The L1 penalty. As in scikit-learn, the default is strong: give 0 for a plain fit.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which has no penalty.
    solver : str, default="highs"
        Any of scikit-learn's names. All seek the same optimum, and the data's shape chooses how.
    solver_options : dict, default=None
        Its keys "maxiter" and "time_limit", in seconds, stop the fit early. Others have no effect.
    tol : float, default=1e-9
        The relative duality gap that the certificate must reach.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients. Of columns that depend on each other, the needless ones get zero.
    intercept_ : float
        The intercept.
    certificate_ : QuantileCertificate
        The proof of how close to optimal the fit is.
    solver_ : str
        The route that the fit took.
    n_iter_ : int
        The simplex and interior-point steps together, and at least 1.
    model_ : QuantileModel
        The core model.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        Their names, if X was a frame.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3], [4]], [1, 3, 5, 700, 9]
    >>> model = zg.QuantileRegressor(alpha=0).fit(X, y)
    >>> round(model.intercept_, 6), model.coef_.round(6).tolist()
    (1.0, [2.0])
    """

    quantile: float
    alpha: float
    fit_intercept: bool
    solver: str
    solver_options: Mapping[str, Any] | None
    tol: float

    coef_: Floats
    intercept_: float
    certificate_: QuantileCertificate
    n_iter_: int

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "highs",
        solver_options: Mapping[str, Any] | None = None,
        tol: float = 1e-9,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and prove how close to optimal it is.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The training rows. Those of a Dask collection are gathered.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.QuantileRegressor(quantile=0.9).fit([[0], [0], [0]], [1, 2, 3])
        >>> model.intercept_
        3.0
        """
        settings = self._settings()
        return self._adopt(family.fit(X, self._single_target(y), sample_weight, settings), X)

    def predict(self, X: Any) -> Floats:
        """Predict the quantile for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples,)
            The fitted quantiles.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.QuantileRegressor(alpha=0).fit([[0], [1]], [1, 3]).predict([[2]]).round(6).tolist()
        [5.0]
        """
        return self._applied("predict", X)

    def _settings(self) -> QuantileSettings:
        require_choice("solver", self.solver, _SOLVERS)
        options = {} if self.solver_options is None else self.solver_options
        require("solver_options", options, isinstance(options, Mapping), "a dict, or None")
        limits = options.get("maxiter"), options.get("time_limit")
        return QuantileSettings(self.quantile, self.alpha, self.fit_intercept, self.tol, *limits)

    def _attributes(self, model: QuantileModel) -> dict[str, Any]:
        return super()._attributes(model) | {"n_iter_": max(model.iterations, 1)}

    def _coefficients(self, model: QuantileModel) -> dict[str, Any]:
        return {"coef_": model.coef, "intercept_": model.intercept}

    def _edited(self, model: QuantileModel) -> QuantileModel:
        coef, intercept = np.asarray(self.coef_, float), float(self.intercept_)
        return replace(model, coef=coef, intercept=intercept, certificate=None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
