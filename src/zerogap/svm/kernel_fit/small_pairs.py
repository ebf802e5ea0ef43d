"""Many small pairs of classes in one compiled call, which spares each the interpreter's time.

Their soft-margin problems stand one after another in the same arrays. A pair that SMO does not
settle at once is left to the general solver.
"""

import math

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.runtime.compiling import compiled
from zerogap.runtime.simd import lanes
from zerogap.svm import formulations
from zerogap.svm.certifying import Judge
from zerogap.svm.decomposition.smo import optimise_block
from zerogap.svm.dual import DualProblem
from zerogap.svm.kernel_fit.engines import Engine
from zerogap.svm.kernel_fit.machines import Machine
from zerogap.svm.kernel_fit.solving import WIDEST_GAP
from zerogap.svm.kernels.evaluation import NO_TERMS, Selection, scratch, whole_strips, workspace
from zerogap.svm.kernels.points import Points
from zerogap.svm.kernels.tiles import Form, Terms, Workspace, sweep
from zerogap.svm.optimality import Assessment, assessed
from zerogap.svm.subproblems import Subproblems

_LEAST_PAIRS = 10  # Fewer would not repay the compiling.
_DEAREST_PAIR = 6e6  # The cost of its whole kernel matrix.
_ROWS_PER_BATCH = 30_000
_STEPS_PER_VARIABLE = 40


def batches(parts: Subproblems, engine: Engine) -> list[Indices]:
    """The numbers of the pairs that are small enough, in batches."""
    if len(parts) < _LEAST_PAIRS:
        return []
    sizes = np.array(parts.sizes)
    small = np.flatnonzero(sizes**2.0 * engine.formula.entry_cost <= _DEAREST_PAIR)
    count = math.ceil(sizes[small].sum() / _ROWS_PER_BATCH)
    return [small[first::count] for first in range(count)]


def solve_pairs(
    numbers: Indices, parts: Subproblems, engine: Engine, judge: Judge, tol: float
) -> dict[int, Machine]:
    """The machines of those pairs that reach `tol`."""
    joined, edges = parts.joined(numbers)
    problem = formulations.soft_margin(joined.y, judge.settings.C * joined.costs)
    points, widest = (
        engine.formula.data.points(np.float64),
        whole_strips(np.diff(edges).max(), float),
    )
    memory = scratch("pairs", (widest + 7) * widest, np.float64)
    figures = np.empty((len(numbers), len(Assessment._fields) + 1))
    kernel = (
        engine.formula.form,
        points,
        joined.members,
        workspace(Selection(points, joined.members)),
    )
    _solve_each(
        *kernel, NO_TERMS, problem, edges, 0.99 * tol, memory, np.empty(1, np.intp), figures
    )

    found, beta = Assessment(*figures.T[:-1]), problem.start
    rounding = 1e-15 * np.add.reduceat(np.abs(beta), edges[:-1]) * engine.formula.typical_rounding
    settled = found.violation + rounding <= judge.settings.tol
    settled &= (found.violation <= tol) & (
        found.gap <= WIDEST_GAP * judge.settings.tol * found.dual
    )
    used = beta.nonzero()[0]
    rows, coefficients, cuts = joined.members[used], beta[used], used.searchsorted(edges).tolist()
    machines = {}
    for at, number, (*fields, steps) in zip(
        range(len(numbers)), numbers.tolist(), figures.tolist(), strict=True
    ):
        if settled[at]:
            own, span = Assessment._make(fields), slice(cuts[at], cuts[at + 1])
            certificate = judge.certify(parts.name(number), own)
            machines[number] = Machine(
                rows[span], coefficients[span], own.intercept, own.margin, int(steps), certificate
            )
    return machines


@compiled
def _solve_each(
    form: Form,
    points: Points,
    members: Indices,
    space: Workspace,
    no_terms: Terms,
    joined: DualProblem,
    edges: Indices,
    target: float,
    memory: Array,
    tickets: Indices,
    figures: Floats,
) -> None:
    """Solve in `joined.start`, and put each pair's assessment and steps in a row of `figures`."""
    nothing = memory[:0]
    for pair in range(len(edges) - 1):
        span = slice(edges[pair], edges[pair + 1])
        rows, linear, beta = members[span], joined.linear[span], joined.start[span]
        size = len(rows)
        padded = size + -size % lanes(memory)
        table = memory[: (size + 7) * padded].reshape(size + 7, padded)
        values, work, scores = table[:size], table[size : size + 6], table[size + 6, :size]
        tickets[0] = 0
        sweep(
            form,
            points,
            rows,
            points,
            rows,
            no_terms,
            figures[:0, :0].copy(),
            values,
            space,
            nothing,
            tickets,
        )
        for k in range(size):
            scores[k] = -linear[k]
        lower, upper, limit = joined.lower[span], joined.upper[span], _STEPS_PER_VARIABLE * size
        steps, _ = optimise_block(
            values, None, lower, upper, size, beta, scores, nothing, target, limit, work
        )
        for k in range(size):
            scores[k] = -scores[k]
        found = assessed(
            DualProblem(rows, linear, lower, upper, size, beta), beta, scores, np.nan, np.nan
        )
        for k in range(len(found)):
            figures[pair, k] = found[k]
        figures[pair, -1] = steps
