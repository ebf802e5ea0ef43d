"""The beginning and the end of a problem's stages."""

import numpy as np

from zerogap.arrays import Floats
from zerogap.runtime.jit import allocation_free, inlined
from zerogap.runtime.simd import peek
from zerogap.svm.dual_qp import (
    Assessment,
    DualProblem,
    assessment_fields,
    restore_sum,
    score_extremes,
)
from zerogap.svm.smo.batch.state import (
    NO_FOLD,
    Problems,
    Solutions,
    Stages,
    ThreadState,
    dual_of,
    in_strips,
)

# With more than this share of its support at a bound, a solution grows with C. Otherwise it stays.
SCALING_SHARE = 0.5
_VIOLATION, _INTERCEPT = map(Assessment._fields.index, ("violation", "intercept"))


@inlined
def take_up(problems: Problems, number: int, state: ThreadState) -> None:
    """Begin a problem, with β = 0."""
    now, size, sides = state.progress[0], 0, problems.sides[number]
    n_first = sides[0, 1] - sides[0, 0]
    shares_rows = sides[0, 0] == sides[1, 0]
    for side in range(2):
        for position in range(sides[side, 0], sides[side, 1]):
            row = size - n_first if side and shares_rows else size
            state.row_of[size], state.linear[size] = row, problems.linear[side, position]
            state.members[row], state.slots[row] = problems.rows[position], -1
            state.coefficients[row] = state.products[row] = 0
            size += 1
    now.number, now.size, now.n_rows = number, size, n_first if shares_rows else size
    for v in range(size, in_strips(size, state.beta)):  # The last strip's spare lanes cannot move.
        state.lower[v] = state.upper[v] = state.beta[v] = 0
    now.stored = now.n_in_block = now.is_dense = now.is_abandoned = 0
    now.squared_norm = now.squared_changes = 0.0


@inlined
def begin_stage(
    problems: Problems, stages: Stages, solutions: Solutions, state: ThreadState
) -> None:
    """Set the bounds, and a feasible β near the solution that this stage starts from."""
    now = state.progress[0]
    sides, fold = problems.sides[now.number], stages.held_out[now.stage]
    origin = max(now.stage - 1, 0) if fold == NO_FOLD else 0
    n_first, C, earlier_C = sides[0, 1] - sides[0, 0], stages.Cs[now.stage], stages.Cs[origin]
    bounded = support = 0
    for side in range(2):
        sign, span = 1.0 - 2 * side, slice(sides[side, 0], sides[side, 1])
        earlier, costs = solutions.dual_coefs[origin, sides[side, 2], span], problems.costs[span]
        for k in range(len(costs)):
            bounded += sign * earlier[k] == earlier_C * costs[k]
            support += sign * earlier[k] > 0
    growth = C / earlier_C if bounded > SCALING_SHARE * support else 1.0
    for side in range(2):
        sign, first = 1.0 - 2 * side, side * n_first
        span = slice(sides[side, 0], sides[side, 1])
        earlier, costs = solutions.dual_coefs[origin, sides[side, 2], span], problems.costs[span]
        lower, upper, beta = state.lower[first:], state.upper[first:], state.beta[first:]
        for k in range(len(costs)):
            is_held_out = fold != NO_FOLD and peek(problems.folds, span.start + k) == fold
            bound, value = 0.0 if is_held_out else C * costs[k], max(sign * earlier[k], 0.0)
            stays_bounded = (growth > 1) & (value == earlier_C * costs[k])  # Whatever the rounding.
            beta[k] = sign * (bound if stays_bounded else min(growth * value, bound))
            lower[k], upper[k] = -bound * side, bound * (1 - side)
    _choose_all(state)
    now.rounds, now.steps, now.effort = 0, 0, 0.0
    if support or len(problems.totals):
        balance(problems, state)


@inlined
def _choose_all(state: ThreadState) -> None:
    now = state.progress[0]
    for v in range(now.size):
        state.chosen[v] = v
    now.chosen = now.size


@allocation_free
def balance(problems: Problems, state: ThreadState) -> None:
    """Give β the sums that it must have."""
    _, _, lower, upper, split, beta = dual_of(problems, state)
    start = state.own_beta[: len(beta)]
    for v in range(len(beta)):
        start[v] = 0
    if split < len(beta):
        start[0] = problems.totals[state.progress[0].number]
        start[split] = -start[0]
    for group in slice(0, split), slice(split, len(beta)):
        for _ in range(2):
            if not restore_sum(beta[group], start[group], lower[group], upper[group]):
                break


@inlined
def end_stage(
    problems: Problems,
    stages: Stages,
    solutions: Solutions,
    state: ThreadState,
    is_solved: bool,
    must_prove: bool,
    tol: float,
) -> None:
    """Write down the results. Go on to the next stage, or leave the problem if this one failed."""
    now = state.progress[0]
    fields = solutions.fields[now.stage, now.number]
    _write_assessment(dual_of(problems, state), state.gradient[: now.size], fields, must_prove)
    _write_solution(problems, stages, solutions, state)
    if now.stage == 0:
        solutions.cached[now.number] = now.stored
    if is_solved and (not must_prove or fields[_VIOLATION] <= tol):
        now.stage = solutions.reached[now.number] = now.stage + 1
    else:
        now.stage = len(stages.Cs)
    now.number, now.rounds = now.number if now.stage < len(stages.Cs) else -1, -1


@inlined
def _write_assessment(
    problem: DualProblem, gradient: Floats, fields: Floats, in_full: bool
) -> None:
    """Write down all of an assessment, or else its intercept."""
    if in_full:
        found = assessment_fields(problem, problem.start, gradient, np.nan, np.nan)
        for k in range(len(found)):
            fields[k] = found[k]
    else:
        fields[_INTERCEPT] = score_extremes(problem, problem.start, gradient, 0, len(gradient))[2]


@inlined
def _write_solution(
    problems: Problems, stages: Stages, solutions: Solutions, state: ThreadState
) -> None:
    """Write down the stage's coefficients, or the decisions on the rows that it held out."""
    now, n_rows = state.progress[0], state.progress[0].n_rows
    sides, fold = problems.sides[now.number], stages.held_out[now.stage]
    intercept, row = solutions.fields[now.stage, now.number, _INTERCEPT], 0
    for side in range(1 if now.size > n_rows else 2):
        line, span = sides[side, 2], slice(sides[side, 0], sides[side, 1])
        if fold == NO_FOLD:
            out, beta = solutions.dual_coefs[now.stage, line, span], state.beta[row:]
            for k in range(len(out)):
                out[k] = beta[k] + (beta[n_rows + k] if now.size > n_rows else 0.0)
        else:
            out, folds = solutions.decisions[line, span], problems.folds[span]
            for k in range(len(out)):
                if folds[k] == fold or folds[k] < 0:  # Some rows are never held out.
                    out[k] = state.products[row + k] + intercept
        row += len(out)
