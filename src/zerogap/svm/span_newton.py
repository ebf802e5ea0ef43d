"""Newton's method for an SVM over the span of some centres, on rows whose kernel values are held.

It minimises ½‖w‖² + Σ cost·max(0, miss), where `miss` is how far a row falls short of its margin or
lies outside its tube. The loss is Huber-smoothed over a width δ that shrinks, as `smoothed_loss`
describes, and each δ takes Newton steps with an exact line search (Chapelle, 2007, "Training a
support vector machine in the primal").

Where the rows are only some of the data, a linear term stands for the others. The Hessian is then
an estimate anyway, so it is kept for several steps and draws, to precondition conjugate gradients.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.centres import Gram, Span
from zerogap.kernels.expansion import finite
from zerogap.runtime.jit import fastmath
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import parallel_map, shares
from zerogap.svm.linear import smoothed_loss
from zerogap.svm.linear.smoothed_loss import (
    BETA,
    BINS,
    COST_ABOVE,
    COST_BELOW,
    COSTS,
    CURVATURE,
    LONGEST_STEP,
)

_HESSIAN_ROWS, _LEAST_HESSIAN_ROWS = 4, 4000  # For each centre, and in all.
_LEAST_CHANCE = 1 / 16  # Of a row in the corner, which the Hessian draws by its leverage.
_HESSIAN_GROWTH = 1.15  # With each step at one δ, so that a slow solve ends with all the rows.
_PRODUCT_COST = 20  # Of a kernel value in a step, against one entry of a row's term in the Hessian.
_CLOSE = 0.5  # δ shrinks once a Newton step would gain less than this share of the smoothing's gap.
_FASTEST_SHRINKING = 0.3
_SMOOTHING_SHARE, _GRADIENT_SHARE = 0.5, 0.1  # Of the gap that is allowed in the end.
# Rows that stand for others mislead by some share of what they gain. No more is asked of them.
_USEFUL_SMOOTHING, _USEFUL_GAIN = 0.3, 0.02
_MOST_DOUBT = 0.3  # Of the objective: a larger gain only shows how poor the start was.
_MOST_STEPS = 1000
# So many steps end a solve, if each gains this share of the gap allowed and leaves the gradient.
_PATIENCE, _IDLE_GAIN = 5, 1e-6
_VALUES_PER_THREAD = 1 << 20
_FLAT = 1e-6  # The curvature assumed of an intercept that has none, as a share of one row's.
_PROBES = 6


class Function(NamedTuple):
    coefficients: Floats
    intercept: float
    width: float  # δ

    @property
    def vector(self) -> Floats:
        return np.append(self.intercept, self.coefficients)

    def moved(self, step: Floats) -> "Function":
        return Function(self.coefficients + step[1:], self.intercept + step[0], self.width)


class Derivatives(NamedTuple):
    of_rows: Floats  # As in `smoothed_loss`.
    hinge: float
    smoothing: float  # The part of the duality gap that δ leaves.

    @classmethod
    def at(cls, residuals: Floats, table: Floats, epsilon: float, width: float) -> "Derivatives":
        out = np.empty((3, len(residuals)))
        hinge, dual, _, _ = smoothed_loss.differentiate(
            residuals, table, epsilon, False, width, out
        )
        return cls(out, hinge, hinge - dual)


def breakpoints(
    residuals: Floats, rates: Floats, table: Floats, epsilon: float, width: float
) -> Floats:
    """Of the loss along a line, for `smoothed_loss.first_root`. Those of blocks add up."""
    found = np.zeros((1 + BINS, 2))
    smoothed_loss.bin_breakpoints(residuals, rates, table, epsilon, False, width, found)
    return found


def by_sign(multipliers: Floats) -> Floats:
    return np.array([np.maximum(multipliers, 0), np.minimum(multipliers, 0)])


class Rows(NamedTuple):
    X: Matrix
    table: Floats  # Their loss table.
    residuals: Floats


@dataclass
class Budget:
    most_steps: float
    control: Control
    steps: int = field(default=0, init=False)

    @property
    def is_spent(self) -> bool:
        return self.steps >= self.most_steps or self.control.out_of_time()


class Whole(NamedTuple):
    """What a pass found of all the rows, at the function that a solve starts from."""

    descent: Floats  # Minus the loss's gradient, by (b, w).
    hinge: float


class Goal(NamedTuple):
    gap: float
    is_sample: bool  # Whether the rows stand for others.
    floor: float  # An objective that is low enough.


class Inverse(NamedTuple):
    """Of a Hessian."""

    solve: Callable[[Floats], Floats]  # As `Span.solver` gives it.
    width: float

    def times(self, descent: Floats) -> Floats:
        return self.width * self.solve(descent)


class Direction(NamedTuple):
    step: Floats  # In (b, c).
    change: Floats  # The same in (b, w).
    descent: Floats  # Minus the gradient that it answers.
    gain: float  # That the Hessian promises.

    def conjugate_to(self, last: "Direction | None") -> "Direction":
        """By Polak and Ribière's rule, which makes up for a Hessian that is old."""
        if last is None or not last.gain > 0:
            return self
        share = (self.gain - self.change @ last.descent / 2) / last.gain
        if not share > 0 or self.descent @ last.change * share < -self.gain:
            return self
        step, change = self.step + share * last.step, self.change + share * last.change
        return self._replace(step=step, change=change)


class Progress(NamedTuple):
    function: Function
    multipliers: Floats
    gain: float  # About how far the objective fell.
    probes: Floats  # Random steps in (b, c), whose covariance is the Hessian's inverse.
    inverse: Inverse


@fastmath
def _sparse_product(factors: Array, values: Array) -> Array:
    """factors·values, without reading the rows whose factor is zero."""
    total, used = np.zeros(values.shape[1], values.dtype), np.flatnonzero(factors)
    for at in range(0, len(used) - 3, 4):  # Several rows at once keep the memory busy.
        i, j, k, m = used[at], used[at + 1], used[at + 2], used[at + 3]
        a, b, c, d = factors[i], factors[j], factors[k], factors[m]
        for z in range(len(total)):
            total[z] += a * values[i, z] + b * values[j, z] + c * values[k, z] + d * values[m, z]
    for i in used[len(used) // 4 * 4 :]:
        for z in range(len(total)):
            total[z] += factors[i] * values[i, z]
    return total


class HeldRows:
    """Their kernel `values` are padded, and may be float32: errors are then a share of a step."""

    def __init__(
        self,
        span: Span,
        values: Array,
        rows: Rows,
        epsilon: float,
        probes: Floats | None,
        threads: int,
    ) -> None:
        self._span, self._epsilon = span, epsilon
        self._table, self._residuals = rows.table, rows.residuals
        self._padded = values
        self._values = values[:, : span.expansion.size]
        self._threads = max(1, min(threads, self._values.size // _VALUES_PER_THREAD))
        self._shares = shares(len(self._table), self._threads)
        self._draws = np.random.default_rng(0).random(len(self._table))
        self._variances = np.ones(len(self._table))
        if probes is not None:
            changes = self._values @ probes[1:].astype(self._values.dtype) + probes[0]
            self._variances = np.square(changes).sum(1) + 1e-100
        self._gram: Gram | None = None
        self._in_gram = np.zeros(len(self._table))

    def _times(self, step: Floats) -> Floats:
        """How a step in (b, c) changes each row's value."""
        coefficients = step[1:].astype(self._values.dtype)
        parts = parallel_map(
            lambda at: self._values[at] @ coefficients, self._shares, self._threads
        )
        return np.concatenate(parts, dtype=np.float64) + float(step[0])

    def products(self, multipliers: Floats) -> Floats:
        """Σ multiplier·K(centres, x), for one or more rows of multipliers."""
        factors = multipliers.astype(self._values.dtype)
        product = _sparse_product if factors.ndim == 1 else np.matmul
        parts = parallel_map(
            lambda at: product(factors[..., at], self._padded[at]), self._shares, self._threads
        )
        return finite(np.array(parts, np.float64).sum(0)[..., : self._values.shape[1]])

    def _pull(self, multipliers: Floats) -> Floats:
        """Σ multiplier·(1, features)."""
        by_w = self.products(multipliers) @ self._span.inverse
        return np.concatenate([multipliers.sum(-1, keepdims=True), by_w], -1)

    def _factors(self, corner: Floats, wanted: float) -> Floats:
        """For the Gram matrix: the costs in `corner`, of about `wanted` of those rows."""
        leverages, chances = corner * self._variances, np.ones(len(corner))
        if np.count_nonzero(corner) > 2 * wanted:
            # The scale moves in octaves, so that most steps change few rows' factors.
            scale = 2.0 ** math.floor(math.log2(leverages.sum() / wanted))
            chances = np.clip(leverages / scale, _LEAST_CHANCE, 1)
        return np.where(self._draws < chances, corner / chances, 0)

    def _hessian_cost(self, factors: Floats) -> float:
        """Of bringing it to these factors and factorising it, in steps that do neither."""
        rows = min(np.count_nonzero(factors - self._in_gram), np.count_nonzero(factors))
        size = self._values.shape[1]
        return float((rows + size / 2) * size / (_PRODUCT_COST * len(factors)))

    def _hessian(self, factors: Floats, width: float) -> Gram:
        whitening, size = self._span.whitening(factors.sum() / width), self._values.shape[1]
        changes = factors - self._in_gram
        if (
            self._gram is None
            or (whitening is not None and self._gram.whitening is None)
            or np.count_nonzero(changes) >= np.count_nonzero(factors)
        ):
            self._gram, changes = Gram(size, whitening), factors
        rows, self._in_gram = np.flatnonzero(changes), factors
        threads = max(1, min(self._threads, 2 * len(rows) // size))
        grams = [self._gram, *(Gram(size, self._gram.whitening) for _ in range(threads - 1))]
        parallel_map(
            lambda at: grams[at].add(self._values, rows[at::threads], changes[rows[at::threads]]),
            range(threads),
            threads,
        )
        for other in grams[1:]:
            self._gram.sums += other.sums
        return self._gram

    def _linear_term(self, whole: Whole | None, pull: Floats) -> Floats:
        """What makes the gradient that of all the rows, as far as these can balance it in b."""
        if whole is None:
            return np.zeros(len(pull))
        linear, reach = whole.descent - pull, self._table[:, COSTS].sum(0)
        linear[0] = np.clip(linear[0], -reach[COST_ABOVE - 1], reach[COST_BELOW - 1])
        return linear

    def _excess(self, descent: Floats, w: Floats, width: float) -> float:
        """About the part of the duality gap that the gradient leaves, in w and in b."""
        longest, by_b = self._span.longest, abs(descent[0])
        squares = descent[1:] @ descent[1:] + (by_b * longest) ** 2
        return float(squares / 2 + by_b * (longest * np.linalg.norm(w) + width))

    def _direction(self, inverse: Inverse, descent: Floats) -> Direction:
        step = inverse.times(descent)
        change = np.append(step[0], self._span.root @ step[1:])
        return Direction(step, change, descent, float(descent @ change) / 2)

    def minimise(
        self,
        f: Function,
        whole: Whole | None,
        goal: Goal,
        budget: Budget,
        earlier: Progress | None = None,
    ) -> Progress:
        """From `f`, which the rows' residuals are of. `earlier` is the solve on the last draw."""
        span, table, residuals, epsilon = self._span, self._table, self._residuals, self._epsilon
        rows = Derivatives.at(residuals, table, epsilon, f.width)
        w = np.append(0.0, span.root @ f.coefficients)
        pull = self._pull(rows.of_rows[BETA])
        linear = self._linear_term(whole, pull)
        others = 0.0 if whole is None else whole.hinge - rows.hinge
        flat, gained, at_width, idle = _FLAT * float(table[:, COSTS].max()), 0.0, 0, 0
        inverse, last = earlier.inverse if earlier else None, None
        least, age = math.inf, 0
        for taken in range(_MOST_STEPS):
            beta, corner = rows.of_rows[BETA], rows.of_rows[CURVATURE] > 0
            costs = np.where(residuals > 0, table[:, COST_ABOVE], table[:, COST_BELOW]) * corner
            wanted = max(_HESSIAN_ROWS * span.rank, _LEAST_HESSIAN_ROWS)
            factors, age = self._factors(costs, wanted * _HESSIAN_GROWTH**at_width), age + 1
            # A Hessian is renewed once the steps without a new one have cost as much.
            if inverse is None or idle or not goal.is_sample or age >= self._hessian_cost(factors):
                gram, age = self._hessian(factors, f.width), 0
                inverse = Inverse(span.solver(gram, f.width, flat), f.width)
            descent, primal = pull + linear - w, w @ w / 2 + max(rows.hinge + others, 0)
            direction = self._direction(inverse, descent)
            gain, allowed = direction.gain, goal.gap * primal
            doubt = min(gained, _MOST_DOUBT * primal) if goal.is_sample else 0.0
            most_smoothing = max(_SMOOTHING_SHARE * allowed, _USEFUL_SMOOTHING * doubt)
            excess = self._excess(descent, w, f.width)
            is_settled = excess <= _GRADIENT_SHARE * allowed or (
                doubt > allowed and gain < _USEFUL_GAIN * doubt
            )
            is_done = taken and (
                primal < goal.floor or (is_settled and rows.smoothing <= most_smoothing)
            )
            if is_done or idle >= _PATIENCE or budget.is_spent:
                break
            at_width += age == 0
            # At a huge cost, misses far below δ make nearly all the objective until they are gone.
            is_close = gain < _CLOSE * min(rows.smoothing, (primal - rows.smoothing) / 2)
            if is_narrowed := rows.smoothing > most_smoothing and is_close:
                ratio = max(_FASTEST_SHRINKING, 0.9 * math.sqrt(most_smoothing / rows.smoothing))
                f, at_width, least, last = f._replace(width=ratio * f.width), 0, math.inf, None
                if age:  # The corner loses rows as δ shrinks, which leaves the Hessian much alike.
                    rows = Derivatives.at(residuals, table, epsilon, f.width)
                    pull += self._pull(rows.of_rows[BETA] - beta)
                    continue
                # The step at the new δ, if the same rows stay in the corner.
                descent += self._pull(beta * corner * (1 / ratio - 1))
                narrow = Inverse(span.solver(gram, f.width, flat), f.width)
                direction = self._direction(narrow, descent)
            else:
                last = direction = direction.conjugate_to(last if age else None)
            step, change = direction.step, direction.change
            rates = self._times(step)
            along = breakpoints(residuals, rates, table, epsilon, f.width)
            # At the same δ it is the gradient's own slope, which has the same rounding.
            slope = (w - linear) @ change + along[0, 1] if is_narrowed else -descent @ change
            size, _ = smoothed_loss.first_root(
                along, float(change[1:] @ change[1:]), slope - along[0, 1], LONGEST_STEP
            )
            gained -= size * slope / 2
            is_idle = not (-size * slope > _IDLE_GAIN * allowed or excess < least / 2)
            idle, least = (idle + 1) * is_idle, min(least, excess)
            f, residuals = f.moved(size * step), residuals - size * rates
            w[1:] += size * change[1:]
            others -= size * float(linear @ change)
            rows = Derivatives.at(residuals, table, epsilon, f.width)
            pull += self._pull(rows.of_rows[BETA] - beta)
            budget.steps += 1
        assert inverse is not None
        probes = earlier.probes if earlier and self._gram is None else self._probes(inverse)
        return Progress(f, rows.of_rows[BETA], gained, probes, inverse)

    def _probes(self, inverse: Inverse) -> Floats:
        rng, width = np.random.default_rng(0), inverse.width
        pulls = self._pull(
            np.sqrt(self._in_gram / width) * rng.normal(size=(_PROBES, len(self._table)))
        )
        pulls[:, 1:] += rng.normal(size=(_PROBES, self._span.rank))
        return inverse.times(pulls.T) / math.sqrt(_PROBES)
