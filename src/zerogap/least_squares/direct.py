"""Newton steps θ ← θ - (RᵀR)⁻¹Xᵀr, with θ, r and Xᵀr held in doubled precision.

The residuals are those of the data as given, so neither the shift nor the factor's errors limit
the answer: each pass over the rows multiplies what is left by the basis's `error`.

Dependent columns: which coefficients they leave undetermined, and the shortest solution.

The direct solvers: Cholesky where the condition allows, else QR, and then refinement.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import Status
from zerogap.data import double_double
from zerogap.data.dataset import Block, Dataset
from zerogap.errors import InputError
from zerogap.least_squares.certify import certificate_of, column_distances, yardsticks
from zerogap.least_squares.factor import (
    EPSILON,
    Factor,
    gram_factor,
    lengths,
    pivoted_qr,
    root_factor,
    targets_of,
)
from zerogap.least_squares.model import LeastSquaresModel, model_of
from zerogap.least_squares.rank import Basis, basis_of, noise, solve_upper
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.jit import compiled

_MOST_PASSES = 30
_NEGLIGIBLE = 1e-18  # Below rounding, so that small coefficients get their digits too.
_SMALL_STEP = 1e-13  # The last step must be this small, as it is what the certificate reports.
_NIL = 1e-24  # Residuals this small are an exact fit.


class Refined(NamedTuple):
    theta: Floats
    squares: Floats  # The sums of squared residuals, with the penalty.
    distance: Floats  # How far the fitted values were from the best ones before the last step.


def gradients(
    dataset: Dataset, shift: Floats, theta: Floats, alpha: float, goal: Floats | None = None
) -> tuple[Floats, Floats]:
    """Of each row θ, doubled or not: the gradient over the shifted [1, X], and twice the loss."""
    theta = theta if theta.ndim == 3 else double_double.of(theta)
    pair = dataset.reduce(partial(_products, theta=theta, shift=shift), double_double.add)
    high = pair[0]
    if goal is not None:
        high[:, :-1] -= goal
    high += pair[1]
    if alpha:
        slopes = theta[0, :, 1 : high.shape[1] - 1]
        high[:, 1:-1] += alpha * slopes
        high[:, -1] += alpha * np.square(slopes).sum(axis=1)
    return high[:, :-1], high[:, -1]


def drop_rounding_of_constants(gradient: Floats, theta: Floats, basis: Basis, alpha: float) -> None:
    """A constant column's gradient is its penalty's; a weak penalty would magnify the rest."""
    if not basis.norms.all():
        constant = np.flatnonzero(basis.norms[: gradient.shape[1]] == 0)
        gradient[:, constant] = alpha * theta[:, constant]


def _products(block: Block, theta: Floats, shift: Floats) -> Floats:
    return double_double.residual_products(block.X, targets_of(block), block.weights, theta, shift)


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
    for _ in range(_MOST_PASSES):
        gradient, squares = gradients(dataset, basis.factor.shift, theta, alpha, goal)
        if alpha:
            drop_rounding_of_constants(gradient, theta[0], basis, alpha)
        whitened = basis.whiten(gradient)
        distance, squares = lengths(whitened), squares.copy()
        double_double.subtract(theta, basis.unshift(basis.unwhiten(whitened)))
        if not _note_step(distance, squares, previous, scale, basis.error, basis.condition):
            break
    return Refined(theta[0], squares, distance)


@compiled
def _note_step(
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
        rough_theta = step > min(_NEGLIGIBLE / (error * condition), _SMALL_STEP) * scale[row]
        rough_squares = (
            error * step * step > _SMALL_STEP * squares[row] and step > _NIL * scale[row]
        )
        worthwhile |= (rough_theta or rough_squares) and step < previous[row] / 2
        previous[row] = min(previous[row], step)
    return worthwhile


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
