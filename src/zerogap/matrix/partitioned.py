"""Rows on a Dask cluster as a `Dataset`: they stay where they are, and only summaries travel.

Passes keep no state on the workers, so Dask's own recomputation makes up for one that is lost.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import numpy as np
from dask.delayed import Delayed, delayed
from dask.task_spec import DataNode

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.matrix.dataset import Block, Summary
from zerogap.matrix.pairing import active_client, runs_of

_FAN_IN = 8  # Summaries to a merge: 4,000 partitions are then four merges deep.


class Partitioned:
    def __init__(self, blocks: Sequence[Any], n_features: int) -> None:
        """`blocks` are futures or delayed values, in row order."""
        self._blocks, self.n_features = blocks, n_features

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        level = list(map(_shared(summarise), self._blocks))
        merge_all = _shared(partial(reduce, merge))
        while len(level) > 1:
            level = [merge_all(level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        return level[0].compute(optimize_graph=False)  # type: ignore[no-any-return]


def _shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, delayed. It is one node of the graph, so each worker fetches its arrays once."""
    key = f"zerogap-{uuid4().hex}"
    return partial(delayed(_call, name="zerogap"), Delayed(key, {key: DataNode(key, function)}))


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def spread(function: Callable[[Any], Summary], tasks: Sequence[Any]) -> list[Summary]:
    """`function` of each task, in order, on the cluster."""
    return active_client().compute(list(map(_shared(function), tasks)), sync=True)  # type: ignore[no-any-return]


def lazily(function: Callable[[Any], Array], X: Any) -> Array:
    """`function` of each partition's rows, as a Dask array that nothing has computed yet."""
    from dask import array

    nothing = function(np.zeros((1, X.shape[1])))[:0]
    apply = _shared(partial(_unless_empty, function, nothing))
    return array.concatenate(  # type: ignore[no-any-return]
        [
            array.from_delayed(apply(run, number), (length, *nothing.shape[1:]), meta=nothing)
            for number, (run, length) in enumerate(zip(*runs_of(X), strict=True))
        ]
    )


def _unless_empty(function: Callable[[Any], Array], nothing: Array, X: Any, number: int) -> Array:
    try:
        return function(X) if X.shape[0] else nothing
    except InputError as error:  # A partition cannot know how many rows come before it.
        raise InputError(f"In partition {number}, {error}") from None
