"""The support vector machines as a `zerogap.registry.Family`.

Each function imports its own solver, so that verifying a model does not wait for the fit's code.
"""

from collections.abc import Sequence
from typing import Any, cast

from zerogap.certificate import SvmCertificate
from zerogap.data.dataset import Dataset
from zerogap.kernels.functions import is_indefinite
from zerogap.model import CoreModel
from zerogap.registry import Fits, Fold
from zerogap.runtime.progress import Control, OnProgress
from zerogap.svm.models import SvmModel
from zerogap.svm.settings import Formulation, SvmSettings
from zerogap.svm.subproblems import prepare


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
    from zerogap.svm.fit import fit_prepared
    from zerogap.tuning import kernel_path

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


def verify(model: SvmModel, X: Any, y: Any, weights: Any) -> SvmCertificate:
    from zerogap.svm import certify

    return certify.verify(model, X, y, weights)
