"""Active-set steps: Newton's method on one face of the box, then a move to a better face.

The face's variables are its `members`. Their Newton matrix is K plus a constant within each group,
which changes nothing while the sums are fixed, plus a ridge at the level of rounding. Where K is
singular the step is therefore very long and ends at a bound, which is the right move.
"""

import math
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.linalg import cholesky
from zerogap.linalg.cholesky import EPSILON, RIDGE
from zerogap.runtime.jit import inlined, vectorised
from zerogap.svm.dual_qp import DualProblem

# A gradient or a variable is known to within about this share of the terms that make it up.
_NOISE = 4 * EPSILON
# From this size on, LAPACK factors a face faster than appending its columns does.
_LARGE_FACE = 200
_STEPS_BETWEEN_REFRESHES = 32  # At least. The gradient's noise grows and shrinks with β.


class Face(NamedTuple):
    """A feasible point with all that lets the steps resume from it."""

    beta: Floats
    gradient: Floats
    members: Indices
    factor: Floats
    counts: Indices  # The number of members, and of steps taken.
    leniency: Floats  # One number: the multiple of the noise that counts as zero.


class ActiveSet:
    """Steps from a feasible point, each of which lowers the objective."""

    def __init__(self, K: Floats, problem: DualProblem, start: Floats) -> None:
        size = len(start)
        self._K, self._problem = K, problem
        self._constant = float(K.trace()) / size or 1.0
        self.face = Face(
            beta=start.copy(),
            gradient=np.empty(size),
            members=np.empty(size, np.intp),
            factor=np.empty((size, size)),
            counts=np.zeros(2, np.intp),
            leniency=np.ones(1),
        )
        if size >= _LARGE_FACE:
            self._factor_at_once(np.flatnonzero((problem.lower < start) & (start < problem.upper)))

    def _factor_at_once(self, free: Indices) -> None:
        if (size := len(free)) < _LARGE_FACE:
            return
        matrix, in_second = self._K[np.ix_(free, free)], free >= self._problem.split
        matrix += self._constant * (in_second[:, None] == in_second)
        matrix.flat[:: size + 1] *= 1 + RIDGE
        if (triangle := cholesky.factor_in_place(matrix)) is not None:
            self.face.factor[:size, :size] = triangle
            self.face.members[:size] = free
            self.face.counts[0] = size

    @property
    def steps(self) -> int:
        return int(self.face.counts[1])

    def advance(self, work: float) -> bool:
        """Step for about `work` multiplications, and say whether the optimum was reached."""
        _, linear, lower, upper, split, _ = self._problem
        return _advance(self._K, linear, lower, upper, split, self._constant, work, *self.face)


@vectorised
def _advance(
    K: Floats,
    linear: Floats,
    lower: Floats,
    upper: Floats,
    split: int,
    constant: float,
    work: float,
    beta: Floats,
    gradient: Floats,
    members: Indices,
    factor: Floats,
    counts: Indices,
    leniency: Floats,
) -> bool:
    n = len(beta)
    direction, change, first, second = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    size = counts[0]
    if size == 0:
        for i in range(n):
            if lower[i] < beta[i] < upper[i]:
                size = _admit(K, split, constant, members, factor, size, i, first)
    fresh, noise = False, math.inf
    while not fresh and work > 0:
        # Updates gather rounding errors, so only a recomputed gradient may end the search.
        earlier, noise, fresh = noise, _refresh(K, linear, beta, gradient, change), True
        if noise > earlier:  # Leniency was only making up for this.
            leniency[0] = max(1.0, leniency[0] * earlier / noise)
        for _ in range(_STEPS_BETWEEN_REFRESHES + n // 4):
            if work <= 0:
                break
            work -= (size + 8) * (n + 4 * size)
            tolerance = noise * leniency[0]
            spread, entering = _price(beta, gradient, lower, upper, split, members, size, tolerance)
            if not spread > tolerance:
                if entering < 0:
                    leniency[0] *= 2
                    break
                size = _admit(K, split, constant, members, factor, size, entering, first)
                if _alone(split, members, size):
                    continue
            _newton(gradient, split, members, factor, size, direction, first, second)
            if not _move(K, lower, upper, beta, gradient, members, size, direction, change):
                leniency[0] *= 2
            size = _release(beta, lower, upper, members, factor, size)
            fresh = False
            counts[1] += 1
    counts[0] = size
    return work > 0


@inlined
def _refresh(K: Floats, linear: Floats, beta: Floats, gradient: Floats, terms: Floats) -> float:
    """Recompute the gradient, and return its rounding error."""
    largest = 0.0
    for i in range(len(beta)):
        gradient[i], terms[i] = linear[i], abs(linear[i])
    for j in range(len(beta)):
        weight = beta[j]
        if weight != 0:
            for i in range(len(beta)):
                gradient[i] += weight * K[j, i]
                terms[i] += abs(weight * K[j, i])
    for i in range(len(beta)):
        largest = max(largest, terms[i])
    return _NOISE * largest


@inlined
def _price(
    beta: Floats,
    gradient: Floats,
    lower: Floats,
    upper: Floats,
    split: int,
    members: Indices,
    size: int,
    tolerance: float,
) -> tuple[float, int]:
    """How far the members' gradients are from level, and the best variable to join them, or -1."""
    spread, entering, worst = 0.0, -1, tolerance
    for group in range(2):
        start, stop = (split, len(beta)) if group else (0, split)
        low, high = math.inf, -math.inf
        for k in range(size):
            if start <= members[k] < stop:
                low, high = min(low, gradient[members[k]]), max(high, gradient[members[k]])
        spread = max(spread, high - low)
        if low > high:  # With no member to set the level, the variable keenest to fall does.
            for i in range(start, stop):
                if beta[i] > lower[i] and gradient[i] > high:
                    high = gradient[i]
            low = high
        for i in range(start, stop):
            if beta[i] < upper[i] and low - gradient[i] > worst:
                entering, worst = i, low - gradient[i]
            if beta[i] > lower[i] and gradient[i] - high > worst:
                entering, worst = i, gradient[i] - high
    return spread, entering


@inlined
def _admit(
    K: Floats,
    split: int,
    constant: float,
    members: Indices,
    factor: Floats,
    size: int,
    entering: int,
    column: Floats,
) -> int:
    members[size] = entering
    for k in range(size + 1):
        together = (members[k] < split) == (entering < split)
        column[k] = K[entering, members[k]] + (constant if together else 0.0)
    ridge = RIDGE * abs(column[size])
    column[size] += ridge
    cholesky.append(factor, size, column, ridge)
    return size + 1


@inlined
def _alone(split: int, members: Indices, size: int) -> bool:
    """Whether the newest member is the only one of its group, and so cannot move yet."""
    companions = 0
    for k in range(size - 1):
        companions += (members[k] < split) == (members[size - 1] < split)
    return companions == 0


@inlined
def _centre(values: Floats, split: int, members: Indices, size: int) -> None:
    """Make the members' values sum to zero in each group."""
    for group in range(2):
        total, count = 0.0, 0
        for k in range(size):
            if (members[k] >= split) == group:
                total, count = total + values[k], count + 1
        for k in range(size):
            if (members[k] >= split) == group:
                values[k] -= total / count if count > 1 else total


@inlined
def _remove_component(vector: Floats, along: Floats, size: int) -> None:
    product = length = 0.0
    for k in range(size):
        product += vector[k] * along[k]
        length += along[k] * along[k]
    if length > 0:
        for k in range(size):
            vector[k] -= product / length * along[k]


@inlined
def _newton(
    gradient: Floats,
    split: int,
    members: Indices,
    factor: Floats,
    size: int,
    direction: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """The Newton step that keeps the sums: a projection, in the coordinates where R is I."""
    two_groups = False
    for k in range(size):
        direction[k] = -gradient[members[k]]
        first[k], second[k] = members[k] < split, members[k] >= split
        two_groups |= members[k] >= split
    _centre(direction, split, members, size)
    cholesky.solve_transposed(factor, size, direction)
    cholesky.solve_transposed(factor, size, first)
    _remove_component(direction, first, size)
    if two_groups:
        cholesky.solve_transposed(factor, size, second)
        _remove_component(second, first, size)
        _remove_component(direction, second, size)
    cholesky.solve(factor, size, direction)
    _centre(direction, split, members, size)


@inlined
def _move(
    K: Floats,
    lower: Floats,
    upper: Floats,
    beta: Floats,
    gradient: Floats,
    members: Indices,
    size: int,
    direction: Floats,
    change: Floats,
) -> bool:
    """Go to the lowest point along `direction` in the box; say whether that was a real move."""
    for i in range(len(beta)):
        change[i] = 0.0
    for k in range(size):
        j, weight = members[k], direction[k]
        for i in range(len(beta)):
            change[i] += weight * K[j, i]
    slope = curvature = largest = 0.0
    step = math.inf
    for k in range(size):
        i, rate = members[k], direction[k]
        slope += rate * gradient[i]
        curvature += rate * change[i]
        largest = max(largest, abs(beta[i]))
        room = ((upper[i] if rate > 0 else lower[i]) - beta[i]) / rate
        if rate != 0:
            step = min(step, room)
    if not (slope < 0 and 0 < step < math.inf):
        return False
    if curvature * step > -slope:
        step = -slope / curvature
    moved = False
    for k in range(size):
        i, shift = members[k], step * direction[k]
        bound = upper[i] if shift > 0 else lower[i]
        arrives = (
            shift != 0 and abs(bound - beta[i]) <= abs(shift) * (1 + _NOISE) + _NOISE * largest
        )
        moved |= arrives or abs(shift) > _NOISE * largest
        beta[i] = bound if arrives else beta[i] + shift
    for i in range(len(beta)):
        gradient[i] += step * change[i]
    return moved


@inlined
def _release(
    beta: Floats, lower: Floats, upper: Floats, members: Indices, factor: Floats, size: int
) -> int:
    """Drop the members that lie at a bound, and return how many remain."""
    for k in range(size - 1, -1, -1):
        if not lower[members[k]] < beta[members[k]] < upper[members[k]]:
            cholesky.remove(factor, size, k)
            size -= 1
            for later in range(k, size):
                members[later] = members[later + 1]
    return size
