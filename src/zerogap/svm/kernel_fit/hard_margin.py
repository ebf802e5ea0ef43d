"""A hard margin with the linear kernel, whatever the features' units.

Whether a margin exists does not depend on those units, so that is settled on equally scaled
features. The plane found there bounds Σα = ‖w‖², and so gives a finite C with the same solution.
"""

from dataclasses import replace

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.errors import NotSeparableError
from zerogap.matrix.checks import is_sparse
from zerogap.matrix.products import dense
from zerogap.runtime.control import Control
from zerogap.svm.kernel_fit import solving
from zerogap.svm.kernel_fit.engines import Engine, InFeatureSpace
from zerogap.svm.settings import SvmSettings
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
        solved = solving.solve(rough, part, solver)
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
    return solving.not_separable(part, beta) if misfit < 1e-9 else refusal
