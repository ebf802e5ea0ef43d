"""Kernel sums and values between some fixed vectors and any other rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.functions import Kernel
from zerogap.kernels.given import dense_kernel
from zerogap.kernels.matrix import OVERFLOW, KernelData
from zerogap.kernels.packing import Points
from zerogap.kernels.specs import DOT, Operands
from zerogap.kernels.tiles import (
    Selection,
    Terms,
    entry_cost,
    kernel_sums,
    kernel_values,
    several_sums,
    single_sum,
    symmetric_sums,
    threads_for,
)
from zerogap.runtime.simd import scratch, whole_strips
from zerogap.runtime.threads import parallel_map

_MOST_FUSED_SUMS = 12  # Beyond so many, a matrix product with the values is quicker.
_MOST_SYMMETRIC_SUMS = 64  # The same, where the fused sums need only half of the values.
_MIRRORED_COLUMNS = 96  # Whole tiles and whole bands.
_VALUES_AT_ONCE = 1 << 22
_CACHED_VALUES = 1 << 19  # Few enough to be read again from the shared cache.


class Expansion:
    """The functions K(vector, ·), for a kernel of the table."""

    def __init__(self, kernel: Kernel, vectors: Matrix, dtype: DTypeLike = np.float64) -> None:
        self.kernel, self.size, self.dtype = kernel, int(vectors.shape[0]), np.dtype(dtype).type
        self._data = KernelData(vectors, kernel, 1, must_be_dense=False)
        self._data.prefer_lattice(kernel)
        self.own = _selected(self._data.points(self.dtype))
        self._compiled = kernel.compiled(self.own.points)
        self.entry_cost = entry_cost(self.own.points)

    def rows(self, X: Matrix) -> Selection:
        """X in the form that the other methods take."""
        if self._data.lattice and self.own.points.bits and not is_sparse(X):
            on_lattice = self._data.lattice.points(X)
            if self.dtype in on_lattice:
                return _selected(on_lattice[self.dtype])
        return _selected(self._data.layout.points(X, self.dtype))

    @cached_property
    def _own_floats(self) -> Selection:
        return _selected(self._data.layout.points(self._data.X, self.dtype))

    def _own_like(self, rows: Selection) -> Selection:
        """The vectors in the form that can meet these rows."""
        return self.own if rows.points.bits == self.own.points.bits else self._own_floats

    def diagonal(self) -> Floats:
        """K(vector, vector) for each."""
        kernel, norms = self.kernel, self.own.points.norms
        base = norms if kernel.spec.base is DOT else np.zeros(self.size)
        operands = Operands(kernel.scale * base + kernel.offset, kernel.degree, norms, norms)
        numpy: Any = np
        with np.errstate(over="ignore"):
            return finite(kernel.spec.outer(numpy, operands))

    def rounding(self) -> Floats:
        """For each vector, the units of rounding error that its values may carry."""
        return self.kernel.rounding(self.own.points, self._compiled)

    def blocks(self, rows: Selection) -> Iterator[tuple[slice, Array]]:
        """K(rows, vectors), some rows at a time. Each block is overwritten by the next."""
        width = whole_strips(self.size, self.dtype)
        step = max(64, _CACHED_VALUES // width)
        for start in range(0, len(rows.rows), step):
            part = some(rows, at := slice(start, start + step))
            out = scratch("expansion", len(part.rows) * width, self.dtype).reshape(-1, width)
            yield at, self.values(part, 1, out)

    def values(self, rows: Selection, threads: int = 1, out: Array | None = None) -> Array:
        """K(rows, vectors). The rows of `out` are padded to whole strips."""
        values = kernel_values(self._compiled, rows, self._own_like(rows), threads, out)
        return values[:, : self.size]

    def sums_of(self, terms: Terms, n_sums: int, rows: Selection, threads: int = 1) -> Floats:
        """Σ coefficient·K(vector, row), as rows by sums."""
        own = self._own_like(rows)
        return finite(kernel_sums(self._compiled, own, rows, terms, threads, n_sums))

    def sums(self, coefficients: Floats, rows: Selection, threads: int = 1) -> Floats:
        """K(rows, vectors)·coefficients, for a matrix of coefficients."""
        if (count := coefficients.shape[1]) <= _MOST_FUSED_SUMS:
            return self.sums_of(_terms(coefficients), count, rows, threads)
        step = 1 + _VALUES_AT_ONCE // self.size
        parts = (some(rows, slice(at, at + step)) for at in range(0, len(rows.rows), step))
        return finite(np.vstack([self.values(part, threads) @ coefficients for part in parts]))

    def own_values(self, threads: int) -> Array:
        """K(vectors, vectors), from the values on and above its diagonal."""
        matrix = np.empty((self.size, self.size), self.dtype)

        def fill(start: int) -> None:
            down, across = slice(start + _MIRRORED_COLUMNS), slice(start, start + _MIRRORED_COLUMNS)
            rows, columns = some(self.own, down), some(self.own, across)
            block = kernel_values(self._compiled, rows, columns, 1)[:, : len(columns.rows)]
            matrix[across, down], matrix[down, across] = block.T, block

        threads = threads_for(self.size**2 / 2 * self.entry_cost, threads)
        parallel_map(fill, range(0, self.size, _MIRRORED_COLUMNS)[::-1], threads)
        return matrix

    def own_sums(self, coefficients: Floats, threads: int) -> Floats:
        """K(vectors, vectors)·coefficients."""
        if coefficients.shape[1] > _MOST_SYMMETRIC_SUMS:
            return self.sums(coefficients, self.own, threads)
        return finite(symmetric_sums(self._compiled, self.own, coefficients, threads))


def _selected(points: Points) -> Selection:
    finite(points.norms)
    return Selection.all_of(points)


def some(rows: Selection, at: Indices | slice) -> Selection:
    return Selection(rows.points, rows.rows[at])


def given_values(kernel: Kernel, X: Matrix, vectors: Matrix) -> Floats:
    """K(X, vectors) of a precomputed or callable kernel."""
    if kernel.is_precomputed:
        return dense_kernel(dense(X), (X.shape[0], vectors.shape[0]))
    return kernel(X, vectors)


def _terms(coefficients: Floats) -> Terms:
    if coefficients.shape[1] == 1:
        return single_sum(np.array(coefficients[:, 0], np.float64))
    numbers = np.broadcast_to(np.arange(coefficients.shape[1]), coefficients.shape)
    return several_sums(coefficients, numbers)


def finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise InputError(OVERFLOW)
    return values
