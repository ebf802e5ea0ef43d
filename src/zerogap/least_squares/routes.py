"""Minimise ½Σwᵢ(xᵢ·coef + intercept - yᵢ)² + ½α‖coef‖², by the route that suits the data.

A least-squares certificate, recomputed from the coefficients and the data alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import LeastSquaresCertificate
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.distributed import dataset_of
from zerogap.data.validation import as_matrix, as_targets, as_weights, is_sparse, require_width
from zerogap.errors import InputError, warn_unproved
from zerogap.least_squares.certify import (
    certificate_of,
    column_distances,
    rival_distances,
    yardsticks,
)
from zerogap.least_squares.direct import (
    decompose,
    decomposition_of,
    drop_rounding_of_constants,
    gradients,
    solve,
)
from zerogap.least_squares.factor import lengths, root_factor, targets_of
from zerogap.least_squares.iterative import certify_cg, fit_cg, fit_descent, fit_newton
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.least_squares.wide import Centred, fit_dual, fit_positive

DEFAULTS = LeastSquaresSettings()
_ALWAYS_FACTORED = 64  # So few features are factored even when there are fewer rows.
_MOST_SPARSE_FACTORED = 2000  # Beyond this, a dense factor dwarfs a sparse matrix.
_MOST_SPARSE_RIDGE = 1000  # The same with a penalty, when no standard errors can want the factor.
_MOST_AS_FALLBACK = 8000  # After a cheaper route has failed, a factor may take a few gigabytes.
_PATIENCE = 2000  # Steps of conjugate gradients, where there is a factor to fall back on.
MOST_FACTORED = 20_000  # The factor and its copies then take 10 GB.


def checked_block(X: Any, y: Any, weights: Any = None) -> Block:
    """X may still hold NaN: the first pass over it finds out for free."""
    matrix = as_matrix(X, check_finite=False)
    targets = as_targets(y, matrix.shape[0])
    if targets.ndim > 2 or targets.size == 0:
        raise InputError(
            f"y must be a vector or have a column for each target; got {targets.shape}."
        )
    return Block(matrix, targets, as_weights(weights, len(targets)))


def fit(
    X: Any, y: Any, weights: Any = None, settings: LeastSquaresSettings = DEFAULTS
) -> LeastSquaresModel:
    if (dataset := dataset_of(X, y, weights)) is not None:
        return fit_dataset(dataset, settings)
    return warned(fit_block(checked_block(X, y, weights), settings))


def fit_dataset(dataset: Dataset, settings: LeastSquaresSettings = DEFAULTS) -> LeastSquaresModel:
    """In a few passes, holding nothing that grows with the rows."""
    require_factorable(dataset.n_features, settings)
    settings.require_one_alpha()
    return warned(solve(dataset, decompose(dataset, settings), settings))


def partial_fit(
    model: LeastSquaresModel | None,
    X: Any,
    y: Any,
    weights: Any = None,
    settings: LeastSquaresSettings = DEFAULTS,
) -> LeastSquaresModel:
    """The fit to these rows together with all that `model` has seen."""
    if model is not None and weights is not None and not np.any(weights):
        return model
    dataset = dataset_of(X, y, weights) or InMemory(checked_block(X, y, weights), settings.n_jobs)
    require_factorable(dataset.n_features, settings)
    factor = root_factor(dataset)
    if model is not None:
        require_width(np.empty((0, dataset.n_features)), model.n_features)
        if model.factor is None:
            raise InputError(
                "This model kept no factor to add rows to: use partial_fit throughout."
            )
        if len(model.factor.shift) != len(factor.shift):
            raise InputError("Earlier rows had other targets: y has another number of columns.")
        factor = model.factor.as_root().merge(factor)
    return warned(solve(None, decomposition_of(factor, settings), settings))


def route_of(block: Block, settings: LeastSquaresSettings) -> str:
    """The solver; or "cg", "dual" or "active_set" where the features are too many to factor."""
    is_ridge = settings.alpha != 0
    most = _MOST_SPARSE_RIDGE if is_ridge else _MOST_SPARSE_FACTORED
    is_large = is_sparse(block.X) and min(block.X.shape) > most
    if settings.solver == "normal" and is_wide(block) and not settings.positive:
        return "dual"
    if settings.solver != "auto" or not (is_large or is_wide(block)):
        return settings.solver
    if settings.positive:
        return "active_set" if is_ridge else "auto"
    return "cg" if is_large else "dual"


def is_wide(block: Block) -> bool:
    return bool(block.X.shape[1] > max(block.X.shape[0], _ALWAYS_FACTORED))


def fit_block(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    route = route_of(block, settings)
    one_by_one = route in ("gd", "newton", "active_set") and block.y.ndim == 2
    if one_by_one or isinstance(settings.alpha, tuple):
        models = [fit_block(*problem) for problem in by_target(block, settings)]
        return _stacked(models, block, settings)
    if route in ("gd", "newton"):
        _require_few(block.X.shape[1])
        return (fit_descent if route == "gd" else fit_newton)(block, settings)
    if route == settings.solver:
        return (fit_cg if route == "cg" else _fit_factored)(block, settings)
    model = None
    for model in filter(None, _attempts(block, settings, route)):
        if model.certificate.ok:
            break
    return model or _fit_factored(block, settings)


def _attempts(
    block: Block, settings: LeastSquaresSettings, route: str
) -> Iterator[LeastSquaresModel | None]:
    """Fits by ever dearer routes, for as long as none is proved optimal."""
    n_rows, n_features = block.X.shape
    height = n_features if settings.penalty else min(n_rows, n_features)  # Of the factor.
    can_factor = height * n_features <= _MOST_AS_FALLBACK**2
    if route == "active_set":
        yield fit_positive(block, settings, fit_block)
    if route == "cg":
        yield fit_cg(block, settings, _PATIENCE if can_factor else None)
    if route == "dual" or (route == "cg" and is_wide(block) and n_rows <= _MOST_AS_FALLBACK):
        yield fit_dual(block, settings)
    if route == "dual" and is_sparse(block.X) and n_features > _MOST_SPARSE_FACTORED:
        yield fit_cg(block, settings, _PATIENCE if can_factor else None)
    if can_factor:
        yield _fit_factored(block, settings)


def _fit_factored(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    dataset = InMemory(block, settings.n_jobs)
    if settings.penalty or not is_wide(block):  # Otherwise the factor is no larger than X.
        _require_few(dataset.n_features)
    if is_wide(block):
        return solve(dataset, decomposition_of(root_factor(dataset), settings), settings)
    return solve(dataset, decompose(dataset, settings), settings)


def by_target(
    block: Block, settings: LeastSquaresSettings
) -> list[tuple[Block, LeastSquaresSettings]]:
    """A problem of its own for each target."""
    targets = targets_of(block).T
    alphas = np.atleast_1d(settings.alpha)
    if len(alphas) not in (1, len(targets)):
        raise InputError(f"There are {len(alphas)} values of alpha for {len(targets)} target(s).")
    return [
        (replace(block, y=target), replace(settings, alpha=float(alpha)))
        for target, alpha in zip(targets, np.broadcast_to(alphas, len(targets)), strict=True)
    ]


def _stacked(
    models: list[LeastSquaresModel], block: Block, settings: LeastSquaresSettings
) -> LeastSquaresModel:
    worst = max(models, key=lambda model: model.certificate.gradient_norm)
    if block.y.ndim == 1:
        return replace(worst, settings=settings)
    return replace(
        worst,
        settings=settings,
        coef=np.array([model.coef for model in models]),
        intercept=np.array([model.intercept for model in models]),
        residual_squares=np.concatenate([model.residual_squares for model in models]),
        traces=tuple(trace for model in models for trace in model.traces),
        factor=None,
    )


def require_factorable(n_features: int, settings: LeastSquaresSettings) -> None:
    if settings.solver in ("gd", "newton", "cg"):
        raise InputError(f"solver={settings.solver!r} needs all the rows in memory at once.")
    _require_few(n_features)


def _require_few(n_features: int) -> None:
    if n_features > MOST_FACTORED:
        raise InputError(
            f"{n_features} features are too many to factor (the limit is {MOST_FACTORED}). "
            "Fit rows in memory with solver='cg'."
        )


def warned(model: LeastSquaresModel) -> LeastSquaresModel:
    if not model.certificate.ok:
        warn_unproved(str(model.certificate))
    return model


def verify(
    model: LeastSquaresModel, X: Any, y: Any, weights: Any = None
) -> LeastSquaresCertificate:
    if (dataset := dataset_of(X, y, weights)) is not None:
        return verify_dataset(model, dataset)
    block, theta = checked_block(X, y, weights), np.atleast_2d(model.theta)
    require_width(block.X, model.n_features)
    if targets_of(block).shape[1] != len(theta):
        raise InputError(f"The model has {len(theta)} target(s), but y has shape {block.y.shape}.")
    if not isinstance(model.settings.alpha, tuple):
        return _verify_block(theta, block, model.settings)
    problems = zip(theta, by_target(block, model.settings), strict=True)
    parts = [_verify_block(row[None], *problem) for row, problem in problems]
    return max(parts, key=lambda part: (not part.ok, part.gradient_norm))


def verify_dataset(model: LeastSquaresModel, dataset: Dataset) -> LeastSquaresCertificate:
    model.settings.require_one_alpha()
    require_width(np.empty((0, dataset.n_features)), model.n_features)
    return _verify_factored(np.atleast_2d(model.theta), dataset, model.settings)


def _verify_block(
    theta: Floats, block: Block, settings: LeastSquaresSettings
) -> LeastSquaresCertificate:
    automatic = replace(settings, solver="auto", learning_rate=None, max_iter=None)
    route = route_of(block, replace(automatic, positive=False))
    if settings.solver == "cg":
        data = Centred(block, settings.fit_intercept, settings.n_jobs)
        certificate = certify_cg(data, theta, settings)
    elif route == "auto" or (settings.solver != "auto" and not is_wide(block)):
        return _verify_factored(theta, InMemory(block, settings.n_jobs), settings)
    elif route == "cg" and settings.solver == "auto":
        certificate = Centred(block, settings.fit_intercept).certify(theta, settings)[0]
    else:
        fresh, data = fit_block(block, automatic), Centred(block, settings.fit_intercept)
        certificate = replace(
            data.certify(theta, settings, rivals=np.atleast_2d(fresh.coef))[0],
            rank=fresh.certificate.rank,
            condition_number=fresh.certificate.condition_number,
        )
    return _if_feasible(certificate, theta, settings)


def _verify_factored(
    theta: Floats, dataset: Dataset, settings: LeastSquaresSettings
) -> LeastSquaresCertificate:
    automatic = replace(settings, solver="auto", learning_rate=None)
    decomposition = decompose(dataset, automatic)
    basis = decomposition.basis
    if len(basis.targets) != len(theta):
        raise InputError(f"The model has {len(theta)} target(s), but y has {len(basis.targets)}.")
    rows = np.hstack([theta, -np.eye(len(theta))])
    gradient, squares = gradients(dataset, basis.factor.shift, rows, settings.penalty)
    drop_rounding_of_constants(gradient, theta, basis, settings.penalty)
    with np.errstate(all="ignore"):  # Coefficients may have been altered to anything.
        if settings.positive:
            gradient = basis.reconciled(gradient)
            moves = np.atleast_2d(solve(None, decomposition, automatic).theta) - theta
            moves[:, 0] += moves[:, 1:] @ basis.factor.shift[: dataset.n_features]
            travels = lengths(basis.root()[:, : theta.shape[1]] @ moves.T)
            distance = np.maximum(
                column_distances(gradient, theta, basis.norms, settings),
                rival_distances(moves, gradient, travels, squares, basis.norms, basis.factor.shift),
            )
        else:
            distance = np.hypot.reduce(basis.whiten(gradient), axis=0, initial=0.0)
        scaled = distance / yardsticks(theta, basis.norms, basis.factor.shift, settings.tolerance)
    return _if_feasible(
        certificate_of(scaled, settings, basis.rank, basis.condition), theta, settings
    )


def _if_feasible(
    certificate: LeastSquaresCertificate, theta: Floats, settings: LeastSquaresSettings
) -> LeastSquaresCertificate:
    if settings.positive and (theta[:, 1:] < 0).any():
        return replace(certificate, status="stalled", reason="a coefficient is negative")
    if not settings.fit_intercept and theta[:, 0].any():
        return replace(certificate, status="stalled", reason="the intercept should be zero")
    return certificate
