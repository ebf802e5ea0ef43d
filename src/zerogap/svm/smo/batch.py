"""Many sub-problems of SVC, NuSVC or SVR in one compiled call, each through several stages.

One by one, problems of up to some thousand rows would spend their time in the interpreter, and so
on one core. Here each thread takes the next sub-problem and keeps it through all its stages: rising
values of C, each started from the last (DeCoste and Wagstaff, 2000, "Alpha seeding for support
vector machines"), or one C and then the folds of a cross-validation.

A round selects a working set, computes the kernel rows that it lacks, improves it by SMO and
updates the products Kβ from those rows, which are kept. A thread's whole state lies in its `Room`,
so it can pause between any two rounds. `dual_qp` defines scores, m and M.
"""

import math
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels.microkernels import CompiledKernel, outer
from zerogap.kernels.packing import Points
from zerogap.kernels.panels import Workspace, pack_all
from zerogap.kernels.sources import add_combination
from zerogap.kernels.tiles import Terms, sweep
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import (
    broadcast,
    fetch_and_increment,
    lanes,
    largest,
    load,
    peek,
    smallest,
    store,
    total,
    where_greater,
)
from zerogap.svm.dual_qp import (
    Assessment,
    DualProblem,
    assessment_fields,
    restore_sum,
    score_extremes,
)
from zerogap.svm.smo.block import WORK_ROWS, smo_steps

DONE, PAUSED, NEEDS_DENSE_QP = range(3)
# What is redone in float64 after a first stage in float32: nothing, the rows that may set the
# violation, or all the rows that the certificate's figures depend on.
NO_PROOF, PROOF_OF_VIOLATION, FULL_PROOF = range(3)
NO_FOLD = -2
# With more than this share of its support at a bound, a solution grows with C. Otherwise it stays.
SCALING_SHARE = 0.5
_VIOLATION, _INTERCEPT = map(Assessment._fields.index, ("violation", "intercept"))
_DEVIATIONS = 3  # Errors add up like a random walk.
_CLEARANCE = 30  # Times its rounding error: a row so far outside the margin is surely outside.
_NEAR_ROUNDING = 30  # Times the rounding error: a violation that the precision may no longer lower.
_MOST_ROUNDS = 300  # In one stage.

# A problem is solved whole, with no selection, if a good share of its rows must be support vectors:
# up to so many rows, and up to so many more than three times its rarer side.
_LARGEST_WHOLE, _ALWAYS_WHOLE = 224, 32
# A working set brings in new rows in proportion to those that are kept, between these limits.
_LEAST_NEW, _NEW_SHARE, _MOST_NEW = 16, 0.3, 256
# It has room for this many variables, and so many for each that is free.
_LEAST_SIZE, _SIZE_PER_FREE = 512, 1.25
_REACH = 0.1  # Of the violation: a variable so near to violating joins it.
# SMO leaves it once the violation has fallen by this factor; by the second if it holds them all.
_REDUCTION, _FULL_REDUCTION = 0.2, 0.02
_STEPS_PER_VARIABLE, _SPARE_STEPS = 10, 200

# Effort is counted in multiplications, as in `entry_cost`.
_EFFORT_PER_PAUSE = 5e9  # About 0.1 s.
_VARIABLE_COST, _STEP_OVERHEAD = 30.0, 200  # Of an SMO step: for each variable, and in variables.
_DENSE_COST, _DENSE_OVERHEAD = 15.0, 5e7  # Of a dense solve: for each cubed variable, and besides.

PROGRESS = np.dtype(
    [
        *((name, np.intp) for name in ("number", "stage", "n_rows", "size", "stored", "chosen")),
        *((name, np.intp) for name in ("split", "rounds", "steps", "is_dense", "is_abandoned")),
        *((name, np.float64) for name in ("effort", "squared_norm", "squared_changes")),
    ]
)


class Problems(NamedTuple):
    """Each has two sides, which are spans of `rows`: β is positive on one, negative on the other.

    They are a pair's two classes. In a regression both are all the rows.
    """

    rows: Indices  # Of the training data, by class.
    costs: Floats
    linear: Floats  # p, for each side and row.
    sides: Indices  # For each problem and side: its start, its stop and its line of `dual_coef`.
    folds: Array  # Of each row, if any stage holds one out.
    # For ν-SVC, or else empty: by problem, the sum of |β| on each side, which is then a group.
    totals: Floats
    margin_tolerance: float  # The violation that it allows, once its margin is scaled to 1.


class Stages(NamedTuple):
    Cs: Floats
    tolerances: Floats
    held_out: Indices  # A fold, or NO_FOLD. Stages with one start from the first's solution.


class Solutions(NamedTuple):
    """Rows are in the order of `Problems.rows`, and lines are those of LIBSVM's `dual_coef`."""

    dual_coefs: Floats  # By stage that holds nothing out, line and row. The first holds the start.
    decisions: Floats  # By line and row, from the stage that held the row out.
    fields: Floats  # Of an `Assessment`, by stage and problem.
    steps: Indices  # By problem.
    reached: Indices  # How many stages each problem has finished.


class Values(NamedTuple):
    """Where kernel values of one precision come from."""

    kernel: CompiledKernel
    points: Points
    space: Workspace
    rounding: Floats  # For each training row, the error that a kernel value may carry.
    typical_rounding: float
    entry_cost: float
    distances: Array  # If it has rows: squared distances, which spare the products.
    places: Indices  # Of the training rows, in `distances`.


class Room(NamedTuple):
    """One thread's memory. Its arrays are long enough for any of the problems."""

    # By variable.
    linear: Floats
    lower: Floats
    upper: Floats
    beta: Floats
    gradient: Floats
    up_scores: Floats  # -∞ outside I_up.
    low_scores: Floats  # +∞ outside I_low.
    # By row.
    coefficients: Floats  # Those that `products` reflect.
    products: Floats
    # By variable of the working set, or as scratch.
    own_lower: Floats
    own_upper: Floats
    own_beta: Floats
    own_scores: Floats
    # Whole numbers.
    row_of: Indices  # By variable.
    members: Indices  # By row, in the training data.
    slots: Indices  # By row: where its kernel values are in `kept`, or -1.
    chosen: Indices  # The working set.
    listed: Indices
    columns: Indices
    queues: Indices  # Four of them.
    kept: Array  # Kernel rows.
    block: Array  # The working set's kernel matrix.
    work: Array
    ticket: Indices
    progress: Array  # One record of PROGRESS.


@inlined
def _padded(count: int, like: Array) -> int:
    return int(count + -count % lanes(like))


@inlined
def _take_up(problems: Problems, number: int, room: Room) -> None:
    """Begin a problem, with β = 0."""
    now, size, sides = room.progress[0], 0, problems.sides[number]
    n_first = sides[0, 1] - sides[0, 0]
    shares_rows = sides[0, 0] == sides[1, 0]
    for side in range(2):
        for position in range(sides[side, 0], sides[side, 1]):
            row = size - n_first if side and shares_rows else size
            room.row_of[size], room.linear[size] = row, problems.linear[side, position]
            room.members[row], room.slots[row] = problems.rows[position], -1
            room.coefficients[row] = room.products[row] = 0
            size += 1
    now.number, now.size, now.n_rows = number, size, n_first if shares_rows else size
    for v in range(size, _padded(size, room.beta)):  # The last strip's spare lanes cannot move.
        room.lower[v] = room.upper[v] = room.beta[v] = 0
    now.stored = now.is_dense = now.is_abandoned = 0
    now.squared_norm = now.squared_changes = 0.0


@inlined
def _begin_stage(problems: Problems, stages: Stages, solutions: Solutions, room: Room) -> None:
    """Set the bounds, and a feasible β near the solution that this stage starts from."""
    now = room.progress[0]
    sides, fold = problems.sides[now.number], stages.held_out[now.stage]
    origin = max(now.stage - 1, 0) if fold == NO_FOLD else 0
    n_first, C, earlier_C = sides[0, 1] - sides[0, 0], stages.Cs[now.stage], stages.Cs[origin]
    bounded = support = 0
    for side in range(2):
        sign, span = 1.0 - 2 * side, slice(sides[side, 0], sides[side, 1])
        earlier, costs = solutions.dual_coefs[origin, sides[side, 2], span], problems.costs[span]
        for k in range(len(costs)):
            bounded += sign * earlier[k] == earlier_C * costs[k]
            support += sign * earlier[k] > 0
    growth = C / earlier_C if bounded > SCALING_SHARE * support else 1.0
    for side in range(2):
        sign, first = 1.0 - 2 * side, side * n_first
        span = slice(sides[side, 0], sides[side, 1])
        earlier, costs = solutions.dual_coefs[origin, sides[side, 2], span], problems.costs[span]
        lower, upper, beta = room.lower[first:], room.upper[first:], room.beta[first:]
        for k in range(len(costs)):
            is_held_out = fold != NO_FOLD and peek(problems.folds, span.start + k) == fold
            bound, value = 0.0 if is_held_out else C * costs[k], max(sign * earlier[k], 0.0)
            stays_bounded = (growth > 1) & (value == earlier_C * costs[k])  # Whatever the rounding.
            beta[k] = sign * (bound if stays_bounded else min(growth * value, bound))
            lower[k], upper[k] = -bound * side, bound * (1 - side)
    _choose_all(room)
    now.rounds, now.steps, now.effort = 0, 0, 0.0
    if support or len(problems.totals):
        _balance(problems, room)


@inlined
def _choose_all(room: Room) -> None:
    now = room.progress[0]
    for v in range(now.size):
        room.chosen[v] = v
    now.chosen = now.size


@inlined
def _dual(problems: Problems, room: Room) -> DualProblem:
    """The problem in hand, with the present β for its start."""
    now = room.progress[0]
    size, first = now.size, problems.sides[now.number, 0]
    split = first[1] - first[0] if len(problems.totals) else size
    lower, upper, beta = room.lower[:size], room.upper[:size], room.beta[:size]
    return DualProblem(room.row_of[:size], room.linear[:size], lower, upper, split, beta)


@allocation_free
def _balance(problems: Problems, room: Room) -> None:
    """Give β the sums that it must have."""
    _, _, lower, upper, split, beta = _dual(problems, room)
    start = room.own_beta[: len(beta)]
    for v in range(len(beta)):
        start[v] = 0
    if split < len(beta):
        start[0] = problems.totals[room.progress[0].number]
        start[split] = -start[0]
    for group in slice(0, split), slice(split, len(beta)):
        for _ in range(2):
            if not restore_sum(beta[group], start[group], lower[group], upper[group]):
                break


@inlined
def _list_changes(room: Room) -> int:
    """List the working set's rows whose coefficients have changed, and by how much."""
    now, beta = room.progress[0], room.beta
    n_rows, count, growth, changes = np.uintp(now.n_rows), np.uintp(0), 0.0, 0.0
    has_two = now.size > now.n_rows
    for k in range(now.chosen):
        row = np.uintp(peek(room.row_of, room.chosen[k]))
        value, earlier = beta[row], room.coefficients[row]
        if has_two:  # They cancel where they can.
            value += beta[n_rows + row]
            beta[row], beta[n_rows + row] = max(value, 0.0), min(value, 0.0)
        change = value - earlier
        room.listed[count], room.own_beta[count] = row, change
        room.coefficients[row], count = value, count + np.uintp(change != 0)
        growth, changes = growth + change * (value + earlier), changes + change * change
    now.squared_norm, now.squared_changes = now.squared_norm + growth, now.squared_changes + changes
    return np.intp(count)  # type: ignore[return-value]


@allocation_free
def _keep_rows(values: Values, room: Room, count: int, kept: Array, no_terms: Terms) -> None:
    """Compute the kernel rows that the first `count` of `listed` lack, and list their slots."""
    now, missing = room.progress[0], 0
    for k in range(count):
        row = room.listed[k]
        if room.slots[row] < 0:
            room.slots[row], room.columns[missing] = now.stored + missing, room.members[row]
            missing += 1
        room.listed[k] = room.slots[row]
    if missing == 0:
        return
    out, members = kept[now.stored : now.stored + missing], room.members[: now.n_rows]
    now.stored += missing
    if len(values.distances) == 0:
        points, nothing = values.points, room.own_beta[:0]
        room.ticket[0] = 0
        sources, no_sums = room.columns[:missing], nothing.reshape(0, 0)
        sweep(
            values.kernel, points, sources, points, members,
            no_terms, no_sums, out, values.space, nothing, room.ticket,
        )  # fmt: skip
        return
    places, padded = room.queues[0], out.shape[1]
    for column in range(padded):
        places[column] = values.places[members[min(column, len(members) - 1)]]
    for k in range(missing):
        start = values.places[room.columns[k]] * values.distances.shape[1]
        for column in range(padded):
            out[k, column] = peek(values.distances, start + peek(places, column))
        for at in range(k * padded, (k + 1) * padded, lanes(out)):
            t = load(out, at)
            store(out, at, outer(values.kernel, t, t, t))


@inlined
def _scan(room: Room) -> tuple[float, float, float]:
    """Fill in the scores. Returns the KKT violation, the multiplier and how many are free."""
    zero = broadcast(0, room.beta)
    top, bottom, free, summed = zero - np.inf, zero + np.inf, zero, zero
    for at in range(0, room.progress[0].size, lanes(room.beta)):
        beta, scores = load(room.beta, at), zero - load(room.gradient, at)
        up = where_greater(load(room.upper, at), beta, scores, -np.inf)
        low = where_greater(beta, load(room.lower, at), scores, np.inf)
        store(room.up_scores, at, up)
        store(room.low_scores, at, low)
        top, bottom = max(up, top), min(low, bottom)
        free += where_greater(low, up, 0, 1)
        summed += where_greater(low, up, 0, up)
    m, M, n_free = largest(top), smallest(bottom), total(free)
    return m - M, total(summed) / n_free if n_free else (m + M) / 2, n_free


@inlined
def _level_groups(problem: DualProblem, gradient: Floats) -> tuple[float, float]:
    """Take each of two groups' multipliers from its scores. Returns the KKT violation, and ρ."""
    violation = rho = 0.0
    for start, stop in (0, problem.split), (problem.split, len(problem.start)):
        m, M, multiplier = score_extremes(problem, problem.start, gradient, start, stop)
        violation, rho = max(violation, m - M), multiplier / 2 - rho
        for v in range(start, stop):
            gradient[v] += multiplier
    return violation, rho


@inlined
def _sort_by_group(room: Room, split: int) -> int:
    """Put the working set's variables of the first group first, and count them."""
    chosen, count = room.chosen, 0
    for k in range(room.progress[0].chosen):
        if chosen[k] < split:
            chosen[k], chosen[count] = chosen[count], chosen[k]
            count += 1
    return count


@inlined
def _pick(room: Room, queue: Indices, merits: Floats, wanted: int, count: int) -> int:
    """Cut the queue into so many buckets, and add the best of each to the `count` chosen."""
    if len(queue) <= wanted:
        for k in range(len(queue)):
            room.chosen[np.uintp(count + k)] = queue[k]
        return count + len(queue)
    start, length = 0, len(queue) / wanted
    for bucket in range(wanted):
        stop = len(queue) if bucket == wanted - 1 else int((bucket + 1) * length)
        best, most = start, -np.inf
        for k in range(start, stop):
            merit = peek(merits, peek(queue, k))
            best, most = k if merit > most else best, max(merit, most)
        room.chosen[count + bucket], start = queue[best], stop
    return count + wanted


@inlined
def _select(room: Room, multiplier: float, reach: float, new: int, most: int) -> bool:
    """Choose the variables with kept rows that violate, or come within `reach` of that, and up to
    `new` other violators, spread over the rows. Returns whether that leaves no violator out."""
    now, merits, sides, listed = room.progress[0], room.up_scores, room.low_scores, room.listed
    for at in range(0, now.size, lanes(merits)):
        up, low = load(room.up_scores, at) - multiplier, multiplier - load(room.low_scores, at)
        store(merits, at, max(up, low))
        store(sides, at, up - low)
    n_near = np.uintp(0)
    for v in range(now.size):  # Without branches, which the processor could not predict.
        listed[n_near] = v
        n_near += np.uintp(merits[v] > -reach)
    queues, kept_up, kept_low, new_up, new_low = room.queues, 0, 0, 0, 0
    for k in range(np.intp(n_near)):
        v = listed[k]
        is_kept, is_up = peek(room.slots, peek(room.row_of, v)) >= 0, peek(sides, v) > 0
        is_new = (not is_kept) & (peek(merits, v) > 0)
        queues[0, np.uintp(new_up)] = queues[1, np.uintp(new_low)] = v
        queues[2, np.uintp(kept_up)] = queues[3, np.uintp(kept_low)] = v
        new_up, new_low = new_up + (is_new & is_up), new_low + (is_new & (not is_up))
        kept_up, kept_low = kept_up + (is_kept & is_up), kept_low + (is_kept & (not is_up))
    lengths, count = (new_up, new_low, kept_up, kept_low), 0
    for which in range(4):
        if which % 2 == 0:
            wanted = most - count if which else min(new, most)
            share = max(wanted // 2, wanted - lengths[which + 1])
        else:
            share = wanted - min(lengths[which - 1], share)
        if share > 0:
            count = _pick(room, queues[which, : lengths[which]], merits, share, count)
    now.chosen = count
    return count == new_up + new_low + kept_up + kept_low


@inlined
def _gather(room: Room, kept: Array, block: Array) -> None:
    """The working set's kernel matrix, given its slots in `listed`, four rows at a time."""
    count, padded = block.shape
    for k in range(padded):
        room.columns[k] = room.row_of[room.chosen[min(k, count - 1)]]
    for first in range(0, count, 4):
        a, b = np.uintp(first), np.uintp(min(first + 1, count - 1))
        c, d = np.uintp(min(first + 2, count - 1)), np.uintp(min(first + 3, count - 1))
        from_a, from_b = kept[room.listed[a]], kept[room.listed[b]]
        from_c, from_d = kept[room.listed[c]], kept[room.listed[d]]
        for j in range(padded):
            column = room.columns[j]
            block[a, j], block[b, j] = peek(from_a, column), peek(from_b, column)
            block[c, j], block[d, j] = peek(from_c, column), peek(from_d, column)


@inlined
def _mark_doubtful(
    values: Values, room: Room, multiplier: float, walk: float, in_full: bool
) -> None:
    """Mark, in `chosen`, the rows that could set the violation, were their products off by their
    errors. With `in_full`, mark every row that is not surely outside the margin."""
    now, doubtful, errors = room.progress[0], room.chosen, room.own_scores
    for row in range(now.n_rows):
        doubtful[row] = in_full and room.coefficients[row] != 0
    surely_m, surely_M = -np.inf, np.inf
    for v in range(now.size):
        errors[v] = walk * values.rounding[room.members[room.row_of[v]]]
        surely_m = max(surely_m, room.up_scores[v] - errors[v])
        surely_M = min(surely_M, room.low_scores[v] + errors[v])
    for v in range(now.size):
        excess = (-room.gradient[v] - multiplier) * (1 if room.upper[v] > 0 else -1)
        doubtful[room.row_of[v]] |= (
            (in_full & (excess > -_CLEARANCE * errors[v]))
            | (room.up_scores[v] + errors[v] >= surely_m)
            | (room.low_scores[v] - errors[v] <= surely_M)
        )


@allocation_free
def _recompute(rough: Values, exact: Values, room: Room, walk: float, no_terms: Terms) -> bool:
    """Redo the marked rows' products in float64. False if their errors were underestimated."""
    now, doubtful, n_sources, n_targets = room.progress[0], room.chosen, 0, 0
    for row in range(now.n_rows):
        room.columns[n_sources] = room.listed[n_targets] = room.members[row]
        room.own_beta[n_sources], room.own_scores[n_targets] = room.coefficients[row], 0.0
        n_sources, n_targets = n_sources + (room.coefficients[row] != 0), n_targets + doubtful[row]
    room.ticket[0] = 0
    sweep(
        exact.kernel, exact.points, room.columns[:n_sources], exact.points, room.listed[:n_targets],
        Terms(room.own_beta, no_terms.starts, no_terms.sums),
        room.own_scores[:n_targets].reshape(n_targets, 1), room.own_beta[:0].reshape(0, 0),
        exact.space, room.own_lower, room.ticket,
    )  # fmt: skip
    holds, at = True, 0
    for row in range(now.n_rows):
        if doubtful[row]:
            error = walk * rough.rounding[room.members[row]]
            holds &= abs(room.own_scores[at] - room.products[row]) <= 3 * error
            room.products[row], at = room.own_scores[at], at + 1
    return holds


@inlined
def _update_gradient(room: Room) -> None:
    now = room.progress[0]
    for first in range(0, now.size, now.n_rows):
        gradient, linear = room.gradient[first:], room.linear[first:]
        for row in range(now.n_rows):
            gradient[row] = room.products[row] + linear[row]


@inlined
def _record(problems: Problems, stages: Stages, solutions: Solutions, room: Room) -> None:
    """Write down the stage's coefficients, or the decisions on the rows that it held out."""
    now, n_rows = room.progress[0], room.progress[0].n_rows
    sides, fold = problems.sides[now.number], stages.held_out[now.stage]
    intercept, row = solutions.fields[now.stage, now.number, _INTERCEPT], 0
    for side in range(1 if now.size > n_rows else 2):
        line, span = sides[side, 2], slice(sides[side, 0], sides[side, 1])
        if fold == NO_FOLD:
            out, beta = solutions.dual_coefs[now.stage, line, span], room.beta[row:]
            for k in range(len(out)):
                out[k] = beta[k] + (beta[n_rows + k] if now.size > n_rows else 0.0)
        else:
            out, folds = solutions.decisions[line, span], problems.folds[span]
            for k in range(len(out)):
                if folds[k] == fold or folds[k] < 0:  # Some rows are never held out.
                    out[k] = room.products[row + k] + intercept
        row += len(out)


@inlined
def _assess(problem: DualProblem, gradient: Floats, fields: Floats, in_full: bool) -> None:
    """Write down all of an assessment, or else its intercept."""
    if in_full:
        found = assessment_fields(problem, problem.start, gradient, np.nan, np.nan)
        for k in range(len(found)):
            fields[k] = found[k]
    else:
        fields[_INTERCEPT] = score_extremes(problem, problem.start, gradient, 0, len(gradient))[2]


@inlined
def _choose(room: Room, rarer: int, multiplier: float, violation: float, n_free: float) -> float:
    """Select a working set. Returns the violation at which SMO should leave it."""
    new = max(min(_LEAST_NEW, 8 + 2 * rarer), int(_NEW_SHARE * room.progress[0].stored))
    most = min(int(_LEAST_SIZE + _SIZE_PER_FREE * n_free), len(room.work) // WORK_ROWS)
    is_complete = _select(room, multiplier, _REACH * violation, min(new, _MOST_NEW), most)
    return violation * (_FULL_REDUCTION if is_complete else _REDUCTION)


@inlined
def _optimise(room: Room, block: Array, split: int, target: float) -> int:
    """Improve the working set by SMO, and return the steps."""
    count, padded = block.shape
    steps, _ = smo_steps(
        block, None, room.own_lower[:count], room.own_upper[:count], split,
        room.own_beta[:count], room.own_scores[:count], room.own_beta[:0],
        target, _STEPS_PER_VARIABLE * count + _SPARE_STEPS,
        room.work[: WORK_ROWS * padded].reshape(WORK_ROWS, padded),
    )  # fmt: skip
    for k in range(count):
        room.beta[room.chosen[k]] = room.own_beta[k]
    return steps


@allocation_free
def advance(
    problems: Problems,
    stages: Stages,
    solutions: Solutions,
    values: Values,
    exact: Values,
    proof: int,
    numbers: Indices,
    tickets: Indices,
    room: Room,
    no_terms: Terms,
) -> int:
    """Work on the problems of `numbers`, which threads that share `tickets` share.

    A problem is left where rounding or the lack of progress forbids going on, and `reached` tells
    at which stage. NEEDS_DENSE_QP asks the caller to solve the working set, or to abandon it.
    """
    now, effort = room.progress[0], 0.0
    is_rough, has_groups = room.kept.itemsize < room.beta.itemsize, len(problems.totals) > 0
    while effort < _EFFORT_PER_PAUSE:
        is_new = now.number < 0
        if is_new:
            ticket = fetch_and_increment(tickets)
            if ticket >= len(numbers):
                return DONE
            _take_up(problems, numbers[ticket], room)
            now.stage, now.rounds = solutions.reached[now.number], -1
            if values.space.is_packed:
                members = room.members[: now.n_rows]
                pack_all(values.points, members, values.space.starts, values.space.panel)
        if now.rounds < 0:
            _begin_stage(problems, stages, solutions, room)
        n_rows, stored, sides = now.n_rows, now.stored, problems.sides[now.number]
        rarer = min(sides[0, 1] - sides[0, 0], sides[1, 1] - sides[1, 0])
        is_whole = now.size == n_rows <= min(_LARGEST_WHOLE, _ALWAYS_WHOLE + 3 * rarer)
        padded = _padded(n_rows, room.kept)
        kept = room.kept[: n_rows * padded].reshape(n_rows, padded)
        if is_whole and is_new:
            for row in range(n_rows):
                room.listed[row] = row
            _keep_rows(values, room, n_rows, kept, no_terms)

        moved = _list_changes(room)
        if moved:
            _keep_rows(values, room, moved, kept, no_terms)
            add_combination(kept, room.listed[:moved], room.own_beta, 0, padded, room.products)
        _update_gradient(room)
        problem, gradient, tol = _dual(problems, room), room.gradient, stages.tolerances[now.stage]
        if has_groups:
            violation, rho = _level_groups(problem, gradient)
            tol, multiplier = min(tol, problems.margin_tolerance * rho), 0.0
            n_free = _scan(room)[2]
        else:
            violation, multiplier, n_free = _scan(room)
        walk = _DEVIATIONS * math.sqrt(max(now.squared_norm, now.squared_changes))
        must_prove, error = proof != NO_PROOF and now.stage == 0, walk * values.typical_rounding
        goal = 0.99 * tol - (2 * error if must_prove else 0.0)

        is_solved = error < goal and violation <= goal
        is_lost = not (error < goal or violation > _NEAR_ROUNDING * error)
        if is_solved or is_lost or now.is_abandoned or now.rounds >= _MOST_ROUNDS:
            fields = solutions.fields[now.stage, now.number]
            if must_prove:
                solutions.steps[now.number] += now.steps
                if is_solved and is_rough:
                    _mark_doubtful(values, room, multiplier, walk, proof == FULL_PROOF)
                    is_solved = _recompute(values, exact, room, walk, no_terms)
                _balance(problems, room)
                _update_gradient(room)
            _assess(problem, gradient[: now.size], fields, must_prove)
            _record(problems, stages, solutions, room)
            if is_solved and (not must_prove or fields[_VIOLATION] <= tol):
                now.stage = solutions.reached[now.number] = now.stage + 1
            else:
                now.stage = len(stages.Cs)
            now.number, now.rounds = now.number if now.stage < len(stages.Cs) else -1, -1
            effort += (now.stored + 100) * n_rows * values.entry_cost
            continue

        block, split, target = kept, problem.split, max(0.9 * goal, error)
        if now.rounds > 0 or not is_whole:
            target = max(target, _choose(room, rarer, multiplier, violation, n_free))
            split = _sort_by_group(room, split) if has_groups else 0
            for k in range(now.chosen):
                room.listed[k] = room.row_of[room.chosen[k]]
            _keep_rows(values, room, now.chosen, kept, no_terms)
            width = _padded(now.chosen, room.block)
            block = room.block[: now.chosen * width].reshape(now.chosen, width)
            _gather(room, kept, block)
        for k in range(now.chosen):
            v = room.chosen[k]
            room.own_lower[k], room.own_upper[k] = room.lower[v], room.upper[v]
            room.own_beta[k], room.own_scores[k] = room.beta[v], -gradient[v]
        now.rounds, now.split = now.rounds + 1, split or now.chosen

        # SMO runs until it has cost as much as a dense solve would, with the float64 it needs.
        switch_cost = 4 * now.stored * n_rows * values.entry_cost if is_rough else 0.0
        overhead = 0.0 if now.is_dense else _DENSE_OVERHEAD + switch_cost
        if now.effort > _DENSE_COST * now.chosen**3 + overhead:
            now.is_dense = True
            return NEEDS_DENSE_QP
        steps = _optimise(room, block, now.split, target)
        now.steps, now.is_abandoned = now.steps + steps, steps == 0
        spent = _VARIABLE_COST * steps * (now.chosen + _STEP_OVERHEAD)
        now.effort += spent
        effort += spent + (now.stored - stored + moved / 4) * n_rows * values.entry_cost
    return PAUSED
