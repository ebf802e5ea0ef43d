"""Further columns, regressed on a fit's own columns and effects: what its tests are made of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block
from zerogap.data.groups import is_nested
from zerogap.data.products import times
from zerogap.inference.result import Inference
from zerogap.inference.within import WithinInference
from zerogap.least_squares.effects.absorb import Absorber
from zerogap.least_squares.factor import lengths

_EXPLAINED = 1e-7  # Of a column's length: a fit that leaves less of it leaves only rounding.
_DEPENDENT = 1e-10  # The same for the squares of indicators.
_MAX_LEVELS, _MAX_ENTRIES = 3000, 100_000_000  # Of effects that are written out as columns.

Effect = tuple[Array, int]  # Each row's level, and the number of levels.


def effects_of(fit: Inference) -> list[Effect]:
    if not isinstance(fit, WithinInference) or fit.effect_codes is None:
        return []
    return list(zip(fit.effect_codes, fit.effect_sizes, strict=True))


def less_effects(columns: Floats, effects: list[Effect], weights: Floats | None) -> Floats:
    if not (effects and columns.size):
        return columns
    codes, sizes = zip(*effects, strict=True)
    return Absorber(np.array(codes), sizes, weights).project(list(columns.T)).residuals.T


@dataclass(frozen=True, eq=False)
class Auxiliary:
    """Columns have an entry for each row of `block`, and products are under its weights."""

    fit: Inference
    block: Block

    @cached_property
    def roots(self) -> Floats:
        """Of the weights, as a column."""
        weights = np.ones(len(self.block.y)) if self.block.weights is None else self.block.weights
        return np.sqrt(weights)[:, None]

    @cached_property
    def present(self) -> Array:
        return self.roots[:, 0] > 0

    @cached_property
    def residuals(self) -> Floats:
        """The fit's own, times the roots of the weights."""
        return self.fit.centred.residuals(self.block) * self.roots[:, 0]

    def q_rows(self) -> Floats:
        """Orthonormal columns that span the fit's own, times the roots of the weights."""
        return self.fit.centred.orthonormal(self.block.X) * self.roots

    def effect_axes(self, clusters: Array | None = None) -> Floats | None:
        """The same for what the effects add to those within the clusters; None if too many."""
        within: list[Effect] = []
        across: list[Effect] = []
        for effect in effects_of(self.fit):
            (within if clusters is not None and is_nested(*effect, clusters) else across).append(
                effect
            )
        n_rows, n_levels = len(self.roots), sum(size for _, size in across)
        if not across:
            return np.empty((n_rows, 0))
        if n_levels > _MAX_LEVELS or n_levels * n_rows > _MAX_ENTRIES:
            return None
        indicators = np.vstack([np.arange(size)[:, None] == codes for codes, size in across]).T
        indicators = indicators / np.sqrt(np.square(self.roots[:, 0]) @ indicators)
        columns = less_effects(indicators, within, self.block.weights) * self.roots
        squares, axes = np.linalg.eigh(columns.T @ columns)
        return np.asarray(
            columns @ (axes[:, squares > _DEPENDENT] / np.sqrt(squares[squares > _DEPENDENT]))
        )

    def coordinates(self, columns: Floats) -> Floats:
        """Those of the columns' fitted values, in the fit's orthonormal basis."""
        weighted, first = columns * np.square(self.roots), 0
        total = np.zeros((self.fit.centred.rank, columns.shape[1]))
        for _, q_rows in self.fit.centred.chunks(self.block):
            total += q_rows.T @ weighted[first : (first := first + len(q_rows))]
        return total

    def remainder(self, columns: Floats) -> Floats:
        """The columns' residuals, times the roots of the weights."""
        centred = self.fit.centred
        columns = less_effects(columns, effects_of(self.fit), self.block.weights)
        theta = centred.inverse_root @ self.coordinates(columns)
        fitted = theta[0] + times(self.block.X, theta[1:], centred.shift[:-1])
        return np.asarray((columns - fitted) * self.roots)

    def new_axes(self, columns: Floats) -> Floats:
        """An orthonormal basis of what the columns would add to the fit."""
        sizes = lengths(columns * self.roots)
        left, singular, _ = np.linalg.svd(
            self.remainder(columns / np.where(sizes, sizes, 1)), False
        )
        added: Array = left[:, singular > _EXPLAINED]
        return added
