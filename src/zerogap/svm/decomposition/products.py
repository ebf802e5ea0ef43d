"""The products Kβ of all rows, kept up to date, with a bound on their rounding error."""

import copy
import math
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.runtime.control import Control
from zerogap.svm.kernels.sources import KernelSource

_COST_PER_PAUSE = 3e10  # About 0.2 s between chances for Ctrl-C.
_UNIT_ROUNDOFF = {np.float32: 2.0**-24, np.float64: 2.0**-53}
# Errors add up like a random walk; this many deviations cover the worst of a million rows.
_DEVIATIONS = 3


class Products:
    def __init__(self, source: KernelSource, n_rows: int, control: Control, dtype: Any) -> None:
        self._source, self._control, self.dtype = source, control, dtype
        self.coefficients = np.zeros(n_rows)  # β, summed by row
        self.values = np.zeros(n_rows)
        self.cost = 0.0  # Of all updates so far, in the source's units.
        self._travel = 0.0  # The sum of all squared changes, which sets the rounding error.
        self._exact_at = np.zeros(n_rows)  # The travel when each row was last recomputed.

    def copy(self) -> "Products":
        twin = copy.copy(self)
        twin.coefficients, twin.values = self.coefficients.copy(), self.values.copy()
        twin._exact_at = self._exact_at.copy()
        return twin

    def move(self, rows: Indices, change: Floats, targets: Indices) -> None:
        """Change some rows' coefficients. All but `targets` go stale."""
        moved = change.nonzero()[0]
        rows, change = rows[moved], change[moved]
        self.coefficients[rows] += change
        self._travel += np.einsum("i,i", change, change)
        self._add(rows, change, targets, self.dtype)

    def adopt(self, coefficients: Floats, beta: Floats) -> None:
        """Take coefficients whose products the caller has written to `values`."""
        self.coefficients = coefficients
        self._travel += float(beta @ beta)

    def catch_up(self, targets: Indices, sources: Indices, earlier: Floats) -> None:
        """Update rows that went stale when `sources` had the coefficients `earlier`."""
        change = self.coefficients[sources] - earlier
        moved = change.nonzero()[0]
        self._add(sources[moved], change[moved], targets, self.dtype)

    def recompute(self, rows: Indices) -> Floats:
        """Redo some products from scratch in float64. Returns how far each was off."""
        support, before = self.coefficients.nonzero()[0], self.values[rows]
        self.values[rows] = 0
        if self.dtype is np.float32:
            self._exact_at[rows] = self._travel
        self._add(support, self.coefficients[support], rows, np.float64)
        return np.abs(self.values[rows] - before)

    def _add(self, sources: Indices, weights: Floats, targets: Indices, dtype: Any) -> None:
        if len(targets) == 0:
            return
        cost_of_one = len(targets) * self._source.entry_cost
        self.cost += len(sources) * cost_of_one
        stride = max(48, int(_COST_PER_PAUSE / cost_of_one))
        places = slice(None) if len(targets) == len(self.values) else targets
        for start in range(0, len(sources), stride):
            self._control.checkpoint()
            part = slice(start, start + stride)
            self.values[places] += self._source.sums(sources[part], weights[part], targets, dtype)

    def errors(self) -> Floats:
        """How far each product may be off."""
        walks = np.sqrt(self._travel - self._exact_at) * _UNIT_ROUNDOFF[self.dtype]
        walks += math.sqrt(self._travel) * _UNIT_ROUNDOFF[np.float64]
        return _DEVIATIONS * walks * self._source.rounding

    def typical_error(self, dtype: Any = None) -> float:
        walk = math.sqrt(self._travel) * _UNIT_ROUNDOFF[dtype or self.dtype]
        return _DEVIATIONS * walk * self._source.typical_rounding
