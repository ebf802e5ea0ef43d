"""Calibration of each pair of classes, on decision values that cross-validation holds out.

Each fold starts from the whole pair's solution and kernel values, with its own rows' bounds closed
to zero. The solver keeps those rows' products up to date, and they are the held-out decisions.
"""

from dataclasses import replace

import numpy as np

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.svm.kernel_fit.engines import Solver
from zerogap.svm.kernel_fit.sigmoid import fit_sigmoid
from zerogap.svm.kernel_fit.solving import solve
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblem, Subproblems
from zerogap.svm.training import Training

_FOLDS = 3  # As in Platt's paper.
_NEVER_HELD_OUT = -1
# Errors this small in f are lost beside the sampling error of the sigmoid's two parameters. Whoever
# tightens `tol` wants digits that repeat, though, and the folds then follow it.
_FOLD_TOLERANCE = 0.05
# A fold finds its support vectors among this many rows nearest the whole pair's margin.
_LEAST_CANDIDATES, _CANDIDATES_PER_SUPPORT_VECTOR = 2000, 8


class Calibrator:
    def __init__(self, training: Training, parts: Subproblems, settings: SvmSettings) -> None:
        if training.classes is None:
            raise InputError("probability=True needs a classifier.")
        is_tight = settings.tol < SvmSettings.tol
        tol = settings.tol if is_tight else max(settings.tol, _FOLD_TOLERANCE)
        self._settings = replace(settings, tol=tol)
        self._weights, self._folds = training.weights, np.zeros(len(training.y), np.int8)
        random = np.random.default_rng(settings.random_state)
        for rows in parts.rows_by_class:
            # Without its only row a class would vanish from the fold.
            is_alone = len(rows) == 1
            folds = _NEVER_HELD_OUT if is_alone else random.permutation(len(rows)) % _FOLDS
            self._folds[rows] = folds

    def sigmoid(self, part: Subproblem, solver: Solver, whole: Floats) -> tuple[float, float]:
        """`whole` are the coefficients that solve the pair with all its rows."""
        folds, decisions = self._folds[part.members], np.empty(len(part.y))
        costs = _near_the_margin(part, whole, solver)
        for fold in range(_FOLDS):
            kept, branch = folds != fold, solver.branch()
            solved = solve(self._settings, part._replace(costs=costs * kept), branch, whole)
            judged = ~kept | (folds == _NEVER_HELD_OUT)
            decisions = np.where(judged, solved.decisions(branch.products), decisions)
        return fit_sigmoid(decisions, part.y > 0, self._weights[part.members])


def _near_the_margin(part: Subproblem, whole: Floats, solver: Solver) -> Floats:
    """The rows' costs, with zero for those too deep on their own side to matter to any fold."""
    most = _LEAST_CANDIDATES + _CANDIDATES_PER_SUPPORT_VECTOR * np.count_nonzero(whole)
    if len(part.y) <= 2 * most:
        return part.costs
    costs, depths = part.costs.copy(), part.y * solver.products
    for side in np.flatnonzero(part.y > 0), np.flatnonzero(part.y < 0):
        if len(side) > most:
            costs[side[depths[side].argpartition(most)[most:]]] = 0
    return costs
