"""scikit-learn's signs for a kernel model's coefficients, which are LIBSVM's but for one case."""

from typing import Any

import numpy as np

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.matrix.products import dense


def public_sign(classes: Array | None) -> float:
    """Of exactly two classes, scikit-learn makes the later one positive."""
    return -1.0 if classes is not None and len(classes) == 2 else 1.0


def core_coefficients(estimator: Any) -> dict[str, Any]:
    """A `KernelModel`'s fields, from the public attributes of our estimator or scikit-learn's."""
    classes = getattr(estimator, "classes_", None)
    count = 2 if classes is None else len(classes)
    dual_coef = np.array(dense(estimator.dual_coef_), float, ndmin=2)
    intercept = np.array(estimator.intercept_, float, ndmin=1)
    shapes = (count - 1, len(estimator.support_)), (count * (count - 1) // 2,)
    if (dual_coef.shape, intercept.shape) != shapes:
        raise InputError(f"dual_coef_ and intercept_ must keep their shapes, {shapes}.")
    sign = public_sign(classes)
    return {"dual_coef": sign * dual_coef, "intercept": sign * intercept}
