"""A hard margin with the linear kernel, whatever the features' units.

Whether a margin exists does not depend on those units, so that is settled on equally scaled
features. The plane found there bounds Σα = ‖w‖², and so gives a finite C with the same solution.

Regression with C = ∞: the flattest f that holds every row within its tube.

A finite C that no multiplier reaches has the same solution, so C rises until that is so. Where no
tube exists, β grows with C while w = Σβφ(x) does not, until w is lost in β's rounding error.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.errors import NotSeparableError
from zerogap.runtime.progress import Control
from zerogap.svm import solution
from zerogap.svm.certify import Judge
from zerogap.svm.routes import Engine, InFeatureSpace, Solver
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.decomposition import Decomposition
from zerogap.svm.solution import Solved, by_nearness
from zerogap.svm.subproblems import Subproblem

_WIDEST_THINNED = 200  # Features; beyond this the few rows would be too many to read anyway.


def sufficient_cost(
    engine: Engine, part: Subproblem, settings: SvmSettings, control: Control
) -> float:
    """A C that no multiplier of the hard margin reaches. Raises `NotSeparableError`."""
    scaled, sizes = equally_scaled(engine.X[part.members])
    rough = replace(settings, tol=0.1)
    solver = Engine(scaled, engine.kernel, rough, control).solver(np.arange(len(part.y)), 1, 1.0)
    try:
        solved = solution.solve(rough, part, solver)
    except NotSeparableError as refusal:
        raise _thinned(refusal, part, scaled) from None
    plane = solver.plane if isinstance(solver, InFeatureSpace) else scaled.T @ solved.coefficients
    return float(np.square(solved.scale * plane / sizes).sum()) or 1.0


def equally_scaled(X: Matrix) -> tuple[Matrix, Floats]:
    """The columns divided by their greatest sizes, and those sizes."""
    sizes = dense(np.abs(X).max(axis=0))
    sizes = np.where(sizes > 0, sizes, 1.0)
    return (X / sizes).tocsr() if is_sparse(X) else X / sizes, sizes


def _thinned(refusal: NotSeparableError, part: Subproblem, X: Matrix) -> NotSeparableError:
    """The same proof with at most two more rows than features, as Carathéodory allows."""
    if X.shape[1] > _WIDEST_THINNED or len(refusal.rows) <= X.shape[1] + 2:
        return refusal
    from scipy.optimize import nnls

    named = np.flatnonzero(np.isin(part.members, refusal.rows))
    y, beta = part.y[named], np.zeros(len(part.y))
    conditions = np.vstack([dense(X[named]).T * y, y > 0, y < 0])
    try:
        shares, misfit = nnls(conditions, np.append(np.zeros(X.shape[1]), [1, 1]))
    except RuntimeError:  # It has run out of iterations.
        return refusal
    beta[named] = shares * y
    return solution.not_separable(part, beta) if misfit < 1e-9 else refusal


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
    tol, steps = solution.working_tolerance(settings, part.y, part.costs), 0
    for _ in range(_MOST_ROUNDS):
        left = max(settings.max_iter - steps, 0) if settings.max_iter >= 0 else -1
        solved = solution.solve(replace(soft, C=cost, max_iter=left), part, solver, guess, aim)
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
        f"{aim} all of rows {solution.listed(np.array(rows))}. "
        f"Use a finite C, {remedy}or a richer kernel.",
        rows,
    )
