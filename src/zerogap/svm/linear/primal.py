"""The primal problem, and the passes over the rows that its solvers are made of:

    minimise  penalty(θ) + Σ loss(target - z·θ) - linear·θ + constant,  z = (unit, x - shift).

θ is the intercept, then the weights, and Z is the matrix of the z's. The penalty is ½‖θ‖² or ‖θ‖₁
over the `penalised` coordinates. A free intercept is unpenalised with unit = 1; LIBLINEAR's is
penalised, with its `intercept_scaling` as the unit; unit = 0 gives none. `linear` and `constant`
stand for rows that were left out because their loss is linear near the optimum.

A block's `y` is its loss table here. `smoothed_loss` defines that, and δ and β.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import Status
from zerogap.data import products
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.gram import gram
from zerogap.data.validation import is_sparse
from zerogap.routes import SMALL_PRIMAL_GAP
from zerogap.runtime.jit import compiled
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import single_threaded_blas
from zerogap.svm.linear import smoothed_loss
from zerogap.svm.linear.smoothed_loss import BETA, BINS, COSTS, ROW_NUMBER, TARGET

LARGE = 100_000  # Entries; a pass over fewer costs little more than its overhead.
MOST_SWEPT = 30_000_000  # Entries that one compiled call visits, which Ctrl-C must wait for.
STEPS_FOR_LAST_DIGITS = 50  # What a small problem may spend once it has met `tol`.
_DISTANCE_UNIT = 2.0**30  # In δ's: it centres the bins of distance on δ.
_GRAM_WORK = 3 * 10**10  # Rows × features² in one compiled call, which Ctrl-C must wait for.
_HASH_MULTIPLIER = np.uint32(2654435761)  # Knuth's: no period in the rows' order survives it.

_NO_SUM = np.zeros(())  # Stands for a sum that a pass was not asked for.
_Sums = TypeVar("_Sums", bound=tuple[Any, ...])


class Iterate(NamedTuple):
    theta: Floats
    delta: float


class Candidate(NamedTuple):
    """θ, and multipliers that may prove it optimal: those listed, and else the smoothed loss's."""

    at: Iterate
    rows: Indices = np.empty(0, np.intp)  # Ascending.
    multipliers: Floats = np.empty(0)


class LossSums(NamedTuple):
    """What one pass learns at an iterate. Every field is a sum over the rows."""

    loss: float
    dual: float
    n_quadratic: int
    neg_gradient: Floats  # Zᵀβ
    hessian: Floats  # Bordered by the quadratic rows' part of Zᵀβ. Only on request.
    distance_counts: Floats  # From `smoothed_loss.bin_distances`. Only on request.


class _Selection(NamedTuple):
    """Some rows, and the sums of the others' Zᵀβ and loss."""

    blocks: list[Block]
    neg_gradient: Floats = _NO_SUM
    loss: float = 0.0


@dataclass
class Budget:
    """What the solvers of one sub-problem aim at and may spend, and what they have spent."""

    control: Control
    target_gap: float  # Relative.
    max_iter: float = math.inf
    max_delta: float = math.inf  # The largest δ whose multipliers would be accepted.
    quiet: bool = False  # A sample's gap is not the problem's.
    is_small: bool = False  # Whether the last digits are worth a few more steps.
    is_refining: bool = False  # Whether those steps have begun.
    iterations: float = 0
    trial_steps: float = math.inf  # Left before the route at work gives way to the next.
    progress: float = 0.0  # The share of the target's digits that has been reached.

    @property
    def final_gap(self) -> float:
        """What the target will be once it has been met."""
        return min(self.target_gap, SMALL_PRIMAL_GAP) if self.is_small else self.target_gap

    def exhausted(self) -> Status | None:
        if self.control.out_of_time():
            return "time_limit"
        if self.iterations >= self.max_iter or self.trial_steps <= 0:
            return "iteration_limit"
        return None

    def report(self, gap: float) -> None:
        if self.control.wants_report() and gap > 0 and not self.quiet:
            digits_gained = math.log(gap) / math.log(min(self.target_gap, 0.1))
            self.progress = min(max(digits_gained, self.progress), 1.0)
            self.control.report(self.progress, gap)


@dataclass(frozen=True, eq=False)
class RowModel:
    """The loss and the products with Z, on one block. A pass sends only this to its workers."""

    epsilon: float
    squared: bool
    unit: float
    shift: Floats | None
    device: str = "cpu"

    def _is_plain(self, X: Matrix) -> bool:
        """Whether BLAS can take X as it is. On a hundred rows, a detour costs more than BLAS."""
        return self.shift is None and type(X) is np.ndarray and X.dtype == np.float64

    def times(self, X: Matrix, theta: Floats) -> Floats:
        """Zθ."""
        w = theta[1:]
        scores: Floats = X @ w if self._is_plain(X) else products.times(X, w, self.shift)
        scores += self.unit * theta[0]
        return scores

    def transposed_times(self, X: Matrix, beta: Floats, beta_sum: float) -> Floats:
        """Zᵀβ."""
        sums = np.zeros(1 + X.shape[1])
        sums[0] = self.unit * beta_sum
        if self._is_plain(X):
            sums[1:] = beta @ X
        elif self.shift is None and is_sparse(X):
            add_sparse_rows(*products.compressed(X), beta, sums[1:])
        else:
            sums[1:] = products.transposed_times(X, beta, self.shift)
        return sums

    def residuals(self, block: Block, theta: Floats) -> Floats:
        scores = self.times(block.X, theta)
        return np.subtract(block.y[:, TARGET], scores, out=scores)

    def differentiate(
        self, residuals: Floats, table: Floats, delta: float
    ) -> tuple[Floats, tuple[float, float, float, int]]:
        """The array of derivatives, and the sums that `smoothed_loss.differentiate` returns."""
        out = np.empty((3, len(residuals)))
        sums = smoothed_loss.differentiate(residuals, table, self.epsilon, self.squared, delta, out)
        return out, sums

    def derivatives(self, block: Block, at: Iterate) -> Floats:
        return self.differentiate(self.residuals(block, at.theta), block.y, at.delta)[0]

    def hessian(self, X: Matrix, derivatives: Floats, shift: Floats | None) -> Floats:
        _, curvatures, excess = derivatives
        step = 1 + _GRAM_WORK // (1 + X.shape[1]) ** 2
        if len(curvatures) <= step:
            square = gram(X, curvatures, shift, excess[:, None], self.device)
        else:
            runs = (slice(first, first + step) for first in range(0, len(curvatures), step))
            parts = (
                gram(X[run], curvatures[run], shift, excess[run, None], self.device) for run in runs
            )
            square = reduce(np.add, parts)
        if self.unit != 1:
            square[0] *= self.unit
            square[:, 0] *= self.unit
        return square

    def sums(self, at: Iterate, with_hessian: bool, with_distances: bool, block: Block) -> LossSums:
        residuals, hessian, counts = self.residuals(block, at.theta), _NO_SUM, _NO_SUM
        out, (loss, dual, beta_sum, n_quadratic) = self.differentiate(residuals, block.y, at.delta)
        if with_hessian:
            hessian = self.hessian(block.X, out, self.shift)
        if with_distances:
            _, counts = self._bin_distances(residuals, block.y, at.delta)
        neg_gradient = self.transposed_times(block.X, out[BETA], beta_sum)
        return LossSums(loss, dual, n_quadratic, neg_gradient, hessian, counts)

    def breakpoints(self, at: Iterate, step: Floats, block: Block) -> Floats:
        breakpoints = np.zeros((1 + BINS, 2))
        residuals, rates = self.residuals(block, at.theta), self.times(block.X, step)
        smoothed_loss.bin_breakpoints(
            residuals, rates, block.y, self.epsilon, self.squared, at.delta, breakpoints
        )
        return breakpoints

    def distance_counts(self, at: Iterate, block: Block) -> Floats:
        return self._bin_distances(self.residuals(block, at.theta), block.y, at.delta)[1]

    def nearest_rows(self, at: Iterate, last_bin: int, block: Block) -> _Selection:
        residuals = self.residuals(block, at.theta)
        (beta, _, excess), _ = self.differentiate(residuals, block.y, at.delta)
        bins, _ = self._bin_distances(residuals, block.y, at.delta)
        kept = np.flatnonzero(bins <= last_bin)
        beta[kept] = 0
        others = self.transposed_times(block.X, beta, beta.sum())
        return _Selection([Block(block.X[kept], block.y[kept])], others, beta @ excess)

    def _bin_distances(
        self, residuals: Floats, table: Floats, delta: float
    ) -> tuple[Array, Floats]:
        bins, counts = np.empty(len(residuals), np.int16), np.zeros(BINS)
        width, unit = math.inf if self.squared else delta, delta * _DISTANCE_UNIT
        smoothed_loss.bin_distances(residuals, table, self.epsilon, width, unit, bins, counts)
        return bins, counts


@compiled
def add_sparse_rows(
    values: Array, columns: Array, starts: Array, beta: Floats, out: Floats
) -> None:
    """Unlike SciPy's product it skips the rows without a multiplier, which are often most."""
    for row in range(len(beta)):
        factor = beta[row]
        if factor != 0:
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                out[np.uintp(columns[entry])] += factor * values[entry]


@dataclass(frozen=True, eq=False)
class Primal:
    data: Dataset
    n_rows: int
    row_entries: float  # Stored entries in an average row.
    model: RowModel
    penalised: Floats  # One or zero for each coordinate.
    l1: bool
    linear: Floats
    constant: float = 0.0
    n_jobs: int | None = None

    @property
    def true_delta(self) -> float:
        """The δ at which nothing is smoothed."""
        return smoothed_loss.SQUARED_DELTA if self.model.squared else 0.0

    @property
    def entries(self) -> float:
        return self.n_rows * self.row_entries

    @property
    def in_memory(self) -> bool:
        return isinstance(self.data, InMemory)

    @property
    def rows(self) -> Block:
        """All of them, for a problem in memory."""
        return cast(InMemory, self.data).whole

    def listing(self, theta: Floats, multipliers: Floats) -> Candidate:
        """A candidate that lists a multiplier for each of `rows`."""
        numbers = self.rows.y[:, ROW_NUMBER].astype(np.intp)
        return Candidate(Iterate(theta, self.true_delta), numbers, multipliers)

    def penalty(self, theta: Floats) -> float:
        return float(self.penalised @ (np.abs(theta) if self.l1 else 0.5 * theta * theta))

    def without_losses(self, theta: Floats) -> float:
        """The objective, less the losses of the rows in `data`."""
        return self.penalty(theta) - float(self.linear @ theta) + self.constant

    def smooth_gradient(self, theta: Floats, sums: LossSums) -> Floats:
        """The gradient of all but an L1 penalty."""
        neg_gradient = sums.neg_gradient + self.linear
        return -neg_gradient if self.l1 else self.penalised * theta - neg_gradient

    def decrement(self, theta: Floats, gradient: Floats, step: Floats) -> float:
        """The objective's fall along `step` to first order, given its `smooth_gradient`."""
        saved = self.penalty(theta) - self.penalty(theta + step) if self.l1 else 0.0
        return saved - float(gradient @ step)

    def total(self, summarise: Callable[[Block], Floats]) -> Floats:
        return self.data.reduce(summarise, np.add)

    def sums(self, at: Iterate, with_hessian: bool) -> LossSums:
        # A pass over rows that are not in memory costs too much to spend on distances alone.
        summarise = partial(self.model.sums, at, with_hessian, not self.in_memory)
        return self.data.reduce(summarise, _add)

    def distance_counts(self, at: Iterate, sums: LossSums) -> Floats:
        if self.in_memory:
            return self.total(partial(self.model.distance_counts, at))
        return sums.distance_counts

    def line_search(self, at: Iterate, step: Floats) -> tuple[float, bool]:
        """The best length of `step`, and whether the quadratic rows change on the way."""
        breakpoints = self.total(partial(self.model.breakpoints, at, step))
        value = -float(self.linear @ step)
        if self.l1:  # The chord lies above the penalty, and keeps a full step's zeros exact.
            value += self.penalty(at.theta + step) - self.penalty(at.theta)
            length, crossed = smoothed_loss.first_root(breakpoints, 0.0, value, 1.0)
            return (length if crossed else 1.0), crossed
        counted = self.penalised * step
        slope, value = float(counted @ step), value + float(counted @ at.theta)
        return smoothed_loss.first_root(breakpoints, slope, value, smoothed_loss.LONGEST_STEP)

    def shrunk(self, at: Iterate, last_bin: int) -> "Primal":
        """The problem of the rows in or near the quadratic part, with the others' losses linear."""
        return self._in_memory(partial(self.model.nearest_rows, at, last_bin), at.theta)

    def sample(self, stride: int) -> "Primal":
        """A like problem of about one row in `stride`."""
        return self._in_memory(partial(_sampled, stride), np.zeros(len(self.linear)))

    def _in_memory(self, select: Callable[[Block], _Selection], theta: Floats) -> "Primal":
        blocks, neg_gradient, loss = self.data.reduce(select, _add)
        rows = blocks[0]
        if len(blocks) > 1:
            X = products.stacked([block.X for block in blocks])
            rows = Block(X, np.concatenate([block.y for block in blocks]))
        return replace(
            self,
            data=InMemory(rows, self.n_jobs),
            n_rows=len(rows.y),
            linear=self.linear + neg_gradient,
            constant=self.constant + loss + float((neg_gradient * theta).sum()),
        )


def _add(first: _Sums, second: _Sums) -> _Sums:
    return type(first)(*(a + b for a, b in zip(first, second, strict=True)))


def _sampled(stride: int, block: Block) -> _Selection:
    hashes = block.y[:, ROW_NUMBER].astype(np.uint32) * _HASH_MULTIPLIER
    kept = np.flatnonzero(hashes < 2**32 / stride)
    table = block.y[kept]
    table[:, COSTS] *= stride
    return _Selection([Block(block.X[kept], table)])


def with_smaller_delta(hessian: Floats, gradient: Floats, ratio: float) -> tuple[Floats, Floats]:
    """From a bordered Hessian: it and the gradient at δ/ratio, with the same quadratic rows."""
    if ratio == 1:
        return hessian[:-1, :-1], gradient
    return ratio * hessian[:-1, :-1], gradient - (ratio - 1) * hessian[-1, :-1]


def side_by_side(*parts: Matrix) -> Matrix:
    if not any(map(is_sparse, parts)):
        return np.hstack(parts)
    from scipy.sparse import csr_array, hstack

    return hstack(list(map(csr_array, parts)), format="csr")


@contextmanager
def solver_context(entries: float) -> Iterator[None]:
    """Wrap a fit: BLAS leaves large data to our threads, and overflow shows in the gap alone."""
    with np.errstate(all="ignore"), single_threaded_blas() if entries >= LARGE else nullcontext():
        yield
