"""Working-set selection and shrinking. `dual_qp` defines scores, I_up, I_low, m and M.

Shrinking (Joachims, 1999, "Making large-scale SVM learning practical") sets aside the variables at
a bound that are in no violating pair. Their part of the gradient goes stale, and is reconstructed
when they are restored.

A working set holds the maximal violating pair and a random sample of the other violators, since the
very worst tend to lie together and to carry the same information.
"""

import copy
from functools import cache
from typing import Self

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.runtime.jit import allocation_free
from zerogap.svm.dual_qp import DualProblem
from zerogap.svm.smo.products import StaleRows

_SAMPLING_POWER = 3  # A violator's chance to be selected grows as this power of its violation.
_N_WEIGHTS = 1 << 14  # Random weights are reused with this period.
_WEIGHT_STRIDE = 997  # A prime: each selection starts this much further along them.


@allocation_free
def _scan(
    problem: DualProblem,
    beta: Floats,
    products: Floats,
    variables: Indices,
    up_scores: Floats,
    low_scores: Floats,
) -> tuple[float, float, float, int]:
    """Fill in the scores over I_up and the negated scores over I_low, with -∞ elsewhere.

    Returns m, -M, an estimate of the group's multiplier, and how many variables are free.
    """
    top_up = top_low = -np.inf
    free, summed = 0, 0.0
    for k in range(len(variables)):
        v = np.uintp(variables[k])
        score = -(products[np.uintp(problem.rows[v])] + problem.linear[v])
        in_up, in_low = beta[v] < problem.upper[v], beta[v] > problem.lower[v]
        up = up_scores[k] = score if in_up else -np.inf
        low = low_scores[k] = -score if in_low else -np.inf
        if up > top_up or low > top_low:
            top_up, top_low = max(top_up, up), max(top_low, low)
        # Without a branch, which the processor could not predict.
        free += in_up & in_low
        summed += score * (in_up & in_low)
    return top_up, top_low, summed / free if free else (top_up - top_low) / 2, free


@allocation_free
def _mark_candidates(
    up_scores: Floats, low_scores: Floats, top_up: float, top_low: float, marks: Array
) -> int:
    """Mark and count the variables that are free, or in a violating pair."""
    count = 0
    for k in range(len(marks)):
        up, low = up_scores[k], low_scores[k]
        marks[k] = is_candidate = (up >= -top_low) | (low >= -top_up) | (up == -low)
        count += is_candidate
    return count


@allocation_free
def _sample(
    variables: Indices,
    scores: Floats,
    level: float,
    weights: Floats,
    best: Floats,
    taken: Array,
    picks: Indices,
) -> None:
    """Deal the variables into the buckets of `picks`, and take each bucket's worst violator that
    is not yet taken, with its excess over `level` scaled by a random weight."""
    for bucket in range(len(picks)):
        best[bucket], picks[bucket] = 0, -1
    for first in range(0, len(variables), len(picks)):
        for bucket in range(min(len(picks), len(variables) - first)):
            k = np.uintp(first + bucket)
            merit = (scores[k] - level) * weights[k % np.uintp(_N_WEIGHTS)]
            if merit > best[bucket] and not taken[variables[k]]:
                best[bucket], picks[bucket] = merit, variables[k]
    for v in picks:
        taken[v] = True


@cache
def _random_weights() -> Floats:
    """Factors that make a bucket's draw proportional to a power of the violation."""
    return np.random.default_rng(0).exponential(size=2 * _N_WEIGHTS) ** (-1 / _SAMPLING_POWER)


class _Group:
    """One group's active variables, with what `_scan` last found of them."""

    def __init__(self, variables: Indices) -> None:
        self.variables = variables
        self.up_scores = self.low_scores = np.empty(0)
        self.top_up = self.top_low = self.multiplier = 0.0
        self.is_candidate, self.n_candidates, self.n_free = np.empty(0, bool), 0, 0

    def scan(self, problem: DualProblem, beta: Floats, products: Floats) -> float:
        """The group's KKT violation."""
        self.up_scores, self.low_scores = np.empty((2, len(self.variables)))
        self.top_up, self.top_low, self.multiplier, self.n_free = _scan(
            problem, beta, products, self.variables, self.up_scores, self.low_scores
        )
        self.mark_candidates()
        return self.top_up + self.top_low

    def is_free(self) -> Array:
        return np.equal(self.up_scores, -self.low_scores)

    def mark_candidates(self) -> None:
        self.is_candidate = np.empty(len(self.variables), bool)
        self.n_candidates = _mark_candidates(
            self.up_scores, self.low_scores, self.top_up, self.top_low, self.is_candidate
        )

    def keep_candidates(self) -> None:
        kept = self.is_candidate.nonzero()[0]
        self.variables, self.is_candidate = self.variables.take(kept), np.ones(len(kept), bool)
        self.up_scores, self.low_scores = self.up_scores.take(kept), self.low_scores.take(kept)


class ActiveVariables:
    """The variables that shrinking has not set aside, and their rows."""

    def __init__(self, problem: DualProblem, n_rows: int) -> None:
        self._problem, self._n_rows = problem, n_rows
        self._stale: list[StaleRows] = []
        self._n_selections = 0
        self.restore()

    def __len__(self) -> int:
        return sum(len(group.variables) for group in self._groups)

    @property
    def is_shrunk(self) -> bool:
        return bool(self._stale)

    def next_stale(self) -> StaleRows:
        """Each set of rows that were set aside, in turn."""
        self._stale.append(self._stale.pop(0))
        return self._stale[-1]

    def restore(self) -> list[StaleRows]:
        """Bring every variable back. The caller reconstructs the stale rows' products."""
        self._groups = [_Group(np.arange(span.start, span.stop)) for span in self._problem.groups]
        self.rows = np.arange(self._n_rows)
        stale, self._stale = self._stale, []
        return stale

    def scan(self, beta: Floats, products: Floats) -> float:
        """The KKT violation. The methods below answer for the last scan."""
        return max(0.0, *(group.scan(self._problem, beta, products) for group in self._groups))

    def free(self) -> Indices:
        return np.concatenate([g.variables[g.is_free()] for g in self._groups])

    def n_free(self) -> int:
        return sum(group.n_free for group in self._groups)

    def n_candidates(self) -> int:
        return sum(group.n_candidates for group in self._groups)

    def candidates(self) -> Indices:
        """The variables that are free or in a violating pair."""
        return np.concatenate([g.variables[g.is_candidate] for g in self._groups])

    def keep_candidates(self) -> Indices:
        """Drop the other variables. Returns the rows that are left without any."""
        needed = np.zeros(self._n_rows, bool)
        for group in self._groups:
            group.keep_candidates()
            needed[self._problem.rows[group.variables]] = True
        stays = needed[self.rows]
        leaving, self.rows = self.rows.compress(~stays), self.rows.compress(stays)
        return leaving

    def shrink(self, coefficients: Floats) -> None:
        """Set aside all but the candidates, given the rows' coefficients."""
        leaving = self.keep_candidates()
        self._stale.append(StaleRows(leaving, self.rows, coefficients[self.rows]))

    def split(self, count: int) -> list[Self]:
        """Deal the rows into so many shards."""
        owners = np.empty(self._n_rows, np.int8)
        owners[self.rows] = np.arange(len(self.rows)) % count
        owned = [(g.variables, owners[self._problem.rows[g.variables]]) for g in self._groups]
        shards = [copy.copy(self) for _ in range(count)]
        for number, shard in enumerate(shards):
            shard.rows = self.rows[number::count].copy()
            shard._groups = [_Group(variables.compress(by == number)) for variables, by in owned]
        return shards

    def share_extremes(self, shards: list[Self]) -> None:
        """Widen each shard's m and M to their medians, lest one with few violators keep none."""
        for groups in zip(*(shard._groups for shard in shards), strict=True):
            up = sorted(group.top_up for group in groups)[len(groups) // 2]
            low = sorted(group.top_low for group in groups)[len(groups) // 2]
            for group in groups:
                group.top_up, group.top_low = max(group.top_up, up), max(group.top_low, low)
                group.mark_candidates()

    def merge(self, shards: list[Self], set_aside: list[StaleRows]) -> None:
        """Keep what the shards have kept."""
        self.rows = np.sort(np.concatenate([shard.rows for shard in shards]))
        self._groups = [
            _Group(np.sort(np.concatenate([group.variables for group in groups])))
            for groups in zip(*(shard._groups for shard in shards), strict=True)
        ]
        self._stale += set_aside

    def working_set(self, kept: Indices, wanted: int) -> Indices:
        """`kept`, the maximal violating pairs, and about `wanted` other violators, sorted."""
        self._n_selections += 1
        weights = _random_weights()[self._n_selections * _WEIGHT_STRIDE % _N_WEIGHTS :]
        taken = np.zeros(len(self._problem.rows) + 1, bool)  # The last place is an empty bucket's.
        taken[kept] = True
        buckets = max(1, wanted // (2 * len(self._groups)))
        best, picks = np.empty(buckets), np.empty(buckets, np.intp)
        for group in self._groups:
            if group.top_up + group.top_low > 0:
                sides = (group.up_scores, group.multiplier), (group.low_scores, -group.multiplier)
                for scores, level in sides:
                    taken[group.variables[scores.argmax()]] = True
                    _sample(group.variables, scores, level, weights, best, taken, picks)
        return taken[:-1].nonzero()[0]

    def may_violate(self, errors: Floats) -> Array:
        """Which rows could be in a violating pair, were their products off by up to `errors`."""
        found = np.zeros(self._n_rows, bool)
        for group in self._groups:
            rows = self._problem.rows[group.variables]
            worst = np.maximum(group.up_scores + group.top_low, group.low_scores + group.top_up)
            found[rows[(worst + errors[rows] >= 0) | group.is_free()]] = True
        return found

    def doubtful_rows(self, errors: Floats) -> Indices:
        """The rows that could set the violation, were their products off by up to `errors`."""
        doubtful = np.zeros(self._n_rows, bool)
        for group in self._groups:
            rows = self._problem.rows[group.variables]
            own = errors[rows]
            for scores in group.up_scores, group.low_scores:
                if (surely := (scores - own).max(initial=-np.inf)) > -np.inf:
                    doubtful[rows[scores + own >= surely]] = True
        return doubtful.nonzero()[0]
