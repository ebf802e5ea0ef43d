"""Assemble a design matrix, dense or CSR, for a table's columns and for a formula's terms."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Matrix


class Entries(NamedTuple):
    """One entry of each row. A category needs no more, however many levels it has."""

    values: Floats
    columns: Array  # For each row, or a single one that all the rows share.


def one_hot(columns: Array, start: int = 0) -> Entries:
    """A one in each row's column, counted from `start`. A negative column leaves the row zero."""
    return Entries((columns >= 0).astype(float), start + columns.clip(0))


def assemble(entries: Iterable[Entries], shape: tuple[int, int], sparse: bool) -> Matrix:
    """No two of `entries` may name the same column in one row."""
    return _csr(list(entries), shape) if sparse else _dense(entries, shape)


def _dense(entries: Iterable[Entries], shape: tuple[int, int]) -> Floats:
    X = np.zeros(shape, order="F")
    for values, columns in entries:
        if len(columns) == 1:
            X[:, columns[0]] = values
        else:
            X[np.arange(shape[0]), columns] = values
    return X


def _csr(entries: list[Entries], shape: tuple[int, int]) -> Matrix:
    from scipy.sparse import csr_array

    data = np.column_stack([each.values for each in entries]).ravel()
    index_type = np.int32 if len(data) < 2**31 else np.int64
    indices = np.empty((shape[0], len(entries)), index_type)
    for place, each in enumerate(entries):
        indices[:, place] = each.columns
    ends = np.arange(0, len(data) + 1, len(entries), dtype=index_type)
    matrix = csr_array((data, indices.ravel(), ends), shape)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix
