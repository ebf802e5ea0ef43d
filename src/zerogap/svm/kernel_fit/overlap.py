"""A short way to find that no hard margin exists, among rows that lie close together.

Two hulls are never farther apart than those of some of their rows. Where the classes mingle most
densely, a few hundred neighbours show what all the rows would take minutes to.
"""

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.runtime.control import Control
from zerogap.runtime.threads import out_of_turn, single_threaded_blas
from zerogap.svm.formulations import two_hulls
from zerogap.svm.kernels.sources import KernelSource
from zerogap.svm.subproblems import Subproblem

_SAMPLE = 500
# A squared distance of the hulls, relative to K(x, x). Scaled up to a margin of 1, the rounding
# error of f would be above a thousandth.
_TOUCHING = 1e-12
# Numbers of neighbours, and the distance that the last number must have reached to try each.
_NEIGHBOURHOODS = {256: np.inf, 512: 1e-7, 1024: 1e-9, 1536: 2e-11}


def touching_hulls(source: KernelSource, part: Subproblem, control: Control) -> Floats | None:
    """The β of two points that rounding cannot tell apart, one in each hull, if it finds any."""
    from zerogap.svm.exact import solve_dense

    nearest, distance = by_nearness(source, part, part.y > 0, part.y < 0), 0.0
    for size, promising in _NEIGHBOURHOODS.items():
        rows = np.sort(nearest[:size])
        if distance > promising or size >= len(nearest) or np.ptp(part.y[rows]) == 0:
            break
        with out_of_turn(), single_threaded_blas():
            K = source.matrix(rows)
            found = solve_dense(K, two_hulls(part.y[rows], np.full(size, 2.0), 1.0), control)
        if (distance := found.beta @ found.gradient / K.diagonal().mean()) <= _TOUCHING:
            return np.bincount(rows, found.beta, len(part.y)).astype(float)
    return None


def by_nearness(source: KernelSource, part: Subproblem, *sides: Array) -> Indices:
    """The rows, from the one that has the most of every side's rows about it outwards."""
    rows = part.costs.nonzero()[0]
    sample = rows[:: 1 + len(rows) // _SAMPLE]
    densities = [source.sums(sample, side[sample] * 1.0, rows, np.float64) for side in sides]
    centre = rows[[np.min(densities, axis=0).argmax()]]
    return rows[np.argsort(-source.sums(centre, np.ones(1), rows, np.float64), kind="stable")]
