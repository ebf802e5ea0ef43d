"""What the programs share: their figures, labels, class weights and cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.cli.libsvm.programs import require, warn
from zerogap.formats.atomic import require_writable
from zerogap.formats.libsvm import is_model
from zerogap.formats.libsvm.data import LARGEST_INDEX, LibsvmData
from zerogap.formats.libsvm.model import LibsvmModel
from zerogap.svm.settings import SvmSettings
from zerogap.tuning.folds import assign_folds, held_out_predictions

Trainer = Callable[[LibsvmData, SvmSettings], LibsvmModel]
ONE_CLASS_ONLY = "WARNING: training data in only one class; the model always predicts it."


def accuracy(predicted: Floats, actual: Floats) -> float:
    """In per cent."""
    return float(np.count_nonzero(predicted == actual) / len(actual) * 100)


def mean_squared_error(predicted: Floats, actual: Floats) -> float:
    return float(np.mean((predicted - actual) ** 2))


def regression_lines(predicted: Floats, actual: Floats) -> list[str]:
    with np.errstate(all="ignore"):  # A constant has no correlation, and prints as nan.
        ours, theirs = predicted - predicted.mean(), actual - actual.mean()
        correlation = (ours @ theirs) ** 2 / (ours @ ours) / (theirs @ theirs)
        return [
            f"Mean squared error = {mean_squared_error(predicted, actual):g}",
            f"Squared correlation coefficient = {correlation:g}",
        ]


def model_path_for(data_path: str, given: str | None) -> str:
    """Checked before training, so that a long fit is not lost."""
    path = given or f"{Path(data_path).name}.model"
    require_writable(path, data_path)
    if not given and Path(path).is_file():  # As with the originals, an earlier model is replaced.
        with Path(path).open("rb") as file:
            opening = file.read(100)
        require(
            not opening or is_model(opening),
            f"{path} exists already and is not a model; give the model file a name",
        )
    return path


def with_classes(settings: SvmSettings, y: Floats, weights: dict[int, float]) -> SvmSettings:
    """Check a classifier's labels, and give every class its weight."""
    if not settings.classifies:
        return settings
    labels = np.unique(y)
    invalid = labels[(labels % 1 != 0) | (np.abs(labels) > LARGEST_INDEX)]
    require(
        len(invalid) == 0,
        f"a model file's classes are whole numbers up to {LARGEST_INDEX}, unlike the label "
        f"{invalid.max(initial=-np.inf):.15g}; for regression, choose another -s",
    )
    for label in sorted(set(weights) - set(labels)):
        warn(f"WARNING: class label {label} specified in weight is not found")
    return replace(settings, class_weight={int(label): weights.get(label, 1.0) for label in labels})


def folds_for(n_rows: int, n_folds: int, strata: Indices | None = None) -> Indices:
    require(n_rows > 1, "cross-validation needs at least two rows")
    if n_folds > n_rows:
        warn("WARNING: there are more folds than rows, so each row is left out in turn.")
    return assign_folds(n_rows, n_folds, strata)


def cross_validate(data: LibsvmData, settings: SvmSettings, folds: Indices, fit: Trainer) -> Floats:
    return held_out_predictions(
        folds, lambda rest, fold: fit(data.rows(rest), settings).predict(data.rows(fold))
    )


def print_validation(predicted: Floats, actual: Floats, settings: SvmSettings) -> None:
    if settings.regresses:
        lines = regression_lines(predicted, actual)
    else:
        lines = [f"Accuracy = {accuracy(predicted, actual):g}%"]
    for line in lines:
        print("Cross Validation", line)
