"""Dask collections as a `Dataset`: rows stay on the workers, and only summaries travel.

Passes keep no state on the workers, so Dask's own recomputation makes up for one that is lost.

Collections whose rows belong together, such as X and y, are computed together, and refused where
their rows cannot be paired. The danger is a shuffle (`merge`, `sort_values`, `set_index`): without
a client, Dask shuffles through files, and rows come out in the order in which threads happened to
write them. Such a shuffle is rewritten here to keep the order of its input, as the others do.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from dask.array.core import Array as DaskArray
from dask.array.dispatch import concatenate_lookup
from dask.base import annotate, collections_to_expr, compute, get_scheduler, optimize, persist
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import DataNode

from zerogap.arrays import Array
from zerogap.data.dataset import Block, Summary
from zerogap.data.products import dense
from zerogap.data.validation import as_array, is_dask
from zerogap.errors import InputError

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
_FAN_IN = 8  # Summaries to a merge: 4,000 partitions are then four merges deep.


class _Chunks(NamedTuple):
    """Consecutive rows, delayed or in memory, and the numbers of the rows that divide them."""

    parts: list[Any]
    edges: list[int]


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
        level = self._summaries(_shared(summarise))
        merge_all = _shared(partial(reduce, merge))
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


def _shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, delayed."""
    return partial(delayed(_call, name="zerogap"), _node(function))


def _node(function: Callable[..., Any]) -> Any:
    """`function` as one node of the graph, so that each worker fetches its arrays once."""
    key = f"zerogap-{uuid4().hex}"
    return Delayed(key, {key: DataNode(key, function)})


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def map_on_cluster(function: Callable[[Any], Summary], tasks: Sequence[Any]) -> list[Summary]:
    """`function` of each task, in order, on the cluster."""
    return active_client().compute(list(map(_shared(function), tasks)), sync=True)  # type: ignore[no-any-return]


def lazily(function: Callable[[Any], Array], X: Any) -> Any:
    """`function` of each partition's rows, as a Dask array that nothing has computed yet.

    It extends X's own graph, so whatever is computed with it meets the rows in the same order.
    An array would plan a frame's shuffle anew, so a shuffled frame gives a series or a frame.
    """
    from dask import array

    nothing = function(np.zeros((1, X.shape[1])))[:0]
    checked = partial(_unless_empty, function, nothing)
    rows = _by_whole_rows({"X": X})["X"]
    if hasattr(X, "divisions") and _shuffles_in(rows.dask):
        return X.map_partitions(_indexed, _node(checked), meta=_indexed(X._meta, checked))
    apply, chunks = _shared(checked), rows.to_delayed(optimize_graph=False).ravel()
    return array.concatenate(
        [
            array.from_delayed(apply(chunk, number), (length, *nothing.shape[1:]), meta=nothing)
            for number, (chunk, length) in enumerate(zip(chunks, rows.chunks[0], strict=True))
        ]
    )


def _indexed(X: Any, function: Callable[[Any, int], Array], partition_info: Any = None) -> Any:
    import pandas as pd

    values = function(X, partition_info["number"] if partition_info else 0)
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=X.index)


def _unless_empty(function: Callable[[Any], Array], nothing: Array, X: Any, number: int) -> Array:
    try:
        return function(X) if X.shape[0] else nothing
    except InputError as error:  # A partition cannot know how many rows come before it.
        raise InputError(f"In partition {number}, {error}") from None


def aligned(X: Any, columns: dict[str, Any], block_of: Callable[..., Block]) -> Partitioned:
    """`block_of(first row, X, columns)` for each partition of X that has rows."""
    if X.ndim != 2:
        raise InputError(f"X must have rows and columns, but it has {X.ndim} dimension(s).")
    columns = {name: own if is_dask(own) else _as_array(own) for name, own in columns.items()}
    for name, own in columns.items():
        if own.ndim == 0:
            raise InputError(f"{name} must be a dense array or column, with a value for each row.")
    chunks = _paired({"X": X} | columns)
    parts, edges = chunks["X"]
    if edges[-1] == 0:
        raise InputError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
    join = delayed(partial(_joined, block_of), name="zerogap-block")
    blocks = [
        join(start, part, {name: _between(chunks[name], start, stop) for name in columns})
        for part, (start, stop) in zip(parts, pairwise(edges), strict=True)
        if stop > start
    ]
    if active_client():
        from distributed import wait

        blocks = persist(*blocks)
        wait(blocks)  # Only then may `chunks` go: it is all that keeps their parts alive.
    return Partitioned(blocks, X.shape[1])


def _between(chunks: _Chunks, start: int, stop: int) -> list[Any]:
    """The pieces that make up these rows."""
    parts, edges = chunks
    first, last = np.searchsorted(edges, [start + 1, stop])
    return [
        _cut(parts[at], max(start - edges[at], 0), stop - edges[at])
        for at in range(first - 1, last)
        if edges[at + 1] > edges[at]
    ]


def _cut(part: Any, start: int, stop: int) -> Any:
    if isinstance(part, Delayed):
        return delayed(_cut)(part, start, stop)
    return getattr(part, "iloc", part)[start:stop]


def _joined(
    block_of: Callable[..., Block], first_row: int, X: Any, pieces: dict[str, list[Any]]
) -> Block:
    columns = {name: np.concatenate(list(map(_as_array, own))) for name, own in pieces.items()}
    return block_of(first_row, X, columns)


def _as_array(values: Any) -> Any:
    """Of a frame with several types, objects: floats would merge long ids."""
    is_mixed = hasattr(values, "iloc") and values.ndim == 2 and values.dtypes.nunique() > 1
    return as_array(values.astype(object) if is_mixed else values)


def _paired(given: dict[str, Any]) -> dict[str, _Chunks]:
    """The chunks of each of these, whose rows are as many as the first's and in the same order.

    They are kept on a cluster, or after a shuffle. Otherwise each pass reads them again.
    """
    lazy = _by_whole_rows({name: values for name, values in given.items() if is_dask(values)})
    shuffles = {name: _shuffles_in(rows.dask) for name, rows in lazy.items()}
    keeps = active_client() or any(shuffles.values()) or any(map(_shuffles_on_disk, lazy.values()))
    stable = {name: _stable(rows) for name, rows in lazy.items()}
    (ready,) = persist(stable) if keeps else optimize(stable)
    chunks = _measured(given | ready)
    _require_same_length(chunks)
    _require_same_shuffles({name: found for name, found in shuffles.items() if found}, chunks)
    _require_settled_order(lazy, chunks)
    return chunks


def gathered(given: dict[str, Any]) -> dict[str, Any]:
    """Each of these in memory, as the frame, series or array that Dask would compute."""
    chunks = _paired(given)
    (parts,) = compute(
        {name: chunks[name].parts for name in given if is_dask(given[name])}, optimize_graph=False
    )
    return given | {name: _whole(own) for name, own in parts.items()}


def _whole(parts: list[Any]) -> Any:
    if not hasattr(parts[0], "index"):
        return concatenate_lookup.dispatch(type(parts[0]))(parts, axis=0)
    from dask.dataframe.dispatch import concat

    return concat(parts)


def _by_whole_rows(lazy: dict[str, Any]) -> dict[str, Any]:
    """Dask arrays with a chunk for each run of rows. A frame's chunks are its partitions."""
    frames = {name: values for name, values in lazy.items() if hasattr(values, "divisions")}
    arrays = {
        name: values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        for name, values in lazy.items()
        if name not in frames
    }
    if not frames:
        return arrays
    # Optimised apart, each would read and shuffle its own columns, in partitions of its own.
    together = collections_to_expr(list(frames.values())).optimize()
    graph = together.__dask_graph__()
    for name, keys in zip(frames, together.__dask_keys__(), strict=True):
        lengths = ((np.nan,) * len(keys),)
        arrays[name] = _array(cull(graph, keys)[0], keys[0][0], lengths, np.empty(0, object))
    return arrays


def _array(graph: dict[Any, Any], name: str, chunks: Any, meta: Any) -> Any:
    return DaskArray(HighLevelGraph.from_collections(name, graph), name, chunks, meta=meta)


def _shuffles_on_disk(rows: Any) -> bool:
    return bool(_disk_shuffles_in(rows.dask))


def _stable(rows: Any, reverse: bool = False) -> Any:
    if not _shuffles_on_disk(rows):
        return rows
    return _array(_stabilised(rows.dask, reverse), rows.name, rows.chunks, rows._meta)


def _measured(given: dict[str, Any]) -> dict[str, _Chunks]:
    parts, lengths = {}, {}
    for name, values in given.items():
        if is_dask(values):
            parts[name] = list(values.to_delayed(optimize_graph=False).ravel())
            is_known = not np.isnan(values.chunks[0]).any()
            lengths[name] = (
                values.chunks[0] if is_known else list(map(delayed(_count), parts[name]))
            )
        else:
            parts[name], lengths[name] = [values], [_count(values)]
    (lengths,) = compute(lengths, optimize_graph=False)
    return {name: _Chunks(parts[name], [0, *accumulate(lengths[name])]) for name in given}


def _count(rows: Any) -> int:
    return int(rows.shape[0]) if hasattr(rows, "shape") else len(rows)


def _require_same_length(chunks: dict[str, _Chunks]) -> None:
    (first, n_rows), *others = ((name, own.edges[-1]) for name, own in chunks.items())
    for name, count in others:
        if count != n_rows:
            raise InputError(
                f"{first} and {name} have inconsistent numbers of samples: {first} has "
                f"{n_rows} rows, and {name} has {count}."
            )


def _require_same_shuffles(shuffles: dict[str, set[Any]], chunks: dict[str, _Chunks]) -> None:
    """An array no longer knows its frame, and Dask may have planned the two differently."""
    for name in list(shuffles)[1:]:
        first = next(iter(shuffles))
        ours, theirs = chunks[first].edges, chunks[name].edges
        if len(ours) == len(theirs):
            agree = ours == theirs and bool(shuffles[first] & shuffles[name])
        else:  # One may have been partitioned anew since.
            agree = shuffles[first] == shuffles[name]
        if not agree:
            raise _unpaired(first, name, "they come from different shuffles")


def _require_settled_order(lazy: dict[str, Any], chunks: dict[str, _Chunks]) -> None:
    """Rows that threads put in order have no partners but those of the same shuffle."""
    on_disk = [name for name, rows in lazy.items() if _shuffles_on_disk(rows)]
    for name in on_disk:
        for other in chunks:
            if other in on_disk:
                agree = _unstable_shuffles_in(lazy[name].dask) == _unstable_shuffles_in(
                    lazy[other].dask
                )
            else:
                agree = _has_one_order(lazy[name], chunks[name])
            if not agree:
                raise _unpaired(name, other, f"{name} has another order each time it is computed")


def _has_one_order(rows: Any, chunks: _Chunks) -> bool:
    """Whether no race can move a row, as after sorting by a column without ties."""
    import pandas as pd

    if active_client() or _unstable_shuffles_in(rows.dask):  # A cluster would reuse the first run.
        return False
    reverse = list(_stable(rows, reverse=True).to_delayed(optimize_graph=False).ravel())
    both = zip(
        *(compute(*own, optimize_graph=False) for own in (chunks.parts, reverse)), strict=True
    )
    return all(pd.DataFrame(dense(one)).equals(pd.DataFrame(dense(other))) for one, other in both)


def _unpaired(name: str, other: str, reason: str) -> InputError:
    return InputError(
        f"The rows of {name} cannot be paired with those of {other}: {reason}. Dask shuffles rows "
        "for merge, sort_values and set_index. After those, call frame = frame.persist(), and take "
        f"both {name} and {other} from that frame."
    )


def _shuffles_in(graph: Graph) -> set[tuple[str, int]]:
    """Each shuffle's method and number of partitions, which together decide where a row goes."""
    names = Counter(key[0] for key in graph if _kind(key) in _SHUFFLES)
    return {(name.partition("-")[0], count) for name, count in names.items()}


def _disk_shuffles_in(graph: Graph) -> set[Any]:
    """The key of each shuffle through files."""
    return {key for key in graph if _kind(key) == "zpartd"}


def _unstable_shuffles_in(graph: Graph) -> set[Any]:
    """Those that `_stabilised` cannot reach, because Dask has already rewritten their tasks."""
    return {key for key in _disk_shuffles_in(graph) if not isinstance(graph[key], tuple)}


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
