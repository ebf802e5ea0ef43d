"""Each estimator, patched, against plain scikit-learn: attributes, predictions, warnings, draws."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold

import zerogap as zg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(301, 5)) + 0.5
Y = X @ [1, -2, 0, 0.5, 0] + 3 + RNG.normal(size=len(X))
WEIGHTS = RNG.uniform(0.5, 3, len(X))
NEW = RNG.normal(size=(400, 5)) + 0.5
MANY = RNG.normal(size=(1200, 5))
LEVELS = np.eye(2)[(X[:, 0] > 0.5).astype(int)]
METHODS = "predict", "decision_function", "predict_proba", "score_samples"
STEP_COUNTS = {"n_iter_", "_num_iter", "dual_gap_", "_zerogap_certificate"}


def rows(model, variant):
    """The arguments of `fit`, and rows to predict."""
    features, new, y, weights = X, NEW, Y, None
    if is_classifier(model):
        y = np.array(list("dbca"))[np.digitize(Y, [1, 2.5, 4])]
    if isinstance(model, svm.OneClassSVM) and variant != "few":
        features, y = MANY, np.zeros(len(MANY))
    match variant:
        case "binary":
            y = Y > 3
        case "weights":
            weights = np.resize(WEIGHTS, len(y))
        case "zero weights":
            weights = np.resize(WEIGHTS, len(y)) * (np.arange(len(y)) % 7 > 0)
        case "copies where weighted":
            weights = WEIGHTS * (np.arange(len(y)) > 9)
            features = np.column_stack([X, X[:, 0] + (weights == 0)])
            new = np.hstack([NEW, NEW[:, 1:2]])
        case "sparse":
            features, new = (sparse.csr_matrix(part * (part > -1)) for part in (features, new))
        case "frame":
            features, new = (pd.DataFrame(part, columns=list("abcde")) for part in (features, new))
        case "float32":
            features, new, y = (part.astype(np.float32) for part in (features, new, y))
        case "float32 features":
            features, new = X.astype(np.float32), NEW.astype(np.float32)
        case "column":
            y = y[:, None]
        case "targets":
            y = np.column_stack([y, X[:, 2] - y])
        case "dependent":
            features, new = np.hstack([X, LEVELS, 3 * X[:, 3:4]]), np.hstack([NEW, NEW[:, :3]])
        case "copies":
            features, new = np.hstack([X, X[:, :1]]), np.hstack([NEW, NEW[:, :1]])
        case "small units":
            features = X * [1e-14, 1, 1, 1, 1]
        case "large units":
            features = X * [1000, 1, 1, 1, 1]
        case "wide":
            features, y = X[:4], y[:4]
        case "wide and exact":
            features = new = MANY.reshape(40, -1)
            y = features[:, :2] @ [3, 1]
        case "even":
            features, y = X[:300], y[:300]
    return (features, y, weights), new


def outcome(model, variant):
    arguments, new = rows(model, variant)
    np.random.seed(0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = clone(model).fit(*arguments)
        found = {name: getattr(model, name)(new) for name in METHODS if hasattr(model, name)}
    found |= {"warnings": {warning.category for warning in caught}, "draw": np.random.rand()}
    found |= vars(model)
    found.pop("_store_cv_results", None)  # A variable of the fit in scikit-learn 1.6.
    if not is_classifier(model) and "_n_support" in found:  # LIBSVM may not set the second.
        found["_n_support"] = found["_n_support"][:1]
    return model, found


def assert_same(ours, theirs, tolerance):
    assert ours.keys() - {"_zerogap_certificate"} == theirs.keys()
    for name, expected in theirs.items():
        found = ours[name]
        assert type(found) is type(expected), name
        if sparse.issparse(expected):
            found, expected = found.toarray(), expected.toarray()
        if not isinstance(expected, np.ndarray | np.floating | float):
            assert name in STEP_COUNTS or repr(found) == repr(expected), name
            continue
        found, expected = np.asarray(found), np.asarray(expected)
        assert found.shape == expected.shape, name
        if name in STEP_COUNTS:
            continue
        assert found.dtype == expected.dtype, name
        if expected.dtype.kind == "f":
            bound = tolerance * max(1, np.abs(expected).max(initial=0))
            np.testing.assert_allclose(found, expected, rtol=0, atol=bound, err_msg=name)
        else:
            np.testing.assert_array_equal(found, expected, name)


def cases(*table):
    return [
        pytest.param(model, variant, *rest, id=f"{' '.join(repr(model).split())}-{variant}")
        for model, variants, *rest in table
        for variant in variants.split(", ")
    ]


# A tight tol brings scikit-learn to the optimum, so that a subtly different problem would show.
TIGHT = {"tol": 1e-9}
LONG = {"tol": 1e-10, "max_iter": 10**6}
SOLVED = cases(
    (svm.SVC(**TIGHT), "plain, binary, weights, sparse, frame, column", 1e-4),
    (svm.SVC(class_weight="balanced", break_ties=True, **TIGHT), "plain, weights", 1e-4),
    (svm.SVC(kernel="poly", coef0=1, decision_function_shape="ovo", **TIGHT), "plain", 2e-3),
    (svm.SVC(kernel="linear", **TIGHT), "binary, sparse", 1e-3),
    (svm.SVC(probability=True, **TIGHT), "plain, binary, weights, sparse", 1e-4),
    (svm.SVC(probability=True, **TIGHT), "zero weights", 1e-4),
    (svm.SVC(probability=True, class_weight="balanced", random_state=3, **TIGHT), "plain", 1e-4),
    (svm.NuSVC(class_weight={"a": 5}, probability=True, **TIGHT), "plain, weights", 1e-4),
    (svm.SVR(**TIGHT), "plain, weights, zero weights, sparse, float32", 1e-4),
    (svm.NuSVR(**TIGHT), "plain, weights", 1e-4),
    (svm.OneClassSVM(nu=0.1, **TIGHT), "plain, weights, zero weights, sparse", 1e-4),
    (svm.LinearSVC(**LONG), "plain, binary, weights, zero weights, sparse, frame", 1e-4),
    (svm.LinearSVC(class_weight="balanced", intercept_scaling=0.1, **LONG), "plain, weights", 1e-4),
    (svm.LinearSVC(loss="hinge", fit_intercept=False, **LONG), "plain", 1e-4),
    (svm.LinearSVC(penalty="l1", C=0.1, tol=1e-7, max_iter=10**5), "plain", 1e-4),
    (svm.LinearSVR(epsilon=0.2, **LONG), "plain, weights, zero weights", 1e-4),
    (svm.LinearSVR(loss="squared_epsilon_insensitive", **LONG), "plain, weights", 1e-4),
    (lm.LinearRegression(), "plain, weights, zero weights, frame, column, targets", 1e-10),
    (lm.LinearRegression(), "dependent, wide", 1e-7),
    (lm.LinearRegression(), "float32", 1e-5),
    (lm.LinearRegression(fit_intercept=False), "plain, targets, dependent", 1e-7),
    (lm.LinearRegression(positive=True), "plain, targets", 1e-10),
    (lm.Ridge(), "plain, weights, frame, column, targets, dependent, wide", 1e-10),
    (lm.Ridge(np.array([1, 30]), solver="svd", fit_intercept=False), "targets", 1e-10),
    (lm.RidgeCV(store_cv_results=True), "plain, weights, column, targets, sparse, wide", 1e-8),
    (lm.RidgeCV(alpha_per_target=True, scoring="r2"), "targets", 1e-8),
    (lm.RidgeCV([1, 10, 100], scoring="r2"), "plain", 1e-8),
    (lm.RidgeCV(cv=3), "plain, weights, frame", 1e-10),
    (lm.Lasso(0.1, **LONG), "plain, weights, frame, column, targets, sparse", 1e-6),
    (lm.Lasso(0.1), "float32", 1e-3),
    (lm.ElasticNet(0.1, positive=True, selection="random", **LONG), "plain, copies", 1e-6),
    (lm.LassoCV(**LONG), "plain, weights, frame, column, sparse", 1e-6),
    (lm.LassoCV(alphas=[0.1, 1], cv=2), "float32, float32 features", 1e-3),
    (lm.LassoCV(alphas=[0.1, 1, 0.01], cv=KFold(3, shuffle=True), **LONG), "plain", 1e-6),
    (lm.ElasticNetCV(l1_ratio=[0.2, 1], **LONG), "plain, weights", 1e-6),
    (lm.QuantileRegressor(quantile=0.8, alpha=0.02), "plain, weights, sparse, frame", 1e-8),
    (lm.QuantileRegressor(), "plain", 1e-8),
    (KernelRidge(), "plain, column, sparse", 1e-7),
    (KernelRidge(kernel="rbf"), "float32, float32 features", 1e-4),
    (KernelRidge(kernel="rbf", alpha=0.1), "plain, weights, targets, frame", 1e-7),
)
DECLINED = cases(
    (svm.SVC(kernel="sigmoid"), "plain", "indefinite"),
    (svm.SVC(max_iter=20), "plain", "max_iter"),
    (svm.SVC(tol=0.1), "plain", "tol"),
    (svm.SVC(gamma=1e-9), "binary", "less than tol"),
    (svm.NuSVC(nu=0.1, gamma=0.1), "binary", "narrow"),
    (svm.SVC(C=0.01, class_weight="balanced"), "binary", "range of intercepts"),
    (svm.OneClassSVM(), "few", "few rows"),
    (svm.OneClassSVM(nu=0.1, gamma=2), "plain", "on the boundary"),
    (svm.LinearSVC(multi_class="crammer_singer"), "plain", "crammer_singer"),
    (svm.LinearSVC(), "large units", "unscaled"),
    (svm.LinearSVC(max_iter=2), "plain", "max_iter"),
    (svm.LinearSVC(penalty="l1"), "copies", "many optima"),
    (lm.LinearRegression(), "sparse", "sparse"),
    (lm.LinearRegression(), "small units", "singular values"),
    (lm.Ridge(solver="sag"), "plain", "'sag'"),
    (lm.Ridge(positive=True), "plain", "positive"),
    (lm.Lasso(0.1), "copies, copies where weighted", "many optima"),
    (lm.Lasso(0.0), "plain", "alpha is 0"),
    (lm.LassoCV(tol=0.01), "plain", "tol"),
    (lm.LassoCV(), "wide and exact", "chooses alpha"),
    (lm.QuantileRegressor(alpha=10), "even", "many planes"),
    (KernelRidge(kernel="sigmoid", alpha=50), "plain", "kernel"),
)


@pytest.mark.parametrize(("model", "variant", "tolerance"), SOLVED)
def test_our_solver_gives_scikit_learns_model(model, variant, tolerance, caplog):
    _, expected = outcome(model, variant)
    zg.patch_sklearn()
    fitted, found = outcome(model, variant)
    assert caplog.messages == []
    assert fitted.certificate_.ok
    assert_same(found, expected, tolerance)


@pytest.mark.parametrize(("model", "variant", "reason"), DECLINED)
def test_the_rest_is_scikit_learns_own_with_one_line(model, variant, reason, caplog):
    _, expected = outcome(model, variant)
    zg.patch_sklearn()
    outcome(model, variant)
    fitted, found = outcome(model, variant)
    (line,) = caplog.messages
    assert type(model).__name__ in line and reason in line
    assert not hasattr(fitted, "certificate_")
    assert_same(found, expected, 1e-11)


def test_a_model_that_float32_kernel_values_would_change_is_libsvms(caplog):
    model = svm.SVC(C=1e6, gamma=1e-6)
    expected = model.fit(X, Y > 3).dual_coef_
    zg.patch_sklearn()
    np.testing.assert_array_equal(model.fit(X, Y > 3).dual_coef_, expected)
    assert "float32" in caplog.text


def test_a_class_whose_rows_have_no_weight_is_libsvms(caplog):
    labels = np.digitize(Y, [1, 4])
    expected = svm.SVC().fit(X, labels, labels != 1).dual_coef_
    zg.patch_sklearn()
    np.testing.assert_array_equal(svm.SVC().fit(X, labels, labels != 1).dual_coef_, expected)
    assert "no weight" in caplog.text


def test_a_search_among_many_optima_ends_at_scikit_learns(caplog):
    model = lm.LassoCV(**LONG)
    _, expected = outcome(model, "copies")
    zg.patch_sklearn()
    fitted, found = outcome(model, "copies")
    assert len(caplog.messages) == 1 and not hasattr(fitted, "certificate_")
    assert_same(found, expected, 1e-6)


@pytest.mark.parametrize("path", [lm.lasso_path, lm.enet_path], ids=["lasso", "enet"])
@pytest.mark.parametrize("alphas", [{}, {"alphas": [0.1, 0.5]}], ids=["grid", "given"])
def test_paths_imported_before_the_patch(path, alphas, caplog):
    np.random.seed(0)
    *expected, their_sweeps = path(X, Y, return_n_iter=True, **alphas, **LONG)
    draw = np.random.rand()
    zg.patch_sklearn()
    np.random.seed(0)
    *found, our_sweeps = path(X, Y, return_n_iter=True, **alphas, **LONG)
    assert np.random.rand() == draw and caplog.messages == []
    assert sum(our_sweeps) < sum(their_sweeps)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)
    assert path(X, np.column_stack([Y, Y]), **alphas)[1].ndim == 3
    assert "multi-task" in caplog.text
