"""Fitting a support vector machine of any formulation."""

from typing import Any

from zerogap.data.dataset import Dataset
from zerogap.errors import warn_unproved
from zerogap.runtime.progress import Control, OnProgress
from zerogap.svm.kernel_fit import KernelFit
from zerogap.svm.models import KernelModel, LinearModel, SvmModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Training, elsewhere, prepare

_REMEDIES = {
    "time_limit": "Raise max_time, or go on from here with warm_start=True.",
    "iteration_limit": "Raise max_iter, or set it to -1.",
    "stalled": "Rounding error forbids more: scale the features, lower C or raise tol.",
}


def fit(
    X: Any,
    y: Any,
    weights: Any = None,
    settings: SvmSettings = SvmSettings(),  # noqa: B008  It is frozen.
    *,
    warm_start: SvmModel | None = None,
    on_progress: OnProgress | None = None,
) -> SvmModel:
    if (dataset := elsewhere(X, y, weights, settings)) is not None:
        return fit_dataset(dataset, settings, warm_start, on_progress)
    control = Control(settings.max_time, on_progress)
    training = prepare(X, y, weights, settings)
    with control.running():
        model = fit_prepared(training, settings, control, warm_start)
    warn_unless_proved(model)
    return model


def fit_prepared(
    training: Training, settings: SvmSettings, control: Control, earlier: SvmModel | None
) -> SvmModel:
    if not settings.is_primal:
        kernel_start = earlier if isinstance(earlier, KernelModel) else None
        return KernelFit(training, settings, control, kernel_start).model()
    from zerogap.svm.linear.routes import fit_linear

    start = earlier if isinstance(earlier, LinearModel) else None
    return fit_linear(training, settings, control, start)


def fit_dataset(
    dataset: Dataset,
    settings: SvmSettings,
    warm_start: SvmModel | None = None,
    on_progress: OnProgress | None = None,
) -> SvmModel:
    """The same fit, by passes over rows that lie anywhere."""
    from zerogap.svm.linear.routes import fit_linear_dataset
    from zerogap.svm.out_of_core import fit_by_chunking

    control = Control(settings.max_time, on_progress)
    solve: Any = fit_linear_dataset if settings.is_primal else fit_by_chunking
    usable = isinstance(warm_start, LinearModel if settings.is_primal else KernelModel)
    with control.running():
        model: SvmModel = solve(dataset, settings, control, warm_start if usable else None)
    warn_unless_proved(model)
    return model


def warn_unless_proved(model: SvmModel) -> None:
    certificate = model.certificate
    if certificate is not None and not certificate.ok:
        remedy = "" if certificate.reason else _REMEDIES[certificate.status]
        warn_unproved(f"{certificate} {remedy}".strip())
