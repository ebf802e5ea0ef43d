"""Regression with C = ∞: the flattest f that holds every row within its tube.

A finite C that no multiplier reaches has the same solution, so C rises until that is so. Where no
tube exists, β grows with C while w = Σβφ(x) does not, until w is lost in β's rounding error.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from zerogap.arrays import Floats
from zerogap.errors import NotSeparableError
from zerogap.runtime.control import Control
from zerogap.svm.certifying import Judge
from zerogap.svm.decomposition.solver import Decomposition
from zerogap.svm.kernel_fit import solving
from zerogap.svm.kernel_fit.engines import Engine, Solver
from zerogap.svm.kernel_fit.hard_margin import equally_scaled
from zerogap.svm.kernel_fit.overlap import by_nearness
from zerogap.svm.kernel_fit.solving import Solved
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblem

_FIRST_COST, _GROWTH = 1e3, 100  # The first is in units of the targets' range over K(x, x).
_MOST_ROUNDS = 16
_NO_NORM = 100  # In units of rounding error.
_NEIGHBOURHOODS = (128, 256, 512, 1024)
# An error in f, relative to the targets' range. If a few rows need it, all of them are past proof.
_FEW_DIGITS = 1e-5


def solve(
    engine: Engine,
    part: Subproblem,
    settings: SvmSettings,
    control: Control,
    solver: Solver,
    guess: Floats | None,
    aim: float,
) -> Solved:
    """Raises `NotSeparableError` if no such f exists."""
    part = part._replace(costs=np.ones(len(part.y)))
    cost = max(_first_cost(engine, part, solver), 0 if guess is None else 2 * np.abs(guess).max())
    if settings.kernel != "linear":
        cost = max(cost, _cost_among_neighbours(engine, part, settings, solver))
        return _fit_or_refuse(part, settings, solver, cost, guess, aim)
    # Whether a plane exists does not depend on the features' units, though its rounding does.
    scaled = Engine(equally_scaled(engine.X[part.members])[0], engine.kernel, settings, control)
    trial = scaled.solver(np.arange(len(part.y)), 1, 1.0)
    _fit_or_refuse(part, settings, trial, _first_cost(scaled, part, trial))
    *_, (solved, _) = _rounds(part, settings, solver, cost, guess, aim)
    return solved


def _cost_among_neighbours(
    engine: Engine, part: Subproblem, settings: SvmSettings, solver: Solver
) -> float:
    """The C that close rows need. They show at once what all the rows would take minutes to."""
    sizes, cost = [size for size in _NEIGHBOURHOODS if 3 * size <= len(part.y)], 0.0
    if not sizes:
        return cost
    assert isinstance(solver, Decomposition)
    nearest, first = (
        by_nearness(solver.source, part, part.costs > 0),
        _first_cost(engine, part, solver),
    )
    for size in sizes:
        rows = np.sort(nearest[:size])
        few = Subproblem(part.members[rows], part.y[rows], part.costs[rows])
        theirs = engine.solver(few.members, 1, 0.5)
        solved = _fit_or_refuse(few, settings, theirs, max(first, _GROWTH * cost))
        if theirs.resolution > _FEW_DIGITS * np.ptp(part.y) > 0:
            raise _refusal(settings, few, solved)
        cost = float(np.abs(solved.coefficients).max())
        if cost <= first:
            break
    return 2 * cost


def _fit_or_refuse(
    part: Subproblem,
    settings: SvmSettings,
    solver: Solver,
    cost: float,
    guess: Floats | None = None,
    aim: float = np.inf,
) -> Solved:
    for solved, is_last in _rounds(part, settings, solver, cost, guess, aim):
        rounding = solver.resolution * np.linalg.norm(solved.coefficients)
        if not is_last and solved.found.squared_norm <= _NO_NORM * rounding:
            raise _refusal(settings, part, solved)
    return solved


def _rounds(
    part: Subproblem,
    settings: SvmSettings,
    solver: Solver,
    cost: float,
    guess: Floats | None,
    aim: float,
) -> Iterator[tuple[Solved, bool]]:
    """The solutions as C rises from `cost`, each with whether a greater C would be of no use."""
    soft = replace(settings, formulation="svr", epsilon=settings.hard_tube_width)
    tol, steps = solving.working_tolerance(settings, part.y, part.costs), 0
    for _ in range(_MOST_ROUNDS):
        left = max(settings.max_iter - steps, 0) if settings.max_iter >= 0 else -1
        solved = solving.solve(replace(soft, C=cost, max_iter=left), part, solver, guess, aim)
        guess, steps = solved.coefficients, steps + solved.iterations
        found, _ = Judge(settings, True).examine(
            part, guess, solver.products, solved.found.intercept
        )
        is_cut_short = solved.status in ("time_limit", "iteration_limit")
        is_last = is_cut_short or found.violation <= tol or np.abs(guess).max() < cost / 2
        yield replace(solved, iterations=steps), is_last
        if is_last:
            return
        cost *= _GROWTH


def _first_cost(engine: Engine, part: Subproblem, solver: Solver) -> float:
    source = solver.source if isinstance(solver, Decomposition) else engine.formula
    return _FIRST_COST * (float(np.ptp(part.y)) or 1.0) / (source.typical_rounding or 1.0)


def _refusal(settings: SvmSettings, part: Subproblem, solved: Solved) -> NotSeparableError:
    return no_tube(settings, np.sort(part.members[solved.coefficients != 0]).tolist())


def no_tube(settings: SvmSettings, rows: list[int]) -> NotSeparableError:
    if settings.hard_tube_width:
        aim, remedy = f"comes within epsilon={settings.epsilon:g} of", "a wider epsilon, "
    else:
        aim, remedy = "passes through", ""
    return NotSeparableError(
        f"No hard tube exists: as far as rounding error lets one tell, no function of this kernel "
        f"{aim} all of rows {solving.listed(np.array(rows))}. "
        f"Use a finite C, {remedy}or a richer kernel.",
        rows,
    )
