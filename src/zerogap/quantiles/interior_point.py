"""The Frisch-Newton interior-point method (Portnoy and Koenker, 1997), on `linalg.mehrotra`.

The slacks are each dual multiplier's distances from its two bounds. Their own multipliers are the
negative and positive parts of the residual.
"""

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.data.gram import gram
from zerogap.data.validation import is_sparse
from zerogap.linalg.cholesky import regularised_solver
from zerogap.linalg.mehrotra import NewtonSolver, PrimalDual, predictor_corrector
from zerogap.quantiles.programme import Budget, Programme

_SUPPORT_GAP = 1e-9  # Of its first value. The coefficients that vanish are then plain to see.


def interior_point(programme: Programme, start: Floats, gap: float, budget: Budget) -> Floats:
    """A θ at which the duality gap has fallen to that share of its first value."""
    Z, theta, widths = programme.Z, start.copy(), programme.widths
    residuals = programme.residuals(theta)
    margins = np.mean(widths * np.abs(residuals)) / widths
    slacks = np.array([-programme.lower, programme.upper])  # Multipliers of zero are feasible.
    parts = np.maximum([-residuals, residuals], 0.0) + margins
    point = PrimalDual(slacks, parts, (theta,))

    def linearise() -> NewtonSolver:
        ratios = parts / slacks
        weights = 1 / (ratios[0] + ratios[1])
        matrix = programme.gram(weights)
        solve = regularised_solver(matrix, np.where(matrix.diagonal(), matrix.diagonal(), 1.0))
        residuals, multipliers = programme.residuals(theta), slacks[0] + programme.lower

        def newton(products: Floats) -> PrimalDual:
            aims = products / slacks
            wanted = weights * (residuals + aims[0] - aims[1])
            step = solve((multipliers + wanted) @ Z)
            change = wanted - weights * (Z @ step)
            changes = np.array([change, -change])
            return PrimalDual(changes, aims - parts - ratios * changes, (step,))

        return newton

    enough, best = gap * point.complementarity, start
    for _ in predictor_corrector(point, linearise):
        if not np.isfinite(theta).all():
            break
        best, budget.iterations = theta.copy(), budget.iterations + 1
        if point.complementarity <= enough or budget.exhausted():
            break
    return best


def wide_coefficients(
    X: Matrix, y: Floats, lower: Floats, upper: Floats, has_intercept: bool, budget: Budget
) -> Floats:
    """Nearly the optimum under an L1 penalty, by Newton systems of one equation for each row.

    `lower` and `upper` bound the rows' multipliers a, and after them the columns' sums Xᵀa. The
    bounds' own multipliers are the parts of the residuals, and of the coefficients.
    """
    n_rows, widths = len(y), upper - lower
    transposed = X.T.tocsr() if is_sparse(X) else X.T
    values = np.append(y, np.zeros(X.shape[1]))
    slacks, margins = np.array([-lower, upper]), np.mean(widths[:n_rows] * np.abs(y)) / widths
    parts = np.maximum([-values, values], 0.0) + margins
    point = PrimalDual(slacks, parts)

    def linearise() -> NewtonSolver:
        ratios = parts / slacks
        weights = ratios[0] + ratios[1]
        matrix = gram(transposed, weights[n_rows:])[1:, 1:] + np.diag(weights[:n_rows])
        solve = regularised_solver(matrix, matrix.diagonal())
        level = solve(np.ones(n_rows))

        def newton(products: Floats) -> PrimalDual:
            aims = products / slacks
            wanted = aims[1] - aims[0]
            step = solve(y - wanted[:n_rows] - X @ wanted[n_rows:])
            step -= has_intercept * step.sum() / level.sum() * level  # Σa stays zero.
            change = np.append(step, transposed @ step)
            changes = np.array([change, -change])
            return PrimalDual(changes, aims - parts - ratios * changes)

        return newton

    enough, coef = _SUPPORT_GAP * point.complementarity, np.zeros(X.shape[1])
    for falls in predictor_corrector(point, linearise) if enough > 0 else ():
        if not np.isfinite(parts).all():
            break
        is_active = (falls.slacks > falls.multipliers).any(axis=0)
        coef = ((parts[1] - parts[0]) * is_active)[n_rows:]
        budget.iterations += 1
        if point.complementarity <= enough or budget.exhausted():
            break
    return coef
