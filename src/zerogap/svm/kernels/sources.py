"""Where the solver's kernel values come from. A source serves one sub-problem's rows."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.svm.kernels.evaluation import (
    Selection,
    entry_cost,
    kernel_sums,
    kernel_values,
    scratch,
    single_sum,
    whole_strips,
)
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.kernels.points import Points
from zerogap.svm.kernels.tiles import Form, pack_all

# Rows computed one at a time stream all their partners, which must then fit a core's own cache.
_ON_DEMAND_BYTES = 600_000
_LARGEST_BLOCK, _LARGEST_WHOLE_BLOCK = 2048, 512
_DEAR_ENTRY = 100  # A cost beyond which a block that is computed whole is best kept to half that.
LARGEST_LATE_BLOCK = 4096
# float32 is of no use once one kernel value can carry this many units of rounding.
_HOPELESS_ROUNDING = 1e5
_latest = threading.local()
_ALWAYS_CONVERTED = 1 << 20  # Entries.


class OnDemand(NamedTuple):
    """What the block solver needs to compute the rows that it touches, and only those."""

    form: Form
    points: Points
    rows: Indices
    panels: Array
    slots: Indices  # Where each row stands in the block's values, or -1; then the last slot in use.


class KernelBlock(NamedTuple):
    values: Array  # K among some rows, padded to whole strips; empty if they come on demand.
    on_demand: OnDemand | None = None


def blank_block(size: int, dtype: Any, padded_with_zeros: bool = True) -> Array:
    """Room for a block's values, which holds until this thread asks for another."""
    _latest.owner = None
    padded = whole_strips(size, dtype)
    values = scratch("block", size * padded, dtype).reshape(size, padded)
    values[: size * padded_with_zeros, size:] = 0
    return values


class KernelSource(ABC):
    """`dtype` is the precision asked for; a source may always answer more precisely."""

    threads = 1
    favours_shrinking = True
    convex = True  # False where K is known to be able to be indefinite.
    typical_rounding: float

    @abstractmethod
    def block(self, rows: Indices, dtype: Any) -> KernelBlock: ...

    def whole_block(self, rows: Indices) -> KernelBlock:
        """The float64 block of all a problem's variables. Solves in a row share its values."""
        if getattr(_latest, "owner", None) != (weakref.ref(self), len(rows)):
            self._whole[threading.get_ident()] = self.block(rows, np.float64)
            _latest.owner = weakref.ref(self), len(rows)
        return self._whole[threading.get_ident()]

    @cached_property
    def _whole(self) -> dict[int, KernelBlock]:
        return {}

    @abstractmethod
    def matrix(self, rows: Indices) -> Floats:
        """K among `rows`, in float64."""

    @abstractmethod
    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: Any) -> Floats:
        """K(targets, sources) · weights."""

    @property
    @abstractmethod
    def rounding(self) -> Floats:
        """For each row, the units of rounding error that its kernel values may carry."""

    @property
    @abstractmethod
    def entry_cost(self) -> float: ...

    @property
    def suits_float32(self) -> bool:
        return bool(1e-20 < self.rounding.max() < _HOPELESS_ROUNDING)

    def largest_block(self, dtype: Any, late: bool = False) -> int:
        """How many variables are better solved at once than in turns."""
        return _LARGEST_WHOLE_BLOCK // (1 if self.entry_cost < _DEAR_ENTRY else 2)


class KernelData:
    """The training rows, converted on first use and shared by all sub-problems."""

    def __init__(self, X: Matrix, kernel: Kernel, threads: int, must_be_dense: bool) -> None:
        self.X, self._threads = X, threads
        self.frame = kernel.frame(X, must_be_dense)
        self._points: dict[Any, Points] = {}

    def points(self, dtype: Any) -> Points:
        if dtype not in self._points:
            with np.errstate(over="ignore"):  # Too large for float32 shows in the norms.
                self._points[dtype] = self.frame.points(self.X, dtype, threads=self._threads)
        return self._points[dtype]

    def select(self, rows: Indices, dtype: Any) -> Selection:
        """A few rows are converted alone, so that a check in float64 needs no second copy of X."""
        cheap = self.X.size < _ALWAYS_CONVERTED or 2 * len(rows) > self.X.shape[0]
        if cheap or dtype in self._points:
            return Selection(self.points(dtype), rows)
        return Selection.all_of(self.frame.points(self.X, dtype, rows))


class Formula:
    """A kernel function on the training rows."""

    def __init__(self, data: KernelData, kernel: Kernel, dtype: Any) -> None:
        points = data.points(dtype)
        if not np.isfinite(points.norms.max()):
            points = data.points(np.float64)
        self.data, self.kernel, self.form = data, kernel, kernel.form(points)
        self.entry_cost = entry_cost(points) * 4 / points.values.itemsize
        with np.errstate(over="ignore", invalid="ignore"):
            self.rounding = kernel.rounding(points, self.form)
        self.worst_rounding = float(self.rounding.max())
        if not self.worst_rounding < 1e150:
            raise InputError("The kernel's values overflow: scale the features, or lower gamma.")
        sample = np.sort(self.rounding[:: 1 + len(self.rounding) // 100])
        self.typical_rounding = float(sample[3 * len(sample) // 4])  # Wild rows do not move it.
        on_demand = data.frame.kept is None
        self.on_demand_entries = _ON_DEMAND_BYTES // (points.width + 2) if on_demand else 0
        # A search may know a quicker way to fill float32 values: (rows, columns, out, threads).
        self.recall: Callable[[Indices, Indices, Array, int], None] | None = None

    def fill(self, rows: Indices, columns: Indices, out: Array, threads: int) -> Array:
        """K(rows, columns) into `out`, whose rows are padded to whole strips."""
        dtype = out.dtype.type
        if self.recall is not None and dtype is np.float32:
            self.recall(rows, columns, out, threads)
            return out
        sources = self.data.select(rows, dtype)
        targets = sources if columns is rows else self.data.select(columns, dtype)
        return kernel_values(self.form, sources, targets, threads, out)


class Computed(KernelSource):
    """Computes each value whenever it is needed: with few features, faster than fetching it."""

    def __init__(self, formula: Formula, members: Indices, threads: int = 1) -> None:
        self.formula, self.members, self.threads = formula, members, threads
        self.convex = not formula.kernel.may_be_indefinite
        self.typical_rounding = formula.typical_rounding
        self._rounding: Floats | None = None

    @property
    def rounding(self) -> Floats:
        if self._rounding is None:
            self._rounding = self.formula.rounding[self.members]
        return self._rounding

    @property
    def entry_cost(self) -> float:
        return self.formula.entry_cost

    def _on_demand_limit(self, dtype: Any) -> int:
        return int(self.formula.on_demand_entries // np.dtype(dtype).itemsize)

    def largest_block(self, dtype: Any, late: bool = False) -> int:
        most = LARGEST_LATE_BLOCK if late and dtype == np.float32 else _LARGEST_BLOCK
        return max(super().largest_block(dtype), min(self._on_demand_limit(dtype), most))

    def _select(self, rows: Indices, dtype: Any) -> Selection:
        return self.formula.data.select(self.members[rows], dtype)

    def block(self, rows: Indices, dtype: Any) -> KernelBlock:
        chosen, values = self._select(rows, dtype), blank_block(len(rows), dtype, False)
        if len(rows) > self._on_demand_limit(dtype):
            return KernelBlock(
                kernel_values(self.formula.form, chosen, chosen, self.threads, values)
            )
        panels = scratch("panels", values.shape[1] * (chosen.points.width + 2), dtype)
        slots = np.empty(values.shape[1] + 1, np.intp)
        pack_all(*chosen, slots, panels)
        slots.fill(-1)
        return KernelBlock(values, OnDemand(self.formula.form, *chosen, panels, slots))

    def matrix(self, rows: Indices) -> Floats:
        chosen = self._select(rows, np.float64)
        return kernel_values(self.formula.form, chosen, chosen, self.threads)[:, : len(rows)].copy()

    def sums(self, sources: Indices, weights: Floats, targets: Indices, dtype: Any) -> Floats:
        sides = self._select(sources, dtype), self._select(targets, dtype)
        return kernel_sums(self.formula.form, *sides, single_sum(weights), self.threads)[:, 0]
