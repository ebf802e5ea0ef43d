"""Any `DualProblem` with K = XXᵀ, solved by Newton's method on the `Primal` whose dual it is.

Each variable becomes a row whose target is -p and whose costs are its bounds, which must hold zero
between them. Each group's sum becomes the linear term of an unpenalised intercept; the second
group's intercept is the weight of one more column.
"""

import math

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.certificate import Status
from zerogap.data import products
from zerogap.data.dataset import Block, InMemory
from zerogap.runtime.progress import Control
from zerogap.svm.dual_qp import DualProblem, DualSolution, assess
from zerogap.svm.formulations import made_feasible
from zerogap.svm.linear.certify import multipliers_of
from zerogap.svm.linear.newton import Continuation
from zerogap.svm.linear.primal import (
    Budget,
    Candidate,
    Iterate,
    Primal,
    RowModel,
    side_by_side,
    solver_context,
)
from zerogap.svm.linear.problem import SampleStatistics
from zerogap.svm.linear.routes import hessian_is_small

# A w this close to Σβx, relative to the terms of that sum, is its more accurate value.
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
    pair = _PrimalDualPair(X, problem, n_jobs, device)
    budget = Budget(control, tol, math.inf if limit < 0 else limit, max_delta=tol / 2)
    errors, best = (math.inf, math.inf), (problem.start, problem.linear, np.zeros(X.shape[1]))
    with solver_context(X.size):
        newton = pair.newton(budget)
        newton.start_from_sample()
        for candidate in newton:
            beta, gradient, weights = pair.dual_point(candidate)
            found = assess(problem, beta, gradient)
            # Where the optimum is about zero, no point has a small relative gap.
            if (new := (max(found.violation, tol), found.relative_gap)) <= errors:
                errors, best = new, (beta, gradient, weights)
            if max(errors) <= tol:
                break
    beta, gradient, weights = best
    status: Status = "optimal" if max(errors) <= tol else budget.exhausted() or "stalled"
    return DualSolution(beta, gradient, int(budget.iterations), status), weights


def plane_of(X: Matrix, beta: Floats, summed: Floats, proposed: Floats) -> Floats:
    """The proposed w if only rounding sets it apart from `summed`, which is Σβx; else that sum."""
    used = beta.nonzero()[0]
    terms = np.abs(beta[used]) @ abs(X[used])
    return proposed if (np.abs(proposed - summed) <= _SAME_PLANE * terms).all() else summed


class _PrimalDualPair:
    def __init__(self, X: Matrix, dual: DualProblem, n_jobs: int | None, device: str) -> None:
        numbers, n_features = np.arange(len(dual.rows)), X.shape[1]
        if len(numbers) != X.shape[0] or not np.array_equal(dual.rows, numbers):
            X = X[dual.rows]
        self._X, self._dual = X, dual
        self._sample = SampleStatistics.of(X, dual.upper - dual.lower, may_shift=True)
        shift, total = self._sample.shift, dual.start.sum()
        self._offset = np.zeros(n_features) if shift is None else total * shift
        linear, penalised = np.append(-total, self._offset), np.append(0.0, np.ones(n_features))
        if len(dual.groups) == 2:
            X = side_by_side(X, (numbers >= dual.split).astype(float)[:, None])
            shift = None if shift is None else np.append(shift, 0)
            linear = np.append(linear, -dual.start[dual.split :].sum())
            penalised = np.append(penalised, 0)
        targets = np.median(dual.linear) - dual.linear  # A common offset only moves the intercept.
        table = np.column_stack([targets, dual.upper, -dual.lower, numbers])
        self._primal = Primal(
            data=InMemory(Block(X, table), n_jobs),
            n_rows=len(numbers),
            row_entries=max(X.size / len(numbers), 1.0),
            model=RowModel(epsilon=0.0, squared=False, unit=1.0, shift=shift, device=device),
            penalised=penalised,
            l1=False,
            linear=linear,
            n_jobs=n_jobs,
        )

    def newton(self, budget: Budget) -> Continuation:
        primal, dual = self._primal, self._dual
        theta = primal.penalised * primal.linear
        residuals = primal.model.residuals(primal.rows, theta)
        theta[0] = residuals.mean()
        cost = float((dual.upper - dual.lower).mean())
        # Where p gives no scale, the sums do: ‖w‖·‖x‖ is about this if the rows' signs are random.
        by_chance = math.sqrt(np.abs(dual.start).sum() * cost) * self._sample.squared_norm
        scale = 2 * float(np.abs(residuals - theta[0]).max()) or by_chance or 1.0
        start = Iterate(theta, self._sample.first_delta(primal, scale, cost))
        return Continuation(primal, start, scale, budget, factored=hessian_is_small(primal))

    def dual_point(self, candidate: Candidate) -> tuple[Floats, Floats, Floats]:
        """A feasible β, its gradient and w."""
        X = self._X
        _, beta, _ = multipliers_of(self._primal.model, candidate, self._primal.rows)
        beta = made_feasible(self._dual, beta)
        summed = products.transposed_times(X, beta, self._sample.shift) + self._offset
        weights = plane_of(X, beta, summed, candidate.at.theta[1 : 1 + X.shape[1]])
        return beta, products.times(X, weights) + self._dual.linear, weights
