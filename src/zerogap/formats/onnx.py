"""ONNX graphs, written as arithmetic.

A model's decision values as a graph: standard operators in float64.

ONNX's own SVM and linear-model operators compute in float32, which flips rows near the boundary.

From decision values to scores, probabilities and the winning class, as the models do it.

An exported graph is run by ONNX's reference implementation, and compared with its model.

A whole model as one graph, from the user's columns to the prediction.

Inputs: a table model's columns, each a vector of float64 or of text; otherwise the matrix `X`.
Outputs: `prediction`, and where the model has them, `scores` and `probabilities`.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.products import dense
from zerogap.errors import InputError
from zerogap.formats.agreement import require_same, trial_rows
from zerogap.formats.libsvm.model import LibsvmModel
from zerogap.kernels.functions import FAR_FROM_ORIGIN, Kernel
from zerogap.pipelines import require_single_model
from zerogap.svm.calibration import LEAST_PAIR_PROBABILITY, Calibration
from zerogap.svm.models import KernelModel, SvmModel

if TYPE_CHECKING:
    from zerogap.tables.encoding import Column, Encoding

Shape = Sequence[int | str | None]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Python's floats join it as float64 constants, and arrays as they are."""

    graph: "Graph"
    name: str

    def __add__(self, other: Any) -> "Tensor":
        return self.then("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.then("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.then("Div", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self.then("Greater", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.graph.node("Sub", other, self)

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, self, *others, **attributes)

    def affine(self, matrix: Any, offset: Any) -> "Tensor":
        return self.then("MatMul", matrix).then("Add", offset)

    def take(self, places: Any, axis: int = 1) -> "Tensor":
        return self.then("Gather", np.asarray(places, np.int64), axis=axis)

    def summed(self, axis: int = 1) -> "Tensor":
        """The axis stays, with length one."""
        return self.then("ReduceSum", [axis])

    def cast(self, kind: type = np.float64) -> "Tensor":
        return self.then("Cast", to=_element(kind))

    def beside(self, *others: Any, axis: int = 1) -> "Tensor":
        return self.then("Concat", *others, axis=axis)


class Graph:
    def __init__(self, outer: "Graph | None" = None) -> None:
        self._numbers: Iterator[int] = outer._numbers if outer else count()
        self._proto = GraphProto(name=self._fresh_name())

    def input(self, name: str | None, kind: Any, shape: Shape, about: str = "") -> Tensor:
        tensor = Tensor(self, name or self._fresh_name())
        self._proto.input.append(_describe(tensor.name, kind, shape, about))
        return tensor

    def output(self, name: str | None, value: Tensor, kind: Any, shape: Shape) -> None:
        name = name or self._fresh_name()
        while any(name == taken.name for taken in self._proto.input):
            name += "_"
        self._proto.node.append(helper.make_node("Identity", [value.name], [name]))
        self._proto.output.append(_describe(name, kind, shape))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        names, result = [self.tensor(value).name for value in inputs], self._fresh_name()
        self._proto.node.append(helper.make_node(operator, names, [result], **attributes))
        return Tensor(self, result)

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        name = self._fresh_name()
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return Tensor(self, name)

    def finished(self) -> GraphProto:
        return self._proto

    def _fresh_name(self) -> str:
        return f"zerogap/{next(self._numbers)}"


def _element(kind: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(kind))


def _describe(name: str, kind: Any, shape: Shape, about: str = "") -> ValueInfoProto:
    return helper.make_tensor_value_info(name, _element(kind), shape, about)


# An ONNX file must stay below 2 GiB.
_MOST_NUMBERS = 250_000_000


def raw_decisions(model: Any, X: Tensor) -> Tensor:
    """A row for each row of X, and a column for each sub-problem or target."""
    planes = model.planes if hasattr(model, "planes") else np.atleast_2d(model.coef)
    if planes is None and len(model.support) == 0:
        planes = np.zeros((len(model.intercept), model.n_features))
    if planes is not None:
        return X.affine(planes.T, np.ravel(model.intercept))
    size = len(model.support) * (model.support_vectors.shape[1] + len(model.intercept))
    if size > _MOST_NUMBERS:
        raise InputError(
            f"This model would take {size:,} numbers in ONNX, whose arrays are dense; "
            f"the limit is {_MOST_NUMBERS:,}. Export it --to libsvm instead."
        )
    return _kernel_values(model, X).affine(model.coefficients, model.intercept)


def _kernel_values(model: KernelModel, X: Tensor) -> Tensor:
    kernel, vectors = model.kernel, model.support_vectors
    if callable(kernel.name):
        raise InputError("A kernel that is a Python function cannot be exported.")
    if kernel.name == "precomputed":
        return X.take(model.support)
    vectors = dense(vectors).astype(np.float64)
    if kernel.of_distances:
        return (_distances(kernel, X, vectors) * -kernel.gamma).then("Exp")
    if kernel.name == "linear":
        return X.then("MatMul", vectors.T)
    inner = X.affine(kernel.gamma * vectors.T, kernel.coef0)
    return (
        inner.then("Tanh") if kernel.name == "sigmoid" else inner.then("Pow", float(kernel.degree))
    )


def _distances(kernel: Kernel, X: Tensor, vectors: Floats) -> Tensor:
    centre = vectors.mean(0)
    norms = ((vectors - centre) ** 2).sum(1)
    if kernel.name == "laplacian" or kernel.gamma * norms.max() > FAR_FROM_ORIGIN:
        return _feature_by_feature(kernel, X, vectors)
    X = X.then("Sub", centre)
    return X.affine(-2 * (vectors - centre).T, norms) + (X * X).summed()


def _feature_by_feature(kernel: Kernel, X: Tensor, vectors: Floats) -> Tensor:
    """A loop, since all the differences at once would take rows × vectors × features numbers."""
    body, shape = Graph(X.graph), (None, len(vectors))
    so_far = body.input(None, float, shape)
    gaps = body.input(None, float, (None, 1)) - body.input(None, float, shape[1:])
    body.output(
        None, so_far + (gaps * gaps if kernel.name == "rbf" else gaps.then("Abs")), float, shape
    )
    columns = X.then("Transpose").then("Unsqueeze", [2])
    zeros = X.take([0]) * np.zeros(len(vectors))
    return zeros.then("Scan", columns, vectors.T, body=body.finished(), num_scan_inputs=2)


class Verdict(NamedTuple):
    scores: Tensor  # `decision_function`, as a matrix even where that is a vector.
    merits: Tensor  # A column for each class; the first largest wins.
    probabilities: Tensor | None = None


def judge(model: Any, decisions: Tensor, logistic: bool) -> Verdict:
    if not isinstance(model, KernelModel):
        merits = decisions * np.array([-1.0, 1.0]) if len(model.intercept) == 1 else decisions
        return Verdict(decisions, merits, _normalised(_logistic(merits)) if logistic else None)
    sigmoids, n_classes = model.sigmoids, len(model.n_support)
    chances = None if sigmoids is None else _calibrated(sigmoids, decisions, n_classes)
    earlier, later = np.eye(n_classes)[np.array(model.pairs).T]
    wins = (decisions > 0.0).cast().affine(earlier - later, later.sum(0))
    lead = decisions.then("MatMul", earlier - later)
    if len(model.pairs) == 1:
        return Verdict(decisions.then("Neg"), lead if model.settings.break_ties else wins, chances)
    scores = wins + lead / ((lead.then("Abs") + 1.0) * 3.0)
    return Verdict(scores, scores if model.settings.break_ties else wins, chances)


def _calibrated(calibration: Calibration, decisions: Tensor, n_classes: int) -> Tensor:
    against = decisions * calibration.slope + calibration.offset
    if n_classes == 2:
        return _logistic(against * np.array([-1.0, 1.0]))
    return _coupled(_logistic(against.then("Neg")), n_classes)


def _logistic(log_odds: Tensor) -> Tensor:
    return (log_odds.then("Neg").then("Exp") + 1.0).then("Reciprocal")


def _normalised(shares: Tensor) -> Tensor:
    return shares / shares.summed()


def _coupled(pairwise: Tensor, n_classes: int) -> Tensor:
    """The system of `svm.probability`, solved by Gauss-Jordan steps: ONNX has no solver."""
    pairwise = pairwise.then("Clip", LEAST_PAIR_PROBABILITY, 1 - LEAST_PAIR_PROBABILITY)
    earlier, later = np.triu_indices(n_classes, 1)
    places = np.zeros((n_classes, n_classes), int)
    places[earlier, later] = places[later, earlier] = np.arange(len(earlier))
    identity, above = np.eye(n_classes), np.triu(np.ones((n_classes, n_classes)), 1)
    beats = pairwise.take(places) * (above - above.T) + above.T
    system = 1.0 - beats * beats.then("Transpose", perm=[0, 2, 1])
    system = system + (beats * beats).summed() * identity
    system = system.beside(system.take([0], axis=2) * 0.0 + 1.0, axis=2)
    for step in range(n_classes):
        row = system.take([step])
        column = system.take([step], axis=2) - identity[:, [step]]
        system = system - column * (row / row.take([step], axis=2))
    return _normalised(system.take(n_classes, axis=2).then("Max", np.finfo(float).tiny))


_MOST_ROWS = 8


def check_graph(content: bytes, model: Any, encoding: "Encoding | None") -> None:
    """`content` is what `to_onnx` made of the other two."""
    core = getattr(model, "model_", model)
    X = dense(trial_rows(core)[:_MOST_ROWS])
    inputs = {"X": X}
    if encoding is not None:
        inputs, X = _as_columns(X, encoding)
    with np.errstate(all="ignore"):
        outputs: Any = ReferenceEvaluator(onnx.load_from_string(content)).run(None, inputs)
    prediction, *numbers = outputs
    if not numbers:
        require_same(core.predict(X), prediction, "ONNX")
    for method, found in zip(("decision_function", "predict_proba"), numbers, strict=False):
        if hasattr(core, method):
            require_same(getattr(core, method)(X), found, "ONNX")


def _as_columns(X: Array, encoding: "Encoding") -> tuple[dict[str, Array], Matrix]:
    """A table near these features, as the graph takes it, and as the model's own code reads it."""
    import polars as pl

    units, start = X * encoding.scales + encoding.centres, 0
    inputs, coded = dict[str, Array](), dict[str, Array]()
    for column in encoding.columns:
        if column.kind == "category":
            coded[column.name] = np.arange(len(X)) % len(column.levels)
            inputs[column.name] = np.array(column.levels, object)[coded[column.name]]
        else:
            inputs[column.name] = coded[column.name] = units[:, start]
        start += len(column.feature_names)
    return inputs, encoding.arrays(pl.DataFrame(coded), training=False)[0]


# Old enough for any maintained runtime.
_OPSETS = {"": 17, "ai.onnx.ml": 2}
_IR_VERSION = 8
_ROWS = "rows"


def to_onnx(model: Any, encoding: "Encoding | None" = None) -> bytes:
    """`model` is a core model or a `LibsvmModel`, and `encoding` is how a table reaches it."""
    require_single_model(model)
    core, graph = getattr(model, "model_", model), Graph()
    classes = getattr(core, "classes", None)
    if classes is not None and len(classes) < 2:
        raise InputError("This model knows only one class, so there is nothing to export.")
    if encoding is None:
        X = graph.input("X", float, (_ROWS, core.n_features))
        probe = (X * 0.0).summed()
    else:
        X, probe = _encoded(graph, encoding)
    _Outputs(graph, probe, keeps_every_row=encoding is not None).add(model, raw_decisions(core, X))
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    proto = helper.make_model(
        graph.finished(), producer_name="zerogap", ir_version=_IR_VERSION, opset_imports=opsets
    )
    if classes is not None:
        helper.set_model_props(proto, {"classes": json.dumps(classes.tolist(), default=str)})
    return bytes(proto.SerializeToString())


def _encoded(graph: Graph, encoding: "Encoding") -> tuple[Tensor, Tensor]:
    """The features, and a probe that is NaN in a row that cannot be predicted, and else zero."""
    features, probes = zip(*(_features(graph, column) for column in encoding.columns), strict=True)
    return graph.node("Concat", *features, axis=1), graph.node("Concat", *probes, axis=1).summed()


def _features(graph: Graph, column: "Column") -> tuple[Tensor, Tensor]:
    if column.kind != "category":
        about = "Days since 1970-01-01." if column.kind == "date" else ""
        values = graph.input(column.name, float, [_ROWS], about).then("Unsqueeze", [1])
        return (values - float(column.centre)) / float(column.scale), values * 0.0
    numbers = np.arange(len(column.levels))
    about = f"One of {json.dumps(column.levels, ensure_ascii=False)}."
    texts = graph.input(column.name, object, [_ROWS], about).then("Unsqueeze", [1])
    table = {"keys_strings": column.levels, "values_int64s": numbers.tolist(), "default_int64": -1}
    codes = texts.then("LabelEncoder", domain="ai.onnx.ml", **table)
    indicators = codes.then("Equal", numbers[int(column.baseline) :]).cast()
    return indicators, (codes > -1).then("Where", 0.0, np.nan)


class _Outputs:
    """A row with a missing value gets NaN, or empty text. Where labels are integers or booleans
    and there is no table whose lines must be kept, it makes the run fail."""

    def __init__(self, graph: Graph, probe: Tensor, keeps_every_row: bool) -> None:
        self._graph, self._probe, self._keeps_every_row = graph, probe, keeps_every_row

    def add(self, model: Any, decisions: Tensor) -> None:
        core = getattr(model, "model_", model)
        if not isinstance(core, SvmModel):
            self._numbers("prediction", decisions, None if core.coef.ndim == 1 else len(core.coef))
        elif core.settings.formulation == "one_class":
            self._label(np.array([-1, 1]), decisions * np.array([-1.0, 1.0]))
            self._numbers("scores", decisions, None)
        elif core.classes is None:
            self._numbers("prediction", decisions, None)
        else:
            verdict = judge(core, decisions, isinstance(model, LibsvmModel) and model.logistic)
            self._classify(core.classes, verdict, _tie_order(model))

    def _classify(self, classes: Array, verdict: Verdict, order: Array | None) -> None:
        if order is None:
            self._label(classes, verdict.merits)
        else:
            self._label(classes[order], verdict.merits.take(order))
        self._numbers("scores", verdict.scores, len(classes) if len(classes) > 2 else None)
        if verdict.probabilities is not None:
            self._numbers("probabilities", verdict.probabilities, len(classes))

    def _numbers(self, name: str, values: Tensor, width: int | None) -> None:
        values = values + self._probe
        if width is None:
            self._graph.output(name, values.take(0), float, [_ROWS])
        else:
            self._graph.output(name, values, float, [_ROWS, width])

    def _label(self, classes: Array, merits: Tensor) -> None:
        labels = np.array(classes.tolist())
        if labels.dtype.kind not in "biuf":
            labels = np.array([*map(str, classes), ""], object)
        elif labels.dtype.kind == "f" or self._keeps_every_row:
            labels = np.append(labels, np.nan)
        is_complete = self._probe > -1.0
        winners = is_complete.then("Where", merits.then("ArgMax", axis=1), len(classes)).take(0)
        chosen = self._graph.node("Gather", labels, winners, name="a row holds NaN or infinity")
        self._graph.output("prediction", chosen, labels.dtype, [_ROWS])


def _tie_order(model: Any) -> Array | None:
    """The classes of another program's model, from the one that wins a tie down."""
    if not isinstance(model, LibsvmModel) or model.labels is None:
        return None
    return model.order[::-1] if len(model.labels) == 2 else model.order
