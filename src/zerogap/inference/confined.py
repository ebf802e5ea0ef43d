"""The estimates that rest on one cluster or one row, in a fit with absorbed effects.

Taking out the effects spreads a column that was zero outside one cluster over all the rows. It can
still be told: without that cluster, the effects explain it. So leave out half of the candidates,
keep the directions that the effects then explain, and halve again. In most fits a small sample of
the other rows shows at once that there is none.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block
from zerogap.data.groups import numbered
from zerogap.inference.influence import CentredFit
from zerogap.least_squares.effects.absorb import Absorber

_EXPLAINED = 1e-13  # Of a direction's squared length. Absorbing leaves errors far below it.
_SAMPLE_ROWS, _SAMPLE_GROUPS, _GROWTH = 1000, 4, 8


@dataclass(frozen=True, eq=False)
class ConfinedSearch:
    """`groups` numbers each row's cluster, from zero to below `n_groups`."""

    centred: CentredFit
    block: Block
    effect_codes: Array
    groups: Array
    n_groups: int

    def among(self, candidates: Array, directions: Floats | None = None) -> Iterator[Floats]:
        """Orthonormal columns that, with some effects added, are zero outside one candidate."""
        directions = np.eye(self.centred.rank) if directions is None else directions
        for half in filter(len, (candidates[::2], candidates[1::2])):
            left = self._explained_without(half, directions)
            if len(half) == 1:
                yield left
            elif left.size:
                yield from self.among(half, left)

    def _explained_without(self, left_out: Array, directions: Floats) -> Floats:
        """Samples are of whole groups, since scattered rows would be alone in their levels."""
        limit = max(_SAMPLE_GROUPS, _SAMPLE_ROWS * self.n_groups // len(self.groups))
        while directions.size:
            rows, is_kept = np.flatnonzero(self.groups < limit), np.ones(limit, bool)
            is_kept[left_out[left_out < limit]] = False
            directions = self._explained_in(rows[is_kept[self.groups[rows]]], directions)
            if limit >= self.n_groups:
                break
            limit *= _GROWTH
        return directions

    def _explained_in(self, rows: Array, directions: Floats) -> Floats:
        if not len(rows):
            return directions
        weights = None if self.block.weights is None else self.block.weights[rows]
        codes, labels = zip(*(numbered(own[rows]) for own in self.effect_codes), strict=True)
        absorber = Absorber(np.array(codes), list(map(len, labels)), weights, n_jobs=1)
        columns = self.centred.orthonormal(self.block.X[rows]) @ directions
        left = absorber.project(list(columns.T)).residuals
        squares, axes = np.linalg.eigh((left if weights is None else left * weights) @ left.T)
        return np.asarray(directions @ axes[:, squares < _EXPLAINED])
