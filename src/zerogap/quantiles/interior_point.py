"""The Frisch-Newton interior-point method (Portnoy and Koenker, 1997), on `linalg.mehrotra`.

The slacks are each dual multiplier's distances from its two bounds. Their own multipliers are the
negative and positive parts of the residual.
"""

import numpy as np

from zerogap.arrays import Floats
from zerogap.linalg.cholesky import regularised_solver
from zerogap.linalg.mehrotra import NewtonSolver, PrimalDual, predictor_corrector
from zerogap.quantiles.programme import Budget, Programme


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
