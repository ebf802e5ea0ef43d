"""A primal-dual interior-point method, run until it shows which variables lie at a bound.

Row 0 of the slacks and of their multipliers belongs to the lower bounds and row 1 to the upper
ones. The free variables are β and the multipliers of the groups' equality constraints.
"""

import numpy as np

from zerogap.arrays import Floats
from zerogap.linalg.cholesky import EPSILON, regularised_solver
from zerogap.linalg.mehrotra import NewtonSolver, PrimalDual, predictor_corrector
from zerogap.runtime.progress import Control
from zerogap.svm.dual_qp import DualProblem, restore_sums

_RELATIVE_GAP = 1e-12  # Active-set steps settle the few variables that are undecided by then.
_LEAST_SHARE = 1e-12  # A group with no interior is given this much of one.
_SIDES = np.array([[1.0], [-1.0]])


class _BoxQpSystem:
    """The KKT conditions of a `DualProblem`, at a point that starts well inside its box."""

    def __init__(self, K: Floats, problem: DualProblem) -> None:
        self._K, self._linear = K, problem.linear
        self._groups = groups = np.zeros((len(K), len(problem.groups)))
        for column, group in enumerate(problem.groups):
            groups[group, column] = 1
        width = problem.upper - problem.lower
        shares = ((problem.start - problem.lower) @ groups) / (width @ groups)
        share = groups @ shares.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        slacks = np.array([share * width, (1 - share) * width])
        self.beta = problem.lower + slacks[0]
        self._K_beta = K @ self.beta
        gradient = self._K_beta + problem.linear
        self._equality_multipliers = gradient @ groups / groups.sum(0)
        reduced = gradient - groups @ self._equality_multipliers
        spare = np.abs(reduced).mean() or 1.0
        multipliers = np.maximum(_SIDES * reduced, 0) + spare * slacks.min(0) / slacks
        self.point = PrimalDual(slacks, multipliers, (self.beta, self._equality_multipliers))

    def linearise(self) -> NewtonSolver:
        K, groups, (slacks, multipliers, _) = self._K, self._groups, self.point
        self._K_beta = K @ self.beta
        solve = regularised_solver(K, K.diagonal() + (multipliers / slacks).sum(0))
        solved_groups = solve(groups)
        schur = np.nan_to_num(groups.T @ solved_groups)  # Overflow shows in the step.
        inverse = np.linalg.pinv(schur, rcond=0, hermitian=True)
        reduced = self._K_beta + self._linear - groups @ self._equality_multipliers

        def step(products: Floats) -> PrimalDual:
            wanted = products / slacks
            beta = solve(wanted[0] - wanted[1] - reduced)
            equalities = -inverse @ (beta @ groups)
            beta += solved_groups @ equalities
            moves = _SIDES * beta
            return PrimalDual(
                moves, wanted - multipliers * (1 + moves / slacks), (beta, equalities)
            )

        return step

    def is_optimal(self) -> bool:
        """Whether the gap is closed, or lost in rounding, where it was last linearised."""
        size = abs(self.beta @ self._K_beta) + abs(self.beta @ self._linear)
        noise = EPSILON**1.5 * (np.abs(self.beta) @ np.sqrt(np.abs(self._K.diagonal()))) ** 2
        return not self.point.complementarity > _RELATIVE_GAP * size + noise


def near_optimum(K: Floats, problem: DualProblem, control: Control) -> tuple[Floats, int]:
    """A feasible point on, or next to, the optimal face; and the iterations that it took."""
    if (movable := problem.lower < problem.upper).all():
        return _near_optimum(K, problem, control)
    beta = np.where(movable, 0.0, problem.start)
    vectors = (problem.linear + K @ beta, problem.lower, problem.upper)
    linear, lower, upper = (vector[movable] for vector in vectors)
    split, start = int(movable[: problem.split].sum()), problem.start[movable]
    rest = DualProblem(np.arange(len(start)), linear, lower, upper, split, start)
    beta[movable], iterations = _near_optimum(K[np.ix_(movable, movable)], rest, control)
    return beta, iterations


def _near_optimum(K: Floats, problem: DualProblem, control: Control) -> tuple[Floats, int]:
    problem = problem if problem.split else problem._replace(split=len(K))
    with np.errstate(all="ignore"):
        system, iterations = _BoxQpSystem(K, problem), 0
        for falls in predictor_corrector(system.point, system.linearise, system.is_optimal):
            iterations, vanishes = iterations + 1, falls.slacks > 0.5
            if control.out_of_time():
                break
    beta, slacks = system.beta, system.point.slacks
    if not np.isfinite(beta).all():
        return problem.start, iterations
    at_lower, at_upper = vanishes & (slacks < slacks[::-1])
    snapped = np.where(at_lower, problem.lower, np.where(at_upper, problem.upper, beta))
    return restore_sums(snapped.clip(problem.lower, problem.upper), problem), iterations
