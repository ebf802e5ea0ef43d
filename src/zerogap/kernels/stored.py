"""Reading, summing and mirroring stored kernel values, all of which wait on memory."""

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.runtime.jit import allocation_free
from zerogap.runtime.simd import (
    add_to,
    broadcast,
    lanes,
    load,
    peek,
    prefetch,
)
from zerogap.runtime.threads import parallel_map, shares

_ROWS_AT_ONCE = 8  # As many streams as a processor prefetches well.
_FLOATS_PER_LINE = 16  # Of the processor's cache.
_ENTRIES_PER_THREAD = 400_000  # Fewer do not repay waking a thread.


@allocation_free
def _gather(matrix: Array, rows: Indices, columns: Indices, out: Array, places: Indices) -> None:
    for i in range(len(rows)):
        start, ahead = rows[i] * matrix.shape[1], rows[min(i + 1, len(rows) - 1)] * matrix.shape[1]
        place = np.uintp(places[i])
        for j in range(len(columns)):
            prefetch(matrix, ahead + peek(columns, j))
            out[place, j] = peek(matrix, start + peek(columns, j))


@allocation_free
def add_combination(
    matrix: Array, rows: Indices, weights: Floats, start: int, stop: int, out: Floats
) -> None:
    """out[start:stop] += weights · matrix[rows, start:stop]"""
    strip, width = lanes(matrix), matrix.shape[1]
    whole = stop - (stop - start) % strip
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, len(rows))
        for at in range(start, whole, strip):
            partial = broadcast(0, matrix)
            for j in range(first, last):
                partial += load(matrix, peek(rows, j) * width + at) * peek(weights, j)
            add_to(out, at, partial)
        for j in range(first, last):
            for at in range(whole, stop):
                out[at] += matrix[rows[j], at] * weights[j]


def combination(matrix: Array, rows: Indices, weights: Floats, span: range, threads: int) -> Floats:
    """weights · matrix[rows], in the columns of `span` at least."""
    out = np.zeros(matrix.shape[1])
    threads = threads if len(rows) * len(span) > 2 * _ENTRIES_PER_THREAD else 1
    # Cuts at multiples of any strip leave each sum's rounding the same for any thread count.
    stride = 64 * (1 + len(span) // (64 * threads))

    def combine(start: int) -> None:
        add_combination(matrix, rows, weights, start, min(start + stride, span.stop), out)

    parallel_map(combine, span[::stride], threads)
    return out


def _threads_to_copy(scattered_entries: int, most: int) -> int:
    return most if scattered_entries > _ENTRIES_PER_THREAD / 8 else 1


def fetch(
    matrix: Array, rows: Indices, columns: Indices, out: Array, places: Indices, threads: int
) -> None:
    """out[places] = matrix[rows][:, columns]"""
    threads = _threads_to_copy(len(rows) * len(columns), threads)

    def share(at: slice) -> None:
        _gather(matrix, rows[at].copy(), columns, out, places[at].copy())

    parallel_map(share, shares(len(rows), threads), threads)


def complete_block(
    values: Array, among_new: Array, known: Indices, new: Indices, threads: int
) -> None:
    """Fill the `new` rows of a symmetric block whose `known` rows are there."""
    threads = _threads_to_copy(len(new) * len(values), threads)
    parallel_map(
        lambda at: _mirror(values, among_new[at], known, new, new[at]),
        shares(len(new), threads),
        threads,
    )


@allocation_free
def _mirror(values: Array, among_new: Array, known: Indices, new: Indices, rows: Indices) -> None:
    for i in range(len(rows)):
        for j in range(len(new)):
            values[np.uintp(rows[i]), np.uintp(new[j])] = among_new[i, j]
    for first in range(0, len(known), _ROWS_AT_ONCE):
        for row in rows:
            for j in range(first, min(first + _ROWS_AT_ONCE, len(known))):
                other = np.uintp(peek(known, j))
                values[np.uintp(row), other] = values[other, np.uintp(row)]


def join_new_rows(
    matrix: Array, near: Indices, far: Indices, first: int, last: int, threads: int
) -> None:
    """Swap columns `near` and `far` of the rows before `first`. Then copy their columns first:last
    across the diagonal."""
    threads = _threads_to_copy(first * (last - first), threads)
    parallel_map(
        lambda at: _swap_and_mirror(matrix, at.start, at.stop, near, far, first, last),
        shares(first, threads),
        threads,
    )


@allocation_free
def _swap_and_mirror(
    matrix: Array, start: int, stop: int, near: Indices, far: Indices, first: int, last: int
) -> None:
    width = matrix.shape[1]
    for top in range(start, stop, _FLOATS_PER_LINE):
        bottom = min(top + _FLOATS_PER_LINE, stop)
        for i in range(top, bottom):
            row = matrix[i]
            for k in range(len(near)):
                a, b = np.uintp(near[k]), np.uintp(far[k])
                prefetch(matrix, (i + 1) * width + far[k])
                row[a], row[b] = row[b], row[a]
        for j in range(first, last):
            prefetch(matrix, min(j + _ROWS_AT_ONCE, last - 1) * width + bottom - 1)
            for i in range(top, bottom):
                matrix[np.uintp(j), np.uintp(i)] = peek(matrix, i * width + j)
