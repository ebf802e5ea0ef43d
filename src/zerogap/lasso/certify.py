"""The duality gap where rounding matters, and the certificate that states it.

The dual point is the residual, scaled down until no column's correlation with it exceeds that
column's L1 penalty. A penalty of zero, or one that is lost in the rounding of a huge column, would
scale it to nothing. The excess of such columns is instead charged at what removing it would gain:
the Newton decrement.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import ElasticNetCertificate, Status
from zerogap.errors import InputError
from zerogap.lasso.settings import ElasticNetSettings
from zerogap.linalg.cholesky import EPSILON
from zerogap.linalg.coordinate_descent import Penalty
from zerogap.linalg.l1_quadratic import duality_gap

_ROUNDING = 1e-10  # An excess below this share of a correlation's terms may be rounding.
_MOST_FACTORED = 4000  # Columns.
_SQUARES = 1e-280, 1e280  # The range in which the targets' squares are safe.


class Point(NamedTuple):
    """Weights, and what the gap needs to know of their residual r."""

    weights: Floats
    correlations: Floats  # Zᵀr.
    squares: float  # ‖r‖².
    null_squares: float  # ‖t‖².


def magnitude(weights: Floats, norms: Floats, null_squares: float) -> Floats:
    """The size of the terms that cancel in t - Zw, for each row of `weights`."""
    size: Floats = np.sqrt(null_squares) + np.abs(weights) @ norms
    return size


def gap_despite_rounding(
    point: Point,
    penalty: Penalty,
    norms: Floats,
    gram_of: Callable[[Indices], Floats],
    scale: float = 1.0,
) -> float:
    """`norms` are the lengths of Z's columns, and `gram_of` gives ZᵀZ for some of them."""
    weights, correlations, squares, null_squares = point
    plain = duality_gap(weights, correlations, squares, penalty, scale)
    slopes = correlations - penalty.l2 * weights
    excess = slopes - slopes.clip(-np.inf if penalty.positive else -penalty.l1, penalty.l1)
    rounding = _ROUNDING * norms * magnitude(weights, norms, null_squares)
    is_ridge = (penalty.l1 == 0) & (penalty.l2 > 0)  # Any correlation is feasible for these.
    columns = np.flatnonzero((excess != 0) & (np.abs(excess) <= rounding) & ~is_ridge)
    if not 0 < len(columns) <= _MOST_FACTORED:
        return plain
    excess, norms, lifted = excess[columns], norms[columns], penalty.l1.copy()
    lifted[columns] = np.abs(slopes[columns]) * (1 + 4 * EPSILON)
    rest = duality_gap(weights, correlations, squares, penalty._replace(l1=lifted), scale)
    hessian = gram_of(columns) + np.diag(penalty.l2[columns])
    values, vectors = np.linalg.eigh(hessian / np.outer(norms, norms))
    decrement = np.sum((excess / norms @ vectors) ** 2 / values.clip(EPSILON)) / 2
    return min(plain, rest + float(decrement))


def certificate_of(
    primal: float, gap: float, null_squares: float, settings: ElasticNetSettings, sweeps: int = 0
) -> ElasticNetCertificate:
    status: Status = "optimal"
    relative = gap / null_squares if null_squares > 0 else (np.inf if gap else 0.0)
    reason = ""
    if not relative <= settings.tolerance:
        status = "iteration_limit" if sweeps >= settings.max_sweeps else "stalled"
    if status == "stalled" and sweeps:
        reason = "the columns are too nearly dependent for so small an alpha and tol in float64"
    return ElasticNetCertificate(
        status=status,
        tol=settings.tolerance,
        reason=reason,
        primal=float(primal),
        dual=float(primal - gap),
        gap=float(relative),
    )


def require_moderate(null_squares: float, correlations: Floats, squares: Floats) -> None:
    """`squares` are those of some of Z's columns."""
    least, most = _SQUARES
    if not null_squares < most or (null_squares < least and correlations.any()):
        raise InputError("y is too large or too small to be squared in float64: change its unit.")
    if not (np.isfinite(correlations).all() and squares.max(initial=0.0) < most):
        raise InputError("X is too large to be squared in float64: change its columns' units.")
