"""SVCCV and SVRCV: SVC and SVR that choose their own C and gamma by cross-validation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block
from zerogap.data.distributed import cluster_map, collected
from zerogap.data.validation import as_labels
from zerogap.errors import InputError
from zerogap.estimators.base import Regressor, Seed
from zerogap.estimators.kernel_base import KernelClassifier, KernelEstimator, KernelParameter
from zerogap.estimators.kernel_svm import SVC, SVR
from zerogap.estimators.search import Metadata, Scoring, SearchMixin
from zerogap.estimators.svm import ClassWeight, ProgressPrinter
from zerogap.fitted import Fitted
from zerogap.formats.zg import SavedEstimator
from zerogap.kernels.given import checked_asymmetry, dense_kernel
from zerogap.kernels.specs import kernels_with
from zerogap.params import is_whole
from zerogap.svm.family import fit, fit_path
from zerogap.svm.models import KernelModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import prepare
from zerogap.tuning import folds
from zerogap.tuning.grid import Axes, default_values
from zerogap.tuning.search import Search, Validation, search

Grid = int | Iterable[float | str] | None


class _Tuned(SearchMixin, KernelEstimator):
    _plain: ClassVar[type[SVC | SVR]]  # The estimator that each cell of the grid is.

    Cs_: list[Any]
    gammas_: list[Any] | None
    scores_: Floats
    class_weighted_: bool

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Search the grid, then fit all the rows with its best cell.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The training rows. A Dask collection is brought into memory.
        y : array-like of shape (n_samples,)
            The labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row, in the fits and the scores.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for the splitter.
        **params : dict
            Metadata that scikit-learn routes to `cv` and `scoring`.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0], [4], [1], [5], [2], [6]], [0, 1, 0, 1, 0, 1]
        >>> zg.SVCCV(Cs=[1, 10], gammas=[0.1], cv=3).fit(X, y).scores_.shape
        (2, 1, 3)
        """
        X, y, sample_weight, groups, *routed = collected(
            X=X, y=y, sample_weight=sample_weight, groups=groups, **params
        )
        params = dict(zip(params, routed, strict=True))
        settings, y = self._settings(), self._targets(y)
        rows = _checked_rows(X, y, sample_weight, settings)
        axes, growing = self._axes(rows, settings)
        validation = self._validation(rows, settings, self._metadata(rows, groups, params))
        printer = ProgressPrinter() if self.verbose else None
        found = search(validation, settings, axes, growing, printer, cluster_map())
        model: Any = fit(rows.X, rows.y, rows.weights, replace(settings, **found.best))
        self.Cs_, self.gammas_ = found.axes["C"], found.axes.get("gamma")
        self.scores_ = found.scores
        self.class_weighted_ = self.scoring is None and bool(settings.class_weight)
        return self._adopt(model, X)

    def _axes(self, rows: Block, settings: SvmSettings) -> tuple[Axes, list[str]]:
        """The grid, and the parameters along which it may grow."""
        given = {"C": self.Cs, "gamma": self.gammas}
        with_gamma = kernels_with("gamma")
        if settings.kernel not in with_gamma and given.pop("gamma") is not None:
            raise InputError(f"The 'gammas' parameter is only for the kernels {with_gamma}.")
        axes = {name: _axis(name, values, rows, settings) for name, values in given.items()}
        return axes, [name for name, values in given.items() if values is None]

    def _validation(self, rows: Block, settings: SvmSettings, metadata: Metadata) -> Validation:
        splits = self._splits(rows, metadata)
        if self.scoring is not None:
            scorer = _Scorer(self._scorer(), self._plain, self._plain_parameters())
            arguments = [metadata.for_scorer(held_out, len(rows.y)) for _, held_out in splits]
            return Validation(rows, splits, scorer, fit_path, score_arguments=arguments)
        if settings.classifies:
            return Validation(rows, splits, folds.accuracy_for(rows, splits, settings), fit_path)
        return Validation(rows, splits, folds.r2_for(rows, splits), fit_path)

    def _plain_parameters(self) -> dict[str, Any]:
        names = self._plain._get_param_names()
        return {name: value for name, value in vars(self).items() if name in names}

    def _as_fitted(self) -> Fitted:
        return replace(super()._as_fitted(), search=self.search_)

    def _to_record(self) -> SavedEstimator:
        """A splitter or a scorer is code, so a file keeps only its description."""
        saved = super()._to_record()
        for name in ("cv", "scoring"):
            if not isinstance(value := saved.parameters[name], Integral | str | None):
                saved.parameters[name] = f"an unsaved {type(value).__name__}"
        for name in ("Cs", "gammas"):
            if np.iterable(values := saved.parameters[name]):
                saved.parameters[name] = list(values)
        return saved

    @property
    def search_(self) -> Search:
        """The grid and its scores."""
        self.model_  # noqa: B018  It raises if there has been no fit.
        axes = {"C": self.Cs_} | ({"gamma": self.gammas_} if self.gammas_ else {})
        measure = self.scoring or ("accuracy" if self._plain is SVC else "R²")
        if getattr(self, "class_weighted_", False):  # Not every stored model has it.
            measure = folds.CLASS_WEIGHTED
        return Search(axes, self.scores_, measure if isinstance(measure, str) else "score")

    @property
    def best_index_(self) -> int:
        """The best cell's position in `cv_results_`."""
        return self.search_.best_index

    @property
    def best_params_(self) -> dict[str, Any]:
        """The best C and gamma."""
        return self.search_.best

    @property
    def best_score_(self) -> float:
        """The best cell's mean score on held-out rows."""
        return float(self.search_.means.flat[self.best_index_])

    @property
    def best_estimator_(self) -> SVC | SVR:
        """The refitted model, as a plain SVC or SVR."""
        estimator = _estimator_of(self.model_, self._plain, self._plain_parameters())
        if hasattr(self, "feature_names_in_"):
            estimator.feature_names_in_ = self.feature_names_in_
        return estimator

    @property
    def n_splits_(self) -> int:
        """The number of folds."""
        return int(self.search_.scores.shape[-1])

    @property
    def cv_results_(self) -> dict[str, Any]:
        """GridSearchCV's columns, in its order of cells, without the times."""
        found = self.search_
        cells, table = found.cells, found.scores.reshape(-1, self.n_splits_)
        losses = -np.nan_to_num(table.mean(1), nan=-np.inf)
        return {
            **{f"param_{name}": _column([cell[name] for cell in cells]) for name in found.axes},
            "params": cells,
            **{f"split{fold}_test_score": column for fold, column in enumerate(table.T)},
            "mean_test_score": table.mean(1),
            "std_test_score": table.std(1),
            "rank_test_score": 1 + np.sort(losses).searchsorted(losses),
        }


class SVCCV(_Tuned, KernelClassifier):
    """Support vector classification that chooses C and gamma by cross-validation.

    It scores a grid of `SVC` models, which share their work, and then fits all the rows with the
    best. `max_time` and `max_iter` limit each fit, not the search.

    Parameters
    ----------
    Cs : int or list of float, default=None
        The values of C to try, or their number. By default they come from the data's scale, and the
        grid grows while the best lies on its edge.
    gammas : int or list, default=None
        Likewise for gamma, if the kernel has one. A list may hold "scale" and "auto".
    cv : int, splitter or iterable of (train, test) indices, default=None
        The folds, as for ``GridSearchCV``. By default five, stratified and not shuffled.
    scoring : str or callable, default=None
        A scikit-learn scorer, or its name. By default accuracy, which counts `class_weight`.
    kernel : str or callable, default="rbf"
        The kernel K: "rbf", "laplacian", "linear", "poly", "sigmoid", "chi2", "tanimoto", "cosine"
        or "precomputed". With the last, X holds its values, with a column for each training row. A
        callable maps two matrices of rows to the matrix of their values.
    degree : int, default=3
        Degree of the polynomial kernel.
    coef0 : float, default=0.0
        Constant term of the polynomial and sigmoid kernels.
    shrinking : bool, default=True
        Whether to set aside multipliers that stay at a bound. It changes the time, not the problem.
    probability : bool, default=False
        Whether to fit Platt's sigmoids, by three-fold cross-validation, for `predict_proba`. They
        have no say in `predict`.
    tol : float, default=1e-3
        Largest KKT violation at which the fit stops, as in LIBSVM.
    cache_size : float, default=None
        Megabytes for cached kernel values. By default, a quarter of the free memory.
    class_weight : dict or "balanced", default=None
        A factor on the penalty of each class, by label. "balanced" gives every class the same total
        weight.
    verbose : bool, default=False
        Whether to print the progress of the search.
    max_iter : int, default=-1
        Limit on the solver's steps, or -1 for none.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class or for each pair of classes.
    break_ties : bool, default=True
        Whether decision values break a tied vote. If not, the first class wins, as in LIBSVM.
    random_state : int or RandomState, default=None
        Seed for the folds of `probability`. None is a fixed seed, so that fits repeat exactly.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    max_time : float, default=None
        Seconds after which the fit stops, with a usable model and a `ConvergenceWarning`.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.
    n_centers : int, default=None
        Fit the same objective over the span of at most this many training rows, in time that is
        linear in the rows. They stand in for the support vectors, `tol` then bounds the relative
        duality gap, and the fit runs on the CPU. None is the exact model.

    Attributes
    ----------
    best_params_ : dict
        The best C and gamma. Of equal cells of the grid, the first wins.
    best_score_ : float
        Their mean score on held-out rows.
    best_index_ : int
        Their position in `cv_results_`.
    best_estimator_ : SVC
        The final model, whose attributes follow.
    cv_results_ : dict of ndarray
        The columns of ``GridSearchCV``, without the times.
    n_splits_ : int
        The number of folds.
    Cs_ : list of float
        The values of C that were tried.
    gammas_ : list or None
        The values of gamma that were tried, if the kernel has one.
    scores_ : ndarray of shape (n_Cs, n_gammas, n_splits)
        The held-out scores. A kernel without gamma has no such axis.
    class_weighted_ : bool
        Whether the scores count the class weights.
    search_ : Search
        The grid and its scores as one object, which `explain` draws.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_weight_ : ndarray of shape (n_classes,)
        The factor that `class_weight` gave each class.
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in X, grouped by class.
    support_vectors_ : {ndarray, sparse matrix} of shape (n_SV, n_features)
        The support vectors. Empty for a precomputed kernel.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors of each class.
    dual_coef_ : {ndarray, sparse matrix} of shape (n_classes - 1, n_SV)
        The support vectors' coefficients, in LIBSVM's layout. Predictions follow edits to it.
    coef_ : {ndarray, sparse matrix} of shape (n_pairs, n_features)
        The weights w of each pair of classes. Only for the linear kernel, and read-only.
    intercept_ : ndarray of shape (n_pairs,)
        The constant in f of each pair, in the order (0, 1), (0, 2) … (1, 2) … of `classes_`.
    probA_ : ndarray of shape (n_pairs,)
        The slopes of Platt's sigmoids. Empty without `probability`.
    probB_ : ndarray of shape (n_pairs,)
        Their offsets.
    gamma_ : float
        The number that the kernel's gamma came to.
    margin_ : ndarray of shape (n_pairs,)
        The width of each pair's margin, 2/‖w‖.
    certificate_ : SvmCertificate
        What the fit proved: primal and dual objectives, relative gap and KKT violation.
        ``certificate_[i]`` is pair i's own.
    fit_status_ : int
        0 if the certificate is ``ok``, and otherwise 1.
    solver_ : str
        The route that the fit took.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps for each pair.
    shape_fit_ : tuple of int
        The shape of X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : KernelModel
        The fitted model as plain arrays, free of scikit-learn.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[x] for x in range(12)], [0] * 4 + [1] * 4 + [0] * 4
    >>> folds = [(range(0, 12, 2), range(1, 12, 2))]
    >>> model = zg.SVCCV(Cs=[0.01, 100], gammas=[0.1], cv=folds).fit(X, y)
    >>> model.best_params_, model.predict([[1], [6]]).tolist()
    ({'C': 100, 'gamma': 0.1}, [0, 1])
    """

    _formulation = "svc"
    _plain = SVC

    def __init__(
        self,
        *,
        Cs: Grid = None,
        gammas: Grid = None,
        cv: Any = None,
        scoring: Scoring = None,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: ClassWeight = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Seed = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        device: str = "cpu",
        n_centers: int | None = None,
    ) -> None:
        self._keep_parameters(locals())


class SVRCV(Regressor, _Tuned):
    """Support vector regression that chooses C and gamma by cross-validation.

    It scores a grid of `SVR` models, which share their work, and then fits all the rows with the
    best. `max_time` and `max_iter` limit each fit, not the search.

    Parameters
    ----------
    Cs : int or list of float, default=None
        The values of C to try, or their number. By default they come from the data's scale, and the
        grid grows while the best lies on its edge.
    gammas : int or list, default=None
        Likewise for gamma, if the kernel has one. A list may hold "scale" and "auto".
    cv : int, splitter or iterable of (train, test) indices, default=None
        The folds, as for ``GridSearchCV``. By default five, not shuffled.
    scoring : str or callable, default=None
        A scikit-learn scorer, or its name. By default R².
    epsilon : float, default=0.1
        Half the width of the tube: an error of up to this size, in the units of y, costs nothing.
    kernel : str or callable, default="rbf"
        The kernel K: "rbf", "laplacian", "linear", "poly", "sigmoid", "chi2", "tanimoto", "cosine"
        or "precomputed". With the last, X holds its values, with a column for each training row. A
        callable maps two matrices of rows to the matrix of their values.
    degree : int, default=3
        Degree of the polynomial kernel.
    coef0 : float, default=0.0
        Constant term of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        Largest KKT violation at which the fit stops, as in LIBSVM.
    shrinking : bool, default=True
        Whether to set aside multipliers that stay at a bound. It changes the time, not the problem.
    cache_size : float, default=None
        Megabytes for cached kernel values. By default, a quarter of the free memory.
    verbose : bool, default=False
        Whether to print the progress of the search.
    max_iter : int, default=-1
        Limit on the solver's steps, or -1 for none.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    max_time : float, default=None
        Seconds after which the fit stops, with a usable model and a `ConvergenceWarning`.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.
    n_centers : int, default=None
        Fit the same objective over the span of at most this many training rows, in time that is
        linear in the rows. They stand in for the support vectors, `tol` then bounds the relative
        duality gap, and the fit runs on the CPU. None is the exact model.

    Attributes
    ----------
    best_params_ : dict
        The best C and gamma. Of equal cells of the grid, the first wins.
    best_score_ : float
        Their mean score on held-out rows.
    best_index_ : int
        Their position in `cv_results_`.
    best_estimator_ : SVR
        The final model, whose attributes follow.
    cv_results_ : dict of ndarray
        The columns of ``GridSearchCV``, without the times.
    n_splits_ : int
        The number of folds.
    Cs_ : list of float
        The values of C that were tried.
    gammas_ : list or None
        The values of gamma that were tried, if the kernel has one.
    scores_ : ndarray of shape (n_Cs, n_gammas, n_splits)
        The held-out scores. A kernel without gamma has no such axis.
    class_weighted_ : bool
        Always false, as there are no classes.
    search_ : Search
        The grid and its scores as one object, which `explain` draws.
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in X.
    support_vectors_ : {ndarray, sparse matrix} of shape (n_SV, n_features)
        The support vectors. Empty for a precomputed kernel.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : {ndarray, sparse matrix} of shape (1, n_SV)
        The support vectors' coefficients in f. Predictions follow edits to it.
    coef_ : {ndarray, sparse matrix} of shape (1, n_features)
        The weights w. Only for the linear kernel, and read-only.
    intercept_ : ndarray of shape (1,)
        The constant in f. Predictions follow edits to it.
    gamma_ : float
        The number that the kernel's gamma came to.
    margin_ : ndarray of shape (1,)
        The width of the margin, 2/‖w‖.
    certificate_ : SvmCertificate
        What the fit proved: primal and dual objectives, relative gap and KKT violation.
    fit_status_ : int
        0 if the certificate is ``ok``, and otherwise 1.
    solver_ : str
        The route that the fit took.
    n_iter_ : int
        The solver's steps.
    shape_fit_ : tuple of int
        The shape of X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : KernelModel
        The fitted model as plain arrays, free of scikit-learn.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[x] for x in range(10)], [2 * x for x in range(10)]
    >>> zg.SVRCV(Cs=[0.001, 10], kernel="linear").fit(X, y).best_params_
    {'C': 10}
    """

    _formulation = "svr"
    _plain = SVR
    n_iter_: int

    def __init__(
        self,
        *,
        Cs: Grid = None,
        gammas: Grid = None,
        cv: Any = None,
        scoring: Scoring = None,
        epsilon: float = 0.1,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        device: str = "cpu",
        n_centers: int | None = None,
    ) -> None:
        self._keep_parameters(locals())


def _checked_rows(X: Any, y: Any, weights: Any, settings: SvmSettings) -> Block:
    """Faults are named here, by their place in the whole data and not in some fold."""
    training = prepare(X, y, weights, settings)
    X, n_rows = training.X, len(training.y)
    if settings.kernel == "precomputed":
        checked_asymmetry(X := dense_kernel(X, (n_rows, n_rows)))
    y = as_labels(y, n_rows) if settings.classifies else training.y
    return Block(X, y, None if weights is None else training.weights)


def _axis(name: str, given: Any, rows: Block, settings: SvmSettings) -> list[Any]:
    if given is None or is_whole(given, least=1):
        return default_values(name, rows, settings, int(given or 0))
    if isinstance(given, str) or not np.iterable(given) or not len(values := list(given)):
        raise InputError(f"The '{name}s' parameter must list values, or count them; got {given!r}.")
    for value in values:
        replace(settings, **{name: value})  # It refuses a bad one.
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _column(values: list[Any]) -> Any:
    return np.array(values, None if all(isinstance(value, Real) for value in values) else object)


def _estimator_of(
    model: KernelModel, plain: type[SVC | SVR], parameters: dict[str, Any]
) -> SVC | SVR:
    estimator = plain(**parameters, C=model.settings.C, gamma=model.settings.gamma)
    estimator.model_ = model
    return estimator


@dataclass(frozen=True)
class _Scorer:
    """One of scikit-learn's scorers, as a function of a core model."""

    scorer: Any
    plain: type[SVC | SVR]
    parameters: dict[str, Any]

    def __call__(self, model: KernelModel, rows: Block, **metadata: Any) -> Any:
        return self.scorer(
            _estimator_of(model, self.plain, self.parameters), rows.X, rows.y, **metadata
        )
