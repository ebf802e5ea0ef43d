"""Quantile regression as a `zerogap.registry.Family`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import QuantileCertificate
from zerogap.data.dataset import Block, Dataset
from zerogap.data.distributed import collected
from zerogap.data.products import stacked
from zerogap.data.validation import as_matrix, as_targets, as_weights, require_width
from zerogap.errors import InputError, warn_unproved
from zerogap.quantiles.model import QuantileModel, QuantileSettings
from zerogap.quantiles.problem import QuantileProblem, Solution
from zerogap.quantiles.programme import Budget
from zerogap.registry import Fits, Fold
from zerogap.runtime.threads import single_threaded_blas

_LASSO_ALPHA = 1.0  # scikit-learn's default.
_SHARES_OF_LARGEST_ALPHA = np.geomspace(1e-4, 1.05, 13)
_THREADED_ENTRIES = 10_000  # BLAS starts no threads for fewer.


def settings(kind: str, **chosen: Any) -> QuantileSettings:
    if kind == "quantile_lasso":
        chosen.setdefault("alpha", _LASSO_ALPHA)
    return QuantileSettings(**chosen)


def fit(X: Any, y: Any, weights: Any, settings: QuantileSettings, **_: object) -> QuantileModel:
    model = fit_block(checked_rows(X, y, weights), settings)
    if model.certificate is not None and not model.certificate.ok:
        warn_unproved(str(model.certificate))
    return model


def fit_dataset(dataset: Dataset, settings: QuantileSettings, **_: object) -> QuantileModel:
    """The rows are gathered, since the solvers go back to them many times."""
    blocks = dataset.reduce(_listed, add)
    X, y = stacked([block.X for block in blocks]), stacked([block.y for block in blocks])
    weights = [block.weights for block in blocks if block.weights is not None]
    return fit(X, y, stacked(weights) if weights else None, settings)


def _listed(block: Block) -> list[Block]:
    return [block]


def fit_path(fold: Fold, path: Sequence[QuantileSettings]) -> Fits:
    for model in along(checked_rows(fold.rows.X, fold.rows.y, fold.rows.weights), path):
        fold.control.checkpoint()
        yield model, model.certificate is not None and model.certificate.ok


def along(rows: Block, path: Sequence[QuantileSettings]) -> Iterator[QuantileModel]:
    """Each fit starts from the one before."""
    coef = None
    for step in path:
        model = fit_block(rows, step, coef)
        coef = model.coef
        yield model


def fit_block(
    rows: Block, settings: QuantileSettings, start: Floats | None = None
) -> QuantileModel:
    """`fit`, for rows that are already checked, and with no warning."""
    budget = Budget(settings.max_iter, settings.max_time)
    with _solver_context(rows):
        problem = QuantileProblem.of(rows, settings)
        found = problem.solve(budget, start)
        certificate = problem.certify(found.intercept, found.coef, found, budget.exhausted())
    return QuantileModel(
        settings=settings,
        coef=found.coef,
        intercept=found.intercept,
        certificate=certificate,
        solver=found.route,
        iterations=budget.iterations,
    )


def alphas_to_tune(rows: Block, settings: QuantileSettings) -> list[float]:
    """Rising to the least penalty that makes every coefficient zero, or a little beyond."""
    problem = QuantileProblem.of(rows, replace(settings, alpha=np.finfo(float).max))
    largest = np.abs(problem.correlations(problem.solve(Budget()).multipliers)).max() or 1.0
    return [float(f"{alpha:.2g}") for alpha in _SHARES_OF_LARGEST_ALPHA * largest]


def verify(model: QuantileModel, X: Any, y: Any, weights: Any) -> QuantileCertificate:
    return checked_against(model, checked_rows(X, y, weights))[2]


def checked_against(
    model: QuantileModel, rows: Block
) -> tuple[QuantileProblem, Solution, QuantileCertificate]:
    """A model keeps no multipliers, so they are found afresh. Any feasible ones give a bound."""
    require_width(rows.X, model.n_features)
    if model.intercept and not model.settings.fit_intercept:
        raise InputError("The model has an intercept, but its settings allow none.")
    with _solver_context(rows):
        problem = QuantileProblem.of(rows, model.settings)
        found = problem.solve(Budget())
        return problem, found, problem.certify(model.intercept, model.coef, found)


def checked_rows(X: Any, y: Any, weights: Any) -> Block:
    X, y, weights = collected(X=X, y=y, sample_weight=weights)
    X = as_matrix(X)
    y = as_targets(y, X.shape[0])
    if y.shape[1:] not in ((), (1,)):
        raise InputError(f"Quantile regression takes one target, but y has the shape {y.shape}.")
    return Block(X, y.ravel(), as_weights(weights, X.shape[0]))


@contextmanager
def _solver_context(rows: Block) -> Iterator[None]:
    """The products are too small for BLAS's threads. Any overflow shows in the certificate."""
    # Sparse rows become dense in a basis, so their zeros count.
    is_large = math.prod(rows.X.shape) > _THREADED_ENTRIES
    with np.errstate(all="ignore"), single_threaded_blas() if is_large else nullcontext():
        yield
