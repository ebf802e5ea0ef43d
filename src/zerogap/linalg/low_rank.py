"""A ≈ FᵀF for a positive semi-definite A, from a few of its rows.

Randomly pivoted Cholesky: Chen, Epperly, Tropp and Webber (2022). Pivots are drawn a block at a
time, and those that add little to their block are dropped, as in Dong, Chen, Martinsson and Pearce
(2023), "Robust blockwise random pivoting".
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Floats, Indices
from zerogap.linalg.cholesky import pivoted_factor

_BLOCK = 128
_LEAST_SHARE = 1e-3  # Of a block's first pivot, that another must reach to be kept.


class LowRank(NamedTuple):
    pivots: Indices
    factor: Floats  # F: a row for each pivot.
    remainder: Floats  # The diagonal of A - FᵀF.


def randomly_pivoted_cholesky(
    rows_of: Callable[[Indices], Floats],
    diagonal: Floats,
    most: int,
    floor: float,
    seed: int,
    is_enough: Callable[[int, float], bool] = lambda rank, trace: False,
    dtype: DTypeLike = np.float64,
) -> LowRank:
    """Stop at rank `most`, once `is_enough` of the rank and the remainder's trace, or once the
    remainder is everywhere below `floor` times the diagonal."""
    rng, remainder = np.random.default_rng(seed), diagonal.copy()
    factor, pivots, rank = np.empty((most, len(diagonal)), dtype), np.empty(most, np.intp), 0
    while rank < most and remainder.any() and not is_enough(rank, float(remainder.sum())):
        left = np.flatnonzero(remainder)
        # The first to ring of exponential clocks are a weighted sample without replacement.
        clocks = rng.exponential(size=len(left)) / (remainder[left] / remainder.max())
        drawn = left[np.argsort(clocks)[: min(_BLOCK, most - rank, 8 + 2 * rank)]]
        rows = rows_of(drawn) - factor[:rank, drawn].T @ factor[:rank]
        among = rows[:, drawn]
        is_lost = among.diagonal() <= floor * diagonal[drawn]  # Rounding had hidden it.
        remainder[drawn[is_lost]] = 0
        if is_lost.any():
            continue
        order, triangle = pivoted_factor(among, _LEAST_SHARE * among.diagonal().max())
        kept = order[: len(triangle)]
        new = factor[rank : rank + len(kept)]
        np.matmul(np.linalg.inv(triangle).T.astype(dtype), rows[kept], out=new)
        pivots[rank : rank + len(kept)], rank = drawn[kept], rank + len(kept)
        remainder -= np.einsum("ij,ij->j", new, new)
        remainder[drawn[kept]] = 0
        remainder[remainder <= floor * diagonal] = 0
    return LowRank(pivots[:rank], factor[:rank], remainder)
