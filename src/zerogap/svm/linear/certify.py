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
from zerogap.svm.linear.primal import Candidate, Point, Primal, RowModel
from zerogap.svm.linear.problem import Task
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, ROW_NUMBER, TARGET
from zerogap.svm.models import LinearModel
from zerogap.svm.subproblems import Training


class _Audit(NamedTuple):
    loss: float
    violation: float
    sums: Floats  # Of |β|, βr - ε|β| and β²/4cost (the columns), for β > 0 and β < 0 (the rows).
    pulls: tuple[Floats, Floats]  # Zᵀβ, likewise.


def _merge(first: _Audit, second: _Audit) -> _Audit:
    pulls = first.pulls[0] + second.pulls[0], first.pulls[1] + second.pulls[1]
    violation = max(first.violation, second.violation)
    return _Audit(first.loss + second.loss, violation, first.sums + second.sums, pulls)


@compiled
def _audit_rows(
    residuals: Floats, terms: Floats, epsilon: float, squared: bool, beta: Floats, sums: Floats
) -> float:
    """Split the multipliers `beta[0]` by sign into `beta[1:]`. Returns the worst KKT violation."""
    worst = 0.0
    for i in range(len(residuals)):
        for side, sign in ((0, 1.0), (1, -1.0)):
            cost, excess = terms[i, COST_ABOVE + side], sign * residuals[i] - epsilon
            size = max(sign * beta[0, i], 0.0) if cost > 0 else 0.0
            size = size if squared else min(size, cost)
            beta[1 + side, i] = sign * size
            if cost > 0:
                softening = size / (2 * cost) if squared else 0.0
                sums[side, 0] += size
                sums[side, 1] += size * excess
                sums[side, 2] += size * softening / 2
                if size > 0:
                    worst = max(worst, softening - excess)
                if squared or size < cost:
                    worst = max(worst, excess - softening)
    return worst


def multipliers_of(
    model: RowModel, candidate: Candidate, block: Block
) -> tuple[Floats, Floats, float]:
    """The block's residuals, three rows of which the first holds its multipliers, and its loss."""
    residuals = model.residuals(block, candidate.point.plane)
    beta, (loss, *_) = model.respond(residuals, block.y, candidate.point.width)
    if len(candidate.rows):
        first = int(block.y[0, ROW_NUMBER])
        listed = slice(*candidate.rows.searchsorted((first, first + len(residuals))))
        beta[0, candidate.rows[listed] - first] = candidate.multipliers[listed]
    return residuals, beta, loss


def _audit(model: RowModel, candidate: Candidate, block: Block) -> _Audit:
    residuals, beta, loss = multipliers_of(model, candidate, block)
    sums = np.zeros((2, 3))
    violation = _audit_rows(residuals, block.y, model.epsilon, model.squared, beta, sums)
    pulls = model.pull(block.X, beta[1], sums[0, 0]), model.pull(block.X, beta[2], -sums[1, 0])
    return _Audit(loss, violation, sums, pulls)


def certify(problem: Primal, candidate: Candidate, tol: float, name: str = "") -> SvmCertificate:
    plane = candidate.point.plane
    audit = problem.data.reduce(partial(_audit, problem.model, candidate), _merge)
    sums = audit.sums.tolist()
    scales = [1.0, 1.0]
    if not problem.penalised[0]:
        lesser = min(sums[0][0], sums[1][0])
        scales = [lesser / total if total else 0.0 for total, _, _ in sums]
    pull = (scales[0] * audit.pulls[0] + scales[1] * audit.pulls[1]) * problem.penalised
    if problem.l1:
        excess = max(1.0, float(np.abs(pull).max()))
        scales, dual = [scale / excess for scale in scales], float(pull @ plane) / excess
    else:
        dual = float(pull @ (plane - pull / 2))
    for scale, (_, linear, square) in zip(scales, sums, strict=True):
        dual += scale * linear - scale**2 * square
    primal = problem.penalty(plane) + audit.loss
    gap = relative_gap(primal, dual) if math.isfinite(primal - dual) else math.inf
    return SvmCertificate(
        status="optimal" if gap <= tol else "stalled",
        tol=tol,
        primal=primal,
        dual=dual,
        gap=gap,
        kkt_violation=audit.violation,
        criterion="gap",
        name=name,
    )


def claim_of(model: LinearModel, part: int, task: Task, problem: Primal) -> Candidate:
    plane = task.plane(model.planes[part], model.intercept[part])
    if not model.witnesses:
        return Candidate(Point(plane, problem.true_width))
    witness = model.witnesses[part]
    return Candidate(Point(plane, witness.width), witness.rows, witness.multipliers)


def row_by_row(model: LinearModel, training: Training, part: int) -> tuple[Floats, Floats, Floats]:
    """One sub-problem's targets, costs, and the β = yα that the model proposes."""
    task = Task.in_memory(training, model.settings)
    problem = task.problem(part, 1)
    claim = claim_of(model, part, task, problem)
    terms, beta = problem.rows.y, multipliers_of(problem.model, claim, problem.rows)[1][0]
    return terms[:, TARGET], np.maximum(terms[:, COST_ABOVE], terms[:, COST_BELOW]), beta


def verify_linear(model: LinearModel, training: Training) -> SvmCertificate:
    """The certificate of `model` on `training`, recomputed from the two alone."""
    return verify_task(model, Task.in_memory(training, model.settings))


def verify_task(model: LinearModel, task: Task) -> SvmCertificate:
    parts = []
    for part, name in enumerate(task.names):
        problem = task.problem(part, model.settings.n_jobs)
        claim = claim_of(model, part, task, problem)
        found = certify(problem, claim, model.settings.tol, name)
        if model.intercept[part] and not task.unit:
            found = replace(found, status="stalled", reason="the intercept should be zero")
        parts.append(found)
    return SvmCertificate.worst_of(parts)
