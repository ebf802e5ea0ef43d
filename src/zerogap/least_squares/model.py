"""A fitted least-squares model: plain arrays, and what they predict."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.certificate import LeastSquaresCertificate
from zerogap.data.products import times
from zerogap.data.validation import as_matrix, require_finite, require_width
from zerogap.least_squares.factor import Factor
from zerogap.least_squares.objective import Trace
from zerogap.least_squares.rank import basis_of
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.model import Affine

Value = TypeVar("Value")


class _Deferred(Generic[Value]):
    """A field that may be given a function, which is called when the field is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, model: object, value: Value | Callable[[], Value | None] | None) -> None:
        vars(model)[self._name] = value

    def __get__(self, model: object, owner: type) -> Value | None:
        value = None if model is None else vars(model).get(self._name)
        if callable(value):
            value = vars(model)[self._name] = value()
        return value


@dataclass(frozen=True, kw_only=True, eq=False)
class LeastSquaresModel:
    """Predicts X·coefᵀ + intercept. A y with columns gives `coef` a row for each of them."""

    settings: LeastSquaresSettings
    coef: Floats
    intercept: float | Floats
    certificate: LeastSquaresCertificate
    solver: str  # The route that the fit took.
    residual_squares: Floats  # Per target, weighted, with the ridge penalty.
    # The positions in [1, X] whose coefficients the data do not determine, where that is known.
    unidentified: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    # These two may cost more than the fit did. There is no factor of too many features.
    factor: _Deferred[Factor] = _Deferred()
    singular_values: _Deferred[Floats] = _Deferred()  # Of the centred X, if there is no factor.
    traces: tuple[Trace, ...] = ()  # Per target, from "gd" and "newton".
    iterations: int = 1

    def __getstate__(self) -> dict[str, Any]:
        """Without the functions of deferred fields, which hold rows."""
        return vars(self) | {"factor": self.factor, "singular_values": self.singular_values}

    @property
    def kind(self) -> str:
        return "ridge" if np.any(self.settings.alpha) else "least_squares"

    @property
    def classes(self) -> None:
        return None

    def decision_form(self) -> Affine:
        coef = np.atleast_2d(self.coef)
        return Affine(coef, np.full(len(coef), self.intercept))

    @property
    def n_features(self) -> int:
        return int(self.coef.shape[-1])

    @property
    def theta(self) -> Floats:
        """The intercept, then the coefficients."""
        intercept = np.broadcast_to(self.intercept, self.coef.shape[:-1])
        return np.concatenate([intercept[..., None], self.coef], axis=-1)

    @property
    def rank(self) -> int | None:
        """That of X, centred if there is an intercept, where it is known."""
        if self.certificate.rank is not None:
            return self.certificate.rank
        if self.factor is not None:
            return basis_of(self.factor, self.settings.fit_intercept).rank
        return None if self.singular_values is None else int(np.count_nonzero(self.singular_values))

    def singular(self) -> Floats | None:
        """The singular values of X, weighted, and centred if there is an intercept."""
        if self.factor is None:
            return self.singular_values
        root = basis_of(self.factor, self.settings.fit_intercept).root()
        centred = root[int(self.settings.fit_intercept) :, 1 : 1 + self.n_features]
        values = np.linalg.svd(centred, compute_uv=False)
        return np.pad(values, (0, min(self.n_features, self.factor.n_rows) - len(values)))

    def predict(self, X: Any) -> Floats:
        matrix = as_matrix(X, check_finite=False)
        require_width(matrix, self.n_features)
        with np.errstate(invalid="ignore"):
            predictions = self.at(matrix)
        if not np.isfinite(predictions).all():
            require_finite(matrix, "X")
        return predictions

    def at(self, X: Matrix) -> Floats:
        """`predict`, for rows that are already checked."""
        return times(X, self.coef.T) + self.intercept


def model_of(theta: Floats, one_target: bool, **fields: Any) -> LeastSquaresModel:
    """From a row (intercept, coefficients) for each target."""
    if one_target:
        return LeastSquaresModel(coef=theta[0, 1:].copy(), intercept=theta[0, 0], **fields)
    return LeastSquaresModel(coef=theta[:, 1:].copy(), intercept=theta[:, 0].copy(), **fields)
