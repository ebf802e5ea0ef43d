"""Dual coordinate descent with shrinking: the quickest way on wide rows in memory.

Hsieh, Chang, Lin, Keerthi and Sundararajan (2008), "A dual coordinate descent method for
large-scale linear SVM", which is LIBLINEAR's method.

Each sweep here is on the dual of a proximal problem: the objective plus Σ(θ - centre)²/2σ, where
the centre is the last sweep's θ. That makes it an augmented Lagrangian method, with three uses:

- a free intercept acts as a penalised one during a sweep;
- an L1 penalty gets a smooth dual, in which θ is a soft threshold of centre + σ·Zᵀβ;
- θ gains momentum, so that the sweeps needed grow about as √C, not as C.

σ follows the ratio of how far θ and β have lately moved, as the primal weight does in Applegate et
al. (2021), "Practical large-scale linear programming using primal-dual hybrid gradient".
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from zerogap.arrays import Array, Floats, Indices
from zerogap.data.products import shifted
from zerogap.linalg.coordinate_descent import unsigned_compressed
from zerogap.runtime.jit import fastmath, inlined
from zerogap.runtime.simd import prefetch
from zerogap.svm.linear.primal import Budget, Candidate, Iterate, Primal
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, COSTS, TARGET

_SWEEPS_BETWEEN_BALANCES = 4  # At least.
_AHEAD = 4  # A row is fetched this many rows before its turn.
_MOST_STEP_CHANGE = 3.0  # The factor by which σ may change at once.

# An L2 penalty.
_RHO_PER_SQUARED_NORM = 0.05  # A free intercept's σ, as a share of the mean ‖x‖².
_SWEEPS_BETWEEN_UNSHRINKS = 20  # Rows set aside are looked at again at least this often.
_BALANCE_SPACING = 0.25  # Of the sweeps so far. Over a few, β's oscillation would drive σ to zero.
_GAP_SHARE = 0.7  # Of the target: a sweep's gap is only an estimate, since w moves during it.

# An L1 penalty.
_FIRST_STEP, _STIFFEST = 24.0, 25.0  # σ starts as if cost·|x| were at most the latter.
_NEARLY_ENTERING = 0.8  # A column with a larger |Xᵀβ| is in the working set.
_LEAST_CURVATURE = 0.1  # Of a whole row's, lest β overshoot for the columns that are left out.
_FEWEST_SWEEPS, _MOST_SWEEPS = 15, 300  # In a round, after the first few.
_MOST_SWEPT = 100_000_000  # Entries in a round, which Ctrl-C must wait for.
_IDLE_ROUNDS = 40  # So many that do not halve the gap show that another method is needed.
_ARGUMENT, _STEP = range(2)  # θ = σ·soft_threshold(argument), and σ.

_Rows: TypeAlias = tuple[Floats, Array, Array]  # From `unsigned_compressed`.


class _Losses(NamedTuple):
    table: Floats
    epsilon: float
    squared: bool


class _Visits(NamedTuple):
    """The rows' order. Those that are not shrunk away come first."""

    order: Indices
    random: Array  # The generator's one word of state.

    @classmethod
    def of(cls, n_rows: int, seed: int) -> "_Visits":
        return cls(np.arange(n_rows), np.random.SeedSequence(seed).generate_state(1, np.uint64))


def dual_coordinate_descent(
    primal: Primal, theta: Floats, beta: Floats, budget: Budget, most: float, seed: int
) -> Iterator[Candidate]:
    """Candidates from at most so many iterations, which start from θ and β."""
    model, table = primal.model, primal.rows.y
    rows = unsigned_compressed(shifted(primal.rows.X, model.shift))
    if beta.any():  # They may be for other costs.
        bounds = np.where(table[:, COSTS], np.inf, 0.0) if model.squared else table[:, COSTS]
        beta = beta.clip(-bounds[:, 1], bounds[:, 0])
    losses, visits = _Losses(table, model.epsilon, model.squared), _Visits.of(len(beta), seed)
    descend = _descend_l1 if primal.l1 else _descend_l2
    return descend(primal, rows, losses, visits, theta, beta, budget, budget.iterations + most)


def _candidate(theta: Floats, beta: Floats) -> Candidate:
    listed = (beta != 0).nonzero()[0]
    return Candidate(Iterate(theta, math.inf), listed, beta[listed])


def _balanced(step: float, primal_move: float, dual_move: float) -> float:
    """A step halfway to the ratio of the moves, which are given as squared norms."""
    if not (0 < primal_move < math.inf and 0 < dual_move < math.inf):
        return step
    change = math.sqrt(math.sqrt(primal_move / dual_move) / step)
    return step * min(max(change, 1 / _MOST_STEP_CHANGE), _MOST_STEP_CHANGE)


def _descend_l2(
    primal: Primal,
    rows: _Rows,
    losses: _Losses,
    visits: _Visits,
    theta: Floats,
    beta: Floats,
    budget: Budget,
    last_iteration: float,
) -> Iterator[Candidate]:
    """Here w = step·Xᵀβ + (1 - step)·centre, for step = σ/(1 + σ). At 1 it is the plain method."""
    n_rows, unit, is_free = primal.n_rows, primal.model.unit, not primal.penalised[0]
    squared_norm = float(rows[0] @ rows[0]) / n_rows or 1.0
    rho = _RHO_PER_SQUARED_NORM * squared_norm if is_free else unit**2
    weights, beta_sum = np.zeros(len(theta) - 1), float(beta.sum())
    if beta.any():
        weights = primal.model.transposed_times(primal.rows.X, beta, beta_sum)[1:]
    intercept = float(theta[0]) if is_free else rho * beta_sum
    centre, earlier_weights, earlier_beta = np.zeros(len(weights)), weights.copy(), beta.copy()
    step, n_active, violation, objective, count = 1.0, n_rows, math.inf, 0.0, 0
    next_balance: float = _SWEEPS_BETWEEN_BALANCES
    is_refused = False  # Once a candidate is, only a full sweep's estimate earns another.
    while budget.iterations < last_iteration and not budget.exhausted():
        is_full_sweep, last_step, count = n_active == n_rows, step, count + 1
        budget.iterations += max(n_active / n_rows, 1 / _SWEEPS_BETWEEN_UNSHRINKS)
        n_active, violation, moved, gap, loss = _sweep_l2(
            rows, losses, visits, n_active, violation, step, rho, intercept, beta, weights
        )
        intercept, beta_sum = intercept + rho * moved, beta_sum + moved
        if is_full_sweep:
            objective = loss + float(weights @ weights) / 2
        if count >= next_balance:
            next_balance = count + max(_SWEEPS_BETWEEN_BALANCES, _BALANCE_SPACING * count)
            primal_move = _squared_move(weights, earlier_weights)
            dual_move = squared_norm * _squared_move(beta, earlier_beta)
            step = min(_balanced(step, primal_move, dual_move), 1.0)
        if min(step, last_step) < 1:
            gap += _recentre(weights, centre, last_step, step)
        if is_free:
            rho *= step / last_step
            intercept += rho * beta_sum
        budget.report(gap / (objective + gap or 1))
        if is_free and beta_sum:  # About what the proof loses by scaling Σβ to zero.
            gap += objective * (2 * beta_sum / (float(np.abs(beta).sum()) or 1)) ** 2
        close = gap <= _GAP_SHARE * budget.target_gap * objective
        if close and (is_full_sweep or not is_refused):
            is_refused = True
            yield _candidate(np.append(intercept / (unit or 1), weights), beta)
        if close or count % _SWEEPS_BETWEEN_UNSHRINKS == 0:
            n_active = n_rows
    yield _candidate(np.append(intercept / (unit or 1), weights), beta)


def _descend_l1(
    primal: Primal,
    rows: _Rows,
    losses: _Losses,
    visits: _Visits,
    theta: Floats,
    beta: Floats,
    budget: Budget,
    last_iteration: float,
) -> Iterator[Candidate]:
    """An iteration is a round: one pass over all the rows, and sweeps over a working set."""
    n_rows, unit, threshold = primal.n_rows, primal.model.unit, float(primal.penalised[0])
    scales, least = np.zeros(len(theta)), np.empty(n_rows)
    mean_curvature = _column_scales(rows, unit, scales, least)
    size = math.sqrt(float(rows[0] @ rows[0]) / (len(rows[0]) or 1)) or 1.0
    stiffness = min(size * float(losses.table[:, COSTS].sum()) / n_rows, _STIFFEST)
    step = _FIRST_STEP * size / math.sqrt(stiffness or 1) / (mean_curvature or 1)
    theta, places = theta.copy(), np.zeros(len(theta), np.uint32)
    entries, curvatures = len(rows[0]), np.empty(n_rows)
    gathered = np.empty(entries + 1), np.empty(entries + 1, np.uint32), np.zeros_like(rows[2])
    target, count, sweeps, halved_gap, idle = budget.target_gap, 0, 1, math.inf, 0
    while budget.iterations < last_iteration and idle < _IDLE_ROUNDS and not budget.exhausted():
        product = primal.model.transposed_times(primal.rows.X, beta, beta.sum())
        working, largest = _working_set(theta, product, threshold, places)
        weights, units = theta[working], scales[working]
        shrink = 1 / max(largest, 1.0)
        gap, loss = _gather(
            rows, losses, unit, places, weights, units, beta * shrink, gathered, curvatures
        )
        penalties = np.abs(weights) * primal.penalised[working]
        gap += np.abs(penalties - shrink * weights * product[working]).sum()
        gap /= loss + penalties.sum() or 1
        budget.report(gap)
        if gap <= target:
            yield _candidate(theta.copy(), beta)
            if budget.target_gap < target:  # The last digits come sooner by Newton's steps.
                return
        if not math.isfinite(gap):
            return
        halved_gap, idle = (gap, 0) if gap < halved_gap / 2 else (halved_gap, idle + 1)
        budget.iterations += 1

        np.maximum(curvatures, least, out=curvatures)
        centre, earlier_beta = weights / (step * units), beta.copy()
        columns = np.column_stack([centre + product[working], step * units])
        problem = gathered, losses, visits, step * curvatures, unit, threshold
        # Without a squared loss nothing damps the iterates, which circle the optimum.
        averaged = not losses.squared and sweeps >= _FEWEST_SWEEPS
        swept = _sweeps_l1(*problem, sweeps, averaged, beta, columns, centre) / sweeps
        theta[working] = centre * columns[:, _STEP]
        if (count := count + sweeps) > _SWEEPS_BETWEEN_BALANCES:
            primal_move = float(((theta[working] - weights) ** 2 / units).sum())
            step = _balanced(step, primal_move, float(curvatures @ (beta - earlier_beta) ** 2))
        wanted = min(max(_FEWEST_SWEEPS, count / 6, 3 * entries / swept), _MOST_SWEEPS)
        sweeps = math.ceil(min(2 * sweeps, wanted, _MOST_SWEPT / swept))
    yield _candidate(theta, beta)


@inlined
def _column(rows: _Rows, first: int, entry: int) -> int:
    return uint64(rows[1][entry]) if len(rows[1]) else entry - first  # type: ignore[return-value]


@inlined
def _shuffle(visits: _Visits, count: int) -> None:
    """By Fisher and Yates, from the leading bits of Knuth's linear congruential generator."""
    order, state = visits.order, visits.random[0]
    for last in range(count - 1, 0, -1):
        state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
        other = ((state >> uint64(32)) * uint64(last + 1)) >> uint64(32)
        order[last], order[other] = order[other], order[last]
    visits.random[0] = state


@inlined
def _fetch_ahead(rows: _Rows, table: Floats, beta: Floats, order: Indices, position: int) -> None:
    """Short rows in a random order would otherwise spend most of their time waiting for memory."""
    values, columns, starts = rows
    if position + 2 * _AHEAD < len(order):
        later, first = order[position + 2 * _AHEAD], np.intp(starts[order[position + _AHEAD]])
        prefetch(starts, later)
        prefetch(beta, later)
        prefetch(table, later * table.shape[1])
        for line in range(4):
            prefetch(values, first + 8 * line)
        prefetch(columns, first)
        prefetch(columns, first + 16)


@inlined
def _best_multiplier(
    losses: _Losses, i: int, residual: float, old: float, curvature: float
) -> float:
    left_out = old * curvature + residual  # The residual at β = 0.
    cost = losses.table[i, COST_ABOVE + (left_out <= 0)]
    excess = max(abs(left_out) - losses.epsilon, 0.0)
    size = excess / (curvature + 0.5 / cost) if losses.squared else min(excess / curvature, cost)
    return math.copysign(size, left_out)


@inlined
def _gap_and_loss(losses: _Losses, i: int, residual: float, beta: float) -> tuple[float, float]:
    """A row's part of the duality gap, and of the objective."""
    table, epsilon, squared = losses
    missed = max(abs(residual) - epsilon, 0.0)
    loss = table[i, COST_ABOVE + (residual <= 0)] * missed * (missed if squared else 1.0)
    conjugate = epsilon * abs(beta)
    if squared:
        conjugate += beta * beta / max(4 * table[i, COST_BELOW - (beta > 0)], 1e-300)
    return loss - residual * beta + conjugate, loss


@fastmath
def _recentre(weights: Floats, centre: Floats, step: float, next_step: float) -> float:
    """Centre the proximal term on w, which then moves on. Returns the gap's term ½‖Xᵀβ - w‖²."""
    gap = 0.0
    for j in range(len(weights)):
        lag = (weights[j] - centre[j]) * (1 / step - 1)
        centre[j], gap = weights[j], gap + lag * lag / 2
        weights[j] += next_step * lag
    return gap


@fastmath
def _squared_move(values: Floats, earlier: Floats) -> float:
    """How far they have moved. `earlier` then catches up."""
    square = 0.0
    for j in range(len(values)):
        square += (values[j] - earlier[j]) ** 2
        earlier[j] = values[j]
    return square


@fastmath
def _sweep_l2(
    rows: _Rows,
    losses: _Losses,
    visits: _Visits,
    n_active: int,
    last_violation: float,
    step: float,
    rho: float,
    intercept: float,
    beta: Floats,
    weights: Floats,
) -> tuple[int, float, float, float, float]:
    """Minimise over each active row's multiplier, and shrink away those firmly at a bound.

    Returns how many stay active, the worst violation, the change in Σβ, and the sums of the rows'
    duality gaps and losses as they were met.
    """
    (values, _, starts), order = rows, visits.order
    kept, violation, moved, gaps, total = 0, 0.0, 0.0, 0.0, 0.0
    _shuffle(visits, n_active)
    for position in range(n_active):
        _fetch_ahead(rows, losses.table, beta, order, position)
        i = order[position]
        first, last, score, square = starts[i], starts[i + 1], 0.0, 0.0
        for entry in range(first, last):
            score += values[entry] * weights[_column(rows, first, entry)]
            square += values[entry] * values[entry]
        residual = losses.table[i, TARGET] - intercept - rho * moved - score
        curvature, old = step * square + rho + 1e-300, beta[i]
        gap, loss = _gap_and_loss(losses, i, residual, old)
        gaps, total = gaps + gap, total + loss
        beta[i] = _best_multiplier(losses, i, residual, old, curvature)
        change = beta[i] - old
        if change != 0:
            for entry in range(first, last):
                weights[_column(rows, first, entry)] += step * change * values[entry]
            moved, violation = moved + change, max(violation, abs(change) * curvature)
        if change != 0 or abs(abs(residual) - losses.epsilon) <= last_violation:
            order[kept], order[position] = i, order[kept]
            kept += 1
    return kept, violation, moved, gaps, total


@fastmath
def _column_scales(rows: _Rows, unit: float, scales: Floats, least: Floats) -> float:
    """Each coordinate's σ up to a common factor, and each row's least curvature under those.

    σ undoes a column's units, and is smaller for one that many rows share. Returns the rows' mean
    curvature.
    """
    (values, _, starts), n_rows = rows, len(least)
    counts, squares = np.zeros(len(scales) - 1, np.float32), scales[1:]
    for i in range(n_rows):
        for entry in range(starts[i], starts[i + 1]):
            column = _column(rows, starts[i], entry)
            squares[column] += values[entry] * values[entry]
            counts[column] += values[entry] != 0
    for column in range(len(squares)):
        squares[column] = math.sqrt(counts[column]) / squares[column] if squares[column] else 1.0
    scales[0], total = 1 / (unit * unit * math.sqrt(n_rows)) if unit else 1.0, 0.0
    for i in range(n_rows):
        curvature = 1 / math.sqrt(n_rows)
        for entry in range(starts[i], starts[i + 1]):
            curvature += values[entry] ** 2 * squares[_column(rows, starts[i], entry)]
        least[i], total = _LEAST_CURVATURE * curvature, total + curvature
    return total / n_rows


@fastmath
def _working_set(
    theta: Floats, product: Floats, threshold: float, places: Array
) -> tuple[Indices, float]:
    """The coordinates that may move, and the penalised ones' largest |Zᵀβ|.

    `places` receives each one's place among them. The others get the intercept's, which is 0.
    """
    working, count, largest = np.empty(len(theta), np.intp), 1, threshold * abs(product[0])
    working[0] = 0
    for j in range(1, len(theta)):
        places[j] = 0
        if theta[j] != 0 or abs(product[j]) > _NEARLY_ENTERING:
            working[count], places[j] = j, count
            count, largest = count + 1, max(largest, abs(product[j]))
    return working[:count], largest


@fastmath
def _gather(
    rows: _Rows,
    losses: _Losses,
    unit: float,
    places: Array,
    theta: Floats,
    scales: Floats,
    beta: Floats,
    gathered: _Rows,
    curvatures: Floats,
) -> tuple[float, float]:
    """Copy the working columns, whose θ and scales are given. Returns the rows' gap and loss."""
    (values, _, starts), (kept_values, kept_places, kept_starts) = rows, gathered
    count, gaps, total, of_columns = uint64(0), 0.0, 0.0, places[1:]
    for i in range(len(beta)):
        first = starts[i]
        for entry in range(first, starts[i + 1]):
            place = of_columns[_column(rows, first, entry)]
            kept_values[count], kept_places[count] = values[entry], place
            count += uint64(place != 0)
        kept_starts[i + 1] = count
        residual, curvature = losses.table[i, TARGET] - unit * theta[0], unit * unit * scales[0]
        for entry in range(kept_starts[i], count):
            residual -= kept_values[entry] * theta[kept_places[entry]]
            curvature += kept_values[entry] ** 2 * scales[kept_places[entry]]
        gap, loss = _gap_and_loss(losses, i, residual, beta[i])
        curvatures[i], gaps, total = curvature, gaps + gap, total + loss
    return gaps, total


@inlined
def _soft_threshold(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@fastmath
def _sweeps_l1(
    rows: _Rows,
    losses: _Losses,
    visits: _Visits,
    curvatures: Floats,
    unit: float,
    threshold: float,
    sweeps: int,
    averaged: bool,
    beta: Floats,
    columns: Floats,
    centre: Floats,
) -> int:
    """As `_sweep_l2`, with θ/σ left in `centre` after each. Returns the entries and rows visited.

    `threshold` is that of the intercept, which is the first of `columns`. If `averaged`, β and
    `centre` end as their means over the sweeps.
    """
    (values, places, starts), order = rows, visits.order
    n_active, last_violation, swept = len(beta), math.inf, 0
    beta_total, centre_total = np.zeros(len(beta)), np.zeros(len(centre))
    for _ in range(sweeps):
        kept, violation = 0, 0.0
        _shuffle(visits, n_active)
        for position in range(n_active):
            _fetch_ahead(rows, losses.table, beta, order, position)
            i = order[position]
            first, last, old = starts[i], starts[i + 1], beta[i]
            score = unit * columns[0, _STEP] * _soft_threshold(columns[0, _ARGUMENT], threshold)
            for entry in range(first, last):
                j = places[entry]
                weight = columns[j, _STEP] * _soft_threshold(columns[j, _ARGUMENT], 1.0)
                score += values[entry] * weight
            residual = losses.table[i, TARGET] - score
            swept += 1 + np.intp(last - first)  # type: ignore[assignment]
            beta[i] = _best_multiplier(losses, i, residual, old, curvatures[i])
            change = beta[i] - old
            if change != 0:
                columns[0, _ARGUMENT] += change * unit
                for entry in range(first, last):
                    columns[places[entry], _ARGUMENT] += change * values[entry]
                violation = max(violation, abs(change) * curvatures[i])
            if change != 0 or abs(abs(residual) - losses.epsilon) <= last_violation:
                order[kept], order[position] = i, order[kept]
                kept += 1
        n_active, last_violation = kept, violation
        for j in range(len(centre)):
            moved = _soft_threshold(columns[j, _ARGUMENT], 1.0 if j else threshold)
            columns[j, _ARGUMENT] += moved - centre[j]
            centre[j], centre_total[j] = moved, centre_total[j] + moved
        for i in range(len(beta) * averaged):
            beta_total[i] += beta[i]
    if averaged:
        for i in range(len(beta)):
            beta[i] = beta_total[i] / sweeps
        for j in range(len(centre)):
            centre[j] = centre_total[j] / sweeps
    return swept
