"""Least squares for `zerogap fit`: with standard errors wherever they hold."""

from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.cli.fitting.catalogue import Model
from zerogap.cli.fitting.options import Errors, Request
from zerogap.errors import InputError
from zerogap.io.tables.recipe import Encoded
from zerogap.least_squares import fitting
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.dataset import Dataset, InMemory

_RIDGE_CV_ALPHAS = (0.1, 1.0, 10.0)  # scikit-learn's.
# A covariance grows with the square of the features, so past this it is kept only on request.
_MOST_FEATURES_INFERRED = 1000


def solve_least_squares(
    kind: Model,
    settings: LeastSquaresSettings,
    examples: Encoded | Dataset,
    request: Request,
    labels: tuple[list[str], str, int] | None,
) -> Any:
    """An `Inference` or a model. `labels` are the features, the target and the rows dropped."""
    dataset = (
        InMemory(examples.as_block(), settings.n_jobs)
        if isinstance(examples, Encoded)
        else examples
    )
    if kind.name == "ridge-cv":
        settings = with_best_alpha(settings, examples, request)
    is_usual = request.parameters.factors and not settings.positive
    is_narrow = dataset.n_features <= _MOST_FEATURES_INFERRED
    if labels and (
        request.errors != Errors() or (kind.name == "least-squares" and is_usual and is_narrow)
    ):
        return replace(_infer(dataset, settings, request, *labels[:2]), n_dropped=labels[2])
    if isinstance(examples, Encoded):
        model = fitting.fit(examples.X, examples.y, examples.weights, settings)
    else:
        model = fitting.fit_dataset(examples, settings)
    return model if is_narrow else replace(model, factor=None)


def with_best_alpha(
    settings: LeastSquaresSettings, examples: Encoded | Dataset, request: Request
) -> LeastSquaresSettings:
    from zerogap.least_squares.leave_one_out import leave_one_out, leave_one_out_of

    alphas = request.parameters.alphas or _RIDGE_CV_ALPHAS
    if not all(0 < alpha < np.inf for alpha in alphas):
        raise InputError(f"--alphas must be positive and finite; got {alphas}.")
    if isinstance(examples, Encoded):
        left_out = leave_one_out(examples.as_block(), np.array(alphas), settings)
    else:
        left_out = leave_one_out_of(examples, np.array(alphas), settings)
    return replace(settings, alpha=alphas[int(left_out.squares[0].argmin())])


def _infer(
    dataset: Dataset,
    settings: LeastSquaresSettings,
    request: Request,
    names: list[str],
    target: str,
) -> Any:
    from zerogap.least_squares.inference import building, sampling

    asked = request.errors
    errors = sampling.errors_of(asked.cov_type, bool(asked.cluster), asked.maxlags, None)
    if errors.cov_type == "HAC" and request.columns.freq_weights:
        raise InputError("--cov-type HAC needs one row for each time, so no --freq-weights.")
    return building.infer_dataset(dataset, settings, errors, names, target)
