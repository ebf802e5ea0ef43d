"""Rows in the form that the compiled tiles read: shifted, contiguous and of one precision.

Rows are stored sparsely whenever that makes the tiles quicker, however they were given. A
standardised indicator column is a constant plus a sparse column, so a one-hot table is sparse about
its medians.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense, frozen
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.specs import DOT, Base
from zerogap.runtime.jit import compiled, fastmath, inlined
from zerogap.runtime.simd import Strip
from zerogap.runtime.threads import parallel_map, shares

NARROW = 1024  # Sparse rows of up to this many columns give each a fixed band in the panel.
# What a sparse product costs beside a dense one, by the cache that holds the panel of its columns.
_PRODUCT_COSTS = ((160, 1.4), (400, 2.1), (NARROW, 2.8), (np.inf, 4.0))
_SPARSE_ROW_COST = 4  # Rows of uneven lengths mislead the branch predictor.
_DISTANCE_COST = 2  # How much less sparse rows gain where the base is no product.
_CLEAR_GAIN = 0.8  # Of the dense cost: compressing takes time, and sparse rows pack more slowly.
_ALWAYS_DENSE = 50_000  # Entries.
_TABLE_PER_COLUMN = 64  # Entries of a look-up table. Columns further apart are found by bisection.
_SAMPLED_ROWS = 63
_ENTRIES_PER_THREAD = 500_000
_NO_STARTS = np.empty(0, np.intp)
_NO_COLUMNS = np.empty(0, np.int32)


class Points(NamedTuple):
    """Dense rows one after another, or compressed sparse rows when `starts` is not empty."""

    values: Array
    starts: Indices
    columns: Array
    width: int
    norms: Array  # Squared lengths; for sparse rows and a base of power 1, sums of magnitudes.
    # Sparse rows that were shifted although the base is x·z: x·z is their product plus the offset
    # of each, m·(x - m/2) for the origin m. Sparse rows and a distance: what rounding has left out
    # of `norms`. Otherwise empty.
    offsets: Array
    # Rows on a lattice: `values` holds integers of so many bits, which count multiples of `step`.
    step: float = 0.0
    bits: int = 0

    @classmethod
    def dense(cls, rows: Array, norms: Array) -> "Points":
        return cls(rows.reshape(-1), _NO_STARTS, _NO_COLUMNS, rows.shape[1], norms, norms[:0])


def sparse_cost(entries: float, width: int) -> float:
    """Of the product of a sparse row with so many entries, in multiplications of the dense tile."""
    each = next(cost for widest, cost in _PRODUCT_COSTS if width <= widest)
    return _SPARSE_ROW_COST + entries * each


@dataclass(frozen=True, eq=False)
class RowLayout:
    """The origin and storage that two sets of points must share to meet in a kernel.

    Kernels of distances do not mind the origin, and one amid the data spares their digits.
    """

    origin: Floats  # For sparse storage, only over `shifted`.
    base: Base
    cost: float  # Of the base of two rows, in multiplications of the dense tile.
    kept: Indices | None = None  # Sparse storage: the columns in use, which alone are numbered.
    shifted: Indices | None = None

    @classmethod
    def around(
        cls, X: Matrix, base: Base, must_be_dense: bool, may_shift_products: bool = False
    ) -> "RowLayout":
        """The quicker storage for X. A base x·z keeps the origin at zero unless it may shift."""
        centred = base.is_shift_invariant
        n_rows, width = X.shape
        if not must_be_dense and n_rows * width > _ALWAYS_DENSE:
            dense_cost = width if base.power == 2 else width / _DISTANCE_COST
            if is_sparse(X) and (cost := sparse_cost(X.nnz / n_rows, width)) < dense_cost:
                kept, counts = _column_counts(X)
                # Shifting a column that is mostly filled at most doubles its entries.
                shifted = kept[counts > n_rows / 2] if centred else kept[:0]
                return cls(_sparse_medians(X, shifted), base, cost, kept, shifted)
            sample, origin = sorted_sample(X), np.zeros(width)
            if centred or (may_shift_products and base is DOT):
                origin = _median(sample)
            if not centred:  # Products lose digits to a shift, so only sparseness justifies one.
                origin[(sample == origin).mean(0) < 0.5] = 0
            entries = np.count_nonzero(sample != origin) / len(sample)
            if (cost := sparse_cost(entries, width)) < _CLEAR_GAIN * dense_cost:
                shifted = origin.nonzero()[0]
                return cls(origin[shifted], base, cost, np.arange(width), shifted)
        return cls(middle(X) if centred else np.zeros(width), base, width)

    def points(
        self, X: Matrix, dtype: DTypeLike, rows: Indices | None = None, threads: int = 1
    ) -> Points:
        """All of X, or else the given rows of it."""
        if rows is None and not self.base.takes_negatives:
            _require_no_negatives(X)
        if is_sparse(X) and rows is not None:
            X, rows = X[rows], None
        if self.kept is not None and (is_sparse(X) or len(self.kept) < X.shape[1]):
            return self._sparse_points(X if rows is None else X[rows], dtype)
        X = frozen(dense(X))
        rows = np.arange(len(X)) if rows is None else rows
        threads = threads if len(rows) * X.shape[1] > _ENTRIES_PER_THREAD else 1
        if self.kept is not None:
            return self._compressed(X, dtype, rows, threads)
        values, norms = np.empty((len(rows), X.shape[1]), dtype), np.empty(len(rows), dtype)
        parallel_map(
            lambda at: _shift(X, rows[at], self.origin, values[at], norms[at]),
            shares(len(rows), threads),
            threads,
        )
        return Points.dense(values, norms)

    @cached_property
    def _whole_origin(self) -> Floats:
        """Of a sparse layout that keeps every column."""
        assert self.kept is not None
        origin = np.zeros(len(self.kept))
        origin[self.shifted] = self.origin
        return origin

    @property
    def _has_offsets(self) -> bool:
        return self.base is DOT and len(self.origin) > 0

    def _compressed(self, X: Array, dtype: DTypeLike, rows: Indices, threads: int) -> Points:
        starts, norms = np.zeros(len(rows) + 1, np.intp), np.empty(len(rows))
        origin, is_squared = self._whole_origin, self.base.power == 2
        parallel_map(
            lambda at: _count(X, rows[at], origin, is_squared, starts[1:][at], norms[at]),
            shares(len(rows), threads),
            threads,
        )
        starts = starts.cumsum()
        values, columns = np.empty(starts[-1], dtype), np.empty(starts[-1], np.int32)
        along = np.empty(len(rows) if self._has_offsets else 0)
        parallel_map(
            lambda at: _compress(
                X, rows[at], origin, starts[at.start :], values, columns, along[at]
            ),
            shares(len(rows), threads),
            threads,
        )
        lengths = self._lengths(norms, along, values, starts)
        return Points(values, starts, columns, len(origin), *lengths)

    def _lengths(
        self, norms: Floats, along: Floats, entries: Array, starts: Indices
    ) -> tuple[Array, Array]:
        """`Points.norms` and `offsets`, from shifted rows' lengths, their products with the origin
        and all their entries."""
        dtype = entries.dtype
        if self.base.is_distance:
            rounded = norms.astype(dtype)
            return rounded, _rounding_errors(rounded, entries, starts, self.base.power == 2)
        if not self._has_offsets:
            return norms.astype(dtype), np.empty(0, dtype)
        offsets = along + self.origin @ self.origin / 2
        return np.maximum(norms + 2 * offsets, 0).astype(dtype), offsets.astype(dtype)

    def _sparse_points(self, X: Matrix, dtype: DTypeLike) -> Points:
        from scipy.sparse import csr_array

        assert self.kept is not None and self.shifted is not None
        rows, n_rows = csr_array(X, dtype=np.float64), X.shape[0]
        if len(self.shifted):
            starts = np.arange(n_rows + 1) * len(self.shifted)
            entries = np.tile(self.origin, n_rows), np.tile(self.shifted, n_rows), starts
            rows = rows - csr_array(entries, shape=rows.shape)
        values, starts = rows.data.astype(dtype), rows.indptr.astype(np.intp)
        # A column outside the layout adds to a row's length, but never to a product.
        norms = _sparse_norms(values, starts, self.base.power == 2)
        along = rows @ self._whole_origin if self._has_offsets else norms[:0]
        lengths = self._lengths(norms, along, values, starts)
        columns = self._numbers_of(rows.indices)
        size = _drop_unnumbered(values, starts, columns)
        return Points(values[:size], starts, columns[:size], len(self.kept), *lengths)

    def _numbers_of(self, columns: Array) -> Array:
        """Each column's place in `kept`, or -1."""
        assert self.kept is not None
        if len(self.kept) == 0 or self.kept[-1] < _TABLE_PER_COLUMN * len(self.kept):
            return self._table.take(columns, mode="clip")
        numbers = self.kept.searchsorted(columns)
        return np.where(self.kept.take(numbers, mode="clip") == columns, numbers, -1).astype("i4")

    @cached_property
    def _table(self) -> Array:
        assert self.kept is not None
        table = np.full(self.kept.max(initial=0) + 2, -1, np.int32)
        table[self.kept] = np.arange(len(self.kept))
        return table


def gathered(points: Points, rows: Indices) -> Points:
    """Some sparse rows, copied together."""
    starts = np.zeros(len(rows) + 1, np.intp)
    np.cumsum(points.starts[rows + 1] - points.starts[rows], out=starts[1:])
    entries = np.arange(starts[-1]) + (points.starts[rows] - starts[:-1]).repeat(np.diff(starts))
    offsets = points.offsets[rows] if len(points.offsets) else points.offsets
    values, columns = points.values[entries], points.columns[entries]
    return Points(values, starts, columns, points.width, points.norms[rows], offsets)


def _require_no_negatives(X: Matrix) -> None:
    if X.size and (least := X.min()) < 0:
        raise InputError(
            "Negative values in data: the chi2 kernel is for counts and shares, but column "
            f"{X.argmin() % X.shape[1]} of X holds {least:g}. Do not centre the features."
        )


@fastmath
def _shift(X: Array, rows: Indices, origin: Floats, values: Array, norms: Array) -> None:
    for i in range(len(rows)):
        row, norm = np.uintp(rows[i]), 0.0
        for k in range(len(origin)):
            values[i, k] = X[row, k] - origin[k]
        # Beside the stores, the sum's order would depend on where the arrays happen to lie.
        for k in range(len(origin)):
            norm += np.float64(values[i, k]) ** 2
        norms[i] = norm


@fastmath
def _count(
    X: Array, rows: Indices, origin: Floats, is_squared: bool, counts: Indices, norms: Floats
) -> None:
    for i in range(len(rows)):
        row, count, norm = np.uintp(rows[i]), 0, 0.0
        for k in range(len(origin)):
            value = X[row, k] - origin[k]
            count += value != 0
            norm += value * value if is_squared else abs(value)
        counts[i], norms[i] = count, norm


@fastmath
def _compress(
    X: Array,
    rows: Indices,
    origin: Floats,
    starts: Indices,
    values: Array,
    columns: Array,
    along: Floats,
) -> None:
    """Store what differs from the origin and, if `along` has room, its product with the origin."""
    for i in range(len(rows)):
        row, at, stop = np.uintp(rows[i]), np.uintp(starts[i]), np.uintp(starts[i + 1])
        for k in range(len(origin)):
            if at == stop:
                break
            value = X[row, k] - origin[k]
            values[at], columns[at] = value, k  # A zero is overwritten: a branch would cost more.
            at += np.uintp(value != 0)
        if len(along):
            product = 0.0
            for k in range(len(origin)):
                product += (X[row, k] - origin[k]) * origin[k]
            along[i] = product


@fastmath
def _sparse_norms(values: Array, starts: Indices, is_squared: bool) -> Floats:
    norms = np.zeros(len(starts) - 1)
    for i in range(len(norms)):
        norm = 0.0
        for entry in range(starts[i], starts[i + 1]):
            value = np.float64(values[np.uintp(entry)])
            norm += value * value if is_squared else abs(value)
        norms[i] = norm
    return norms


@compiled
def _rounding_errors(norms: Array, values: Array, starts: Indices, is_squared: bool) -> Array:
    """The exact sum of each row's rounded terms, less its norm."""
    errors = np.zeros_like(norms)
    for i in range(len(norms)):
        rest, lost = norms[i], errors[i]
        for entry in range(starts[i], starts[i + 1]):
            value = values[np.uintp(entry)]
            rest, lost = subtracted(rest, lost, value * value if is_squared else abs(value))
        errors[i] = -(rest + lost)
    return errors


@inlined
def subtracted(rest: Strip, lost: Strip, term: Strip) -> tuple[Strip, Strip]:
    """Take one of its terms out of the sum `rest` + `lost`, by Dekker's error-free addition."""
    less = rest - term
    return less, lost + ((rest - less) - term)


@compiled
def _drop_unnumbered(values: Array, starts: Indices, columns: Array) -> int:
    """Close the gaps of the entries whose columns are -1. Returns how many are left."""
    at = first = 0
    for i in range(1, len(starts)):
        for entry in range(first, starts[i]):
            value, column = values[np.uintp(entry)], columns[np.uintp(entry)]
            values[np.uintp(at)], columns[np.uintp(at)] = value, column
            at += column >= 0
        first, starts[i] = starts[i], at
    return at


def _column_counts(X: Matrix) -> tuple[Indices, Indices]:
    if X.shape[1] > 4 * X.nnz:  # An entry for each column would outweigh the matrix itself.
        return np.unique(X.indices, return_counts=True)
    counts = np.bincount(X.indices, minlength=X.shape[1])
    kept = np.flatnonzero(counts > 0)
    return kept, counts[kept]


def _sparse_medians(X: Matrix, wanted: Indices) -> Floats:
    """Of some sorted columns, at no cost in the width of X."""
    if len(wanted) == 0:
        return np.empty(0)
    rows = X[:: 1 + X.shape[0] // _SAMPLED_ROWS]
    places = wanted.searchsorted(rows.indices)
    found = wanted.take(places, mode="clip") == rows.indices
    owners = np.arange(rows.shape[0]).repeat(np.diff(rows.indptr))
    sample = np.zeros((rows.shape[0], len(wanted)))
    sample[owners[found], places[found]] = rows.data[found]
    return _median(np.sort(sample, axis=0))


def sorted_sample(X: Matrix) -> Array:
    """Some rows, with each column sorted."""
    return np.sort(dense(X[:: 1 + X.shape[0] // _SAMPLED_ROWS]), axis=0)


def _median(sample: Array) -> Floats:
    """Of each column: a value that it holds, and the commonest if that fills over half of it."""
    return np.array(sample[len(sample) // 2], np.float64)


def middle(X: Matrix) -> Floats:
    """The mean of a sample of rows, less each column's extremes: wild rows do not drag it away."""
    if X.shape[0] == 0:
        return np.zeros(X.shape[1])
    sample = sorted_sample(X)
    trimmed = sample[len(sample) // 10 : len(sample) - len(sample) // 10]
    return trimmed.sum(0, np.float64) / len(trimmed)  # type: ignore[no-any-return]
