"""Every linear SVM's loss, row by row. With r = target - f(x) and the excess u = max(|r| - ε, 0),

    loss = cost·u  or  cost·u²,  where the cost is one number for r > 0 and another for r < 0.

A classifier's target is ±1, with no cost on the far side, which makes this the hinge or its square.
A row's multiplier β is the derivative of its loss in r. Newton's method needs that to be
continuous, so it works on the Huber-smoothed loss (Chapelle, 2007, "Training a support vector
machine in the primal"), whose smoothing parameter is δ:

    β = ±cost·u/δ,  capped at the cost unless the loss is squared.

The *quadratic rows* are those in the quadratic part of that loss; only they enter its Hessian. It
is the true loss at δ = 0, or at δ = ½ for a squared one.
"""

import math

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.runtime.jit import compiled, fastmath, inlined

SQUARED_DELTA = 0.5
LONGEST_STEP = 4.0  # That a line search considers, in Newton steps.

# The columns of a loss table, which has a line for each row of the data.
TARGET, COST_ABOVE, COST_BELOW, ROW_NUMBER = range(4)
COSTS = slice(COST_ABOVE, COST_BELOW + 1)
# The rows of an array of derivatives: β, its own derivative, and u with the sign of r.
BETA, CURVATURE, EXCESS = range(3)
# The columns of a table of breakpoints, which describes the function slope·t + value.
_SLOPE, _VALUE = range(2)

# Histograms of positive numbers have logarithmic bins, read off the numbers' leading bits. Those of
# blocks of rows can be added, where sorted lists would have to be merged.
_BITS_PER_OCTAVE, _OCTAVES = 4, 64
_DROPPED_BITS = 52 - _BITS_PER_OCTAVE
BINS = _OCTAVES << _BITS_PER_OCTAVE
_FIRST_BIN = (int(np.float64(LONGEST_STEP).view(np.int64)) >> _DROPPED_BITS) - BINS
_BIN_ENDS = (np.arange(_FIRST_BIN + 1, _FIRST_BIN + BINS + 1) << _DROPPED_BITS).view(np.float64)


def costs_towards(table: Floats, directions: Floats) -> Floats:
    """Each row's cost on the side of its direction's sign, or on the other if that has none."""
    costs = np.where(directions > 0, table[:, COST_ABOVE], table[:, COST_BELOW])
    return np.where(costs > 0, costs, table[:, COSTS].max(1))


def sides_with_costs(table: Floats) -> tuple[Indices, Floats, Floats]:
    """For each side of a row that has a cost: the row, the side's sign, and the cost."""
    rows, sides = table[:, COSTS].nonzero()
    return rows, 1.0 - 2.0 * sides, table[rows, COST_ABOVE + sides]


@inlined
def _bin(value: float) -> int:
    leading = int(np.float64(value).view(np.int64)) >> _DROPPED_BITS
    return min(max(leading - _FIRST_BIN, 0), BINS - 1)


@inlined
def _huber(
    residual: float, above: float, below: float, epsilon: float, squared: bool, delta: float
) -> tuple[float, float, float]:
    """A row's cost, its multiplier and its curvature."""
    cost = above if residual > 0 else below
    excess = abs(residual) - epsilon
    is_quadratic = (excess >= 0) & (squared | (excess < delta))
    share_if_linear = 1.0 if excess > 0 else 0.0
    share = excess / delta if is_quadratic else share_if_linear
    return cost, math.copysign(cost * share, residual), cost / delta if is_quadratic else 0.0


@fastmath
def differentiate(
    residuals: Floats, table: Floats, epsilon: float, squared: bool, delta: float, out: Floats
) -> tuple[float, float, float, int]:
    """Fill `out` with the derivatives.

    Returns the true loss, the rows' part of the dual objective, Σβ and how many rows are quadratic.
    """
    loss = dual = beta_sum = 0.0
    n_quadratic = 0
    for i in range(len(residuals)):
        residual = residuals[i]
        above, below = table[i, COST_ABOVE], table[i, COST_BELOW]
        cost, beta, curvature = _huber(residual, above, below, epsilon, squared, delta)
        excess = max(abs(residual) - epsilon, 0.0)
        out[BETA, i], out[CURVATURE, i] = beta, curvature
        out[EXCESS, i] = math.copysign(excess, residual)
        loss += cost * excess * (excess if squared else 1.0)
        dual += abs(beta) * excess * (1 - 0.25 / delta if squared else 1.0)
        beta_sum += beta
        n_quadratic += curvature > 0
    return loss, dual, beta_sum, n_quadratic


@compiled
def bin_distances(
    residuals: Floats,
    table: Floats,
    epsilon: float,
    quadratic_width: float,
    unit: float,
    bins: Array,
    counts: Floats,
) -> None:
    """Bin and count the rows by their distance from the quadratic part, which is itself bin 0."""
    for i in range(len(residuals)):
        distance = math.inf
        for column, sign in ((COST_ABOVE, 1.0), (COST_BELOW, -1.0)):
            excess = sign * residuals[i] - epsilon
            if table[i, column] > 0:
                distance = min(distance, max(-excess, excess - quadratic_width, 0.0))
        position = max(_bin(distance / unit), 1) if distance > 0 else 0
        bins[i] = position
        counts[position] += 1


@compiled
def bin_breakpoints(
    residuals: Floats,
    rates: Floats,
    table: Floats,
    epsilon: float,
    squared: bool,
    delta: float,
    breakpoints: Floats,
) -> None:
    """Describe the loss's derivative in t along residuals - t·rates, which is piecewise linear.

    `breakpoints[0]` receives its slope and value at 0, and `breakpoints[1 + bin]` their changes.
    """
    start_slope = start_value = 0.0
    for i in range(len(residuals)):
        residual, rate = residuals[i], rates[i]
        above, below = table[i, COST_ABOVE], table[i, COST_BELOW]
        _, beta, curvature = _huber(residual, above, below, epsilon, squared, delta)
        start_slope += curvature * rate * rate
        start_value -= beta * rate
        for cost, sign in ((above, 1.0), (below, -1.0)):
            excess, fall = sign * residual - epsilon, sign * rate
            entered = excess >= 0 and (residual > 0) == (sign > 0)
            if cost > 0 and entered != (excess > LONGEST_STEP * fall):
                _add_breakpoint(breakpoints, cost / delta, excess, fall)
            excess -= delta
            if cost > 0 and not squared and (excess >= 0) != (excess > LONGEST_STEP * fall):
                _add_breakpoint(breakpoints, -cost / delta, excess, fall)
    breakpoints[0, _SLOPE], breakpoints[0, _VALUE] = start_slope, start_value


@inlined
def _add_breakpoint(breakpoints: Floats, curvature: float, excess: float, fall: float) -> None:
    position = 1 + _bin(abs(excess / fall))
    breakpoints[position, _SLOPE] -= curvature * fall * abs(fall)
    breakpoints[position, _VALUE] += curvature * abs(fall) * excess


@compiled
def first_root(
    breakpoints: Floats, slope: float, value: float, longest: float
) -> tuple[float, bool]:
    """Where slope·t + value + the binned derivative is zero, and whether it passed a breakpoint.

    This is the exact line search of Keerthi and DeCoste (2005), with bins in place of a sort.
    """
    slope, value = slope + breakpoints[0, _SLOPE], value + breakpoints[0, _VALUE]
    if not value < 0:
        return 0.0, False
    start, crossed = 0.0, False
    for position in range(BINS):
        end = _BIN_ENDS[position]
        change, jump = breakpoints[1 + position, _SLOPE], breakpoints[1 + position, _VALUE]
        before, after = slope * start + value, (slope + change) * end + value + jump
        if after >= 0:
            if change == 0 and jump == 0:
                return -value / slope, crossed
            corner = -jump / change
            if not start <= corner <= end:  # Several breakpoints share the bin.
                return start + (end - start) * before / (before - after), True
            if slope * corner + value >= 0:
                return -value / slope, crossed
            return -(value + jump) / (slope + change), True
        crossed |= change != 0 or jump != 0
        slope, value, start = slope + change, value + jump, end
        if end >= longest:
            break
    return longest, crossed
