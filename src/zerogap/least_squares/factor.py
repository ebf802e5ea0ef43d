"""All that least squares needs of the rows, in a size that does not depend on their number.

With Z = [1, X - shift, Y - shift] and D the weights, that is the Gram matrix ZᵀDZ (fast), or a
triangular root R of it, RᵀR = ZᵀDZ, made by QR (stable). Factors of any two sets of rows merge,
as in the tall-skinny QR of Demmel, Grigori, Hoemmen and Langou (2012), "Communication-optimal
parallel and sequential QR and LU factorizations".
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack, qr

from zerogap.arrays import Floats, Indices
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.gram import gram
from zerogap.data.products import dense, spans, typical_shift
from zerogap.data.validation import is_sparse, require_finite
from zerogap.runtime.jit import compiled
from zerogap.runtime.threads import single_threaded_blas

EPSILON = float(np.finfo(float).eps)
TINY = float(np.finfo(float).tiny)
_FEW_ENTRIES = 500  # Up to here, one slow NumPy call beats five fast ones.
_SAFE_SQUARES = 1e-200, 1e200  # Beyond these, sums of squares may underflow or overflow.
_QR_PANEL = 16  # Columns in each block of Householder reflectors.
_NEVER_THREADED = 5000  # Entries: BLAS keeps so few to one thread by itself.
_WELL_THREADED = 4_000_000  # Entries of a factor whose own work outweighs waiting for threads.
_GRAM_ROOT_ERROR = 1e-9  # A root taken from a Gram matrix shows dependence no finer than this.


@dataclass(frozen=True, eq=False)
class Factor:
    matrix: Floats
    is_root: bool
    shift: Floats  # For the columns of [X, Y].
    n_features: int
    one_target: bool  # Whether y was a vector.
    n_rows: int  # Those of positive weight.
    nobs: float  # The same, counting repeats.
    log_weights: float  # Of the observations, summed: the likelihood needs it.
    relative_error: float = 0.0  # The matrix's, where it is more than rounding explains.

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "blur" in state:  # Its name in version 0.1.0.
            state["relative_error"] = state.pop("blur")
        vars(self).update(state)

    @property
    def norms(self) -> Floats:
        """The lengths of Z's columns."""
        return lengths(self.matrix) if self.is_root else np.sqrt(self.matrix.diagonal())

    @property
    def sums(self) -> Floats:
        """The weighted sums of Z's columns; the first is the total weight."""
        first_row: Floats = self.matrix[0]
        return first_row * float(first_row[0]) if self.is_root else first_row

    @property
    def in_range(self) -> bool:
        """Whether the data were moderate enough to be squared."""
        return _is_in_range(self.matrix)

    def about(self, shift: Floats) -> "Factor":
        """The same rows, with another shift."""
        move = np.append(0, self.shift - shift)
        if not move.any():
            return self
        matrix = self.matrix.copy()
        _move_origin(matrix, move, self.is_root)
        return replace(self, matrix=matrix, shift=shift)

    def as_root(self) -> "Factor":
        if self.is_root:
            return self
        norms = np.where(self.norms > 0, self.norms, 1.0)
        values, vectors = np.linalg.eigh(self.matrix / np.outer(norms, norms))
        values[values < len(values) * EPSILON * values[-1]] = 0
        root = triangle_of(np.sqrt(values)[:, None] * vectors.T * self.norms)
        return replace(self, matrix=root, is_root=True, relative_error=_GRAM_ROOT_ERROR)

    def merge(self, other: "Factor") -> "Factor":
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        share = other.sums[0] / (self.sums[0] + other.sums[0])
        shift = self.shift + share * (other.shift - self.shift)
        parts = self.about(shift).matrix, other.about(shift).matrix
        return replace(
            self,
            matrix=triangle_of(np.vstack(parts)) if self.is_root else parts[0] + parts[1],
            shift=shift,
            n_rows=self.n_rows + other.n_rows,
            nobs=self.nobs + other.nobs,
            log_weights=self.log_weights + other.log_weights,
            relative_error=max(self.relative_error, other.relative_error),
        )


@compiled
def _move_origin(matrix: Floats, move: Floats, is_root: bool) -> None:
    """Add `move` times the ones to Z's columns. The first row goes first, as the others need it."""
    for row in range(len(matrix)):
        first = matrix[row, 0]
        for column in range(len(move)):
            matrix[row, column] += first * move[column]
        if row > 0 and not is_root:
            for column in range(len(move)):
                matrix[row, column] += move[row] * matrix[0, column]


@compiled
def _is_in_range(square: Floats) -> bool:
    least, most = _SAFE_SQUARES
    for column in range(len(square)):
        if not square[column, column] < most:
            return False
        if square[column, column] < least:  # Then the column must be exactly zero.
            for entry in square[column]:
                if entry != 0:
                    return False
    return True


def lengths(matrix: Floats) -> Floats:
    """The length of each column, free of overflow and underflow."""
    if matrix.size < _FEW_ENTRIES:
        few: Floats = np.hypot.reduce(matrix, axis=0, initial=0.0)
        return few
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->j", matrix, matrix)
    norms: Floats = np.sqrt(squares)
    if (extreme := ~((_SAFE_SQUARES[0] < squares) & (squares < _SAFE_SQUARES[1]))).any():
        scale = np.abs(columns := matrix[:, extreme]).max(axis=0, initial=TINY)
        norms[extreme] = scale * np.linalg.norm(columns / scale, axis=0)
    return norms


def targets_of(block: Block) -> Floats:
    return block.y.reshape(len(block.y), -1)


def blas_threads_for(block: Block) -> AbstractContextManager[None]:
    """One thread, unless the factor of these rows is large.

    NumPy and SciPy each have their own, which spin after every call and hold up the other's.
    """
    size = min(block.X.shape) + block.y.size // len(block.y)
    is_middling = _NEVER_THREADED < size * size < _WELL_THREADED
    return single_threaded_blas() if is_middling else nullcontext()


def shared_out(block: Block, n_jobs: int | None) -> InMemory:
    """For a Gram matrix. Threads each fill their own, which may cost more than their rows do."""
    is_mostly_square = is_sparse(block.X) and block.X.shape[1] ** 2 > block.X.nnz
    return InMemory(block, 1 if is_mostly_square else n_jobs)


def gram_factor(dataset: Dataset, device: str = "cpu") -> Factor:
    """NaN and infinity in the data leave it out of range."""
    return dataset.reduce(partial(_gram_of, device=device), _merge_without_warnings)


def root_factor(dataset: Dataset) -> Factor:
    return dataset.reduce(_root_of, Factor.merge)


def _merge_without_warnings(left: Factor, right: Factor) -> Factor:
    with np.errstate(all="ignore"):
        return left.merge(right)


def _gram_of(block: Block, device: str) -> Factor:
    if block.weights is not None and not block.weights.all():  # The product will skip some rows.
        require_finite(block.X, "X", block.first_row)
    targets = targets_of(block)
    shift = typical_shift(block.X, block.weights, targets)
    square = np.ascontiguousarray(gram(block.X, block.weights, shift, targets, device))
    return _factor(block, square, False, shift)


def _root_of(block: Block) -> Factor:
    require_finite(block.X, "X", block.first_row)
    shift = typical_shift(block.X, block.weights, targets_of(block))
    width, n_features = 1 + len(shift), block.X.shape[1]
    root = np.empty((0, width))
    for span in spans(len(block.y), width, least=4 * width):
        rows = block.rows(span.start, span.stop)
        stack = np.empty((len(root) + len(rows.y), width), order="F")
        stack[: len(root)], fresh = root, stack[len(root) :]
        fresh[:, 0] = 1
        np.subtract(dense(rows.X), shift[:n_features], out=fresh[:, 1 : 1 + n_features])
        np.subtract(targets_of(rows), shift[n_features:], out=fresh[:, 1 + n_features :])
        if rows.weights is not None:
            fresh *= np.sqrt(rows.weights)[:, None]
        root = triangle_of(stack)
    return _factor(block, root, True, shift)


def triangle_of(stack: Floats) -> Floats:
    """R alone, by LAPACK's recursive QR, which suits tall matrices. It overwrites `stack`."""
    size = min(stack.shape)
    reflectors: Floats = lapack.dgeqrt(min(size, _QR_PANEL), stack, overwrite_a=True)[0]
    return np.triu(reflectors[:size])


def pivoted_qr(matrix: Floats) -> tuple[Floats, Floats, Indices]:
    """Q, R and the columns' order. Its many small steps leave threads waiting on each other."""
    with single_threaded_blas() if matrix.size > _NEVER_THREADED else nullcontext():
        q, r, order = qr(matrix, mode="economic", pivoting=True, check_finite=False)
    return q, r, order


def _factor(block: Block, matrix: Floats, is_root: bool, shift: Floats) -> Factor:
    return Factor(matrix, is_root, shift, block.X.shape[1], block.y.ndim == 1, *_counts(block))


def _counts(block: Block) -> tuple[int, float, float]:
    """`n_rows`, `nobs` and `log_weights`."""
    if block.weights is None:
        return len(block.y), len(block.y), 0.0
    counted = block.weights > 0
    weights = block.weights[counted]
    if block.repeats is None:
        return len(weights), len(weights), float(np.log(weights).sum())
    repeats = block.repeats[counted]
    return len(weights), float(repeats.sum()), float(repeats @ np.log(weights / repeats))
