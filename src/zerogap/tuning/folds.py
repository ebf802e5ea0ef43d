"""Plain K-fold cross-validation: each row is predicted by a model that never saw it."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from zerogap.arrays import Array, Indices
from zerogap.matrix.dataset import Block

Splits = list[tuple[Indices, Indices]]  # Each fold's training rows and held-out rows.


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
