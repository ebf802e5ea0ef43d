"""The meat of the sandwich when errors are correlated within clusters, in any number of ways.

Cameron, Gelbach and Miller (2011), "Robust inference with multiway clustering".
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block, Dataset
from zerogap.data.groups import NO_WEIGHTS, add_by_group, intersection
from zerogap.data.products import dense, shifted, spans
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.inference.influence import CentredFit

_MIN_COLUMN_RUN = 1 << 15  # Rows: enough to make each call on one column worth its cost.


class _ClusterSums(NamedTuple):
    numbers: Array  # A row for each cluster, and a column for each grouping that it crosses.
    sums: Floats  # Each one's weight, then its scores over the shifted [1, X].


def clustered_meats(dataset: Dataset, centred: CentredFit) -> tuple[list[tuple[Floats, int]], int]:
    """The meat and the number of clusters of each grouping, and then of each intersection.

    The meats have their signs by inclusion and exclusion. The groupings are counted too.
    """
    terms, n_ways = [], 0
    for numbers, scores in cluster_scores(dataset, centred):
        if len(scores) < 2:
            raise InputError("Clustered standard errors need at least two clusters.")
        terms.append((scores.T @ scores * (1 if numbers.shape[1] % 2 else -1), len(scores)))
        n_ways += numbers.shape[1] == 1
    return terms, n_ways


def cluster_scores(dataset: Dataset, centred: CentredFit) -> Iterator[tuple[Array, Floats]]:
    """For each grouping and intersection, its clusters of positive weight and their scores."""
    for numbers, sums in dataset.reduce(partial(_by_cluster, centred=centred), _merge_ways):
        present = slice(None) if sums[:, 0].all() else sums[:, 0] > 0
        yield numbers[present], sums[present, 1:] @ centred.inverse_root


def _by_cluster(block: Block, centred: CentredFit) -> list[_ClusterSums]:
    assert block.groups is not None
    ways, found = list(block.groups.T), []
    crossings = (each for size in range(len(ways)) for each in combinations(ways, size + 1))
    for places, numbers in map(intersection, crossings):
        sums = np.zeros((2 + block.X.shape[1], len(numbers)))
        add_by_group(places, NO_WEIGHTS if block.weights is None else block.weights, sums[0])
        is_by_column = not is_sparse(block.X) and block.X[:, :1].flags.c_contiguous
        least = _MIN_COLUMN_RUN if is_by_column else len(numbers)
        width = 1 + block.X.size // max(len(places), 1)  # If X is sparse, its entries in a row.
        for span in spans(len(places), width, least):
            rows, own = block.rows(span.start, span.stop), places[span]
            weighted = centred.weighted_residuals(rows)
            add_by_group(own, weighted, sums[1])
            if is_by_column:
                for column, shift, total in zip(rows.X.T, centred.shift, sums[2:], strict=False):
                    add_by_group(own, np.subtract(column, shift, dtype=float) * weighted, total)
            else:
                X = shifted(rows.X, centred.shift[:-1])
                sums[2:] += group_sums(X, own, weighted, len(numbers)).T
        found.append(_ClusterSums(numbers, sums.T))
    return found


def group_sums(rows: Floats, places: Array, weights: Floats, count: int) -> Floats:
    """The weighted sum of each group's rows."""
    from scipy.sparse import csc_array

    members = csc_array((weights, places, np.arange(len(places) + 1)), (count, len(places)))
    return dense(members @ rows)


def _merge_ways(left: list[_ClusterSums], right: list[_ClusterSums]) -> list[_ClusterSums]:
    merged = []
    for one, other in zip(left, right, strict=True):
        places, numbers = intersection(list(np.vstack([one.numbers, other.numbers]).T))
        sums = np.vstack([one.sums, other.sums])
        merged.append(
            _ClusterSums(numbers, group_sums(sums, places, np.ones(len(sums)), len(numbers)))
        )
    return merged
