"""Sources that keep kernel values: a given matrix, and a cache of costly rows."""

from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.runtime.compiling import allocation_free
from zerogap.runtime.limits import available_memory
from zerogap.runtime.simd import add_to, aligned_empty, lanes, load, peek, prefetch, spread
from zerogap.runtime.threads import parallel_map
from zerogap.svm.kernels.evaluation import whole_strips
from zerogap.svm.kernels.sources import (
    LARGEST_LATE_BLOCK,
    Computed,
    Formula,
    KernelBlock,
    KernelSource,
    blank_block,
)
from zerogap.svm.settings import SvmSettings

_ROWS_AT_ONCE = 8  # As many streams as a processor prefetches well.
_ENTRIES_PER_THREAD = 400_000
_FETCH_COST = 40  # In the units of `entry_cost`.
_SHARE_OF_FREE_MEMORY = 0.25


def cache_bytes(settings: SvmSettings) -> float:
    if settings.cache_size is not None:
        return settings.cache_size * 2**20
    return _SHARE_OF_FREE_MEMORY * available_memory()


@allocation_free
def _gather(matrix: Array, rows: Indices, columns: Indices, out: Array, places: Indices) -> None:
    for i in range(len(rows)):
        start, ahead = rows[i] * matrix.shape[1], rows[min(i + 1, len(rows) - 1)] * matrix.shape[1]
        place = np.uintp(places[i])
        for j in range(len(columns)):
            prefetch(matrix, ahead + peek(columns, j))
            out[place, j] = peek(matrix, start + peek(columns, j))


@allocation_free
def _combine(
    matrix: Array, rows: Indices, weights: Floats, start: int, stop: int, out: Floats
) -> None:
    """out[start:stop] += weights · matrix[rows, start:stop]"""
    strip, width = lanes(matrix), matrix.shape[1]
    whole = stop - (stop - start) % strip
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, len(rows))
        for at in range(start, whole, strip):
            partial = spread(0, matrix)
            for j in range(first, last):
                partial += load(matrix, peek(rows, j) * width + at) * peek(weights, j)
            add_to(out, at, partial)
        for j in range(first, last):
            for at in range(whole, stop):
                out[at] += matrix[rows[j], at] * weights[j]


def _combination(
    matrix: Array, rows: Indices, weights: Floats, span: range, threads: int
) -> Floats:
    """weights · matrix[rows], in the columns of `span` at least."""
    out = np.zeros(matrix.shape[1])
    threads = threads if len(rows) * len(span) > 2 * _ENTRIES_PER_THREAD else 1
    # Cuts at multiples of any strip leave each sum's rounding the same for any thread count.
    stride = 64 * (1 + len(span) // (64 * threads))

    def combine(start: int) -> None:
        _combine(matrix, rows, weights, start, min(start + stride, span.stop), out)

    parallel_map(combine, span[::stride], threads)
    return out


def fetch(
    matrix: Array, rows: Indices, columns: Indices, out: Array, places: Indices, threads: int
) -> None:
    """out[places] = matrix[rows][:, columns]"""
    threads = threads if len(rows) * len(columns) > _ENTRIES_PER_THREAD / 8 else 1

    def share(first: int) -> None:
        _gather(matrix, rows[first::threads].copy(), columns, out, places[first::threads].copy())

    parallel_map(share, range(threads), threads)


class Given(KernelSource):
    """Reads a whole float64 kernel matrix."""

    favours_shrinking = False
    suits_float32 = False
    entry_cost = _FETCH_COST

    def __init__(self, matrix: Floats, members: Indices, threads: int = 1) -> None:
        self._matrix, self.members, self.threads = matrix, members, threads
        self.typical_rounding = float(self.rounding.mean())

    @property
    def rounding(self) -> Floats:
        sizes = np.abs(self._matrix[self.members, self.members])
        return np.sqrt(sizes * sizes.max())  # type: ignore[no-any-return]

    def block(self, rows: Indices, dtype: Any) -> KernelBlock:
        values, chosen = blank_block(len(rows), np.float64), self.members[rows]
        fetch(self._matrix, chosen, chosen, values, np.arange(len(rows)), self.threads)
        return KernelBlock(values)

    def matrix(self, rows: Indices) -> Floats:
        return self.block(rows, np.float64).values[:, : len(rows)].copy()

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: Any) -> Floats:
        sources, targets = self.members[sources], self.members[targets]
        if 8 * len(targets) < len(self._matrix):
            return weights @ self._matrix[np.ix_(sources, targets)]
        span = range(targets.min(), targets.max() + 1)
        return _combination(self._matrix, sources, weights, span, self.threads)[targets]


class Cached(Computed):
    """Keeps the float32 row of each variable that moves, until its room runs out.

    Nothing is evicted: once the room is gone, further rows are computed as they are needed, and
    shrinking keeps that cheap.
    """

    def __init__(self, formula: Formula, members: Indices, threads: int, room: float) -> None:
        super().__init__(formula, members, threads)
        width = whole_strips(len(members), np.float32)
        capacity = min(len(members), int(room // (4 * width)))
        self._rows = aligned_empty((capacity, width), np.float32)  # Pages cost only once written.
        self._slots = np.full(len(members), -1)
        self._used = 0

    @property
    def favours_shrinking(self) -> bool:  # type: ignore[override]
        return len(self._rows) == self._used < len(self.members)

    def largest_block(self, dtype: Any, late: bool = False) -> int:
        if late and dtype == np.float32:
            return min(LARGEST_LATE_BLOCK, self._used)
        return super().largest_block(dtype)

    def block(self, rows: Indices, dtype: Any) -> KernelBlock:
        if dtype != np.float32:
            return super().block(rows, dtype)
        values, slots = blank_block(len(rows), dtype), self._slots[rows]
        known, new = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        fetch(self._rows, slots[known], rows, values, known, self.threads)
        if len(new):
            fresh = self.members[rows[new]]
            among_new = aligned_empty((len(new), whole_strips(len(new), dtype)), dtype)
            _mirror(values, self.formula.fill(fresh, fresh, among_new, self.threads), known, new)
        return KernelBlock(values)

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: Any) -> Floats:
        if dtype != np.float32:
            return super().sums(sources, weights, targets, dtype)
        self._store(sources[self._slots[sources] < 0][: len(self._rows) - self._used])
        slots = self._slots[sources]
        known, span = slots >= 0, range(self._rows.shape[1])
        sums = _combination(self._rows, slots[known], weights[known], span, self.threads)[targets]
        if not known.all():
            sums += super().sums(sources[~known], weights[~known], targets, dtype)
        return sums

    def _store(self, rows: Indices) -> None:
        if len(rows):
            first, self._used = self._used, self._used + len(rows)
            out = self._rows[first : self._used]
            self.formula.fill(self.members[rows], self.members, out, self.threads)
            if self.formula.kernel.of_distances:  # The one value whose long sum errs the most.
                out[np.arange(len(rows)), rows] = 1
            self._slots[rows] = np.arange(first, self._used)


@allocation_free
def _mirror(values: Array, among_new: Array, known: Indices, new: Indices) -> None:
    """Fill the new rows of a symmetric block whose known rows are there."""
    for i in range(len(new)):
        for j in range(len(new)):
            values[new[i], new[j]] = among_new[i, j]
    for first in range(0, len(known), _ROWS_AT_ONCE):
        for row in new:
            for j in range(first, min(first + _ROWS_AT_ONCE, len(known))):
                values[row, known[j]] = values[known[j], row]
