"""LinearSVC and LinearSVR, with scikit-learn's signs and layout."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from zerogap.data.products import dense
from zerogap.estimators.base import Regressor, sparse_like_sklearn
from zerogap.estimators.svm import SvmClassifier, SvmEstimator
from zerogap.svm.models import LinearModel
from zerogap.svm.settings import SvmSettings


@dataclass(kw_only=True, repr=False, eq=False)
class _LinearEstimator(SvmEstimator[LinearModel]):
    C: float = 1.0
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float | None = None
    dual: bool | str = "auto"  # Every value is met: each fit gives the primal and proves the dual.
    random_state: Any = None
    max_iter: int = 1000

    def _settings(self) -> SvmSettings:
        self._require_one_of("dual", ("auto", True, False))
        self._require_one_of("multi_class", ("ovr",))
        return super()._settings()

    def _coefficients(self, model: LinearModel) -> dict[str, Any]:
        return {
            "coef_": model.planes[0] if model.classes is None else model.planes,
            "intercept_": model.intercept if model.settings.fit_intercept else 0.0,
        }

    def _edited(self, model: LinearModel) -> LinearModel:
        planes = np.asarray(dense(self.coef_), float).reshape(model.planes.shape)
        intercept = np.full(len(planes), self.intercept_, float)
        return replace(model, planes=planes, intercept=intercept, certificate=None, margins=None)


@dataclass(repr=False, eq=False)
class LinearSVC(SvmClassifier[LinearModel], _LinearEstimator):
    """Linear classification: minimise penalty(w) + C·Σ loss, for each class against the rest.

    `tol` bounds the relative duality gap, and the intercept is unpenalised unless
    `intercept_scaling` is a number. The parameters and fitted attributes are scikit-learn's, with
    `n_jobs`, `max_time`, `warm_start` and `device`, and `certificate_` and `margin_`.
    """

    _formulation = "linear_svc"
    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    multi_class: str = "ovr"
    class_weight: Mapping[Any, float] | str | None = None

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix."""
        self.coef_ = sparse_like_sklearn(self.model_.planes)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        self.coef_ = self.model_.planes
        return self


@dataclass(kw_only=True, repr=False, eq=False)
class LinearSVR(Regressor, _LinearEstimator):
    """Linear regression that forgives errors of up to epsilon. In all else it is as `LinearSVC`."""

    _formulation = "linear_svr"
    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"
