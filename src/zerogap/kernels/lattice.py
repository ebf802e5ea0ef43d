"""Wide dense rows whose entries are whole multiples of one step, as pixels and counts are.

As integers of 8 or 16 bits, several to a float's place, one small copy serves both precisions, and
its products are exact and faster. Packing only moves bits, so the tiles differ in their innermost
step alone.

Bytes have no room to be centred. So each row has a *head* of two integers, which bring its products
back to the origin: it adds the first as a source, and the second as a target.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from zerogap.arrays import Array, Floats
from zerogap.data.products import frozen
from zerogap.kernels.packing import Points, middle, sorted_sample
from zerogap.runtime.jit import fastmath
from zerogap.runtime.simd import MULTIPLIES_BYTES, MULTIPLIES_PAIRS
from zerogap.runtime.threads import parallel_map, shares

HEAD_BYTES = 16  # A float64's place for each of its integers.
# Less does not repay looking for a step: in features, and in entries.
_LEAST_WIDTH, _LEAST_SIZE = 48, 100_000
_SAMPLED_COLUMNS = 32
# A row's length in steps. Its entries then fit 16 bits, and any product 32.
_LONGEST = 2.0**15 - 1
_SLACK = 4  # Epsilons of a precision, times a row's length: as much as its products would lose.
_FLOAT32_SLACK = _SLACK * 2.0**-23
_FINEST_STEP = 1e-9  # Nor may it exceed the inverse: squares must stay well within float32.


@dataclass(frozen=True, eq=False)
class Lattice:
    """The rows origin + step·integers. Its points can meet only each other in a kernel."""

    origin: Floats
    step: float
    bits: int
    stored_origin: Floats  # The integers that stand for `origin`.

    @classmethod
    def candidates(cls, X: Array, may_shift: bool, cost: float) -> Iterator["Lattice"]:
        """Those that a sample of X suggests, best first, whose products cost under `cost`."""
        width = X.shape[1]
        if not MULTIPLIES_PAIRS or width < _LEAST_WIDTH or X.size < _LEAST_SIZE or cost < width / 4:
            return
        sample = sorted_sample(X[:, :: 1 + width // _SAMPLED_COLUMNS]).astype(np.float64)
        if not _FINEST_STEP < (step := _step_of(sample)) < 1 / _FINEST_STEP:
            return
        origin = np.zeros(width)
        if may_shift:
            origin = X[0] + step * np.rint((middle(X) - X[0]) / step)
        least, most = sample[0].min(), sample[-1].max()
        if MULTIPLIES_BYTES and (spare := 255 - round((most - least) / step)) >= 0:
            yield cls(origin, step, 8, np.rint((origin - least) / step) + (spare // 2 - 128))
        if cost > width / 2:
            yield cls(origin, step, 16, np.zeros(width))

    def points(self, X: Array, threads: int = 1) -> dict[DTypeLike, Points]:
        """The rows about the origin, in each precision to which they lie on the lattice."""
        X, norms, size = frozen(X), np.empty(len(X)), X.shape[1] * self.bits // 8
        rows = np.empty((len(X), HEAD_BYTES + size + -size % 8), np.int8)
        rows[:, HEAD_BYTES + size :] = 0

        def share(at: slice) -> float:
            own = self.origin, self.step, self.bits, self.stored_origin
            return _count_steps(X[at], *own, rows[at], norms[at])

        miss = max(parallel_map(share, shares(len(X), threads), threads))
        return {
            dtype: Points.dense(rows.view(dtype), norms.astype(dtype))._replace(
                step=self.step, bits=self.bits
            )
            for dtype in (np.float32, np.float64)
            if miss <= _SLACK * np.finfo(dtype).eps
        }


def _step_of(sample: Floats) -> float:
    """The least gap in any sorted column, made exact by the widest. Zero if they do not agree."""
    gaps, widest = np.diff(sample, axis=0), float((sample[-1] - sample[0]).max())
    least = float(gaps.min(where=gaps > 0, initial=np.inf))
    return widest / round(widest / least) if 0 < widest < _LONGEST * least else 0.0


@fastmath
def _count_steps(
    X: Array,
    origin: Floats,
    step: float,
    bits: int,
    stored_origin: Floats,
    rows: Array,
    norms: Floats,
) -> float:
    """Returns the farthest that a row lies off the lattice, as a share of its length."""
    worst, limit, width = 0.0, 2.0 ** (bits - 1), len(origin)
    integers, of_origin = np.empty(width, np.int32), (stored_origin * stored_origin).sum()
    for i in range(len(X)):
        squares = misses = along = total = 0.0
        for k in range(width):
            steps = (X[i, k] - origin[k]) / step
            stored = min(max(np.rint(steps) + stored_origin[k], -limit), limit - 1)
            integers[k], count = np.int32(stored), stored - stored_origin[k]
            squares, misses = squares + count * count, misses + (steps - count) ** 2
            along, total = along + count * stored_origin[k], total + stored
        if not (squares <= _LONGEST**2 and misses <= _FLOAT32_SLACK**2 * squares):
            return math.inf
        norms[i], worst = squares * step * step, max(worst, misses / max(squares, 1))
        head, body = rows[i, :HEAD_BYTES].view(np.int32), rows[i, HEAD_BYTES:]
        head[:] = 0
        if bits == 8:  # `add_byte_products` adds 128 to the targets. The sums may wrap around.
            head[0], head[2] = np.int64(-along - 128 * total), np.int64(-along - of_origin)
            for k in range(width):
                body[k] = integers[k]
        else:
            pairs = body.view(np.int16)
            for k in range(width):
                pairs[k] = integers[k]
    return math.sqrt(worst)
