"""K-fold cross-validation: the folds, and the default scores of a model on held-out rows.

scikit-learn's scorers take longer than a small fit. Folds are scored one by one, and the scores
averaged. That fails for folds too small to have a score of their own, so these are pooled: the mean
is then the score of all held-out rows together.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.data.dataset import Block
from zerogap.errors import InputError

Splits = list[tuple[Indices, Indices]]  # Each fold's training rows and held-out rows.
Score = Callable[[Any, Block], float]  # Of a model on some rows; higher is better.
CLASS_WEIGHTED = "class-weighted accuracy"
_WEIGHTLESS = "All the held-out rows have a weight of zero."


def assign_folds(n_rows: int, n_folds: int, strata: Array | None = None) -> Indices:
    """Each row's fold, with every stratum spread evenly. More folds than rows leave one out.

    These are the folds that LIBSVM and LIBLINEAR draw on Linux, so that scores can be compared.
    """
    n_folds = min(n_folds, n_rows)
    if strata is None or n_rows in (n_folds, len(np.unique(strata))):
        strata = np.zeros(n_rows, np.intp)
    folds, draws = np.empty(n_rows, np.intp), _c_random_numbers()
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum).tolist()
        for place in range(len(rows)):
            other = place + next(draws) % (len(rows) - place)
            rows[place], rows[other] = rows[other], rows[place]
        folds[rows] = np.arange(n_folds).repeat(
            np.diff(np.arange(n_folds + 1) * len(rows) // n_folds)
        )
    return folds


def shuffled_splits(strata: Array, n_folds: int, seed: int, units: Indices | None = None) -> Splits:
    """Folds of equal size, with each stratum spread evenly. Rows of one unit stay together.

    There is a stratum for each unit; without `units`, each row is its own.
    """
    order = np.random.default_rng(seed).permutation(len(strata))
    folds = order[strata[order].argsort(kind="stable")].argsort() % n_folds
    folds = folds if units is None else folds[units]
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def rows_at(rows: Block, at: Indices) -> Block:
    return Block(rows.X[at], rows.y[at], None if rows.weights is None else rows.weights[at])


def held_out_predictions(folds: Indices, predict: Callable[[Indices, Indices], Array]) -> Array:
    """`predict(training rows, held-out rows)` for each fold, put back in the rows' order."""
    parts = [
        predict(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]
    return np.concatenate(parts)[folds.argsort(kind="stable").argsort()]


def _c_random_numbers() -> Iterator[int]:
    """What the GNU C library's `rand` gives unseeded: a lagged Fibonacci sequence."""
    state = deque((pow(16807, power, 2**31 - 1) for power in range(31)), maxlen=31)
    state.rotate(-3)
    for _ in range(310):
        state.append((state[0] + state[-3]) % 2**32)
    while True:
        state.append((state[0] + state[-3]) % 2**32)
        yield state[-1] >> 1


def accuracy_for(rows: Block, splits: Splits, settings: Any) -> Score:
    """Accuracy, in which a row counts for its weight times its class's, as it does in the fit."""
    if not settings.class_weight:
        return _accuracy
    weights = _weights(rows)
    classes, codes = np.unique(rows.y, return_inverse=True)
    totals = np.array([np.bincount(codes[at], weights[at], len(classes)) for _, at in splits])
    if (totals.all(axis=0) == totals.any(axis=0)).all():  # No fold lacks a class.
        return partial(_class_weighted_accuracy, classes, settings.class_weight)
    factors = _class_factors(classes, totals.sum(axis=0), settings.class_weight)
    return partial(_pooled_accuracy, classes, factors / (totals @ factors).mean())


def r2_for(rows: Block, splits: Splits) -> Score:
    """R², averaged over the targets. Of a constant target it is 1 or 0, as in scikit-learn."""
    weights = _weights(rows)
    if all(np.count_nonzero(weights[at]) > 1 for _, at in splits):
        return _r2
    held_out = np.concatenate([at for _, at in splits])
    return partial(_r2, scatter=_scatter(rows.y[held_out], weights[held_out]) / len(splits))


def negated_squared_error(model: Any, rows: Block) -> float:
    return -_mean((model.predict(rows.X) - rows.y) ** 2, rows.weights)


def _accuracy(model: Any, rows: Block) -> float:
    return _mean(model.predict(rows.X) == rows.y, rows.weights)


def _class_weighted_accuracy(classes: Array, class_weight: Any, model: Any, rows: Block) -> float:
    codes, weights = np.searchsorted(classes, rows.y), _weights(rows)
    factors = _class_factors(classes, np.bincount(codes, weights, len(classes)), class_weight)
    return _accuracy(model, replace(rows, weights=weights * factors[codes]))


def _pooled_accuracy(classes: Array, factors: Floats, model: Any, rows: Block) -> float:
    weights = _weights(rows) * factors[np.searchsorted(classes, rows.y)]
    return float(weights @ (model.predict(rows.X) == rows.y))


def _class_factors(classes: Array, totals: Array, class_weight: Any) -> Floats:
    """The class weights, up to a common factor. The fits check that they are valid."""
    if class_weight == "balanced":
        return 1 / np.where(totals > 0, totals, np.inf)
    return np.array([class_weight.get(label, 1.0) for label in classes.tolist()], float)


def _r2(model: Any, rows: Block, scatter: Floats | None = None) -> float:
    weights = _weights(rows)
    error = weights @ (model.predict(rows.X) - rows.y) ** 2
    scatter = _scatter(rows.y, weights) if scatter is None else scatter
    pairs = zip(np.ravel(error).tolist(), np.ravel(scatter).tolist(), strict=True)
    scores = [1 - left / whole if whole else float(left == 0) for left, whole in pairs]
    return float(sum(scores) / len(scores))


def _scatter(y: Floats, weights: Floats) -> Floats:
    if not weights.any():
        raise InputError(_WEIGHTLESS)
    return np.asarray(weights @ (y - weights @ y / weights.sum()) ** 2)


def _weights(rows: Block) -> Floats:
    return np.ones(len(rows.y)) if rows.weights is None else rows.weights


def _mean(values: Array, weights: Floats | None) -> float:
    if weights is not None and not weights.any():
        raise InputError(_WEIGHTLESS)
    return float(np.average(values, weights=weights))
