"""The figures that the programs print about predictions."""

import numpy as np

from zerogap.arrays import Floats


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
