"""LIBSVM's model file, to and from a `KernelModel`.

The file has room only for f(x) = Σ coefficient·K(vector, x) - rho. Under a linear kernel on
unscaled features that sum cancels to noise. Then each w is itself written as a vector, and the
support vectors stay beside it with coefficients too small to change any decision. As those are
scaled by a power of two, reading the file restores them exactly, and the model still verifies.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.errors import InputError
from zerogap.formats.agreement import require_same, trial_rows
from zerogap.formats.libsvm.data import (
    LARGEST_INDEX,
    LibsvmData,
    ParsedLines,
    format_rows,
    parse_rows,
    to_matrix,
    to_rows,
)
from zerogap.formats.libsvm.model import LibsvmModel, reordered
from zerogap.kernels import specs
from zerogap.kernels.functions import Kernel
from zerogap.svm.calibration import Calibration
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import pair_numbers
from zerogap.svm.settings import FormulationName, SvmSettings

# The file's names and ours, in the order of svm-train's -s and -t.
FORMULATIONS: dict[str, FormulationName] = {
    "c_svc": "svc",
    "nu_svc": "nu_svc",
    "one_class": "one_class",
    "epsilon_svr": "svr",
    "nu_svr": "nu_svr",
}
KERNELS = {spec.libsvm_name: name for name, spec in specs.KERNELS.items() if spec.libsvm_name}
KERNELS["precomputed"] = "precomputed"
N_DENSITY_MARKS = 10  # LIBSVM's nr_marks.

_KERNEL_KEYS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv"),
    *("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv"),
)

# What shrinks the support vectors' coefficients beside a written w, and a size that tells them.
_SCALE, _LARGEST_SCALED = 2.0**-400, 2.0**-200
_MOST_ERROR = 1e-6  # That summing the support vectors may leave, relative to the range of f.


class Header:
    """The `key value ...` lines that open a model file, LIBLINEAR's too.

    Nothing is allocated on the header's word: each count is checked against what is there.
    """

    def __init__(self, text: bytes, source: str, keys: Collection[str], last_line: str) -> None:
        self._text, self._source = text, source
        end = re.search(rb"[\r\n]%s[ \t]*[\r\n]" % last_line.encode(), text)
        if end is None or not text.endswith((b"\n", b"\r")):
            raise self.error("it is cut short, or lacks the newline at its end")
        self._body_start = end.end()
        self._words: dict[str, list[str]] = {}
        for line in text[: end.start()].decode("utf-8-sig", "replace").splitlines():
            key, *words = line.split() or [""]
            if key and (key not in keys or key in self._words):
                raise self.error(f"the key {key[:40]!r} is unknown or repeated")
            self._words[key] = words

    def __contains__(self, key: str) -> bool:
        return key in self._words

    def error(self, cause: str) -> InputError:
        return InputError(f"{self._source} is not a usable model file: {cause}.")

    def choice(self, key: str, allowed: Collection[str]) -> str:
        (word,) = self._exactly(key, 1)
        if word not in allowed:
            raise self.error(f"its {key} is {word[:40]!r}, and not one of {', '.join(allowed)}")
        return word

    def numbers(self, key: str, count: int) -> Floats:
        line = " ".join(self._exactly(key, count)).encode()
        try:
            return parse_rows(line, self._source, count).leading.reshape(count)
        except ValueError:
            raise self.error(f"its {key} line must hold finite numbers") from None

    def number(self, key: str) -> float:
        return float(self.numbers(key, 1)[0])

    def integers(self, key: str, count: int, least: int = 0) -> Indices:
        values = self.numbers(key, count)
        if not ((values % 1 == 0) & (least <= values) & (values <= LARGEST_INDEX)).all():
            raise self.error(f"its {key} must be whole, from {least} to {LARGEST_INDEX}")
        return values.astype(np.intp)

    def integer(self, key: str, least: int = 0) -> int:
        return int(self.integers(key, 1, least)[0])

    def labels(self) -> Indices:
        labels = self.integers("label", self.integer("nr_class", 1), -LARGEST_INDEX - 1)
        if len(np.unique(labels)) < len(labels):
            raise self.error("a label is repeated")
        return labels

    def body(self, n_rows: int, n_leading: int) -> ParsedLines:
        """The rows that follow the header."""
        rows = parse_rows(self._text, self._source, n_leading, start=self._body_start)
        if len(rows.leading) != n_rows:
            raise self.error(f"its header promises {n_rows} rows, but {len(rows.leading)} follow")
        return rows

    def _exactly(self, key: str, count: int) -> list[str]:
        if key not in self._words:
            raise self.error(f"it has no {key} line")
        if len(words := self._words[key]) != count:
            raise self.error(f"its {key} line should hold {count} value(s), not {len(words)}")
        return words


def format_header(entries: Mapping[str, object], last_line: str) -> bytes:
    """Entries are words, numbers or sequences of numbers; those that are None are left out."""
    lines = [" ".join([key, *_words(value)]) for key, value in entries.items() if value is not None]
    return "\n".join([*lines, last_line, ""]).encode()


def _words(value: object) -> Iterable[str]:
    if isinstance(value, str):
        return [value]
    return (f"{number:.17g}" for number in np.asarray(value, float).ravel())


def parse_kernel_model(text: bytes, source: str) -> LibsvmModel:
    header = Header(text, source, _KERNEL_KEYS, "SV")
    settings = _settings(header)
    labels = header.labels() if settings.classifies else None
    n_classes = 2 if labels is None else len(labels)
    n_pairs, n_vectors = n_classes * (n_classes - 1) // 2, header.integer("total_sv")
    rho = header.numbers("rho", n_pairs)
    n_support = np.array([n_vectors]) if labels is None else header.integers("nr_sv", n_classes)
    if n_support.sum() != n_vectors:
        raise header.error("nr_sv does not add up to total_sv")
    rows = header.body(n_vectors, n_classes - 1)
    vectors, features, support = _vectors(header, rows, settings)
    model = KernelModel(
        settings=settings,
        n_features=len(features),
        intercept=-rho,
        classes=labels,
        kernel=Kernel(settings.kernel, float(settings.gamma), settings.degree, settings.coef0),
        support=support,
        support_vectors=vectors,
        n_support=n_support,
        dual_coef=np.ascontiguousarray(rows.leading.T),
        calibration=_calibration(header, n_pairs) if settings.probability and n_pairs else None,
    )
    has_scale = settings.regresses and "probA" in header
    has_marks = settings.formulation == "one_class" and "prob_density_marks" in header
    if labels is not None:
        model = reordered(model, labels.argsort())
    return LibsvmModel(
        model_=with_planes_restored(model),
        features=features,
        labels=labels,
        laplace_scale=header.number("probA") if has_scale else None,
        density_marks=header.numbers("prob_density_marks", N_DENSITY_MARKS) if has_marks else None,
    )


def _settings(header: Header) -> SvmSettings:
    formulation = FORMULATIONS[header.choice("svm_type", FORMULATIONS)]
    kernel = KERNELS[header.choice("kernel_type", KERNELS)]
    chosen: dict[str, Any] = {"gamma": 1.0, "kernel": kernel, "break_ties": False}
    for key in specs.parameters_of(kernel):
        chosen[key] = header.integer(key) if key == "degree" else header.number(key)
    has_sigmoids = formulation.endswith("svc") and ("probA" in header or "probB" in header)
    return SvmSettings(formulation, probability=has_sigmoids, **chosen)


def _calibration(header: Header, n_pairs: int) -> Calibration:
    return Calibration(header.numbers("probA", n_pairs), header.numbers("probB", n_pairs))


def _vectors(
    header: Header, rows: ParsedLines, settings: SvmSettings
) -> tuple[Matrix, Indices, Indices]:
    """The support vectors, the features that the model reads, and its `support`."""
    n_vectors = len(rows.leading)
    if settings.kernel != "precomputed":
        return *to_matrix(rows), np.arange(n_vectors)
    serials = rows.values
    is_serial = (serials % 1 == 0) & (serials >= 1) & (serials <= LARGEST_INDEX)
    if (np.diff(rows.starts) != 1).any() or rows.indices.any() or not is_serial.all():
        raise header.error("each support vector of a precomputed kernel must be 0:serial_number")
    features = np.union1d(serials.astype(np.intp), 1)
    return np.empty((n_vectors, 0)), features, np.searchsorted(features, serials)


def checked_kernel_file(wrapper: LibsvmModel) -> bytes:
    """The file's bytes, once they have been read back and found to decide as the model does."""
    content, model = b"".join(format_kernel_model(wrapper)), wrapper.model_
    if len(model.intercept) == 0:
        return content
    read = parse_kernel_model(content, "The model to write")
    if model.planes is None and _is_same_expansion(wrapper, read):
        return content
    rows = LibsvmData(trial_rows(model), np.empty(0), wrapper.features)
    core, X = read.aligned(rows)
    is_summed = core.kernel.is_linear and core.planes is None
    found = _summed_decisions(core, X) if is_summed else core.raw_decisions(X)
    require_same(model.raw_decisions(rows.X), found, "svm-predict")
    return content


def _is_same_expansion(first: LibsvmModel, second: LibsvmModel) -> bool:
    """Such models need no trial, whose compiled code would add to a small job's time."""
    one, other = first.model_, second.model_
    parts = [
        (model.intercept, model.n_support, *_rows(model, wrapper.features))
        for model, wrapper in ((one, first), (other, second))
    ]
    return _kernel_entries(one) == _kernel_entries(other) and all(map(np.array_equal, *parts))


def format_kernel_model(wrapper: LibsvmModel) -> Iterator[bytes]:
    """The file's bytes. Support vectors keep every digit, where LIBSVM itself keeps eight."""
    model = with_planes_as_vectors(wrapper.model_)
    if model.kernel.name not in KERNELS.values():
        raise InputError(f"LIBSVM has no kernel like this model's: {model.kernel.name!r}.")
    if wrapper.labels is not None:
        model = reordered(model, wrapper.order)
    sigmoids = model.calibration
    entries = {
        "svm_type": _name_in(FORMULATIONS, model.settings.formulation),
        **_kernel_entries(model),
        "nr_class": len(model.dual_coef) + 1,
        "total_sv": len(model.support),
        "rho": -model.intercept,
        "label": model.classes,
        "probA": sigmoids.slope if sigmoids else wrapper.laplace_scale,
        "probB": sigmoids.offset if sigmoids else None,
        "prob_density_marks": wrapper.density_marks,
        "nr_sv": None if model.classes is None else model.n_support,
    }
    return chain([format_header(entries, "SV")], format_rows(_rows(model, wrapper.features)))


def _kernel_entries(model: KernelModel) -> dict[str, Any]:
    kernel = model.kernel
    parameters = {str(key): getattr(kernel, key) for key in specs.parameters_of(kernel.name)}
    return {"kernel_type": _name_in(KERNELS, kernel.name), **parameters}


def _rows(model: KernelModel, features: Indices) -> ParsedLines:
    if model.kernel.is_precomputed:
        return to_rows(model.dual_coef.T, features[model.support, None], np.zeros(1, np.intp))
    return to_rows(model.dual_coef.T, model.support_vectors, features)


def _name_in(names: Mapping[str, object], ours: object) -> str:
    return next(theirs for theirs in names if names[theirs] == ours)


def with_planes_as_vectors(model: KernelModel) -> KernelModel:
    """The model to write: itself, if its support vectors sum to its decisions in any order."""
    if model.planes is None or _sums_to_its_planes(model, model.planes):
        return model
    vectors, coefficients, classes = _as_vectors(model.planes, len(model.n_support))
    classes = np.concatenate([classes, _vector_classes(model)])
    order = classes.argsort(kind="stable")
    stacked = sparse.vstack([vectors, sparse.csr_array(model.support_vectors)], "csr")
    return replace(
        model,
        support=np.arange(len(order)),
        support_vectors=stacked[order],
        n_support=np.bincount(classes, minlength=len(model.n_support)),
        dual_coef=np.hstack([coefficients, model.dual_coef * _SCALE])[:, order],
        planes=None,
    )


def with_planes_restored(model: KernelModel) -> KernelModel:
    """The reverse of `with_planes_as_vectors`, for a model that was read."""
    sizes = np.abs(model.dual_coef).max(0, initial=0)
    scaled = np.flatnonzero((sizes > 0) & (sizes < _LARGEST_SCALED))
    if not model.kernel.is_linear or len(scaled) in (0, len(sizes)):
        return model
    return replace(
        model,
        support=np.arange(len(scaled)),
        support_vectors=model.support_vectors[scaled],
        n_support=np.bincount(_vector_classes(model)[scaled], minlength=len(model.n_support)),
        dual_coef=model.dual_coef[:, scaled] / _SCALE,
        planes=dense(_sparse_coefficients(model) @ model.support_vectors),
    )


def _summed_decisions(model: KernelModel, X: Matrix) -> Floats:
    """A linear kernel's decisions as svm-predict finds them, from a product with each vector."""
    products = dense(model.support_vectors @ X.T)
    sums: Floats = (_sparse_coefficients(model) @ products).T
    return sums + model.intercept


def _vector_classes(model: KernelModel) -> Indices:
    """Each vector's class."""
    return np.arange(len(model.n_support)).repeat(model.n_support)


def _sparse_coefficients(model: KernelModel) -> Matrix:
    """The coefficients as (sub-problems, vectors), sparse since there may be many classes."""
    numbers = pair_numbers(len(model.n_support))[_vector_classes(model)]
    starts = np.arange(len(numbers) + 1) * numbers.shape[1]
    entries = model.dual_coef.T.ravel(), numbers.ravel(), starts
    return sparse.csc_array(entries, shape=(len(model.intercept), len(numbers)))


def _sums_to_its_planes(model: KernelModel, planes: Floats) -> bool:
    rows, coefficients = trial_rows(model), _sparse_coefficients(model)
    products, decisions = dense(model.support_vectors @ rows.T), dense(rows @ planes.T).T
    rounding = np.finfo(float).eps * (abs(coefficients) @ np.abs(products))
    errors = np.abs(coefficients @ products - decisions) + rounding
    return bool((errors.max(1) <= _MOST_ERROR * np.ptp(decisions, axis=1)).all())


def _as_vectors(planes: Floats, n_classes: int) -> tuple[Matrix, Floats, Indices]:
    """Vectors, their coefficients in LIBSVM's layout, and the class that each is listed under."""
    if n_classes == 1:
        return sparse.csr_array(planes), np.ones((1, 1)), np.zeros(1, np.intp)
    (earlier, later), width = np.triu_indices(n_classes, 1), planes.shape[1]
    if len(planes) <= (n_classes - 1) * width:
        return sparse.csr_array(planes), np.eye(n_classes - 1)[:, later - 1], earlier
    # With so many pairs, it is shorter to list unit vectors, whose coefficients are the planes.
    coefficients = np.zeros((n_classes - 1, n_classes - 1, width))
    coefficients[later - 1, earlier] = planes
    units = sparse.vstack([sparse.eye_array(width)] * (n_classes - 1), "csr")
    return units, coefficients.reshape(n_classes - 1, -1), np.arange(n_classes - 1).repeat(width)
