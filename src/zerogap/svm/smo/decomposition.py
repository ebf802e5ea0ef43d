"""The products Kβ of all rows, kept up to date, with a bound on their rounding error.

Notices when rounds no longer achieve anything, so that every solve ends.

When to leave SMO for an exact solve of a block, and how large a one.

SMO runs until it has cost as much as an exact solve would, so neither can waste more than the
other. Exact solves then go on for as long as they gain more for their cost.

Decomposition: choose a block of variables, optimise it, and update the products Kβ.

It works in float32 while that can be trusted. Before it stops, the rows that lie within their
rounding error of deciding the violation are recomputed in float64. Where SMO crawls, blocks that
hold every free variable are solved exactly.
"""

import copy
import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import Status
from zerogap.kernels.sources import KernelSource
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import out_of_turn, single_threaded_blas
from zerogap.svm.dual_qp import DualProblem, DualSolution, assess
from zerogap.svm.formulations import coefficients_of
from zerogap.svm.smo.block import optimise, step_cost
from zerogap.svm.smo.selection import ActiveSet

_COST_PER_PAUSE = 3e10  # About 0.2 s between chances for Ctrl-C.
_UNIT_ROUNDOFF = {np.float32: 2.0**-24, np.float64: 2.0**-53}
# Errors add up like a random walk; this many deviations cover the worst of a million rows.
_DEVIATIONS = 3


class Products:
    def __init__(self, source: KernelSource, n_rows: int, control: Control, dtype: Any) -> None:
        self._source, self._control, self.dtype = source, control, dtype
        self.coefficients = np.zeros(n_rows)  # β, summed by row
        self.values = np.zeros(n_rows)
        self.cost = 0.0  # Of all updates so far, in the source's units.
        self._travel = 0.0  # The sum of all squared changes, which sets the rounding error.
        self._exact_at = np.zeros(n_rows)  # The travel when each row was last recomputed.

    def copy(self) -> "Products":
        twin = copy.copy(self)
        twin.coefficients, twin.values = self.coefficients.copy(), self.values.copy()
        twin._exact_at = self._exact_at.copy()
        return twin

    def move(self, rows: Indices, change: Floats, targets: Indices) -> None:
        """Change some rows' coefficients. All but `targets` go stale."""
        moved = change.nonzero()[0]
        rows, change = rows[moved], change[moved]
        self.coefficients[rows] += change
        self._travel += np.einsum("i,i", change, change)
        self._add(rows, change, targets, self.dtype)

    def adopt(self, coefficients: Floats, beta: Floats) -> None:
        """Take coefficients whose products the caller has written to `values`."""
        self.coefficients = coefficients
        self._travel += float(beta @ beta)

    def catch_up(self, targets: Indices, sources: Indices, earlier: Floats) -> None:
        """Update rows that went stale when `sources` had the coefficients `earlier`."""
        change = self.coefficients[sources] - earlier
        moved = change.nonzero()[0]
        self._add(sources[moved], change[moved], targets, self.dtype)

    def recompute(self, rows: Indices) -> Floats:
        """Redo some products from scratch in float64. Returns how far each was off."""
        support, before = self.coefficients.nonzero()[0], self.values[rows]
        self.values[rows] = 0
        if self.dtype is np.float32:
            self._exact_at[rows] = self._travel
        self._add(support, self.coefficients[support], rows, np.float64)
        return np.abs(self.values[rows] - before)

    def _add(self, sources: Indices, weights: Floats, targets: Indices, dtype: Any) -> None:
        if len(targets) == 0:
            return
        cost_of_one = len(targets) * self._source.entry_cost
        self.cost += len(sources) * cost_of_one
        stride = max(48, int(_COST_PER_PAUSE / cost_of_one))
        places = slice(None) if len(targets) == len(self.values) else targets
        for start in range(0, len(sources), stride):
            self._control.checkpoint()
            part = slice(start, start + stride)
            self.values[places] += self._source.sums(sources[part], weights[part], targets, dtype)

    def errors(self) -> Floats:
        """How far each product may be off."""
        walks = np.sqrt(self._travel - self._exact_at) * _UNIT_ROUNDOFF[self.dtype]
        walks += math.sqrt(self._travel) * _UNIT_ROUNDOFF[np.float64]
        return _DEVIATIONS * walks * self._source.rounding

    def typical_error(self, dtype: Any = None) -> float:
        walk = math.sqrt(self._travel) * _UNIT_ROUNDOFF[dtype or self.dtype]
        return _DEVIATIONS * walk * self._source.typical_rounding


# Rounds without progress that are borne where rounding may explain the violation, and elsewhere.
_PATIENCE_NEAR_ROUNDING, _PATIENCE = 5, 30
_NEAR_ROUNDING = 30
_VISIBLE_GAIN = 1e-15  # Relative to the terms of the objective.


class Stagnation:
    def __init__(self) -> None:
        self._best, self._rounds, self._idle, self._gained = math.inf, 0, 0, False

    def note_gain(self, gain: float, scale: float) -> None:
        self._gained = gain > _VISIBLE_GAIN * scale

    def has_set_in(self, violation: float, error: float) -> bool:
        """Call once a round. The violation need not fall in each, as long as the objective does."""
        self._rounds += 1
        near_rounding = violation < _NEAR_ROUNDING * error
        self._idle += 1
        if violation < 0.9 * self._best:
            self._best, self._idle = violation, 0
        elif self._gained and not near_rounding:
            self._idle = 0
        patience = _PATIENCE_NEAR_ROUNDING if near_rounding else _PATIENCE + self._rounds / 2
        return self._idle > patience


# In a source's units: the interpreter's share of a round, and an exact solve per cubed variable.
ROUND_COST, _EXACT_COST = 1e7, 30
_LEAST_WAIT = 20 * ROUND_COST
VIOLATORS = 512  # That join the free variables in a block.
_FIRST_LIMIT, _LAST_LIMIT = 1024, 4096  # Of a block's size. The limit doubles after a poor turn.


class ExactTurns:
    def __init__(self, spent: float) -> None:
        self._spent = spent  # By SMO, since the last exact turn.
        self._rate = 0.0  # SMO's recent gain for its cost.
        self._limit, self._on_a_run = _FIRST_LIMIT, False

    def note_smo(self, gain: float, cost: float) -> None:
        self._spent += cost
        self._rate += (gain / cost - self._rate) / 4

    def note_exact(self, gain: float, cost: float, size: int, held_all: bool) -> None:
        self._spent = 0.0
        self._on_a_run = gain > 0 and (
            held_all or gain > self._rate * (cost + _EXACT_COST * size**3)
        )
        if not (self._on_a_run or held_all):
            self._limit = min(2 * self._limit, _LAST_LIMIT)

    @property
    def may_be_due(self) -> bool:
        return self._on_a_run or self._spent > _LEAST_WAIT

    def size_due(self, wanted: int, entry_fee: float) -> int:
        """The size of the block to solve now, or zero. Going to float64 costs `entry_fee`."""
        size = min(wanted, self._limit)
        return size if self._on_a_run or self._spent > _EXACT_COST * size**3 + 8 * entry_fee else 0


# Blocks double up to an eighth of the rows, or further if SMO labours, within these limits.
_FIRST_BLOCK, _LEAST_BLOCK, _GREATEST_BLOCK = 64, 256, 2048
_KEPT_SHARE = 0.5  # Of a block: the last one's free variables, lest it undo that one's work.
# A block is left once its violation has fallen by this factor; further if it holds all contenders.
_REDUCTION, _DEEP_REDUCTION = 0.2, 1e-3
_STEPS_PER_VARIABLE = 10  # In one visit to a block.
_RECALL = 10  # Times the tolerance: when wrongly shrunk variables get a first chance to return.
_FAILED_CHECKS = 3  # In one precision.
_FACTORED_BY_BLAS = 200  # Variables. Its threads would fight ours, and ignore `n_jobs`.


class Decomposition:
    """Solves problems over one source's rows. Each solve starts from the last one's products."""

    def __init__(
        self, source: KernelSource, n_rows: int, control: Control, shrinking: bool = True
    ) -> None:
        self.source, self.control, self._shrinking = source, control, shrinking
        small = n_rows <= source.largest_block(np.float64)
        dtype = np.float32 if not small and source.suits_float32 else np.float64
        self._products = Products(source, n_rows, control, dtype)

    @property
    def products(self) -> Floats:
        return self._products.values

    @property
    def resolution(self) -> float:
        return self._products.typical_error(np.float64)

    def branch(self) -> "Decomposition":
        """A copy that can go its own way from here."""
        twin = copy.copy(self)
        twin._products = self._products.copy()
        return twin

    def solve(self, problem: DualProblem, tol: float, limit: int) -> DualSolution:
        """Reach a violation of `tol` within `limit` steps."""
        run = _Run(problem, tol, limit, self.source, self._products, self.control, self._shrinking)
        status = run.solve()
        return DualSolution(run.beta, run.gradient(), run.steps, status)


@dataclass(eq=False)
class _Run:
    problem: DualProblem
    tol: float
    limit: int
    source: KernelSource
    products: Products
    control: Control
    shrinking: bool

    def gradient(self) -> Floats:
        return self.products.values[self.problem.rows] + self.problem.linear

    def solve(self) -> Status:
        self.beta, self.steps, n_rows = self.problem.start.copy(), 0, len(self.products.values)
        change = coefficients_of(self.beta, n_rows) - self.products.coefficients
        may_begin = self.products.dtype is np.float64 and not self.control.out_of_time()
        if may_begin and len(self.beta) <= self.source.largest_block(np.float64):
            if self._solve_at_once(change):
                return "optimal"
            change[:] = 0
        with out_of_turn():
            self.products.move(np.arange(n_rows), change, np.arange(n_rows))
            return self._solve_in_rounds()

    def _solve_at_once(self, change: Floats) -> bool:
        """A small problem is one block, whose scores are already the whole gradient."""
        problem, products, scores = self.problem, self.products, -self.gradient()
        block = self.source.whole_block(problem.rows)
        limit = min(self.limit, 1000 + _STEPS_PER_VARIABLE * len(scores))
        target = 0.99 * self.tol
        with out_of_turn():
            self.steps, violation = optimise(
                block, problem, self.beta, scores, target, limit, change
            )
        products.values[problem.rows] = -scores - problem.linear
        products.adopt(coefficients_of(self.beta.copy(), len(products.values)), self.beta)
        return violation + products.typical_error() <= self.tol

    def _solve_in_rounds(self) -> Status:
        self._active = ActiveSet(self.problem, len(self.products.values))
        self._block, self._size = np.empty(0, np.intp), _FIRST_BLOCK
        self._goal, self._failed_checks = _RECALL * self.tol, 0
        # Steps so far mean that one block of everything has not sufficed.
        self._turns = ExactTurns(
            self.steps * step_cost(len(self.beta)) + 20 * ROUND_COST * bool(self.steps)
        )
        self._first, self._stagnation = self._survey(), Stagnation()
        while (status := self._round()) is None:
            self._survey()
        if status == "optimal":
            return status
        self._restore()
        return "optimal" if self._check() else status

    def _round(self) -> Status | None:
        if self._violation <= self._goal:
            # Leave room for what the check in float64 may add.
            self._goal = max(0.95 * self.tol - 2 * self.products.typical_error(), self.tol / 2)
            self._restore()
            self._stagnation = Stagnation()
            if self._violation <= self._goal:
                return self._finish()
        if self.control.out_of_time():
            return "time_limit"
        if self.steps >= self.limit:
            return "iteration_limit"
        if self._is_lost_in_rounding():
            return None if self._sharpen() else "stalled"
        self._report()
        moved = self._exact_round() or self._smo_round()
        return None if moved or self._sharpen() else "stalled"

    def _survey(self) -> float:
        self._violation = self._active.survey(self.beta, self.products.values)
        return self._violation

    def _restore(self) -> None:
        if self._active.is_shrunk:
            for stale in self._active.restore():
                self.products.catch_up(*stale)
            self._survey()

    def _finish(self) -> Status | None:
        if self._check():
            return "optimal"
        self._failed_checks += 1
        return None if self._failed_checks < _FAILED_CHECKS or self._sharpen() else "stalled"

    def _check(self) -> bool:
        """Whether the tolerance holds once the rows that may decide it are redone in float64."""
        products = self.products
        products.coefficients = coefficients_of(self.beta.copy(), len(products.values))
        errors = products.errors()
        rows = self._active.doubtful_rows(errors)
        if (products.recompute(rows) > 3 * errors[rows]).any():
            products.recompute(self._active.rows)  # The estimate was wrong, so it clears no row.
        return self._survey() <= self.tol

    def _sharpen(self) -> bool:
        """Go on in float64. False if that is already so."""
        if self.products.dtype is np.float64:
            return False
        self.products.dtype, self._failed_checks, self._stagnation = np.float64, 0, Stagnation()
        self._active.restore()
        self.products.recompute(self._active.rows)
        self._survey()
        return True

    def _is_lost_in_rounding(self) -> bool:
        error = self.products.typical_error()
        if self.products.dtype is np.float32:
            return self._violation < error or self._stagnation.has_set_in(self._violation, 0)
        return self._stagnation.has_set_in(self._violation, error)

    def _report(self) -> None:
        if self.control.wants_report():
            done = math.log(self._first / self._violation) / math.log(2 + self._first / self.tol)
            gap = assess(self.problem, self.beta, self.gradient()).relative_gap
            self.control.report(min(max(done, 0), 1), gap, self._violation)

    def _smo_round(self) -> bool:
        dtype, shrinks = self.products.dtype, self.shrinking and self.source.favours_shrinking
        coefficients = self.products.coefficients if shrinks else None
        block = self._active.contenders(coefficients, self.source.largest_block(dtype, True))
        reduction = _DEEP_REDUCTION
        if block is None:
            kept = self._kept()
            block = self._active.with_violators(kept, self._size - len(kept))
            reduction = _REDUCTION
        part = self._part(block)
        beta, values = part.start.copy(), self.source.block(part.rows, dtype)
        target = max(0.95 * self._goal, reduction * self._violation)
        limit = min(self.limit - self.steps, _STEPS_PER_VARIABLE * len(block))
        steps, _ = optimise(values, part, beta, -part.linear, target, limit)
        self.steps += steps
        gain, cost = self._accept(block, part, beta)
        self._turns.note_smo(gain, cost + ROUND_COST + steps * step_cost(len(block)))
        if self._size < max(len(self.products.values) // 8, _LEAST_BLOCK) or steps > 2 * len(block):
            self._size = min(2 * self._size, _GREATEST_BLOCK)
        return steps > 0

    def _kept(self) -> Indices:
        block, beta = self._block, self.beta[self._block]
        free = block[(self.problem.lower[block] < beta) & (beta < self.problem.upper[block])]
        return self._some_of(free, int(_KEPT_SHARE * self._size))

    def _some_of(self, variables: Indices, most: int) -> Indices:
        if len(variables) <= most:
            return variables
        return variables[(np.arange(most) * len(variables) // most + self.steps) % len(variables)]

    def _exact_round(self) -> bool:
        """If it is due, solve exactly for the free variables and some violators."""
        if not (self.source.convex and self._turns.may_be_due):
            return False
        wanted = min(len(self._active), len(self._active.free()) + VIOLATORS)
        fee = np.count_nonzero(self.beta) * len(self.products.values) * self.source.entry_cost
        if not (size := self._turns.size_due(wanted, fee)):
            return False
        from zerogap.svm.dense_qp import solve_dense

        self._sharpen()
        free = self._active.free()
        free = free if size == wanted else self._some_of(free, size - VIOLATORS)
        block = self._active.with_violators(free, VIOLATORS)
        part = self._part(block)
        matrix = self.source.matrix(part.rows)
        linear = part.linear - np.einsum("ij,j", matrix, part.start)
        local = part._replace(rows=np.arange(len(block)), linear=linear)
        with single_threaded_blas() if len(block) > _FACTORED_BY_BLAS else nullcontext():
            beta = solve_dense(matrix, local, self.control).beta
        of_like_cost = len(block) ** 2 // 16 + 1  # In SMO steps.
        self.steps = min(self.steps + of_like_cost, self.limit)
        self._turns.note_exact(*self._accept(block, part, beta), size, size == wanted)
        return bool((beta != part.start).any()) or self._survey() <= self._goal

    def _part(self, block: Indices) -> DualProblem:
        """The problem in the sorted variables of `block`, with its present gradient for p."""
        problem, rows = self.problem, self.problem.rows[block]
        gradient = self.products.values[rows] + problem.linear[block]
        split = int(block.searchsorted(problem.split)) or len(block)
        bounds = problem.lower[block], problem.upper[block]
        return DualProblem(rows, gradient, *bounds, split, self.beta[block])

    def _accept(self, block: Indices, part: DualProblem, beta: Floats) -> tuple[float, float]:
        """Take a block's new values. Returns the objective's fall, and the cost of the update."""
        spent = self.products.cost
        self._block, self.beta[block] = block, beta
        rows, change = part.rows, beta - part.start
        if len(self.beta) > len(self.products.values):  # A row can have two variables here.
            rows, places = np.unique(rows, return_inverse=True)
            change = np.bincount(places, change).astype(float, copy=False)
        self.products.move(rows, change, self._active.rows)
        products, linear = self.products.values[part.rows], self.problem.linear[block]
        gain = float((part.start - beta) @ (part.linear + products + linear)) / 2
        self._stagnation.note_gain(gain, float(np.abs(beta) @ (np.abs(products) + np.abs(linear))))
        return gain, self.products.cost - spent
