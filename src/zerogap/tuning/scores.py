"""The default scores of a model on some rows. scikit-learn's take longer than a small fit."""

from typing import Any

import numpy as np

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.matrix.dataset import Block


def accuracy(model: Any, rows: Block) -> float:
    return _mean(model.predict(rows.X) == rows.y, rows)


def negated_squared_error(model: Any, rows: Block) -> float:
    return -_mean((model.predict(rows.X) - rows.y) ** 2, rows)


def r2(model: Any, rows: Block) -> float:
    """As scikit-learn has it: NaN for a single row, and 1 or 0 for a constant target."""
    error = -negated_squared_error(model, rows)
    variance = _mean((rows.y - _mean(rows.y, rows)) ** 2, rows)
    return np.nan if len(rows.y) < 2 else 1 - error / variance if variance else float(error == 0)


def _mean(values: Array, rows: Block) -> float:
    if rows.weights is not None and not rows.weights.any():
        raise InputError("All the held-out rows have a weight of zero.")
    return float(np.average(values, weights=rows.weights))
