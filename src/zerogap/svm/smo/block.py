"""Sequential minimal optimisation of one working set.

The pair (i, j) is selected by second-order information (Fan, Chen and Lin, 2005, "Working set
selection using second order information for training support vector machines"), as in LIBSVM: i has
the greatest score in I_up, and j in I_low gains the most with it. `dual_qp` defines these terms.
The scans have no branches: a variable outside I_up or I_low has an infinity added to its score.
They are short, so a step's time is mostly latency, and i and j need only be nearly the best.
"""

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.kernels.microkernels import fill_diagonal, fill_row
from zerogap.kernels.sources import KernelBlock, OnDemand
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import (
    MOST_PLACES,
    broadcast,
    keep_best,
    lanes,
    largest,
    load,
    peek,
    place_of_best,
    scratch,
    smallest,
    store,
)
from zerogap.svm.dual_qp import DualProblem

# Rows of the work array. Each group has its own masks of I_up and I_low, two rows apart.
_SCORE, _DIAGONAL, _UP, _LOW = range(4)
WORK_ROWS = 6
# LIBSVM's τ, the least curvature along a pair, here as a share of the kernel's size.
_TAU = 1e-12
# Once SMO has begun to zigzag, steps go this far beyond the best point on their line, as in
# successive over-relaxation. Any factor below 2 lowers the objective. It is reached gradually, over
# so many steps: a problem that needs fewer is well conditioned, and overshooting slows it.
_OVER_RELAXATION, _RELAXATION_STEPS = 1.5, 200
_NEAR_TOP = 0.01  # Of the violation: how far below m the score of i may be.
STEP_COST, STEP_OVERHEAD = 30.0, 200  # Of a step: for each variable, and besides, in variables.
_NO_CHANGE = np.empty(0)


def step_cost(size: int) -> float:
    """Of one step on a working set of this size, in the units of a source's `entry_cost`."""
    return STEP_COST * (size + STEP_OVERHEAD)


def optimise(
    block: KernelBlock,
    problem: DualProblem,
    beta: Floats,
    scores: Floats,
    target: float,
    limit: int,
    pending: Floats = _NO_CHANGE,
) -> tuple[int, float]:
    """Improve `beta` and `scores` in place until the violation is `target`, or for `limit` steps.

    `pending` holds changes to the first variables that the scores do not show yet.
    Returns the steps taken and the violation left.
    """
    values, on_demand = block
    assert len(beta) <= MOST_PLACES
    box = problem.lower, problem.upper, problem.split
    return smo_steps(
        values, on_demand, *box, beta, scores, pending, target, limit, _work_for(values)
    )


def _work_for(values: Array) -> Array:
    padded = values.shape[1]
    return scratch("smo", WORK_ROWS * padded, values.dtype).reshape(WORK_ROWS, padded)


@inlined
def _mask(work: Array, k: int, group: int, beta: Floats, lower: Floats, upper: Floats) -> None:
    up, low = 0.0 if beta[k] < upper[k] else -np.inf, 0.0 if beta[k] > lower[k] else np.inf
    # A needless store would hold up the next scan, which loads these in strips.
    if (work[_UP + 2 * group, k] != up) | (work[_LOW + 2 * group, k] != low):
        work[_UP + 2 * group, k], work[_LOW + 2 * group, k] = up, low


@inlined
def _update_and_select_i(
    work: Array,
    values: Array,
    rows: tuple[int, int],
    delta: float,
    group: int,
    span: tuple[int, int, int],
    level: float,
) -> tuple[float, float, int]:
    """Apply a step to the scores, and find the group's m, M and i. `level` is a guess at M.

    The span is (start, the first place not yet updated, stop): two groups can share a strip.
    """
    padded, stride = work.shape[1], values.shape[1]
    up, low = (_UP + 2 * group) * padded, (_LOW + 2 * group) * padded
    top, bottom, best = broadcast(-np.inf, work), broadcast(np.inf, work), broadcast(0, work)
    for k in range(span[0], span[2], lanes(work)):
        scores = load(work, k)
        if delta != 0 and k >= span[1]:
            change = load(values, rows[1] * stride + k) - load(values, rows[0] * stride + k)
            scores += change * delta
            store(work, k, scores)
        in_up = scores + load(work, up + k)
        best, top = keep_best(best, in_up - level, k), max(in_up, top)
        bottom = min(scores + load(work, low + k), bottom)
    m, M, i = largest(top), smallest(bottom), place_of_best(best)
    if m - (peek(work, i) + peek(work, up + i)) > _NEAR_TOP * (m - M) > 0:  # A poor guess.
        for k in range(span[0], span[2]):
            i = k if peek(work, k) + peek(work, up + k) == m else i
    return m, M, i


@inlined
def _select_j(
    work: Array, values: Array, i: int, row: int, group: int, start: int, stop: int, tau: float
) -> int:
    """The j in I_low whose step with i lowers the objective the most."""
    padded, best = work.shape[1], broadcast(0, work)
    low, score, own = (_LOW + 2 * group) * padded, peek(work, i), peek(work, padded + i)
    for k in range(start, stop, lanes(work)):
        slope = max(score - (load(work, k) + load(work, low + k)), 0)
        curvature = load(values, row * values.shape[1] + k) * -2 + (load(work, padded + k) + own)
        best = keep_best(best, slope * slope / max(curvature, tau), k)
    return int(place_of_best(best))


@inlined
def _row(values: Array, on_demand: OnDemand | None, k: int) -> int:
    """Where in `values` variable k's kernel row is, once it has been computed."""
    if on_demand is None:
        return k
    form, points, rows, panels, slots = on_demand
    if slots[k] < 0:
        slots[-1] += 1
        slots[k] = slots[-1]
        fill_row(form, points, rows[k], panels, values, slots[k])
    return int(slots[k])


@allocation_free
def smo_steps(
    values: Array,
    on_demand: OnDemand | None,
    lower: Floats,
    upper: Floats,
    split: int,
    beta: Floats,
    scores: Floats,
    pending: Floats,
    target: float,
    limit: int,
    work: Array,
) -> tuple[int, float]:
    """The main loop, with the arguments and results of `optimise`."""
    size, padded, strip = len(beta), work.shape[1], lanes(work)
    # Scores count only by their differences within a group, which an origin among them keeps sharp.
    first_origin = _origin(scores, beta, lower, upper, 0, split)
    origins, tau = (first_origin, _origin(scores, beta, lower, upper, split, size)), 1e-30
    for k in range(padded):
        work[_SCORE, k], work[_DIAGONAL, k] = 0, 1
        work[_UP, k] = work[_UP + 2, k] = -np.inf
        work[_LOW, k] = work[_LOW + 2, k] = np.inf
    if on_demand is not None:
        fill_diagonal(on_demand.compiled, on_demand.points, on_demand.panels, work, _DIAGONAL)
    for k in range(size):
        work[_SCORE, k] = scores[k] - origins[int(k >= split)]
        _mask(work, k, int(k >= split), beta, lower, upper)
        if on_demand is None:
            work[_DIAGONAL, k] = values[k, k]
        tau = max(tau, _TAU * abs(work[_DIAGONAL, k]))
    for k in range(len(pending)):
        if pending[k] != 0:
            row = _row(values, on_demand, k) * values.shape[1]
            for at in range(0, padded, strip):
                store(work, at, load(values, row + at) * -pending[k] + load(work, at))

    first_stop = split + -split % strip
    spans = (0, 0, first_stop), (split - split % strip, first_stop, padded)
    steps, delta, rows, levels = 0, 0.0, (0, 0), (0.0, 0.0)
    while True:
        violation, i, group = -np.inf, 0, 0
        for candidate in range(1 if split == size else 2):
            top, bottom, place = _update_and_select_i(
                work, values, rows, delta, candidate, spans[candidate], levels[candidate]
            )
            levels = (levels[0], bottom) if candidate else (bottom, levels[1])
            if top - bottom > violation:
                violation, i, group = top - bottom, place, candidate
        if violation <= target or steps >= limit:
            break
        row = _row(values, on_demand, i)
        j = _select_j(work, values, i, row, group, spans[group][0], spans[group][2], tau)
        if j >= size or not work[_SCORE, i] > work[_SCORE, j] + work[_LOW + 2 * group, j]:
            break  # The gains have underflowed.
        rows = row, _row(values, on_demand, j)
        curvature = max(work[_DIAGONAL, i] + work[_DIAGONAL, j] - 2.0 * values[rows[0], j], tau)
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        ramp = min(steps / _RELAXATION_STEPS, 1.0) if 2 * steps > size else 0.0
        relaxation = 1 + (_OVER_RELAXATION - 1) * ramp
        best = (work[_SCORE, i] - work[_SCORE, j]) / curvature
        delta = min(relaxation * best, min(room_i, room_j))
        beta[i] = _snapped(beta[i] + delta, upper[i], delta, split == size)
        beta[j] = _snapped(beta[j] - delta, lower[j], delta, split == size)
        _mask(work, i, group, beta, lower, upper)
        _mask(work, j, group, beta, lower, upper)
        steps += 1
    for k in range(size):
        scores[k] = work[_SCORE, k] + origins[int(k >= split)]
    return steps, max(violation, 0.0)


@inlined
def _snapped(value: float, bound: float, delta: float, one_group: bool) -> float:
    """A step that ends within rounding of its bound ends on it.

    Where balanced classes put every variable at a bound, the last inherits the rounding of all the
    rest. Left free by that, it would pin the intercept to one end of its optimal range.
    """
    slack = max(1e-14 * delta, (1e-11 if one_group else 1e-14) * abs(bound))
    return bound if abs(value - bound) <= slack else value


@inlined
def _origin(
    scores: Floats, beta: Floats, lower: Floats, upper: Floats, start: int, stop: int
) -> float:
    top = -np.inf
    for k in range(start, stop):
        if beta[k] < upper[k]:
            top = max(top, scores[k])
    return top if top > -np.inf else 0.0
