"""Independent columns of Z = [1, X, Y], and the triangle R that solves for the others by them.

A column is dependent when the others explain it to within the rounding of their own entries. That
test knows nothing of units, and sees an offset only where it has truly used up the digits.

A Cholesky factor as good as QR's, for one pass that measures only its weak directions.

The columns Q = Z·R⁻¹ should be orthonormal. Between singular directions i and j they miss that by
ε/(σᵢσⱼ), so QᵀQ is known already except along the few small σ. Its Cholesky factor corrects R.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np
from scipy.linalg import blas

from zerogap.arrays import Floats, Indices
from zerogap.data.dataset import Block, Dataset
from zerogap.data.products import shifted, spans
from zerogap.least_squares.factor import EPSILON, Factor, lengths, pivoted_qr
from zerogap.linalg import cholesky
from zerogap.runtime.jit import compiled

_LEAST_PIVOT = 1e-12  # Below this, a pivot of a Gram matrix with a unit diagonal may be rounding.
_QR_ROUNDINGS = 64  # Generous for Householder's method on a few thousand rows.
_NONE = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class Basis:
    factor: Factor  # Without a shift where there is no intercept.
    norms: Floats  # The factor's.
    has_intercept: bool
    columns: Indices  # Positions in Z, the ones first. The ridge penalty is part of `triangle`.
    dependent: Indices
    triangle: Floats
    coupling: Floats  # R times the regressions on `columns` of the dependent columns, then of Y.
    condition: float
    error: float  # The relative error to expect of a solve.

    @property
    def rank(self) -> int:
        return len(self.columns) - self.has_intercept

    @property
    def targets(self) -> Indices:
        return np.arange(1 + self.factor.n_features, len(self.norms))

    def whiten(self, gradients: Floats) -> Floats:
        """R⁻ᵀg for each row g over the shifted [1, X], as columns."""
        return solve_upper(self.triangle, gradients.take(self.columns, axis=1).T, transposed=True)

    def unwhiten(self, whitened: Floats) -> Floats:
        """R⁻¹u for each column u, as rows over the shifted Z."""
        rows = np.zeros((whitened.shape[1], len(self.norms)))
        rows.T[self.columns] = solve_upper(self.triangle, whitened)
        return rows

    def unshift(self, rows: Floats) -> Floats:
        """Turn coefficients of the shifted Z into those of [1, X, Y] itself, in place."""
        _unshift(rows, self.factor.shift)
        return rows

    def regressions(self, shifted: Floats, regressed: Indices) -> Floats:
        """From solutions by `unwhiten`, rows θ such that [1, X, Y]·θ are their residuals."""
        rows = shifted.copy()
        for row, column in enumerate(regressed.tolist()):
            rows[row, column] = -1
        return self.unshift(rows)

    def assess(self, shifted: Floats, alpha: float) -> tuple[Floats, Floats]:
        """From the factor: each target's gradient over the shifted [1, X], and twice its loss."""
        rows, matrix, end = shifted.copy(), self.factor.matrix, 1 + self.factor.n_features
        rows[:, end:] = -np.eye(len(rows))
        image, slopes = rows @ matrix.T, rows[:, 1:end]
        with np.errstate(over="ignore"):
            gradient = image @ matrix[:, :end] if self.factor.is_root else image[:, :end]
            squares = (image * (image if self.factor.is_root else rows)).sum(axis=1)
        gradient[:, 1:] += alpha * slopes
        return gradient, np.maximum(squares + (alpha * slopes * slopes).sum(axis=1), 0)

    def root(self) -> Floats:
        """R·(the regression of each column of Z on the basis), in the order of Z."""
        order = np.argsort([*self.columns, *self.dependent, *self.targets])
        ones = np.zeros((len(self.columns), 1 - self.has_intercept))
        return np.hstack([ones, np.hstack([self.triangle, self.coupling])[:, order]])

    def reconciled(self, gradients: Floats) -> Floats:
        """Rows g, with each dependent column's entry taken from the others, free of rounding."""
        if len(self.dependent) == 0:
            return gradients
        reconciled = gradients.copy()
        recipes = self.coupling[:, : len(self.dependent)]
        reconciled[:, self.dependent] = self.whiten(gradients).T @ recipes
        return reconciled

    def whitener(self) -> Floats:
        """W such that the shifted [1, X]·W has orthonormal columns."""
        return self.unwhiten(np.eye(len(self.columns)))[:, : 1 + self.factor.n_features].T


@compiled
def _unshift(rows: Floats, shift: Floats) -> None:
    for row in rows:
        for column in range(len(shift)):
            row[0] -= row[1 + column] * shift[column]


def solve_upper(triangle: Floats, right: Floats, transposed: bool = False) -> Floats:
    if right.size == 0:
        return right
    return blas.dtrsm(1.0, triangle, right, 0, 0, transposed)  # type: ignore[no-any-return]


def noise(factor: Factor) -> Floats:
    """For each column of Z, the length of the errors from storing it and from factoring it."""
    norms = factor.norms
    factoring = factor.blur + EPSILON * (_QR_ROUNDINGS + math.sqrt(factor.n_rows) / 4)
    errors = factoring * norms
    errors[1:] += EPSILON * norms[0] * np.abs(factor.shift)
    return errors


def basis_of(factor: Factor, has_intercept: bool, alpha: float = 0.0) -> Basis:
    """From a Gram matrix, the condition may be infinite and the dependence is only suspected."""
    if not has_intercept:
        factor = factor.about(np.zeros_like(factor.shift))
    if factor.is_root:
        return _basis(factor, has_intercept, *_from_root(factor, has_intercept, alpha))
    first, end = 1 - has_intercept, 1 + factor.n_features
    square = factor.matrix[first:end, first:end]
    if alpha:
        square = square.copy()
        square.ravel()[(1 - first) * (len(square) + 1) :: len(square) + 1] += alpha
    if (triangle := cholesky.factor(square)) is not None:
        right = factor.matrix[first:end, end:]
        basis = _from_cholesky(factor, has_intercept, np.arange(first, end), _NONE, triangle, right)
        if basis.error * _LEAST_PIVOT < EPSILON:
            return basis
    order, triangle = _pivoted_cholesky(square, noise(factor)[first:end], has_intercept)
    columns, dependent = first + order[: len(triangle)], first + order[len(triangle) :]
    right = factor.matrix[:, np.append(dependent, np.arange(end, len(factor.matrix)))][columns]
    return _from_cholesky(factor, has_intercept, columns, dependent, triangle, right)


def _basis(
    factor: Factor,
    has_intercept: bool,
    columns: Indices,
    dependent: Indices,
    triangle: Floats,
    coupling: Floats,
) -> Basis:
    condition, excess = cholesky.conditioning(triangle, int(has_intercept))
    condition = condition if condition < math.inf else math.inf  # Not NaN.
    loss = condition * excess
    error = EPSILON * (loss if factor.is_root else loss * loss) + factor.blur
    parts = columns, dependent, triangle, coupling
    return Basis(factor, factor.norms, has_intercept, *parts, condition, error)


def _from_cholesky(
    factor: Factor,
    has_intercept: bool,
    columns: Indices,
    dependent: Indices,
    triangle: Floats,
    right: Floats,
) -> Basis:
    coupling = solve_upper(triangle, right, transposed=True)
    return _basis(factor, has_intercept, columns, dependent, triangle, coupling)


def _pivoted_cholesky(
    square: Floats, errors: Floats, has_intercept: bool
) -> tuple[Indices, Floats]:
    """Of two columns that say the same, it takes the one with less rounding, or else the first."""
    scale = np.sqrt(square.diagonal())
    scale[scale == 0] = 1
    scale *= np.log2(2 + errors / (EPSILON * scale)).round() / 8 + np.arange(len(scale)) / (
        10 * len(scale)
    )
    scale[0] /= 1 + 9 * has_intercept  # The ones, now the longest column, come before all.
    order, triangle = cholesky.pivoted_factor(square / np.outer(scale, scale), _LEAST_PIVOT)
    return order, np.asfortranarray(triangle * scale[order[: len(triangle)]])


def _from_root(
    factor: Factor, has_intercept: bool, alpha: float
) -> tuple[Indices, Indices, Floats, Floats]:
    n_features, root = factor.n_features, factor.matrix
    centred = root[int(has_intercept) :, 1:]  # Only the first row of the root involves the ones.
    if alpha:
        centred = np.vstack([centred, math.sqrt(alpha) * np.eye(n_features, centred.shape[1])])
    scale = np.maximum(noise(factor)[1 : 1 + n_features], EPSILON * math.sqrt(alpha))
    scale[scale == 0] = 1
    rotation, upper, order = pivoted_qr(centred[:, :n_features] / scale)
    rank = int(np.count_nonzero(np.abs(upper.diagonal()) > 1))
    explained = rotation[:, :rank].T @ centred[:, n_features:]
    rows = np.hstack([upper[:rank] * scale[order], explained])
    order = order.astype(np.intp) + 1
    if has_intercept:
        order, rank = np.append(0, order), rank + 1
        top = root[0, [*order, *range(1 + n_features, root.shape[1])]]
        rows = np.vstack([top, np.hstack([np.zeros((rank - 1, 1)), rows])])
    return order[:rank], order[rank:], np.asfortranarray(rows[:, :rank]), rows[:, rank:]


_ACCURATE = 1e-11
_LEAST_ROWS = 4096  # Slicing a sparse matrix more finely costs more than multiplying it.


def sharpened(dataset: Dataset, basis: Basis) -> Basis:
    if basis.factor.is_root or basis.error <= _ACCURATE:
        return basis
    left, values, _ = np.linalg.svd(basis.triangle / lengths(basis.triangle))
    weak = left[:, values**2 * _ACCURATE < EPSILON * values[0] ** 2]
    directions = basis.unwhiten(weak)[:, : 1 + dataset.n_features].T
    products = partial(
        _products, directions=directions, shift=basis.factor.shift[: dataset.n_features]
    )
    errors = basis.whiten(dataset.reduce(products, add).T) - weak
    errors -= weak @ (weak.T @ errors) / 2  # Counted in both of the next line's terms.
    upper = cholesky.factor_with_numpy(np.eye(len(left)) + errors @ weak.T + weak @ errors.T)
    if upper is None:
        return basis
    return replace(
        basis,
        triangle=np.asfortranarray(upper @ basis.triangle),
        coupling=solve_upper(upper, basis.coupling, transposed=True),
        error=max(_ACCURATE, EPSILON * basis.condition),
    )


def _products(block: Block, directions: Floats, shift: Floats) -> Floats:
    """ZᵀDZ·directions, for the shifted Z = [1, X]."""
    total = np.zeros_like(directions)
    for span in spans(len(block.y), len(shift), least=_LEAST_ROWS):
        rows = shifted(block.X[span], shift)
        images = rows @ directions[1:] + directions[0]
        if block.weights is not None:
            images *= block.weights[span, None]
        total[0] += images.sum(axis=0)
        total[1:] += rows.T @ images
    return total
