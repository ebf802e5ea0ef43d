"""The support vector machines as a `zerogap.registry.Family`.

Each function imports its own solver, so that verifying a model does not wait for the fit's code.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from zerogap.certificate import SvmCertificate
from zerogap.data.dataset import Dataset
from zerogap.errors import InputError
from zerogap.kernels.functions import is_indefinite
from zerogap.model import CoreModel
from zerogap.registry import Fits, Fold
from zerogap.runtime.progress import Control, OnProgress
from zerogap.svm.certify import (
    NOT_ITS_CLASSES,
    NOT_ITS_ROWS,
    has_other_classes,
    refuted,
    support_is_in,
    verify_expansion,
    with_support_in,
)
from zerogap.svm.models import KernelModel, LinearModel, SvmModel
from zerogap.svm.settings import Formulation, SvmSettings
from zerogap.svm.subproblems import elsewhere, prepare


def settings(kind: str, **chosen: Any) -> SvmSettings:
    return SvmSettings.of(cast(Formulation, kind), **chosen)


def fit(
    X: Any,
    y: Any,
    weights: Any,
    settings: SvmSettings,
    *,
    warm_start: CoreModel | None = None,
    on_progress: OnProgress | None = None,
) -> SvmModel:
    from zerogap.svm import fit as svm

    return svm.fit(X, y, weights, settings, warm_start=_svm(warm_start), on_progress=on_progress)


def fit_dataset(
    dataset: Dataset,
    settings: SvmSettings,
    *,
    warm_start: CoreModel | None = None,
    on_progress: OnProgress | None = None,
) -> SvmModel:
    from zerogap.svm import fit as svm

    return svm.fit_dataset(dataset, settings, _svm(warm_start), on_progress)


def _svm(model: CoreModel | None) -> SvmModel | None:
    return model if isinstance(model, SvmModel) else None


def fit_path(fold: Fold, path: Sequence[SvmSettings]) -> Fits:
    """Each fit starts from the one before."""
    from zerogap.svm import kernel_path
    from zerogap.svm.fit import fit_prepared

    training = prepare(fold.rows.X, fold.rows.y, fold.rows.weights, path[0])
    # Where the start decides the answer, a cell must begin as the final fit will: from nothing.
    is_warm = not is_indefinite(path[0].kernel, path[0].coef0)
    if is_warm and all(map(kernel_path.suits, path)):
        yield from kernel_path.KernelPath(training, path, fold).models()
        return
    model = None
    for step in path:
        control = fold.control if step.max_time is None else Control(step.max_time)
        model = fit_prepared(training, step, control, model if is_warm else None)
        yield model, model.certificate is not None and model.certificate.ok


def verify(model: SvmModel, X: Any, y: Any, weights: Any = None) -> SvmCertificate:
    if isinstance(model, KernelModel) and len(model.support) != model.dual_coef.shape[1]:
        raise InputError("This model does not say which training rows its support vectors are.")
    if not np.isfinite(model.intercept).all():
        return refuted(model, "an intercept is not a finite number")
    if (dataset := elsewhere(X, y, weights, model.settings)) is not None:
        return _verify_dataset(model, dataset)
    training = prepare(model.checked(X), y, weights, model.settings)
    if has_other_classes(model, training.classes):
        return refuted(model, NOT_ITS_CLASSES)
    if isinstance(model, LinearModel):
        from zerogap.svm.linear.certify import verify_linear

        return verify_linear(model, training)
    assert isinstance(model, KernelModel)
    labels = training.y if training.classes is None else training.classes[training.y]
    model = with_support_in(model, training.X, labels, training.weights)
    if not support_is_in(model, training.X):
        return refuted(model, NOT_ITS_ROWS)
    return verify_expansion(model, training)


def _verify_dataset(model: SvmModel, dataset: Dataset) -> SvmCertificate:
    from zerogap.svm.linear.certify import verify_problem
    from zerogap.svm.linear.problem import LinearProblem
    from zerogap.svm.out_of_core import verify_by_passes

    model.checked(np.zeros((1, dataset.n_features)))
    if isinstance(model, KernelModel):
        return verify_by_passes(model, dataset)
    assert isinstance(model, LinearModel)
    problem = LinearProblem.streamed(dataset, model.settings)
    if has_other_classes(model, problem.classes):
        return refuted(model, NOT_ITS_CLASSES)
    return verify_problem(model, problem)
