"""Exact leave-one-out errors of ridge regression, for every penalty from one factorisation.

Leaving out row i turns its residual eᵢ into eᵢ/(1 - hᵢ), where hᵢ is its leverage. In the basis of
X's singular vectors both are sums whose terms depend on α through 1/(σ² + α) alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.products import spans, times
from zerogap.least_squares.direct import decompose, decomposition_of, solve
from zerogap.least_squares.factor import lengths, targets_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.routes import require_factorable
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.least_squares.wide import Centred, solve_dual

_MILD = 1e3  # A condition number that can be squared and still leave ten digits.
_GRADED = 1e4  # With columns so unlike in length, only Jacobi's SVD gets the small values right.
_ROW_CONDITION = 1e8  # Of AAᵀ + α: beyond it, its eigenvalues have too few digits.


class LeftOut(NamedTuple):
    squares: Floats  # (targets, alphas): the weighted sums of squared errors.
    errors: list[Floats]  # If kept, runs of (rows, targets, alphas): y minus its prediction.
    # The fit at one of the alphas, from what is already factored.
    refit: Callable[[LeastSquaresSettings], LeastSquaresModel | None] | None = None


@dataclass(frozen=True, eq=False)
class _Path:
    shift: Floats
    means: Floats  # Of [X, Y] - shift.
    vectors: Floats  # The right singular vectors, as columns.
    inverses: Floats  # (vectors, alphas): 1/(σ² + α).
    slopes: Floats  # (vectors, targets · alphas): the coefficients in the vectors' basis.
    base_leverage: float  # The intercept's, for a weight of one.


def leave_one_out(
    block: Block, alphas: Floats, settings: LeastSquaresSettings, keep_errors: bool = False
) -> LeftOut:
    n_rows, n_features = block.X.shape
    require_factorable(min(n_rows, n_features), settings)
    if n_features + settings.fit_intercept >= n_rows:
        return _by_rows(block, alphas, settings)
    return leave_one_out_of(InMemory(block, settings.n_jobs), alphas, settings, keep_errors)


def leave_one_out_of(
    dataset: Dataset, alphas: Floats, settings: LeastSquaresSettings, keep_errors: bool = False
) -> LeftOut:
    require_factorable(dataset.n_features, settings)
    decomposition = decompose(dataset, replace(settings, alpha=float(alphas.min())))
    basis, factor = decomposition.basis, decomposition.factor
    root, end = basis.root()[int(basis.has_intercept) :], 1 + dataset.n_features
    left, values, vectors = _singular(root[:, 1:end], basis.condition)
    inverses = 1 / (values[:, None] ** 2 + (alphas - alphas.min()))
    slopes = (values[:, None] * (left.T @ root[:, end:]))[:, :, None] * inverses[:, None]
    sums = basis.factor.sums
    share = basis.has_intercept / sums[0]
    slopes = slopes.reshape(len(values), len(basis.targets) * len(alphas))
    path = _Path(basis.factor.shift, sums[1:] * share, vectors, inverses, slopes, share)
    found = dataset.reduce(partial(_left_out, path=path, keep_errors=keep_errors), _merge)
    return found._replace(refit=lambda best: solve(dataset, decomposition_of(factor, best), best))


def _singular(root: Floats, condition: float) -> tuple[Floats, Floats, Floats]:
    norms = lengths(root)
    if len(root) == root.shape[1] > 0 and condition * norms.max() < _MILD * norms.min():
        squares, right = np.linalg.eigh(root.T @ root)  # Several times as fast as an SVD.
        return root @ right / np.sqrt(squares), np.sqrt(squares), right
    if len(root) == root.shape[1] and norms.max() > _GRADED * norms.min():
        return _jacobi(root)
    left, values, right = np.linalg.svd(root, full_matrices=False)
    return left, values, right.T


def _jacobi(tall: Floats) -> tuple[Floats, Floats, Floats]:
    """U, σ and V, each σ to its own last digits however the rows or columns are scaled."""
    values, left, right, work, _, _ = lapack.dgejsv(tall, joba=2)
    return left, values * (work[0] / work[1]), right


def _left_out(block: Block, path: _Path, keep_errors: bool) -> LeftOut:
    n_features, n_alphas = block.X.shape[1], path.inverses.shape[1]
    centre = path.means[:n_features] @ path.vectors
    squares, kept = np.zeros(path.slopes.shape[1]), []
    for span in spans(len(block.y), n_features + len(squares), least=256):
        rows = block.rows(span.start, span.stop)
        rotated = times(rows.X, path.vectors, path.shift[:n_features])
        rotated -= centre
        targets = targets_of(rows) - path.shift[n_features:] - path.means[n_features:]
        errors = targets[:, :, None] - (rotated @ path.slopes).reshape(len(targets), -1, n_alphas)
        weights = np.ones(len(targets)) if rows.weights is None else rows.weights
        leverage = np.square(rotated, out=rotated) @ path.inverses + path.base_leverage
        errors /= (1 - weights[:, None] * leverage)[:, None]
        squares += weights @ np.square(errors).reshape(len(targets), -1)
        kept += [errors] * keep_errors
    return LeftOut(squares.reshape(-1, n_alphas), kept)


def _merge(left: LeftOut, right: LeftOut) -> LeftOut:
    return LeftOut(left.squares + right.squares, left.errors + right.errors)


def _by_rows(block: Block, alphas: Floats, settings: LeastSquaresSettings) -> LeftOut:
    """With G = (AAᵀ + α)⁻¹, less the intercept's part, the error of row i is (Gb)ᵢ/Gᵢᵢ."""
    data = Centred(block, settings.fit_intercept)
    square, filler = data.row_gram()
    values, vectors = np.linalg.eigh(square)
    if not values[-1] < _ROW_CONDITION * (values[0] + alphas.min()):
        stack = np.vstack([data.transposed_times(np.eye(len(square))).T, filler])
        _, roots, vectors = _jacobi(stack)
        values = roots**2
    inverses = 1 / (values[:, None] + alphas)
    ones = data.has_intercept * (data.roots / data.norms[0]) ** 2
    diagonal = np.square(vectors) @ inverses - np.outer(ones, 1 / (filler @ filler + alphas))
    duals = np.tensordot(vectors, (data.targets @ vectors).T[:, :, None] * inverses[:, None], 1)
    scaled = duals / diagonal[:, None]
    errors = np.zeros((len(block.y), *scaled.shape[1:]))
    counted = slice(None) if block.weights is None else block.weights > 0
    errors[counted] = scaled / data.roots[:, None, None]
    return LeftOut(
        np.square(scaled).sum(axis=0), [errors], partial(solve_dual, data, square, filler)
    )
