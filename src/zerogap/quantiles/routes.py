"""Which solver takes a quantile regression's linear programme. Each ends on a vertex."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.validation import is_sparse
from zerogap.linalg.cholesky import EPSILON
from zerogap.quantiles.interior_point import interior_point
from zerogap.quantiles.preprocess import NEAR_FACTOR, Solver, leverages, refined, sample, solve_near
from zerogap.quantiles.programme import NO_ROW, Budget, Programme, Vertex, l1_norms, orthogonalised
from zerogap.quantiles.simplex import simplex
from zerogap.routes import Route, applicable

# What chooses among the routes.
SIMPLEX_WORK = (
    1_000_000  # Rows × columns², beyond which the interior point's few steps are cheaper.
)
# With so few rows for each column, a crossover costs most of what the simplex does.
_SQUAT_COLUMNS, _SQUAT_ROWS_PER_COLUMN = 400, 2.5
TALL_ROWS, TALL_ROWS_PER_COLUMN = 5000, 100
DENSE_COLUMNS = 2000  # A basis of more is too slow to update as a dense matrix.
_SPARSE_COLUMNS, _SQUARE_PER_ENTRY = 100, 10  # Past both, sparse factors are the quicker.

_SAMPLE_GAP = 1e-3  # A sample's own error is larger.
_BAND_FACTOR = 3  # Rows that give Newton's curvature, for each one of the sample.
_HIGH_LEVERAGE = 0.01  # Such rows, as of a rare category, are kept however far they lie.
_CROSSOVER_GAP = 1e-13  # So small that it tells apart rows whose ties were perturbed.
# Of the residuals, in successive rounds: above their rounding, and below most real differences.
_PERTURBATIONS = (1e-9, 1e-11, 1e-13)
_TYPICAL_OF = 1000  # The rows that tell how large a typical residual is.
_FEASIBLE = 1e-11  # Multipliers further out of bounds show that the columns are nearly dependent.
_ROUNDING = 64 * EPSILON

Solution = tuple[Floats, Floats]  # θ, and the dual multipliers.


def _crossover(programme: Programme, start: Floats, budget: Budget) -> Vertex:
    """The vertex next to a θ that is all but optimal."""
    count = NEAR_FACTOR * programme.n_columns
    return solve_near(programme, start, budget, solver=simplex, count=count)


def _interior_point(programme: Programme, start: Floats, budget: Budget) -> Vertex:
    return _crossover(programme, interior_point(programme, start, _CROSSOVER_GAP, budget), budget)


def _preprocess(programme: Programme, start: Floats, budget: Budget) -> Vertex:
    n_rows, n_columns = programme.n_rows, programme.n_columns
    tail = (
        2 * min(programme.upper[0], -programme.lower[0]) / (programme.upper[0] - programme.lower[0])
    )
    size = int(min(math.sqrt(n_rows * n_columns / tail), n_rows / 4))  # A thin tail needs more.
    gram = programme.gram(programme.widths)
    variances = leverages(programme, gram)
    start = interior_point(sample(programme, variances, size), start, _SAMPLE_GAP, budget)
    scales, band = np.sqrt(variances), int(min(_BAND_FACTOR * size * tail, n_rows / 4)) + n_columns
    start, n_crossed = refined(programme, start, gram, scales, band)
    is_influential = variances * programme.widths > _HIGH_LEVERAGE
    scales[is_influential] = np.inf
    count = NEAR_FACTOR * (n_crossed + NEAR_FACTOR * n_columns) + int(is_influential.sum())
    return solve_near(programme, start, budget, solver=_directly, count=count, scales=scales)


def _directly(programme: Programme, start: Floats, budget: Budget) -> Vertex:
    return (simplex if _is_small(programme) else _interior_point)(programme, start, budget)


def _without_ties(solver: Solver, programme: Programme, start: Floats, budget: Budget) -> Solution:
    """Solve with perturbed targets, and pass the fit through the true targets of that basis.

    The multipliers do not depend on the targets. They still prove the fit optimal, unless a row
    was perturbed right across it: then a finer round follows, on the residuals.
    """
    theta, residuals = start, programme.residuals(start)
    random, origin = np.random.default_rng(0), np.zeros(len(start))
    for share in _PERTURBATIONS:
        sizes = np.abs(residuals)
        sizes += _typical(sizes)
        targets = residuals + sizes * random.uniform(-share, share, len(sizes))
        step, multipliers, basis = solver(
            Programme(programme.Z, targets, programme.lower, programme.upper), origin, budget
        )
        if budget.exhausted():
            return theta + step(), multipliers
        theta = programme.through(basis)
        residuals = programme.residuals(theta)
        excess = programme.losses(residuals) - multipliers * residuals
        excess[basis[basis != NO_ROW]] = 0.0  # Their residuals are rounding.
        if not len(rows := (excess > 0).nonzero()[0]):
            break
        crossed = programme.rows_at(rows)
        terms = np.abs(crossed.targets) + abs(crossed.Z).sum(axis=1) * np.abs(theta).max()
        n_crossed = np.count_nonzero(excess[rows] > _ROUNDING * crossed.widths * terms)
        if not n_crossed:
            break
        if n_crossed <= programme.n_columns:
            solver = _crossover
    return theta, multipliers


def _typical(sizes: Floats) -> float:
    """The median of those that are not zero."""
    positive = sizes[sizes > 0]
    some = np.sort(positive[:: 1 + len(positive) // _TYPICAL_OF])
    return float(some[len(some) // 2]) if len(some) else 1.0


def _highs(programme: Programme, start: Floats, budget: Budget) -> Solution:
    """SciPy's sparse solver, on the dual. Its tolerances are absolute, so the units are set."""
    from scipy.optimize import linprog

    residuals, unit = programme.residuals(start), programme.widths.mean()
    scale = _typical(np.abs(residuals))
    limits = {"maxiter": budget.max_iter - budget.iterations, "time_limit": budget.seconds_left}
    options = {name: max(limit, 0) for name, limit in limits.items() if limit < math.inf}
    options |= {f"{side}_feasibility_tolerance": 1e-10 for side in ("primal", "dual")}
    options["presolve"] = programme.n_columns > programme.n_rows  # Else it removes little.
    found = linprog(
        -residuals / scale,
        A_eq=programme.Z.T,
        b_eq=np.zeros(len(start)),
        bounds=np.column_stack([programme.lower, programme.upper]) / unit,
        method="highs-ipm",
        options=options,
    )
    budget.iterations += found.nit
    if not found.success:
        return start, np.zeros(programme.n_rows)
    return start - scale * found.eqlin.marginals, unit * found.x


def _refined_highs(programme: Programme, start: Floats, budget: Budget) -> Solution:
    """HiGHS stops at its tolerances. A second solve, on the residuals, makes up the digits."""
    found = _highs(programme, start, budget)
    if budget.exhausted() or _is_exact(programme, *found):
        return found
    better = _highs(programme, found[0], budget)
    return better if _is_exact(programme, *better) else found


def _is_tall(programme: Programme) -> bool:
    return programme.n_rows >= max(TALL_ROWS, TALL_ROWS_PER_COLUMN * programme.n_columns)


def _is_small(programme: Programme) -> bool:
    n_rows, n_columns = programme.n_rows, programme.n_columns
    is_squat = n_rows <= _SQUAT_ROWS_PER_COLUMN * n_columns and n_columns <= _SQUAT_COLUMNS
    return is_squat or n_rows * n_columns**2 <= SIMPLEX_WORK


def _is_large_sparse(programme: Programme) -> bool:
    return is_sparse(programme.Z) and programme.n_columns > DENSE_COLUMNS


def suits_highs(n_entries: int, n_columns: int) -> bool:
    """Whether a sparse Z has far fewer entries than a dense basis of it would."""
    return n_columns > _SPARSE_COLUMNS and _SQUARE_PER_ENTRY * n_entries <= n_columns**2


def _prefers_highs(programme: Programme) -> bool:
    Z = programme.Z
    return _is_large_sparse(programme) or (is_sparse(Z) and suits_highs(Z.nnz, Z.shape[1]))


def _is_exact(programme: Programme, theta: Floats, multipliers: Floats) -> bool:
    """Whether only rounding parts these from the optimum."""
    residuals, Z = programme.residuals(theta), programme.Z
    multipliers = multipliers.clip(programme.lower, programme.upper)
    norms, loss = l1_norms(Z, programme.widths), programme.losses(residuals).sum()
    share = np.abs(multipliers).sum() / programme.widths.sum()
    is_balanced = (np.abs(multipliers @ Z) <= _FEASIBLE * share * norms).all()
    rounding = EPSILON * (norms @ np.abs(theta) + programme.widths @ np.abs(programme.targets))
    return bool(is_balanced and loss - multipliers @ residuals <= _FEASIBLE * loss + rounding)


ROUTES: list[Route[Programme, Callable[[Programme, Floats, Budget], Solution]]] = [
    Route("highs", _refined_highs, is_preferred=_prefers_highs),
    Route("preprocess", partial(_without_ties, _preprocess), is_preferred=_is_tall),
    Route("simplex", partial(_without_ties, simplex), is_preferred=_is_small),
    Route("interior_point", partial(_without_ties, _interior_point)),
]


def solve(programme: Programme, start: Floats, budget: Budget) -> tuple[Floats, Floats, str]:
    """θ, the dual multipliers, and the name of the route. A dense Z may be overwritten."""
    for route in applicable(ROUTES, programme):
        theta, multipliers = route.run(programme, start, budget)
        is_final = route.name != "highs" or budget.exhausted() or _is_large_sparse(programme)
        if is_final or _is_exact(programme, theta, multipliers):
            break
    beyond = np.abs(multipliers - multipliers.clip(programme.lower, programme.upper)).sum()
    is_feasible = beyond <= _FEASIBLE * np.abs(multipliers).sum()
    if is_feasible or budget.exhausted() or _is_large_sparse(programme):
        return theta, multipliers, route.name
    programme, inverse_root = orthogonalised(programme)
    theta, multipliers = route.run(programme, np.zeros(programme.n_columns), budget)
    return inverse_root @ theta, multipliers, f"{route.name}+orthogonalise"
