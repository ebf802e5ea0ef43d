"""The weights and clusters that go with a frame's rows, given by name or as values."""

from typing import Any

import numpy as np
import pandas as pd

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.dataset import Block
from zerogap.data.validation import as_weights
from zerogap.errors import InputError
from zerogap.formula.frames import Frame, Values, is_missing, values_of
from zerogap.formula.panel import Groupings, groups_of
from zerogap.inference.covariance import cluster_columns


class Observations:
    """A row is `usable` if it has all of them."""

    def __init__(
        self, frame: Frame, weights: Any = None, freq_weights: Any = None, cluster: Any = None
    ) -> None:
        self.frame, self.groupings = frame, Groupings(frame)
        self.weights_column = weights if isinstance(weights, str) else None
        self.repeats_column = freq_weights if isinstance(freq_weights, str) else None
        self._precisions = per_row(weights, frame, "weights")
        self._repeats = per_row(freq_weights, frame, "freq_weights")
        ways = _ways(cluster, len(frame))
        self.cluster_columns = tuple(way for way in ways if isinstance(way, str))
        self._clusters = list(map(self._cluster_codes, ways))
        self.usable = np.ones(len(frame), bool)
        for values in self._precisions, self._repeats:
            if values is not None:
                self.usable &= ~is_missing(values)
        for codes in self._clusters:
            self.usable &= codes >= 0

    def _cluster_codes(self, way: Any) -> Array:
        if isinstance(way, str):
            return self.groupings.codes(way)
        if way is None:
            raise InputError("cluster needs a column's name, or a label for each row.")
        return groups_of(per_row(way, self.frame, "cluster")).codes

    def weights(self, kept: Array) -> tuple[Floats | None, Floats | None]:
        """Of the `kept` rows: their precisions times their repeats, and their repeats."""
        n_rows = int(np.count_nonzero(kept))
        total = as_weights(rows_of(self._precisions, kept), n_rows, "weights")
        repeats = as_weights(rows_of(self._repeats, kept), n_rows, "freq_weights")
        if repeats is not None:
            total = repeats if total is None else as_weights(total * repeats, n_rows, "weights")
        return total, repeats

    def groups(self, kept: Array) -> Array | None:
        """The clusters' numbers, with a column for each grouping."""
        ways = [rows_of(codes, kept) for codes in self._clusters]
        return np.array(ways, np.int32).T if ways else None

    def block(self, X: Matrix, y: Array, kept: Array) -> Block:
        weights, repeats = self.weights(kept)
        return Block(X, y, weights, repeats=repeats, groups=self.groups(kept))


def rows_of(values: Any, kept: Array) -> Any:
    """Nothing is copied if all are kept."""
    return values if values is None or kept.all() else values[kept]


def _ways(cluster: Any, n_rows: int) -> list[Any]:
    if cluster is None:
        return []
    is_short = isinstance(cluster, list | tuple) and 0 < len(cluster) < n_rows  # Not row by row.
    if is_short and (len(cluster) < 4 or all(isinstance(way, str) for way in cluster)):
        return list(cluster)
    if not (ways := cluster_columns(cluster, n_rows)):
        raise InputError("cluster needs at least one column.")
    return ways


def per_row(given: Any, frame: Frame, name: str) -> Values:
    if given is None:
        return None
    if isinstance(given, str):
        return frame[given]
    if np.shape(given) != (len(frame),):
        raise InputError(
            f"{name} needs a value for each of the {len(frame)} rows, or a column's name."
        )
    if _is_reordered(given, frame.native):
        raise InputError(
            f"{name} has the data's row labels in another order. Pass {name}.loc[data.index] to "
            f"match rows by label, or {name}.to_numpy() to match them by position."
        )
    return values_of(given)


def _is_reordered(given: Any, data: Any) -> bool:
    if not (isinstance(given, pd.Series) and isinstance(data, pd.DataFrame)):
        return False
    return not given.index.equals(data.index) and bool(given.index.isin(data.index).all())
