"""XᵀDX·v without XᵀDX, for solvers that ask for it again and again."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.matrix.checks import is_sparse
from zerogap.matrix.products import UNWEIGHTED
from zerogap.matrix.strided import compressed, frozen
from zerogap.runtime.compiling import compiled
from zerogap.runtime.threads import parallel_map, thread_count

_ENTRIES_PER_THREAD = 200_000  # Below this, waking a thread for each product does not pay.
_SHORT_ROW = 8  # Such rows are sorted by length, so that the processor can foresee their ends.


def gram_operator(
    X: Matrix, weights: Floats | None, n_jobs: int | None
) -> Callable[[Floats], Floats]:
    if not is_sparse(X):
        return lambda v: X.T @ (X @ v if weights is None else weights * (X @ v))
    rows = X.tocsr()
    if weights is None and rows.nnz < _SHORT_ROW * rows.shape[0]:
        rows = rows[np.diff(rows.indptr).clip(max=255).astype(np.uint8).argsort(kind="stable")]
    arrays = *compressed(rows), UNWEIGHTED if weights is None else frozen(weights)
    threads = min(thread_count(n_jobs), 1 + rows.nnz // _ENTRIES_PER_THREAD)
    work = rows.indptr + np.arange(len(rows.indptr))
    edges = np.searchsorted(work, np.linspace(0, work[-1], threads + 1))
    spans = list(pairwise(edges.tolist()))

    def times(v: Floats) -> Floats:
        parts = parallel_map(lambda span: _fused(*arrays, *span, v), spans, threads)
        return sum(parts[1:], parts[0])

    return times


@compiled
def _fused(
    data: Floats, columns: Array, starts: Array, weights: Floats, first: int, last: int, v: Floats
) -> Floats:
    """Each row is used twice while it is in cache. Unsigned indices spare a test for negatives."""
    out = np.zeros(len(v))
    for row in range(first, last):
        start, stop, product = np.uintp(starts[row]), np.uintp(starts[row + 1]), 0.0
        for at in range(start, stop):
            product += data[at] * v[np.uintp(columns[at])]
        product *= weights[row] if len(weights) else 1.0
        for at in range(start, stop):
            out[np.uintp(columns[at])] += data[at] * product
    return out
