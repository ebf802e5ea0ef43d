"""Shards: while violators abound, each working set is drawn from one shard of the rows.

The shards take turns, and each one's products are brought up to date only for its turn. A variable
that has moved in several rounds since then, as the free ones do, costs it one kernel value a row
instead of one for each round. And a shard's pending update can be computed while SMO runs.
"""

from collections.abc import Callable
from typing import TypeVar

from zerogap.arrays import Floats, Indices
from zerogap.svm.smo.products import Products, StaleRows
from zerogap.svm.smo.selection import ActiveVariables

Result = TypeVar("Result")


class Shards:
    def __init__(
        self,
        active: ActiveVariables,
        products: Products,
        count: int,
        last_set: Indices,
        gradient: Floats,
    ) -> None:
        self._active, self._products, self._turn = active, products, 0
        self._shards = active.split(count)
        self._n_candidates = [len(active)] * count  # Too many, until each has had a turn.
        coefficients = products.coefficients[active.rows]
        self._stale = [StaleRows(s.rows, active.rows, coefficients.copy()) for s in self._shards]
        # The last working set, and its gradient, which is newer than its rows' products.
        self._last_set, self._last_gradient = last_set, gradient

    @property
    def current(self) -> ActiveVariables:
        return self._shards[self._turn]

    def gradient(self, kept: Indices) -> Floats:
        """Of some variables of the last working set."""
        return self._last_gradient[self._last_set.searchsorted(kept)]

    def prepare_next(self, busy: Indices, task: Callable[[], Result]) -> Result:
        """Run `task`, which changes the rows `busy`, and catch up on the others meanwhile."""
        stale = self._stale[(self._turn + 1) % len(self._stale)]
        return self._products.reconstruct_during(task, stale, busy)

    def advance(self, last_set: Indices, gradient: Floats) -> None:
        self._last_set, self._last_gradient = last_set, gradient
        self._turn = (self._turn + 1) % len(self._shards)
        self._products.reconstruct(self._stale[self._turn])

    def scan(self, beta: Floats) -> float:
        """The current shard's violation."""
        violation = self.current.scan(beta, self._products.values)
        self._n_candidates[self._turn] = self.current.n_candidates()
        return violation

    def n_candidates(self) -> int:
        """In all the shards, as each was last scanned."""
        return sum(self._n_candidates)

    def close(self, shrinks: bool) -> None:
        """Bring the rows up to date, but for any that shrinking sets aside as they are."""
        if shrinks:
            self._active.share_extremes(self._shards)
            leaving = [shard.keep_candidates() for shard in self._shards]
            aside = [
                StaleRows(rows, stale.sources, stale.coefficients.copy())
                for rows, stale in zip(leaving, self._stale, strict=True)
            ]
            self._active.merge(self._shards, aside)
        for shard, stale in zip(self._shards, self._stale, strict=True):
            self._products.reconstruct(stale._replace(targets=shard.rows))
