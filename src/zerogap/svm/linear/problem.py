"""From data and settings to each sub-problem's `Primal`, and from its plane back to w and b.

The first pass over rows that are not in memory: check them, and learn their classes and size.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data import products
from zerogap.data.dataset import Block, Dataset, InMemory, Mapped
from zerogap.data.validation import as_labels, as_weights, is_sparse, require_finite
from zerogap.errors import InputError
from zerogap.svm.linear.primal import Point, Primal, RowModel
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, ROW_NUMBER, TARGET
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Training, resolve_class_weights

_GLIMPSED_ROWS = 32
# Shifting slows every product, and pays only for a column this many of its ranges from zero.
_FAR_OFFSET = 100.0
_FAR_CONSTANT = 1e4  # A column that only seems constant may be a sparse indicator.
# Newton's method starts well while cost·‖x‖²/width is below this; the ramp narrows from there.
_EASY_STIFFNESS = 1e4
_EASY_L1_STIFFNESS = 20.0  # Likewise for cost·‖x‖/width.


class Glimpse(NamedTuple):
    """What a few rows suggest about all of them. Only speed and rounding depend on it."""

    shift: Floats | None
    squared_norm: float

    @classmethod
    def of(cls, X: Matrix, weights: Floats, may_shift: bool) -> "Glimpse":
        counted = weights.nonzero()[0]
        rows = X[counted[:: 1 + len(counted) // _GLIMPSED_ROWS]]
        shift = _far_offsets(rows) if may_shift else None
        rows = products.shifted(rows, shift)
        entries = rows.data if is_sparse(rows) else rows
        return cls(shift, float(np.vdot(entries, entries)) / rows.shape[0])


def _far_offsets(rows: Matrix) -> Floats | None:
    columns = rows.indices[: rows.indptr[1]] if is_sparse(rows) else slice(None)
    sample = products.dense(rows[:, columns])
    ranges = np.abs(sample - sample[0]).max(0)
    far = np.abs(sample[0]) > np.where(ranges, _FAR_OFFSET * ranges, _FAR_CONSTANT)
    if not far.any():
        return None
    shift = np.zeros(rows.shape[1])
    shift[columns] = sample[0] * far
    return shift


class Overview(NamedTuple):
    n_rows: int
    row_entries: float
    mean_weight: float
    centre: float  # Of regression targets, as is their standard deviation.
    deviation: float
    glimpse: Glimpse


def _with_terms(positive: object, above: float, below: float, block: Block) -> Block:
    """The rows' losses, for the class `positive` against the rest or, if None, for regression."""
    terms = np.empty((len(block.y), 4))
    weights = 1.0 if block.weights is None else block.weights
    if positive is None:
        terms[:, TARGET], terms[:, COST_ABOVE], terms[:, COST_BELOW] = block.y, above, below
    else:
        sides = np.array([[-1.0, 0.0, below, 0.0], [1.0, above, 0.0, 0.0]])
        sides.take(block.y == positive, 0, terms, "clip")
    terms[:, COST_ABOVE] *= weights
    terms[:, COST_BELOW] *= weights
    terms[:, ROW_NUMBER] = np.arange(block.first_row, block.first_row + len(terms))
    return Block(block.X, terms)


@dataclass(frozen=True, eq=False)
class Task:
    source: Block | Dataset
    settings: SvmSettings
    overview: Overview
    classes: Array | None = None
    class_weights: Floats | None = None
    labels: Array | None = None  # How the source's `y` writes each class.

    @classmethod
    def in_memory(cls, training: Training, settings: SvmSettings) -> "Task":
        X, y, weights, classes = training.X, training.y, training.weights, training.classes
        total, centre, deviation = float(weights.sum()), 0.0, 0.0
        if classes is None:
            centre = float(weights @ y) / total
            deviation = math.sqrt(weights @ (y - centre) ** 2 / total)
        glimpse = Glimpse.of(X, weights, settings.has_free_intercept)
        overview = Overview(len(y), X.size / len(y), total / len(y), centre, deviation, glimpse)
        labels = None if classes is None else np.arange(len(classes))
        X = products.shifted(X, glimpse.shift) if is_sparse(X) else X  # Too slow to do each pass.
        return cls(
            Block(X, y, weights), settings, overview, classes, training.class_weights, labels
        )

    @property
    def names(self) -> list[str]:
        """One for each sub-problem."""
        if self.classes is None or len(self.classes) == 2:
            return [""]
        return [f"{label} against the rest" for label in self.classes.tolist()]

    @property
    def unit(self) -> float:
        return float(self.settings.intercept_scaling or 1) if self.settings.fit_intercept else 0.0

    def _transform(self, part: int) -> Callable[[Block], Block]:
        C = float(self.settings.C)
        if self.labels is None or self.class_weights is None:
            return partial(_with_terms, None, C, C)
        costs = C * self.class_weights
        if len(self.labels) == 2:
            return partial(_with_terms, self.labels[1], costs[1], costs[0])
        return partial(_with_terms, self.labels[part], costs[part], C)  # As LIBLINEAR weighs them.

    def problem(self, part: int, n_jobs: int | None) -> Primal:
        settings, overview, transform = self.settings, self.overview, self._transform(part)
        shift = overview.glimpse.shift
        if isinstance(self.source, Block):
            data: Dataset = InMemory(transform(self.source), n_jobs)
            shift = None if is_sparse(self.source.X) else shift
        else:
            data = Mapped(self.source, transform)
        penalised = np.ones(1 + data.n_features)
        penalised[0] = not settings.has_free_intercept
        epsilon = 0.0 if settings.classifies else float(settings.epsilon)
        squared = settings.is_squared
        return Primal(
            data=data,
            n_rows=overview.n_rows,
            row_entries=max(overview.row_entries, 1.0),
            model=RowModel(epsilon, squared, self.unit, shift, settings.device),
            penalised=penalised,
            l1=settings.penalty == "l1",
            pull=np.zeros(len(penalised)),
            n_jobs=n_jobs,
        )

    @property
    def spread(self) -> float:
        """The size of the residuals at the start, as a ramp's width: it holds most of the rows."""
        if self.settings.classifies:
            return 2.0
        offset = 0.0 if self.settings.has_free_intercept else self.overview.centre
        return 2 * math.hypot(self.overview.deviation, offset) or 1.0

    def start(self, problem: Primal) -> Point:
        plane = np.zeros(len(problem.penalised))
        plane[0] = self.overview.centre if self.settings.has_free_intercept else 0.0
        cost = self.settings.C * self.overview.mean_weight
        return Point(plane, first_width(problem, self.spread, cost, self.overview.glimpse))

    def plane(self, weights: Floats, intercept: float) -> Floats:
        """θ, from a model's w and b."""
        shift = self.overview.glimpse.shift
        centred = intercept if shift is None else intercept + shift @ weights
        return np.concatenate([[centred / self.unit if self.unit else 0.0], weights])

    def intercept(self, plane: Floats) -> float:
        shift = self.overview.glimpse.shift
        return float(self.unit * plane[0] - (0 if shift is None else shift @ plane[1:]))


def first_width(problem: Primal, spread: float, cost: float, glimpse: Glimpse) -> float:
    if problem.l1:
        easy = cost * math.sqrt(glimpse.squared_norm) / _EASY_L1_STIFFNESS
    else:
        easy = cost * glimpse.squared_norm / _EASY_STIFFNESS
    return max(problem.true_width or spread, easy)


class _Census(NamedTuple):
    n_rows: int
    entries: int
    weight: float = 0.0
    centre: float = 0.0
    scatter: float = 0.0  # The weighted sum of the targets' squared distances from `centre`.
    totals: Counter[Any] = Counter()  # noqa: RUF012  Each class's weight; never changed.
    glimpse: Glimpse | None = None


def _count(settings: SvmSettings, block: Block) -> _Census:
    n_rows = block.X.shape[0]
    require_finite(block.X, "X", block.first_row)
    if block.weights is not None and not block.weights.any():
        return _Census(n_rows, block.X.size)
    weights = as_weights(block.weights, n_rows)
    weights = np.ones(n_rows) if weights is None else weights
    glimpse = Glimpse.of(block.X, weights, settings.has_free_intercept)
    census = _Census(n_rows, block.X.size, float(weights.sum()), glimpse=glimpse)
    if settings.classifies:
        labels, codes = np.unique(as_labels(block.y, n_rows), return_inverse=True)
        totals = dict(zip(labels.tolist(), np.bincount(codes, weights).tolist(), strict=True))
        return census._replace(totals=+Counter(totals))
    require_finite(block.y, "y", block.first_row)
    centre = float(weights @ block.y) / census.weight
    return census._replace(centre=centre, scatter=float(weights @ (block.y - centre) ** 2))


def _merge(first: _Census, second: _Census) -> _Census:
    weight, apart = first.weight + second.weight, second.centre - first.centre
    share = second.weight / weight if weight else 0.0
    return _Census(
        n_rows=first.n_rows + second.n_rows,
        entries=first.entries + second.entries,
        weight=weight,
        centre=first.centre + share * apart,
        scatter=first.scatter + second.scatter + first.weight * share * apart**2,
        totals=first.totals + second.totals,
        glimpse=first.glimpse or second.glimpse,
    )


def task_of(dataset: Dataset, settings: SvmSettings) -> Task:
    n_rows, entries, weight, centre, scatter, totals, glimpse = dataset.reduce(
        partial(_count, settings), _merge
    )
    if glimpse is None:
        raise InputError("sample_weight is zero for every row: at least one must be non-zero.")
    deviation = math.sqrt(scatter / weight)
    overview = Overview(n_rows, entries / n_rows, weight / n_rows, centre, deviation, glimpse)
    if not settings.classifies:
        return Task(dataset, settings, overview)
    classes = np.array(sorted(totals))
    weights = np.array([totals[label] for label in classes.tolist()])
    class_weights = resolve_class_weights(settings, classes, weights)
    return Task(dataset, settings, overview, classes, class_weights, classes)
