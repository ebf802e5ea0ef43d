"""Robust covariances. In orthonormal coordinates the sandwich's bread is the identity, so only
its meat is left: the sum of the outer products of the scores wᵢeᵢxᵢ, by row, cluster or window.

The small-sample corrections are those of statsmodels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.least_squares.basis import Basis
from zerogap.least_squares.inference import unmeasured
from zerogap.least_squares.inference.classical import varying_axes
from zerogap.least_squares.inference.hypotheses import Covariance
from zerogap.least_squares.inference.result import Inference, ratio
from zerogap.least_squares.inference.rows import Plane, freedom, leverages, per_repeat
from zerogap.least_squares.inference.sampling import Errors
from zerogap.matrix.dataset import Block, Dataset
from zerogap.matrix.products import dense, gram, shifted, spans

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}
_WHITEN_AFTERWARDS = 1e3  # Up to this condition number, squaring it costs nothing that matters.
_CLUSTER_BITS = 31  # Two clusters' numbers side by side number their intersection.

_Weigh = Callable[[Block], Floats]


def robust_errors(plain: Inference, basis: Basis, dataset: Dataset, errors: Errors) -> Inference:
    kind, plane, df, scale = errors.cov_type, plain.plane, plain.df_resid, plain.scale
    fields: dict[str, Any] = {"cov_type": kind}
    whitened_gram = partial(_whitened_gram, dataset, plane, basis)
    if kind == "cluster":
        meats, fields["n_clusters"] = _clustered(dataset, plane)
        meat = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]
        meat, df = meat * ratio(plain.nobs - 1, df), min(fields["n_clusters"]) - 1
    elif kind == "HAC":
        usual = int(4 * (plain.nobs / 100) ** (2 / 9))
        fields["maxlags"] = lags = usual if errors.maxlags is None else int(errors.maxlags)
        if lags >= plain.nobs:
            raise InputError(f"maxlags is {lags}, but there are only {plain.nobs:.0f} rows.")
        meat = _newey_west(dataset, plane, lags)
    elif kind in _LEVERAGE_POWERS:
        meat = dataset.reduce(partial(_by_leverage, plane=plane, power=_LEVERAGE_POWERS[kind]), add)
    else:
        meat = whitened_gram(partial(_squared_pulls, plane=plane))
        meat = meat * ratio(plain.nobs, df) if kind == "HC1" else meat
    if plain.is_exact:
        return replace(plain, overall=replace(plain.overall, df_denom=df), **fields)
    found = plain.unmeasured
    if kind == "cluster":
        for way, own in enumerate(meats[:2]):
            if unmeasured.is_singular(own, scale) and not unmeasured.is_spread_out(
                dataset, plane, way
            ):
                found = np.hstack([found, unmeasured.of_clusters(whitened_gram, way, own, scale)])
    elif unmeasured.is_singular(meat, scale):
        found = unmeasured.of_rows(dataset, plane, scale)
    covariance = Covariance(meat, found, scale)
    bse = covariance.deviations(plane.coefficients()[-len(plain.names) :])
    bse[np.isnan(plain.bse)] = np.nan
    varying = varying_axes(basis, plain.has_constant)
    overall = covariance.orthonormal_wald(varying, varying @ basis.coupling[:, -1], df)
    return replace(plain, meat=meat, unmeasured=found, bse=bse, overall=overall, **fields)


def _pulls(block: Block, plane: Plane) -> Floats:
    residuals = plane.residuals(block)
    return residuals if block.weights is None else block.weights * residuals


def _squared_pulls(block: Block, plane: Plane) -> Floats:
    return per_repeat(np.square(_pulls(block, plane)), block)


def _whitened_gram(dataset: Dataset, plane: Plane, basis: Basis, weigh: _Weigh) -> Floats:
    """The Gram matrix of the rows' orthonormal coordinates, under the weights from `weigh`."""
    if basis.factor.is_root or basis.condition > _WHITEN_AFTERWARDS:
        return dataset.reduce(partial(_by_row, plane=plane, weigh=weigh), add)
    squares: Floats = dataset.reduce(partial(_by_row_unwhitened, plane=plane, weigh=weigh), add)
    return plane.whitener.T @ squares @ plane.whitener


def _by_row_unwhitened(block: Block, plane: Plane, weigh: _Weigh) -> Floats:
    return gram(block.X, weigh(block), plane.shift[:-1])


def _by_row(block: Block, plane: Plane, weigh: _Weigh) -> Floats:
    return reduce(add, (gram(found, weigh(rows))[1:, 1:] for rows, found in plane.chunks(block)))


def _by_leverage(block: Block, plane: Plane, power: int) -> Floats:
    """White's estimator, with HC2's or HC3's allowance for leverage."""
    meat = np.zeros((plane.whitener.shape[1],) * 2)
    for rows, whitened in plane.chunks(block):
        allowance = freedom(leverages(rows, whitened), np.inf) ** power
        meat += gram(whitened, _squared_pulls(rows, plane) / allowance)[1:, 1:]
    return meat


class _Clusters(NamedTuple):
    numbers: Array
    sums: Floats  # Each one's weight, then its scores over the shifted [1, X].


def _clustered(dataset: Dataset, plane: Plane) -> tuple[list[Floats], tuple[int, ...]]:
    """Each way's meat, then that of two ways' intersection; and the clusters' number each way."""
    meats, counts = [], []
    for clusters in dataset.reduce(partial(_by_cluster, plane=plane), _merge_ways):
        scores = clusters.sums[clusters.sums[:, 0] > 0, 1:] @ plane.whitener
        if len(scores) < 2:
            raise InputError("Clustered standard errors need at least two clusters.")
        meats.append(scores.T @ scores * (len(scores) / (len(scores) - 1)))
        counts.append(len(scores))
    return meats, tuple(counts[:2])


def _by_cluster(block: Block, plane: Plane) -> list[_Clusters]:
    assert block.groups is not None
    ways = list(block.groups.astype(np.int64).T)
    if len(ways) == 2:
        ways.append(ways[0] << _CLUSTER_BITS | ways[1])
    pulls, found = _pulls(block, plane), []
    for way in ways:
        numbers, places = np.unique(way, return_inverse=True)
        scores: Any = sum(
            _totals(
                shifted(block.X[span], plane.shift[:-1]), places[span], pulls[span], len(numbers)
            )
            for span in spans(len(places), block.X.shape[1], least=len(numbers))
        )
        leading = np.bincount(places, block.weights), np.bincount(places, pulls)
        found.append(_Clusters(numbers, np.column_stack([*leading, scores])))
    return found


def _totals(rows: Floats, places: Array, weights: Floats, count: int) -> Floats:
    from scipy.sparse import csc_array

    members = csc_array((weights, places, np.arange(len(places) + 1)), (count, len(places)))
    return dense(members @ rows)


def _merge_ways(left: list[_Clusters], right: list[_Clusters]) -> list[_Clusters]:
    merged = []
    for one, other in zip(left, right, strict=True):
        numbers, places = np.unique(np.append(one.numbers, other.numbers), return_inverse=True)
        sums = np.vstack([one.sums, other.sums])
        merged.append(_Clusters(numbers, _totals(sums, places, np.ones(len(sums)), len(numbers))))
    return merged


class _Stretch(NamedTuple):
    """Consecutive rows, with the scores at either end that can still meet a neighbour's."""

    meat: Floats
    head: Floats
    tail: Floats


def _newey_west(dataset: Dataset, plane: Plane, lags: int) -> Floats:
    """Rows are consecutive in time, and those of zero weight are absent."""
    stretches = partial(_by_window, plane=plane, lags=lags)
    return dataset.reduce(stretches, partial(_join, lags=lags)).meat  # type: ignore[no-any-return]


def _by_window(block: Block, plane: Plane, lags: int) -> _Stretch:
    if block.repeats is not None:
        raise InputError("cov_type='HAC' needs one row for each time, so no frequency weights.")

    def stretch(rows: Block, whitened: Floats) -> _Stretch:
        scores = whitened * _pulls(rows, plane)[:, None]
        scores = scores if rows.weights is None else scores[rows.weights > 0]
        return _Stretch(_bartlett(scores, lags), scores[:lags], _last(scores, lags))

    return reduce(partial(_join, lags=lags), (stretch(*chunk) for chunk in plane.chunks(block)))


def _bartlett(scores: Floats, lags: int) -> Floats:
    """Σ (1 - |s - t|/(lags + 1))·uₛuₜᵀ: that weight is the share of windows holding both rows."""
    totals = np.cumsum(np.pad(scores, [(lags + 1, lags), (0, 0)]), axis=0)
    windows = totals[lags + 1 :] - totals[: -lags - 1]
    return windows.T @ windows / (lags + 1)


def _join(left: _Stretch, right: _Stretch, lags: int) -> _Stretch:
    seam = _bartlett(np.vstack([left.tail, right.head]), lags)
    across = seam - _bartlett(left.tail, lags) - _bartlett(right.head, lags)
    head, tail = np.vstack([left.head, right.head]), np.vstack([left.tail, right.tail])
    return _Stretch(left.meat + right.meat + across, head[:lags], _last(tail, lags))


def _last(scores: Floats, count: int) -> Floats:
    return scores[max(len(scores) - count, 0) :]
