"""`lasso_path` and `enet_path`, with scikit-learn's parameters and results."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from zerogap.errors import InputError
from zerogap.lasso import family, routes
from zerogap.lasso.settings import by_column

_SETTINGS = {"tol", "max_iter", "penalty_factor", "n_jobs"}
_WITHOUT_EFFECT = {"random_state", "selection", "do_screening", "check_input"}


def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int | None = None,
    alphas: int | ArrayLike | None = None,
    precompute: Any = "auto",
    Xy: ArrayLike | None = None,
    copy_X: bool = True,
    coef_init: ArrayLike | None = None,
    verbose: bool | int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    **params: Any,
) -> tuple[Any, ...]:
    """Fit the elastic net at each of many penalties, with no intercept.

    Parameters
    ----------
    X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
        The rows, in memory or in a Dask collection. Centre them and y to allow for an intercept.
    y : array-like of shape (n_samples,) or (n_samples, 1)
        The targets. Several columns are refused: scikit-learn would fit them by its multi-task
        penalty, which is another model.
    l1_ratio : float, default=0.5
        The share of the penalty that is L1.
    eps : float, default=1e-3
        The last alpha over the first, unless they are given.
    n_alphas : int, default=None
        The same as a count for `alphas`.
    alphas : int or array-like, default=None
        The penalties, or how many: by default 100. They then fall geometrically from the least
        that makes every penalised coefficient zero.
    precompute : "auto", bool or array-like, default="auto"
        Has no effect: the shape of X decides whether its Gram matrix is made.
    Xy : array-like of shape (n_features,), default=None
        Has no effect.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    coef_init : array-like of shape (n_features,), default=None
        The coefficients to start from.
    verbose : bool or int, default=False
        Has no effect.
    return_n_iter : bool, default=False
        Whether to return `n_iters`.
    positive : bool, default=False
        Whether to keep the coefficients from being negative.
    **params : dict
        `sample_weight`; and `tol`, `max_iter`, `penalty_factor` and `n_jobs`, as for `Lasso`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
        The penalties, falling.
    coefs : ndarray of shape (n_features, n_alphas)
        The coefficients at each. As in scikit-learn, a y of one column adds a first axis.
    dual_gaps : ndarray of shape (n_alphas,)
        Each fit's duality gap, in the objective's units.
    n_iters : list of int
        With `return_n_iter`: each fit's number of sweeps.

    Examples
    --------
    >>> import zerogap as zg
    >>> alphas, coefs, gaps = zg.enet_path([[1], [-1]], [2, -2], alphas=[2, 4])
    >>> alphas.tolist(), coefs.round(6).tolist()
    ([4.0, 2.0], [[0.0, 0.5]])
    """
    weights = params.pop("sample_weight", None)
    if unknown := params.keys() - _SETTINGS - _WITHOUT_EFFECT:
        raise InputError(f"A path has no parameter {', '.join(sorted(unknown))}.")
    if alphas is None:
        alphas = 100 if n_alphas is None else n_alphas
    chosen = {name: params[name] for name in _SETTINGS & params.keys()}
    chosen["penalty_factor"] = by_column(params.get("penalty_factor"), X)
    chosen |= {"alphas": alphas, "eps": eps, "l1_ratio": (l1_ratio,), "positive": positive}
    settings = family.settings("elastic_net_cv", fit_intercept=False, **chosen)
    assert settings.search is not None
    start = None if coef_init is None else np.array(coef_init, float)
    path, width = routes.fit_path(
        routes.checked_rows(X, y, weights), settings, settings.search, start
    )
    coefs = path.coefficients(width)
    results = path.alphas, coefs[None] if np.ndim(y) == 2 else coefs, path.gaps
    return (*results, path.sweeps.tolist()) if return_n_iter else results


def lasso_path(
    X: Any,
    y: Any,
    *,
    eps: float = 1e-3,
    n_alphas: int | None = None,
    alphas: int | ArrayLike | None = None,
    precompute: Any = "auto",
    Xy: ArrayLike | None = None,
    copy_X: bool = True,
    coef_init: ArrayLike | None = None,
    verbose: bool | int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    **params: Any,
) -> tuple[Any, ...]:
    """Fit the lasso at each of many penalties, with no intercept.

    Parameters
    ----------
    X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
        The rows, in memory or in a Dask collection. Centre them and y to allow for an intercept.
    y : array-like of shape (n_samples,) or (n_samples, 1)
        The targets. Several columns are refused: scikit-learn would fit them by its multi-task
        penalty, which is another model.
    eps : float, default=1e-3
        The last alpha over the first, unless they are given.
    n_alphas : int, default=None
        The same as a count for `alphas`.
    alphas : int or array-like, default=None
        The penalties, or how many: by default 100. They then fall geometrically from the least
        that makes every penalised coefficient zero.
    precompute : "auto", bool or array-like, default="auto"
        Has no effect: the shape of X decides whether its Gram matrix is made.
    Xy : array-like of shape (n_features,), default=None
        Has no effect.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    coef_init : array-like of shape (n_features,), default=None
        The coefficients to start from.
    verbose : bool or int, default=False
        Has no effect.
    return_n_iter : bool, default=False
        Whether to return `n_iters`.
    positive : bool, default=False
        Whether to keep the coefficients from being negative.
    **params : dict
        `sample_weight`; and `tol`, `max_iter`, `penalty_factor` and `n_jobs`, as for `Lasso`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
        The penalties, falling.
    coefs : ndarray of shape (n_features, n_alphas)
        The coefficients at each. As in scikit-learn, a y of one column adds a first axis.
    dual_gaps : ndarray of shape (n_alphas,)
        Each fit's duality gap, in the objective's units.
    n_iters : list of int
        With `return_n_iter`: each fit's number of sweeps.

    Examples
    --------
    >>> import zerogap as zg
    >>> alphas, coefs, gaps = zg.lasso_path([[1], [-1]], [2, -2], alphas=3, eps=0.25)
    >>> alphas.tolist(), coefs.round(6).tolist()
    ([2.0, 1.0, 0.5], [[0.0, 1.0, 1.5]])
    """
    params |= {"eps": eps, "n_alphas": n_alphas, "alphas": alphas, "coef_init": coef_init}
    return enet_path(X, y, l1_ratio=1.0, return_n_iter=return_n_iter, positive=positive, **params)
