"""A fitted model as one ONNX graph, from the user's columns to the prediction.

Inputs: a table model's columns, each a vector of float64 or of text; otherwise the matrix `X`.
Outputs: `prediction`, and where the model has them, `scores` and `probabilities`.

The graph evaluates the model's `decision_form()` with standard operators in float64. ONNX's own SVM
and linear-model operators compute in float32, which flips rows near the boundary.
"""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.products import dense
from zerogap.errors import InputError
from zerogap.fitted import Fitted
from zerogap.formats.agreement import require_same, trial_rows
from zerogap.formats.onnx_graph import OPSET, Graph, Tensor
from zerogap.kernels.functions import FAR_FROM_ORIGIN
from zerogap.kernels.specs import DOT, SQUARED_DISTANCE, Base, Operands, takes_negatives
from zerogap.model import Affine, KernelExpansion
from zerogap.pipelines import require_single_model
from zerogap.svm.calibration import LEAST_PAIR_PROBABILITY, Calibration
from zerogap.svm.models import KernelModel

if TYPE_CHECKING:
    from zerogap.inference.estimates import Estimates
    from zerogap.tables.encoding import Column, Encoding

_OPSETS, _IR_VERSION = {"": OPSET, "ai.onnx.ml": 2}, 8
_MOST_NUMBERS = 250_000_000  # An ONNX file must stay below 2 GiB.
_ROWS_CHECKED = 8  # ONNX's reference implementation is slow.
_ROWS = "rows"  # The name of the inputs' free dimension.
BOTH_SIGNS = np.array([-1.0, 1.0])  # From one decision value to a score for each of two classes.
NOVELTY_LABELS = np.array([-1, 1])


def to_onnx(fitted: Fitted) -> bytes:
    """The file's bytes, once the graph has been run and found to predict as the model does."""
    require_single_model(fitted.pipeline)
    core, encoding, graph = fitted.core, fitted.encoding, Graph()
    if core.classes is not None and len(core.classes) < 2:
        raise InputError("This model knows only one class, so there is nothing to export.")
    if encoding is None:
        X = graph.input("X", float, (_ROWS, core.n_features))
        missing = unusable(X)
    else:
        X, missing = _encoded(graph, encoding)
    answers = answers_of(fitted, X, missing)
    _add_outputs(graph, fitted, answers)
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    proto = helper.make_model(
        graph.finished(), producer_name="zerogap", ir_version=_IR_VERSION, opset_imports=opsets
    )
    if core.classes is not None:
        helper.set_model_props(proto, {"classes": json.dumps(core.classes.tolist(), default=str)})
    _require_agreement(proto, fitted, answers.decisions)
    return bytes(proto.SerializeToString())


def unusable(X: Tensor) -> Tensor:
    """A column that is NaN in a row that holds NaN or infinity, and else zero."""
    return (X * 0.0).summed()


def _encoded(graph: Graph, encoding: "Encoding") -> tuple[Tensor, Tensor]:
    """The features, and a column that is NaN in a row that cannot be predicted, and else zero."""
    if texts := [column.name for column in encoding.columns if column.kind == "text"]:
        raise InputError(
            "ONNX has no standard operator that finds this model's words in the free text of "
            f"{', '.join(map(repr, texts))}. Use zerogap predict, or fit with --exclude."
        )
    parts = [
        (_indicators if column.kind == "category" else _number)(graph, column, encoding.imputes)
        for column in encoding.columns
    ]
    features, missing = zip(*parts, strict=True)
    return graph.node("Concat", *features, axis=1), graph.node("Concat", *missing, axis=1).summed()


def _number(graph: Graph, column: "Column", imputes: bool) -> tuple[Tensor, Tensor]:
    about = "Days since 1970-01-01." if column.kind == "date" else ""
    values = graph.input(column.name, float, [_ROWS], about).along("Unsqueeze", 1)
    flags = []
    if imputes:
        is_missing = values.then("IsNaN")
        values = is_missing.then("Where", float(column.fill), values)
        flags = [is_missing.cast()] if column.flagged else []
    within = (
        values.then("Clip", float(column.low), float(column.high)) if column.clipped else values
    )
    return ((within - float(column.centre)) / float(column.scale)).beside(*flags), values * 0.0


def _indicators(graph: Graph, column: "Column", imputes: bool) -> tuple[Tensor, Tensor]:
    """Empty text is a missing value."""
    levels = (*column.levels, "") if column.flagged else column.levels
    numbers = np.arange(len(levels))
    about = f"One of {json.dumps(levels, ensure_ascii=False)}."
    texts = graph.input(column.name, object, [_ROWS], about).along("Unsqueeze", 1)
    unknown = column.unknown_code if imputes else -1
    table = {"keys_strings": levels, "values_int64s": numbers.tolist(), "default_int64": unknown}
    codes = texts.then("LabelEncoder", domain="ai.onnx.ml", **table)
    indicators = codes.then("Equal", numbers[int(column.baseline) :]).cast()
    return indicators, (codes > -1).then("Where", 0.0, 0.0 if imputes else np.nan)


def _leaves_rows_open(fitted: Fitted) -> "Estimates | None":
    """The regression, if it gives no prediction for a row that breaks a dependence."""
    inference, imputes = fitted.inference, fitted.encoding is not None and fitted.encoding.imputes
    return inference if inference is not None and inference.null.size and not imputes else None


def _undetermined(inference: "Estimates", X: Tensor) -> Tensor:
    """A column that is NaN in a row that breaks a dependence of the fitted rows, and else zero."""
    null, tolerances = inference.null, inference.null_tolerances()
    allowed = X.then("Abs").affine(tolerances[1:], tolerances[0])
    excess = X.affine(null[1:], null[0]).then("Abs") - allowed
    return (excess > 0.0).then("Where", np.nan, 0.0).summed()


def _decisions(form: Affine | KernelExpansion, X: Tensor, n_features: int) -> Tensor:
    """A row for each row of X, and a column for each sub-problem or target."""
    if form.coef is not None:
        return X.affine(form.coef.T, form.intercept)
    n_vectors, n_outputs = form.dual_coef.shape[1], len(form.intercept)
    if n_vectors == 0:
        return X.affine(np.zeros((n_features, n_outputs)), form.intercept)
    if (size := n_vectors * (form.vectors.shape[1] + n_outputs)) > _MOST_NUMBERS:
        raise InputError(
            f"This model would take {size:,} numbers in ONNX, whose arrays are dense; "
            f"the limit is {_MOST_NUMBERS:,}. Export it --to libsvm instead."
        )
    coefficients = np.column_stack([form.coefficients_of(output) for output in range(n_outputs)])
    return _kernel_values(form, X).affine(coefficients, form.intercept)


def _kernel_values(form: KernelExpansion, X: Tensor) -> Tensor:
    kernel = form.kernel
    if kernel.is_precomputed:
        return X.take(form.support)
    if kernel.is_given:
        raise InputError("A kernel that is a Python function cannot be exported.")
    spec, vectors = kernel.spec, dense(form.vectors).astype(np.float64)
    centre = vectors.mean(0)
    sq_norms = ((vectors - centre) ** 2).sum(1)
    if spec.base is DOT:
        u = X.affine(kernel.scale * vectors.T, kernel.offset)
    elif spec.base is SQUARED_DISTANCE and abs(kernel.scale) * sq_norms.max() <= FAR_FROM_ORIGIN:
        centred = X - centre
        products = centred.affine(-2 * (vectors - centre).T, sq_norms)
        u = (products + (centred * centred).summed()) * kernel.scale + kernel.offset
    else:
        u = _sum_over_features(spec.base, X, vectors) * kernel.scale + kernel.offset
    operands = Operands(u, kernel.degree)
    if spec.uses_norms:
        operands = operands._replace(xx=(X * X).summed(), zz=X.graph.constant((vectors**2).sum(1)))
    values: Tensor = spec.outer(X.graph, operands)
    return values


def _sum_over_features(base: Base, X: Tensor, vectors: Floats) -> Tensor:
    """A loop, since all the terms at once would take rows × vectors × features numbers."""
    body, shape = X.graph.subgraph(), (None, len(vectors))
    so_far = body.input(None, float, shape)
    x, z = body.input(None, float, (None, 1)), body.input(None, float, shape[1:])
    body.output(None, so_far + base.term(body, x, z), float, shape)
    columns = X.then("Transpose").along("Unsqueeze", 2)
    zeros = X.take([0]) * np.zeros(len(vectors))
    return zeros.then("Scan", columns, vectors.T, body=body.finished(), num_scan_inputs=2)


class _Classification(NamedTuple):
    scores: Tensor  # `decision_function`, as a matrix even where that is a vector.
    ranking: Tensor  # A column for each class; the first largest wins.
    probabilities: Tensor | None = None


def _one_vs_rest(decisions: Tensor, n_classes: int, logistic: bool) -> _Classification:
    ranking = decisions * BOTH_SIGNS if n_classes == 2 else decisions
    probabilities = _normalised(_logistic(ranking)) if logistic else None
    return _Classification(decisions, ranking, probabilities)


def _one_vs_one(model: KernelModel, decisions: Tensor) -> _Classification:
    """As `svm.multiclass` does it. Votes and sigmoids go by the model's own signs."""
    n_classes, raw = len(model.n_support), decisions * model.sign
    earlier, later = np.eye(n_classes)[np.array(model.pairs).T]
    votes = (raw > 0.0).cast().affine(earlier - later, later.sum(0))
    confidences = raw.then("MatMul", earlier - later)
    if n_classes == 2:
        scores, tie_breaker = decisions, confidences
    else:
        scores = tie_breaker = votes + confidences / ((confidences.then("Abs") + 1.0) * 3.0)
    probabilities = None if model.sigmoids is None else _calibrated(model.sigmoids, raw, n_classes)
    ranking = tie_breaker if model.settings.break_ties else votes
    return _Classification(scores, ranking, probabilities)


def _calibrated(calibration: Calibration, decisions: Tensor, n_classes: int) -> Tensor:
    against = decisions * calibration.slope + calibration.offset
    if n_classes == 2:
        return _logistic(against * BOTH_SIGNS)
    return _coupled(_logistic(-against), n_classes)


def _logistic(log_odds: Tensor) -> Tensor:
    return ((-log_odds).then("Exp") + 1.0).then("Reciprocal")


def _normalised(shares: Tensor) -> Tensor:
    return shares / shares.summed()


def _coupled(pairwise: Tensor, n_classes: int) -> Tensor:
    """Pairwise coupling as in `svm.calibration`, by Gauss-Jordan steps: ONNX has no solver."""
    pairwise = pairwise.then("Max", LEAST_PAIR_PROBABILITY).then("Min", 1 - LEAST_PAIR_PROBABILITY)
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


class Answers(NamedTuple):
    """What a model says of each row, as matrices. Each is yet to have `missing` added."""

    missing: Tensor  # A column that is NaN in a row that cannot be predicted, and else zero.
    decisions: Tensor
    scores: Tensor  # `decision_function`, or a regression's predictions.
    ranking: Tensor | None = None  # A column for each label; the first largest wins.
    probabilities: Tensor | None = None

    def chosen(self, labels: Array, spare: object = None) -> Tensor:
        """A vector of labels. A row that cannot be used gets `spare`, or makes the run fail."""
        assert self.ranking is not None
        best = self.ranking.then("ArgMax", axis=1)
        winners = (self.missing > -1.0).then("Where", best, len(labels)).take(0)
        table = labels if spare is None else np.append(labels, np.array(spare, labels.dtype))
        return best.graph.node("Gather", table, winners, name="a row holds NaN or infinity")


def answers_of(fitted: Fitted, X: Tensor, missing: Tensor) -> Answers:
    """From the core model's features, in float64."""
    core, file = fitted.core, fitted.libsvm
    if (inference := _leaves_rows_open(fitted)) is not None:
        missing = missing + _undetermined(inference, X)
    form = core.decision_form()
    if isinstance(form, KernelExpansion) and not takes_negatives(form.kernel.name):
        missing = missing + (-X > 0.0).then("Where", np.nan, 0.0).summed()
    decisions = _decisions(form, X, core.n_features)
    if fitted.spec.task == "novelty_detection":
        return Answers(missing, decisions, decisions, decisions * BOTH_SIGNS)
    if core.classes is None:
        return Answers(missing, decisions, decisions)
    if isinstance(core, KernelModel):
        return Answers(missing, decisions, *_one_vs_one(core, decisions))
    logistic = file is not None and file.logistic
    return Answers(missing, decisions, *_one_vs_rest(decisions, len(core.classes), logistic))


def _add_outputs(graph: Graph, fitted: Fitted, answers: Answers) -> None:
    """A row that cannot be used gets NaN, or empty text. Where labels are integers or booleans
    and there is no table whose lines must be kept, it makes the run fail."""

    def add_numbers(name: str, values: Tensor, width: int | None) -> None:
        values = values + answers.missing
        if width is None:
            graph.output(name, values.take(0), float, [_ROWS])
        else:
            graph.output(name, values, float, [_ROWS, width])

    core, file = fitted.core, fitted.libsvm
    if answers.ranking is None:  # One target gives a vector or a column, as y was.
        _, *width = core.predict(trial_rows(core)[:1]).shape
        add_numbers("prediction", answers.scores, width[0] if width else None)
        return
    classes = NOVELTY_LABELS if core.classes is None else core.classes
    if core.classes is not None and file is not None and file.labels is not None:
        # The file's order settles ties: for the first of many labels, or the last of two.
        order = file.order[::-1] if len(classes) == 2 else file.order
        classes, answers = classes[order], answers._replace(ranking=answers.ranking.take(order))
    labels = np.array(classes.tolist())
    if labels.dtype.kind not in "biuf":
        labels = np.array([*map(str, classes)], object)
        graph.output("prediction", answers.chosen(labels, ""), object, [_ROWS])
    elif labels.dtype.kind == "f" or fitted.encoding is not None:
        graph.output("prediction", answers.chosen(labels.astype(float), np.nan), float, [_ROWS])
    else:
        graph.output("prediction", answers.chosen(labels), labels.dtype, [_ROWS])
    add_numbers("scores", answers.scores, len(classes) if len(classes) > 2 else None)
    if answers.probabilities is not None:
        add_numbers("probabilities", answers.probabilities, len(classes))


def _require_agreement(proto: onnx.ModelProto, fitted: Fitted, decisions: Tensor) -> None:
    core: Any = fitted.core
    X = dense(trial_rows(core)[:_ROWS_CHECKED])
    inputs = {"X": X}
    if fitted.encoding is not None:
        inputs, X = _as_columns(X, fitted.encoding)
    with np.errstate(all="ignore"):
        outputs: Any = ReferenceEvaluator(proto).run(None, inputs)
    if fitted.spec.task == "regression":
        expected, found = core.predict(X), outputs[0]
        inference = _leaves_rows_open(fitted)
        if inference is not None and not (kept := inference.determines(X)).all():
            # Such rows must get NaN, so their arithmetic is compared from before that step.
            unmasked: Any = ReferenceEvaluator(proto).run([decisions.name], inputs)
            found[~kept] = np.where(np.isnan(found), unmasked[0][:, 0], np.nan)[~kept]
        require_same(expected, found, "ONNX")
        return
    # Not the labels, which rounding may change at a tie.
    _, scores, *probabilities = outputs
    require_same(core.decision_function(X), scores, "ONNX")
    if probabilities and isinstance(core, KernelModel):
        require_same(core.predict_proba(X), probabilities[0], "ONNX")


def _as_columns(X: Array, encoding: "Encoding") -> tuple[dict[str, Array], Matrix]:
    """A table near these features, as the graph takes it, and as the model's own code reads it."""
    import polars as pl

    units, turns = X * encoding.scales + encoding.centres, np.arange(len(X))
    inputs, coded = dict[str, Array](), dict[str, pl.Series]()
    for column, start in zip(encoding.columns, encoding.starts, strict=True):
        if column.kind == "category":
            codes = turns % (len(column.levels) + column.flagged)
            inputs[column.name] = np.array([*column.levels, ""], object)[codes]
            coded[column.name] = pl.Series(codes).replace(len(column.levels), None)
        else:
            inputs[column.name] = np.where(column.flagged & (turns == 0), np.nan, units[:, start])
            coded[column.name] = pl.Series(inputs[column.name], nan_to_null=True)
    return inputs, encoding.arrays(pl.DataFrame(coded), training=False)[0]
