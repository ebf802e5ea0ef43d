"""Kernel values on a device: one matrix product for each tile, then the outer function.

Callers hold `Device.in_use` around `DevicePoints` and the functions here.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Floats, Indices
from zerogap.kernels.matrix import KernelMatrix
from zerogap.kernels.microkernels import CompiledKernel
from zerogap.kernels.packing import Points
from zerogap.kernels.sources import ComputedSource, KernelBlock, blank_block
from zerogap.kernels.specs import DOT, KERNELS, Operands, Tensor
from zerogap.runtime.device import Device, download, on_host

_BY_CODE = {spec.code: spec for spec in KERNELS.values()}
# In the units of `entry_cost`: about 0.2 ms of one core. It is an estimate for an upload, a dozen
# launches and a blocking download. Less work than this is done sooner on the host.
ROUND_TRIP_COST = 3e7


class DevicePoints:
    """Dense points on a device, as rows (x, ‖x‖², 1): one product then gives scale·t + offset."""

    def __init__(self, device: Device, points: Points) -> None:
        self.device, xp = device, device.xp
        norms = device.put(points.norms[:, None])
        values = device.put(points.values.reshape(len(points.norms), points.width))
        self.rows = xp.concat([values, norms, xp.ones_like(norms)], axis=1)

    def take(self, rows: Tensor) -> Tensor:
        xp = self.device.xp
        return xp.take(self.rows, xp.astype(rows, xp.int64, copy=False), axis=0)


def device_values(xp: Any, kernel: CompiledKernel, targets: Tensor, sources: Tensor) -> Tensor:
    """K(targets, sources), from rows of `DevicePoints`."""
    spec, scale, offset = _BY_CODE[kernel.code], kernel.scale, kernel.offset
    z, zz, ones = sources[:, :-2], sources[:, -2:-1], sources[:, -1:]
    if spec.base is DOT:
        u = targets @ xp.concat([scale * z, 0 * ones, offset * ones], axis=1).T
    elif kernel.by_products:  # ‖x - z‖² = ‖x‖² - 2x·z + ‖z‖²
        u = targets @ xp.concat([-2 * scale * z, scale * ones, scale * zz + offset], axis=1).T
    else:  # With the features first, neighbouring threads of the sum read neighbouring terms.
        terms = spec.base.term(xp, targets.T[:-2, :, None], z.T[:, None, :])
        u = xp.sum(terms, axis=0, dtype=z.dtype) * scale + offset
    return spec.outer(xp, Operands(u, kernel.degree, targets[:, -2:-1], zz.T))


def _tiles(
    device: Device, kernel: CompiledKernel, targets: Tensor, sources: Tensor
) -> Iterator[Tensor]:
    """K(targets, sources), for as many targets at a time as the free memory allows."""
    count, (n_sources, width) = targets.shape[0], sources.shape
    is_product = _BY_CODE[kernel.code].base is DOT or kernel.by_products
    stride = max(1, device.tile_entries() // (n_sources * (1 if is_product else width)))
    for start in range(0, count, stride):
        yield device_values(
            device.xp, kernel, targets[start : min(start + stride, count), :], sources
        )


def device_sums(
    device: Device, kernel: CompiledKernel, targets: Tensor, sources: Tensor, weights: Tensor
) -> Floats:
    """K(targets, sources) · weights, in one download."""
    parts = [tile @ weights for tile in _tiles(device, kernel, targets, sources)]
    return np.array(on_host(device.xp.concat(parts)), np.float64)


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

    def block(self, rows: Indices, dtype: DTypeLike) -> KernelBlock:
        if len(rows) <= self._on_demand_limit(dtype) or self._is_slight(rows, rows):
            return super().block(rows, dtype)
        device, values = self._device, blank_block(len(rows), dtype, padded_with_zeros=False)
        # With rows repeated in its padding, the block is contiguous and needs no copy on the host.
        padded = np.resize(self.members[rows], values.shape[1])
        with device.in_use():
            chosen, done = self._resident.points(dtype).take(device.put(padded)), 0
            for tile in _tiles(device, self.kernel_matrix.compiled, chosen[: len(rows), :], chosen):
                download(tile, values[done : done + tile.shape[0]])
                done += tile.shape[0]
        return KernelBlock(values)

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: DTypeLike) -> Floats:
        if self._is_slight(sources, targets):
            return super().sums(sources, weights, targets, dtype)
        device, count = self._device, len(sources)
        rows, precision, on_device = self._targets
        is_new = rows is not targets or precision != dtype  # They change only with shrinking.
        # One upload holds all three, since float64 has room for the numbers of rows.
        parts = weights, self.members[sources], self.members[targets if is_new else targets[:0]]
        with device.in_use():
            points, sent = self._resident.points(dtype), device.put(np.concatenate(parts))
            if is_new:
                on_device = points.take(sent[2 * count :])
                self._targets = targets, dtype, on_device
            factors = device.xp.astype(sent[:count], on_device.dtype, copy=False)
            sides = on_device, points.take(sent[count : 2 * count]), factors
            return device_sums(device, self.kernel_matrix.compiled, *sides)

    def _is_slight(self, sources: Indices, targets: Indices) -> bool:
        return len(sources) * len(targets) * self.entry_cost <= ROUND_TRIP_COST
