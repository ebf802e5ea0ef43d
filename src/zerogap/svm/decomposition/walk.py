"""A small problem at each of several rising values of C, in one compiled call.

The interpreter would take longer over each solve than SMO does.
"""

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.runtime.compiling import allocation_free
from zerogap.svm.decomposition.smo import optimise_block
from zerogap.svm.dual import DualProblem
from zerogap.svm.kernels.evaluation import scratch
from zerogap.svm.optimality import group_extremes

# With more than this share of its support at a bound, a solution grows with C. Otherwise it stays.
SCALING_SHARE = 0.5
_MOST_STEPS = 50_000  # For one C. By then an exact solve would have been quicker.


def walk(values: Floats, unit: DualProblem, Cs: Floats, tol: float) -> tuple[Floats, Floats]:
    """β and the intercept at as many of `Cs` as SMO can solve. `unit` is the problem at C = 1."""
    size, padded = values.shape
    betas, intercepts = np.empty((len(Cs), size)), np.empty(len(Cs))
    work = scratch("smo", 6 * padded, np.float64).reshape(6, padded)
    solved = _walk(values, unit, Cs, tol, betas, intercepts, np.zeros((5, size)), work)
    return betas[:solved], intercepts[:solved]


@allocation_free
def _walk(
    values: Floats,
    unit: DualProblem,
    Cs: Floats,
    tol: float,
    betas: Floats,
    intercepts: Floats,
    state: Floats,
    work: Array,
) -> int:
    lower, upper, beta, gradient, scores = state[0], state[1], state[2], state[3], state[4]
    problem = DualProblem(unit.rows, unit.linear, lower, upper, unit.split, beta)
    growth = 0.0
    for at, C in enumerate(Cs):
        for k in range(len(beta)):
            was_held = beta[k] != 0 and (beta[k] == lower[k] or beta[k] == upper[k])
            lower[k], upper[k] = C * unit.lower[k], C * unit.upper[k]
            beta[k] = min(max(beta[k] * growth, lower[k]), upper[k])
            if was_held and growth > 1:  # On its bound exactly, whatever the rounding.
                beta[k] = upper[k] if beta[k] > 0 else lower[k]
            scores[k] = growth * (scores[k] + unit.linear[k]) - unit.linear[k]
        _, violation = optimise_block(
            values, None, lower, upper, unit.split, beta, scores, beta[:0], tol, _MOST_STEPS, work
        )
        if not violation <= tol:
            return at
        held = support = 0
        for k in range(len(beta)):
            betas[at, k], gradient[k] = beta[k], -scores[k]
            support += beta[k] != 0
            held += beta[k] != 0 and (beta[k] == lower[k] or beta[k] == upper[k])
        intercepts[at] = group_extremes(problem, beta, gradient, 0, len(beta))[2]
        growth = Cs[min(at + 1, len(Cs) - 1)] / C if held > SCALING_SHARE * support else 1.0
    return len(Cs)
