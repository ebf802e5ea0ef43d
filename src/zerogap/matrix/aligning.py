"""From users' Dask collections, however each is partitioned, to checked blocks on the workers."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.base import compute, persist
from dask.delayed import Delayed, delayed

from zerogap.errors import InputError
from zerogap.matrix.checks import is_dask
from zerogap.matrix.dataset import Block
from zerogap.matrix.partitioned import Partitioned, active_client, runs_of


class _Runs(NamedTuple):
    parts: list[Any]
    edges: list[int]

    def between(self, start: int, stop: int) -> list[Any]:
        """The pieces that make up these rows."""
        first, last = np.searchsorted(self.edges, [start + 1, stop])
        return [
            _cut(self.parts[at], max(start - self.edges[at], 0), stop - self.edges[at])
            for at in range(first - 1, last)
            if self.edges[at + 1] > self.edges[at]
        ]


def _cut(part: Any, start: int, stop: int) -> Any:
    if isinstance(part, Delayed):
        return delayed(_cut)(part, start, stop)
    return getattr(part, "iloc", part)[start:stop]


def aligned(X: Any, columns: dict[str, Any], block_of: Callable[..., Block]) -> Partitioned:
    """`block_of(first row, X, columns)` for each partition of X that has rows."""
    if X.ndim != 2:
        raise InputError(f"X must have rows and columns, but it has {X.ndim} dimension(s).")
    settled = _settled({"X": X} | columns)
    runs = _measured(settled)
    parts, edges = runs.pop("X")
    if edges[-1] == 0:
        raise InputError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
    for name, column in runs.items():
        if column.edges[-1] != edges[-1]:
            raise InputError(
                f"X and {name} have inconsistent numbers of samples: X has {edges[-1]} rows, "
                f"and {name} has {column.edges[-1]}."
            )
    join = delayed(partial(_joined, block_of), name="zerogap-block")
    blocks = [
        join(start, part, {name: column.between(start, stop) for name, column in runs.items()})
        for part, (start, stop) in zip(parts, pairwise(edges), strict=True)
        if stop > start
    ]
    if active_client():
        from distributed import wait

        blocks = persist(*blocks)
        wait(blocks)  # Only then may `settled` go: it is all that keeps their parts alive.
    return Partitioned(blocks, X.shape[1])


def _joined(
    block_of: Callable[..., Block], first_row: int, X: Any, pieces: dict[str, list[Any]]
) -> Block:
    return block_of(first_row, X, {name: np.concatenate(own) for name, own in pieces.items()})


def _settled(given: dict[str, Any]) -> dict[str, Any]:
    """Computed together and kept, on a cluster. Without one, each pass reads the rows again."""
    lazy = {name: values for name, values in given.items() if is_dask(values)}
    frames = {name: values for name, values in lazy.items() if hasattr(values, "divisions")}
    # A shuffle orders the rows anew each time, so X and y must come from one run of it.
    if not (active_client() or any(map(_is_shuffled, frames.values()))):
        return given
    arrays = {name: values for name, values in lazy.items() if name not in frames}
    return given | persist(frames)[0] | persist(arrays)[0]  # type: ignore[no-any-return]


def _is_shuffled(frame: Any) -> bool:
    return any("shuffle" in str(key) for key in frame.optimize().__dask_graph__())


def _measured(given: dict[str, Any]) -> dict[str, _Runs]:
    parts, lengths = {}, {}
    for name, values in given.items():
        runs, known = runs_of(values) if is_dask(values) else ([np.asarray(values)], [len(values)])
        parts[name] = runs
        lengths[name] = [run.shape[0] for run in runs] if np.isnan(known).any() else known
    (lengths,) = compute(lengths)
    return {name: _Runs(parts[name], [0, *accumulate(lengths[name])]) for name in given}
