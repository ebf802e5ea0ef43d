"""Kernel matrices and kernel sums, computed a tile at a time while it is in the nearest cache.

The scheme is that of a packed matrix product (Goto and van de Geijn, 2008, "Anatomy of
high-performance matrix multiplication"). A strip's worth of *target* rows is transposed into a
panel, one feature per strip. *Source* rows then stream past it: their products with the panel stay
in registers, the outer function is applied to them, and the tile is stored or summed. Nothing of
the size of a kernel row is written unless it is asked for.
"""

import math
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels import specs
from zerogap.kernels.packing import Points
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import (
    SQUARE,
    Strip,
    add_to,
    aligned_empty,
    broadcast,
    exp2,
    fetch_and_increment,
    lanes,
    load,
    magnitude,
    peek,
    square_root,
    store,
    strip_length,
    transpose_square,
    where_greater,
)
from zerogap.runtime.threads import parallel_map

TILE = 48  # Sources per tile: a multiple of the six in registers.
NARROW = 512  # Sparse rows of up to this many columns give each a fixed strip in the panel.
STRETCH = 128  # Features summed at a time. Longer sums err more, and spill from the nearest cache.
_RUN = 8  # Terms summed at the tile's own precision; more would add to its rounding error.
_LOG2_E = math.log2(math.e)
_LARGEST_EXPONENT = 80  # For `exp2`. Well before it, tanh has rounded to 1.
_DOT, _SQUARED_DISTANCE = specs.DOT.code, specs.SQUARED_DISTANCE.code
_L1_DISTANCE, _CHI2_DISTANCE = specs.L1_DISTANCE.code, specs.CHI2_DISTANCE.code
# Costs are counted in float32 multiplications of the dense tile; some 140 take a nanosecond.
_OUTER_COST, _SPARSE_COST, _COST_PER_THREAD = 14, 2, 8e6
_LARGEST_SCRATCH = 1 << 22  # Entries. Larger buffers are not kept after their use.
_NOTHING = np.empty(0, np.intp)
_FIXED_PLACES = np.arange(1, NARROW + 1, dtype=np.int32)

_scratch = threading.local()


class CompiledKernel(NamedTuple):
    """A kernel function, as compiled code knows it."""

    code: int
    base: int
    # Whether a tile is a matrix product. For the RBF kernel that expands ‖x - z‖²; subtracting
    # first is slower, but safe at any range.
    by_products: bool
    scale: float
    offset: float
    degree: int


class Selection(NamedTuple):
    """Some rows of a set of points."""

    points: Points
    rows: Indices

    @classmethod
    def all_of(cls, points: Points) -> "Selection":
        return cls(points, np.arange(len(points.norms)))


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


NO_TERMS = Terms(np.empty(0), _NOTHING, _NOTHING)


@inlined
def _ratio(above: Strip, below: Strip) -> Strip:
    """Zero for 0/0."""
    quotient: Strip = where_greater(below, 0, above / below, 0)
    return quotient


@inlined
def outer(kernel: CompiledKernel, t: Strip, xx: Strip, zz: Strip) -> Strip:
    """Each `KernelSpec.outer`, of the base t. For a base x·z, `xx` and `zz` are ‖x‖² and ‖z‖²."""
    if kernel.code == specs.RBF or kernel.code == specs.LAPLACIAN or kernel.code == specs.CHI2:
        return exp2(t * (kernel.scale * _LOG2_E))
    if kernel.code == specs.LINEAR:
        return t
    u = t * kernel.scale + kernel.offset
    if kernel.code == specs.SIGMOID:
        return 1 - 2 / (exp2(min(u * (2 * _LOG2_E), _LARGEST_EXPONENT)) + 1)
    if kernel.code == specs.POLYNOMIAL:
        power = broadcast(1, u)
        for _ in range(kernel.degree):
            power *= u
        return power
    if kernel.code == specs.TANIMOTO:
        return _ratio(t, xx + zz - t)
    if kernel.code == specs.COSINE:
        return _ratio(t, square_root(xx) * square_root(zz))
    raise NotImplementedError("This kernel has no branch in tiles.outer.")


@inlined
def add_term(base: int, total: Strip, x: Strip, z: Strip) -> Strip:
    """`total` plus each `Base.term`. The sum is taken here so that it fuses with a product."""
    if base == _DOT:
        return total + x * z
    if base == _SQUARED_DISTANCE:
        return total + (x - z) * (x - z)
    if base == _L1_DISTANCE:
        return total + magnitude(x - z)
    if base == _CHI2_DISTANCE:
        return total + (x - z) * _ratio(x - z, x + z)
    raise NotImplementedError("This kernel's base has no branch in tiles.add_term.")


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
            if not on:
                places[column] = 0
            elif places[column] == 0:
                used += 1
                places[column] = used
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
    _store_or_add(tile, at, sum_a, skip)
    _store_or_add(tile, at + strip, sum_b, skip)
    _store_or_add(tile, at + 2 * strip, sum_c, skip)
    _store_or_add(tile, at + 3 * strip, sum_d, skip)
    _store_or_add(tile, at + 4 * strip, sum_e, skip)
    _store_or_add(tile, at + 5 * strip, sum_f, skip)


@inlined
def _store_or_add(tile: Array, at: int, sums: Strip, add: int) -> None:
    store(tile, at, sums + load(tile, at) if add else sums)


@inlined
def _dense_base(base: int, points: Points, row: int, panel: Array, at: int) -> Strip:
    """From one dense row to the panel that starts at `at`."""
    strip, start, total = lanes(panel), row * points.width, broadcast(0, panel)
    for k in range(points.width):
        feature = load(panel, at + (k + 2) * strip)
        total = add_term(base, total, feature, broadcast(peek(points.values, start + k), panel))
    return total


@inlined
def _sparse_feature(points: Points, entry: int, space: Workspace) -> Strip:
    """The targets' values in the column of a source's entry."""
    place = peek(space.places, peek(points.columns, entry)) + 1
    return load(space.panel, place * lanes(space.panel))


@inlined
def _sparse_products(points: Points, row: int, space: Workspace) -> Strip:
    total = broadcast(0, space.panel)
    for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
        total += _sparse_feature(points, entry, space) * peek(points.values, entry)
    return total


@inlined
def _sparse_distances(base: int, points: Points, row: int, space: Workspace) -> Strip:
    """Both rows' distances from the origin, corrected in the columns that the source fills."""
    zero = broadcast(0, space.panel)
    total = load(space.panel, 0) + peek(points.norms, row)
    for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
        x, z = _sparse_feature(points, entry, space), broadcast(peek(points.values, entry), zero)
        total += (
            add_term(base, zero, x, z)
            - add_term(base, zero, x, zero)
            - add_term(base, zero, z, zero)
        )
    return total


@inlined
def _fill_tile(
    kernel: CompiledKernel, points: Points, rows: Indices, first: int, space: Workspace
) -> int:
    """K(sources, the packed targets) for the next tile of `rows`. Returns how many it holds."""
    panel, tile, strip = space.panel, space.tile, lanes(space.tile)
    count, is_sparse = min(TILE, len(rows) - first), len(points.starts) > 0
    if is_sparse and kernel.by_products:
        for j in range(count):
            store(tile, j * strip, _sparse_products(points, peek(rows, first + j), space))
    elif is_sparse:
        for j in range(count):
            row = peek(rows, first + j)
            store(tile, j * strip, _sparse_distances(kernel.base, points, row, space))
    elif kernel.by_products:
        for skip in range(0, points.width, STRETCH):
            for j in range(0, count, 6):
                _six_products(points, rows, first + j, panel, tile, j * strip, skip)
    else:
        for j in range(count):
            store(
                tile, j * strip, _dense_base(kernel.base, points, peek(rows, first + j), panel, 0)
            )

    if kernel.code == specs.RBF and kernel.by_products:  # The expansion joins the exponent.
        rate = -kernel.scale * _LOG2_E
        of_targets = load(panel, 0) * -rate
        for j in range(count):
            of_both = of_targets - peek(points.norms, peek(rows, first + j)) * rate
            store(tile, j * strip, exp2(min(load(tile, j * strip) * (2 * rate) + of_both, 0)))
    else:
        for j in range(count):
            zz = broadcast(peek(points.norms, peek(rows, first + j)), panel)
            store(tile, j * strip, outer(kernel, load(tile, j * strip), load(panel, 0), zz))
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
    kernel: CompiledKernel,
    sources: Points,
    source_rows: Indices,
    targets: Points,
    target_rows: Indices,
    terms: Terms,
    totals: Floats,
    values: Array,
    space: Workspace,
    sums: Floats,
    next_panel: Indices,
) -> None:
    """Visit K(sources, targets). Threads that share `next_panel` share the panels.

    Each sum of `terms` is added to `totals` (targets by sums). If `values` has rows, it takes
    the kernel values too (sources by targets, rounded up to whole strips).
    """
    strip, n_sums = lanes(space.tile), totals.shape[1]
    for _ in range(len(target_rows)):
        start = fetch_and_increment(next_panel) * strip
        if start >= len(target_rows):
            break
        if len(targets.starts):
            _pack_sparse(targets, target_rows, start, space)
        else:
            pack_dense(targets, target_rows, start, space.offsets, space.panel, 0)
        for at in range(n_sums * strip):
            sums[at] = 0
        for first in range(0, len(source_rows), TILE):
            count = _fill_tile(kernel, sources, source_rows, first, space)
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
    """One panel after another, for all of these dense rows."""
    for first in range(0, len(rows), lanes(panels)):
        pack_dense(points, rows, first, offsets, panels, first * (points.width + 2))


@inlined
def fill_row(
    kernel: CompiledKernel, points: Points, row: int, panels: Array, values: Array, slot: int
) -> None:
    """`values[slot]` = the kernel from one dense row to all of `pack_all`'s."""
    for first in range(0, values.shape[1], lanes(panels)):
        at = first * (points.width + 2)
        t, zz = _dense_base(kernel.base, points, row, panels, at), peek(points.norms, row)
        strip = outer(kernel, t, load(panels, at), broadcast(zz, t))
        store(values, slot * values.shape[1] + first, strip)


@inlined
def fill_diagonal(
    kernel: CompiledKernel, points: Points, panels: Array, values: Array, slot: int
) -> None:
    """`values[slot]` = the kernel of each of `pack_all`'s rows with itself."""
    for first in range(0, values.shape[1], lanes(panels)):
        norms = load(panels, first * (points.width + 2))
        t = norms if kernel.base == _DOT else broadcast(0, norms)
        strip = outer(kernel, t, norms, norms)
        store(values, slot * values.shape[1] + first, strip)


def scratch(name: str, size: int, dtype: DTypeLike) -> Array:
    """This thread's own buffer of that name. Fresh memory costs more than a small solve."""
    key = f"{name}{np.dtype(dtype).char}"
    buffer: Array | None = getattr(_scratch, key, None)
    if buffer is None or len(buffer) < size:
        buffer = aligned_empty((size,), dtype)
        if size <= _LARGEST_SCRATCH:
            setattr(_scratch, key, buffer)
    return buffer[:size]


def whole_strips(count: int, dtype: DTypeLike) -> int:
    return count + -count % strip_length(dtype)


def entry_cost(points: Points) -> float:
    """Of one kernel value between two of these points."""
    products = len(points.values) / max(len(points.norms), 1)
    if len(points.starts):
        products *= _SPARSE_COST
    return (products + _OUTER_COST) * points.values.itemsize / 4


def single_sum(coefficients: Floats) -> Terms:
    return Terms(coefficients, _NOTHING, _NOTHING)


def several_sums(coefficients: Floats, sums: Indices) -> Terms:
    """From two arrays of sources by terms: each term's coefficient, and the sum that it is in."""
    present = coefficients != 0
    return Terms(coefficients[present], np.r_[0, np.cumsum(present.sum(1))], sums[present])


def kernel_sums(
    kernel: CompiledKernel,
    sources: Selection,
    targets: Selection,
    terms: Terms,
    threads: int,
    n_sums: int = 1,
) -> Floats:
    """Σ coefficient·K(source, target), as targets by sums."""
    totals = np.zeros((len(targets.rows), n_sums))
    nowhere = np.empty((0, 0), sources.points.values.dtype)
    _run(kernel, sources, targets, terms, totals, nowhere, threads)
    return totals


def kernel_values(
    kernel: CompiledKernel,
    sources: Selection,
    targets: Selection,
    threads: int,
    out: Array | None = None,
) -> Array:
    """K(sources, targets), with its rows padded to whole strips."""
    dtype = sources.points.values.dtype
    if out is None:
        out = aligned_empty((len(sources.rows), whole_strips(len(targets.rows), dtype)), dtype)
    _run(kernel, sources, targets, NO_TERMS, np.empty((0, 0)), out, threads)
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
    kernel: CompiledKernel,
    sources: Selection,
    targets: Selection,
    terms: Terms,
    totals: Floats,
    values: Array,
    threads: int,
) -> None:
    next_panel = np.zeros(1, np.intp)

    def work(_: int) -> None:
        sums = scratch("sums", totals.shape[1] * strip_length(values.dtype), np.float64)
        sweep(
            kernel, *sources, *targets, terms, totals, values, workspace(targets), sums, next_panel
        )

    cost = len(sources.rows) * len(targets.rows) * entry_cost(sources.points)
    threads = max(1, min(threads, int(cost / _COST_PER_THREAD)))
    parallel_map(work, range(threads), threads)
