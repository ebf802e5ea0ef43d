"""A kernel with its parameters, evaluated from the table in `specs` or supplied by the user.

A precomputed kernel's rows hold the values themselves; a callable one maps two matrices to them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.products import frozen
from zerogap.data.validation import as_matrix, is_sparse
from zerogap.errors import InputError
from zerogap.kernels.given import callable_rows, dense_kernel, typed_like
from zerogap.kernels.microkernels import STRETCH, CompiledKernel
from zerogap.kernels.packing import Points, RowLayout
from zerogap.kernels.specs import (
    CHI2_DISTANCE,
    DOT,
    KERNELS,
    RBF,
    KernelChoice,
    KernelSettings,
    KernelSpec,
    is_indefinite,
    parameters_of,
    spec_of,
)
from zerogap.kernels.tiles import Selection, kernel_values
from zerogap.runtime.jit import fastmath
from zerogap.runtime.threads import thread_count

# Beyond this γ‖x‖², expanding ‖x - z‖² into products would cost float64 five of its digits.
FAR_FROM_ORIGIN = 1e5
# Sparse rows then sum their norms in two floats, and beyond this even those lose six digits.
_FARTHEST_SPARSE = 1e22
_CHEAPLY_DENSIFIED = 50_000_000  # Entries of sparse data that may then be stored densely.
_MOST_DENSIFIED = 500_000_000  # Entries of sparse data that a device may be sent as dense rows.
_LARGEST_ENTRY, _LARGEST_NORM = 1e12, 1e30  # In float32, with room for the sums that hold them.
_NOT_FOR_FLOAT32 = 1e5  # Units of rounding error.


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
        if is_sparse(X) and X.shape[0] * X.shape[1] > _CHEAPLY_DENSIFIED:
            return layout
        with np.errstate(over="ignore", invalid="ignore"):
            reach = self.gamma * X.shape[1] * np.float64(2 * _largest_entry(X)) ** base.power
        return layout if reach <= _FARTHEST_SPARSE else RowLayout.around(X, base, True)

    def compiled(self, points: Points) -> CompiledKernel:
        """For the compiled tiles, with these points on one side."""
        spec, by_products = self.spec, self.spec.base is DOT
        if spec.base.is_distance:
            reach = self.gamma * float(points.norms.max(initial=0))
            if reach > _FARTHEST_SPARSE and len(points.starts):
                raise InputError(
                    f"gamma times a row's distance from the others reaches {reach:.2g}, and beyond "
                    f"{_FARTHEST_SPARSE:g} distances between sparse rows lose their digits. Scale "
                    "the features, or pass a dense array."
                )
            by_products = spec.code == RBF and reach <= FAR_FROM_ORIGIN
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
            if spec.base.power == 2:  # If they subtract first, only the rows' own rounding counts.
                error = -compiled.scale * norms
                error = error if compiled.by_products else np.sqrt(error)
            else:
                error = -compiled.scale * (norms if len(points.starts) else np.sqrt(norms * terms))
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
        values = kernel_values(self.compiled(rows.points), rows, columns, thread_count())
        return values[:, : B.shape[0]]


def _largest_entry(X: Matrix) -> float:
    entries = X.data if is_sparse(X) else X
    return max(float(entries.max(initial=0)), -float(entries.min(initial=0)))


def fits_float32(X: Matrix) -> bool:
    """Whether squared distances stay well inside its range."""
    return 1 / _LARGEST_ENTRY < _largest_entry(X) < _LARGEST_ENTRY


def _relative_rounding(points: Points, norms: Floats) -> Floats:
    """That of x·z as a share of ‖x‖‖z‖. It rules out float32 where squares leave its range."""
    small = np.flatnonzero(norms < 1 / _LARGEST_NORM)
    if len(points.starts):
        small = small[np.diff(points.starts)[small] > 0]
    else:
        small = small[points.values.reshape(len(norms), -1)[small].any(1)]
    terms = min(len(points.values) / len(norms), STRETCH)
    error = np.where(norms > _LARGEST_NORM, _NOT_FOR_FLOAT32, 0.5 + np.sqrt(terms) / 4)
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
