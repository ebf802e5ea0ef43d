"""Solves one sub-problem in a few passes over its rows.

Each pass finds the gradient and the duality gap, and samples a bounded number of rows. Newton's
method then solves the problem on those, with a linear term that makes its gradient that of all the
rows (Shamir, Srebro and Zhang, 2014, "Communication-efficient distributed optimization using an
approximate Newton-type method"). The next pass also searches the line of that step.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from zerogap.certificate import Status
from zerogap.routes import SMALL_PRIMAL_ROWS
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import single_threaded_blas
from zerogap.svm.over_centres.loss import Iterate
from zerogap.svm.over_centres.newton import Budget, SampleSolution, StoppingRule
from zerogap.svm.over_centres.passes import NEXT_STEP, SamplingPlan, sample_by_cost
from zerogap.svm.over_centres.problem import HARD_COST, Bounds, Evaluation, Problem, margin_scale
from zerogap.svm.over_centres.sampling import PrioritySample

_SMALL_GAP, _SMALL_STEPS = 1e-7, 150  # What a small problem is solved to, if that costs little.
_FIRST_ROWS, _LEAST_FIRST_ROWS = 10, 4000  # In the first sample: for each centre, and in all.
_USUAL_RATE = 0.02  # What a late pass leaves of the gradient's part in the gap.
_SHORT_STEP = 0.5  # After a step that is cut to this share, twice the rows are drawn where it ends.
_SHORTEST_STEP = 1e-3
_LEAST_FLOAT32_VALUES = 1 << 22  # Fewer take no time in float64.
_FLOAT32_NOISE = 0.02 / float(np.finfo(np.float32).eps)  # The largest ‖c‖/δ that float32 resolves.
_MOST_PASSES = 100
_PATIENCE, _FLOAT32_PATIENCE = 4, 1  # Passes in a row that gain nothing.
_RESOLVED_OBJECTIVE = 1e10  # Times K(z, z). Beyond it, rounding blurs the margins.


class Solution(NamedTuple):
    function: Iterate
    bounds: Bounds
    stop: Status  # Why it ended, if that was short of the tolerance.
    steps: int


def solve(problem: Problem, start: Iterate, max_iter: int, control: Control) -> Solution:
    """`max_iter` counts Newton steps, and is no limit if negative."""
    budget = Budget(math.inf if max_iter < 0 else max_iter, control)
    with single_threaded_blas():
        if problem.n_rows <= SMALL_PRIMAL_ROWS and problem.tol > _SMALL_GAP:
            trial = Budget(min(budget.most_steps, _SMALL_STEPS), control)
            solution = _solve(replace(problem, tol=_SMALL_GAP), start, trial)
            budget.steps = trial.steps
            if solution.bounds.gap <= problem.tol or budget.is_spent:
                return solution
        return _solve(problem, start, budget)


def _solve(problem: Problem, f: Iterate, budget: Budget) -> Solution:
    """Where the penalty would drown in rounding, it tries lower costs first."""
    resolved = _RESOLVED_OBJECTIVE / problem.span.longest**2
    if problem.loss.pair and HARD_COST * resolved < max(problem.loss.costs):
        lowered = _Solver(problem.with_lower_costs(resolved), budget).run(f)
        if lowered.bounds.primal <= resolved:
            return _at_true_costs(problem, lowered, budget.control)
    return _Solver(problem, budget).run(f)


def _at_true_costs(problem: Problem, lowered: Solution, control: Control) -> Solution:
    if problem.loss.most_cost < math.inf:  # These are lowered too.
        return lowered
    f = lowered.function.scaled(margin_scale(lowered.function))
    return lowered._replace(function=f, bounds=problem.proof(f, control))


class _History:
    """Of the passes so far."""

    def __init__(self, tol: float) -> None:
        self._tol, self._least_primal, self._least_gap = tol, math.inf, math.inf
        self._gradient_gaps: list[float] = []
        self.idle = 0  # The last so many gained nothing.

    def add(self, found: Evaluation) -> None:
        primal, gap = found.bounds.primal, found.gradient_gap
        self._gradient_gaps.append(gap)
        self.idle += 1
        if primal < (1 - self._tol) * self._least_primal or gap < self._least_gap / 2:
            self._least_primal = min(self._least_primal, primal)
            self._least_gap, self.idle = min(self._least_gap, gap), 0

    @property
    def is_nearly_done(self) -> bool:
        """Whether the next pass is likely to find the gap within the tolerance."""
        gaps = self._gradient_gaps[-2:]
        return bool(gaps) and gaps[-1] * min(gaps[-1] / (gaps[0] or 1), _USUAL_RATE) < self._tol


class _Solver:
    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._problem, self._budget, span = problem, budget, problem.span
        is_large = problem.n_rows * span.rank >= _LEAST_FLOAT32_VALUES
        self._allows_float32 = is_large and span.float32 is not None

    def run(self, f: Iterate) -> Solution:
        """From `f`, until the gap is small enough, the budget is spent or nothing is gained."""
        problem, budget = self._problem, self._budget
        tol, control, history = problem.tol, budget.control, _History(problem.tol)
        plan, last = problem.first_plan(f, 1), None
        if not f.coefficients.any():
            last = self._on_first_sample(f)
            f, plan = last.function, self._plan_after(last, last.function, plan.size, 1)
        proved: list[tuple[Iterate, Bounds]] = []
        for n_passes in count(1):
            is_last = budget.is_spent or n_passes >= _MOST_PASSES
            may_prove = is_last or plan.size >= problem.n_rows or history.is_nearly_done
            found = self._evaluate(f, plan, may_prove)
            bounds, is_open = found.bounds, found.bounds.gap > tol and not is_last
            if is_open and bounds.primal < problem.separated_below(found.sample):
                lowered = _Solver(problem.with_lower_costs(bounds.primal), budget)
                return _at_true_costs(problem, lowered.run(f._replace(delta=1.0)), control)
            history.add(found)
            # Float32's errors can cut steps short as a poor sample does.
            self._allows_float32 &= history.idle <= _FLOAT32_PATIENCE
            # Unless the sample misled the step, only rounding errors can have.
            is_stuck = history.idle > 0 and not _was_misled(found)
            if is_stuck and is_open:
                bounds, self._allows_float32 = problem.proof(f, control), False
            if is_stuck or not found.is_float32:
                proved.append((f, bounds))
            if is_last or bounds.gap <= tol or (is_stuck and history.idle > _PATIENCE):
                break
            control.report(math.log(bounds.gap) / math.log(min(tol, 0.5)), bounds.gap)
            last, plan = self._step(f, plan, found, None if is_stuck else last)
            f = last.function
            if is_stuck:
                plan = plan._replace(size=problem.sample_size(2 * plan.size))
        stop: Status = "stalled"
        if budget.is_spent:
            stop = "iteration_limit" if budget.steps >= budget.most_steps else "time_limit"
        f, bounds = min(proved, key=lambda one: (one[1].gap, one[1].primal))
        return Solution(f, bounds, stop, budget.steps)

    def _evaluate(self, f: Iterate, plan: SamplingPlan, may_prove: bool = False) -> Evaluation:
        """In float32 if that resolves δ, and there is nothing to prove yet."""
        is_resolved = np.linalg.norm(f.coefficients) < _FLOAT32_NOISE * f.delta
        if self._allows_float32 and is_resolved and not may_prove:
            found = self._problem.evaluate(f, plan, in_float32=True)
            if found.bounds.gap > self._problem.tol:
                return found
        return self._problem.evaluate(f, plan, in_float32=False)

    def _rule(self, sample: PrioritySample) -> StoppingRule:
        problem = self._problem
        return StoppingRule(problem.tol, problem.separated_below(sample), not sample.is_complete)

    def _on_first_sample(self, f: Iterate) -> SampleSolution:
        """From a constant `f`, on rows that are drawn by their cost alone."""
        problem, size = self._problem, self._problem.sample_size()
        if size < problem.n_rows:
            size = min(size, max(_FIRST_ROWS * problem.span.rank, _LEAST_FIRST_ROWS))
        by_cost = partial(sample_by_cost, problem.loss, f.intercept, size)
        sample = problem.data.reduce(by_cost, PrioritySample.merge)
        # Their full share of the cost would overfit so few rows.
        share = 1.0 if sample.is_complete else math.sqrt(size / problem.n_rows)
        sampled = problem.on_sample(sample.weighted(share), self._allows_float32)
        return sampled.minimise(f, None, self._rule(sample), self._budget)

    def _step(
        self, f: Iterate, plan: SamplingPlan, found: Evaluation, last: SampleSolution | None
    ) -> tuple[SampleSolution, SamplingPlan]:
        """The solution on the sample that was drawn at `f`, and the plan of the next pass."""
        start = f.moved((found.step_share - 1) * plan.last_step)
        if _was_misled(found):
            cut = math.sqrt(max(found.step_share, _SHORTEST_STEP))
            plan = plan._replace(
                size=self._problem.sample_size(2 * plan.size),
                last_step=cut * plan.last_step,
                next_length=cut * plan.next_length,
            )
            f, found, last = start, self._evaluate(start, plan), None
        sampled = self._problem.on_sample(found.sample.weighted(), self._allows_float32)
        sampled.estimate_variances(plan.probes)
        solution = sampled.minimise(f, found.loss, self._rule(found.sample), self._budget, last)
        return solution, self._plan_after(solution, start, plan.size, 1 + (plan.seed or 0))

    def _plan_after(
        self, solution: SampleSolution, start: Iterate, size: int, seed: int
    ) -> SamplingPlan:
        length = math.sqrt(2 * max(solution.gain, 0) / max(self._problem.span.rank, 1))
        step = solution.function.vector - start.vector
        return SamplingPlan(size, seed, step, solution.probes, NEXT_STEP * length)


def _was_misled(found: Evaluation) -> bool:
    """Whether the last step went much too far, as that of an unlucky sample does."""
    return found.step_share < _SHORT_STEP and not found.sample.is_complete
