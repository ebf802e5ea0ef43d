"""Lasso and ElasticNet, and their paths, with scikit-learn's parameters and fitted attributes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from zerogap.arrays import Floats
from zerogap.certificate import ElasticNetCertificate
from zerogap.data.validation import is_dask
from zerogap.estimators.base import Estimator, Regressor, Seed, sparse_like_sklearn
from zerogap.estimators.lasso_path import enet_path, lasso_path
from zerogap.formats.zg import SavedEstimator
from zerogap.lasso import family
from zerogap.lasso.model import ElasticNetModel
from zerogap.lasso.settings import ElasticNetSettings, by_column, named_factors
from zerogap.params import require_choice
from zerogap.registry import MODELS
from zerogap.runtime.device import on_host


class ElasticNetEstimator(Regressor, Estimator[ElasticNetModel]):
    _kind: ClassVar[str]

    selection: str
    penalty_factor: Any
    coef_: Floats
    intercept_: float | Floats
    certificate_: ElasticNetCertificate
    dual_gap_: float | Floats
    n_iter_: int | list[int]

    def predict(self, X: Any) -> Floats:
        """Predict for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The values of the fitted function.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.Lasso(0.25).fit([[0], [1]], [1, 3]).predict([[2]]).round(6).tolist()
        [3.5]
        """
        return self._applied("predict", X)

    def _settings(self, X: Any) -> ElasticNetSettings:
        require_choice("selection", self.selection, ("cyclic", "random"))
        names = MODELS[self._kind].parameters - {"warm_start"}
        chosen = {name: getattr(self, name) for name in names}
        chosen["penalty_factor"] = by_column(self.penalty_factor, X)
        return family.settings(self._kind, **chosen)

    def _to_record(self) -> SavedEstimator:
        """A model file holds only plain data, so a Series becomes a dictionary or a list."""
        saved, factors = super()._to_record(), self.penalty_factor
        if not hasattr(factors, "to_list"):
            return saved
        plain = named_factors(factors) or factors.to_list()
        return replace(saved, parameters=saved.parameters | {"penalty_factor": plain})

    def _attributes(self, model: ElasticNetModel) -> dict[str, Any]:
        gaps, sweeps = model.gaps, model.iterations.tolist()
        if len(sweeps) == 1:
            gaps, sweeps = gaps[0], sweeps[0]
        return super()._attributes(model) | {"dual_gap_": gaps, "n_iter_": sweeps}

    def _coefficients(self, model: ElasticNetModel) -> dict[str, Any]:
        return {"coef_": model.coef, "intercept_": model.intercept}

    def _edited(self, model: ElasticNetModel) -> ElasticNetModel:
        coef, intercept = np.asarray(self.coef_, float), np.asarray(self.intercept_, float)
        return replace(model, coef=coef, intercept=intercept[()], certificate=None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class ElasticNet(MultiOutputMixin, ElasticNetEstimator):  # type: ignore[misc]
    """Least squares with L1 and L2 penalties, and a proof of its optimum.

    It minimises ``mean((y - Xw - b)²)/2 + alpha * sum(l1_ratio * |w| + (1 - l1_ratio) * w²/2)``.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty.
    l1_ratio : float, default=0.5
        The share of the penalty that is L1: 1 is the lasso, and 0 is ridge regression.
    penalty_factor : array-like of shape (n_features,) or dict, default=None
        What multiplies each feature's penalty. A feature with 0 is not penalised. A dict or a
        pandas Series goes by the names of X's columns.
    fit_intercept : bool, default=True
        Whether the model has an intercept, which is never penalised.
    positive : bool, default=False
        Whether to keep the coefficients from being negative.
    tol : float, default=1e-4
        The duality gap must come within this share of the targets' variance, or without an
        intercept of their mean square. Small problems are solved to the last digits.
    max_iter : int, default=1000
        The most sweeps over the features, for each alpha.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    selection : {"cyclic", "random"}, default="cyclic"
        Has no effect: both seek the same optimum.
    random_state : int or RandomState, default=None
        Has no effect: nothing is random.
    precompute : bool or array-like, default=False
        Has no effect: the shape of X decides whether its Gram matrix is made.
    warm_start : bool, default=False
        Whether a fit starts from the coefficients of the one before.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients. Predictions follow edits to them.
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
        The same, without the zeros.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0 without `fit_intercept`.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The duality gap, in the objective's units.
    n_iter_ : int or list of int
        The number of sweeps.
    certificate_ : ElasticNetCertificate
        What the fit proved: the objective, and a bound below which it cannot go.
    solver_ : str
        The route that the fit took.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : ElasticNetModel
        The fitted model as plain arrays, free of scikit-learn.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0, 1], [1, 0], [2, 0], [3, 1]], [0, 2, 4, 6]
    >>> zg.ElasticNet(alpha=0.5).fit(X, y).coef_.round(6).tolist()
    [1.5, 0.0]
    """

    _kind = "elastic_net"
    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    path = staticmethod(enet_path)
    warm_start: bool

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        penalty_factor: ArrayLike | Mapping[Any, float] | None = None,
        fit_intercept: bool = True,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int | None = 1000,
        n_jobs: int | None = None,
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Seed = None,
        precompute: Any = False,
        warm_start: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit the model, and prove how close to optimal it is.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The training rows, in memory or in a Dask collection.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. Each is fitted on its own.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.
        check_input : bool, default=True
            Has no effect: the checks cost next to nothing.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.Lasso(0.5).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6).tolist()
        [1.25]
        """
        y = y if is_dask(y) else np.asarray(on_host(self._required(y)))
        start = vars(self).get("coef_") if self.warm_start else None
        rows = family.checked_rows(X, y, sample_weight)
        model = family.fit_rows(rows, self._settings(X), None if start is None else np.array(start))
        if y.shape[1:] == (1,) and model.settings.fit_intercept:  # As scikit-learn has it.
            model = replace(model, intercept=np.atleast_1d(model.intercept))
        return self._adopt(model, X)

    @property
    def sparse_coef_(self) -> Any:
        """The coefficients as a sparse matrix, with a row for each target."""
        return sparse_like_sklearn(np.atleast_2d(self.model_.coef))


class Lasso(ElasticNet):
    """Least squares with an L1 penalty, which sets coefficients to zero, proved optimal.

    It minimises ``mean((y - Xw - b)²) / 2 + alpha * sum(|w|)``.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty.
    penalty_factor : array-like of shape (n_features,) or dict, default=None
        What multiplies each feature's penalty. A feature with 0 is not penalised. A dict or a
        pandas Series goes by the names of X's columns.
    fit_intercept : bool, default=True
        Whether the model has an intercept, which is never penalised.
    positive : bool, default=False
        Whether to keep the coefficients from being negative.
    tol : float, default=1e-4
        The duality gap must come within this share of the targets' variance, or without an
        intercept of their mean square. Small problems are solved to the last digits.
    max_iter : int, default=1000
        The most sweeps over the features, for each alpha.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    selection : {"cyclic", "random"}, default="cyclic"
        Has no effect: both seek the same optimum.
    random_state : int or RandomState, default=None
        Has no effect: nothing is random.
    precompute : bool or array-like, default=False
        Has no effect: the shape of X decides whether its Gram matrix is made.
    warm_start : bool, default=False
        Whether a fit starts from the coefficients of the one before.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients. Predictions follow edits to them.
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
        The same, without the zeros.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0 without `fit_intercept`.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The duality gap, in the objective's units.
    n_iter_ : int or list of int
        The number of sweeps.
    certificate_ : ElasticNetCertificate
        What the fit proved: the objective, and a bound below which it cannot go.
    solver_ : str
        The route that the fit took.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : ElasticNetModel
        The fitted model as plain arrays, free of scikit-learn.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0, 1], [1, 0], [2, 0], [3, 1]], [0, 2, 4, 6]
    >>> model = zg.Lasso(alpha=0.5).fit(X, y)
    >>> model.coef_.round(6).tolist(), model.certificate_.status
    ([1.6, 0.0], 'optimal')
    """

    _kind = "lasso"
    path = staticmethod(lasso_path)
    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        penalty_factor: ArrayLike | Mapping[Any, float] | None = None,
        fit_intercept: bool = True,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int | None = 1000,
        n_jobs: int | None = None,
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Seed = None,
        precompute: Any = False,
        warm_start: bool = False,
    ) -> None:
        self._keep_parameters(locals())
