"""An exported graph is run by ONNX's reference implementation, and compared with its model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from zerogap.arrays import Array, Matrix
from zerogap.io.checking import require_same, trial_rows
from zerogap.matrix.products import dense

if TYPE_CHECKING:
    from zerogap.io.tables.encoding import Encoding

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
