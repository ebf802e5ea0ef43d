"""Before a file for another program is written, it must predict as its model does."""

from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError

_MOST_ROWS, _MOST_ENTRIES = 32, 1 << 22
_SHARE_OF_RANGE = 1e-3
_ROUNDING = 1e-9


def trial_rows(model: Any) -> Matrix:
    """Some rows to compare on: amid a core model's support vectors, where it has any."""
    rng, vectors = np.random.default_rng(0), getattr(model, "support_vectors", np.empty((0, 0)))
    has_vectors = 0 not in vectors.shape
    n_rows = min(_MOST_ROWS, 2 + _MOST_ENTRIES // len(np.ravel(model.intercept)))
    if not (has_vectors and is_sparse(vectors)):
        n_rows = min(n_rows, 2 + _MOST_ENTRIES // model.n_features)
    if not has_vectors:
        return rng.normal(size=(n_rows, model.n_features))
    # Uneven shares keep the rows off a boundary that lies midway between two vectors.
    first, second, third = (vectors[rng.integers(vectors.shape[0], size=n_rows)] for _ in range(3))
    return first * 0.577 + second * 0.314 + third * 0.109


def require_same(expected: Array, found: Array, program: str) -> None:
    """`found` is what the file gives for the rows for which the model gives `expected`."""
    if expected.dtype.kind == "f":
        agrees = (np.abs(found - expected) <= _allowed(expected)).all()
    else:
        agrees = np.array_equal(found, expected)
    if not agrees:
        raise InputError(
            f"Nothing was written, because {program} would not predict as the model does: too "
            "many digits are lost to rounding. Centre and scale the features, and fit again."
        )


def _allowed(values: Floats) -> float:
    return float(_SHARE_OF_RANGE * np.ptp(values, axis=0).max() + _ROUNDING * np.abs(values).max())
