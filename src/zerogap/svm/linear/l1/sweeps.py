"""Coordinate descent on ½ΔᵀHΔ + slope·Δ + prices·|weights + Δ|, given H or its sparse factor."""

import math

from zerogap.arrays import Array, Floats
from zerogap.runtime.compiling import compiled, inlined, vectorised

_DENSE_SWEEPS = 300
_ENTRIES_SWEPT, _FEWEST_SWEEPS = 20_000_000, 20  # Of sparse columns: a few hundredths of a second.
_REDUCTION = 1e-5  # Sweeps end when one gains this share of what all have gained.


@inlined
def _best_weight(weight: float, slope: float, curvature: float, price: float) -> float:
    aim = weight * curvature - slope
    size = abs(aim) - price
    if curvature > 0:
        return math.copysign(size, aim) / curvature if size > 0 else 0.0
    return 0.0 if size < 0 else weight


@vectorised
def sweep_hessian(hessian: Floats, prices: Floats, weights: Floats, slope: Floats) -> None:
    """Improve `weights`, and keep `slope` the quadratic's gradient there."""
    gained = 0.0
    for _ in range(_DENSE_SWEEPS):
        gain = 0.0
        for j in range(len(weights)):
            new = _best_weight(weights[j], slope[j], hessian[j, j], prices[j])
            change = new - weights[j]
            if change != 0:
                weights[j], gain = new, gain + hessian[j, j] * change * change
                for k in range(len(weights)):
                    slope[k] += change * hessian[j, k]
        gained += gain
        if gain <= _REDUCTION * gained:
            break


@compiled
def sweep_columns(
    values: Floats,
    rows: Array,
    starts: Array,
    prices: Floats,
    weights: Floats,
    slope: Floats,
    image: Floats,
) -> None:
    """Improve `weights`, where H = ZᵀZ for these columns Z, and keep `image` equal to ZΔ."""
    gained = 0.0
    for _ in range(_FEWEST_SWEEPS + _ENTRIES_SWEPT // (len(values) + len(weights))):
        gain = 0.0
        for j in range(len(weights)):
            curvature, slope_here = 0.0, slope[j]
            for entry in range(starts[j], starts[j + 1]):
                curvature += values[entry] * values[entry]
                slope_here += values[entry] * image[rows[entry]]
            new = _best_weight(weights[j], slope_here, curvature, prices[j])
            change = new - weights[j]
            if change != 0:
                weights[j], gain = new, gain + curvature * change * change
                for entry in range(starts[j], starts[j + 1]):
                    image[rows[entry]] += change * values[entry]
        gained += gain
        if gain <= _REDUCTION * gained:
            break
