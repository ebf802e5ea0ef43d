"""From rows, or from a model's own factor, to an `Inference`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from zerogap.errors import InputError
from zerogap.least_squares import direct
from zerogap.least_squares.fitting import DEFAULTS, checked_block, require_factorable, warned
from zerogap.least_squares.inference.classical import classical_errors
from zerogap.least_squares.inference.result import Inference
from zerogap.least_squares.inference.sampling import (
    CLASSICAL,
    Errors,
    errors_of,
    numbered_alike,
    observed,
)
from zerogap.least_squares.inference.sandwich import robust_errors
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.least_squares.sharpening import sharpened
from zerogap.matrix.dataset import Block, Dataset, InMemory
from zerogap.matrix.elsewhere import dataset_of


def infer(
    X: Any,
    y: Any,
    weights: Any = None,
    settings: LeastSquaresSettings = DEFAULTS,
    *,
    freq_weights: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    maxlags: int | None = None,
    use_t: bool | None = None,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    """Fit and infer. `weights` are precisions; `cluster` is one or two columns of labels."""
    errors = errors_of(cov_type, cluster is not None, maxlags, use_t)
    if dataset := dataset_of(X, y, weights, freq_weights=freq_weights, cluster=cluster):
        dataset = dataset if cluster is None else numbered_alike(dataset)
        return infer_dataset(dataset, settings, errors, names, target)
    block = observed(checked_block(X, y), weights, freq_weights, cluster)
    return infer_block(block, settings, errors, names, target)


def infer_block(
    block: Block,
    settings: LeastSquaresSettings,
    errors: Errors = CLASSICAL,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    return infer_dataset(InMemory(block, settings.n_jobs), settings, errors, names, target)


def infer_dataset(
    dataset: Dataset,
    settings: LeastSquaresSettings = DEFAULTS,
    errors: Errors = CLASSICAL,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    """Clusters are the blocks' `groups`, numbered alike in all of them."""
    _require_ordinary(settings)
    require_factorable(dataset.n_features, settings)
    decomposition = direct.decompose(dataset, settings)
    model = warned(direct.solve(dataset, decomposition, settings))
    decomposition = replace(decomposition, basis=sharpened(dataset, decomposition.basis))
    inference = classical_errors(model, decomposition, names, target, dataset)
    if errors.cov_type != "nonrobust":
        inference = robust_errors(inference, decomposition.basis, dataset, errors)
    return inference if errors.use_t is None else replace(inference, use_t=errors.use_t)


def classical(
    model: LeastSquaresModel, names: Sequence[str] | None = None, target: str = "y"
) -> Inference:
    """Classical errors, from what the model kept. Its weights are taken as precisions."""
    _require_ordinary(model.settings)
    if model.factor is None:
        raise InputError("This fit has too many features, or too few rows, for standard errors.")
    return classical_errors(
        model, direct.decomposition_of(model.factor, model.settings), names, target
    )


def _require_ordinary(settings: LeastSquaresSettings) -> None:
    if settings.penalty or settings.positive:
        raise InputError("Standard errors do not hold for a fit with alpha > 0 or positive=True.")
