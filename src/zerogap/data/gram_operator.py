"""Products with a Gram matrix that is never formed, for iterative solvers.

A sparse matrix is first copied into the sliced ELLPACK format (Kreutzer, Hager, Wellein, Fehske and
Bishop, 2014, "A unified sparse matrix data format"): its rows are sorted by length and interleaved
in slices of four. Their sums then proceed side by side, and the processor foresees where they end.
The copy costs about four products, and halves the time of each.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import compressed, frozen
from zerogap.data.validation import is_sparse
from zerogap.runtime.jit import compiled
from zerogap.runtime.simd import peek
from zerogap.runtime.threads import parallel_map, thread_count

_SLICE = 4  # Rows, for which `_sliced_gram_times` is written out.
_ENTRIES_PER_THREAD = 200_000  # Below this, waking a thread for each product does not pay.
_LONGEST_SORTED = 2**16 - 1  # NumPy sorts numbers up to here in linear time.


def gram_operator(
    X: Matrix, scales: Floats, n_jobs: int | None, transposed: bool = False
) -> Callable[[Floats], Floats]:
    """v ↦ AᵀA·v for A = diag(scales)·X, or for the transpose of that."""
    if not is_sparse(X):
        if transposed:
            return lambda u: scales * (X @ ((scales * u) @ X))
        return lambda v: (scales * scales * (X @ v)) @ X
    lengths = np.bincount(X.indices, minlength=X.shape[1]) if transposed else np.diff(X.indptr)
    starts, places = _layout(lengths)
    values, columns = np.zeros(starts[-1]), np.zeros(starts[-1], X.indices.dtype)
    _fill_slices(*compressed(X), frozen(scales), transposed, places, values, columns)
    threads = min(thread_count(n_jobs), 1 + X.nnz // _ENTRIES_PER_THREAD)
    cuts = starts.searchsorted(np.linspace(0, starts[-1], threads + 1))
    shares = [starts[first : last + 1] for first, last in pairwise(cuts)]

    def times(v: Floats) -> Floats:
        parts = parallel_map(lambda at: _sliced_gram_times(values, columns, at, v), shares, threads)
        return sum(parts[1:], parts[0])

    return times


def _layout(lengths: Array) -> tuple[Indices, Indices]:
    """Where each slice starts and the last ends, and where each row starts."""
    order = lengths.clip(max=_LONGEST_SORTED).astype(np.uint16).argsort(kind="stable")
    places, starts = np.zeros(len(order), np.intp), np.zeros(len(order) // _SLICE + 2, np.intp)
    count = _place_rows(lengths.astype(np.intp, copy=False), order, places, starts)
    return starts[: count + 1], places


@compiled
def _place_rows(lengths: Indices, order: Indices, places: Indices, starts: Indices) -> int:
    """Returns the number of slices. Empty rows get none."""
    count = 0
    for last in range(len(order), 0, -_SLICE):
        longest = 0
        for lane in range(min(_SLICE, last)):
            row = order[last - 1 - lane]
            places[row], longest = starts[count] + lane, max(longest, lengths[row])
        if longest == 0:
            break
        starts[count + 1] = starts[count] + _SLICE * longest
        count += 1
    return count


@compiled
def _fill_slices(
    data: Array,
    indices: Array,
    indptr: Array,
    scales: Floats,
    transposed: bool,
    places: Indices,
    values: Floats,
    columns: Array,
) -> None:
    for row in range(len(scales)):
        scale, first = scales[row], 0 if transposed else places[row] - _SLICE * indptr[row]
        for at in range(indptr[row], indptr[row + 1]):
            place, column = first + _SLICE * at, peek(indices, at)
            if transposed:
                place = peek(places, column)
                places[np.uintp(column)], column = place + _SLICE, row
            values[np.uintp(place)], columns[np.uintp(place)] = scale * peek(data, at), column


@compiled
def _sliced_gram_times(values: Floats, columns: Array, starts: Indices, v: Floats) -> Floats:
    """Each slice is used twice while in cache. Unsigned indices spare a test for negatives."""
    out = np.zeros(len(v))
    for which in range(len(starts) - 1):
        first = second = third = fourth = 0.0
        for at in range(starts[which], starts[which + 1], _SLICE):
            first += peek(values, at) * peek(v, peek(columns, at))
            second += peek(values, at + 1) * peek(v, peek(columns, at + 1))
            third += peek(values, at + 2) * peek(v, peek(columns, at + 2))
            fourth += peek(values, at + 3) * peek(v, peek(columns, at + 3))
        for at in range(starts[which], starts[which + 1], _SLICE):
            out[np.uintp(peek(columns, at))] += first * peek(values, at)
            out[np.uintp(peek(columns, at + 1))] += second * peek(values, at + 1)
            out[np.uintp(peek(columns, at + 2))] += third * peek(values, at + 2)
            out[np.uintp(peek(columns, at + 3))] += fourth * peek(values, at + 3)
    return out
