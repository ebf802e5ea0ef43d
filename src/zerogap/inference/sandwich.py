"""Sandwich estimators of the covariance: heteroscedastic, clustered and autocorrelated errors.

In orthonormal coordinates the bread is the identity, which leaves the meat: the sum of the outer
products of the scores wᵢeᵢxᵢ, by row, cluster or window. Small-sample corrections are statsmodels',
unless the fit has its own.

The residuals are orthogonal to every combination of the columns. One that is zero outside a single
row or cluster therefore has a score of zero whatever the errors were. The sandwich is degenerate in
that direction, and an estimate that depends on it gets no standard error.

MacKinnon and White (1985), "Some heteroskedasticity-consistent covariance matrix estimators with
improved finite sample properties".
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy.linalg import null_space

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.gram import gram
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.inference.clusters import clustered_meats
from zerogap.inference.hypotheses import ZERO_VARIANCE, Covariance, exceeds
from zerogap.inference.influence import (
    CentredFit,
    leverages,
    one_minus_leverage,
    per_repeat,
    precisions,
)
from zerogap.inference.result import Kind, ratio
from zerogap.inference.serial import consecutive_meat, hac_lags, timed_meat
from zerogap.least_squares.rank import Basis

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}  # Of the 1 - h that divides each squared residual.
_SQUARABLE_CONDITION = 1e3  # Up to here, squaring the condition number costs nothing that matters.
_ZERO_SQUARED_RESIDUAL = 1e-6  # Of the residual variance; it only selects the rows to examine.
_ZERO_HASH_VARIANCE = 1e-9  # Hashes that vary less than this are those of one cluster.
_SAMPLED_PER_COLUMN = 16  # Rows enough for each half of a sample to have full rank.
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread most evenly over [0, 1).

_RowWeights = Callable[[Block], Floats]


def sandwich_errors(
    classical: Kind, basis: Basis, dataset: Dataset, kind: str, maxlags: int | None, is_timed: bool
) -> Kind:
    """`classical` with the errors and the overall test of the estimator named `kind`.

    If `is_timed`, the blocks' groups are their rows' periods and units, and not their clusters.
    """
    centred, df = classical.centred, classical.df_resid
    fields: dict[str, Any] = {"cov_type": kind}
    if kind == "cluster":
        terms, n_ways = clustered_meats(dataset, centred)
        meats = [meat for meat, _ in terms[:n_ways]]
        fields["n_clusters"] = tuple(count for _, count in terms[:n_ways])
        meat, df = classical._clustered_meat(terms, dataset), min(fields["n_clusters"]) - 1
    elif kind in ("CR2", "CR3"):
        from zerogap.inference.auxiliary import Auxiliary
        from zerogap.inference.few_clusters import POWERS, Adjusted, ClusteredRows

        rows = ClusteredRows.of(Auxiliary(classical, _held(dataset, kind).whole), kind)
        adjusted, fields["n_clusters"] = Adjusted(rows, POWERS[kind]), (len(rows.sizes),)
        meat, df = adjusted.meat, len(rows.sizes) - 1
    elif is_timed:
        lags = hac_lags(maxlags, classical.nobs) if kind == "HAC" else maxlags
        meat, fields["maxlags"], count = timed_meat(_held(dataset, kind), centred, kind, lags)
        if kind != "HAC":  # The factors of fixest.
            meat, df = meat * count / (count - 1) * ratio(classical.nobs - 1, df), count - 1
    elif kind == "HAC":
        fields["maxlags"] = hac_lags(maxlags, classical.nobs)
        meat = consecutive_meat(dataset, centred, fields["maxlags"])
    elif kind in _LEVERAGE_POWERS:
        power, absorbed = _LEVERAGE_POWERS[kind], classical._absorbed_leverage(dataset)
        by_leverage = partial(_by_leverage, centred=centred, power=power, absorbed=absorbed)
        meat = dataset.reduce(by_leverage, add)
    else:
        meat = _orthonormal_gram(dataset, centred, basis, partial(_squared_scores, centred=centred))
        if kind == "HC1":
            meat = meat * ratio(classical.nobs, df)
    if classical.is_exact:
        return replace(classical, overall=replace(classical.overall, df_denom=df), **fields)
    degenerate, scale = classical.degenerate, classical.scale
    if kind in ("CR2", "CR3"):
        degenerate = adjusted.degenerate
    elif (hidden := classical._hidden_by_effects(dataset, kind in ("cluster", "DK"))) is not None:
        degenerate = hidden
    elif kind == "cluster":
        degenerate = _single_cluster_directions(dataset, centred, basis, meats, scale)
    elif kind == "DK":
        degenerate = _single_cluster_directions(dataset, centred, basis, [meat], scale)
    elif _is_singular(meat, scale):
        degenerate = np.hstack(
            dataset.reduce(partial(_unit_leverage_directions, centred=centred, scale=scale), add)
        )
    wishart = adjusted.degrees_of_freedom if kind == "CR2" else None
    covariance = Covariance(meat, degenerate, scale, wishart)
    directions = centred.coefficient_directions()[len(centred.theta) - len(classical.names) :]
    bse = covariance.deviations(directions)
    bse[np.isnan(classical.bse)] = np.nan
    if wishart:
        fields |= {"wishart": wishart, "df_params": covariance.satterthwaite(directions, bse)}
    varying = varying_part(basis, classical.has_constant, np.eye(len(meat)))
    if kind == "CR2" and not adjusted.can_afford(len(varying)):
        covariance.wishart = lambda _: np.nan  # So the test and its degrees of freedom are NaN.
    overall = covariance.orthonormal_wald(varying, varying @ basis.projections[:, -1], df)
    fields |= {"meat": meat, "degenerate": degenerate, "bse": bse, "overall": overall}
    return type(classical)(**vars(classical) | fields)  # `replace` is slow with so many fields.


def _held(dataset: Dataset, kind: str) -> InMemory:
    if not isinstance(dataset, InMemory):
        raise InputError(f"{kind} errors need all the rows in memory, and these are streamed.")
    return dataset


def varying_part(basis: Basis, has_constant: bool, coordinates: Floats) -> Floats:
    """A vector or columns in the fit's orthonormal coordinates, less the constant's direction."""
    if basis.has_intercept:
        return coordinates[1:]
    if not has_constant:
        return coordinates
    axes: Floats = null_space(basis.solve_transposed(basis.factor.sums[None]).T)
    return axes.T @ coordinates


def _squared_scores(block: Block, centred: CentredFit) -> Floats:
    return per_repeat(np.square(centred.weighted_residuals(block)), block)


def _orthonormal_gram(
    dataset: Dataset, centred: CentredFit, basis: Basis, weigh: _RowWeights
) -> Floats:
    """The Gram matrix of the rows' orthonormal coordinates, under the weights from `weigh`."""
    if basis.factor.is_root or basis.condition > _SQUARABLE_CONDITION:
        return dataset.reduce(partial(_gram_of_q, centred=centred, weigh=weigh), add)
    squares: Floats = dataset.reduce(partial(_gram_of_x, centred=centred, weigh=weigh), add)
    return centred.inverse_root.T @ squares @ centred.inverse_root


def _gram_of_x(block: Block, centred: CentredFit, weigh: _RowWeights) -> Floats:
    return gram(block.X, weigh(block), centred.shift[:-1])


def _gram_of_q(block: Block, centred: CentredFit, weigh: _RowWeights) -> Floats:
    return reduce(add, (gram(found, weigh(rows))[1:, 1:] for rows, found in centred.chunks(block)))


def _by_leverage(block: Block, centred: CentredFit, power: int, absorbed: Floats | None) -> Floats:
    """White's estimator, with HC2's or HC3's correction for leverage."""
    meat = np.zeros((centred.rank,) * 2)
    for rows, q_rows in centred.chunks(block):
        leverage = leverages(rows, q_rows)
        if absorbed is not None:
            leverage += precisions(rows) * absorbed[rows.first_row :][: len(leverage)]
        correction = one_minus_leverage(leverage, np.inf) ** power
        meat += gram(q_rows, _squared_scores(rows, centred) / correction)[1:, 1:]
    return meat


def _is_singular(meat: Floats, scale: float) -> bool:
    """Every degenerate direction is in the meat's null space, so most fits need look no further."""
    return not exceeds(meat, ZERO_VARIANCE * scale)


def _unit_leverage_directions(block: Block, centred: CentredFit, scale: float) -> list[Floats]:
    found = [np.empty((centred.rank, 0))]
    weights = np.broadcast_to(precisions(block), len(block.y))
    squares = weights * np.square(centred.residuals(block))
    fitted = np.flatnonzero((weights > 0) & (squares <= _ZERO_SQUARED_RESIDUAL * scale))
    if len(fitted):
        for rows, q_rows in centred.chunks(Block(block.X[fitted], fitted, weights[fitted])):
            alone = q_rows[np.isnan(one_minus_leverage(leverages(rows, q_rows), np.nan))]
            found.append(alone.T / np.linalg.norm(alone, axis=1))
    return found


def _single_cluster_directions(
    dataset: Dataset, centred: CentredFit, basis: Basis, meats: list[Floats], scale: float
) -> Floats:
    """The directions that are zero outside one cluster, found without a matrix for each cluster.

    Hash each cluster to a number. Such a direction is an eigenvector of the Gram matrix weighted
    by the hashes, and over its rows the hashes have no variance.
    """
    found = [np.empty((centred.rank, 0))]
    for way, meat in enumerate(meats):
        if not _is_singular(meat, scale) or _halves_have_full_rank(dataset, centred, way):
            continue
        first, second = (
            _orthonormal_gram(dataset, centred, basis, partial(_hashes, way=way, power=power))
            for power in (1, 2)
        )
        means, axes = np.linalg.eigh(first)
        is_confined = _quadratic_forms(second, axes) - np.square(means) < _ZERO_HASH_VARIANCE
        found.append(axes[:, is_confined & (_quadratic_forms(meat, axes) < ZERO_VARIANCE * scale)])
    return np.hstack(found)


def _halves_have_full_rank(dataset: Dataset, centred: CentredFit, way: int) -> bool:
    """A direction within one cluster is zero on all the even clusters' rows, or all the odd ones'.

    So a sample of each with full rank proves that there is none.
    """
    halves = dataset.reduce(partial(_sampled_halves, centred=centred, way=way), add)
    return all(half.any() and not _is_singular(half, half.diagonal().max()) for half in halves)


def _sampled_halves(block: Block, centred: CentredFit, way: int) -> Floats:
    assert block.groups is not None
    n_rows, rank = len(block.y), centred.rank
    if is_sparse(block.X):  # A sample would miss some column.
        return np.zeros((2, rank, rank))
    rows = (np.arange(min(n_rows, _SAMPLED_PER_COLUMN * rank)) * _GOLDEN % 1 * n_rows).astype(int)
    rows = rows if block.weights is None else rows[block.weights[rows] > 0]
    q_rows, is_odd = centred.orthonormal(block.X[rows]), block.groups[rows, way] % 2 == 1
    return np.array([half.T @ half for half in (q_rows[is_odd], q_rows[~is_odd])])


def _hashes(block: Block, way: int, power: int) -> Floats:
    assert block.groups is not None
    hashes: Floats = (block.groups[:, way] * _GOLDEN % 1) ** power
    return hashes if block.weights is None else hashes * block.weights


def _quadratic_forms(matrix: Floats, columns: Floats) -> Floats:
    forms: Floats = np.einsum("ij,ij->j", columns, matrix @ columns)
    return forms
