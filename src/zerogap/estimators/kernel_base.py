"""What the kernel SVM estimators share: a `KernelModel` in scikit-learn's signs and layout."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.metaestimators import available_if

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.validation import is_sparse
from zerogap.estimators.base import sparse_like_sklearn
from zerogap.estimators.svm import SvmClassifier, SvmEstimator
from zerogap.params import require
from zerogap.svm.models import KernelModel, public_sign, with_edits
from zerogap.svm.multiclass import pair_sums
from zerogap.svm.settings import SvmSettings

KernelParameter = str | Callable[[Any, Any], Any]

_UNCALIBRATED = (False, "deprecated")  # The latter is in scikit-learn's `get_params()`.


class KernelEstimator(SvmEstimator[KernelModel]):
    support_: NDArray[np.int32]
    support_vectors_: Matrix
    n_support_: NDArray[np.int32]
    dual_coef_: Matrix
    intercept_: Floats
    gamma_: float
    fit_status_: int
    shape_fit_: tuple[float, ...]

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
    def coef_(self) -> Matrix:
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


def _in_storage_of(model: KernelModel, matrix: Matrix) -> Matrix:
    return sparse_like_sklearn(matrix) if is_sparse(model.support_vectors) else matrix


def _calibrates(estimator: "KernelClassifier") -> bool:
    if estimator.probability in _UNCALIBRATED:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(SvmClassifier[KernelModel], KernelEstimator):
    probability: bool
    decision_function_shape: str

    n_iter_: Indices
    probA_: Floats
    probB_: Floats

    def _settings(self) -> SvmSettings:
        shape, flag = self.decision_function_shape, self.probability
        require("decision_function_shape", shape, shape in ("ovr", "ovo"), "'ovr' or 'ovo'")
        require("probability", flag, flag in (True, *_UNCALIBRATED), "True or False")
        return replace(super()._settings(), probability=flag not in _UNCALIBRATED)

    def _attributes(self, model: KernelModel) -> dict[str, Any]:
        calibration = model.sigmoids
        return super()._attributes(model) | {
            "n_iter_": model.iterations,
            "probA_": calibration.slope if calibration else np.empty(0),
            "probB_": calibration.offset if calibration else np.empty(0),
        }

    def decision_function(self, X: Any) -> Array:
        """Score each class, or each pair of classes, for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), (n_samples, n_pairs) or (n_samples,)
            For "ovr", each class's votes, with ties broken by the decision values. For "ovo", each
            pair's f(x), positive for its earlier class. Two classes have one score, which is
            positive for ``classes_[1]``.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.SVC(kernel="linear", C=10).fit([[0], [1], [3], [4]], [0, 0, 1, 1])
        >>> model.decision_function([[1], [4]]).round(3).tolist()
        [-1.0, 2.0]
        """
        if self.decision_function_shape == "ovr" or len(getattr(self, "classes_", ())) == 2:
            return super().decision_function(X)
        return self._applied("raw_decisions", X)

    @available_if(_calibrates)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Estimate the probability of each class. It needs ``probability=True``.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`. The likeliest class need not be that of `predict`.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.SVC(probability=True).fit([[x] for x in range(20)], [0] * 10 + [1] * 10)
        >>> model.predict_proba([[2], [17]]).argmax(axis=1).tolist()
        [0, 1]
        """
        return self._applied("predict_proba", X)

    @available_if(_calibrates)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """Take the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.SVC(probability=True).fit([[x] for x in range(20)], [0] * 10 + [1] * 10)
        >>> model.predict_log_proba([[2], [17]]).argmax(axis=1).tolist()
        [0, 1]
        """
        return np.log(self._applied("predict_proba", X))
