"""Rows, wherever they lie, behind one operation: summarise each block and merge the summaries.

A solver written as passes of `Dataset.reduce` runs on threads, on files larger than memory and
on a cluster. Its passes keep no state in the blocks, and they and their arguments can be pickled.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Protocol, TypeVar

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.validation import is_sparse
from zerogap.runtime.threads import parallel_map, shares, single_threaded_blas, thread_count

Summary = TypeVar("Summary")

# Below this many entries, waking a thread costs more than it saves.
_ENTRIES_PER_THREAD = 100_000


@dataclass(frozen=True)
class Block:
    """Consecutive rows in memory; never empty."""

    X: Matrix
    y: Array
    weights: Floats | None = None
    first_row: int = 0
    # For inference: the factor of each weight that counts observations, and the clusters' numbers.
    repeats: Floats | None = None
    groups: Array | None = None

    def rows(self, start: int, stop: int) -> "Block":
        weights, repeats, groups = (
            None if values is None else values[start:stop]
            for values in (self.weights, self.repeats, self.groups)
        )
        X, y = self.X[start:stop], self.y[start:stop]
        return Block(X, y, weights, self.first_row + start, repeats, groups)


class Dataset(Protocol):
    @property
    def n_features(self) -> int: ...

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """The blocks' summaries, merged in row order."""
        ...


class InMemory:
    """One block, shared out among threads."""

    def __init__(self, whole: Block, n_jobs: int | None = None) -> None:
        self.whole = whole
        n_rows = whole.X.shape[0]
        worthwhile = min(n_rows, whole.X.size // _ENTRIES_PER_THREAD)
        if not is_sparse(whole.X):  # A summary may be square: keep it below its rows' size.
            worthwhile = min(worthwhile, max(2, n_rows // max(whole.X.shape[1], 1)))
        self._blocks = [whole]
        if worthwhile > 1 and (threads := thread_count(n_jobs)) > 1:
            parts = shares(n_rows, min(threads, worthwhile))
            self._blocks = [whole.rows(part.start, part.stop) for part in parts]

    @property
    def n_features(self) -> int:
        return int(self.whole.X.shape[1])

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        if len(self._blocks) == 1:
            return summarise(self.whole)
        with single_threaded_blas():
            return reduce(merge, parallel_map(summarise, self._blocks, len(self._blocks)))


class Mapped:
    """A dataset whose blocks are transformed on their way to each pass."""

    def __init__(self, source: Dataset, transform: Callable[[Block], Block]) -> None:
        self._source, self._transform = source, transform

    @property
    def n_features(self) -> int:
        return self._source.n_features

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        return self._source.reduce(partial(_after, self._transform, summarise), merge)


def _after(
    transform: Callable[[Block], Block], summarise: Callable[[Block], Summary], block: Block
) -> Summary:
    return summarise(transform(block))


def as_dataset(rows: Block | Dataset, n_jobs: int | None) -> Dataset:
    return InMemory(rows, n_jobs) if isinstance(rows, Block) else rows
