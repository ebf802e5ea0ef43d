"""Take fixed effects out of columns: their residuals from least squares on the indicators.

By the theorem of Frisch, Waugh and Lovell, least squares on these residuals gives the slopes and
the residuals of the fit that has an indicator for every level. The effect with the most levels is
eliminated exactly, by its groups' means, and `schur` solves for the others.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.data.groups import NO_WEIGHTS, add_by_group, components
from zerogap.errors import InputError
from zerogap.least_squares.effects import schur
from zerogap.least_squares.effects.schur import SchurComplement, weight_of
from zerogap.least_squares.factor import EPSILON
from zerogap.runtime.jit import fastmath
from zerogap.runtime.simd import SHORT, peek
from zerogap.runtime.threads import parallel_map, single_threaded_blas, thread_count

ROUNDING = 32 * EPSILON  # Of a column's length: residuals as short as this are nothing else.
_TOLERANCE = 1e-10  # Of the length of a column that has lost its means.
_SHRINKAGE = 1e-2  # A column that the other effects shorten more than this is solved again.
_CENTRED = 1e-13  # Of a column's length. Larger means would leave the equations inconsistent.
_MAX_SWEEPS = 3  # Each leaves only the rounding of the means that it removes.
_SAFE_LENGTHS = 1e-140, 1e140  # Their squares, and those of their errors, are in range.
_ROWS_FOR_THREADS = 20_000


class Projection(NamedTuple):
    residuals: Floats  # (columns, rows)
    effects: Floats  # (columns, levels): one effect's levels after another's, in the given order.
    lengths: Floats  # Of the columns as they were given.
    null: Floats  # (levels,): random effects that sum to zero in every row.


class Absorber:
    """`codes` has a row of int32 for each effect. Every level has a row of positive weight."""

    def __init__(
        self,
        codes: Array,
        sizes: Sequence[int],
        weights: Floats | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._codes, self._sizes = codes, list(sizes)
        self._weights = NO_WEIGHTS if weights is None else _plain(weights)
        self._threads = thread_count(n_jobs) if codes.shape[1] > _ROWS_FOR_THREADS else 1
        self._starts = np.cumsum([0, *sizes])
        self._order = np.argsort(np.negative(sizes), kind="stable")
        self._spans = [slice(*self._starts[way : way + 2]) for way in self._order]
        self._largest, self._others = self._spans[0], np.r_[(*self._spans[1:], slice(0, 0))]
        self.totals = np.zeros(self._starts[-1])  # Each level's weight.
        parallel_map(self._weigh, range(len(sizes)), self._threads)
        self._schur: SchurComplement | None = None

    def _weigh(self, way: int) -> None:
        add_by_group(self._codes[way], self._weights, self.totals[self._starts[way] :])

    @property
    def schur(self) -> SchurComplement:
        if self._schur is None:
            totals = np.concatenate([self.totals[span] for span in self._spans])
            self._schur = SchurComplement(
                self._codes, self._order, self._sizes, self._weights, totals, self._threads
            )
        return self._schur

    def release(self) -> None:
        """Free the memory of the sorted rows and the factors, until they are needed again."""
        self._schur = None

    def rank(self) -> int:
        """That of the indicators. With three or more large effects, it may be too high."""
        if len(self._sizes) > 1 and self.schur.rank is not None:
            return max(self._sizes) + self.schur.rank
        return rank_by_pairs(self._codes, self._sizes)

    def leverage(self) -> Floats:
        """Each row's leverage on the indicators, for a weight of one."""
        way = self._order[0]
        leverage: Floats = 1 / self.totals[self._largest][self._codes[way]]
        if len(self._sizes) > 1:
            for direction in self.schur.orthonormal_directions():
                column = np.zeros(len(leverage))
                self._finish(column, np.zeros_like(self.totals), direction)
                leverage += np.square(column)
        return leverage

    def _sweep(
        self, values: Floats, effects: Floats, taken: slice, summed: slice, out: Floats
    ) -> tuple[Floats, float]:
        """The sums by level and the length of the values less some of the effects."""
        sums, ways = np.zeros_like(self.totals), (self._order[taken], self._order[summed])
        squares = _sweep(
            values, self._weights, self._codes, self._starts, *ways, effects, sums, out
        )
        return sums, math.sqrt(squares)

    def subtract(self, values: Floats, effects: Floats) -> float:
        """Take the effects from the values, in place. Gives the most that one could still explain.

        That is zero if and only if what is left sums to zero within every level.
        """
        sums, _ = self._sweep(values, effects, _ALL, _ALL, values)
        squares = np.add.reduceat(sums * (sums / self.totals), self._starts[:-1])
        return math.sqrt(squares.max())

    def project(self, columns: Sequence[Floats], names: Sequence[str] | None = None) -> Projection:
        """Raises `InputError`, which names the column, if the iteration does not converge."""
        names = names or [f"column {place}" for place in range(len(columns))]
        residuals = np.empty((len(columns), self._codes.shape[1]))
        with single_threaded_blas():
            effects, lengths, shrinkage, null = self._project(columns, names, residuals, True)
            for place in np.flatnonzero(shrinkage < _SHRINKAGE).tolist():
                own = slice(place, place + 1)
                effects[own] += self._project(residuals[own], names[own], residuals[own], False)[0]
        return Projection(residuals, effects, lengths, null)

    def _project(
        self,
        columns: Sequence[Floats] | Floats,
        names: Sequence[str],
        out: Floats,
        with_null: bool,
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The effects, the columns' lengths, the shares of them that are left, and `null`."""
        count, null = len(columns), np.zeros_like(self.totals)
        effects = np.zeros((count, len(self.totals)))
        jobs = [
            partial(self._centre, *job) for job in zip(columns, names, effects, out, strict=True)
        ]
        if len(self._sizes) > 1:
            jobs.insert(0, lambda: self.schur)  # type: ignore[arg-type]
        found = parallel_map(lambda job: job(), jobs, self._threads)[-count:]
        rights, lengths, centred = (list(part) for part in zip(*found, strict=True))
        if len(self._sizes) == 1:
            return effects, np.array(lengths), np.ones(count), null
        errors = [_TOLERANCE * length for length in centred]
        if with_null:  # Random effects, less a fit of their own sums, make sums of zero.
            probe = np.zeros((self.schur.size, SHORT))
            probe[:, 0] = np.random.default_rng(0).normal(size=len(probe))
            rights.append(self.schur.times(probe)[:, 0])
            errors.append(_TOLERANCE * math.sqrt(self.totals[self._largest].sum()))
        solutions = self._solve(rights, errors, [*names, "the effects"])
        finishing = list(zip(out, effects, solutions, strict=False))
        if with_null:
            finishing.append((None, null, probe[:, 0] - solutions[-1]))
        left = parallel_map(lambda job: self._finish(*job), finishing, self._threads)[:count]
        shares = [now / then if then else 1.0 for now, then in zip(left, centred, strict=True)]
        return effects, np.array(lengths), np.array(shares), null

    def _centre(
        self, values: Floats, name: str, effects: Floats, out: Floats
    ) -> tuple[Floats, float, float]:
        """Remove the largest effect. Gives the others' sums, and the lengths before and after."""
        values, largest, totals = _plain(values), self._largest, self.totals[self._largest]
        sums, length = self._sweep(values, effects, _NONE, _FIRST, _NO_ROWS)
        if not _SAFE_LENGTHS[0] < length < _SAFE_LENGTHS[1] and values.any():
            raise InputError(f"{name} is too large or too small for sums of squares: rescale it.")
        means = np.zeros_like(effects)
        for _ in range(_MAX_SWEEPS):
            means[largest] = sums[largest] / totals
            effects += means
            sums, centred = self._sweep(values, means, _FIRST, _ALL, out)
            if centred <= ROUNDING * length:
                return np.zeros(len(self._others)), length, 0.0
            if sums[largest] @ (sums[largest] / totals) <= (_CENTRED * centred) ** 2:
                break
            values = out
        return sums[self._others], length, centred

    def _solve(self, rights: list[Floats], errors: list[float], names: list[str]) -> list[Floats]:
        solutions: list[Floats] = []
        for first in range(0, len(rights), SHORT):
            own = slice(first, first + SHORT)
            right, allowed = np.zeros((self.schur.size, SHORT)), np.zeros(SHORT)
            count = len(rights[own])
            right[:, :count], allowed[:count] = np.transpose(rights[own]), errors[own]
            if (solution := self.schur.solve(right, allowed)) is None:
                raise InputError(
                    f"Absorbing the effects from {', '.join(names[own])} did not converge in "
                    f"{schur.MAX_STEPS} steps: their levels are too weakly connected, or the "
                    "weights too unequal. Leave out an effect, or merge some of its levels."
                )
            solutions += list(solution.T[:count])
        return solutions

    def _finish(self, values: Floats | None, effects: Floats, others: Floats) -> float:
        """Take the other effects out of centred values, or out of zeros, and centre them again."""
        steps = np.zeros_like(effects)
        steps[self._others] = others
        sums, _ = self._sweep(
            _NO_ROWS if values is None else values, steps, _REST, _FIRST, _NO_ROWS
        )
        steps[self._largest] = sums[self._largest] / self.totals[self._largest]
        effects += steps
        return 0.0 if values is None else self._sweep(values, steps, _ALL, _NONE, values)[1]


# Of the effects, from the largest to the smallest.
_ALL, _FIRST, _REST, _NONE = slice(None), slice(1), slice(1, None), slice(0)
_NO_ROWS = np.empty(0)


def _plain(values: Floats) -> Floats:
    """Contiguous and writable, so that one compiled signature serves all callers."""
    return np.require(values, float, ["C", "W"])


def rank_by_pairs(codes: Array | Sequence[Array], sizes: Sequence[int]) -> int:
    """Each effect repeats a larger one once in each connected component that they form.

    That is the exact rank for two effects (Abowd, Creecy and Kramarz, 2002), and else a bound.
    """
    order, rank = np.argsort(np.negative(sizes), kind="stable"), sum(sizes)
    for place, way in enumerate(order):
        pairs = (
            components(codes[big], sizes[big], codes[way], sizes[way]) for big in order[:place]
        )
        rank -= max((int((roots == np.arange(len(roots))).sum()) for _, roots in pairs), default=0)
    return rank


_CHUNK = 512  # Rows whose residuals stay in the first cache between effects.


@fastmath
def _sweep(
    values: Floats,
    weights: Floats,
    codes: Array,
    starts: Array,
    taken: Array,
    summed: Array,
    effects: Floats,
    sums: Floats,
    out: Floats,
) -> float:
    """Subtract the `taken` effects, add up by the levels of the `summed`, and give the squares.

    Empty `values` are zeros, and an empty `out` is not written.
    """
    n_rows, squares, chunk = codes.shape[1], 0.0, np.empty(_CHUNK)
    for first in range(0, n_rows, _CHUNK):
        count = min(_CHUNK, n_rows - first)
        for at in range(count):
            chunk[at] = peek(values, first + at) if len(values) else 0.0
        for way in taken:
            start, offset = starts[way], way * n_rows + first
            for at in range(count):
                chunk[at] -= peek(effects, start + peek(codes, offset + at))
        if len(out):
            for at in range(count):
                out[np.uint64(first + at)] = chunk[at]
        for at in range(count):
            weighted = chunk[at] * weight_of(weights, first + at)
            squares += weighted * chunk[at]
            chunk[at] = weighted
        for way in summed:
            start, offset = starts[way], way * n_rows + first
            quarter = count // 4  # Neighbouring rows often share a level, and would wait for it.
            for step in range(quarter):
                for part in range(4):
                    at = step + part * quarter
                    sums[np.uint64(start + peek(codes, offset + at))] += peek(chunk, at)
            for at in range(4 * quarter, count):
                sums[np.uint64(start + peek(codes, offset + at))] += chunk[at]
    return squares
