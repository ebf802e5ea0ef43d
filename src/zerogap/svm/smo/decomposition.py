"""Decomposition: select a working set, optimise it by SMO, and update the gradient.

The scheme is that of Osuna, Freund and Girosi (1997, "An improved training algorithm for support
vector machines"). A problem that fits one working set is solved in one call.

Kernel values are float32 while that can be trusted. Before a solve stops, the rows that lie within
their rounding error of deciding the violation are recomputed in float64. Where SMO converges
slowly, working sets that hold every free variable go to the dense QP solver.
"""

import copy
import math
from contextlib import nullcontext
from typing import Self

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import Status
from zerogap.kernels.sources import KernelSource
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import out_of_turn, single_threaded_blas
from zerogap.svm.dual_qp import DualProblem, DualSolution, assess
from zerogap.svm.formulations import coefficients_of
from zerogap.svm.smo.block import optimise, step_cost
from zerogap.svm.smo.selection import ActiveVariables

# Costs are in the units of a source's `entry_cost`.
_COST_PER_PAUSE = 3e10  # About 0.2 s between chances for Ctrl-C.
_ROUND_COST = 1e7  # The interpreter's share of a round.
_UNIT_ROUNDOFF = {np.float32: 2.0**-24, np.float64: 2.0**-53}
# Errors add up like a random walk; this many deviations cover the worst of a million rows.
_DEVIATIONS = 3

# Working sets double up to an eighth of the rows, or further if SMO labours, within these limits.
_FIRST_SIZE, _LEAST_SIZE, _GREATEST_SIZE = 64, 256, 2048
_KEPT_SHARE = 0.5  # Of a working set: the last one's free variables, lest it undo that one's work.
# SMO leaves a working set once its violation has fallen by this factor; by the second if it holds
# every candidate.
_REDUCTION, _FULL_REDUCTION = 0.2, 1e-3
_STEPS_PER_VARIABLE = 10  # In one round.
_UNSHRINK_AT = 10  # Times the tolerance, as in LIBSVM: shrunk variables are first restored there.
_MOST_FAILED_CHECKS = 3  # In one precision.

# Rounds without progress that are borne where rounding may explain the violation, and elsewhere.
_PATIENCE_NEAR_ROUNDING, _PATIENCE = 5, 30
_NEAR_ROUNDING = 30  # Times the rounding error.
_VISIBLE_GAIN = 1e-15  # Relative to the terms of the objective.

_DENSE_COST = 30  # Of a dense solve, per cubed variable.
_LEAST_WAIT = 20 * _ROUND_COST  # For one.
_DENSE_VIOLATORS = 512  # That join the free variables in its working set.
_FIRST_DENSE_SIZE, _LAST_DENSE_SIZE = 1024, 4096  # The limit doubles after a poor gain.
_FACTORED_BY_BLAS = 200  # Variables. Its threads would fight ours, and ignore `n_jobs`.

Precision = type[np.float32] | type[np.float64]


class Products:
    """Kβ for each row, which is the gradient less p, with an estimate of its rounding error."""

    def __init__(
        self, source: KernelSource, n_rows: int, control: Control, dtype: Precision
    ) -> None:
        self._source, self._control, self.dtype = source, control, dtype
        self.coefficients = np.zeros(n_rows)  # β, summed by row
        self.values = np.zeros(n_rows)
        self.cost = 0.0  # Of all updates so far, in the source's units.
        self._squared_changes = (
            0.0  # The sum of all squared changes, which sets the rounding error.
        )
        self._exact_at = np.zeros(n_rows)  # That sum when each row was last recomputed.

    def copy(self) -> "Products":
        twin = copy.copy(self)
        twin.coefficients, twin.values = self.coefficients.copy(), self.values.copy()
        twin._exact_at = self._exact_at.copy()
        return twin

    def gradient(self, problem: DualProblem) -> Floats:
        return self.values[problem.rows] + problem.linear

    def move(self, rows: Indices, change: Floats, targets: Indices) -> None:
        """Change some rows' coefficients. All but `targets` go stale."""
        moved = change.nonzero()[0]
        rows, change = rows[moved], change[moved]
        self.coefficients[rows] += change
        self._squared_changes += np.einsum("i,i", change, change)
        self._add(rows, change, targets, self.dtype)

    def adopt(self, coefficients: Floats, beta: Floats) -> None:
        """Take coefficients whose products the caller has written to `values`."""
        self.coefficients = coefficients
        self._squared_changes += float(beta @ beta)

    def reconstruct(self, targets: Indices, sources: Indices, earlier: Floats) -> None:
        """Update rows that went stale when `sources` had the coefficients `earlier`."""
        change = self.coefficients[sources] - earlier
        moved = change.nonzero()[0]
        self._add(sources[moved], change[moved], targets, self.dtype)

    def recompute(self, rows: Indices) -> Floats:
        """Redo some products from scratch in float64. Returns how far each was off."""
        support, before = self.coefficients.nonzero()[0], self.values[rows]
        self.values[rows] = 0
        if self.dtype is np.float32:
            self._exact_at[rows] = self._squared_changes
        self._add(support, self.coefficients[support], rows, np.float64)
        return np.abs(self.values[rows] - before)

    def _add(self, sources: Indices, weights: Floats, targets: Indices, dtype: Precision) -> None:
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
        walks = np.sqrt(self._squared_changes - self._exact_at) * _UNIT_ROUNDOFF[self.dtype]
        walks += math.sqrt(self._squared_changes) * _UNIT_ROUNDOFF[np.float64]
        return _DEVIATIONS * walks * self._source.rounding

    def typical_error(self, dtype: Precision | None = None) -> float:
        walk = math.sqrt(self._squared_changes) * _UNIT_ROUNDOFF[dtype or self.dtype]
        return _DEVIATIONS * walk * self._source.typical_rounding


class Stagnation:
    """Notices when rounds no longer achieve anything, so that every solve ends."""

    def __init__(self) -> None:
        self._best, self._rounds, self._idle, self._gained = math.inf, 0, 0, False

    def note_gain(self, gain: float, scale: float) -> None:
        self._gained = gain > _VISIBLE_GAIN * scale

    def is_reached(self, violation: float, error: float) -> bool:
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


class DenseSchedule:
    """When to leave SMO for a dense solve, and how large a one.

    SMO runs until it has cost as much as a dense solve would, so neither can waste more than the
    other. Dense solves then go on for as long as they gain more for their cost.
    """

    def __init__(self, spent: float) -> None:
        self._spent = spent  # By SMO, since the last dense solve.
        self._rate = 0.0  # SMO's recent gain for its cost.
        self._limit, self._paid_off = _FIRST_DENSE_SIZE, False

    def note_smo(self, gain: float, cost: float) -> None:
        self._spent += cost
        self._rate += (gain / cost - self._rate) / 4

    def note_dense(self, gain: float, cost: float, size: int, held_all: bool) -> None:
        self._spent = 0.0
        self._paid_off = gain > 0 and (
            held_all or gain > self._rate * (cost + _DENSE_COST * size**3)
        )
        if not (self._paid_off or held_all):
            self._limit = min(2 * self._limit, _LAST_DENSE_SIZE)

    @property
    def may_be_due(self) -> bool:
        return self._paid_off or self._spent > _LEAST_WAIT

    def size_due(self, wanted: int, switch_cost: float) -> int:
        """The size of the working set to solve now, or zero. `switch_cost` buys float64."""
        size = min(wanted, self._limit)
        return (
            size if self._paid_off or self._spent > _DENSE_COST * size**3 + 8 * switch_cost else 0
        )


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
        self._goal, self._failed_checks = _UNSHRINK_AT * tol, 0
        # Steps so far mean that one working set of everything has not sufficed.
        spent = steps * step_cost(len(beta)) + _LEAST_WAIT if steps else 0.0
        self._schedule, self._stagnation = DenseSchedule(spent), Stagnation()
        self._first = self._violation = self._active.scan(beta, products.values)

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
            # Leave room for what the check in float64 may add.
            self._goal = max(0.95 * self.tol - 2 * self.products.typical_error(), self.tol / 2)
            self._unshrink()
            self._stagnation = Stagnation()
            if self._violation <= self._goal:
                return self._finish()
        if self.control.out_of_time():
            return "time_limit"
        if self.steps >= self.limit:
            return "iteration_limit"
        if self._is_lost_in_rounding():
            return None if self._use_float64() else "stalled"
        self._report()
        moved = self._dense_round() or self._smo_round()
        return None if moved or self._use_float64() else "stalled"

    def _scan(self) -> float:
        self._violation = self._active.scan(self.beta, self.products.values)
        return self._violation

    def _unshrink(self) -> None:
        if self._active.is_shrunk:
            for stale in self._active.restore():
                self.products.reconstruct(*stale)
            self._scan()

    def _finish(self) -> Status | None:
        if self._holds_in_float64():
            return "optimal"
        self._failed_checks += 1
        return (
            None if self._failed_checks < _MOST_FAILED_CHECKS or self._use_float64() else "stalled"
        )

    def _holds_in_float64(self) -> bool:
        """Whether the tolerance holds once the rows that may decide it are redone in float64."""
        products = self.products
        products.coefficients = coefficients_of(self.beta.copy(), len(products.values))
        errors = products.errors()
        rows = self._active.doubtful_rows(errors)
        if (products.recompute(rows) > 3 * errors[rows]).any():
            products.recompute(self._active.rows)  # The estimate was wrong, so it clears no row.
        return self._scan() <= self.tol

    def _use_float64(self) -> bool:
        """Go on in float64. False if that is already so."""
        if self.products.dtype is np.float64:
            return False
        self.products.dtype, self._failed_checks, self._stagnation = np.float64, 0, Stagnation()
        self._active.restore()
        self.products.recompute(self._active.rows)
        self._scan()
        return True

    def _is_lost_in_rounding(self) -> bool:
        error = self.products.typical_error()
        if self.products.dtype is np.float32:
            return self._violation < error or self._stagnation.is_reached(self._violation, 0)
        return self._stagnation.is_reached(self._violation, error)

    def _report(self) -> None:
        if self.control.wants_report():
            done = math.log(self._first / self._violation) / math.log(2 + self._first / self.tol)
            gap = assess(self.problem, self.beta, self.products.gradient(self.problem)).relative_gap
            self.control.report(min(max(done, 0), 1), gap, self._violation)

    def _smo_round(self) -> bool:
        dtype, shrinks = self.products.dtype, self.shrinking and self.source.favours_shrinking
        coefficients = self.products.coefficients if shrinks else None
        chosen = self._active.candidates(coefficients, self.source.largest_block(dtype, True))
        reduction = _FULL_REDUCTION
        if chosen is None:
            kept = self._free_of_last_set()
            chosen = self._active.working_set(kept, self._size - len(kept))
            reduction = _REDUCTION
        part = self._subproblem(chosen)
        beta, values = part.start.copy(), self.source.block(part.rows, dtype)
        target = max(0.95 * self._goal, reduction * self._violation)
        limit = min(self.limit - self.steps, _STEPS_PER_VARIABLE * len(chosen))
        steps, _ = optimise(values, part, beta, -part.linear, target, limit)
        self.steps += steps
        gain, cost = self._accept(chosen, part, beta)
        self._schedule.note_smo(gain, cost + _ROUND_COST + steps * step_cost(len(chosen)))
        if self._size < max(len(self.products.values) // 8, _LEAST_SIZE) or steps > 2 * len(chosen):
            self._size = min(2 * self._size, _GREATEST_SIZE)
        return steps > 0

    def _free_of_last_set(self) -> Indices:
        chosen, beta = self._working_set, self.beta[self._working_set]
        free = chosen[(self.problem.lower[chosen] < beta) & (beta < self.problem.upper[chosen])]
        return self._some_of(free, int(_KEPT_SHARE * self._size))

    def _some_of(self, variables: Indices, most: int) -> Indices:
        if len(variables) <= most:
            return variables
        return variables[(np.arange(most) * len(variables) // most + self.steps) % len(variables)]

    def _dense_round(self) -> bool:
        """If it is due, solve exactly for the free variables and some violators."""
        if not (self.source.convex and self._schedule.may_be_due):
            return False
        wanted = min(len(self._active), len(self._active.free()) + _DENSE_VIOLATORS)
        switch_cost = (
            np.count_nonzero(self.beta) * len(self.products.values) * self.source.entry_cost
        )
        if not (size := self._schedule.size_due(wanted, switch_cost)):
            return False
        from zerogap.svm.dense_qp import solve_dense

        self.used_dense_qp = True
        self._use_float64()
        free = self._active.free()
        free = free if size == wanted else self._some_of(free, size - _DENSE_VIOLATORS)
        chosen = self._active.working_set(free, _DENSE_VIOLATORS)
        part = self._subproblem(chosen)
        matrix = self.source.matrix(part.rows)
        linear = part.linear - np.einsum("ij,j", matrix, part.start)
        local = part._replace(rows=np.arange(len(chosen)), linear=linear)
        with single_threaded_blas() if len(chosen) > _FACTORED_BY_BLAS else nullcontext():
            beta = solve_dense(matrix, local, self.control).beta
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
        self._working_set, self.beta[chosen] = chosen, beta
        rows, change = part.rows, beta - part.start
        if len(self.beta) > len(self.products.values):  # A row can have two variables here.
            rows, places = np.unique(rows, return_inverse=True)
            change = np.bincount(places, change).astype(float, copy=False)
        self.products.move(rows, change, self._active.rows)
        products, linear = self.products.values[part.rows], self.problem.linear[chosen]
        gain = float((part.start - beta) @ (part.linear + products + linear)) / 2
        self._stagnation.note_gain(gain, float(np.abs(beta) @ (np.abs(products) + np.abs(linear))))
        return gain, self.products.cost - spent
