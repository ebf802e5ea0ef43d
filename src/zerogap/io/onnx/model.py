"""A whole model as one graph, from the user's columns to the prediction.

Inputs: a table model's columns, each a vector of float64 or of text; otherwise the matrix `X`.
Outputs: `prediction`, and where the model has them, `scores` and `probabilities`.
"""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import helper

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.io.libsvm.model import LibsvmModel
from zerogap.io.onnx.classes import Verdict, judge
from zerogap.io.onnx.decisions import raw_decisions
from zerogap.io.onnx.graph import Graph, Tensor
from zerogap.pipelines import require_single_model
from zerogap.svm.models import SvmModel

if TYPE_CHECKING:
    from zerogap.io.tables.encoding import Column, Encoding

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
