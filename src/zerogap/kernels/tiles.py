"""Kernel matrices and kernel sums, computed a tile at a time while it is in the nearest cache.

The scheme is that of a packed matrix product (Goto and van de Geijn, 2008, "Anatomy of
high-performance matrix multiplication"). A band's worth of *target* rows is transposed into a
panel, one feature per band. *Source* rows then stream past it: `microkernels` fills a tile with
their kernel values, and the tile is stored or summed. Nothing of the size of a kernel row is
written unless it is asked for.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels.microkernels import TILE, CompiledKernel, fill_tile
from zerogap.kernels.packing import NARROW, Points, gathered, sparse_cost
from zerogap.kernels.panels import (
    FEATURES,
    FIXED_PLACES,
    Workspace,
    pack_panel,
    pack_sparse,
    panels_size,
    place_few_sources,
    release_columns,
)
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import (
    Strip,
    add_to,
    aligned_empty,
    band_lanes,
    band_length,
    broadcast,
    fetch_and_increment,
    lanes,
    load,
    load_like,
    peek,
    scratch,
    store,
    whole_strips,
    zero_band,
)
from zerogap.runtime.simd import total as lane_total
from zerogap.runtime.threads import parallel_map

_RUN = 8  # Terms summed at the tile's own precision; more would add to its rounding error.
# Costs are counted in float32 multiplications of the dense tile; a nanosecond holds some 140 with
# AVX-512, and 45 with AVX2.
_OUTER_COST, _COST_PER_THREAD = 14, 8e6
_WORTH_GATHERING = 400  # Targets. Sparse sources that lie together stream a quarter faster.
_BANDS_PER_PAUSE = 8  # Between chances for Ctrl-C.
_NOTHING = np.empty(0, np.intp)


class Selection(NamedTuple):
    """Some rows of a set of points."""

    points: Points
    rows: Indices

    @classmethod
    def all_of(cls, points: Points) -> "Selection":
        return cls(points, np.arange(len(points.norms)))


class Terms(NamedTuple):
    """Coefficients of sums over sources. With several sums, source j has terms starts[j:j+2]."""

    coefficients: Floats
    starts: Indices
    sums: Indices


NO_TERMS = Terms(np.empty(0), _NOTHING, _NOTHING)


@inlined
def _add_weighted(
    tile: Array, count: int, coefficients: Floats, sums: Floats, lane: int, zero: Strip
) -> None:
    """Add the tile's sum over its sources, for as many targets as `zero` has lanes."""
    for start in range(0, count, _RUN):
        partial = zero
        for j in range(start, min(start + _RUN, count)):
            partial += load_like(tile, j * band_lanes(tile) + lane, zero) * peek(coefficients, j)
        add_to(sums, lane, partial)


@inlined
def _add_terms(
    tile: Array, count: int, terms: Terms, first: int, sums: Floats, lane: int, zero: Strip
) -> None:
    """The same for any terms. Each sum has a band of `sums`."""
    band = band_lanes(tile)
    if len(terms.starts) == 0:
        _add_weighted(tile, count, terms.coefficients[first:], sums, lane, zero)
        return
    for j in range(count):
        values = load_like(tile, j * band + lane, zero)
        for term in range(peek(terms.starts, first + j), peek(terms.starts, first + j + 1)):
            at = peek(terms.sums, term) * band + lane
            add_to(sums, at, values * peek(terms.coefficients, term))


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
    tile, n_sums = space.tile, totals.shape[1]
    strip, band = lanes(tile), band_lanes(tile)
    n_placed = place_few_sources(sources, source_rows, space)
    for _ in range(len(target_rows)):
        start = fetch_and_increment(next_panel) * band
        used = min(band, len(target_rows) - start)
        if used <= 0:
            break
        own = space
        if space.is_packed:
            own = Workspace(space.panel[start * (FEATURES + targets.width) :], *space[1:])
        elif n_placed:  # The targets' other columns land in `ZEROS`, which no source then reads.
            pack_sparse(targets, target_rows, start, space.places, n_placed, space.panel, 0)
        else:
            pack_panel(targets, target_rows, start, space, used)
        for at in range(n_sums * band):
            sums[at] = 0
        for first in range(0, len(source_rows), TILE):
            count = min(TILE, len(source_rows) - first)
            fill_tile(kernel, sources, source_rows, first, own, used)
            if n_sums and used == band:
                _add_terms(tile, count, terms, first, sums, 0, zero_band(tile))
            elif n_sums:
                for lane in range(0, used, strip):
                    _add_terms(tile, count, terms, first, sums, lane, broadcast(0, tile))
            if len(values):
                for j in range(count):
                    at = (first + j) * values.shape[1] + start
                    for lane in range(0, used, strip):
                        store(values, at + lane, load(tile, j * band + lane))
        for which in range(n_sums):
            for lane in range(used):
                totals[np.uintp(start + lane), which] += peek(sums, which * band + lane)
        if not n_placed:
            release_columns(targets, target_rows[start : start + used], space.places)
    if n_placed:
        release_columns(sources, source_rows, space.places)


@allocation_free
def _sweep_triangle(
    kernel: CompiledKernel,
    points: Points,
    rows: Indices,
    starts: Indices,
    coefficients: Array,
    totals: Floats,
    space: Workspace,
) -> None:
    """Visit K(rows, rows) down to its diagonal, in the bands of columns that begin at `starts`.

    `coefficients` and `totals` are sums by rows, padded with zeros to whole bands. What lies above
    a band's own square is added for its mirror image too.
    """
    tile, band, zero = space.tile, band_lanes(space.tile), zero_band(space.tile)
    for start in starts:
        pack_panel(points, rows, start, space, band)
        sources = rows[: start + band]
        for first in range(0, len(sources), TILE):
            count = min(TILE, len(sources) - first)
            fill_tile(kernel, points, sources, first, space, band)
            for which in range(len(totals)):
                weights, sums = coefficients[which], totals[which]
                _add_weighted(tile, count, weights[first:], sums[start:], 0, zero)
                of_targets = load_like(weights, start, zero)
                for j in range(min(count, start - first)):
                    mirrored = lane_total(load_like(tile, j * band, zero) * of_targets)
                    sums[np.uintp(first + j)] += mirrored
        release_columns(points, rows[start : start + band], space.places)


def entry_cost(points: Points) -> float:
    """Of one kernel value between two of these points."""
    products = len(points.values) / max(len(points.norms), 1)
    if len(points.starts):
        products = sparse_cost(products, points.width)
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
    meanwhile: Callable[[], object] | None = None,
) -> Floats:
    """Σ coefficient·K(source, target), as targets by sums. One thread first runs `meanwhile`."""
    totals = np.zeros((len(targets.rows), n_sums))
    nowhere = np.empty((0, 0), sources.points.values.dtype)
    _run(kernel, sources, targets, terms, totals, nowhere, threads, meanwhile)
    return totals


def symmetric_sums(
    kernel: CompiledKernel, own: Selection, coefficients: Floats, threads: int
) -> Floats:
    """K(own, own)·coefficients, for a matrix of coefficients, from half of the kernel values."""
    dtype, size = own.points.values.dtype, len(own.rows)
    starts = np.arange(0, size, band := band_length(dtype))
    padded = np.zeros((coefficients.shape[1], len(starts) * band), dtype)
    padded[:, :size] = coefficients.T

    def share(first: int) -> Floats:
        totals, space, mine = np.zeros(padded.shape), workspace(own), starts[first::threads].copy()
        for at in range(0, len(mine), _BANDS_PER_PAUSE):
            _sweep_triangle(kernel, *own, mine[at : at + _BANDS_PER_PAUSE], padded, totals, space)
        return totals[:, :size].T

    threads = threads_for(size * size / 2 * entry_cost(own.points), threads)
    return np.sum(parallel_map(share, range(threads), threads), axis=0)  # type: ignore[no-any-return]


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
    dtype, features, places = points.values.dtype, points.width, FIXED_PLACES
    band = band_length(dtype)
    if len(points.starts) and features > NARROW:  # A panel holds only the columns that it uses.
        longest = (points.starts[rows + 1] - points.starts[rows]).max(initial=0)
        features, places = min(features, band * longest), np.zeros(features, np.int32)
    return Workspace(
        scratch("panel", panels_size(band, features, dtype), dtype),
        scratch("tile", TILE * band, dtype),
        np.empty(TILE, dtype),
        np.empty(band, np.intp),
        places,
        is_packed=False,
    )


def threads_for(cost: float, most: int) -> int:
    return max(1, min(most, int(cost / _COST_PER_THREAD)))


def _run(
    kernel: CompiledKernel,
    sources: Selection,
    targets: Selection,
    terms: Terms,
    totals: Floats,
    values: Array,
    threads: int,
    meanwhile: Callable[[], object] | None = None,
) -> None:
    next_panel = np.zeros(1, np.intp)
    is_scattered = len(sources.rows) < len(sources.points.norms)
    if len(sources.points.starts) and is_scattered and len(targets.rows) > _WORTH_GATHERING:
        sources = Selection.all_of(gathered(*sources))

    def work(thread: int) -> None:
        if meanwhile and thread == 0:
            meanwhile()
        sums = scratch("sums", totals.shape[1] * band_length(values.dtype), np.float64)
        space = workspace(targets)
        sweep(kernel, *sources, *targets, terms, totals, values, space, sums, next_panel)

    cost = len(sources.rows) * len(targets.rows) * entry_cost(sources.points)
    threads = threads_for(cost, threads)
    parallel_map(work, range(threads), threads)
