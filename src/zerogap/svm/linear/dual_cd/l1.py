"""Sweeps under an L1 penalty, in rounds: a pass over all the rows, then sweeps on a working set."""

import math
from collections.abc import Iterator

import numpy as np
from numpy import uint64

from zerogap.arrays import Array, Floats, Indices
from zerogap.linalg.coordinate_descent import Compressed
from zerogap.runtime.jit import fastmath, inlined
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
from zerogap.svm.linear.primal import Budget, Candidate, Primal
from zerogap.svm.linear.smoothed_loss import COSTS, TARGET

_FIRST_STEP, _STIFFEST = 24.0, 25.0  # σ starts as if cost·|x| were at most the latter.
_NEARLY_ENTERING = 0.8  # A column with a larger |Xᵀβ| is in the working set.
_LEAST_CURVATURE = 0.1  # Of a whole row's, lest β overshoot for the columns that are left out.
_FEWEST_SWEEPS, _MOST_SWEEPS = 15, 300  # In a round, after the first few.
_MOST_SWEPT = 100_000_000  # Entries in a round, which Ctrl-C must wait for.
_IDLE_ROUNDS = 40  # So many that do not halve the gap show that another method is needed.
_ARGUMENT, _STEP = range(2)  # θ = σ·soft_threshold(argument), and σ.


def descend(
    primal: Primal,
    rows: Compressed,
    theta: Floats,
    beta: Floats | None,
    budget: Budget,
    last_iteration: float,
    seed: int,
) -> Iterator[Candidate]:
    """Candidates, starting from θ and from β or zeros. Each round is an iteration."""
    losses, visits = Losses.of(primal), Visits.of(primal.n_rows, seed)
    beta = np.zeros(primal.n_rows) if beta is None else losses.clipped(beta)
    n_rows, unit, threshold = primal.n_rows, primal.model.unit, float(primal.penalised[0])
    scales, least = np.zeros(len(theta)), np.empty(n_rows)
    mean_curvature = _column_scales(rows, unit, scales, least)
    size = math.sqrt(float(rows[0] @ rows[0]) / (len(rows[0]) or 1)) or 1.0
    stiffness = min(size * float(losses.table[:, COSTS].sum()) / n_rows, _STIFFEST)
    step = _FIRST_STEP * size / math.sqrt(stiffness or 1) / (mean_curvature or 1)
    theta, places = theta.copy(), np.zeros(len(theta), np.uint32)
    entries, curvatures = len(rows[0]), np.empty(n_rows)
    gathered = np.empty(entries + 1), np.empty(entries + 1, np.uint32), np.zeros_like(rows[2])
    count, sweeps, halved_gap, idle = 0, 1, math.inf, 0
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
        if gap <= budget.target_gap:
            yield dual_candidate(theta.copy(), beta)
            if budget.is_refining:  # The last digits come sooner by Newton's steps.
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
        swept = _sweeps(*problem, sweeps, averaged, beta, columns, centre) / sweeps
        theta[working] = centre * columns[:, _STEP]
        if (count := count + sweeps) > SWEEPS_BETWEEN_BALANCES:
            primal_move = float(((theta[working] - weights) ** 2 / units).sum())
            step = balanced(step, primal_move, float(curvatures @ (beta - earlier_beta) ** 2))
        wanted = min(max(_FEWEST_SWEEPS, count / 6, 3 * entries / swept), _MOST_SWEEPS)
        sweeps = math.ceil(min(2 * sweeps, wanted, _MOST_SWEPT / swept))
    yield dual_candidate(theta, beta)


@fastmath
def _column_scales(rows: Compressed, unit: float, scales: Floats, least: Floats) -> float:
    """Each coordinate's σ up to a common factor, and each row's least curvature under those.

    σ undoes a column's units, and is smaller for one that many rows share. Returns the rows' mean
    curvature.
    """
    (values, _, starts), n_rows = rows, len(least)
    counts, squares = np.zeros(len(scales) - 1, np.float32), scales[1:]
    for i in range(n_rows):
        for entry in range(starts[i], starts[i + 1]):
            column = column_of(rows, starts[i], entry)
            squares[column] += values[entry] * values[entry]
            counts[column] += values[entry] != 0
    for column in range(len(squares)):
        squares[column] = math.sqrt(counts[column]) / squares[column] if squares[column] else 1.0
    scales[0], total = 1 / (unit * unit * math.sqrt(n_rows)) if unit else 1.0, 0.0
    for i in range(n_rows):
        curvature = 1 / math.sqrt(n_rows)
        for entry in range(starts[i], starts[i + 1]):
            curvature += values[entry] ** 2 * squares[column_of(rows, starts[i], entry)]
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
    rows: Compressed,
    losses: Losses,
    unit: float,
    places: Array,
    theta: Floats,
    scales: Floats,
    beta: Floats,
    gathered: Compressed,
    curvatures: Floats,
) -> tuple[float, float]:
    """Copy the working columns, whose θ and scales are given. Returns the rows' gap and loss."""
    (values, _, starts), (kept_values, kept_places, kept_starts) = rows, gathered
    count, gaps, total, of_columns = uint64(0), 0.0, 0.0, places[1:]
    for i in range(len(beta)):
        first = starts[i]
        for entry in range(first, starts[i + 1]):
            place = of_columns[column_of(rows, first, entry)]
            kept_values[count], kept_places[count] = values[entry], place
            count += uint64(place != 0)
        kept_starts[i + 1] = count
        residual, curvature = losses.table[i, TARGET] - unit * theta[0], unit * unit * scales[0]
        for entry in range(kept_starts[i], count):
            residual -= kept_values[entry] * theta[kept_places[entry]]
            curvature += kept_values[entry] ** 2 * scales[kept_places[entry]]
        gap, loss = gap_and_loss(losses, i, residual, beta[i])
        curvatures[i], gaps, total = curvature, gaps + gap, total + loss
    return gaps, total


@inlined
def _soft_threshold(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@fastmath
def _sweeps(
    rows: Compressed,
    losses: Losses,
    visits: Visits,
    curvatures: Floats,
    unit: float,
    threshold: float,
    sweeps: int,
    averaged: bool,
    beta: Floats,
    columns: Floats,
    centre: Floats,
) -> int:
    """Sweep with shrinking, and centre on θ after each. Returns the entries and rows visited.

    `centre` is θ/σ. `threshold` is that of the intercept, which is the first of `columns`. If
    `averaged`, β and `centre` end as their means over the sweeps.
    """
    (values, places, starts), order = rows, visits.order
    n_active, last_violation, swept = len(beta), math.inf, 0
    beta_total, centre_total = np.zeros(len(beta)), np.zeros(len(centre))
    for sweep in range(sweeps):
        if sweep % SWEEPS_BETWEEN_UNSHRINKS == 0:
            n_active = len(beta)
        kept, violation = 0, 0.0
        shuffle(visits, n_active)
        for position in range(n_active):
            fetch_ahead(rows, losses.table, beta, order, position)
            i = order[position]
            first, last, old = starts[i], starts[i + 1], beta[i]
            score = unit * columns[0, _STEP] * _soft_threshold(columns[0, _ARGUMENT], threshold)
            for entry in range(first, last):
                j = places[entry]
                weight = columns[j, _STEP] * _soft_threshold(columns[j, _ARGUMENT], 1.0)
                score += values[entry] * weight
            residual = losses.table[i, TARGET] - score
            swept += 1 + np.intp(last - first)  # type: ignore[assignment]
            beta[i] = best_multiplier(losses, i, residual, old, curvatures[i])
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
