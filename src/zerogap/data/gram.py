"""The Gram matrix XᵀDX in float64, whatever X's storage. Threads are left to `Dataset.reduce`.

The dense Gram matrix is a packed symmetric rank-k update (Goto and van de Geijn, 2008, "Anatomy of
high-performance matrix multiplication"). Rows of √D·Z are packed, a cache-sized panel at a time, as
(strip, row, lane). The panel is then multiplied by itself in tiles of four or six columns by one
strip, which stay in registers. A narrow table would be mostly padding, so its lanes run along the
rows instead.
"""

import math

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import UNWEIGHTED, Strided, compressed, frozen, shifted, spans, strided
from zerogap.data.validation import is_sparse
from zerogap.runtime.device import Device, on_host, open_device
from zerogap.runtime.jit import compiled, inlined
from zerogap.runtime.simd import (
    SHORT,
    Strip,
    add_to,
    aligned_empty,
    broadcast,
    lanes,
    load,
    load_doubles,
    load_short,
    peek,
    prefetch,
    store,
    strip_length,
    total,
)

_PANEL_ROWS = 120  # One strip of the panel then stays in a 32 KB first-level cache.
_LANES = strip_length(np.float64)
_NARROW = 15  # Columns of Z, in whole tiles of three.
_BAND_SQUARE, _MOST_BANDS = 1_050_000, 6  # The lower half of so many entries takes 4 MB.


def gram(
    X: Matrix,
    weights: Floats | None = None,
    shift: Floats | None = None,
    extra: Floats | None = None,
    device: str = "cpu",
) -> Floats:
    """ZᵀDZ for Z = [1, X - shift, extra] and D = diag(weights) ≥ 0. Zero weights cost nothing.

    `extra` holds further columns, such as targets. `shift` may go on to cover them too.
    """
    n_rows, n_features = X.shape
    extra = np.empty((n_rows, 0)) if extra is None else extra
    weights = UNWEIGHTED if weights is None else frozen(weights)
    width = 1 + n_features + extra.shape[1]
    padded = -(-width // _LANES) * _LANES
    centre = np.zeros(padded)
    if shift is not None:
        centre[1 : 1 + len(shift)] = shift
    if is_sparse(X):
        rows = shifted(X, centre[1 : 1 + n_features])
        flat = (extra - centre[1 + n_features : width]).ravel()
        out = np.zeros((width, width))
        _sparse_gram(*compressed(rows), frozen(flat), weights, out)
        return out
    if accelerator := open_device(device):
        with accelerator.in_use():
            return _gram_on(accelerator, X, extra, weights, centre[:width])
    if width <= _NARROW:
        out = np.empty((width, width))
        _narrow_gram(strided(X), strided(extra), n_rows, weights, centre, out)
        return out
    memory = aligned_empty((_PANEL_ROWS + padded, padded), np.float64)
    memory.fill(0)
    panel, out = memory[:_PANEL_ROWS].reshape(-1, _PANEL_ROWS, _LANES), memory[_PANEL_ROWS:]
    _dense_gram(strided(X), strided(extra), n_rows, weights, centre, panel, out)
    return out[:width, :width]  # type: ignore[no-any-return]


def _gram_on(device: Device, X: Array, extra: Floats, weights: Floats, centre: Floats) -> Floats:
    xp, width = device.xp, len(centre)
    origin, square = device.put(centre), xp.zeros((width, width), device=device.place)
    for span in spans(len(X), width, least=device.tile_entries() // width):
        rows = np.flatnonzero(weights[span]) if len(weights) else slice(None)
        features = xp.astype(device.put(X[span][rows]), xp.float64, copy=False)
        ones = xp.ones((features.shape[0], 1), device=device.place)
        Z = xp.concat([ones, features, device.put(extra[span][rows])], axis=1) - origin
        square += Z.T @ (Z * device.put(weights[span][rows, None]) if len(weights) else Z)
    return np.array(on_host(square))


@inlined
def _pack_columns(
    source: Strided, first: int, rows: Indices, roots: Floats, shift: Floats, panel: Floats
) -> None:
    """Entry by entry, for any layout. The source's columns become `first` and those after it."""
    origin, row_step, column_step, width = source
    for column in range(width):
        strip, lane = divmod(first + column, lanes(panel))
        target, centre = panel[strip, :, lane], shift[first + column]
        for at in range(len(rows)):
            value = peek(origin, rows[at] * row_step + column * column_step)
            target[at] = (value - centre) * roots[at]


@inlined
def _pack_strips(X: Strided, rows: Indices, roots: Floats, shift: Floats, panel: Floats) -> None:
    """For contiguous rows. Lanes beyond a row's ends get its neighbours' entries, to no effect."""
    origin, row_step, _, width = X
    size = lanes(panel)
    for at in range(len(rows)):
        for strip in range(width // size + 1):
            values = load_doubles(origin, rows[at] * row_step + strip * size - 1)
            centred = values - load(shift, strip * size)
            store(panel, (strip * _PANEL_ROWS + at) * size, centred * roots[at])


@inlined
def _place(panel: Floats, column: int) -> int:
    lane = column % lanes(panel)
    return (column - lane) * _PANEL_ROWS + lane  # type: ignore[no-any-return]


@inlined
def _multiply_six(panel: Floats, count: int, start: int, column: int, out: Floats) -> None:
    """The columns go in pairs, which never straddle two strips."""
    size, step, right = lanes(panel), out.shape[1], start * _PANEL_ROWS
    a, b, c = _place(panel, column), _place(panel, column + 2), _place(panel, column + 4)
    first = second = third = fourth = fifth = sixth = broadcast(0, panel)
    for row in range(count):
        at = row * size
        strip = load(panel, right + at)
        first += strip * peek(panel, a + at)
        second += strip * peek(panel, a + at + 1)
        third += strip * peek(panel, b + at)
        fourth += strip * peek(panel, b + at + 1)
        fifth += strip * peek(panel, c + at)
        sixth += strip * peek(panel, c + at + 1)
    add_to(out, column * step + start, first)
    add_to(out, (column + 1) * step + start, second)
    add_to(out, (column + 2) * step + start, third)
    add_to(out, (column + 3) * step + start, fourth)
    add_to(out, (column + 4) * step + start, fifth)
    add_to(out, (column + 5) * step + start, sixth)


@inlined
def _multiply(panel: Floats, count: int, width: int, out: Floats, X: Strided, ahead: int) -> None:
    """Meanwhile, the first strip's tiles fetch the panel that starts at row `ahead`."""
    origin, row_step, column_step, n_features = X
    size, step = lanes(panel), out.shape[1]
    run = column_step if row_step == 1 else _PANEL_ROWS
    for start in range(0, width, size):
        right = start * _PANEL_ROWS
        rest = start + (width - start) // 12 * 12 if start else 0
        for column in range(start, rest, 6):
            for line in range(6):
                prefetch(out, (column + line) * step + start)
            _multiply_six(panel, count, start, column, out)
        for column in range(rest, width, 4):
            left, coming = _place(panel, column), ahead * row_step
            if start == 0 and column < n_features:
                coming += column * run
            first = second = third = fourth = broadcast(0, panel)
            for row in range(count):
                prefetch(origin, coming + (row & 3) * run + row)
                at = row * size
                strip = load(panel, right + at)
                first += strip * peek(panel, left + at)
                second += strip * peek(panel, left + at + 1)
                third += strip * peek(panel, left + at + 2)
                fourth += strip * peek(panel, left + at + 3)
            add_to(out, column * step + start, first)
            add_to(out, (column + 1) * step + start, second)
            add_to(out, (column + 2) * step + start, third)
            add_to(out, (column + 3) * step + start, fourth)


@inlined
def _mirror(out: Floats, width: int) -> None:
    for start in range(0, width, 8):  # A cache line's worth of rows at a time.
        for column in range(min(start + 8, width)):
            for row in range(max(start, column + 1), min(start + 8, width)):
                out[column, row] = out[row, column]


@inlined
def _next_rows(
    row: int, n_rows: int, weights: Floats, rows: Indices, roots: Floats
) -> tuple[int, int]:
    """List a panel's rows, and their weights' roots. Returns the row after them, and the count."""
    if len(weights) == 0:
        count = min(_PANEL_ROWS, n_rows - row)
        for at in range(count):
            rows[at], roots[at] = row + at, 1.0
        return row + count, count
    count = 0
    while row < n_rows and count < _PANEL_ROWS:
        rows[count], roots[count] = row, weights[row]
        if weights[row] != 0:
            count += 1
        row += 1
    for at in range(count):
        roots[at] = math.sqrt(roots[at])
    return row, count


@inlined
def _pack_narrow(
    source: Strided, first: int, rows: Indices, shift: Floats, panel: Floats, is_run: bool
) -> None:
    """The source's columns become the panel's rows, from `first` on."""
    origin, row_step, column_step, width = source
    for column in range(width):
        target, centre = panel[first + column], shift[first + column]
        if is_run:
            top = rows[0] * row_step + column * column_step
            for at in range(len(rows)):
                target[at] = peek(origin, top + at * row_step) - centre
        else:
            for at in range(len(rows)):
                target[at] = peek(origin, rows[at] * row_step + column * column_step) - centre


@inlined
def _load_three(panel: Floats, at: int) -> tuple[Strip, Strip, Strip]:
    second, third = at + _PANEL_ROWS, at + 2 * _PANEL_ROWS
    return load_short(panel, at), load_short(panel, second), load_short(panel, third)


@inlined
def _add_three(sums: Floats, at: int, first: Strip, second: Strip, third: Strip) -> None:
    add_to(sums, at, first)
    add_to(sums, at + SHORT, second)
    add_to(sums, at + 2 * SHORT, third)


@compiled
def _narrow_gram(
    X: Strided, extra: Strided, n_rows: int, weights: Floats, shift: Floats, out: Floats
) -> None:
    """Tiles of three columns by three, each of which also fetches a share of the next panel."""
    origin, row_step, column_step, n_features = X
    width, line = len(out), 8
    rows, roots = np.empty(_PANEL_ROWS, np.intp), np.empty(_PANEL_ROWS)
    panel, sums = np.zeros((_NARROW, _PANEL_ROWS)), np.zeros((_NARROW, _NARROW, SHORT))
    zero, row = load_short(sums, 0), 0
    while row < n_rows:
        row, count = _next_rows(row, n_rows, weights, rows, roots)
        if count == 0:
            break
        is_run = rows[count - 1] - rows[0] < count
        _pack_narrow(X, 1, rows[:count], shift, panel, is_run)
        _pack_narrow(extra, 1 + n_features, rows[:count], shift, panel, is_run)
        for at in range(count):
            panel[0, at] = roots[at]
        for column in range(1, width if len(weights) else 0):
            for at in range(count):
                panel[column, at] *= roots[at]
        if count < _PANEL_ROWS:
            panel[:, count:] = 0.0
        run, fetched = column_step if row_step == 1 else _PANEL_ROWS, 0
        for left in range(0, width, 3):
            for right in range(0, left + 1, 3):
                coming = row * row_step + (fetched * run if fetched < n_features else 0)
                fetched += 2
                ax = ay = az = bx = by = bz = cx = cy = cz = zero
                for at in range(0, count, SHORT):
                    prefetch(origin, coming + (at // SHORT & 1) * run + at // line * line)
                    a, b, c = _load_three(panel, left * _PANEL_ROWS + at)
                    x, y, z = _load_three(panel, right * _PANEL_ROWS + at)
                    ax, ay, az = ax + a * x, ay + a * y, az + a * z
                    bx, by, bz = bx + b * x, by + b * y, bz + b * z
                    cx, cy, cz = cx + c * x, cy + c * y, cz + c * z
                _add_three(sums, (left * _NARROW + right) * SHORT, ax, ay, az)
                _add_three(sums, ((left + 1) * _NARROW + right) * SHORT, bx, by, bz)
                _add_three(sums, ((left + 2) * _NARROW + right) * SHORT, cx, cy, cz)
    for left in range(width):
        for right in range(left + 1):
            entry = total(load_short(sums, (left * _NARROW + right) * SHORT))
            out[left, right] = out[right, left] = entry


@compiled
def _dense_gram(
    X: Strided,
    extra: Strided,
    n_rows: int,
    weights: Floats,
    shift: Floats,
    panel: Floats,
    out: Floats,
) -> None:
    """Empty `weights` mean ones. `shift` and `out` are padded to whole strips."""
    _, row_step, column_step, n_features = X
    width = 1 + n_features + extra[3]
    rows, roots = np.empty(_PANEL_ROWS, np.intp), np.empty(_PANEL_ROWS)
    row = 0
    while row < n_rows:
        row, count = _next_rows(row, n_rows, weights, rows, roots)
        if count == 0:
            break
        slack = min(rows[0], n_rows - 1 - rows[count - 1]) * row_step
        if column_step == 1 and slack >= lanes(panel):
            _pack_strips(X, rows[:count], roots, shift, panel)
        else:
            _pack_columns(X, 1, rows[:count], roots, shift, panel)
        _pack_columns(extra, 1 + n_features, rows[:count], roots, shift, panel)
        for at in range(count):
            panel[0, at, 0] = roots[at]
        _multiply(panel, count, width, out, X, row)
    _mirror(out, width)


@compiled
def _sparse_gram(
    data: Array, columns: Array, starts: Array, extra: Floats, weights: Floats, out: Floats
) -> None:
    """For canonical CSR rows, already shifted. `extra` is flat, row after row.

    Each pass over the rows fills a band of the lower triangle that is small enough to stay cached.
    """
    n_rows, width, one, flat = len(starts) - 1, len(out), np.uintp(1), out.ravel()
    n_extra, n_bands = len(extra) // n_rows, min(1 + width**2 // _BAND_SQUARE, _MOST_BANDS)
    for band in range(n_bands):
        low = int(width * math.sqrt(band / n_bands))
        high = int(width * math.sqrt((band + 1) / n_bands))
        for row in range(n_rows):
            weight = weights[row] if len(weights) else 1.0
            if weight == 0:
                continue
            start = np.uintp(starts[row])
            for later in range(start, np.uintp(starts[row + 1])):
                if columns[later] >= high:
                    break
                if columns[later] >= low:
                    first, scaled = np.uintp((1 + columns[later]) * width + 1), weight * data[later]
                    for at in range(start, later + one):
                        flat[first + np.uintp(columns[at])] += scaled * data[at]
    sums = np.zeros(width)  # The column of ones, whose entries would each take a cache line.
    for row in range(n_rows):
        weight = weights[row] if len(weights) else 1.0
        if weight == 0:
            continue
        start, stop = np.uintp(starts[row]), np.uintp(starts[row + 1])
        sums[0] += weight
        for at in range(start, stop):
            sums[one + np.uintp(columns[at])] += weight * data[at]
        for which in range(n_extra):
            last, scaled = width - n_extra + which, weight * extra[row * n_extra + which]
            sums[last] += scaled
            for at in range(start, stop):
                flat[np.uintp(last * width + 1 + columns[at])] += scaled * data[at]
            for other in range(which + 1):
                out[last, width - n_extra + other] += scaled * extra[row * n_extra + other]
    for column in range(width):
        out[column, 0] = sums[column]
    _mirror(out, width)
