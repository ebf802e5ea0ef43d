"""Kernel values, computed a tile at a time and used while they are still in the nearest cache.

A strip's worth of *target* rows is transposed into a panel, one feature per strip. *Source* rows
then stream past it: their products with the panel stay in registers, the kernel function is
applied to them, and the tile is stored or summed. Nothing of the size of a kernel row is written
unless it is asked for.

Kernel matrices and kernel sums of points, on as many threads as repay their waking.
"""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels.packing import Points
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import (
    SQUARE,
    Strip,
    add_to,
    aligned_empty,
    broadcast,
    exp2,
    lanes,
    load,
    magnitude,
    peek,
    store,
    strip_length,
    take_ticket,
    transpose_square,
)
from zerogap.runtime.threads import parallel_map

# RBF expands ‖x - z‖² into products. DIRECT_RBF subtracts first: slower, but safe at any range.
POLYNOMIAL, SIGMOID, RBF, DIRECT_RBF, LAPLACIAN = range(5)
TILE = 48  # Sources per tile: a multiple of the six in registers.
NARROW = 512  # Sparse rows of up to this many columns give each a fixed strip in the panel.
STRETCH = 128  # Features summed at a time. Longer sums err more, and spill from the nearest cache.
_RUN = 8  # Terms summed at the tile's own precision; more would add to its rounding error.
_LOG2_E = math.log2(math.e)


class CompiledKernel(NamedTuple):
    """A kernel function, as compiled code knows it."""

    kind: int
    gamma: float
    degree: int
    coef0: float


class Workspace(NamedTuple):
    """One thread's scratch memory."""

    panel: Array  # Strip 0 holds the targets' norms, and strip 1 zeros; features follow.
    tile: Array
    offsets: Indices  # Where each target starts in its values.
    places: Array  # Sparse points: each column's strip in the panel, less one; else zero.


class Terms(NamedTuple):
    """Coefficients of sums over sources. With several sums, source j has terms starts[j:j+2]."""

    coefficients: Floats
    starts: Indices
    sums: Indices


@inlined
def pack_dense(
    points: Points, rows: Indices, first: int, offsets: Indices, panel: Array, at: int
) -> None:
    """Transpose a strip of rows into `panel[at:]`; the last row fills any spare lanes."""
    width, strip = points.width, lanes(panel)
    for lane in range(strip):
        row = rows[min(first + lane, len(rows) - 1)]
        offsets[lane] = row * width
        panel[at + lane] = points.norms[row]
    at += 2 * strip
    if width < SQUARE:
        for k in range(width):
            for lane in range(strip):
                panel[at + k * strip + lane] = peek(points.values, peek(offsets, lane) + k)
        return
    for lane in range(0, strip, SQUARE):
        for start in range(0, width, SQUARE):
            k = min(start, width - SQUARE)
            transpose_square(points.values, offsets, lane, k, panel, at + k * strip + lane)


@inlined
def _place_columns(points: Points, rows: Indices, first: int, places: Array, on: bool) -> int:
    """Give the next strip of the panel to each column that a strip of wide rows uses, or take
    them all back. Returns the number of strips that hold features."""
    if points.width <= NARROW:
        return points.width
    used = 0
    for position in range(first, min(first + lanes(points.values), len(rows))):
        row = peek(rows, position)
        for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
            column = np.uintp(peek(points.columns, entry))
            used += places[column] == 0
            places[column] = (places[column] or used) if on else 0
    return used


@inlined
def _pack_sparse(points: Points, rows: Indices, first: int, space: Workspace) -> None:
    panel, strip = space.panel, lanes(space.panel)
    for place in range(2 + _place_columns(points, rows, first, space.places, True)):
        store(panel, place * strip, broadcast(0, panel))
    for lane in range(min(strip, len(rows) - first)):
        row = peek(rows, first + lane)
        panel[lane] = peek(points.norms, row)
        for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
            place = peek(space.places, peek(points.columns, entry)) + 1
            panel[np.uintp(place * strip + lane)] = peek(points.values, entry)


@inlined
def _six_products(
    points: Points, rows: Indices, first: int, panel: Array, tile: Array, at: int, skip: int
) -> None:
    """Six rows' products over a stretch of features; those after the first stretch are added."""
    values, width, strip, last = points.values, points.width, lanes(panel), len(rows) - 1
    a, b = peek(rows, first) * width, peek(rows, min(first + 1, last)) * width
    c, d = peek(rows, min(first + 2, last)) * width, peek(rows, min(first + 3, last)) * width
    e, f = peek(rows, min(first + 4, last)) * width, peek(rows, min(first + 5, last)) * width
    sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = broadcast(0, panel)
    for k in range(skip, min(skip + STRETCH, width)):
        feature = load(panel, (k + 2) * strip)
        sum_a += feature * peek(values, a + k)
        sum_b += feature * peek(values, b + k)
        sum_c += feature * peek(values, c + k)
        sum_d += feature * peek(values, d + k)
        sum_e += feature * peek(values, e + k)
        sum_f += feature * peek(values, f + k)
    _deposit(tile, at, sum_a, skip)
    _deposit(tile, at + strip, sum_b, skip)
    _deposit(tile, at + 2 * strip, sum_c, skip)
    _deposit(tile, at + 3 * strip, sum_d, skip)
    _deposit(tile, at + 4 * strip, sum_e, skip)
    _deposit(tile, at + 5 * strip, sum_f, skip)


@inlined
def _deposit(tile: Array, at: int, sums: Strip, add: int) -> None:
    store(tile, at, sums + load(tile, at) if add else sums)


@inlined
def _one_row(kind: int, points: Points, row: int, panel: Array, at: int) -> Strip:
    """From one dense row to a panel: products, or sums of absolute or squared differences."""
    strip, start, result = lanes(panel), row * points.width, broadcast(0, panel)
    for k in range(points.width):
        feature, value = load(panel, at + (k + 2) * strip), peek(points.values, start + k)
        if kind < RBF:
            result += feature * value
        elif kind == LAPLACIAN:
            result += magnitude(feature - value)
        else:
            result += (feature - value) * (feature - value)
    return result


@inlined
def _sparse_products(kind: int, points: Points, row: int, space: Workspace) -> Strip:
    """From one row to a panel: products, or for the Laplacian sums of absolute differences."""
    panel, strip = space.panel, lanes(space.panel)
    result = load(panel, 0) + peek(points.norms, row) if kind == LAPLACIAN else broadcast(0, panel)
    for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
        value = peek(points.values, entry)
        feature = load(panel, (peek(space.places, peek(points.columns, entry)) + 1) * strip)
        if kind == LAPLACIAN:
            result += magnitude(feature - value) - magnitude(feature) - abs(value)
        else:
            result += feature * value
    return result


@inlined
def _decay(form: CompiledKernel, distances: Strip) -> Strip:
    return exp2(distances * (-form.gamma * _LOG2_E))


@inlined
def _product_kernel(form: CompiledKernel, products: Strip) -> Strip:
    inner = products * form.gamma + form.coef0
    if form.kind == SIGMOID:
        return 1 - 2 / (exp2(min(inner * (2 * _LOG2_E), 80)) + 1)
    power = broadcast(1, inner)
    for _ in range(form.degree):
        power *= inner
    return power


@inlined
def _fill_tile(
    form: CompiledKernel, points: Points, rows: Indices, first: int, space: Workspace
) -> int:
    """K(sources, the packed targets) for the next tile of `rows`. Returns how many it holds."""
    panel, tile, strip = space.panel, space.tile, lanes(space.tile)
    count = min(TILE, len(rows) - first)
    if len(points.starts):
        for j in range(count):
            store(
                tile, j * strip, _sparse_products(form.kind, points, peek(rows, first + j), space)
            )
    elif form.kind >= DIRECT_RBF:
        for j in range(count):
            store(tile, j * strip, _one_row(form.kind, points, peek(rows, first + j), panel, 0))
    else:
        for skip in range(0, points.width, STRETCH):
            for j in range(0, count, 6):
                _six_products(points, rows, first + j, panel, tile, j * strip, skip)

    if form.kind == RBF:
        rate = form.gamma * _LOG2_E
        of_targets = load(panel, 0) * -rate
        for j in range(count):
            of_both = of_targets - peek(points.norms, peek(rows, first + j)) * rate
            store(tile, j * strip, exp2(min(load(tile, j * strip) * (2 * rate) + of_both, 0)))
    elif form.kind >= DIRECT_RBF:
        for j in range(count):
            store(tile, j * strip, _decay(form, load(tile, j * strip)))
    else:
        for j in range(count):
            store(tile, j * strip, _product_kernel(form, load(tile, j * strip)))
    return count


@inlined
def _add_tile(tile: Array, count: int, terms: Terms, first: int, sums: Floats) -> None:
    strip = lanes(tile)
    if len(terms.starts) == 0:
        for start in range(0, count, _RUN):
            partial = broadcast(0, tile)
            for j in range(start, min(start + _RUN, count)):
                partial += load(tile, j * strip) * peek(terms.coefficients, first + j)
            add_to(sums, 0, partial)
        return
    for j in range(count):
        values = load(tile, j * strip)
        for term in range(peek(terms.starts, first + j), peek(terms.starts, first + j + 1)):
            add_to(sums, peek(terms.sums, term) * strip, values * peek(terms.coefficients, term))


@allocation_free
def sweep(
    form: CompiledKernel,
    sources: Points,
    source_rows: Indices,
    targets: Points,
    target_rows: Indices,
    terms: Terms,
    totals: Floats,
    values: Array,
    space: Workspace,
    sums: Floats,
    tickets: Indices,
) -> None:
    """Visit K(sources, targets). Threads that share `tickets` share the panels.

    Each sum of `terms` is added to `totals` (targets by sums). If `values` has rows, it takes
    the kernel values too (sources by targets, rounded up to whole strips).
    """
    strip, n_sums = lanes(space.tile), totals.shape[1]
    for _ in range(len(target_rows)):
        start = take_ticket(tickets) * strip
        if start >= len(target_rows):
            break
        if len(targets.starts):
            _pack_sparse(targets, target_rows, start, space)
        else:
            pack_dense(targets, target_rows, start, space.offsets, space.panel, 0)
        for at in range(n_sums * strip):
            sums[at] = 0
        for first in range(0, len(source_rows), TILE):
            count = _fill_tile(form, sources, source_rows, first, space)
            if n_sums:
                _add_tile(space.tile, count, terms, first, sums)
            if len(values):
                for j in range(count):
                    store(
                        values, (first + j) * values.shape[1] + start, load(space.tile, j * strip)
                    )
        for lane in range(min(strip, len(target_rows) - start)):
            for which in range(n_sums):
                totals[start + lane, which] += peek(sums, which * strip + lane)
        if len(targets.starts):
            _place_columns(targets, target_rows, start, space.places, False)


@allocation_free
def pack_all(points: Points, rows: Indices, offsets: Indices, panels: Array) -> None:
    for first in range(0, len(rows), lanes(panels)):
        pack_dense(points, rows, first, offsets, panels, first * (points.width + 2))


@inlined
def fill_row(
    form: CompiledKernel, points: Points, row: int, panels: Array, values: Array, slot: int
) -> None:
    """`values[slot]` = the kernel from one dense row to all of `pack_all`'s."""
    for first in range(0, values.shape[1], lanes(panels)):
        raw = _one_row(form.kind, points, row, panels, first * (points.width + 2))
        kernel = _product_kernel(form, raw) if form.kind < RBF else _decay(form, raw)
        store(values, slot * values.shape[1] + first, kernel)


@inlined
def fill_diagonal(
    form: CompiledKernel, points: Points, panels: Array, values: Array, slot: int
) -> None:
    """`values[slot]` = the kernel of each of `pack_all`'s rows with itself."""
    for first in range(0, values.shape[1], lanes(panels)):
        norms = load(panels, first * (points.width + 2))
        kernel = _product_kernel(form, norms) if form.kind < RBF else broadcast(1, norms)
        store(values, slot * values.shape[1] + first, kernel)


# Costs are counted in float32 multiplications of the dense tile; some 140 take a nanosecond.
_FUNCTION_COST = 14
_SPARSE_COST = 2
_COST_PER_THREAD = 8e6
_NOTHING = np.empty(0, np.intp)
NO_TERMS = Terms(np.empty(0), _NOTHING, _NOTHING)
_FIXED_PLACES = np.arange(1, NARROW + 1, dtype=np.int32)
_LARGEST_SCRATCH = 1 << 22  # Entries. Larger buffers are not kept after their use.
_scratch = threading.local()


class Selection(NamedTuple):
    points: Points
    rows: Indices

    @classmethod
    def all_of(cls, points: Points) -> "Selection":
        return cls(points, np.arange(len(points.norms)))


def scratch(name: str, size: int, dtype: Any) -> Array:
    """This thread's own buffer of that name. Fresh memory costs more than a small solve."""
    key = f"{name}{np.dtype(dtype).char}"
    buffer: Array | None = getattr(_scratch, key, None)
    if buffer is None or len(buffer) < size:
        buffer = aligned_empty((size,), dtype)
        if size <= _LARGEST_SCRATCH:
            setattr(_scratch, key, buffer)
    return buffer[:size]


def whole_strips(count: int, dtype: Any) -> int:
    return count + -count % strip_length(dtype)


def entry_cost(points: Points) -> float:
    """Of one kernel value between two of these points."""
    products = len(points.values) / max(len(points.norms), 1)
    products *= _SPARSE_COST if len(points.starts) else 1
    return (products + _FUNCTION_COST) * points.values.itemsize / 4


def single_sum(coefficients: Floats) -> Terms:
    return Terms(coefficients, _NOTHING, _NOTHING)


def several_sums(coefficients: Floats, sums: Indices) -> Terms:
    """From two arrays of sources by terms: each term's coefficient, and the sum that it is in."""
    present = coefficients != 0
    return Terms(coefficients[present], np.r_[0, np.cumsum(present.sum(1))], sums[present])


def kernel_sums(
    form: CompiledKernel,
    sources: Selection,
    targets: Selection,
    terms: Terms,
    threads: int,
    n_sums: int = 1,
) -> Floats:
    """Σ coefficient·K(source, target), as targets by sums."""
    totals = np.zeros((len(targets.rows), n_sums))
    nowhere = np.empty((0, 0), sources.points.values.dtype)
    _run(form, sources, targets, terms, totals, nowhere, threads)
    return totals


def kernel_values(
    form: CompiledKernel,
    sources: Selection,
    targets: Selection,
    threads: int,
    out: Array | None = None,
) -> Array:
    """K(sources, targets), with its rows padded to whole strips."""
    dtype = sources.points.values.dtype
    if out is None:
        out = aligned_empty((len(sources.rows), whole_strips(len(targets.rows), dtype)), dtype)
    _run(form, sources, targets, NO_TERMS, np.empty((0, 0)), out, threads)
    return out


def workspace(targets: Selection) -> Workspace:
    points, rows = targets
    dtype, features, places = points.values.dtype, points.width, _FIXED_PLACES
    strip = strip_length(dtype)
    if len(points.starts) and features > NARROW:  # A panel holds only the columns that it uses.
        longest = (points.starts[rows + 1] - points.starts[rows]).max(initial=0)
        features, places = min(features, strip * longest), np.zeros(features, np.int32)
    return Workspace(
        scratch("panel", (features + 2) * strip, dtype),
        scratch("tile", TILE * strip, dtype),
        np.empty(strip, np.intp),
        places,
    )


def _run(
    form: CompiledKernel,
    sources: Selection,
    targets: Selection,
    terms: Terms,
    totals: Floats,
    values: Array,
    threads: int,
) -> None:
    tickets = np.zeros(1, np.intp)

    def work(_: int) -> None:
        sums = scratch("sums", totals.shape[1] * strip_length(values.dtype), np.float64)
        sweep(form, *sources, *targets, terms, totals, values, workspace(targets), sums, tickets)

    cost = len(sources.rows) * len(targets.rows) * entry_cost(sources.points)
    threads = max(1, min(threads, int(cost / _COST_PER_THREAD)))
    parallel_map(work, range(threads), threads)
