"""Calibration of one pair of classes, on decision values that cross-validation holds out.

Each fold starts from the whole pair's solution and kernel sums, with its own rows' bounds closed
to zero. The solver keeps those rows' products up to date, and they are the held-out decisions.
"""

from dataclasses import replace

import numpy as np

from zerogap.errors import InputError
from zerogap.svm.engines import Solver
from zerogap.svm.probability import fit_sigmoid
from zerogap.svm.settings import SvmSettings
from zerogap.svm.solving import Solved, solve
from zerogap.svm.subproblems import Subproblem
from zerogap.arrays import Floats

_FOLDS = 5
# Errors this small in f are lost beside the sampling error of the sigmoid's two parameters.
_FOLD_TOLERANCE = 0.05


def calibrate(
    settings: SvmSettings, part: Subproblem, weights: Floats, solver: Solver, whole: Solved
) -> tuple[float, float]:
    positive = part.y > 0
    sizes = np.count_nonzero(positive), np.count_nonzero(~positive)
    if min(sizes) < 2:
        raise InputError(
            f"There are too few rows to calibrate probabilities for {part.name}: each class needs "
            "at least two. Add rows, or fit with probability=False."
        )
    random = np.random.default_rng(settings.random_state)
    folds = np.concatenate([random.permutation(sizes[0]), sizes[0] + random.permutation(sizes[1])])
    folds %= _FOLDS
    rough, decisions = (
        replace(settings, tol=max(settings.tol, _FOLD_TOLERANCE)),
        np.empty(len(folds)),
    )
    for fold in range(min(_FOLDS, len(folds))):
        held_out, branch = folds == fold, solver.branch()
        solved = solve(
            rough, part._replace(costs=part.costs * ~held_out), branch, whole.coefficients
        )
        decisions[held_out] = solved.decisions(branch.products[held_out])
    return fit_sigmoid(decisions, positive, weights)
