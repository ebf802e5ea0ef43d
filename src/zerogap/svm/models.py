"""Fitted support vector machines: plain arrays, and what they predict.

Decision values are computed in float64, a batch of rows at a time. Each batch is reduced to its
answers at once, since k classes have k(k - 1)/2 decisions a row.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import SvmCertificate
from zerogap.data.products import dense, times
from zerogap.data.validation import as_matrix, is_sparse, require_width
from zerogap.errors import InputError
from zerogap.kernels.expansion import Expansion
from zerogap.kernels.functions import Kernel
from zerogap.kernels.given import callable_rows, is_exact
from zerogap.kernels.tiles import several_sums, single_sum
from zerogap.model import Affine, KernelExpansion
from zerogap.runtime.device import Device, open_device
from zerogap.runtime.simd import strip_length
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.calibration import Calibration
from zerogap.svm.multiclass import (
    class_pairs,
    pair_coefficients,
    pair_numbers,
    pair_sums,
    vote_scores,
    votes,
)
from zerogap.svm.settings import SvmSettings

# A batch takes about 2 ms: long enough to hide its set-up, short enough to balance the threads.
_COST_PER_BATCH = 3e8
# Its rows and decisions stay near the cache, and all the threads' together within 64 MB.
_ENTRIES_PER_BATCH, _DECISIONS_PER_BATCH = 1 << 20, 1 << 18
_ENTRIES_IN_ALL_THREADS = 1 << 23
_LEAST_BATCH = strip_length(np.float64)

Finish = Callable[[Floats], Array]  # From rows of decision values to as many rows of answers.


class _Predictor(NamedTuple):
    """A model's functions without their intercepts, made ready once."""

    sums: Callable[[Matrix], Floats]  # Of a batch: rows by sub-problems.
    batch: int
    most_threads: int = 1

    def answers(self, X: Matrix, intercept: Floats, finish: Finish, n_jobs: int | None) -> Array:
        def of_batch(rows: Matrix) -> Array:
            decisions = self.sums(rows)
            decisions += intercept
            return finish(decisions)

        if X.shape[0] <= self.batch:
            return of_batch(X)
        like = finish(np.empty((0, len(intercept))))
        answers = np.empty((X.shape[0], *like.shape[1:]), like.dtype)

        def fill(start: int) -> None:
            answers[start : start + self.batch] = of_batch(X[start : start + self.batch])

        threads = min(thread_count(n_jobs), self.most_threads) if self.most_threads > 1 else 1
        parallel_map(fill, range(0, X.shape[0], self.batch), threads)
        return answers


def _batch_size(n_sums: int, width: float = 0, most: float = math.inf) -> int:
    """Rows, in whole strips, given the entries that each takes besides its sums."""
    rows = int(min(_DECISIONS_PER_BATCH / n_sums, _ENTRIES_PER_BATCH / (1 + width), most))
    return rows + _LEAST_BATCH - rows % _LEAST_BATCH


def _as_floats(X: Matrix) -> Matrix:
    return X.astype(np.float64) if is_exact(X) else X


def _finite(sums: Floats, largest_norm: float = 0.0) -> Floats:
    if not math.isfinite(largest_norm + np.add.reduce(sums, None)):
        raise InputError("X holds values so large that the kernel overflows on them.")
    return sums


def _of_planes(planes: Floats, X: Matrix) -> _Predictor:
    """For these rows. SciPy would copy strided weights for each batch of sparse ones."""
    weights = np.ascontiguousarray(planes.T) if is_sparse(X) else planes.T
    product = operator.matmul if X.dtype == np.float64 else times
    batch = _LEAST_BATCH + _DECISIONS_PER_BATCH // len(planes)
    return _Predictor(lambda rows: _finite(product(rows, weights)), batch)


def _of_support_vectors(model: "KernelModel") -> _Predictor:
    """Σ coefficient·K(support vector, x) of each sub-problem."""
    n_sums = len(model.intercept)
    if model.dual_coef.shape[1] == 0:
        return _Predictor(lambda X: np.zeros((X.shape[0], n_sums)), _batch_size(n_sums))
    if model.kernel.is_given:
        return _of_given(model)
    device = open_device(model.settings.device)
    return _in_tiles(model) if device is None else _on_device(model, device)


def _of_given(model: "KernelModel") -> _Predictor:
    unfolds = model.dual_coef.shape[1] * len(model.intercept) <= _DECISIONS_PER_BATCH

    def sums(X: Matrix) -> Floats:
        if model.kernel.is_precomputed:
            values = X[:, model.support]
        else:
            values = model.kernel(X, model.support_vectors)
        if unfolds:
            return _finite(values @ model.coefficients)
        return _finite(pair_sums(values, model.dual_coef, model.n_support))

    # Each batch costs a call for each class, so these are larger than the others.
    return _Predictor(sums, 4 * _batch_size(len(model.intercept), model.dual_coef.shape[1]))


def _in_tiles(model: "KernelModel") -> _Predictor:
    n_sums, expansion = len(model.intercept), Expansion(model.kernel, model.support_vectors)
    coefficients = np.array(model.dual_coef.T, np.float64, order="C")
    if n_sums == 1:
        terms = single_sum(coefficients.ravel())
    else:
        places = pair_numbers(len(model.n_support)).repeat(model.n_support, axis=0)
        terms = several_sums(coefficients, places)

    def sums(X: Matrix) -> Floats:
        return expansion.sums_of(terms, n_sums, expansion.rows(_as_floats(X)))

    cost, width = expansion.size * expansion.entry_cost, model.support_vectors.size / expansion.size
    batch = _batch_size(n_sums, width, _COST_PER_BATCH / cost)
    return _Predictor(sums, batch, max(2, int(_ENTRIES_IN_ALL_THREADS / (batch * n_sums))))


def _on_device(model: "KernelModel", device: Device) -> _Predictor:
    from zerogap.kernels.device import DevicePoints, device_sums

    layout = model.kernel.layout(model.support_vectors, must_be_dense=True)
    points = layout.points(model.support_vectors, np.float64)
    compiled = model.kernel.compiled(points)
    with device.in_use():
        sources, weights = DevicePoints(device, points).rows, device.put(model.coefficients)

    def sums(X: Matrix) -> Floats:
        targets = layout.points(_as_floats(X), np.float64)
        with np.errstate(all="ignore"), device.in_use():
            found = device_sums(
                device, compiled, DevicePoints(device, targets).rows, sources, weights
            )
            return _finite(found, targets.norms.max())

    most = _ENTRIES_IN_ALL_THREADS // len(model.intercept)
    return _Predictor(
        sums, 1 + min(device.tile_entries() // max(points.width, len(model.intercept)), most)
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class SvmModel(ABC):
    """What kernel and linear SVMs share. Arrays "per sub-problem" follow `raw_decisions`."""

    settings: SvmSettings
    n_features: int
    intercept: Floats  # Per sub-problem.
    classes: Array | None = None  # Sorted; None for regression and one-class.
    class_weights: Floats | None = None
    # What follows is None in a model that another program trained.
    certificate: SvmCertificate | None = None
    margins: Floats | None = None  # 2/‖w‖, per sub-problem.
    iterations: Indices | None = None  # Per sub-problem.
    solver: str = ""  # The route that the fit took; empty where that was not recorded.

    @property
    def kind(self) -> str:
        return self.settings.formulation

    @property
    def sign(self) -> float:
        """The factor that takes `raw_decisions`, and the arrays, to scikit-learn's signs."""
        return 1.0

    @abstractmethod
    def decision_form(self) -> Affine | KernelExpansion: ...

    @abstractmethod
    def _predictor_for(self, X: Matrix) -> _Predictor: ...

    @abstractmethod
    def _scores(self, decisions: Floats) -> Floats: ...

    def from_decisions(self, X: Any, finish: Finish) -> Array:
        """`finish` of `raw_decisions`, of which only a few batches of rows are held at a time."""
        if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and is_exact(X):
            self.checked(X[:1])  # It holds no NaN, and each batch is converted in its turn.
        else:
            X = self.checked(X)
        return self._predictor_for(X).answers(X, self.intercept, finish, self.settings.n_jobs)

    def raw_decisions(self, X: Any) -> Floats:
        """f(x) in float64: a row for each row of X and a column for each sub-problem."""
        return self.from_decisions(X, np.asarray)

    def decision_function(self, X: Any) -> Floats:
        """scikit-learn's scores: one per class, or a vector that is positive for `classes[1]`."""
        return self.from_decisions(X, self._scores)

    def predict(self, X: Any) -> Array:
        return self.from_decisions(X, self._predictions)

    def _predictions(self, decisions: Floats) -> Array:
        return self._winners(self._scores(decisions))

    def _winners(self, scores: Floats) -> Array:
        if self.settings.formulation == "one_class":
            return np.where(scores > 0, 1, -1)
        if self.classes is None:
            return scores
        winners: Indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)
        return self.classes[winners]

    def checked(self, X: Any) -> Matrix:
        matrix = callable_rows(X) if callable(self.settings.kernel) else as_matrix(X)
        require_width(matrix, self.n_features)
        return matrix


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelModel(SvmModel):
    """f(x) = Σ coefficient·K(support vector, x) + intercept, in LIBSVM's layout and signs.

    A classifier has one sub-problem per pair of classes, (0,1), (0,2) … (1,2) …, in which the
    *earlier* class is positive, also when there are only two. Its support vectors are grouped
    by class.
    """

    kernel: Kernel
    support: Indices  # The support vectors' rows in the training data.
    support_vectors: Matrix  # With a precomputed kernel, of no columns.
    n_support: Indices  # Per class; a single count where there are no classes.
    dual_coef: Floats  # (classes - 1, support vectors), or one row.
    planes: Floats | None = None  # Each sub-problem's w, for a linear kernel.
    calibration: Calibration | None = None
    # Over centres: each sub-problem's smoothing width, from which `verify` has its dual point.
    widths: Floats | None = None

    @property
    def sign(self) -> float:
        return public_sign(self.classes)

    def decision_form(self) -> KernelExpansion:
        return KernelExpansion(
            kernel=self.kernel,
            vectors=self.support_vectors,
            support=self.support,
            n_support=self.n_support,
            dual_coef=self.sign * self.dual_coef,
            intercept=self.sign * self.intercept,
            coefficients_of=lambda output: self.sign * self.coefficients_of(output),
            coef=None if self.planes is None else self.sign * self.planes,
        )

    @cached_property
    def coefficients(self) -> Floats:
        """`dual_coef` unfolded: (support vectors, sub-problems)."""
        return pair_coefficients(self.dual_coef, self.n_support)

    def coefficients_of(self, number: int) -> Floats:
        """One column of `coefficients`, which for many classes are too large to hold."""
        starts, column = self._class_starts, np.zeros(self.dual_coef.shape[1])
        for label, line in self._lines_of_pairs[number].tolist():
            span = slice(starts[label], starts[label + 1])
            column[span] = self.dual_coef[line, span]
        return column

    @cached_property
    def _class_starts(self) -> list[int]:
        return [0, *self.n_support.cumsum().tolist()]

    @cached_property
    def _lines_of_pairs(self) -> Indices:
        """For each sub-problem: its classes, each with the row of `dual_coef` that it uses."""
        numbers = pair_numbers(len(self.n_support))
        places = np.unravel_index(numbers.argsort(axis=None), numbers.shape)
        return np.column_stack(places).reshape(len(self.intercept), -1, 2)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return class_pairs(len(self.n_support))

    @cached_property
    def sigmoids(self) -> Calibration | None:
        """The `calibration` to apply. A stored fit of ours may have sigmoids that fall as f rises.

        Their held-out decisions told nothing, so each is levelled amid its own support vectors.
        Another program's model keeps that program's probabilities.
        """
        stored = self.calibration
        if stored is None or self.iterations is None or not (stored.slope > 0).any():
            return stored
        typical = self.intercept.copy()
        if not self.kernel.is_precomputed:
            for number in np.flatnonzero(stored.slope > 0).tolist():
                vectors = self.support_vectors[np.flatnonzero(self.coefficients_of(number))]
                own = partial(np.take, indices=number, axis=1)
                typical[number] = self.from_decisions(vectors, own).mean()
        return stored.levelled(typical)

    @cached_property
    def _predictor(self) -> _Predictor:
        return _of_support_vectors(self)

    def _predictor_for(self, X: Matrix) -> _Predictor:
        return self._predictor if self.planes is None else _of_planes(self.planes, X)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is derived on first use, which may live on a device."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _scores(self, decisions: Floats) -> Floats:
        if self.classes is None:
            return decisions[:, 0]
        if len(self.classes) == 2:
            return self.sign * decisions[:, 0]
        return vote_scores(decisions, len(self.classes))

    def _predictions(self, decisions: Floats) -> Array:
        if self.classes is not None and not self.settings.break_ties:
            return self._winners(votes(decisions, len(self.classes)))
        return self._winners(self._scores(decisions))

    def predict_proba(self, X: Any) -> Floats:
        if self.sigmoids is None or self.classes is None:
            raise InputError("This model has no probabilities: fit it with probability=True.")
        finish = partial(self.sigmoids.probabilities, n_classes=len(self.classes))
        return self.from_decisions(X, finish)


@dataclass(frozen=True, eq=False)
class Witness:
    """The multipliers that prove a plane optimal, in far less room than one number a row.

    Those of `rows` are listed. Any other row's follows from how far it misses its margin: it
    rises from zero to the row's cost over `width`.
    """

    width: float
    rows: Indices  # Ascending.
    multipliers: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearModel(SvmModel):
    """f(x) = w·x + intercept.

    Two classes have one sub-problem, positive for `classes[1]`; more have one per class, against
    the rest.
    """

    planes: Floats  # (sub-problems, features)
    witnesses: tuple[Witness, ...] = ()  # Per sub-problem; none if another program trained it.

    def decision_form(self) -> Affine:
        return Affine(self.planes, self.intercept)

    def _predictor_for(self, X: Matrix) -> _Predictor:
        return _of_planes(self.planes, X)

    def _scores(self, decisions: Floats) -> Floats:
        return decisions[:, 0] if len(self.planes) == 1 else decisions


def public_sign(classes: Array | None) -> float:
    """Of exactly two classes, scikit-learn makes the later one positive."""
    return -1.0 if classes is not None and len(classes) == 2 else 1.0


def core_coefficients(estimator: Any) -> dict[str, Any]:
    """A `KernelModel`'s fields, from the public attributes of our estimator or scikit-learn's."""
    classes = getattr(estimator, "classes_", None)
    count = 2 if classes is None else len(classes)
    dual_coef = np.array(dense(estimator.dual_coef_), float, ndmin=2)
    intercept = np.array(estimator.intercept_, float, ndmin=1)
    shapes = (count - 1, len(estimator.support_)), (count * (count - 1) // 2,)
    if (dual_coef.shape, intercept.shape) != shapes:
        raise InputError(f"dual_coef_ and intercept_ must keep their shapes, {shapes}.")
    sign = public_sign(classes)
    return {"dual_coef": sign * dual_coef, "intercept": sign * intercept}


def with_edits(model: KernelModel, estimator: Any) -> KernelModel:
    """The model with the coefficients that the estimator's attributes now hold."""
    edited = replace(model, **core_coefficients(estimator), certificate=None, margins=None)
    if model.planes is None:
        return edited
    planes = [
        _moved(plane, model, model.coefficients_of(number), edited.coefficients_of(number))
        for number, plane in enumerate(model.planes)
    ]
    return replace(edited, planes=np.array(planes))


def _moved(plane: Floats, model: KernelModel, old: Floats, new: Floats) -> Floats:
    """Σ coefficient·vector cancels to noise on unscaled features, so only the change is summed:
    what is left of it after any factor that most coefficients share."""
    factor = np.median(new[old != 0] / old[old != 0]) if old.any() else 1.0
    change = np.where(np.isclose(new, factor * old, rtol=1e-15, atol=0), 0.0, new - factor * old)
    return np.asarray(factor * plane + model.support_vectors.T @ change)
