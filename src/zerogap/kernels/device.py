"""Kernel values on a device: one matrix product for each tile, then the kernel function."""

from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels import tiles
from zerogap.kernels.packing import Points
from zerogap.kernels.sources import ComputedSource, KernelBlock, KernelMatrix, blank_block
from zerogap.runtime.device import Device, on_host


class DevicePoints:
    """Dense points on a device, as rows (x, ‖x‖², 1): one product then gives an exponent."""

    def __init__(self, device: Device, points: Points) -> None:
        self.device, xp = device, device.xp
        norms = device.put(points.norms[:, None])
        values = device.put(points.values.reshape(len(points.norms), points.width))
        self.rows = xp.concat([values, norms, xp.ones_like(norms)], axis=1)

    def take(self, rows: Indices) -> Any:
        return self.device.xp.take(self.rows, self.device.put(rows), axis=0)


def device_values(xp: Any, form: tiles.CompiledKernel, targets: Any, sources: Any) -> Any:
    """K(targets, sources), from rows of `DevicePoints`."""
    x, norms, ones = sources[:, :-2], sources[:, -2:-1], sources[:, -1:]
    if form.kind == tiles.RBF:
        return xp.exp(targets @ (xp.concat([2 * x, -ones, -norms], axis=1) * form.gamma).T)
    if form.kind in (tiles.POLYNOMIAL, tiles.SIGMOID):
        inner = targets @ xp.concat([form.gamma * x, 0 * ones, form.coef0 * ones], axis=1).T
        return xp.tanh(inner) if form.kind == tiles.SIGMOID else inner**form.degree
    measure = xp.abs if form.kind == tiles.LAPLACIAN else xp.square
    distances = sum(measure(targets[:, k : k + 1] - x[:, k]) for k in range(x.shape[1]))
    return xp.exp(distances * -form.gamma)


def device_sums(
    device: Device, form: tiles.CompiledKernel, targets: Any, sources: Any, weights: Any
) -> Floats:
    """K(targets, sources) · weights, a tile at a time."""
    xp, count = device.xp, targets.shape[0]
    stride = max(1, device.tile_entries // sources.shape[0])
    parts = [
        device_values(xp, form, targets[start : min(start + stride, count), :], sources) @ weights
        for start in range(0, count, stride)
    ]
    return np.asarray(on_host(xp.concat(parts)), np.float64)


class DeviceKernelMatrix:
    """A formula's points on a device, sent on first use and shared by all sub-problems."""

    def __init__(self, kernel_matrix: KernelMatrix, device: Device) -> None:
        self.kernel_matrix, self.device = kernel_matrix, device
        self._points: dict[Any, DevicePoints] = {}

    def points(self, dtype: Any) -> DevicePoints:
        if dtype not in self._points:
            self._points[dtype] = DevicePoints(self.device, self.kernel_matrix.data.points(dtype))
        return self._points[dtype]


class DeviceSource(ComputedSource):
    """The sums over all rows run on the device. A block goes to the host's solver."""

    def __init__(self, resident: DeviceKernelMatrix, members: Indices, threads: int) -> None:
        super().__init__(resident.kernel_matrix, members, threads)
        self._resident, self._device = resident, resident.device
        self._targets: tuple[Indices, Any, Any] = members[:0], None, None

    @property
    def suits_float32(self) -> bool:
        return self._device.has_true_float32 and super().suits_float32

    def _take(self, rows: Indices, dtype: Any) -> Any:
        return self._resident.points(dtype).take(self.members[rows])

    def _among(self, rows: Indices, dtype: Any) -> Array:
        chosen = self._take(rows, dtype)
        return on_host(device_values(self._device.xp, self.kernel_matrix.compiled, chosen, chosen))  # type: ignore[no-any-return]

    def block(self, rows: Indices, dtype: Any) -> KernelBlock:
        if len(rows) <= self._on_demand_limit(dtype):  # Quicker than sending it.
            return super().block(rows, dtype)
        values = blank_block(len(rows), dtype)
        values[:, : len(rows)] = self._among(rows, dtype)
        return KernelBlock(values)

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: Any) -> Floats:
        rows, precision, on_device = self._targets
        if rows is not targets or precision != dtype:  # They change only with shrinking.
            on_device = self._take(targets, dtype)
            self._targets = targets, dtype, on_device
        sides = on_device, self._take(sources, dtype), self._device.put(weights.astype(dtype))
        return device_sums(self._device, self.kernel_matrix.compiled, *sides)
