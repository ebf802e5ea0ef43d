"""Independent columns of Z = [1, X, Y], and the triangle R that solves for the others by them.

A column is dependent when the others explain it to within the rounding of their own entries. That
test knows nothing of units, and sees an offset only where it has truly used up the digits.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, qr

from zerogap.arrays import Floats, Indices
from zerogap.least_squares.conditioning import conditioning
from zerogap.least_squares.factor import EPSILON, Factor, lengths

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
    leftover: Floats  # What those leave of each target's sum of squares.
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
        return _solve(self.triangle, gradients.take(self.columns, axis=1).T, transposed=True)

    def unwhiten(self, whitened: Floats) -> Floats:
        """R⁻¹u for each column u, as rows over the shifted Z."""
        rows = np.zeros((whitened.shape[1], len(self.norms)))
        rows[:, self.columns] = _solve(self.triangle, whitened, transposed=False).T
        return rows

    def unshift(self, rows: Floats) -> Floats:
        """Turn coefficients of the shifted Z into those of [1, X, Y] itself, in place."""
        rows[:, 0] -= rows[:, 1:] @ self.factor.shift
        return rows

    def regressions(self, shifted: Floats, regressed: Indices) -> Floats:
        """From solutions by `unwhiten`, rows θ such that [1, X, Y]·θ are their residuals."""
        rows = shifted.copy()
        for row, column in zip(rows, regressed.tolist(), strict=True):
            row[column] = -1
        return self.unshift(rows)

    def root(self) -> Floats:
        """R·(the regression of each column of Z on the basis), in the order of Z."""
        order = np.argsort([*self.columns, *self.dependent, *self.targets])
        ones = np.zeros((len(self.columns), 1 - self.has_intercept))
        return np.hstack([ones, np.hstack([self.triangle, self.coupling])[:, order]])

    def whitener(self) -> Floats:
        """W such that the shifted [1, X]·W has orthonormal columns."""
        return self.unwhiten(np.eye(len(self.columns)))[:, : 1 + self.factor.n_features].T


def _solve(triangle: Floats, right: Floats, transposed: bool) -> Floats:
    if len(triangle) == 0:
        return right
    return lapack.dtrtrs(triangle, right, 0, transposed)[0]  # type: ignore[no-any-return]


def noise(factor: Factor) -> Floats:
    """For each column of Z, the length of the errors from storing it and from factoring it."""
    norms = factor.norms
    factoring = factor.blur + EPSILON * (_QR_ROUNDINGS + math.sqrt(factor.n_rows) / 4)
    return factoring * norms + EPSILON * norms[0] * np.abs(np.append(0, factor.shift))  # type: ignore[no-any-return]


def basis_of(factor: Factor, has_intercept: bool, alpha: float = 0.0) -> Basis:
    """From a Gram matrix, the condition may be infinite and the dependence is only suspected."""
    if not has_intercept:
        factor = factor.about(np.zeros_like(factor.shift))
    norms = factor.norms
    decompose = _pivoted_qr if factor.is_root else _cholesky
    columns, dependent, triangle, coupling, leftover = decompose(
        factor, norms, has_intercept, alpha
    )
    condition, excess = conditioning(triangle, int(has_intercept))
    condition = condition if condition < math.inf else math.inf
    loss = condition * excess
    error = EPSILON * (loss if factor.is_root else loss * loss) + factor.blur
    return Basis(
        factor, norms, has_intercept, columns, dependent, triangle, coupling, leftover, condition, error
    )  # fmt: skip


_Decomposition = tuple[Indices, Indices, Floats, Floats, Floats]


def _cholesky(factor: Factor, norms: Floats, has_intercept: bool, alpha: float) -> _Decomposition:
    first, end = 1 - has_intercept, 1 + factor.n_features
    square = factor.matrix[first:end, first:end]
    if alpha:
        square = square + np.diag(np.append(0.0, np.full(end - 1, alpha))[first:])
    columns, dependent = np.arange(first, end), _NONE
    right = factor.matrix[first:end, end:]
    triangle, failed = lapack.dpotrf(square.T)
    if (
        failed
        or (triangle.diagonal() / np.sqrt(square.diagonal())).min(initial=1) ** 2 < _LEAST_PIVOT
    ):
        order, triangle = _pivoted_cholesky(square, has_intercept)
        columns, dependent = np.split(first + order, [len(triangle)])
        right = factor.matrix[np.ix_(columns, [*dependent, *range(end, len(norms))])]
    coupling = _solve(triangle, right, transposed=True)
    explained = np.square(coupling[:, len(dependent) :]).sum(axis=0)
    return columns, dependent, triangle, coupling, np.maximum(norms[end:] ** 2 - explained, 0)


def _pivoted_cholesky(square: Floats, has_intercept: bool) -> tuple[Indices, Floats]:
    scale = np.sqrt(square.diagonal())
    scale[scale == 0] = 1
    scale[0] /= 1 + has_intercept  # The ones, now the longest column, are taken first.
    upper, order, rank, _ = lapack.dpstrf(square / np.outer(scale, scale), _LEAST_PIVOT)
    order = order.astype(np.intp) - 1
    return order, np.asfortranarray(np.triu(upper[:rank, :rank]) * scale[order[:rank]])


def _pivoted_qr(factor: Factor, _: Floats, has_intercept: bool, alpha: float) -> _Decomposition:
    n_features, root = factor.n_features, factor.matrix
    centred = root[int(has_intercept) :, 1:]  # Only the first row of the root involves the ones.
    if alpha:
        centred = np.vstack([centred, math.sqrt(alpha) * np.eye(n_features, centred.shape[1])])
    scale = np.maximum(noise(factor)[1 : 1 + n_features], EPSILON * math.sqrt(alpha))
    scale[scale == 0] = 1
    rotation, upper, order = qr(centred[:, :n_features] / scale, mode="economic", pivoting=True)
    rank = int(np.count_nonzero(np.abs(upper.diagonal()) > 1))
    explained = rotation[:, :rank].T @ centred[:, n_features:]
    with np.errstate(over="ignore"):
        leftover = lengths(centred[:, n_features:] - rotation[:, :rank] @ explained) ** 2
    rows = np.hstack([upper[:rank] * scale[order], explained])
    order = order.astype(np.intp) + 1
    if has_intercept:
        order, rank = np.append(0, order), rank + 1
        top = root[0, [*order, *range(1 + n_features, root.shape[1])]]
        rows = np.vstack([top, np.hstack([np.zeros((rank - 1, 1)), rows])])
    return order[:rank], order[rank:], np.asfortranarray(rows[:, :rank]), rows[:, rank:], leftover
