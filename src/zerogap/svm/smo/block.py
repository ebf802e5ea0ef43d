"""Sequential minimal optimisation of one block of variables, with second-order pair selection.

Each variable has a score, s = -(Kβ + p). Within a group, raising βᵢ and lowering βⱼ by the same
step lowers the objective while sᵢ > sⱼ. The largest such difference is the KKT violation.

The passes are free of branches: a variable that cannot move one way has an infinity added to it.

A problem whose whole kernel matrix is at hand, at rising values of C, in one compiled call.

Solved one by one, such problems spend their time in the interpreter, and so on one core.
"""

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.kernels.sources import KernelBlock, OnDemand
from zerogap.kernels.tiles import fill_diagonal, fill_row, scratch
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import (
    Strip,
    broadcast,
    lane_numbers,
    lanes,
    largest,
    load,
    smallest,
    store,
    where_greater,
)
from zerogap.svm.dual_qp import DualProblem, group_extremes

# Rows of the work array. Each group has its own RISE and FALL masks, two rows apart.
_SCORE, _DIAGONAL, _RISE, _FALL = range(4)
# Stands in for the curvature along a pair of equal rows, as a share of the kernel's size.
_FLAT = 1e-12
_NO_CHANGE = np.empty(0)


def step_cost(size: int) -> float:
    """Of one step on a block of this size, in the units of a source's `entry_cost`."""
    return 30.0 * (size + 200)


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
    padded = block.values.shape[1]
    work = scratch("smo", 6 * padded, block.values.dtype).reshape(6, padded)
    lower, upper, split = problem.lower, problem.upper, problem.split
    return optimise_block(
        block.values,
        block.on_demand,
        lower,
        upper,
        split,
        beta,
        scores,
        pending,
        target,
        limit,
        work,
    )


@inlined
def _mask(work: Array, k: int, group: int, beta: Floats, lower: Floats, upper: Floats) -> None:
    work[_RISE + 2 * group, k] = 0.0 if beta[k] < upper[k] else -np.inf
    work[_FALL + 2 * group, k] = 0.0 if beta[k] > lower[k] else np.inf


@inlined
def _position_of(best: Strip, places: Strip, value: float) -> int:
    return int(largest(where_greater(broadcast(value, best), best, -1, places)))


@inlined
def _shift_and_scan(
    work: Array,
    values: Array,
    rows: tuple[int, int],
    amount: float,
    group: int,
    span: tuple[int, int, int],
) -> tuple[float, float, int]:
    """Apply a step to the scores, and find the group's top (with its place) and bottom.

    The span is (start, the first place not yet shifted, stop): two groups can share a strip.
    """
    padded = work.shape[1]
    rise, fall = (_RISE + 2 * group) * padded, (_FALL + 2 * group) * padded
    top, bottom, places = broadcast(-np.inf, work), broadcast(np.inf, work), broadcast(0, work)
    here = lane_numbers(work) + span[0]
    for k in range(span[0], span[2], lanes(work)):
        scores = load(work, k)
        if amount != 0 and k >= span[1]:
            change = load(values, rows[1] * padded + k) - load(values, rows[0] * padded + k)
            scores += change * amount
            store(work, k, scores)
        rising = scores + load(work, rise + k)
        places = where_greater(rising, top, here, places)
        top = max(rising, top)
        bottom = min(scores + load(work, fall + k), bottom)
        here += lanes(work)
    highest = largest(top)
    return highest, smallest(bottom), _position_of(top, places, highest)


@inlined
def _best_partner(
    work: Array, values: Array, i: int, row: int, group: int, start: int, stop: int, flat: float
) -> int:
    """The variable whose fall, with the rise of variable i, gains the most."""
    padded = work.shape[1]
    fall, score, own = (_FALL + 2 * group) * padded, work[_SCORE, i], work[_DIAGONAL, i]
    best, places, here = broadcast(-1, work), broadcast(0, work), lane_numbers(work) + start
    for k in range(start, stop, lanes(work)):
        slope = max(score - (load(work, k) + load(work, fall + k)), 0)
        curvature = load(values, row * padded + k) * -2 + (load(work, padded + k) + own)
        gain = slope * slope / max(curvature, flat)
        places = where_greater(gain, best, here, places)
        best = max(gain, best)
        here += lanes(work)
    return _position_of(best, places, largest(best))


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
def optimise_block(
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
    size, padded, strip = len(beta), work.shape[1], lanes(work)
    # Scores count only by their differences within a group, which an origin among them keeps sharp.
    origins, flat = (
        (
            _origin(scores, beta, lower, upper, 0, split),
            _origin(scores, beta, lower, upper, split, size),
        ),
        1e-30,
    )
    for k in range(padded):
        work[_SCORE, k], work[_DIAGONAL, k] = 0, 1
        work[_RISE, k] = work[_RISE + 2, k] = -np.inf
        work[_FALL, k] = work[_FALL + 2, k] = np.inf
    if on_demand is not None:
        fill_diagonal(on_demand.compiled, on_demand.points, on_demand.panels, work, _DIAGONAL)
    for k in range(size):
        work[_SCORE, k] = scores[k] - origins[int(k >= split)]
        _mask(work, k, int(k >= split), beta, lower, upper)
        if on_demand is None:
            work[_DIAGONAL, k] = values[k, k]
        flat = max(flat, _FLAT * abs(work[_DIAGONAL, k]))
    for k in range(len(pending)):
        if pending[k] != 0:
            row = _row(values, on_demand, k) * padded
            for at in range(0, padded, strip):
                store(work, at, load(values, row + at) * -pending[k] + load(work, at))

    first_stop = split + -split % strip
    spans = (0, 0, first_stop), (split - split % strip, first_stop, padded)
    steps, amount, rows = 0, 0.0, (0, 0)
    while True:
        violation, i, group = -np.inf, 0, 0
        for candidate in range(1 if split == size else 2):
            top, bottom, place = _shift_and_scan(
                work, values, rows, amount, candidate, spans[candidate]
            )
            if top - bottom > violation:
                violation, i, group = top - bottom, place, candidate
        if violation <= target or steps >= limit:
            break
        row = _row(values, on_demand, i)
        j = _best_partner(work, values, i, row, group, spans[group][0], spans[group][2], flat)
        if j >= size or not work[_SCORE, i] > work[_SCORE, j] + work[_FALL + 2 * group, j]:
            break  # The gains have underflowed.
        rows = row, _row(values, on_demand, j)
        curvature = max(work[_DIAGONAL, i] + work[_DIAGONAL, j] - 2.0 * values[rows[0], j], flat)
        headroom, legroom = upper[i] - beta[i], beta[j] - lower[j]
        amount = min((work[_SCORE, i] - work[_SCORE, j]) / curvature, min(headroom, legroom))
        beta[i] = _landed(beta[i] + amount, upper[i], amount, split == size)
        beta[j] = _landed(beta[j] - amount, lower[j], amount, split == size)
        _mask(work, i, group, beta, lower, upper)
        _mask(work, j, group, beta, lower, upper)
        steps += 1
    for k in range(size):
        scores[k] = work[_SCORE, k] + origins[int(k >= split)]
    return steps, max(violation, 0.0)


@inlined
def _landed(value: float, bound: float, amount: float, one_group: bool) -> float:
    """A step that ends within rounding of its bound ends on it.

    Where balanced classes put every variable at a bound, the last inherits the rounding of all the
    rest. Left free by that, it would pin the intercept to one end of its optimal range.
    """
    slack = max(1e-14 * amount, (1e-11 if one_group else 1e-14) * abs(bound))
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


# With more than this share of its support at a bound, a solution grows with C. Otherwise it stays.
SCALING_SHARE = 0.5
_MOST_EFFORT = 6e8  # On one C, in the units of `step_cost`. Shrinking would do better beyond it.


def walk(
    values: Array, rounding: float, unit: DualProblem, Cs: Floats, tol: float
) -> tuple[Floats, Floats]:
    """β and the intercept at as many of `Cs` as plain SMO, in the values' precision, can solve.

    `unit` is the problem at C = 1, and each value may carry `rounding` units of error.
    """
    size, padded = values.shape
    betas, intercepts = np.empty((len(Cs), size)), np.empty(len(Cs))
    work = scratch("smo", 6 * padded, values.dtype).reshape(6, padded)
    # Each score is off by a random walk of these errors, in steps as long as the coefficients.
    longest = tol / (2 * rounding * float(np.finfo(values.dtype).eps))
    limits = int(_MOST_EFFORT / step_cost(size)), longest
    solved = _walk(values, unit, Cs, tol, *limits, betas, intercepts, np.zeros((5, size)), work)
    return betas[:solved], intercepts[:solved]


@inlined
def _is_held(problem: DualProblem, k: int) -> bool:
    beta = problem.start[k]
    return bool(beta != 0 and (beta == problem.lower[k] or beta == problem.upper[k]))


@inlined
def _move_to(problem: DualProblem, unit: DualProblem, C: float, growth: float) -> None:
    beta, lower, upper = problem.start, problem.lower, problem.upper
    for k in range(len(beta)):
        stays_held = growth > 1 and _is_held(problem, k)  # Exactly, whatever the rounding.
        lower[k], upper[k] = C * unit.lower[k], C * unit.upper[k]
        beta[k] = (
            lower[k] + upper[k] if stays_held else min(max(growth * beta[k], lower[k]), upper[k])
        )


@inlined
def _rescore(values: Array, problem: DualProblem, scores: Floats) -> None:
    for k in range(len(scores)):
        scores[k] = -problem.linear[k]
    for row, beta in enumerate(problem.start):
        if beta != 0:
            for k in range(len(scores)):
                scores[k] -= beta * values[row, k]


@allocation_free
def _walk(
    values: Array,
    unit: DualProblem,
    Cs: Floats,
    tol: float,
    most_steps: int,
    longest: float,
    betas: Floats,
    intercepts: Floats,
    state: Floats,
    work: Array,
) -> int:
    lower, upper, beta, gradient, scores = state[0], state[1], state[2], state[3], state[4]
    problem, growth = DualProblem(unit.rows, unit.linear, lower, upper, unit.split, beta), 0.0
    for at, C in enumerate(Cs):
        _move_to(problem, unit, C, growth)
        if growth != 1:  # Scaling the scores would scale their rounding errors too.
            _rescore(values, problem, scores)
        _, violation = optimise_block(
            values, None, lower, upper, unit.split, beta, scores, beta[:0], tol, most_steps, work
        )
        held, support, squares = 0, 0, 0.0
        for k in range(len(beta)):
            betas[at, k], gradient[k] = beta[k], -scores[k]
            held, support = held + _is_held(problem, k), support + (beta[k] != 0)
            squares += beta[k] * beta[k]
        if not (violation <= tol and squares <= longest * longest):
            return at
        intercepts[at] = group_extremes(problem, beta, gradient, 0, len(beta))[2]
        growth = Cs[min(at + 1, len(Cs) - 1)] / C if held > SCALING_SHARE * support else 1.0
    return len(Cs)
