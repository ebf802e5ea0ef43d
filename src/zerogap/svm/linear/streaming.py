"""The first pass over rows that are not in memory: check them, and learn their classes and size."""

import math
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zerogap.errors import InputError
from zerogap.matrix.checks import as_labels, as_weights, require_finite
from zerogap.matrix.dataset import Block, Dataset
from zerogap.svm.linear.task import Glimpse, Overview, Task
from zerogap.svm.settings import SvmSettings
from zerogap.svm.training import resolve_class_weights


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
