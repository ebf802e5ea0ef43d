"""XᵀDX·v without XᵀDX, for solvers that ask for it again and again."""

from collections.abc import Callable

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.matrix.checks import is_sparse
from zerogap.matrix.products import UNWEIGHTED
from zerogap.matrix.strided import compressed, frozen
from zerogap.runtime.compiling import compiled
from zerogap.runtime.threads import parallel_map, thread_count

_ENTRIES_PER_THREAD = 200_000  # Below this, waking a thread for each product does not pay.
_SORTED_RUN = 512  # Rows, which must stay in cache while they are visited out of order.


def gram_operator(
    X: Matrix, weights: Floats | None, n_jobs: int | None
) -> Callable[[Floats], Floats]:
    if not is_sparse(X):
        return lambda v: X.T @ (X @ v if weights is None else weights * (X @ v))
    rows = X.tocsr()
    arrays = *compressed(rows), UNWEIGHTED if weights is None else frozen(weights)
    threads = min(thread_count(n_jobs), 1 + rows.nnz // _ENTRIES_PER_THREAD)
    orders = np.array_split(_by_length(rows.indptr), threads)

    def times(v: Floats) -> Floats:
        parts = parallel_map(lambda order: _fused(*arrays, order, v), orders, threads)
        return sum(parts[1:], parts[0])

    return times


def _by_length(starts: Array) -> Array:
    """The rows, each run of them sorted, so that the processor can foresee where they end."""
    lengths = np.diff(starts).clip(max=255).astype(np.uint8)
    runs = np.pad(lengths, (0, -len(lengths) % _SORTED_RUN)).reshape(-1, _SORTED_RUN)
    order = runs.argsort(kind="stable") + np.arange(0, runs.size, _SORTED_RUN)[:, None]
    return order[order < len(lengths)]


@compiled
def _fused(
    data: Floats, columns: Array, starts: Array, weights: Floats, order: Array, v: Floats
) -> Floats:
    """Each row is used twice while it is in cache. Unsigned indices spare a test for negatives."""
    out = np.zeros(len(v))
    for row in order:
        start, stop, product = np.uintp(starts[row]), np.uintp(starts[row + 1]), 0.0
        for at in range(start, stop):
            product += data[at] * v[np.uintp(columns[at])]
        product *= weights[row] if len(weights) else 1.0
        for at in range(start, stop):
            out[np.uintp(columns[at])] += data[at] * product
    return out
