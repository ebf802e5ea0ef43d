"""Finding the shuffles in a Dask graph, and giving their rows one order.

Without a client, Dask shuffles through files (for `merge`, `sort_values` and `set_index`), and rows
come out in the order in which threads happened to write them. Such a shuffle is rewritten here to
keep the order of its input, as the others do.
"""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from dask.array.core import Array as DaskArray
from dask.highlevelgraph import HighLevelGraph

Graph = Mapping[Any, Any]

# How the keys of Dask's shuffle tasks begin.
_SHUFFLES = {
    "diskshuffle",
    "simpleshuffle",
    "taskshuffle",
    "p2pshuffle",
    "hashjoinp2p",
    "broadcastjoin",
}
_SOURCE = "_zerogap_source_partition"  # A column that a shuffle through files carries along.


def shuffles_in(graph: Graph) -> set[tuple[str, int]]:
    """Each shuffle's method and number of partitions, which together decide where a row goes."""
    names = Counter(key[0] for key in graph if _kind(key) in _SHUFFLES)
    return {(name.partition("-")[0], count) for name, count in names.items()}


def shuffles_on_disk(rows: Any) -> bool:
    return bool(_disk_shuffles_in(rows.dask))


def _disk_shuffles_in(graph: Graph) -> set[Any]:
    """The key of each shuffle through files."""
    return {key for key in graph if _kind(key) == "zpartd"}


def unstable_shuffles_in(graph: Graph) -> set[Any]:
    """Those that `_stabilised` cannot reach, because Dask has already rewritten their tasks."""
    return {key for key in _disk_shuffles_in(graph) if not isinstance(graph[key], tuple)}


def stable(rows: Any, reverse: bool = False) -> Any:
    """A Dask array of the same rows, whose shuffles through files are `_stabilised`."""
    if not shuffles_on_disk(rows):
        return rows
    return array_of(_stabilised(rows.dask, reverse), rows.name, rows.chunks, rows._meta)


def array_of(graph: dict[Any, Any], name: str, chunks: Any, meta: Any) -> Any:
    return DaskArray(HighLevelGraph.from_collections(name, graph), name, chunks, meta=meta)


def _stabilised(graph: Graph, reverse: bool = False) -> dict[Any, Any]:
    """With rows leaving each shuffle in the order of their input partitions, or its `reverse`."""
    from dask.dataframe.shuffle import collect

    tasks = dict(graph)
    for key, task in tasks.items():
        if not (isinstance(task, tuple) and task):
            continue
        if task[0] is collect:
            tasks[key] = (_sorted_by_source, task)
        elif _kind(key) == "shuffle" and key[0].startswith("shuffle-partition-"):
            write, partition, *rest = task
            mark = partial(_with_source, -key[1] if reverse else key[1])
            tasks[key] = (write, (mark, partition), *rest)
    return tasks


def _kind(key: Any) -> str:
    return str(key[0]).partition("-")[0] if isinstance(key, tuple) else ""


def _with_source(source: int, rows: Any) -> Any:
    return rows.assign(**{_SOURCE: source})


def _sorted_by_source(rows: Any) -> Any:
    if _SOURCE not in rows.columns:  # No row came.
        return rows
    return rows.sort_values(_SOURCE, kind="stable").drop(columns=_SOURCE)
