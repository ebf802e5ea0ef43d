"""LinearRegression and Ridge, with scikit-learn's parameters and fitted attributes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin

from zerogap.arrays import Floats
from zerogap.certificate import LeastSquaresCertificate
from zerogap.data.validation import is_dask
from zerogap.errors import InputError
from zerogap.estimators.base import Estimator, Regressor, Seed, only_column
from zerogap.inference.covariance import classical, infer
from zerogap.least_squares import routes
from zerogap.least_squares.factor import EPSILON
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.objective import Trace
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.device import on_host

if TYPE_CHECKING:
    from zerogap.inference.result import Inference
    from zerogap.inference.summary import Summary

# scikit-learn's solvers all seek the same optimum. LSQR takes the steps of conjugate gradients, and
# its Cholesky, like our default, moves on to a stabler route where it must.
_SOLVER_ALIASES: dict[str, Any] = {"sparse_cg": "cg", "lsqr": "cg"} | dict.fromkeys(
    ("cholesky", "sag", "saga", "lbfgs"), "auto"
)
_RSS_TOLERANCE = 1e-9  # Relative to the spread of y: two fits to the same rows agree this well.


class LeastSquaresEstimator(MultiOutputMixin, Regressor, Estimator[LeastSquaresModel]):  # type: ignore[misc]
    coef_: Floats
    intercept_: float | Floats
    certificate_: LeastSquaresCertificate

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
        >>> zg.LinearRegression().fit([[0], [1]], [1, 3]).predict([[2]]).round(6).tolist()
        [5.0]
        """
        return self._applied("predict", X)

    def _coefficients(self, model: LeastSquaresModel) -> dict[str, Any]:
        return {"coef_": model.coef, "intercept_": model.intercept}

    def _edited(self, model: LeastSquaresModel) -> LeastSquaresModel:
        coef, intercept = np.asarray(self.coef_, float), np.asarray(self.intercept_, float)
        return replace(model, coef=coef, intercept=intercept[()])

    def _targets(self, y: Any) -> Any:
        """As scikit-learn's ridge estimators do, take a single column for a vector."""
        y = y if is_dask(y) else np.asarray(on_host(self._required(y)))
        return only_column(y) if y.shape[1:] == (1,) else y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _FixedPenalty(LeastSquaresEstimator):
    """What LinearRegression and Ridge share."""

    solver: Any
    n_iter_: int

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
        >>> zg.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6).tolist()
        [2.0]
        """
        return self._adopt(routes.fit(X, self._targets(y), sample_weight, self._settings()), X)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to the fit.

        The answer is that of one `fit` to all the rows so far. None of them are kept.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The further rows.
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
        >>> model = zg.LinearRegression().fit([[0], [1]], [1, 3])
        >>> model.partial_fit([[2], [3]], [4, 8]).coef_.round(6).tolist()
        [2.2]
        """
        earlier = self._checked(X) if hasattr(self, "model_") else None
        model = routes.partial_fit(earlier, X, self._targets(y), sample_weight, self._settings())
        if earlier is None:
            return self._adopt(model, X)
        self.model_ = model
        return self

    @property
    def trace_(self) -> Trace | tuple[Trace, ...]:
        """The path that "gd" or "newton" took; with several targets, one for each."""
        if not (traces := self.model_.traces):
            raise AttributeError("Only solver='gd' and solver='newton' keep a trace.")
        return traces[0] if self.model_.coef.ndim == 1 else traces

    def _alpha(self) -> float | tuple[float, ...]:
        return 0.0

    def _settings(self) -> LeastSquaresSettings:
        return LeastSquaresSettings(
            alpha=self._alpha(),
            fit_intercept=self.fit_intercept,
            positive=self.positive,
            solver=_SOLVER_ALIASES.get(str(self.solver), self.solver),
            learning_rate=self.learning_rate,
            max_iter=self.max_iter,
            tol=self.tol,
            n_jobs=self.n_jobs,
            device=self.device,
        )

    def _attributes(self, model: LeastSquaresModel) -> dict[str, Any]:
        return super()._attributes(model) | {"n_iter_": model.iterations}


class LinearRegression(_FixedPenalty):
    """Ordinary or weighted least squares.

    Minimise Σ weightᵢ·(yᵢ - xᵢ·coef - intercept)². Where columns are dependent, the shortest
    solution is taken.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    tol : float, default=1e-6
        Bound on the scaled gradient. A value above 1e-9 counts only with ``solver="cg"``.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    positive : bool, default=False
        Whether the coefficients must be at least zero.
    solver : {"auto", "normal", "qr", "svd", "newton", "gd", "cg"}, default="auto"
        The normal equations, QR, the SVD, Newton's method, gradient descent or conjugate gradients.
        "auto" takes the fastest that is accurate for the data.
    learning_rate : float, default=None
        The step of ``solver="gd"``. By default, an exact line search.
    max_iter : int, default=None
        Limit on the steps of "gd" (by default 100,000) and of "cg".
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients. Predictions follow edits to them.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0 without `fit_intercept`.
    rank_ : int or None
        The rank of X, centred if there is an intercept. None if X was too large to factor.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        The singular values of that matrix.
    dependent_columns_ : list
        The names, or else positions, of the columns whose coefficients the data do not determine.
    certificate_ : LeastSquaresCertificate
        What the fit proved: the scaled gradient, with the rank and condition number of X.
    solver_ : str
        The route that the fit took.
    n_iter_ : int
        The solver's steps: 1 for a direct solver.
    trace_ : Trace or tuple of Trace
        After "gd" or "newton": the ``losses``, ``gradient_norms`` and ``thetas`` of the steps, for
        each target.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : LeastSquaresModel
        The fitted model as plain arrays, free of scikit-learn.

    See Also
    --------
    ols : The same fit from a formula, with standard errors.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[5, 2], [5, 3], [7, 2], [7, 3]], [5, 6.5, 6.5, 7]
    >>> model = zg.LinearRegression().fit(X, y)
    >>> model.coef_.round(6).tolist(), model.certificate_.ok
    ([0.5, 1.0], True)
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        solver: str = "auto",
        learning_rate: float | None = None,
        max_iter: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    @property
    def rank_(self) -> int | None:
        """The rank of X, centred if there is an intercept."""
        return self.model_.rank

    @property
    def singular_(self) -> Floats:
        """The singular values of X, centred if there is an intercept."""
        if (values := self.model_.singular()) is None:
            raise AttributeError("This X was too large to factor, so it has no singular values.")
        return values

    @property
    def dependent_columns_(self) -> list[Any]:
        """The names, or else the positions, of the columns whose coefficients are undetermined."""
        names = getattr(self, "feature_names_in_", range(self.model_.n_features))
        return [names[place - 1] for place in self.model_.unidentified if place > 0]

    def inference(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, **errors: Any
    ) -> "Inference":
        """Compute standard errors and tests.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), default=None
            The rows of the fit. All but the classical errors need them again.
        y : array-like of shape (n_samples,), default=None
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        **errors : dict
            The options ``cov_type``, ``cluster``, ``maxlags``, ``use_t`` and ``freq_weights`` of
            `ols`.

        Returns
        -------
        Inference
            The estimates with their errors, under statsmodels' names.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
        >>> zg.LinearRegression().fit(X, y).inference().bse.round(3).tolist()
        [0.794, 0.424]
        """
        names = getattr(self, "feature_names_in_", None)
        if X is None:
            if errors not in ({}, {"cov_type": "nonrobust"}):
                raise InputError(f"{', '.join(errors)} needs the fitted rows: pass X and y too.")
            return classical(self.model_, names)
        model = self._checked(X)
        settings = replace(model.settings, solver="auto", learning_rate=None)
        found = infer(X, self._required(y), sample_weight, settings, names=names, **errors)
        spread = found.ssr + found.ess + EPSILON * float(np.vdot(y, y))
        if abs(found.ssr - model.residual_squares[0]) > _RSS_TOLERANCE * spread:
            raise InputError("These are not the rows and weights that the model was fitted to.")
        return found

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        alpha: float = 0.05,
        **errors: Any,
    ) -> "Summary":
        """Tabulate the result of `inference`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), default=None
            The rows of the fit. All but the classical errors need them again.
        y : array-like of shape (n_samples,), default=None
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        alpha : float, default=0.05
            The confidence intervals have the level ``1 - alpha``.
        **errors : dict
            The options ``cov_type``, ``cluster``, ``maxlags``, ``use_t`` and ``freq_weights`` of
            `ols`.

        Returns
        -------
        Summary
            A table that prints as text.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
        >>> "HC1" in str(zg.LinearRegression().fit(X, y).summary(X, y, cov_type="HC1"))
        True
        """
        return self.inference(X, y, sample_weight, **errors).summary(alpha)

    def _targets(self, y: Any) -> Any:
        return self._required(y)


class Ridge(_FixedPenalty):
    """Least squares with an L2 penalty.

    Minimise Σ weightᵢ·(yᵢ - xᵢ·coef - intercept)² + α·‖coef‖².

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The penalty α, at least 0.
    fit_intercept : bool, default=True
        Whether the model has an intercept, which is never penalised.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    max_iter : int, default=None
        Limit on the steps of "gd" (by default 100,000) and of "cg".
    tol : float, default=1e-4
        Bound on the scaled gradient. A value above 1e-9 counts only with ``solver="cg"``.
    solver : {"auto", "normal", "qr", "svd", "newton", "gd", "cg"}, default="auto"
        The normal equations, QR, the SVD, Newton's method, gradient descent or conjugate gradients.
        "auto" takes the fastest that is accurate for the data. Of scikit-learn's names, "lsqr" and
        "sparse_cg" mean "cg", and the others "auto".
    positive : bool, default=False
        Whether the coefficients must be at least zero.
    random_state : int or RandomState, default=None
        Has no effect: no solver is random.
    learning_rate : float, default=None
        The step of ``solver="gd"``. By default, an exact line search.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients. Predictions follow edits to them.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0 without `fit_intercept`.
    certificate_ : LeastSquaresCertificate
        What the fit proved: the scaled gradient, with the rank and condition number of X.
    solver_ : str
        The route that the fit took.
    n_iter_ : int
        The solver's steps: 1 for a direct solver.
    trace_ : Trace or tuple of Trace
        After "gd" or "newton": the ``losses``, ``gradient_norms`` and ``thetas`` of the steps, for
        each target.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : LeastSquaresModel
        The fitted model as plain arrays, free of scikit-learn.

    See Also
    --------
    RidgeCV : Chooses alpha by cross-validation.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[5, 2], [5, 3], [7, 2], [7, 3]], [5, 6.5, 6.5, 7]
    >>> zg.Ridge(alpha=1).fit(X, y).coef_.round(6).tolist()
    [0.4, 0.5]
    """

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Seed = None,
        learning_rate: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def _alpha(self) -> float | tuple[float, ...]:
        """One number, or one for each target."""
        if isinstance(self.alpha, float):
            return self.alpha
        alphas = np.ravel(self.alpha).tolist()
        return alphas[0] if len(alphas) == 1 else tuple(alphas)
