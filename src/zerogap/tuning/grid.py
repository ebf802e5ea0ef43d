"""The values that a search tries, when the user does not list them."""

from typing import Any

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.data.dataset import Block
from zerogap.data.products import shifted, typical_shift
from zerogap.errors import InputError
from zerogap.kernels.specs import KERNELS, KernelSettings

Axes = dict[str, list[Any]]  # A parameter, and its values. Paths run along the first.

STEP = 4.0  # The ratio of neighbouring values.
# The least and greatest powers of the step, about each parameter's natural size.
_POWERS = {"C": (-1, 3), "gamma": (-2, 2), "alpha": (-4, 5)}
_KERNEL_ALPHA = 1 / 16  # A kernel's values are about 1, whatever the features' units.
_LINEAR_POWERS = (-3, 3)
_SHARES_OF_LARGEST_NU = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6])


def default_values(name: str, rows: Block, settings: Any, count: int = 0) -> list[float]:
    """`count` values cover the same range as the default number does."""
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    if name == "nu":
        return list(map(float, _SHARES_OF_LARGEST_NU * _largest_nu(rows, weights, settings)))
    is_linear = name == "C" and settings.kernel == "linear"
    least, most = _LINEAR_POWERS if is_linear else _POWERS[name]
    powers = np.linspace(least, most, count or most - least + 1) if count != 1 else np.zeros(1)
    size = float(f"{_natural_size(name, rows, weights, settings):.2g}")  # Easy to read and retype.
    return list(map(float, size * STEP**powers))


def _natural_size(name: str, rows: Block, weights: Floats, settings: Any) -> float:
    if name == "C":
        is_unitless = settings.classifies or settings.is_squared
        size = 1.0 if is_unitless else _spreads(rows.y[:, None], weights)[0]
        if settings.kernel != "linear":
            return float(size)
        spreads = _spreads(rows.X, weights)  # Their median, lest one large unit set the scale.
        return float(size / (len(spreads) * np.median(spreads) ** 2))
    if name == "alpha" and isinstance(settings, KernelSettings) and settings.kernel != "linear":
        return _KERNEL_ALPHA
    if name == "alpha":
        return float(np.median(_spreads(rows.X, weights)) ** 2)
    base = KERNELS[settings.kernel].base
    spreads = _spreads(rows.X, weights, centred=base.is_shift_invariant)
    return float(1 / (spreads**base.power).sum())


def _spreads(X: Matrix, weights: Floats, centred: bool = True) -> Floats:
    """The standard deviations of the columns that vary, or else their root mean squares."""
    X = shifted(X, typical_shift(X, weights) if centred else None)
    shares = weights / weights.sum()
    with np.errstate(over="ignore"):
        squares = shares @ X**2
    if not np.isfinite(squares).all():
        raise InputError("The data is too large to square: scale it.")
    variances = squares - (shares @ X) ** 2 if centred else squares
    varies = variances > 1e-12 * squares  # By more than rounding.
    return np.sqrt(variances[varies]) if varies.any() else np.ones(1)


def _largest_nu(rows: Block, weights: Floats, settings: Any) -> float:
    if not settings.classifies:
        return 1.0
    from zerogap.svm.formulations import largest_nu
    from zerogap.svm.subproblems import prepare

    training = prepare(rows.X, rows.y, weights, settings)
    return largest_nu(np.bincount(training.y, training.costs).astype(float))
