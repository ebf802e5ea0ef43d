"""The exact optimum of a `Primal` of few rows, from its dual and the dense QP solver.

A row has one dual variable, or one for each side that has a cost. Each unpenalised coordinate fixes
the sum of a group: the intercept that of all rows, and a last column, if any, that of the later
rows, which it marks with ones.
"""

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.data import products
from zerogap.runtime.progress import Control
from zerogap.svm.dense_qp import solve_dense
from zerogap.svm.dual_qp import DualProblem, restore_sums
from zerogap.svm.linear.primal import Candidate, Iterate, Primal, RowModel
from zerogap.svm.linear.smoothed_loss import BETA, COST_ABOVE, COST_BELOW, sides_with_costs

MOST_POLISHED_ROWS = 2500  # Factoring a matrix of more rows by rows takes seconds.
# A multiplier this near a bound, relative to the largest, does not pin the intercept down.
_AT_BOUND = 1e-11
# Free rows further than this from the margin show that Σβx has lost digits by cancelling.
_OFF_MARGIN = 1e-11
# An optimum needs no more free variables than features, and active-set steps pay for each. A start
# may have so many for each feature, and a few more.
_FREE_PER_FEATURE, _SPARE_FREE = 2, 10
_DEPENDENT = 1e-10  # Free rows that are this close to dependent count as such.
_MOST_REFINED = 1_000_000  # Entries of the free rows; beyond it their SVD takes seconds.


def polish(primal: Primal, at: Iterate, control: Control) -> Candidate:
    """Solve a problem in memory, starting from the multipliers at `at`."""
    dual = _DenseDual(primal, at)
    beta, gradient = dual.solve(control)
    multipliers = np.asarray(np.bincount(dual.rows, beta, primal.n_rows), float)
    product = primal.model.transposed_times(primal.rows.X, multipliers, multipliers.sum())
    theta = dual.theta_at_zero + primal.penalised * product
    margin = _AT_BOUND * np.abs(beta).max()
    may_fall, may_rise = beta > dual.lower + margin, beta < dual.upper - margin
    if not primal.penalised[0]:
        rhos = [_rho(gradient[group], may_fall[group], may_rise[group]) for group in dual.groups]
        theta[0] -= rhos[0]
        theta[-1] -= rhos[-1] - rhos[0]
    theta += dual.refinement(theta, beta, may_fall & may_rise)
    return primal.listing(theta, multipliers)


def _rho(gradient: Floats, may_fall: Array, may_rise: Array) -> float:
    """The middle of the range in which the multiplier of a group's sum may lie, as in LIBSVM."""
    falling, rising = gradient[may_fall], gradient[may_rise]
    if len(falling) and len(rising):
        return float(falling.max() + rising.min()) / 2
    if len(falling):
        return float(falling.max())
    return float(rising.min()) if len(rising) else 0.0


def _variables(table: Floats, model: RowModel) -> tuple[Indices, Floats, Floats, Floats | float]:
    """Each variable's row, its bounds, and the residual at which it is free."""
    if not (model.epsilon or model.squared):  # The dual is then smooth at β = 0.
        return np.arange(len(table)), -table[:, COST_BELOW], table[:, COST_ABOVE].copy(), 0.0
    rows, signs, costs = sides_with_costs(table)
    bounds = signs * costs
    return rows, np.minimum(bounds, 0), np.maximum(bounds, 0), signs * model.epsilon


class _DenseDual:
    def __init__(self, primal: Primal, at: Iterate) -> None:
        self._primal, block, model = primal, primal.rows, primal.model
        self._X = products.shifted(block.X, model.shift)
        # θ at β = 0. Keeping the intercepts keeps any offset of the targets out of the linear term.
        self.theta_at_zero = np.where(primal.penalised, primal.linear, at.theta)
        self.rows, self.lower, self.upper, self._tube = _variables(block.y, model)
        self._linear = self._tube - model.residuals(block, self.theta_at_zero)[self.rows]
        self._ridge: Floats | float = 0.0
        costs = self.upper - self.lower
        if model.squared:  # No row's loss exceeds the whole loss at β = 0, which bounds β.
            room = 1 + 4 * np.sqrt((costs @ self._linear**2) / costs)
            self.lower, self.upper = self.lower * room, self.upper * room
            self._ridge = 0.5 / costs
        self._start = model.derivatives(block, at)[BETA][self.rows].clip(self.lower, self.upper)
        self.groups, self._sums = [slice(0, len(costs))], [-primal.linear[0]]
        if not primal.penalised[-1]:
            split = len(costs) - int(products.dense(self._X[:, -1:])[self.rows].sum())
            self.groups = [slice(0, split), slice(split, len(costs))]
            self._sums = [primal.linear[-1] - primal.linear[0], -primal.linear[-1]]

    def solve(self, control: Control) -> tuple[Floats, Floats]:
        """β and the dual's gradient there."""
        K, count = self._kernel_matrix(), len(self.rows)
        linear, lower, upper, start = self._linear, self.lower, self.upper, self._start
        if self._primal.penalised[0]:  # No sum is fixed: a slack variable takes it up.
            K, room = np.pad(K + self._primal.model.unit**2, (0, 1)), 2 * (upper - lower).sum()
            linear, start = np.append(linear, 0), np.append(start, 0)
            lower, upper = np.append(lower, -room), np.append(upper, room)
            dual = DualProblem(np.arange(count + 1), linear, lower, upper, count + 1, start)
        else:
            sums = np.zeros(count)
            for group, total in zip(self.groups, self._sums, strict=True):
                sums[group][:1] = total
            dual = DualProblem(np.arange(count), linear, lower, upper, self.groups[0].stop, sums)
            dual = dual._replace(start=restore_sums(start, dual))
        if not self._primal.model.squared:
            self._move_to_vertex(dual.start)
        solution = solve_dense(K, dual, control)
        return solution.beta[:count], solution.gradient[:count]

    def refinement(self, theta: Floats, beta: Floats, free: Array) -> Floats | float:
        """The least change to θ that puts the free rows where the KKT conditions want them."""
        model, rows = self._primal.model, self.rows[free]
        wanted = (self._tube + self._ridge * beta)[free]
        errors = model.residuals(self._primal.rows, theta)[rows] - wanted
        worst = np.abs(errors).max(initial=0)
        if not _OFF_MARGIN < worst < np.inf or len(rows) * len(theta) > _MOST_REFINED:
            return 0.0
        Z = np.column_stack([np.full(len(rows), model.unit), products.dense(self._X[rows])])
        scale = np.abs(Z).max(0)
        scale[scale == 0] = 1
        change: Floats = np.linalg.lstsq(Z / scale, errors, rcond=_DEPENDENT)[0] / scale
        return change

    def _kernel_matrix(self) -> Floats:
        X = self._X if len(self.groups) == 1 else self._X[:, :-1]
        K = products.dense(X @ X.T)
        if len(self.rows) != len(K) or not np.diff(self.rows).all():
            K = K.take(self.rows, 0).take(self.rows, 1)
        K = np.ascontiguousarray(K)
        K.flat[:: len(K) + 1] += self._ridge
        return K

    def _move_to_vertex(self, beta: Floats) -> None:
        """Where too many variables are free, put them at their bounds, keeping their sum."""
        for group in self.groups:
            values, lower, upper = beta[group], self.lower[group], self.upper[group]
            free = (lower < values) & (values < upper)
            if free.sum() > _FREE_PER_FEATURE * len(self.theta_at_zero) + _SPARE_FREE:
                widths = (upper - lower)[free]
                filled = (values - lower)[free].sum() - (widths.cumsum() - widths)
                values[free] = np.where(filled < widths, lower[free] + filled.clip(0), upper[free])
