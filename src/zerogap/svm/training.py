"""Checked training data, with its classes numbered and their weights resolved."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.errors import InputError
from zerogap.matrix.checks import as_labels, as_matrix, as_targets, as_weights, require_discrete
from zerogap.matrix.dataset import Dataset
from zerogap.matrix.elsewhere import dataset_of
from zerogap.svm.kernels.given import callable_rows
from zerogap.svm.settings import SvmSettings


@dataclass(frozen=True, eq=False)
class Training:
    X: Matrix
    y: Array  # Positions in `classes`, or regression targets; zeros for one-class.
    weights: Floats  # The user's, or ones. A weight is a number of repeats.
    classes: Array | None = None
    class_weights: Floats | None = None

    @property
    def costs(self) -> Floats:
        """What multiplies C for each row."""
        if self.class_weights is None:
            return self.weights
        return self.weights * self.class_weights[self.y]


def prepare(X: Any, y: Any, weights: Any, settings: SvmSettings) -> Training:
    if callable(settings.kernel):
        X = callable_rows(X)
    else:  # The pass that checks a kernel matrix for symmetry also finds NaN.
        X = as_matrix(X, check_finite=settings.is_primal or settings.kernel != "precomputed")
    n_rows = X.shape[0]
    weights = np.ones(n_rows) if weights is None else as_weights(weights, n_rows)
    if settings.formulation == "one_class":
        return Training(X, np.zeros(n_rows), weights)
    if not settings.classifies:
        return Training(X, _as_vector(y, n_rows), weights)

    labels = as_labels(y, n_rows)
    try:  # A class whose rows all weigh nothing is as absent as rows repeated zero times.
        classes = np.unique(labels[weights > 0])
        codes = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    except TypeError:
        raise InputError("The labels in y mix text and numbers.") from None
    totals = np.bincount(codes, weights, len(classes)).astype(float)
    return Training(X, codes, weights, classes, resolve_class_weights(settings, classes, totals))


def _as_vector(y: Any, n_rows: int, first_row: int = 0) -> Floats:
    targets = as_targets(y, n_rows, first_row=first_row)
    if targets.ndim != 1:
        raise InputError(f"y should be a 1d array, but its shape is {targets.shape}.")
    return targets


def _as_classes(y: Any, n_rows: int, first_row: int) -> Array:
    return require_discrete(as_labels(y, n_rows, first_row))


def elsewhere(X: Any, y: Any, weights: Any, settings: SvmSettings) -> Dataset | None:
    """The rows, if they are not for `prepare` to take whole."""
    y = None if settings.formulation == "one_class" else y
    return dataset_of(X, y, weights, _as_classes if settings.classifies else _as_vector)


def resolve_class_weights(settings: SvmSettings, classes: Array, totals: Floats) -> Floats:
    """Each class's weight, given the total weight of its rows."""
    labels = classes.tolist()
    if len(labels) < 2:
        raise InputError(
            f"A classifier needs at least two classes, but y has only one class: {labels[0]!r}."
        )
    if settings.class_weight == "balanced":
        return totals.sum() / (len(labels) * totals)  # type: ignore[no-any-return]
    chosen = settings.class_weight or {}
    # A fold of a cross-validation may lack a class, so a spare key alone is no mistake.
    if (spare := set(chosen) - set(labels)) and set(labels) - set(chosen):
        raise InputError(
            f"class_weight names {sorted(spare, key=str)}, but the classes are {labels}."
        )
    weights = [chosen.get(label, 1.0) for label in labels]
    if not all(isinstance(weight, Real) and 0 < float(weight) < np.inf for weight in weights):
        raise InputError(f"class_weight must be positive and finite; got {chosen!r}.")
    return np.array(weights, float)
