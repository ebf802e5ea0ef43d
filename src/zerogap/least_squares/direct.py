"""The direct solvers: Cholesky where the condition allows, else QR, then iterative refinement.

Refinement takes steps θ ← θ - (RᵀR)⁻¹Xᵀr with θ, r and Xᵀr in double-double arithmetic: the
corrected semi-normal equations of Björck (1987), "Stability analysis of the method of seminormal
equations for linear least squares problems". The residuals are those of the data as given, so
neither the shift nor the factor's errors limit the answer: each pass over the rows multiplies what
is left by the basis's `error`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import Status
from zerogap.data import double_double
from zerogap.data.dataset import Block, Dataset
from zerogap.errors import InputError
from zerogap.least_squares.certify import certify, coordinate_distances
from zerogap.least_squares.factor import (
    EPSILON,
    Factor,
    gram_factor,
    lengths,
    root_factor,
    targets_of,
)
from zerogap.least_squares.model import LeastSquaresModel, model_of
from zerogap.least_squares.nonnegative import nonnegative_solution
from zerogap.least_squares.rank import (
    Basis,
    Dependence,
    basis_of,
    dependence_of,
    dependence_within,
    dependent_coefficients,
    rounding_residuals,
)
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.jit import compiled

# The most error that a Cholesky solve may have.
_CHOLESKY_ERROR = 1e-6  # For standard errors to print right.
_POSITIVE_ERROR = 1e-11  # For the non-negative fit, which is not refined.
_REFINABLE_ERROR = 1e-3  # With solver="normal": for refinement to converge.

_UNREFINED_ACCURACY = 1e-13  # A large fit that is expected to be this close saves the second pass.
_CHEAP_PRODUCTS = 1 << 18  # A pass of so many double-double products takes under a millisecond.
_CANCELLATION = 1e-6  # Below this share of the whole, a difference of squares has too few digits.
_MAX_PASSES = 30  # Each at least halves the error, and most gain six digits.
_NEGLIGIBLE = 1e-18  # Below rounding, so that small coefficients get their digits too.
_SMALL_STEP = 1e-13  # The last step must be this small, as it is what the certificate reports.
_ZERO_RESIDUAL = 1e-24  # Residuals this small are an exact fit.


@dataclass(frozen=True, eq=False)
class Factorisation:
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
            theta = theta if settings.positive else self.dependence.minimum_norm(theta)
        certificate = certify(
            theta,
            distance,
            basis.norms,
            basis.factor.shift,
            settings,
            basis.rank,
            basis.condition,
            failure,
        )
        route = "qr" if self.factor.is_root else "normal"
        return model_of(
            theta,
            self.factor.one_target,
            settings=settings,
            certificate=certificate,
            solver=route if settings.solver == "auto" else settings.solver,
            factor=self.factor,
            **fields,
        )


def factorise(dataset: Dataset, settings: LeastSquaresSettings) -> Factorisation:
    """By Cholesky if the settings and the condition allow it, and otherwise by QR."""
    if settings.solver not in ("qr", "svd") and (
        found := by_cholesky(dataset, gram_factor(dataset, settings.device), settings)
    ):
        return found
    return by_qr(dataset, settings)


def by_qr(dataset: Dataset, settings: LeastSquaresSettings) -> Factorisation:
    factor = root_factor(dataset)  # It names any NaN, which is the likelier cause.
    if settings.solver == "normal":
        raise InputError(
            "solver='normal' squares the condition number, and these columns are too nearly "
            "dependent or too extreme for that. Use solver='auto' or 'qr'."
        )
    return factorisation_of(factor, settings)


def factorisation_of(factor: Factor, settings: LeastSquaresSettings) -> Factorisation:
    """For a root, or for a Gram matrix that `factorise` has already accepted."""
    basis = basis_of(factor, settings.fit_intercept, settings.penalty)
    return Factorisation(factor, basis, dependence_of(basis) if len(basis.dependent) else None)


def by_cholesky(
    dataset: Dataset, factor: Factor, settings: LeastSquaresSettings
) -> Factorisation | None:
    """None if the Gram matrix is out of range, or too ill-conditioned to be trusted."""
    if not factor.in_range:
        return None
    basis = basis_of(factor, settings.fit_intercept, settings.penalty)
    limit = _REFINABLE_ERROR if settings.solver == "normal" else _CHOLESKY_ERROR
    if not basis.error <= (_POSITIVE_ERROR if settings.positive else limit):
        return None
    shift, norms = basis.factor.shift[: factor.n_features], basis.norms
    if settings.solver != "normal" and _offsets_hide_dependence(shift, norms, basis.condition):
        return None
    if len(basis.dependent) == 0:
        return Factorisation(factor, basis, None)
    dependence = None if settings.penalty else _confirmed_dependence(dataset, basis)
    return None if dependence is None else Factorisation(factor, basis, dependence)


@compiled
def _offsets_hide_dependence(shift: Floats, norms: Floats, condition: float) -> bool:
    """Whether the rounding of some column's offset could be all that sets it apart."""
    for column in range(len(shift)):
        if 0 < norms[1 + column] < abs(shift[column]) * norms[0] * EPSILON * condition:
            return True
    return False


def _confirmed_dependence(dataset: Dataset, basis: Basis) -> Dependence | None:
    """What a Gram matrix suspects, checked on the rows. None if a column is merely close."""
    coefficients, squares = dependent_coefficients(basis), np.zeros(len(basis.dependent))
    if (varying := basis.norms[basis.dependent] > 0).any():
        regressed = basis.dependent[varying]
        solutions = basis.solve(basis.projections[:, : len(squares)][:, varying])
        start = basis.regressions(solutions, regressed)
        theta, squares[varying], _ = refine(dataset, basis, start, basis.norms[regressed])
        coefficients[:, varying] = theta[:, basis.columns].T
    tolerances = rounding_residuals(basis, coefficients)
    if not (np.sqrt(squares) <= tolerances).all():
        return None
    return dependence_within(basis, coefficients, tolerances)


def solve(
    dataset: Dataset | None, factorisation: Factorisation, settings: LeastSquaresSettings
) -> LeastSquaresModel:
    """Without the dataset, the answer is as good as the factor."""
    if settings.positive:
        return _solve_positive(factorisation, settings)
    basis, end = factorisation.basis, 1 + factorisation.factor.n_features
    coordinates = basis.projections[:, len(basis.dependent) :]
    solver = _with_singular_values if settings.solver == "svd" else Basis.solve
    shifted = solver(basis, coordinates)
    start, alpha = basis.regressions(shifted, basis.targets), settings.penalty
    if dataset is not None and _needs_refining(basis, shifted, alpha):
        theta, squares, distance = refine(dataset, basis, start, basis.norms[end:], alpha)
    else:
        theta, (gradient, squares) = start, basis.gradient_and_squares(shifted, alpha)
        # The factor cannot see its own rounding, which tilts the columns against the residuals.
        unseen = EPSILON * basis.condition * np.sqrt(squares)
        distance = lengths(basis.solve_transposed(gradient)) + unseen
    return factorisation.model(theta[:, :end], distance, settings, residual_squares=squares)


def _with_singular_values(basis: Basis, coordinates: Floats) -> Floats:
    scale = lengths(basis.triangle)
    left, values, right = np.linalg.svd(basis.triangle / scale)
    rows = np.zeros((coordinates.shape[1], len(basis.norms)))
    rows[:, basis.columns] = (coordinates.T @ left / values) @ right / scale
    return rows


def _solve_positive(
    factorisation: Factorisation, settings: LeastSquaresSettings
) -> LeastSquaresModel:
    """On the rows of R that do not involve the intercept."""
    basis, end = factorisation.basis, 1 + factorisation.factor.n_features
    root = basis.root()
    centred = root[int(basis.has_intercept) :]
    scale = lengths(centred)
    scale[scale == 0] = 1
    unit = centred / scale
    shifted = -np.eye(len(basis.targets), len(scale), end)
    for row, target in zip(shifted, basis.targets, strict=True):
        if basis.rank:
            shares = nonnegative_solution(unit[:, 1:end], unit[:, target], basis.rank)
            row[1:end] = shares * scale[target] / scale[1:end]
        row[0] = -(root[0] @ row) / root[0, 0] if basis.has_intercept else 0.0
    gradient, squares = basis.gradient_and_squares(shifted, settings.penalty)
    theta = basis.unshift(shifted)[:, :end]
    distance = coordinate_distances(basis.consistent(gradient), theta, basis.norms, settings)
    return factorisation.model(theta, distance, settings, residual_squares=squares)


class Refined(NamedTuple):
    theta: Floats
    squares: Floats  # The sums of squared residuals, with the penalty.
    distance: Floats  # How far the fitted values were from the best ones before the last step.


def refine(
    dataset: Dataset,
    basis: Basis,
    start: Floats,
    scale: Floats,
    alpha: float = 0.0,
    goal: Floats | None = None,
) -> Refined:
    """Bring the gradient of each row of `start`, over [1, X, Y], to zero or else to `goal`.

    `scale` is the rough length of each row's fitted values.
    """
    theta, previous = double_double.of(start), np.inf + scale
    for _ in range(_MAX_PASSES):
        gradient, squares = gradients(dataset, basis.factor.shift, theta, alpha, goal)
        if alpha:
            drop_rounding_of_constants(gradient, theta[0], basis, alpha)
        coordinates = basis.solve_transposed(gradient)
        distance, squares = lengths(coordinates), squares.copy()
        double_double.subtract(theta, basis.unshift(basis.solve(coordinates)))
        if not _record_step(distance, squares, previous, scale, basis.error, basis.condition):
            break
    return Refined(theta[0], squares, distance)


@compiled
def _record_step(
    distance: Floats,
    squares: Floats,
    previous: Floats,
    scale: Floats,
    error: float,
    condition: float,
) -> bool:
    """Bring `squares` and `previous` up to date, and say whether another step is worth its pass."""
    worthwhile = False
    for row in range(len(distance)):
        step = distance[row]
        squares[row] = max(squares[row] - step * step, 0.0)
        theta_needs_more = step > min(_NEGLIGIBLE / (error * condition), _SMALL_STEP) * scale[row]
        squares_need_more = (
            error * step * step > _SMALL_STEP * squares[row] and step > _ZERO_RESIDUAL * scale[row]
        )
        worthwhile |= (theta_needs_more or squares_need_more) and step < previous[row] / 2
        previous[row] = min(previous[row], step)
    return worthwhile


def gradients(
    dataset: Dataset, shift: Floats, theta: Floats, alpha: float, goal: Floats | None = None
) -> tuple[Floats, Floats]:
    """Of each row θ, perhaps double-double: the gradient over the shifted [1, X], and 2·loss."""
    theta = theta if theta.ndim == 3 else double_double.of(theta)
    pair = dataset.reduce(partial(_residual_products, theta=theta, shift=shift), double_double.add)
    high, low = pair[0], pair[1]  # A row for each θ: the gradient, then the squares.
    if goal is not None:
        high[:, :-1] -= goal
    high += low
    if alpha:
        slopes = theta[0, :, 1 : high.shape[1] - 1]
        high[:, 1:-1] += alpha * slopes
        high[:, -1] += alpha * np.square(slopes).sum(axis=1)
    return high[:, :-1], high[:, -1]


def _residual_products(block: Block, theta: Floats, shift: Floats) -> Floats:
    return double_double.residual_products(block.X, targets_of(block), block.weights, theta, shift)


def drop_rounding_of_constants(gradient: Floats, theta: Floats, basis: Basis, alpha: float) -> None:
    """A constant column's gradient is its penalty's; a weak penalty would magnify the rest."""
    if not basis.norms.all():
        constant = np.flatnonzero(basis.norms[: gradient.shape[1]] == 0)
        gradient[:, constant] = alpha * theta[:, constant]


def is_cheap(basis: Basis, n_vectors: int) -> bool:
    """Whether refining so many vectors costs too little to be worth saving."""
    return basis.factor.n_rows * len(basis.norms) * n_vectors <= _CHEAP_PRODUCTS


def _needs_refining(basis: Basis, shifted: Floats, alpha: float) -> bool:
    if is_cheap(basis, len(shifted)) or basis.factor.is_root or basis.error > _UNREFINED_ACCURACY:
        return True
    total = np.square(shifted * basis.norms).sum(axis=1) + basis.norms[basis.targets] ** 2
    return bool((basis.gradient_and_squares(shifted, alpha)[1] < _CANCELLATION * total).any())
