"""Whether an optimum is the only one. Where it is not, two solvers can rightly disagree."""

import numpy as np
from scipy import linalg, optimize

from zerogap.arrays import Floats, Matrix
from zerogap.data.products import dense

_MOST_COLUMNS = 2000  # The test of more would take longer than a fit.
_ROUNDING = 1e-9
_NEAR_BOUND = 1e-4  # As a share of the bound.


def are_independent(X: Matrix, centred: bool) -> bool:
    """Whether the columns that are not zero, or constant if centred, are known to be so."""
    if X.shape[1] > min(X.shape[0], _MOST_COLUMNS):
        return False
    X = X.astype(np.float64, copy=False)
    gram = dense(X.T @ X)
    squares = gram.diagonal().copy()
    if centred:
        sums = np.ravel(X.sum(axis=0))
        gram -= np.outer(sums, sums / X.shape[0])
    used = np.flatnonzero(gram.diagonal() > _ROUNDING * squares)
    if len(used) < 2:
        return True
    lengths = np.sqrt(gram.diagonal()[used])
    correlations = gram[np.ix_(used, used)] / np.outer(lengths, lengths)
    return bool(linalg.lapack.dpstrf(correlations, tol=_ROUNDING)[2] == len(used))


def lasso_is_unique(
    X: Matrix, residuals: Floats, weights: Floats, coef: Floats, alpha: float, centred: bool
) -> bool:
    """It is if the columns at the threshold are independent (Tibshirani, 2013)."""
    correlations = np.abs(X.T @ (weights * residuals)) / weights.sum()
    columns = np.flatnonzero((coef != 0) | (correlations > alpha * (1 - _NEAR_BOUND)))
    return are_independent(X[:, columns][np.flatnonzero(weights)], centred)


def quantile_is_unique(
    X: Matrix, y: Floats, weights: Floats, theta: Floats, quantile: float, penalties: Floats
) -> bool:
    """It is if a dual optimum is strictly within its bounds on rows that determine θ.

    X has the intercept's column. Each penalty counts as one more row, whose target is zero.
    """
    scales = abs(X).T @ weights + penalties + np.finfo(float).tiny
    residuals = y - X @ theta
    size = np.abs(y) + abs(X) @ np.abs(theta)
    is_fitted = np.abs(residuals) <= _ROUNDING * size.max()
    is_held = (np.abs(theta) * scales <= _ROUNDING * (weights @ size)) & (penalties > 0)
    slopes = weights * (quantile - (residuals < 0)) * ~is_fitted
    pull = X.T @ slopes - penalties * np.sign(theta) * ~is_held
    fitted = dense(X[np.flatnonzero(is_fitted)]) * weights[is_fitted, None]
    rows = np.vstack([fitted, np.diag(penalties)[is_held]]) / scales
    if len(rows) < len(theta) or np.linalg.matrix_rank(rows) < len(theta):
        return False
    bounds = np.array([(quantile - 1, quantile)] * len(fitted) + [(-1, 1)] * int(is_held.sum()))
    # The programme's tolerances are absolute, so each equation is brought to the size of a row.
    unit = np.abs(rows).max(0)
    found = optimize.linprog(
        np.zeros(len(rows)),
        A_eq=(rows / unit).T,
        b_eq=-pull / scales / unit,
        bounds=bounds * (1 - _NEAR_BOUND),
    )
    return bool(found.success)
