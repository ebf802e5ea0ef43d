"""scikit-learn's regressors, fitted by their namesakes. They still predict by their own code."""

from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.linear_model import ElasticNet, RidgeCV, enet_path, lasso_path
from sklearn.model_selection import check_cv
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

import zerogap as zg
from zerogap.arrays import Floats, Matrix
from zerogap.patch.outcome import (
    Function,
    decline_if,
    fit_around_solver,
    log_once,
    ours_or_theirs,
    with_fallback,
    without_our_solvers,
)
from zerogap.patch.uniqueness import lasso_is_unique, quantile_is_unique

_FLOATS = [np.float64, np.float32]
_DEFAULT_TOL, _DEFAULT_MAX_ITER = 1e-4, 1000  # Of coordinate descent.
_LASSO_GAP = 1e-9  # Fine enough to tell which columns are at the threshold.
_RESOLVED_ERROR = 100  # Times the gap at which coordinate descent stops.
_KERNEL_RIDGE_RESIDUAL = 1e-9  # scikit-learn's solver is direct.
_KERNELS = ("linear", "poly", "polynomial", "rbf", "laplacian", "chi2", "cosine")
_ROUGH = "its iterative solver stops short of the optimum"
_MANY_PLANES = "dependent columns leave the coefficients to its rounding"
_MANY_LASSOS = "with dependent columns, the lasso may have many optima"


def _validated(
    estimator: Any, X: Any, y: Any, weights: Any, **checks: Any
) -> tuple[Matrix, Floats, Floats | None]:
    """As in scikit-learn's `fit`, which sets the number of features and their names.

    y comes in the type of scikit-learn's residuals: float32 only if X is too.
    """
    decline_if(get_config()["array_api_dispatch"], "array_api_dispatch is on")
    estimator._validate_params()
    checks = {"accept_sparse": ["csr", "csc"], "multi_output": True, "dtype": _FLOATS} | checks
    X, y = validate_data(estimator, X, y, y_numeric=True, **checks)
    decline_if(sparse.issparse(y), "y is sparse")
    if weights is not None:
        weights = np.asarray(weights, float)
        decline_if(weights.shape != y.shape[:1], "sample_weight is not one number for each row")
        decline_if(not (weights >= 0).all(), "a weight is negative")
    return X, y.astype(np.result_type(X.dtype, y.dtype), copy=False), weights


def _chosen(estimator: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(estimator, name) for name in names}


def _set_plane(estimator: Any, ours: Any, X: Matrix, y: Floats) -> object:
    """Set the coefficients in scikit-learn's types and shapes, and give their certificate."""
    estimator.coef_ = np.array(ours.coef_, X.dtype)
    estimator.intercept_ = 0.0
    if estimator.fit_intercept:
        estimator.intercept_ = np.array(ours.intercept_, X.dtype).reshape(y.shape[1:])[()]
    return getattr(ours, "certificate_", None)


@with_fallback
def linear_regression(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> object:
    decline_if(sparse.issparse(X), f"on sparse rows, {_ROUGH}")
    X, y, weights = _validated(estimator, X, y, sample_weight)
    ours = zg.LinearRegression(**_chosen(estimator, "fit_intercept", "positive")).fit(X, y, weights)
    singular: Any = getattr(ours, "singular_", ())
    decline_if(len(singular) != min(X.shape), "singular_ would need a factorisation of X")
    rank = ours.rank_
    # Releases cut the singular values off at one or the other of these.
    cutoff = max(getattr(estimator, "tol", 0), max(X.shape) * np.finfo(X.dtype).eps) * singular[0]
    decline_if(
        np.count_nonzero(singular > 2 * cutoff) != rank,
        "it may drop small singular values that are not zero",
    )
    if rank != X.shape[1]:
        is_vague = estimator.positive or X.dtype == np.float32 or getattr(estimator, "tol", 1) == 0
        decline_if(is_vague, _MANY_PLANES)
    if not estimator.positive:
        estimator.rank_, estimator.singular_ = rank, np.array(singular, X.dtype)
    return _set_plane(estimator, ours, X, y)


@with_fallback
def ridge(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> object:
    decline_if(sparse.issparse(X), f"on sparse rows, {_ROUGH}")
    decline_if(estimator.positive, f"with positive=True, {_ROUGH}")
    solver = "cholesky" if estimator.solver == "auto" else estimator.solver
    decline_if(solver not in ("cholesky", "svd"), f"with solver={solver!r}, {_ROUGH}")
    X, y, weights = _validated(estimator, X, y, sample_weight)
    ours = zg.Ridge(estimator.alpha, fit_intercept=estimator.fit_intercept).fit(X, y, weights)
    decline_if(not np.all(estimator.alpha) and ours.certificate_.rank != X.shape[1], _MANY_PLANES)
    estimator.n_iter_, estimator.solver_ = None, solver
    return _set_plane(estimator, ours, X, y)


def ridge_cv(original: Function, estimator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """With folds, scikit-learn searches over `Ridge`, which is patched, and refits the best."""
    fit = _leave_one_out if estimator.cv is None else fit_around_solver
    return fit(original, estimator, *args, **kwargs)


@with_fallback
def _leave_one_out(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, **params: Any
) -> object:
    is_routed = estimator.scoring is not None or get_config()["enable_metadata_routing"]
    decline_if(params or (is_routed and sample_weight is not None), "metadata goes to a scorer")
    decline_if(getattr(estimator, "store_cv_values", None) is True, "store_cv_values is deprecated")
    decline_if(callable(estimator.scoring), "scoring is a function")
    X, y, weights = _validated(estimator, X, y, sample_weight)
    decline_if(weights is not None and not weights.all(), "a weight is zero")
    decline_if(len(y) < 3, "there are too few rows to leave one out")
    names = "alphas", "fit_intercept", "scoring", "store_cv_results", "alpha_per_target"
    ours = zg.RidgeCV(**_chosen(estimator, *names)).fit(X, y, weights)
    estimator.alpha_, estimator.best_score_ = ours.alpha_, ours.best_score_
    if not np.ndim(ours.alpha_):
        estimator.alpha_ = _type_of_alpha(np.asarray(estimator.alphas).dtype)(ours.alpha_)
        if estimator.scoring is not None:
            estimator.best_score_ = float(ours.best_score_)
    if estimator.store_cv_results:
        estimator.cv_results_ = ours.cv_results_.astype(X.dtype)
    return _set_plane(estimator, ours, X, y)


@cache
def _type_of_alpha(grid: np.dtype[Any]) -> type:
    """Some releases give a float, and others an item of the grid, which may be an integer."""
    search = RidgeCV(np.ones(1, grid))
    without_our_solvers(partial(search.fit, np.eye(3), np.arange(3.0)))
    return type(search.alpha_)


def _require_optimum(tol: float, max_iter: int | None, precompute: Any, verbose: Any) -> None:
    decline_if(not max_iter or max_iter < _DEFAULT_MAX_ITER, "max_iter counts its sweeps")
    decline_if(tol > _DEFAULT_TOL, "so large a tol leaves the result to its sweeps")
    decline_if(np.ndim(precompute), "precompute is a matrix")
    decline_if(verbose, "verbose prints its progress")


def _lasso_rows(estimator: Any, X: Any, y: Any, weights: Any, **checks: Any) -> tuple[Any, ...]:
    decline_if(estimator.path not in (enet_path, lasso_path), "a subclass has its own path")
    verbose = getattr(estimator, "verbose", False)
    _require_optimum(estimator.tol, estimator.max_iter, estimator.precompute, verbose)
    return _validated(estimator, X, y, weights, accept_large_sparse=False, **checks)


def _draw_seeds(random_state: Any, count: int) -> None:
    """Coordinate descent draws a seed for each problem, and a program's later draws show it."""
    if not isinstance(random_state, Integral):
        check_random_state(random_state).randint(0, 2**31 - 1, count)


def _is_unique(ours: Any, X: Matrix, y: Floats, weights: Floats | None) -> bool:
    settings = ours.model_.settings
    if settings.l1_ratio < 1:
        return True
    weights = np.ones(len(y)) if weights is None else weights
    residuals = y.reshape(len(y), -1) - ours.predict(X).reshape(len(y), -1)
    return all(
        lasso_is_unique(X, errors, weights, coef, settings.alpha, settings.fit_intercept)
        for errors, coef in zip(residuals.T, np.atleast_2d(ours.coef_), strict=True)
    )


@with_fallback
def elastic_net(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True
) -> object:
    X, y, weights = _lasso_rows(estimator, X, y, sample_weight)
    decline_if(estimator.alpha == 0, "alpha is 0")
    chosen = _chosen(estimator, "alpha", "l1_ratio", "fit_intercept", "positive")
    ours = zg.ElasticNet(tol=_LASSO_GAP, **chosen).fit(X, y, weights)
    decline_if(not _is_unique(ours, X, y, weights), _MANY_LASSOS)
    _draw_seeds(estimator.random_state, y[0].size)
    return _set_descent(estimator, ours, X, y)


def _set_descent(estimator: Any, ours: Any, X: Matrix, y: Floats) -> object:
    estimator.n_iter_ = np.maximum(ours.n_iter_, 1).tolist()
    estimator.dual_gap_ = np.array(ours.dual_gap_, X.dtype)[()]
    return _set_plane(estimator, ours, X, y)


def elastic_net_cv(original: Function, estimator: Any, /, *args: Any, **kwargs: Any) -> Any:
    cv = estimator.cv
    try:
        return _search_alphas(original, estimator, *args, **kwargs)
    finally:
        estimator.cv = cv


@with_fallback
def _search_alphas(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, **params: Any
) -> object:
    is_routed = sample_weight is not None and get_config()["enable_metadata_routing"]
    decline_if(params or is_routed, "metadata goes to the splitter")
    X, y, weights = _lasso_rows(estimator, X, y, sample_weight, multi_output=False)
    chosen = _chosen(estimator, "eps", "fit_intercept", "positive")
    n_alphas = getattr(estimator, "n_alphas", None)
    chosen["alphas"] = _alphas(estimator.alphas, n_alphas, estimator.positive)
    chosen["l1_ratio"] = getattr(estimator, "l1_ratio", 1.0)
    # A splitter may give its folds only once, and scikit-learn needs the same ones if we decline.
    estimator.cv = splits = list(check_cv(estimator.cv).split(X, y))
    search = zg.ElasticNetCV(cv=splits, tol=_LASSO_GAP, **chosen).fit(X, y, weights)
    is_unique = _is_unique(search, X, y, weights)
    if X.shape[1] >= len(y):  # Then fits that are alike on a fold can differ on its held-out rows.
        decline_if(not is_unique, _MANY_LASSOS)
        error = search.mse_path_.mean(axis=-1).min()
        is_unresolved = error < _RESOLVED_ERROR * estimator.tol * y.var()
        decline_if(is_unresolved, "the errors are so small that its tol chooses alpha")
    _draw_seeds(estimator.random_state, search.mse_path_.size)
    estimator.alpha_, estimator.alphas_ = np.float64(search.alpha_), search.alphas_
    estimator.mse_path_ = search.mse_path_.astype(y.dtype)
    if hasattr(estimator, "l1_ratio"):
        estimator.l1_ratio_ = np.float64(search.l1_ratio_)
    final: Any = search
    if is_unique:
        _draw_seeds(estimator.random_state, 1)
    else:  # The optima fit alike, so only the last fit need be scikit-learn's.
        shared = "fit_intercept", "positive", "tol", "max_iter", "selection", "random_state"
        final = ElasticNet(search.alpha_, l1_ratio=1.0, **_chosen(estimator, *shared))
        final.set_params(precompute=estimator.precompute is True)
        without_our_solvers(partial(final.fit, X, y, weights))
        log_once(f"{type(estimator).__name__}'s last fit ran on scikit-learn's: {_MANY_LASSOS}")
    return _set_descent(estimator, final, X, y)


def _alphas(alphas: Any, n_alphas: Any, positive: bool) -> Any:
    """The grid, or its length. Releases differ in which parameter holds that, and in defaults."""
    if np.ndim(alphas):
        decline_if(not np.all(alphas), "an alpha is 0")
        return alphas
    decline_if(positive, "with positive=True, its releases differ in their grids")
    return next((count for count in (alphas, n_alphas) if isinstance(count, Integral)), 100)


def path(original: Function, X: Any, y: Any, **options: Any) -> Any:
    theirs = partial(original, X, y, **options)
    if "X_offset" in options:  # An estimator's fit that we have declined, perhaps in a thread.
        return theirs()
    return ours_or_theirs("enet_path", lambda: _path(X, y, **options), theirs)


def _path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: Any = None,
    alphas: Any = None,
    positive: bool = False,
    return_n_iter: bool = False,
    tol: float = _DEFAULT_TOL,
    max_iter: int = _DEFAULT_MAX_ITER,
    precompute: Any = "auto",
    verbose: Any = False,
    random_state: Any = None,
    **others: Any,
) -> tuple[Any, ...]:
    given = {name for name, value in others.items() if value is not None}
    given -= {"copy_X", "coef_init", "check_input"}
    decline_if(given, f"it was given {', '.join(sorted(given))}")
    _require_optimum(tol, max_iter, precompute, verbose)
    X = check_array(X, accept_sparse=["csr", "csc"], dtype=_FLOATS)
    y = check_array(y, ensure_2d=False, dtype=float)
    decline_if(y.ndim > 1, "a path of several targets is the multi-task lasso")
    alphas = _alphas(alphas, n_alphas, positive)
    alphas, coefs, gaps, sweeps = zg.enet_path(
        X,
        y,
        l1_ratio=l1_ratio,
        eps=eps,
        alphas=alphas,
        positive=positive,
        tol=_LASSO_GAP,
        return_n_iter=True,
    )
    if l1_ratio == 1:
        # A column's copy is at the threshold whenever the column is, so the last fit shows it.
        last = coefs[:, -1]
        is_unique = lasso_is_unique(X, y - X @ last, np.ones(len(y)), last, alphas[-1], False)
        decline_if(not is_unique, _MANY_LASSOS)
    _draw_seeds(random_state, len(alphas))
    results = alphas, coefs.astype(X.dtype, copy=False), gaps
    return (*results, sweeps) if return_n_iter else results


@with_fallback
def quantile(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> object:
    X, y, weights = _validated(estimator, X, y, sample_weight, multi_output=False, dtype=float)
    decline_if(not estimator.solver.startswith("highs"), f"solver={estimator.solver!r}")
    decline_if(estimator.solver_options, "solver_options are those of its solver")
    chosen = _chosen(estimator, "quantile", "alpha", "fit_intercept")
    ours = zg.QuantileRegressor(**chosen).fit(X, y, weights)
    weights = np.ones(len(y)) if weights is None else weights
    design, theta = X, ours.coef_
    penalties = np.full(len(theta), estimator.alpha * weights.sum())
    if estimator.fit_intercept:
        columns = [X, np.ones((len(y), 1))]
        design = sparse.hstack(columns, "csr") if sparse.issparse(X) else np.hstack(columns)
        theta, penalties = np.append(theta, ours.intercept_), np.append(penalties, 0)
    is_unique = quantile_is_unique(design, y, weights, theta, estimator.quantile, penalties)
    decline_if(not is_unique, "many planes may be optimal")
    estimator.n_iter_ = ours.n_iter_
    return _set_plane(estimator, ours, X, y)


@with_fallback
def kernel_ridge(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> object:
    X, y, weights = _validated(estimator, X, y, sample_weight)
    decline_if(
        not type(estimator)._get_kernel.__module__.startswith("sklearn."),
        "a subclass has its own kernel",
    )
    decline_if(estimator.kernel not in _KERNELS, "the kernel is not one that we compile")
    decline_if(estimator.kernel == "chi2" and estimator.gamma is None, "gamma is None")
    decline_if(not np.all(estimator.alpha), "alpha is 0")
    decline_if(weights is not None and not weights.all(), "a weight is zero")
    chosen = _chosen(estimator, "alpha", "kernel", "gamma", "degree", "coef0")
    ours = zg.KernelRidge(tol=_KERNEL_RIDGE_RESIDUAL, **chosen).fit(X, y, weights)
    estimator.dual_coef_, estimator.X_fit_ = ours.dual_coef_.astype(y.dtype).reshape(y.shape), X
    return ours.certificate_
