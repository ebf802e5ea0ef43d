"""A model that goes by LIBSVM's indices, beside its training data, ready to verify or explain."""

from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Indices, Matrix
from zerogap.errors import InputError
from zerogap.io.libsvm.data import select_features
from zerogap.matrix.products import dense
from zerogap.svm.models import KernelModel
from zerogap.svm.recovery.expansions import with_rows, with_settings
from zerogap.svm.training import prepare
from zerogap.svm.verification import has_other_classes, support_is_in


def recovered(whole: Any, X: Matrix, features: Indices, y: Any) -> tuple[Any, Matrix]:
    """The core model of a file of LIBSVM or LIBLINEAR, with the rows, settings and multipliers
    that the file leaves out, and X with the same columns."""
    model = whole.model_
    if whole.logistic or not (isinstance(model, KernelModel) or model.settings.is_primal):
        raise InputError("Of LIBLINEAR's solvers, only 1, 2, 3, 5, 11, 12 and 13 can be checked.")
    if model.settings.kernel == "precomputed":
        model, X = _by_serial_numbers(model, whole.features, X, features)
    else:
        model, X = _with_all_features(model, whole.features, X, features)
    training = prepare(X, y, None, model.settings)
    if has_other_classes(model, training.classes):
        return model, X
    if not isinstance(model, KernelModel):
        from zerogap.svm.recovery.planes import with_proof

        return with_proof(model, training), X
    y = training.y if training.classes is None else training.classes[training.y]
    if model.kernel.name != "precomputed":
        model = with_rows(model, X, y)
    return with_settings(model, X, y) if support_is_in(model, X) else model, X


def _with_all_features(
    model: Any, own: Indices, X: Matrix, features: Indices
) -> tuple[Any, Matrix]:
    """The file names no feature that is zero in every support vector."""
    wanted, arrays = np.union1d(own, features), {}
    if model.planes is not None:
        arrays["planes"] = dense(select_features(model.planes, own, wanted))
    if isinstance(model, KernelModel):
        arrays["support_vectors"] = select_features(model.support_vectors, own, wanted)
    return replace(model, n_features=len(wanted), **arrays), select_features(X, features, wanted)


def _by_serial_numbers(
    model: KernelModel, own: Indices, X: Matrix, features: Indices
) -> tuple[KernelModel, Matrix]:
    """The square kernel matrix, and the model with its `support` as rows of that."""
    serials = np.arange(X.shape[0]) + 1
    if features[0] == 0:
        serials = dense(X[:, [0]])[:, 0]
    if not np.isin(serials, features[features > 0]).all():
        raise InputError("Each row of a precomputed kernel must begin with 0:serial_number.")
    rows = {serial: row for row, serial in enumerate(serials.tolist())}
    support = np.array([rows.get(serial, -1) for serial in own[model.support].tolist()], np.intp)
    K = dense(X[:, np.searchsorted(features, serials)])
    return replace(model, n_features=len(serials), support=support), K
