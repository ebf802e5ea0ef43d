"""SVC or SVR at rising values of C, for little more than the cost of the last.

Each sub-problem keeps its solver, with the kernel values and sums that it holds, from one C to the
next, and one sweep over the held-out rows predicts them at every C. The models are for scoring:
they carry no certificate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.dataset import Block
from zerogap.kernels.expansion import Expansion
from zerogap.kernels.functions import Kernel
from zerogap.kernels.matrix import KernelData
from zerogap.kernels.sources import cache_bytes
from zerogap.kernels.specs import parameters_of
from zerogap.kernels.stored import fetch
from zerogap.kernels.tiles import Selection, entry_cost, kernel_values, several_sums
from zerogap.registry import Fold
from zerogap.runtime.threads import parallel_map, single_threaded_blas, thread_count
from zerogap.svm.batches import Batch
from zerogap.svm.formulations import formulation_of
from zerogap.svm.models import Finish, KernelModel
from zerogap.svm.multiclass import pair_numbers, pair_sums
from zerogap.svm.routes import LONGEST_BATCHED, WORTH_CACHING, SharedKernel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.batch.stages import SCALING_SHARE
from zerogap.svm.solution import solve
from zerogap.svm.subproblems import Subproblems, Training

_WORTH_STORING = 60  # The multiplications in one distance; below, computing beats fetching.
_ENTRIES_AT_ONCE = 1 << 17  # Of the distances: they stay in a core's own cache.
# Decisions that one sweep makes: for each held-out row, lest they crowd its kernel values out of
# the cache, and in all.
_MOST_SUMS, _MOST_DECISIONS = 2048, 1 << 23


@dataclass(frozen=True, eq=False)
class Distances:
    """The squared distances among all the rows, computed once for every gamma and every fold."""

    matrix: Array  # In float32, with each class's rows together, as the solvers read them.
    norms: Array  # Squared lengths, which set the rounding error.
    places: Indices  # Of the rows at hand, in both arrays.
    held_out: Indices  # The places of those to predict.

    @classmethod
    def if_worthwhile(cls, rows: Block, settings: SvmSettings) -> "Distances | None":
        """They may take half of the cache."""
        fits = 4 * len(rows.y) ** 2 <= cache_bytes(settings.cache_size) / 2
        fits = fits and settings.n_centers is None
        if not (fits and settings.kernel == "rbf" and settings.device == "cpu"):
            return None
        order, threads = rows.y.argsort(kind="stable"), thread_count(settings.n_jobs)
        is_short = len(order) <= LONGEST_BATCHED  # Only a batch reads them.
        with np.errstate(all="ignore"):  # What overflows here fails the test of the norms below.
            data = KernelData(rows.X, Kernel("rbf"), threads, must_be_dense=False)
            data.prefer_lattice(Kernel("linear"))
            points = data.points(np.float32)
            if entry_cost(points) < (_WORTH_STORING if is_short else WORTH_CACHING):
                return None
            points = points._replace(offsets=points.offsets[:0])  # They are no part of a product.
            everyone, norms = Selection(points, order), points.norms[order]
            matrix = kernel_values(Kernel("linear").compiled(points), everyone, everyone, threads)

        def from_products(start: int) -> None:
            block = matrix[start : start + step, : len(order)]
            with np.errstate(all="ignore"):
                block *= -2
                block += norms
                block += norms[start : start + step, None]
                np.maximum(block, 0, out=block)

        step = 1 + _ENTRIES_AT_ONCE // len(order)
        parallel_map(from_products, range(0, len(order), step), threads)
        np.fill_diagonal(matrix, 0)
        return cls(matrix, norms, order.argsort(), order[:0])

    def among(self, training: Indices, held_out: Indices) -> "Distances":
        return replace(self, places=self.places[training], held_out=self.places[held_out])

    def serve(self, shared: SharedKernel) -> bool:
        """Whether they are as precise as the kernel's own values. Outlying held-out rows may have
        dragged the origin away, and so cost the others digits."""
        own_norms = shared.matrix.data.points(np.float32).norms
        is_near = self.norms[self.places].mean() <= 2 * own_norms.mean()
        return bool(
            is_near and shared.matrix.compiled.by_products and np.isfinite(self.norms).all()
        )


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
    sums: Floats | None  # Its decisions, less the intercepts.

    def from_decisions(self, X: Any, finish: Finish) -> Array:
        if X is self.held_out and self.sums is not None:
            return finish(self.sums + self.intercept)
        return super().from_decisions(X, finish)


class KernelPath:
    def __init__(self, training: Training, path: Sequence[SvmSettings], fold: Fold) -> None:
        self._training, self._path, self._fold = training, path, fold
        self._Cs, self._threads = np.array([s.C for s in path], float), thread_count(path[0].n_jobs)
        kernel = Kernel.of(path[0], training.X, training.weights)
        self._shared = SharedKernel(training.X, kernel, path[0], fold.control)
        self._parts = Subproblems(training, path[0])
        self._dual_coefs = self._parts.blank_table(len(path))
        self._proved = np.ones(len(path), bool)

    def models(self) -> Iterator[tuple[KernelModel, bool]]:
        """Each model, and whether it reached the tolerance."""
        training, parts, path = self._training, self._parts, self._path
        batch, distances = (
            Batch(self._shared, parts, self._dual_coefs, self._Cs),
            self._fold.distances,
        )
        if has_distances := distances is not None and distances.serve(self._shared):
            batch.distances = distances.matrix, distances.places
        tol = formulation_of(path[0]).tolerance(training.y[parts.rows], parts.costs)
        intercepts = batch.intercepts(self._shared.batched(parts.sizes, 1 + len(path)), tol)
        unfinished = np.flatnonzero(batch.solutions.reached < len(path)).tolist()
        for number in unfinished:
            self._finish(number, int(batch.solutions.reached[number]), intercepts[:, number])

        held_out, sums = self._fold.held_out, None
        is_few = intercepts.size <= min(_MOST_SUMS, _MOST_DECISIONS / max(held_out.shape[0], 1))
        if is_few and has_distances and not (unfinished or batch.used_float64):
            sums = self._sums_from(distances)
        elif is_few and path[0].device == "cpu":
            sums = self._sums(held_out)
        for at, settings in enumerate(path):
            support, n_support, dual_coef = parts.support_of(self._dual_coefs[at])
            model = _WithHeldOutDecisions(
                settings=settings,
                n_features=training.X.shape[1],
                classes=training.classes,
                class_weights=training.class_weights,
                kernel=self._shared.kernel,
                support=support,
                support_vectors=training.X[support].astype(np.float64, copy=False),
                n_support=n_support,
                dual_coef=dual_coef,
                intercept=intercepts[at],
                held_out=held_out,
                sums=None if sums is None else sums[:, at],
            )
            yield model, self._proved[at]

    def _sums(self, X: Matrix) -> Floats:
        """Σ coefficient·K, by row of X, value of C and sub-problem."""
        shape = len(self._Cs), len(self._parts)
        support, n_support, dual_coefs = self._parts.support_of(np.concatenate(self._dual_coefs))
        pairs = pair_numbers(len(n_support)).repeat(n_support, axis=0)
        places = np.hstack([pairs + at * shape[1] for at in range(shape[0])])
        vectors = Expansion(self._shared.kernel, self._training.X[support])
        terms, n_sums = several_sums(dual_coefs.T, places), shape[0] * shape[1]
        sums = vectors.sums_of(terms, n_sums, vectors.rows(X), self._threads)
        return sums.reshape(-1, *shape)

    def _sums_from(self, distances: Distances) -> Floats:
        """The same from the stored distances, which were precise enough for the solves."""
        support, n_support, dual_coefs = self._parts.support_of(np.concatenate(self._dual_coefs))
        by_C, columns = np.split(dual_coefs, len(self._Cs)), distances.places[support]
        sums = np.empty((len(distances.held_out), len(self._Cs), len(self._parts)))
        step = 1 + 8 * _ENTRIES_AT_ONCE // (1 + len(support))
        with single_threaded_blas():
            for start in range(0, len(sums), step):
                rows = distances.held_out[start : start + step]
                values = np.empty((len(rows), len(columns)), np.float32)
                fetch(distances.matrix, rows, columns, values, np.arange(len(rows)), self._threads)
                values *= -self._shared.kernel.gamma
                values = np.exp(values, out=values).astype(np.float64)
                for at, dual_coef in enumerate(by_C):
                    sums[start : start + step, at] = pair_sums(values, dual_coef, n_support)
        return sums

    def _finish(self, number: int, first: int, intercepts: Floats) -> None:
        """Solve a sub-problem alone, from the first C that the batch did not reach."""
        part, Cs = self._parts[number], self._Cs
        solver = self._shared.solver(part.members, self._threads, 1.0)
        last = self._parts.read(self._dual_coefs[first - 1], number) if first else 0 * part.costs
        for at in range(first, len(Cs)):
            self._fold.control.checkpoint()
            bounded = np.abs(last) == Cs[at - 1] * part.costs
            if at and not bounded.any() and self._proved[at - 1]:  # No larger C can matter.
                intercepts[at] = intercepts[at - 1]
            else:
                if bounded.sum() > SCALING_SHARE * np.count_nonzero(last):
                    grown = last * Cs[at] / Cs[at - 1]
                    last = np.where(bounded, np.sign(last) * Cs[at] * part.costs, grown)
                solved = solve(formulation_of(self._path[at]), part, solver, last)
                self._proved[at] &= solved.status == "optimal"
                last, intercepts[at] = solved.coefficients, solved.found.intercept
            self._parts.write(self._dual_coefs[at], number, last)
