"""Users' arrays, checked and brought to the few forms that the solvers read."""

import sys
from numbers import Real
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.errors import InputError
from zerogap.runtime.device import on_host

EXACT_IN_FLOATS = 2**53  # From here on, float64 merges neighbouring whole numbers.
_FEW_ENTRIES = 4096  # Up to here, testing each entry is quicker than testing their sum.


def is_sparse(X: object) -> bool:
    if isinstance(X, np.ndarray):
        return False
    # Importing scipy.sparse is slow, and whoever holds a sparse matrix has already done it.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(X))


def is_dask(values: object) -> bool:
    return hasattr(values, "__dask_graph__") and hasattr(values, "npartitions")


def column_names(values: Any) -> Any:
    """Those of a frame, or None. An Arrow table's `columns` are the columns themselves."""
    is_arrow = hasattr(type(values), "column_names")
    return getattr(values, "column_names" if is_arrow else "columns", None)


def _as_floats(values: Any, name: str) -> Array:
    try:
        array = np.asarray(on_host(values))
    except ValueError:
        raise InputError(f"The rows of {name} are not all of one length.") from None
    if array.dtype.kind in "mM":
        raise InputError(f"{name} must hold numbers, not dates or durations.")
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers.")
    if hasattr(values, "recordmask") and values.mask.any():  # Masked entries are missing.
        return np.where(values.mask, np.nan, _as_floats(array, name))
    if array.dtype in (np.float32, np.float64):
        return array
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        if array.ndim == 0:  # Such as a lazy frame, which NumPy takes for one object.
            kind = type(array.item()).__name__
            raise _NotNumbersError(f"{name} must hold numbers in memory, not a {kind}.") from None
        missing = np.vectorize(_is_missing, [bool])(array)
        if missing.any():
            return _as_floats(np.where(missing, 0, array), name) + np.where(missing, np.nan, 0)
        raise _NotNumbersError(f"{name} must hold numbers: {error}.") from None


class _NotNumbersError(InputError, TypeError):
    """scikit-learn's contract wants a TypeError here."""


def _is_missing(value: Any) -> bool:
    """None, NaN, or one of pandas' own markers."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _canonical_rows(X: Any, name: str) -> Matrix:
    from scipy.sparse import csr_array

    rows = csr_array(X)
    rows.data = _as_floats(rows.data, name)
    # SciPy does not look, and neither does compiled code.
    if rows.nnz and not 0 <= rows.indices.min() <= rows.indices.max() < rows.shape[-1]:
        raise InputError(f"{name} has entries outside its stated shape, {rows.shape}.")
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def as_matrix(X: Any, name: str = "X", *, check_finite: bool = True) -> Matrix:
    """`X` as a `Matrix`, without a copy where it already is one.

    A caller whose own first pass would reveal NaN can skip that check, and call
    `require_finite` only then.
    """
    if type(X) is np.ndarray and X.dtype == np.float64:  # The usual case, and one row's latency.
        matrix = X
    elif is_sparse(X := on_host(X)):
        matrix = _canonical_rows(X, name)
    else:
        matrix = _as_floats(X, name)
    if matrix.ndim != 2:
        raise InputError(
            f"{name} must have rows and columns, but its shape is {matrix.shape}. Reshape your "
            f"data: {name}.reshape(-1, 1) for one feature, {name}.reshape(1, -1) for one row."
        )
    if 0 in matrix.shape:
        lacking = "sample(s)" if matrix.shape[0] == 0 else "feature(s)"
        raise InputError(
            f"{name} is empty: it has 0 {lacking} (shape={matrix.shape}) "
            "while a minimum of 1 is required."
        )
    if check_finite:
        require_finite(matrix, name)
    return matrix


def require_finite(values: Matrix, name: str, first_row: int = 0) -> None:
    """Refuse NaN and infinity, naming the first place that holds one."""
    entries = values.data if is_sparse(values) else values
    if entries.size <= _FEW_ENTRIES and np.count_nonzero(np.isfinite(entries)) == entries.size:
        return
    with np.errstate(all="ignore"):
        if np.isfinite(entries.sum()):
            return
    faulty = np.argwhere(~np.isfinite(entries))
    if len(faulty) == 0:  # Only the sum overflowed.
        return
    place = tuple(faulty[0])
    what = "NaN (a missing value)" if np.isnan(entries[place]) else "infinity"
    if is_sparse(values):
        place = (np.searchsorted(values.indptr, place[0], "right") - 1, values.indices[place[0]])
    column = f", column {place[1]}" if len(place) > 1 else ""
    raise InputError(f"{name} contains {what} at row {first_row + place[0]}{column}.")


def require_width(X: Matrix, n_features: int) -> None:
    if X.shape[1] != n_features:
        raise InputError(
            f"X has {X.shape[1]} features, but the model is expecting {n_features} "
            "features as input."
        )


def require_length(values: Array, n_rows: int, name: str) -> None:
    if values.ndim == 0 or len(values) != n_rows:
        raise InputError(
            f"X and {name} have inconsistent numbers of samples: X has {n_rows} rows, "
            f"and the shape of {name} is {values.shape}."
        )


def as_targets(y: Any, n_rows: int, name: str = "y", first_row: int = 0) -> Floats:
    """Finite numbers, one (or one row of them) for each row of X."""
    targets = _as_floats(y, name).astype(np.float64, copy=False)
    require_length(targets, n_rows, name)
    require_finite(targets, name, first_row)
    return targets


def as_array(values: Any) -> Array:
    """NumPy would turn a NaN in a list of text into the word "nan"."""
    array = np.asarray(on_host(values))
    hides_nan = isinstance(values, list | tuple) and array.dtype.kind == "U" and "nan" in array
    return np.array(values, object) if hides_nan else array


def as_labels(y: Any, n_rows: int, first_row: int = 0) -> Array:
    """One class label for each row of X, none of them missing."""
    labels = as_array(y)
    require_length(labels, n_rows, "y")
    if labels.ndim != 1:
        raise InputError(f"y should be a 1d array of labels, but its shape is {labels.shape}.")
    if labels.dtype.kind == "f":
        require_finite(labels, "y", first_row)
    elif labels.dtype.kind == "O":
        for row, label in enumerate(labels, first_row):
            if not isinstance(label, str) and _is_missing(label):
                raise InputError(f"y contains NaN (a missing value) at row {row}.")
    return labels


def require_discrete(labels: Array) -> Array:
    holds_numbers = labels.dtype == object and all(isinstance(one, Real) for one in labels.flat)
    values = labels.astype(float) if holds_numbers else labels
    if values.dtype.kind == "f" and (np.floor(values) < values).any():
        raise InputError(
            "Unknown label type: continuous. A classifier needs whole numbers or text as "
            "labels; to predict a quantity, use a regressor such as SVR."
        )
    return labels


def as_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> Floats | None:
    """Finite, non-negative weights that are not all zero. None stays None."""
    if weights is None:
        return None
    checked = as_some_weights(weights, n_rows, name)
    if not checked.any():
        raise InputError(f"{name} is zero for every row: at least one weight must be non-zero.")
    return checked


def as_some_weights(weights: Any, n_rows: int, name: str, first_row: int = 0) -> Floats:
    """Those of one block of rows, which may all be zero."""
    weights = np.full(n_rows, weights) if np.isscalar(weights) else weights
    checked = as_targets(weights, n_rows, name, first_row)
    if checked.ndim != 1:
        raise InputError(f"{name} must be a 1D array, but its shape is {checked.shape}.")
    if checked.min() < 0:
        raise InputError(f"{name} is negative at row {first_row + np.argmax(checked < 0)}.")
    return checked
