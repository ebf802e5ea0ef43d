"""Work on Dask's workers: rows stay there, and only summaries travel.

Passes keep no state on the workers, so Dask's own recomputation makes up for one that is lost.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any
from uuid import uuid4

from dask.base import annotate, get_scheduler
from dask.delayed import Delayed, delayed
from dask.task_spec import DataNode

from zerogap.data.dataset import Block, Summary

_FAN_IN = 8  # Summaries to a merge: 4,000 partitions are then four merges deep.


def active_client() -> Any:
    """The client of the cluster that Dask now computes on, or None."""
    return getattr(get_scheduler(), "__self__", None)


class Partitioned:
    """A `Dataset` of Dask's partitions, whose summaries are merged in a tree."""

    def __init__(self, blocks: Sequence[Any], n_features: int) -> None:
        """`blocks` are futures or delayed values, in row order."""
        self._blocks, self.n_features = blocks, n_features
        self._is_first_round = True
        self._workers: list[str] = []  # Each block's.

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        level = self._summaries(shared(summarise))
        merge_all = shared(partial(reduce, merge))
        while len(level) > 1:
            level = [merge_all(level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        return level[0].compute(optimize_graph=False)  # type: ignore[no-any-return]

    def _summaries(self, summarise: Callable[[Any], Any]) -> list[Any]:
        """Left to itself, Dask copies blocks to whichever worker is idle and then drops one of the
        copies, so that a few rounds can leave one worker with all of them."""
        is_first, self._is_first_round = self._is_first_round, False
        if not (is_first or self._workers) and (client := active_client()):
            self._workers = _evenly_placed(client, self._blocks)
        if not self._workers:
            return list(map(summarise, self._blocks))
        summaries = []
        for block, worker in zip(self._blocks, self._workers, strict=True):
            with annotate(workers=[worker], allow_other_workers=True):
                summaries.append(summarise(block))
        return summaries


def _evenly_placed(client: Any, blocks: Sequence[Any]) -> list[str]:
    """A worker for each block: one that holds it, unless that has its share by threads already."""
    from distributed import futures_of

    threads, holders = client.nthreads(), client.who_has(futures_of(list(blocks)))
    if len(threads) < 2:
        return []
    share = len(blocks) / sum(threads.values())
    room = {worker: share * count for worker, count in threads.items()}
    placed = {}
    for may_move in False, True:
        for key in (block.key for block in blocks if block.key not in placed):
            choices = room if may_move else [w for w in holders.get(key, ()) if room.get(w, 0) > 0]
            if choices:
                placed[key] = worker = max(choices, key=room.__getitem__)
                room[worker] -= 1
    return [placed[block.key] for block in blocks]


def map_on_cluster(function: Callable[[Any], Summary], tasks: Sequence[Any]) -> list[Summary]:
    """`function` of each task, in order, on the cluster."""
    return active_client().compute(list(map(shared(function), tasks)), sync=True)  # type: ignore[no-any-return]


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, delayed, and sent once for all its calls."""
    return partial(delayed(_call, name="zerogap"), as_node(function))


def as_node(function: Callable[..., Any]) -> Any:
    """`function` as one node of the graph, so that each worker fetches its arrays once."""
    key = f"zerogap-{uuid4().hex}"
    return Delayed(key, {key: DataNode(key, function)})


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
