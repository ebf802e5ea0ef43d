"""Any `DualProblem` with K = XXᵀ, solved as the `Primal` that it is the dual of.

Each variable becomes a row whose target is -p and whose costs are its bounds, which must hold
zero between them. Each group's sum pulls on an unpenalised intercept; the second group's
intercept is the weight of one more column.
"""

import math

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.certificate import Status
from zerogap.matrix import products
from zerogap.matrix.dataset import Block, InMemory
from zerogap.runtime.control import Control
from zerogap.svm.dual import DualProblem, DualSolution
from zerogap.svm.formulations import made_feasible
from zerogap.svm.linear.effort import Effort
from zerogap.svm.linear.newton import Descent
from zerogap.svm.linear.primal import Candidate, Point, Primal, RowModel, arithmetic, side_by_side
from zerogap.svm.linear.task import Glimpse, first_width
from zerogap.svm.linear.verification import multipliers_of
from zerogap.svm.optimality import assess

# A plane this close to Σβx, relative to the terms of that sum, is its more accurate value.
_SAME_PLANE = 1e-10


def solve_linear(
    X: Matrix,
    problem: DualProblem,
    tol: float,
    control: Control,
    limit: int = -1,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> tuple[DualSolution, Floats]:
    """β, with a KKT violation and a relative gap of at most `tol`, and w = Σβx."""
    twin = _Twin(X, problem, n_jobs, device)
    effort = Effort(control, tol, math.inf if limit < 0 else limit, widest=tol / 2)
    errors, best = (math.inf, math.inf), (problem.start, problem.linear, np.zeros(X.shape[1]))
    with arithmetic(X.size):
        descent = twin.descent(effort)
        descent.start_from_sample()
        for candidate in descent:
            point = twin.dual_point(candidate)
            found = assess(problem, *point[:2])
            # Where the optimum is about zero, no point has a small relative gap.
            if (new := (max(found.violation, tol), found.relative_gap)) <= errors:
                errors, best = new, point
            if max(errors) <= tol:
                break
    beta, gradient, weights = best
    status: Status = "optimal" if max(errors) <= tol else effort.exhausted() or "stalled"
    return DualSolution(beta, gradient, int(effort.iterations), status), weights


def plane_of(X: Matrix, beta: Floats, summed: Floats, proposed: Floats) -> Floats:
    """The proposed w if only rounding sets it apart from `summed`, which is Σβx; else that sum."""
    used = beta.nonzero()[0]
    terms = np.abs(beta[used]) @ abs(X[used])
    return proposed if (np.abs(proposed - summed) <= _SAME_PLANE * terms).all() else summed


class _Twin:
    """A dual problem beside its primal."""

    def __init__(self, X: Matrix, dual: DualProblem, n_jobs: int | None, device: str) -> None:
        numbers, self._dual, self._width = np.arange(len(dual.rows)), dual, X.shape[1]
        X = X if np.array_equal(dual.rows, numbers) and len(numbers) == X.shape[0] else X[dual.rows]
        self._glimpse = Glimpse.of(X, dual.upper - dual.lower, may_shift=True)
        shift, total = self._glimpse.shift, dual.start.sum()
        self._X, self._shift = X, shift
        self._offset = np.zeros(self._width) if shift is None else total * shift
        pull, penalised = np.append(-total, self._offset), np.append(0.0, np.ones(self._width))
        if len(dual.groups) == 2:
            X = side_by_side(X, 1.0 * (numbers >= dual.split)[:, None])
            shift = None if shift is None else np.append(shift, 0)
            pull = np.append(pull, -dual.start[dual.split :].sum())
            penalised = np.append(penalised, 0)
        targets = np.median(dual.linear) - dual.linear  # A common offset only moves the intercept.
        self._rows = Block(X, np.column_stack([targets, dual.upper, -dual.lower, numbers]))
        self._primal = Primal(
            data=InMemory(self._rows, n_jobs),
            n_rows=len(numbers),
            row_entries=max(X.size / len(numbers), 1.0),
            model=RowModel(epsilon=0.0, squared=False, unit=1.0, shift=shift, device=device),
            penalised=penalised,
            l1=False,
            pull=pull,
            n_jobs=n_jobs,
        )

    def descent(self, effort: Effort) -> Descent:
        dual, plane = self._dual, self._primal.penalised * self._primal.pull
        residuals = self._primal.model.residuals(self._rows, plane)
        plane[0] = residuals.mean()
        cost = float((dual.upper - dual.lower).mean())
        # Where p gives no scale, the sums do: ‖w‖·‖x‖ is about this if the rows' signs are random.
        chance = math.sqrt(np.abs(dual.start).sum() * cost) * self._glimpse.squared_norm
        spread = 2 * float(np.abs(residuals - plane[0]).max()) or chance or 1.0
        width = first_width(self._primal, spread, cost, self._glimpse)
        return Descent(self._primal, Point(plane, width), spread, effort)

    def dual_point(self, candidate: Candidate) -> tuple[Floats, Floats, Floats]:
        """A feasible β, its gradient and w."""
        beta = multipliers_of(self._primal.model, candidate, self._rows)[1][0]
        beta = made_feasible(self._dual, beta)
        summed = products.transposed_times(self._X, beta, self._shift) + self._offset
        weights = plane_of(self._X, beta, summed, candidate.point.plane[1 : 1 + self._width])
        return beta, products.times(self._X, weights) + self._dual.linear, weights
