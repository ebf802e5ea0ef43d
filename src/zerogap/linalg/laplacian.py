"""An approximate Cholesky factor of a graph's Laplacian, to precondition conjugate gradients.

Eliminating a vertex joins all its neighbours to each other. Here a random tree, whose expectation
is that clique, stands in for it, so the number of edges never grows: Kyng and Sachdeva (2016),
"Approximate Gaussian elimination for Laplacians", with the sampling of Gao, Kyng and Spielman
(2023), "Robust and practical solution of Laplacian equations by approximate elimination".
"""

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.runtime.jit import allocation_free, compiled
from zerogap.runtime.simd import SHORT, add_to, load_short, store

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples, modulo 1, serve as random numbers.
_FEW = 32  # So few neighbours are sorted by insertion.


class ApproximateCholesky:
    """Of the Laplacian that is left on `size` vertices when the centres of some stars are removed.

    Star s joins the vertices `ends[starts[s]:starts[s + 1]]` to its centre, by edges of `weights`.
    """

    def __init__(self, starts: Array, ends: Array, weights: Floats, size: int) -> None:
        degrees = np.bincount(ends, minlength=size)
        self._order = np.argsort(degrees + np.arange(size) * _GOLDEN % 1)
        ranks = np.empty(size, np.int32)
        ranks[self._order] = np.arange(size)
        self._factor = _eliminate(starts, ranks[ends], weights, size)
        self._ranks = ranks

    def solve(self, right: Floats) -> Floats:
        """For `SHORT` columns, with zero at one vertex of each connected component."""
        values = right.take(self._order, axis=0)
        _substitute(*self._factor, values)
        return values.take(self._ranks, axis=0)


@compiled
def _eliminate(
    stars: Array, ends: Array, weights: Floats, size: int
) -> tuple[Array, Array, Floats, Floats]:
    """The columns of the unit triangle, negated, and the reciprocals of the pivots.

    An edge waits in a linked list at the earlier of its ends, whose elimination frees its slot.
    """
    n_stars, n_slots = len(stars) - 1, len(ends) - len(stars) + 1
    heads, links = np.full(size, -1, np.int32), np.empty(n_slots, np.int32)
    targets, strengths = np.empty(n_slots, np.int32), np.empty(n_slots)
    free, n_free = np.empty(n_slots, np.int32), n_slots
    for slot in range(n_slots):
        free[slot] = n_slots - 1 - slot
    near, pull, merged = np.empty(size, np.int32), np.empty(size), np.zeros(size)
    totals = np.empty(size)
    starts, inverses = np.zeros(size + 1, np.int64), np.zeros(size)
    rows, shares = np.empty(2 * n_slots, np.int32), np.empty(2 * n_slots)
    chance = 0.0
    for vertex in range(-n_stars, size):
        count = 0
        if vertex < 0:
            for at in range(stars[n_stars + vertex], stars[n_stars + vertex + 1]):
                near[count], merged[ends[at]] = ends[at], weights[at]
                count += 1
        else:
            slot = heads[vertex]
            while slot >= 0:
                if merged[targets[slot]] == 0 and strengths[slot] > 0:
                    near[count] = targets[slot]
                    count += 1
                merged[targets[slot]] += strengths[slot]
                free[n_free] = slot
                n_free += 1
                slot = links[slot]
        _sort_by(near, count, merged)
        total = 0.0
        for at in range(count):
            pull[at], merged[near[at]] = merged[near[at]], 0.0
            total += pull[at]
            totals[at] = total
        if vertex >= 0:
            first = starts[vertex]
            if first + count > len(rows):
                more_rows, more_shares = np.empty(2 * len(rows), np.int32), np.empty(2 * len(rows))
                for at in range(first):
                    more_rows[at], more_shares[at] = rows[at], shares[at]
                rows, shares = more_rows, more_shares
            for at in range(count):
                rows[first + at], shares[first + at] = near[at], pull[at] / total
            starts[vertex + 1], inverses[vertex] = first + count, 1 / total if count else 0.0
        for at in range(count - 1):  # Each neighbour joins a heavier one, drawn by weight.
            chance = (chance + _GOLDEN) % 1
            rest = total - totals[at]
            low, high = at + 1, count - 1
            while low < high:
                middle = (low + high) // 2
                if totals[middle] < totals[at] + chance * rest:
                    low = middle + 1
                else:
                    high = middle
            n_free -= 1
            slot, earlier = free[n_free], min(near[at], near[low])
            targets[slot], strengths[slot] = max(near[at], near[low]), pull[at] * (rest / total)
            links[slot], heads[earlier] = heads[earlier], slot
    return starts, rows, shares, inverses


@allocation_free
def _sort_by(items: Array, count: int, keys: Floats) -> None:
    """Shell's sort. It compiles in a fraction of the time that `np.argsort` takes."""
    gap = count // 3 if count > _FEW else 1
    while gap:
        for end in range(gap, count):
            item, at = items[end], end
            while at >= gap and keys[items[at - gap]] > keys[item]:
                items[at] = items[at - gap]
                at -= gap
            items[at] = item
        gap = (gap + 1) // 3


@allocation_free
def _substitute(
    starts: Array, rows: Array, shares: Floats, inverses: Floats, values: Floats
) -> None:
    for vertex in range(len(inverses)):
        own = load_short(values, SHORT * vertex)
        for at in range(starts[vertex], starts[vertex + 1]):
            add_to(values, SHORT * rows[at], own * shares[at])
    for vertex in range(len(inverses) - 1, -1, -1):
        own = load_short(values, SHORT * vertex) * inverses[vertex]
        for at in range(starts[vertex], starts[vertex + 1]):
            own += load_short(values, SHORT * rows[at]) * shares[at]
        store(values, SHORT * vertex, own)
