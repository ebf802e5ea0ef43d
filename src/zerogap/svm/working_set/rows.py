"""What is known of all the rows, and how some of them are fetched."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.matrix.dataset import Block, Dataset
from zerogap.matrix.products import stacked
from zerogap.svm.kernels.functions import entry_moments
from zerogap.svm.multiclass import class_pairs
from zerogap.svm.settings import SvmSettings
from zerogap.svm.training import Training, resolve_class_weights

FIRST_ROWS = 1000
_FIRST_OF_A_CLASS = 20  # However rare it is.
_SPARE = 1.25  # Of the cost that ν needs, so that one draw nearly always has enough.


class Rows(NamedTuple):
    numbers: Indices
    X: Matrix
    y: Array  # As in `Training`.
    weights: Floats

    def at(self, places: Array) -> "Rows":
        return Rows._make(values[places] for values in self)

    def joined(self, other: "Rows") -> "Rows":
        return Rows._make(map(stacked, zip(self, other, strict=True)))


def lots(rows: Rows, *seeds: int) -> Floats:
    """A number in [0, 1) for each row: the same again if a lost worker's pass is redone."""
    return np.random.default_rng([*seeds, *rows.numbers[:1]]).random(len(rows.numbers))


@dataclass(frozen=True, eq=False)
class Census:
    """Without classes, all rows count as one class."""

    settings: SvmSettings
    classes: Array | None
    class_weights: Floats
    counts: Indices  # Per class, as are the totals of the rows' costs.
    totals: Floats
    moments: Floats  # Of each block's entries.

    @classmethod
    def of(cls, dataset: Dataset, settings: SvmSettings) -> "Census":
        weights, counts, moments = dataset.reduce(partial(_count, settings), _add)
        labels = sorted(weights)
        totals, sizes = (np.array([of[label] for label in labels]) for of in (weights, counts))
        classes = np.array(labels) if settings.classifies else None
        factors = resolve_class_weights(settings, classes, totals) if classes is not None else [1.0]
        return cls(settings, classes, np.array(factors), sizes, totals * factors, np.array(moments))

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return class_pairs(len(self.totals)) or [(0, 0)]

    def rows_of(self, block: Block) -> Rows:
        """Those that weigh something."""
        numbers, y = block.first_row + np.arange(len(block.y)), block.y
        if self.classes is not None:
            y = np.searchsorted(self.classes, y)
        if block.weights is None:
            return Rows(numbers, block.X, y, np.ones(len(y)))
        rows = Rows(numbers, block.X, y, block.weights)
        return rows if block.weights.all() else rows.at(block.weights > 0)

    def labels(self, rows: Rows) -> Indices:
        return np.zeros(len(rows.y), np.intp) if self.classes is None else rows.y

    def totals_of(self, rows: Rows) -> Floats:
        return self.class_weights * np.bincount(self.labels(rows), rows.weights, len(self.totals))

    def training(self, rows: Rows) -> Training:
        class_weights = None if self.classes is None else self.class_weights
        return Training(rows.X, rows.y, rows.weights, self.classes, class_weights)

    def first_rows(self, dataset: Dataset, wanted: Indices, needed: Floats | float = 0.0) -> Rows:
        """The `wanted` rows, and a sample that has every class, each at the cost `needed`."""
        shares = np.maximum(FIRST_ROWS / self.counts.sum(), _FIRST_OF_A_CLASS / self.counts)
        shares = np.maximum(shares, _SPARE * needed / self.totals)
        while True:
            rows = dataset.reduce(partial(_draw, self, shares, wanted), Rows.joined)
            totals = self.totals_of(rows)
            lacking = ((totals < needed) | (totals == 0)) & (shares < 1)
            if not lacking.any():
                return rows
            shares = shares * (1 + lacking)


_Counts = tuple[Counter[Any], Counter[Any], list[Floats]]


def _count(settings: SvmSettings, block: Block) -> _Counts:
    weights = np.ones(len(block.y)) if block.weights is None else block.weights
    y = block.y if settings.classifies else np.zeros(len(weights))
    labels, codes, counts = np.unique(y[weights > 0], return_inverse=True, return_counts=True)
    totals, sizes = (
        Counter(dict(zip(labels.tolist(), values.tolist(), strict=True)))
        for values in (np.bincount(codes, weights[weights > 0]), counts)
    )
    return totals, sizes, [entry_moments(block.X, weights)]


def _add(left: _Counts, right: _Counts) -> _Counts:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


def _draw(census: Census, shares: Floats, wanted: Indices, block: Block) -> Rows:
    rows = census.rows_of(block)
    drawn = lots(rows, census.settings.random_state) < shares[census.labels(rows)]
    return rows.at(drawn | np.isin(rows.numbers, wanted))
