"""A working set: its selection, its kernel matrix, and its improvement by SMO."""

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels.tiles import Terms
from zerogap.runtime.jit import inlined
from zerogap.runtime.simd import (
    broadcast,
    lanes,
    largest,
    load,
    peek,
    smallest,
    store,
    total,
    where_greater,
)
from zerogap.svm.dual_qp import DualProblem, score_extremes
from zerogap.svm.smo.batch.gradient import cache_rows
from zerogap.svm.smo.batch.state import ThreadState, Values, in_strips
from zerogap.svm.smo.block import WORK_ROWS, smo_steps

# A working set brings in new rows in proportion to those in the cache, between these limits.
_LEAST_NEW, _NEW_SHARE, _MOST_NEW = 16, 0.3, 256
# It has room for this many variables, and so many for each that is free.
_LEAST_SIZE, _SIZE_PER_FREE = 512, 1.25
_REACH = 0.02  # Of the violation: a variable so near to violating joins it.
# SMO leaves it once the violation has fallen by this factor; by the second if it holds them all.
_REDUCTION, _FULL_REDUCTION = 0.2, 0.02
_STEPS_PER_VARIABLE, _SPARE_STEPS = 10, 200
_BLOCK_GROWTH = 1.25  # That a new block leaves room for.


@inlined
def scan(state: ThreadState) -> tuple[float, float, float]:
    """Fill in the scores. Returns the KKT violation, the multiplier and how many are free."""
    zero = broadcast(0, state.beta)
    top, bottom, free, summed = zero - np.inf, zero + np.inf, zero, zero
    for at in range(0, state.progress[0].size, lanes(state.beta)):
        beta, scores = load(state.beta, at), zero - load(state.gradient, at)
        up = where_greater(load(state.upper, at), beta, scores, -np.inf)
        low = where_greater(beta, load(state.lower, at), scores, np.inf)
        store(state.up_scores, at, up)
        store(state.low_scores, at, low)
        top, bottom = max(up, top), min(low, bottom)
        free += where_greater(low, up, 0, 1)
        summed += where_greater(low, up, 0, up)
    m, M, n_free = largest(top), smallest(bottom), total(free)
    return m - M, total(summed) / n_free if n_free else (m + M) / 2, n_free


@inlined
def level_groups(problem: DualProblem, gradient: Floats) -> tuple[float, float]:
    """Take each of two groups' multipliers from its scores. Returns the KKT violation, and ρ."""
    violation = rho = 0.0
    for start, stop in (0, problem.split), (problem.split, len(problem.start)):
        m, M, multiplier = score_extremes(problem, problem.start, gradient, start, stop)
        violation, rho = max(violation, m - M), multiplier / 2 - rho
        for v in range(start, stop):
            gradient[v] += multiplier
    return violation, rho


@inlined
def select(
    state: ThreadState, rarer: int, multiplier: float, violation: float, n_free: float
) -> float:
    """Select a working set. Returns the violation at which SMO should leave it."""
    new = max(min(_LEAST_NEW, 8 + 2 * rarer), int(_NEW_SHARE * state.progress[0].stored))
    most = min(int(_LEAST_SIZE + _SIZE_PER_FREE * n_free), len(state.work) // WORK_ROWS)
    new, reach = min(new, _MOST_NEW), _REACH * violation
    is_complete = _choose_violators(state, multiplier, reach, new, most)
    return violation * (_FULL_REDUCTION if is_complete else _REDUCTION)


@inlined
def _choose_violators(
    state: ThreadState, multiplier: float, reach: float, new: int, most: int
) -> bool:
    """Choose the variables with cached rows that violate, or come within `reach` of that, and up
    to `new` other violators, spread over the rows. Returns whether it leaves none out."""
    now, merits, sides, listed = state.progress[0], state.up_scores, state.low_scores, state.listed
    for at in range(0, now.size, lanes(merits)):
        up, low = load(state.up_scores, at) - multiplier, multiplier - load(state.low_scores, at)
        store(merits, at, max(up, low))
        store(sides, at, up - low)
    n_near = np.uintp(0)
    for v in range(now.size):  # Without branches, which the processor could not predict.
        listed[n_near] = v
        n_near += np.uintp(merits[v] > -reach)
    queues, old_up, old_low, new_up, new_low = state.queues, 0, 0, 0, 0
    for k in range(np.intp(n_near)):
        v = listed[k]
        is_cached, is_up = peek(state.slots, peek(state.row_of, v)) >= 0, peek(sides, v) > 0
        is_new = (not is_cached) & (peek(merits, v) > 0)
        queues[0, np.uintp(new_up)] = queues[1, np.uintp(new_low)] = v
        queues[2, np.uintp(old_up)] = queues[3, np.uintp(old_low)] = v
        new_up, new_low = new_up + (is_new & is_up), new_low + (is_new & (not is_up))
        old_up, old_low = old_up + (is_cached & is_up), old_low + (is_cached & (not is_up))
    lengths, count = (new_up, new_low, old_up, old_low), 0
    for which in range(4):
        if which % 2 == 0:
            wanted = most - count if which else min(new, most)
            share = max(wanted // 2, wanted - lengths[which + 1])
        else:
            share = wanted - min(lengths[which - 1], share)
        if share > 0:
            count = _pick(state, queues[which, : lengths[which]], merits, share, count)
    now.chosen = count
    return count == new_up + new_low + old_up + old_low


@inlined
def _pick(state: ThreadState, queue: Indices, merits: Floats, wanted: int, count: int) -> int:
    """Cut the queue into so many buckets, and add the best of each to the `count` chosen."""
    if len(queue) <= wanted:
        for k in range(len(queue)):
            state.chosen[np.uintp(count + k)] = queue[k]
        return count + len(queue)
    start, length = 0, len(queue) / wanted
    for bucket in range(wanted):
        stop = len(queue) if bucket == wanted - 1 else int((bucket + 1) * length)
        best, most = start, -np.inf
        for k in range(start, stop):
            merit = peek(merits, peek(queue, k))
            best, most = k if merit > most else best, max(merit, most)
        state.chosen[count + bucket], start = queue[best], stop
    return count + wanted


@inlined
def prepare_block(
    values: Values, state: ThreadState, cache: Array, split: int, no_terms: Terms
) -> int:
    """Make `block` the working set's kernel matrix, and return its width. `split` is the dual's."""
    now = state.progress[0]
    now.split = (_sort_by_group(state, split) if split < now.size else 0) or now.chosen
    for k in range(now.chosen):
        state.listed[k] = state.row_of[state.chosen[k]]
    cache_rows(values, state, now.chosen, cache, no_terms)
    _gather(state, cache)
    return int(now.block_width)


@inlined
def _sort_by_group(state: ThreadState, split: int) -> int:
    """Put the working set's variables of the first group first, and count them."""
    chosen, count = state.chosen, 0
    for k in range(state.progress[0].chosen):
        if chosen[k] < split:
            chosen[k], chosen[count] = chosen[count], chosen[k]
            count += 1
    return count


@inlined
def _take_places(state: ThreadState) -> int:
    """Order the working set so that the last one's variables keep their places in the block.

    Lists the other places in the first queue, and counts them. The third marks those that stay.
    """
    now, chosen, in_block = state.progress[0], state.chosen, state.in_block
    vacant, waiting, stays = state.queues[0], state.queues[1], state.queues[2]
    count, n_waiting = now.chosen, 0
    for k in range(count):
        stays[k] = False
    for k in range(count):
        v, place = chosen[k], state.block_places[chosen[k]]
        is_in_group = (place < now.split) == (k < now.split)
        if place < min(count, now.n_in_block) and in_block[place] == v and is_in_group:
            stays[place] = True
        else:
            waiting[n_waiting], n_waiting = v, n_waiting + 1
    n_vacant = 0
    for place in range(count):
        if not stays[place]:
            v = in_block[place] = waiting[n_vacant]
            state.block_places[v], vacant[n_vacant], n_vacant = place, place, n_vacant + 1
        chosen[place] = in_block[place]
    now.n_in_block = count
    return n_vacant


@inlined
def _gather(state: ThreadState, cache: Array) -> None:
    """Late working sets differ little, so only the rows and columns of new variables are written,
    four rows at a time."""
    now, columns = state.progress[0], state.columns
    count, padded = now.chosen, in_strips(now.chosen, cache)
    if not (now.n_in_block and padded <= now.block_width <= 2 * padded):
        wanted, widest = int(_BLOCK_GROWTH * count), len(state.work) // WORK_ROWS
        now.n_in_block, now.block_width = 0, min(in_strips(wanted, cache), widest)
    block = state.block[: count * now.block_width].reshape(count, now.block_width)
    n_new, new, stays = _take_places(state), state.queues[0], state.queues[2]
    for k in range(count):
        columns[k] = state.row_of[state.chosen[k]]
    for first in range(0, n_new, 4):
        a, b = np.uintp(new[first]), np.uintp(new[min(first + 1, n_new - 1)])
        c, d = np.uintp(new[min(first + 2, n_new - 1)]), np.uintp(new[min(first + 3, n_new - 1)])
        from_a, from_b = cache[state.slots[columns[a]]], cache[state.slots[columns[b]]]
        from_c, from_d = cache[state.slots[columns[c]]], cache[state.slots[columns[d]]]
        for j in range(count):
            column = columns[j]
            block[a, j], block[b, j] = peek(from_a, column), peek(from_b, column)
            block[c, j], block[d, j] = peek(from_c, column), peek(from_d, column)
        for j in range(count, now.block_width):  # Spare lanes must be finite.
            block[a, np.uintp(j)] = block[b, np.uintp(j)] = 0
            block[c, np.uintp(j)] = block[d, np.uintp(j)] = 0
    n_old, old = 0, state.queues[1]
    for place in range(count):
        old[n_old], n_old = place, n_old + stays[place]
    for first in range(0, n_old, 4):
        a, b = np.uintp(old[first]), np.uintp(old[min(first + 1, n_old - 1)])
        c, d = np.uintp(old[min(first + 2, n_old - 1)]), np.uintp(old[min(first + 3, n_old - 1)])
        for k in range(n_new):
            at = np.uintp(new[k])
            block[a, at], block[b, at] = block[at, a], block[at, b]
            block[c, at], block[d, at] = block[at, c], block[at, d]


@inlined
def copy_variables(state: ThreadState) -> None:
    """Lay out the working set's bounds, β and scores for a solver."""
    for k in range(state.progress[0].chosen):
        v = state.chosen[k]
        state.own_lower[k], state.own_upper[k] = state.lower[v], state.upper[v]
        state.own_beta[k], state.own_scores[k] = state.beta[v], -state.gradient[v]


@inlined
def improve(state: ThreadState, block: Array, split: int, target: float) -> int:
    """Improve the working set by SMO, and return the steps."""
    count, padded = len(block), in_strips(len(block), block)
    steps, _ = smo_steps(
        block, None, state.own_lower[:count], state.own_upper[:count], split,
        state.own_beta[:count], state.own_scores[:count], state.own_beta[:0],
        target, _STEPS_PER_VARIABLE * count + _SPARE_STEPS,
        state.work[: WORK_ROWS * padded].reshape(WORK_ROWS, padded),
    )  # fmt: skip
    for k in range(count):
        state.beta[state.chosen[k]] = state.own_beta[k]
    return steps
