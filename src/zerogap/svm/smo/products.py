"""Kβ for each row, which is the gradient less p, with an estimate of its rounding error.

Updates are made in float32 where the kernel allows it. A row can be made *precise*: it is then
recomputed in float64, and updated in float64 from there on.
"""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.kernels.microkernels import TILE
from zerogap.kernels.sources import ComputedSource, KernelSource
from zerogap.runtime.progress import Control
from zerogap.svm.dual_qp import DualProblem
from zerogap.svm.smo.rounding import DEVIATIONS, UNIT_ROUNDOFF, Precision

Result = TypeVar("Result")

_COST_PER_PAUSE = 3e10  # In units of `entry_cost`: about 0.2 s between chances for Ctrl-C.


class StaleRows(NamedTuple):
    """Rows whose products date from when `sources`, all that can change, had these coefficients."""

    targets: Indices
    sources: Indices
    coefficients: Floats


class Products:
    def __init__(
        self, source: KernelSource, n_rows: int, control: Control, dtype: Precision
    ) -> None:
        self._source, self._control = source, control
        self.dtype = dtype  # Of the rows that may decide the violation.
        self.coefficients = np.zeros(n_rows)  # β, summed by row
        self.values = np.zeros(n_rows)
        self.is_precise = np.full(n_rows, dtype is np.float64)
        self.cost = 0.0  # Of all updates so far, in the source's units.
        self._squared_changes = 0.0  # Their sum so far, which sets the rounding error.
        self._exact_at = np.zeros(n_rows)  # That sum when each row was last recomputed.

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.coefficients, twin.values = self.coefficients.copy(), self.values.copy()
        twin.is_precise, twin._exact_at = self.is_precise.copy(), self._exact_at.copy()
        return twin

    def gradient(self, problem: DualProblem) -> Floats:
        return self.values[problem.rows] + problem.linear

    def move(self, rows: Indices, change: Floats, targets: Indices) -> None:
        """Change some rows' coefficients. All but `targets` go stale."""
        moved = change.nonzero()[0]
        rows, change = rows[moved], change[moved]
        self.coefficients[rows] += change
        self._squared_changes += np.einsum("i,i", change, change)
        self._update(rows, change, targets)

    def adopt(self, coefficients: Floats, beta: Floats) -> None:
        """Take coefficients whose products the caller has written to `values`."""
        self.coefficients = coefficients
        self._squared_changes += float(beta @ beta)

    def reconstruct(self, stale: StaleRows) -> None:
        """Bring stale rows, and their record, up to date."""
        self._update(*self._take_changes(stale, busy=stale.sources[:0]), stale.targets)

    def reconstruct_during(
        self, task: Callable[[], Result], stale: StaleRows, busy: Indices
    ) -> Result:
        """Run `task`, while other threads reconstruct in float32 for all sources but `busy`."""
        sources, weights = self._take_changes(stale, busy)
        if len(sources) == 0 or len(stale.targets) == 0:
            return task()
        assert isinstance(self._source, ComputedSource)
        results: list[Result] = []
        targets, first = stale.targets, self._sources_per_pause(stale.targets)
        self.cost += len(sources[:first]) * len(targets) * self._source.entry_cost
        self.values[targets] += self._source.sums_during(
            lambda: results.append(task()), sources[:first], weights[:first], targets
        )
        self._add(sources[first:], weights[first:], targets, np.float32)
        return results[0]

    def _take_changes(self, stale: StaleRows, busy: Indices) -> tuple[Indices, Floats]:
        """The sources not in `busy` that differ from the record, and by how much. It is updated."""
        is_busy, now = np.zeros(len(self.values), bool), self.coefficients
        if len(stale.sources) < len(now):
            now = now.take(stale.sources)
        is_busy[busy] = True
        moved = (now != stale.coefficients).nonzero()[0]
        moved = moved[~is_busy[stale.sources[moved]]]
        change, stale.coefficients[moved] = now[moved] - stale.coefficients[moved], now[moved]
        return stale.sources[moved], change

    def recompute(self, rows: Indices) -> Floats:
        """Redo some products from scratch in float64. Returns how far each was off."""
        support, before = self.coefficients.nonzero()[0], self.values[rows]
        self.values[rows], self._exact_at[rows] = 0, self._squared_changes
        if self.dtype is np.float64:
            self.is_precise[rows] = True
        self._add(support, self.coefficients[support], rows, np.float64)
        return np.abs(self.values[rows] - before)

    def _update(self, sources: Indices, weights: Floats, targets: Indices) -> None:
        if self.dtype is np.float32 or (is_precise := self.is_precise[targets]).all():
            self._add(sources, weights, targets, self.dtype)
        else:
            self._add(sources, weights, targets[is_precise], np.float64)
            self._add(sources, weights, targets[~is_precise], np.float32)

    def _add(self, sources: Indices, weights: Floats, targets: Indices, dtype: Precision) -> None:
        if len(targets) == 0:
            return
        self.cost += len(sources) * len(targets) * self._source.entry_cost
        stride = self._sources_per_pause(targets)
        places = slice(None) if len(targets) == len(self.values) else targets
        for start in range(0, len(sources), stride):
            self._control.checkpoint()
            part = slice(start, start + stride)
            self.values[places] += self._source.sums(sources[part], weights[part], targets, dtype)

    def _sources_per_pause(self, targets: Indices) -> int:
        return max(TILE, int(_COST_PER_PAUSE / (len(targets) * self._source.entry_cost)))

    def errors(self) -> Floats:
        """How far each product may be off."""
        walks = np.sqrt(self._squared_changes - self._exact_at) * UNIT_ROUNDOFF[np.float32]
        walks[self.is_precise] = 0
        # A running sum also rounds at its own size, which terms of one sign make large.
        running = np.abs(self.coefficients).sum() * math.sqrt(np.count_nonzero(self.coefficients))
        walks += (math.sqrt(self._squared_changes) + running) * UNIT_ROUNDOFF[np.float64]
        return DEVIATIONS * walks * self._source.rounding

    def typical_error(self, dtype: Precision | None = None) -> float:
        return self.error_of(math.sqrt(self._squared_changes), dtype or self.dtype)

    def error_of(self, length: float, dtype: Precision) -> float:
        """In a typical row, from changes of this Euclidean length."""
        return DEVIATIONS * length * UNIT_ROUNDOFF[dtype] * self._source.typical_rounding
