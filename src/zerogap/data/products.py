"""Xv, Xᵀv and XᵀDX in float64, whatever X's storage, so that solvers need no sparse twins.

Each can subtract a `shift` from every row on the way, which keeps large offsets from swamping the
arithmetic. A shifted sparse column becomes full, so take shifts from `typical_shift`. Only
`gram_operator` starts threads: elsewhere `Dataset.reduce` does that.

The dense Gram matrix is a packed symmetric rank-k update (Goto and van de Geijn, 2008, "Anatomy of
high-performance matrix multiplication"). Rows of √D·Z are packed, a cache-sized panel at a time, as
(strip, row, lane). The panel is then multiplied by itself in tiles of four or six columns by one
strip, which stay in registers. A narrow table would be mostly padding, so its lanes run along the
rows instead.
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
from zerogap.runtime.threads import parallel_map, thread_count

_PANEL_ROWS = 120  # One strip of the panel then stays in a 32 KB first-level cache.
_LANES = strip_length(np.float64)
_NARROW = 15  # Columns of Z, in whole tiles of three.
_ENTRIES_PER_CHUNK = 1 << 16  # Half a megabyte, which a second-level cache holds.
_FEW_ENTRIES = 4096  # Shifting so few costs less than asking whether it is needed.
_ENTRIES_PER_THREAD = 200_000  # Below this, waking a thread for each product does not pay.
_BAND_SQUARE, _MOST_BANDS = 1_050_000, 6  # The lower half of so many entries takes 4 MB.
_SORTED_RUN = 512  # Rows, which must stay in cache while they are visited out of order.
_SHORT_ROW = 16  # Entries, which two cache lines hold.
_SAMPLED_ROWS = 64  # A shift need only be near the mean.
_FULL = 0.9  # An emptier column's mean is at most three times its spread, which does no harm.

# The first entry, the steps from row to row and from column to column, and the number of columns.
Strided: TypeAlias = tuple[Array, int, int, int]


def strided(matrix: Array) -> Strided:
    """One compiled signature for each precision, whatever the order and the write flag."""
    row_step, column_step = matrix.strides
    if row_step < 0 or column_step < 0 or not matrix.flags.aligned:
        return strided(np.array(matrix, order="C"))
    size, first = matrix.itemsize, matrix[0, :1]
    first.setflags(write=False)
    return first, row_step // size, column_step // size, matrix.shape[1]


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
    if isinstance(X, np.ndarray) and X.size <= _FEW_ENTRIES:
        return (X if shift is None else X - shift) @ v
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
    """The rows, each run of them sorted, so that the processor can foresee where they end.

    Long rows stay in order, which lets it foresee what to fetch instead.
    """
    if starts[-1] > _SHORT_ROW * len(starts):
        return np.arange(len(starts) - 1)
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
    if len(order) == 0:
        return out
    ahead = np.intp(starts[order[:_SORTED_RUN].max() + 1])
    for row in order:
        start, stop, product = np.uintp(starts[row]), np.uintp(starts[row + 1]), 0.0
        prefetch(data, ahead)  # The next run, in the order of memory.
        prefetch(data, ahead + _SHORT_ROW // 2)
        prefetch(columns, ahead)
        ahead += starts[row + 1] - starts[row]
        for at in range(start, stop):
            product += data[at] * v[np.uintp(columns[at])]
        if len(weights):
            product *= weights[row]
        for at in range(start, stop):
            out[np.uintp(columns[at])] += data[at] * product
    return out
