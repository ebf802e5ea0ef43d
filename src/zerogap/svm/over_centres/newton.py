"""Newton's method on a sample of the rows, whose kernel values are held.

It minimises ½‖w‖² plus the smoothed loss, while δ shrinks. Each δ takes Newton steps with an exact
line search (Chapelle, 2007, "Training a support vector machine in the primal").

A linear term stands for the rows outside the sample. The Hessian is then an estimate anyway, so it
is kept for several steps and samples, to precondition conjugate gradients.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.centres import Gram, Span
from zerogap.kernels.expansion import finite
from zerogap.runtime.jit import fastmath
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import parallel_map, shares
from zerogap.svm.linear.smoothed_loss import COSTS, LONGEST_STEP, first_root
from zerogap.svm.over_centres.loss import Derivatives, Iterate, breakpoints, costs_at
from zerogap.svm.over_centres.sampling import PrioritySample

_HESSIAN_ROWS, _LEAST_HESSIAN_ROWS = 4, 4000  # For each centre, and in all.
_LEAST_CHANCE = 1 / 16  # Of a quadratic row, which the Hessian draws by its leverage.
_HESSIAN_GROWTH = 1.15  # With each step at one δ, so that a slow solve ends with all the rows.
_PRODUCT_COST = 20  # Of a kernel value in a step, against one entry of a row's term in the Hessian.
_CLOSE = 0.5  # δ shrinks once a Newton step would gain less than this share of the smoothing's gap.
_FASTEST_SHRINKING = 0.3
_SMOOTHING_SHARE, _GRADIENT_SHARE = 0.5, 0.1  # Of the gap that is allowed in the end.
# A sample errs by some share of what it gains, so no more than these shares are asked of it.
_USEFUL_SMOOTHING, _USEFUL_GAIN = 0.3, 0.02
_MOST_SAMPLING_ERROR = 0.3  # Of the objective: a larger gain only shows how poor the start was.
_MOST_STEPS = 1000
# So many steps end a solve, if each gains this share of the gap allowed and leaves the gradient.
_PATIENCE, _IDLE_GAIN = 5, 1e-6
_VALUES_PER_THREAD = 1 << 20
_FLAT = 1e-6  # The curvature assumed of an intercept that has none, as a share of one row's.
_PROBES = 6


@dataclass
class Budget:
    most_steps: float
    control: Control
    steps: int = field(default=0, init=False)

    @property
    def is_spent(self) -> bool:
        return self.steps >= self.most_steps or self.control.out_of_time()


class FullLoss(NamedTuple):
    """That of all the rows, at the function that a solve starts from."""

    descent: Floats  # Minus its gradient, by (b, w).
    hinge: float


class StoppingRule(NamedTuple):
    gap: float
    objective: float  # One that is low enough.
    is_estimate: bool  # Whether the rows stand for others.


class _InverseHessian(NamedTuple):
    solve: Callable[[Floats], Floats]  # As `Span.solver` gives it, for δ times the Hessian.
    delta: float

    def times(self, descent: Floats) -> Floats:
        return self.delta * self.solve(descent)


class _Direction(NamedTuple):
    step: Floats  # In (b, c).
    change: Floats  # The same in (b, w).
    descent: Floats  # Minus the gradient that it answers.
    gain: float  # That the Hessian predicts.

    def conjugate_to(self, last: "_Direction | None") -> "_Direction":
        """By Polak and Ribière's rule, which makes up for a Hessian that is old."""
        if last is None or not last.gain > 0:
            return self
        share = (self.gain - self.change @ last.descent / 2) / last.gain
        if not share > 0 or self.descent @ last.change * share < -self.gain:
            return self
        step, change = self.step + share * last.step, self.change + share * last.change
        return self._replace(step=step, change=change)


class SampleSolution(NamedTuple):
    function: Iterate
    multipliers: Floats
    gain: float  # About how far the objective fell.
    probes: Floats  # Random steps in (b, c), whose covariance is the Hessian's inverse.
    inverse: _InverseHessian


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


class SampleProblem:
    """The kernel `values` are padded, and may be float32: errors are then a share of a step."""

    def __init__(
        self, span: Span, sample: PrioritySample, values: Array, epsilon: float, threads: int
    ) -> None:
        self._span, self._epsilon = span, epsilon
        self._table, self._residuals, n_rows = sample.table, sample.residuals, len(sample.table)
        self._padded, self._values = values, values[:, : span.expansion.size]
        self._threads = max(1, min(threads, self._values.size // _VALUES_PER_THREAD))
        self._shares = shares(n_rows, self._threads)
        self._uniforms, self._variances = np.random.default_rng(0).random(n_rows), np.ones(n_rows)
        self._gram: Gram | None = None
        self._gram_factors = np.zeros(n_rows)

    def estimate_variances(self, probes: Floats) -> None:
        """Of the rows' values, so that the Hessian draws rows by leverage and not by cost alone."""
        self._variances = np.square(self._rates(probes)).sum(1) + 1e-100

    def _rates(self, step: Floats) -> Floats:
        """How a step in (b, c), or each column of several, changes each row's value."""
        coefficients = step[1:].astype(self._values.dtype)
        parts = parallel_map(
            lambda at: self._values[at] @ coefficients, self._shares, self._threads
        )
        rates: Floats = np.concatenate(parts, dtype=np.float64) + step[0]
        return rates

    def products(self, multipliers: Floats) -> Floats:
        """Σ multiplier·K(centres, x), for one or more rows of multipliers."""
        factors = multipliers.astype(self._values.dtype)
        product = _sparse_product if factors.ndim == 1 else np.matmul
        parts = parallel_map(
            lambda at: product(factors[..., at], self._padded[at]), self._shares, self._threads
        )
        return finite(np.array(parts, np.float64).sum(0)[..., : self._values.shape[1]])

    def _feature_sums(self, multipliers: Floats) -> Floats:
        """Σ multiplier·(1, features), which is minus the loss's gradient by (b, w)."""
        by_w = self.products(multipliers) @ self._span.inverse
        return np.concatenate([multipliers.sum(-1, keepdims=True), by_w], -1)

    def _hessian_factors(self, costs: Floats, age_of_delta: int) -> Floats:
        """The quadratic rows' `costs`, or those of a weighted sample where they are many."""
        wanted = max(_HESSIAN_ROWS * self._span.rank, _LEAST_HESSIAN_ROWS)
        most = wanted * _HESSIAN_GROWTH**age_of_delta
        leverages, chances = costs * self._variances, np.ones(len(costs))
        if np.count_nonzero(costs) > 2 * most:
            # The scale moves in octaves, so that most steps change few rows' factors.
            scale = 2.0 ** math.floor(math.log2(leverages.sum() / most))
            chances = np.clip(leverages / scale, _LEAST_CHANCE, 1)
        return np.where(self._uniforms < chances, costs / chances, 0)

    def _hessian_cost(self, factors: Floats) -> float:
        """Of bringing it to these factors and factorising it, in steps that do neither."""
        rows = min(np.count_nonzero(factors - self._gram_factors), np.count_nonzero(factors))
        size = self._values.shape[1]
        return float((rows + size / 2) * size / (_PRODUCT_COST * len(factors)))

    def _update_gram(self, factors: Floats, delta: float) -> None:
        """By the rows whose factors have changed, unless to start again is quicker."""
        whitening, size = self._span.whitening(factors.sum() / delta), self._values.shape[1]
        changes = factors - self._gram_factors
        if (
            self._gram is None
            or (whitening is not None and self._gram.whitening is None)
            or np.count_nonzero(changes) >= np.count_nonzero(factors)
        ):
            self._gram, changes = Gram(size, whitening), factors
        rows, self._gram_factors = np.flatnonzero(changes), factors
        threads = max(1, min(self._threads, 2 * len(rows) // size))
        grams = [self._gram, *(Gram(size, self._gram.whitening) for _ in range(threads - 1))]
        parallel_map(
            lambda at: grams[at].add(self._values, rows[at::threads], changes[rows[at::threads]]),
            range(threads),
            threads,
        )
        for other in grams[1:]:
            self._gram.sums += other.sums

    def _inverse_hessian(self, delta: float) -> _InverseHessian:
        assert self._gram is not None
        flat = _FLAT * float(self._table[:, COSTS].max())
        return _InverseHessian(self._span.solver(self._gram, delta, flat), delta)

    def _linear_term(self, full: FullLoss | None, own_descent: Floats) -> Floats:
        """What makes the gradient that of all the rows, as far as these can balance it in b."""
        if full is None:
            return np.zeros(len(own_descent))
        linear, (above, below) = full.descent - own_descent, self._table[:, COSTS].sum(0)
        linear[0] = np.clip(linear[0], -above, below)
        return linear

    def _gradient_gap(self, descent: Floats, w: Floats, delta: float) -> float:
        """About the part of the duality gap that the gradient leaves, in w and in b."""
        longest, by_b = self._span.longest, abs(descent[0])
        squares = descent[1:] @ descent[1:] + (by_b * longest) ** 2
        return float(squares / 2 + by_b * (longest * np.linalg.norm(w) + delta))

    def _direction(self, inverse: _InverseHessian, descent: Floats) -> _Direction:
        step = inverse.times(descent)
        change = np.append(step[0], self._span.root @ step[1:])
        return _Direction(step, change, descent, float(descent @ change) / 2)

    def minimise(
        self,
        f: Iterate,
        full: FullLoss | None,
        rule: StoppingRule,
        budget: Budget,
        earlier: SampleSolution | None = None,
    ) -> SampleSolution:
        """From `f`, which the sample's residuals are of. `earlier` is that on the last sample."""
        table, residuals, epsilon = self._table, self._residuals, self._epsilon
        loss = Derivatives.at(residuals, table, epsilon, f.delta)
        w = np.append(0.0, self._span.root @ f.coefficients)
        own_descent = self._feature_sums(loss.multipliers)
        linear = self._linear_term(full, own_descent)
        others_hinge = 0.0 if full is None else full.hinge - loss.hinge
        inverse, last = earlier.inverse if earlier else None, None
        gained, least_gap, idle = 0.0, math.inf, 0
        age_of_hessian = age_of_delta = 0  # In steps, and in Hessians.
        for taken in range(_MOST_STEPS):
            beta, is_quadratic = loss.multipliers, loss.curvatures > 0
            factors = self._hessian_factors(costs_at(table, residuals) * is_quadratic, age_of_delta)
            age_of_hessian += 1
            # A Hessian is renewed once the steps without a new one have cost as much.
            may_keep = rule.is_estimate and not idle
            if inverse is None or not may_keep or age_of_hessian >= self._hessian_cost(factors):
                self._update_gram(factors, f.delta)
                inverse, age_of_hessian = self._inverse_hessian(f.delta), 0
            descent, primal = (
                own_descent + linear - w,
                w @ w / 2 + max(loss.hinge + others_hinge, 0),
            )
            direction = self._direction(inverse, descent)
            gradient_gap, smoothing = self._gradient_gap(descent, w, f.delta), loss.smoothing_gap

            allowed = rule.gap * primal
            sampling_error = min(gained, _MOST_SAMPLING_ERROR * primal) if rule.is_estimate else 0.0
            most_smoothing = max(_SMOOTHING_SHARE * allowed, _USEFUL_SMOOTHING * sampling_error)
            is_stationary = gradient_gap <= _GRADIENT_SHARE * allowed or (
                sampling_error > allowed and direction.gain < _USEFUL_GAIN * sampling_error
            )
            is_done = primal < rule.objective or (is_stationary and smoothing <= most_smoothing)
            if (taken and is_done) or idle >= _PATIENCE or budget.is_spent:
                break

            age_of_delta += age_of_hessian == 0
            # At a huge cost, misses far below δ make nearly all the objective until they are gone.
            is_close = direction.gain < _CLOSE * min(smoothing, (primal - smoothing) / 2)
            if shrinks_delta := smoothing > most_smoothing and is_close:
                ratio = max(_FASTEST_SHRINKING, 0.9 * math.sqrt(most_smoothing / smoothing))
                f, last = f._replace(delta=ratio * f.delta), None
                age_of_delta, least_gap = 0, math.inf
                if age_of_hessian:  # Fewer rows are quadratic now, which leaves it much alike.
                    loss = Derivatives.at(residuals, table, epsilon, f.delta)
                    own_descent += self._feature_sums(loss.multipliers - beta)
                    continue
                # The step at the new δ, if the same rows stay quadratic.
                descent += self._feature_sums(beta * is_quadratic * (1 / ratio - 1))
                direction = self._direction(self._inverse_hessian(f.delta), descent)
            else:
                last = direction = direction.conjugate_to(last if age_of_hessian else None)

            change, rates = direction.change, self._rates(direction.step)
            along = breakpoints(residuals, rates, table, epsilon, f.delta)
            # At the same δ it is the gradient's own slope, which has the same rounding.
            slope = (w - linear) @ change + along[0, 1] if shrinks_delta else -descent @ change
            curvature = float(change[1:] @ change[1:])
            length, _ = first_root(along, curvature, slope - along[0, 1], LONGEST_STEP)
            gained -= length * slope / 2
            is_useful = -length * slope > _IDLE_GAIN * allowed or gradient_gap < least_gap / 2
            idle, least_gap = 0 if is_useful else idle + 1, min(least_gap, gradient_gap)

            f, residuals = f.moved(length * direction.step), residuals - length * rates
            w[1:] += length * change[1:]
            others_hinge -= length * float(linear @ change)
            loss = Derivatives.at(residuals, table, epsilon, f.delta)
            own_descent += self._feature_sums(loss.multipliers - beta)
            budget.steps += 1
        assert inverse is not None
        probes = earlier.probes if earlier and self._gram is None else self._probes(inverse)
        return SampleSolution(f, loss.multipliers, gained, probes, inverse)

    def _probes(self, inverse: _InverseHessian) -> Floats:
        """The steps that answer random gradients whose covariance is the Hessian."""
        rng, roots = np.random.default_rng(0), np.sqrt(self._gram_factors / inverse.delta)
        gradients = self._feature_sums(roots * rng.normal(size=(_PROBES, len(roots))))
        gradients[:, 1:] += rng.normal(size=(_PROBES, self._span.rank))
        return inverse.times(gradients.T) / math.sqrt(_PROBES)
