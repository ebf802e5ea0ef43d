"""The order of the classes: ours are sorted, and a file's come as the training data named them.

A model whose features go by LIBSVM's indices, so that its rows may be of any width.

A model that goes by LIBSVM's indices, beside its training data, ready to verify or explain.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.data.validation import as_matrix
from zerogap.errors import InputError
from zerogap.fitted import Fitted, LibsvmIndices
from zerogap.formats.libsvm.data import LibsvmData, select_features
from zerogap.svm.calibration import Calibration
from zerogap.svm.certify import has_other_classes, support_is_in
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import pair_numbers, votes
from zerogap.svm.recovery import with_rows, with_settings
from zerogap.svm.subproblems import prepare


def file_order(y: Array) -> Indices:
    """The labels by first appearance, except that +1 always comes before a lone -1."""
    classes, first_rows = np.unique(y, return_index=True)
    labels = classes[::-1] if classes.tolist() == [-1, 1] else classes[first_rows.argsort()]
    return labels.astype(np.intp)


def pair_order(order: Indices) -> tuple[Indices, Floats]:
    """With the classes taken in `order`: each pair's former number, and -1 if its sides swap."""
    earlier, later = order[np.array(np.triu_indices(len(order), 1))]
    former = pair_numbers(len(order))[earlier, later - (later > earlier)]
    return former, np.where(earlier < later, 1.0, -1.0)


def reordered(model: KernelModel, order: Indices) -> KernelModel:
    """The same classifier with its classes taken in `order`."""
    assert model.classes is not None
    if (order == np.arange(len(order))).all():
        return replace(model, calibration=model.sigmoids)
    pairs, signs = pair_order(order)
    groups = np.split(np.arange(len(model.support)), model.n_support.cumsum()[:-1])
    blocks = []
    for numbers, former in zip(pair_numbers(len(order)), order, strict=True):
        others = order[order != former]
        slots = others - (others > former)
        blocks.append(model.dual_coef[np.ix_(slots, groups[former])] * signs[numbers, None])
    rows, sigmoids = np.concatenate([groups[former] for former in order]), model.sigmoids
    return replace(
        model,
        classes=model.classes[order],
        intercept=model.intercept[pairs] * signs,
        support=model.support[rows],
        support_vectors=model.support_vectors[rows],
        n_support=model.n_support[order],
        dual_coef=np.hstack(blocks),
        calibration=sigmoids and Calibration(sigmoids.slope[pairs], sigmoids.offset[pairs] * signs),
        planes=None,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class LibsvmModel:
    """A core model, with what LIBSVM's and LIBLINEAR's files say besides.

    Its methods take `LibsvmData`, or an array whose first column is feature 1 (feature 0, if the
    model has one).
    """

    model_: Any  # Any core model.
    features: Indices  # The index of each of its columns; a precomputed kernel's serial numbers.
    labels: Indices | None = None  # The classes in the file's order, which settles ties.
    laplace_scale: float | None = None  # Of a regression's errors.
    density_marks: Floats | None = None  # Quantiles of a one-class model's training decisions.
    logistic: bool = False  # LIBLINEAR's logistic regression, whose decisions are log-odds.

    def _as_fitted(self) -> Fitted:
        return Fitted(self.model_, LibsvmIndices(self))

    @property
    def classes_(self) -> Array | None:
        return getattr(self.model_, "classes", None)

    @property
    def order(self) -> Indices:
        """The place in `classes_` of each of the `labels`."""
        assert self.labels is not None
        return self.labels.argsort().argsort()

    @property
    def is_calibrated(self) -> bool:
        """Whether `predict_proba` is there to be called."""
        return self.logistic or getattr(self.model_, "calibration", None) is not None

    @property
    def is_bare(self) -> bool:
        """Whether it was read from a file that records neither its settings nor its rows."""
        return self.model_.iterations is None

    def recovered(self, X: Any, y: Any) -> tuple[Any, Matrix]:
        """As `aligned`, for a bare model's training data, which tell what its file does not."""

        return recovered(self, *self._with_features(X), y)

    def aligned(self, X: Any) -> tuple[Any, Matrix]:
        """The core model and X with the same columns. Features new to the model still count in
        distances, so it gets columns of zeros for them."""
        model, (X, features) = self.model_, self._with_features(X)
        kernel = model.kernel.name if isinstance(model, KernelModel) else None
        if kernel == "precomputed" and features[-1] < self.features[-1]:
            raise InputError(
                f"The model needs kernel values up to number {self.features[-1]}, "
                f"but the rows end at {features[-1]}."
            )
        wanted = self.features
        if kernel is not None and model.kernel.of_distances:
            wanted = np.union1d(features, wanted)
        if len(wanted) > len(self.features):
            vectors = select_features(model.support_vectors, self.features, wanted)
            model = replace(model, support_vectors=vectors, n_features=len(wanted))
        return model, select_features(X, features, wanted)

    def _with_features(self, X: Any) -> tuple[Matrix, Indices]:
        if isinstance(X, LibsvmData):
            return X.X, X.features
        matrix = as_matrix(X)
        return matrix, np.arange(matrix.shape[1]) + min(self.features[0], 1)

    def decision_function(self, X: Any) -> Floats:
        model, X = self.aligned(X)
        return model.decision_function(X)  # type: ignore[no-any-return]

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of the sorted `classes_`."""
        if not self.is_calibrated:
            raise InputError("This model has no probabilities: train it with -b 1.")
        model, X = self.aligned(X)
        if not self.logistic:
            return model.predict_proba(X)  # type: ignore[no-any-return]
        return model.from_decisions(X, _normalised_sigmoids)  # type: ignore[no-any-return]

    def predict(self, X: Any, *, calibrated: bool = False) -> Array:
        """The machine's own answer; if `calibrated`, the likeliest class, as `-b 1` gives."""
        if calibrated and self.is_calibrated:
            return self.model_.classes[self.predict_proba(X).argmax(1)]  # type: ignore[no-any-return]
        model, X = self.aligned(X)
        if self.labels is None:
            return model.predict(X)  # type: ignore[no-any-return]
        if len(self.labels) == 1:
            return self.labels.repeat(X.shape[0])
        labels, merits = self.labels, self._merits()
        return model.from_decisions(X, lambda batch: labels[merits(batch).argmax(1)])  # type: ignore[no-any-return]

    def _merits(self) -> Callable[[Floats], Array]:
        """From decision values to a column for each of the `labels`; the first largest wins."""
        order = self.order
        if isinstance(self.model_, KernelModel):
            pairs, signs = pair_order(order)
            return lambda decisions: votes(decisions[:, pairs] * signs, len(order))
        if len(order) == 2:  # A decision of zero goes to the second.
            sign = order[0] - order[1]
            return lambda decisions: np.hstack([decisions * sign > 0, decisions * sign <= 0])
        return lambda decisions: decisions[:, order]


def _normalised_sigmoids(decisions: Floats) -> Floats:
    if decisions.shape[1] == 1:
        decisions = np.hstack([-decisions, decisions])
    logs = -np.logaddexp(0.0, -decisions)
    return np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))  # type: ignore[no-any-return]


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
        from zerogap.svm.recovery import with_proof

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
