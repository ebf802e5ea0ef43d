"""Before a file for another program is written, it must predict as its model does."""

import numpy as np

from zerogap.arrays import Array, Matrix
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.model import CoreModel, KernelExpansion

_MOST_ROWS, _MOST_ENTRIES = 32, 1 << 22  # These keep the comparison quick and small.
# The error allowed, relative to the range of the values and to their size.
_SHARE_OF_RANGE, _ROUNDING = 1e-3, 1e-9


def trial_rows(model: CoreModel) -> Matrix:
    """Some rows to compare on: amid the support vectors, where the model has any."""
    rng, form = np.random.default_rng(0), model.decision_form()
    vectors = form.vectors if isinstance(form, KernelExpansion) else np.empty((0, 0))
    has_vectors = 0 not in vectors.shape
    n_rows = min(_MOST_ROWS, 2 + _MOST_ENTRIES // len(form.intercept))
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
        span, size = np.ptp(expected, axis=0).max(), np.abs(expected).max()
        agrees = (np.abs(found - expected) <= _SHARE_OF_RANGE * span + _ROUNDING * size).all()
    else:
        agrees = np.array_equal(found, expected)
    if not agrees:
        raise InputError(
            f"Nothing was written, because {program} would not predict as the model does: too "
            "many digits are lost to rounding. Centre and scale the features, and fit again."
        )
