"""Prediction: the decision values of a kernel model, in float64."""

from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.kernels.evaluation import (
    Selection,
    entry_cost,
    kernel_sums,
    several_sums,
    single_sum,
)
from zerogap.svm.multiclass import pair_numbers

if TYPE_CHECKING:
    from zerogap.svm.models import KernelModel

# A batch takes about 2 ms: long enough to hide its set-up, short enough to balance the threads.
_COST_PER_BATCH = 3e8
_LEAST_BATCH, _ENTRIES_PER_BATCH = 64, 1 << 20


class Expansion:
    """A model's support vectors, made ready once for any number of predictions."""

    def __init__(self, model: "KernelModel") -> None:
        self._model = model
        if model.planes is not None or model.kernel.is_given:
            return
        self._frame = model.kernel.frame(model.support_vectors)
        self._sources = Selection.all_of(self._frame.points(model.support_vectors, np.float64))
        self._form = model.kernel.form(self._sources.points)
        coefficients = np.array(model.dual_coef.T, np.float64, order="C")
        if len(model.intercept) == 1:
            self._terms = single_sum(coefficients.ravel())
        else:
            sums = pair_numbers(len(model.n_support)).repeat(model.n_support, axis=0)
            self._terms = several_sums(coefficients, sums)
        cost = max(len(coefficients), 1) * entry_cost(self._sources.points)
        width = len(self._sources.points.values) / max(len(coefficients), 1) + len(model.intercept)
        batch = int(min(_COST_PER_BATCH / cost, _ENTRIES_PER_BATCH / width))
        self._batch = batch + _LEAST_BATCH - batch % _LEAST_BATCH

    def decisions(self, X: Matrix) -> Floats:
        model = self._model
        if model.planes is not None:
            return X @ model.planes.T + model.intercept  # type: ignore[no-any-return]
        if len(model.support) == 0:
            return np.tile(model.intercept, (X.shape[0], 1))
        if model.kernel.is_given:
            precomputed = model.kernel.name == "precomputed"
            values = X[:, model.support] if precomputed else model.kernel(X, model.support_vectors)
            return values @ model.coefficients + model.intercept  # type: ignore[no-any-return]
        decisions = np.empty((X.shape[0], len(model.intercept)))

        def fill(start: int) -> None:
            rows = X[start : start + self._batch] if len(starts) > 1 else X
            targets = Selection.all_of(self._frame.points(rows, np.float64))
            sums = kernel_sums(
                self._form, self._sources, targets, self._terms, 1, len(model.intercept)
            )
            np.add(sums, model.intercept, out=decisions[start : start + self._batch])

        starts = range(0, X.shape[0], self._batch)
        parallel_map(fill, starts, thread_count(model.settings.n_jobs) if len(starts) > 1 else 1)
        return decisions
