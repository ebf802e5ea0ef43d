"""Any of our models in the terms of svm-predict and svm-scale."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.io.libsvm.model import LibsvmModel
from zerogap.io.libsvm.ranges import Ranges, Span
from zerogap.io.libsvm.rows import LARGEST_INDEX
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.models import KernelModel, LinearModel
from zerogap.svm.multiclass import class_pairs
from zerogap.svm.settings import SvmSettings

if TYPE_CHECKING:
    from zerogap.io.tables.encoding import Encoding


def as_kernel_model(model: Any) -> LibsvmModel:
    """A core model or a `LibsvmModel`, with whole-numbered classes, ready for LIBSVM's file."""
    core = _expansion(getattr(model, "model_", model))
    if core.classes is not None:
        core = replace(core, classes=_numbered(core.classes))
    if isinstance(model, LibsvmModel):
        return replace(model, model_=core)
    return LibsvmModel(model_=core, features=np.arange(core.n_features) + 1)


def _numbered(classes: Array) -> Array:
    """The labels if they are C's integers, as numbers or as text; else 0, 1, 2 …"""
    try:
        numbers = classes.astype(float)
    except (TypeError, ValueError):
        return np.arange(len(classes))
    fits = (np.abs(numbers) <= LARGEST_INDEX).all() and not (numbers % 1).any()
    return (
        numbers.astype(int)
        if fits and len(set(numbers)) == len(classes)
        else np.arange(len(classes))
    )


def _expansion(model: Any) -> KernelModel:
    """A plane becomes the one support vector of a linear kernel."""
    if isinstance(model, KernelModel):
        return model
    if not isinstance(model, LinearModel):
        planes = np.atleast_2d(model.coef)
        if len(planes) > 1:
            raise InputError("A LIBSVM model has one target, and this has several: use --to onnx.")
        return _of_planes("svr", planes, np.ones((1, 1)), np.ravel(model.intercept), [1])
    if model.classes is None:
        formulation = "one_class" if model.settings.formulation == "one_class" else "svr"
        return _of_planes(formulation, model.planes, np.ones((1, 1)), model.intercept, [1])
    return replace(_of_rivals(model), classes=model.classes)


def _of_rivals(model: LinearModel) -> KernelModel:
    """Each pair decides by the difference of its scores, so the top score wins the vote."""
    n_classes = len(model.planes)
    if n_classes == 1:
        return _of_planes("svc", model.planes, -np.ones((1, 1)), -model.intercept, [0, 1])
    earlier, later = np.array(class_pairs(n_classes)).T
    signs = np.where(np.arange(n_classes - 1)[:, None] < np.arange(n_classes), -1.0, 1.0)
    intercept = model.intercept[earlier] - model.intercept[later]
    return _of_planes("svc", model.planes, signs, intercept, [1] * n_classes)


def _of_planes(
    formulation: Any, planes: Floats, dual_coef: Floats, intercept: Floats, counts: list[int]
) -> KernelModel:
    return KernelModel(
        settings=SvmSettings(formulation, kernel="linear"),
        n_features=planes.shape[1],
        intercept=intercept,
        kernel=Kernel("linear"),
        support=np.arange(len(planes)),
        support_vectors=planes,
        n_support=np.array(counts),
        dual_coef=dual_coef,
    )


def as_ranges(encoding: "Encoding") -> Ranges | None:
    """Standardising maps centre ± scale onto ±1. None if the features are used as they are."""
    if others := [column.name for column in encoding.columns if column.kind != "number"]:
        raise InputError(
            "LIBSVM's files cannot hold the encoding of categories or dates "
            f"({', '.join(map(repr, others))}): use --to onnx, or fit without those columns."
        )
    centres, scales = encoding.centres, encoding.scales
    if not centres.any() and (scales == 1).all():
        return None
    spans = Span(centres - scales, centres + scales)
    return Ranges(np.arange(len(centres)) + 1, spans, Span(-1.0, 1.0))
