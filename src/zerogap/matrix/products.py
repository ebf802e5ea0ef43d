"""Xv, Xᵀv and XᵀDX of rows in memory, in float64, whatever their storage.

Each can subtract a `shift` from every row on the way, which keeps large offsets from swamping the
arithmetic. A shifted sparse column becomes full, so take shifts from `typical_shift`. Nothing here
starts threads: `Dataset.reduce` does that.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.matrix.checks import is_sparse
from zerogap.matrix.gram_tiles import PANEL_ROWS, dense_gram, sparse_gram
from zerogap.matrix.strided import compressed, frozen, strided
from zerogap.runtime.compiling import compiled
from zerogap.runtime.device import Device, on_host, open_device
from zerogap.runtime.simd import aligned_empty, strip_length

_ENTRIES_PER_CHUNK = 1 << 16  # Half a megabyte, which a second-level cache holds.
_SAMPLED_ROWS = 64
_FULL = 0.9  # An emptier column's mean is at most three times its spread, which does no harm.
_LANES = strip_length(np.float64)
UNWEIGHTED = frozen(np.empty(0))


def spans(n_rows: int, width: int, least: int = 1) -> Iterator[slice]:
    """Runs of rows that fit in cache, of at least `least` rows each."""
    step = max(least, _ENTRIES_PER_CHUNK // max(width, 1))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X  # type: ignore[no-any-return]


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """The rows of all the parts, which are vectors or matrices."""
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts)
    from scipy.sparse import csr_array, vstack

    return vstack(list(map(csr_array, parts)), format="csr")


def shifted(X: Matrix, shift: Floats | None) -> Matrix:
    """X - shift in float64: a copy, unless there is nothing to do."""
    if shift is None or not shift.any():
        return X.astype(np.float64, copy=False)
    if not is_sparse(X):
        return X - shift
    rows = type(X)
    moved = X - rows(np.ones((X.shape[0], 1))) @ rows(shift[None])
    moved.sort_indices()
    return moved


def _shifted_chunks(X: Matrix, shift: Floats | None) -> Iterator[tuple[slice, Matrix]]:
    if is_sparse(X) or not len(X) or (X.dtype == np.float64 and (shift is None or not shift.any())):
        yield slice(None), shifted(X, shift)
    else:
        yield from ((span, shifted(X[span], shift)) for span in spans(*X.shape))


def times(X: Matrix, v: Floats, shift: Floats | None = None) -> Floats:
    """(X - shift)·v, for a vector or a matrix v."""
    parts = [rows @ v for _, rows in _shifted_chunks(X, shift)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def transposed_times(X: Matrix, v: Floats, shift: Floats | None = None) -> Floats:
    """(X - shift)ᵀ·v, for a vector or a matrix v."""
    return sum(rows.T @ v[span] for span, rows in _shifted_chunks(X, shift))  # type: ignore[return-value]


def gram(
    X: Matrix,
    weights: Floats | None = None,
    shift: Floats | None = None,
    extra: Floats | None = None,
    device: str = "cpu",
) -> Floats:
    """ZᵀDZ for Z = [1, X - shift, extra] and D = diag(weights) ≥ 0. Zero weights cost nothing.

    `extra` holds further columns, such as targets. `shift` may go on to cover them too.
    """
    n_rows, n_features = X.shape
    extra = np.empty((n_rows, 0)) if extra is None else extra
    weights = UNWEIGHTED if weights is None else frozen(weights)
    width = 1 + n_features + extra.shape[1]
    padded = -(-width // _LANES) * _LANES
    centre = np.zeros(padded)
    if shift is not None:
        centre[1 : 1 + len(shift)] = shift
    if is_sparse(X):
        rows = shifted(X, centre[1 : 1 + n_features])
        flat = (extra - centre[1 + n_features : width]).ravel()
        out = np.zeros((width, width))
        sparse_gram(*compressed(rows), frozen(flat), weights, out)
        return out
    if accelerator := open_device(device):
        return _gram_on(accelerator, X, extra, weights, centre[:width])
    memory = aligned_empty((PANEL_ROWS + padded, padded), np.float64)
    memory.fill(0)
    panel, out = memory[:PANEL_ROWS].reshape(-1, PANEL_ROWS, _LANES), memory[PANEL_ROWS:]
    dense_gram(strided(X), strided(extra), n_rows, weights, centre, panel, out)
    return out[:width, :width]  # type: ignore[no-any-return]


def _gram_on(device: Device, X: Array, extra: Floats, weights: Floats, centre: Floats) -> Floats:
    xp, origin, total = device.xp, device.put(centre), device.put(np.zeros((len(centre),) * 2))
    for span in spans(len(X), len(centre), least=device.tile_entries // len(centre)):
        rows = np.flatnonzero(weights[span]) if len(weights) else slice(None)
        features, more = device.put(X[span][rows]), device.put(extra[span][rows])
        ones = device.put(np.ones((features.shape[0], 1)))
        Z = xp.concat([ones, xp.astype(features, xp.float64), more], axis=1) - origin
        total += Z.T @ (Z * device.put(weights[span][rows, None]) if len(weights) else Z)
    return np.array(on_host(total))


def typical_shift(X: Matrix, weights: Floats | None = None, extra: Floats | None = None) -> Floats:
    """Roughly the mean of each column of [X, extra], or zero where its spread is larger.

    So mostly empty columns stay sparse. A constant column gets exactly its value.
    """
    picked: slice | Array = slice(None, None, 1 + X.shape[0] // _SAMPLED_ROWS)
    if weights is not None:
        counted = np.flatnonzero(weights)
        picked = np.append(weights.argmax(), counted[:: 1 + len(counted) // _SAMPLED_ROWS])
    rows, shares = X[picked], UNWEIGHTED if weights is None else frozen(weights[picked])
    if not is_sparse(X):
        return _shift_of([rows] if extra is None else [rows, extra[picked]], shares)
    shares = shares if len(shares) else frozen(np.ones(rows.shape[0]))
    fullness = np.bincount(rows.indices, shares.repeat(np.diff(rows.indptr)), X.shape[1])
    more = np.empty((len(shares), 0)) if extra is None else extra[picked]
    full = np.append(fullness >= _FULL * shares.sum(), np.ones(more.shape[1], bool))
    shift = np.zeros(len(full))
    shift[full] = _shift_of([dense(rows[:, full[: X.shape[1]]]), more], shares)
    return shift


def _shift_of(parts: list[Array], weights: Floats) -> Floats:
    sample = np.ascontiguousarray(np.concatenate(parts, axis=1), np.float64)
    shift = np.zeros(sample.shape[1])
    _offsets(sample, weights, shift)
    return shift


@compiled
def _offsets(sample: Floats, weights: Floats, shift: Floats) -> None:
    for column in range(sample.shape[1]):
        first, total, linear, square = sample[0, column], 0.0, 0.0, 0.0
        for row in range(sample.shape[0]):
            weight, gap = weights[row] if len(weights) else 1.0, sample[row, column] - first
            total += weight
            linear += weight * gap
            square += weight * gap * gap
        mean = first + linear / total
        if mean * mean >= square / total - (linear / total) ** 2:
            shift[column] = mean
