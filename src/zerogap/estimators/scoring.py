"""`score`: on a Dask collection, one pass that brings neither labels nor predictions home."""

from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.matrix.checks import as_labels, as_weights
from zerogap.matrix.dataset import Block
from zerogap.matrix.elsewhere import dataset_of
from zerogap.runtime.device import on_host


class Classifier(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of the rows that are classified correctly."""
        if (dataset := dataset_of(X, y, sample_weight, as_labels)) is None:
            if not _are_boxed_numbers(getattr(self, "classes_", None)):
                return float(super().score(X, on_host(y), sample_weight))
            predicted = self.predict(X)
            hits = predicted == as_labels(y, len(predicted))
            return float(np.average(hits, weights=as_weights(sample_weight, len(hits))))
        right, total = dataset.reduce(partial(_hits, replace(self._checked(X))), add)
        return float(right / total)


class Regressor(RegressorMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        if (dataset := dataset_of(X, y, sample_weight)) is None:
            return float(super().score(X, on_host(y), sample_weight))
        blocks = dataset.reduce(partial(_squares, replace(self._checked(X))), add)
        weights, means, scatter, errors = np.moveaxis(blocks, 1, 0)
        apart = means - np.average(means, 0, weights)
        total, error = (scatter + weights * apart**2).sum(0), errors.sum(0)
        with np.errstate(all="ignore"):  # Of a constant target, scikit-learn's R² is 0 or 1.
            return float(np.where(total > 0, 1 - error / total, error == 0).mean())


def _are_boxed_numbers(classes: Any) -> bool:
    """Numbers in an array of objects can be fitted, but scikit-learn's metrics refuse them."""
    return classes is not None and classes.dtype == object and not isinstance(classes[0], str)


def _weights(block: Block) -> Floats:
    return np.ones(len(block.y)) if block.weights is None else block.weights


def _hits(model: Any, block: Block) -> Floats:
    weights = _weights(block)
    return np.array([weights @ (model.predict(block.X) == block.y), weights.sum()])


def _squares(model: Any, block: Block) -> list[Floats]:
    weights = _weights(block)
    y, predicted = (np.reshape(of, (len(weights), -1)) for of in (block.y, model.predict(block.X)))
    if y.shape != predicted.shape:
        raise InputError(f"The model has {predicted.shape[1]} target(s), but y has {y.shape[1]}.")
    mean = weights @ y / (weights.sum() or 1)
    sums = weights @ (y - mean) ** 2, weights @ (y - predicted) ** 2
    return [np.array([np.full(len(mean), weights.sum()), mean, *sums])]
