"""Fitted support vector machines: plain arrays, and what they predict."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.matrix.checks import as_matrix, require_width
from zerogap.matrix.products import times
from zerogap.svm.expansion import Expansion, expansion_of
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.multiclass import class_pairs, pair_coefficients, vote_scores, votes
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
    def raw_decisions(self, X: Any) -> Floats:
        """f(x) in float64: a row for each row of X and a column for each sub-problem."""

    @abstractmethod
    def decision_function(self, X: Any) -> Floats:
        """scikit-learn's scores: one per class, or a vector that is positive for `classes[1]`."""

    def predict(self, X: Any) -> Array:
        return self._winners(self.decision_function(X))

    def _winners(self, scores: Floats) -> Array:
        if self.settings.formulation == "one_class":
            return np.where(scores > 0, 1, -1)
        if self.classes is None:
            return scores
        winners: Indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)
        return self.classes[winners]

    def checked(self, X: Any) -> Matrix:
        matrix = as_matrix(X)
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

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return class_pairs(len(self.n_support))

    @cached_property
    def _expansion(self) -> Expansion:
        return expansion_of(self)

    def raw_decisions(self, X: Any) -> Floats:
        decisions = self._expansion(self.checked(X))
        decisions += self.intercept
        return decisions

    def __getstate__(self) -> dict[str, Any]:
        """Without what is derived on first use, which may live on a device."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def decision_function(self, X: Any) -> Floats:
        """With a calibration the scores are log-odds, so that they name the likeliest class."""
        return self._scores(self.raw_decisions(X))

    def _scores(self, decisions: Floats) -> Floats:
        if self.classes is None:
            return decisions[:, 0]
        if self.calibration is not None:
            return self.calibration.log_odds(decisions, len(self.classes))
        if len(self.classes) == 2:
            return -decisions[:, 0]
        return vote_scores(decisions, len(self.classes))

    def predict(self, X: Any) -> Array:
        decisions = self.raw_decisions(X)
        if self.classes is not None and self.calibration is None and not self.settings.break_ties:
            return self._winners(votes(decisions, len(self.classes)))
        return self._winners(self._scores(decisions))

    def predict_proba(self, X: Any) -> Floats:
        if self.calibration is None or self.classes is None:
            raise InputError("This model has no probabilities: fit it with probability=True.")
        return self.calibration.probabilities(self.raw_decisions(X), len(self.classes))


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

    def raw_decisions(self, X: Any) -> Floats:
        return times(self.checked(X), self.planes.T) + self.intercept

    def decision_function(self, X: Any) -> Floats:
        decisions = self.raw_decisions(X)
        return decisions[:, 0] if len(self.planes) == 1 else decisions
