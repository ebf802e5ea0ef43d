"""LassoCV and ElasticNetCV, with scikit-learn's parameters and fitted attributes."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from zerogap.arrays import Floats
from zerogap.data.dataset import Block
from zerogap.errors import InputError
from zerogap.estimators.base import Seed
from zerogap.estimators.lasso import ElasticNetEstimator
from zerogap.estimators.lasso_path import enet_path, lasso_path
from zerogap.estimators.search import SearchMixin
from zerogap.lasso import family
from zerogap.lasso.cross_validation import FOLDS, Splits
from zerogap.lasso.model import ElasticNetModel
from zerogap.params import is_whole


class _CrossValidated(SearchMixin, ElasticNetEstimator):
    scoring = None  # The error is always the mean square.

    alpha_: float
    alphas_: Floats
    mse_path_: Floats

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Fit a path to each fold, then all the rows with the penalty that did best.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The training rows. With a Dask collection, `cv` must be a number of folds.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for the splitter.
        **params : dict
            Metadata that scikit-learn routes to `cv`.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
        >>> zg.LassoCV(alphas=[0.1, 100], cv=4).fit(X, y).alpha_
        0.1
        """
        settings = self._settings(X)
        rows = family.checked_rows(X, self._single_target(y), sample_weight)
        folds: int | Splits
        if (self.cv is None or is_whole(self.cv, 0)) and groups is None and not params:
            folds = FOLDS if self.cv is None else int(self.cv)
        elif isinstance(rows, Block):
            folds = self._splits(rows, self._metadata(rows, groups, params))
        else:
            raise InputError("For rows that are not in memory, cv must be a number of folds.")
        return self._adopt(family.fit_rows(rows, settings, folds=folds), X)

    def _attributes(self, model: ElasticNetModel) -> dict[str, Any]:
        curve, search = model.curve, model.settings.search
        if curve is None or search is None:
            raise InputError("The model was not chosen by cross-validation.")
        is_one_grid = len(curve.alphas) == 1 or isinstance(search.alphas, tuple)
        return super()._attributes(model) | {
            "alpha_": model.settings.alpha,
            "alphas_": curve.alphas[0] if is_one_grid else curve.alphas,
            "mse_path_": np.squeeze(curve.errors),
        }


class LassoCV(_CrossValidated):
    """The lasso, with its penalty chosen by cross-validation.

    Parameters
    ----------
    alphas : int or array-like, default=100
        The penalties to try, or how many. They then fall geometrically from the least that makes
        every penalised coefficient zero.
    eps : float, default=1e-3
        The last of those over the first.
    cv : int, splitter or iterable of (train, test) indices, default=None
        The folds, as for ``GridSearchCV``. By default, five runs of consecutive rows.
    rule : {"min", "1se"}, default="min"
        Take the alpha with the least held-out error, or the largest whose error is within one
        standard error of that, for a model of fewer features.
    precompute : "auto", bool or array-like, default="auto"
        Has no effect: the shape of X decides whether its Gram matrix is made.
    verbose : bool or int, default=False
        Has no effect.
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

    Attributes
    ----------
    alpha_ : float
        The penalty that was chosen.
    alphas_ : ndarray of shape (n_alphas,)
        Those that were tried, falling.
    mse_path_ : ndarray of shape (n_alphas, n_folds)
        The mean squared error on each fold's held-out rows.
    coef_ : ndarray of shape (n_features,)
        The coefficients. Predictions follow edits to them.
    intercept_ : float
        The intercept, or 0 without `fit_intercept`.
    dual_gap_ : float
        The final fit's duality gap, in the objective's units.
    n_iter_ : int
        Its number of sweeps.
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
    >>> import numpy as np
    >>> import zerogap as zg
    >>> X = np.random.default_rng(0).normal(size=(100, 6))
    >>> model = zg.LassoCV(rule="1se").fit(X[:, :5], 3 * X[:, 0] + X[:, 5])
    >>> np.flatnonzero(model.coef_).tolist()
    [0]
    """

    _kind = "lasso_cv"
    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        alphas: int | ArrayLike = 100,
        eps: float = 1e-3,
        cv: Any = None,
        rule: Literal["min", "1se"] = "min",
        precompute: Any = "auto",
        verbose: bool | int = False,
        penalty_factor: ArrayLike | Mapping[Any, float] | None = None,
        fit_intercept: bool = True,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int | None = 1000,
        n_jobs: int | None = None,
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Seed = None,
    ) -> None:
        self._keep_parameters(locals())


class ElasticNetCV(_CrossValidated):
    """The elastic net, with its penalty chosen by cross-validation.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The share of the penalty that is L1, or several to choose from.
    alphas : int or array-like, default=100
        The penalties to try, or how many. They then fall geometrically from the least that makes
        every penalised coefficient zero.
    eps : float, default=1e-3
        The last of those over the first.
    cv : int, splitter or iterable of (train, test) indices, default=None
        The folds, as for ``GridSearchCV``. By default, five runs of consecutive rows.
    rule : {"min", "1se"}, default="min"
        Take the alpha with the least held-out error, or the largest whose error is within one
        standard error of that, for a model of fewer features.
    precompute : "auto", bool or array-like, default="auto"
        Has no effect: the shape of X decides whether its Gram matrix is made.
    verbose : bool or int, default=False
        Has no effect.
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

    Attributes
    ----------
    alpha_ : float
        The penalty that was chosen.
    l1_ratio_ : float
        The L1 ratio that was chosen.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The penalties that were tried, falling.
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        The mean squared error on each fold's held-out rows.
    coef_ : ndarray of shape (n_features,)
        The coefficients. Predictions follow edits to them.
    intercept_ : float
        The intercept, or 0 without `fit_intercept`.
    dual_gap_ : float
        The final fit's duality gap, in the objective's units.
    n_iter_ : int
        Its number of sweeps.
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
    >>> import numpy as np
    >>> import zerogap as zg
    >>> X = np.random.default_rng(0).normal(size=(100, 6))
    >>> zg.ElasticNetCV(l1_ratio=[0.1, 1.0]).fit(X[:, :5], 3 * X[:, 0] + X[:, 5]).l1_ratio_
    1.0
    """

    _kind = "elastic_net_cv"
    path = staticmethod(enet_path)
    l1_ratio_: float

    def __init__(
        self,
        *,
        l1_ratio: float | ArrayLike = 0.5,
        alphas: int | ArrayLike = 100,
        eps: float = 1e-3,
        cv: Any = None,
        rule: Literal["min", "1se"] = "min",
        precompute: Any = "auto",
        verbose: bool | int = False,
        penalty_factor: ArrayLike | Mapping[Any, float] | None = None,
        fit_intercept: bool = True,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int | None = 1000,
        n_jobs: int | None = None,
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Seed = None,
    ) -> None:
        self._keep_parameters(locals())

    def _attributes(self, model: ElasticNetModel) -> dict[str, Any]:
        return super()._attributes(model) | {"l1_ratio_": model.settings.l1_ratio}
