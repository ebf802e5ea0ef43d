"""Kernel values on a device: one matrix product for each tile, then the outer function."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Floats, Indices
from zerogap.kernels.packing import Points
from zerogap.kernels.sources import ComputedSource, KernelBlock, KernelMatrix, blank_block
from zerogap.kernels.specs import DOT, KERNELS, Operands, Tensor
from zerogap.kernels.tiles import CompiledKernel
from zerogap.runtime.device import Device, on_host

_BY_CODE = {spec.code: spec for spec in KERNELS.values()}


class DevicePoints:
    """Dense points on a device, as rows (x, ‖x‖², 1): one product then gives scale·t + offset."""

    def __init__(self, device: Device, points: Points) -> None:
        self.device, xp = device, device.xp
        norms = device.put(points.norms[:, None])
        values = device.put(points.values.reshape(len(points.norms), points.width))
        self.rows = xp.concat([values, norms, xp.ones_like(norms)], axis=1)

    def take(self, rows: Indices) -> Tensor:
        return self.device.xp.take(self.rows, self.device.put(rows), axis=0)


def device_values(xp: Any, kernel: CompiledKernel, targets: Tensor, sources: Tensor) -> Tensor:
    """K(targets, sources), from rows of `DevicePoints`."""
    spec, scale, offset = _BY_CODE[kernel.code], kernel.scale, kernel.offset
    z, zz, ones = sources[:, :-2], sources[:, -2:-1], sources[:, -1:]
    if spec.base is DOT:
        u = targets @ xp.concat([scale * z, 0 * ones, offset * ones], axis=1).T
    elif kernel.by_products:  # ‖x - z‖² = ‖x‖² - 2x·z + ‖z‖²
        u = targets @ xp.concat([-2 * scale * z, scale * ones, scale * zz + offset], axis=1).T
    else:
        t = sum(spec.base.term(xp, targets[:, k : k + 1], z[:, k]) for k in range(z.shape[1]))
        u = t * scale + offset
    return spec.outer(xp, Operands(u, kernel.degree, targets[:, -2:-1], zz.T))


def device_sums(
    device: Device, kernel: CompiledKernel, targets: Tensor, sources: Tensor, weights: Tensor
) -> Floats:
    """K(targets, sources) · weights, a tile at a time."""
    xp, count = device.xp, targets.shape[0]
    stride = max(1, device.tile_entries // sources.shape[0])
    parts = [
        device_values(xp, kernel, targets[start : min(start + stride, count), :], sources) @ weights
        for start in range(0, count, stride)
    ]
    return np.asarray(on_host(xp.concat(parts)), np.float64)


class DeviceKernelMatrix:
    """A kernel matrix's points on a device, sent on first use and shared by all sub-problems."""

    def __init__(self, kernel_matrix: KernelMatrix, device: Device) -> None:
        self.kernel_matrix, self.device = kernel_matrix, device
        self._points: dict[DTypeLike, DevicePoints] = {}

    def points(self, dtype: DTypeLike) -> DevicePoints:
        if dtype not in self._points:
            self._points[dtype] = DevicePoints(self.device, self.kernel_matrix.data.points(dtype))
        return self._points[dtype]


class DeviceSource(ComputedSource):
    """The sums over all rows run on the device. A block goes to the host's solver."""

    def __init__(self, resident: DeviceKernelMatrix, members: Indices, threads: int) -> None:
        super().__init__(resident.kernel_matrix, members, threads)
        self._resident, self._device = resident, resident.device
        self._targets: tuple[Indices, DTypeLike | None, Tensor] = members[:0], None, None

    @property
    def suits_float32(self) -> bool:
        return self._device.has_true_float32 and super().suits_float32

    def _take(self, rows: Indices, dtype: DTypeLike) -> Tensor:
        return self._resident.points(dtype).take(self.members[rows])

    def block(self, rows: Indices, dtype: DTypeLike) -> KernelBlock:
        if len(rows) <= self._on_demand_limit(dtype):  # Quicker than sending it.
            return super().block(rows, dtype)
        values, chosen = blank_block(len(rows), dtype), self._take(rows, dtype)
        among = device_values(self._device.xp, self.kernel_matrix.compiled, chosen, chosen)
        values[:, : len(rows)] = on_host(among)
        return KernelBlock(values)

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: DTypeLike) -> Floats:
        rows, precision, on_device = self._targets
        if rows is not targets or precision != dtype:  # They change only with shrinking.
            on_device = self._take(targets, dtype)
            self._targets = targets, dtype, on_device
        sides = on_device, self._take(sources, dtype), self._device.put(weights.astype(dtype))
        return device_sums(self._device, self.kernel_matrix.compiled, *sides)
