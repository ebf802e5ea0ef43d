"""Decomposition: select a working set, optimise it by SMO, and update the gradient.

The scheme is that of Osuna, Freund and Girosi (1997, "An improved training algorithm for support
vector machines"). A problem that fits one working set is solved in one call. In a large one, the
first rounds draw their working sets from `shards` of the rows in turn.

Kernel values are float32 while that can be trusted, and then float64 for the rows that may be in a
violating pair. Before a solve stops, the rows that lie within their rounding error of deciding the
violation are recomputed in float64. Where SMO converges slowly, the free variables take Newton
steps, and if those do not help either, they go to the dense QP solver.
"""

import copy
import math
import time
from collections import deque
from functools import partial
from typing import Self

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import Status
from zerogap.kernels.sources import KernelSource
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import out_of_turn
from zerogap.svm.dual_qp import DualProblem, DualSolution, assess
from zerogap.svm.formulations import coefficients_of
from zerogap.svm.smo.block import optimise, step_cost
from zerogap.svm.smo.newton import newton_cost, newton_step
from zerogap.svm.smo.products import Products
from zerogap.svm.smo.rounding import Precision
from zerogap.svm.smo.schedule import LEAST_WAIT, ROUND_COST, Schedule, Stagnation
from zerogap.svm.smo.selection import ActiveVariables
from zerogap.svm.smo.shards import Shards

# Working sets double up to an eighth of the rows, or further if SMO is slow, within these limits.
_FIRST_SIZE, _GREATEST_SIZE = 512, 2048
_KEPT_SHARE = 0.5  # Of a working set: the last one's free variables, lest it undo that one's work.
# SMO leaves a working set once its violation has fallen by this factor; by the second if it holds
# every candidate.
_REDUCTION, _FULL_REDUCTION = 0.2, 1e-3
# The most in one round, and in one that shrinking or a Newton step should soon follow; and those
# from which SMO counts as slow.
_STEPS_PER_VARIABLE, _BRIEF_STEPS, _SLOW_STEPS = 10, 3, 2
# Each shrink costs a gradient reconstruction of its own, so at most this share may stay.
_WORTHWHILE_SHRINK = 0.85
_MOST_FAILED_CHECKS = 3  # In one precision.
# Times the tolerance. Rows that may be further off would blur the objective, so they go to float64.
_WORST_ERROR = 20

_SHARD_ROWS, _FEWEST_SHARDS, _MOST_SHARDS = 3500, 2, 16
_LEAST_MOVED = 100  # Rows in a round. Fewer would not repay the shards' extra rounds.
# Shards take turns while more than the first share of the variables are candidates, and a turn of
# them all adds the second share to their gain.
_ABUNDANT, _LEAST_GAIN = 0.7, 0.002

_DENSE_VIOLATORS = 512  # That join the free variables in a dense solve.
_MOST_NEWTON_VARIABLES = 4096
_FEW_FREE = 700  # A Newton step on so few costs no more than a round of SMO.
_CANDIDATES_PER_FREE = 2  # With more, the free variables are not yet those of the optimum.


class SmoSolver:
    """Solves problems over one source's rows. Each solve starts from the last one's products."""

    def __init__(
        self, source: KernelSource, n_rows: int, control: Control, shrinking: bool = True
    ) -> None:
        self.source, self.control, self.shrinking = source, control, shrinking
        self.stages: tuple[str, ...] = ()
        small = n_rows <= source.largest_block(np.float64)
        dtype: Precision = np.float32 if not small and source.suits_float32 else np.float64
        self._products = Products(source, n_rows, control, dtype)

    @property
    def products(self) -> Floats:
        return self._products.values

    @property
    def resolution(self) -> float:
        return self._products.typical_error(np.float64)

    def branch(self) -> Self:
        twin = copy.copy(self)
        twin._products = self._products.copy()
        return twin

    def adopt(self, coefficients: Floats) -> None:
        """The products already match them to within rounding."""

    def solve(self, problem: DualProblem, start: Floats, tol: float, limit: int) -> DualSolution:
        products, beta, steps = self._products, start.copy(), 0
        n_rows = len(products.values)
        change = coefficients_of(beta, n_rows) - products.coefficients
        may_begin = products.dtype is np.float64 and not self.control.out_of_time()
        if may_begin and len(beta) <= self.source.largest_block(np.float64):
            steps, violation = self._solve_at_once(problem, beta, change, tol, limit)
            if violation + products.typical_error() <= tol:
                return DualSolution(beta, products.gradient(problem), steps, "optimal")
            change[:] = 0
        with out_of_turn():
            products.move(np.arange(n_rows), change, np.arange(n_rows))
            run = _Decomposition(self, products, problem, beta, tol, steps, limit)
            status = run.solve()
        self.stages += ("decomposition", "dense_qp") if run.used_dense_qp else ("decomposition",)
        return DualSolution(beta, products.gradient(problem), run.steps, status)

    def _solve_at_once(
        self, problem: DualProblem, beta: Floats, change: Floats, tol: float, limit: int
    ) -> tuple[int, float]:
        """One working set of every variable, whose scores are already the whole gradient."""
        products, block = self._products, self.source.whole_block(problem.rows)
        scores = -products.gradient(problem)
        limit = min(limit, 1000 + _STEPS_PER_VARIABLE * len(scores))
        with out_of_turn():
            steps, violation = optimise(block, problem, beta, scores, 0.99 * tol, limit, change)
        products.values[problem.rows] = -scores - problem.linear
        products.adopt(coefficients_of(beta.copy(), len(products.values)), beta)
        return steps, violation


class _Decomposition:
    """One solve, which improves `beta` and `products` in place."""

    def __init__(
        self,
        solver: SmoSolver,
        products: Products,
        problem: DualProblem,
        beta: Floats,
        tol: float,
        steps: int,
        limit: int,
    ) -> None:
        self.source, self.control, self.shrinking = solver.source, solver.control, solver.shrinking
        self.products, self.problem, self.beta = products, problem, beta
        self.tol, self.steps, self.limit, self.used_dense_qp = tol, steps, limit, False
        self._active = ActiveVariables(problem, len(products.values))
        self._working_set, self._size = np.empty(0, np.intp), _FIRST_SIZE
        self._failed_checks = 0
        # Steps so far mean that one working set of everything has not sufficed.
        spent = steps * step_cost(len(beta)) + LEAST_WAIT if steps else 0.0
        self._schedule, self._stagnation = Schedule(spent), Stagnation()
        # Errors in a block of kernel values count only in proportion to that round's changes.
        self._block_dtype, self._block_error = products.dtype, 0.0
        self._is_slow = False  # Whether SMO was slow in the last round.
        is_long = len(products.values) >= _FEWEST_SHARDS * _SHARD_ROWS
        self._defers = self._may_shard = is_long and self.source.favours_deferring
        self._n_moved = 0  # In the last round.
        self._first = self._scan()

    def solve(self) -> Status:
        while (status := self._round()) is None:
            self._scan()
        if status == "optimal":
            return status
        self._unshrink()
        return "optimal" if self._holds_in_float64() else status

    def _round(self) -> Status | None:
        """Improve one working set. Returns a status once the solve is over."""
        if self._violation <= self._goal:
            self._unshrink()
            self._stagnation = Stagnation()
            if self._violation <= self._goal:
                return self._finish()
        if self.control.out_of_time():
            return "time_limit"
        if self.steps >= self.limit:
            return "iteration_limit"
        if self._is_lost_in_rounding():
            return None if self._raise_precision() else "stalled"
        self._report()
        moved = (
            self._sharded_rounds()
            or self._dense_round()
            or self._newton_round()
            or self._smo_round()
        )
        return None if moved or self._raise_precision() else "stalled"

    @property
    def _goal(self) -> float:
        """It leaves room for what the check in float64 may add."""
        return max(0.95 * self.tol - 2 * self.products.typical_error(), self.tol / 2)

    def _scan(self) -> float:
        """The violation. Once in float64, rows that may be in a violating pair are made precise."""
        products, active = self.products, self._active
        self._violation = active.scan(self.beta, products.values)
        if products.dtype is np.float64 and not products.is_precise[active.rows].all():
            errors = products.errors()
            needed = active.may_violate(errors) | (errors > _WORST_ERROR * self.tol)
            rows = active.rows[(needed & ~products.is_precise)[active.rows]]
            if len(rows):
                products.recompute(rows)
                self._violation = active.scan(self.beta, products.values)
        return self._violation

    def _unshrink(self) -> None:
        if self._active.is_shrunk:
            for stale in self._active.restore():
                self.products.reconstruct(stale)
            self._scan()

    def _finish(self) -> Status | None:
        if self._holds_in_float64():
            return "optimal"
        self._failed_checks += 1
        may_go_on = self._failed_checks < _MOST_FAILED_CHECKS or self._raise_precision()
        return None if may_go_on else "stalled"

    def _holds_in_float64(self) -> bool:
        """Whether the tolerance holds once the rows that may decide it are redone in float64."""
        products = self.products
        products.coefficients = coefficients_of(self.beta.copy(), len(products.values))
        errors = products.errors()
        rows = self._active.doubtful_rows(errors)
        if (products.recompute(rows) > 3 * errors[rows]).any():
            products.recompute(self._active.rows)  # The estimate was wrong, so it clears no row.
        return self._scan() <= self.tol

    def _raise_precision(self) -> bool:
        """Go on with the products in float64, or else the blocks too. False if both are so."""
        if self._block_dtype is np.float64:
            return False
        self._failed_checks, self._stagnation = 0, Stagnation()
        if self.products.dtype is np.float64:
            self._block_dtype = np.float64
        else:
            self.products.dtype = np.float64
            self._scan()
        return True

    def _is_lost_in_rounding(self) -> bool:
        error = self.products.typical_error()
        if self.products.dtype is np.float32:
            return self._violation < error or self._stagnation.is_reached(self._violation, 0)
        if self._block_dtype is np.float32:
            error = self._block_error
            return self._violation < 10 * error or self._stagnation.is_reached(self._violation, 0)
        return self._stagnation.is_reached(self._violation, error)

    def _report(self) -> None:
        if self.control.wants_report():
            done = math.log(self._first / max(self._violation, self._goal)) / math.log(
                2 + self._first / self.tol
            )
            gap = assess(self.problem, self.beta, self.products.gradient(self.problem)).relative_gap
            self.control.report(min(max(done, 0), 1), gap, self._violation)

    def _sharded_rounds(self) -> bool:
        """While violators abound, draw the working sets from one shard of the rows at a time."""
        active, products = self._active, self.products
        count = min(len(active.rows) // _SHARD_ROWS, _MOST_SHARDS)
        if not (self._may_shard and products.dtype is np.float32 and count >= _FEWEST_SHARDS):
            return False
        if self._n_moved < _LEAST_MOVED or active.n_candidates() <= _ABUNDANT * len(active):
            return False
        last_set = self._working_set, self._subproblem(self._working_set).linear
        shards, gains = Shards(active, products, count, *last_set), []
        times = deque([time.monotonic()], count)  # Ending takes about as long as the last turns.
        while self.steps < self.limit and not self.control.out_of_time(times[-1] - times[0]):
            gains.append(self._shard_round(shards))
            times.append(time.monotonic())
            are_few = shards.n_candidates() <= _ABUNDANT * len(active)
            if are_few or sum(gains[-count:]) <= _LEAST_GAIN * sum(gains):
                break
        self._may_shard = self.shrinking and shards.n_candidates() <= _ABUNDANT * len(active)
        shards.close(shrinks=self._may_shard)
        self._scan()
        self._working_set = np.intersect1d(self._working_set, active.free())  # None set aside.
        return True

    def _shard_round(self, shards: Shards) -> float:
        """Returns the objective's fall."""
        self._violation = shards.scan(self.beta)
        self._report()
        kept = self._free_of_last_set()
        chosen = shards.current.working_set(kept, self._size - len(kept))
        part = self._subproblem(chosen)
        part.linear[chosen.searchsorted(kept)] = shards.gradient(kept)
        task = partial(self._optimised, part, self._partial_target(), _STEPS_PER_VARIABLE)
        spent = self.products.cost
        beta, gradient, steps = shards.prepare_next(part.rows, task)
        self._move(chosen, part, beta, targets=chosen[:0])
        shards.advance(chosen, gradient)
        gain = float(np.einsum("i,i", part.start - beta, part.linear + gradient)) / 2
        self._note_smo(gain, self.products.cost - spent, steps)
        return gain

    def _smo_round(self) -> bool:
        active, n_candidates = self._active, self._active.n_candidates()
        shrinks = self.shrinking and self.source.favours_shrinking
        if shrinks and n_candidates <= _WORTHWHILE_SHRINK * len(active):
            active.shrink(self.products.coefficients)
        # Each step costs in proportion to the set, so a very large one must be mostly free.
        most, n_free = self.source.largest_block(self._block_dtype, True), active.n_free()
        if n_candidates <= min(most, max(_GREATEST_SIZE, 2 * n_free)):
            chosen = active.candidates()
            target = max(0.9 * self._goal, _FULL_REDUCTION * self._violation)
            is_brief = 2 * n_free < len(chosen)  # Shrinking will make steps cheaper.
        else:
            kept = self._free_of_last_set()
            chosen = active.working_set(kept, self._size - len(kept))
            target, is_brief = self._partial_target(), False
        part = self._subproblem(chosen)
        is_brief = is_brief or self._is_newton_affordable()
        per_variable = _BRIEF_STEPS if is_brief else _STEPS_PER_VARIABLE
        task = partial(self._optimised, part, target, per_variable)
        if self._defers and active.is_shrunk and self.products.dtype is np.float32:
            beta, _, steps = self.products.reconstruct_during(
                task, active.next_stale(), active.rows
            )
        else:
            beta, _, steps = task()
        length = math.sqrt(np.square(beta - part.start).sum())
        self._block_error = self.products.error_of(length, self._block_dtype)
        self._note_smo(*self._accept(chosen, part, beta), steps)
        return steps > 0

    def _note_smo(self, gain: float, update_cost: float, steps: int) -> None:
        width = 2 if self._block_dtype is np.float64 else 1
        cost = update_cost + ROUND_COST + width * steps * step_cost(len(self._working_set))
        self._schedule.note_smo(gain, cost, self._is_slow)

    def _partial_target(self) -> float:
        """For a working set that lacks some violators, whose own violations its steps will move."""
        return max(self._goal / 2, _REDUCTION * self._violation)

    def _optimised(
        self, part: DualProblem, target: float, steps_per_variable: int
    ) -> tuple[Floats, Floats, int]:
        """β and the gradient of a working set after SMO, and the steps that it took."""
        beta, scores = part.start.copy(), -part.linear
        block = self.source.block(part.rows, self._block_dtype)
        limit = min(self.limit - self.steps, steps_per_variable * len(beta))
        steps, _ = optimise(block, part, beta, scores, target, limit)
        self.steps, self._is_slow = self.steps + steps, steps > _SLOW_STEPS * len(beta)
        if self._size < len(self.products.values) // 8 or self._is_slow:
            self._size = min(2 * self._size, _GREATEST_SIZE)
        return beta, -scores, steps

    def _free_of_last_set(self) -> Indices:
        chosen, beta = self._working_set, self.beta[self._working_set]
        free = chosen[(self.problem.lower[chosen] < beta) & (beta < self.problem.upper[chosen])]
        return self._some_of(free, int(_KEPT_SHARE * self._size))

    def _some_of(self, variables: Indices, most: int) -> Indices:
        if len(variables) <= most:
            return variables
        return variables[(np.arange(most) * len(variables) // most + self.steps) % len(variables)]

    def _is_newton_affordable(self) -> bool:
        """Within budget, and worthwhile: it pays once few variables remain to be freed."""
        if not (self.source.convex and self._schedule.affords_newton(0)):
            return False
        size = self._active.n_free()
        return (
            2 < size <= _MOST_NEWTON_VARIABLES
            and self._schedule.affords_newton(newton_cost(size, self.source.entry_cost))
            and (size < _FEW_FREE or self._active.n_candidates() < _CANDIDATES_PER_FREE * size)
        )

    def _newton_round(self) -> bool:
        """If it is due, take a Newton step on the free variables."""
        if not (self._is_slow and self._is_newton_affordable()):
            return False
        is_float32 = self.products.dtype is np.float32
        if is_float32 and self.products.typical_error() > max(self._goal, self._violation / 10):
            self._raise_precision()  # The step would mostly fit the rounding errors.
        free = self._active.free()
        cost = newton_cost(len(free), self.source.entry_cost)
        part = self._subproblem(free)
        beta = newton_step(self.source.matrix(part.rows), part, self._block_dtype)
        self.steps = min(self.steps + len(free), self.limit)
        gain, update_cost = self._accept(free, part, beta)
        self._schedule.note_newton(gain, cost + update_cost, len(free))
        self._is_slow = False
        return gain > 0 or self._scan() <= self._goal

    def _dense_round(self) -> bool:
        """If it is due, solve exactly for the free variables and some violators."""
        if not (self.source.convex and self._schedule.may_be_due):
            return False
        wanted = min(len(self._active), self._active.n_free() + _DENSE_VIOLATORS)
        n_support = np.count_nonzero(self.beta != 0)  # NumPy counts booleans far faster.
        switch_cost = n_support * len(self.products.values) * self.source.entry_cost
        if not (size := self._schedule.size_due(wanted, switch_cost)):
            return False
        from zerogap.svm.dense_qp import solve_working_set

        self.used_dense_qp = True
        while self._raise_precision():
            pass
        free = self._active.free()
        free = free if size == wanted else self._some_of(free, size - _DENSE_VIOLATORS)
        chosen = self._active.working_set(free, _DENSE_VIOLATORS)
        part = self._subproblem(chosen)
        beta = solve_working_set(self.source.matrix(part.rows), part, self.control)
        of_like_cost = len(chosen) ** 2 // 16 + 1  # In SMO steps.
        self.steps = min(self.steps + of_like_cost, self.limit)
        self._schedule.note_dense(*self._accept(chosen, part, beta), size, size == wanted)
        return bool((beta != part.start).any()) or self._scan() <= self._goal

    def _subproblem(self, chosen: Indices) -> DualProblem:
        """The problem in the sorted variables of `chosen`, with its present gradient for p."""
        problem, rows = self.problem, self.problem.rows[chosen]
        gradient = self.products.values[rows] + problem.linear[chosen]
        split = int(chosen.searchsorted(problem.split)) or len(chosen)
        bounds = problem.lower[chosen], problem.upper[chosen]
        return DualProblem(rows, gradient, *bounds, split, self.beta[chosen])

    def _accept(self, chosen: Indices, part: DualProblem, beta: Floats) -> tuple[float, float]:
        """Take the new values. Returns the objective's fall, and the cost of the update."""
        spent = self.products.cost
        self._move(chosen, part, beta, self._active.rows)
        products, linear = self.products.values[part.rows], self.problem.linear[chosen]
        gain = float((part.start - beta) @ (part.linear + products + linear)) / 2
        self._stagnation.note_gain(gain, float(np.abs(beta) @ (np.abs(products) + np.abs(linear))))
        return gain, self.products.cost - spent

    def _move(self, chosen: Indices, part: DualProblem, beta: Floats, targets: Indices) -> None:
        self._working_set, self.beta[chosen] = chosen, beta
        moved = (beta != part.start).nonzero()[0]
        rows, change = part.rows[moved], beta[moved] - part.start[moved]
        if len(self.beta) > len(self.products.values):  # A row can have two variables here.
            rows, places = np.unique(rows, return_inverse=True)
            change = np.bincount(places, change).astype(float, copy=False)
        self._n_moved = int(np.count_nonzero(change))
        self.products.move(rows, change, targets)
