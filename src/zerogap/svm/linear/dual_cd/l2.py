"""Sweeps under an L2 penalty, where w = t·Xᵀβ + (1 - t)·centre for t = σ/(1 + σ).

At t = 1 this is the plain method. A column that would dominate the rows' norms makes all the rows
nearly parallel, so it has a smaller t than the others: t = step·share. The sweeps see it multiplied
by √share and its weight divided by that, and so need only the common step.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import uint64

from zerogap.arrays import Array, Floats
from zerogap.data.products import frozen
from zerogap.linalg.coordinate_descent import Compressed
from zerogap.runtime.jit import allocation_free, fastmath
from zerogap.runtime.threads import out_of_turn
from zerogap.svm.linear.dual_cd.coordinates import (
    SWEEPS_BETWEEN_BALANCES,
    SWEEPS_BETWEEN_UNSHRINKS,
    Losses,
    Visits,
    balanced,
    best_multiplier,
    column_of,
    dual_candidate,
    fetch_ahead,
    gap_and_loss,
    shuffle,
)
from zerogap.svm.linear.primal import MOST_SWEPT, STEPS_FOR_LAST_DIGITS, Budget, Candidate, Primal
from zerogap.svm.linear.smoothed_loss import TARGET

# A column's sum of squares, once scaled.
_INTERCEPT_COLUMN, _LARGEST_COLUMN = 0.05, 0.02  # As shares of all the columns'.
_HARMLESS_COLUMN = 30  # In rows' squared norms: one as small as this is never scaled.
_LEAST_COLUMN = 12.0  # In `softness`. At a small C, a smaller one's weight would hardly move.
_WORTH_SCALING = 0.75  # Scaling must leave less than this share of the mean ‖x‖².
_BALANCE_SPACING = 0.25  # Of the sweeps so far. Over a few, β's oscillation would drive σ to zero.
# A hard problem needs thousands of sweeps, which still cost less than other routes' hundred steps.
_EARLY_SWEEPS, _LATE_SWEEPS_PER_ITERATION = 100, 10
_GAP_SHARE = 0.7  # Of the target: a sweep's gap is only an estimate, since w moves during it.


class ScaledRows(NamedTuple):
    """The rows as the sweeps see them. All classes share one."""

    rows: Compressed
    roots: Floats  # Each column's √share. Empty if all are one.
    squared_norm: float  # The mean.
    rho: float  # The intercept's part of the rows' curvature, at most.

    @classmethod
    def of(cls, rows: Compressed, n_features: int, softness: float) -> "ScaledRows":
        """`softness` is about the residual of a row whose multiplier is one."""
        squares, n_rows = _column_squares(rows, n_features), len(rows[2]) - 1
        total = scaled = float(squares.sum())
        cap, count = max(_LARGEST_COLUMN, _HARMLESS_COLUMN / n_rows), 0
        # Newton's method for the total that the capped columns leave, on which the cap depends.
        while (is_large := squares > cap * scaled).sum() > count:
            count = int(is_large.sum())
            scaled = float(squares @ ~is_large) / max(1 - cap * count, cap)
        least = _LEAST_COLUMN * softness
        largest, roots = max(cap * scaled, least), np.empty(0)
        capped = float(np.minimum(squares, largest).sum())
        if scaled > 0 and capped < _WORTH_SCALING * total:
            roots, (values, columns, starts) = np.sqrt(np.minimum(largest / squares, 1.0)), rows
            factors = roots[columns] if len(columns) else np.tile(roots, n_rows)
            rows, total = (frozen(values * factors), columns, starts), capped
        rho = (_INTERCEPT_COLUMN * total + least) / n_rows
        return cls(rows, roots, total / n_rows or 1.0, rho)


class _Point(NamedTuple):
    beta: Floats
    weights: Floats
    centre: Floats
    earlier_beta: Floats  # At the last balancing of the step.
    earlier_weights: Floats


class _State(NamedTuple):
    """What one compiled call leaves to the next."""

    intercept: float
    n_active: int
    step: float = 1.0
    violation: float = math.inf
    objective: float = 0.0
    gap: float = math.inf  # Relative.
    sweeps: int = 0
    next_balance: float = float(SWEEPS_BETWEEN_BALANCES)


def descend(
    primal: Primal,
    scaled: ScaledRows,
    theta: Floats,
    beta: Floats | None,
    budget: Budget,
    last_iteration: float,
    most_sweeps: float,
    seed: int,
) -> Iterator[Candidate]:
    """Candidates, starting from θ and from β or zeros. A sweep counts by the rows it visits."""
    n_rows, unit, roots = primal.n_rows, primal.model.unit, scaled.roots
    losses, visits = Losses.of(primal), Visits.of(n_rows, seed)
    rho, ridge = scaled.rho, 0.0
    if primal.penalised[0]:
        rho, ridge = min(rho, unit**2), 1 / (unit**2 or 1)
    weights, centre = np.zeros((2, len(theta) - 1))
    if beta is None:
        beta = np.zeros(n_rows)
    else:
        beta = losses.clipped(beta)
        weights = primal.model.transposed_times(primal.rows.X, beta, 0.0)[1:]
        if len(roots):
            centre = theta[1:] / roots
            weights = roots * weights + (1 - roots**2) * centre
    point = _Point(beta, weights, centre, beta.copy(), weights.copy())
    state, swept = _State(unit * float(theta[0]), n_rows), 0.0
    longest = min(1 + MOST_SWEPT / primal.entries, STEPS_FOR_LAST_DIGITS)
    is_refused = is_over = False  # Once a candidate is, only a full sweep's estimate earns another.
    while not is_over:
        per_iteration = 1 if swept < _EARLY_SWEEPS else _LATE_SWEEPS_PER_ITERATION
        iterations_left = min(last_iteration, budget.max_iter) - budget.iterations
        allowed = float(min(longest, most_sweeps - swept, per_iteration * iterations_left))
        target = _GAP_SHARE * budget.final_gap
        with out_of_turn():
            state, made, is_close = _sweeps(
                scaled, losses, visits, rho, ridge, point, state, allowed, target, is_refused
            )
        swept, budget.iterations = swept + made, budget.iterations + made / per_iteration
        budget.report(state.gap)
        is_over = swept >= most_sweeps or budget.iterations >= last_iteration
        is_over |= budget.exhausted() is not None
        # A small problem aims at its last digits at once, but must not wait long for its proof.
        is_provable = budget.final_gap < state.gap < budget.target_gap
        if is_over or is_close or is_provable:
            theta = np.empty(1 + len(weights))
            theta[0] = state.intercept / (unit or 1)
            theta[1:] = weights * roots if len(roots) else weights
            yield dual_candidate(theta, beta)
            is_refused = True


@fastmath
def _column_squares(rows: Compressed, n_features: int) -> Floats:
    (values, _, starts), squares = rows, np.zeros(n_features)
    for i in range(len(starts) - 1):
        for entry in range(starts[i], starts[i + 1]):
            squares[column_of(rows, starts[i], entry)] += values[entry] * values[entry]
    return squares


@fastmath
def _sweeps(
    scaled: ScaledRows,
    losses: Losses,
    visits: Visits,
    rho: float,
    ridge: float,
    point: _Point,
    state: _State,
    most: float,
    target: float,
    needs_full_sweep: bool,
) -> tuple[_State, float, bool]:
    """Sweep until the estimated gap meets `target`. Returns the full sweeps made, and if it has.

    The intercept b has the penalty ½ridge·b², and adds step·rho to each row's curvature.
    """
    (rows, roots, squared_norm, _), (beta, weights, centre, earlier_beta, earlier) = scaled, point
    intercept, n_active, step, violation, objective, gap, count, next_balance = state
    n_rows, swept, is_done = len(beta), 0.0, False
    while swept < most and not is_done:
        is_full_sweep, last_step, count = n_active == n_rows, step, count + 1
        swept += max(n_active / n_rows, 1 / SWEEPS_BETWEEN_UNSHRINKS)
        n_active, violation, intercept, gap, loss = _sweep(
            rows, losses, visits, n_active, violation, step, step * rho, intercept, beta, weights
        )
        if is_full_sweep:
            objective = loss + _penalty(weights, roots) + ridge * intercept**2 / 2
        if count >= next_balance:
            next_balance = count + max(SWEEPS_BETWEEN_BALANCES, _BALANCE_SPACING * count)
            primal_move = _squared_move(weights, earlier)
            dual_move = squared_norm * _squared_move(beta, earlier_beta)
            step = min(balanced(step, primal_move, dual_move), 1.0)
        if min(step, last_step) < 1 or len(roots):
            gap += _recentre(weights, centre, roots, last_step, step)
        beta_sum = size = 0.0
        for i in range(n_rows):
            beta_sum, size = beta_sum + beta[i], size + abs(beta[i])
        lag = beta_sum - ridge * intercept
        intercept += step * rho * lag
        if not ridge:  # About what the proof loses by scaling Σβ to zero.
            gap += objective * (2 * beta_sum / (size or 1.0)) ** 2
        elif rho:
            gap += lag * lag / (2 * ridge)
        is_close = gap <= target * objective
        gap /= objective + gap or 1.0
        is_done = is_close and (is_full_sweep or not needs_full_sweep)
        if is_close or count % SWEEPS_BETWEEN_UNSHRINKS == 0:
            n_active = n_rows
    state = _State(intercept, n_active, step, violation, objective, gap, count, next_balance)
    return state, swept, is_done


@fastmath
def _penalty(weights: Floats, roots: Floats) -> float:
    square = 0.0
    for j in range(len(weights)):
        square += (weights[j] * roots[j] if len(roots) else weights[j]) ** 2
    return square / 2


@fastmath
def _recentre(
    weights: Floats, centre: Floats, roots: Floats, step: float, next_step: float
) -> float:
    """Centre the proximal term on w, which then moves on. Returns the gap's term ½‖Xᵀβ - w‖²."""
    gap = 0.0
    for j in range(len(weights)):
        share = roots[j] * roots[j] if len(roots) else 1.0
        lag = (weights[j] - centre[j]) * (1 / step - share)
        centre[j], gap = weights[j], gap + lag * lag / share
        weights[j] += next_step * lag
    return gap / 2


@fastmath
def _squared_move(values: Floats, earlier: Floats) -> float:
    """How far they have moved. `earlier` then catches up."""
    square = 0.0
    for j in range(len(values)):
        square += (values[j] - earlier[j]) ** 2
        earlier[j] = values[j]
    return square


@allocation_free
def _sparse_products(
    values: Floats, columns: Array, first: uint64, last: uint64, weights: Floats
) -> tuple[float, float]:
    """x·w and x·x, in two sums each. If free to reorder them, the compiler uses slow gathers."""
    score = square = odd_score = odd_square = 0.0
    one = uint64(1)
    while first + one < last:
        value, odd = values[first], values[first + one]
        score, square = score + value * weights[columns[first]], square + value * value
        odd_score += odd * weights[columns[first + one]]
        odd_square, first = odd_square + odd * odd, first + one + one
    if first < last:
        score += values[first] * weights[columns[first]]
        square += values[first] * values[first]
    return score + odd_score, square + odd_square


@fastmath
def _sweep(
    rows: Compressed,
    losses: Losses,
    visits: Visits,
    n_active: int,
    last_violation: float,
    step: float,
    rho: float,
    intercept: float,
    beta: Floats,
    weights: Floats,
) -> tuple[int, float, float, float, float]:
    """Minimise over each active row's multiplier, and shrink away those firmly at a bound.

    Returns how many stay active, the worst violation, the intercept, and the sums of the rows'
    duality gaps and losses as they were met.
    """
    (values, columns, starts), order = rows, visits.order
    kept, violation, gaps, total = 0, 0.0, 0.0, 0.0
    shuffle(visits, n_active)
    for position in range(n_active):
        fetch_ahead(rows, losses.table, beta, order, position)
        i = order[position]
        first, last, score, square = starts[i], starts[i + 1], 0.0, 0.0
        if len(columns):
            score, square = _sparse_products(values, columns, first, last, weights)
        else:
            for entry in range(first, last):
                score += values[entry] * weights[entry - first]
                square += values[entry] * values[entry]
        residual = losses.table[i, TARGET] - intercept - score
        curvature, old = step * square + rho + 1e-300, beta[i]
        gap, loss = gap_and_loss(losses, i, residual, old)
        gaps, total = gaps + gap, total + loss
        beta[i] = best_multiplier(losses, i, residual, old, curvature)
        change = beta[i] - old
        if change != 0:
            for entry in range(first, last):
                weights[column_of(rows, first, entry)] += step * change * values[entry]
            intercept, violation = intercept + rho * change, max(violation, abs(change) * curvature)
        if change != 0 or abs(abs(residual) - losses.epsilon) <= last_violation:
            order[kept], order[position] = i, order[kept]
            kept += 1
    return kept, violation, intercept, gaps, total
