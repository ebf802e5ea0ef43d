"""The elastic net on a Gram matrix H = ZᵀZ, with c = Zᵀt:

    minimise over w   ½‖t - Zw‖² + Σ l1·|w| + ½Σ l2·w²,   perhaps with w ≥ 0.

Coordinate descent finds which weights are non-zero (Friedman, Hastie and Tibshirani, 2010,
"Regularization paths for generalized linear models via coordinate descent"). Active-set steps then
solve for those exactly, however collinear they are (Osborne, Presnell and Turlach, 2000, "On the
LASSO and its dual"), with a Cholesky factor that is updated as weights enter and leave.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from zerogap.arrays import Floats, Indices
from zerogap.linalg.cholesky import EPSILON, RIDGE, append, remove, solve, solve_transposed
from zerogap.linalg.coordinate_descent import Penalty, soft_threshold
from zerogap.runtime.jit import fastmath, inlined

# Multiplications that active-set steps may take before sweeps have earned them: a few milliseconds
# for a whole path if the gap must be as small as rounding allows, or else microseconds a step.
_EXACT_GAP, _WORK_IF_EXACT, _WORK_OTHERWISE = 1e-10, 2e7, 2e5
_MOST_SWEEPS = 100  # Before an active-set step, whatever that costs.
_IDLE_STEPS = 3  # So many active-set steps that gain nothing show that rounding rules.


class Quadratic(NamedTuple):
    """½‖t - Zw‖² = ½wᵀHw - linear·w + ½`squares`. H is the top left corner of `hessian`."""

    hessian: Floats
    linear: Floats
    squares: float


class ActiveSet(NamedTuple):
    """The Cholesky factor of H's block for some columns, which one solve leaves to the next."""

    factor: Floats
    members: Indices  # The first `size[0]` of these are its columns.
    size: Indices


def empty_active_set(capacity: int) -> ActiveSet:
    factor = np.empty((capacity, capacity))
    return ActiveSet(factor, np.empty(capacity, np.intp), np.zeros(1, np.intp))


class Solutions(NamedTuple):
    """A row or an entry for each alpha."""

    weights: Floats
    squares: Floats  # ‖t - Zw‖².
    gaps: Floats
    sweeps: Indices


def minimise(
    quadratic: Quadratic,
    penalty: Penalty,
    alphas: Floats,
    start: Floats,
    gap: float,
    max_sweeps: int,
    active: ActiveSet | None = None,
) -> Solutions:
    """The minimum under each multiple `alphas` of the penalty, each to within this duality gap."""
    count, width = len(alphas), len(start)
    found = Solutions(
        np.empty((count, width)), np.empty(count), np.empty(count), np.empty(count, np.intp)
    )
    active, work = active or empty_active_set(width), np.zeros((7, width))
    work[0] = start
    follow_path(quadratic, penalty, alphas, gap, max_sweeps, active, work, found)
    return found


@fastmath
def duality_gap(
    weights: Floats, correlations: Floats, squares: float, penalty: Penalty, scale: float
) -> float:
    """From Zᵀr and ‖r‖² for the residual r. The dual point is r times at most `scale`.

    It is scaled down until it is feasible, with the L2 penalty taken as further rows of Z. The gap
    is then a sum of terms that are none of them negative, so nothing large cancels.
    """
    l1, l2, positive = penalty
    for j in range(len(weights)):
        correlation = correlations[j] - l2[j] * weights[j]
        correlation = correlation if positive else abs(correlation)
        if correlation * scale > l1[j] and (l1[j] > 0 or l2[j] == 0):
            scale = l1[j] / correlation
    gap = 0.5 * (1 - scale) ** 2 * squares
    for j in range(len(weights)):
        weight, correlation = weights[j], scale * correlations[j]
        if l1[j] == 0 and l2[j] > 0:  # A ridge penalty's conjugate is finite everywhere.
            rising = max(correlation, 0.0) if positive else correlation
            gap += 0.5 * (l2[j] * weight - rising) ** 2 / l2[j] + weight * (rising - correlation)
        else:
            gap += l1[j] * abs(weight) - weight * (correlation - scale * l2[j] * weight)
            gap += 0.5 * (1 - scale) ** 2 * l2[j] * weight * weight
    return 0.0 if gap < 0 else gap


@inlined
def _move(hessian: Floats, j: int, new: float, weights: Floats, correlations: Floats) -> None:
    change, weights[j] = new - weights[j], new
    for k in range(uint64(len(weights))):
        correlations[k] -= change * hessian[j, k]


@fastmath
def _correlate(quadratic: Quadratic, weights: Floats, correlations: Floats) -> None:
    for k in range(len(weights)):
        correlations[k] = quadratic.linear[k]
    for j in range(len(weights)):
        weight = weights[j]
        if weight != 0:
            weights[j] = 0.0
            _move(quadratic.hessian, j, weight, weights, correlations)


@fastmath
def _update_factor(
    hessian: Floats, l2: Floats, weights: Floats, active: ActiveSet, column: Floats
) -> None:
    """Make the factor that of the non-zero weights. A slight ridge lets dependent columns in."""
    factor, members, size = active.factor, active.members, active.size[0]
    for position in range(size - 1, -1, -1):
        if weights[members[position]] == 0:
            remove(factor, size, position)
            size -= 1
            for later in range(position, size):
                members[later] = members[later + 1]
    is_member = np.zeros(len(weights), np.bool_)
    for position in range(size):
        is_member[members[position]] = True
    for j in range(len(weights)):
        if weights[j] != 0 and not is_member[j] and hessian[j, j] + l2[j] > 0:
            for position in range(size):
                column[position] = hessian[j, members[position]]
            diagonal = hessian[j, j] + l2[j]
            column[size], members[size] = diagonal * (1 + RIDGE), j
            append(factor, size, column, RIDGE * diagonal)
            size += 1
    active.size[0] = size


@fastmath
def _active_set_step(
    quadratic: Quadratic, penalty: Penalty, active: ActiveSet, work: Floats
) -> float:
    """Minimise over the non-zero weights, dropping each that reaches zero on the way.

    Returns what the objective fell by. If rounding made it rise, nothing moves.
    """
    weights, correlations, before, slopes, step = work[0], work[1], work[4], work[5], work[6]
    (l1, l2, positive), members = penalty, active.members
    gain = 0.0
    for j in range(len(weights)):
        before[j] = weights[j]
        slopes[j] = correlations[j] - l2[j] * weights[j] - math.copysign(l1[j], weights[j])
    share = 0.0
    while share < 1:
        _update_factor(quadratic.hessian, l2, weights, active, step)
        size, share, blocking = active.size[0], 1.0, -1
        for position in range(size):
            step[position] = slopes[members[position]]
        solve_transposed(active.factor, size, step)
        solve(active.factor, size, step)
        for position in range(size):
            j = members[position]
            if (l1[j] > 0 or positive) and 0 <= -weights[j] / step[position] < share:
                share, blocking = -weights[j] / step[position], j
        for position in range(size):
            j = members[position]
            moved = weights[j] + share * step[position]
            crossed = (l1[j] > 0 or positive) and (moved > 0) != (weights[j] > 0)
            weights[j] = 0.0 if j == blocking or crossed else moved
            slopes[j] *= 1 - share
    _correlate(quadratic, weights, step)
    noise = 0.0
    for j in range(len(weights)):
        correlation = (correlations[j] + step[j] - l2[j] * (weights[j] + before[j])) / 2
        gain += (weights[j] - before[j]) * correlation + l1[j] * (abs(before[j]) - abs(weights[j]))
        noise += RIDGE * abs(before[j] * quadratic.linear[j])
    for j in range(len(weights)):
        if gain >= -noise:
            correlations[j] = step[j]
        else:
            weights[j] = before[j]
    return gain


@inlined
def _cost_of_step(weights: Floats, active: ActiveSet) -> tuple[float, float]:
    """The multiplications of an active-set step, and of a sweep."""
    count = kept = 0
    for j in range(len(weights)):
        count += weights[j] != 0
    for position in range(active.size[0]):
        kept += weights[active.members[position]] != 0
    dropped = active.size[0] - kept
    step = (count**3 - kept**3) / 6 + (2 * dropped + 2) * count**2
    return step, float(count * len(weights))


@fastmath
def follow_path(
    quadratic: Quadratic,
    unit: Penalty,
    alphas: Floats,
    wanted_gap: float,
    max_sweeps: int,
    active: ActiveSet,
    work: Floats,
    found: Solutions,
) -> None:
    """Sweeps go on until they have cost as much as an active-set step would, and then take one."""
    hessian, linear, null_squares = quadratic
    weights, correlations, l1, l2 = work[0], work[1], work[2], work[3]
    penalty, free_work = Penalty(l1, l2, unit.positive), _WORK_IF_EXACT / len(alphas)
    if wanted_gap > _EXACT_GAP * abs(null_squares):
        free_work = min(free_work, _WORK_OTHERWISE)
    _correlate(quadratic, weights, correlations)
    is_exact = False  # Whether an active-set step gave the latest weights.
    for place in range(len(alphas)):
        for j in range(len(weights)):
            l1[j], l2[j] = alphas[place] * unit.l1[j], alphas[place] * unit.l2[j]
            if unit.l2[j] > 0:  # The factor was for another diagonal.
                active.size[0], is_exact = 0, False
        if is_exact:
            _active_set_step(quadratic, penalty, active, work)
        elif place > 1 and alphas[place - 2] > alphas[place - 1]:  # The path is nearly straight.
            ratio = (alphas[place - 1] - alphas[place]) / (alphas[place - 2] - alphas[place - 1])
            for j in range(len(weights)):
                ahead = weights[j] + min(ratio, 1.0) * (weights[j] - found.weights[place - 2, j])
                weights[j] = ahead if ahead * weights[j] > 0 else 0.0
            _correlate(quadratic, weights, correlations)
        sweeps, idle, spent, gap, squares = 0, 0, 0.0, math.inf, 0.0
        while gap > wanted_gap and sweeps < max_sweeps and idle < _IDLE_STEPS:
            gain = 0.0
            for j in range(len(weights)):
                correlation = correlations[j] + hessian[j, j] * weights[j]
                curvature = hessian[j, j] + l2[j]
                new = soft_threshold(correlation, curvature, l1[j], unit.positive, weights[j])
                if new != weights[j]:
                    gain += curvature * (new - weights[j]) ** 2
                    _move(hessian, j, new, weights, correlations)
            step_cost, sweep_cost = _cost_of_step(weights, active)
            sweeps, spent = sweeps + 1, spent + sweep_cost
            is_exact = step_cost <= spent + free_work or sweeps >= _MOST_SWEEPS
            if is_exact:
                gain += _active_set_step(quadratic, penalty, active, work)
                idle = 0 if gain > EPSILON * null_squares else idle + 1
            squares = null_squares
            for j in range(len(weights)):
                squares -= weights[j] * (linear[j] + correlations[j])
            squares = max(squares, 0.0)
            gap = duality_gap(weights, correlations, squares, penalty, 1.0)
        for j in range(len(weights)):
            found.weights[place, j] = weights[j]
        found.squares[place], found.gaps[place], found.sweeps[place] = squares, gap, sweeps
