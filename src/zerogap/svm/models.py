"""Fitted support vector machines: plain arrays, and what they predict."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.matrix.checks import as_matrix, require_width
from zerogap.svm.expansion import Expansion, Finish, of_planes, of_support_vectors
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.kernels.given import callable_rows, is_exact
from zerogap.svm.multiclass import class_pairs, pair_coefficients, pair_numbers, vote_scores, votes
from zerogap.svm.probability import Calibration
from zerogap.svm.settings import SvmSettings


@dataclass(frozen=True, kw_only=True, eq=False)
class SvmModel(ABC):
    """What kernel and linear machines share. Arrays "per sub-problem" follow `raw_decisions`."""

    settings: SvmSettings
    n_features: int
    intercept: Floats  # Per sub-problem.
    classes: Array | None = None  # Sorted; None for regression and one-class.
    class_weights: Floats | None = None
    # What follows is None in a model that another program trained.
    certificate: SvmCertificate | None = None
    margins: Floats | None = None  # 2/‖w‖, per sub-problem.
    iterations: Indices | None = None  # Per sub-problem.

    @abstractmethod
    def _expansion_for(self, X: Matrix) -> Expansion: ...

    @abstractmethod
    def _scores(self, decisions: Floats) -> Floats: ...

    def from_decisions(self, X: Any, finish: Finish) -> Array:
        """`finish` of `raw_decisions`, of which only a few batches of rows are held at a time."""
        if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and is_exact(X):
            self.checked(X[:1])  # It holds no NaN, and each batch is converted in its turn.
        else:
            X = self.checked(X)
        return self._expansion_for(X).answers(X, self.intercept, finish, self.settings.n_jobs)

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
        if self.kernel.name != "precomputed":
            for number in np.flatnonzero(stored.slope > 0).tolist():
                vectors = self.support_vectors[np.flatnonzero(self.coefficients_of(number))]
                own = partial(np.take, indices=number, axis=1)
                typical[number] = self.from_decisions(vectors, own).mean()
        return stored.levelled(typical)

    @cached_property
    def _expansion(self) -> Expansion:
        return of_support_vectors(self)

    def _expansion_for(self, X: Matrix) -> Expansion:
        return self._expansion if self.planes is None else of_planes(self.planes, X)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is derived on first use, which may live on a device."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _scores(self, decisions: Floats) -> Floats:
        if self.classes is None:
            return decisions[:, 0]
        if len(self.classes) == 2:
            return -decisions[:, 0]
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

    def _expansion_for(self, X: Matrix) -> Expansion:
        return of_planes(self.planes, X)

    def _scores(self, decisions: Floats) -> Floats:
        return decisions[:, 0] if len(self.planes) == 1 else decisions
