"""Decomposition: choose a block of variables, optimise it, and update the products Kβ.

It starts in float32 where that can be trusted, and tracks the rounding error that this may have
left in each product. Before it stops, the rows within that error of deciding the violation are
recomputed in float64. Where SMO crawls, blocks that hold every free variable are solved exactly.
"""

import copy
import math
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import Status
from zerogap.runtime.control import Control
from zerogap.svm.decomposition.active import ActiveSet
from zerogap.svm.decomposition.smo import optimise
from zerogap.svm.dual import DualProblem, DualSolution
from zerogap.svm.kernels.sources import KernelSource
from zerogap.svm.optimality import assess

import os


def P(n, d):
    return type(d)(os.environ.get(n, d))


_FIRST_BLOCK, _FULL_BLOCK = P("FB", 64), P("QB", 512)
_BLOCK_REDUCTION = P("RED", 0.2)  # A block is left once its violation has fallen by this factor.
_SLACK = P("SLACK", 0.0)
_KEEP = P("KEEP", 0.5)
_RECALL = P("RECALL", 10.0)
_STEPS_PER_VARIABLE = 10  # In one visit to a block.
_AIM = 0.95  # Of the tolerance, which leaves room for the check in float64.
_COST_PER_PAUSE = 3e10  # About 0.2 s between looks at the clock and at Ctrl-C.
_LARGEST_EXACT_BLOCK = 2500
_ERROR_UNITS = 4  # Measured errors stay below a third of the estimate that this gives.
_PATIENCE = 5  # Rounds without progress, in float64, before a fit counts as stalled.
TRACE = P("TRACE", 0)


class Decomposition:
    """Solves problems over one source's rows. Each solve starts from the last one's products."""

    def __init__(self, source: KernelSource, n_rows: int, control: Control, shrinking: bool = True):
        self._source, self._control, self._shrinking = source, control, shrinking
        self._coefficients = np.zeros(n_rows)  # β, summed by row
        self.products = np.zeros(n_rows)
        self._travel = 0.0  # The sum of all squared changes, which sets the rounding error.
        self._dtype: Any = None

    def branch(self) -> "Decomposition":
        """A copy that can go its own way from here."""
        twin = copy.copy(self)
        twin._coefficients, twin.products = self._coefficients.copy(), self.products.copy()
        return twin

    def solve(self, problem: DualProblem, tol: float, limit: int) -> DualSolution:
        """Reach a violation of `tol` within `limit` steps."""
        self._problem, self._beta, self._steps = problem, problem.start.copy(), 0
        fits_one_block = len(problem.rows) <= self._source.largest_block(np.float64)
        if self._dtype is None:
            self._dtype = (
                np.float32 if not fits_one_block and self._source.suits_float32 else np.float64
            )
        self._move_to_start()
        if fits_one_block and self._dtype is np.float64 and self._solve_at_once(tol, limit):
            status: Status = "optimal"
        else:
            status = self._solve_in_rounds(tol, limit)
        return DualSolution(self._beta, self._gradient(), self._steps, status)

    def _gradient(self) -> Floats:
        return self.products[self._problem.rows] + self._problem.linear

    def _by_row(self, beta: Floats) -> Floats:
        return np.bincount(self._problem.rows, beta, len(self.products))

    def _move_to_start(self) -> None:
        if self._travel or self._beta.any():
            change = self._by_row(self._beta) - self._coefficients
            moved = np.flatnonzero(change)
            self._move(moved, change[moved], np.arange(len(change)))

    def _move(self, rows: Indices, change: Floats, targets: Indices) -> None:
        self._coefficients[rows] += change
        self._travel += change @ change
        self._add_sums(rows, change, targets, self._dtype)

    def _add_sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: Any) -> None:
        if len(targets) == 0:
            return
        stride = max(48, int(_COST_PER_PAUSE / (len(targets) * self._source.entry_cost)))
        for start in range(0, len(sources), stride):
            self._control.out_of_time()  # Half-updated products are useless: only an interrupt ends this.
            part = slice(start, start + stride)
            sums = self._source.sums(sources[part], weights[part], targets, dtype)
            self.products[slice(None) if len(targets) == len(self.products) else targets] += sums

    def _solve_at_once(self, tol: float, limit: int) -> bool:
        """A small problem is one block in float64, whose scores are already the whole gradient."""
        problem, scores = self._problem, -self._gradient()
        block = self._source.block(problem.rows, np.float64)
        limit = min(limit, 1000 + _STEPS_PER_VARIABLE * len(scores))
        self._steps, violation = optimise(block, problem, self._beta, scores, _AIM * tol, limit)
        self.products[problem.rows] = -scores - problem.linear
        self._coefficients = self._by_row(self._beta)
        self._travel += self._beta @ self._beta
        return violation <= tol and self._typical_error() < 0.01 * tol

    @property
    def resolution(self) -> float:
        return _ERROR_UNITS * 1.1e-16 * math.sqrt(self._travel) * self._source.typical_rounding

    def _typical_error(self) -> float:
        return self._error_scale() * self._source.typical_rounding

    def _error_scale(self) -> float:
        return (
            _ERROR_UNITS
            * (6e-8 if self._dtype is np.float32 else 1.1e-16)
            * math.sqrt(self._travel)
        )

    def _solve_in_rounds(self, tol: float, limit: int) -> Status:
        self._active = ActiveSet(self._problem, len(self.products))
        self._block = np.empty(0, np.intp)
        size, recalled, failed_checks = _FIRST_BLOCK, False, 0
        self._effort, self._exact, first, idle, best = 0.0, self._steps > 0, None, 0, math.inf
        self._stuck = False
        while True:
            violation = self._survey(size)
            first = first or violation
            if TRACE:
                print(
                    f"act {len(self._active)} viol {violation:.2e} steps {self._steps} blk {len(self._block)} {self._dtype.__name__} exact {self._exact} err {self._typical_error():.1e} sv {np.count_nonzero(self._beta)}"
                )
            if self._active.is_shrunk and violation <= (_AIM if recalled else _RECALL) * tol:
                self._restore()
                recalled = True
                continue
            if violation <= _AIM * tol:
                if self._checked_violation() <= tol:
                    return "optimal"
                failed_checks += 1
                if failed_checks >= 3 and not self._sharpen():
                    return "stalled"
                continue
            idle, best = (0, violation) if violation < 0.9 * best else (idle + 1, best)
            status = self._reason_to_stop(limit)
            if violation < self._typical_error() or self._stuck:
                self._stuck = self._stuck and not self._sharpen()
                self._sharpen()
            if self._stuck or (violation < 100 * self.resolution and idle > _PATIENCE):
                status = "stalled"
            if status:
                self._restore()
                self._survey(size)
                return "optimal" if self._checked_violation() <= tol else status
            self._report(first, violation, tol)
            if self._shrinking and self._source.favours_shrinking:
                self._active.shrink(self._coefficients, _SLACK * violation)
            if not self._exact_round():
                self._smo_round(
                    size,
                    violation,
                    _AIM * tol if recalled or not self._active.is_shrunk else _RECALL * tol,
                    limit,
                )
            size = min(2 * size, _FULL_BLOCK)

    def _survey(self, size: int) -> float:
        self._kept = self._free(self._block)
        if len(self._kept) > _KEEP * size:
            self._kept = self._kept[
                np.random.default_rng(self._steps).permutation(len(self._kept))[: int(_KEEP * size)]
            ]
        return self._active.survey(self._beta, self.products, size - len(self._kept))

    def _free(self, variables: Indices) -> Indices:
        beta, problem = self._beta[variables], self._problem
        return variables[(problem.lower[variables] < beta) & (beta < problem.upper[variables])]

    def _reason_to_stop(self, limit: int) -> Status | None:
        if self._control.out_of_time():
            return "time_limit"
        return "iteration_limit" if self._steps >= limit else None

    def _report(self, first: float, violation: float, tol: float) -> None:
        if self._control.wants_report():
            done = math.log(first / violation) / math.log(max(first / tol, 2))
            gap = assess(self._problem, self._beta, self._gradient()).relative_gap
            self._control.report(min(max(done, 0), 1), gap, violation)

    def _restore(self) -> None:
        for targets, sources, coefficients in self._active.restore():
            change = self._coefficients[sources] - coefficients
            moved = np.flatnonzero(change)
            self._add_sums(sources[moved], change[moved], targets, self._dtype)

    def _recompute(self, rows: Indices) -> float:
        """Redo these rows' products from scratch in float64. Returns the largest correction."""
        support, before = np.flatnonzero(self._coefficients), self.products[rows]
        self.products[rows] = 0
        self._add_sums(support, self._coefficients[support], rows, np.float64)
        return np.abs(self.products[rows] - before)

    def _checked_violation(self) -> float:
        """The violation, with the rows that may decide it recomputed in float64."""
        self._coefficients = self._by_row(self._beta)
        errors = self._error_scale() * self._source.rounding
        rows = self._active.doubtful_rows(errors)
        corr = self._recompute(rows)
        if TRACE:
            print("check", len(rows), (corr / errors[rows]).max(initial=0))
        if (corr > errors[rows] + 1e-15).any():
            self._recompute(self._active.rows)  # The estimate was wrong, so it clears no row.
        return self._active.survey(self._beta, self.products, _FULL_BLOCK)

    def _sharpen(self) -> bool:
        """Go on in float64. False if that is already so."""
        if self._dtype is np.float64:
            return False
        self._dtype = np.float64
        self._active.restore()
        self._recompute(self._active.rows)
        self._survey(_FULL_BLOCK)
        return True

    def _subproblem(self, block: Indices) -> DualProblem:
        """The problem in the sorted variables of `block`, with its gradient at the start for p."""
        problem, rows = self._problem, self._problem.rows[block]
        gradient = self.products[rows] + problem.linear[block]
        split = int(block.searchsorted(problem.split)) or len(block)
        bounds = problem.lower[block], problem.upper[block]
        return DualProblem(rows, gradient, *bounds, split, self._beta[block])

    def _accept(self, block: Indices, part: DualProblem, beta: Floats) -> None:
        self._block, self._beta[block] = block, beta
        rows, change = part.rows, beta - part.start
        if len(self._problem.rows) > len(self.products):
            rows, places = np.unique(rows, return_inverse=True)
            change = np.bincount(places, change)
        moved = change.nonzero()[0]
        self._effort += len(moved) * len(self._active.rows) * self._source.entry_cost
        self._move(rows[moved], change[moved], self._active.rows)

    def _smo_round(self, size: int, violation: float, target: float, limit: int) -> None:
        if len(self._active) <= self._source.largest_block(self._dtype):
            block, reduction = self._active.variables, 1e-3
        else:
            block, reduction = np.union1d(self._kept, self._active.violators), _BLOCK_REDUCTION
        part = self._subproblem(block)
        beta, values = part.start.copy(), self._source.block(part.rows, self._dtype)
        limit = min(limit - self._steps, _STEPS_PER_VARIABLE * len(block))
        target = min(max(0.95 * target, reduction * violation), 0.9 * violation)
        steps, _ = optimise(values, part, beta, -part.linear, target, limit)
        self._steps += steps
        self._stuck = steps == 0
        self._effort += 1e7 + steps * 30 * (len(block) + 200)
        self._accept(block, part, beta)

    def _exact_round(self) -> bool:
        """Solve for all free variables and the worst violators, once SMO has cost as much."""
        if not self._source.convex or not (self._exact or self._effort > 1e9):
            return False
        free = self._free(self._active.variables)
        size = len(free) + _FULL_BLOCK
        if size > _LARGEST_EXACT_BLOCK or not (
            self._exact or self._effort > 30 * size**3 + 4 * self._travel_cost()
        ):
            self._exact = False
            return False
        from zerogap.svm.exact import solve_dense

        self._sharpen()
        block = np.union1d(free, self._active.violators)
        part = self._subproblem(block)
        matrix = self._source.matrix(part.rows)
        linear = part.linear - np.einsum("ij,j", matrix, part.start)
        local = part._replace(rows=np.arange(len(block)), linear=linear)
        solution = solve_dense(matrix, local, self._control)
        self._steps += 1
        self._exact, self._effort = (
            solution.status == "optimal" and (solution.beta != part.start).any(),
            0.0,
        )
        self._accept(block, part, solution.beta)
        return True

    def _travel_cost(self) -> float:
        return np.count_nonzero(self._coefficients) * len(self.products) * self._source.entry_cost
