"""Matrices of any layout, as compiled code reads them."""

from typing import TypeAlias

import numpy as np

from zerogap.arrays import Array, Matrix

# The first entry, the steps from row to row and from column to column, and the number of columns.
Strided: TypeAlias = tuple[Array, int, int, int]


def strided(matrix: Array) -> Strided:
    """One compiled signature for each precision, whatever the order and the write flag."""
    row_step, column_step = matrix.strides
    if row_step < 0 or column_step < 0 or not matrix.flags.aligned:
        return strided(np.array(matrix, order="C"))
    size = matrix.itemsize
    return frozen(matrix[0, :1]), row_step // size, column_step // size, matrix.shape[1]


def compressed(matrix: Matrix) -> tuple[Array, Array, Array]:
    """A sparse matrix's values, their columns, and where each row starts."""
    return frozen(matrix.data), frozen(matrix.indices), frozen(matrix.indptr)


def frozen(vector: Array) -> Array:
    """A contiguous read-only view, so that read-only input needs no signature of its own."""
    view = np.ascontiguousarray(vector).view()
    view.setflags(write=False)
    return view
