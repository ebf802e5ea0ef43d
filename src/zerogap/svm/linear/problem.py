"""From data and settings to each sub-problem's `Primal`, and from its θ back to w and b.

Two classes, or a regression, make one sub-problem; more make one for each class against the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self, cast

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data import products
from zerogap.data.dataset import Block, Dataset, InMemory, Mapped
from zerogap.data.validation import as_labels, as_weights, is_sparse, require_finite
from zerogap.errors import InputError
from zerogap.linalg.coordinate_descent import Compressed, unsigned_compressed
from zerogap.svm.linear.dual_cd.l2 import ScaledRows
from zerogap.svm.linear.primal import Iterate, Primal, RowModel
from zerogap.svm.linear.primal_cd import Columns
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, ROW_NUMBER, TARGET
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import ClassCensus, Training, resolve_class_weights

_SAMPLED_ROWS = 32
# Shifting slows every product, and pays only for a column this many of its ranges from zero.
_FAR_OFFSET = 100.0
_FAR_CONSTANT = 1e4  # A column that only seems constant may be a sparse indicator.
# Newton's method starts well while one row's curvature, cost·‖x‖²/δ, is below this.
_EASY_CURVATURE = 1e4
_EASY_L1_CURVATURE = 20.0  # Likewise for cost·‖x‖/δ.


class SampleStatistics(NamedTuple):
    """What a few rows suggest about all of them. Only speed and rounding depend on it."""

    shift: Floats | None  # The origin, where some columns lie far from zero.
    squared_norm: float  # The mean ‖x - shift‖².
    median_entry: float = 0.0  # Of the sizes of sparse rows' entries.

    @classmethod
    def of(cls, X: Matrix, weights: Floats, may_shift: bool) -> Self:
        counted = weights.nonzero()[0]
        rows = X[counted[:: 1 + len(counted) // _SAMPLED_ROWS]]
        shift = _far_offsets(rows) if may_shift else None
        rows = products.shifted(rows, shift)
        entries, median = rows, 0.0
        if is_sparse(rows) and len(entries := rows.data):
            median = float(np.sort(np.abs(entries))[len(entries) // 2])
        return cls(shift, float(np.vdot(entries, entries)) / rows.shape[0], median)

    def first_delta(self, primal: Primal, residual_scale: float, mean_cost: float) -> float:
        """A δ at which most rows are quadratic, and the Hessian is well enough conditioned."""
        if primal.l1:
            easy = mean_cost * math.sqrt(self.squared_norm) / _EASY_L1_CURVATURE
        else:
            easy = mean_cost * self.squared_norm / _EASY_CURVATURE
        return max(primal.true_delta or residual_scale, easy)


class _Totals(NamedTuple):
    """Of some rows. Those of two blocks merge."""

    n_rows: int
    entries: int
    weight: float = 0.0
    sample: SampleStatistics = SampleStatistics(None, 0.0)
    mean: float = 0.0  # Of regression targets,
    scatter: float = 0.0  # and the weighted sum of their squared distances from it.

    @classmethod
    def of(cls, X: Matrix, y: Array, weights: Floats, settings: SvmSettings) -> Self:
        weight, mean, scatter = float(weights.sum()), 0.0, 0.0
        if not settings.classifies:
            mean = float(weights @ y) / weight
            scatter = float(weights @ (y - mean) ** 2)
        sample = SampleStatistics.of(X, weights, settings.has_free_intercept)
        return cls(X.shape[0], X.size, weight, sample, mean, scatter)

    def merge(self, other: "_Totals") -> "_Totals":
        weight, apart = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        return _Totals(
            n_rows=self.n_rows + other.n_rows,
            entries=self.entries + other.entries,
            weight=weight,
            sample=self.sample if self.weight else other.sample,
            mean=self.mean + share * apart,
            scatter=self.scatter + other.scatter + self.weight * share * apart**2,
        )


@dataclass(frozen=True, eq=False)
class LinearProblem:
    source: Block | Dataset
    settings: SvmSettings
    totals: _Totals
    classes: Array | None = None
    class_weights: Floats | None = None
    labels: Array | None = None  # How the source's `y` writes each class.

    @classmethod
    def in_memory(cls, training: Training, settings: SvmSettings) -> Self:
        X, y, weights, classes = training.X, training.y, training.weights, training.classes
        totals = _Totals.of(X, y, weights, settings)
        labels = None if classes is None else np.arange(len(classes))
        if is_sparse(X):  # Too slow to shift in each pass.
            X = products.shifted(X, totals.sample.shift)
        return cls(Block(X, y, weights), settings, totals, classes, training.class_weights, labels)

    @classmethod
    def streamed(cls, dataset: Dataset, settings: SvmSettings) -> Self:
        """One pass checks the rows, and learns their classes and size."""
        totals, census = dataset.reduce(partial(_summarise, settings), _merge)
        if not totals.weight:
            raise InputError("sample_weight is zero for every row: at least one must be non-zero.")
        if not settings.classifies:
            return cls(dataset, settings, totals)
        class_weights = resolve_class_weights(settings, census.classes, census.totals)
        return cls(dataset, settings, totals, census.classes, class_weights, census.classes)

    @property
    def names(self) -> list[str]:
        """One for each sub-problem."""
        if self.classes is None or len(self.classes) == 2:
            return [""]
        return [f"{label} against the rest" for label in self.classes.tolist()]

    @property
    def unit(self) -> float:
        """The constant feature whose weight is θ's first entry."""
        return float(self.settings.intercept_scaling or 1) if self.settings.fit_intercept else 0.0

    @cached_property
    def has_sparse_rows(self) -> bool:
        """In memory."""
        return isinstance(self.source, Block) and is_sparse(self.source.X)

    @property
    def mean_cost(self) -> float:
        return float(self.settings.C * (self.totals.weight / self.totals.n_rows))

    @property
    def residual_scale(self) -> float:
        """A size that most residuals are within at the start."""
        if self.settings.classifies:
            return 2.0
        deviation = math.sqrt(self.totals.scatter / self.totals.weight)
        offset = 0.0 if self.settings.has_free_intercept else self.totals.mean
        return 2 * math.hypot(deviation, offset) or 1.0

    @cached_property
    def by_rows(self) -> Compressed:
        """X - shift, for coordinate descent on rows in memory. All classes share it."""
        return unsigned_compressed(self._shifted)

    @cached_property
    def by_columns(self) -> Columns:
        return Columns.of(self._shifted, self.unit)

    @cached_property
    def scaled_rows(self) -> ScaledRows:
        residual = 1.0 if self.settings.is_squared else self.residual_scale / 2
        softness = residual / max(self.mean_cost, 1e-300)
        return ScaledRows.of(self.by_rows, self._shifted.shape[1], softness)

    @cached_property
    def _shifted(self) -> Matrix:
        X = cast(Block, self.source).X
        return products.shifted(X, None if self.has_sparse_rows else self.totals.sample.shift)

    def primal(self, part: int, n_jobs: int | None) -> Primal:
        settings, totals, with_losses = self.settings, self.totals, self._with_losses(part)
        shift = totals.sample.shift
        if isinstance(self.source, Block):
            data: Dataset = InMemory(with_losses(self.source), n_jobs)
            shift = None if self.has_sparse_rows else shift
        else:
            data = Mapped(self.source, with_losses)
        penalised = np.ones(1 + data.n_features)
        penalised[0] = not settings.has_free_intercept
        epsilon = 0.0 if settings.classifies else float(settings.epsilon)
        return Primal(
            data=data,
            n_rows=totals.n_rows,
            row_entries=max(totals.entries / totals.n_rows, 1.0),
            model=RowModel(epsilon, settings.is_squared, self.unit, shift, settings.device),
            penalised=penalised,
            l1=settings.penalty == "l1",
            linear=np.zeros(len(penalised)),
            n_jobs=n_jobs,
        )

    def cold_start(self, primal: Primal) -> Iterate:
        totals, theta = self.totals, np.zeros(len(primal.penalised))
        if self.settings.has_free_intercept:
            theta[0] = totals.mean
        delta = totals.sample.first_delta(primal, self.residual_scale, self.mean_cost)
        return Iterate(theta, delta)

    def theta(self, weights: Floats, intercept: float) -> Floats:
        """θ, from a model's w and b."""
        shift = self.totals.sample.shift
        centred = intercept if shift is None else intercept + shift @ weights
        return np.concatenate([[centred / self.unit if self.unit else 0.0], weights])

    def intercept(self, theta: Floats) -> float:
        shift = self.totals.sample.shift
        return float(self.unit * theta[0] - (0 if shift is None else shift @ theta[1:]))

    def _with_losses(self, part: int) -> Callable[[Block], Block]:
        C = float(self.settings.C)
        if self.labels is None or self.class_weights is None:
            return partial(_with_loss_table, None, C, C)
        costs = C * self.class_weights
        if len(self.labels) == 2:
            return partial(_with_loss_table, self.labels[1], costs[1], costs[0])
        # As in LIBLINEAR, the rest have no class weight.
        return partial(_with_loss_table, self.labels[part], costs[part], C)


def _with_loss_table(positive: object, above: float, below: float, block: Block) -> Block:
    """The rows' losses, for the class `positive` against the rest or, if None, for regression."""
    table = np.empty((len(block.y), 4))
    if positive is None:
        table[:, TARGET], table[:, COST_ABOVE], table[:, COST_BELOW] = block.y, above, below
    else:
        lines = np.zeros((2, 4))  # That of the rest, then that of the positive class.
        lines[0, TARGET], lines[0, COST_BELOW] = -1.0, below
        lines[1, TARGET], lines[1, COST_ABOVE] = 1.0, above
        lines.take(block.y == positive, 0, table, "clip")
    if block.weights is not None:
        table[:, COST_ABOVE] *= block.weights
        table[:, COST_BELOW] *= block.weights
    table[:, ROW_NUMBER] = np.arange(block.first_row, block.first_row + len(table))
    return Block(block.X, table)


def _far_offsets(rows: Matrix) -> Floats | None:
    sample, columns = rows, np.ones(rows.shape[1], bool)
    if is_sparse(rows):  # A column with a zero is not far from zero.
        columns = np.bincount(rows.indices, minlength=rows.shape[1]) == rows.shape[0]
        sample = rows.data[columns[rows.indices]].reshape(rows.shape[0], -1)
    ranges = np.abs(sample - sample[0]).max(0)
    far = np.abs(sample[0]) > np.where(ranges, _FAR_OFFSET * ranges, _FAR_CONSTANT)
    if not far.any():
        return None
    shift = np.zeros(rows.shape[1])
    shift[columns] = sample[0] * far
    return shift


_Summary = tuple[_Totals, ClassCensus]


def _summarise(settings: SvmSettings, block: Block) -> _Summary:
    n_rows, census = block.X.shape[0], ClassCensus()
    require_finite(block.X, "X", block.first_row)
    if block.weights is not None and not block.weights.any():
        return _Totals(n_rows, block.X.size), census
    weights = as_weights(block.weights, n_rows)
    weights = np.ones(n_rows) if weights is None else weights
    if settings.classifies:
        census = ClassCensus.of(as_labels(block.y, n_rows), weights)
    else:
        require_finite(block.y, "y", block.first_row)
    return _Totals.of(block.X, block.y, weights, settings), census


def _merge(first: _Summary, second: _Summary) -> _Summary:
    (totals, census), (more_totals, more_census) = first, second
    return totals.merge(more_totals), census.merge(more_census)
