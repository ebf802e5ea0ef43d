"""Dask collections whose rows belong together, such as X and y: one computation of them all."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array as DaskArray
from dask.array.dispatch import concatenate_lookup
from dask.base import collections_to_expr, compute, get_scheduler, optimize, persist
from dask.delayed import delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull

from zerogap.errors import InputError
from zerogap.matrix.checks import is_dask
from zerogap.matrix.products import dense
from zerogap.matrix.shuffles import shuffles_in, stabilised, stores_in, unstable_stores_in


class Runs(NamedTuple):
    """Consecutive rows, delayed or in memory, and the numbers of the rows that divide them."""

    parts: list[Any]
    edges: list[int]


def active_client() -> Any:
    """The client of the cluster that Dask now computes on, or None."""
    return getattr(get_scheduler(), "__self__", None)


def runs_of(values: Any) -> tuple[list[Any], Sequence[float]]:
    """A Dask collection's runs of whole rows, and their lengths, which are NaN where unknown."""
    rows = _stable(_by_whole_rows({"X": values})["X"])
    return list(rows.to_delayed().ravel()), rows.chunks[0]


def paired(given: dict[str, Any]) -> dict[str, Runs]:
    """The runs of each of these, whose rows are as many as the first's and in the same order.

    They are kept on a cluster, or after a shuffle. Otherwise each pass reads them again.
    """
    lazy = _by_whole_rows({name: values for name, values in given.items() if is_dask(values)})
    shuffles = {name: shuffles_in(rows.dask) for name, rows in lazy.items()}
    keeps = active_client() or any(shuffles.values()) or any(map(_is_spilt, lazy.values()))
    stable = {name: _stable(rows) for name, rows in lazy.items()}
    (ready,) = persist(stable) if keeps else optimize(stable)
    runs = _measured(given | ready)
    _require_same_length(runs)
    _require_same_shuffles({name: found for name, found in shuffles.items() if found}, runs)
    _require_settled_order(lazy, runs)
    return runs


def gathered(given: dict[str, Any]) -> dict[str, Any]:
    """Each of these in memory, as the frame, series or array that Dask would compute."""
    runs = paired(given)
    (parts,) = compute(
        {name: runs[name].parts for name in given if is_dask(given[name])}, optimize_graph=False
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
        chunks = ((np.nan,) * len(keys),)
        arrays[name] = _array(cull(graph, keys)[0], keys[0][0], chunks, np.empty(0, object))
    return arrays


def _array(graph: dict[Any, Any], name: str, chunks: Any, meta: Any) -> Any:
    return DaskArray(HighLevelGraph.from_collections(name, graph), name, chunks, meta=meta)


def _is_spilt(rows: Any) -> bool:
    return bool(stores_in(rows.dask))


def _stable(rows: Any, reverse: bool = False) -> Any:
    if not _is_spilt(rows):
        return rows
    return _array(stabilised(rows.dask, reverse), rows.name, rows.chunks, rows._meta)


def _measured(given: dict[str, Any]) -> dict[str, Runs]:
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
    return {name: Runs(parts[name], [0, *accumulate(lengths[name])]) for name in given}


def _count(rows: Any) -> int:
    return int(rows.shape[0]) if hasattr(rows, "shape") else len(rows)


def _require_same_length(runs: dict[str, Runs]) -> None:
    (first, n_rows), *others = ((name, own.edges[-1]) for name, own in runs.items())
    for name, count in others:
        if count != n_rows:
            raise InputError(
                f"{first} and {name} have inconsistent numbers of samples: {first} has "
                f"{n_rows} rows, and {name} has {count}."
            )


def _require_same_shuffles(shuffles: dict[str, set[Any]], runs: dict[str, Runs]) -> None:
    """An array no longer knows its frame, and Dask may have planned the two differently."""
    for name in list(shuffles)[1:]:
        first = next(iter(shuffles))
        if len(runs[first].edges) == len(runs[name].edges):
            agree = runs[first].edges == runs[name].edges and bool(shuffles[first] & shuffles[name])
        else:  # One may have been partitioned anew since.
            agree = shuffles[first] == shuffles[name]
        if not agree:
            raise _unpaired(first, name, "they come from different shuffles")


def _require_settled_order(lazy: dict[str, Any], runs: dict[str, Runs]) -> None:
    """Rows that threads put in order have no partners but those of the same shuffle."""
    spilt = [name for name, rows in lazy.items() if _is_spilt(rows)]
    for name in spilt:
        for other in runs:
            if other in spilt:
                agree = unstable_stores_in(lazy[name].dask) == unstable_stores_in(lazy[other].dask)
            else:
                agree = _has_one_order(lazy[name], runs[name])
            if not agree:
                raise _unpaired(name, other, f"{name} has another order each time it is computed")


def _has_one_order(rows: Any, runs: Runs) -> bool:
    """Whether no race can move a row, as after sorting by a column without ties."""
    import pandas as pd

    if active_client() or unstable_stores_in(rows.dask):  # A cluster would reuse the first run.
        return False
    reverse = list(_stable(rows, reverse=True).to_delayed(optimize_graph=False).ravel())
    both = zip(*(compute(*own, optimize_graph=False) for own in (runs.parts, reverse)), strict=True)
    return all(pd.DataFrame(dense(one)).equals(pd.DataFrame(dense(other))) for one, other in both)


def _unpaired(name: str, other: str, reason: str) -> InputError:
    return InputError(
        f"The rows of {name} cannot be paired with those of {other}: {reason}. Dask shuffles rows "
        "for merge, sort_values and set_index. After those, call frame = frame.persist(), and take "
        f"both {name} and {other} from that frame."
    )
