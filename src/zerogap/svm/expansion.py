"""Prediction: the decision values of a kernel model, in float64."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.errors import InputError
from zerogap.matrix.products import times
from zerogap.runtime.device import Device, open_device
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

Expansion = Callable[[Matrix], Floats]


def expansion_of(model: "KernelModel") -> Expansion:
    """X ↦ Σ coefficient·K(support vector, x) of each sub-problem, made ready once."""
    planes, kernel = model.planes, model.kernel
    if planes is not None:
        return lambda X: times(X, planes.T)
    if model.dual_coef.shape[1] == 0:
        return lambda X: np.zeros((X.shape[0], len(model.intercept)))
    if kernel.name == "precomputed":
        return lambda X: X[:, model.support] @ model.coefficients
    if kernel.is_given:
        return lambda X: kernel(X, model.support_vectors) @ model.coefficients
    device = open_device(model.settings.device)
    return _InTiles(model) if device is None else _on_device(model, device)


class _InTiles:
    def __init__(self, model: "KernelModel") -> None:
        self._n_sums, self._n_jobs = len(model.intercept), model.settings.n_jobs
        self._frame = model.kernel.frame(model.support_vectors)
        self._sources = Selection.all_of(self._frame.points(model.support_vectors, np.float64))
        self._form = model.kernel.form(self._sources.points)
        coefficients = np.array(model.dual_coef.T, np.float64, order="C")
        if self._n_sums == 1:
            self._terms = single_sum(coefficients.ravel())
        else:
            sums = pair_numbers(len(model.n_support)).repeat(model.n_support, axis=0)
            self._terms = several_sums(coefficients, sums)
        cost = len(coefficients) * entry_cost(self._sources.points)
        width = len(self._sources.points.values) / len(coefficients) + self._n_sums
        batch = int(min(_COST_PER_BATCH / cost, _ENTRIES_PER_BATCH / width))
        self._batch = batch + _LEAST_BATCH - batch % _LEAST_BATCH

    def _of_batch(self, X: Matrix) -> Floats:
        targets = Selection.all_of(self._frame.points(X, np.float64))
        sums = kernel_sums(self._form, self._sources, targets, self._terms, 1, self._n_sums)
        if not math.isfinite(targets.points.norms.max() + sums.sum()):
            raise InputError("X holds values so large that the kernel overflows on them.")
        return sums

    def __call__(self, X: Matrix) -> Floats:
        if X.shape[0] <= self._batch:
            return self._of_batch(X)
        sums = np.empty((X.shape[0], self._n_sums))

        def fill(start: int) -> None:
            sums[start : start + self._batch] = self._of_batch(X[start : start + self._batch])

        parallel_map(fill, range(0, X.shape[0], self._batch), thread_count(self._n_jobs))
        return sums


def _on_device(model: "KernelModel", device: Device) -> Expansion:
    from zerogap.svm.kernels.accelerated import DevicePoints, device_sums

    frame = model.kernel.frame(model.support_vectors, must_be_dense=True)
    points = frame.points(model.support_vectors, np.float64)
    form, sources = model.kernel.form(points), DevicePoints(device, points).rows
    weights, batch = device.put(model.coefficients), 1 + device.tile_entries // points.width

    def of_batch(X: Matrix) -> Floats:
        targets = DevicePoints(device, frame.points(X, np.float64)).rows
        return device_sums(device, form, targets, sources, weights)

    return lambda X: np.vstack([of_batch(X[at : at + batch]) for at in range(0, X.shape[0], batch)])
