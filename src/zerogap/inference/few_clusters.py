"""Clustered inference that stays honest with few clusters: CR2 and CR3.

Rows are multiplied by the roots of their weights, and Q is an orthonormal basis of the design, so
cluster g's block of the hat matrix is Q_g·Q_gᵀ. CR2 and CR3 multiply its residuals by
(I - Q_g·Q_gᵀ) to the powers -1/2 and -1. An effect that lies within the clusters changes none of
these results, and so can stay absorbed; any other must be among the columns of Q.

Bell and McCaffrey (2002), "Bias reduction in standard errors for linear regression with multi-stage
samples". Pustejovsky and Tipton (2018), "Small-sample methods for cluster-robust variance
estimation and hypothesis testing in fixed effects models".
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.groups import numbered
from zerogap.errors import InputError
from zerogap.inference.auxiliary import Auxiliary
from zerogap.inference.clusters import group_sums
from zerogap.inference.influence import one_minus_leverage

POWERS = {"CR2": 0.5, "CR3": 1.0}
_ENTRIES_AT_ONCE = 1 << 20
_MOST_WORK = 2e10  # Multiplications, for a test that nobody has asked for.


@dataclass(frozen=True, eq=False)
class ClusteredRows:
    """Those of positive weight. The fit's own `rank` coordinates come first in Q."""

    q_rows: Floats
    rank: int
    residuals: Floats
    clusters: Indices  # Numbered from 0, with none empty.

    @classmethod
    def of(cls, rows: Auxiliary, purpose: str) -> "ClusteredRows":
        groups = rows.block.groups
        assert groups is not None
        if groups.shape[1] > 1:
            raise InputError(f"{purpose} takes clusters in one way, not {groups.shape[1]}.")
        clusters, labels = numbered(groups[rows.present, 0])
        if len(labels) < 2:
            raise InputError("Clustered standard errors need at least two clusters.")
        if (axes := rows.effect_axes(groups[:, 0])) is None:
            raise InputError(
                f"{purpose} needs a column for each level of the effects that cut across the "
                "clusters, and they are too many. Cluster by the largest effect, or use "
                "cov_type='cluster'."
            )
        q_rows = np.hstack([rows.q_rows(), axes])[rows.present]
        return cls(q_rows, rows.fit.centred.rank, rows.residuals[rows.present], clusters)

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.clusters)

    def sums(self, rows: Floats, weights: Floats) -> Floats:
        return group_sums(rows, self.clusters, weights, len(self.sizes))

    def stacks(self) -> Iterator[Indices]:
        """The rows of several clusters of one size, a cluster to a line."""
        order, starts = np.argsort(self.clusters, kind="stable"), self.sizes.cumsum() - self.sizes
        for size in np.unique(self.sizes):
            rows = order[starts[self.sizes == size, None] + np.arange(size)]
            count = 1 + rows.size * self.q_rows.shape[1] // _ENTRIES_AT_ONCE
            yield from np.array_split(rows, min(count, len(rows)))


class Adjusted:
    """The rows of Q, with each cluster's multiplied by that power of I - Q_g·Q_gᵀ."""

    def __init__(self, rows: ClusteredRows, power: float) -> None:
        self._rows, rank = rows, rows.rank
        self._adjusted, confined = rows.q_rows[:, :rank].copy(), []
        for stack in rows.stacks():
            # The smaller of Q_g·Q_gᵀ and Q_gᵀ·Q_g has all the eigenvalues that matter.
            Q = rows.q_rows[stack]
            is_short, transposed = Q.shape[1] < Q.shape[2], Q.swapaxes(1, 2)
            leverages, axes = np.linalg.eigh(Q @ transposed if is_short else transposed @ Q)
            unexplained = one_minus_leverage(leverages, np.inf)
            scaled = axes * unexplained[:, None] ** -power
            in_basis = transposed[:, :rank] @ axes if is_short else axes[:, :rank]
            directions = in_basis.swapaxes(1, 2)
            self._adjusted[stack] = scaled @ directions if is_short else Q @ (scaled @ directions)
            confined.append(directions[np.isinf(unexplained)])
        scores = rows.sums(self._adjusted, rows.residuals)
        self.meat: Floats = scores.T @ scores
        self.degenerate: Floats = np.vstack(confined).T  # Zero outside one cluster.

    def can_afford(self, count: int) -> bool:
        """Whether `degrees_of_freedom` takes no more than seconds for so many directions."""
        fewer, more = sorted((len(self._rows.sizes), self._rows.q_rows.shape[1]))
        return (fewer * count) ** 2 * more <= _MOST_WORK

    def degrees_of_freedom(self, directions: Floats) -> float:
        """Of the Wishart distribution whose total variance is that of these rows' CR2 covariance.

        The rows are orthonormal. For one, this is Satterthwaite's figure.
        """
        rows, count = self._rows, len(directions)
        weights = self._adjusted @ directions.T
        # The covariance is a quadratic form in the errors, with blocks δ_gh·own_g - Z_gᵀZ_h.
        own = np.stack([rows.sums(weights, column) for column in weights.T], axis=2)
        Z = np.stack([rows.sums(rows.q_rows, column) for column in weights.T], axis=2)
        shared = Z.transpose(0, 2, 1) @ Z
        flat = Z.reshape(len(Z), -1)
        traces = flat @ flat.T if len(flat) < flat.shape[1] else flat.T @ flat
        squares = np.square(traces).sum()
        crossed = squares if count == 1 else _crossed_traces(Z)
        variance = squares + crossed + _spread(own - shared) - _spread(shared)
        return count * (count + 1) / float(variance) if variance > 0 else math.nan


def _crossed_traces(Z: Floats) -> float:
    """Σ tr((Z_gᵀZ_h)²) over pairs of clusters, which is the same with Z's first axes exchanged."""
    blocks = Z if len(Z) < Z.shape[1] else Z.transpose(1, 0, 2)
    products = (block.T @ blocks for block in blocks)
    return float(sum(np.einsum("hst,hts", each, each) for each in products))


def _spread(blocks: Floats) -> float:
    return float(np.square(blocks).sum() + np.square(blocks.trace(axis1=1, axis2=2)).sum())
