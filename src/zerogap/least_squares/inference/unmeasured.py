"""The directions whose variance no residual can show.

Residuals are orthogonal to every combination of the columns. If a combination is zero outside one
row, or outside one cluster, its score is therefore zero whatever the errors were, and a sandwich
takes it to be known exactly. Such combinations are given as columns, in the plane's orthonormal
coordinates.
"""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import numpy as np
from scipy.linalg import lapack

from zerogap.arrays import Floats
from zerogap.least_squares.inference.rows import Plane, freedom, leverages, precisions
from zerogap.matrix.checks import is_sparse
from zerogap.matrix.dataset import Block, Dataset

_SMALL_VARIANCE = 1e-8  # Of the residual variance: well above rounding, and far below any real one.
_SMALL_SQUARE = 1e-6  # The same for one squared residual, which only selects the rows to examine.
_ONE_MARK = 1e-9  # Marks with a smaller variance than this are those of one cluster.
_SAMPLED_PER_COLUMN = 16
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread most evenly over [0, 1).


def is_singular(meat: Floats, scale: float) -> bool:
    """Every unmeasured direction is in the null space, so most fits need look no further."""
    lowered = meat.copy()
    lowered.flat[:: len(meat) + 1] -= _SMALL_VARIANCE * scale
    return bool(lapack.dpotrf(lowered.T, overwrite_a=True)[1])


def of_rows(dataset: Dataset, plane: Plane, scale: float) -> Floats:
    """The directions of the rows of leverage one."""
    return np.hstack(dataset.reduce(partial(_lone_rows, plane=plane, scale=scale), add))


def _lone_rows(block: Block, plane: Plane, scale: float) -> list[Floats]:
    found = [np.empty((plane.whitener.shape[1], 0))]
    weights = np.broadcast_to(precisions(block), len(block.y))
    squares = weights * np.square(plane.residuals(block))
    fitted = np.flatnonzero((weights > 0) & (squares <= _SMALL_SQUARE * scale))
    if len(fitted):
        for rows, whitened in plane.chunks(Block(block.X[fitted], fitted, weights[fitted])):
            alone = whitened[np.isnan(freedom(leverages(rows, whitened), np.nan))]
            found.append(alone.T / np.linalg.norm(alone, axis=1))
    return found


def is_spread_out(dataset: Dataset, plane: Plane, way: int) -> bool:
    """Whether a sample of rows proves that no direction lies within one cluster.

    Such a direction would be zero on all the even clusters' rows, or on all the odd ones'.
    """
    halves = dataset.reduce(partial(_sampled_halves, plane=plane, way=way), add)
    return all(half.any() and not is_singular(half, half.diagonal().max()) for half in halves)


def _sampled_halves(block: Block, plane: Plane, way: int) -> Floats:
    assert block.groups is not None
    n_rows, rank = len(block.y), plane.whitener.shape[1]
    if is_sparse(block.X):  # A sample would miss some column.
        return np.zeros((2, rank, rank))
    rows = (np.arange(min(n_rows, _SAMPLED_PER_COLUMN * rank)) * _GOLDEN % 1 * n_rows).astype(int)
    rows = rows if block.weights is None else rows[block.weights[rows] > 0]
    whitened, is_odd = plane.whitened(block.X[rows]), block.groups[rows, way] % 2 == 1
    return np.array([half.T @ half for half in (whitened[is_odd], whitened[~is_odd])])


def of_clusters(
    whitened_gram: Callable[[Callable[[Block], Any]], Floats], way: int, meat: Floats, scale: float
) -> Floats:
    """The directions that lie within one cluster, without a matrix for each cluster.

    Give each cluster a mark of its own. Such a direction is an eigenvector of the Gram matrix
    weighted by the marks, and over its rows the marks do not vary.
    """
    means, axes = np.linalg.eigh(whitened_gram(partial(_marks, way=way, power=1)))
    squares = _quadratic(whitened_gram(partial(_marks, way=way, power=2)), axes)
    is_confined = squares - np.square(means) < _ONE_MARK
    return axes[:, is_confined & (_quadratic(meat, axes) < _SMALL_VARIANCE * scale)]


def _marks(block: Block, way: int, power: int) -> Floats:
    assert block.groups is not None
    marks: Floats = (block.groups[:, way] * _GOLDEN % 1) ** power
    return marks if block.weights is None else marks * block.weights


def _quadratic(matrix: Floats, columns: Floats) -> Floats:
    return np.einsum("ij,ij->j", columns, matrix @ columns)  # type: ignore[no-any-return]


def of_meat(meat: Floats, scale: float) -> Floats:
    """All directions without variance: the most that can be told without the rows."""
    variances, axes = np.linalg.eigh(meat)
    return axes[:, np.abs(variances) < _SMALL_VARIANCE * scale]
