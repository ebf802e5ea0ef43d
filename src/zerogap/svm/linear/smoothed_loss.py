"""Every linear SVM's loss, row by row. With r = target - f(x) and the excess u = max(|r| - ε, 0),

    loss = cost·u  or  cost·u²,  where the cost is one number for r > 0 and another for r < 0.

A classifier's target is ±1, with no cost on the far side. A row's multiplier β is the derivative
of its loss in r. Newton's method needs that to be continuous, so it follows β = ±cost·u/width,
capped at the cost unless the loss is squared. Rows on that ramp form the *zone*. The ramp is the
true derivative at a width of 0, or of ½ for a squared loss.
"""

import math

import numpy as np

from zerogap.arrays import Floats
from zerogap.runtime.jit import compiled, inlined, vectorised

# The columns of an array of `terms`, which describes each row's loss.
TARGET, COST_ABOVE, COST_BELOW, ROW_NUMBER = range(4)
SQUARED_WIDTH = 0.5

# Histograms of positive numbers have logarithmic bins, read off the numbers' leading bits.
_BITS_PER_OCTAVE, _OCTAVES = 4, 64
_DROPPED_BITS = 52 - _BITS_PER_OCTAVE
LONGEST_STEP = 4.0
BINS = _OCTAVES << _BITS_PER_OCTAVE
_FIRST_BIN = (int(np.float64(LONGEST_STEP).view(np.int64)) >> _DROPPED_BITS) - BINS
BIN_ENDS = (np.arange(_FIRST_BIN + 1, _FIRST_BIN + BINS + 1) << _DROPPED_BITS).view(np.float64)


@inlined
def _bin(value: float) -> int:
    leading = int(np.float64(value).view(np.int64)) >> _DROPPED_BITS
    return min(max(leading - _FIRST_BIN, 0), BINS - 1)


@inlined
def _ramp(
    residual: float, above: float, below: float, epsilon: float, squared: bool, width: float
) -> tuple[float, float, float]:
    """A row's cost, its multiplier and that multiplier's derivative."""
    cost, excess = above if residual > 0 else below, abs(residual) - epsilon
    in_zone = (excess >= 0) & (squared | (excess < width))
    share = excess / width if in_zone else 1.0 if excess > 0 else 0.0
    return cost, math.copysign(cost * share, residual), cost / width if in_zone else 0.0


@vectorised
def respond(
    residuals: Floats, terms: Floats, epsilon: float, squared: bool, width: float, out: Floats
) -> tuple[float, float, float, int]:
    """Fill the rows of `out` with β, its derivative and the signed excess.

    Returns the true loss, the rows' part of the dual objective, Σβ and the size of the zone.
    """
    loss = dual = total = 0.0
    zone = 0
    for i in range(len(residuals)):
        residual = residuals[i]
        above, below = terms[i, COST_ABOVE], terms[i, COST_BELOW]
        cost, beta, slope = _ramp(residual, above, below, epsilon, squared, width)
        excess = max(abs(residual) - epsilon, 0.0)
        out[0, i], out[1, i], out[2, i] = beta, slope, math.copysign(excess, residual)
        loss += cost * excess * (excess if squared else 1.0)
        dual += abs(beta) * excess * (1 - 0.25 / width if squared else 1.0)
        total += beta
        zone += slope > 0
    return loss, dual, total, zone


@compiled
def measure_distances(
    residuals: Floats, terms: Floats, epsilon: float, reach: float, unit: float, counts: Floats
) -> None:
    """Replace each residual by the bin of its distance from the zone, itself bin 0; count them."""
    for i in range(len(residuals)):
        distance = math.inf
        for column, sign in ((COST_ABOVE, 1.0), (COST_BELOW, -1.0)):
            excess = sign * residuals[i] - epsilon
            if terms[i, column] > 0:
                distance = min(distance, max(-excess, excess - reach, 0.0))
        position = max(_bin(distance / unit), 1) if distance > 0 else 0
        residuals[i] = position
        counts[position] += 1


@compiled
def bin_kinks(
    residuals: Floats,
    rates: Floats,
    terms: Floats,
    epsilon: float,
    squared: bool,
    width: float,
    kinks: Floats,
) -> None:
    """Describe the loss's derivative in t along residuals - t·rates, which is piecewise linear.

    `kinks[0]` receives its slope and value at 0, and `kinks[1 + bin]` the changes in both.
    """
    start_slope = start_value = 0.0
    for i in range(len(residuals)):
        residual, rate = residuals[i], rates[i]
        above, below = terms[i, COST_ABOVE], terms[i, COST_BELOW]
        _, beta, slope = _ramp(residual, above, below, epsilon, squared, width)
        start_slope += slope * rate * rate
        start_value -= beta * rate
        for cost, sign in ((above, 1.0), (below, -1.0)):
            excess, fall = sign * residual - epsilon, sign * rate
            entered = excess >= 0 and (residual > 0) == (sign > 0)
            if cost > 0 and entered != (excess > LONGEST_STEP * fall):
                _add_kink(kinks, cost / width, excess, fall)
            excess -= width
            if cost > 0 and not squared and (excess >= 0) != (excess > LONGEST_STEP * fall):
                _add_kink(kinks, -cost / width, excess, fall)
    kinks[0, 0], kinks[0, 1] = start_slope, start_value


@inlined
def _add_kink(kinks: Floats, steepness: float, excess: float, fall: float) -> None:
    position = 1 + _bin(abs(excess / fall))
    kinks[position, 0] -= steepness * fall * abs(fall)
    kinks[position, 1] += steepness * abs(fall) * excess


@compiled
def first_root(kinks: Floats, slope: float, value: float, longest: float) -> tuple[float, bool]:
    """Where slope·t + value + the binned derivative is zero, and whether a kink comes first."""
    slope, value = slope + kinks[0, 0], value + kinks[0, 1]
    if not value < 0:
        return 0.0, False
    start, crossed = 0.0, False
    for position in range(BINS):
        end = BIN_ENDS[position]
        change, jump = kinks[1 + position, 0], kinks[1 + position, 1]
        before, after = slope * start + value, (slope + change) * end + value + jump
        if after >= 0:
            if change == 0 and jump == 0:
                return -value / slope, crossed
            kink = -jump / change
            if not start <= kink <= end:  # Several kinks share the bin.
                return start + (end - start) * before / (before - after), True
            if slope * kink + value >= 0:
                return -value / slope, crossed
            return -(value + jump) / (slope + change), True
        crossed |= change != 0 or jump != 0
        slope, value, start = slope + change, value + jump, end
        if end >= longest:
            break
    return longest, crossed
