"""The variables still in play, and the choice of the next block among them.

Shrinking sets aside variables that rest at a bound with no wish to leave it. Their rows' products
then go stale, and catch up when the variables are restored.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.runtime.jit import allocation_free
from zerogap.svm.dual_qp import DualProblem

# Each shrink costs a catching-up of its own, so it must set aside at least this share.
_WORTHWHILE_SHRINK = 0.15
_LUCK_PERIOD = 1 << 14
_GREED = 3  # A violator's chance of a place in the block grows as this power of its excess.


class Stale(NamedTuple):
    """Rows set aside, when the rows that stayed (`sources`) had these coefficients."""

    targets: Indices
    sources: Indices
    coefficients: Floats


@allocation_free
def _survey(
    problem: DualProblem, beta: Floats, products: Floats, variables: Indices, urges: Floats
) -> tuple[float, float, float]:
    """Fill `urges` with the scores of those that can rise, over the negated scores of those
    that can fall. Returns the highest of either, whose sum is the group's violation, and the
    level at which scores are likely to settle."""
    highest_rise = highest_fall = -np.inf
    free, summed = 0, 0.0
    for k in range(len(variables)):
        v = np.uintp(variables[k])
        score = -(products[np.uintp(problem.rows[v])] + problem.linear[v])
        rises, falls = beta[v] < problem.upper[v], beta[v] > problem.lower[v]
        rise = urges[0, k] = score if rises else -np.inf
        fall = urges[1, k] = -score if falls else -np.inf
        if rise > highest_rise or fall > highest_fall:
            highest_rise, highest_fall = max(highest_rise, rise), max(highest_fall, fall)
        free += rises & falls
        summed += score * (rises & falls)
    return highest_rise, highest_fall, summed / free if free else (highest_rise - highest_fall) / 2


@allocation_free
def _draw(
    variables: Indices,
    urges: Floats,
    level: float,
    luck: Floats,
    best: Floats,
    taken: Array,
    picks: Indices,
) -> None:
    """Deal the variables into the buckets of `picks`, and take each bucket's worst violator that
    is not yet taken, with its excess over `level` scaled by luck."""
    for bucket in range(len(picks)):
        best[bucket], picks[bucket] = 0, -1
    for first in range(0, len(variables), len(picks)):
        for bucket in range(min(len(picks), len(variables) - first)):
            k = np.uintp(first + bucket)
            merit = (urges[k] - level) * luck[k % np.uintp(_LUCK_PERIOD)]
            if merit > best[bucket] and not taken[variables[k]]:
                best[bucket], picks[bucket] = merit, variables[k]
    for v in picks:
        taken[v] = True


@cache
def _luck() -> Floats:
    """Factors that make a bucket's draw proportional to a power of the excess; always the same."""
    return np.random.default_rng(0).exponential(size=2 * _LUCK_PERIOD) ** (-1 / _GREED)


class _Group:
    """One group's active variables, as last surveyed."""

    def __init__(self, variables: Indices) -> None:
        self.variables = variables

    def survey(self, problem: DualProblem, beta: Floats, products: Floats) -> float:
        self.urges = np.empty((2, len(self.variables)))
        *self.highest, self.level = _survey(problem, beta, products, self.variables, self.urges)
        return sum(self.highest)

    def in_contention(self) -> Array:
        """Which variables are free, or part of a violating pair."""
        rises, falls = self.urges
        return (rises >= -self.highest[1]) | (falls >= -self.highest[0]) | (rises == -falls)  # type: ignore[no-any-return]

    def keep(self, wanted: Array) -> None:
        self.variables, self.urges = self.variables[wanted], self.urges.compress(wanted, axis=1)


class ActiveSet:
    def __init__(self, problem: DualProblem, n_rows: int) -> None:
        self._problem, self._n_rows = problem, n_rows
        self._stale: list[Stale] = []
        self._turn = 0
        self.restore()

    def __len__(self) -> int:
        return sum(len(group.variables) for group in self._groups)

    @property
    def is_shrunk(self) -> bool:
        return bool(self._stale)

    def restore(self) -> list[Stale]:
        """Bring every variable back. The caller makes the stale rows catch up."""
        self._groups = [_Group(np.arange(span.start, span.stop)) for span in self._problem.groups]
        self.rows = np.arange(self._n_rows)
        stale, self._stale = self._stale, []
        return stale

    def survey(self, beta: Floats, products: Floats) -> float:
        """The KKT violation. The methods below answer for the last survey."""
        return max(0.0, *(group.survey(self._problem, beta, products) for group in self._groups))

    def free(self) -> Indices:
        return np.concatenate([g.variables[g.urges[0] == -g.urges[1]] for g in self._groups])

    def contenders(self, coefficients: Floats | None, most: int) -> Indices | None:
        """The variables in contention, unless there are more than `most`.

        Given the rows' coefficients, it also sets the others aside if they are many.
        """
        masks = [group.in_contention() for group in self._groups]
        count = sum(map(np.count_nonzero, masks))
        pairs = list(zip(self._groups, masks, strict=True))
        few = np.concatenate([g.variables[mask] for g, mask in pairs]) if count <= most else None
        if coefficients is not None and count <= (1 - _WORTHWHILE_SHRINK) * len(self):
            needed = np.zeros(self._n_rows, bool)
            for group, mask in pairs:
                group.keep(mask)
                needed[self._problem.rows[group.variables]] = True
            leaving, self.rows = self.rows[~needed[self.rows]], needed.nonzero()[0]
            self._stale.append(Stale(leaving, self.rows, coefficients[self.rows]))
        return few

    def with_violators(self, kept: Indices, wanted: int) -> Indices:
        """`kept`, the worst violators, and about `wanted` others, sorted.

        These are drawn by lot, for the very worst tend to lie together and say the same thing.
        """
        self._turn += 1
        luck = _luck()[self._turn * 997 % _LUCK_PERIOD :]
        taken = np.zeros(len(self._problem.rows) + 1, bool)  # The last place is an empty bucket's.
        taken[kept] = True
        buckets = max(1, wanted // (2 * len(self._groups)))
        best, picks = np.empty(buckets), np.empty(buckets, np.intp)
        for group in self._groups:
            if sum(group.highest) > 0:
                for urges, level in zip(group.urges, (group.level, -group.level), strict=True):
                    taken[group.variables[urges.argmax()]] = True
                    _draw(group.variables, urges, level, luck, best, taken, picks)
        return taken[:-1].nonzero()[0]

    def doubtful_rows(self, errors: Floats) -> Indices:
        """The rows that could set the violation, were their products off by up to `errors`."""
        doubtful = np.zeros(self._n_rows, bool)
        for group in self._groups:
            rows = self._problem.rows[group.variables]
            own = errors[rows]
            for urges in group.urges:
                if (surely := (urges - own).max(initial=-np.inf)) > -np.inf:
                    doubtful[rows[urges + own >= surely]] = True
        return doubtful.nonzero()[0]
