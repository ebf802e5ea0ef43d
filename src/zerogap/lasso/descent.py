"""Coordinate descent on the columns themselves, for working sets too large for a Gram matrix.

Every few sweeps are extrapolated (Bertrand and Massias, 2021, "Anderson acceleration of coordinate
descent"). Where that is slow, conjugate gradients take Newton's step over the non-zero weights.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from zerogap.arrays import Array, Floats
from zerogap.lasso.columns import Submatrix
from zerogap.linalg.cg import conjugate_gradients
from zerogap.linalg.cholesky import EPSILON, RIDGE, append, solve, solve_transposed
from zerogap.linalg.coordinate_descent import (
    Compressed,
    Penalty,
    sweep_columns,
    unsigned_compressed,
)
from zerogap.linalg.l1_quadratic import Solutions, duality_gap
from zerogap.runtime.jit import fastmath

_EXTRAPOLATED_SWEEPS = 5
_FIRST_RATE = 0.3  # What a sweep is taken to leave of the gap, until two can be compared.
_ROUNDS_BEFORE_NEWTON = 4
_CG_STEPS, _CG_TOL = 100, 1e-8  # The second is relative to the first squared residual.
_LENGTHS = 1.0, 0.5, 0.2, 0.05, 0.01  # Of a step, to try beside its first change of sign.
_IDLE_ROUNDS = 2 * _ROUNDS_BEFORE_NEWTON  # So many that gain nothing show that rounding rules.


def residuals_of(submatrix: Submatrix, target: Floats, roots: Floats, weights: Floats) -> Floats:
    """t - Zw, for a vector of weights or for each row of a matrix. `roots` is √D."""
    residuals: Floats = target - weights @ submatrix.rows
    return residuals + (weights @ submatrix.offsets)[..., None] * roots


def descend(
    submatrix: Submatrix,
    target: Floats,
    roots: Floats,
    penalty: Penalty,
    alphas: Floats,
    start: Floats,
    gap: float,
    max_rounds: int,
) -> Solutions:
    """As `l1_quadratic.minimise`. A round of several sweeps counts as one."""
    descent, count = _Descent(submatrix, target, roots), len(alphas)
    weights, rounds = np.empty((count, len(start))), np.empty(count, np.intp)
    found = Solutions(weights, np.empty(count), np.empty(count), rounds)
    has_free = not ((penalty.l1 + penalty.l2).all() and alphas.all())
    for place, alpha in enumerate(alphas):
        if place > 1 and (run := alphas[place - 2] - alphas[place - 1]) > 0:
            ratio = min((alphas[place - 1] - alpha) / run, 1.0)  # The path is nearly straight.
            ahead = start + ratio * (start - found.weights[place - 2])
            start = ahead * (ahead * start > 0)
        start, found.squares[place], found.gaps[place], found.sweeps[place] = descent.minimise(
            penalty.times(alpha), start.copy(), gap, max_rounds, has_free
        )
        found.weights[place] = start
    return found


class _Rows(NamedTuple):
    """A `Submatrix` and its target, for compiled code."""

    columns: Compressed
    offsets: Floats
    squares: Floats
    target: Floats
    roots: Floats


@fastmath
def _image(rows: _Rows, weights: Floats) -> Floats:
    """The stored columns times the weights, less the target."""
    (values, indices, starts), image = rows.columns, np.empty(len(rows.target))
    for row in range(len(image)):
        image[row] = -rows.target[row]
    for j in range(len(weights)):
        weight, start, stop = weights[j], starts[j], starts[j + 1]
        if weight != 0 and len(indices):
            for entry in range(start, stop):
                image[indices[entry]] += weight * values[entry]
        elif weight != 0:
            for row in range(uint64(stop - start)):
                image[row] += weight * values[start + row]
    return image


@fastmath
def _residual(
    rows: _Rows, penalty: Penalty, weights: Floats, image: Floats
) -> tuple[Floats, float, float]:
    """t - Zw, its squared length, and the objective."""
    residual, offset, squares, value = np.empty(len(image)), 0.0, 0.0, 0.0
    for j in range(len(weights)):
        offset += rows.offsets[j] * weights[j]
        value += penalty.l1[j] * abs(weights[j]) + penalty.l2[j] * weights[j] ** 2 / 2
    for row in range(len(image)):
        residual[row] = offset * rows.roots[row] - image[row]
        squares += residual[row] ** 2
    return residual, squares, squares / 2 + value


@fastmath
def _correlations(rows: _Rows, residual: Floats) -> Floats:
    (values, indices, starts), correlations = rows.columns, np.empty(len(rows.offsets))
    for j in range(len(correlations)):
        total, start, stop = 0.0, starts[j], starts[j + 1]
        if len(indices):
            for entry in range(start, stop):
                total += values[entry] * residual[indices[entry]]
        else:
            for row in range(uint64(stop - start)):
                total += values[start + row] * residual[row]
        correlations[j] = total
    return correlations


@fastmath
def _extrapolated(iterates: Floats, squares: Floats) -> Floats:
    """The mix of the iterates whose moves cancel best. No weight changes its sign."""
    count, width = len(iterates) - 1, iterates.shape[1]
    factor, shares, ahead = np.empty((count, count)), np.empty(count), np.zeros(width)
    for k in range(count):
        for i in range(k + 1):
            total = 0.0
            for j in range(width):
                move = iterates[k + 1, j] - iterates[k, j]
                total += squares[j] * move * (iterates[i + 1, j] - iterates[i, j])
            shares[i] = total
        shares[k] *= 1 + RIDGE
        append(factor, k, shares, RIDGE * shares[k])
    for k in range(count):
        shares[k] = 1.0
    solve_transposed(factor, count, shares)
    solve(factor, count, shares)
    total = 0.0
    for k in range(count):
        total += shares[k]
        for j in range(width):
            ahead[j] += shares[k] * iterates[k + 1, j]
    for j in range(width):
        ahead[j] = ahead[j] / total if ahead[j] / total * iterates[count, j] > 0 else 0.0
    return ahead


@fastmath
def _round(
    rows: _Rows, penalty: Penalty, weights: Floats, wanted_gap: float
) -> tuple[float, float, float]:
    """Sweep and extrapolate, or stop at the wanted gap. Returns the objective, ‖r‖² and the gap."""
    iterates, zeros = np.empty((_EXTRAPOLATED_SWEEPS + 2, len(weights))), np.zeros(len(weights))
    image, before, squares, objective, gap = _image(rows, weights), 0.0, 0.0, 0.0, 0.0
    for j in range(len(weights)):
        iterates[0, j] = weights[j]
    for sweep in range(1, len(iterates)):
        once: Any = np.intp(1)  # A literal would compile another signature.
        sweep_columns(
            rows.columns, rows.offsets, rows.squares, penalty, weights, zeros, image, once, 0.0
        )
        error = size = 0.0  # Their product is about the gap before this sweep.
        for j in range(len(weights)):
            error = max(error, rows.squares[j] * abs(weights[j] - iterates[sweep - 1, j]))
            iterates[sweep, j], size = weights[j], size + abs(weights[j])
        rate, before = min(error / before, 1.0) if before else _FIRST_RATE, error
        is_last = sweep == len(iterates) - 1
        if not is_last and rate * error * size > wanted_gap:
            continue
        residual, squares, objective = _residual(rows, penalty, weights, image)
        if is_last:
            ahead = _extrapolated(iterates[1:], rows.squares)
            trial = _residual(rows, penalty, ahead, _image(rows, ahead))
            if trial[2] < objective:
                residual, squares, objective = trial
                for j in range(len(weights)):
                    weights[j] = ahead[j]
        gap = duality_gap(weights, _correlations(rows, residual), squares, penalty, 1.0)
        if gap <= wanted_gap:
            break
    return objective, squares, gap


class _Descent:
    def __init__(self, submatrix: Submatrix, target: Floats, roots: Floats) -> None:
        columns, self._squares = unsigned_compressed(submatrix.rows), submatrix.squares
        self._rows = _Rows(columns, submatrix.offsets, submatrix.squares, target, roots)

    def _at(self, weights: Floats, penalty: Penalty) -> tuple[Floats, float, float]:
        return _residual(self._rows, penalty, weights, _image(self._rows, weights))

    def minimise(
        self, penalty: Penalty, weights: Floats, wanted_gap: float, max_rounds: int, has_free: bool
    ) -> tuple[Floats, float, float, int]:
        """`weights` are overwritten. `has_free` says whether some column has no penalty."""
        rounds, idle, objective = 0, 0, np.inf
        while True:
            rounds, before = rounds + 1, objective
            objective, squares, gap = _round(self._rows, penalty, weights, wanted_gap)
            takes_newton = gap > wanted_gap and rounds % _ROUNDS_BEFORE_NEWTON == 0
            if takes_newton:
                weights, objective = self._newton_step(
                    weights, objective, penalty, weights != 0, rounds // _ROUNDS_BEFORE_NEWTON - 1
                )
            if takes_newton or has_free:
                # Any correlation left in an unpenalised column would void the dual point.
                is_free = (penalty.l1 == 0) & (penalty.l2 == 0) & (weights != 0)
                for _ in range(3 if is_free.any() else 0):
                    weights, objective = self._newton_step(weights, objective, penalty, is_free)
                residual, squares, _ = self._at(weights, penalty)
                correlations = _correlations(self._rows, residual) * ~is_free
                gap = duality_gap(weights, correlations, squares, penalty, 1.0)
            idle = idle + 1 if before - objective <= EPSILON * objective else 0
            if gap <= wanted_gap or rounds >= max_rounds or idle >= _IDLE_ROUNDS:
                return weights, squares, gap, rounds

    def _newton_step(
        self, weights: Floats, objective: float, penalty: Penalty, is_moved: Array, drops: int = 0
    ) -> tuple[Floats, float]:
        """Towards the minimum over some weights with their signs held, stopping each at zero.

        If some stop, the others take up to `drops` further steps.
        """
        rows, signs = self._rows._replace(target=np.zeros_like(self._rows.target)), np.sign(weights)
        diagonal = self._squares + penalty.l2
        inverse = np.divide(1, diagonal, np.zeros(len(weights)), where=is_moved & (diagonal > 0))
        slope = _correlations(rows, self._at(weights, penalty)[0])
        slope -= penalty.l2 * weights + penalty.l1 * signs

        def times(v: Floats) -> Floats:
            residual = _residual(rows, penalty, v, _image(rows, v))[0]
            product: Floats = penalty.l2 * v - _correlations(rows, residual)
            return product

        step = conjugate_gradients(times, slope, inverse.__mul__, _CG_STEPS, _CG_TOL).solution
        has_kink = (penalty.l1 > 0) | penalty.positive
        with np.errstate(all="ignore"):
            crossings = np.where(has_kink & (step * signs < 0), -weights / step, np.inf)
        first = min(crossings.min(), 1.0)  # Up to here the objective is sure to fall.
        best = weights, objective * (1 + 4 * EPSILON)
        for length in [first, *(half for half in _LENGTHS if half > first)]:
            ahead = np.where(crossings <= length, 0.0, weights + length * step)
            if (value := self._at(ahead, penalty)[2]) <= best[1]:
                best = ahead, value
        if first < 1 and drops and np.count_nonzero(best[0]) < np.count_nonzero(weights):
            return self._newton_step(*best, penalty, is_moved & (best[0] != 0), drops - 1)
        return best
