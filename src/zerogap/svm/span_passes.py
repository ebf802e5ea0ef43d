"""One SVM sub-problem over the span of some centres, in a few passes over rows that lie anywhere.

Each pass finds the gradient and the duality gap, and draws a bounded number of rows. `span_newton`
then solves the problem on those, with a linear term that makes its gradient that of all the rows
(Shamir, Srebro and Zhang, 2014, "Communication-efficient distributed optimization using an
approximate Newton-type method"). The next pass also searches the line of that step.

A row is drawn by how likely the next step is to carry it into the loss's smoothed corner, which
depends on its distance in units of its own standard error (Portnoy and Koenker, 1997, "The Gaussian
hare and the Laplacian tortoise"). The draw is a priority sample (Duffield, Lund and Thorup, 2007),
so blocks' draws merge, and rows that are sure to be drawn count only for themselves.

The smoothed loss's derivatives are a dual point, so the model and its δ give a duality gap. Passes
in float32 may steer, but a gap counts only from one in float64.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.centres import Span, chunks, fits_float32, summed, uniforms, weights_of
from zerogap.certificate import Status, relative_gap
from zerogap.data.dataset import Block, Dataset
from zerogap.data.products import stacked
from zerogap.kernels.expansion import Expansion, finite
from zerogap.runtime.jit import fastmath
from zerogap.runtime.progress import Control
from zerogap.runtime.simd import aligned_empty, whole_strips
from zerogap.svm.linear.smoothed_loss import (
    BETA,
    COST_ABOVE,
    COST_BELOW,
    COSTS,
    ROW_NUMBER,
    TARGET,
    first_root,
)
from zerogap.svm.span_newton import (
    Budget,
    Derivatives,
    Function,
    Goal,
    HeldRows,
    Progress,
    Rows,
    Whole,
    breakpoints,
    by_sign,
)

# Rows to draw, for each centre and at least: at first by their cost, and then by their importance.
_FIRST_ROWS, _LEAST_FIRST_ROWS = 10, 4000
_DRAWN_ROWS, _LEAST_DRAWN_ROWS = 24, 12_000
# Past so many rows for each centre a pass costs much more than a solve, and draws get up to twice
# as large to save passes.
_MANY_ROWS = 300
_MOST_HELD = 1 << 26  # Numbers about drawn rows, unless they are fewer than usual.
_RECYCLED_BYTES = 1 << 25  # Up to this size, malloc reuses what was freed.
_ROW_OVERHEAD = 32  # Numbers that a solve keeps for each row.
_NEXT_STEP = 0.35  # The expected length of a step, against the one before.
_USUAL_RATE = 0.02  # What a late pass leaves of the gradient's part in the gap.
_SHORT_STEP = 0.5  # After a step that is cut to this share, twice the rows are drawn where it ends.
_SHORTEST_STEP = 1e-3
_LEAST_FLOAT32_VALUES = 1 << 22  # Fewer take no time in float64.
_FLOAT32_NOISE = 0.02 / float(np.finfo(np.float32).eps)  # The largest ‖c‖/δ that float32 resolves.
_MOST_PASSES, _PATIENCE = 100, 4  # The latter counts passes in a row that gain nothing.
_PROOF_STEPS = 50
# A cost beyond the first multiple of the objective is lowered to the second. No row that has one
# then misses its margin by more than half of the last share of δ.
_HARD_COST, _LOWERED_COST, _STRETCH = 1000, 30, 1 / 15
_RESOLVED_OBJECTIVE = 1e10  # Times K(z, z). Beyond it, rounding blurs the margins.


@dataclass(frozen=True)
class Loss:
    costs: tuple[float, float]  # C, times the weights of the pair's classes.
    epsilon: float = 0.0
    pair: tuple[Any, Any] | None = None  # The labels of the positive and the negative class.
    most_cost: float = math.inf  # Of a row.

    def parts(self, block: Block) -> Iterator[tuple[Matrix, Floats]]:
        """The rows that have a cost, with their loss table."""
        for part in chunks(block):
            weights, table = weights_of(part), np.empty((len(part.y), 4))
            table[:, ROW_NUMBER] = part.first_row + np.arange(len(table))
            above, below = self.costs[0] * weights, self.costs[1] * weights
            if self.pair is None:
                table[:, TARGET] = part.y
            else:
                is_positive, is_negative = part.y == self.pair[0], part.y == self.pair[1]
                table[:, TARGET] = 2.0 * is_positive - 1
                above, below = above * is_positive, below * is_negative
            table[:, COST_ABOVE], table[:, COST_BELOW] = above, below
            table[:, COSTS] = np.minimum(table[:, COSTS], self.most_cost)
            at = np.flatnonzero(above + below)
            if len(at) == len(table):
                yield part.X, table
            elif len(at):
                yield part.X[at], table[at]


class Draw(NamedTuple):
    """The rows of highest priority, which is their importance over a uniform number."""

    size: int
    threshold: float  # The highest priority that was turned away.
    X: Matrix  # None while they are in their block.
    table: Floats
    residuals: Floats
    importances: Floats
    priorities: Floats

    @classmethod
    def empty(cls, size: int) -> "Draw":
        return cls(size, 0.0, None, np.empty((0, 4)), *np.empty((3, 0)))

    def _above(self, threshold: float) -> "Draw":
        at = np.flatnonzero(self.priorities > threshold)
        X = None if self.X is None else self.X[at]
        return Draw(self.size, threshold, X, *(values.take(at, 0) for values in self[3:]))

    @classmethod
    def joined(cls, *draws: "Draw") -> "Draw":
        size, threshold = draws[0].size, max(draw.threshold for draw in draws)
        priorities = np.concatenate([draw.priorities for draw in draws])
        if len(priorities) > size:
            threshold = max(threshold, np.partition(priorities, -size - 1)[-size - 1])
        parts = [draw._above(threshold) for draw in draws]
        X = None if parts[0].X is None else stacked([part.X for part in parts])
        return cls(size, threshold, X, *map(stacked, zip(*(p[3:] for p in parts), strict=True)))

    def rows(self, counts: Floats | float) -> Rows:
        table = self.table.copy()
        table[:, COSTS] *= np.reshape(counts, (-1, 1))
        return Rows(self.X, table, self.residuals)

    @property
    def counts(self) -> Floats:
        """How many rows each stands for: one over its chance of being drawn."""
        return np.maximum(self.threshold / self.importances, 1)


class _Drawing:
    """A `Draw` from one block, whose rows are offered some at a time."""

    def __init__(self, size: int, seed: int | None) -> None:
        """Without a seed, importance alone decides."""
        self._parts, self._seed = [Draw.empty(size)], seed

    def offer(self, table: Floats, residuals: Floats, importances: Floats) -> None:
        size, threshold = self._parts[0][:2]
        priorities = importances = np.fmax(importances, 1e-300)
        if self._seed is not None:
            priorities = importances / uniforms(table[:, ROW_NUMBER], self._seed)
        offered = Draw(size, 0.0, None, table, residuals, importances, priorities)
        self._parts.append(offered._above(threshold) if threshold else offered)
        if sum(len(part.table) for part in self._parts) > 2 * size:
            self._parts = [Draw.joined(*self._parts)]

    def taken_from(self, block: Block) -> Draw:
        draw = Draw.joined(*self._parts)
        return draw._replace(X=block.X[draw.table[:, ROW_NUMBER].astype(np.intp) - block.first_row])


def _by_cost(loss: Loss, intercept: float, size: int, block: Block) -> Draw:
    drawing = _Drawing(size, 0)
    for _, table in loss.parts(block):
        costs = np.maximum(table[:, COST_ABOVE], table[:, COST_BELOW])
        drawing.offer(table, table[:, TARGET] - intercept, costs)
    return drawing.taken_from(block)


class Sums(NamedTuple):
    """Of one pass. The positive multipliers and the negative ones are summed apart."""

    hinge: float
    smoothing: float
    totals: Floats  # Σ multiplier
    gains: Floats  # Σ multiplier·(target - b) - ε|multiplier|
    products: Floats  # Σ multiplier·K(centres, x)
    breakpoints: Any  # Of the loss from the start of the last step.


class Outlook(NamedTuple):
    """What a pass needs to draw rows."""

    size: int
    seed: int | None  # None takes the rows nearest to the corner.
    step: Floats  # In (b, c), which led here.
    probes: Floats  # As in `Progress`.
    reach: float  # The expected length of the next step, in standard errors.


@fastmath
def _importances(
    table: Floats, residuals: Floats, changes: Floats, epsilon: float, width: float, reach: float
) -> Floats:
    """About the chance that each row will meet the corner, times its leverage there."""
    found = np.zeros(len(table))
    for i in range(len(table)):
        variance = 0.0
        for probe in range(1, changes.shape[1]):
            variance += changes[i, probe] ** 2
        move = math.sqrt(reach**2 * variance + (_NEXT_STEP * changes[i, 0]) ** 2) + 1e-9 * width
        for column, sign in (COST_ABOVE, 1.0), (COST_BELOW, -1.0):
            miss, leverage = sign * residuals[i] - epsilon, table[i, column] * variance
            distance = max(-miss, miss - width, 0.0) / move
            found[i] += leverage / (leverage + width + move) / (1 + distance**2)
    return found


def _pass(
    expansions: tuple[Expansion, Expansion | None],
    loss: Loss,
    f: Function,
    outlook: Outlook,
    block: Block,
) -> tuple[Sums, Draw]:
    (exact, rough), epsilon = expansions, loss.epsilon
    sums = (0.0, 0.0, np.zeros(2), np.zeros(2), np.zeros((2, exact.size)), 0.0)
    drawing = _Drawing(outlook.size, outlook.seed)
    steps = np.column_stack([f.vector, outlook.step, outlook.probes])
    for X, table in loss.parts(block):
        expansion = rough if rough and fits_float32(X) else exact
        columns, values = steps[1:].astype(expansion.dtype), np.empty((len(table), steps.shape[1]))
        centred, products = table[:, TARGET] - f.intercept, np.zeros((2, exact.size))
        hinge, smoothing, signed = 0.0, 0.0, np.empty((2, len(table)))
        for at, kernel in expansion.blocks(expansion.rows(X)):
            values[at] = kernel @ columns
            found = Derivatives.at(centred[at] - values[at, 0], table[at], epsilon, f.width)
            signed[:, at] = by_sign(found.of_rows[BETA])
            for own, factors in zip(products, signed[:, at], strict=True):
                own += factors.astype(expansion.dtype) @ kernel  # Quicker than both at once.
            hinge, smoothing = hinge + found.hinge, smoothing + found.smoothing
        residuals, changes = centred - finite(values)[:, 0], values[:, 1:] + steps[0, 1:]
        rates, totals = changes[:, 0].copy(), signed.sum(1)
        along = breakpoints(residuals + rates, rates, table, epsilon, f.width)
        gains = signed @ centred - epsilon * np.abs(totals)
        sums = summed(sums, (hinge, smoothing, totals, gains, products, along))
        if outlook.seed is None:
            importances = 1 / (f.width + np.abs(np.abs(residuals) - epsilon - f.width / 2))
        else:
            importances = _importances(table, residuals, changes, epsilon, f.width, outlook.reach)
        drawing.offer(table, residuals, importances)
    return Sums(*sums), drawing.taken_from(block)


def _merge(left: tuple[Sums, Draw], right: tuple[Sums, Draw]) -> tuple[Sums, Draw]:
    return Sums(*summed(left[0], right[0])), Draw.joined(left[1], right[1])


class Bounds(NamedTuple):
    primal: float
    dual: float
    norm: float  # ‖w‖
    violation: float  # The most that a row misses by, while its multiplier is below its bound.

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


class Solved(NamedTuple):
    function: Function
    bounds: Bounds
    stop: Status  # Why it ended, if that was short of the aim.
    steps: int


class Survey(NamedTuple):
    """What a pass found at a function."""

    sums: Sums
    draw: Draw
    bounds: Bounds
    whole: Whole
    excess: float  # The relative gap that the gradient leaves.
    share: float  # How much of the last step was worth taking.


class _Store:
    """Memory for one draw's kernel values after another. Fresh pages cost as much as the values."""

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
class SpanProblem:
    data: Dataset
    span: Span
    loss: Loss
    n_rows: int  # That have a cost.
    aim: float  # The relative gap.
    threads: int
    _store: _Store = field(default_factory=_Store)

    def _survey(self, f: Function, outlook: Outlook, rough: Expansion | None) -> Survey:
        span = self.span
        one_pass = partial(_pass, (span.expansion, rough), self.loss, f, outlook)
        sums, draw = self.data.reduce(one_pass, _merge)
        bounds, pull = self._bounds(f, sums), sums.products.sum(0) @ span.inverse
        w, change = span.root @ f.coefficients, span.root @ outlook.step[1:]
        excess = float(np.square(pull - w).sum()) / 2 / (bounds.primal or 1)
        curvature, slope = float(change @ change), float((w - change) @ change)
        share = first_root(sums.breakpoints, curvature, slope, 1.0)[0]
        whole = Whole(np.append(sums.totals.sum(), pull), sums.hinge)
        return Survey(sums, draw, bounds, whole, excess, min(share, 1) if outlook.step.any() else 1)

    def _bounds(self, f: Function, sums: Sums) -> Bounds:
        """The multipliers must add up to zero, so those of the heavier sign are scaled down."""
        positive, negative = np.abs(sums.totals)
        scales = min(positive, negative) / np.array([positive or 1, negative or 1])
        implied = scales @ sums.products @ self.span.inverse
        norm = float(np.linalg.norm(self.span.root @ f.coefficients))
        dual = float(sums.gains @ scales - implied @ implied / 2)
        return Bounds(norm**2 / 2 + float(sums.hinge), max(dual, 0.0), norm, f.width)

    def _held(self, rows: Rows, rough: Expansion | None, probes: Floats | None = None) -> HeldRows:
        expansion = rough if rough and fits_float32(rows.X) else self.span.expansion
        values = self._store.filled(expansion, rows.X, self.threads)
        return HeldRows(self.span, values, rows, self.loss.epsilon, probes, self.threads)

    def _rows_to_hold(self, wanted: int = 0) -> int:
        """All of them, if they are few more than wanted."""
        span = self.span
        growth = np.clip((self.n_rows / (_MANY_ROWS * max(span.rank, 1))) ** 0.25, 1, 2)
        wanted = max(wanted, int(growth * _DRAWN_ROWS * span.rank), _LEAST_DRAWN_ROWS)
        # A row's features take twice the bytes of its kernel values, and are copied.
        most = _MOST_HELD // (span.expansion.size + 4 * span.row_size + _ROW_OVERHEAD)
        most = max(most, _DRAWN_ROWS * span.rank, 1)
        return min(self.n_rows if self.n_rows < 2 * wanted else wanted, most)

    def _blind(self, f: Function, size: int, seed: int | None) -> Outlook:
        """With nothing known of the rows' leverages."""
        step, probes = np.zeros(len(f.vector)), np.zeros((len(f.vector), 1))
        probes[0] = math.sqrt(f.width / max(self.loss.costs))
        return Outlook(size, seed, step, probes, math.sqrt(f.width * max(self.loss.costs)))

    def _floor(self, draw: Draw) -> float:
        """Below this objective, the classes are as good as separated."""
        return draw.table[:, COSTS].max(initial=0) / _HARD_COST if self.loss.pair else 0.0

    def _lowered(self, primal: float) -> "SpanProblem":
        """No optimal multiplier of a classifier exceeds the objective. So costs far above it can be
        lowered without moving the optimum, and rounding errors in the margins then weigh less."""
        loss = replace(self.loss, most_cost=_LOWERED_COST * primal)
        return replace(self, loss=loss, aim=self.aim / 2)

    def proof(self, f: Function, control: Control) -> Bounds:
        """A kernel of huge values magnifies the rounding of each multiplier in the corner. Then
        the rows nearest to it take those of their own problem, which are as feasible."""
        size = self._rows_to_hold()
        sums, draw, bounds, whole, *_ = self._survey(f, self._blind(f, size, None), None)
        if bounds.gap <= self.aim or not len(draw.table):
            return bounds
        if bounds.primal < self._floor(draw):
            lowered = self._lowered(bounds.primal).proof(_stretched(f, -1), control)
            return bounds._replace(dual=max(bounds.dual, lowered.dual))
        held, epsilon = self._held(draw.rows(1.0), None), self.loss.epsilon
        before = Derivatives.at(draw.residuals, draw.table, epsilon, f.width).of_rows[BETA]
        goal, budget = Goal(self.aim / 2, False, 0), Budget(_PROOF_STEPS, control)
        after = held.minimise(f, whole, goal, budget).multipliers
        changes = by_sign(after) - by_sign(before)
        gains = changes @ (draw.table[:, TARGET] - f.intercept)
        sums = sums._replace(
            totals=sums.totals + changes.sum(1),
            gains=sums.gains + gains - epsilon * changes.sum(1) * [1, -1],
            products=sums.products + held.products(changes),
        )
        costs = np.where(draw.residuals > 0, draw.table[:, COST_ABOVE], draw.table[:, COST_BELOW])
        misses = np.abs(draw.residuals[np.abs(after) < costs]) - epsilon
        better = self._bounds(f, sums)._replace(violation=float(misses.max(initial=f.width)))
        return better if better.dual > bounds.dual else bounds

    def _goal(self, draw: Draw) -> Goal:
        return Goal(self.aim, draw.threshold > 0, self._floor(draw))

    def _begin(self, f: Function, rough: Expansion | None, budget: Budget) -> Progress:
        """On rows drawn by their cost alone."""
        size = self._rows_to_hold()
        if size < self.n_rows:
            size = min(size, max(_FIRST_ROWS * self.span.rank, _LEAST_FIRST_ROWS))
        draw = self.data.reduce(partial(_by_cost, self.loss, f.intercept, size), Draw.joined)
        # Their full share of the cost would overfit so few rows.
        share = math.sqrt(size / self.n_rows) if draw.threshold else 1.0
        rows = draw.rows(share * draw.counts)
        return self._held(rows, rough).minimise(f, None, self._goal(draw), budget)

    def _after(self, progress: Progress, start: Function, size: int, seed: int) -> Outlook:
        reach = _NEXT_STEP * math.sqrt(2 * max(progress.gain, 0) / max(self.span.rank, 1))
        return Outlook(size, seed, progress.function.vector - start.vector, progress.probes, reach)

    def _steered(
        self, f: Function, outlook: Outlook, rough: Expansion | None
    ) -> tuple[Survey, Expansion | None]:
        """A pass in float32 if that resolves the corner and proves nothing, and what it used."""
        if rough and np.linalg.norm(f.coefficients) < _FLOAT32_NOISE * f.width:
            found = self._survey(f, outlook, rough)
            if found.bounds.gap > self.aim:
                return found, rough
        return self._survey(f, outlook, None), None

    def _advance(
        self,
        f: Function,
        outlook: Outlook,
        found: Survey,
        rough: Expansion | None,
        budget: Budget,
        earlier: Progress | None,
    ) -> tuple[Progress, Outlook]:
        """One step, by solving the problem on the rows that were drawn."""
        start, size = f.moved((found.share - 1) * outlook.step), outlook.size
        if found.share < _SHORT_STEP and found.draw.threshold:
            size, cut = self._rows_to_hold(2 * size), math.sqrt(max(found.share, _SHORTEST_STEP))
            outlook = outlook._replace(
                size=size, step=cut * outlook.step, reach=cut * outlook.reach
            )
            f, (found, _), earlier = start, self._steered(start, outlook, rough), None
        draw = found.draw
        held = self._held(draw.rows(draw.counts), rough, outlook.probes)
        progress = held.minimise(f, found.whole, self._goal(draw), budget, earlier)
        return progress, self._after(progress, start, size, 1 + (outlook.seed or 0))

    def _restored(self, lowered: Solved, control: Control) -> Solved:
        """The solution at this problem's costs."""
        if self.loss.most_cost < math.inf:
            return lowered
        f = _stretched(lowered.function, 1)
        return lowered._replace(function=f, bounds=self.proof(f, control))

    def solve(self, f: Function, budget: Budget) -> Solved:
        """Where the penalty would drown in rounding, it tries lower costs first."""
        resolved = _RESOLVED_OBJECTIVE / self.span.longest**2
        if self.loss.pair and _HARD_COST * resolved < max(self.loss.costs):
            lowered = self._lowered(resolved)._iterate(f, budget)
            if lowered.bounds.primal <= resolved:
                return self._restored(lowered, budget.control)
        return self._iterate(f, budget)

    def _iterate(self, f: Function, budget: Budget) -> Solved:
        """From `f`, until the gap is within the aim, the budget is spent or nothing is gained."""
        aim, control, size = self.aim, budget.control, self._rows_to_hold()
        rough = self.span.rough if self.n_rows * self.span.rank >= _LEAST_FLOAT32_VALUES else None
        outlook, progress = self._blind(f, size, 1), None
        if not f.coefficients.any():
            f = (progress := self._begin(f, rough, budget)).function
            outlook = self._after(progress, f, size, 1)
        proved: list[tuple[Function, Bounds]] = []
        excesses: list[float] = []
        lowest, least, idle = math.inf, math.inf, 0
        for passes in count(1):
            is_last = budget.is_spent or passes >= _MOST_PASSES
            may_prove = is_last or outlook.size >= self.n_rows or _expected(excesses) < aim
            found, steering = self._steered(f, outlook, None if may_prove else rough)
            bounds = found.bounds
            if bounds.gap > aim and not is_last and bounds.primal < self._floor(found.draw):
                lowered = self._lowered(bounds.primal)
                return self._restored(lowered._iterate(f._replace(width=1.0), budget), control)
            idle += 1
            if bounds.primal < (1 - aim) * lowest or found.excess < least / 2:
                idle, lowest, least = 0, min(lowest, bounds.primal), min(least, found.excess)
            excesses.append(found.excess)
            if idle > 1:  # Float32's errors can cut steps short as a poor draw does.
                rough = None
            # Unless the draw misled the step, only rounding errors can have.
            is_stuck = idle > 0 and (found.share >= _SHORT_STEP or not found.draw.threshold)
            if is_stuck and bounds.gap > aim and not is_last:
                bounds, rough, steering = self.proof(f, control), None, None
            if not steering:
                proved.append((f, bounds))
            if is_last or bounds.gap <= aim or (is_stuck and idle > _PATIENCE):
                break
            control.report(math.log(bounds.gap) / math.log(min(aim, 0.5)), bounds.gap)
            earlier = None if is_stuck else progress
            progress, outlook = self._advance(f, outlook, found, rough, budget, earlier)
            f = progress.function
            if is_stuck:
                outlook = outlook._replace(size=self._rows_to_hold(2 * outlook.size))
        stop: Status = "stalled"
        if budget.is_spent:
            stop = "iteration_limit" if budget.steps >= budget.most_steps else "time_limit"
        return Solved(*min(proved, key=lambda one: (one[1].gap, one[1].primal)), stop, budget.steps)


def _stretched(f: Function, power: int) -> Function:
    """Just enough that rows whose cost was lowered clear their margins."""
    factor = (1 + _STRETCH * f.width) ** power
    return Function(factor * f.coefficients, factor * f.intercept, f.width)


def _expected(excesses: list[float]) -> float:
    """The next of them."""
    if not excesses:
        return math.inf
    return excesses[-1] * min(excesses[-1] / (excesses[-2:][0] or 1), _USUAL_RATE)
