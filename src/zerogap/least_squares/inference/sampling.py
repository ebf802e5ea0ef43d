"""How the rows were sampled: their weights and clusters, and the kind of error that suits them."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.matrix.checks import as_labels, as_weights, column_names
from zerogap.matrix.dataset import Block, Dataset, Mapped

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
_SPELLINGS = {name.lower(): name for name in COV_TYPES} | {"classical": "nonrobust"}


@dataclass(frozen=True)
class Errors:
    """The kind of standard error."""

    cov_type: str = "nonrobust"
    maxlags: int | None = None  # For "HAC"; None is Newey and West's rule of thumb.
    use_t: bool | None = None  # Student's t unless False, which means the normal.

    def __post_init__(self) -> None:
        if (kind := _SPELLINGS.get(str(self.cov_type).lower())) is None:
            raise InputError(f"cov_type must be one of {COV_TYPES}; got {self.cov_type!r}.")
        object.__setattr__(self, "cov_type", kind)
        if self.maxlags is not None and kind != "HAC":
            raise InputError("maxlags goes with cov_type='HAC' only.")
        if not (self.maxlags is None or (isinstance(self.maxlags, Integral) and self.maxlags >= 0)):
            raise InputError(f"maxlags must be a whole number, at least 0; got {self.maxlags!r}.")


CLASSICAL = Errors()


def errors_of(
    cov_type: str | None, clustered: bool, maxlags: int | None, use_t: bool | None
) -> Errors:
    errors = Errors(cov_type or ("cluster" if clustered else "nonrobust"), maxlags, use_t)
    if (errors.cov_type == "cluster") != clustered:
        raise InputError("cov_type='cluster' and the clusters go together: give both or neither.")
    return errors


def observed(block: Block, weights: Any, freq_weights: Any, cluster: Any) -> Block:
    """The rows, with what is known of how they were observed."""
    n_rows = len(block.y)
    total = as_weights(weights, n_rows, "weights")
    if (repeats := as_weights(freq_weights, n_rows, "freq_weights")) is not None:
        total = repeats if total is None else as_weights(total * repeats, n_rows, "weights")
    groups = None if cluster is None else _numbered(cluster, n_rows)
    y = block.y[:, 0] if block.y.shape[1:] == (1,) else block.y
    return Block(block.X, y, total, repeats=repeats, groups=groups)


def numbered_alike(dataset: Dataset) -> Dataset:
    """The clusters' labels become numbers that all the blocks agree on."""
    labels = dataset.reduce(_labels, lambda left, right: list(map(np.union1d, left, right)))
    return Mapped(dataset, partial(_renumbered, labels))


def _ways(block: Block) -> Array:
    return np.reshape(block.groups, (len(block.y), -1)).T  # type: ignore[arg-type]


def _labels(block: Block) -> list[Array]:
    _numbered(block.groups, len(block.y))  # It refuses what cannot be numbered.
    return [np.unique(way) for way in _ways(block)]


def _renumbered(labels: list[Array], block: Block) -> Block:
    return replace(block, groups=np.column_stack(list(map(np.searchsorted, labels, _ways(block)))))


def cluster_columns(cluster: Any, n_rows: int) -> list[Any]:
    """Each grouping in its own type: in one array, ids beside floats would be rounded."""
    if (names := column_names(cluster)) is not None:
        return [cluster[name] for name in names]
    is_list = isinstance(cluster, list | tuple)
    if len(np.shape(cluster[0] if is_list and cluster else cluster)) != (1 if is_list else 2):
        return [cluster]
    if len(cluster) != n_rows:
        return list(cluster)
    return list(map(list, zip(*cluster, strict=True)) if is_list else np.transpose(cluster))


def _numbered(cluster: Any, n_rows: int) -> Array:
    ways = cluster_columns(cluster, n_rows)
    if len(ways) > 2:
        raise InputError(f"cluster takes one or two columns, but it has {len(ways)}.")
    try:
        numbers = [np.unique(as_labels(way, n_rows), return_inverse=True)[1] for way in ways]
    except (InputError, TypeError):
        raise InputError(f"cluster needs a label of one kind for each of {n_rows} rows.") from None
    return np.column_stack(numbers)
