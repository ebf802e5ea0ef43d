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

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.functions import Kernel
from zerogap.kernels.lattice import Lattice
from zerogap.kernels.microkernels import CompiledKernel
from zerogap.kernels.packing import NARROW, Points
from zerogap.kernels.panels import pack_all, panels_size
from zerogap.kernels.specs import Operands
from zerogap.kernels.tiles import Selection, entry_cost, kernel_sums, kernel_values, single_sum
from zerogap.runtime.jit import allocation_free
from zerogap.runtime.limits import available_memory
from zerogap.runtime.simd import (
    add_to,
    aligned_empty,
    broadcast,
    lanes,
    load,
    peek,
    prefetch,
    scratch,
    strip_length,
    whole_strips,
)
from zerogap.runtime.threads import parallel_map, shares

# Rows computed one at a time stream all their partners, which must then fit a core's own cache.
_ON_DEMAND_BYTES = 600_000
_SPARSE_PANEL_BYTES = 4_000_000  # A sparse row streams only its own columns, but all are cleared.
# Variables in a block: of rows that come on demand, and of rows that are all computed beforehand.
_LARGEST_BLOCK, _LARGEST_WHOLE_BLOCK = 2048, 512
LARGEST_LATE_BLOCK = 4096  # Late in a float32 solve, when few of a block's rows are touched.
_COSTLY_ENTRY = 100  # From this `entry_cost` on, a block that is computed whole is half as large.
_FETCH_COST = 40  # The `entry_cost` of reading a stored value.
# float32 is of no use once one kernel value can carry this many units of rounding.
_MOST_FLOAT32_ROUNDING = 1e5
_LARGEST_VALUE = 1e150  # Of a kernel: the solvers square it.
_ALWAYS_CONVERTED = 1 << 20  # Entries of X, so few that a second copy does not matter.
_ROWS_AT_ONCE = 8  # As many streams as a processor prefetches well.
_FLOATS_PER_LINE = 16  # Of the processor's cache.
_ENTRIES_PER_THREAD = 400_000  # Fewer do not repay waking a thread.
_SHARE_OF_FREE_MEMORY = 0.25  # The default size of the kernel cache.
OVERFLOW = "X holds values so large that the kernel overflows: scale them, or lower gamma."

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


class KernelData:
    """The training rows, converted on first use and shared by all sub-problems."""

    def __init__(self, X: Matrix, kernel: Kernel, threads: int, must_be_dense: bool) -> None:
        self.X, self._threads, self._is_for_device = X, threads, must_be_dense
        self.layout = kernel.layout(X, must_be_dense)
        self.lattice: Lattice | None = None
        self._points: dict[DTypeLike, Points] = {}

    def prefer_lattice(self, kernel: Kernel) -> None:
        """Let the rows' points on a lattice stand for them, if the tiles can take those."""
        X, layout = self.X, self.layout
        if is_sparse(X) or layout.base.power != 2 or self._is_for_device or kernel.spec.uses_norms:
            return
        if layout.kept is not None and X.shape[1] > NARROW:  # Its precisions could pack unalike.
            return
        for lattice in Lattice.candidates(X, layout.base.is_shift_invariant, layout.cost):
            points = lattice.points(X, self._threads)
            if points and kernel.compiled(points[np.float32]).by_products:
                self.lattice, self._points = lattice, points
                return

    def points(self, dtype: DTypeLike) -> Points:
        if dtype not in self._points:
            with np.errstate(over="ignore"):  # Too large for float32 shows in the norms.
                self._points[dtype] = self.layout.points(self.X, dtype, threads=self._threads)
        return self._points[dtype]

    def select(self, rows: Indices, dtype: DTypeLike) -> Selection:
        """A few rows are converted alone, so that a check in float64 needs no second copy of X."""
        cheap = self.X.size < _ALWAYS_CONVERTED or 2 * len(rows) > self.X.shape[0]
        if cheap or dtype in self._points:
            return Selection(self.points(dtype), rows)
        return Selection.all_of(self.layout.points(self.X, dtype, rows))


def _on_demand_entries(points: Points) -> int:
    """How many rows of one-byte numbers a block on demand may have."""
    if len(points.starts) == 0:
        return _ON_DEMAND_BYTES // (points.width + 2)
    if points.width > NARROW:
        return 0
    touched = len(points.values) // len(points.norms)
    return min(_ON_DEMAND_BYTES // (touched + 2), _SPARSE_PANEL_BYTES // (points.width + 2))


class KernelMatrix:
    """The kernel matrix of the training rows, which is never formed whole."""

    def __init__(self, data: KernelData, kernel: Kernel, dtype: DTypeLike) -> None:
        if dtype is np.float32:
            data.prefer_lattice(kernel)
        points = data.points(dtype)
        if not np.isfinite(points.norms.max()):
            points = data.points(np.float64)
        self.data, self.kernel, self.compiled = data, kernel, kernel.compiled(points)
        self.entry_cost = entry_cost(points) * 4 / points.values.itemsize
        with np.errstate(over="ignore", invalid="ignore"):
            self.rounding = kernel.rounding(points, self.compiled)
        self.worst_rounding = float(self.rounding.max())
        if not self.worst_rounding < _LARGEST_VALUE:
            raise InputError(OVERFLOW)
        sample = np.sort(self.rounding[:: 1 + len(self.rounding) // 100])
        self.typical_rounding = float(sample[3 * len(sample) // 4])  # Wild rows do not move it.
        self.on_demand_entries = _on_demand_entries(points)

    def fill(self, rows: Indices, columns: Indices, out: Array, threads: int) -> Array:
        """K(rows, columns) into `out`, whose rows are padded to whole strips."""
        dtype = out.dtype.type
        sources = self.data.select(rows, dtype)
        targets = sources if columns is rows else self.data.select(columns, dtype)
        return kernel_values(self.compiled, sources, targets, threads, out)


class ComputedSource(KernelSource):
    """Computes each value whenever it is needed: with few features, faster than fetching it."""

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
        fetch(self._rows, places[known], places, values, known, self.threads)
        if len(new):
            fresh = self.members[rows[new]]
            among_new = aligned_empty((len(new), whole_strips(len(new), dtype)), dtype)
            self.kernel_matrix.fill(fresh, fresh, among_new, self.threads)
            threads = _threads_to_copy(len(new) * len(rows), self.threads)
            parallel_map(
                lambda at: _mirror(values, among_new[at], known, new, new[at]),
                shares(len(new), threads),
                threads,
            )
        values[:, len(rows) :] = 0  # Only now, so that the threads have shared the page faults.
        return KernelBlock(values)

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: DTypeLike) -> Floats:
        if dtype != np.float32:
            return super().sums(sources, weights, targets, dtype)
        self._store(sources[self._places[sources] >= self._used][: len(self._rows) - self._used])
        places = self._places[sources]
        known, span = places < self._used, range(len(self.members))
        sums = _combination(self._rows, places[known], weights[known], span, self.threads)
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
        threads = _threads_to_copy(first * len(rows), self.threads)
        parallel_map(
            lambda at: _swap_and_mirror(self._rows, at.start, at.stop, near, far, first, stop),
            shares(first, threads),
            threads,
        )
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
        fetch(self._matrix, chosen, chosen, values, np.arange(len(rows)), self.threads)
        return KernelBlock(values)

    def matrix(self, rows: Indices) -> Floats:
        return self.block(rows, np.float64).values[:, : len(rows)].copy()

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: DTypeLike) -> Floats:
        sources, targets = self.members[sources], self.members[targets]
        if 8 * len(targets) < len(self._matrix):
            return weights @ self._matrix[np.ix_(sources, targets)]
        span = range(targets.min(), targets.max() + 1)
        return _combination(self._matrix, sources, weights, span, self.threads)[targets]


@allocation_free
def _gather(matrix: Array, rows: Indices, columns: Indices, out: Array, places: Indices) -> None:
    for i in range(len(rows)):
        start, ahead = rows[i] * matrix.shape[1], rows[min(i + 1, len(rows) - 1)] * matrix.shape[1]
        place = np.uintp(places[i])
        for j in range(len(columns)):
            prefetch(matrix, ahead + peek(columns, j))
            out[place, j] = peek(matrix, start + peek(columns, j))


@allocation_free
def add_combination(
    matrix: Array, rows: Indices, weights: Floats, start: int, stop: int, out: Floats
) -> None:
    """out[start:stop] += weights · matrix[rows, start:stop]"""
    strip, width = lanes(matrix), matrix.shape[1]
    whole = stop - (stop - start) % strip
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, len(rows))
        for at in range(start, whole, strip):
            partial = broadcast(0, matrix)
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
        add_combination(matrix, rows, weights, start, min(start + stride, span.stop), out)

    parallel_map(combine, span[::stride], threads)
    return out


def _threads_to_copy(scattered_entries: int, most: int) -> int:
    return most if scattered_entries > _ENTRIES_PER_THREAD / 8 else 1


def fetch(
    matrix: Array, rows: Indices, columns: Indices, out: Array, places: Indices, threads: int
) -> None:
    """out[places] = matrix[rows][:, columns]"""
    threads = _threads_to_copy(len(rows) * len(columns), threads)

    def share(at: slice) -> None:
        _gather(matrix, rows[at].copy(), columns, out, places[at].copy())

    parallel_map(share, shares(len(rows), threads), threads)


@allocation_free
def _mirror(values: Array, among_new: Array, known: Indices, new: Indices, rows: Indices) -> None:
    """Fill some of the new rows of a symmetric block whose known rows are there."""
    for i in range(len(rows)):
        for j in range(len(new)):
            values[np.uintp(rows[i]), np.uintp(new[j])] = among_new[i, j]
    for first in range(0, len(known), _ROWS_AT_ONCE):
        for row in rows:
            for j in range(first, min(first + _ROWS_AT_ONCE, len(known))):
                other = np.uintp(peek(known, j))
                values[np.uintp(row), other] = values[other, np.uintp(row)]


@allocation_free
def _swap_and_mirror(
    matrix: Array, start: int, stop: int, near: Indices, far: Indices, first: int, last: int
) -> None:
    """Swap columns `near` and `far` of rows start:stop. Then copy their columns first:last across
    the diagonal."""
    width = matrix.shape[1]
    for top in range(start, stop, _FLOATS_PER_LINE):
        bottom = min(top + _FLOATS_PER_LINE, stop)
        for i in range(top, bottom):
            row = matrix[i]
            for k in range(len(near)):
                a, b = np.uintp(near[k]), np.uintp(far[k])
                prefetch(matrix, (i + 1) * width + far[k])
                row[a], row[b] = row[b], row[a]
        for j in range(first, last):
            prefetch(matrix, min(j + _ROWS_AT_ONCE, last - 1) * width + bottom - 1)
            for i in range(top, bottom):
                matrix[np.uintp(j), np.uintp(i)] = peek(matrix, i * width + j)
