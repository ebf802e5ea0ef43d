"""Dask collections as a `Dataset`, as values in memory, and as the input of lazy predictions.

Collections whose rows belong together, such as X and y, are computed together, and refused where
their rows cannot be paired, as after a shuffle of one of them.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.array.dispatch import concatenate_lookup
from dask.base import collections_to_expr, compute, optimize, persist
from dask.delayed import Delayed, delayed
from dask.optimization import cull

from zerogap.arrays import Array
from zerogap.data.dask.cluster import Partitioned, active_client, as_node, shared
from zerogap.data.dask.shuffles import (
    array_of,
    shuffles_in,
    shuffles_on_disk,
    stable,
    unstable_shuffles_in,
)
from zerogap.data.dataset import Block
from zerogap.data.products import dense
from zerogap.data.validation import as_array, is_dask
from zerogap.errors import InputError


class _Chunks(NamedTuple):
    """Consecutive rows, delayed or in memory, and the numbers of the rows that divide them."""

    parts: list[Any]
    edges: list[int]


def lazily(function: Callable[[Any], Array], X: Any) -> Any:
    """`function` of each partition's rows, as a Dask array that nothing has computed yet.

    It extends X's own graph, so whatever is computed with it meets the rows in the same order.
    An array would plan a frame's shuffle anew, so a shuffled frame gives a series or a frame.
    """
    from dask import array

    nothing = function(np.zeros((1, X.shape[1])))[:0]
    checked = partial(_unless_empty, function, nothing)
    rows = _by_whole_rows({"X": X})["X"]
    if hasattr(X, "divisions") and shuffles_in(rows.dask):
        return X.map_partitions(_indexed, as_node(checked), meta=_indexed(X._meta, checked))
    apply, chunks = shared(checked), rows.to_delayed(optimize_graph=False).ravel()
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
    shuffles = {name: shuffles_in(rows.dask) for name, rows in lazy.items()}
    keeps = active_client() or any(shuffles.values()) or any(map(shuffles_on_disk, lazy.values()))
    ordered = {name: stable(rows) for name, rows in lazy.items()}
    (ready,) = persist(ordered) if keeps else optimize(ordered)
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
        arrays[name] = array_of(cull(graph, keys)[0], keys[0][0], lengths, np.empty(0, object))
    return arrays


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
    on_disk = [name for name, rows in lazy.items() if shuffles_on_disk(rows)]
    for name in on_disk:
        for other in chunks:
            if other in on_disk:
                agree = unstable_shuffles_in(lazy[name].dask) == unstable_shuffles_in(
                    lazy[other].dask
                )
            else:
                agree = _has_one_order(lazy[name], chunks[name])
            if not agree:
                raise _unpaired(name, other, f"{name} has another order each time it is computed")


def _has_one_order(rows: Any, chunks: _Chunks) -> bool:
    """Whether no race can move a row, as after sorting by a column without ties."""
    import pandas as pd

    if active_client() or unstable_shuffles_in(rows.dask):  # A cluster would reuse the first run.
        return False
    reverse = list(stable(rows, reverse=True).to_delayed(optimize_graph=False).ravel())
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
