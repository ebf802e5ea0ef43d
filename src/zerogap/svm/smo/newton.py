"""A Newton step on the free variables, which SMO is slowest to settle.

The step minimises the objective plus a small proximal term over their box. With H the inverse of
their kernel matrix on the subspace that keeps the sums, it is d = H(s - μ), where s are the scores
and μ the multipliers of the bounds that it meets. Those are found by the primal-dual active-set
method (Hintermüller, Ito and Kunisch, 2002), which fixes many at once and solves only with their
part of H. That method need not converge, so a line search has the last word.
"""

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.runtime.threads import single_threaded_blas
from zerogap.svm.dual_qp import DualProblem, restore_sums
from zerogap.svm.smo.rounding import Precision

# The proximal term's weight, relative to the diagonal: enough for a factor in each precision.
_RIDGE = {np.float32: 1e-5, np.float64: 1e-12}
# After the first few pivots no variable is released, so that the rest end within the box.
_RELEASING_PIVOTS, _MOST_PIVOTS = 5, 15


def newton_cost(size: int, entry_cost: float) -> float:
    """Of one step on this many variables, with their kernel matrix, in units of `entry_cost`."""
    return size**2 * (1000 + 2 * entry_cost + 1.5 * size)


def newton_step(matrix: Floats, part: DualProblem, dtype: Precision) -> Floats:
    """A β no worse than `part.start`, at which the gradient is `part.linear`."""
    scores = -part.linear
    for group in part.groups:
        scores[group] -= scores[group].mean()
    with single_threaded_blas(), np.errstate(all="ignore"):
        try:
            beta = _within_box(_inverse_root(matrix, part, dtype), scores, part)
        except np.linalg.LinAlgError:
            return part.start
        step = restore_sums(beta, part) - part.start
        slope, curvature = step @ scores, step @ matrix @ step
    if not slope > 0:
        return part.start
    if slope >= curvature / 1.5:  # Near enough to the best length, and it ends on the bounds.
        return beta
    return np.clip(part.start + slope / curvature * step, part.lower, part.upper)


def _inverse_root(matrix: Floats, part: DualProblem, dtype: Precision) -> Array:
    """A matrix T with H = TTᵀ."""
    # SciPy is slow to import, and most fits never come here.
    from scipy.linalg import get_blas_funcs, get_lapack_funcs

    shifted: Array = matrix.astype(dtype)
    shifted.flat[:: len(shifted) + 1] += _RIDGE[dtype] * matrix.diagonal().mean()
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), (shifted,))
    lower, failed = potrf(shifted.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError
    root: Array = trtri(lower, lower=True, overwrite_c=True)[0].T
    for group in part.groups:
        sums = root[group].sum(0)
        add_outer = get_blas_funcs("ger", (root,))
        root = add_outer(-1 / (sums @ sums), sums, root @ sums, a=root.T, overwrite_a=True).T
    return root


def _within_box(root: Array, scores: Floats, part: DualProblem) -> Floats:
    """The end of the step. Variables that meet a bound equal it exactly."""
    unbounded: Floats = part.start + root @ (scores.astype(root.dtype) @ root)
    beta = unbounded
    sides = np.zeros(len(beta))  # 1 for a variable fixed at its upper bound, and -1 at its lower.
    released = np.empty(0, np.intp)
    for pivot in range(_MOST_PIVOTS):
        entering = np.sign(beta - np.clip(beta, part.lower, part.upper))
        if not (entering.any() or len(released)):
            break
        sides += entering
        sides[released] = 0
        fixed = sides.nonzero()[0]
        bounds = np.where(sides > 0, part.upper, part.lower)[fixed]
        rows = root[fixed]
        multipliers = np.linalg.solve((rows @ rows.T).astype(float), unbounded[fixed] - bounds)
        beta = unbounded - root @ (multipliers.astype(root.dtype) @ rows)
        beta[fixed] = bounds
        released = fixed[multipliers * sides[fixed] < 0] if pivot < _RELEASING_PIVOTS else fixed[:0]
    return beta
