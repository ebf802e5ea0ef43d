"""SVC, NuSVC, SVR, NuSVR and OneClassSVM, with scikit-learn's signs and layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from zerogap.arrays import Array
from zerogap.data.validation import is_sparse
from zerogap.estimators.base import Regressor, sparse_like_sklearn
from zerogap.estimators.svm import SvmClassifier, SvmEstimator
from zerogap.svm.models import KernelModel, public_sign, with_edits
from zerogap.svm.multiclass import pair_sums
from zerogap.svm.settings import SvmSettings

_UNCALIBRATED = (False, "deprecated")  # The latter is in scikit-learn's `get_params()`.


@dataclass(kw_only=True, repr=False, eq=False)
class _KernelEstimator(SvmEstimator[KernelModel]):
    kernel: str | Callable[[Any, Any], Any] = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float | None = None
    max_iter: int = -1

    def _adopt(self, model: KernelModel, X: Any) -> Self:
        shape = np.shape(X) if hasattr(X, "shape") else np.asarray(X).shape
        # A Dask frame's length would cost a pass over it.
        self.shape_fit_ = tuple(size if isinstance(size, int) else np.nan for size in shape)
        return super()._adopt(model, X)

    def _attributes(self, model: KernelModel) -> dict[str, Any]:
        vectors = model.support_vectors
        if not is_sparse(vectors):  # An edit would reach a saved model, but not `predict`.
            vectors.flags.writeable = False
        return super()._attributes(model) | {
            "support_": model.support.astype(np.int32),
            "support_vectors_": _in_storage_of(model, vectors) if vectors.shape[1] else vectors[:0],
            "n_support_": model.n_support.astype(np.int32),
            "gamma_": model.kernel.gamma,
            "fit_status_": int(model.certificate is not None and not model.certificate.ok),
        }

    def _coefficients(self, model: KernelModel) -> dict[str, Any]:
        sign = public_sign(model.classes)
        dual_coef = _in_storage_of(model, sign * model.dual_coef)
        return {"dual_coef_": dual_coef, "intercept_": sign * model.intercept}

    def _edited(self, model: KernelModel) -> KernelModel:
        return with_edits(model, self)

    @property
    def coef_(self) -> Any:
        """Each sub-problem's w, for a linear kernel. It is read-only: edit `dual_coef_`."""
        model = self.model_
        if model.kernel.name != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        planes = model.planes
        if planes is None:
            planes = pair_sums(model.support_vectors.T, model.dual_coef, model.n_support).T
        planes = public_sign(model.classes) * planes
        planes.flags.writeable = False
        return _in_storage_of(model, planes)


def _in_storage_of(model: KernelModel, matrix: Any) -> Any:
    return sparse_like_sklearn(matrix) if is_sparse(model.support_vectors) else matrix


def _calibrates(estimator: "_KernelClassifier") -> bool:
    if estimator.probability in _UNCALIBRATED:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@dataclass(kw_only=True, repr=False, eq=False)
class _KernelClassifier(SvmClassifier[KernelModel], _KernelEstimator):
    probability: bool = False
    class_weight: Mapping[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = True
    random_state: Any = None

    def _settings(self) -> SvmSettings:
        self._require_one_of("decision_function_shape", ("ovr", "ovo"))
        self._require_one_of("probability", (True, *_UNCALIBRATED))
        return replace(super()._settings(), probability=self.probability not in _UNCALIBRATED)

    def _attributes(self, model: KernelModel) -> dict[str, Any]:
        calibration = model.sigmoids
        return super()._attributes(model) | {
            "n_iter_": model.iterations,
            "probA_": calibration.slope if calibration else np.empty(0),
            "probB_": calibration.offset if calibration else np.empty(0),
        }

    def decision_function(self, X: Any) -> Array:
        """A score for each class; with two classes, one that is positive for `classes_[1]`.

        The "ovo" shape is the f(x) of each pair of classes.
        """
        if self.decision_function_shape == "ovr" or len(getattr(self, "classes_", ())) == 2:
            return super().decision_function(X)
        return self._applied("raw_decisions", X)

    @available_if(_calibrates)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`. It has no say in `predict`."""
        return self._applied("predict_proba", X)

    @available_if(_calibrates)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        return np.log(self._applied("predict_proba", X))


@dataclass(kw_only=True, repr=False, eq=False)
class SVC(_KernelClassifier):
    """Support vector classification: minimise ½‖w‖² + C·Σ hinge, for each pair of classes.

    `C=inf` asks for a hard margin. The parameters and fitted attributes are scikit-learn's, with
    `n_jobs`, `max_time`, `warm_start` and `device`, and `certificate_`, `margin_` and `gamma_`.
    """

    _formulation = "svc"
    C: float = 1.0


@dataclass(kw_only=True, repr=False, eq=False)
class NuSVC(_KernelClassifier):
    """`SVC` with nu for C: the most margin errors and the fewest support vectors, as a share."""

    _formulation = "nu_svc"
    nu: float = 0.5


@dataclass(kw_only=True, repr=False, eq=False)
class SVR(Regressor, _KernelEstimator):
    """Support vector regression: minimise ½‖w‖² + C·Σ max(0, |y - f(x)| - epsilon).

    `C=inf` asks for a hard tube, which holds every row. The parameters and fitted attributes are
    scikit-learn's, with the additions of `SVC`.
    """

    _formulation = "svr"
    C: float = 1.0
    epsilon: float = 0.1


@dataclass(kw_only=True, repr=False, eq=False)
class NuSVR(Regressor, _KernelEstimator):
    """`SVR` with nu for epsilon: the greatest share of the rows that may lie outside the tube."""

    _formulation = "nu_svr"
    C: float = 1.0
    nu: float = 0.5


@dataclass(kw_only=True, repr=False, eq=False)
class OneClassSVM(OutlierMixin, _KernelEstimator):  # type: ignore[misc]
    """Novelty detection: a region that leaves out at most the share nu of the rows.

    The parameters and fitted attributes are scikit-learn's, with the additions of `SVC`.
    """

    _formulation = "one_class"
    nu: float = 0.5

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X; y is not used. A weight counts as that many repeats of its row."""
        return super().fit(X, y, sample_weight)

    def _targets(self, y: Any) -> None:
        return None

    def decision_function(self, X: Any) -> Array:
        """Positive inside the region, and negative outside."""
        return self._applied("decision_function", X)

    def score_samples(self, X: Any) -> Any:
        """The decision value before `offset_` is taken from it."""
        return self.decision_function(X) + self.offset_

    @property
    def offset_(self) -> Array:
        return -self.model_.intercept
