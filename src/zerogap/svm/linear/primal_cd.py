"""An L1 penalty and a squared loss on sparse rows: Newton's steps, each by coordinate descent.

This is the method that LIBLINEAR calls newGLMNET, and uses for logistic regression. Columns of
words are nearly orthogonal once they are centred, so under a strong penalty a few sweeps give each
step. They cost nothing for each row, unlike those of `dual_cd`, which short rows slow down.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import uint64

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.linalg.coordinate_descent import Compressed, Penalty, sweep_columns
from zerogap.runtime.jit import fastmath
from zerogap.runtime.threads import out_of_turn
from zerogap.svm.linear import smoothed_loss
from zerogap.svm.linear.primal import (
    MOST_SWEPT,
    Budget,
    Candidate,
    Iterate,
    Primal,
    add_sparse_rows,
)
from zerogap.svm.linear.smoothed_loss import BETA, CURVATURE, SQUARED_DELTA

_SWEEP_TOL, _MOST_SWEEPS = 3e-3, 100  # A step's sweeps end when one gains this share of all gains.
# Over-relaxation pays more as sweeps get slower. It is 2 - `_RELAXED_SWEEPS`/sweeps, in a range.
_RELAXED_SWEEPS, _LEAST_RELAXATION, _MOST_RELAXATION = 5.0, 1.4, 1.85
# What the other routes would spend, in passes over the entries and in Newton's steps.
_MOST_PASSES, _MOST_STEPS = 1000, 40
_LEAST_SPREAD = 1e-8  # Of a column's squares: what centring leaves of a constant one is rounding.


class Columns(NamedTuple):
    """Z by columns. All classes share one."""

    entries: Compressed
    order: Indices  # By length, since like loops run quicker together. The intercept's is last.

    @classmethod
    def of(cls, X: Matrix, unit: float) -> "Columns":
        X, n_rows = X.tocsc(), X.shape[0]
        values = np.concatenate([np.full(n_rows, unit), X.data])
        rows = np.concatenate([np.arange(n_rows), X.indices], dtype=np.uint32, casting="unsafe")
        starts = np.append(0, X.indptr + np.intp(n_rows)).astype(np.uint64)
        lengths = np.diff(X.indptr).clip(max=2**16 - 1).astype(np.uint16)  # These sort by radix.
        return cls((values, rows, starts), np.append(1 + lengths.argsort(kind="stable"), 0))


def descend(
    primal: Primal, rows: Compressed, columns: Columns, theta: Floats, budget: Budget
) -> Iterator[Candidate]:
    """Candidates from θ on, for about as long as another route would take."""
    model, theta = primal.model, theta.copy()
    residuals, room = model.residuals(primal.rows, theta), len(columns.entries[0]) + 1
    problem = rows, columns, primal.rows.y, model.epsilon, primal.penalised
    kept = np.empty(room), np.empty(room, np.uint32), np.zeros(len(theta) + 1, np.uint64)
    last_iteration = min(budget.iterations + _MOST_STEPS, budget.max_iter)
    entries_left, sweeps, is_over = _MOST_PASSES * room, 1, False
    while not is_over:
        limits = math.ceil(last_iteration - budget.iterations), min(entries_left, MOST_SWEPT)
        with out_of_turn():
            steps, swept, sweeps, gap = _steps(
                *problem, theta, residuals, kept, sweeps, *limits, float(budget.final_gap)
            )
        budget.iterations, entries_left = budget.iterations + steps, entries_left - swept
        budget.report(gap)
        is_over = budget.iterations >= last_iteration or entries_left <= 0 or not math.isfinite(gap)
        is_over |= budget.exhausted() is not None
        if is_over or gap <= budget.final_gap:
            yield Candidate(Iterate(theta.copy(), SQUARED_DELTA))


@fastmath
def _steps(
    rows: Compressed,
    columns: Columns,
    table: Floats,
    epsilon: float,
    penalised: Floats,
    theta: Floats,
    residuals: Floats,
    kept: Compressed,
    sweeps: int,
    most_steps: int,
    most_swept: int,
    target: float,
) -> tuple[int, int, int, float]:
    """Improve θ and its residuals, by one step at least.

    Returns the steps, the entries visited, the last step's sweeps and the relative gap.
    """
    (values, members, starts), n_rows = columns.entries, len(residuals)
    derivatives, rates = np.empty((3, n_rows)), np.empty(n_rows)
    product, listed = np.empty(len(theta)), np.empty(len(theta), np.intp)
    breakpoints = np.empty((1 + smoothed_loss.BINS, 2))
    squared = n_rows > 0  # As a constant, it would have the loss's functions compiled once more.
    steps = swept = 0
    while True:
        loss, _, beta_sum, _ = smoothed_loss.differentiate(
            residuals, table, epsilon, squared, SQUARED_DELTA, derivatives
        )
        product[:] = 0.0
        product[0] = values[0] * beta_sum
        add_sparse_rows(rows[0], rows[1], rows[2], derivatives[BETA], product[1:])
        size, gap = _working_set(columns.order, penalised, theta, product, loss, listed)
        if steps and (gap <= target or steps >= most_steps or swept >= most_swept):
            return steps, swept, sweeps, gap
        working, curvatures = listed[:size], derivatives[CURVATURE]
        step, sweeps = _direction(
            columns.entries, working, curvatures, product, penalised, theta, kept, sweeps
        )
        steps += 1
        swept += sweeps * np.intp(kept[2][size]) + len(values)  # type: ignore[assignment]
        rates[:], breakpoints[:], value = 0.0, 0.0, 0.0
        for place in range(size):
            j = working[place]
            if step[place] != 0:
                value += penalised[j] * (abs(theta[j] + step[place]) - abs(theta[j]))
                for entry in range(starts[j], starts[j + 1]):
                    rates[members[entry]] += step[place] * values[entry]
        smoothed_loss.bin_breakpoints(
            residuals, rates, table, epsilon, squared, SQUARED_DELTA, breakpoints
        )
        length, crossed = smoothed_loss.first_root(breakpoints, 0.0, value, 1.0)
        length = length if crossed else 1.0
        for place in range(size):
            theta[working[place]] += length * step[place]
        for i in range(n_rows):
            residuals[i] -= length * rates[i]


@fastmath
def _working_set(
    order: Indices, penalised: Floats, theta: Floats, product: Floats, loss: float, out: Indices
) -> tuple[int, float]:
    """List the coordinates that may move, in `order`. Returns their number and the gap."""
    size, largest, penalty, inner = 0, 1.0, 0.0, 0.0
    for j in order:
        if theta[j] != 0 or abs(product[j]) > 1 or j == 0:
            out[size], size = j, size + 1
            largest = max(largest, abs(product[j]) + 1 - penalised[j])
            penalty, inner = penalty + penalised[j] * abs(theta[j]), inner + product[j] * theta[j]
    gap = penalty - inner / largest + loss * (1 - 1 / largest) ** 2
    return size, gap / (penalty + loss or 1.0)


@fastmath
def _direction(
    columns: Compressed,
    working: Indices,
    curvatures: Floats,
    product: Floats,
    penalised: Floats,
    theta: Floats,
    kept: Compressed,
    earlier_sweeps: int,
) -> tuple[Floats, int]:
    """The working coordinates' step, and its sweeps. `kept` is room for their columns of √D·Z.

    Centring eliminates the intercept: even a penalised one, as long as it keeps its sign.
    """
    (values, members, starts), (kept_values, kept_members, kept_starts) = columns, kept
    size, unit, total = len(working), values[0], 0.0
    roots, image = np.empty(len(curvatures)), np.zeros(len(curvatures))
    for i in range(len(roots)):
        roots[i], total = math.sqrt(curvatures[i]), total + curvatures[i]
    is_centred = total > 0 and unit > 0 and (theta[0] != 0 or not penalised[0])
    per_norm = 1 / math.sqrt(total) if is_centred else 0.0
    # The intercept's step if nothing else moved, in units where its column has length one.
    intercept = per_norm * (product[0] - math.copysign(penalised[0], theta[0])) / (unit or 1.0)
    relaxation = min(max(2 - _RELAXED_SWEEPS / earlier_sweeps, _LEAST_RELAXATION), _MOST_RELAXATION)

    weights, gradient, diagonal = np.empty(size), np.empty(size), np.empty(size)
    offsets, l1, count, start = np.empty(size), np.empty(size), uint64(0), 0.0
    for place in range(size):
        j, square, offset = working[place], 0.0, 0.0
        for entry in range(starts[j], starts[j + 1]):
            root = roots[members[entry]]
            value = root * values[entry]
            kept_values[count], kept_members[count] = value, members[entry]
            count += uint64(value != 0)
            square, offset = square + value * value, offset + value * root
        offsets[place], kept_starts[place + 1] = per_norm * offset, count
        diagonal[place] = max(square - offsets[place] ** 2, _LEAST_SPREAD * square) / relaxation
        weights[place], l1[place] = theta[j], penalised[j]
        start += offsets[place] * theta[j]
    for place in range(size):
        gradient[place] = offsets[place] * (start + intercept) - product[working[place]]
    if is_centred:
        diagonal[-1] = l1[-1] = 0.0  # The sweeps then leave it alone.
    penalty = Penalty(l1, np.zeros(size), size < 0)  # No constant, as in `_steps`.
    sweeps = sweep_columns(
        kept, offsets, diagonal, penalty, weights, gradient, image, _MOST_SWEEPS, _SWEEP_TOL
    )

    step = weights
    for place in range(size):
        step[place] -= theta[working[place]]
        intercept -= offsets[place] * step[place]
    if is_centred:
        step[-1] = intercept * per_norm / unit
        if penalised[0] and step[-1] / theta[0] < -1:
            share = -theta[0] / step[-1]
            for place in range(size):
                step[place] *= share
            step[-1] = -theta[0]
    return step, sweeps
