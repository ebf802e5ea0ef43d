"""Solvers in the space of the rows, for more features than rows.

The dual solution Aᵀ(AAᵀ + α)⁻¹b needs only a Cholesky factor of the small matrix AAᵀ. It lies in
A's row space, so without a penalty it has the minimum norm.
"""

import math
from dataclasses import replace
from functools import cached_property, partial
from operator import add

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.dataset import Block
from zerogap.data.gram import gram
from zerogap.data.validation import is_sparse
from zerogap.least_squares.centred import CentredData
from zerogap.least_squares.factor import TINY, lengths, shared_out, triangle_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.nonnegative import nonnegative_solution
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.linalg import cholesky

_CHOLESKY_CONDITION = 1e5  # Each step of iterative refinement then gains six digits or more.
_QR_CONDITION = 1e9  # The same for a triangle from QR.
_REFINED_CONDITIONS = 10, 1e3  # One such step for each of these that the condition exceeds.
_MAX_COPIED = 64_000_000  # Entries of a dense copy of A.


class RowGram:
    """AAᵀ + ffᵀ, where f fills the null space that centring leaves.

    As b is orthogonal to f, it changes no solution. Data too extreme to square have only the root.
    """

    def __init__(self, data: CentredData) -> None:
        self.data, rows, roots = data, data.rows, data.root_weights
        with np.errstate(all="ignore"):
            mean_products = rows @ data.mean - data.mean @ data.mean / 2
            square = self.square = _row_products(rows, data.n_jobs)
            variance = abs(np.mean((square.diagonal() - 2 * mean_products) * roots**2))
            square -= mean_products - variance * data.has_intercept / data.norms[0] ** 2
            square -= mean_products[:, None]
            square *= roots
            square *= roots[:, None]
        self.is_finite = math.isfinite(variance)
        self.null_length = math.sqrt(variance) if self.is_finite else float(abs(rows).max())
        self.null_vector = self.null_length * data.constant

    def stack(self) -> Floats:
        """Aᵀ above f, in Fortran order. The longest rows go first, so QR spares the short ones."""
        columns = self.data.matrix(1)
        columns[:, -1] = self.null_vector
        order = np.argsort(-np.append(self.data.norms[1 : columns.shape[1]], self.null_length))
        return columns.take(order, axis=1).T

    @cached_property
    def root(self) -> Floats:
        """The triangle from QR, which has twice the digits of a Cholesky factor."""
        return triangle_of(self.stack())


def _row_products(X: Matrix, n_jobs: int | None) -> Floats:
    """XXᵀ, as the Gram matrix of the transpose."""
    columns = Block(X.T.tocsr() if is_sparse(X) else X.T, np.empty(X.shape[1]))
    products: Floats = shared_out(columns, n_jobs).reduce(lambda part: gram(part.X), add)
    return products[1:, 1:].copy()


def fit_dual(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel | None:
    """slopes = Aᵀ(AAᵀ + α)⁻¹b. None if, without a penalty, the rows are nearly dependent.

    Non-negative slopes, which take no penalty here, need AAᵀ only for the rank.
    """
    return solve_dual(RowGram(CentredData(block, settings)), settings)


def solve_dual(rows: RowGram, settings: LeastSquaresSettings) -> LeastSquaresModel | None:
    if not rows.is_finite:
        return None
    data, alpha, square = rows.data, settings.penalty, rows.square.copy()
    square.ravel()[:: len(square) + 1] += alpha
    triangle, condition = _cholesky(square)
    if not condition < _CHOLESKY_CONDITION:
        if not (alpha or _has_independent_rows(data)):
            return None
        triangle = rows.root
        if alpha:
            penalty_rows = math.sqrt(alpha) * np.eye(len(square))
            triangle = triangle_of(np.vstack([triangle, penalty_rows]))
        condition = cholesky.conditioning(triangle, 0)[0]
        if not (alpha or condition < _QR_CONDITION):
            return None
    rank = data.n_features if alpha else data.n_rows - data.has_intercept
    if settings.positive:
        slopes = _nonnegative_slopes(data, rank)
    else:
        slopes = _shortest_slopes(data, triangle, condition, alpha)
    at = data.point(data.theta(slopes), alpha)
    certificate = replace(data.certify(at, settings), rank=rank, condition_number=condition)
    model = data.model(at, settings, certificate, solver="dual")
    if alpha:
        return model
    values = partial(_singular_values, triangle, data.constant, rank, condition)
    unidentified = np.arange(1 - data.has_intercept, 1 + data.n_features)
    return replace(model, singular_values=values, unidentified=unidentified)


def _singular_values(triangle: Floats, constant: Floats, rank: int, condition: float) -> Floats:
    """Those of A, from a root of its `RowGram`."""
    root = triangle - np.outer(triangle @ constant, constant)
    if condition < _CHOLESKY_CONDITION:
        values: Array = np.sqrt(np.linalg.eigvalsh(root.T @ root)[::-1].clip(TINY))
    else:
        values = np.linalg.svd(root, compute_uv=False)
    values[rank:] = 0  # What centring takes out.
    return values


def _has_independent_rows(data: CentredData) -> bool:
    """Judged on columns with equal rounding errors, so that their units do not matter."""
    if data.n_rows * data.n_features > _MAX_COPIED:
        return False
    with np.errstate(all="ignore"):
        sizes = np.sqrt(data.squares) + data.norms[0] * np.abs(data.shift[: data.n_features])
        rows = data.matrix()
        rows /= np.where(sizes > 0, sizes, 1.0)
        square = _row_products(rows, data.n_jobs)
        square += square.diagonal().mean() * np.outer(data.constant, data.constant)
    return _cholesky(square)[1] < _CHOLESKY_CONDITION


def _shortest_slopes(data: CentredData, triangle: Floats, condition: float, alpha: float) -> Floats:
    duals = cholesky.solve_factored(triangle, data.targets.T).T
    slopes = data.transposed_times(duals)
    for _ in range(np.searchsorted(_REFINED_CONDITIONS, condition)):
        residuals = data.targets - data.times(slopes) - alpha * duals
        step = cholesky.solve_factored(triangle, residuals.T).T
        duals, slopes = duals + step, slopes + data.transposed_times(step)
    return slopes


def _nonnegative_slopes(data: CentredData, rank: int) -> Floats:
    matrix = data.matrix()
    scale = lengths(matrix)
    scale[scale == 0] = 1
    matrix /= scale
    sizes = np.maximum(data.target_norms[:, None], TINY)
    shares = [nonnegative_solution(matrix, target, rank) for target in data.targets / sizes]
    return np.array(shares) * sizes / scale


def _cholesky(square: Floats) -> tuple[Floats, float]:
    if (triangle := cholesky.factor_with_numpy(square)) is None:
        return square, math.inf
    return triangle, cholesky.conditioning(triangle, 0)[0]
