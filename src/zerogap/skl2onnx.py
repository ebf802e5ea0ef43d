"""Importing this module registers zerogap's estimators with skl2onnx.

The outputs have the names and shapes that skl2onnx gives scikit-learn's classes. Between them and
the input lies the graph of `zerogap export --to onnx`, which computes in float64.
"""

from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper
from skl2onnx import update_registered_converter
from skl2onnx._parse import _apply_zipmap, _parse_sklearn_classifier, _parse_sklearn_simple_model
from skl2onnx.common._registration import get_converter, register_converter
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from skl2onnx.common.utils_classifier import get_label_classes
from sklearn.base import ClassifierMixin, is_classifier, is_outlier_detector
from sklearn.ensemble import BaggingClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm._classes import SVC

import zerogap
from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.estimators.base import Estimator
from zerogap.fitted import as_fitted
from zerogap.formats.onnx import (
    BOTH_SIGNS,
    NOVELTY_LABELS,
    Answers,
    answers_of,
    to_onnx,
    unusable,
)
from zerogap.formats.onnx_graph import Graph, Tensor

_LEAST_OPSET = 9  # The first with Where, Sign and today's Scan.
_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "raw_scores": [True, False],
    "nocl": [True, False],
    "output_class_labels": [False, True],
}
_classifiers: set[type] = set()  # Those that are registered.


def register(estimator: type) -> None:
    """Let skl2onnx convert a subclass of one of zerogap's estimators, as it does their own class.

    Parameters
    ----------
    estimator : type
        The subclass. Whatever it overrides is left out of the graph.

    Examples
    --------
    >>> import zerogap as zg
    >>> import zerogap.skl2onnx
    >>> class Mine(zg.SVC): ...
    >>> zerogap.skl2onnx.register(Mine)
    """
    alias = f"Zerogap{estimator.__name__}"
    if issubclass(estimator, ClassifierMixin):
        _classifiers.add(estimator)
        update_registered_converter(
            estimator, alias, _set_types, _convert, parser=_parse, options=_CLASSIFIER_OPTIONS
        )
    else:
        update_registered_converter(estimator, alias, _set_types, _convert)


def _options(scope: Any, model: Any) -> dict[str, Any]:
    return dict(scope.get_options(model, {"zipmap": True, "raw_scores": False}))


def _gives_probabilities(scope: Any, model: Any) -> bool:
    return hasattr(model, "predict_proba") and not _options(scope, model)["raw_scores"]


def _gives_pairs(scope: Any, model: Any) -> bool:
    is_ovo = getattr(model, "decision_function_shape", None) == "ovo" and len(model.classes_) > 2
    return is_ovo and not _gives_probabilities(scope, model)


def _parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """Declare a classifier's outputs."""
    options, is_linear = _options(scope, model), not hasattr(model, "probability")
    # skl2onnx maps the scores of `SVC()` too, where scikit-learn's default is "deprecated".
    can_map = not is_linear and (model.probability or SVC().probability)
    if options["zipmap"] and can_map and not _gives_pairs(scope, model):
        if options.get("output_class_labels"):
            raise InputError("The option 'output_class_labels' needs 'zipmap': False.")
        label, scores = _parse_sklearn_simple_model(scope, model, inputs)
        scores.type = FloatTensorType()  # ZipMap takes nothing else.
        return _apply_zipmap(options["zipmap"], scope, model, scores.type, [label, scores])
    scope.add_options(id(model), {"zipmap": False})
    outputs = _parse_sklearn_classifier(scope, model, inputs)
    if is_linear and len(model.classes_) == 2 and not options["raw_scores"]:
        outputs[1].type.shape = [None, 1]  # Not within ensembles, which read a second one.
    return outputs


def _labels(scope: Any, model: Any) -> Array:
    classes = get_label_classes(scope, model)
    if all(isinstance(label, str) for label in classes):
        return np.array([*map(str, classes)], object)
    return np.array([*map(int, classes)], np.int64)


def _set_types(operator: Any) -> None:
    model, scope, numbers = operator.raw_operator, operator.scope_inst, operator.outputs[-1]
    n_rows = operator.inputs[0].get_first_dimension()
    width = len(model.model_.decision_form().intercept)
    if is_classifier(model):
        is_text = _labels(scope, model).dtype == object
        operator.outputs[0].type = (StringTensorType if is_text else Int64TensorType)([n_rows])
        is_single = numbers.type is not None and list(numbers.type.shape or ())[1:] == [1]
        if not (is_single or _gives_pairs(scope, model)):
            width = len(model.classes_)
    elif is_outlier_detector(model):
        operator.outputs[0].type = Int64TensorType([n_rows, 1])
    is_double = isinstance(numbers.type or operator.inputs[0].type, DoubleTensorType)
    numbers.type = (DoubleTensorType if is_double else FloatTensorType)([n_rows, width])


def _features(scope: Any, operator: Any, container: Any) -> Tensor:
    """The operator's inputs side by side, in float64, as the start of a new graph."""
    if container.target_opset < _LEAST_OPSET:
        raise InputError(f"zerogap's estimators need a target_opset of at least {_LEAST_OPSET}.")
    graph = Graph(scope.get_unique_variable_name("zerogap"), container.target_opset)
    first, *others = (Tensor(graph, variable.full_name).cast() for variable in operator.inputs)
    return first.beside(*others)


def _answers(model: Any, X: Tensor) -> Answers:
    fitted = as_fitted(model)
    to_onnx(fitted)  # It refuses a model that the graph would not reproduce.
    return answers_of(fitted, X, unusable(X))


def _predicted(scope: Any, model: Any, answers: Answers) -> Tensor:
    labels = _labels(scope, model)
    return answers.chosen(labels, "" if labels.dtype == object else None)


def _probabilities(answers: Answers) -> Tensor:
    if answers.probabilities is None:
        raise InputError("This model has no probabilities: fit it with probability=True.")
    return answers.probabilities


def _convert(scope: Any, operator: Any, container: Any) -> None:
    model = operator.raw_operator
    answers = _answers(model, _features(scope, operator, container))
    numbers, labels = answers.scores, []
    if is_classifier(model):
        labels = [_predicted(scope, model, answers)]
        if _gives_probabilities(scope, model):
            numbers = _probabilities(answers)
        elif _gives_pairs(scope, model):
            numbers = answers.decisions
        elif operator.outputs[1].type.shape[1] == 2:
            numbers = numbers * BOTH_SIGNS
    elif is_outlier_detector(model):
        labels = [answers.chosen(NOVELTY_LABELS).along("Unsqueeze", 1)]
    _add_outputs(operator, container, labels, numbers + answers.missing)


def _convert_one_vs_rest(scope: Any, operator: Any, container: Any) -> None:
    """Labels go by the sign or the order of the scores. skl2onnx takes them for probabilities."""
    model, X = operator.raw_operator, _features(scope, operator, container)
    missing, has_probabilities = unusable(X), hasattr(model.estimator, "predict_proba")
    gives_probabilities = has_probabilities and _gives_probabilities(scope, model)
    decisions, columns = [], []
    for member in model.estimators_:
        if isinstance(member, Estimator):
            answers = _answers(member, X)
            score = answers.scores
            column = _probabilities(answers).take([1]) if gives_probabilities else score
        else:  # Its label was on every row, or on none.
            score = column = missing + float(member.y_[0])
        decisions.append(score)
        columns.append(column)
    scores, numbers = Tensor.beside(*decisions), Tensor.beside(*columns)
    if model.multilabel_:
        # scikit-learn takes every member's threshold from the kind of the first.
        threshold = 0.0 if isinstance(model.estimators_[0], Estimator) else 0.5
        labels = (scores > threshold).cast(np.int64)
    else:
        if len(columns) == 1:
            scores = scores * BOTH_SIGNS
            numbers = (1.0 - numbers).beside(numbers) if gives_probabilities else scores
        elif gives_probabilities:
            numbers = numbers / numbers.summed()
        labels = _predicted(scope, model, Answers(missing, scores, scores, ranking=scores))
    _add_outputs(operator, container, [labels], numbers + missing)


def _require_convertible(ensemble: Any) -> None:
    """Refuse an ensemble of our classifiers whose graph by skl2onnx gives other predictions."""
    member = ensemble.estimator
    parts = [member, *member.get_params().values()] if member is not None else []
    if not any(type(part) in _classifiers for part in parts):
        return
    has_probabilities = hasattr(member, "predict_proba")
    if isinstance(ensemble, OneVsRestClassifier):
        # It compares probabilities if there are any, and has the threshold of a probability.
        has_threshold = ensemble.multilabel_ or len(ensemble.classes_) == 2
        is_right = not (
            hasattr(member, "decision_function") and (has_threshold or has_probabilities)
        )
        advice = "Put the pipeline or the search around it, and not inside."
    else:
        is_right = isinstance(ensemble, BaggingClassifier) and has_probabilities
        advice = "Use a BaggingClassifier of models with probability=True, or a VotingClassifier."
    if not is_right:
        name = type(ensemble).__name__
        raise InputError(f"skl2onnx's graph would not predict as this {name} does. {advice}")


def _wrap_ensemble_converter(alias: str) -> None:
    """Ensembles of other libraries' estimators are converted as before."""
    theirs = get_converter(alias)

    def convert(scope: Any, operator: Any, container: Any) -> None:
        model = operator.raw_operator
        if isinstance(model, OneVsRestClassifier) and type(model.estimator) in _classifiers:
            _convert_one_vs_rest(scope, operator, container)
        else:
            _require_convertible(model)
            theirs(scope, operator, container)

    register_converter(alias, convert, overwrite=True, options=theirs.get_allowed_options())


def _add_outputs(operator: Any, container: Any, labels: list[Tensor], numbers: Tensor) -> None:
    is_double = isinstance(operator.outputs[-1].type, DoubleTensorType)
    results = [*labels, numbers.cast(np.float64 if is_double else np.float32)]
    _copy(numbers.graph.finished(), container)
    for result, output in zip(results, operator.outputs, strict=True):
        container.add_node("Identity", result.name, output.full_name)


def _copy(graph: GraphProto, container: Any) -> None:
    for tensor in graph.initializer:
        content = numpy_helper.to_array(tensor) if tensor.string_data else tensor
        container.add_initializer(tensor.name, tensor.data_type, list(tensor.dims), content)
    for node in graph.node:
        attributes = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        inputs, outputs = list(node.input), list(node.output)
        container.add_node(node.op_type, inputs, outputs, name=node.name, **attributes)


for _name in zerogap.__all__:  # type: ignore[attr-defined]
    if isinstance(_class := getattr(zerogap, _name), type) and issubclass(_class, Estimator):
        register(_class)
for _name in "OneVsRestClassifier", "BaggingClassifier", "AdaBoostClassifier":
    _wrap_ensemble_converter(f"Sklearn{_name}")
