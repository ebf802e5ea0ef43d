"""Conjugate gradients for (AᵀA + α)·slopes = Aᵀb, where A is the weighted and centred X.

A Jacobi preconditioner makes the columns' units harmless, but changes which solution has the
minimum norm. Solves with a known answer reveal the dependent columns. A few null vectors are
taken out of the solution; with many, those columns share one scale in the preconditioner.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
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
_MAX_NULLITY = 10  # Each null vector costs a run, and a shared scale about so many.
# Dependent columns' longest over their shortest. Below the first, a shared scale costs little.
# Above the second, rounding in the null vectors would spoil the fit.
_UNLIKE_LENGTHS, _EXTREME_LENGTHS = 8, 1e3
_UNRESOLVED = "the columns are too nearly dependent for conjugate gradients"


class _Run(NamedTuple):
    solution: Floats
    steps: int
    # The extreme eigenvalues of the preconditioned matrix, as far as the steps show.
    least: float
    greatest: float
    duals: Floats | None = None  # The u with Aᵀu = solution, from a run in the space of the rows.


class _Probe:
    """Fitting zero from a random start leaves a null vector, unless the condition is too poor."""

    def __init__(self, data: CentredData, alpha: float, limit: int) -> None:
        self._data, self._alpha, self._limit = data, alpha, limit
        self.preconditioner = _jacobi_preconditioner(data, alpha)
        self._units, self._random = np.sqrt(self.preconditioner), np.random.default_rng(0)
        self.least, self.greatest = math.inf, 0.0
        self._first, self.is_null = self._null_vector()
        self.dependent = np.abs(self._first) > _NONZERO_ENTRY

    def _null_vector(self) -> tuple[Floats, bool]:
        """For columns of length one, and whether it is truly null."""
        data, alpha, limit = self._data, self._alpha, self._limit
        vector = self._random.normal(size=data.n_features) * self._units
        zeros, zero = np.zeros(data.n_rows), _NULL_NORM * math.sqrt(data.n_features)
        for atol in zero, zero / 100:
            run = _solve_primal(data, vector, zeros, alpha, self.preconditioner, atol, limit)
            vector = run.solution
            self.least, self.greatest = min(self.least, run.least), max(self.greatest, run.greatest)
            if (is_null := bool(np.linalg.norm(data.times(vector)) <= zero)) or run.steps >= limit:
                break
        return vector / self._units, is_null

    def moves_intercept(self) -> bool:
        """Whether the dependent columns add up to a constant other than zero."""
        data = self._data
        terms = (data.mean + data.shift[: data.n_features]) * self._first * self._units
        terms = terms[self.dependent]
        return bool(abs(terms.sum()) > _NONZERO_ENTRY * np.abs(terms).sum())

    def null_space(self) -> Floats | None:
        """Orthonormal columns that span it, if finding them beats sharing one scale.

        Empty columns are left out. A null vector's squared length estimates the dimension.
        """
        involved = self.dependent & (self._data.squares > 0)
        units, vectors = self._units[involved], [self._first[involved]]
        if not (self.is_null and involved.any() and vectors[0] @ vectors[0] < _MAX_NULLITY):
            return None
        if not _UNLIKE_LENGTHS < units.max() / units.min() < _EXTREME_LENGTHS:
            return None
        while len(vectors) < 2 * _MAX_NULLITY:
            vector, is_null = self._null_vector()
            if not is_null:
                break
            vectors.append(vector[involved])
            _, values, axes = np.linalg.svd(vectors, full_matrices=False)
            if values[-1] < _NONZERO_ENTRY:  # The newest added nothing.
                null = np.zeros((len(involved), len(vectors) - 1))
                null[involved] = np.linalg.qr((axes[:-1] * units).T)[0]
                return null
        return None


class _Solver:
    """Runs for all the targets, each from where the last one ended, and their certificate."""

    def __init__(self, data: CentredData, settings: LeastSquaresSettings, limit: int) -> None:
        self.data, self.settings, self.limit, self.steps = data, settings, limit, 0
        alpha = self.alpha = settings.penalty
        self.is_wide = data.n_rows < data.n_features
        self.is_weak = alpha <= _WEAK_PENALTY * data.squares.max()
        self.probe = _Probe(data, alpha, limit) if self.is_weak and not self.is_wide else None
        self.dependent = np.full(data.n_features, self.is_wide and not alpha)
        if self.probe:
            self.dependent = self.probe.dependent
        self.null = self.probe.null_space() if self.probe and not alpha else None
        sharing = self.dependent if self.null is None else False
        self.preconditioner = _jacobi_preconditioner(data, alpha, sharing)
        self.is_unresolved = self.probe is not None and not self.probe.is_null
        self.least = math.inf  # The least eigenvalue that the runs have shown.
        self.runs: list[_Run] = []

    def advance(self) -> Point:
        data, alpha = self.data, self.alpha
        in_dual = not self.runs and alpha > 0 and self.is_wide
        goals = zip(data.targets, self._tolerance(in_dual) * data.target_norms, strict=True)
        if in_dual:
            limit = self.limit - self.limit // 2
            self.runs = [_solve_dual(data, target, alpha, atol, limit) for target, atol in goals]
        else:
            starts = [run.solution for run in self.runs] or [np.zeros(data.n_features)]
            limit = self.limit - self.steps
            self.runs = [
                _solve_primal(data, start, target, alpha, self.preconditioner, atol, limit)
                for start, (target, atol) in zip(cycle(starts), goals)
            ]
        self.steps += max(run.steps for run in self.runs)
        self.least = min(self.least, *(run.least for run in self.runs))
        slopes = np.array([run.solution for run in self.runs])
        if self.null is not None:
            slopes -= slopes @ self.null @ self.null.T
        return data.point(data.theta(slopes), alpha)

    def unidentified(self) -> Indices:
        """The positions in [1, X] whose coefficients the data do not determine."""
        intercept = self.probe.moves_intercept() if self.probe else self.data.has_intercept
        return np.flatnonzero(np.append(intercept, self.dependent) & (not self.alpha))

    def _tolerance(self, in_dual: bool) -> float:
        """For the next runs' residuals. That of the dual is itself a bound on the distance."""
        settings = self.settings
        if settings.solver == "cg" or not (self.is_weak or in_dual):
            return _sufficient_gradient(self.data, settings)
        if not self.is_weak:
            return settings.tolerance
        if not self.runs:
            return 0.0
        share = 1.0 if self.alpha and self.is_wide else math.sqrt(min(self.least, 1))
        return max(settings.tolerance * share, _MAX_REDUCTION)

    def certify(self, at: Point, is_brief: bool) -> LeastSquaresCertificate:
        data, settings, is_spent = self.data, self.settings, self.steps >= self.limit
        failure: Status = "iteration_limit" if is_spent else "stalled"
        if settings.solver == "cg":
            certificate = data.certify(at, settings, failure=failure)
            return certify_cg(data, at, settings, failure) if certificate.ok else certificate
        certificate = data.certify(at, settings, self._distances(at, is_brief), failure)
        if self.is_unresolved or (self.is_weak and is_spent):
            return _unresolved(certificate)
        if self.probe is None or self.dependent.any():
            return certificate
        condition = math.sqrt(self.probe.greatest / self.probe.least)
        return replace(certificate, rank=data.n_features, condition_number=condition)

    def _distances(self, at: Point, is_brief: bool) -> Floats | float:
        """From the optimum: the root of twice the duality gap, or an estimate by curvature."""
        gradients, alpha = at.gradient[:, 1:], self.alpha
        if self.probe or not alpha:
            source = self.probe or self
            scaled = lengths((gradients * np.sqrt(source.preconditioner)).T)
            return np.asarray(np.minimum(scaled / math.sqrt(source.least), np.sqrt(at.squares)))
        if self.is_weak and not is_brief:
            return 0.0  # Rounding alone would put the gap above the tolerance.
        if self.runs[0].duals is None:
            return lengths(gradients.T) / math.sqrt(alpha)
        return lengths((at.residuals + alpha * np.array([run.duals for run in self.runs])).T)


def fit_cg(
    block: Block,
    settings: LeastSquaresSettings,
    max_steps: int | None = None,
    is_brief: bool = False,
) -> LeastSquaresModel:
    """A caller with a factor to fall back on gives `max_steps`, which `max_iter` overrides.

    If that factor is cheap, a brief fit leaves to it whatever one run does not prove.
    """
    # Data too extreme to square fail the certificate.
    with single_threaded_blas() if is_sparse(block.X) else nullcontext(), np.errstate(all="ignore"):
        data = CentredData(block, settings)
        solver = _Solver(data, settings, settings.max_iter or max_steps or _default_max_steps(data))
        if solver.is_unresolved and max_steps:
            solver.limit = 0  # No answer could be proved.
        for _ in range(1 if is_brief else _MAX_STARTS):
            at = solver.advance()
            certificate = solver.certify(at, is_brief)
            if certificate.ok or certificate.reason or solver.steps >= solver.limit:
                break
    fields = {"solver": "cg", "iterations": solver.steps, "unidentified": solver.unidentified()}
    return data.model(at, settings, certificate, **fields)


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
