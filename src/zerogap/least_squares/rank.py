"""Numerical rank: a basis of independent columns of Z = [1, X, Y], and what depends on them.

A column is dependent when the others explain it to within the rounding of their own entries. That
test knows nothing of units, and sees an offset only where it has truly used up the digits. The
basis comes from Cholesky of a Gram matrix, pivoted if need be, or from a root's QR with pivoting
(Businger and Golub, 1965, "Linear least squares solutions by Householder transformations").
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np
from scipy.linalg import blas, lapack

from zerogap.arrays import Floats, Indices
from zerogap.data.dataset import Block, Dataset
from zerogap.data.products import shifted, spans
from zerogap.least_squares.factor import EPSILON, Factor, lengths, pivoted_qr
from zerogap.linalg import cholesky
from zerogap.runtime.jit import compiled

_MIN_PIVOT = 1e-12  # Below this, a pivot of a Gram matrix with a unit diagonal may be rounding.
_QR_ROUNDINGS = 64  # Generous for Householder's method on a few thousand rows.
_QR2_ERROR = 1e-11  # Cholesky QR2 corrects a factor until its solves are this accurate.
_MIN_CHUNK_ROWS = 4096  # Slicing a sparse matrix more finely costs more than multiplying it.
_STANDARD_ERRORS = 4  # A dependent column's coefficient within so many of zero is rounding.
_LIKE_UNITS = 100  # The most that a dependent column may be a multiple of another in like units.
_NONE = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class Basis:
    """Independent columns of the weighted Z, as QR with R in `triangle`."""

    factor: Factor  # Without a shift where there is no intercept.
    norms: Floats  # The factor's.
    has_intercept: bool
    columns: Indices  # Positions in Z, the ones first. The ridge penalty is part of `triangle`.
    dependent: Indices
    triangle: Floats
    projections: Floats  # Qᵀ times the dependent columns, then times Y.
    condition: float
    error: float  # The relative error to expect of a solve.

    @property
    def rank(self) -> int:
        return len(self.columns) - self.has_intercept

    @property
    def targets(self) -> Indices:
        return np.arange(1 + self.factor.n_features, len(self.norms))

    def solve_transposed(self, gradients: Floats) -> Floats:
        """R⁻ᵀg for each row g over the shifted [1, X], as columns."""
        return solve_upper(self.triangle, gradients.take(self.columns, axis=1).T, transposed=True)

    def solve(self, coordinates: Floats) -> Floats:
        """R⁻¹u for each column u, as rows over the shifted Z."""
        rows = np.zeros((coordinates.shape[1], len(self.norms)))
        rows.T[self.columns] = solve_upper(self.triangle, coordinates)
        return rows

    def unshift(self, rows: Floats) -> Floats:
        """Turn coefficients of the shifted Z into those of [1, X, Y] itself, in place."""
        _unshift(rows, self.factor.shift)
        return rows

    def regressions(self, shifted: Floats, regressed: Indices) -> Floats:
        """From solutions by `solve`, rows θ such that [1, X, Y]·θ are their residuals."""
        rows = shifted.copy()
        for row, column in enumerate(regressed.tolist()):
            rows[row, column] = -1
        return self.unshift(rows)

    def gradient_and_squares(self, shifted: Floats, alpha: float) -> tuple[Floats, Floats]:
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
        """QᵀZ: a root of the Gram matrix, with its columns in the order of Z."""
        order = np.argsort([*self.columns, *self.dependent, *self.targets])
        ones = np.zeros((len(self.columns), 1 - self.has_intercept))
        return np.hstack([ones, np.hstack([self.triangle, self.projections])[:, order]])

    def consistent(self, gradients: Floats) -> Floats:
        """Rows g, with each dependent column's entry taken from the others, free of rounding."""
        if len(self.dependent) == 0:
            return gradients
        consistent = gradients.copy()
        coefficients = self.projections[:, : len(self.dependent)]
        consistent[:, self.dependent] = self.solve_transposed(gradients).T @ coefficients
        return consistent

    def inverse_root(self) -> Floats:
        """R⁻¹ over the shifted [1, X], with zeros for the columns outside the basis."""
        inverse = np.zeros((1 + self.factor.n_features, len(self.columns)))
        if len(self.columns):
            inverse[self.columns] = lapack.dtrtri(self.triangle)[0]
        return inverse


@compiled
def _unshift(rows: Floats, shift: Floats) -> None:
    for row in rows:
        for column in range(len(shift)):
            row[0] -= row[1 + column] * shift[column]


def solve_upper(triangle: Floats, right: Floats, transposed: bool = False) -> Floats:
    if right.size == 0:
        return right
    solution: Floats = blas.dtrsm(1.0, triangle, right, 0, 0, transposed)
    return solution


def rounding_errors(factor: Factor) -> Floats:
    """For each column of Z, the length of the errors from storing it and from factoring it."""
    norms = factor.norms
    factoring = factor.relative_error + EPSILON * (_QR_ROUNDINGS + math.sqrt(factor.n_rows) / 4)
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
        diagonal = square.ravel()[:: len(square) + 1]
        diagonal[1 - first :] += alpha  # The intercept has no penalty.
    if (triangle := cholesky.factor(square)) is not None:
        right = factor.matrix[first:end, end:]
        basis = _from_cholesky(factor, has_intercept, np.arange(first, end), _NONE, triangle, right)
        if basis.error * _MIN_PIVOT < EPSILON:
            return basis
    order, triangle = _pivoted_cholesky(square, rounding_errors(factor)[first:end], has_intercept)
    columns, dependent = first + order[: len(triangle)], first + order[len(triangle) :]
    right = factor.matrix[:, np.append(dependent, np.arange(end, len(factor.matrix)))][columns]
    return _from_cholesky(factor, has_intercept, columns, dependent, triangle, right)


def _basis(
    factor: Factor,
    has_intercept: bool,
    columns: Indices,
    dependent: Indices,
    triangle: Floats,
    projections: Floats,
) -> Basis:
    condition, excess = cholesky.conditioning(triangle, int(has_intercept))
    condition = condition if condition < math.inf else math.inf  # Not NaN.
    amplification = condition * excess
    error = (
        EPSILON * (amplification if factor.is_root else amplification * amplification)
        + factor.relative_error
    )
    parts = columns, dependent, triangle, projections
    return Basis(factor, factor.norms, has_intercept, *parts, condition, error)


def _from_cholesky(
    factor: Factor,
    has_intercept: bool,
    columns: Indices,
    dependent: Indices,
    triangle: Floats,
    right: Floats,
) -> Basis:
    projections = solve_upper(triangle, right, transposed=True)
    return _basis(factor, has_intercept, columns, dependent, triangle, projections)


def _pivoted_cholesky(
    square: Floats, errors: Floats, has_intercept: bool
) -> tuple[Indices, Floats]:
    """Of two columns that say the same, it takes the one with less rounding, or else the first."""
    scale = np.sqrt(square.diagonal())
    scale[scale == 0] = 1
    lost_bits = np.log2(2 + errors / (EPSILON * scale)).round()
    scale *= lost_bits / 8 + np.arange(len(scale)) / (10 * len(scale))
    if has_intercept:  # The ones become the longest column, and so the first pivot.
        scale[0] /= 10
    order, triangle = cholesky.pivoted_factor(square / np.outer(scale, scale), _MIN_PIVOT)
    return order, np.asfortranarray(triangle * scale[order[: len(triangle)]])


def _from_root(
    factor: Factor, has_intercept: bool, alpha: float
) -> tuple[Indices, Indices, Floats, Floats]:
    n_features, root = factor.n_features, factor.matrix
    centred = root[int(has_intercept) :, 1:]  # Only the first row of the root involves the ones.
    if alpha:
        centred = np.vstack([centred, math.sqrt(alpha) * np.eye(n_features, centred.shape[1])])
    scale = np.maximum(rounding_errors(factor)[1 : 1 + n_features], EPSILON * math.sqrt(alpha))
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


def cholesky_qr2(dataset: Dataset, basis: Basis) -> Basis:
    """A Cholesky factor made as good as QR's, by a second pass over its weak directions alone.

    The columns of Q = Z·R⁻¹ should be orthonormal. Between singular directions i and j they miss
    that by ε/(σᵢσⱼ), so QᵀQ is known already except along the few small σ. Its Cholesky factor
    corrects R (Fukaya, Nakatsukasa, Yanagisawa and Yamamoto, 2014, "CholeskyQR2").
    """
    if basis.factor.is_root or basis.error <= _QR2_ERROR:
        return basis
    left, values, _ = np.linalg.svd(basis.triangle / lengths(basis.triangle))
    weak = left[:, values**2 * _QR2_ERROR < EPSILON * values[0] ** 2]
    directions = basis.solve(weak)[:, : 1 + dataset.n_features].T
    products = partial(
        _gram_times, directions=directions, shift=basis.factor.shift[: dataset.n_features]
    )
    errors = basis.solve_transposed(dataset.reduce(products, add).T) - weak
    errors -= weak @ (weak.T @ errors) / 2  # Counted in both of the next line's terms.
    upper = cholesky.factor_with_numpy(np.eye(len(left)) + errors @ weak.T + weak @ errors.T)
    if upper is None:
        return basis
    return replace(
        basis,
        triangle=np.asfortranarray(upper @ basis.triangle),
        projections=solve_upper(upper, basis.projections, transposed=True),
        error=max(_QR2_ERROR, EPSILON * basis.condition),
    )


def _gram_times(block: Block, directions: Floats, shift: Floats) -> Floats:
    """ZᵀDZ·directions, for the shifted Z = [1, X]."""
    total = np.zeros_like(directions)
    for span in spans(len(block.y), len(shift), least=_MIN_CHUNK_ROWS):
        rows = shifted(block.X[span], shift)
        images = rows @ directions[1:] + directions[0]
        if block.weights is not None:
            images *= block.weights[span, None]
        total[0] += images.sum(axis=0)
        total[1:] += rows.T @ images
    return total


@dataclass(frozen=True, eq=False)
class Dependence:
    """[1, X][:, dependent] = [1, X][:, columns]·coefficients."""

    columns: Indices
    dependent: Indices
    coefficients: Floats
    significant: Floats  # The same, with exact zeros in place of rounding.
    sizes: Floats  # The lengths of `columns`.

    @property
    def unidentified(self) -> Indices:
        """The positions in [1, X] whose coefficients the data do not determine."""
        return np.sort(np.concatenate([self.columns[self.significant.any(axis=1)], self.dependent]))

    def null_space(self) -> Floats:
        """Columns v such that [1, X]·v = 0."""
        null = np.zeros((1 + max([*self.columns, *self.dependent]), len(self.dependent)))
        null[self.columns], null[self.dependent] = self.significant, -np.eye(len(self.dependent))
        return null

    def minimum_norm(self, theta: Floats) -> Floats:
        """Rows θ over [1, X] with the same fitted values and the least norm, intercept aside."""
        basic = theta[:, self.columns] + theta[:, self.dependent] @ self.coefficients.T
        involved = self.significant.any(axis=1) & (self.columns > 0)
        count = int(involved.sum())
        shares = _least_norm(self.significant[involved], self.sizes[involved], basic[:, involved])
        # This keeps the fitted values.
        unshared = self.coefficients - self.significant * involved[:, None]
        minimum_norm = np.zeros_like(theta)
        minimum_norm[:, self.dependent] = shares[:, count:]
        basic[:, involved] = shares[:, :count]
        minimum_norm[:, self.columns] = basic - shares[:, count:] @ unshared.T
        return minimum_norm


def _least_norm(coefficients: Floats, sizes: Floats, basic: Floats) -> Floats:
    """For each row of `basic`, the shortest row (u, v) with u + coefficients·v equal to it."""
    count, n_dependent = coefficients.shape
    if count == 0:
        return np.zeros((len(basic), n_dependent))
    if n_dependent < count and np.abs(coefficients).max() < _LIKE_UNITS:
        # Taking out the null space's part is then as accurate, and a far smaller problem.
        null = pivoted_qr(np.vstack([coefficients, -np.eye(n_dependent)]))[0]
        shares = -(basic @ null[:count]) @ null[count:].T
        return np.hstack([basic - shares @ coefficients.T, shares])
    # Sorting and pivoting make units harmless.
    system, rights = np.vstack([np.eye(count), coefficients.T]) * sizes, basic * sizes
    order = np.argsort(-np.abs(system).max(axis=1), kind="stable")
    rotation, upper, pivots = pivoted_qr(system[order])
    rows = (rotation @ solve_upper(upper, rights[:, pivots].T, transposed=True)).T
    return rows[:, np.argsort(order)]


def dependence_of(basis: Basis) -> Dependence:
    """As far as the factor alone can tell."""
    coefficients = dependent_coefficients(basis)
    inflation = 1.0 if basis.factor.is_root else basis.condition
    return dependence_within(
        basis, coefficients, inflation * rounding_residuals(basis, coefficients)
    )


def dependent_coefficients(basis: Basis) -> Floats:
    """The regression of each dependent column on the basis, as a column."""
    coefficients = solve_upper(basis.triangle, basis.projections[:, : len(basis.dependent)])
    if basis.has_intercept:
        shift = basis.factor.shift
        coefficients[0] += (
            shift[basis.dependent - 1] - shift[basis.columns[1:] - 1] @ coefficients[1:]
        )
    return coefficients


def rounding_residuals(basis: Basis, coefficients: Floats) -> Floats:
    """The length of the residual that rounding alone would leave of each dependent column."""
    errors = rounding_errors(basis.factor)
    errors[0] = 0  # The ones are exact.
    return np.hypot(lengths(errors[basis.columns, None] * coefficients), errors[basis.dependent])


def dependence_within(basis: Basis, coefficients: Floats, tolerances: Floats) -> Dependence:
    """Less the coefficients that residuals as long as `tolerances` could account for."""
    inverse = basis.inverse_root()
    inverse[0] -= basis.factor.shift[: basis.factor.n_features] @ inverse[1:]
    errors = np.outer(lengths(inverse.T)[basis.columns], tolerances)
    significant = np.where(np.abs(coefficients) > _STANDARD_ERRORS * errors, coefficients, 0.0)
    return Dependence(
        basis.columns, basis.dependent, coefficients, significant, basis.norms[basis.columns]
    )
