"""The normal equations of several fixed effects, once the one with the most levels is eliminated.

With A the indicators of that effect, B those of the others and W the weights, this is the Schur
complement S = BᵀWB - BᵀWA(AᵀWA)⁻¹AᵀWB. It can fill in, so it is applied through the rows, or
through the cells in which they repeat each other. It is solved by conjugate gradients, `SHORT`
right-hand sides at a time.

The preconditioner is S's own Cholesky factor if S is small. Otherwise it treats each effect alone,
whose block of S is a graph's Laplacian: by its diagonal where the graph is well connected, and else
by an approximate factor.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.linalg import cholesky
from zerogap.linalg.laplacian import ApproximateCholesky
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import SHORT, add_to, aligned_empty, load_short, peek, prefetch
from zerogap.runtime.threads import parallel_map

MAX_STEPS = 5000
_DENSE_LEVELS, _DENSE_PRODUCTS = 600, 1e8  # Within both, S takes a few milliseconds to factor.
_LEAST_PIVOT = 1e-11  # Of a level's weight. Less than this is rounding.
_WINDOW, _FAST_DECAY = (
    4,
    1e-3,
)  # On a well-connected graph, so many steps shrink the squares by more.
_CELLS_PER_LEVEL = 200  # With more, a graph is seldom what makes the steps slow.
_PATIENCE = 80  # After so many steps, such a graph gets its factor too.
_FEW_LEVELS = 64  # Conjugate gradients resolve so few, however they are connected.
_ROWS_PER_EDGE = 10  # With more, an approximate factor costs less than a few steps.
_SUMMED_AT_ONCE = 2048  # Groups. One long sum would gather enough rounding to hide S's rank.
_CACHED_LEVELS, _AHEAD = 1 << 15, 32  # More levels outgrow the cache, and are fetched rows ahead.
_ROWS_PER_THREAD = 50_000


class SchurComplement:
    """`codes` has a row for each effect, of `sizes` levels, and the first in `order` is eliminated.

    `weights` is empty if there are none. `totals` is the weight of every level, in that order.
    """

    def __init__(
        self,
        codes: Array,
        order: Array,
        sizes: list[int],
        weights: Floats,
        totals: Floats,
        threads: int,
    ) -> None:
        sizes = [sizes[effect] for effect in order]
        self._edges = np.cumsum([0, *sizes[1:]])
        self._group_weights, self._level_weights = np.split(totals, sizes[:1])
        self.size, n_rows = len(self._level_weights), codes.shape[1]
        starts, levels = np.zeros(sizes[0] + 2, np.uint64), np.empty((n_rows, len(codes) - 1), "u4")
        sorted_weights = np.empty_like(weights)
        _sort_rows(codes, order, self._edges, weights, starts, levels, sorted_weights)
        self._rows = starts[:-1], levels, sorted_weights
        self._threads = max(1, min(threads, n_rows // _ROWS_PER_THREAD))
        self._apply_through(*self._rows, self._group_weights)
        self._border: Floats | None = None  # S's last columns, if the rows leave them out.
        self.steps = 0
        self.rank: int | None = None  # Known only if S was factored.
        self._factors: dict[int, ApproximateCholesky] = {}
        self._inverse_diagonal, self._n_cells = np.zeros((self.size, SHORT)), [0] * len(sizes[1:])
        most_cells = np.minimum(np.diff(starts[:-1]) * float(levels.shape[1]), self.size).sum()
        n_last = self.size - sizes[1]
        if self.size <= _DENSE_LEVELS and most_cells * self.size <= _DENSE_PRODUCTS:
            self._factor_densely()
            return
        if n_last <= _FEW_LEVELS < sizes[1] and n_last * self.size <= 2 * n_rows:
            self._compress()
        else:
            parallel_map(self._take_diagonal, range(levels.shape[1]), self._threads)
        self._factor_sparsely(n_rows // _ROWS_PER_EDGE, _CELLS_PER_LEVEL)

    def _apply_through(self, starts: Array, levels: Array, weights: Floats, totals: Floats) -> None:
        shares = np.linspace(0, starts[-1], self._threads + 1).astype(np.uint64)
        self._parts = list(pairwise(np.searchsorted(starts, shares).tolist()))
        self._operands = starts, levels, weights, totals

    def _compress(self) -> None:
        """For workers, firms and years: only those who move matter, and the years' columns."""
        first = int(self._edges[1])

        def cells() -> None:
            starts, ends, weights = self._cells(0, self._take_diagonal(0))[2]
            totals = np.add.reduceat(weights, starts[:-1])
            self._apply_through(
                starts.astype(np.uint64), ends.astype("u4")[:, None], weights, totals
            )

        def border() -> None:
            self._border = self._columns_from(first)
            self._invert(np.append(np.zeros(first), self._border[first:].diagonal()))

        parallel_map(
            lambda job: job(), [cells, border] if first < self.size else [cells], self._threads
        )

    def _columns_from(self, first: int) -> Floats:
        matrix, corner = (
            np.zeros((self.size, self.size - first)),
            np.zeros((self.size - first,) * 2),
        )
        work = np.zeros(self.size), np.empty(self.size + 1, np.uint32)
        for start in range(0, len(self._group_weights), _SUMMED_AT_ONCE):
            totals = self._group_weights[start : start + _SUMMED_AT_ONCE]
            _form(self._rows[0][start:], *self._rows[1:], totals, *work, matrix)
            corner += matrix[first:]
            matrix[first:] = 0
        matrix[first:] = corner
        return matrix

    def _factor_densely(self) -> None:
        scale = 1 / np.sqrt(self._level_weights)
        matrix = self._columns_from(0) * np.outer(scale, scale)
        self._pivots, self._triangle = np.empty(0, np.intp), np.empty((0, 0))
        if matrix.diagonal().max() > _LEAST_PIVOT:  # LAPACK takes any first pivot above zero.
            order, triangle = cholesky.pivoted_factor(matrix, _LEAST_PIVOT)
            self._pivots = order[: len(triangle)]
            self._triangle = np.asfortranarray(triangle / scale[self._pivots])
        self.rank = len(self._pivots)

    def orthonormal_directions(self) -> Floats:
        """Rows v such that the vectors Bv, less their groups' means, are an orthonormal basis."""
        if self.rank is None:
            raise InputError(
                "These errors need each row's leverage, which is out of reach when the effects "
                f"beside the largest have so many levels ({self.size:,}). Use HC1 or clusters."
            )
        directions = np.zeros((self.rank, self.size))
        directions[:, self._pivots] = np.linalg.inv(self._triangle).T
        return directions

    def _cells(self, effect: int, count: int) -> tuple[Floats, int, tuple[Array, Array, Floats]]:
        """One effect's diagonal, the number of its cells, and those cells if `count` is that."""
        starts = np.zeros(count // 2 + 1, np.int64)
        ends, weights = np.empty(count, np.int64), np.empty(count)
        diagonal, work = np.zeros(self.size), (np.zeros(self.size), np.empty(self.size + 1, "u4"))
        count, n_stars = _tabulate(
            *self._rows, effect, self._group_weights, *work, diagonal, starts, ends, weights
        )
        return diagonal, count, (starts[: n_stars + 1], ends - self._edges[effect], weights)

    def _take_diagonal(self, effect: int) -> int:
        diagonal, self._n_cells[effect], _ = self._cells(effect, 0)
        self._invert(diagonal)
        return self._n_cells[effect]

    def _invert(self, diagonal: Floats) -> None:
        linked = np.flatnonzero(diagonal > _LEAST_PIVOT * self._level_weights)
        self._inverse_diagonal[linked] = 1 / diagonal[linked, None]

    def _factor_sparsely(self, most_cells: float, most_per_level: float) -> bool:
        """Whether any effect got an approximate factor that it lacked."""

        def factor(effect: int) -> ApproximateCholesky:
            stars = self._cells(effect, self._n_cells[effect])[2]
            return ApproximateCholesky(*stars, int(sizes[effect]))

        sizes = np.diff(self._edges)
        wanted = [
            effect
            for effect, count in enumerate(self._n_cells)
            if effect not in self._factors
            and sizes[effect] > _FEW_LEVELS
            and 0 < count <= min(most_cells, most_per_level * sizes[effect])
        ]
        self._factors |= zip(wanted, parallel_map(factor, wanted, self._threads), strict=True)
        return bool(wanted)

    def _precondition(self, residuals: Floats) -> Floats:
        if self.rank is not None:
            scaled = np.zeros_like(residuals)
            if self.rank:
                pivots = self._pivots
                scaled[pivots] = cholesky.solve_factored(self._triangle, residuals[pivots])
            return scaled
        scaled = residuals * self._inverse_diagonal
        for effect, factor in self._factors.items():
            own = slice(*self._edges[effect : effect + 2])
            scaled[own] = factor.solve(residuals[own])
        return scaled

    def times(self, vectors: Floats) -> Floats:
        """S·vectors, of `SHORT` columns."""

        def part(groups: tuple[int, int]) -> Floats:
            image = aligned_empty(vectors.shape, float)
            image.fill(0)
            _apply(*self._operands, *groups, aligned, image)
            return image  # type: ignore[no-any-return]

        aligned = aligned_empty(vectors.shape, float)
        aligned[:] = vectors
        total, *others = parallel_map(part, self._parts, len(self._parts))
        for other in others:
            total += other
        if self._border is not None:
            first = self._edges[1]
            total += self._border @ vectors[first:]
            total[first:] += self._border[:first].T @ vectors[:first]
        return total

    def solve(self, right: Floats, errors: Floats) -> Floats | None:
        """A solution whose fitted values lie within about `errors` of the best, column by column.

        None if `MAX_STEPS` do not find one.
        """
        solution, residuals = np.zeros_like(right), right.copy()
        directions, previous = np.zeros_like(right), np.full(SHORT, np.inf)
        history: list[Floats] = []
        for step in range(MAX_STEPS):
            is_slow = step > _WINDOW and (history[-1] > _FAST_DECAY * history[-1 - _WINDOW]).any()
            per_level = _CELLS_PER_LEVEL if step < _PATIENCE else np.inf
            if is_slow and self.rank is None and self._factor_sparsely(np.inf, per_level):
                previous = np.full(SHORT, np.inf)  # Another preconditioner means a fresh start.
            scaled = self._precondition(residuals)
            squares = _dots(residuals, scaled)
            if not (is_open := squares > np.square(errors)).any():
                self.steps += step
                return solution
            history.append(squares := np.where(is_open, squares, 0))
            directions = _scale(directions, squares / previous) + scaled
            images = self.times(directions)
            curvatures = _dots(directions, images)
            if not (curvatures[is_open] > 0).all():
                break
            lengths = squares / np.where(is_open, curvatures, 1)
            solution += _scale(directions, lengths)
            residuals -= _scale(images, lengths)
            previous = np.where(is_open, squares, np.inf)
        return None


# On so few columns, a matrix product is several times as fast as NumPy's broadcasting.
def _dots(left: Floats, right: Floats) -> Floats:
    return (left.T @ right).diagonal()


def _scale(columns: Floats, factors: Floats) -> Floats:
    return columns @ np.diag(factors)


@allocation_free
def _sort_rows(
    codes: Array,
    order: Array,
    edges: Array,
    weights: Floats,
    starts: Array,
    levels: Array,
    in_order: Floats,
) -> None:
    """A counting sort by the first effect. The others' levels are numbered one after another."""
    groups = codes[order[0]]
    for group in groups:
        starts[group + 2] += np.uint64(1)
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for row in range(codes.shape[1]):
        place = starts[groups[row] + 1]
        starts[groups[row] + 1] += np.uint64(1)
        for effect in range(levels.shape[1]):
            levels[place, effect] = edges[effect] + codes[order[effect + 1], row]
        if len(weights):
            in_order[place] = weights[row]


@inlined
def weight_of(weights: Floats, row: int) -> float:
    return peek(weights, row) if len(weights) else 1.0


@inlined
def _level_ahead(levels: Array, row: Any) -> Any:
    """The first level of a row that comes soon. Fetching its data now hides the wait for memory."""
    ahead: Any = np.int64(row) + _AHEAD
    return levels[min(ahead, len(levels) - 1), 0]


@inlined
def _apply_to_groups(
    starts: Array,
    levels: Array,
    weights: Floats,
    totals: Floats,
    first: int,
    last: int,
    vectors: Floats,
    image: Floats,
    width: Any,
) -> None:
    zero = load_short(image, 0) * 0.0
    for group in range(first, last):
        begin, end = np.int64(starts[group]), np.int64(starts[group + 1])
        mean = zero
        for row in range(begin, end):
            if len(vectors) > _CACHED_LEVELS:
                prefetch(vectors, SHORT * _level_ahead(levels, row))
                prefetch(image, SHORT * _level_ahead(levels, row))
            value = load_short(vectors, SHORT * peek(levels, row * width))
            for effect in range(1, width):
                value += load_short(vectors, SHORT * peek(levels, row * width + effect))
            mean += value * peek(weights, row) if len(weights) else value
        mean = mean * (-1 / totals[group])
        for row in range(begin, end):
            value = mean
            for effect in range(width):
                value += load_short(vectors, SHORT * peek(levels, row * width + effect))
            if len(weights):
                value = value * peek(weights, row)
            for effect in range(width):
                add_to(image, SHORT * peek(levels, row * width + effect), value)


@allocation_free
def _apply(
    starts: Array,
    levels: Array,
    weights: Floats,
    totals: Floats,
    first: int,
    last: int,
    vectors: Floats,
    image: Floats,
) -> None:
    """Add BᵀW(Bv less its mean in each group). A constant width lets the inner loops unroll."""
    width = levels.shape[1]
    if width == 1:
        _apply_to_groups(starts, levels, weights, totals, first, last, vectors, image, np.int64(1))
    elif width == 2:
        _apply_to_groups(starts, levels, weights, totals, first, last, vectors, image, np.int64(2))
    else:
        _apply_to_groups(starts, levels, weights, totals, first, last, vectors, image, width)


@inlined
def _count(sums: Floats, touched: Array, count: Any, level: int, weight: float) -> Any:
    """Add a row to its cell: the rows of one group that have one level."""
    touched[count] = level
    count += sums[level] == 0
    sums[level] += weight
    return count


@allocation_free
def _tabulate(
    starts: Array,
    levels: Array,
    weights: Floats,
    effect: int,
    totals: Floats,
    sums: Floats,
    touched: Array,
    diagonal: Floats,
    stars: Array,
    ends: Array,
    cells: Floats,
) -> tuple[int, int]:
    """The cells of the groups that have more than one. They are stored if there is room."""
    n_cells = n_stars = 0
    for group in range(len(totals)):
        count = np.int64(0)
        for row in range(starts[group], starts[group + 1]):
            if len(sums) > _CACHED_LEVELS:
                prefetch(sums, _level_ahead(levels, row))
                prefetch(diagonal, _level_ahead(levels, row))
            count = _count(sums, touched, count, levels[row, effect], weight_of(weights, row))
        share = 1 / totals[group]
        for at in range(count):
            level = touched[at]
            if count > 1:
                diagonal[level] += sums[level] * (1 - sums[level] * share)
                if len(ends):
                    ends[n_cells], cells[n_cells] = level, sums[level]
                n_cells += 1
            sums[level] = 0
        if count > 1 and len(ends):
            n_stars += 1
            stars[n_stars] = n_cells
    return n_cells, n_stars


@allocation_free
def _form(
    starts: Array,
    levels: Array,
    weights: Floats,
    totals: Floats,
    sums: Floats,
    touched: Array,
    matrix: Floats,
) -> None:
    """Add these groups' part of S's last columns."""
    width = matrix.shape[1]
    first = len(sums) - width
    for group in range(len(totals)):
        count = np.int64(0)
        for row in range(starts[group], starts[group + 1]):
            weight = weight_of(weights, row)
            if len(sums) > _CACHED_LEVELS:
                prefetch(sums, _level_ahead(levels, row))
                prefetch(matrix, width * _level_ahead(levels, row))
                prefetch(matrix, width * _level_ahead(levels, row) + width - 1)
            for effect in range(levels.shape[1]):
                level = levels[row, effect]
                count = _count(sums, touched, count, level, weight)
                for other in range(1 if first else 0, levels.shape[1]):
                    matrix[level, np.uint64(levels[row, other] - first)] += weight
        for at in range(count):
            level = touched[at]
            share = sums[level] / totals[group]
            whole = width - width % SHORT
            for column in range(0, whole, SHORT):
                add_to(matrix, level * width + column, load_short(sums, first + column) * -share)
            for column in range(whole, width):
                matrix[level, np.uint64(column)] -= share * peek(sums, first + column)
        for at in range(count):
            sums[touched[at]] = 0
