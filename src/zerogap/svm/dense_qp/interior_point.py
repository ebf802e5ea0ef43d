"""Mehrotra's predictor-corrector method, run until it shows which variables lie at a bound.

Row 0 of `slacks` and `prices` belongs to the lower bounds and row 1 to the upper ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.linalg.cholesky import EPSILON, solver
from zerogap.runtime.progress import Control
from zerogap.svm.dual_qp import DualProblem, restore_sums

_MAX_ITERATIONS = 100  # Twice what the hardest problems seen have needed.
_RELATIVE_GAP = 1e-12  # Active-set steps settle the few variables that are undecided by then.
TO_BOUNDARY = 0.995  # The share of the way to a bound that a step may go.
_LEAST_SHARE = 1e-12  # A group with no interior is given this much of one.
_SIDES = np.array([[1.0], [-1.0]])


class _Step(NamedTuple):
    beta: Floats
    levels: Floats
    prices: Floats


class _Iterate:
    def __init__(self, K: Floats, problem: DualProblem) -> None:
        self.K, self.problem = K, problem
        self.groups = np.zeros((len(K), len(problem.groups)))
        for column, group in enumerate(problem.groups):
            self.groups[group, column] = 1
        width = problem.upper - problem.lower
        shares = ((problem.start - problem.lower) @ self.groups) / (width @ self.groups)
        share = self.groups @ shares.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        self.slacks = np.array([share * width, (1 - share) * width])
        self.beta = problem.lower + self.slacks[0]
        gradient = K @ self.beta + problem.linear
        self.levels = gradient @ self.groups / self.groups.sum(0)
        excess = gradient - self.groups @ self.levels
        spare = np.abs(excess).mean() or 1.0
        self.prices = np.maximum(_SIDES * excess, 0) + spare * self.slacks.min(0) / self.slacks

    def _newton(self, gradient: Floats) -> Callable[[Floats], _Step]:
        """What maps the wanted products of slack and price to the step that reaches them."""
        solve = solver(self.K, self.K.diagonal() + (self.prices / self.slacks).sum(0))
        responses = solve(self.groups)
        coupling = np.nan_to_num(self.groups.T @ responses)  # Overflow shows in the step.
        inverse = np.linalg.pinv(coupling, rcond=0, hermitian=True)
        excess = gradient - self.groups @ self.levels

        def step(products: Floats) -> _Step:
            wanted = products / self.slacks
            beta = solve(wanted[0] - wanted[1] - excess)
            levels = -inverse @ (beta @ self.groups)
            beta += responses @ levels
            return _Step(beta, levels, wanted - self.prices * (1 + _SIDES * beta / self.slacks))

        return step

    def _reach(self, step: _Step) -> float:
        """The length, at most one, at which a slack or a price would reach zero."""
        falls = min((_SIDES * step.beta / self.slacks).min(), (step.prices / self.prices).min())
        return float(1 / max(1.0, -falls))

    def advance(self) -> tuple[Floats, bool]:
        """Take a step unless converged. Also gives the share of each slack that would vanish."""
        quadratic = self.K @ self.beta
        newton = self._newton(quadratic + self.problem.linear)
        affine = newton(np.zeros_like(self.slacks))
        vanishing = -_SIDES * affine.beta / self.slacks
        gap = np.vdot(self.slacks, self.prices)
        size = abs(self.beta @ quadratic) + abs(self.beta @ self.problem.linear)
        noise = EPSILON**1.5 * (np.abs(self.beta) @ np.sqrt(np.abs(self.K.diagonal()))) ** 2
        if not gap > _RELATIVE_GAP * size + noise:
            return vanishing, True
        reach = self._reach(affine)
        left = np.vdot(self.slacks * (1 - reach * vanishing), self.prices + reach * affine.prices)
        centre = (left / gap) ** 3 * gap / self.slacks.size
        self._take(newton(centre - reach * _SIDES * affine.beta * affine.prices))
        return vanishing, False

    def _take(self, step: _Step) -> None:
        length = TO_BOUNDARY * self._reach(step)
        self.beta += length * step.beta
        self.slacks += length * _SIDES * step.beta
        self.levels += length * step.levels
        self.prices += length * step.prices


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
        point, iterations, converged = _Iterate(K, problem), 0, False
        while not converged:
            vanishing, converged = point.advance()
            iterations += 1
            converged |= iterations == _MAX_ITERATIONS or control.out_of_time()
    if not np.isfinite(point.beta).all():
        return problem.start, iterations
    at_lower, at_upper = (vanishing > 0.5) & (point.slacks < point.slacks[::-1])
    snapped = np.where(at_lower, problem.lower, np.where(at_upper, problem.upper, point.beta))
    return restore_sums(snapped.clip(problem.lower, problem.upper), problem), iterations
