"""Solving on the rows near the fit: the preprocessing of Portnoy and Koenker (1997).

All the rows well above a first estimate are merged into their mean, and so are those well below.
The loss of a mean is at most the mean of the losses, and equal to it if no row changes sides. So
the small programme's solution is exact unless one does, and then that row joins it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.data.products import spans, stacked
from zerogap.linalg.cholesky import regularised_solver
from zerogap.quantiles.programme import NO_ROW, Budget, Programme, Vertex

Solver = Callable[[Programme, Floats, Budget], Vertex]

NEAR_FACTOR = 4  # Rows that are kept, for each one that is in doubt.
_MEAN_ROW = NO_ROW - 1  # In a basis. The fit passes through a mean only if its rows cross.
_LEAST_VARIANCE = 1e-12  # Of columns of unit length: less is a dependence among them.
# Levenberg and Marquardt's, in units of the usual density: a rare category may have no row near.
_DAMPINGS = (0.05, 0.5, 5.0)
_ROWS_FOR_BANDWIDTH = 200  # So many of a band tell its width well enough.
_MOST_NEWTON_STEPS = 8
_SETTLED_ROWS_PER_COLUMN = 20  # Newton's steps are noise once they cross so few.


def leverages(programme: Programme, gram: Floats) -> Floats:
    """zᵀ(ZᵀWZ)⁻¹z of each row, to which the variance of its fitted value is proportional."""
    norms = np.sqrt(np.where(gram.diagonal(), gram.diagonal(), 1.0))
    variances, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    whitener = axes / np.sqrt(variances.clip(0) + _LEAST_VARIANCE) / norms[:, None]
    parts = (programme.Z[span] @ whitener for span in spans(*programme.Z.shape))
    squares: Floats = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
    return squares + _LEAST_VARIANCE  # A row of zeros has none.


def sample(programme: Programme, leverages: Floats, count: int) -> Programme:
    """About `count` rows whose losses estimate those of all. Leverage draws the rare categories."""
    sizes = programme.widths * leverages
    chances = np.minimum(sizes * (count / sizes.sum()), 1.0)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(sizes)) < chances)
    return programme.rows_at(rows, 1 / chances[rows])


def refined(
    programme: Programme, theta: Floats, gram: Floats, scales: Floats, band: int
) -> tuple[Floats, int]:
    """A better θ, and how many rows its last step moved across the fit.

    Newton's steps on all the rows. The objective is piecewise linear, so its curvature is taken
    from the density of the `band` rows nearest to the fit, as in Powell's (1991) estimator.
    """
    residuals, widths = programme.residuals(theta), programme.widths
    is_above, n_crossed = residuals > 0, band
    slopes = programme.lower + widths * is_above
    objective, stride = slopes @ residuals, 1 + band // _ROWS_FOR_BANDWIDTH
    for _ in range(_MOST_NEWTON_STEPS):
        distances = np.abs(residuals) / scales
        bandwidth = np.partition(distances[::stride], band // stride)[band // stride]
        near = programme.rows_at(rows := np.flatnonzero(distances <= bandwidth))
        hessian = near.gram(near.widths / (2 * bandwidth * scales[rows]))
        density, descent = np.nanmedian(hessian.diagonal() / gram.diagonal()), slopes @ programme.Z
        for damping in _DAMPINGS:
            damped = hessian + damping * density * gram
            step = regularised_solver(damped, damped.diagonal())(descent)
            trial = residuals - programme.Z @ step
            slopes = programme.lower + widths * (trial > 0)
            if slopes @ trial < objective:
                break
        else:
            break
        theta, residuals, objective = theta + step, trial, slopes @ trial
        n_crossed, is_above = int(np.count_nonzero((trial > 0) != is_above)), trial > 0
        if n_crossed <= _SETTLED_ROWS_PER_COLUMN * programme.n_columns:
            break
    return theta, n_crossed


def solve_near(
    programme: Programme,
    start: Floats,
    budget: Budget,
    *,
    solver: Solver,
    count: int,
    scales: Floats | float = 1.0,
) -> Vertex:
    """The optimum of all the rows, beginning with the `count` nearest in units of `scales`."""
    residuals = programme.residuals(start)
    is_above, distances = residuals > 0, np.abs(residuals) / scales
    is_kept = np.zeros(programme.n_rows, bool)
    while 2 * count < programme.n_rows:
        is_kept[distances.argpartition(count)[:count]] = True
        theta, resolver = start, solver
        while np.count_nonzero(is_kept) <= 2 * count:
            vertex = _solve_merged(programme, is_kept, is_above, resolver, theta, budget)
            theta = vertex.theta()
            residuals = programme.residuals(theta)
            has_crossed = ((residuals > 0) != is_above) & ~is_kept
            n_crossed = np.count_nonzero(has_crossed)
            if budget.exhausted() or not (n_crossed or _MEAN_ROW in vertex.basis):
                return vertex._replace(basis=vertex.basis.clip(NO_ROW))
            if not 0 < n_crossed <= count:  # Too few rows held the fit in place.
                break
            is_kept |= has_crossed  # They move the fit only a little, so fewer rows are near it.
            fewer = NEAR_FACTOR * int(n_crossed + NEAR_FACTOR * programme.n_columns)
            resolver = partial(solve_near, solver=solver, count=fewer)
        count *= 2
    return solver(programme, start, budget)


def _solve_merged(
    programme: Programme,
    is_kept: Array,
    is_above: Array,
    solver: Solver,
    start: Floats,
    budget: Budget,
) -> Vertex:
    kept = np.flatnonzero(is_kept)
    costs = np.array([programme.upper * is_above, programme.lower * ~is_above])
    costs[:, kept] = 0.0
    totals = costs.sum(axis=1)
    shares, totals = costs[totals != 0], totals[totals != 0]
    shares /= totals[:, None]
    # A mean's other bound is one at which every member's share of its multiplier is feasible.
    ratios = programme.lower / programme.upper
    others = totals * np.where(totals > 0, ratios.max(), 1 / ratios.min())
    near = programme.rows_at(kept)
    merged = Programme(
        stacked([near.Z, shares @ programme.Z]),
        np.append(near.targets, shares @ programme.targets),
        np.append(near.lower, np.minimum(totals, others)),
        np.append(near.upper, np.maximum(totals, others)),
    )
    theta, found, basis = solver(merged, start, budget)
    multipliers = found[len(kept) :] @ shares
    multipliers[kept] = found[: len(kept)]
    return Vertex(theta, multipliers, np.append(kept, [_MEAN_ROW, _MEAN_ROW, NO_ROW])[basis])
