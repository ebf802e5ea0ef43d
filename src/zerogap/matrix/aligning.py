"""From users' Dask collections, however each is partitioned, to checked blocks on the workers."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from dask.base import persist
from dask.delayed import Delayed, delayed

from zerogap.errors import InputError
from zerogap.matrix.checks import as_array, is_dask
from zerogap.matrix.dataset import Block
from zerogap.matrix.pairing import Runs, active_client, paired
from zerogap.matrix.partitioned import Partitioned


def aligned(X: Any, columns: dict[str, Any], block_of: Callable[..., Block]) -> Partitioned:
    """`block_of(first row, X, columns)` for each partition of X that has rows."""
    if X.ndim != 2:
        raise InputError(f"X must have rows and columns, but it has {X.ndim} dimension(s).")
    columns = {name: own if is_dask(own) else _as_array(own) for name, own in columns.items()}
    for name, own in columns.items():
        if own.ndim == 0:
            raise InputError(f"{name} must be a dense array or column, with a value for each row.")
    runs = paired({"X": X} | columns)
    parts, edges = runs["X"]
    if edges[-1] == 0:
        raise InputError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
    join = delayed(partial(_joined, block_of), name="zerogap-block")
    blocks = [
        join(start, part, {name: _between(runs[name], start, stop) for name in columns})
        for part, (start, stop) in zip(parts, pairwise(edges), strict=True)
        if stop > start
    ]
    if active_client():
        from distributed import wait

        blocks = persist(*blocks)
        wait(blocks)  # Only then may `runs` go: it is all that keeps their parts alive.
    return Partitioned(blocks, X.shape[1])


def _between(runs: Runs, start: int, stop: int) -> list[Any]:
    """The pieces that make up these rows."""
    parts, edges = runs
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
