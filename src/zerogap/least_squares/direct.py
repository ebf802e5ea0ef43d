"""The direct solvers: Cholesky where the condition allows, else QR, and then refinement."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import Status
from zerogap.errors import InputError
from zerogap.least_squares.basis import Basis, basis_of
from zerogap.least_squares.certifying import certificate_of, column_distances, yardsticks
from zerogap.least_squares.dependence import Dependence, confirmed_dependence, dependence_of
from zerogap.least_squares.factor import EPSILON, Factor, gram_factor, lengths, root_factor
from zerogap.least_squares.model import LeastSquaresModel, model_of
from zerogap.least_squares.refinement import refine
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.dataset import Dataset
from zerogap.runtime.compiling import compiled

# The most error that a Cholesky solve may have: for standard errors to print right, for the
# unrefined non-negative fit, and, when the user insists on it, for refinement to converge.
_CHOLESKY_ERROR, _UNREFINED_ERROR, _REFINABLE_ERROR = 1e-6, 1e-11, 1e-3
_ACCURATE = 1e-13  # A large fit that is expected to be this close saves the second pass.
_CHEAP_PRODUCTS = 1 << 18  # A pass of so many doubled products takes a fraction of a millisecond.
_CANCELLATION = 1e-6  # Below this share of the whole, a difference of squares has too few digits.


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A factor that can be trusted, and what it shows of the columns."""

    factor: Factor
    basis: Basis
    dependence: Dependence | None  # None at full rank.

    def model(
        self,
        theta: Floats,
        distance: Floats,
        settings: LeastSquaresSettings,
        failure: Status = "stalled",
        **fields: Any,
    ) -> LeastSquaresModel:
        """From rows θ over [1, X], whose fitted values lie `distance` from the best."""
        basis = self.basis
        if self.dependence is not None:
            fields["unidentified"] = self.dependence.unidentified
            theta = theta if settings.positive else self.dependence.shortest(theta)
        scaled = distance / yardsticks(theta, basis.norms, basis.factor.shift, settings.tolerance)
        route = "qr" if self.factor.is_root else "normal"
        return model_of(
            theta,
            self.factor.one_target,
            settings=settings,
            certificate=certificate_of(scaled, settings, basis.rank, basis.condition, failure),
            solver=route if settings.solver == "auto" else settings.solver,
            factor=self.factor,
            **fields,
        )


def decompose(dataset: Dataset, settings: LeastSquaresSettings) -> Decomposition:
    if settings.solver not in ("qr", "svd") and (quick := _by_cholesky(dataset, settings)):
        return quick
    factor = root_factor(dataset)  # It names any NaN, which is the likelier cause.
    if settings.solver == "normal":
        raise InputError(
            "solver='normal' squares the condition number, and these columns are too nearly "
            "dependent or too extreme for that. Use solver='auto' or 'qr'."
        )
    return decomposition_of(factor, settings)


def decomposition_of(factor: Factor, settings: LeastSquaresSettings) -> Decomposition:
    """For a root, or for a Gram matrix that `decompose` has already accepted."""
    basis = basis_of(factor, settings.fit_intercept, settings.penalty)
    return Decomposition(factor, basis, dependence_of(basis) if len(basis.dependent) else None)


def _by_cholesky(dataset: Dataset, settings: LeastSquaresSettings) -> Decomposition | None:
    factor = gram_factor(dataset, settings.device)
    if not factor.in_range:
        return None
    basis = basis_of(factor, settings.fit_intercept, settings.penalty)
    limit = _REFINABLE_ERROR if settings.solver == "normal" else _CHOLESKY_ERROR
    if not basis.error <= (_UNREFINED_ERROR if settings.positive else limit):
        return None
    shift, norms = basis.factor.shift[: factor.n_features], basis.norms
    if settings.solver != "normal" and _offsets_hide_dependence(shift, norms, basis.condition):
        return None
    if len(basis.dependent) == 0:
        return Decomposition(factor, basis, None)
    dependence = None if settings.penalty else confirmed_dependence(dataset, basis)
    return None if dependence is None else Decomposition(factor, basis, dependence)


@compiled
def _offsets_hide_dependence(shift: Floats, norms: Floats, condition: float) -> bool:
    """Whether the rounding of some column's offset could be all that sets it apart."""
    for column in range(len(shift)):
        if 0 < norms[1 + column] < abs(shift[column]) * norms[0] * EPSILON * condition:
            return True
    return False


def is_cheap(basis: Basis, n_vectors: int) -> bool:
    """Whether refining so many vectors costs too little to be worth saving."""
    return basis.factor.n_rows * len(basis.norms) * n_vectors <= _CHEAP_PRODUCTS


def solve(
    dataset: Dataset | None, decomposition: Decomposition, settings: LeastSquaresSettings
) -> LeastSquaresModel:
    """Without the dataset, the answer is as good as the factor."""
    if settings.positive:
        return _solve_positive(decomposition, settings)
    basis, end = decomposition.basis, 1 + decomposition.factor.n_features
    whitened = basis.coupling[:, len(basis.dependent) :]
    solver = _with_singular_values if settings.solver == "svd" else Basis.unwhiten
    shifted = solver(basis, whitened)
    start, alpha = basis.regressions(shifted, basis.targets), settings.penalty
    if dataset is not None and _needs_refining(basis, shifted, alpha):
        theta, squares, distance = refine(dataset, basis, start, basis.norms[end:], alpha)
    else:
        theta, (gradient, squares) = start, basis.assess(shifted, alpha)
        # The factor cannot see its own rounding, which tilts the columns against the residuals.
        distance = lengths(basis.whiten(gradient)) + EPSILON * basis.condition * np.sqrt(squares)
    return decomposition.model(theta[:, :end], distance, settings, residual_squares=squares)


def _needs_refining(basis: Basis, shifted: Floats, alpha: float) -> bool:
    if is_cheap(basis, len(shifted)) or basis.factor.is_root or basis.error > _ACCURATE:
        return True
    whole = np.square(shifted * basis.norms).sum(axis=1) + basis.norms[basis.targets] ** 2
    return bool((basis.assess(shifted, alpha)[1] < _CANCELLATION * whole).any())


def _with_singular_values(basis: Basis, whitened: Floats) -> Floats:
    scale = lengths(basis.triangle)
    left, values, right = np.linalg.svd(basis.triangle / scale)
    rows = np.zeros((whitened.shape[1], len(basis.norms)))
    rows[:, basis.columns] = (whitened.T @ left / values) @ right / scale
    return rows


def _solve_positive(
    decomposition: Decomposition, settings: LeastSquaresSettings
) -> LeastSquaresModel:
    """Lawson and Hanson's active sets, on the rows of R that do not involve the intercept."""
    from scipy.optimize import nnls

    basis, end = decomposition.basis, 1 + decomposition.factor.n_features
    root = basis.root()
    centred = root[int(basis.has_intercept) :]
    scale = lengths(centred)
    scale[scale == 0] = 1
    unit = centred / scale
    shifted = -np.eye(len(basis.targets), len(scale), end)
    for row, target in zip(shifted, basis.targets, strict=True):
        if basis.rank:
            shares = nnls(unit[:, 1:end], unit[:, target], maxiter=30 * end)[0]
            row[1:end] = shares * scale[target] / scale[1:end]
        row[0] = -(root[0] @ row) / root[0, 0] if basis.has_intercept else 0.0
    gradient, squares = basis.assess(shifted, settings.penalty)
    theta = basis.unshift(shifted)[:, :end]
    distance = column_distances(basis.reconciled(gradient), theta, basis.norms, settings)
    return decomposition.model(theta, distance, settings, residual_squares=squares)
