"""Exact leave-one-out errors of ridge regression for every penalty, and the best penalty.

Leaving out row i turns its residual eᵢ into eᵢ/(1 - hᵢ), where hᵢ is its leverage. In the basis of
X's singular vectors both are sums whose terms depend on α through 1/(σ² + α) alone (Rifkin and
Lippert, 2007, "Notes on regularized least squares").
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal, lapack

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.products import spans, times
from zerogap.least_squares.centred import CentredData
from zerogap.least_squares.direct import factorisation_of, factorise, solve
from zerogap.least_squares.dual import RowGram, solve_dual
from zerogap.least_squares.factor import blas_threads_for, lengths, targets_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.routes import require_factorable
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.jit import compiled

_SQUARABLE_CONDITION = 1e3  # A condition number that can be squared and still leave ten digits.
_GRADED_NORMS = 1e4  # With columns so unlike in length, only Jacobi's SVD gets small values right.
_MAX_CONDITION = 1e8  # Of what is decomposed for wide data: beyond it, too few digits are left.
_ROUNDED_ENTRY = 1e-14  # Of a singular vector.
_LAPACK_BLOCK = 32  # Columns of workspace, without which LAPACK takes its unblocked ways.


class LeaveOneOut(NamedTuple):
    squares: Floats  # (targets, alphas): the weighted sums of squared errors.
    n_rows: int
    errors: list[Floats]  # If kept, runs of (rows, targets, alphas): y minus its prediction.
    # The fit at one of the alphas, from what is already factored.
    refit: Callable[[LeastSquaresSettings], LeastSquaresModel | None] | None = None

    def scores(self, per_target: bool = False) -> Floats:
        """The negative mean squared error of each alpha, or a row of them for each target."""
        squares: Floats = self.squares if per_target else self.squares.mean(axis=0)
        return -squares / self.n_rows


class BestAlpha(NamedTuple):
    alpha: float | tuple[float, ...]  # A tuple has one for each target.
    score: float | Floats


@dataclass(frozen=True, eq=False)
class _Spectrum:
    shift: Floats
    means: Floats  # Of [X, Y] - shift.
    vectors: Floats  # The right singular vectors, as columns, each over √(σ² + the least α).
    inverses: Floats  # (vectors, alphas): (σ² + the least α)/(σ² + α).
    slopes: Floats  # (vectors, targets · alphas): the coefficients in the vectors' basis.
    base_leverage: float  # The intercept's, for a weight of one.


def best_alpha(alphas: Sequence[float] | Floats, scores: Floats) -> BestAlpha:
    """The first alpha with the highest score. `scores` may have a row for each target."""
    score = np.fmax.reduce(scores, axis=-1)
    if np.isnan(score).any():
        warnings.warn(
            "The held-out score is NaN for every alpha, so the first is used.", stacklevel=3
        )
    best = np.take(alphas, np.argmax(scores == score[..., None], axis=-1)).ravel().tolist()
    return BestAlpha(best[0] if len(best) == 1 else tuple(best), score)


def leave_one_out(
    rows: Block | Dataset, alphas: Floats, settings: LeastSquaresSettings, keep_errors: bool = False
) -> LeaveOneOut:
    """The errors are NaN if a block has fewer than two rows of positive weight."""
    if not isinstance(rows, Block):
        return _from_factor(rows, alphas, settings, keep_errors)
    n_rows, n_features = rows.X.shape
    if (n_rows if rows.weights is None else np.count_nonzero(rows.weights)) < 2:
        unknown = np.full((*targets_of(rows).shape, len(alphas)), np.nan)
        return LeaveOneOut(unknown[0], n_rows, [unknown])
    require_factorable(min(n_rows, n_features), settings)
    with blas_threads_for(rows):
        if n_features + settings.fit_intercept >= n_rows:
            return _from_row_gram(rows, alphas, settings)
        return _from_factor(InMemory(rows, settings.n_jobs), alphas, settings, keep_errors)


def _from_factor(
    dataset: Dataset, alphas: Floats, settings: LeastSquaresSettings, keep_errors: bool = False
) -> LeaveOneOut:
    require_factorable(dataset.n_features, settings)
    factorisation = factorise(dataset, replace(settings, alpha=float(alphas.min())))
    basis, factor = factorisation.basis, factorisation.factor
    root, end = basis.root()[int(basis.has_intercept) :], 1 + dataset.n_features
    left, values, vectors = _svd(root[:, 1:end], basis.condition)
    vectors, values = vectors / values, values[:, None]  # Squares could overflow.
    inverses = values / (values + (alphas - alphas.min()) / values)
    slopes = (left.T @ root[:, end:])[:, :, None] * inverses[:, None]
    sums = basis.factor.sums
    share = 1 / sums[0] if basis.has_intercept else 0.0
    slopes = slopes.reshape(len(values), len(basis.targets) * len(alphas))
    spectrum = _Spectrum(basis.factor.shift, sums[1:] * share, vectors, inverses, slopes, share)
    found = dataset.reduce(
        partial(_block_errors, spectrum=spectrum, keep_errors=keep_errors), _merge
    )
    return found._replace(refit=lambda best: solve(dataset, factorisation_of(factor, best), best))


def _svd(root: Floats, condition: float) -> tuple[Floats, Floats, Floats]:
    norms = lengths(root)
    if len(root) == root.shape[1] > 0:
        if condition * norms.max() < _SQUARABLE_CONDITION * norms.min():
            unit = root / norms.max()
            squares, right = np.linalg.eigh(unit.T @ unit)  # Several times as fast as an SVD.
            return unit @ right / np.sqrt(squares), np.sqrt(squares) * norms.max(), right
        if norms.max() > _GRADED_NORMS * norms.min():
            return _jacobi_svd(root)
    left, values, right = np.linalg.svd(root, full_matrices=False)
    return left, values, right.T


def _jacobi_svd(tall: Floats, with_left: bool = True) -> tuple[Floats, Floats, Floats]:
    """U, σ and V, each σ to its own last digits however the rows or columns are scaled.

    Drmač and Veselić (2008), "New fast and accurate Jacobi SVD algorithm".
    """
    values, left, right, work, _, _ = lapack.dgejsv(tall, joba=2, jobu=0 if with_left else 3)
    return left, values * (work[0] / work[1]), right


def _block_errors(block: Block, spectrum: _Spectrum, keep_errors: bool) -> LeaveOneOut:
    n_features, n_alphas = block.X.shape[1], spectrum.inverses.shape[1]
    centre = spectrum.means[:n_features] @ spectrum.vectors
    squares, kept = np.zeros(spectrum.slopes.shape[1]), []
    for span in spans(len(block.y), n_features + len(squares), least=256):
        rows = block.rows(span.start, span.stop)
        rotated = times(rows.X, spectrum.vectors, spectrum.shift[:n_features])
        rotated -= centre
        targets = targets_of(rows) - spectrum.shift[n_features:] - spectrum.means[n_features:]
        errors = targets[:, :, None] - (rotated @ spectrum.slopes).reshape(
            len(targets), -1, n_alphas
        )
        weights = np.ones(len(targets)) if rows.weights is None else rows.weights
        leverage = np.square(rotated, out=rotated) @ spectrum.inverses + spectrum.base_leverage
        errors /= (1 - weights[:, None] * leverage)[:, None]
        squares += weights @ np.square(errors).reshape(len(targets), -1)
        if keep_errors:
            kept.append(errors)
    return LeaveOneOut(squares.reshape(-1, n_alphas), len(block.y), kept)


def _merge(left: LeaveOneOut, right: LeaveOneOut) -> LeaveOneOut:
    return LeaveOneOut(
        left.squares + right.squares, left.n_rows + right.n_rows, left.errors + right.errors
    )


class _Tridiagonal(NamedTuple):
    """A matrix as unit²·QTQᵀ, with Q orthogonal and T tridiagonal."""

    main: Floats
    beside: Floats
    axes: Floats  # Qᵀ.
    unit: float = 1.0


def _by_reflections(gram: RowGram, alpha: float) -> _Tridiagonal | None:
    """Half the work of finding eigenvectors. None if this least penalty leaves a poor condition."""
    if not gram.is_finite:
        return None
    size = len(gram.square)
    reflectors, main, beside, scales, _ = lapack.dsytrd(gram.square.T, True, _LAPACK_BLOCK * size)
    top = main.max() or 1.0  # Bisection squares the entries.
    least, most = (
        top * eigvalsh_tridiagonal(main / top, beside / top, "i", (end, end), False)[0]
        for end in (0, size - 1)
    )
    if not most / _MAX_CONDITION < least + alpha:
        return None
    axes = np.eye(size)
    axes[1:, 1:] = lapack.dorgqr(reflectors[1:, :-1], scales, _LAPACK_BLOCK * size)[0].T
    return _Tridiagonal(main, beside, axes)


def _by_singular_values(gram: RowGram, alpha: float) -> _Tridiagonal:
    """Of the root, so that nothing is squared but the singular values themselves."""
    vectors, values, _ = np.linalg.svd(gram.root.T)
    if not values[0] / _MAX_CONDITION < math.hypot(values[-1], math.sqrt(alpha)):
        _, values, vectors = _jacobi_svd(gram.stack(), with_left=False)
    # The null vector of repeated rows is zero at the others, where 1/α would magnify its rounding.
    vectors[np.abs(vectors) < _ROUNDED_ENTRY] = 0
    unit = math.hypot(values.min(), math.sqrt(alpha))
    with np.errstate(over="ignore"):  # An infinite value has the right inverse.
        main = np.square(values / unit)
    return _Tridiagonal(main, np.zeros(len(main) - 1), np.ascontiguousarray(vectors.T), unit)


@compiled
def _tridiagonal_inverses(
    main: Floats, beside: Floats, axes: Floats, rights: Floats, alphas: Floats
) -> tuple[Floats, Floats]:
    """The diagonal of Q(T + α)⁻¹Qᵀ, and (T + α)⁻¹·rights, each with a last axis for α.

    With T + α = LDLᵀ, the first is the sum of the squared rows of L⁻¹Qᵀ, each over its pivot.
    """
    size, n_targets = rights.shape
    diagonal, solutions = np.zeros((len(alphas), size)), np.empty((size, n_targets, len(alphas)))
    multipliers, row = np.zeros(size), np.zeros(size)
    for which, alpha in enumerate(alphas):
        pivot, right = main[0] + alpha, np.zeros(n_targets)
        for step in range(size):
            if step > 0:
                multipliers[step] = beside[step - 1] / pivot
                pivot = main[step] + alpha - multipliers[step] * beside[step - 1]
            multiplier, inverse = multipliers[step], 1 / pivot
            for at in range(size):
                row[at] = axes[step, at] - multiplier * row[at]
                diagonal[which, at] += row[at] * row[at] * inverse
            for target in range(n_targets):
                right[target] = rights[step, target] - multiplier * right[target]
                solutions[step, target, which] = right[target] * inverse
        for step in range(size - 1, 0, -1):
            for target in range(n_targets):
                later = multipliers[step] * solutions[step, target, which]
                solutions[step - 1, target, which] -= later
    return diagonal.T, solutions


def _from_row_gram(block: Block, alphas: Floats, settings: LeastSquaresSettings) -> LeaveOneOut:
    """With G = (AAᵀ + α)⁻¹, less the intercept's part, the error of row i is (Gb)ᵢ/Gᵢᵢ."""
    data = CentredData(block, settings)
    gram, least = RowGram(data), float(alphas.min())
    main, beside, axes, unit = _by_reflections(gram, least) or _by_singular_values(gram, least)
    rights, penalties = np.ascontiguousarray(axes @ data.targets.T), alphas / unit / unit
    diagonal, solutions = _tridiagonal_inverses(main, beside, axes, rights, penalties)
    null_value = gram.null_length / unit
    diagonal -= np.outer(data.constant**2, 1 / (null_value * null_value + penalties))
    duals = np.tensordot(axes.T, solutions, 1)
    scaled = duals / diagonal[:, None]
    errors = np.zeros((len(block.y), *scaled.shape[1:]))
    counted = slice(None) if block.weights is None else block.weights > 0
    errors[counted] = scaled / data.root_weights[:, None, None]
    squares = np.square(scaled).sum(axis=0)
    return LeaveOneOut(squares, len(block.y), [errors], partial(solve_dual, gram))
