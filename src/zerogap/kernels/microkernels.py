"""The innermost loops: the kernel values of some source rows against one panel of targets.

The products stay in registers. Dense sources go six at a time against one strip of the panel. A
sparse source goes alone against the whole band, so that each of its entries costs little more than
a dense one.
"""

import math
from typing import NamedTuple

from zerogap.arrays import Array, Indices
from zerogap.kernels import specs
from zerogap.kernels.lattice import HEAD_BYTES
from zerogap.kernels.packing import Points, subtracted
from zerogap.kernels.panels import (
    FEATURES,
    FIXED_PLACES,
    NORMS,
    OFFSETS,
    ZEROS,
    Workspace,
    place_of,
)
from zerogap.runtime.jit import inlined
from zerogap.runtime.simd import (
    MULTIPLIES_BYTES,
    Strip,
    add_byte_products,
    add_integers,
    add_pair_products,
    band_lanes,
    broadcast,
    exp2,
    from_integers,
    fused,
    lanes,
    load,
    load_like,
    magnitude,
    peek,
    square_root,
    store,
    where_greater,
    zero_band,
)

TILE = 48  # Sources per tile: a multiple of the six in registers.
STRETCH = 128  # Features summed at a time. Longer sums err more, and spill from the nearest cache.
_LOG2_E = math.log2(math.e)
_LARGEST_EXPONENT = 80  # For `exp2`. Well before it, tanh has rounded to 1.
_NEARLY_ZERO = 1e-20  # As a bound it takes one instruction, where LLVM gives zero two.
_SHORT_ROW = 100  # γ‖x‖₁, which is the units of rounding that cancellation can cost.
_DOT, _SQUARED_DISTANCE = specs.DOT.code, specs.SQUARED_DISTANCE.code
_L1_DISTANCE, _CHI2_DISTANCE = specs.L1_DISTANCE.code, specs.CHI2_DISTANCE.code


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
    raise NotImplementedError("This kernel has no branch in microkernels.outer.")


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
    raise NotImplementedError("This kernel's base has no branch in microkernels.add_term.")


@inlined
def _expansion(kernel: CompiledKernel) -> tuple[float, float]:
    """What multiplies x·z, and ‖x‖² + ‖z‖², in a tile of products. The RBF's holds exponents."""
    rate = kernel.scale * _LOG2_E
    return (-2 * rate, rate) if kernel.code == specs.RBF else (1.0, 0.0)


@inlined
def _has_offsets(kernel: CompiledKernel, points: Points) -> bool:
    return kernel.base == _DOT and len(points.offsets) > 0


@inlined
def _source_offsets(
    kernel: CompiledKernel, points: Points, rows: Indices, first: int, count: int, out: Array
) -> None:
    """What each source adds to its entries in a tile of products."""
    rate = _expansion(kernel)[1]
    for j in range(count):
        row = peek(rows, first + j)
        if _has_offsets(kernel, points):
            out[j] = peek(points.offsets, row)
        else:
            out[j] = peek(points.norms, row) * out.dtype.type(rate) if rate else out.dtype.type(0)
    for j in range(count, count + -count % 6):
        out[j] = 0


@inlined
def _add_product(sums: Strip, feature: Strip, values: Array, at: int, bits: int) -> Strip:
    entry = broadcast(peek(values, at), feature)
    if MULTIPLIES_BYTES and bits == 8:
        return add_byte_products(sums, feature, entry)
    return add_pair_products(sums, feature, entry) if bits else sums + feature * entry


@inlined
def _integer_start(points: Points, row: int, panel: Array, at: int, zero: Strip) -> Strip:
    """What the heads of a source and some targets on a lattice add to their products."""
    of_targets = FEATURES + HEAD_BYTES // 2 // panel.itemsize
    heads = load_like(panel, at + of_targets * band_lanes(panel), zero)
    return add_integers(heads, broadcast(peek(points.values, row * points.width), zero))


@inlined
def _six_products(
    kernel: CompiledKernel,
    points: Points,
    rows: Indices,
    first: int,
    space: Workspace,
    at: int,
    used: int,
    skip: int,
    bits: int,
) -> None:
    """Six rows' products over a stretch of features; those after the first stretch are added."""
    values, width, last = points.values, points.width, len(rows) - 1
    panel, tile, band = space.panel, space.tile, band_lanes(values)
    a, b = peek(rows, first), peek(rows, min(first + 1, last))
    c, d = peek(rows, min(first + 2, last)), peek(rows, min(first + 3, last))
    e, f = peek(rows, min(first + 4, last)), peek(rows, min(first + 5, last))
    start, stop = skip, min(skip + STRETCH, width)
    if bits:  # Sums of integers are exact at any length.
        start, stop = HEAD_BYTES // panel.itemsize, width
    factor, rate = _expansion(kernel)
    factor *= points.step**2 if bits else 1.0
    for lane in range(0, used, lanes(panel)):
        sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = zero = broadcast(0, panel)
        if bits:
            sum_a = _integer_start(points, a, panel, lane, zero)
            sum_b = _integer_start(points, b, panel, lane, zero)
            sum_c = _integer_start(points, c, panel, lane, zero)
            sum_d = _integer_start(points, d, panel, lane, zero)
            sum_e = _integer_start(points, e, panel, lane, zero)
            sum_f = _integer_start(points, f, panel, lane, zero)
        for k in range(start, stop):
            feature = load(panel, (FEATURES + k) * band + lane)
            sum_a = _add_product(sum_a, feature, values, a * width + k, bits)
            sum_b = _add_product(sum_b, feature, values, b * width + k, bits)
            sum_c = _add_product(sum_c, feature, values, c * width + k, bits)
            sum_d = _add_product(sum_d, feature, values, d * width + k, bits)
            sum_e = _add_product(sum_e, feature, values, e * width + k, bits)
            sum_f = _add_product(sum_f, feature, values, f * width + k, bits)
        if bits:
            sum_a, sum_b, sum_c = from_integers(sum_a), from_integers(sum_b), from_integers(sum_c)
            sum_d, sum_e, sum_f = from_integers(sum_d), from_integers(sum_e), from_integers(sum_f)
        xx = load(panel, NORMS * band + lane) * rate if rate else broadcast(0, panel)
        zz = space.source_offsets
        _deposit(tile, at, lane, sum_a, factor, xx, zz, skip)
        _deposit(tile, at + 1, lane, sum_b, factor, xx, zz, skip)
        _deposit(tile, at + 2, lane, sum_c, factor, xx, zz, skip)
        _deposit(tile, at + 3, lane, sum_d, factor, xx, zz, skip)
        _deposit(tile, at + 4, lane, sum_e, factor, xx, zz, skip)
        _deposit(tile, at + 5, lane, sum_f, factor, xx, zz, skip)


@inlined
def _deposit(
    tile: Array, j: int, lane: int, sums: Strip, factor: float, xx: Strip, zz: Array, add: int
) -> None:
    at = j * band_lanes(tile) + lane
    store(tile, at, sums * factor + (load(tile, at) if add else xx + peek(zz, j)))


@inlined
def _dense_base(base: int, points: Points, row: int, panel: Array, at: int, zero: Strip) -> Strip:
    """From one dense row to as many targets as `zero` has lanes, from `panel[at]` on."""
    band, start, total = band_lanes(panel), row * points.width, zero
    for k in range(points.width):
        feature = load_like(panel, at + (FEATURES + k) * band, zero)
        total = add_term(base, total, feature, broadcast(peek(points.values, start + k), zero))
    return total


@inlined
def _lattice_products(points: Points, row: int, panel: Array, at: int) -> Strip:
    """From one row on a lattice to the band of targets at `panel[at]`."""
    sums = _integer_start(points, row, panel, at, zero_band(panel))
    for k in range(HEAD_BYTES // panel.itemsize, points.width):
        feature = load_like(panel, at + (FEATURES + k) * band_lanes(panel), sums)
        sums = _add_product(sums, feature, points.values, row * points.width + k, points.bits)
    return from_integers(sums) * points.step**2


@inlined
def _sparse_products(
    points: Points, row: int, places: Array, panel: Array, at: int, zero: Strip
) -> Strip:
    """From one sparse row to as many targets as `zero` has lanes, from `panel[at]` on."""
    total = zero
    for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
        feature = load_like(panel, at + place_of(points, entry, places, panel), total)
        total += feature * peek(points.values, entry)
    return total


@inlined
def _fill_sparse_products(
    kernel: CompiledKernel, points: Points, rows: Indices, count: int, space: Workspace, zero: Strip
) -> None:
    (factor, rate), band, xx = _expansion(kernel), band_lanes(space.tile), zero
    if _has_offsets(kernel, points):
        xx = load_like(space.panel, OFFSETS * band, zero)
    elif rate:
        xx = load_like(space.panel, NORMS * band, zero) * rate
    for j in range(count):
        products = _sparse_products(points, peek(rows, j), space.places, space.panel, 0, zero)
        store(space.tile, j * band, products * factor + (xx + peek(space.source_offsets, j)))


@inlined
def _sparse_distances(
    kernel: CompiledKernel, points: Points, row: int, places: Array, panel: Array, at: int
) -> Strip:
    """The terms of the columns that the source fills, plus what is left of the targets' norms
    without those columns. For a long source that is summed exactly, since one unscaled column may
    be nearly all of a norm."""
    base, band, total = kernel.base, band_lanes(panel), broadcast(0, panel)
    rest, lost = load(panel, at + NORMS * band), load(panel, at + OFFSETS * band)
    own_rest, own_lost = peek(points.norms, row), peek(points.offsets, row)
    is_squared = base == _SQUARED_DISTANCE
    is_short = not is_squared and -kernel.scale * own_rest < _SHORT_ROW
    for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
        x = load(panel, at + place_of(points, entry, places, panel))
        z = peek(points.values, entry)
        if is_short:
            total += add_term(base, broadcast(-abs(z), x), x, broadcast(z, x)) - magnitude(x)
            continue
        total = add_term(base, total, x, broadcast(z, x))
        # `fused` rounds the square as the norm did, where x * x would merge with the subtraction.
        rest, lost = subtracted(rest, lost, fused(x, x, 0) if is_squared else magnitude(x))
        own_rest, own_lost = subtracted(own_rest, own_lost, z * z if is_squared else abs(z))
    # The source's own rest holds its columns outside the layout.
    return max(total + ((rest + lost) + (own_rest + own_lost)), 0)


@inlined
def _fill_bases(
    kernel: CompiledKernel, points: Points, rows: Indices, first: int, space: Workspace, used: int
) -> None:
    """The next tile's bases or, if the kernel goes by them, its products."""
    panel, tile, band = space.panel, space.tile, band_lanes(space.tile)
    count, is_sparse = min(TILE, len(rows) - first), len(points.starts) > 0
    if kernel.by_products:
        _source_offsets(kernel, points, rows, first, count, space.source_offsets)
    if is_sparse and kernel.by_products and used <= lanes(tile):
        _fill_sparse_products(kernel, points, rows[first:], count, space, broadcast(0, tile))
    elif is_sparse and kernel.by_products:
        _fill_sparse_products(kernel, points, rows[first:], count, space, zero_band(tile))
    elif MULTIPLIES_BYTES and points.bits == 8:
        for j in range(0, count, 6):
            _six_products(kernel, points, rows, first + j, space, j, used, 0, 8)
    elif points.bits:
        for j in range(0, count, 6):
            _six_products(kernel, points, rows, first + j, space, j, used, 0, 16)
    elif kernel.by_products:
        for skip in range(0, points.width, STRETCH):
            for j in range(0, count, 6):
                _six_products(kernel, points, rows, first + j, space, j, used, skip, 0)
    else:
        for j in range(count):
            row = peek(rows, first + j)
            for lane in range(0, used, lanes(tile)):
                if is_sparse:
                    t = _sparse_distances(kernel, points, row, space.places, panel, lane)
                else:
                    t = _dense_base(kernel.base, points, row, panel, lane, broadcast(0, tile))
                store(tile, j * band + lane, t)


@inlined
def _apply_outer(
    kernel: CompiledKernel, points: Points, rows: Indices, first: int, space: Workspace, used: int
) -> None:
    """Turn what `_fill_bases` left in the tile into kernel values."""
    tile, band, count = space.tile, band_lanes(space.tile), min(TILE, len(rows) - first)
    for lane in range(0, used, lanes(tile)):
        if kernel.code == specs.RBF and kernel.by_products:
            for at in range(lane, count * band, band):
                store(tile, at, exp2(min(load(tile, at), _NEARLY_ZERO)))
        else:
            xx = load(space.panel, NORMS * band + lane)
            for j in range(count):
                at, zz = j * band + lane, broadcast(peek(points.norms, peek(rows, first + j)), xx)
                store(tile, at, outer(kernel, load(tile, at), xx, zz))


@inlined
def fill_tile(
    kernel: CompiledKernel, points: Points, rows: Indices, first: int, space: Workspace, used: int
) -> None:
    """The kernel from the `TILE` rows that begin at `first` to `used` lanes of the panel."""
    _fill_bases(kernel, points, rows, first, space, used)
    _apply_outer(kernel, points, rows, first, space, used)


@inlined
def fill_row(
    kernel: CompiledKernel, points: Points, row: int, panels: Array, values: Array, slot: int
) -> None:
    """`values[slot]` = the kernel from one row to all of `pack_all`'s."""
    band, padded, is_sparse = band_lanes(panels), values.shape[1], len(points.starts) > 0
    zz, zero = broadcast(peek(points.norms, row), panels), zero_band(panels)
    for first in range(0, padded, band):
        at = first * (FEATURES + points.width)
        spare = at + ZEROS * band  # No column of narrow rows is placed there.
        if points.bits:
            store(panels, spare, _lattice_products(points, row, panels, at))
        elif not is_sparse:
            store(panels, spare, _dense_base(kernel.base, points, row, panels, at, zero))
        elif kernel.by_products:
            store(panels, spare, _sparse_products(points, row, FIXED_PLACES, panels, at, zero))
        for lane in range(0, min(band, padded - first), lanes(panels)):
            t, xx = load(panels, spare + lane), load(panels, at + NORMS * band + lane)
            if is_sparse and not kernel.by_products:
                t = _sparse_distances(kernel, points, row, FIXED_PLACES, panels, at + lane)
            elif _has_offsets(kernel, points):
                t += load(panels, at + OFFSETS * band + lane) + peek(points.offsets, row)
            elif (is_sparse or points.bits > 0) and kernel.base == _SQUARED_DISTANCE:
                t = max(t * -2 + (xx + zz), 0)
            store(values, slot * padded + first + lane, outer(kernel, t, xx, zz))


@inlined
def fill_diagonal(
    kernel: CompiledKernel, points: Points, panels: Array, values: Array, slot: int
) -> None:
    """`values[slot]` = the kernel of each of `pack_all`'s rows with itself."""
    for first in range(0, values.shape[1], lanes(panels)):
        lane = first % band_lanes(panels)
        norms = load(panels, (first - lane) * (FEATURES + points.width) + lane)
        t = norms if kernel.base == _DOT else broadcast(0, norms)
        store(values, slot * values.shape[1] + first, outer(kernel, t, norms, norms))
