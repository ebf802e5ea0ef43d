"""Any fitted model as files for svm-predict and svm-scale.

LIBSVM's file holds only a kernel expansion, so an affine model's rows of coefficients become the
support vectors of a linear kernel.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.errors import InputError
from zerogap.fitted import Fitted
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
from zerogap.model import Affine
from zerogap.pipelines import require_single_model
from zerogap.registry import Task
from zerogap.svm.models import KernelModel, public_sign
from zerogap.svm.multiclass import class_pairs
from zerogap.svm.settings import FormulationName, SvmSettings

if TYPE_CHECKING:
    from zerogap.tables.encoding import Encoding

# The svm_type that predicts as a model of each task does.
_FORMULATIONS: dict[Task, FormulationName] = {
    "classification": "svc",
    "regression": "svr",
    "novelty_detection": "one_class",
}


class LibsvmFiles(NamedTuple):
    model: bytes
    ranges: bytes | None  # For svm-scale, where the features were standardised.
    labels: Array | None  # What the file calls each of the model's classes.


def libsvm_files(fitted: Fitted) -> LibsvmFiles:
    """The files, once they have been read back and found to predict as the model does."""
    require_single_model(fitted.pipeline)
    core, encoding = fitted.core, fitted.encoding
    ranges = None if encoding is None else _as_ranges(encoding)
    labels = None if core.classes is None else _integer_labels(core.classes)
    wrapper = _as_libsvm_model(fitted, labels)
    content, rows = checked_kernel_file(wrapper), trial_rows(core)
    if not isinstance(core, KernelModel):  # It was converted, so that is checked too.
        expected = core.predict(rows)
        if core.classes is not None and labels is not None:
            expected = labels[np.searchsorted(core.classes, expected)]
        found = wrapper.predict(LibsvmData(rows, np.empty(0), wrapper.features))
        require_same(np.ravel(expected), found, "svm-predict")
    if encoding is None or ranges is None:
        return LibsvmFiles(content, None, labels)
    range_content = format_ranges(ranges)
    units = dense(rows) * encoding.scales + encoding.centres
    decide = wrapper.model_.raw_decisions
    expected = decide((units - encoding.centres) / encoding.scales)
    require_same(
        expected, decide(_through_svm_scale(units, range_content)), "svm-predict after svm-scale"
    )
    return LibsvmFiles(content, range_content, labels)


def _through_svm_scale(units: Floats, range_content: bytes) -> Matrix:
    ranges, features = parse_ranges(range_content, "The ranges"), np.arange(units.shape[1]) + 1
    batches = ranges.apply(LibsvmData(csr_array(units), np.zeros(len(units)), features))
    text = b"".join(line for rows in batches for line in format_rows(rows, "{:g}".format))
    return select_features(*to_matrix(parse_rows(text, "The scaled rows")), features)


def _integer_labels(classes: Array) -> Array:
    """The labels if they are C's integers, as numbers or as text; else 0, 1, 2 …"""
    try:
        numbers = classes.astype(float)
    except (TypeError, ValueError):
        return np.arange(len(classes))
    are_integers = (np.abs(numbers) <= LARGEST_INDEX).all() and not (numbers % 1).any()
    if are_integers and len(set(numbers)) == len(classes):
        return numbers.astype(int)
    return np.arange(len(classes))


def _as_libsvm_model(fitted: Fitted, labels: Array | None) -> LibsvmModel:
    core = _as_kernel_model(fitted)
    wrapper = fitted.libsvm or LibsvmModel(model_=core, features=np.arange(core.n_features) + 1)
    if labels is None:
        return replace(wrapper, model_=core)
    file_order = labels if wrapper.labels is None else wrapper.labels
    # svm-predict gives a decision of zero to the later class. One-vs-rest gives a tie to the first,
    # and LIBLINEAR alone differs from that with two classes.
    if not isinstance(fitted.core, KernelModel) and (wrapper.labels is None or len(labels) > 2):
        file_order = file_order[::-1]
    core = reordered(replace(core, classes=labels), labels.argsort())
    return replace(wrapper, model_=core, labels=file_order)


def _as_kernel_model(fitted: Fitted) -> KernelModel:
    core, task = fitted.core, fitted.spec.task
    if isinstance(core, KernelModel):  # It has the file's own layout.
        return core
    form = core.decision_form()
    if task != "classification" and len(form.intercept) > 1:
        raise InputError("A LIBSVM model has one target, and this has several: use --to onnx.")
    if isinstance(form, Affine):
        kernel, vectors, support = Kernel("linear"), form.coef, np.arange(len(form.coef))
        dual_coef, intercept, n_support = _linear_expansion(form, task == "classification")
    else:
        kernel, vectors, support = form.kernel, form.vectors, form.support
        dual_coef, intercept, n_support = form.dual_coef, form.intercept, form.n_support
    sign = public_sign(core.classes)  # It is its own inverse.
    return KernelModel(
        settings=SvmSettings.of(_FORMULATIONS[task], kernel=kernel.name),
        n_features=core.n_features,
        intercept=sign * intercept,
        classes=core.classes,
        kernel=kernel,
        support=support,
        support_vectors=vectors,
        n_support=n_support,
        dual_coef=sign * dual_coef,
    )


def _linear_expansion(form: Affine, classifies: bool) -> tuple[Floats, Floats, Indices]:
    """`dual_coef`, `intercept` and `n_support`, for the rows of `coef` as support vectors."""
    n_classes = len(form.coef)
    if n_classes == 1:
        return np.ones((1, 1)), form.intercept, np.array([0, 1] if classifies else [1])
    # Each pair decides by the difference of its classes' scores, so the top score wins the vote.
    earlier, later = np.array(class_pairs(n_classes)).T
    signs = np.where(np.arange(n_classes - 1)[:, None] < np.arange(n_classes), -1.0, 1.0)
    return signs, form.intercept[earlier] - form.intercept[later], np.ones(n_classes, np.intp)


def _as_ranges(encoding: "Encoding") -> Ranges | None:
    """Standardising maps centre ± scale onto ±1. None if the features are used as they are."""
    if others := [column.name for column in encoding.columns if column.kind != "number"]:
        raise InputError(
            "LIBSVM's files cannot hold the encoding of categories, dates or free text "
            f"({', '.join(map(repr, others))}): use --to onnx, or fit without those columns."
        )
    if flagged := [column.name for column in encoding.columns if column.flagged]:
        raise InputError(
            "LIBSVM's files cannot hold the filling of missing values "
            f"({', '.join(map(repr, flagged))}): use --to onnx, or fit with --drop-missing."
        )
    centres, scales = encoding.centres, encoding.scales
    if not centres.any() and (scales == 1).all():
        return None
    spans = Span(centres - scales, centres + scales)
    return Ranges(np.arange(len(centres)) + 1, spans, Span(-1.0, 1.0))
