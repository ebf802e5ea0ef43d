"""Ridge regression with coefficients ≥ 0, for features too many to factor.

With A the weighted and centred X, the slopes are max(0, Aᵀu) at the minimum of the smooth dual
½‖max(0, Aᵀu)‖² + ½α‖u‖² - bᵀu. A Newton step on it is an ordinary ridge fit to the columns that
are positive now, and a few such steps settle which those are.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.least_squares.centred import Centred
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.dataset import Block

_MOST_STEPS = 200
_SHARES = 0.5 ** np.arange(50)  # Of a Newton step, in the order in which they are tried.

Fit = Callable[[Block, LeastSquaresSettings], LeastSquaresModel]


def fit_positive(block: Block, settings: LeastSquaresSettings, fit: Fit) -> LeastSquaresModel:
    """For one target. `fit` solves a problem without the constraint."""
    data, alpha = Centred(block, settings.fit_intercept), settings.penalty
    (target,), unconstrained = data.targets, replace(settings, positive=False)

    def newton_point(free: Array) -> Floats:
        """u, then Aᵀu."""
        slopes = np.zeros(data.n_features)
        if free.any():
            slopes[free] = fit(replace(block, X=block.X[:, free]), unconstrained).coef
        duals = (target - data.times(slopes)) / alpha
        return np.append(duals, np.where(free, slopes, data.transposed_times(duals)))

    def objective(point: Floats) -> float:
        duals, slopes = point[: data.n_rows], point[data.n_rows :].clip(0)
        return float((slopes @ slopes + alpha * (duals @ duals)) / 2 - target @ duals)

    point, free = np.zeros(data.n_rows + data.n_features), data.transposed_times(target) > 0
    for _ in range(_MOST_STEPS):
        aim, height = newton_point(free), objective(point)
        trials = (point + share * (aim - point) for share in _SHARES)
        lower = next((trial for trial in trials if objective(trial) < height), None)
        if lower is None or np.array_equal(aim[data.n_rows :] > 0, free):
            break
        point, free = lower, lower[data.n_rows :] > 0
    return data.model(aim[None, data.n_rows :].clip(0), settings, "stalled", solver="active_set")
