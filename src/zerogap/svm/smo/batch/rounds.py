"""The main loop of a batch."""

import math

from zerogap.arrays import Indices
from zerogap.kernels.panels import pack_all
from zerogap.kernels.stored import add_combination
from zerogap.kernels.tiles import Terms
from zerogap.runtime.jit import allocation_free
from zerogap.runtime.simd import fetch_and_increment
from zerogap.svm.smo.batch.gradient import (
    cache_rows,
    list_changes,
    mark_doubtful,
    recompute,
    update_gradient,
)
from zerogap.svm.smo.batch.stages import balance, begin_stage, end_stage, take_up
from zerogap.svm.smo.batch.state import (
    Problems,
    Solutions,
    Stages,
    ThreadState,
    Values,
    dual_of,
    in_strips,
)
from zerogap.svm.smo.batch.working_set import (
    copy_variables,
    improve,
    level_groups,
    prepare_block,
    scan,
    select,
)
from zerogap.svm.smo.block import STEP_COST, STEP_OVERHEAD
from zerogap.svm.smo.rounding import DEVIATIONS, NEAR_ROUNDING

DONE, PAUSED, NEEDS_DENSE_QP = range(3)
# What is redone in float64 after a first stage in float32: nothing, the rows that may set the
# violation, or all the rows that the certificate's figures depend on.
NO_PROOF, PROOF_OF_VIOLATION, FULL_PROOF = range(3)
_MOST_ROUNDS = 300  # In one stage.

# A problem is solved whole, with no selection, if a good share of its rows must be support vectors:
# up to so many rows, and up to so many more than three times its rarer side.
_LARGEST_WHOLE, _ALWAYS_WHOLE = 224, 32

# Effort is counted in multiplications, as in `entry_cost`.
_EFFORT_PER_PAUSE = 5e9  # About 0.1 s.
_DENSE_COST, _DENSE_OVERHEAD = 15.0, 5e7  # Of a dense solve: for each cubed variable, and besides.


@allocation_free
def advance(
    problems: Problems,
    stages: Stages,
    solutions: Solutions,
    values: Values,
    exact: Values,
    proof: int,
    numbers: Indices,
    tickets: Indices,
    state: ThreadState,
    no_terms: Terms,
) -> int:
    """Work on the problems of `numbers`, which threads that share `tickets` share.

    A problem is left where rounding, its size or the lack of progress forbids going on, and
    `reached` tells at which stage. NEEDS_DENSE_QP asks the caller to solve the working set, or to
    abandon it.
    """
    now, effort = state.progress[0], 0.0
    is_float32, has_groups = state.cache.itemsize < state.beta.itemsize, len(problems.totals) > 0
    while effort < _EFFORT_PER_PAUSE:
        is_new = now.number < 0
        if is_new:
            ticket = fetch_and_increment(tickets)
            if ticket >= len(numbers):
                return DONE
            take_up(problems, numbers[ticket], state)
            now.stage, now.rounds = solutions.reached[now.number], -1
            if values.space.is_packed:
                members = state.members[: now.n_rows]
                pack_all(values.points, members, values.space.starts, values.space.panel)
        if now.rounds < 0:
            begin_stage(problems, stages, solutions, state)
        n_rows, stored, sides = now.n_rows, now.stored, problems.sides[now.number]
        rarer = min(sides[0, 1] - sides[0, 0], sides[1, 1] - sides[1, 0])
        is_whole = now.size == n_rows <= min(_LARGEST_WHOLE, _ALWAYS_WHOLE + 3 * rarer)
        padded = in_strips(n_rows, state.cache)
        cache = state.cache[: n_rows * padded].reshape(n_rows, padded)
        if is_whole and is_new:
            for row in range(n_rows):
                state.listed[row] = row
            cache_rows(values, state, n_rows, cache, no_terms)

        moved = list_changes(state)
        if moved:
            cache_rows(values, state, moved, cache, no_terms)
            add_combination(cache, state.listed[:moved], state.own_beta, 0, padded, state.products)
        update_gradient(state)
        problem, tol = dual_of(problems, state), stages.tolerances[now.stage]
        if has_groups:
            violation, rho = level_groups(problem, state.gradient)
            tol, multiplier = min(tol, problems.margin_tolerance * rho), 0.0
            n_free = scan(state)[2]
        else:
            violation, multiplier, n_free = scan(state)
        walk = DEVIATIONS * math.sqrt(max(now.squared_norm, now.squared_changes))
        must_prove, error = proof != NO_PROOF and now.stage == 0, walk * values.typical_rounding
        goal = 0.99 * tol - (2 * error if must_prove else 0.0)

        is_solved = error < goal and violation <= goal
        is_lost = not (error < goal or violation > NEAR_ROUNDING * error)
        is_too_large = now.stage == 0 and now.stored > problems.most_cached[now.number]
        if is_solved or is_lost or is_too_large or now.is_abandoned or now.rounds >= _MOST_ROUNDS:
            if must_prove:
                solutions.steps[now.number] += now.steps
                if is_solved and is_float32:
                    mark_doubtful(values, state, multiplier, walk, proof == FULL_PROOF)
                    is_solved = recompute(values, exact, state, walk, no_terms)
                balance(problems, state)
                update_gradient(state)
            end_stage(problems, stages, solutions, state, is_solved, must_prove, tol)
            effort += (now.stored + 100) * n_rows * values.entry_cost
            continue

        block, now.split, target = cache, problem.split, max(0.9 * goal, error)
        if now.rounds > 0 or not is_whole:
            target = max(target, select(state, rarer, multiplier, violation, n_free))
            width = prepare_block(values, state, cache, problem.split, no_terms)
            block = state.block[: now.chosen * width].reshape(now.chosen, width)
        copy_variables(state)
        now.rounds += 1

        # SMO runs until it has cost as much as a dense solve would, with the float64 it needs.
        switch_cost = 4 * now.stored * n_rows * values.entry_cost if is_float32 else 0.0
        overhead = 0.0 if now.is_dense else _DENSE_OVERHEAD + switch_cost
        if now.effort > _DENSE_COST * now.chosen**3 + overhead:
            now.is_dense = True
            return NEEDS_DENSE_QP
        steps = improve(state, block, now.split, target)
        now.steps, now.is_abandoned = now.steps + steps, steps == 0
        spent = steps * STEP_COST * (now.chosen + STEP_OVERHEAD)
        now.effort += spent
        effort += spent + (now.stored - stored + moved / 4) * n_rows * values.entry_cost
    return PAUSED
