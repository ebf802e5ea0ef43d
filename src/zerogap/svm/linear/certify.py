"""The duality gap of a linear model, from one pass over the data.

Any multipliers within their bounds give a lower bound on the optimum, provided that they sum to
zero under a free intercept and that ‖Σβx‖∞ ≤ 1 under an L1 penalty. Those that the model proposes
are clipped and scaled until they do, so a wrong proposal can only widen the gap.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import SvmCertificate, relative_gap
from zerogap.data.dataset import Block
from zerogap.runtime.jit import compiled
from zerogap.svm.linear.primal import Candidate, Iterate, Primal, RowModel
from zerogap.svm.linear.problem import LinearProblem
from zerogap.svm.linear.smoothed_loss import (
    BETA,
    COST_ABOVE,
    ROW_NUMBER,
    SQUARED_DELTA,
    TARGET,
    costs_towards,
)
from zerogap.svm.models import LinearModel
from zerogap.svm.subproblems import Training

# The positive and the negative multipliers are scaled apart, so their sums are kept apart.
_POSITIVE, _NEGATIVE = range(2)
# The sums of |β|, of βr - ε|β| and of β²/4cost, which scale once, once and twice.
_SIZE, _LINEAR, _SQUARE = range(3)


class _DualSums(NamedTuple):
    loss: float
    violation: float
    sums: Floats  # A row for each sign.
    positive_product: Floats  # Zᵀβ over β > 0.
    negative_product: Floats


class RowTerms(NamedTuple):
    """What each row brings to a solution."""

    targets: Floats
    costs: Floats  # On the side of the row's multiplier or, where that is zero, of its residual.
    beta: Floats  # yα


def verify_linear(model: LinearModel, training: Training) -> SvmCertificate:
    """The certificate of `model` on `training`, recomputed from the two alone."""
    return verify_problem(model, LinearProblem.in_memory(training, model.settings))


def verify_problem(model: LinearModel, problem: LinearProblem) -> SvmCertificate:
    parts = []
    for part, name in enumerate(problem.names):
        primal = problem.primal(part, model.settings.n_jobs)
        found = certify(primal, candidate_of(model, part, problem), model.settings.tol, name)
        if model.intercept[part] and not problem.unit:
            found = replace(found, status="stalled", reason="the intercept should be zero")
        parts.append(found)
    return SvmCertificate.worst_of(parts)


def candidate_of(model: LinearModel, part: int, problem: LinearProblem) -> Candidate:
    theta = problem.theta(model.planes[part], model.intercept[part])
    if not model.witnesses:
        return Candidate(Iterate(theta, SQUARED_DELTA if problem.settings.is_squared else 0.0))
    witness = model.witnesses[part]
    return Candidate(Iterate(theta, witness.width), witness.rows, witness.multipliers)


def row_by_row(model: LinearModel, training: Training, part: int) -> RowTerms:
    """The rows of one sub-problem, with the multipliers that the model proposes."""
    problem = LinearProblem.in_memory(training, model.settings)
    return row_terms(problem.primal(part, 1), candidate_of(model, part, problem))


def row_terms(primal: Primal, candidate: Candidate) -> RowTerms:
    residuals, beta, _ = multipliers_of(primal.model, candidate, primal.rows)
    table = primal.rows.y
    return RowTerms(table[:, TARGET], costs_towards(table, np.where(beta, beta, residuals)), beta)


def multipliers_of(
    model: RowModel, candidate: Candidate, block: Block
) -> tuple[Floats, Floats, float]:
    """The block's residuals, its multipliers and its loss."""
    residuals = model.residuals(block, candidate.at.theta)
    derivatives, (loss, *_) = model.differentiate(residuals, block.y, candidate.at.delta)
    beta = derivatives[BETA]
    if len(candidate.rows):
        first = int(block.y[0, ROW_NUMBER])
        listed = slice(*candidate.rows.searchsorted((first, first + len(residuals))))
        beta[candidate.rows[listed] - first] = candidate.multipliers[listed]
    return residuals, beta, loss


def certify(primal: Primal, candidate: Candidate, tol: float, name: str = "") -> SvmCertificate:
    theta = candidate.at.theta
    found = primal.data.reduce(partial(_dual_sums, primal.model, candidate), _merge)
    sides, scales = found.sums.tolist(), [1.0, 1.0]
    if not primal.penalised[0]:
        lesser = min(sides[_POSITIVE][_SIZE], sides[_NEGATIVE][_SIZE])
        scales = [lesser / side[_SIZE] if side[_SIZE] else 0.0 for side in sides]
    product = primal.penalised * (
        scales[_POSITIVE] * found.positive_product + scales[_NEGATIVE] * found.negative_product
    )
    # The dual is written about θ, with residuals in place of targets, which cancels far less.
    if primal.l1:
        norm = max(1.0, float(np.abs(product).max()))
        scales, dual = [scale / norm for scale in scales], float(product @ theta) / norm
    else:
        dual = float(product @ (theta - product / 2))
    for scale, side in zip(scales, sides, strict=True):
        dual += scale * side[_LINEAR] - scale**2 * side[_SQUARE]
    objective = primal.penalty(theta) + found.loss
    gap = relative_gap(objective, dual) if math.isfinite(objective - dual) else math.inf
    return SvmCertificate(
        status="optimal" if gap <= tol else "stalled",
        tol=tol,
        primal=objective,
        dual=dual,
        gap=gap,
        kkt_violation=found.violation,
        criterion="gap",
        name=name,
    )


def _dual_sums(model: RowModel, candidate: Candidate, block: Block) -> _DualSums:
    residuals, beta, loss = multipliers_of(model, candidate, block)
    signed, sums = np.empty((2, len(beta))), np.zeros((2, 3))
    violation = _clip_and_sum(residuals, block.y, model.epsilon, model.squared, beta, signed, sums)
    positive = model.transposed_times(block.X, signed[_POSITIVE], sums[_POSITIVE, _SIZE])
    negative = model.transposed_times(block.X, signed[_NEGATIVE], -sums[_NEGATIVE, _SIZE])
    return _DualSums(loss, violation, sums, positive, negative)


def _merge(first: _DualSums, second: _DualSums) -> _DualSums:
    return _DualSums(
        first.loss + second.loss,
        max(first.violation, second.violation),
        first.sums + second.sums,
        first.positive_product + second.positive_product,
        first.negative_product + second.negative_product,
    )


@compiled
def _clip_and_sum(
    residuals: Floats,
    table: Floats,
    epsilon: float,
    squared: bool,
    beta: Floats,
    signed: Floats,
    sums: Floats,
) -> float:
    """Clip β to its bounds, and split it by sign into `signed`. Returns the worst KKT violation."""
    worst = 0.0
    for i in range(len(residuals)):
        for side, sign in ((_POSITIVE, 1.0), (_NEGATIVE, -1.0)):
            cost, excess = table[i, COST_ABOVE + side], sign * residuals[i] - epsilon
            size = max(sign * beta[i], 0.0) if cost > 0 else 0.0
            size = size if squared else min(size, cost)
            signed[side, i] = sign * size
            if cost > 0:
                optimal_excess = size / (2 * cost) if squared else 0.0
                sums[side, _SIZE] += size
                sums[side, _LINEAR] += size * excess
                sums[side, _SQUARE] += size * optimal_excess / 2
                if size > 0:
                    worst = max(worst, optimal_excess - excess)
                if squared or size < cost:
                    worst = max(worst, excess - optimal_excess)
    return worst
