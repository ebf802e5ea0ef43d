"""The one place that decides whether users' rows are taken whole, or by passes over blocks.

Dask collections and large memory maps go by blocks. Dask is imported only for one who has used it.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from zerogap.arrays import Array
from zerogap.data import validation
from zerogap.data.dataset import Block, Dataset, Summary
from zerogap.data.products import spans
from zerogap.data.validation import is_dask
from zerogap.runtime.limits import available_memory

# Called with a block's y, its number of rows and `first_row`.
TargetCheck = Callable[..., Array]

# Entries: 1 GB of floats, and 8 MB. Rows in memory are quicker, and have every option.
_CONVERTED_WHOLE, _CONVERTED_AT_ONCE = 1 << 27, 1 << 20


def collected(**given: Any) -> tuple[Any, ...]:
    """These values, in order, with the Dask collections among them computed and their rows paired.

    Such a collection may also be in a mapping of columns, or in a list of them.
    """
    if "dask" not in sys.modules:
        return tuple(given.values())
    members = {name: _members(name, values) for name, values in given.items()}
    columns = {name: values for own in members.values() for name, values in own.items()}
    if not any(map(is_dask, columns.values())):
        return tuple(given.values())
    from zerogap.data.dask.partitions import gathered

    columns |= gathered({name: values for name, values in columns.items() if _has_rows(values)})
    return tuple(
        _refilled(values, [columns[member] for member in members[name]], name in members[name])
        for name, values in given.items()
    )


def _members(name: str, values: Any) -> dict[str, Any]:
    if isinstance(values, dict):
        return {f"{name}[{key!r}]": column for key, column in values.items()}
    if isinstance(values, list | tuple) and any(map(is_dask, values[:2])):
        return {f"{name}[{place}]": column for place, column in enumerate(values)}
    return {name: values}


def _refilled(container: Any, members: list[Any], is_single: bool) -> Any:
    if is_single:
        return members[0]
    return dict(zip(container, members, strict=True)) if isinstance(container, dict) else members


def _has_rows(values: Any) -> bool:
    """Not None, a number, a path, a column's name, or a list of one or two names."""
    if isinstance(values, list | tuple):
        return len(values) > 2
    return is_dask(values) or bool(getattr(values, "shape", ()))


def require_paired(X: Any, **columns: Any) -> None:
    """Beside rows in memory, a Dask collection must come out in one order only."""
    if "dask" in sys.modules and any(map(is_dask, columns.values())):
        collected(X=X, **columns)


def dataset_of(
    X: Any, y: Any, weights: Any, check: TargetCheck = validation.as_targets, **more: Any
) -> Dataset | None:
    """None for rows that the solvers can read as they are. `more` are the columns of inference."""
    if not (validation.is_dask(X) or _is_too_large_to_convert(X)):
        require_paired(X, y=y, sample_weight=weights, **more)
        return None
    given = {"y": y, "sample_weight": weights} | more
    given = {name: values for name, values in given.items() if values is not None}
    constants = {name: given.pop(name) for name in list(given) if np.isscalar(given[name])}
    block_of = partial(_checked_block, check, constants)
    if validation.is_dask(X):
        from zerogap.data.dask.partitions import aligned

        dataset: Dataset = aligned(X, given, block_of)
    else:
        dataset = _Converted(X, given, block_of)
    if weights is not None or more.get("freq_weights") is not None:
        validation.as_weights(dataset.reduce(_heaviest, max), 1)
    return dataset


def by_rows(model: Any, method: str, X: Any) -> Array:
    """A model's predictions for X: of a Dask collection, a lazy one."""
    if validation.is_dask(X):
        from zerogap.data.dask.partitions import lazily

        # The copy has no caches to send.
        return lazily(getattr(replace(model), method), X)  # type: ignore[no-any-return]
    predict: Callable[[Any], Array] = getattr(model, method)
    if not _is_too_large_to_convert(X):
        return predict(X)
    return np.concatenate([predict(X[span]) for span in _spans(X)])


def cluster_map() -> Callable[..., list[Any]] | None:
    """A `map` over the workers of the active Dask client, if there is one."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):  # A task that waited for other tasks could wait for ever.
        distributed.get_worker()
        return None
    from zerogap.data.dask.cluster import active_client, map_on_cluster

    return map_on_cluster if active_client() else None


def _spans(X: Array) -> Iterator[slice]:
    return spans(len(X), X.shape[1], least=_CONVERTED_AT_ONCE // X.shape[1])


def _is_too_large_to_convert(X: Any) -> bool:
    """Whether X is a memory map of integers or the like, which would be copied whole as floats."""
    if not isinstance(X, np.memmap) or X.ndim != 2 or X.dtype in (np.float32, np.float64):
        return False
    if X.size <= _CONVERTED_AT_ONCE:
        return False
    return X.size > _CONVERTED_WHOLE or 8 * X.size > available_memory() / 2


def _heaviest(block: Block) -> float:
    return 1.0 if block.weights is None else float(block.weights.max())


def _checked_block(
    check: TargetCheck, constants: dict[str, Any], first_row: int, X: Any, columns: dict[str, Any]
) -> Block:
    X = validation.as_matrix(X, check_finite=False)
    validation.require_finite(X, "X", first_row)
    n_rows, columns = X.shape[0], constants | columns
    y = check(columns.get("y", np.zeros(n_rows)), n_rows, first_row=first_row)
    weights, repeats = (
        validation.as_some_weights(columns[name], n_rows, name, first_row)
        if name in columns
        else None
        for name in ("sample_weight", "freq_weights")
    )
    if repeats is not None:
        weights = repeats if weights is None else weights * repeats
    return Block(X, y, weights, first_row, repeats, columns.get("cluster"))


class _Converted:
    """A `Dataset` of a memory map, which becomes floats a block at a time."""

    def __init__(self, X: Array, columns: dict[str, Any], block_of: Callable[..., Block]) -> None:
        self._X, self._block_of, self.n_features = X, block_of, X.shape[1]
        self._columns = {name: np.asarray(values) for name, values in columns.items()}
        for name, values in self._columns.items():
            validation.require_length(values, len(X), name)

    def _block(self, span: slice) -> Block:
        columns = {name: values[span] for name, values in self._columns.items()}
        return self._block_of(span.start, self._X[span], columns)

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        return reduce(merge, (summarise(self._block(span)) for span in _spans(self._X)))
