"""A kernel with its parameters, evaluated from the table in `specs` or supplied by the user.

A precomputed kernel's rows hold the values themselves; a callable one maps two matrices to them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.products import dense, frozen
from zerogap.data.validation import as_matrix, is_sparse, require_finite
from zerogap.errors import InputError
from zerogap.kernels.microkernels import STRETCH, CompiledKernel
from zerogap.kernels.packing import NARROW, Points, RowLayout
from zerogap.kernels.specs import (
    CHI2_DISTANCE,
    DOT,
    KERNELS,
    RBF,
    SQUARED_DISTANCE,
    KernelChoice,
    KernelSettings,
    KernelSpec,
    is_indefinite,
    parameters_of,
    spec_of,
)
from zerogap.kernels.tiles import Selection, kernel_values
from zerogap.runtime.device import on_host
from zerogap.runtime.jit import fastmath
from zerogap.runtime.threads import thread_count

# Beyond this γ‖x‖², expanding ‖x - z‖² into products would cost float64 five of its digits.
FAR_FROM_ORIGIN = 1e5
_FARTHEST_SPARSE = 1e12  # Sparse rows have only that expansion, and here it leaves four digits.
_LEAST_DENSIFIED_SHARE = 0.25  # Of entries filled. Sparser data would grow too much as dense rows.
# Unless it is narrow and has at most so many entries, and the expansion would cost eight digits.
_CHEAPLY_DENSIFIED, _TOO_FAR_FOR_SPARSE = 50_000_000, 1e8
_MOST_DENSIFIED = 500_000_000  # Entries of sparse data that a device may be sent as dense rows.
_FLOAT32_RANGE = 1e30  # Of squared lengths, with room for the sums that hold them.
_NOT_FOR_FLOAT32 = 1e5  # Units of rounding error.
_ASYMMETRY = 1e-4  # Well above what computing a kernel in float32 leaves.


@dataclass(frozen=True)
class Kernel:
    """A kernel function with numbers for its parameters. `kernel(A, B)` is its matrix."""

    name: KernelChoice
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @classmethod
    def of(cls, settings: KernelSettings, X: Matrix, weights: Floats) -> "Kernel":
        """The kernel that the settings ask for, with gamma resolved on this data."""
        gamma = settings.gamma
        if gamma == "scale" and "gamma" in parameters_of(settings.kernel):
            gamma = scale_gamma(entry_moments(X, weights), X.shape[1], settings.kernel)
        elif isinstance(gamma, str):
            gamma = 1 / X.shape[1]
        return cls(settings.kernel, float(gamma), int(settings.degree), float(settings.coef0))

    @property
    def spec(self) -> KernelSpec:
        if isinstance(self.name, str) and self.name in KERNELS:
            return KERNELS[self.name]
        raise InputError("A precomputed or callable kernel has no formula to evaluate.")

    @property
    def scale(self) -> float:
        return self.spec.scale(self.gamma)

    @property
    def offset(self) -> float:
        return self.spec.offset(self.coef0)

    @property
    def is_linear(self) -> bool:
        return self.name == "linear"

    @property
    def is_precomputed(self) -> bool:
        return self.name == "precomputed"

    @property
    def is_given(self) -> bool:
        """Whether the values come from the user rather than from a formula of ours."""
        return callable(self.name) or self.is_precomputed

    @property
    def may_be_indefinite(self) -> bool:
        return self.is_given or is_indefinite(self.name, self.coef0)

    def layout(self, X: Matrix, must_be_dense: bool = False) -> RowLayout:
        if must_be_dense and is_sparse(X) and X.shape[0] * X.shape[1] > _MOST_DENSIFIED:
            raise InputError(
                f"A GPU works on dense rows, and this sparse data would fill more than "
                f"{_MOST_DENSIFIED:,} entries. Use device='cpu'."
            )
        base = self.spec.base
        # A short row's angles would drown in the rounding of a longer origin.
        layout = RowLayout.around(X, base, must_be_dense, not self.spec.uses_norms)
        if layout.kept is None:
            return layout
        if base is DOT:
            is_near = self.scale * float(layout.origin @ layout.origin) <= FAR_FROM_ORIGIN
            return layout if is_near else RowLayout.around(X, base, must_be_dense=False)
        entries, allowed = X.shape[0] * X.shape[1], FAR_FROM_ORIGIN
        if is_sparse(X) and X.nnz < _LEAST_DENSIFIED_SHARE * entries:
            if X.shape[1] > NARROW or entries > _CHEAPLY_DENSIFIED:
                return layout
            allowed = _TOO_FAR_FOR_SPARSE
        if self.gamma * layout.farthest(X) <= allowed:
            return layout
        return RowLayout.around(X, base, must_be_dense=True)  # Only dense rows subtract first.

    def compiled(self, points: Points) -> CompiledKernel:
        """For the compiled tiles, with these points as the sources."""
        spec, is_dense = self.spec, len(points.starts) == 0
        by_products = spec.base is DOT
        if spec.base is SQUARED_DISTANCE:
            reach = self.gamma * float(points.norms.max(initial=0))
            if reach > _FARTHEST_SPARSE and not is_dense:
                raise InputError(
                    f"gamma·‖x‖² reaches {reach:.2g}, and beyond {_FARTHEST_SPARSE:g} distances "
                    "between sparse rows lose their digits. Scale the features, or pass a dense "
                    "array."
                )
            by_products = spec.code == RBF and not (is_dense and reach > FAR_FROM_ORIGIN)
        scale, offset = float(spec.scale(self.gamma)), float(spec.offset(self.coef0))
        return CompiledKernel(
            spec.code, spec.base.code, by_products, scale, offset, int(self.degree)
        )

    def rounding(self, points: Points, compiled: CompiledKernel) -> Floats:
        """How many units of rounding error the kernel values of each row may carry."""
        spec, norms = self.spec, points.norms.astype(np.float64)
        if spec.uses_norms:
            error = _relative_rounding(points, norms)
        elif spec.base is DOT:
            error = compiled.scale * np.sqrt(norms * norms.max()) + abs(compiled.offset)
            if len(points.offsets):
                error += compiled.scale * 2 * np.abs(points.offsets.astype(np.float64))
        else:
            terms = len(points.values) / len(norms)
            is_squared = spec.base.power == 2
            is_own_length = is_squared or len(points.starts) > 0
            error = -compiled.scale * (norms if is_own_length else np.sqrt(norms * terms))
            if is_squared and not compiled.by_products and len(points.starts) == 0:
                error = np.sqrt(error)  # Only the rounding of the rows themselves counts.
            error *= 0.5 + np.sqrt(min(terms, STRETCH)) / 20
        rounding: Floats = spec.rounding(error, self.degree)
        return rounding

    def __call__(self, A: Any, B: Any) -> Floats:
        """The matrix of K(a, b), in float64."""
        if callable(self.name):
            A, B = callable_rows(A), callable_rows(B)
            values = as_matrix(self.name(typed_like(A, B), B), "The kernel matrix")
            return dense_kernel(values, (A.shape[0], B.shape[0]))
        A, B = as_matrix(A), as_matrix(B)
        layout = self.layout(A)
        rows, columns = (Selection.all_of(layout.points(side, np.float64)) for side in (A, B))
        return kernel_values(self.compiled(rows.points), rows, columns, thread_count())[
            :, : B.shape[0]
        ]


def _relative_rounding(points: Points, norms: Floats) -> Floats:
    """That of x·z as a share of ‖x‖‖z‖. It rules out float32 where squares leave its range."""
    small = np.flatnonzero(norms < 1 / _FLOAT32_RANGE)
    if len(points.starts):
        small = small[np.diff(points.starts)[small] > 0]
    else:
        small = small[points.values.reshape(len(norms), -1)[small].any(1)]
    terms = min(len(points.values) / len(norms), STRETCH)
    error = np.where(norms > _FLOAT32_RANGE, _NOT_FOR_FLOAT32, 0.5 + np.sqrt(terms) / 4)
    error[small] = _NOT_FOR_FLOAT32
    return np.where(np.isfinite(norms), error, np.inf)


@fastmath
def _deviations(X: Array, weights: Floats, centre: float) -> tuple[float, float]:
    """The weighted sums of all entries' deviations from `centre`, and of their squares."""
    plain = squared = 0.0
    for i in range(X.shape[0]):
        of_row = of_squares = 0.0
        for k in range(X.shape[1]):
            of_row += X[i, k] - centre
            of_squares += (X[i, k] - centre) ** 2
        plain += weights[i] * of_row
        squared += weights[i] * of_squares
    return plain, squared


def entry_moments(X: Matrix, weights: Floats) -> Floats:
    """The total weight, the mean and the summed squared deviation of all of X's entries."""
    count = float(weights.sum()) * X.shape[1]
    if count == 0:
        return np.zeros(3)
    if is_sparse(X):
        entries, weights = frozen(X.data[:, None]), frozen(np.repeat(weights, np.diff(X.indptr)))
        unstored = count - float(weights.sum())
        centre = _deviations(entries, weights, 0.0)[0] / count
    else:
        entries, weights = frozen(X), frozen(weights)
        unstored, centre = 0.0, float(entries[weights.argmax()].mean())
    plain, squared = _deviations(entries, weights, centre)
    plain -= unstored * centre
    offset = plain / count
    return np.array([count, centre + offset, squared + unstored * centre * centre - plain * offset])


def scale_gamma(moments: Floats, width: int, kernel: KernelChoice) -> float:
    """1 / (features · the variance of all entries), from the moments of one or more parts of X.

    A χ² distance divides each square by the entries' size, so its gamma is that times their mean.
    """
    counts, means, squares = moments.reshape(-1, 3).T
    with np.errstate(all="ignore"):
        mean = counts @ means / counts.sum()
        variance = (squares.sum() + counts @ (means - mean) ** 2) / counts.sum()
    if not np.isfinite(variance):
        raise InputError("The values of X are too large to square: scale the features.")
    is_constant = np.sqrt(max(variance, 0)) <= 1e-15 * abs(mean)
    spec = spec_of(kernel)
    size = abs(mean) if spec and spec.base is CHI2_DISTANCE else 1.0
    return 1.0 if is_constant else float(size / (width * variance))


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
