"""Checks of a kernel that the user gives, as a matrix of values or as a function."""

from typing import Any

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.data.products import dense
from zerogap.data.validation import as_matrix, is_sparse, require_finite
from zerogap.errors import InputError
from zerogap.runtime.device import on_host
from zerogap.runtime.jit import fastmath

_ASYMMETRY = 1e-4  # Well above what computing a kernel in float32 leaves.


def is_exact(X: Matrix) -> bool:
    """Whether X holds Booleans or integers."""
    return X.dtype.kind in "biu"


def callable_rows(X: Any) -> Matrix:
    """Checked rows for a callable kernel, which may rely on their type, as `a & b` does."""
    checked = as_matrix(X)
    if is_sparse(X):
        return checked.astype(X.dtype) if is_exact(X) else checked
    given = np.asarray(on_host(X))
    return given if is_exact(given) else checked


def typed_like(A: Matrix, B: Matrix) -> Matrix:
    """A in the type of the training rows B, unless that would change its values."""
    if A.dtype == B.dtype or not (is_exact(A) or is_exact(B)):
        return A
    with np.errstate(invalid="ignore"):
        cast = A.astype(B.dtype)
    return A if is_exact(B) and (cast != A).sum() else cast


def dense_kernel(matrix: Matrix, shape: tuple[int, int]) -> Floats:
    """A user's kernel values, as the solver reads them."""
    if matrix.shape != shape:
        raise InputError(
            f"The kernel matrix must have the shape {shape}, with a column for each training row "
            f"(so it is a square matrix when fitting), but its shape is {matrix.shape}."
        )
    return np.require(dense(matrix), np.float64, ["C", "A", "W"])


@fastmath
def _both_products(K: Floats, probe: Floats, by_rows: Floats, by_columns: Floats) -> None:
    for i in range(len(K)):
        total, weight = 0.0, probe[i]
        for j in range(len(K)):
            total += K[i, j] * probe[j]
            by_columns[j] += K[i, j] * weight
        by_rows[i] = total


def checked_asymmetry(K: Floats) -> float:
    """About the largest |K - Kᵀ|: the solver reads K by rows, and a prediction by columns."""
    probe = np.sin(np.arange(1.0, len(K) + 1) ** 2)  # Freivalds' test: compare K·v with Kᵀ·v.
    by_rows, by_columns = np.zeros((2, len(K)))
    _both_products(K, probe, by_rows, by_columns)
    if not np.isfinite(by_rows).all():
        require_finite(K, "X")
    apart = np.abs(by_rows - by_columns)
    if apart.max() > _ASYMMETRY * np.abs(by_rows).max():
        i = apart.argmax()
        j = np.abs(K[i] - K[:, i]).argmax()
        raise InputError(
            f"The kernel matrix must be symmetric, but K[{i}, {j}] is {K[i, j]:.6g} and "
            f"K[{j}, {i}] is {K[j, i]:.6g}. If that is only noise, use (K + K.T) / 2."
        )
    return float(apart.max())
