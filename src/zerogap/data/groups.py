"""Groups of rows, such as the levels of a fixed effect or the clusters, as dense codes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.runtime.jit import allocation_free, compiled

# A table with an entry for every possible value is quicker than hashing, if it is no larger.
_TABLE_PER_ROW, _SMALL_TABLE = 8, 1 << 12
_WORTH_HASHING = 50_000  # Fewer are sorted in less time than pandas takes to import.
NO_WEIGHTS = np.empty(0)  # To compiled code, it stands for ones.


class Groups(NamedTuple):
    codes: Array  # int32: each row's position among the labels, or -1 if it has none.
    labels: Array


def numbered(values: Array, out: Array | None = None) -> Groups:
    """Number the distinct values in increasing order, in `out` if it is given. NaN gets -1."""
    codes = np.empty(len(values), np.int32) if out is None else out
    if values.dtype.kind in "bi" and len(values):
        low, high = int(values.min()), int(values.max())
        size = high - low + 1
        if size <= min(_TABLE_PER_ROW * len(values) + _SMALL_TABLE, np.iinfo(np.int32).max):
            np.subtract(values, low, out=codes, dtype=np.promote_types(values.dtype, np.int32))
            present = _renumber(codes, np.zeros(size, np.int32))
            return Groups(codes, (present + low).astype(values.dtype))
    if values.dtype.kind == "i" and len(values) < _WORTH_HASHING:
        labels, codes[:] = np.unique(values, return_inverse=True)
    else:
        import pandas as pd

        codes[:], labels = pd.factorize(values, sort=True)
    return Groups(codes, labels)


@compiled
def _renumber(codes: Array, table: Array) -> Array:
    """Close the gaps between the codes, in place, and give those that there were."""
    for code in codes:
        table[np.uint32(code)] = 1
    present, count = np.empty(min(len(table), len(codes)) + 1, np.int64), 0
    for code in range(len(table)):
        is_present = table[code]
        present[count], table[code] = code, count
        count += is_present
    if count < len(table):
        for row in range(len(codes)):
            codes[row] = table[np.uint32(codes[row])]
    return present[:count]


def intersection(codes: Sequence[Array], out: Array | None = None) -> Groups:
    """The combinations that occur. Each label is a row of the codes that it combines."""
    joint = numbered(codes[0], out)
    labels = joint.labels[:, None]
    for further in codes[1:]:
        width = int(further.max()) + 1
        joint = numbered(joint.codes * np.int64(width) + further, joint.codes)
        earlier, last = np.divmod(joint.labels, width)
        labels = np.column_stack([labels[earlier], last])
    return Groups(joint.codes, labels)


def add_by_group(codes: Array, values: Floats, totals: Floats) -> None:
    """As `np.bincount`, which would first copy the codes."""
    _add_by_group(codes, np.require(values, float, ["C", "W"]), totals)


@allocation_free
def _add_by_group(codes: Array, values: Floats, totals: Floats) -> None:
    for row in range(len(codes)):
        totals[np.uint32(codes[row])] += values[row] if len(values) else 1.0


def is_nested(inner: Array, n_inner: int, outer: Array) -> bool:
    """Whether all the rows of each inner group lie in one outer group."""
    inner, outer = (np.ascontiguousarray(codes, np.int32) for codes in (inner, outer))
    return _is_nested(inner, outer, np.full(n_inner, -1, np.int32))


@compiled
def _is_nested(inner: Array, outer: Array, home: Array) -> bool:
    for row in range(len(inner)):
        if home[inner[row]] < 0:
            home[inner[row]] = outer[row]
        elif home[inner[row]] != outer[row]:
            return False
    return True


def components(first: Array, n_first: int, second: Array, n_second: int) -> tuple[Array, Array]:
    """The connected components of the graph in which each row joins its two groups.

    Each group of either grouping gets the lowest group of `second` that it is connected to.
    """
    partners, roots = np.full(n_first, -1, np.int32), np.arange(n_second, dtype=np.int32)
    _unite(first, second, partners, roots)
    return roots[partners], roots


@compiled
def _unite(first: Array, second: Array, partners: Array, parents: Array) -> None:
    """Union-find with path halving. It stops once all is joined, as it usually soon is."""
    remaining = len(parents)
    for row in range(len(first)):
        one, other = partners[first[row]], second[row]
        partners[first[row]] = other
        if one < 0 or one == other:
            continue
        while parents[one] != one:
            parents[one] = parents[parents[one]]
            one = parents[one]
        while parents[other] != other:
            parents[other] = parents[parents[other]]
            other = parents[other]
        if one != other:
            parents[max(one, other)] = min(one, other)
            remaining -= 1
            if remaining == 1:
                break
    for group in range(len(parents)):
        parents[group] = parents[parents[group]]


def without_singletons(codes: Array, sizes: Sequence[int], repeated: Array) -> Array:
    """Which rows stay when those alone in a level are removed, and so on until there are none.

    `codes` has a row for each grouping. `repeated` lists the rows that count more than once.
    """
    starts, stays = np.cumsum([0, *sizes]), np.ones(codes.shape[1], bool)
    _peel(codes, starts, repeated, stays)
    return stays


@compiled
def _peel(codes: Array, starts: Array, repeated: Array, stays: Array) -> None:
    """A level with one row left finds that row as the exclusive or of its rows' numbers."""
    counts, members = np.zeros(starts[-1], np.int64), np.zeros(starts[-1], np.int64)
    for way in range(len(codes)):
        for row in range(codes.shape[1]):
            level = np.uint64(starts[way] + codes[way, row])
            counts[level] += 1
            members[level] ^= row
        for row in repeated:
            counts[starts[way] + codes[way, row]] += 1
    waiting, n_waiting = np.empty(len(counts), np.int64), 0
    for single in range(len(counts)):
        waiting[n_waiting] = single
        n_waiting += counts[single] == 1
    while n_waiting:
        n_waiting -= 1
        if counts[waiting[n_waiting]] == 1:
            row = members[waiting[n_waiting]]
            stays[row] = False
            for way in range(len(codes)):
                own = starts[way] + codes[way, row]
                counts[own] -= 1
                members[own] ^= row
                if counts[own] == 1:
                    waiting[n_waiting] = own
                    n_waiting += 1
