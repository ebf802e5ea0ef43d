"""Conjugate gradients on (AᵀA + α)·slopes = Aᵀb, where A is the weighted and centred X.

Bringing the columns to one length makes their units harmless, but changes which solution is the
shortest. So dependent columns, which a solve with a known answer reveals, all share one scale.

The solvers that walk on the objective itself: gradient descent and Newton's method.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.certificate import LeastSquaresCertificate, Status
from zerogap.data.dataset import Block, InMemory
from zerogap.data.products import shifted
from zerogap.data.validation import is_sparse
from zerogap.least_squares.certify import yardsticks
from zerogap.least_squares.direct import decompose, gradients, refine
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.objective import LeastSquares, Trace
from zerogap.least_squares.rank import Basis
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.least_squares.wide import Centred
from zerogap.linalg.cg import conjugate_gradients
from zerogap.runtime.threads import single_threaded_blas

_STEPS_PER_DIMENSION = 10  # In exact arithmetic one would do.
_RUNS = 3  # Each starts from the true residual, from which the last one's own has drifted.
_MOST_GAIN = 1e-13  # Beyond it, a run follows rounding into the null space.
_MARGIN = 0.1  # For that drift.
_WEAK_PENALTY = 1e-6  # Beside the longest column's square: it no longer bounds the condition.
_NULL, _INVOLVED = 1e-12, 1e-7  # How small A·v is for a null vector v, and how large v's entries.

_UNRESOLVED = "the columns are too nearly dependent for conjugate gradients"

_Run = tuple[Floats, int]  # A solution, and the steps that it took.


def fit_cg(
    block: Block, settings: LeastSquaresSettings, patience: int | None = None
) -> LeastSquaresModel:
    """`patience` limits the steps, if the settings do not."""
    with single_threaded_blas() if is_sparse(block.X) else nullcontext():
        return _fit(block, settings, patience)


def _fit(block: Block, settings: LeastSquaresSettings, patience: int | None) -> LeastSquaresModel:
    data = Centred(block, settings.fit_intercept, settings.n_jobs)
    limit = settings.max_iter or patience or _most_steps(block.X.shape)
    alpha, is_wide = settings.penalty, data.n_rows < data.n_features
    is_weak = alpha <= _WEAK_PENALTY * data.squares.max()
    dependent, is_resolved = np.full(data.n_features, is_wide and not alpha), True
    if is_weak and not is_wide:
        dependent, is_resolved = _dependent_columns(data, alpha, limit)
    metric, sizes = _metric(data, alpha, dependent), data.norms[1 + data.n_features :]
    if settings.solver == "cg":
        tol = _sufficient_gradient(data, settings)
    else:
        tol = 0.0 if is_weak else settings.tolerance
    slopes, taken = np.zeros((len(data.targets), data.n_features)), 0
    for attempt in range(_RUNS):
        runs = [
            _by_rows(data, target, alpha, tol * size, limit - limit // 2)
            if attempt == 0 and alpha and is_wide
            else _by_columns(data, start, target, alpha, metric, tol * size, limit - taken)
            for start, target, size in zip(slopes, data.targets, sizes, strict=True)
        ]
        slopes, taken = np.array([run[0] for run in runs]), taken + max(run[1] for run in runs)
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
    data: Centred, theta: Floats, settings: LeastSquaresSettings, failure: Status = "stalled"
) -> LeastSquaresCertificate:
    """Under a loose `tol` a small gradient proves little, so this goes on from θ to the optimum."""
    alpha, limit = settings.penalty, _most_steps((data.n_rows, data.n_features))
    metric = _metric(data, alpha, np.zeros(data.n_features, bool))
    closes = _sufficient_gradient(data, settings) * data.norms[1 + data.n_features :]
    with np.errstate(all="ignore"):  # Coefficients may have been altered to anything.
        runs = [
            _by_columns(data, start, target, alpha, metric, close, limit)
            for start, target, close in zip(theta[:, 1:], data.targets, closes, strict=True)
        ]
        certificate = data.certify(theta, settings, failure, np.array([run[0] for run in runs]))[0]
    if certificate.ok and max(run[1] for run in runs) >= limit:
        return _unresolved(certificate)
    return certificate


def _sufficient_gradient(data: Centred, settings: LeastSquaresSettings) -> float:
    """The scaled gradient that puts the fitted values within `tol`, as they are within ‖g‖/√α."""
    alpha = settings.penalty
    share = math.sqrt(alpha / (data.squares.max() + alpha)) if alpha else 0.0
    return max(settings.tolerance * share, _MOST_GAIN)


def _most_steps(shape: tuple[int, ...]) -> int:
    return _STEPS_PER_DIMENSION * min(shape) + 100


def _unresolved(certificate: LeastSquaresCertificate) -> LeastSquaresCertificate:
    return replace(certificate, status="stalled", reason=_UNRESOLVED)


def _dependent_columns(data: Centred, alpha: float, limit: int) -> tuple[Array, bool]:
    """Fitting zero from a random start leaves a null vector, unless the condition is too poor.

    Returns the columns that it involves, and whether it is truly null.
    """
    metric = _metric(data, alpha, np.zeros(data.n_features, bool))
    left = np.random.default_rng(0).normal(size=data.n_features) * np.sqrt(metric)
    zeros, nil = np.zeros(data.n_rows), _NULL * math.sqrt(data.n_features)
    for close in nil, nil / 100:
        left, taken = _by_columns(data, left, zeros, alpha, metric, close, limit)
        if (is_null := bool(np.linalg.norm(data.times(left)) <= nil)) or taken >= limit:
            break
    return np.abs(left) > _INVOLVED * np.sqrt(metric), is_null


def _metric(data: Centred, alpha: float, dependent: Array) -> Floats:
    """One over each column's curvature; the dependent ones share the middle one of theirs."""
    curvatures = data.squares + alpha
    if (shared := dependent & (curvatures > 0)).any():
        curvatures[shared] = np.median(curvatures[shared])
    return 1 / np.where(curvatures > 0, curvatures, 1.0)


def _by_rows(data: Centred, target: Floats, alpha: float, close: float, limit: int) -> _Run:
    """slopes = Aᵀ(AAᵀ + α)⁻¹b, whose vectors are the shorter ones for wide data."""
    duals, taken = _conjugate_gradients(data.row_gram_times, alpha, target, 1.0, close, limit)
    return data.transposed_times(duals), taken


def _by_columns(
    data: Centred,
    start: Floats,
    target: Floats,
    alpha: float,
    metric: Floats,
    close: float,
    limit: int,
) -> _Run:
    residuals = target - data.times(start) if start.any() else target
    right = data.transposed_times(residuals) - alpha * start
    step, taken = _conjugate_gradients(data.gram_times, alpha, right, metric, close, limit)
    return start + step, taken


def _conjugate_gradients(
    gram_times: Callable[[Floats], Floats],
    alpha: float,
    right: Floats,
    metric: Floats | float,
    close: float,
    limit: int,
) -> _Run:
    """Solve (G + α)·x = right, until the residual's length in the metric is well within `close`."""
    result = conjugate_gradients(
        lambda vector: gram_times(vector) + alpha * vector,
        right,
        lambda residual: metric * residual,
        limit,
        reduction=_MOST_GAIN**2,
        floor=(_MARGIN * close) ** 2,
    )
    return result.solution, result.steps


_MOST_STEPS = 100_000
_KEPT_THETAS = 1000
_STEPS_BETWEEN_TESTS = 10


def fit_newton(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """One step from zero reaches the minimum; refinement removes that step's rounding."""
    dataset = InMemory(block, settings.n_jobs)
    decomposition = decompose(dataset, settings)
    basis, objective = decomposition.basis, _objective(block, settings)
    path = [np.zeros(objective.n_parameters)]
    path.append(objective.newton_step(path[0], basis))
    losses = np.array([objective.loss(theta) for theta in path])
    slopes = np.array([np.linalg.norm(objective.gradient(theta)) for theta in path])
    start = _with_target(path[1], basis)
    theta, squares, distance = refine(dataset, basis, start, basis.norms[-1:], settings.penalty)
    traces = (Trace(np.array(path), losses, slopes),)
    return decomposition.model(
        theta[:, :-1], distance, settings, residual_squares=squares, traces=traces
    )


def fit_descent(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """A learning rate applies to the data as given; the line search, to standardised columns."""
    dataset = InMemory(block, settings.n_jobs)
    decomposition = decompose(dataset, settings)  # Only to know when to stop, and the rank.
    basis = decomposition.basis
    centre, metric = np.zeros_like(basis.factor.shift), None
    if settings.learning_rate is None:
        centre, metric = _standardisation(basis, settings.penalty)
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
        unit = yardsticks(restored(theta)[:, :-1], basis.norms, basis.factor.shift, tol)
        return bool(np.linalg.norm(basis.whiten(row)) <= tol * unit[0] / 2)

    thetas, losses, slopes = [], [], []
    steps = objective.descend(np.zeros(objective.n_parameters), settings.learning_rate, metric)
    for taken, (theta, loss, gradient) in enumerate(
        islice(steps, 1 + (settings.max_iter or _MOST_STEPS))
    ):
        losses.append(loss)
        slopes.append(np.sqrt(gradient @ gradient))
        if taken <= _KEPT_THETAS:
            thetas.append(restored(theta)[0, -1 - len(theta) : -1])
        if (taken < _KEPT_THETAS or taken % _STEPS_BETWEEN_TESTS == 0) and is_close(
            theta, gradient
        ):
            break
    final = restored(theta)
    gradient, squares = gradients(dataset, basis.factor.shift, final, settings.penalty)
    return decomposition.model(
        final[:, :-1],
        np.linalg.norm(basis.whiten(gradient), axis=0),
        settings,
        "iteration_limit",
        residual_squares=squares,
        traces=(Trace(np.array(thetas), np.array(losses), np.array(slopes)),),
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
    means = factor.sums[1:] / factor.sums[0] * basis.has_intercept
    curvatures = basis.norms[:-1] ** 2
    curvatures[1:] += alpha - curvatures[0] * means[:-1] ** 2
    metric = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    return factor.shift + means, metric[1 - basis.has_intercept :]
