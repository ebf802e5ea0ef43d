"""Kernel matrices and kernel sums of points, on as many threads as repay their waking."""

import threading
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.runtime.simd import aligned_empty, strip_length
from zerogap.runtime.threads import parallel_map
from zerogap.svm.kernels.points import Points
from zerogap.svm.kernels.tiles import NARROW, TILE, Form, Terms, Workspace, sweep

# Costs are counted in float32 multiplications of the dense tile; some 140 take a nanosecond.
_FUNCTION_COST = 14
_SPARSE_COST = 2
_COST_PER_THREAD = 8e6
_NOTHING = np.empty(0, np.intp)
NO_TERMS = Terms(np.empty(0), _NOTHING, _NOTHING)
_FIXED_PLACES = np.arange(1, NARROW + 1, dtype=np.int32)
_LARGEST_SCRATCH = 1 << 22  # Entries. Larger buffers are not kept after their use.
_scratch = threading.local()


class Selection(NamedTuple):
    points: Points
    rows: Indices

    @classmethod
    def all_of(cls, points: Points) -> "Selection":
        return cls(points, np.arange(len(points.norms)))


def scratch(name: str, size: int, dtype: Any) -> Array:
    """This thread's own buffer of that name. Fresh memory costs more than a small solve."""
    key = f"{name}{np.dtype(dtype).char}"
    buffer: Array | None = getattr(_scratch, key, None)
    if buffer is None or len(buffer) < size:
        buffer = aligned_empty((size,), dtype)
        if size <= _LARGEST_SCRATCH:
            setattr(_scratch, key, buffer)
    return buffer[:size]


def whole_strips(count: int, dtype: Any) -> int:
    return count + -count % strip_length(dtype)


def entry_cost(points: Points) -> float:
    """Of one kernel value between two of these points."""
    products = len(points.values) / max(len(points.norms), 1)
    products *= _SPARSE_COST if len(points.starts) else 1
    return (products + _FUNCTION_COST) * points.values.itemsize / 4


def single_sum(coefficients: Floats) -> Terms:
    return Terms(coefficients, _NOTHING, _NOTHING)


def several_sums(coefficients: Floats, sums: Indices) -> Terms:
    """From two arrays of sources by terms: each term's coefficient, and the sum that it is in."""
    present = coefficients != 0
    return Terms(coefficients[present], np.r_[0, np.cumsum(present.sum(1))], sums[present])


def kernel_sums(
    form: Form, sources: Selection, targets: Selection, terms: Terms, threads: int, n_sums: int = 1
) -> Floats:
    """Σ coefficient·K(source, target), as targets by sums."""
    totals = np.zeros((len(targets.rows), n_sums))
    nowhere = np.empty((0, 0), sources.points.values.dtype)
    _run(form, sources, targets, terms, totals, nowhere, threads)
    return totals


def kernel_values(
    form: Form, sources: Selection, targets: Selection, threads: int, out: Array | None = None
) -> Array:
    """K(sources, targets), with its rows padded to whole strips."""
    dtype = sources.points.values.dtype
    if out is None:
        out = aligned_empty((len(sources.rows), whole_strips(len(targets.rows), dtype)), dtype)
    _run(form, sources, targets, NO_TERMS, np.empty((0, 0)), out, threads)
    return out


def workspace(targets: Selection) -> Workspace:
    points, rows = targets
    dtype, features, places = points.values.dtype, points.width, _FIXED_PLACES
    strip = strip_length(dtype)
    if len(points.starts) and features > NARROW:  # A panel holds only the columns that it uses.
        longest = (points.starts[rows + 1] - points.starts[rows]).max(initial=0)
        features, places = min(features, strip * longest), np.zeros(features, np.int32)
    return Workspace(
        scratch("panel", (features + 2) * strip, dtype),
        scratch("tile", TILE * strip, dtype),
        np.empty(strip, np.intp),
        places,
    )


def _run(
    form: Form,
    sources: Selection,
    targets: Selection,
    terms: Terms,
    totals: Floats,
    values: Array,
    threads: int,
) -> None:
    tickets = np.zeros(1, np.intp)

    def work(_: int) -> None:
        sums = scratch("sums", totals.shape[1] * strip_length(values.dtype), np.float64)
        sweep(form, *sources, *targets, terms, totals, values, workspace(targets), sums, tickets)

    cost = len(sources.rows) * len(targets.rows) * entry_cost(sources.points)
    threads = max(1, min(threads, int(cost / _COST_PER_THREAD)))
    parallel_map(work, range(threads), threads)
