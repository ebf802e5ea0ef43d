"""Any of our models in the terms of svm-predict and svm-scale."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.products import dense
from zerogap.errors import InputError
from zerogap.formats.agreement import require_same, trial_rows
from zerogap.formats.libsvm.data import (
    LARGEST_INDEX,
    LibsvmData,
    format_rows,
    parse_rows,
    select_features,
    to_matrix,
)
from zerogap.formats.libsvm.libsvm_file import checked_kernel_file
from zerogap.formats.libsvm.model import LibsvmModel, reordered
from zerogap.formats.libsvm.scale import Ranges, Span, format_ranges, parse_ranges
from zerogap.kernels.functions import Kernel
from zerogap.pipelines import require_single_model
from zerogap.svm.models import KernelModel, LinearModel
from zerogap.svm.multiclass import class_pairs
from zerogap.svm.settings import SvmSettings

if TYPE_CHECKING:
    from zerogap.tables.encoding import Encoding


class Files(NamedTuple):
    model: bytes
    ranges: bytes | None  # For svm-scale, where the features were standardised.
    numbers: Array | None  # What the file calls each of the model's classes.


def libsvm_files(model: Any, encoding: "Encoding | None") -> Files:
    """The files for a core model or a `LibsvmModel`, checked against it."""
    require_single_model(model)
    core, ranges = getattr(model, "model_", model), _as_ranges(encoding) if encoding else None
    numbers = None if getattr(core, "classes", None) is None else _numbered(core.classes)
    whole = _as_kernel_model(model, numbers)
    content, rows = checked_kernel_file(whole), trial_rows(core)
    if not isinstance(core, KernelModel):
        expected = core.predict(rows)
        if numbers is not None:
            expected = numbers[np.searchsorted(core.classes, expected)]
        found = whole.predict(LibsvmData(rows, np.empty(0), whole.features))
        require_same(np.ravel(expected), found, "svm-predict")
    if encoding is None or ranges is None:
        return Files(content, None, numbers)
    range_content = format_ranges(ranges)
    units = dense(rows) * encoding.scales + encoding.centres
    decide = whole.model_.raw_decisions
    expected = decide((units - encoding.centres) / encoding.scales)
    require_same(
        expected, decide(_through_svm_scale(units, range_content)), "svm-predict after svm-scale"
    )
    return Files(content, range_content, numbers)


def _through_svm_scale(units: Floats, range_content: bytes) -> Matrix:
    ranges, features = parse_ranges(range_content, "The ranges"), np.arange(units.shape[1]) + 1
    batches = ranges.apply(LibsvmData(csr_array(units), np.zeros(len(units)), features))
    text = b"".join(line for rows in batches for line in format_rows(rows, "{:g}".format))
    return select_features(*to_matrix(parse_rows(text, "The scaled rows")), features)


def _as_kernel_model(model: Any, numbers: Array | None) -> LibsvmModel:
    original = getattr(model, "model_", model)
    core = _expansion(original)
    if isinstance(model, LibsvmModel):
        whole = replace(model, model_=core)
    else:
        whole = LibsvmModel(model_=core, features=np.arange(core.n_features) + 1)
    if numbers is None:
        return whole
    labels = numbers if whole.labels is None else whole.labels
    # svm-predict gives a decision of zero to the later class. Of several planes the first wins a
    # tie, and LIBLINEAR alone differs from that with two classes.
    if isinstance(original, LinearModel) and (whole.labels is None or len(labels) > 2):
        labels = labels[::-1]
    core = reordered(replace(core, classes=numbers), numbers.argsort())
    return replace(whole, model_=core, labels=labels)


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


def _as_ranges(encoding: "Encoding") -> Ranges | None:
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
