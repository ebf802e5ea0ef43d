"""The exact optimum of a `Primal` of few rows, through its dual.

A row has one variable, or one for each side that has a cost. Each unpenalised coordinate fixes the
sum of a group: the intercept that of all rows, and a last column, if any, that of the later rows
which it marks with ones.
"""

from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.data import products
from zerogap.data.dataset import Block
from zerogap.runtime.progress import Control
from zerogap.svm.dense_qp import solve_dense
from zerogap.svm.dual_qp import DualProblem, restore_sums
from zerogap.svm.linear.primal import Candidate, Point, Primal, RowModel
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW

# A multiplier this near a bound, relative to the largest, does not pin the intercept down.
_AT_BOUND = 1e-11
# Free rows further than this from the margin show that Σβx has lost digits by cancelling.
_ROUGH = 1e-11
# An optimum needs no more free variables than features, and active-set steps pay for each.
_CROWDED, _CROWD = 2, 10
_DEPENDENT = 1e-10  # Free rows that are this close to dependent count as such.
_MOST_REFINED = 1_000_000  # Entries of the free rows; beyond it their SVD takes seconds.


def finish(problem: Primal, at: Point, control: Control) -> Candidate:
    """Solve a problem in memory, starting from the multipliers at `at`."""
    rows = problem.rows
    dual = _Dual(problem, rows, at)
    beta, gradient = dual.solve(control)
    multipliers: Any = np.bincount(dual.owners, beta, len(rows.y))
    pull = problem.model.pull(rows.X, multipliers, multipliers.sum())
    plane = dual.base + problem.penalised * pull
    margin = _AT_BOUND * np.abs(beta).max()
    may_fall, may_rise = beta > dual.lower + margin, beta < dual.upper - margin
    if not problem.penalised[0]:
        levels = [_level(gradient[part], may_fall[part], may_rise[part]) for part in dual.groups]
        plane[0] -= levels[0]
        plane[-1] -= levels[-1] - levels[0]
    plane += dual.correction(plane, beta, may_fall & may_rise)
    return problem.listing(plane, multipliers)


def _level(gradient: Floats, may_fall: Array, may_rise: Array) -> float:
    """The middle of the range in which a group's multiplier may lie."""
    falling, rising = gradient[may_fall], gradient[may_rise]
    if len(falling) and len(rising):
        return float(falling.max() + rising.min()) / 2
    return float(falling.max() if len(falling) else rising.min() if len(rising) else 0)


def _variables(terms: Floats, model: RowModel) -> tuple[Indices, Floats, Floats, Any]:
    """Each variable's row, its bounds, and the residual at which it is free."""
    if not (model.epsilon or model.squared):  # Nothing then bends at β = 0.
        return np.arange(len(terms)), -terms[:, COST_BELOW], terms[:, COST_ABOVE].copy(), 0.0
    owners, sides = terms[:, COST_ABOVE : COST_BELOW + 1].nonzero()
    signs = 1.0 - 2.0 * sides
    bounds = signs * terms[owners, COST_ABOVE + sides]
    return owners, np.minimum(bounds, 0), np.maximum(bounds, 0), signs * model.epsilon


class _Dual:
    def __init__(self, problem: Primal, rows: Block, at: Point) -> None:
        self.problem, self.rows, model = problem, rows, problem.model
        self.X = products.shifted(rows.X, model.shift)
        # The plane of β = 0. Keeping the intercepts keeps any offset of the targets out of p.
        self.base = np.where(problem.penalised, problem.pull, at.plane)
        residuals = model.residuals(rows, self.base)
        self.owners, self.lower, self.upper, self.tube = _variables(rows.y, model)
        self.linear = self.tube - residuals[self.owners]
        self.softness: Floats | float = 0.0
        costs = self.upper - self.lower
        if model.squared:  # No row's loss exceeds the whole loss at the base, which bounds β.
            room = 1 + 4 * np.sqrt((costs @ self.linear**2) / costs)
            self.lower, self.upper = self.lower * room, self.upper * room
            self.softness = 0.5 / costs
        beta = model.response(rows, at)[0]
        self.start = beta[self.owners].clip(self.lower, self.upper)
        self.groups, self.sums = [slice(0, len(costs))], [-problem.pull[0]]
        if not problem.penalised[-1]:
            split = len(costs) - int(products.dense(self.X[:, -1:])[self.owners].sum())
            self.groups = [slice(0, split), slice(split, len(costs))]
            self.sums = [problem.pull[-1] - problem.pull[0], -problem.pull[-1]]

    def _thin(self, beta: Floats) -> None:
        """Move a crowd of free variables to a corner of the box with the same sums."""
        for group in () if self.problem.model.squared else self.groups:
            values, lower, upper = beta[group], self.lower[group], self.upper[group]
            free = (lower < values) & (values < upper)
            if free.sum() > _CROWDED * len(self.base) + _CROWD:
                widths = (upper - lower)[free]
                filled = (values - lower)[free].sum() - (widths.cumsum() - widths)
                values[free] = np.where(filled < widths, lower[free] + filled.clip(0), upper[free])

    def _kernel(self) -> Floats:
        X = self.X if len(self.groups) == 1 else self.X[:, :-1]
        K = products.dense(X @ X.T)
        if len(self.owners) != len(K) or not np.diff(self.owners).all():
            K = K.take(self.owners, 0).take(self.owners, 1)
        K = np.ascontiguousarray(K)
        K.flat[:: len(K) + 1] += self.softness
        return K

    def solve(self, control: Control) -> tuple[Floats, Floats]:
        K, count = self._kernel(), len(self.owners)
        linear, lower, upper, start = self.linear, self.lower, self.upper, self.start
        if self.problem.penalised[0]:  # No sum is fixed: an idle variable takes it up.
            K, room = np.pad(K + self.problem.model.unit**2, (0, 1)), 2 * (upper - lower).sum()
            linear, start = np.append(linear, 0), np.append(start, 0)
            lower, upper = np.append(lower, -room), np.append(upper, room)
            dual = DualProblem(np.arange(count + 1), linear, lower, upper, count + 1, start)
        else:
            sums = np.zeros(count)
            for group, total in zip(self.groups, self.sums, strict=True):
                sums[group][:1] = total
            dual = DualProblem(np.arange(count), linear, lower, upper, self.groups[0].stop, sums)
            dual = dual._replace(start=restore_sums(start, dual))
        self._thin(dual.start)
        solution = solve_dense(K, dual, control)
        return solution.beta[:count], solution.gradient[:count]

    def correction(self, plane: Floats, beta: Floats, free: Array) -> Floats | float:
        """The least change to the plane that puts the free rows where they belong."""
        model, owners = self.problem.model, self.owners[free]
        wanted = (self.tube + self.softness * beta)[free]
        errors = model.residuals(self.rows, plane)[owners] - wanted
        worst = np.abs(errors).max(initial=0)
        if not _ROUGH < worst < np.inf or len(owners) * len(plane) > _MOST_REFINED:
            return 0.0
        design = np.column_stack([np.full(len(owners), model.unit), products.dense(self.X[owners])])
        scale = np.abs(design).max(0)
        scale[scale == 0] = 1
        change: Floats = np.linalg.lstsq(design / scale, errors, rcond=_DEPENDENT)[0] / scale
        return change
