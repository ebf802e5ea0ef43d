"""C = ∞: the hard margin and the hard tube, and the proof that none exists.

A hard margin is the pair of nearest points of the classes' convex hulls (Bennett and Bredensteiner,
2000, "Duality and geometry in SVM classifiers"). None exists if their distance is rounding error.

A hard tube is the flattest f that holds every row within ε. A finite C that no multiplier reaches
has the same solution, so C rises until that is so. Where no tube exists, β grows with C while
w = Σβφ(x) does not, until w is lost in β's rounding error.

Existence does not depend on the features' units, so the linear kernel settles it on equally scaled
features. Other kernels first try a few hundred neighbouring rows: if those have no solution, nor do
all the rows, which could take minutes to show.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.errors import NotSeparableError
from zerogap.kernels.sources import KernelSource
from zerogap.runtime.threads import out_of_turn, single_threaded_blas
from zerogap.svm.dual_qp import Assessment
from zerogap.svm.formulations import EpsilonSvr, Formulation, HardMarginSvc, two_hulls
from zerogap.svm.routes import PrimalSolver, SharedKernel, Solver
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.decomposition import SmoSolver
from zerogap.svm.solution import Solved, solve
from zerogap.svm.subproblems import Subproblem

# Values of ‖w‖² in units of its rounding error: as good as zero, and small enough to look into.
_ZERO_NORM, _SMALL_NORM = 100, 1e10
# A squared distance of the hulls, relative to K(x, x). Scaled up to a margin of 1, the rounding
# error of f would be above a thousandth.
_TOUCHING = 1e-12
# Numbers of neighbours, and the distance that the last number must have reached to try each.
_MARGIN_NEIGHBOURS = {256: np.inf, 512: 1e-7, 1024: 1e-9, 1536: 2e-11}
_TUBE_NEIGHBOURS = (128, 256, 512, 1024)
_DENSITY_SAMPLE = 500  # Rows; enough to find where the data are dense.
_FIRST_C, _C_GROWTH = 1e3, 100  # The first is in units of the targets' range over K(x, x).
_MOST_VALUES_OF_C = 16
# An error in f, relative to the targets' range. If a few rows need it, all of them are past proof.
_FEW_DIGITS = 1e-5
_WIDEST_THINNED = 200  # Features; beyond this the few rows would be too many to read anyway.
_NAMED_ROWS = 8  # In a message.


def solve_hard_margin(
    formulation: Formulation,
    part: Subproblem,
    solver: Solver,
    guess: Floats | None = None,
    aim: float = math.inf,
) -> Solved:
    """Raises `NotSeparableError` as soon as a solve shows that the hulls overlap."""
    previous = math.inf

    def require_margin(beta: Floats, found: Assessment) -> None:
        nonlocal previous
        distance, small = found.squared_norm, _SMALL_NORM * solver.resolution
        is_indefinite = isinstance(solver, SmoSolver) and not solver.source.convex
        if is_indefinite and distance < -small:
            raise NotSeparableError(
                f"No hard margin exists for {part.name}: the kernel is indefinite on these rows, "
                "so the objective has no minimum. Use a finite C, or a positive definite kernel.",
                np.sort(part.members[beta != 0]).tolist(),
            )
        if distance <= _ZERO_NORM * solver.resolution:
            raise _no_margin(part, beta)
        if distance <= small < previous and isinstance(solver, SmoSolver) and not is_indefinite:
            _require_margin_among_neighbours(part, solver)
        previous = distance

    return solve(formulation, part, solver, guess, aim, require_margin)


def _require_margin_among_neighbours(part: Subproblem, solver: SmoSolver) -> None:
    from zerogap.svm.dense_qp import solve_dense

    nearest, distance = _from_densest_row(solver.source, part, part.y > 0, part.y < 0), 0.0
    for size, promising in _MARGIN_NEIGHBOURS.items():
        rows = np.sort(nearest[:size])
        if distance > promising or size >= len(nearest) or np.ptp(part.y[rows]) == 0:
            return
        with out_of_turn(), single_threaded_blas():
            K = solver.source.matrix(rows)
            found = solve_dense(K, two_hulls(part.y[rows], np.full(size, 2.0), 1.0), solver.control)
        distance = float(found.beta @ found.gradient / K.diagonal().mean())
        if distance <= _TOUCHING:
            raise _no_margin(part, np.bincount(rows, found.beta, len(part.y)).astype(float))


def _from_densest_row(source: KernelSource, part: Subproblem, *sides: Array) -> Indices:
    """The rows, by their distance from the one that has the most of every side's rows about it."""
    rows = part.costs.nonzero()[0]
    sample = rows[:: 1 + len(rows) // _DENSITY_SAMPLE]
    densities = [source.sums(sample, side[sample] * 1.0, rows, np.float64) for side in sides]
    centre = rows[[np.min(densities, axis=0).argmax()]]
    return rows[np.argsort(-source.sums(centre, np.ones(1), rows, np.float64), kind="stable")]


def sufficient_c(shared: SharedKernel, part: Subproblem, settings: SvmSettings) -> float:
    """A C that no multiplier of a linear hard margin reaches: any separating plane bounds Σα."""
    X, sizes = _equally_scaled(shared.X[part.members])
    rough = replace(settings, tol=0.1)
    solver = SharedKernel(X, shared.kernel, rough, shared.control).solver(np.arange(len(part.y)))
    try:
        solved = solve_hard_margin(HardMarginSvc(rough), part, solver)
    except NotSeparableError as refusal:
        raise _thinned(refusal, part, X) from None
    plane = solver.plane if isinstance(solver, PrimalSolver) else X.T @ solved.coefficients
    return float(np.square(solved.scale * plane / sizes).sum()) or 1.0


def _equally_scaled(X: Matrix) -> tuple[Matrix, Floats]:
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
    return _no_margin(part, beta) if misfit < 1e-9 else refusal


def solve_hard_tube(
    formulation: Formulation,
    part: Subproblem,
    solver: Solver,
    guess: Floats | None,
    aim: float,
    shared: SharedKernel,
) -> Solved:
    """Raises `NotSeparableError` if no f holds every row within the tube."""
    settings, part = formulation.settings, part._replace(costs=np.ones(len(part.y)))
    C = _first_c(shared, part, solver)
    if guess is not None:
        C = max(C, 2 * np.abs(guess).max())
    if settings.kernel != "linear":
        C = max(C, _c_among_neighbours(shared, formulation, part, solver))
        return _fit_or_refuse(formulation, part, solver, C, guess, aim)
    X, _ = _equally_scaled(shared.X[part.members])
    scaled = SharedKernel(X, shared.kernel, settings, shared.control)
    trial = scaled.solver(np.arange(len(part.y)))
    _fit_or_refuse(formulation, part, trial, _first_c(scaled, part, trial))
    *_, (solved, _) = _at_rising_c(formulation, part, solver, C, guess, aim)
    return solved


def _first_c(shared: SharedKernel, part: Subproblem, solver: Solver) -> float:
    source = solver.source if isinstance(solver, SmoSolver) else shared.matrix
    return _FIRST_C * (float(np.ptp(part.y)) or 1.0) / (source.typical_rounding or 1.0)


def _c_among_neighbours(
    shared: SharedKernel, formulation: Formulation, part: Subproblem, solver: Solver
) -> float:
    """The C that neighbouring rows need, if they have a tube at all."""
    sizes, largest = [size for size in _TUBE_NEIGHBOURS if 3 * size <= len(part.y)], 0.0
    if not sizes:
        return 0.0
    assert isinstance(solver, SmoSolver)
    nearest = _from_densest_row(solver.source, part, part.costs > 0)
    first = _first_c(shared, part, solver)
    for size in sizes:
        rows = np.sort(nearest[:size])
        few = Subproblem(part.members[rows], part.y[rows], part.costs[rows])
        theirs = shared.solver(few.members, cache_share=0.5)
        solved = _fit_or_refuse(formulation, few, theirs, max(first, _C_GROWTH * largest))
        if theirs.resolution > _FEW_DIGITS * np.ptp(part.y) > 0:
            raise no_tube(formulation.settings, np.sort(few.members[solved.coefficients != 0]))
        largest = float(np.abs(solved.coefficients).max())
        if largest <= first:
            break
    return 2 * largest


def _fit_or_refuse(
    formulation: Formulation,
    part: Subproblem,
    solver: Solver,
    C: float,
    guess: Floats | None = None,
    aim: float = math.inf,
) -> Solved:
    for solved, is_last in _at_rising_c(formulation, part, solver, C, guess, aim):
        rounding = solver.resolution * np.linalg.norm(solved.coefficients)
        if not is_last and solved.found.squared_norm <= _ZERO_NORM * rounding:
            raise no_tube(formulation.settings, np.sort(part.members[solved.coefficients != 0]))
    return solved


def _at_rising_c(
    hard: Formulation, part: Subproblem, solver: Solver, C: float, guess: Floats | None, aim: float
) -> Iterator[tuple[Solved, bool]]:
    """The soft tubes from this C upwards, each with whether a greater C would be of no use."""
    settings, tol, steps = hard.settings, hard.tolerance(part.y, part.costs), 0
    for _ in range(_MOST_VALUES_OF_C):
        left = max(settings.max_iter - steps, 0) if settings.max_iter >= 0 else -1
        width = settings.hard_tube_width
        soft = replace(settings, formulation="svr", epsilon=width, C=C, max_iter=left)
        solved = solve(EpsilonSvr(soft), part, solver, guess, aim)
        guess, steps = solved.coefficients, steps + solved.iterations
        intercept = solved.found.intercept
        found, _ = hard.assess_model(part.y, part.costs, guess, solver.products, intercept)
        is_cut_short = solved.status in ("time_limit", "iteration_limit")
        is_last = is_cut_short or found.violation <= tol or np.abs(guess).max() < C / 2
        yield solved._replace(iterations=steps), is_last
        if is_last:
            return
        C *= _C_GROWTH


def _no_margin(part: Subproblem, beta: Floats) -> NotSeparableError:
    beta = np.where(np.abs(beta) > 1e-12, beta, 0.0)
    return NotSeparableError(
        f"No hard margin exists for {part.name}: the convex hull of rows "
        f"{_listed(part.members[beta > 0])} overlaps that of rows "
        f"{_listed(part.members[beta < 0])}, to within rounding error. "
        "Use a finite C, or a richer kernel.",
        np.sort(part.members[beta != 0]).tolist(),
    )


def no_tube(settings: SvmSettings, rows: Indices) -> NotSeparableError:
    if settings.hard_tube_width:
        aim, remedy = f"comes within epsilon={settings.epsilon:g} of", "a wider epsilon, "
    else:
        aim, remedy = "passes through", ""
    return NotSeparableError(
        f"No hard tube exists: as far as rounding error lets one tell, no function of this kernel "
        f"{aim} all of rows {_listed(rows)}. Use a finite C, {remedy}or a richer kernel.",
        rows.tolist(),
    )


def _listed(rows: Indices) -> str:
    more = f" and {len(rows) - _NAMED_ROWS} more" if len(rows) > _NAMED_ROWS else ""
    return f"{rows[:_NAMED_ROWS].tolist()}{more}"
