"""KernelRidge, with scikit-learn's parameters and fitted attributes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.metrics.pairwise import pairwise_kernels

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.certificate import KernelRidgeCertificate
from zerogap.errors import InputError
from zerogap.estimators.base import Estimator, Regressor, Seed, seed_of
from zerogap.kernel_ridge import family
from zerogap.kernel_ridge.model import KernelRidgeModel, KernelRidgeSettings
from zerogap.kernels.specs import takes_negatives


class KernelRidge(MultiOutputMixin, Regressor, Estimator[KernelRidgeModel]):  # type: ignore[misc]
    """Kernel ridge regression, with a certificate.

    It minimises ``Σ weight·(y - f(x))² + alpha·‖f‖²`` over ``f = Σ dual_coef_·K(X_fit_, ·)``. Large
    problems are solved without holding the kernel matrix.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1
        The penalty. Larger values regularise more.
    kernel : str or callable, default="linear"
        The kernel K: "rbf", "laplacian", "linear", "poly", "sigmoid", "chi2", "tanimoto", "cosine"
        or "precomputed". With the last, X holds its values, with a column for each training row. A
        callable maps two single rows to their value, as in scikit-learn's `KernelRidge`, whose
        other names of kernels work too.
    gamma : {"scale", "auto"} or float, default=None
        Coefficient of the distance or dot product in the kernel. None is ``1 / n_features``, or 1
        for "chi2". The words mean what they do for `SVC`.
    degree : int, default=3
        Degree of the "poly" kernel.
    coef0 : float, default=1
        Constant of the "poly" and "sigmoid" kernels.
    kernel_params : dict, default=None
        Keyword arguments for a callable kernel.
    fit_intercept : bool, default=False
        Whether f has a constant that is not penalised. That is the least-squares SVM.
    n_centers : int, default=None
        Fit over the span of at most this many training rows, in time that is linear in the rows.
        None is the exact model.
    tol : float, default=1e-6
        What the certificate's residual must reach, as a share of the target's spread.
    max_iter : int, default=None
        The most steps of an iterative solver.
    random_state : int or RandomState, default=None
        Seeds the choice of centres and of the preconditioner. None is a fixed seed.
    n_jobs : int, default=None
        The number of threads. None is one for each core.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_vectors,) or (n_vectors, n_targets)
        The coefficient of each row of `X_fit_`.
    intercept_ : float or ndarray of shape (n_targets,)
        Zero unless `fit_intercept`.
    X_fit_ : {ndarray, sparse matrix} of shape (n_vectors, n_features)
        The training rows, or the centres. With a precomputed kernel it has no columns.
    support_ : ndarray of shape (n_vectors,)
        Their positions in the training data.
    gamma_ : float
        The value of gamma that was used.
    certificate_ : KernelRidgeCertificate
        What the fit proves.
    solver_ : str
        The route that the fit took.
    n_iter_ : int
        The steps that it took.
    model_ : KernelRidgeModel
        The core model.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 4, 9]
    >>> model = zg.KernelRidge(alpha=1e-6, kernel="poly", degree=2).fit(X, y)
    >>> model.predict([[4]]).round(3).tolist(), model.certificate_.ok
    ([16.0], True)
    """

    alpha: Any
    kernel: str | Callable[..., float]
    gamma: float | str | None
    degree: Any
    kernel_params: dict[str, Any] | None
    random_state: Seed

    dual_coef_: Floats
    intercept_: float | Floats
    X_fit_: Matrix
    support_: Indices
    gamma_: float
    n_iter_: int
    certificate_: KernelRidgeCertificate

    def __init__(
        self,
        alpha: float | ArrayLike = 1,
        *,
        kernel: str | Callable[..., float] = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        n_centers: int | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and prove how close to optimal it is.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The training rows, in memory or in a Dask collection.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.KernelRidge(kernel="rbf").fit([[0], [1], [3]], [0, 1, 2]).solver_
        'cholesky'
        """
        return self._adopt(family.fit(X, self._required(y), sample_weight, self._settings()), X)

    def predict(self, X: Any) -> Floats:
        """Predict for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The values of the fitted function.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.KernelRidge().fit([[1], [2]], [2, 5]).predict([[3]]).round(6).tolist()
        [6.0]
        """
        return self._applied("predict", X)

    def _settings(self) -> KernelRidgeSettings:
        same = "coef0", "fit_intercept", "n_centers", "tol", "max_iter", "n_jobs"
        chosen = {name: getattr(self, name) for name in same}
        if self.gamma is not None:
            chosen["gamma"] = self.gamma
        is_whole = isinstance(self.degree, float) and self.degree.is_integer()
        return family.settings(
            "kernel_ridge",
            alpha=tuple(np.ravel(self.alpha).tolist()) if np.ndim(self.alpha) else self.alpha,
            kernel=self._kernel(),
            degree=int(self.degree) if is_whole else self.degree,
            random_state=seed_of(self.random_state),
            **chosen,
        )

    def _kernel(self) -> Any:
        if callable(self.kernel):
            return partial(pairwise_kernels, metric=self.kernel, **(self.kernel_params or {}))
        if self.kernel == "additive_chi2":
            return partial(pairwise_kernels, metric=self.kernel)
        return "poly" if self.kernel == "polynomial" else self.kernel

    def _attributes(self, model: KernelRidgeModel) -> dict[str, Any]:
        return super()._attributes(model) | {
            "X_fit_": model.vectors,
            "support_": model.support,
            "gamma_": model.kernel.gamma,
            "n_iter_": model.iterations,
        }

    def _coefficients(self, model: KernelRidgeModel) -> dict[str, Any]:
        intercept = model.intercept.copy() if model.dual_coef.ndim == 2 else model.intercept[0]
        return {"dual_coef_": model.dual_coef.copy(), "intercept_": intercept}

    def _edited(self, model: KernelRidgeModel) -> KernelRidgeModel:
        dual_coef, intercept = np.array(self.dual_coef_, float), np.array(self.intercept_, float)
        if dual_coef.shape != model.dual_coef.shape or intercept.size != len(model.intercept):
            raise InputError("dual_coef_ and intercept_ must keep their shapes.")
        return replace(model, dual_coef=dual_coef, intercept=intercept.ravel(), certificate=None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = not takes_negatives(self._kernel())
        tags.input_tags.sparse = True
        return tags
