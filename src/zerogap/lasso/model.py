"""A fitted lasso or elastic net, and a path of them: plain arrays, and what they predict."""

import math
import mmap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import ElasticNetCertificate
from zerogap.data.products import times
from zerogap.data.validation import as_matrix, require_finite, require_width
from zerogap.lasso.certify import certificate_of
from zerogap.lasso.settings import ElasticNetSettings
from zerogap.model import Affine

_MAPPED_ENTRIES = 1 << 19


class Path(NamedTuple):
    """The fits of one target, with a row or an entry for each alpha."""

    alphas: Floats
    columns: Indices  # Those that `weights` covers. All other coefficients are zero.
    weights: Floats
    intercepts: Floats
    squares: Floats  # The weighted mean squared residual.
    gaps: Floats
    sweeps: Indices
    null_squares: float  # `squares` of the model with no features.
    solver: str

    def coefficients(self, n_features: int) -> Floats:
        """A column for each alpha."""
        shape, used = (n_features, len(self.alphas)), self.weights.any(axis=0)
        if math.prod(shape) < _MAPPED_ENTRIES:
            coef = np.zeros(shape)
        else:  # NumPy would ask for huge pages, and so clear 2 MB for each row that is written.
            zeros = mmap.mmap(-1, 8 * math.prod(shape), access=mmap.ACCESS_COPY)
            coef = np.frombuffer(zeros).reshape(shape)
        coef[self.columns[used]] = self.weights[:, used].T
        return coef

    def is_proved(self, settings: ElasticNetSettings) -> bool:
        return bool(self.gaps.max() <= settings.tolerance * self.null_squares)

    def certificate(
        self, place: int, settings: ElasticNetSettings, n_features: int
    ) -> ElasticNetCertificate:
        penalty = settings.unit_penalty(n_features).of(self.columns).value(self.weights[place])
        primal = self.squares[place] / 2 + self.alphas[place] * penalty
        gap, sweeps = self.gaps[place], self.sweeps[place]
        return certificate_of(primal, gap, self.null_squares, settings, sweeps)


@dataclass(frozen=True, kw_only=True, eq=False)
class ValidationCurve:
    """The held-out errors by which a penalty was chosen."""

    alphas: Floats  # (L1 ratios, alphas), falling.
    errors: Floats  # (L1 ratios, alphas, folds): weighted mean squared errors.

    @property
    def means(self) -> Floats:
        means: Floats = self.errors.mean(axis=2)
        return means

    @property
    def standard_errors(self) -> Floats:
        errors: Floats = self.errors.std(axis=2) / np.sqrt(max(self.errors.shape[2] - 1, 1))
        return errors

    def choice(self, rule: str) -> tuple[int, int]:
        """The places of the L1 ratio and of the alpha.

        The rule "1se" takes the best ratio's largest alpha whose error is within one standard error
        of the least.
        """
        means = self.means
        ratio, best = divmod(int(means.argmin()), means.shape[1])
        if rule == "1se":
            bound = means[ratio, best] + self.standard_errors[ratio, best]
            best = int(np.argmax(means[ratio] <= bound))
        return ratio, best


@dataclass(frozen=True, kw_only=True, eq=False)
class ElasticNetModel:
    """Predicts X·coefᵀ + intercept. A y with columns gives `coef` a row for each of them."""

    settings: ElasticNetSettings
    coef: Floats
    intercept: float | Floats
    certificate: ElasticNetCertificate | None  # That of the target with the widest gap.
    solver: str  # The route that the fit took.
    gaps: Floats  # Per target, in the objective's units.
    iterations: Indices  # Per target.
    curve: ValidationCurve | None = None

    @property
    def kind(self) -> str:
        kind = "lasso" if self.settings.l1_ratio == 1 else "elastic_net"
        return kind if self.curve is None else f"{kind}_cv"

    @property
    def classes(self) -> None:
        return None

    @property
    def n_features(self) -> int:
        return int(self.coef.shape[-1])

    def decision_form(self) -> Affine:
        coef = np.atleast_2d(self.coef)
        return Affine(coef, np.full(len(coef), self.intercept))

    def predict(self, X: Any) -> Floats:
        matrix = as_matrix(X, check_finite=False)
        require_width(matrix, self.n_features)
        require_finite(matrix, "X")  # A zero coefficient might hide NaN.
        return times(matrix, self.coef.T) + self.intercept
