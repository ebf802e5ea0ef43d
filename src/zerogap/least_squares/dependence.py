"""Dependent columns: which coefficients they leave undetermined, and the shortest solution."""

from dataclasses import dataclass

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.least_squares.basis import Basis, noise, solve_upper
from zerogap.least_squares.factor import lengths, pivoted_qr
from zerogap.least_squares.refinement import refine
from zerogap.matrix.dataset import Dataset

_STANDARD_ERRORS = 4  # A term of a recipe that is within so many of zero is rounding.


@dataclass(frozen=True, eq=False)
class Dependence:
    """[1, X][:, dependent] = [1, X][:, columns]·recipes."""

    columns: Indices
    dependent: Indices
    recipes: Floats
    clean: Floats  # The recipes, with exact zeros in place of rounding.
    sizes: Floats  # The lengths of `columns`.

    @property
    def unidentified(self) -> Indices:
        """The positions in [1, X] whose coefficients the data do not determine."""
        return np.sort(np.concatenate([self.columns[self.clean.any(axis=1)], self.dependent]))

    def null_space(self) -> Floats:
        """Columns v such that [1, X]·v = 0."""
        null = np.zeros((1 + max([*self.columns, *self.dependent]), len(self.dependent)))
        null[self.columns], null[self.dependent] = self.clean, -np.eye(len(self.dependent))
        return null

    def shortest(self, theta: Floats) -> Floats:
        """Rows θ over [1, X] with the same fitted values and the least norm, intercept aside."""
        basic = theta[:, self.columns] + theta[:, self.dependent] @ self.recipes.T
        involved = self.clean.any(axis=1) & (self.columns > 0)
        count, sizes = int(involved.sum()), self.sizes[involved]
        system = np.vstack([np.eye(count), self.clean[involved].T]) * sizes
        shares = _least_norm(system, basic[:, involved] * sizes)
        unshared = self.recipes - self.clean * involved[:, None]  # It keeps the fitted values.
        shortest = np.zeros_like(theta)
        shortest[:, self.dependent] = shares[:, count:]
        basic[:, involved] = shares[:, :count]
        shortest[:, self.columns] = basic - shares[:, count:] @ unshared.T
        return shortest


def _least_norm(system: Floats, rights: Floats) -> Floats:
    """The shortest rows x with x·system = rights. Sorting and pivoting make units harmless."""
    if system.size == 0:
        return np.zeros((len(rights), len(system)))
    order = np.argsort(-np.abs(system).max(axis=1), kind="stable")
    rotation, upper, pivots = pivoted_qr(system[order])
    rows = (rotation @ solve_upper(upper, rights[:, pivots].T, transposed=True)).T
    return rows[:, np.argsort(order)]


def dependence_of(basis: Basis) -> Dependence:
    """As far as the factor alone can tell."""
    recipes = _recipes(basis)
    inflation = 1.0 if basis.factor.is_root else basis.condition
    return _cleaned(basis, recipes, inflation * _levels(basis, recipes))


def confirmed_dependence(dataset: Dataset, basis: Basis) -> Dependence | None:
    """What a Gram matrix suspects, checked on the rows. None if a column is merely close."""
    recipes, left = _recipes(basis), np.zeros(len(basis.dependent))
    if (varying := basis.norms[basis.dependent] > 0).any():
        regressed = basis.dependent[varying]
        start = basis.regressions(
            basis.unwhiten(basis.coupling[:, : len(left)][:, varying]), regressed
        )
        refined = refine(dataset, basis, start, basis.norms[regressed])
        recipes[:, varying], left[varying] = refined.theta[:, basis.columns].T, refined.squares
    levels = _levels(basis, recipes)
    return _cleaned(basis, recipes, levels) if (np.sqrt(left) <= levels).all() else None


def _recipes(basis: Basis) -> Floats:
    recipes = solve_upper(basis.triangle, basis.coupling[:, : len(basis.dependent)])
    if basis.has_intercept:
        shift = basis.factor.shift
        recipes[0] += shift[basis.dependent - 1] - shift[basis.columns[1:] - 1] @ recipes[1:]
    return recipes


def _levels(basis: Basis, recipes: Floats) -> Floats:
    """The length of the residual that rounding alone would leave of each dependent column."""
    errors = noise(basis.factor)
    errors[0] = 0  # The ones are exact.
    return np.hypot(lengths(errors[basis.columns, None] * recipes), errors[basis.dependent])


def _cleaned(basis: Basis, recipes: Floats, levels: Floats) -> Dependence:
    inverse = basis.unshift(basis.unwhiten(np.eye(len(basis.columns))))
    doubt = np.outer(lengths(inverse[:, basis.columns]), levels)
    clean = np.where(np.abs(recipes) > _STANDARD_ERRORS * doubt, recipes, 0.0)
    return Dependence(basis.columns, basis.dependent, recipes, clean, basis.norms[basis.columns])
