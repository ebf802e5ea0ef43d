"""Target rows, transposed into the panels that the tiles stream their sources past.

A panel holds a band of targets: their norms, their offsets, zeros, and then one band for each
feature. Wide sparse rows have too many columns for that, so only those in use are given a *place*.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Indices
from zerogap.kernels.packing import NARROW, Points
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import (
    SQUARE,
    band_lanes,
    band_length,
    lanes,
    peek,
    store,
    transpose_square,
    zero_band,
)

NORMS, OFFSETS, ZEROS, FEATURES = range(4)  # Bands of a panel.
FIXED_PLACES = np.empty(0, np.int32)  # Narrow rows need no table: their columns keep their order.


class Workspace(NamedTuple):
    """One thread's scratch memory."""

    panel: Array
    tile: Array  # A band for each source.
    source_offsets: Array  # What each source adds to its products.
    starts: Indices  # Where each target starts in its values.
    places: Array  # Wide sparse rows: each column's band in the panel, counted from `ZEROS`.
    is_packed: bool  # Whether `panel` already holds all the targets, as `pack_all` leaves them.


@inlined
def _pack_dense(
    points: Points, rows: Indices, first: int, starts: Indices, panel: Array, at: int
) -> None:
    """Transpose a strip of rows into `panel[at:]`; the last row fills any spare lanes."""
    width, strip, band = points.width, lanes(panel), band_lanes(panel)
    for lane in range(strip):
        row = peek(rows, min(first + lane, len(rows) - 1))
        starts[lane] = row * width
        panel[np.uintp(at + NORMS * band + lane)] = peek(points.norms, row)
    at += FEATURES * band
    if width < SQUARE:
        for k in range(width):
            for lane in range(strip):
                entry = peek(points.values, peek(starts, lane) + k)
                panel[np.uintp(at + k * band + lane)] = entry
        return
    for lane in range(0, strip, SQUARE):
        for start in range(0, width, SQUARE):
            k = min(start, width - SQUARE)
            transpose_square(points.values, starts, lane, k, panel, at + k * band + lane)


@inlined
def _place_columns(points: Points, rows: Indices, places: Array) -> int:
    """Give the next band of the panel to each column that some wide rows use. Returns the number
    of bands that then hold features."""
    if points.width <= NARROW:
        return points.width
    used = 0
    for row in rows:
        for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
            column = np.uintp(peek(points.columns, entry))
            used += places[column] == 0  # Whether a column is new is too random for a branch.
            places[column] = places[column] or used
    return used


@inlined
def release_columns(points: Points, rows: Indices, places: Array) -> None:
    """Take back the places that these rows were given, if they are sparse and wide."""
    if len(points.starts) and points.width > NARROW:
        for row in rows:
            for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
                places[np.uintp(peek(points.columns, entry))] = 0


@inlined
def place_few_sources(points: Points, rows: Indices, space: Workspace) -> int:
    """Place the columns of a few wide sources, once for all panels. Else return zero."""
    band = band_lanes(space.panel)
    if len(points.starts) == 0 or points.width <= NARROW or len(rows) > band:
        return 0
    n_placed = _place_columns(points, rows, space.places)
    if (FEATURES + n_placed) * band <= len(space.panel):
        return n_placed
    release_columns(points, rows, space.places)
    return 0


@inlined
def place_of(points: Points, entry: int, places: Array, panel: Array) -> int:
    """Where in a panel the band of an entry's column is."""
    column = peek(points.columns, entry)
    place = FEATURES + column if points.width <= NARROW else ZEROS + peek(places, column)
    return int(place * band_lanes(panel))


@inlined
def pack_sparse(
    points: Points, rows: Indices, first: int, places: Array, n_placed: int, panel: Array, at: int
) -> None:
    band = band_lanes(panel)
    for place in range(FEATURES + n_placed):
        store(panel, at + place * band, zero_band(panel))
    for lane in range(min(band, len(rows) - first)):
        row = peek(rows, first + lane)
        panel[at + NORMS * band + lane] = peek(points.norms, row)
        if len(points.offsets):
            panel[at + OFFSETS * band + lane] = peek(points.offsets, row)
        for entry in range(peek(points.starts, row), peek(points.starts, row + 1)):
            place = at + place_of(points, entry, places, panel)
            panel[np.uintp(place + lane)] = peek(points.values, entry)


@inlined
def pack_panel(points: Points, rows: Indices, first: int, space: Workspace, used: int) -> None:
    """Pack at least `used` lanes. `release_columns` must follow its use."""
    if len(points.starts):
        n_placed = _place_columns(points, rows[first : first + used], space.places)
        pack_sparse(points, rows, first, space.places, n_placed, space.panel, 0)
    else:
        for lane in range(0, used, lanes(space.panel)):
            _pack_dense(points, rows, first + lane, space.starts, space.panel, lane)


def panels_size(count: int, width: int, dtype: DTypeLike) -> int:
    """The entries of the panels of so many rows."""
    return (count + -count % band_length(dtype)) * (FEATURES + width)


@allocation_free
def pack_all(points: Points, rows: Indices, starts: Indices, panels: Array) -> None:
    """One panel after another, for all of these rows. Sparse ones must be `NARROW`."""
    for first in range(0, len(rows), band_lanes(panels)):
        at = first * (FEATURES + points.width)
        if len(points.starts):
            pack_sparse(points, rows, first, FIXED_PLACES, points.width, panels, at)
        else:
            for lane in range(0, band_lanes(panels), lanes(panels)):
                _pack_dense(points, rows, first + lane, starts, panels, at + lane)
