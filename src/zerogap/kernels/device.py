"""Kernel values on a device: one matrix product for each tile, then the outer function.

Callers hold `Device.in_use` around `DevicePoints` and the functions here.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Floats, Indices
from zerogap.kernels.matrix import KernelMatrix
from zerogap.kernels.microkernels import CompiledKernel
from zerogap.kernels.packing import Points
from zerogap.kernels.sources import ComputedSource, KernelBlock, blank_block
from zerogap.kernels.specs import DOT, KERNELS, KernelSpec, Operands, Tensor
from zerogap.runtime.device import Device, download, on_host

_BY_CODE = {spec.code: spec for spec in KERNELS.values()}
# An upload, a dozen launches and a download take about 0.4 ms: in the units of `entry_cost`, this
# much work of one core.
ROUND_TRIP_COST = 6e7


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


def _operands(xp: Any, kernel: CompiledKernel, sources: Tensor, targets: Tensor) -> Operands:
    """Of the outer function, with a row for each source. Both sides are rows of `DevicePoints`."""
    base, scale, offset = _BY_CODE[kernel.code].base, kernel.scale, kernel.offset
    z, zz, ones = sources[:, :-2], sources[:, -2:-1], sources[:, -1:]
    if base is DOT:
        u = xp.concat([scale * z, 0 * ones, offset * ones], axis=1) @ targets.T
    elif kernel.by_products:  # ‖x - z‖² = ‖x‖² - 2x·z + ‖z‖²
        u = xp.concat([-2 * scale * z, scale * ones, scale * zz + offset], axis=1) @ targets.T
    else:  # With the features first, neighbouring threads of the sum read neighbouring terms.
        terms = base.term(xp, z.T[:, :, None], targets.T[:-2, None, :])
        u = xp.sum(terms, axis=0, dtype=z.dtype) * scale + offset
    return Operands(u, kernel.degree, zz, targets[:, -2:-1].T)


def _pieces(device: Device, kernel: CompiledKernel, rows: Tensor, others: Tensor) -> list[slice]:
    """Of `rows`: as many at a time as the free memory allows to meet all the others."""
    count, (n_others, width) = rows.shape[0], others.shape
    is_product = _BY_CODE[kernel.code].base is DOT or kernel.by_products
    stride = max(1, device.tile_entries() // (n_others * (1 if is_product else width)))
    return [slice(start, min(start + stride, count)) for start in range(0, count, stride)]


@cache
def _fused_sum(device: Device, spec: KernelSpec) -> Callable[[Tensor, Tensor], Tensor]:
    """The outer function of a distance and the sum over the sources, in one pass over a tile."""

    def weighted_sum(u: Tensor, weights: Tensor) -> Tensor:
        return device.xp.sum(spec.outer(device.xp, Operands(u, 1)) * weights, axis=0)

    return device.fuse(weighted_sum)


def device_sums(
    device: Device, kernel: CompiledKernel, targets: Tensor, sources: Tensor, weights: Tensor
) -> Floats:
    """K(targets, sources) · weights, in one download. The weights are a float64 matrix."""
    xp, spec, parts = device.xp, _BY_CODE[kernel.code], []
    for at in _pieces(device, kernel, targets, sources):
        operands = _operands(xp, kernel, sources, targets[at, :])
        if spec.base.is_distance and weights.shape[1] == 1:
            parts.append(_fused_sum(device, spec)(operands.u, weights)[:, None])
        else:
            factors = xp.astype(weights, sources.dtype, copy=False)
            parts.append(spec.outer(xp, operands).T @ factors)
        del operands  # Before the next tile takes its memory.
    return np.array(on_host(xp.concat(parts)), np.float64)


class DeviceKernelMatrix:
    """A kernel matrix's points on a device, sent on first use and shared by all sub-problems."""

    def __init__(self, kernel_matrix: KernelMatrix, device: Device, threads: int) -> None:
        self.kernel_matrix, self.device = kernel_matrix, device
        self.least_cost = ROUND_TRIP_COST * threads  # The host's threads finish less work sooner.
        self._points: dict[DTypeLike, DevicePoints] = {}

    def points(self, dtype: DTypeLike) -> DevicePoints:
        if dtype not in self._points:
            self._points[dtype] = DevicePoints(self.device, self.kernel_matrix.data.points(dtype))
        return self._points[dtype]


class DeviceSource(ComputedSource):
    """The sums over all rows run on the device. A block goes to the host's solver."""

    favours_deferring = False  # Its further round trips cost as much as it hides.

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
        kernel = self.kernel_matrix.compiled
        with device.in_use():
            targets = self._resident.points(dtype).take(device.put(padded))
            for at in _pieces(device, kernel, targets[: len(rows), :], targets):
                operands = _operands(device.xp, kernel, targets[at, :], targets)
                download(_BY_CODE[kernel.code].outer(device.xp, operands), values[at])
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
            sides = on_device, points.take(sent[count : 2 * count]), sent[:count][:, None]
            return device_sums(device, self.kernel_matrix.compiled, *sides)[:, 0]

    def _is_slight(self, sources: Indices, targets: Indices) -> bool:
        return len(sources) * len(targets) * self.entry_cost <= self._resident.least_cost
