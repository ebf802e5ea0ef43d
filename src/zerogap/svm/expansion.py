"""Prediction: decision values in float64, a batch of rows at a time.

Each batch is reduced to its answers at once, since k classes have k(k - 1)/2 decisions a row.
"""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.errors import InputError
from zerogap.matrix.checks import is_sparse
from zerogap.matrix.products import times
from zerogap.runtime.device import Device, open_device
from zerogap.runtime.simd import strip_length
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.kernels.evaluation import (
    Selection,
    entry_cost,
    kernel_sums,
    several_sums,
    single_sum,
)
from zerogap.svm.kernels.given import is_exact
from zerogap.svm.multiclass import pair_numbers, pair_sums

if TYPE_CHECKING:
    from zerogap.svm.models import KernelModel

# A batch takes about 2 ms: long enough to hide its set-up, short enough to balance the threads.
_COST_PER_BATCH = 3e8
_ENTRIES_PER_BATCH, _DECISIONS_PER_BATCH = 1 << 20, 1 << 18
_ENTRIES_IN_ALL_THREADS = 1 << 23
_LEAST_BATCH = strip_length(np.float64)

Finish = Callable[[Floats], Array]  # From rows of decision values to as many rows of answers.


class Expansion(NamedTuple):
    """A model's functions without their intercepts, made ready once."""

    sums: Callable[[Matrix], Floats]  # Of a batch: rows by sub-problems.
    batch: int
    most_threads: int = 1

    def answers(self, X: Matrix, intercept: Floats, finish: Finish, n_jobs: int | None) -> Array:
        def of_batch(rows: Matrix) -> Array:
            decisions = self.sums(rows)
            decisions += intercept
            return finish(decisions)

        if X.shape[0] <= self.batch:
            return of_batch(X)
        like = finish(np.empty((0, len(intercept))))
        answers = np.empty((X.shape[0], *like.shape[1:]), like.dtype)

        def fill(start: int) -> None:
            answers[start : start + self.batch] = of_batch(X[start : start + self.batch])

        threads = min(thread_count(n_jobs), self.most_threads) if self.most_threads > 1 else 1
        parallel_map(fill, range(0, X.shape[0], self.batch), threads)
        return answers


def _batch(n_sums: int, width: float = 0, most: float = math.inf) -> int:
    """Rows, in whole strips, given the entries that each takes besides its sums."""
    rows = int(min(_DECISIONS_PER_BATCH / n_sums, _ENTRIES_PER_BATCH / (1 + width), most))
    return rows + _LEAST_BATCH - rows % _LEAST_BATCH


def _as_floats(X: Matrix) -> Matrix:
    return X.astype(np.float64) if is_exact(X) else X


def _finite(sums: Floats, largest_norm: float = 0.0) -> Floats:
    if not math.isfinite(largest_norm + np.add.reduce(sums, None)):
        raise InputError("X holds values so large that the kernel overflows on them.")
    return sums


def of_planes(planes: Floats, X: Matrix) -> Expansion:
    """For these rows. SciPy would copy strided weights for each batch of sparse ones."""
    weights = np.ascontiguousarray(planes.T) if is_sparse(X) else planes.T
    product = operator.matmul if X.dtype == np.float64 else times
    batch = _LEAST_BATCH + _DECISIONS_PER_BATCH // len(planes)
    return Expansion(lambda rows: _finite(product(rows, weights)), batch)


def of_support_vectors(model: "KernelModel") -> Expansion:
    """Σ coefficient·K(support vector, x) of each sub-problem."""
    n_sums = len(model.intercept)
    if model.dual_coef.shape[1] == 0:
        return Expansion(lambda X: np.zeros((X.shape[0], n_sums)), _batch(n_sums))
    if model.kernel.is_given:
        return _of_given(model)
    device = open_device(model.settings.device)
    return _in_tiles(model) if device is None else _on_device(model, device)


def _of_given(model: "KernelModel") -> Expansion:
    unfolds = model.dual_coef.shape[1] * len(model.intercept) <= _DECISIONS_PER_BATCH

    def sums(X: Matrix) -> Floats:
        if model.kernel.name == "precomputed":
            values = X[:, model.support]
        else:
            values = model.kernel(X, model.support_vectors)
        if unfolds:
            return _finite(values @ model.coefficients)
        return _finite(pair_sums(values, model.dual_coef, model.n_support))

    # Each batch costs a call for each class, so these are larger than the others.
    return Expansion(sums, 4 * _batch(len(model.intercept), model.dual_coef.shape[1]))


def _in_tiles(model: "KernelModel") -> Expansion:
    n_sums, frame = len(model.intercept), model.kernel.frame(model.support_vectors)
    sources = Selection.all_of(frame.points(model.support_vectors, np.float64))
    form = model.kernel.form(sources.points)
    coefficients = np.array(model.dual_coef.T, np.float64, order="C")
    if n_sums == 1:
        terms = single_sum(coefficients.ravel())
    else:
        places = pair_numbers(len(model.n_support)).repeat(model.n_support, axis=0)
        terms = several_sums(coefficients, places)

    def sums(X: Matrix) -> Floats:
        targets = Selection.all_of(frame.points(_as_floats(X), np.float64))
        found = kernel_sums(form, sources, targets, terms, 1, n_sums)
        return _finite(found, targets.points.norms.max())

    cost = len(coefficients) * entry_cost(sources.points)
    width = len(sources.points.values) / len(coefficients)
    batch = _batch(n_sums, width, _COST_PER_BATCH / cost)
    return Expansion(sums, batch, max(2, int(_ENTRIES_IN_ALL_THREADS / (batch * n_sums))))


def _on_device(model: "KernelModel", device: Device) -> Expansion:
    from zerogap.svm.kernels.accelerated import DevicePoints, device_sums

    frame = model.kernel.frame(model.support_vectors, must_be_dense=True)
    points = frame.points(model.support_vectors, np.float64)
    form, sources = model.kernel.form(points), DevicePoints(device, points).rows
    weights = device.put(model.coefficients)

    def sums(X: Matrix) -> Floats:
        targets = frame.points(_as_floats(X), np.float64)
        with np.errstate(all="ignore"):
            found = device_sums(device, form, DevicePoints(device, targets).rows, sources, weights)
            return _finite(found, targets.norms.max())

    most = _ENTRIES_IN_ALL_THREADS // len(model.intercept)
    return Expansion(sums, 1 + min(device.tile_entries // points.width, most))
