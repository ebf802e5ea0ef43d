"""LIBLINEAR's model file, to and from a `LinearModel`: a header, then a line for each feature."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.errors import InputError
from zerogap.formats.agreement import require_same, trial_rows
from zerogap.formats.libsvm.libsvm_file import Header, format_header
from zerogap.formats.libsvm.model import LibsvmModel
from zerogap.svm.models import LinearModel
from zerogap.svm.settings import SvmSettings

# By the number that `-s` gives them.
SOLVER_NAMES = {
    0: "L2R_LR",
    1: "L2R_L2LOSS_SVC_DUAL",
    2: "L2R_L2LOSS_SVC",
    3: "L2R_L1LOSS_SVC_DUAL",
    4: "MCSVM_CS",
    5: "L1R_L2LOSS_SVC",
    6: "L1R_LR",
    7: "L2R_LR_DUAL",
    11: "L2R_L2LOSS_SVR",
    12: "L2R_L2LOSS_SVR_DUAL",
    13: "L2R_L1LOSS_SVR_DUAL",
    21: "ONECLASS_SVM",
}
# The file has a line for every index up to the largest, used or not.
MOST_FEATURES = 100_000_000

_LINEAR_KEYS = ("solver_type", "nr_class", "label", "nr_feature", "bias", "rho")
_LINES_PER_BATCH = 1 << 16  # Bounds the memory of writing.


def solver_settings(solver: str, **chosen: Any) -> SvmSettings:
    """The problem that a solver's name spells out. Of the solvers that we lack, only the way of
    predicting is kept."""
    if solver == "ONECLASS_SVM":
        return SvmSettings("one_class", kernel="linear")
    squared = "" if "L1LOSS" in solver else "squared_"
    if "SVR" in solver:
        return SvmSettings.of("linear_svr", loss=squared + "epsilon_insensitive", **chosen)
    penalty = "l1" if solver.startswith("L1R") else "l2"
    return SvmSettings.of("linear_svc", loss=squared + "hinge", penalty=penalty, **chosen)


def parse_linear_model(text: bytes, source: str) -> LibsvmModel:
    header = Header(text, source, _LINEAR_KEYS, "w")
    solver = header.choice("solver_type", SOLVER_NAMES.values())
    n_features, bias = header.integer("nr_feature"), header.number("bias")
    scaling = bias if bias > 0 else None
    settings = solver_settings(solver, fit_intercept=bias > 0, intercept_scaling=scaling)
    labels = header.labels() if settings.classifies else None
    is_pair = labels is None or (len(labels) == 2 and solver != "MCSVM_CS")
    rows = header.body(n_features + (bias >= 0), 1 if is_pair else header.integer("nr_class"))
    if len(rows.values):
        raise header.error("its weights are not plain numbers")
    weights = rows.leading.T if labels is None else _sorted_by_class(rows.leading.T, labels)
    intercept = weights[:, n_features:].sum(1) * bias
    planes = np.ascontiguousarray(weights[:, :n_features])
    if n_features == 0:  # A model needs a column, so it gets one of no weight.
        planes = np.zeros((len(weights), 1))
    model = LinearModel(
        settings=settings,
        n_features=planes.shape[1],
        intercept=intercept - (header.number("rho") if solver == "ONECLASS_SVM" else 0),
        classes=None if labels is None else np.sort(labels),
        planes=planes,
    )
    features = np.arange(model.n_features) + 1
    return LibsvmModel(model_=model, features=features, labels=labels, logistic="_LR" in solver)


def _sorted_by_class(weights: Floats, labels: Indices) -> Floats:
    """Of two classes, the file makes its first label positive, and `LinearModel` the larger."""
    if len(labels) == 2:
        return weights[:1] if labels[0] > labels[1] else -weights[:1]
    return weights[labels.argsort()]


def require_few_features(features: Indices) -> None:
    if features[-1] > MOST_FEATURES:
        raise InputError(
            f"A LIBLINEAR model has a line for every index up to the largest, and {features[-1]} "
            f"is above the limit of {MOST_FEATURES}. Renumber the features, or use `zerogap fit`."
        )


def checked_linear_file(wrapper: LibsvmModel, solver: str, bias: float) -> bytes:
    """The file's bytes, once they have been read back and found to decide as the model does."""
    content = b"".join(_format_linear_model(wrapper, solver, bias))
    rows = trial_rows(wrapper.model_)
    read = parse_linear_model(content, "The model to write").model_
    found = rows @ read.planes[:, wrapper.features - 1].T + read.intercept
    require_same(wrapper.model_.raw_decisions(rows), found, "LIBLINEAR")
    return content


def _format_linear_model(wrapper: LibsvmModel, solver: str, bias: float) -> Iterator[bytes]:
    """The intercept is the weight of a last feature that always is `bias`."""
    model, labels = wrapper.model_, wrapper.labels
    require_few_features(wrapper.features)
    entries = {
        "solver_type": solver,
        "nr_class": 2 if labels is None else len(labels),
        "label": labels,
        "nr_feature": wrapper.features[-1],
        "bias": bias,
    }
    yield format_header(entries, "w")
    weights, features = model.planes, wrapper.features
    if bias >= 0:
        weights = np.column_stack([weights, model.intercept / (bias or 1.0)])
        features = np.append(features, features[-1] + 1)
    if labels is not None:
        is_pair = len(labels) == 2
        weights = _sorted_by_class(weights, labels) if is_pair else weights[wrapper.order]
    yield from _weight_lines(weights.T, features)


def _weight_lines(weights: Floats, features: Indices) -> Iterator[bytes]:
    line = b"%.17g " * weights.shape[1] + b"\n"
    for first in range(1, features[-1] + 1, _LINES_PER_BATCH):
        batch = np.zeros((min(_LINES_PER_BATCH, features[-1] + 1 - first), weights.shape[1]))
        used = slice(*np.searchsorted(features, [first, first + len(batch)]))
        batch[features[used] - first] = weights[used]
        yield line * len(batch) % tuple(batch.ravel().tolist())
