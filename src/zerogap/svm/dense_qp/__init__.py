"""A dual problem whose kernel matrix fits in memory, solved to machine precision.

Active-set steps come first. Once they have cost as much as an interior-point solve, that method
finds the optimal face, and they resume from there.
"""

from contextlib import nullcontext

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import Status
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import single_threaded_blas
from zerogap.svm.dense_qp.active_set import ActiveSet
from zerogap.svm.dense_qp.interior_point import near_optimum
from zerogap.svm.dual_qp import DualProblem, DualSolution

__all__ = ["solve_dense", "solve_working_set"]


# Work is counted in the multiplications of active-set steps, some billions a second.
_WORK_BETWEEN_CHECKS = 3e8
_FACTORED_BY_BLAS = 200  # Variables. Its threads would fight ours, and ignore `n_jobs`.
_LAST_RESORT = 10  # Steps that cost this many interior-point solves are going round in circles.


def solve_dense(K: Floats, problem: DualProblem, control: Control) -> DualSolution:
    """The optimum to machine precision, and never a worse point than `problem.start`.

    K is positive semi-definite, may be singular, and is indexed by `problem.rows`.
    """
    K = _per_variable(K, problem)
    budget = _interior_point_work(len(K))
    direct = _descend(K, problem, problem.start, budget, control)
    if direct.status != "stalled":
        return direct
    start, iterations = near_optimum(K, problem, control)
    finished = _descend(K, problem, start, _LAST_RESORT * budget, control)
    rise = (finished.beta - direct.beta) @ (finished.gradient + direct.gradient)
    best = finished if finished.status == "optimal" or rise < 0 else direct
    iterations += direct.iterations + finished.iterations
    return DualSolution(best.beta, best.gradient, iterations, finished.status)


def solve_working_set(K: Floats, part: DualProblem, control: Control) -> Floats:
    """The optimal β of a working set. K is by variable, and `linear` the gradient at its start."""
    linear = part.linear - np.einsum("ij,j", K, part.start)
    local = part._replace(rows=np.arange(len(K)), linear=linear)
    with single_threaded_blas() if len(K) > _FACTORED_BY_BLAS else nullcontext():
        return solve_dense(K, local, control).beta


def _interior_point_work(size: int) -> float:
    """The work that takes as long as that method's overhead, copies and factorisations."""
    return 2e7 + 500 * size**2 + 0.4 * size**3


def _per_variable(K: Floats, problem: DualProblem) -> Floats:
    rows = problem.rows
    if len(rows) == len(K) and (rows == np.arange(len(K))).all():
        return np.require(K, np.float64, ["C", "W"])
    return K.take(rows, 0).take(rows, 1)


def _descend(
    K: Floats, problem: DualProblem, start: Floats, work: float, control: Control
) -> DualSolution:
    search = ActiveSet(K, problem, start)
    status: Status = "optimal"
    while not search.advance(min(work, _WORK_BETWEEN_CHECKS)):
        work -= _WORK_BETWEEN_CHECKS
        if (late := control.out_of_time()) or work <= 0:
            status = "time_limit" if late else "stalled"
            break
    return DualSolution(search.face.beta, search.face.gradient, search.steps, status)
