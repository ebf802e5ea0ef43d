"""One SVM sub-problem over the span of some centres, by passes that keep nothing of any row.

It minimises ½‖w‖² + Σ cost·max(0, miss), where `miss` is how far a row falls short of its margin
or lies outside its tube. The hinge is Huber-smoothed over a width δ that shrinks, and each δ takes
Newton steps with an exact line search (Chapelle, 2007, "Training a support vector machine in the
primal"). The Hessian comes from a sample of the rows in the smoothed corner.

The smoothed loss's derivatives are a dual point, so the model and its δ give a duality gap.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import add
from typing import Any, NamedTuple, cast

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.centres import GramPass, Span, chunks, summed, weights_of
from zerogap.certificate import Status, relative_gap
from zerogap.data.dataset import Block, Dataset
from zerogap.kernels.expansion import Expansion, some
from zerogap.linalg.cholesky import regularised_solver
from zerogap.runtime.progress import Control

_STEP_SIZES = np.append(0.0, np.geomspace(1e-9, 1e5, 2048))  # Where the line search has slopes.
_HESSIAN_ROWS, _LEAST_HESSIAN_ROWS = 8, 4000  # For each centre, and in all.
_HESSIAN_GROWTH = 1.15  # With each step at one δ, so that a slow solve ends with all the rows.
# The first steps see one row in 6, 36 …, but at least so many for each centre and in all.
_THINNING, _COARSE_ROWS, _LEAST_COARSE_ROWS = 6, 8, 4000
_COARSE_GAP = 0.02
_CLOSE = 0.5  # δ shrinks once a Newton step would gain less than this share of the smoothing's gap.
_FASTEST_SHRINKING = 0.3
_MOST_STEPS = 500
_ROUNDING = 1e-24  # Of the objective: a step that promises less only follows rounding errors.


class Rows(NamedTuple):
    X: Matrix
    numbers: Indices  # Their positions in the data.
    targets: Floats
    below: Floats  # The cost of each unit by which f is below its target,
    above: Floats  # and above it.


@dataclass(frozen=True)
class Loss:
    costs: tuple[float, float]  # C, times the weights of the pair's classes.
    epsilon: float = 0.0
    pair: tuple[Any, Any] | None = None  # The labels of the positive and the negative class.

    def rows(self, block: Block, stride: int) -> Iterator[Rows]:
        """Every `stride`-th row that has a cost, in parts."""
        parts = (self._of_part(part, stride) for part in chunks(block, stride))
        return (rows for rows in parts if len(rows.numbers))

    def _of_part(self, block: Block, stride: int) -> Rows:
        X, y, weights, first = block.X, block.y, weights_of(block), block.first_row
        if self.pair is None:
            targets, below, above = y, self.costs[0] * weights, self.costs[1] * weights
        else:
            is_positive, is_negative = y == self.pair[0], y == self.pair[1]
            targets = np.where(is_positive, 1.0, -1.0)
            below, above = (
                self.costs[0] * weights * is_positive,
                self.costs[1] * weights * is_negative,
            )
        numbers = first + np.arange(len(y))
        at = np.flatnonzero((below + above > 0) & (numbers % stride == 0))
        if len(at) == len(y):
            return Rows(X, numbers, targets, below, above)
        scale = math.sqrt(stride)  # Their full share of the cost would overfit so few rows.
        return Rows(X[at], numbers[at] // stride, targets[at], scale * below[at], scale * above[at])


class Sums(NamedTuple):
    """Of one pass. The multipliers are in four groups: positive and negative, at their bounds and
    then in the smoothed corner."""

    hinge: float
    smoothing: float  # The part of the duality gap that δ leaves.
    n_corner: int
    corner_cost: float
    totals: Floats  # Σ multiplier
    gains: Floats  # Σ multiplier·(target - b) - ε|multiplier|
    products: Floats  # Σ multiplier·K(centres, x)
    gram: Any


class Function(NamedTuple):
    coefficients: Floats
    intercept: float
    width: float  # δ


def _sums(
    expansion: Expansion,
    loss: Loss,
    f: Function,
    stride: int,
    hessian: tuple[GramPass, int] | None,
    block: Block,
) -> Sums:
    gram: Any = 0.0 if hessian is None else hessian[0].zeros()
    found = (0.0, 0.0, 0, 0.0, np.zeros(4), np.zeros(4), np.zeros((expansion.size, 4)))
    for rows in loss.rows(block, stride):
        points, centred = expansion.rows(rows.X), rows.targets - f.intercept
        residuals = centred - expansion.sums(f.coefficients[:, None], points)[:, 0]
        misses = np.maximum(np.abs(residuals) - loss.epsilon, 0)
        costs, shares = np.where(residuals > 0, rows.below, rows.above), misses / f.width
        in_corner, shares = (shares > 0) & (shares < 1) & (costs > 0), np.minimum(shares, 1)
        multipliers = np.zeros((len(costs), 4))
        groups = (residuals <= 0) + 2 * in_corner
        multipliers[np.arange(len(costs)), groups] = np.sign(residuals) * costs * shares
        totals = multipliers.sum(0)
        own = (
            costs @ misses,
            (costs * misses) @ (1 - shares),
            int(in_corner.sum()),
            costs @ in_corner,
            totals,
            centred @ multipliers - loss.epsilon * np.abs(totals),
            expansion.transposed_sums(multipliers, points),
        )
        found = summed(found, own)
        if hessian is not None:
            gram_pass, every = hessian
            at = np.flatnonzero(in_corner & (rows.numbers % every == 0))
            gram_pass.add(gram, some(points, at), every * costs[at])
    return Sums(*found, gram)


def _slopes(
    expansion: Expansion, loss: Loss, f: Function, step: Function, stride: int, block: Block
) -> Floats:
    """The smoothed loss's derivative along the step, at each of `_STEP_SIZES`.

    A row's share rises linearly while it crosses the corner, and is constant before and after.
    """
    start, (curvature, moment) = 0.0, np.zeros((2, len(_STEP_SIZES) + 1))
    both = np.column_stack([f.coefficients, step.coefficients])
    for rows in loss.rows(block, stride):
        values, changes = expansion.sums(both, expansion.rows(rows.X)).T
        residuals, changes = rows.targets - f.intercept - values, changes + step.intercept
        for sign, costs in (1, rows.below), (-1, rows.above):
            at = np.flatnonzero(costs * changes)
            misses, rates = sign * residuals[at] - loss.epsilon, -sign * changes[at]
            start += (costs[at] * rates) @ np.clip(misses / f.width, 0, 1)
            with np.errstate(over="ignore"):
                ends = np.array([-misses, f.width - misses]) / rates
            ends = ends.clip(0, 2 * _STEP_SIZES[-1])
            crosses = ends[0] != ends[1]
            bends = (costs[at] * rates * np.abs(rates))[crosses] / f.width
            for times, bend in (ends[0, crosses], bends), (ends[1, crosses], -bends):
                places = _STEP_SIZES.searchsorted(times)
                curvature += np.bincount(places, bend, len(curvature))
                moment += np.bincount(places, bend * times, len(moment))
    return np.asarray(start + _STEP_SIZES * curvature.cumsum()[:-1] - moment.cumsum()[:-1])


class Bounds(NamedTuple):
    primal: float
    dual: float
    norm: float  # ‖w‖

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


class Solved(NamedTuple):
    function: Function
    bounds: Bounds
    stop: Status  # Why it ended, if that was short of the aim.
    steps: int


@dataclass(frozen=True, eq=False)
class SpanProblem:
    data: Dataset
    span: Span
    loss: Loss

    def sums(
        self, f: Function, stride: int = 1, hessian: tuple[GramPass, int] | None = None
    ) -> Sums:
        arguments = self.span.expansion, self.loss, f, stride, hessian
        return Sums(*self.data.reduce(partial(_sums, *arguments), summed))

    def bounds(self, f: Function, sums: Sums) -> Bounds:
        """The multipliers must add up to zero, so those of the heavier sign are scaled down."""
        positive, negative = sums.totals[::2].sum(), -sums.totals[1::2].sum()
        lighter = min(positive, negative)
        scales = np.tile([lighter / (positive or 1), lighter / (negative or 1)], 2)
        implied = self.span.inverse.T @ (sums.products @ scales)
        norm = float(np.linalg.norm(self.span.root @ f.coefficients))
        dual = float(sums.gains @ scales - implied @ implied / 2)
        return Bounds(norm**2 / 2 + float(sums.hinge), max(dual, 0.0), norm)

    def solve(
        self, f: Function, n_rows: int, cost: float, aim: float, most_steps: int, control: Control
    ) -> Solved:
        """From `f` to a relative gap of `aim`. `cost` is that of all the rows together."""
        rank, stride = self.span.rank, 1
        while not f.coefficients.any() and (
            n_rows // (stride * _THINNING) >= max(_COARSE_ROWS * rank, _LEAST_COARSE_ROWS)
        ):
            stride *= _THINNING
        n_corner, corner_cost, at_width = n_rows / stride, cost / math.sqrt(stride), 0
        best: tuple[Function, Bounds] | None = None
        limit, stop = _MOST_STEPS if most_steps < 0 else most_steps, "stalled"
        for steps in count():
            is_last = steps >= limit or control.out_of_time()
            stride = 1 if is_last else stride
            wanted = max(_HESSIAN_ROWS * rank, _LEAST_HESSIAN_ROWS) * _HESSIAN_GROWTH**at_width
            gram_pass = self.span.gram_pass(corner_cost / f.width)
            sums = self.sums(f, stride, (gram_pass, max(1, int(n_corner / wanted))))
            bounds, n_corner, corner_cost = self.bounds(f, sums), sums.n_corner, sums.corner_cost
            if stride == 1 and (best is None or bounds.gap < best[1].gap or best[1].gap == 1):
                best = f, bounds
            if is_last or (stride == 1 and bounds.gap <= aim):
                stop = "iteration_limit" if steps >= limit else "time_limit"
                break
            control.report(math.log(max(bounds.gap, aim)) / math.log(min(aim, 0.5)), bounds.gap)
            curvature = self.span.hessian(gram_pass, sums.gram)
            step, gain = self._newton_step(f, sums, curvature, f.width)
            allowed = (aim if stride == 1 else _COARSE_GAP) * bounds.primal / 2
            at_width += 1
            if sums.smoothing > allowed and gain < _CLOSE * sums.smoothing:
                shrinking = max(_FASTEST_SHRINKING, 0.9 * math.sqrt(allowed / sums.smoothing))
                step, _ = self._newton_step(f, sums, curvature, shrinking * f.width)
                f, n_corner, at_width = f._replace(width=step.width), n_corner * shrinking, 0
            elif stride > 1 and gain < _CLOSE * allowed + _ROUNDING:
                stride, n_corner, at_width = stride // _THINNING, n_corner * _THINNING, 0
                corner_cost *= math.sqrt(_THINNING)
                continue
            elif not gain > _ROUNDING * bounds.primal and stride == 1:
                break
            f = self._line_search(f, step, stride)
        assert best is not None
        return Solved(*best, cast(Status, stop), steps)

    def _newton_step(
        self, f: Function, sums: Sums, curvature: Floats, width: float
    ) -> tuple[Function, float]:
        """The step at this δ if the same rows were in the corner, and what it would gain."""
        scales = np.array([1, 1, f.width / width, f.width / width])
        by_w = self.span.inverse.T @ (sums.products @ scales) - self.span.root @ f.coefficients
        descent, hessian = np.append(sums.totals @ scales, by_w), curvature / width
        diagonal = hessian.diagonal() + 1
        diagonal[0] = hessian[0, 0] or max(self.loss.costs) / width
        step = regularised_solver(hessian, diagonal)(descent)
        return Function(self.span.inverse @ step[1:], step[0], width), float(step @ descent) / 2

    def _line_search(self, f: Function, step: Function, stride: int) -> Function:
        w, change = self.span.root @ f.coefficients, self.span.root @ step.coefficients
        along = partial(_slopes, self.span.expansion, self.loss, f, step, stride)
        of_loss: Floats = self.data.reduce(along, add)
        slopes = of_loss + w @ change + _STEP_SIZES * (change @ change)
        rising = np.flatnonzero(slopes >= 0)
        after = rising[0] if len(rising) else len(slopes) - 1
        around = slice(max(after - 1, 0), after + 1)
        size = float(np.interp(0, slopes[around], _STEP_SIZES[around]))
        coefficients = f.coefficients + size * step.coefficients
        return Function(coefficients, f.intercept + size * step.intercept, f.width)
