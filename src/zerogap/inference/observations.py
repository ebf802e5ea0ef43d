"""The weights, clusters and times that go with a frame's rows, given by name or as values."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.dataset import Block
from zerogap.errors import InputError
from zerogap.formula.frames import Frame, Values, is_missing, values_of
from zerogap.formula.operators import Days
from zerogap.formula.panel import Groupings, groups_of
from zerogap.formula.periods import Periods, period_numbers, periods_of
from zerogap.inference.covariance import SERIAL, CovarianceOptions, cluster_columns, total_weights
from zerogap.params import require


class Observations:
    """A row is `usable` if it has all of them."""

    def __init__(
        self,
        frame: Frame,
        weights: Any = None,
        freq_weights: Any = None,
        cluster: Any = None,
        time: str | None = None,
        unit: str | None = None,
    ) -> None:
        self.time, self.unit = time, unit
        roles = {role: name for role, name in (("time", time), ("unit", unit)) if name is not None}
        for role, name in roles.items():
            require(role, name, isinstance(name, str) and name in frame.names, "a column's name")
        if unit is not None and time is None:
            raise InputError("unit goes with time: name both columns. For clusters, give cluster.")
        frame.roles = roles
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

    def prepare(self, errors: CovarianceOptions) -> CovarianceOptions:
        """Errors that follow the time take the periods and the units as the rows' groups."""
        kind = errors.cov_type
        if kind not in SERIAL or (kind == "HAC" and self.time is None):
            is_named = self._clusters and len(self.cluster_columns) == len(self._clusters)
            return replace(errors, clusters=self.cluster_columns) if is_named else errors
        if self.time is None:
            raise InputError(f"cov_type={kind!r} needs the time column, and in a panel the unit's.")
        self.cluster_columns = (self.time,)
        if kind == "DK":
            self._clusters = [period_numbers(self._times(), self.frame, {})]
        else:
            places = self.places()
            self._clusters = [places.periods]
            if self.unit is not None:
                self.cluster_columns += (self.unit,)
                self._clusters.append(places.units)
        self.usable &= self._clusters[0] >= 0
        return replace(errors, is_timed=True)

    def places(self) -> Periods:
        units = None if self.unit is None else self.frame[self.unit]
        return periods_of(self._times(), units, self.frame, {})

    def _times(self) -> Any:
        assert self.time is not None
        values, zone = self.frame[self.time], self.frame.zone(self.time)
        return values if zone is None else Days(values, zone)

    def _cluster_codes(self, way: Any) -> Array:
        if isinstance(way, str):
            return self.groupings.codes(way)
        if way is None:
            raise InputError("cluster needs a column's name, or a label for each row.")
        return groups_of(per_row(way, self.frame, "cluster")).codes

    def weights(self, kept: Array) -> tuple[Floats | None, Floats | None]:
        """Of the `kept` rows: their precisions times their repeats, and their repeats."""
        n_rows = int(np.count_nonzero(kept))
        return total_weights(rows_of(self._precisions, kept), rows_of(self._repeats, kept), n_rows)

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
