"""A least-squares certificate, recomputed from the coefficients and the data alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import LeastSquaresCertificate
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.distributed import dataset_of
from zerogap.data.validation import require_width
from zerogap.errors import InputError
from zerogap.least_squares.centred import CentredData
from zerogap.least_squares.certify import (
    candidate_distances,
    certify,
    coordinate_distances,
)
from zerogap.least_squares.cg import certify_cg
from zerogap.least_squares.direct import (
    drop_rounding_of_constants,
    factorise,
    gradients,
    solve,
)
from zerogap.least_squares.factor import lengths, targets_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.routes import Problem, by_target, checked_block, fit_block
from zerogap.least_squares.settings import LeastSquaresSettings


def verify(
    model: LeastSquaresModel, X: Any, y: Any, weights: Any = None
) -> LeastSquaresCertificate:
    if (dataset := dataset_of(X, y, weights)) is not None:
        return _verify_dataset(model, dataset)
    block, theta = checked_block(X, y, weights), np.atleast_2d(model.theta)
    require_width(block.X, model.n_features)
    if targets_of(block).shape[1] != len(theta):
        raise InputError(f"The model has {len(theta)} target(s), but y has shape {block.y.shape}.")
    if not isinstance(model.settings.alpha, tuple):
        return _verify_block(theta, block, model.settings)
    problems = zip(theta, by_target(block, model.settings), strict=True)
    parts = [_verify_block(row[None], *problem) for row, problem in problems]
    return max(parts, key=lambda part: (not part.ok, part.gradient_norm))


def _verify_dataset(model: LeastSquaresModel, dataset: Dataset) -> LeastSquaresCertificate:
    model.settings.require_one_alpha()
    require_width(np.empty((0, dataset.n_features)), model.n_features)
    return _verify_factored(np.atleast_2d(model.theta), dataset, model.settings)


def _verify_block(
    theta: Floats, block: Block, settings: LeastSquaresSettings
) -> LeastSquaresCertificate:
    """With a factor wherever the fit could have had one."""
    problem = Problem(block, settings)
    if not (settings.solver == "cg" or problem.is_wide or problem.is_large_sparse):
        return _verify_factored(theta, InMemory(block, settings.n_jobs), settings)
    data, alpha = CentredData(block, settings), settings.penalty
    with np.errstate(all="ignore"):  # Coefficients may have been altered to anything.
        at = data.point(theta, alpha)
        if settings.solver == "cg":
            return certify_cg(data, at, settings)
        fresh = fit_block(block, _automatic(settings))
        distances = data.distances_towards(at, np.atleast_2d(fresh.coef), alpha)
        rank, condition = fresh.certificate.rank, fresh.certificate.condition_number
        return replace(data.certify(at, settings, distances), rank=rank, condition_number=condition)


def _automatic(settings: LeastSquaresSettings) -> LeastSquaresSettings:
    return replace(settings, solver="auto", learning_rate=None, max_iter=None)


def _verify_factored(
    theta: Floats, dataset: Dataset, settings: LeastSquaresSettings
) -> LeastSquaresCertificate:
    automatic = _automatic(settings)
    factorisation = factorise(dataset, automatic)
    basis = factorisation.basis
    if len(basis.targets) != len(theta):
        raise InputError(f"The model has {len(theta)} target(s), but y has {len(basis.targets)}.")
    rows = np.hstack([theta, -np.eye(len(theta))])
    gradient, squares = gradients(dataset, basis.factor.shift, rows, settings.penalty)
    drop_rounding_of_constants(gradient, theta, basis, settings.penalty)
    with np.errstate(all="ignore"):  # Coefficients may have been altered to anything.
        if settings.positive:
            gradient = basis.consistent(gradient)
            moves = np.atleast_2d(solve(None, factorisation, automatic).theta) - theta
            moves[:, 0] += moves[:, 1:] @ basis.factor.shift[: dataset.n_features]
            fit_changes = lengths(basis.root()[:, : theta.shape[1]] @ moves.T)
            distance = np.maximum(
                coordinate_distances(gradient, theta, basis.norms, settings),
                candidate_distances(
                    moves, gradient, fit_changes, squares, basis.norms, basis.factor.shift
                ),
            )
        else:
            distance = np.hypot.reduce(basis.solve_transposed(gradient), axis=0, initial=0.0)
        return certify(
            theta, distance, basis.norms, basis.factor.shift, settings, basis.rank, basis.condition
        )
