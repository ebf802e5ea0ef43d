"""LIBSVM's model file, to and from a `KernelModel`."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from zerogap.arrays import Indices, Matrix
from zerogap.errors import InputError
from zerogap.io.checking import require_same, trial_rows
from zerogap.io.libsvm.data import LibsvmData, to_matrix, to_rows
from zerogap.io.libsvm.header import Header, format_header
from zerogap.io.libsvm.model import LibsvmModel
from zerogap.io.libsvm.ordering import reordered
from zerogap.io.libsvm.planes import summed_decisions, with_planes_as_vectors, with_planes_restored
from zerogap.io.libsvm.rows import LARGEST_INDEX, Rows, format_rows
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.models import KernelModel
from zerogap.svm.probability import Calibration
from zerogap.svm.settings import Formulation, KernelName, SvmSettings

# The file's names and ours, in the order of svm-train's -s and -t.
FORMULATIONS: dict[str, Formulation] = {
    "c_svc": "svc",
    "nu_svc": "nu_svc",
    "one_class": "one_class",
    "epsilon_svr": "svr",
    "nu_svr": "nu_svr",
}
KERNELS: dict[str, KernelName] = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
N_DENSITY_MARKS = 10

_PARAMETERS = {
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
_KEYS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv"),
    *("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv"),
)


def parse_kernel_model(text: bytes, source: str) -> LibsvmModel:
    header = Header(text, source, _KEYS, "SV")
    settings = _settings(header)
    labels = header.labels() if settings.classifies else None
    n_classes = 2 if labels is None else len(labels)
    n_pairs, n_vectors = n_classes * (n_classes - 1) // 2, header.integer("total_sv")
    rho = header.numbers("rho", n_pairs)
    n_support = np.array([n_vectors]) if labels is None else header.integers("nr_sv", n_classes)
    if n_support.sum() != n_vectors:
        raise header.fault("nr_sv does not add up to total_sv")
    rows = header.body(n_vectors, n_classes - 1)
    vectors, features, support = _vectors(header, rows, settings)
    model = KernelModel(
        settings=settings,
        n_features=len(features),
        intercept=-rho,
        classes=labels,
        kernel=Kernel(settings.kernel, float(settings.gamma), settings.degree, settings.coef0),
        support=support,
        support_vectors=vectors,
        n_support=n_support,
        dual_coef=np.ascontiguousarray(rows.leading.T),
        calibration=_calibration(header, n_pairs) if settings.probability and n_pairs else None,
    )
    has_scale = settings.regresses and "probA" in header
    has_marks = settings.formulation == "one_class" and "prob_density_marks" in header
    return LibsvmModel(
        model_=with_planes_restored(
            model if labels is None else reordered(model, labels.argsort())
        ),
        features=features,
        labels=labels,
        laplace_scale=header.number("probA") if has_scale else None,
        density_marks=header.numbers("prob_density_marks", N_DENSITY_MARKS) if has_marks else None,
    )


def _settings(header: Header) -> SvmSettings:
    formulation = FORMULATIONS[header.choice("svm_type", FORMULATIONS)]
    kernel = KERNELS[header.choice("kernel_type", KERNELS)]
    chosen: dict[str, Any] = {"gamma": 1.0, "kernel": kernel, "break_ties": False}
    for key in _PARAMETERS.get(kernel, ()):
        chosen[key] = header.integer(key) if key == "degree" else header.number(key)
    has_sigmoids = formulation.endswith("svc") and ("probA" in header or "probB" in header)
    return SvmSettings(formulation, probability=has_sigmoids, **chosen)


def _calibration(header: Header, n_pairs: int) -> Calibration:
    return Calibration(header.numbers("probA", n_pairs), header.numbers("probB", n_pairs))


def _vectors(header: Header, rows: Rows, settings: SvmSettings) -> tuple[Matrix, Indices, Indices]:
    """The support vectors, the features that the model reads, and its `support`."""
    n_vectors = len(rows.leading)
    if settings.kernel != "precomputed":
        return *to_matrix(rows), np.arange(n_vectors)
    serials = rows.values
    is_serial = (serials % 1 == 0) & (serials >= 1) & (serials <= LARGEST_INDEX)
    if (np.diff(rows.starts) != 1).any() or rows.indices.any() or not is_serial.all():
        raise header.fault("each support vector of a precomputed kernel must be 0:serial_number")
    features = np.union1d(serials.astype(np.intp), 1)
    return np.empty((n_vectors, 0)), features, np.searchsorted(features, serials)


def checked_kernel_file(whole: LibsvmModel) -> bytes:
    """The file's bytes, once they have been read back and found to decide as the model does."""
    content, model = b"".join(format_kernel_model(whole)), whole.model_
    if len(model.intercept) == 0:
        return content
    read = parse_kernel_model(content, "The model to write")
    if model.planes is None and _is_same_expansion(whole, read):
        return content
    rows = LibsvmData(trial_rows(model), np.empty(0), whole.features)
    core, X = read.aligned(rows)
    is_summed = core.kernel.name == "linear" and core.planes is None
    found = summed_decisions(core, X) if is_summed else core.raw_decisions(X)
    require_same(model.raw_decisions(rows.X), found, "svm-predict")
    return content


def _is_same_expansion(first: LibsvmModel, second: LibsvmModel) -> bool:
    """Such models need no trial, whose compiled code would add to a small job's time."""
    one, other = first.model_, second.model_
    parts = [
        (model.intercept, model.n_support, *_rows(model, whole.features))
        for model, whole in ((one, first), (other, second))
    ]
    return _kernel_entries(one) == _kernel_entries(other) and all(map(np.array_equal, *parts))


def format_kernel_model(whole: LibsvmModel) -> Iterator[bytes]:
    """The file's bytes. Support vectors keep every digit, where LIBSVM itself keeps eight."""
    model = with_planes_as_vectors(whole.model_)
    if model.kernel.name not in KERNELS.values():
        raise InputError(f"LIBSVM has no kernel like this model's: {model.kernel.name!r}.")
    if whole.labels is not None:
        model = reordered(model, whole.order)
    sigmoids = model.calibration
    entries = {
        "svm_type": _name_in(FORMULATIONS, model.settings.formulation),
        **_kernel_entries(model),
        "nr_class": len(model.dual_coef) + 1,
        "total_sv": len(model.support),
        "rho": -model.intercept,
        "label": model.classes,
        "probA": sigmoids.slope if sigmoids else whole.laplace_scale,
        "probB": sigmoids.offset if sigmoids else None,
        "prob_density_marks": whole.density_marks,
        "nr_sv": None if model.classes is None else model.n_support,
    }
    return chain([format_header(entries, "SV")], format_rows(_rows(model, whole.features)))


def _kernel_entries(model: KernelModel) -> dict[str, Any]:
    kernel = model.kernel
    parameters = {key: getattr(kernel, key) for key in _PARAMETERS.get(str(kernel.name), ())}
    return {"kernel_type": _name_in(KERNELS, kernel.name), **parameters}


def _rows(model: KernelModel, features: Indices) -> Rows:
    if model.kernel.name == "precomputed":
        return to_rows(model.dual_coef.T, features[model.support, None], np.zeros(1, np.intp))
    return to_rows(model.dual_coef.T, model.support_vectors, features)


def _name_in(names: dict[str, Any], ours: object) -> str:
    return next(theirs for theirs in names if names[theirs] == ours)
