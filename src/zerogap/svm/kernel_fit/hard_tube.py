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
_EASY = 10  # Times the first C: neighbours that need no more give no reason to try more of them.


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
    if settings.kernel != "linear":
        _try_neighbours(engine, part, settings, solver)
        return _fit_or_refuse(engine, part, settings, solver, guess, aim)
    # Whether a plane exists does not depend on the features' units, though its rounding does.
    scaled = Engine(equally_scaled(engine.X[part.members])[0], engine.kernel, settings, control)
    _fit_or_refuse(scaled, part, settings, scaled.solver(np.arange(len(part.y)), 1, 1.0))
    *_, (solved, _) = _rounds(engine, part, settings, solver, guess, aim)
    return solved


def _try_neighbours(
    engine: Engine, part: Subproblem, settings: SvmSettings, solver: Solver
) -> None:
    """Rows that lie close together show at once what all the rows would take minutes to."""
    sizes = [size for size in _NEIGHBOURHOODS if 3 * size <= len(part.y)]
    if not sizes:
        return
    assert isinstance(solver, Decomposition)
    nearest = by_nearness(solver.source, part, part.costs > 0)
    for size in sizes:
        rows = np.sort(nearest[:size])
        few = Subproblem(part.members[rows], part.y[rows], part.costs[rows])
        theirs = engine.solver(few.members, 1, 0.5)
        solved = _fit_or_refuse(engine, few, settings, theirs)
        if np.abs(solved.coefficients).max() <= _EASY * _first_cost(engine, few, theirs):
            return


def _fit_or_refuse(
    engine: Engine,
    part: Subproblem,
    settings: SvmSettings,
    solver: Solver,
    guess: Floats | None = None,
    aim: float = np.inf,
) -> Solved:
    for solved, is_last in _rounds(engine, part, settings, solver, guess, aim):
        rounding = solver.resolution * np.linalg.norm(solved.coefficients)
        if not is_last and solved.found.squared_norm <= _NO_NORM * rounding:
            rows = part.members[solved.coefficients != 0]
            raise no_tube(settings, np.sort(rows).tolist())
    return solved


def _rounds(
    engine: Engine,
    part: Subproblem,
    settings: SvmSettings,
    solver: Solver,
    guess: Floats | None,
    aim: float,
) -> Iterator[tuple[Solved, bool]]:
    """The solutions as C rises, each with whether a greater C would be of no use."""
    cost, steps = _first_cost(engine, part, solver), 0
    if guess is not None:
        cost = max(cost, 2 * np.abs(guess).max())
    soft = replace(settings, formulation="svr", epsilon=settings.hard_tube_width)
    tol = solving.working_tolerance(settings, part.y, part.costs)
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
