"""Ridge regression with coefficients ≥ 0 and many features, by semismooth Newton on the dual.

The slopes are max(0, Aᵀu) at the minimum of ½‖max(0, Aᵀu)‖² + ½α‖u‖² - bᵀu. A Newton step on it is
an ordinary ridge fit to the columns that are positive now. Under a weak penalty the line search
cuts those steps short, so it is approached through stronger ones.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block
from zerogap.least_squares.centred import CentredData
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings

_MAX_NEWTON_STEPS = 200  # A few usually settle which coefficients are positive.
_STEP_LENGTHS = 0.5 ** np.arange(50)  # Of the backtracking line search.
_FIRM_PENALTY = 0.01  # Beside a row's squared length: Newton's method then needs no warm start.
_STAGES = 10.0 ** np.arange(12, 0, -1)  # The stronger penalties, as multiples of the one asked for.

Fit = Callable[[Block, LeastSquaresSettings], LeastSquaresModel]


def fit_positive_ridge(block: Block, settings: LeastSquaresSettings, fit: Fit) -> LeastSquaresModel:
    """For one target. `fit` makes the ordinary ridge fits."""
    data, alpha = CentredData(block, settings), settings.penalty
    stages = alpha * _STAGES
    point = np.zeros(data.n_rows + data.n_features)
    for penalty in *stages[stages < _FIRM_PENALTY * data.squares.sum() / data.n_rows], alpha:
        point = _minimise(block, data, replace(settings, alpha=penalty, positive=False), fit, point)
    at = data.point(data.theta(point[None, data.n_rows :].clip(0)), alpha)
    return data.model(at, settings, data.certify(at, settings), solver="active_set")


def _minimise(
    block: Block, data: CentredData, settings: LeastSquaresSettings, fit: Fit, point: Floats
) -> Floats:
    """From this point, which is u and then Aᵀu."""
    (target,), alpha, n_rows = data.targets, settings.penalty, data.n_rows

    def objective(point: Floats) -> float:
        duals, slopes = point[:n_rows], point[n_rows:].clip(0)
        return float((slopes @ slopes + alpha * (duals @ duals)) / 2 - target @ duals)

    free = (point[n_rows:] if point.any() else data.transposed_times(target)) > 0
    for _ in range(_MAX_NEWTON_STEPS):
        slopes = np.zeros(data.n_features)
        if free.any():
            slopes[free] = fit(replace(block, X=block.X[:, free]), settings).coef
        duals = (target - data.times(slopes)) / alpha
        newton = np.append(duals, np.where(free, slopes, data.transposed_times(duals)))
        current = objective(point)
        trials = (point + length * (newton - point) for length in _STEP_LENGTHS)
        lower = next((trial for trial in trials if objective(trial) < current), None)
        if lower is None or np.array_equal(newton[n_rows:] > 0, free):
            break
        point, free = lower, lower[n_rows:] > 0
    return newton
