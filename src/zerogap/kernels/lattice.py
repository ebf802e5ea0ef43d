"""Wide dense rows whose entries are whole multiples of one step, as pixels and counts are.

As 16-bit integers, two to a float32's place and four to a float64's, one small copy serves both
precisions, and its products are exact and faster. Packing only moves bits, so the tiles differ in
their innermost step alone.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Floats
from zerogap.data.products import frozen
from zerogap.kernels.packing import Points, sorted_sample
from zerogap.runtime.jit import fastmath
from zerogap.runtime.simd import MULTIPLIES_PAIRS
from zerogap.runtime.threads import parallel_map, shares

# Less does not repay looking for a step: in features, and in entries.
_LEAST_WIDTH, _LEAST_SIZE = 48, 100_000
_SAMPLED_COLUMNS = 32
# A row's length in steps. Its entries then fit 16 bits, and any partial product 32.
_LONGEST = 2.0**15 - 1
_SLACK = 4  # Epsilons of a precision, times a row's length: as much as its products would lose.
_FLOAT32_SLACK = _SLACK * 2.0**-23
_FINEST_STEP = 1e-9  # Nor may it exceed the inverse: squares must stay well within float32.


def lattice_points(
    X: Array, origin: Floats, may_shift: bool, threads: int
) -> dict[DTypeLike, Points]:
    """The rows about `origin`, or the lattice point next to it, in each precision to which they lie
    on a lattice. They can meet no other points in a kernel."""
    n_rows, width = X.shape
    if not MULTIPLIES_PAIRS or width < _LEAST_WIDTH or X.size < _LEAST_SIZE:
        return {}
    sample = sorted_sample(X[:, :: 1 + width // _SAMPLED_COLUMNS]).astype(np.float64)
    if not _FINEST_STEP < (step := _step_of(sample)) < 1 / _FINEST_STEP:
        return {}
    if may_shift:
        origin = X[0] + step * np.rint((origin - X[0]) / step)
    X, norms = frozen(X), np.empty(n_rows)
    counts = np.empty((n_rows, width + -width % 4), np.int16)
    counts[:, width:] = 0
    misses = parallel_map(
        lambda at: _count_steps(X[at], origin, step, counts[at], norms[at]),
        shares(n_rows, threads),
        threads,
    )
    return {
        dtype: Points.dense(counts.view(dtype), norms.astype(dtype))._replace(step=step)
        for dtype in (np.float32, np.float64)
        if max(misses) <= _SLACK * np.finfo(dtype).eps
    }


def _step_of(sample: Floats) -> float:
    """The least gap in any sorted column, made exact by the widest. Zero if they do not agree."""
    gaps, widest = np.diff(sample, axis=0), float((sample[-1] - sample[0]).max())
    least = float(gaps.min(where=gaps > 0, initial=np.inf))
    return widest / round(widest / least) if 0 < widest < _LONGEST * least else 0.0


@fastmath
def _count_steps(X: Array, origin: Floats, step: float, counts: Array, norms: Floats) -> float:
    """Returns the farthest that a row lies off the lattice, as a share of its length."""
    worst = 0.0
    for i in range(len(X)):
        squares = misses = 0.0
        for k in range(len(origin)):
            steps = (X[i, k] - origin[k]) / step
            count = np.rint(min(max(steps, -_LONGEST), _LONGEST))
            counts[i, k] = np.int32(count)
            squares, misses = squares + count * count, misses + (steps - count) ** 2
        if not (squares <= _LONGEST**2 and misses <= _FLOAT32_SLACK**2 * squares):
            return math.inf
        norms[i], worst = squares * step * step, max(worst, misses / max(squares, 1))
    return math.sqrt(worst)
