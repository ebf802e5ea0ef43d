"""The squared distances among all the rows, computed once for every gamma and every fold.

With many features, fetching a distance and taking its exponential is several times as fast as
computing it. With few it is slower, so then nothing is stored.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zerogap.arrays import Array, Indices
from zerogap.matrix.dataset import Block
from zerogap.runtime.threads import thread_count
from zerogap.svm.kernels.evaluation import Selection, entry_cost, kernel_values
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.kernels.sources import Formula
from zerogap.svm.kernels.stored import cache_bytes, fetch
from zerogap.svm.settings import SvmSettings

_WORTH_STORING = 300  # The multiplications in one distance.


@dataclass(frozen=True, eq=False)
class Distances:
    matrix: Array  # In float32, with each class's rows together, as the solvers read them.
    norms: Array  # Squared lengths, which set the rounding error.
    places: Indices  # Of the rows at hand, in both arrays.

    @classmethod
    def if_worthwhile(cls, rows: Block, settings: SvmSettings) -> "Distances | None":
        """They may take half of the cache."""
        fits = 4 * len(rows.y) ** 2 <= cache_bytes(settings) / 2
        if not (fits and settings.kernel == "rbf" and settings.device == "cpu"):
            return None
        order, threads = rows.y.argsort(kind="stable"), thread_count(settings.n_jobs)
        with np.errstate(all="ignore"):  # What overflows here fails the test in `lend_to`.
            points = Kernel("rbf").frame(rows.X).points(rows.X, np.float32, order, threads)
            if entry_cost(points) < _WORTH_STORING:
                return None
            everyone = Selection.all_of(points)
            matrix = kernel_values(Kernel("linear").form(points), everyone, everyone, threads)
            for at, products in enumerate(matrix[:, : len(order)]):
                products[:] = np.maximum(points.norms + points.norms[at] - 2 * products, 0)
                products[at] = 0
        return cls(matrix, points.norms, order.argsort())

    def among(self, rows: Indices) -> "Distances":
        return replace(self, places=self.places[rows])

    def lend_to(self, formula: Formula) -> None:
        """Unless wild held-out rows have dragged the origin away, and so blurred these rows."""
        if self.norms[self.places].mean() <= 2 * formula.data.points(np.float32).norms.mean():
            formula.recall = partial(self._fill, formula.kernel.gamma)

    def _fill(self, gamma: float, rows: Indices, columns: Indices, out: Any, threads: int) -> None:
        out[:, len(columns) :] = 0
        places = self.places[rows], self.places[columns]
        fetch(self.matrix, *places, out, np.arange(len(rows)), threads)
        np.exp(np.multiply(out, -gamma, out=out), out=out)
