"""Mehrotra's interior-point method, for an L1 penalty and a squared loss on few rows in memory.

Where the penalty is weak the problem is all but a linear programme, and Newton's steps zigzag. With
θ = u - v, a multiplier α for each side of a row that has a cost, and A the rows signed by side,
each of u, v and α is zero unless its slack is:

    1 - Aᵀα,   1 + Aᵀα,   α/2cost + Aθ + sign·b - target.

A free intercept b makes Σ sign·α zero. Each step factors one matrix of rows by rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.matrix import products
from zerogap.svm.exact.cholesky import solver
from zerogap.svm.exact.interior_point import TO_BOUNDARY
from zerogap.svm.linear.effort import Effort
from zerogap.svm.linear.losses import COST_ABOVE, COST_BELOW, TARGET
from zerogap.svm.linear.primal import Candidate, Primal, side_by_side

_MOST_STEPS = 100
_FIRST_GAP, _LAST_GAP = 1e-7, 1e-14  # By the first, it is clear which weights are zeros.


class _Step(NamedTuple):
    pairs: Floats  # Of u, v and α end to end, and below them of their slacks.
    intercept: float


class _Iterate:
    def __init__(self, problem: Primal) -> None:
        self.problem, X, terms, model = problem, problem.rows.X, problem.rows.y, problem.model
        self.owners, sides = terms[:, COST_ABOVE : COST_BELOW + 1].nonzero()
        self.signs, self.is_free = 1.0 - 2.0 * sides, not problem.penalised[0]
        self.targets = self.signs * terms[self.owners, TARGET] - model.epsilon
        self.softness = 0.5 / terms[self.owners, COST_ABOVE + sides]
        units = np.full((len(sides), 1), model.unit * problem.penalised[0])
        self.Z = side_by_side(units, products.shifted(X[self.owners], model.shift))
        self.cuts = [self.Z.shape[1], 2 * self.Z.shape[1]]
        start = 1 / (np.sqrt((self.Z * self.Z).sum(0).max()) + self.softness.min())
        self.pairs = np.outer([start, 1.0], np.ones(self.cuts[1] + len(sides)))
        self.intercept = 0.0

    def _newton(self) -> Callable[[Floats], _Step]:
        """What maps the wanted products of the pairs to the step that reaches them."""
        Z, signs, (values, slacks) = self.Z, self.signs, self.pairs
        u, v, alpha = np.split(values, self.cuts)
        ease_u, ease_v, ease = np.split(values / slacks, self.cuts)
        scaled = Z * np.sqrt(ease_u + ease_v)
        matrix = products.dense(scaled @ scaled.T)
        solve = solver(matrix, matrix.diagonal() + self.softness + 1 / ease)
        response, pull = solve(np.ones(len(signs))), (signs * alpha) @ Z
        room = self.softness * alpha + signs * (Z @ (u - v) + self.intercept) - self.targets
        due = np.concatenate([1 - pull, 1 + pull, room])

        def step(wanted: Floats) -> _Step:
            for_u, for_v, for_alpha = np.split(wanted / values - due, self.cuts)
            beta = solve(signs * for_alpha - Z @ (ease_u * for_u - ease_v * for_v))
            intercept = self.is_free * (beta.sum() + signs @ alpha) / response.sum()
            beta -= intercept * response
            pull = beta @ Z
            moves = np.concatenate([ease_u * (for_u + pull), ease_v * (for_v - pull), signs * beta])
            return _Step(np.array([moves, (wanted - slacks * moves) / values - slacks]), intercept)

        return step

    def _reach(self, step: _Step) -> float:
        return float(1 / max(1.0, -(step.pairs / self.pairs).min()))

    def advance(self) -> Floats:
        """Take a step. Returns the variables, with zeros for those that are on their way there."""
        newton, gap = self._newton(), self.pairs.prod(0).mean()
        affine = newton(np.zeros(self.pairs.shape[1]))
        reach, shares = self._reach(affine), affine.pairs / self.pairs
        left = (self.pairs + reach * affine.pairs).prod(0).mean()
        step = newton((left / gap) ** 3 * gap - reach * affine.pairs.prod(0))
        length = TO_BOUNDARY * self._reach(step)
        self.pairs += length * step.pairs
        self.intercept += length * step.intercept
        return np.where(shares[0] < shares[1], 0.0, self.pairs[0])

    @property
    def gap(self) -> float:
        weights, alpha = np.split(self.pairs[0], self.cuts[1:])
        return float(self.pairs.prod(0).sum() / (weights.sum() + self.softness @ alpha**2 / 2))

    def candidate(self, values: Floats) -> Candidate:
        u, v, alpha = np.split(values, self.cuts)
        plane = u - v
        plane[0] = self.intercept if self.is_free else plane[0]
        multipliers = np.bincount(self.owners, self.signs * alpha, self.problem.n_rows)
        return self.problem.listing(plane, multipliers.astype(float))


def interior_points(problem: Primal, effort: Effort) -> Iterator[Candidate]:
    point = _Iterate(problem)
    for _ in range(_MOST_STEPS):
        if effort.exhausted() or not point.gap > _LAST_GAP:
            return
        effort.iterations += 1
        values = point.advance()
        effort.report(point.gap)
        if point.gap < _FIRST_GAP:
            yield point.candidate(values)
