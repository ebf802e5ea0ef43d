"""A primal-dual interior-point method for an L1 penalty and a squared loss, on few rows in memory.

Under a weak penalty the problem is all but a linear programme, and proximal Newton steps zigzag.
Write θ = u - v, give each side of a row that has a cost a multiplier α, and let A be the rows
signed by side. At the optimum, each of u, v and α is zero unless its slack is:

    1 - Aᵀα,   1 + Aᵀα,   α/2cost + Aθ + sign·b - target.

A free intercept b makes Σ sign·α zero. Each iteration factors one matrix of rows by rows.
"""

from collections.abc import Iterator

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.data import products
from zerogap.linalg.cholesky import regularised_solver
from zerogap.linalg.mehrotra import NewtonSolver, PrimalDual, predictor_corrector
from zerogap.svm.linear.primal import Budget, Candidate, Primal, side_by_side
from zerogap.svm.linear.smoothed_loss import TARGET, sides_with_costs

_FIRST_MARGIN = 10.0  # The slack of each α at the start.
_FIRST_GAP = 1e-7  # From this relative gap on, it is clear which weights are zeros.
_LAST_GAP = 1e-14  # Rounding.


def interior_point(primal: Primal, budget: Budget) -> Iterator[Candidate]:
    system = _L1System(primal)
    if budget.exhausted() or not system.gap > _LAST_GAP:
        return
    for falls in predictor_corrector(system.point, system.linearise):
        budget.iterations += 1
        budget.report(gap := system.gap)
        if gap < _FIRST_GAP:
            yield system.candidate(vanishes=falls.multipliers > falls.slacks)
        if budget.exhausted() or not gap > _LAST_GAP:
            return


class _L1System:
    """The KKT conditions above. The point's multipliers are u, v and α, end to end."""

    def __init__(self, primal: Primal) -> None:
        self._primal, X, table, model = primal, primal.rows.X, primal.rows.y, primal.model
        self._rows, self._signs, costs = sides_with_costs(table)
        self._targets = self._signs * table[self._rows, TARGET] - model.epsilon
        self._ridge = 0.5 / costs
        units = np.full((len(costs), 1), model.unit * primal.penalised[0])
        self._Z = Z = side_by_side(units, products.shifted(X[self._rows], model.shift))
        self._cuts = [Z.shape[1], 2 * Z.shape[1]]
        # Steps stay short for long after a start that is smaller than the optimum. So each α starts
        # as if its row missed the margin by one, and each slack beyond what those α's can ask.
        alpha, self._intercept = 2 * costs, np.zeros(1)
        slacks = np.tile(1 + alpha.mean() * np.sqrt((Z * Z).sum(0)), 2)
        self.point = PrimalDual(
            np.append(slacks, np.full(len(alpha), _FIRST_MARGIN)),
            np.append(_FIRST_MARGIN * alpha.mean() / slacks, alpha),
            (self._intercept,),
        )

    def linearise(self) -> NewtonSolver:
        Z, signs, (slacks, values, _) = self._Z, self._signs, self.point
        u, v, alpha = np.split(values, self._cuts)
        scale_u, scale_v, scale_alpha = np.split(values / slacks, self._cuts)
        scaled = Z * np.sqrt(scale_u + scale_v)
        normal = products.dense(scaled @ scaled.T)
        solve = regularised_solver(normal, normal.diagonal() + self._ridge + 1 / scale_alpha)
        solved_ones, correlations = solve(np.ones(len(signs))), (signs * alpha) @ Z
        margins = self._ridge * alpha + signs * (Z @ (u - v) + self._intercept) - self._targets
        true_slacks = np.concatenate([1 - correlations, 1 + correlations, margins])

        def step(wanted: Floats) -> PrimalDual:
            right_u, right_v, right_alpha = np.split(wanted / values - true_slacks, self._cuts)
            beta = solve(signs * right_alpha - Z @ (scale_u * right_u - scale_v * right_v))
            intercept = np.zeros(1)
            if not self._primal.penalised[0]:
                intercept += (beta.sum() + signs @ alpha) / solved_ones.sum()
                beta -= intercept * solved_ones
            change = beta @ Z
            moves = np.concatenate(
                [scale_u * (right_u + change), scale_v * (right_v - change), signs * beta]
            )
            return PrimalDual((wanted - slacks * moves) / values - slacks, moves, (intercept,))

        return step

    @property
    def gap(self) -> float:
        u, v, alpha = np.split(self.point.multipliers, self._cuts)
        objective = u.sum() + v.sum() + self._ridge @ alpha**2 / 2
        return float(self.point.complementarity / objective)

    def candidate(self, vanishes: Array) -> Candidate:
        """The point, with exact zeros for the variables that are on their way there."""
        u, v, alpha = np.split(np.where(vanishes, 0.0, self.point.multipliers), self._cuts)
        theta = u - v
        if not self._primal.penalised[0]:
            theta[0] = self._intercept[0]
        beta = np.bincount(self._rows, self._signs * alpha, self._primal.n_rows)
        return self._primal.listing(theta, beta.astype(float))
