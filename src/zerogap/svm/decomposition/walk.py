"""A problem whose whole kernel matrix is at hand, at rising values of C, in one compiled call.

Solved one by one, such problems spend their time in the interpreter, and so on one core.
"""

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.runtime.compiling import allocation_free, inlined
from zerogap.svm.decomposition.smo import optimise_block, step_cost
from zerogap.svm.dual import DualProblem
from zerogap.svm.kernels.evaluation import scratch
from zerogap.svm.optimality import group_extremes

# With more than this share of its support at a bound, a solution grows with C. Otherwise it stays.
SCALING_SHARE = 0.5
_MOST_EFFORT = 6e8  # On one C, in the units of `step_cost`. Shrinking would do better beyond it.


def walk(
    values: Array, rounding: float, unit: DualProblem, Cs: Floats, tol: float
) -> tuple[Floats, Floats]:
    """β and the intercept at as many of `Cs` as plain SMO, in the values' precision, can solve.

    `unit` is the problem at C = 1, and each value may carry `rounding` units of error.
    """
    size, padded = values.shape
    betas, intercepts = np.empty((len(Cs), size)), np.empty(len(Cs))
    work = scratch("smo", 6 * padded, values.dtype).reshape(6, padded)
    # Each score is off by a random walk of these errors, in steps as long as the coefficients.
    longest = tol / (2 * rounding * float(np.finfo(values.dtype).eps))
    limits = int(_MOST_EFFORT / step_cost(size)), longest
    solved = _walk(values, unit, Cs, tol, *limits, betas, intercepts, np.zeros((5, size)), work)
    return betas[:solved], intercepts[:solved]


@inlined
def _is_held(problem: DualProblem, k: int) -> bool:
    beta = problem.start[k]
    return bool(beta != 0 and (beta == problem.lower[k] or beta == problem.upper[k]))


@inlined
def _move_to(problem: DualProblem, unit: DualProblem, C: float, growth: float) -> None:
    beta, lower, upper = problem.start, problem.lower, problem.upper
    for k in range(len(beta)):
        stays_held = growth > 1 and _is_held(problem, k)  # Exactly, whatever the rounding.
        lower[k], upper[k] = C * unit.lower[k], C * unit.upper[k]
        beta[k] = (
            lower[k] + upper[k] if stays_held else min(max(growth * beta[k], lower[k]), upper[k])
        )


@inlined
def _rescore(values: Array, problem: DualProblem, scores: Floats) -> None:
    for k in range(len(scores)):
        scores[k] = -problem.linear[k]
    for row, beta in enumerate(problem.start):
        if beta != 0:
            for k in range(len(scores)):
                scores[k] -= beta * values[row, k]


@allocation_free
def _walk(
    values: Array,
    unit: DualProblem,
    Cs: Floats,
    tol: float,
    most_steps: int,
    longest: float,
    betas: Floats,
    intercepts: Floats,
    state: Floats,
    work: Array,
) -> int:
    lower, upper, beta, gradient, scores = state[0], state[1], state[2], state[3], state[4]
    problem, growth = DualProblem(unit.rows, unit.linear, lower, upper, unit.split, beta), 0.0
    for at, C in enumerate(Cs):
        _move_to(problem, unit, C, growth)
        if growth != 1:  # Scaling the scores would scale their rounding errors too.
            _rescore(values, problem, scores)
        _, violation = optimise_block(
            values, None, lower, upper, unit.split, beta, scores, beta[:0], tol, most_steps, work
        )
        held, support, squares = 0, 0, 0.0
        for k in range(len(beta)):
            betas[at, k], gradient[k] = beta[k], -scores[k]
            held, support = held + _is_held(problem, k), support + (beta[k] != 0)
            squares += beta[k] * beta[k]
        if not (violation <= tol and squares <= longest * longest):
            return at
        intercepts[at] = group_extremes(problem, beta, gradient, 0, len(beta))[2]
        growth = Cs[min(at + 1, len(Cs) - 1)] / C if held > SCALING_SHARE * support else 1.0
    return len(Cs)
