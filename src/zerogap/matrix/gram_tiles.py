"""The compiled loops behind `products.gram`: the lower triangle of ZᵀDZ, Z = [1, X - shift, extra].

Dense rows of √D·Z are packed, a cache-sized panel at a time, as (strip, row, lane). The panel is
then multiplied by itself in tiles of four columns by one strip, which stay in registers.
"""

import math

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.matrix.strided import Strided
from zerogap.runtime.compiling import compiled, inlined
from zerogap.runtime.simd import add_to, lanes, load, load_doubles, peek, prefetch, spread, store

PANEL_ROWS = 120  # One strip of the panel then stays in a 32 KB first-level cache.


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
            store(panel, (strip * PANEL_ROWS + at) * size, centred * roots[at])


@inlined
def _multiply(panel: Floats, count: int, width: int, out: Floats, X: Strided, ahead: int) -> None:
    """Meanwhile, each tile fetches four columns' worth of the panel that starts at row `ahead`."""
    origin, row_step, column_step, n_features = X
    size, step, run = lanes(panel), out.shape[1], column_step if row_step == 1 else PANEL_ROWS
    for start in range(0, width, size):
        right = start * PANEL_ROWS
        for column in range(start, width, 4):
            left = (column - column % size) * PANEL_ROWS + column % size
            coming = ahead * row_step + (column if start == 0 and column < n_features else 0) * run
            first = second = third = fourth = spread(0, panel)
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


@compiled
def dense_gram(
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
    rows, roots = np.empty(PANEL_ROWS, np.intp), np.empty(PANEL_ROWS)
    row = 0
    while row < n_rows:
        count = 0
        while row < n_rows and count < PANEL_ROWS:
            weight = weights[row] if len(weights) else 1.0
            rows[count], roots[count] = row, weight
            count += weight != 0
            row += 1
        if count == 0:
            break
        for at in range(count):
            roots[at] = math.sqrt(roots[at])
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
def sparse_gram(
    data: Array, columns: Array, starts: Array, extra: Floats, weights: Floats, out: Floats
) -> None:
    """For canonical CSR rows, already shifted. `extra` is flat, row after row."""
    n_rows = len(starts) - 1
    n_extra, width = len(extra) // n_rows, len(out)
    places, values = np.empty(width, np.uintp), np.empty(width)
    places[0], values[0] = 0, 1.0
    for row in range(n_rows):
        weight = weights[row] if len(weights) else 1.0
        if weight == 0:
            continue
        count = 1
        for at in range(starts[row], starts[row + 1]):
            places[count], values[count] = 1 + columns[at], data[at]
            count += 1
        for at in range(n_extra):
            places[count], values[count] = width - n_extra + at, extra[row * n_extra + at]
            count += 1
        for later in range(count):
            target, scaled = out[places[later]], weight * values[later]
            for at in range(later + 1):
                target[peek(places, at)] += scaled * peek(values, at)
    _mirror(out, width)
