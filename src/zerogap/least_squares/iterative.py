"""The iterative solvers: conjugate gradients, gradient descent and Newton's method.

Conjugate gradients (Hestenes and Stiefel, 1952, "Methods of conjugate gradients for solving linear
systems") solve (AᵀA + α)·slopes = Aᵀb, where A is the weighted and centred X. A Jacobi
preconditioner makes the columns' units harmless, but changes which solution has the minimum norm.
So the dependent columns, which a solve with a known answer reveals, all share one scale.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.certificate import LeastSquaresCertificate, Status
from zerogap.data.dataset import Block, InMemory
from zerogap.data.products import shifted
from zerogap.data.validation import is_sparse
from zerogap.least_squares.certify import residual_scales
from zerogap.least_squares.direct import factorise, gradients, refine
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.objective import LeastSquares, Trace
from zerogap.least_squares.rank import Basis
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.least_squares.wide import CentredData
from zerogap.linalg.cg import conjugate_gradients
from zerogap.runtime.threads import single_threaded_blas

_STEPS_PER_DIMENSION = 10  # In exact arithmetic one would do.
_MAX_STARTS = 3  # Each is from the true residual, from which the recurrence's has drifted.
_MARGIN = 0.1  # For that drift.
_MAX_REDUCTION = 1e-13  # Of the residual in one run, which would then follow rounding.
_WEAK_PENALTY = 1e-6  # Beside the longest column's square: it no longer bounds the condition.
_NULL_NORM = 1e-12  # Of A·v, for v to count as a null vector.
_NONZERO_ENTRY = 1e-7  # Of such a v, for its column to count as dependent.
_UNRESOLVED = "the columns are too nearly dependent for conjugate gradients"

_MAX_DESCENT_STEPS = 100_000  # Unless `max_iter` says otherwise.
_KEPT_THETAS = 1000  # A trace keeps the first iterates, and the losses of all.
_STEPS_BETWEEN_TESTS = 10  # After those, since a test of convergence costs more than a step.


class _Run(NamedTuple):
    solution: Floats
    steps: int


def fit_cg(
    block: Block, settings: LeastSquaresSettings, max_steps: int | None = None
) -> LeastSquaresModel:
    """`max_steps` limits the steps, if the settings do not."""
    with single_threaded_blas() if is_sparse(block.X) else nullcontext():
        return _fit_cg(block, settings, max_steps)


def _fit_cg(
    block: Block, settings: LeastSquaresSettings, max_steps: int | None
) -> LeastSquaresModel:
    data = CentredData(block, settings.fit_intercept, settings.n_jobs)
    limit = settings.max_iter or max_steps or _default_max_steps(block.X.shape)
    alpha, is_wide = settings.penalty, data.n_rows < data.n_features
    is_weak = alpha <= _WEAK_PENALTY * data.squares.max()
    dependent, is_resolved = np.full(data.n_features, is_wide and not alpha), True
    if is_weak and not is_wide:
        dependent, is_resolved = _dependent_columns(data, alpha, limit)
    preconditioner, sizes = (
        _jacobi_preconditioner(data, alpha, dependent),
        data.norms[1 + data.n_features :],
    )
    if settings.solver == "cg":
        tol = _sufficient_gradient(data, settings)
    else:
        tol = 0.0 if is_weak else settings.tolerance
    slopes, taken = np.zeros((len(data.targets), data.n_features)), 0
    for attempt in range(_MAX_STARTS):
        runs = []
        for start, target, atol in zip(slopes, data.targets, tol * sizes, strict=True):
            if attempt == 0 and alpha and is_wide:
                run = _solve_dual(data, target, alpha, atol, limit - limit // 2)
            else:
                run = _solve_primal(data, start, target, alpha, preconditioner, atol, limit - taken)
            runs.append(run)
        slopes, taken = (
            np.array([run.solution for run in runs]),
            taken + max(run.steps for run in runs),
        )
        failure: Status = "iteration_limit" if taken >= limit else "stalled"
        model = data.model(slopes, settings, failure, solver="cg", iterations=taken)
        if settings.solver == "cg" and model.certificate.ok:
            certificate = certify_cg(data, np.atleast_2d(model.theta), settings, failure)
            model = replace(model, certificate=certificate)
        if model.certificate.ok or taken >= limit:
            break
        if settings.solver != "cg":
            tol = settings.tolerance
    if settings.solver == "auto" and model.certificate.ok and (taken >= limit or not is_resolved):
        return replace(model, certificate=_unresolved(model.certificate))
    return model if alpha else replace(model, unidentified=1 + np.flatnonzero(dependent))


def certify_cg(
    data: CentredData, theta: Floats, settings: LeastSquaresSettings, failure: Status = "stalled"
) -> LeastSquaresCertificate:
    """Under a loose `tol` a small gradient proves little, so this goes on from θ to the optimum."""
    alpha, limit = settings.penalty, _default_max_steps((data.n_rows, data.n_features))
    preconditioner = _jacobi_preconditioner(data, alpha, np.zeros(data.n_features, bool))
    atols = _sufficient_gradient(data, settings) * data.norms[1 + data.n_features :]
    with np.errstate(all="ignore"):  # Coefficients may have been altered to anything.
        runs = [
            _solve_primal(data, start, target, alpha, preconditioner, atol, limit)
            for start, target, atol in zip(theta[:, 1:], data.targets, atols, strict=True)
        ]
        certificate = data.certify(
            theta, settings, failure, np.array([run.solution for run in runs])
        )[0]
    if certificate.ok and max(run.steps for run in runs) >= limit:
        return _unresolved(certificate)
    return certificate


def _sufficient_gradient(data: CentredData, settings: LeastSquaresSettings) -> float:
    """The scaled gradient that puts the fitted values within `tol`, as they are within ‖g‖/√α."""
    alpha = settings.penalty
    share = math.sqrt(alpha / (data.squares.max() + alpha)) if alpha else 0.0
    return max(settings.tolerance * share, _MAX_REDUCTION)


def _default_max_steps(shape: tuple[int, ...]) -> int:
    return _STEPS_PER_DIMENSION * min(shape) + 100


def _unresolved(certificate: LeastSquaresCertificate) -> LeastSquaresCertificate:
    return replace(certificate, status="stalled", reason=_UNRESOLVED)


def _dependent_columns(data: CentredData, alpha: float, limit: int) -> tuple[Array, bool]:
    """Fitting zero from a random start leaves a null vector, unless the condition is too poor.

    Returns the columns that it involves, and whether it is truly null.
    """
    preconditioner = _jacobi_preconditioner(data, alpha, np.zeros(data.n_features, bool))
    null_vector = np.random.default_rng(0).normal(size=data.n_features) * np.sqrt(preconditioner)
    zeros, zero = np.zeros(data.n_rows), _NULL_NORM * math.sqrt(data.n_features)
    for atol in zero, zero / 100:
        null_vector, taken = _solve_primal(
            data, null_vector, zeros, alpha, preconditioner, atol, limit
        )
        if (is_null := bool(np.linalg.norm(data.times(null_vector)) <= zero)) or taken >= limit:
            break
    return np.abs(null_vector) > _NONZERO_ENTRY * np.sqrt(preconditioner), is_null


def _jacobi_preconditioner(data: CentredData, alpha: float, dependent: Array) -> Floats:
    """One over each column's curvature; the dependent ones share the middle one of theirs."""
    curvatures = data.squares + alpha
    if (shared := dependent & (curvatures > 0)).any():
        curvatures[shared] = np.median(curvatures[shared])
    return 1 / np.where(curvatures > 0, curvatures, 1.0)


def _solve_dual(data: CentredData, target: Floats, alpha: float, atol: float, limit: int) -> _Run:
    """slopes = Aᵀ(AAᵀ + α)⁻¹b, whose vectors are the shorter ones for wide data."""
    duals, taken = _conjugate_gradients(data.row_gram_times, alpha, target, 1.0, atol, limit)
    return _Run(data.transposed_times(duals), taken)


def _solve_primal(
    data: CentredData,
    start: Floats,
    target: Floats,
    alpha: float,
    preconditioner: Floats,
    atol: float,
    limit: int,
) -> _Run:
    residuals = target - data.times(start) if start.any() else target
    right = data.transposed_times(residuals) - alpha * start
    step, taken = _conjugate_gradients(data.gram_times, alpha, right, preconditioner, atol, limit)
    return _Run(start + step, taken)


def _conjugate_gradients(
    gram_times: Callable[[Floats], Floats],
    alpha: float,
    right: Floats,
    preconditioner: Floats | float,
    atol: float,
    limit: int,
) -> _Run:
    """Solve (G + α)·x = right, until the preconditioned residual is well within `atol`."""
    result = conjugate_gradients(
        lambda vector: gram_times(vector) + alpha * vector,
        right,
        lambda residual: preconditioner * residual,
        limit,
        reduction=_MAX_REDUCTION**2,
        floor=(_MARGIN * atol) ** 2,
    )
    return _Run(result.solution, result.steps)


def fit_newton(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """One step from zero reaches the minimum; refinement removes that step's rounding."""
    dataset = InMemory(block, settings.n_jobs)
    factorisation = factorise(dataset, settings)
    basis, objective = factorisation.basis, _objective(block, settings)
    path = [np.zeros(objective.n_parameters)]
    path.append(objective.newton_step(path[0], basis))
    losses = np.array([objective.loss(theta) for theta in path])
    gradient_norms = np.array([np.linalg.norm(objective.gradient(theta)) for theta in path])
    start = _with_target(path[1], basis)
    theta, squares, distance = refine(dataset, basis, start, basis.norms[-1:], settings.penalty)
    traces = (Trace(np.array(path), losses, gradient_norms),)
    return factorisation.model(
        theta[:, :-1], distance, settings, residual_squares=squares, traces=traces
    )


def fit_descent(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """A learning rate applies to the data as given; the line search, to standardised columns."""
    dataset = InMemory(block, settings.n_jobs)
    factorisation = factorise(dataset, settings)  # Only to know when to stop, and the rank.
    basis = factorisation.basis
    centre, preconditioner = np.zeros_like(basis.factor.shift), None
    if settings.learning_rate is None:
        centre, preconditioner = _standardisation(basis, settings.penalty)
    moved = Block(shifted(block.X, centre[:-1]), block.y - centre[-1], block.weights)
    objective = _objective(moved, settings)

    def restored(theta: Floats) -> Floats:
        row = _with_target(theta, basis)
        row[:, 0] -= row[:, 1:] @ centre
        return row

    def is_close(theta: Floats, gradient: Floats) -> bool:
        row = _with_target(gradient, basis)[:, :-1]
        row[:, 1:] += row[0, 0] * (centre - basis.factor.shift)[:-1]
        tol = settings.tolerance
        scale = residual_scales(restored(theta)[:, :-1], basis.norms, basis.factor.shift, tol)
        return bool(np.linalg.norm(basis.solve_transposed(row)) <= tol * scale[0] / 2)

    thetas, losses, gradient_norms = [], [], []
    steps = objective.descend(
        np.zeros(objective.n_parameters), settings.learning_rate, preconditioner
    )
    for taken, (theta, loss, gradient) in enumerate(
        islice(steps, 1 + (settings.max_iter or _MAX_DESCENT_STEPS))
    ):
        losses.append(loss)
        gradient_norms.append(np.sqrt(gradient @ gradient))
        if taken <= _KEPT_THETAS:
            thetas.append(restored(theta)[0, -1 - len(theta) : -1])
        is_due = taken < _KEPT_THETAS or taken % _STEPS_BETWEEN_TESTS == 0
        if is_due and is_close(theta, gradient):
            break
    final = restored(theta)
    gradient, squares = gradients(dataset, basis.factor.shift, final, settings.penalty)
    return factorisation.model(
        final[:, :-1],
        np.linalg.norm(basis.solve_transposed(gradient), axis=0),
        settings,
        "iteration_limit",
        residual_squares=squares,
        traces=(Trace(np.array(thetas), np.array(losses), np.array(gradient_norms)),),
        iterations=taken,
    )


def _objective(block: Block, settings: LeastSquaresSettings) -> LeastSquares:
    return LeastSquares(
        block.X,
        block.y,
        block.weights,
        alpha=settings.penalty,
        fit_intercept=settings.fit_intercept,
    )


def _with_target(theta: Floats, basis: Basis) -> Floats:
    """An objective's θ as one row over [1, X, y]."""
    return np.concatenate([[] if basis.has_intercept else [0.0], theta, [-1.0]])[None]


def _standardisation(basis: Basis, alpha: float) -> tuple[Floats, Floats]:
    """The centre of [X, y], and one over the Hessian's diagonal about it."""
    factor = basis.factor
    means = factor.sums[1:] / factor.sums[0] if basis.has_intercept else np.zeros_like(factor.shift)
    curvatures = basis.norms[:-1] ** 2
    curvatures[1:] += alpha - curvatures[0] * means[:-1] ** 2
    preconditioner = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    return factor.shift + means, preconditioner[1 - basis.has_intercept :]
