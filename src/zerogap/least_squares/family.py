"""Least squares and ridge regression as a `zerogap.registry.Family`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.data.dataset import Block, Dataset
from zerogap.errors import InputError
from zerogap.least_squares import direct, routes
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import ITERATIVE_SOLVERS, LeastSquaresSettings
from zerogap.least_squares.verify import verify as verify
from zerogap.registry import Fits, Fold

# scikit-learn's defaults.
_RIDGE_ALPHA = 1.0
_RIDGE_CV_ALPHAS = (0.1, 1.0, 10.0)


def settings(kind: str, **chosen: Any) -> LeastSquaresSettings:
    if kind == "ridge":
        chosen.setdefault("alpha", _RIDGE_ALPHA)
    return LeastSquaresSettings(**chosen)


def fit(
    X: Any, y: Any, weights: Any, settings: LeastSquaresSettings, **_unused: object
) -> LeastSquaresModel:
    return routes.fit(X, y, weights, settings)


def fit_dataset(
    dataset: Dataset, settings: LeastSquaresSettings, **_unused: object
) -> LeastSquaresModel:
    return routes.fit_dataset(dataset, settings)


def with_best_alpha(
    settings: LeastSquaresSettings, rows: Block | Dataset, alphas: Sequence[float] | None
) -> LeastSquaresSettings:
    """By leave-one-out error, as `RidgeCV` chooses."""
    from zerogap.least_squares.ridge_path import best_alpha, leave_one_out

    alphas = alphas or _RIDGE_CV_ALPHAS
    if not all(0 < alpha < np.inf for alpha in alphas):
        raise InputError(f"--alphas must be positive and finite; got {alphas}.")
    scores = leave_one_out(rows, np.array(alphas), settings).scores()
    return replace(settings, alpha=best_alpha(alphas, scores).alpha)


def fit_path(fold: Fold, path: Sequence[LeastSquaresSettings]) -> Fits:
    """A factor that served one penalty serves any larger one, with no new pass over the rows."""
    block, factor = routes.checked_block(fold.rows.X, fold.rows.y, fold.rows.weights), None
    for step in path:
        if factor is None or step.solver in ITERATIVE_SOLVERS:
            model = routes.fit_block(block, step)
            factor, proved = model.factor, model.certificate.ok
        else:
            model = direct.solve(None, direct.factorisation_of(factor, step), step)
        yield model, proved
