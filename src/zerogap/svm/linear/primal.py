"""The primal problem, and the passes over the rows that its solvers are made of:

    minimise  penalty(θ) + Σ loss(target - z·θ) - pull·θ + constant,  z = (unit, x - shift).

The penalty is ½‖θ‖² or ‖θ‖₁ over the `penalised` coordinates. A free intercept is unpenalised
with unit = 1; LIBLINEAR's is penalised; unit = 0 gives none. `pull` and `constant` stand for rows
that were left out because their loss is linear hereabouts.

The aim and the budget that all the solvers of one plane share.

Newton's direction under an L2 penalty: by Cholesky, or by conjugate gradients.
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
from zerogap.data.validation import is_sparse
from zerogap.linalg.cg import conjugate_gradients
from zerogap.linalg.cholesky import regularised_solver
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import single_threaded_blas
from zerogap.svm.linear import smoothed_loss
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, ROW_NUMBER, TARGET

Sums = TypeVar("Sums", bound=tuple[Any, ...])

_DISTANCE_UNIT = 2.0**30  # In widths: it centres the bins of distance on the zone's own width.
_GRAM_WORK = 3 * 10**10  # Rows × features² in one compiled call, which Ctrl-C must wait for.
LARGE = 100_000  # Entries; a pass over fewer costs little more than its overhead.


class Point(NamedTuple):
    plane: Floats  # θ
    width: float  # Of the ramp; see `losses`.


class Candidate(NamedTuple):
    """A plane and multipliers that may prove it optimal: those listed, and else the ramp's."""

    point: Point
    rows: Indices = np.empty(0, np.intp)  # Ascending.
    multipliers: Floats = np.empty(0)


class Survey(NamedTuple):
    """What one pass learns at a point. Every field is a sum over the rows."""

    loss: float
    dual: float
    zone: int
    pull: Floats  # Zᵀβ
    gram: Any  # The loss's Hessian, bordered by the zone's part of `pull`; or 0.
    distances: Any  # How many rows lie in each bin of distance from the zone; or 0.


class _Gathered(NamedTuple):
    blocks: list[Block]
    pull: Any
    loss: float


def add(first: Sums, second: Sums) -> Sums:
    """Merge two named tuples of sums."""
    return type(first)(*(a + b for a, b in zip(first, second, strict=True)))


@contextmanager
def arithmetic(entries: float) -> Iterator[None]:
    """Wrap a fit: BLAS leaves large data to our threads, and overflow shows in the gap alone."""
    with np.errstate(all="ignore"), single_threaded_blas() if entries >= LARGE else nullcontext():
        yield


@dataclass(frozen=True, eq=False)
class RowModel:
    """How a block's rows, whose `y` are `terms`, meet a plane. Passes travel with only this."""

    epsilon: float
    squared: bool
    unit: float
    shift: Floats | None
    device: str = "cpu"

    def _is_plain(self, X: Matrix) -> bool:
        """Whether BLAS can take X as it is. On a hundred rows, a detour costs more than BLAS."""
        return self.shift is None and type(X) is np.ndarray and X.dtype == np.float64

    def scores(self, X: Matrix, plane: Floats) -> Floats:
        w = plane[1:]
        scores: Floats = X @ w if self._is_plain(X) else products.times(X, w, self.shift)
        scores += self.unit * plane[0]
        return scores

    def residuals(self, block: Block, plane: Floats) -> Floats:
        scores = self.scores(block.X, plane)
        return np.subtract(block.y[:, TARGET], scores, out=scores)

    def pull(self, X: Matrix, beta: Floats, total: float) -> Floats:
        pull = np.empty(1 + X.shape[1])
        pull[0] = self.unit * total
        pull[1:] = beta @ X if self._is_plain(X) else products.transposed_times(X, beta, self.shift)
        return pull

    def respond(self, residuals: Floats, terms: Floats, width: float) -> tuple[Floats, Any]:
        out = np.empty((3, len(residuals)))
        return out, smoothed_loss.respond(residuals, terms, self.epsilon, self.squared, width, out)

    def response(self, block: Block, at: Point) -> Floats:
        """Three rows: each row's β, that multiplier's derivative, and its signed excess."""
        return self.respond(self.residuals(block, at.plane), block.y, at.width)[0]

    def _distances(self, residuals: Floats, terms: Floats, width: float) -> Floats:
        counts, reach = np.zeros(smoothed_loss.BINS), math.inf if self.squared else width
        unit = width * _DISTANCE_UNIT
        smoothed_loss.measure_distances(residuals, terms, self.epsilon, reach, unit, counts)
        return counts

    def distances(self, at: Point, block: Block) -> Floats:
        return self._distances(self.residuals(block, at.plane), block.y, at.width)

    def gram(self, X: Matrix, response: Floats, shift: Floats | None) -> Floats:
        _, slopes, excess = response
        step = 1 + _GRAM_WORK // (1 + X.shape[1]) ** 2
        if len(slopes) <= step:
            gram = products.gram(X, slopes, shift, excess[:, None], self.device)
        else:
            runs = (slice(first, first + step) for first in range(0, len(slopes), step))
            parts = (
                products.gram(X[run], slopes[run], shift, excess[run, None], self.device)
                for run in runs
            )
            gram = reduce(np.add, parts)
        if self.unit != 1:
            gram[0] *= self.unit
            gram[:, 0] *= self.unit
        return gram

    def survey(self, at: Point, with_gram: bool, with_distances: bool, block: Block) -> Survey:
        residuals = self.residuals(block, at.plane)
        out, (loss, dual, total, zone) = self.respond(residuals, block.y, at.width)
        gram = self.gram(block.X, out, self.shift) if with_gram else 0
        distances = self._distances(residuals, block.y, at.width) if with_distances else 0
        return Survey(loss, dual, zone, self.pull(block.X, out[0], total), gram, distances)

    def kinks(self, at: Point, step: Floats, block: Block) -> Floats:
        kinks = np.zeros((1 + smoothed_loss.BINS, 2))
        residuals, rates = self.residuals(block, at.plane), self.scores(block.X, step)
        smoothed_loss.bin_kinks(
            residuals, rates, block.y, self.epsilon, self.squared, at.width, kinks
        )
        return kinks

    def near(self, at: Point, last_bin: int, block: Block) -> _Gathered:
        residuals = self.residuals(block, at.plane)
        (beta, _, excess), _ = self.respond(residuals, block.y, at.width)
        self._distances(residuals, block.y, at.width)
        kept = np.flatnonzero(residuals <= last_bin)
        beta[kept] = 0
        pull = self.pull(block.X, beta, beta.sum())
        return _Gathered([_taken(block, kept)], pull, beta @ excess)


def side_by_side(*parts: Matrix) -> Matrix:
    if not any(map(is_sparse, parts)):
        return np.hstack(parts)
    from scipy.sparse import csr_array, hstack

    return hstack(list(map(csr_array, parts)), format="csr")


def _taken(block: Block, rows: Array) -> Block:
    return Block(block.X[rows], block.y[rows])


def _sampled(stride: int, block: Block) -> _Gathered:
    # A multiplicative hash, so that no period in the rows' order can match the stride.
    scrambled = (block.y[:, ROW_NUMBER].astype(np.uint32) * np.uint32(2654435761)) < 2**32 / stride
    sample = _taken(block, np.flatnonzero(scrambled))
    sample.y[:, [COST_ABOVE, COST_BELOW]] *= stride
    return _Gathered([sample], 0, 0.0)


def _stacked(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    X = products.stacked([block.X for block in blocks])
    return Block(X, np.concatenate([block.y for block in blocks]))


@dataclass(frozen=True, eq=False)
class Primal:
    data: Dataset  # Its blocks' `y` are `terms`.
    n_rows: int
    row_entries: float  # Stored entries in an average row.
    model: RowModel
    penalised: Floats  # One or zero for each coordinate.
    l1: bool
    pull: Floats
    constant: float = 0.0
    n_jobs: int | None = None

    @property
    def true_width(self) -> float:
        return smoothed_loss.SQUARED_WIDTH if self.model.squared else 0.0

    @property
    def is_large(self) -> bool:
        return self.n_rows * self.row_entries >= LARGE

    @property
    def in_memory(self) -> bool:
        return isinstance(self.data, InMemory)

    @property
    def rows(self) -> Block:
        """All of them, for a problem in memory."""
        return cast(InMemory, self.data).whole

    def listing(self, plane: Floats, multipliers: Floats) -> Candidate:
        """A candidate that lists a multiplier for each of `rows`."""
        numbers = self.rows.y[:, ROW_NUMBER].astype(np.intp)
        return Candidate(Point(plane, self.true_width), numbers, multipliers)

    def penalty(self, plane: Floats) -> float:
        return float(self.penalised @ (np.abs(plane) if self.l1 else 0.5 * plane * plane))

    def gain(self, plane: Floats, gradient: Floats, step: Floats) -> float:
        """The objective's fall along `step` to first order, given its `smooth_gradient`."""
        saved = self.penalty(plane) - self.penalty(plane + step) if self.l1 else 0.0
        return saved - float(gradient @ step)

    def beside_losses(self, plane: Floats) -> float:
        return self.penalty(plane) - float(self.pull @ plane) + self.constant

    def total(self, summarise: Callable[[Block], Floats]) -> Floats:
        return self.data.reduce(summarise, np.add)

    def survey(self, at: Point, with_gram: bool) -> Survey:
        # A pass over rows that are not in memory is too dear to spend on distances alone.
        return self.data.reduce(partial(self.model.survey, at, with_gram, not self.in_memory), add)

    def distances(self, at: Point, survey: Survey) -> Floats:
        if isinstance(survey.distances, np.ndarray):
            return survey.distances
        return self.total(partial(self.model.distances, at))

    def line_search(self, at: Point, step: Floats) -> tuple[float, bool]:
        """The best length of `step`, and whether any row enters or leaves the zone on the way."""
        kinks = self.total(partial(self.model.kinks, at, step))
        value = -float(self.pull @ step)
        if self.l1:  # The chord lies above the penalty, and keeps a full step's zeros exact.
            value += self.penalty(at.plane + step) - self.penalty(at.plane)
            length, crossed = smoothed_loss.first_root(kinks, 0.0, value, 1.0)
            return (length if crossed else 1.0), crossed
        counted = self.penalised * step
        return smoothed_loss.first_root(
            kinks,
            float(counted @ step),
            value + float(counted @ at.plane),
            smoothed_loss.LONGEST_STEP,
        )

    def band(self, at: Point, last_bin: int) -> "Primal":
        """The problem of the rows near the zone, in memory, with the others' losses kept linear."""
        return self._gather(partial(self.model.near, at, last_bin), at.plane)

    def sample(self, stride: int) -> "Primal":
        """A like problem of about one row in `stride`, in memory."""
        return self._gather(partial(_sampled, stride), np.zeros(len(self.pull)))

    def _gather(self, pick: Callable[[Block], _Gathered], plane: Floats) -> "Primal":
        blocks, pull, loss = self.data.reduce(pick, add)
        rows = _stacked(blocks)
        return replace(
            self,
            data=InMemory(rows, self.n_jobs),
            n_rows=len(rows.y),
            pull=self.pull + pull,
            constant=self.constant + loss + float((pull * plane).sum()),
        )


@dataclass
class Effort:
    """What one fit's solvers aim at and may spend, and what they have spent."""

    control: Control
    goal: float  # A relative gap.
    max_iter: float = math.inf
    widest: float = math.inf  # The widest ramp whose multipliers would be accepted.
    quiet: bool = False  # A sample's gap is not the problem's.
    iterations: float = 0
    patience: float = math.inf  # The steps left before the solvers at work give way to another.
    fraction: float = 0.0  # The share of the goal's digits that has been reached.

    def exhausted(self) -> Status | None:
        if self.control.out_of_time():
            return "time_limit"
        return "iteration_limit" if self.iterations >= self.max_iter or self.patience <= 0 else None

    def report(self, gap: float) -> None:
        if self.control.wants_report() and gap > 0 and not self.quiet:
            digits_gained = math.log(gap) / math.log(min(self.goal, 0.1))
            self.fraction = min(max(digits_gained, self.fraction), 1.0)
            self.control.report(self.fraction, gap)


# An intercept that no row holds in place is sent this many widths away, for the line search to cut.
_BLIND_STEP = 1e6
_CG_STEPS = 1000
_CG_REDUCTION = 1e-3  # Of the squared residual.
# Scaling by the whole diagonal would spread out the many eigenvalues that the penalty makes equal.
_DIAGONAL_SHARE = 0.01


def smooth_gradient(problem: Primal, at: Point, survey: Survey) -> Floats:
    """The gradient of all but an L1 penalty."""
    pull = survey.pull + problem.pull
    return -pull if problem.l1 else problem.penalised * at.plane - pull


def _damped(diagonal: Floats, gradient: Floats, width: float) -> Floats:
    if not diagonal.all():
        blind = diagonal == 0
        diagonal[blind] = np.abs(gradient[blind]) / (_BLIND_STEP * width) + 1e-300
    return diagonal


def narrowed(gram: Floats, gradient: Floats, narrowing: float) -> tuple[Floats, Floats]:
    """The loss's Hessian and the gradient under a ramp that much narrower, with the same zone."""
    if narrowing == 1:
        return gram[:-1, :-1], gradient
    return narrowing * gram[:-1, :-1], gradient - (narrowing - 1) * gram[-1, :-1]


def by_cholesky(
    problem: Primal, at: Point, survey: Survey, gradient: Floats, narrowing: float
) -> Floats:
    hessian, gradient = narrowed(survey.gram, gradient, narrowing)
    diagonal = _damped(hessian.diagonal() + problem.penalised, gradient, at.width)
    return -regularised_solver(hessian, diagonal)(gradient)


def _curvature(model: RowModel, at: Point, vector: Floats, block: Block) -> Floats:
    weighted = model.response(block, at)[1] * model.scores(block.X, vector)
    return model.pull(block.X, weighted, weighted.sum())


def _diagonal(model: RowModel, at: Point, block: Block) -> Floats:
    slopes, rows = model.response(block, at)[1], products.shifted(block.X, model.shift)
    return np.append(model.unit**2 * slopes.sum(), products.transposed_times(rows * rows, slopes))


def by_conjugate_gradients(
    problem: Primal, at: Point, gradient: Floats, control: Control
) -> Floats:
    """An inexact step for wide data. `problem` needs only the zone's rows."""
    diagonal = _DIAGONAL_SHARE * problem.total(partial(_diagonal, problem.model, at))
    scale = _damped(diagonal + problem.penalised, gradient, at.width)
    added = np.where(diagonal + problem.penalised, problem.penalised, scale)
    step, _, flat = conjugate_gradients(
        lambda v: problem.total(partial(_curvature, problem.model, at, v)) + added * v,
        -gradient,
        lambda residual: residual / scale,
        _CG_STEPS,
        _CG_REDUCTION,
        is_interrupted=control.out_of_time,
    )
    return step if flat is None else step + flat
