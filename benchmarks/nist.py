"""NIST's Statistical Reference Datasets, and their exact answers once rounded to float64."""

import math
import re
from dataclasses import dataclass

import mpmath
import numpy as np

REGRESSIONS = [
    *("Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"),
    *(f"Wampler{number}" for number in range(1, 6)),
]
ANOVAS = ["SiRstv", "AtmWtAg", *(f"SmLs0{number}" for number in range(1, 10))]
_HEADER_LINES = 60
_CERTIFIED_DIGITS = 15
_WORKING_DIGITS = 100


@dataclass(frozen=True)
class Answer:
    params: np.ndarray
    bse: np.ndarray
    deviation: float


@dataclass(frozen=True)
class Regression:
    X: np.ndarray
    y: np.ndarray
    has_intercept: bool
    certified: Answer


def _read(path):
    lines = path.read_text().splitlines()
    return "\n".join(lines[:_HEADER_LINES]), np.loadtxt(lines[_HEADER_LINES:])


def regression(path):
    header, table = _read(path)
    params, bse = np.array(re.findall(r"^\s*B\d+\s+(\S+)\s+(\S+)\s*$", header, re.M), float).T
    deviation = float(re.search(r"Residual\s+Standard Deviation\s+(\S+)", header)[1])
    X, has_intercept = table[:, 1:], not path.stem.startswith("NoInt")
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(params) + 1 - has_intercept)
    return Regression(X, table[:, 0], has_intercept, Answer(params, bse, deviation))


def anova(path):
    """The groups, the responses and the certified F."""
    header, table = _read(path)
    certified = float(re.search(r"^Between .* (\S+)\s*$", header, re.M)[1])
    return table[:, 0].astype(int), table[:, 1], certified


@mpmath.workdps(_WORKING_DIGITS)
def exact_regression(X, y, has_intercept=True, weights=None, alpha=0):
    """By the normal equations, in so many digits that their condition does not matter."""
    weights = np.ones(len(y)) if weights is None else weights
    columns = np.column_stack([np.ones(len(y)), X])[:, 1 - has_intercept :]
    roots = mpmath.diag([mpmath.sqrt(weight) for weight in weights.tolist()])
    A, b = roots * mpmath.matrix(columns.tolist()), roots * mpmath.matrix(y.tolist())
    penalty = mpmath.diag([0] * has_intercept + [alpha] * X.shape[1])
    inverse = (A.T * A + penalty) ** -1
    params = inverse * (A.T * b)
    deviation = mpmath.norm(A * params - b) / mpmath.sqrt(int(np.count_nonzero(weights)) - A.cols)
    bse = [deviation * mpmath.sqrt(inverse[column, column]) for column in range(A.cols)]
    return Answer(np.array(list(params), float), np.array(bse, float), float(deviation))


@mpmath.workdps(_WORKING_DIGITS)
def exact_f(groups, y):
    def squares(values):
        distinct, counts = (part.tolist() for part in np.unique(values, return_counts=True))
        mean = mpmath.fdot(distinct, counts) / len(values)
        return mpmath.fdot([(value - mean) ** 2 for value in distinct], counts)

    levels = np.unique(groups)
    within = mpmath.fsum(squares(y[groups == level]) for level in levels)
    return float((squares(y) - within) / (len(levels) - 1) / (within / (len(y) - len(levels))))


def digits(found, certified):
    """The correct digits of the worst entry: NIST's log relative error, absolute at zero."""
    scale = np.where(np.equal(certified, 0), 1.0, np.abs(certified))
    error = np.max(np.abs(np.subtract(found, certified)) / scale)
    return 0.0 if not error < 1 else min(-math.log10(error or 1e-99), _CERTIFIED_DIGITS)
