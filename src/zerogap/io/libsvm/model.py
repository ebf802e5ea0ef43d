"""A model whose features go by LIBSVM's indices, so that its rows may be of any width."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.io.libsvm.data import LibsvmData, select_features
from zerogap.io.libsvm.ordering import pair_order
from zerogap.matrix.checks import as_matrix
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import votes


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
        from zerogap.io.libsvm.recovering import recovered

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
