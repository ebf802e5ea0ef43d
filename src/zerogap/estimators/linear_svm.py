"""LinearSVC and LinearSVR, with scikit-learn's signs and layout."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.products import dense
from zerogap.estimators.base import Regressor, Seed, sparse_like_sklearn
from zerogap.estimators.svm import ClassWeight, SvmClassifier, SvmEstimator
from zerogap.params import require
from zerogap.svm.models import LinearModel
from zerogap.svm.settings import SvmSettings


class _LinearEstimator(SvmEstimator[LinearModel]):
    dual: bool | str

    coef_: Floats
    intercept_: Floats | float
    n_iter_: int

    def _settings(self) -> SvmSettings:
        require("dual", self.dual, self.dual in ("auto", True, False), "'auto', True or False")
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


class LinearSVC(SvmClassifier[LinearModel], _LinearEstimator):
    """Linear support vector classification.

    For each class against the rest, minimise penalty(w) + C·Σ loss(yᵢ·f(xᵢ)), where f(x) = w·x + b.
    Two classes make one such sub-problem.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        The penalty on w: ½‖w‖², or ‖w‖₁, which makes w sparse.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The loss of a row: max(0, 1 - y·f(x)), squared or not.
    C : float, default=1.0
        Weight of the losses against the penalty; finite. Larger values regularise less.
    dual : "auto" or bool, default="auto"
        Has no effect: every fit gives both the primal solution and a dual one that proves it.
    tol : float, default=1e-4
        Relative duality gap at which the fit stops.
    multi_class : {"ovr"}, default="ovr"
        Each class is fitted against the rest. There is no other choice.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    intercept_scaling : float, default=None
        By default the intercept is unpenalised. A number makes it the weight of a constant feature
        of that value, penalised like the others, as in LIBLINEAR.
    class_weight : dict or "balanced", default=None
        A factor on the penalty of each class, by label. "balanced" gives every class the same total
        weight.
    verbose : bool, default=False
        Whether to print the progress twice a second, and the certificate at the end.
    random_state : int or RandomState, default=None
        Seed for the solver's samples of rows. None is a fixed seed, so that fits repeat exactly.
    max_iter : int, default=1000
        Limit on Newton steps and passes of coordinate descent, or -1 for none.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    max_time : float, default=None
        Seconds after which the fit stops, with a usable model and a `ConvergenceWarning`.
    warm_start : bool, default=False
        Whether to start from the last fit. It changes the time, not the problem.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_weight_ : ndarray of shape (n_classes,)
        The factor that `class_weight` gave each class.
    coef_ : ndarray of shape (n_subproblems, n_features)
        The weights w. Predictions follow edits to them.
    intercept_ : ndarray of shape (n_subproblems,) or float
        The intercepts b, or 0.0 without `fit_intercept`.
    margin_ : ndarray of shape (n_subproblems,)
        The width of each margin, 2/‖w‖.
    certificate_ : SvmCertificate
        What the fit proved: primal and dual objectives, relative gap and KKT violation.
        ``certificate_[i]`` is sub-problem i's own.
    solver_ : str
        The route that the fit took.
    n_iter_ : int
        The most steps that any sub-problem took.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : LinearModel
        The fitted model as plain arrays, free of scikit-learn.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0, 0], [-1, 0], [2, 2], [3, 3]], ["a", "a", "b", "b"]
    >>> model = zg.LinearSVC(C=10).fit(X, y)
    >>> model.predict([[0, 1], [3, 2]]).tolist(), model.certificate_.ok
    (['a', 'b'], True)
    """

    _formulation = "linear_svc"
    multi_class: str

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        C: float = 1.0,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: ClassWeight = None,
        verbose: int = False,
        random_state: Seed = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def _settings(self) -> SvmSettings:
        require("multi_class", self.multi_class, self.multi_class == "ovr", "'ovr'")
        return super()._settings()

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix.

        Returns
        -------
        self
            The estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.LinearSVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1])
        >>> model.sparsify().coef_.nnz
        1
        """
        self.coef_ = sparse_like_sklearn(self.model_.planes)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again.

        Returns
        -------
        self
            The estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.LinearSVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1])
        >>> type(model.sparsify().densify().coef_)
        <class 'numpy.ndarray'>
        """
        self.coef_ = self.model_.planes
        return self


class LinearSVR(Regressor, _LinearEstimator):
    """Linear support vector regression.

    Minimise ½‖w‖² + C·Σ loss(yᵢ - f(xᵢ)), where f(x) = w·x + b.

    Parameters
    ----------
    C : float, default=1.0
        Weight of the losses against the penalty; finite. Larger values regularise less.
    epsilon : float, default=0.0
        Half the width of the tube: an error of up to this size, in the units of y, costs nothing.
    tol : float, default=1e-4
        Relative duality gap at which the fit stops.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        The loss of a residual r: max(0, abs(r) - epsilon), squared or not.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    intercept_scaling : float, default=None
        By default the intercept is unpenalised. A number makes it the weight of a constant feature
        of that value, penalised like the others, as in LIBLINEAR.
    dual : "auto" or bool, default="auto"
        Has no effect: every fit gives both the primal solution and a dual one that proves it.
    verbose : bool, default=False
        Whether to print the progress twice a second, and the certificate at the end.
    random_state : int or RandomState, default=None
        Seed for the solver's samples of rows. None is a fixed seed, so that fits repeat exactly.
    max_iter : int, default=1000
        Limit on Newton steps and passes of coordinate descent, or -1 for none.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    max_time : float, default=None
        Seconds after which the fit stops, with a usable model and a `ConvergenceWarning`.
    warm_start : bool, default=False
        Whether to start from the last fit. It changes the time, not the problem.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights w. Predictions follow edits to them.
    intercept_ : ndarray of shape (1,) or float
        The intercept b, or 0.0 without `fit_intercept`.
    margin_ : ndarray of shape (1,)
        The width of the margin, 2/‖w‖.
    certificate_ : SvmCertificate
        What the fit proved: primal and dual objectives, relative gap and KKT violation.
    solver_ : str
        The route that the fit took.
    n_iter_ : int
        The solver's steps.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : LinearModel
        The fitted model as plain arrays, free of scikit-learn.

    Examples
    --------
    >>> import zerogap as zg
    >>> model = zg.LinearSVR(C=100).fit([[0], [1], [2], [3], [4]], [1, 3, 50, 7, 9])
    >>> model.coef_.round(3).tolist(), model.intercept_.round(3).tolist()
    ([2.0], [1.0])
    """

    _formulation = "linear_svr"

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | str = "auto",
        verbose: int = False,
        random_state: Seed = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())
