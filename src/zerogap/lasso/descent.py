"""Coordinate descent on the columns themselves, for working sets too large for a Gram matrix.

Every few sweeps are extrapolated (Bertrand and Massias, 2021, "Anderson acceleration of coordinate
descent"). Where that is slow, conjugate gradients take Newton's step over the non-zero weights.
"""

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.lasso.columns import Submatrix
from zerogap.linalg.cg import conjugate_gradients
from zerogap.linalg.cholesky import EPSILON
from zerogap.linalg.coordinate_descent import Penalty, sweep_columns, unsigned_compressed
from zerogap.linalg.l1_quadratic import Solutions, duality_gap

_EXTRAPOLATED_SWEEPS = 5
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
    descent, rows = _Descent(submatrix, target, roots), []
    for alpha in alphas:
        rows.append(descent.minimise(penalty.times(alpha), start, gap, max_rounds))
        start = rows[-1][0]
    return Solutions(*map(np.array, zip(*rows, strict=True)))


class _Descent:
    def __init__(self, submatrix: Submatrix, target: Floats, roots: Floats) -> None:
        self._submatrix, self._target, self._roots = submatrix, target, roots
        self._columns, self._squares = unsigned_compressed(submatrix.rows), submatrix.squares()
        self._gradient_at_zero = -(submatrix.rows @ target)

    def _residual(self, weights: Floats) -> Floats:
        return residuals_of(self._submatrix, self._target, self._roots, weights)

    def _objective(self, weights: Floats, penalty: Penalty) -> float:
        residual = self._residual(weights)
        return float(residual @ residual) / 2 + penalty.value(weights)

    def minimise(
        self, penalty: Penalty, weights: Floats, wanted_gap: float, max_rounds: int
    ) -> tuple[Floats, float, float, int]:
        rounds, idle, objective = 0, 0, np.inf
        while True:
            rounds, before = rounds + 1, objective
            weights, objective = self._extrapolated_sweeps(weights, penalty)
            if rounds % _ROUNDS_BEFORE_NEWTON == 0:
                weights, objective = self._newton_step(
                    weights, objective, penalty, weights != 0, rounds // _ROUNDS_BEFORE_NEWTON - 1
                )
            # Any correlation left in an unpenalised column would void the dual point.
            if (is_free := (penalty.l1 == 0) & (penalty.l2 == 0) & (weights != 0)).any():
                for _ in range(3):
                    weights, objective = self._newton_step(weights, objective, penalty, is_free)
            residual = self._residual(weights)
            squares, correlations = float(residual @ residual), self._submatrix.rows @ residual
            gap = duality_gap(weights, correlations * ~is_free, squares, penalty, 1.0)
            idle = idle + 1 if before - objective <= EPSILON * objective else 0
            if gap <= wanted_gap or rounds >= max_rounds or idle >= _IDLE_ROUNDS:
                return weights, squares, gap, rounds

    def _extrapolated_sweeps(self, weights: Floats, penalty: Penalty) -> tuple[Floats, float]:
        iterates = np.empty((_EXTRAPOLATED_SWEEPS + 1, len(weights)))
        image = weights @ self._submatrix.rows
        weights, offsets = weights.copy(), self._submatrix.offsets
        for iterate in iterates:
            sweep_columns(
                self._columns,
                offsets,
                self._squares,
                penalty,
                weights,
                self._gradient_at_zero,
                image,
                1,
                0.0,
            )
            iterate[:] = weights
        objective, moves = self._objective(weights, penalty), np.diff(iterates, axis=0)
        products = (moves * self._squares) @ moves.T
        shares = np.linalg.lstsq(products, np.ones(len(moves)), rcond=None)[0]
        if shares.sum() > 0:
            ahead = shares / shares.sum() @ iterates[1:]
            ahead[ahead * weights <= 0] = 0
            if (lower := self._objective(ahead, penalty)) < objective:
                return ahead, lower
        return weights, objective

    def _newton_step(
        self, weights: Floats, objective: float, penalty: Penalty, is_moved: Array, drops: int = 0
    ) -> tuple[Floats, float]:
        """Towards the minimum over some weights with their signs held, stopping each at zero.

        If some stop, the others take up to `drops` further steps.
        """
        rows, signs = self._submatrix.rows, np.sign(weights)
        diagonal = self._squares + penalty.l2
        inverse = np.divide(1, diagonal, np.zeros(len(weights)), where=is_moved & (diagonal > 0))
        slope = rows @ self._residual(weights) - penalty.l2 * weights - penalty.l1 * signs

        def times(v: Floats) -> Floats:
            image = rows @ residuals_of(self._submatrix, np.zeros(1), self._roots, -v)
            return image + penalty.l2 * v  # type: ignore[no-any-return]

        step = conjugate_gradients(times, slope, inverse.__mul__, _CG_STEPS, _CG_TOL).solution
        has_kink = (penalty.l1 > 0) | penalty.positive
        with np.errstate(all="ignore"):
            crossings = np.where(has_kink & (step * signs < 0), -weights / step, np.inf)
        first = min(crossings.min(), 1.0)  # Up to here the objective is sure to fall.
        best = weights, objective * (1 + 4 * EPSILON)
        for length in [first, *(half for half in _LENGTHS if half > first)]:
            ahead = np.where(crossings <= length, 0.0, weights + length * step)
            if (value := self._objective(ahead, penalty)) <= best[1]:
                best = ahead, value
        if first < 1 and drops and np.count_nonzero(best[0]) < np.count_nonzero(weights):
            return self._newton_step(*best, penalty, is_moved & (best[0] != 0), drops - 1)
        return best
