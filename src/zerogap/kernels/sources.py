"""Where a solver's kernel values come from. A source serves the rows of one sub-problem.

`ComputedSource` evaluates the kernel whenever a value is needed, `CachedSource` also keeps rows as
LIBSVM's kernel cache does, and `PrecomputedSource` reads a matrix that the user supplied.
"""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels import stored
from zerogap.kernels.matrix import KernelMatrix
from zerogap.kernels.microkernels import CompiledKernel
from zerogap.kernels.packing import Points
from zerogap.kernels.panels import pack_all, panels_size
from zerogap.kernels.specs import Operands
from zerogap.kernels.tiles import Selection, kernel_sums, kernel_values, single_sum
from zerogap.runtime.limits import available_memory
from zerogap.runtime.simd import (
    aligned_empty,
    scratch,
    strip_length,
    whole_strips,
)

# Variables in a block: of rows that come on demand, and of rows that are all computed beforehand.
_LARGEST_BLOCK, _LARGEST_WHOLE_BLOCK = 2048, 512
LARGEST_LATE_BLOCK = 4096  # Late in a float32 solve, when few of a block's rows are touched.
_COSTLY_ENTRY = 100  # From this `entry_cost` on, a block that is computed whole is half as large.
_FETCH_COST = 40  # The `entry_cost` of reading a stored value.
# float32 is of no use once one kernel value can carry this many units of rounding.
_MOST_FLOAT32_ROUNDING = 1e5
_SHARE_OF_FREE_MEMORY = 0.25  # The default size of the kernel cache.

_latest = threading.local()  # Its `owner` is the source whose whole block this thread holds.


class OnDemand(NamedTuple):
    """What the block solver needs to compute the rows that it touches, and only those."""

    compiled: CompiledKernel
    points: Points
    rows: Indices
    panels: Array
    slots: Indices  # Where each row stands in the block's values, or -1; then the last slot in use.


class KernelBlock(NamedTuple):
    values: Array  # K among some rows, padded to whole strips; empty if they come on demand.
    on_demand: OnDemand | None = None


def cache_bytes(cache_size: float | None) -> float:
    """From the setting, which is in megabytes."""
    if cache_size is not None:
        return cache_size * 2**20
    return _SHARE_OF_FREE_MEMORY * available_memory()


def blank_block(size: int, dtype: DTypeLike, padded_with_zeros: bool = True) -> Array:
    """Room for a block's values, which holds until this thread asks for another."""
    _latest.owner = None
    padded = whole_strips(size, dtype)
    values = scratch("block", size * padded, dtype).reshape(size, padded)
    if padded_with_zeros:
        values[:, size:] = 0
    return values


class KernelSource(ABC):
    """`dtype` is the precision asked for; a source may always answer more precisely."""

    threads = 1
    favours_shrinking = True
    favours_deferring = False  # Whether updates are worth putting off, and making while SMO runs.
    convex = True  # False where K is known to be able to be indefinite.
    typical_rounding: float

    @abstractmethod
    def block(self, rows: Indices, dtype: DTypeLike) -> KernelBlock: ...

    def whole_block(self, rows: Indices) -> KernelBlock:
        """The float64 block of all a problem's variables. Solves in a row share its values."""
        if getattr(_latest, "owner", None) != (weakref.ref(self), len(rows)):
            self._whole[threading.get_ident()] = self.block(rows, np.float64)
            _latest.owner = weakref.ref(self), len(rows)
        return self._whole[threading.get_ident()]

    @cached_property
    def _whole(self) -> dict[int, KernelBlock]:
        return {}

    @abstractmethod
    def matrix(self, rows: Indices) -> Floats:
        """K among `rows`, in float64."""

    @abstractmethod
    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: DTypeLike) -> Floats:
        """K(targets, sources) · weights."""

    @property
    @abstractmethod
    def rounding(self) -> Floats:
        """For each row, the units of rounding error that its kernel values may carry."""

    @property
    @abstractmethod
    def entry_cost(self) -> float: ...

    @property
    def suits_float32(self) -> bool:
        return bool(1e-20 < self.rounding.max() < _MOST_FLOAT32_ROUNDING)

    def largest_block(self, dtype: DTypeLike, late: bool = False) -> int:
        """How many variables are better solved at once than in turns."""
        if self.entry_cost < _COSTLY_ENTRY:
            return _LARGEST_WHOLE_BLOCK
        return _LARGEST_WHOLE_BLOCK // 2


class ComputedSource(KernelSource):
    """Computes each value whenever it is needed: with few features, faster than fetching it."""

    favours_deferring = True

    def __init__(self, kernel_matrix: KernelMatrix, members: Indices, threads: int = 1) -> None:
        self.kernel_matrix, self.members, self.threads = kernel_matrix, members, threads
        self.convex = not kernel_matrix.kernel.may_be_indefinite
        self.typical_rounding = kernel_matrix.typical_rounding
        self._rounding: Floats | None = None

    @property
    def rounding(self) -> Floats:
        if self._rounding is None:
            self._rounding = self.kernel_matrix.rounding[self.members]
        return self._rounding

    @property
    def entry_cost(self) -> float:
        return self.kernel_matrix.entry_cost

    def _on_demand_limit(self, dtype: DTypeLike) -> int:
        return int(self.kernel_matrix.on_demand_entries // np.dtype(dtype).itemsize)

    def largest_block(self, dtype: DTypeLike, late: bool = False) -> int:
        most = LARGEST_LATE_BLOCK if late and dtype == np.float32 else _LARGEST_BLOCK
        return max(super().largest_block(dtype), min(self._on_demand_limit(dtype), most))

    def _select(self, rows: Indices, dtype: DTypeLike) -> Selection:
        return self.kernel_matrix.data.select(self.members[rows], dtype)

    def sums_during(
        self, task: Callable[[], object], sources: Indices, weights: Floats, targets: Indices
    ) -> Floats:
        """`sums` in float32, in which one of the threads joins only once it has run `task`."""
        sides = self._select(sources, np.float32), self._select(targets, np.float32)
        kernel, terms = self.kernel_matrix.compiled, single_sum(weights)
        return kernel_sums(kernel, *sides, terms, self.threads, meanwhile=task)[:, 0]

    def block(self, rows: Indices, dtype: DTypeLike) -> KernelBlock:
        chosen, values = self._select(rows, dtype), blank_block(len(rows), dtype, False)
        if len(rows) > self._on_demand_limit(dtype):
            return KernelBlock(
                kernel_values(self.kernel_matrix.compiled, chosen, chosen, self.threads, values)
            )
        panels = scratch("panels", panels_size(len(rows), chosen.points.width, dtype), dtype)
        slots = np.empty(values.shape[1] + 1, np.intp)
        pack_all(*chosen, slots, panels)
        slots.fill(-1)
        return KernelBlock(values, OnDemand(self.kernel_matrix.compiled, *chosen, panels, slots))

    def matrix(self, rows: Indices) -> Floats:
        chosen = self._select(rows, np.float64)
        values = kernel_values(self.kernel_matrix.compiled, chosen, chosen, self.threads)
        return values[:, : len(rows)].copy()

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: DTypeLike) -> Floats:
        sides = self._select(sources, dtype), self._select(targets, dtype)
        totals = kernel_sums(self.kernel_matrix.compiled, *sides, single_sum(weights), self.threads)
        return totals[:, 0]


class CachedSource(ComputedSource):
    """Keeps the float32 row of each variable that moves, until its room runs out.

    Nothing is evicted: once the room is gone, further rows are computed as they are needed, and
    shrinking keeps that cheap. The columns of the kept rows come first, in the same order, so a new
    row copies that part from the others by symmetry.
    """

    favours_deferring = False

    def __init__(
        self, kernel_matrix: KernelMatrix, members: Indices, threads: int, room: float
    ) -> None:
        super().__init__(kernel_matrix, members, threads)
        width = whole_strips(len(members), np.float32)
        capacity = min(len(members), int(room // (4 * width)))
        # Pages cost only once written. The spare row lets a view begin within a row.
        self._memory = aligned_empty(((capacity + 1) * width,), np.float32)
        self._rows = self._memory[: capacity * width].reshape(capacity, width)
        self._order = np.arange(len(members))  # The variable of each column.
        self._places = self._order.copy()  # The column of each variable, and its row if it is kept.
        self._used, self._block = 0, np.empty(0, np.float32)

    @property
    def favours_shrinking(self) -> bool:  # type: ignore[override]
        return len(self._rows) == self._used < len(self.members)

    def largest_block(self, dtype: DTypeLike, late: bool = False) -> int:
        if late and dtype == np.float32:
            return min(LARGEST_LATE_BLOCK, self._used)
        return super().largest_block(dtype)

    def block(self, rows: Indices, dtype: DTypeLike) -> KernelBlock:
        if dtype != np.float32:
            return super().block(rows, dtype)
        values, places = self._blank_block(len(rows)), self._places[rows]
        known, new = np.flatnonzero(places < self._used), np.flatnonzero(places >= self._used)
        stored.fetch(self._rows, places[known], places, values, known, self.threads)
        if len(new):
            fresh = self.members[rows[new]]
            among_new = aligned_empty((len(new), whole_strips(len(new), dtype)), dtype)
            self.kernel_matrix.fill(fresh, fresh, among_new, self.threads)
            stored.complete_block(values, among_new, known, new, self.threads)
        values[:, len(rows) :] = 0  # Only now, so that the threads have shared the page faults.
        return KernelBlock(values)

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: DTypeLike) -> Floats:
        if dtype != np.float32:
            return super().sums(sources, weights, targets, dtype)
        self._store(sources[self._places[sources] >= self._used][: len(self._rows) - self._used])
        places = self._places[sources]
        known, span = places < self._used, range(len(self.members))
        sums = stored.combination(self._rows, places[known], weights[known], span, self.threads)
        sums = sums[self._places[targets]]
        if not known.all():
            sums += super().sums(sources[~known], weights[~known], targets, dtype)
        return sums

    def _blank_block(self, size: int) -> Array:
        """Late blocks outgrow a thread's scratch memory, and fresh pages for each would be dear."""
        if size <= _LARGEST_BLOCK:
            return blank_block(size, np.float32, padded_with_zeros=False)
        padded = whole_strips(size, np.float32)
        if len(self._block) < size * padded:
            side = max(padded, min(self._rows.shape[1], LARGEST_LATE_BLOCK))
            self._block = aligned_empty((side * side,), np.float32)
        return self._block[: size * padded].reshape(size, padded)

    def _store(self, rows: Indices) -> None:
        if len(rows) == 0:
            return
        first, stop, width = self._used, self._used + len(rows), self._rows.shape[1]
        order, places, kernel = self._order, self._places[rows], self.kernel_matrix.kernel
        slots = np.arange(first, stop)
        far, near = np.sort(places[places >= stop]), np.setdiff1d(slots, places, assume_unique=True)
        order[near], order[far] = order[far], order[near]
        self._places[order[near]], self._places[order[far]] = near, far

        start = first - first % strip_length(np.float32)
        out = self._memory[first * width + start : stop * width + start].reshape(-1, width)
        sources, targets = self.members[order[first:stop]], self.members[order[start:]]
        self.kernel_matrix.fill(sources, targets, out, self.threads)
        stored.join_new_rows(self._rows, near, far, first, stop, self.threads)
        if kernel.spec.base.is_distance:  # K(x, x) is known, and its long sum errs the most.
            at_zero = Operands(kernel.offset, kernel.degree)
            self._rows[slots, slots] = kernel.spec.outer(np, at_zero)
        self._used = stop


class PrecomputedSource(KernelSource):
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

    def block(self, rows: Indices, dtype: DTypeLike) -> KernelBlock:
        values, chosen = blank_block(len(rows), np.float64), self.members[rows]
        stored.fetch(self._matrix, chosen, chosen, values, np.arange(len(rows)), self.threads)
        return KernelBlock(values)

    def matrix(self, rows: Indices) -> Floats:
        return self.block(rows, np.float64).values[:, : len(rows)].copy()

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: DTypeLike) -> Floats:
        sources, targets = self.members[sources], self.members[targets]
        if 8 * len(targets) < len(self._matrix):
            return weights @ self._matrix[np.ix_(sources, targets)]
        span = range(targets.min(), targets.max() + 1)
        return stored.combination(self._matrix, sources, weights, span, self.threads)[targets]
