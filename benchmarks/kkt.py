"""How far a fitted kernel SVM is from optimal, in float64, by code that no solver shares.

It reads only scikit-learn's public attributes, so it judges ours and the peers' models alike. The
measure is LIBSVM's, which `tol` bounds: the most that raising one coefficient and lowering another
would gain per unit. An intercept outside the range that those two allow counts too.
"""

from itertools import combinations

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics.pairwise import pairwise_kernels

_ROUNDING = 1e-9  # Relative: how exactly the bounds and the sums must hold.
_ENTRIES_PER_BATCH = 1 << 22


def dense(X):
    return np.asarray(X.toarray() if issparse(X) else X, float)


def kernel_of(model, X, weights):
    """The model's kernel, as a function of two matrices."""
    gamma = model.gamma
    if gamma == "scale":
        mean = np.average(X.mean(1), weights=weights)
        variance = np.average(X.var(1) + (X.mean(1) - mean) ** 2, weights=weights)
        size = mean if model.kernel == "chi2" else 1  # Its terms are squares over sums.
        gamma = size / (X.shape[1] * variance) if variance else 1.0
    elif gamma == "auto":
        gamma = 1 / X.shape[1]
    options = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    return lambda A, B: pairwise_kernels(A, B, model.kernel, filter_params=True, **options)


def _sub_problems(model, y):
    """Each one's rows, their signs, its coefficient for each support vector, and its intercept."""
    folded = dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        yield np.arange(len(y)), None, folded[0], model.intercept_[0]
        return
    codes = np.searchsorted(model.classes_, y)
    owner = codes[model.support_]
    sign = -1 if len(model.classes_) == 2 else 1  # Of the earlier class.
    for (a, b), intercept in zip(
        combinations(range(len(model.classes_)), 2), model.intercept_, strict=True
    ):
        rows = np.flatnonzero((codes == a) | (codes == b))
        coefficients = folded[b - 1] * (owner == a) + folded[a] * (owner == b)
        yield rows, np.where(codes[rows] == a, sign, -sign), coefficients, intercept


def _violation(c, total, intercept, groups):
    """`groups` holds (the gain of raising each variable, the variables, their bounds)."""
    raising, lowering = [], []
    for gain, value, lower, upper in groups:
        slack = _ROUNDING * np.minimum(upper - lower, np.abs(c).max())
        if (value < lower - slack).any() or (value > upper + slack).any():
            return np.inf
        raising.append(gain[value < upper - slack].max(initial=-np.inf))
        lowering.append(gain[value > lower + slack].min(initial=np.inf))
    if abs(c.sum() - total) > _ROUNDING * np.abs(c).sum():
        return np.inf
    spread = np.subtract(raising, lowering).max()
    return max(0.0, spread, np.mean(raising) - intercept, intercept - np.mean(lowering))


def _classifier(model, c, Kc, signs, costs, intercept):
    def group(C, rows):
        bound = np.where(costs > 0, C, 0) * costs * signs
        return [part[rows] for part in (signs - Kc, c, bound.clip(max=0), bound.clip(min=0))]

    if not type(model).__name__.startswith("Nu"):
        return _violation(c, 0, intercept, [group(model.C, slice(None))])
    C = np.abs(c).sum() / (model.nu * costs.sum())  # The stored solution is the dual's times C.
    return _violation(c, 0, intercept, [group(C, signs > 0), group(C, signs < 0)]) / C


def _regressor(model, c, residuals, costs, intercept):
    bound, is_nu = model.C * costs, type(model).__name__.startswith("Nu")
    epsilon = 0 if is_nu else model.epsilon
    above = (residuals - epsilon, c.clip(min=0), 0 * bound, bound)
    below = (residuals + epsilon, c.clip(max=0), -bound, 0 * bound)
    unspent = 1 - np.abs(c).sum() / (model.nu * bound.sum()) if is_nu else np.inf
    if unspent > _ROUNDING:  # For ν-SVR, that is optimal only with a tube of no width.
        return _violation(c, 0, intercept, [np.hstack([above, below])])
    return _violation(c, 0, intercept, [above, below]) if unspent > -_ROUNDING else np.inf


def kkt_violation(model, X, y=None, weights=None):
    """The worst violation over the sub-problems; infinite if the dual is not feasible."""
    X = dense(X)
    y = np.zeros(len(X)) if y is None else np.asarray(y)
    costs = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    kernel = kernel_of(model, X, costs)
    if hasattr(model, "classes_"):
        costs = costs * model.class_weight_[np.searchsorted(model.classes_, y)]
    problems = list(_sub_problems(model, y))
    coefficients = np.column_stack([problem[2] for problem in problems])
    sums = _kernel_sums(kernel, X, X[model.support_], coefficients)
    worst = 0.0
    for (rows, signs, own, intercept), Kc in zip(problems, sums.T, strict=True):
        c = np.bincount(model.support_, own, len(X))[rows]
        if signs is not None:
            found = _classifier(model, c, Kc[rows], signs, costs[rows], intercept)
        elif type(model).__name__ == "OneClassSVM":
            found = _violation(c, model.nu * costs.sum(), intercept, [(-Kc, c, 0 * c, costs)])
        else:
            found = _regressor(model, c, y - Kc, costs, intercept)
        worst = np.maximum(worst, found)
    return float(worst)


def _kernel_sums(kernel, X, vectors, coefficients):
    if len(vectors) == 0:
        return np.zeros((len(X), coefficients.shape[1]))
    batches = np.array_split(X, 1 + len(X) * len(vectors) // _ENTRIES_PER_BATCH)
    return np.vstack([kernel(batch, vectors) @ coefficients for batch in batches])
