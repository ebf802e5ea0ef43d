"""One-vs-one classification: the order of the pairs, LIBSVM's layout of `dual_coef`, and votes."""

from functools import cache
from itertools import combinations

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.runtime.jit import allocation_free


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    return list(combinations(range(n_classes), 2))


@cache
def pair_table(n_classes: int) -> Indices:
    """`class_pairs` as an array. A model without classes has the one pair (0, 0)."""
    return np.column_stack(np.triu_indices(n_classes, int(n_classes > 1)))


def folded_lines(earlier: int | Indices, later: int | Indices) -> tuple[Indices, Indices]:
    """The rows of `dual_coef` that hold a pair's coefficients, for its earlier and later class.

    Each is the other class's number, with the own class left out of the count.
    """
    return np.maximum(later - 1, 0), np.asarray(earlier)


@cache
def pair_numbers(n_classes: int) -> Indices:
    """For each class, the sub-problem that each row of `dual_coef` belongs to."""
    if n_classes == 1:
        return np.zeros((1, 1), np.intp)
    table = np.zeros((n_classes, n_classes), np.intp)
    table[np.triu_indices(n_classes, 1)] = np.arange(n_classes * (n_classes - 1) // 2)
    return (table + table.T)[~np.eye(n_classes, dtype=bool)].reshape(n_classes, -1)


def pair_coefficients(dual_coef: Floats, n_support: Indices) -> Floats:
    """LIBSVM's folded layout as (support vectors, sub-problems)."""
    numbers = pair_numbers(len(n_support))
    unfolded = np.zeros((dual_coef.shape[1], numbers.max() + 1))
    np.put_along_axis(unfolded, numbers.repeat(n_support, axis=0), dual_coef.T, axis=1)
    return unfolded


def pair_sums(values: Matrix, dual_coef: Floats, n_support: Indices) -> Floats:
    """`values @ pair_coefficients(...)`, without that matrix, which many classes make vast."""
    if len(n_support) <= 2:
        return np.asarray(values @ dual_coef.T)
    numbers, stops = pair_numbers(len(n_support)), n_support.cumsum()
    sums = np.zeros((numbers[-1, -1] + 1, values.shape[0]))
    for pairs, start, stop in zip(numbers, stops - n_support, stops, strict=True):
        sums[pairs] += dual_coef[:, start:stop] @ values[:, start:stop].T
    return sums.T


@allocation_free
def _count(decisions: Floats, wins: Floats, lead: Floats) -> None:
    for row in range(len(decisions)):
        first, n_classes = 0, wins.shape[1]
        for earlier in range(n_classes):
            own = decisions[row, first : first + n_classes - earlier - 1]
            later_wins, later_lead = wins[row, earlier + 1 :], lead[row, earlier + 1 :]
            won, summed = 0, lead[row, earlier]
            for k in range(len(own)):
                later_wins[k] += own[k] <= 0
                later_lead[k] -= own[k]
                won, summed = won + (own[k] > 0), summed + own[k]
            wins[row, earlier] += won
            lead[row, earlier], first = summed, first + len(own)


def _tally(decisions: Floats, n_classes: int) -> tuple[Floats, Floats]:
    """Each class's wins, and the sum of its pairs' decisions in its favour."""
    wins, lead = np.zeros((2, len(decisions), n_classes))
    _count(np.ascontiguousarray(decisions), wins, lead)
    return wins, lead


def votes(decisions: Floats, n_classes: int) -> Floats:
    return _tally(decisions, n_classes)[0]


def vote_scores(decisions: Floats, n_classes: int) -> Floats:
    """Votes, plus a confidence within ±1/3 that can break a tie but never overturn a vote."""
    wins, lead = _tally(decisions, n_classes)
    wins += lead / (3 * (np.abs(lead) + 1))
    return wins
