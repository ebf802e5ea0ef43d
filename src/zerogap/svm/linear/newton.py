"""Newton's method on the Huber-smoothed loss, with continuation in the smoothing parameter δ.

Chapelle (2007), "Training a support vector machine in the primal". For a squared loss it is Keerthi
and DeCoste (2005), "A modified finite Newton method for fast solution of large scale linear SVMs".

Each step is two passes that keep no state: one for the gradient and Hessian, and one for the line
search. Once few rows lie near the margin the problem is shrunk to them, and this same method runs
on those in memory, which yields a far better step than Newton's; once very few do, `polish` ends
the fit.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from zerogap.arrays import Floats
from zerogap.data import products
from zerogap.data.dataset import Block
from zerogap.linalg import cholesky
from zerogap.linalg.cg import conjugate_gradients
from zerogap.runtime.progress import Control
from zerogap.svm.linear import proximal_newton
from zerogap.svm.linear.polish import MOST_POLISHED_ROWS, polish
from zerogap.svm.linear.primal import (
    LARGE,
    Budget,
    Candidate,
    Iterate,
    Primal,
    RowModel,
    with_smaller_delta,
)
from zerogap.svm.linear.smoothed_loss import CURVATURE

MOST_GATHERED_ENTRIES = 1 << 24  # 128 MB: what bounds the client's memory.

# Steps.
_UNBOUNDED_STEP = 1e6  # In δ's, for an intercept without curvature. The line search cuts it.
_CG_STEPS, _CG_REDUCTION = 1000, 1e-3  # The latter of the squared residual.
# Scaling by the whole diagonal would spread out the many eigenvalues that the penalty makes equal.
_DIAGONAL_SHARE = 0.01

# Continuation.
_NEGLIGIBLE = 0.1  # The share of a gap that is not worth another step.
_SMOOTHING_SHARE = 0.7  # Of the gap that is allowed in the end.
_REDUCTION, _FAST_REDUCTION = 4.0, 16.0  # What divides δ between stages.
_LEAST_DELTA = 1e-11  # As a share of the residual scale; a smaller δ would follow rounding errors.
_ROUNDING = 1e-15  # A step that gains this share of the objective has gained nothing.
_PATIENCE = 4.0  # Steps without gain, at one δ.
_STEPS_PER_DELTA = 300  # More than this are a zigzag among rounding errors.
_INNER_STEPS = 100  # On a sample or a shrunk problem.

# The start from a sample.
_SAMPLE_PER_FEATURE, _LEAST_SAMPLE, _LEAST_STRIDE = 20, 4000, 6
_SAMPLE_GAP = 1e-3
_QUADRATIC_PER_FEATURE = 8  # A sample with fewer quadratic rows says little about the whole.

# Shrinking keeps the rows that may become quadratic as δ falls, if they are few enough to pay.
_KEPT_PER_QUADRATIC, _KEPT_PER_FEATURE, _LEAST_KEPT, _MOST_KEPT_SHARE = 3, 4, 300, 1 / 3

# Polishing.
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 100, 600  # Rows that join the quadratic ones.
_MOST_LISTED = 100_000  # Multipliers in a model.
_QUICK_POLISH = 100  # It takes about a millisecond with this many quadratic rows,
_BEARABLE_POLISH = 500  # and about a tenth of a second with this many.
_STEADY = 0.8  # If a stage keeps this share of the quadratic rows, most stay on the margin.
_LATE = 2e-5  # Down to this gap, a smaller δ is cheaper than a large polish.


class NewtonStep:
    """One pass at an iterate: the step from there, and the two parts of its duality gap.

    Under an L2 penalty the step is from a Cholesky factor if `factored`, and else from conjugate
    gradients. Under an L1 penalty it is a proximal step, and `factored` is false.
    """

    def __init__(self, primal: Primal, at: Iterate, budget: Budget, factored: bool) -> None:
        self.at, self._primal, self._control, self._factored = at, primal, budget.control, factored
        with_hessian = factored or (primal.l1 and len(at.theta) <= proximal_newton.FEW_COLUMNS)
        self._sums = sums = primal.sums(at, with_hessian)
        budget.iterations += 1
        budget.trial_steps -= proximal_newton.step_cost(at, sums) if primal.l1 else 1
        self._gradient = primal.smooth_gradient(at.theta, sums)
        self.n_quadratic, self.dual_loss = sums.n_quadratic, sums.dual
        self.objective = abs(primal.without_losses(at.theta) + sums.dual)  # About the dual's.
        self.smoothing_gap = max(sums.loss - sums.dual, 0.0)  # Only a smaller δ removes it.
        self.direction = self.direction_for(at.delta)
        # The squared Newton decrement: twice what the quadratic model expects to gain.
        self.decrement = primal.decrement(at.theta, self._gradient, self.direction)

    @property
    def is_inexact(self) -> bool:
        """Whether the step is too inexact for a rise in the decrement to be a sign of rounding."""
        n_nonzero = int(np.count_nonzero(self.at.theta))
        return self._primal.l1 and n_nonzero > proximal_newton.MOST_SOLVED

    @property
    def estimated_gap(self) -> float:
        gap = self.smoothing_gap + self.decrement
        return gap / (self.objective + gap or 1)

    def direction_for(self, delta: float) -> Floats:
        """Newton's direction at this δ, supposing that the same rows stay quadratic."""
        primal, at, sums, gradient = self._primal, self.at, self._sums, self._gradient
        if primal.l1:
            return proximal_newton.direction(
                primal, at, sums, gradient, at.delta / delta, self.objective
            )
        if self._factored:
            hessian, gradient = with_smaller_delta(sums.hessian, gradient, at.delta / delta)
            diagonal = _damped(hessian.diagonal() + primal.penalised, gradient, at.delta)
            return -cholesky.regularised_solver(hessian, diagonal)(gradient)
        if 0 < self.n_quadratic * primal.row_entries <= MOST_GATHERED_ENTRIES:
            primal = primal.shrunk(at, last_bin=0)
        return _cg_direction(primal, at, gradient, self._control)

    def shrunk(self) -> Primal | None:
        """A far smaller problem that should have the same minimum at a smaller δ."""
        wanted = _KEPT_PER_QUADRATIC * self.n_quadratic
        if self._factored:
            wanted = max(wanted, _KEPT_PER_FEATURE * len(self.at.theta))
        most = _MOST_KEPT_SHARE * self._primal.n_rows
        if self._primal.entries < LARGE or wanted > most:
            return None
        return self._nearest(max(wanted, _LEAST_KEPT), most)

    def polished(self) -> Iterator[Candidate]:
        """The exact optimum, if no row far from the margin changes sides on the way there."""
        if not self._primal.l1 and (near := self._neighbourhood(MOST_POLISHED_ROWS)):
            yield polish(near, self.at, self._control)

    def with_predicted_multipliers(self) -> Iterator[Candidate]:
        """A small δ magnifies θ's rounding, so list the multipliers that the step aims at."""
        if near := self._neighbourhood(_MOST_LISTED):
            beta, curvatures, _ = near.model.derivatives(near.rows, self.at)
            beta = beta - curvatures * near.model.times(near.rows.X, self.direction)
            yield near.listing(self.at.theta + self.direction, beta)

    def _neighbourhood(self, most: float) -> Primal | None:
        neighbours = min(max(self.n_quadratic, _FEWEST_NEIGHBOURS), _MOST_NEIGHBOURS)
        return self._nearest(self.n_quadratic + neighbours, most)

    def _nearest(self, wanted: float, most: float) -> Primal | None:
        """The problem shrunk to about `wanted` rows, unless more than `most` are quadratic."""
        most = min(most, MOST_GATHERED_ENTRIES / self._primal.row_entries)
        if self.n_quadratic > most:
            return None
        counts = self._primal.distance_counts(self.at, self._sums).cumsum()
        last_bin = int(min(counts.searchsorted(wanted), counts.searchsorted(most, "right") - 1))
        if last_bin < 0 or not counts[last_bin]:
            return None
        return self._primal.shrunk(self.at, last_bin)


def _damped(diagonal: Floats, gradient: Floats, delta: float) -> Floats:
    if not diagonal.all():
        flat = diagonal == 0
        diagonal[flat] = np.abs(gradient[flat]) / (_UNBOUNDED_STEP * delta) + 1e-300
    return diagonal


def _cg_direction(primal: Primal, at: Iterate, gradient: Floats, control: Control) -> Floats:
    """A truncated Newton step, with the diagonal preconditioner of Hsia, Chiang and Lin (2018)."""
    diagonal = _DIAGONAL_SHARE * primal.total(partial(_hessian_diagonal, primal.model, at))
    jacobi = _damped(diagonal + primal.penalised, gradient, at.delta)
    added = np.where(diagonal + primal.penalised, primal.penalised, jacobi)
    step, _, flat = conjugate_gradients(
        lambda v: primal.total(partial(_hessian_times, primal.model, at, v)) + added * v,
        -gradient,
        lambda residual: residual / jacobi,
        _CG_STEPS,
        _CG_REDUCTION,
        is_interrupted=control.out_of_time,
    )
    return step if flat is None else step + flat


def _hessian_times(model: RowModel, at: Iterate, vector: Floats, block: Block) -> Floats:
    weighted = model.derivatives(block, at)[CURVATURE] * model.times(block.X, vector)
    return model.transposed_times(block.X, weighted, weighted.sum())


def _hessian_diagonal(model: RowModel, at: Iterate, block: Block) -> Floats:
    curvatures, X = model.derivatives(block, at)[CURVATURE], products.shifted(block.X, model.shift)
    return np.append(model.unit**2 * curvatures.sum(), products.transposed_times(X * X, curvatures))


@dataclass
class Continuation:
    """Iterating over it yields ever better candidates, until the budget or the progress ends."""

    primal: Primal
    at: Iterate
    residual_scale: float  # The size of the residuals before any fitting.
    budget: Budget
    factored: bool  # See `NewtonStep`.
    # Given for an inner solve, on a sample or a shrunk problem, which stops there or at its first
    # candidate whose δ is small enough.
    least_delta: float = 0.0
    is_sample: bool = False

    def __post_init__(self) -> None:
        self._is_inner = self.least_delta > 0
        noise = max(_LEAST_DELTA * self.residual_scale, _ROUNDING * abs(self.at.theta[0]))
        self.least_delta = max(self.least_delta, self.primal.true_delta, noise)
        self._last_iteration = self.budget.iterations + _INNER_STEPS if self._is_inner else math.inf
        self._earlier_n_quadratic = self._polished_delta = math.inf
        self._reduction, self._reduced_at_iteration = _REDUCTION, -math.inf

    def start_from_sample(self) -> None:
        """Take the first steps on a sample, where there are rows to spare."""
        size = max(_LEAST_SAMPLE, _SAMPLE_PER_FEATURE * len(self.at.theta))
        stride = self.primal.n_rows // size
        if stride >= _LEAST_STRIDE and size * self.primal.row_entries <= MOST_GATHERED_ENTRIES:
            inner = replace(
                self,
                primal=self.primal.sample(stride),
                budget=Budget(self.budget.control, _SAMPLE_GAP, self.budget.max_iter, quiet=True),
                least_delta=self.residual_scale / _FAST_REDUCTION,
                is_sample=True,
            )
            next(iter(inner), None)
            self.at = inner.at

    def __iter__(self) -> Iterator[Candidate]:
        while (step := (yield from self._minimise())) is not None:
            if not self.is_sample:
                yield from self._early_endings(step)
            elif step.n_quadratic < _QUADRATIC_PER_FEATURE * len(self.at.theta):
                break
            if self.at.delta <= self.least_delta:
                break
            yield from self._reduce_delta(step)
        if not self._is_inner:
            yield Candidate(self.at)

    def _minimise(self) -> Generator[Candidate, None, NewtonStep | None]:
        """Step until only a smaller δ can help. None means that the solve is over."""
        budget, patience, refused_decrement = self.budget, _PATIENCE, math.inf
        while budget.iterations < self._last_iteration and not budget.exhausted():
            step = NewtonStep(self.primal, self.at, budget, self.factored)
            if not math.isfinite(step.decrement):
                break
            budget.report(step.estimated_gap)
            allowed = _SMOOTHING_SHARE * budget.target_gap * step.objective
            delta_suffices = step.smoothing_gap <= allowed and step.at.delta <= budget.max_delta
            settled = step.decrement <= _NEGLIGIBLE * min(step.smoothing_gap, step.objective)
            if patience <= 0 or (settled and not delta_suffices):
                return step
            length, crossed = self._move(step.direction)
            stalled = length * step.decrement <= _ROUNDING * step.objective
            at_minimum = stalled or (self.factored and not crossed)
            close = step.decrement <= _NEGLIGIBLE * budget.target_gap * step.objective
            if delta_suffices and (at_minimum or close):
                yield Candidate(self.at)
                if self._is_inner:
                    break
                if stalled or not crossed:
                    yield from step.with_predicted_multipliers()
                stalled |= step.decrement > refused_decrement and not step.is_inexact
                refused_decrement = step.decrement
            patience -= 1 if stalled else _PATIENCE / _STEPS_PER_DELTA
        return None

    def _move(self, direction: Floats) -> tuple[float, bool]:
        length, crossed = self.primal.line_search(self.at, direction)
        self.at = Iterate(self.at.theta + length * direction, self.at.delta)
        return length, crossed

    def _reduce_delta(self, step: NewtonStep) -> Iterator[Candidate]:
        """Reduce δ, and move to where the new minimum is expected."""
        (theta, delta), self._earlier_n_quadratic = step.at, step.n_quadratic
        if (shrunk := step.shrunk()) is not None:
            least = max(delta / _FAST_REDUCTION, self.least_delta)
            inner = replace(self, primal=shrunk, at=step.at, least_delta=least)
            yield from inner
            # An inner solve that saw no need to reduce δ would be asked again, for ever.
            self.at = Iterate(theta, min(inner.at.delta, max(delta / _REDUCTION, self.least_delta)))
            self._move(inner.at.theta - theta)
        else:
            self.at = Iterate(theta, max(delta / self._next_reduction(), self.least_delta))
            if self.factored or self.primal.l1:
                self._move(step.direction_for(self.at.delta))

    def _next_reduction(self) -> float:
        """A δ beyond all residuals only stands for a smaller C, and often changes little."""
        took_one_step = self.budget.iterations <= self._reduced_at_iteration + 1
        if took_one_step and self.at.delta > self.residual_scale:
            self._reduction = _REDUCTION * min(self._reduction, _FAST_REDUCTION)
        else:
            self._reduction = _REDUCTION
        self._reduced_at_iteration = self.budget.iterations
        return self._reduction

    def _early_endings(self, step: NewtonStep) -> Iterator[Candidate]:
        """What may end the fit at a stage's minimum, although its δ is too large."""
        is_last = step.at.delta <= self.least_delta and not self._is_inner
        margin_is_hard = step.dual_loss < _NEGLIGIBLE * self.budget.target_gap * step.objective
        # An L1 penalty has no polishing, and rounding may spoil the smaller δ's that are to come.
        if is_last or margin_is_hard or (self.primal.l1 and self.budget.is_refining):
            yield from step.with_predicted_multipliers()
        is_due = step.at.delta <= self._polished_delta / _FAST_REDUCTION
        if (is_last and step.n_quadratic <= _BEARABLE_POLISH) or (is_due and self._pays(step)):
            self._polished_delta = step.at.delta
            yield from step.polished()

    def _pays(self, step: NewtonStep) -> bool:
        """Polish if the quadratic rows are few, too few for Newton's steps, or no longer fall."""
        barely_full_rank = min(len(self.at.theta) / _STEADY, _BEARABLE_POLISH)
        if step.n_quadratic <= max(_QUICK_POLISH, barely_full_rank):
            return True
        if self.primal.model.squared:  # Then all their multipliers are free, which is costly.
            return False
        small_gap = step.smoothing_gap < _LATE * step.objective
        late = small_gap or step.at.delta < _LATE * self.residual_scale
        return late and step.n_quadratic > _STEADY * self._earlier_n_quadratic
