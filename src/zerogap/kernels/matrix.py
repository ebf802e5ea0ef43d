"""A set of rows in the forms that the tiles read, and their kernel matrix."""

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Indices, Matrix
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.functions import Kernel
from zerogap.kernels.lattice import Lattice
from zerogap.kernels.packing import NARROW, Points
from zerogap.kernels.tiles import Selection, entry_cost, kernel_values

# Rows computed one at a time stream all their partners, which must then fit a core's own cache.
_ON_DEMAND_BYTES = 600_000
_SPARSE_PANEL_BYTES = 4_000_000  # A sparse row streams only its own columns, but all are cleared.
_LARGEST_VALUE = 1e150  # Of a kernel: the solvers square it.
_ALWAYS_CONVERTED = 1 << 20  # Entries of X, so few that a second copy does not matter.
OVERFLOW = "X holds values so large that the kernel overflows: scale them, or lower gamma."


class KernelData:
    """The training rows, converted on first use and shared by all sub-problems."""

    def __init__(self, X: Matrix, kernel: Kernel, threads: int, must_be_dense: bool) -> None:
        self.X, self._threads, self._is_for_device = X, threads, must_be_dense
        self.layout = kernel.layout(X, must_be_dense)
        self.lattice: Lattice | None = None
        self._points: dict[DTypeLike, Points] = {}

    def prefer_lattice(self, kernel: Kernel) -> None:
        """Let the rows' points on a lattice stand for them, if the tiles can take those."""
        X, layout = self.X, self.layout
        if is_sparse(X) or layout.base.power != 2 or self._is_for_device or kernel.spec.uses_norms:
            return
        if layout.kept is not None and X.shape[1] > NARROW:  # Its precisions could pack unalike.
            return
        for lattice in Lattice.candidates(X, layout.base.is_shift_invariant, layout.cost):
            points = lattice.points(X, self._threads)
            if points and kernel.compiled(points[np.float32]).by_products:
                self.lattice, self._points = lattice, points
                return

    def points(self, dtype: DTypeLike) -> Points:
        if dtype not in self._points:
            with np.errstate(over="ignore"):  # Too large for float32 shows in the norms.
                self._points[dtype] = self.layout.points(self.X, dtype, threads=self._threads)
        return self._points[dtype]

    def select(self, rows: Indices, dtype: DTypeLike) -> Selection:
        """A few rows are converted alone, so that a check in float64 needs no second copy of X."""
        cheap = self.X.size < _ALWAYS_CONVERTED or 2 * len(rows) > self.X.shape[0]
        if cheap or dtype in self._points:
            return Selection(self.points(dtype), rows)
        return Selection.all_of(self.layout.points(self.X, dtype, rows))


def _on_demand_entries(points: Points) -> int:
    """How many rows of one-byte numbers a block on demand may have."""
    if len(points.starts) == 0:
        return _ON_DEMAND_BYTES // (points.width + 2)
    if points.width > NARROW:
        return 0
    touched = len(points.values) // len(points.norms)
    return min(_ON_DEMAND_BYTES // (touched + 2), _SPARSE_PANEL_BYTES // (points.width + 2))


class KernelMatrix:
    """The kernel matrix of the training rows, which is never formed whole."""

    def __init__(self, data: KernelData, kernel: Kernel, dtype: DTypeLike) -> None:
        if dtype is np.float32:
            data.prefer_lattice(kernel)
        points = data.points(dtype)
        if not np.isfinite(points.norms.max()):
            points = data.points(np.float64)
        self.data, self.kernel, self.compiled = data, kernel, kernel.compiled(points)
        self.entry_cost = entry_cost(points) * 4 / points.values.itemsize
        with np.errstate(over="ignore", invalid="ignore"):
            self.rounding = kernel.rounding(points, self.compiled)
        self.worst_rounding = float(self.rounding.max())
        if not self.worst_rounding < _LARGEST_VALUE:
            raise InputError(OVERFLOW)
        sample = np.sort(self.rounding[:: 1 + len(self.rounding) // 100])
        self.typical_rounding = float(sample[3 * len(sample) // 4])  # Wild rows do not move it.
        self.on_demand_entries = _on_demand_entries(points)

    def fill(self, rows: Indices, columns: Indices, out: Array, threads: int) -> Array:
        """K(rows, columns) into `out`, whose rows are padded to whole strips."""
        dtype = out.dtype.type
        sources = self.data.select(rows, dtype)
        targets = sources if columns is rows else self.data.select(columns, dtype)
        return kernel_values(self.compiled, sources, targets, threads, out)
