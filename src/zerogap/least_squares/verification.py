"""A least-squares certificate, recomputed from the coefficients and the data alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import LeastSquaresCertificate
from zerogap.errors import InputError
from zerogap.least_squares.centred import Centred
from zerogap.least_squares.certifying import (
    certificate_of,
    column_distances,
    rival_distances,
    yardsticks,
)
from zerogap.least_squares.conjugate import certify_cg
from zerogap.least_squares.direct import decompose, solve
from zerogap.least_squares.factor import lengths, targets_of
from zerogap.least_squares.fitting import by_target, checked_block, fit_block, is_wide, route_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.refinement import drop_rounding_of_constants, gradients
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.checks import require_width
from zerogap.matrix.dataset import Block, Dataset, InMemory
from zerogap.matrix.elsewhere import dataset_of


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
