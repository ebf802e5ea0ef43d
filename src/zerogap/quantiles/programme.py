"""Quantile regression as a linear programme over rows.

    minimise Σᵢ max(upperᵢ·rᵢ, lowerᵢ·rᵢ),   where r = targets - Zθ and lower < 0 < upper.

A row of data has upper = q·weight and lower = (q - 1)·weight. An L1 penalty is one more row for
each coefficient, with a target of zero. The dual has a multiplier for each row:

    maximise aᵀ·targets   subject to   Zᵀa = 0 and lower ≤ a ≤ upper.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.certificate import Status
from zerogap.data.gram import gram
from zerogap.data.products import dense, shifted, spans
from zerogap.data.validation import is_sparse

DEPENDENT = 1e-11  # A combination of the columns is zero if it is this small beside its terms.
_FEW_ENTRIES = 4096  # Packing so few costs more than multiplying them.
NO_ROW = -1  # In a basis, the place of a column that depends on the others.


class Vertex(NamedTuple):
    theta: Callable[[], Floats]  # On demand, since the true targets often replace these.
    multipliers: Floats
    basis: Indices  # For each column, a row that the fit passes through, or `NO_ROW`.


class Budget:
    def __init__(self, max_iter: int | None = None, max_time: float | None = None) -> None:
        self.max_iter = math.inf if max_iter is None else max_iter
        self._deadline = math.inf if max_time is None else time.monotonic() + max_time
        self.iterations = 0

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def exhausted(self) -> Status | None:
        if self.iterations >= self.max_iter:
            return "iteration_limit"
        return "time_limit" if self.seconds_left < 0 else None


@dataclass(frozen=True, eq=False)
class Programme:
    Z: Matrix
    targets: Floats
    lower: Floats
    upper: Floats

    @property
    def n_rows(self) -> int:
        return len(self.targets)

    @property
    def n_columns(self) -> int:
        return int(self.Z.shape[1])

    @cached_property
    def widths(self) -> Floats:
        """How much the slope of each row's loss changes at its corner: a row of data's weight."""
        return self.upper - self.lower

    def residuals(self, theta: Floats) -> Floats:
        return (
            np.asarray(self.targets - self.Z @ theta)
            if np.count_nonzero(theta)
            else self.targets.copy()
        )

    def losses(self, residuals: Floats) -> Floats:
        return np.maximum(self.upper * residuals, self.lower * residuals)

    def gram(self, weights: Floats) -> Floats:
        if isinstance(self.Z, np.ndarray) and self.Z.size <= _FEW_ENTRIES:
            product: Floats = (self.Z.T * weights) @ self.Z
            return product
        return np.ascontiguousarray(gram(self.Z, weights)[1:, 1:])

    def rows_at(self, rows: Indices, factors: Floats | float = 1.0) -> Self:
        """Those rows, with their losses multiplied by `factors`."""
        lower, upper = self.lower[rows] * factors, self.upper[rows] * factors
        return type(self)(self.Z[rows], self.targets[rows], lower, upper)

    def basis_matrix(self, basis: Indices) -> Floats:
        """The rows of Z in a basis. `NO_ROW` stands for a unit row, which holds its coefficient."""
        matrix, held = dense(self.Z[basis]), (basis == NO_ROW).nonzero()[0]
        if len(held):
            matrix[held] = 0.0
            matrix[held, held] = 1.0
        return matrix

    def through(self, basis: Indices) -> Floats:
        """The θ that passes through a basis, with zero for each dependent column."""
        has_row = basis != NO_ROW
        matrix, targets = self.basis_matrix(basis), np.where(has_row, self.targets[basis], 0.0)
        theta = np.linalg.solve(matrix, targets)
        theta += np.linalg.solve(matrix, targets - matrix @ theta)
        return np.where(has_row, theta, 0.0)


def orthogonalised(programme: Programme) -> tuple[Programme, Floats]:
    """The same programme in orthonormal columns Z·M, over Z itself if that is dense; and M."""
    from scipy.linalg import qr, solve_triangular

    Z, size, roots = dense(programme.Z), programme.n_columns, np.sqrt(programme.widths)
    root: Any = np.empty((0, size))
    for span in spans(len(Z), size, least=size):
        root = np.linalg.qr(np.vstack([root, roots[span, None] * Z[span]]), mode="r")
    root, order = qr(root, mode="r", pivoting=True)
    rank = int(np.count_nonzero(np.abs(root.diagonal()) > DEPENDENT * abs(root[0, 0])))
    inverse_root = np.zeros((size, size))
    inverse_root[order[:rank], :rank] = solve_triangular(root[:rank, :rank], np.eye(rank))
    for span in spans(*Z.shape):
        Z[span] = Z[span] @ inverse_root
    return replace(programme, Z=Z), inverse_root


def l1_norms(X: Matrix, weights: Floats, shift: Floats | None = None) -> Floats:
    """Σᵢ weightᵢ·|xᵢⱼ - shiftⱼ|: the size against which sums down a column are judged."""
    if is_sparse(X):
        norms = weights @ abs(X)
        if shift is not None and len(full := np.flatnonzero(shift)):
            norms[full] = l1_norms(dense(X[:, full]), weights, shift[full])
        return np.asarray(norms)
    norms = np.zeros(X.shape[1])
    for span in spans(*X.shape):
        norms += weights[span] @ np.abs(shifted(X[span], shift))
    return norms
