"""One sub-problem: all its rows, and the duality gap that a pass over them proves.

The smoothed loss's derivatives are a dual point, so a function and its δ give a gap. Passes in
float32 may guide the solver, but a gap counts only from one in float64.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Matrix
from zerogap.centres import Span
from zerogap.certificate import relative_gap
from zerogap.data.dataset import Dataset
from zerogap.kernels.expansion import Expansion
from zerogap.kernels.functions import fits_float32
from zerogap.runtime.progress import Control
from zerogap.runtime.simd import aligned_empty, whole_strips
from zerogap.svm.linear.smoothed_loss import COSTS, TARGET, first_root
from zerogap.svm.over_centres import passes
from zerogap.svm.over_centres.loss import Derivatives, Iterate, Loss, by_sign, costs_at
from zerogap.svm.over_centres.newton import Budget, FullLoss, SampleProblem, StoppingRule
from zerogap.svm.over_centres.passes import SamplingPlan, Sums
from zerogap.svm.over_centres.sampling import PrioritySample

_SAMPLED_ROWS, _LEAST_SAMPLED_ROWS = 24, 12_000  # For each centre, and in all.
# Past so many rows for each centre a pass costs much more than a solve, and samples get up to twice
# as large to save passes.
_MANY_ROWS = 300
_MOST_HELD = 1 << 26  # Numbers about sampled rows, unless they are fewer than usual.
_ROW_OVERHEAD = 32  # Numbers that a solve keeps for each row.
_RECYCLED_BYTES = 1 << 25  # Up to this size, malloc reuses what was freed.
_PROOF_STEPS = 50
# A cost beyond the first multiple of the objective is lowered to the second. No row that has one
# then misses its margin by more than half of the last share of δ.
HARD_COST, _LOWERED_COST, _MARGIN_SLACK = 1000, 30, 1 / 15


class Bounds(NamedTuple):
    primal: float
    dual: float
    norm: float  # ‖w‖
    violation: float  # The most that a row misses by, while its multiplier is below its bound.

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


class Evaluation(NamedTuple):
    """What a pass found at a function."""

    sums: Sums
    sample: PrioritySample
    bounds: Bounds
    loss: FullLoss
    gradient_gap: float  # The part of the relative gap that the gradient leaves.
    step_share: float  # How much of the last step was worth taking.
    is_float32: bool


class _KernelBuffer:
    """Memory for one sample's kernel values after another. Fresh pages cost as much as they do."""

    def __init__(self) -> None:
        self._bytes: Array = np.empty(0, np.uint8)

    def filled(self, expansion: Expansion, X: Matrix, threads: int) -> Array:
        shape = X.shape[0], whole_strips(expansion.size, expansion.dtype)
        size = math.prod(shape) * np.dtype(expansion.dtype).itemsize
        if len(self._bytes) < size:
            self._bytes = np.empty(0, np.uint8)  # First, so that two are never held.
        memory = self._bytes if len(self._bytes) else aligned_empty((size,), np.uint8)
        if size > _RECYCLED_BYTES:
            self._bytes = memory
        out = memory[:size].view(expansion.dtype).reshape(shape)
        expansion.values(expansion.rows(X), threads, out)
        return out


@dataclass(frozen=True, eq=False)
class Problem:
    data: Dataset
    span: Span
    loss: Loss
    n_rows: int  # That have a cost.
    tol: float  # Of the relative gap.
    threads: int
    _buffer: _KernelBuffer = field(default_factory=_KernelBuffer)

    def sample_size(self, wanted: int = 0) -> int:
        """All the rows, if they are few more than wanted."""
        span = self.span
        growth = np.clip((self.n_rows / (_MANY_ROWS * max(span.rank, 1))) ** 0.25, 1, 2)
        wanted = max(wanted, int(growth * _SAMPLED_ROWS * span.rank), _LEAST_SAMPLED_ROWS)
        # A row's features take twice the bytes of its kernel values, and are copied.
        most = _MOST_HELD // (span.expansion.size + 4 * span.row_size + _ROW_OVERHEAD)
        most = max(most, _SAMPLED_ROWS * span.rank, 1)
        return min(self.n_rows if self.n_rows < 2 * wanted else wanted, most)

    def first_plan(self, f: Iterate, seed: int | None) -> SamplingPlan:
        """With nothing known of the rows' leverages."""
        step, probes = np.zeros(len(f.vector)), np.zeros((len(f.vector), 1))
        cost = max(self.loss.costs)
        probes[0] = math.sqrt(f.delta / cost)
        return SamplingPlan(self.sample_size(), seed, step, probes, math.sqrt(f.delta * cost))

    def on_sample(self, sample: PrioritySample, in_float32: bool) -> SampleProblem:
        """It lasts until the next one is made."""
        float32 = self.span.float32 if in_float32 and fits_float32(sample.X) else None
        values = self._buffer.filled(float32 or self.span.expansion, sample.X, self.threads)
        return SampleProblem(self.span, sample, values, self.loss.epsilon, self.threads)

    def evaluate(self, f: Iterate, plan: SamplingPlan, in_float32: bool) -> Evaluation:
        """One pass, which also searches the line of the last step."""
        span, float32 = self.span, self.span.float32 if in_float32 else None
        summarise = partial(passes.summarise, span.expansion, float32, self.loss, f, plan)
        sums, sample = self.data.reduce(summarise, passes.merge)
        bounds, by_w = self._bounds(f, sums), sums.products.sum(0) @ span.inverse
        w, change = span.root @ f.coefficients, span.root @ plan.last_step[1:]
        gradient_gap = float(np.square(by_w - w).sum()) / 2 / (bounds.primal or 1)
        share = 1.0
        if plan.last_step.any():
            curvature, slope = float(change @ change), float((w - change) @ change)
            share = min(first_root(sums.breakpoints, curvature, slope, 1.0)[0], 1)
        loss = FullLoss(np.append(sums.totals.sum(), by_w), sums.hinge)
        return Evaluation(sums, sample, bounds, loss, gradient_gap, share, in_float32)

    def _bounds(self, f: Iterate, sums: Sums) -> Bounds:
        """The multipliers must add up to zero, so those of the heavier sign are scaled down."""
        positive, negative = np.abs(sums.totals)
        scales = min(positive, negative) / np.array([positive or 1, negative or 1])
        implied = scales @ sums.products @ self.span.inverse
        norm = float(np.linalg.norm(self.span.root @ f.coefficients))
        dual = float(sums.gains @ scales - implied @ implied / 2)
        return Bounds(norm**2 / 2 + float(sums.hinge), max(dual, 0.0), norm, f.delta)

    def proof(self, f: Iterate, control: Control) -> Bounds:
        """The best bounds that we can find for `f`."""
        found = self.evaluate(f, self.first_plan(f, None), in_float32=False)
        bounds = found.bounds
        if bounds.gap <= self.tol or not len(found.sample.table):
            return bounds
        if bounds.primal < self.separated_below(found.sample):
            lowered = self.with_lower_costs(bounds.primal)
            dual = lowered.proof(f.scaled(1 / margin_scale(f)), control).dual
            return bounds._replace(dual=max(bounds.dual, dual))
        polished = self._polished(f, found, control)
        return polished if polished.dual > bounds.dual else bounds

    def _polished(self, f: Iterate, found: Evaluation, control: Control) -> Bounds:
        """A kernel of huge values magnifies the rounding of each multiplier in the quadratic part.
        Here the rows nearest to it take those of their own problem, which are as feasible."""
        sums, sample, epsilon = found.sums, found.sample, self.loss.epsilon
        nearest = self.on_sample(sample, in_float32=False)
        rule, budget = StoppingRule(self.tol / 2, 0, False), Budget(_PROOF_STEPS, control)
        before = Derivatives.at(sample.residuals, sample.table, epsilon, f.delta).multipliers
        after = nearest.minimise(f, found.loss, rule, budget).multipliers
        changes = by_sign(after) - by_sign(before)
        gains = changes @ (sample.table[:, TARGET] - f.intercept)
        sums = sums._replace(
            totals=sums.totals + changes.sum(1),
            gains=sums.gains + gains - epsilon * changes.sum(1) * [1, -1],
            products=sums.products + nearest.products(changes),
        )
        is_below_bound = np.abs(after) < costs_at(sample.table, sample.residuals)
        misses = np.abs(sample.residuals[is_below_bound]) - epsilon
        return self._bounds(f, sums)._replace(violation=float(misses.max(initial=f.delta)))

    def separated_below(self, sample: PrioritySample) -> float:
        """The objective below which the classes are as good as separated."""
        return sample.table[:, COSTS].max(initial=0) / HARD_COST if self.loss.pair else 0.0

    def with_lower_costs(self, primal: float) -> "Problem":
        """No optimal multiplier of a classifier exceeds the objective. So costs far above it can be
        lowered without moving the optimum, and rounding errors in the margins then weigh less."""
        loss = replace(self.loss, most_cost=_LOWERED_COST * primal)
        return replace(self, loss=loss, tol=self.tol / 2)


def margin_scale(f: Iterate) -> float:
    """The factor on `f` with which rows whose cost was lowered just clear their margins."""
    return 1 + _MARGIN_SLACK * f.delta
