"""A priority sample of rows (Duffield, Lund and Thorup, 2007).

A row's priority is its importance over a uniform number, and the sample is the rows of highest
priority. So blocks' samples merge, and a row that is sure to be drawn stands only for itself.
"""

from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.centres import uniforms
from zerogap.data.dataset import Block
from zerogap.data.products import stacked
from zerogap.svm.linear.smoothed_loss import COSTS, ROW_NUMBER


class PrioritySample(NamedTuple):
    size: int  # The most rows that it takes.
    threshold: float  # The highest priority that was turned away.
    X: Matrix  # None while a `Sampler` has the rows.
    table: Floats  # Their loss table.
    residuals: Floats
    importances: Floats
    priorities: Floats

    @property
    def is_complete(self) -> bool:
        """Whether it has every row."""
        return not self.threshold

    def above(self, threshold: float) -> "PrioritySample":
        at = np.flatnonzero(self.priorities > threshold)
        X = None if self.X is None else self.X[at]
        return PrioritySample(self.size, threshold, X, *(own.take(at, 0) for own in self[3:]))

    @classmethod
    def merge(cls, *samples: "PrioritySample") -> "PrioritySample":
        size, threshold = samples[0].size, max(sample.threshold for sample in samples)
        priorities = np.concatenate([sample.priorities for sample in samples])
        if len(priorities) > size:
            threshold = max(threshold, np.partition(priorities, -size - 1)[-size - 1])
        parts = [sample.above(threshold) for sample in samples]
        X = None if parts[0].X is None else stacked([part.X for part in parts])
        return cls(size, threshold, X, *map(stacked, zip(*(p[3:] for p in parts), strict=True)))

    def weighted(self, share: float = 1.0) -> "PrioritySample":
        """With each cost over its row's chance of being drawn, so that they estimate this share of
        the loss of all the rows."""
        table = self.table.copy()
        table[:, COSTS] *= share * np.maximum(self.threshold / self.importances, 1)[:, None]
        return self._replace(table=table)


class Sampler:
    """Samples one block, whose rows are offered some at a time."""

    def __init__(self, size: int, seed: int | None) -> None:
        """Without a seed, importance alone decides."""
        self._parts = [PrioritySample(size, 0.0, None, np.empty((0, 4)), *np.empty((3, 0)))]
        self._size, self._seed = size, seed

    def offer(self, table: Floats, residuals: Floats, importances: Floats) -> None:
        priorities = importances = np.fmax(importances, 1e-300)
        if self._seed is not None:
            priorities = importances / uniforms(table[:, ROW_NUMBER], self._seed)
        offered = PrioritySample(self._size, 0.0, None, table, residuals, importances, priorities)
        kept = self._parts[0]
        self._parts.append(offered if kept.is_complete else offered.above(kept.threshold))
        if sum(len(part.table) for part in self._parts) > 2 * self._size:
            self._parts = [PrioritySample.merge(*self._parts)]

    def sample(self, block: Block) -> PrioritySample:
        sample = PrioritySample.merge(*self._parts)
        rows = sample.table[:, ROW_NUMBER].astype(np.intp) - block.first_row
        return sample._replace(X=block.X[rows])
