"""SVC, NuSVC, SVR, NuSVR and OneClassSVM: their parameters and their reference.

Pickles and skops' lists of trusted types name them by this module.
"""

from typing import Any, Self

from sklearn.base import OutlierMixin

from zerogap.arrays import Array, Floats
from zerogap.estimators.base import Regressor, Seed
from zerogap.estimators.kernel_base import KernelClassifier, KernelEstimator, KernelParameter
from zerogap.estimators.svm import ClassWeight


class SVC(KernelClassifier):
    """C-support vector classification.

    For each pair of classes, minimise ½‖w‖² + C·Σ max(0, 1 - yᵢ·f(xᵢ)), where f(x) = w·φ(x) + b and
    φ(x)·φ(z) = K(x, z). The pairs then vote.

    Parameters
    ----------
    C : float, default=1.0
        Penalty for each unit by which a row misses its margin. Larger values regularise less.
        ``np.inf`` fits a hard margin, or raises `NotSeparableError`.
    kernel : str or callable, default="rbf"
        The kernel K: "rbf", "laplacian", "linear", "poly", "sigmoid", "chi2", "tanimoto", "cosine"
        or "precomputed". With the last, X holds its values, with a column for each training row. A
        callable maps two matrices of rows to the matrix of their values.
    degree : int, default=3
        Degree of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Coefficient of the distance or dot product in the kernel. "scale" is
        ``1 / (n_features * X.var())``, times ``X.mean()`` for "chi2".
        "auto" is ``1 / n_features``.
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
        Whether to print the progress twice a second, and the certificate at the end.
    max_iter : int, default=-1
        Limit on the solver's steps, or -1 for none.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class or for each pair of classes.
    break_ties : bool, default=True
        Whether decision values break a tied vote. If not, the first class wins, as in LIBSVM.
    random_state : int or RandomState, default=None
        Seed for the folds of `probability`, and for samples of rows that are not in memory. None is
        a fixed seed, so that fits repeat exactly.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    max_time : float, default=None
        Seconds after which the fit stops, with a usable model and a `ConvergenceWarning`.
    warm_start : bool, default=False
        Whether to start from the last fit. It changes the time, not the problem.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.
    n_centers : int, default=None
        Fit the same objective over the span of at most this many training rows, in time that is
        linear in the rows. They stand in for the support vectors, `tol` then bounds the relative
        duality gap, and the fit runs on the CPU. None is the exact model.

    Attributes
    ----------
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

    See Also
    --------
    SVCCV : Chooses C and gamma by cross-validation.
    LinearSVC : For many rows and no kernel.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0, 0], [-1, 0], [2, 2], [3, 3]], ["a", "a", "b", "b"]
    >>> model = zg.SVC(kernel="linear", C=10).fit(X, y)
    >>> model.predict([[0, 1], [3, 2]]).tolist(), model.certificate_.ok
    (['a', 'b'], True)
    >>> model.support_.tolist(), model.margin_.round(3).tolist()
    ([0, 2], [2.828])
    """

    _formulation = "svc"

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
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
        warm_start: bool = False,
        device: str = "cpu",
        n_centers: int | None = None,
    ) -> None:
        self._keep_parameters(locals())


class NuSVC(KernelClassifier):
    """Nu-support vector classification.

    As `SVC`, with the share `nu` in place of the penalty C (Schölkopf, Smola, Williamson and
    Bartlett, 2000).

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]: an upper bound on the share of margin errors, and a lower bound on the share of
        support vectors.
    kernel : str or callable, default="rbf"
        The kernel K: "rbf", "laplacian", "linear", "poly", "sigmoid", "chi2", "tanimoto", "cosine"
        or "precomputed". With the last, X holds its values, with a column for each training row. A
        callable maps two matrices of rows to the matrix of their values.
    degree : int, default=3
        Degree of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Coefficient of the distance or dot product in the kernel. "scale" is
        ``1 / (n_features * X.var())``, times ``X.mean()`` for "chi2".
        "auto" is ``1 / n_features``.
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
        Whether to print the progress twice a second, and the certificate at the end.
    max_iter : int, default=-1
        Limit on the solver's steps, or -1 for none.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class or for each pair of classes.
    break_ties : bool, default=True
        Whether decision values break a tied vote. If not, the first class wins, as in LIBSVM.
    random_state : int or RandomState, default=None
        Seed for the folds of `probability`, and for samples of rows that are not in memory. None is
        a fixed seed, so that fits repeat exactly.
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
    >>> X, y = [[0, 0], [-1, 0], [2, 2], [3, 3]], ["a", "a", "b", "b"]
    >>> model = zg.NuSVC(nu=0.5).fit(X, y)
    >>> model.predict([[0, 1], [3, 2]]).tolist(), model.certificate_.ok
    (['a', 'b'], True)
    """

    _formulation = "nu_svc"

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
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
        warm_start: bool = False,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())


class SVR(Regressor, KernelEstimator):
    """Epsilon-support vector regression.

    Minimise ½‖w‖² + C·Σ max(0, abs(yᵢ - f(xᵢ)) - epsilon), where f(x) = w·φ(x) + b and φ(x)·φ(z) =
    K(x, z).

    Parameters
    ----------
    C : float, default=1.0
        Penalty for each unit by which a row lies outside the tube. Larger values regularise less.
        ``np.inf`` fits a tube that holds every row, or raises `NotSeparableError`.
    epsilon : float, default=0.1
        Half the width of the tube: an error of up to this size, in the units of y, costs nothing.
    kernel : str or callable, default="rbf"
        The kernel K: "rbf", "laplacian", "linear", "poly", "sigmoid", "chi2", "tanimoto", "cosine"
        or "precomputed". With the last, X holds its values, with a column for each training row. A
        callable maps two matrices of rows to the matrix of their values.
    degree : int, default=3
        Degree of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Coefficient of the distance or dot product in the kernel. "scale" is
        ``1 / (n_features * X.var())``, times ``X.mean()`` for "chi2".
        "auto" is ``1 / n_features``.
    coef0 : float, default=0.0
        Constant term of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        Largest KKT violation at which the fit stops, as in LIBSVM.
    shrinking : bool, default=True
        Whether to set aside multipliers that stay at a bound. It changes the time, not the problem.
    cache_size : float, default=None
        Megabytes for cached kernel values. By default, a quarter of the free memory.
    verbose : bool, default=False
        Whether to print the progress twice a second, and the certificate at the end.
    max_iter : int, default=-1
        Limit on the solver's steps, or -1 for none.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    max_time : float, default=None
        Seconds after which the fit stops, with a usable model and a `ConvergenceWarning`.
    warm_start : bool, default=False
        Whether to start from the last fit. It changes the time, not the problem.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.
    n_centers : int, default=None
        Fit the same objective over the span of at most this many training rows, in time that is
        linear in the rows. They stand in for the support vectors, `tol` then bounds the relative
        duality gap, and the fit runs on the CPU. None is the exact model.

    Attributes
    ----------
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

    See Also
    --------
    SVRCV : Chooses C and gamma by cross-validation.
    LinearSVR : For many rows and no kernel.

    Examples
    --------
    >>> import zerogap as zg
    >>> model = zg.SVR(kernel="linear", C=100, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.predict([[0], [2]]).round(3).tolist(), model.certificate_.ok
    ([0.5, 3.5], True)
    """

    _formulation = "svr"
    n_iter_: int

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        n_centers: int | None = None,
    ) -> None:
        self._keep_parameters(locals())


class NuSVR(Regressor, KernelEstimator):
    """Nu-support vector regression.

    As `SVR`, but the fit chooses the width of the tube (Schölkopf, Smola, Williamson and Bartlett,
    2000).

    Parameters
    ----------
    C : float, default=1.0
        Penalty for rows outside the tube, and for its width. ``np.inf`` fits a function through
        every row, or raises `NotSeparableError`.
    nu : float, default=0.5
        In (0, 1]: an upper bound on the share of rows outside the tube, and a lower bound on the
        share of support vectors.
    kernel : str or callable, default="rbf"
        The kernel K: "rbf", "laplacian", "linear", "poly", "sigmoid", "chi2", "tanimoto", "cosine"
        or "precomputed". With the last, X holds its values, with a column for each training row. A
        callable maps two matrices of rows to the matrix of their values.
    degree : int, default=3
        Degree of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Coefficient of the distance or dot product in the kernel. "scale" is
        ``1 / (n_features * X.var())``, times ``X.mean()`` for "chi2".
        "auto" is ``1 / n_features``.
    coef0 : float, default=0.0
        Constant term of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        Largest KKT violation at which the fit stops, as in LIBSVM.
    shrinking : bool, default=True
        Whether to set aside multipliers that stay at a bound. It changes the time, not the problem.
    cache_size : float, default=None
        Megabytes for cached kernel values. By default, a quarter of the free memory.
    verbose : bool, default=False
        Whether to print the progress twice a second, and the certificate at the end.
    max_iter : int, default=-1
        Limit on the solver's steps, or -1 for none.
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
    >>> model = zg.NuSVR(kernel="linear", C=100).fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.predict([[4]]).round(3).tolist(), model.certificate_.ok
    ([9.0], True)
    """

    _formulation = "nu_svr"
    n_iter_: int

    def __init__(
        self,
        *,
        C: float = 1.0,
        nu: float = 0.5,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())


class OneClassSVM(OutlierMixin, KernelEstimator):  # type: ignore[misc]
    """Novelty detection by a one-class support vector machine.

    Find a region that holds most of the rows, by separating them from the origin in feature space
    (Schölkopf, Platt, Shawe-Taylor, Smola and Williamson, 2001).

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]: an upper bound on the share of rows outside the region, and a lower bound on the
        share of support vectors.
    kernel : str or callable, default="rbf"
        The kernel K: "rbf", "laplacian", "linear", "poly", "sigmoid", "chi2", "tanimoto", "cosine"
        or "precomputed". With the last, X holds its values, with a column for each training row. A
        callable maps two matrices of rows to the matrix of their values.
    degree : int, default=3
        Degree of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Coefficient of the distance or dot product in the kernel. "scale" is
        ``1 / (n_features * X.var())``, times ``X.mean()`` for "chi2".
        "auto" is ``1 / n_features``.
    coef0 : float, default=0.0
        Constant term of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        Largest KKT violation at which the fit stops, as in LIBSVM.
    shrinking : bool, default=True
        Whether to set aside multipliers that stay at a bound. It changes the time, not the problem.
    cache_size : float, default=None
        Megabytes for cached kernel values. By default, a quarter of the free memory.
    verbose : bool, default=False
        Whether to print the progress twice a second, and the certificate at the end.
    max_iter : int, default=-1
        Limit on the solver's steps, or -1 for none.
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
    offset_ : ndarray of shape (1,)
        What `decision_function` subtracts from `score_samples`.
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
    >>> model = zg.OneClassSVM(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3], [4]])
    >>> model.predict([[2], [9]]).tolist()
    [1, -1]
    """

    _formulation = "one_class"
    n_iter_: int

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the region, and prove how close to optimal it is.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The training rows, in memory or in a Dask collection.
        y : None
            Not used.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.OneClassSVM().fit([[0], [1], [2], [3]]).certificate_.ok
        True
        """
        return super().fit(X, y, sample_weight)

    def _targets(self, y: Any) -> None:
        return None

    def decision_function(self, X: Any) -> Array:
        """Score each row: positive inside the region, and negative outside.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples,)
            The decision values.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.OneClassSVM(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3], [4]])
        >>> (model.decision_function([[2], [9]]) > 0).tolist()
        [True, False]
        """
        return self._applied("decision_function", X)

    def score_samples(self, X: Any) -> Array:
        """Score each row, before `offset_` is subtracted.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower scores are more novel.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.OneClassSVM(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3], [4]])
        >>> (model.score_samples([[2], [9]]) > model.offset_).tolist()
        [True, False]
        """
        scores: Array = self.decision_function(X) + self.offset_
        return scores

    @property
    def offset_(self) -> Floats:
        """What `decision_function` subtracts from `score_samples`."""
        return -self.model_.intercept
