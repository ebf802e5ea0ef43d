"""What a fit makes of each row: its residual, its orthonormal coordinates and its influence.

The directions whose variance no residual can show.

Residuals are orthogonal to every combination of the columns. If a combination is zero outside one
row, or outside one cluster, its score is therefore zero whatever the errors were, and a sandwich
takes it to be known exactly. Such combinations are given as columns, in the plane's orthonormal
coordinates.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.data.dataset import Block, Dataset
from zerogap.data.products import spans, times
from zerogap.data.validation import is_sparse
from zerogap.linalg import cholesky

# A row whose leverage is this close to one has a coefficient to itself, and no residual to judge.
_ALONE = 1e-10


@dataclass(frozen=True, eq=False)
class Plane:
    """The fit about the data's own centre, where offsets cost no digits."""

    shift: Floats  # Of [X, y].
    theta: Floats  # Over the shifted [1, X], for the shifted y.
    whitener: Floats  # The shifted [1, X] times this has orthonormal columns, under the weights.

    def residuals(self, block: Block) -> Floats:
        """Observation minus prediction, as statisticians have it."""
        fitted = times(block.X, self.theta[1:], self.shift[:-1])
        fitted += self.theta[0]
        return np.subtract(block.y - self.shift[-1], fitted, out=fitted)  # type: ignore[no-any-return]

    def whitened(self, X: Matrix) -> Floats:
        """The orthonormal coordinates of rows."""
        return times(X, self.whitener[1:], self.shift[:-1]) + self.whitener[0]  # type: ignore[no-any-return]

    def directions(self, ones: Floats, slopes: Floats) -> Floats:
        """The same for combinations of the coefficients, which may lack the intercept."""
        return np.hstack([ones, slopes - ones * self.shift[:-1]]) @ self.whitener  # type: ignore[no-any-return]

    def coefficients(self) -> Floats:
        """The directions of the intercept and of each slope."""
        directions = self.whitener.copy()
        directions[0] -= self.shift[:-1] @ directions[1:]
        return directions

    def chunks(self, block: Block) -> Iterator[tuple[Block, Floats]]:
        """Cache-sized runs of rows, each with its orthonormal coordinates."""
        for span in spans(len(block.y), len(self.theta), least=256):
            rows = block.rows(span.start, span.stop)
            yield rows, self.whitened(rows.X)


def precisions(block: Block) -> Floats | float:
    """The weight of one observation of each row."""
    if block.weights is None:
        return 1.0
    return block.weights if block.repeats is None else per_repeat(block.weights, block)


def per_repeat(values: Floats, block: Block) -> Floats:
    if block.repeats is None:
        return values
    return np.divide(values, block.repeats, out=np.zeros_like(values), where=block.repeats > 0)


def leverages(block: Block, whitened: Floats) -> Floats:
    return precisions(block) * np.einsum("ij,ij->i", whitened, whitened)  # type: ignore[no-any-return]


def freedom(leverage: Floats, alone: float) -> Floats:
    """1 - h, or `alone` for a row that the fit is bound to pass through."""
    return np.where(leverage < 1 - _ALONE, 1 - leverage, alone)


@dataclass(frozen=True, eq=False)
class Influence:
    """For each row. The studentised residuals' deviation is estimated with it and without it."""

    residuals: Floats
    leverage: Floats
    studentized_internal: Floats
    studentized_external: Floats
    cooks_distance: Floats


def influence_of(plane: Plane, block: Block, scale: float, df_resid: float) -> Influence:
    leverage = np.concatenate([leverages(*chunk) for chunk in plane.chunks(block)])
    residuals, free = plane.residuals(block), freedom(leverage, np.nan)
    with np.errstate(all="ignore"):  # An exact fit has nothing to studentise by.
        internal = residuals * np.sqrt(precisions(block) / (scale * free))
        external = internal * np.sqrt((df_resid - 1) / (df_resid - internal**2))
        cooks = internal**2 * leverage / (free * plane.whitener.shape[1])
    return Influence(residuals, leverage, internal, external, cooks)


_SMALL_VARIANCE = 1e-8  # Of the residual variance: well above rounding, and far below any real one.
_SMALL_SQUARE = 1e-6  # The same for one squared residual, which only selects the rows to examine.
_ONE_MARK = 1e-9  # Marks with a smaller variance than this are those of one cluster.
_SAMPLED_PER_COLUMN = 16
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread most evenly over [0, 1).


def is_singular(meat: Floats, scale: float) -> bool:
    """Every unmeasured direction is in the null space, so most fits need look no further."""
    lowered = meat.copy()
    lowered.flat[:: len(meat) + 1] -= _SMALL_VARIANCE * scale
    return cholesky.factor(lowered) is None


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
