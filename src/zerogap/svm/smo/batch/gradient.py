"""The products Kβ: their update from cached kernel rows, and their check in float64."""

import numpy as np

from zerogap.arrays import Array
from zerogap.kernels.microkernels import outer
from zerogap.kernels.tiles import Terms, sweep
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import lanes, load, peek, store
from zerogap.svm.smo.batch.state import (
    ThreadState,
    Values,
)

_CLEARANCE = 30  # Times its rounding error: a row so far outside the margin is surely outside.


@inlined
def list_changes(state: ThreadState) -> int:
    """List the working set's rows whose coefficients have changed, and by how much."""
    now, beta = state.progress[0], state.beta
    n_rows, count, growth, changes = np.uintp(now.n_rows), np.uintp(0), 0.0, 0.0
    has_two = now.size > now.n_rows
    for k in range(now.chosen):
        row = np.uintp(peek(state.row_of, state.chosen[k]))
        value, earlier = beta[row], state.coefficients[row]
        if has_two:  # They cancel where they can.
            value += beta[n_rows + row]
            beta[row], beta[n_rows + row] = max(value, 0.0), min(value, 0.0)
        change = value - earlier
        state.listed[count], state.own_beta[count] = row, change
        state.coefficients[row], count = value, count + np.uintp(change != 0)
        growth, changes = growth + change * (value + earlier), changes + change * change
    now.squared_norm, now.squared_changes = now.squared_norm + growth, now.squared_changes + changes
    return np.intp(count)  # type: ignore[return-value]


@allocation_free
def cache_rows(
    values: Values, state: ThreadState, count: int, cache: Array, no_terms: Terms
) -> None:
    """Compute the kernel rows that the first `count` of `listed` lack, and list their slots."""
    now, missing = state.progress[0], 0
    for k in range(count):
        row = state.listed[k]
        if state.slots[row] < 0:
            state.slots[row], state.columns[missing] = now.stored + missing, state.members[row]
            missing += 1
        state.listed[k] = state.slots[row]
    if missing == 0:
        return
    out, members = cache[now.stored : now.stored + missing], state.members[: now.n_rows]
    now.stored += missing
    if len(values.distances) == 0:
        points, nothing = values.points, state.own_beta[:0]
        state.ticket[0] = 0
        sources, no_sums = state.columns[:missing], nothing.reshape(0, 0)
        sweep(
            values.kernel, points, sources, points, members,
            no_terms, no_sums, out, values.space, nothing, state.ticket,
        )  # fmt: skip
        return
    places, padded = state.queues[0], out.shape[1]
    for column in range(padded):
        places[column] = values.places[members[min(column, len(members) - 1)]]
    for k in range(missing):
        start = values.places[state.columns[k]] * values.distances.shape[1]
        for column in range(padded):
            out[k, column] = peek(values.distances, start + peek(places, column))
        for at in range(k * padded, (k + 1) * padded, lanes(out)):
            t = load(out, at)
            store(out, at, outer(values.kernel, t, t, t))


@inlined
def update_gradient(state: ThreadState) -> None:
    now = state.progress[0]
    for first in range(0, now.size, now.n_rows):
        gradient, linear = state.gradient[first:], state.linear[first:]
        for row in range(now.n_rows):
            gradient[row] = state.products[row] + linear[row]


@inlined
def mark_doubtful(
    values: Values, state: ThreadState, multiplier: float, walk: float, in_full: bool
) -> None:
    """Mark, in `chosen`, the rows that could set the violation, were their products off by their
    errors. With `in_full`, mark every row that is not surely outside the margin."""
    now, doubtful, errors = state.progress[0], state.chosen, state.own_scores
    for row in range(now.n_rows):
        doubtful[row] = in_full and state.coefficients[row] != 0
    surely_m, surely_M = -np.inf, np.inf
    for v in range(now.size):
        errors[v] = walk * values.rounding[state.members[state.row_of[v]]]
        surely_m = max(surely_m, state.up_scores[v] - errors[v])
        surely_M = min(surely_M, state.low_scores[v] + errors[v])
    for v in range(now.size):
        excess = (-state.gradient[v] - multiplier) * (1 if state.upper[v] > 0 else -1)
        doubtful[state.row_of[v]] |= (
            (in_full & (excess > -_CLEARANCE * errors[v]))
            | (state.up_scores[v] + errors[v] >= surely_m)
            | (state.low_scores[v] - errors[v] <= surely_M)
        )


@allocation_free
def recompute(
    rounded: Values, exact: Values, state: ThreadState, walk: float, no_terms: Terms
) -> bool:
    """Redo the marked rows' products in float64. False if their errors were underestimated."""
    now, doubtful, n_sources, n_targets = state.progress[0], state.chosen, 0, 0
    for row in range(now.n_rows):
        state.columns[n_sources] = state.listed[n_targets] = state.members[row]
        state.own_beta[n_sources], state.own_scores[n_targets] = state.coefficients[row], 0.0
        n_sources, n_targets = n_sources + (state.coefficients[row] != 0), n_targets + doubtful[row]
    state.ticket[0] = 0
    sources, targets = state.columns[:n_sources], state.listed[:n_targets]
    sweep(
        exact.kernel, exact.points, sources, exact.points, targets,
        Terms(state.own_beta, no_terms.starts, no_terms.sums),
        state.own_scores[:n_targets].reshape(n_targets, 1), state.own_beta[:0].reshape(0, 0),
        exact.space, state.own_lower, state.ticket,
    )  # fmt: skip
    holds, at = True, 0
    for row in range(now.n_rows):
        if doubtful[row]:
            error = walk * rounded.rounding[state.members[row]]
            holds &= abs(state.own_scores[at] - state.products[row]) <= 3 * error
            state.products[row], at = state.own_scores[at], at + 1
    return holds
