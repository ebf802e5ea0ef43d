"""Xv, Xᵀv and XᵀDX in float64, whatever X's storage, so that solvers need no sparse twins.

Each can subtract a `shift` from every row on the way, which keeps large offsets from swamping the
arithmetic. A shifted sparse column becomes full, so take shifts from `typical_shift`. Only
`gram_operator` starts threads: elsewhere `Dataset.reduce` does that.

The dense Gram matrix is a packed symmetric rank-k update (Goto and van de Geijn, 2008, "Anatomy of
high-performance matrix multiplication"). Rows of √D·Z are packed, a cache-sized panel at a time, as
(strip, row, lane). The panel is then multiplied by itself in tiles of four columns by one strip,
which stay in registers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.validation import is_sparse
from zerogap.runtime.device import Device, on_host, open_device
from zerogap.runtime.jit import compiled, inlined
from zerogap.runtime.simd import (
    add_to,
    aligned_empty,
    broadcast,
    lanes,
    load,
    load_doubles,
    peek,
    prefetch,
    store,
    strip_length,
)
from zerogap.runtime.threads import parallel_map, thread_count

_PANEL_ROWS = 120  # One strip of the panel then stays in a 32 KB first-level cache.
_LANES = strip_length(np.float64)
_ENTRIES_PER_CHUNK = 1 << 16  # Half a megabyte, which a second-level cache holds.
_ENTRIES_PER_THREAD = 200_000  # Below this, waking a thread for each product does not pay.
_SORTED_RUN = 512  # Rows, which must stay in cache while they are visited out of order.
_SAMPLED_ROWS = 64  # A shift need only be near the mean.
_FULL = 0.9  # An emptier column's mean is at most three times its spread, which does no harm.

# The first entry, the steps from row to row and from column to column, and the number of columns.
Strided: TypeAlias = tuple[Array, int, int, int]


def strided(matrix: Array) -> Strided:
    """One compiled signature for each precision, whatever the order and the write flag."""
    row_step, column_step = matrix.strides
    if row_step < 0 or column_step < 0 or not matrix.flags.aligned:
        return strided(np.array(matrix, order="C"))
    size = matrix.itemsize
    return frozen(matrix[0, :1]), row_step // size, column_step // size, matrix.shape[1]


def compressed(matrix: Matrix) -> tuple[Array, Array, Array]:
    """A sparse matrix's values, their columns, and where each row starts."""
    return frozen(matrix.data), frozen(matrix.indices), frozen(matrix.indptr)


def frozen(vector: Array) -> Array:
    """A contiguous read-only view, so that read-only input needs no signature of its own."""
    view = np.ascontiguousarray(vector).view()
    view.setflags(write=False)
    return view


UNWEIGHTED = frozen(np.empty(0))  # How compiled code is told that every weight is one.


def spans(n_rows: int, width: int, least: int = 1) -> Iterator[slice]:
    """Runs of rows that fit in cache, of at least `least` rows each."""
    step = max(least, _ENTRIES_PER_CHUNK // max(width, 1))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X  # type: ignore[no-any-return]


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """The rows of all the parts, which are vectors or matrices."""
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts)
    from scipy.sparse import csr_array, vstack

    return vstack(list(map(csr_array, parts)), format="csr")


def shifted(X: Matrix, shift: Floats | None) -> Matrix:
    """X - shift in float64: a copy, unless there is nothing to do."""
    if shift is None or not shift.any():
        return X.astype(np.float64, copy=False)
    if not is_sparse(X):
        return X - shift
    rows = type(X)
    moved = X - rows(np.ones((X.shape[0], 1))) @ rows(shift[None])
    moved.sort_indices()
    return moved


def _shifted_chunks(X: Matrix, shift: Floats | None) -> Iterator[tuple[slice, Matrix]]:
    if is_sparse(X) or not len(X) or (X.dtype == np.float64 and (shift is None or not shift.any())):
        yield slice(None), shifted(X, shift)
    else:
        yield from ((span, shifted(X[span], shift)) for span in spans(*X.shape))


def times(X: Matrix, v: Floats, shift: Floats | None = None) -> Floats:
    """(X - shift)·v, for a vector or a matrix v."""
    parts = [rows @ v for _, rows in _shifted_chunks(X, shift)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def transposed_times(X: Matrix, v: Floats, shift: Floats | None = None) -> Floats:
    """(X - shift)ᵀ·v, for a vector or a matrix v."""
    return sum(rows.T @ v[span] for span, rows in _shifted_chunks(X, shift))  # type: ignore[return-value]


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
    memory = aligned_empty((_PANEL_ROWS + padded, padded), np.float64)
    memory.fill(0)
    panel, out = memory[:_PANEL_ROWS].reshape(-1, _PANEL_ROWS, _LANES), memory[_PANEL_ROWS:]
    _dense_gram(strided(X), strided(extra), n_rows, weights, centre, panel, out)
    return out[:width, :width]  # type: ignore[no-any-return]


def _gram_on(device: Device, X: Array, extra: Floats, weights: Floats, centre: Floats) -> Floats:
    xp, width = device.xp, len(centre)
    origin, total = device.put(centre), xp.zeros((width, width), device=device.place)
    for span in spans(len(X), width, least=device.tile_entries() // width):
        rows = np.flatnonzero(weights[span]) if len(weights) else slice(None)
        features = xp.astype(device.put(X[span][rows]), xp.float64, copy=False)
        ones = xp.ones((features.shape[0], 1), device=device.place)
        Z = xp.concat([ones, features, device.put(extra[span][rows])], axis=1) - origin
        total += Z.T @ (Z * device.put(weights[span][rows, None]) if len(weights) else Z)
    return np.array(on_host(total))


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
def _multiply(panel: Floats, count: int, width: int, out: Floats, X: Strided, ahead: int) -> None:
    """Meanwhile, each tile fetches four columns' worth of the panel that starts at row `ahead`."""
    origin, row_step, column_step, n_features = X
    size, step = lanes(panel), out.shape[1]
    run = column_step if row_step == 1 else _PANEL_ROWS
    for start in range(0, width, size):
        right = start * _PANEL_ROWS
        for column in range(start, width, 4):
            left = (column - column % size) * _PANEL_ROWS + column % size
            coming = ahead * row_step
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
        count = 0
        while row < n_rows and count < _PANEL_ROWS:
            weight = weights[row] if len(weights) else 1.0
            rows[count], roots[count] = row, weight
            if weight != 0:
                count += 1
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
def _sparse_gram(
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


def typical_shift(X: Matrix, weights: Floats | None = None, extra: Floats | None = None) -> Floats:
    """Roughly the mean of each column of [X, extra], or zero where its spread is larger.

    So mostly empty columns stay sparse. A constant column gets exactly its value.
    """
    picked: slice | Array = slice(None, None, 1 + X.shape[0] // _SAMPLED_ROWS)
    if weights is not None:
        counted = np.flatnonzero(weights)
        picked = np.append(weights.argmax(), counted[:: 1 + len(counted) // _SAMPLED_ROWS])
    rows, shares = X[picked], UNWEIGHTED if weights is None else frozen(weights[picked])
    if not is_sparse(X):
        return _shift_of([rows] if extra is None else [rows, extra[picked]], shares)
    shares = shares if len(shares) else frozen(np.ones(rows.shape[0]))
    fullness = np.bincount(rows.indices, shares.repeat(np.diff(rows.indptr)), X.shape[1])
    more = np.empty((len(shares), 0)) if extra is None else extra[picked]
    full = np.append(fullness >= _FULL * shares.sum(), np.ones(more.shape[1], bool))
    shift = np.zeros(len(full))
    shift[full] = _shift_of([dense(rows[:, full[: X.shape[1]]]), more], shares)
    return shift


def _shift_of(parts: list[Array], weights: Floats) -> Floats:
    sample = np.ascontiguousarray(np.concatenate(parts, axis=1), np.float64)
    shift = np.zeros(sample.shape[1])
    _dominant_means(sample, weights, shift)
    return shift


@compiled
def _dominant_means(sample: Floats, weights: Floats, shift: Floats) -> None:
    """Set `shift` to each column's mean, where that is at least its standard deviation."""
    for column in range(sample.shape[1]):
        first, total, linear, square = sample[0, column], 0.0, 0.0, 0.0
        for row in range(sample.shape[0]):
            weight, gap = weights[row] if len(weights) else 1.0, sample[row, column] - first
            total += weight
            linear += weight * gap
            square += weight * gap * gap
        mean = first + linear / total
        if mean * mean >= square / total - (linear / total) ** 2:
            shift[column] = mean


def gram_operator(
    X: Matrix, weights: Floats | None, n_jobs: int | None
) -> Callable[[Floats], Floats]:
    """v ↦ XᵀDX·v without forming XᵀDX, for iterative solvers."""
    if not is_sparse(X):
        return lambda v: X.T @ (X @ v if weights is None else weights * (X @ v))
    rows = X.tocsr()
    arrays = *compressed(rows), UNWEIGHTED if weights is None else frozen(weights)
    threads = min(thread_count(n_jobs), 1 + rows.nnz // _ENTRIES_PER_THREAD)
    orders = np.array_split(_by_length(rows.indptr), threads)

    def times(v: Floats) -> Floats:
        parts = parallel_map(lambda order: _sparse_gram_times(*arrays, order, v), orders, threads)
        return sum(parts[1:], parts[0])

    return times


def _by_length(starts: Array) -> Array:
    """The rows, each run of them sorted, so that the processor can foresee where they end."""
    lengths = np.diff(starts).clip(max=255).astype(np.uint8)
    runs = np.pad(lengths, (0, -len(lengths) % _SORTED_RUN)).reshape(-1, _SORTED_RUN)
    order = runs.argsort(kind="stable") + np.arange(0, runs.size, _SORTED_RUN)[:, None]
    return order[order < len(lengths)]


@compiled
def _sparse_gram_times(
    data: Floats, columns: Array, starts: Array, weights: Floats, order: Array, v: Floats
) -> Floats:
    """Each row is used twice while it is in cache. Unsigned indices spare a test for negatives."""
    out = np.zeros(len(v))
    for row in order:
        start, stop, product = np.uintp(starts[row]), np.uintp(starts[row + 1]), 0.0
        for at in range(start, stop):
            product += data[at] * v[np.uintp(columns[at])]
        if len(weights):
            product *= weights[row]
        for at in range(start, stop):
            out[np.uintp(columns[at])] += data[at] * product
    return out
