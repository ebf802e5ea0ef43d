"""Conjugate gradients for (AᵀA + α)·slopes = Aᵀb, where A is the weighted and centred X.

A Jacobi preconditioner makes the columns' units harmless, but changes which solution has the
minimum norm. So the dependent columns, which a solve with a known answer reveals, all share one
scale. Under a penalty, the duality gap bounds the distance from the optimum.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.certificate import LeastSquaresCertificate, Status
from zerogap.data.dataset import Block
from zerogap.data.validation import is_sparse
from zerogap.least_squares.centred import CentredData, Point
from zerogap.least_squares.factor import TINY, lengths
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.linalg.cg import conjugate_gradients, ritz_range
from zerogap.runtime.threads import single_threaded_blas

_STEPS_PER_DIMENSION = 10  # In exact arithmetic one would do.
_MAX_STARTS = 3  # Each is from the true residual, from which the recurrence's has drifted.
_MARGIN = 0.1  # For that drift.
_MAX_REDUCTION = 1e-13  # Of the residual in one run, which would then follow rounding.
_WEAK_PENALTY = 1e-6  # Beside the longest column's square: it no longer bounds the condition.
_NULL_NORM = 1e-12  # Of A·v, for v to count as a null vector.
_NONZERO_ENTRY = 1e-7  # Of such a v, for its column to count as dependent.
_UNRESOLVED = "the columns are too nearly dependent for conjugate gradients"


class _Run(NamedTuple):
    solution: Floats
    steps: int
    # The extreme eigenvalues of the preconditioned matrix, as far as the steps show.
    least: float
    greatest: float
    duals: Floats | None = None  # The u with Aᵀu = solution, from a run in the space of the rows.


class _Probe(NamedTuple):
    dependent: Array  # Whether each column is part of the null vector that was found.
    is_resolved: bool  # Whether that is truly null.
    least: float  # The extreme eigenvalues, under Jacobi's preconditioner.
    greatest: float


def fit_cg(
    block: Block,
    settings: LeastSquaresSettings,
    max_steps: int | None = None,
    max_starts: int = _MAX_STARTS,
) -> LeastSquaresModel:
    """A caller with another route to fall back on gives `max_steps`. `max_iter` overrides it."""
    with single_threaded_blas() if is_sparse(block.X) else nullcontext():
        return _fit_cg(block, settings, max_steps, max_starts)


def _fit_cg(
    block: Block, settings: LeastSquaresSettings, max_steps: int | None, max_starts: int
) -> LeastSquaresModel:
    data, alpha = CentredData(block, settings), settings.penalty
    limit = settings.max_iter or max_steps or _default_max_steps(data)
    is_wide, is_weak = data.n_rows < data.n_features, alpha <= _WEAK_PENALTY * data.squares.max()
    probe = _probe(data, alpha, limit) if is_weak and not is_wide else None
    if probe and not probe.is_resolved and max_steps:
        limit = 0  # No answer could be proved, and the caller has another way.
    dependent = probe.dependent if probe else np.full(data.n_features, is_wide and not alpha)
    preconditioner = _jacobi_preconditioner(data, alpha, dependent)
    # The least eigenvalue, and the preconditioner that it was found under.
    least = probe.least if probe else math.inf
    scales = _jacobi_preconditioner(data, alpha) if probe else preconditioner
    tol = 0.0 if is_weak and settings.solver != "cg" else _sufficient_gradient(data, settings)
    slopes, taken = np.zeros((len(data.targets), data.n_features)), 0
    for attempt in range(max_starts):
        problems = zip(slopes, data.targets, data.target_norms, strict=True)
        if attempt == 0 and alpha and is_wide:
            # This run's residual is itself the bound on the distance.
            dual_tol = tol if is_weak or settings.solver == "cg" else settings.tolerance
            runs = [
                _solve_dual(data, target, alpha, dual_tol * size, limit - limit // 2)
                for _, target, size in problems
            ]
        else:
            runs = [
                _solve_primal(data, start, target, alpha, preconditioner, tol * size, limit - taken)
                for start, target, size in problems
            ]
        slopes = np.array([run.solution for run in runs])
        taken += max(run.steps for run in runs)
        failure: Status = "iteration_limit" if taken >= limit else "stalled"
        at = data.point(data.theta(slopes), alpha)
        if probe is None:
            least = min(least, *(run.least for run in runs))
        distances: Floats | float = 0.0
        if settings.solver != "cg" and not is_weak:
            distances = _distance_bounds(at, runs, alpha)
        elif settings.solver != "cg" and not alpha:
            distances = _distance_estimates(at, scales, least)
        certificate = data.certify(at, settings, distances, failure)
        if settings.solver == "cg" and certificate.ok:
            certificate = certify_cg(data, at, settings, failure)
        if certificate.ok or taken >= limit:
            break
        if tol == 0:
            tol = max(
                settings.tolerance * math.sqrt(1.0 if alpha else min(least, 1)), _MAX_REDUCTION
            )
    if (
        is_weak
        and settings.solver == "auto"
        and (taken >= limit or (probe and not probe.is_resolved))
    ):
        certificate = _unresolved(certificate)
    if probe and probe.is_resolved and not dependent.any():
        condition = math.sqrt(probe.greatest / probe.least)
        certificate = replace(certificate, rank=data.n_features, condition_number=condition)
    unidentified = 1 + np.flatnonzero(dependent & (not alpha))
    return data.model(
        at, settings, certificate, solver="cg", iterations=taken, unidentified=unidentified
    )


def _distance_bounds(at: Point, runs: list[_Run], alpha: float) -> Floats:
    """The root of twice the duality gap, at the runs' dual points or else at the residuals."""
    if runs[0].duals is None:
        return lengths(at.gradient[:, 1:].T) / math.sqrt(alpha)
    return lengths((at.residuals + alpha * np.array([run.duals for run in runs])).T)


def _distance_estimates(at: Point, preconditioner: Floats, least_eigenvalue: float) -> Floats:
    """Without a penalty, the least curvature that was met stands in for it."""
    gradients = lengths((at.gradient[:, 1:] * np.sqrt(preconditioner)).T)
    return np.minimum(gradients / math.sqrt(least_eigenvalue), lengths(at.residuals.T))


def certify_cg(
    data: CentredData, at: Point, settings: LeastSquaresSettings, failure: Status = "stalled"
) -> LeastSquaresCertificate:
    """Under a loose `tol` a small gradient proves little, so this goes on to the optimum."""
    alpha, limit = settings.penalty, _default_max_steps(data)
    preconditioner = _jacobi_preconditioner(data, alpha)
    atols = _sufficient_gradient(data, settings) * data.target_norms
    runs = [
        _solve_primal(data, start, target, alpha, preconditioner, atol, limit)
        for start, target, atol in zip(at.theta[:, 1:], data.targets, atols, strict=True)
    ]
    distances = data.distances_towards(at, np.array([run.solution for run in runs]), alpha)
    certificate = data.certify(at, settings, distances, failure)
    return _unresolved(certificate) if max(run.steps for run in runs) >= limit else certificate


def _sufficient_gradient(data: CentredData, settings: LeastSquaresSettings) -> float:
    """The scaled gradient that puts the fitted values within `tol`, as they are within ‖g‖/√α."""
    alpha = settings.penalty
    share = math.sqrt(alpha / (data.squares.max() + alpha)) if alpha else 0.0
    return max(settings.tolerance * share, _MAX_REDUCTION)


def _default_max_steps(data: CentredData) -> int:
    return _STEPS_PER_DIMENSION * int(min(data.n_rows, data.n_features)) + 100


def _unresolved(certificate: LeastSquaresCertificate) -> LeastSquaresCertificate:
    """One that has failed already keeps its own reason."""
    if not certificate.ok:
        return certificate
    return replace(certificate, status="stalled", reason=_UNRESOLVED)


def _probe(data: CentredData, alpha: float, limit: int) -> _Probe:
    """Fitting zero from a random start leaves a null vector, unless the condition is too poor."""
    preconditioner, least, greatest = _jacobi_preconditioner(data, alpha), math.inf, 0.0
    null_vector = np.random.default_rng(0).normal(size=data.n_features) * np.sqrt(preconditioner)
    zeros, zero = np.zeros(data.n_rows), _NULL_NORM * math.sqrt(data.n_features)
    for atol in zero, zero / 100:
        run = _solve_primal(data, null_vector, zeros, alpha, preconditioner, atol, limit)
        null_vector, least, greatest = (
            run.solution,
            min(least, run.least),
            max(greatest, run.greatest),
        )
        if (is_null := bool(np.linalg.norm(data.times(null_vector)) <= zero)) or run.steps >= limit:
            break
    dependent = np.abs(null_vector) > _NONZERO_ENTRY * np.sqrt(preconditioner)
    return _Probe(dependent, is_null, least, greatest)


def _jacobi_preconditioner(
    data: CentredData, alpha: float, dependent: Array | bool = False
) -> Floats:
    """One over each column's curvature; the dependent ones share the middle one of theirs."""
    curvatures = data.squares + alpha
    if (shared := dependent & (curvatures > 0)).any():
        curvatures[shared] = np.median(curvatures[shared])
    return 1 / np.where(curvatures > 0, curvatures, 1.0)


def _solve_dual(data: CentredData, target: Floats, alpha: float, atol: float, limit: int) -> _Run:
    """slopes = Aᵀ(AAᵀ + α)⁻¹b, whose vectors are the shorter ones for wide data."""
    run = _conjugate_gradients(data.row_gram_times, alpha, target, 1.0, atol, limit)
    return run._replace(solution=data.transposed_times(run.solution), duals=run.solution)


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
    run = _conjugate_gradients(data.gram_times, alpha, right, preconditioner, atol, limit)
    return run._replace(solution=start + run.solution)


def _conjugate_gradients(
    gram_times: Callable[[Floats], Floats],
    alpha: float,
    right: Floats,
    preconditioner: Floats | float,
    atol: float,
    limit: int,
) -> _Run:
    """Solve (G + α)·x = right, until the preconditioned residual is well within `atol`."""
    history: list[tuple[float, float]] = []
    result = conjugate_gradients(
        lambda vector: gram_times(vector) + alpha * vector,
        right,
        lambda residual: preconditioner * residual,
        limit,
        reduction=_MAX_REDUCTION**2,
        floor=(_MARGIN * atol) ** 2,
        history=history,
    )
    is_known = len(history) > 0 and np.isfinite(history).all()
    least, greatest = ritz_range(history) if is_known else (math.inf, 0.0)
    return _Run(result.solution, result.steps, max(least, TINY), greatest)
