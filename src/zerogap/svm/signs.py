"""scikit-learn's signs for a kernel model's coefficients, which are LIBSVM's but for one case."""

from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.matrix.products import dense
from zerogap.svm.models import KernelModel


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


def with_edits(model: KernelModel, estimator: Any) -> KernelModel:
    """The model with the coefficients that the estimator's attributes now hold."""
    edited = replace(model, **core_coefficients(estimator), certificate=None, margins=None)
    if model.planes is None:
        return edited
    planes = [
        _moved(plane, model, model.coefficients_of(number), edited.coefficients_of(number))
        for number, plane in enumerate(model.planes)
    ]
    return replace(edited, planes=np.array(planes))


def _moved(plane: Floats, model: KernelModel, old: Floats, new: Floats) -> Floats:
    """Σ coefficient·vector cancels to noise on unscaled features, so only the change is summed:
    what is left of it after any factor that most coefficients share."""
    factor = np.median(new[old != 0] / old[old != 0]) if old.any() else 1.0
    change = np.where(np.isclose(new, factor * old, rtol=1e-15, atol=0), 0.0, new - factor * old)
    return factor * plane + model.support_vectors.T @ change  # type: ignore[no-any-return]
