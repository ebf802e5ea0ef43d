"""svm-predict and liblinear-predict. Each takes the other's models too."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np

from zerogap.arrays import Floats
from zerogap.cli.libsvm.common import accuracy, regression_lines
from zerogap.cli.libsvm.programs import VerbatimError, opened
from zerogap.formats.atomic import replacing, require_writable
from zerogap.formats.libsvm import parse_model
from zerogap.formats.libsvm.data import LibsvmData, read_batches
from zerogap.formats.libsvm.model import LibsvmModel
from zerogap.model import Affine


def predict(options: SimpleNamespace, test_path: str, model_path: str, output_path: str) -> None:
    with opened(test_path) as test, opened(model_path, "model file") as stream:
        require_writable(output_path, test_path, model_path)
        model = parse_model(stream.read(), model_path)
        is_linear = isinstance(model.model_.decision_form(), Affine)
        notices = list(_notices(model, options.probability, is_linear))
        batches = read_batches(test, test_path, least_index=int(is_linear))
        with replacing(output_path) as output:
            has_columns = options.probability and model.laplace_scale is None
            if has_columns:
                output.write(_heading(model))
            parts = [(_write(model, data, has_columns, output), data.y) for data in batches]
    predicted, actual = np.hstack(parts)
    if not options.quiet:
        print(*notices, *_scores(model, predicted, actual, is_linear), sep="\n")


def _notices(model: LibsvmModel, wants_probabilities: bool, is_linear: bool) -> Iterator[str]:
    scale = model.laplace_scale
    has_probabilities = model.is_calibrated or scale is not None or model.density_marks is not None
    if wants_probabilities and not has_probabilities:
        raise VerbatimError(
            "probability output is only supported for logistic regression"
            if is_linear
            else "Model does not support probability estimates: train it with -b 1"
        )
    if has_probabilities and not wants_probabilities and not is_linear:
        yield "Model supports probability estimates, but disabled in prediction."
    if wants_probabilities and scale is not None:
        yield "Prob. model for test data: target value = predicted value + z,"
        yield f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={scale:g}"


def _heading(model: LibsvmModel) -> bytes:
    if model.labels is None:
        return b"label normal outlier\n"
    return f"labels {' '.join(map(str, model.labels))}\n".encode()


def _write(model: LibsvmModel, data: LibsvmData, has_columns: bool, output: BinaryIO) -> Floats:
    """Write the predictions, with a column for each probability if asked, and return them."""
    table = _with_probabilities(model, data) if has_columns else model.predict(data)[:, None]
    line = b"%.17g" + b" %g" * (table.shape[1] - 1) + b"\n"
    output.write(line * len(table) % tuple(table.ravel().tolist()))
    return table[:, 0]


def _with_probabilities(model: LibsvmModel, data: LibsvmData) -> Floats:
    if model.labels is not None:
        probabilities = model.predict_proba(data)[:, model.order]
        return np.column_stack([model.labels[probabilities.argmax(1)], probabilities])
    assert model.density_marks is not None
    decisions = model.decision_function(data)
    normal = (np.searchsorted(model.density_marks, decisions, "right") / 10).clip(0.001, 0.999)
    return np.column_stack([np.where(decisions > 0, 1, -1), normal, 1 - normal])


def _scores(model: LibsvmModel, predicted: Floats, actual: Floats, is_linear: bool) -> list[str]:
    if model.model_.settings.regresses:
        return [f"{line} (regression)" for line in regression_lines(predicted, actual)]
    count = f"({np.count_nonzero(predicted == actual)}/{len(actual)})"
    kind = "" if is_linear else " (classification)"
    return [f"Accuracy = {accuracy(predicted, actual):g}% {count}{kind}"]
