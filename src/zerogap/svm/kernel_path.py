"""SVC or SVR at rising values of C, for little more than the price of the last.

Each sub-problem keeps its solver, with the kernel values and sums that it holds, from one C to the
next, and one sweep over the held-out rows predicts them at every C. The models are for scoring:
they carry no certificate.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.dataset import Block
from zerogap.kernels import tiles
from zerogap.kernels.functions import Kernel
from zerogap.kernels.sources import (
    ComputedSource,
    KernelData,
    KernelMatrix,
    blank_block,
    cache_bytes,
    fetch,
)
from zerogap.kernels.specs import parameters_of
from zerogap.kernels.tiles import Selection, entry_cost, kernel_values
from zerogap.registry import Fold
from zerogap.runtime.threads import thread_count
from zerogap.svm.formulations import coefficients_of, formulation_of
from zerogap.svm.models import Finish, KernelModel
from zerogap.svm.multiclass import folded_lines, pair_numbers
from zerogap.svm.routes import SharedKernel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.block import SCALING_SHARE, solve_path
from zerogap.svm.solution import solve
from zerogap.svm.subproblems import Subproblem, Subproblems, Training

_WORTH_STORING = 300  # The multiplications in one distance; below, computing beats fetching.
# The most variables whose whole kernel matrix goes to `solve_path`, in each precision.
_LARGEST_WHOLE = {np.float32: 1500, np.float64: 600}
_MOST_SUMS = 256  # For one held-out row at once; more would crowd its kernel values out of cache.


@dataclass(frozen=True, eq=False)
class Distances:
    """The squared distances among all the rows, computed once for every gamma and every fold."""

    matrix: Array  # In float32, with each class's rows together, as the solvers read them.
    norms: Array  # Squared lengths, which set the rounding error.
    places: Indices  # Of the rows at hand, in both arrays.

    @classmethod
    def if_worthwhile(cls, rows: Block, settings: SvmSettings) -> "Distances | None":
        """They may take half of the cache."""
        fits = 4 * len(rows.y) ** 2 <= cache_bytes(settings.cache_size) / 2
        fits = fits and settings.n_centers is None
        if not (fits and settings.kernel == "rbf" and settings.device == "cpu"):
            return None
        order, threads = rows.y.argsort(kind="stable"), thread_count(settings.n_jobs)
        with np.errstate(all="ignore"):  # What overflows here fails the test of the norms below.
            points = Kernel("rbf").layout(rows.X).points(rows.X, np.float32, order, threads)
            if entry_cost(points) < _WORTH_STORING:
                return None
            everyone = Selection.all_of(points)
            matrix = kernel_values(Kernel("linear").compiled(points), everyone, everyone, threads)
            for at, products in enumerate(matrix[:, : len(order)]):
                products[:] = np.maximum(points.norms + points.norms[at] - 2 * products, 0)
                products[at] = 0
        return cls(matrix, points.norms, order.argsort())

    def among(self, rows: Indices) -> "Distances":
        return replace(self, places=self.places[rows])


class RbfFromDistances(KernelMatrix):
    """The RBF kernel's matrix, whose float32 values come from stored distances."""

    def __init__(self, distances: Distances, data: KernelData, kernel: Kernel, dtype: Any) -> None:
        super().__init__(data, kernel, dtype)
        self._distances = distances
        # Wild held-out rows may have dragged the origin away, and so cost these rows digits.
        own_norms = data.points(np.float32).norms
        self._is_precise = distances.norms[distances.places].mean() <= 2 * own_norms.mean()

    def fill(self, rows: Indices, columns: Indices, out: Array, threads: int) -> Array:
        if out.dtype != np.float32 or not self._is_precise:
            return super().fill(rows, columns, out, threads)
        out[:, len(columns) :] = 0
        matrix, places = self._distances.matrix, self._distances.places
        fetch(matrix, places[rows], places[columns], out, np.arange(len(rows)), threads)
        np.exp(np.multiply(out, -self.kernel.gamma, out=out), out=out)
        return out


def suits(settings: SvmSettings) -> bool:
    """Whether a fit is no more than the dual's solution, with nothing to limit it."""
    is_plain = settings.formulation in ("svc", "svr") and not settings.probability
    is_limited = settings.max_iter >= 0 or settings.max_time is not None
    has_gamma = "gamma" in parameters_of(settings.kernel)
    return is_plain and has_gamma and not is_limited and np.isfinite(settings.C)


@dataclass(frozen=True, kw_only=True, eq=False)
class _WithHeldOutDecisions(KernelModel):
    """A model that may already know its decisions on the held-out rows."""

    held_out: Matrix
    decisions: Floats | None

    def from_decisions(self, X: Any, finish: Finish) -> Array:
        if X is self.held_out and self.decisions is not None:
            return finish(self.decisions.copy())
        return super().from_decisions(X, finish)


class KernelPath:
    def __init__(self, training: Training, path: Sequence[SvmSettings], fold: Fold) -> None:
        self._training, self._path, self._fold = training, path, fold
        self._Cs, self._threads = np.array([s.C for s in path], float), thread_count(path[0].n_jobs)
        kernel = Kernel.of(path[0], training.X, training.weights)
        matrix_type: Callable[..., KernelMatrix] = KernelMatrix
        if fold.distances is not None:
            matrix_type = partial(RbfFromDistances, fold.distances)
        self._shared = SharedKernel(training.X, kernel, path[0], fold.control, matrix_type)
        self._parts = Subproblems(training, path[0])
        self._rows = np.concatenate(self._parts.rows_by_class)
        self._starts = np.cumsum([0, *map(len, self._parts.rows_by_class)])
        self._suits_float32 = ComputedSource(self._shared.matrix, self._rows).suits_float32
        self._proved = np.ones(len(path), bool)

    def models(self) -> Iterator[tuple[KernelModel, bool]]:
        """Each model, and whether it reached the tolerance."""
        training, (dual_coefs, intercepts) = self._training, self._solutions()
        held_out = self._fold.held_out
        at_once = intercepts.size <= _MOST_SUMS and self._path[0].device == "cpu"
        sums = self._sums(held_out, dual_coefs) if at_once else None
        for at, settings in enumerate(self._path):
            used = np.flatnonzero(dual_coefs[at].any(0))
            model = _WithHeldOutDecisions(
                settings=settings,
                n_features=training.X.shape[1],
                classes=training.classes,
                class_weights=training.class_weights,
                kernel=self._shared.kernel,
                support=self._rows[used],
                support_vectors=training.X[self._rows[used]].astype(np.float64, copy=False),
                n_support=np.diff(used.searchsorted(self._starts)),
                dual_coef=dual_coefs[at][:, used],
                intercept=intercepts[at],
                held_out=held_out,
                decisions=None if sums is None else sums[:, at] + intercepts[at],
            )
            yield model, self._proved[at]

    def _sums(self, X: Matrix, dual_coefs: Floats) -> Floats:
        """Σ coefficient·K, by row of X, value of C and sub-problem."""
        matrix, shape = self._shared.matrix, (len(self._Cs), len(self._parts))
        used = np.flatnonzero(dual_coefs.any((0, 1)))
        pairs = pair_numbers(len(self._starts) - 1).repeat(np.diff(self._starts), axis=0)[used]
        places = np.hstack([pairs + at * shape[1] for at in range(shape[0])])
        terms = tiles.several_sums(np.concatenate(dual_coefs)[:, used].T, places)
        sources = matrix.data.select(self._rows[used], np.float64)
        targets = tiles.Selection.all_of(matrix.data.layout.points(X, np.float64))
        n_sums = shape[0] * shape[1]
        sums = tiles.kernel_sums(matrix.compiled, sources, targets, terms, self._threads, n_sums)
        return sums.reshape(-1, *shape)

    def _solutions(self) -> tuple[Floats, Floats]:
        """For each C, every row's coefficients in LIBSVM's layout, and the intercepts."""
        starts = self._starts.tolist()
        dual_coefs = np.zeros((len(self._Cs), max(len(starts) - 2, 1), starts[-1]))
        intercepts = np.empty((len(self._Cs), len(self._parts)))
        for number, (earlier, later) in enumerate(self._parts.pairs):
            self._fold.control.checkpoint()
            solutions, intercepts[:, number] = self._solve(self._parts[number])
            count, lines = starts[earlier + 1] - starts[earlier], folded_lines(earlier, later)
            dual_coefs[:, lines[0], starts[earlier] : starts[earlier + 1]] = solutions[:, :count]
            if later > earlier:
                dual_coefs[:, lines[1], starts[later] : starts[later + 1]] = solutions[:, count:]
        return dual_coefs, intercepts

    def _solve(self, part: Subproblem) -> tuple[Floats, Floats]:
        """The coefficients and the intercept at each C."""
        at_once = self._solve_at_once(part)
        if len(at_once[0]) == len(self._Cs):
            return at_once
        solver = self._shared.solver(part.members, self._threads, 1.0)
        found = list(zip(*at_once, strict=True))
        for at in range(len(found), len(self._Cs)):
            last = found[-1][0] if at else np.zeros(len(part.y))
            bounded = np.abs(last) == self._Cs[at - 1] * part.costs
            if at and not bounded.any() and self._proved[at - 1]:  # No larger C can matter.
                found.append(found[-1])
                continue
            if bounded.sum() > SCALING_SHARE * np.count_nonzero(last):
                grown = last * self._Cs[at] / self._Cs[at - 1]
                last = np.where(bounded, np.sign(last) * self._Cs[at] * part.costs, grown)
            solved = solve(formulation_of(self._path[at]), part, solver, last)
            self._proved[at] &= solved.status == "optimal"
            found.append((solved.coefficients, solved.found.intercept))
        solutions, intercepts = map(np.array, zip(*found, strict=True))
        return solutions, intercepts

    def _solve_at_once(self, part: Subproblem) -> tuple[Floats, Floats]:
        """The same for the first values of C, or all of them, if the problem is small."""
        formulation = formulation_of(replace(self._path[0], C=1.0))
        unit, matrix = formulation.build(part.y, part.costs), self._shared.matrix
        betas, intercepts = np.empty((0, size := len(unit.rows))), np.empty(0)
        tol = formulation.tolerance(part.y, part.costs)
        rows = part.members[unit.rows]
        for dtype, largest in _LARGEST_WHOLE.items():
            is_precise = dtype is np.float64 or self._suits_float32
            if len(betas) < len(self._Cs) and size <= largest and is_precise:
                values = matrix.fill(rows, rows, blank_block(size, dtype, False), self._threads)
                betas, intercepts = solve_path(values, matrix.typical_rounding, unit, self._Cs, tol)
        return coefficients_of(betas.T, len(part.y)).T, intercepts
