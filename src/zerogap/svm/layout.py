"""scikit-learn's signs for a kernel model's coefficients, which are LIBSVM's but for one case."""

from typing import Any

import numpy as np

from zerogap.arrays import Array
from zerogap.matrix.products import dense


def public_sign(classes: Array | None) -> float:
    """Of exactly two classes, scikit-learn makes the later one positive."""
    return -1.0 if classes is not None and len(classes) == 2 else 1.0


def core_coefficients(estimator: Any) -> dict[str, Any]:
    """A `KernelModel`'s fields, from the public attributes of our estimator or scikit-learn's."""
    sign = public_sign(getattr(estimator, "classes_", None))
    return {
        "dual_coef": sign * np.array(dense(estimator.dual_coef_), float, ndmin=2),
        "intercept": sign * np.array(estimator.intercept_, float, ndmin=1),
    }
