"""The way into the support vector machines: their `zerogap.registry.Family`.

Each function imports its own solver, so that no command waits for code that it does not run.
"""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

from zerogap.certificate import SvmCertificate
from zerogap.data.dataset import Dataset
from zerogap.errors import InputError, warn_unproved
from zerogap.kernels.specs import is_indefinite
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
from zerogap.svm.settings import FormulationName, SvmSettings
from zerogap.svm.subproblems import Training, elsewhere, prepare

_DEFAULTS = SvmSettings()
_REMEDIES = {
    "time_limit": "Raise max_time, or go on from here with warm_start=True.",
    "iteration_limit": "Raise max_iter, or set it to -1.",
    "stalled": "Rounding error forbids more: scale the features, lower C or raise tol.",
}
_Model = TypeVar("_Model", bound=SvmModel)


def settings(kind: str, **chosen: Any) -> SvmSettings:
    return SvmSettings.of(cast(FormulationName, kind), **chosen)


def fit(
    X: Any,
    y: Any,
    weights: Any = None,
    settings: SvmSettings = _DEFAULTS,
    *,
    warm_start: CoreModel | None = None,
    on_progress: OnProgress | None = None,
) -> SvmModel:
    if (dataset := elsewhere(X, y, weights, settings)) is not None:
        return fit_dataset(dataset, settings, warm_start=warm_start, on_progress=on_progress)
    control = Control(settings.max_time, on_progress)
    training = prepare(X, y, weights, settings)
    with control.running():
        model = _fit_in_memory(training, settings, control, warm_start)
    _warn_unless_proved(model, control)
    return model


def _fit_in_memory(
    training: Training, settings: SvmSettings, control: Control, earlier: CoreModel | None
) -> SvmModel:
    if settings.is_primal:
        from zerogap.svm.linear.fit import fit_linear

        return fit_linear(training, settings, control, _if_kind(earlier, LinearModel))
    if settings.n_centers is not None:
        return _over_centres(training, settings, control, earlier)
    from zerogap.svm.kernel_fit import KernelFit

    return KernelFit(training, settings, control, _if_exact(earlier)).model()


def _over_centres(
    rows: Training | Dataset, settings: SvmSettings, control: Control, earlier: CoreModel | None
) -> KernelModel:
    from zerogap.svm.over_centres.fit import fit_over_centres

    return fit_over_centres(rows, settings, control, _if_kind(earlier, KernelModel))


def fit_dataset(
    dataset: Dataset,
    settings: SvmSettings,
    *,
    warm_start: CoreModel | None = None,
    on_progress: OnProgress | None = None,
) -> SvmModel:
    """The same fit, by passes over rows that lie anywhere."""
    control = Control(settings.max_time, on_progress)
    model: SvmModel
    with control.running():
        if settings.is_primal:
            from zerogap.svm.linear.fit import fit_linear_dataset

            plane = _if_kind(warm_start, LinearModel)
            model = fit_linear_dataset(dataset, settings, control, plane)
        elif settings.n_centers is not None:
            model = _over_centres(dataset, settings, control, warm_start)
        else:
            from zerogap.svm.chunking import fit_by_chunking

            model = fit_by_chunking(dataset, settings, control, _if_exact(warm_start))
    _warn_unless_proved(model, control)
    return model


def _if_kind(model: CoreModel | None, kind: type[_Model]) -> _Model | None:
    """A model of another kind is no use as a start."""
    return model if isinstance(model, kind) else None


def _if_exact(model: CoreModel | None) -> KernelModel | None:
    """The coefficients of centres are no dual point."""
    return model if isinstance(model, KernelModel) and model.widths is None else None


def _warn_unless_proved(model: SvmModel, control: Control) -> None:
    certificate = model.certificate
    if certificate is not None and not certificate.ok:
        remedy = "" if certificate.reason else _REMEDIES[certificate.status]
        warn_unproved(f"{certificate} {remedy}".strip())
    elif model.settings.probability and control.ran_out_of_time:
        warn_unproved(
            "The model is optimal, but the time ran out in the folds that calibrate its "
            "probabilities, which may be far off. Raise max_time."
        )


def fit_path(fold: Fold, path: Sequence[SvmSettings]) -> Fits:
    """Each fit starts from the one before."""
    from zerogap.svm import kernel_path

    training = prepare(fold.rows.X, fold.rows.y, fold.rows.weights, path[0])
    # Where the start decides the answer, a cell must begin as the final fit will: from nothing.
    is_warm = not is_indefinite(path[0].kernel, path[0].coef0)
    if is_warm and path[0].n_centers is None and all(map(kernel_path.suits, path)):
        yield from kernel_path.KernelPath(training, path, fold).models()
        return
    model = None
    for step in path:
        control = fold.control if step.max_time is None else Control(step.max_time)
        model = _fit_in_memory(training, step, control, model if is_warm else None)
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
    if model.widths is not None:
        return _verify_over_centres(model, training)
    labels = training.y if training.classes is None else training.classes[training.y]
    model = with_support_in(model, training.X, labels, training.weights)
    if not support_is_in(model, training.X):
        return refuted(model, NOT_ITS_ROWS)
    return verify_expansion(model, training)


def _verify_over_centres(model: KernelModel, rows: Training | Dataset) -> SvmCertificate:
    from zerogap.svm.over_centres.fit import verify_over_centres

    return verify_over_centres(model, rows)


def _verify_dataset(model: SvmModel, dataset: Dataset) -> SvmCertificate:
    from zerogap.svm.chunking import verify_by_passes
    from zerogap.svm.linear.certify import verify_problem
    from zerogap.svm.linear.problem import LinearProblem

    model.checked(np.zeros((1, dataset.n_features)))
    if isinstance(model, KernelModel):
        verifier = verify_by_passes if model.widths is None else _verify_over_centres
        return verifier(model, dataset)
    assert isinstance(model, LinearModel)
    problem = LinearProblem.streamed(dataset, model.settings)
    if has_other_classes(model, problem.classes):
        return refuted(model, NOT_ITS_CLASSES)
    return verify_problem(model, problem)
