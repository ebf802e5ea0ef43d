"""A primal active-set method (Nocedal and Wright, "Numerical Optimization", section 16.5).

Each step is Newton's on the `free` variables, with the others fixed at their bounds, and then one
variable is freed or fixed. The Cholesky factor is updated as they come and go. It is that of K plus
a constant within each group, which changes nothing while the sums are fixed, plus a ridge at the
level of rounding. Where K is singular the step is therefore very long and ends at a bound, which is
the right move.
"""

import math
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.linalg import cholesky
from zerogap.linalg.cholesky import EPSILON, RIDGE
from zerogap.runtime.jit import fastmath, inlined
from zerogap.svm.dual_qp import DualProblem

# A gradient or a variable is known to within about this share of the terms that make it up.
_NOISE = 4 * EPSILON
# From this size on, LAPACK factors a face faster than appending its columns does.
_LARGE_FACE = 200
_STEPS_BETWEEN_REFRESHES = 32  # At least. The gradient's noise grows and shrinks with β.
_N_FREE, _N_STEPS = range(2)


class Face(NamedTuple):
    """A feasible point with all that lets the steps resume from it."""

    beta: Floats
    gradient: Floats
    free: Indices
    factor: Floats
    counts: Indices  # Indexed by _N_FREE and _N_STEPS.
    relaxation: Floats  # One number: the multiple of the noise that counts as zero.


class ActiveSet:
    """Steps from a feasible point, each of which lowers the objective."""

    def __init__(self, K: Floats, problem: DualProblem, start: Floats) -> None:
        size = len(start)
        self._K, self._problem = K, problem
        self._constant = float(K.trace()) / size or 1.0
        self.face = Face(
            beta=start.copy(),
            gradient=np.empty(size),
            free=np.empty(size, np.intp),
            factor=np.empty((size, size)),
            counts=np.zeros(2, np.intp),
            relaxation=np.ones(1),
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
            self.face.free[:size] = free
            self.face.counts[_N_FREE] = size

    @property
    def steps(self) -> int:
        return int(self.face.counts[_N_STEPS])

    def advance(self, work: float) -> bool:
        """Step for about `work` multiplications, and say whether the optimum was reached."""
        _, linear, lower, upper, split, _ = self._problem
        return _advance(self._K, linear, lower, upper, split, self._constant, work, *self.face)


@fastmath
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
    free: Indices,
    factor: Floats,
    counts: Indices,
    relaxation: Floats,
) -> bool:
    n = len(beta)
    direction, change, first, second = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    size = counts[_N_FREE]
    if size == 0:
        for i in range(n):
            if lower[i] < beta[i] < upper[i]:
                size = _free_variable(K, split, constant, free, factor, size, i, first)
    fresh, noise = False, math.inf
    while not fresh and work > 0:
        # Updates gather rounding errors, so only a recomputed gradient may end the search.
        earlier, noise, fresh = noise, _refresh(K, linear, beta, gradient, change), True
        if noise > earlier:  # The relaxation was only making up for this.
            relaxation[0] = max(1.0, relaxation[0] * earlier / noise)
        for _ in range(_STEPS_BETWEEN_REFRESHES + n // 4):
            if work <= 0:
                break
            work -= (size + 8) * (n + 4 * size)
            tolerance = noise * relaxation[0]
            imbalance, entering = _pricing(
                beta, gradient, lower, upper, split, free, size, tolerance
            )
            if not imbalance > tolerance:
                if entering < 0:
                    relaxation[0] *= 2
                    break
                size = _free_variable(K, split, constant, free, factor, size, entering, first)
                if _is_alone(split, free, size):
                    continue
            _newton_direction(gradient, split, free, factor, size, direction, first, second)
            if not _line_search(K, lower, upper, beta, gradient, free, size, direction, change):
                relaxation[0] *= 2
            size = _fix_at_bounds(beta, lower, upper, free, factor, size)
            fresh = False
            counts[_N_STEPS] += 1
    counts[_N_FREE] = size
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
def _pricing(
    beta: Floats,
    gradient: Floats,
    lower: Floats,
    upper: Floats,
    split: int,
    free: Indices,
    size: int,
    tolerance: float,
) -> tuple[float, int]:
    """The range of the free variables' gradients, and the best variable to free, or -1."""
    imbalance, entering, worst = 0.0, -1, tolerance
    for group in range(2):
        start, stop = (split, len(beta)) if group else (0, split)
        low, high = math.inf, -math.inf
        for k in range(size):
            if start <= free[k] < stop:
                low, high = min(low, gradient[free[k]]), max(high, gradient[free[k]])
        imbalance = max(imbalance, high - low)
        if low > high:  # With none free to set the multiplier, I_low's extreme does.
            for i in range(start, stop):
                if beta[i] > lower[i] and gradient[i] > high:
                    high = gradient[i]
            low = high
        for i in range(start, stop):
            if beta[i] < upper[i] and low - gradient[i] > worst:
                entering, worst = i, low - gradient[i]
            if beta[i] > lower[i] and gradient[i] - high > worst:
                entering, worst = i, gradient[i] - high
    return imbalance, entering


@inlined
def _free_variable(
    K: Floats,
    split: int,
    constant: float,
    free: Indices,
    factor: Floats,
    size: int,
    entering: int,
    column: Floats,
) -> int:
    free[size] = entering
    for k in range(size + 1):
        together = (free[k] < split) == (entering < split)
        column[k] = K[entering, free[k]] + (constant if together else 0.0)
    ridge = RIDGE * abs(column[size])
    column[size] += ridge
    cholesky.append(factor, size, column, ridge)
    return size + 1


@inlined
def _is_alone(split: int, free: Indices, size: int) -> bool:
    """Whether the last variable freed is the only free one of its group, and so cannot move yet."""
    companions = 0
    for k in range(size - 1):
        companions += (free[k] < split) == (free[size - 1] < split)
    return companions == 0


@inlined
def _centre(values: Floats, split: int, free: Indices, size: int) -> None:
    """Make the free variables' values sum to zero in each group."""
    for group in range(2):
        total, count = 0.0, 0
        for k in range(size):
            if (free[k] >= split) == group:
                total, count = total + values[k], count + 1
        for k in range(size):
            if (free[k] >= split) == group:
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
def _newton_direction(
    gradient: Floats,
    split: int,
    free: Indices,
    factor: Floats,
    size: int,
    direction: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """The Newton step that keeps the sums: a projection, in the coordinates where R is I."""
    two_groups = False
    for k in range(size):
        direction[k] = -gradient[free[k]]
        first[k], second[k] = free[k] < split, free[k] >= split
        two_groups |= free[k] >= split
    _centre(direction, split, free, size)
    cholesky.solve_transposed(factor, size, direction)
    cholesky.solve_transposed(factor, size, first)
    _remove_component(direction, first, size)
    if two_groups:
        cholesky.solve_transposed(factor, size, second)
        _remove_component(second, first, size)
        _remove_component(direction, second, size)
    cholesky.solve(factor, size, direction)
    _centre(direction, split, free, size)


@inlined
def _line_search(
    K: Floats,
    lower: Floats,
    upper: Floats,
    beta: Floats,
    gradient: Floats,
    free: Indices,
    size: int,
    direction: Floats,
    change: Floats,
) -> bool:
    """Go to the lowest point along `direction` in the box; say whether that was a real move."""
    for i in range(len(beta)):
        change[i] = 0.0
    for k in range(size):
        j, weight = free[k], direction[k]
        for i in range(len(beta)):
            change[i] += weight * K[j, i]
    slope = curvature = largest = 0.0
    step = math.inf
    for k in range(size):
        i, rate = free[k], direction[k]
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
        i, shift = free[k], step * direction[k]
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
def _fix_at_bounds(
    beta: Floats, lower: Floats, upper: Floats, free: Indices, factor: Floats, size: int
) -> int:
    """Fix the free variables that have reached a bound, and return how many remain."""
    for k in range(size - 1, -1, -1):
        if not lower[free[k]] < beta[free[k]] < upper[free[k]]:
            cholesky.remove(factor, size, k)
            size -= 1
            for later in range(k, size):
                free[later] = free[later + 1]
    return size
