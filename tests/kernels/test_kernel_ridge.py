"""KernelRidge against scikit-learn, and against the bordered system of the least-squares SVM."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

import zerogap as zg
from zerogap.kernel_ridge import exact


def problem(n_rows, n_targets=2):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 4)) * 2
    y = np.sin(X @ rng.normal(size=(4, n_targets))) + rng.normal(3, 0.1, (n_rows, n_targets))
    return X, y, rng.integers(0, 4, n_rows)


@pytest.fixture(params=["cholesky", "cg"])
def route(request, monkeypatch):
    monkeypatch.setattr(exact, "_ALWAYS_FACTORED", 100)
    monkeypatch.setattr(exact, "_FEWEST_STEPS", np.inf if request.param == "cholesky" else 0)
    monkeypatch.setattr(exact, "_LARGEST_MATRIX", np.inf if request.param == "cholesky" else 0)
    return request.param


@pytest.mark.parametrize("kernel", ["linear", "rbf", "polynomial", "laplacian", "chi2", "cosine"])
def test_it_agrees_with_scikit_learn(kernel, route):
    X, y, weights = problem(501)
    chosen = {"kernel": kernel, "alpha": [0.1, 2.0], "gamma": 0.3}
    ours = zg.KernelRidge(**chosen).fit(X, y, weights)
    theirs = kernel_ridge.KernelRidge(**chosen).fit(X, y, weights)
    assert ours.solver_ == route and zg.verify(ours, X, y, weights).ok
    np.testing.assert_allclose(ours.predict(X + 0.01), theirs.predict(X + 0.01), atol=5e-7)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Singular matrix")
@pytest.mark.parametrize(
    "chosen",
    [
        {"kernel": "sigmoid", "gamma": 1.0, "alpha": 0.01},
        {"kernel": "additive_chi2"},
        {"kernel": lambda x, z, c: np.minimum(x, z).sum() + c, "kernel_params": {"c": 1}},
        {"kernel": "precomputed"},
        {"kernel": "linear", "alpha": 0},
    ],
)
def test_other_kernels_and_no_penalty(chosen):
    X, *_ = problem(30)
    y, X = X @ [1, 2, 3, 4], rbf_kernel(X) if chosen["kernel"] == "precomputed" else X
    ours, theirs = (cls(**chosen).fit(X, y) for cls in (zg.KernelRidge, kernel_ridge.KernelRidge))
    np.testing.assert_allclose(ours.predict(X[:9]), theirs.predict(X[:9]), atol=1e-8)
    assert zg.explain(ours, X, y).ok


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_the_intercept_gives_the_least_squares_svm(route, stored):
    X, y, weights = problem(400, 14)
    K, y, weights = rbf_kernel(X), y + 1e4, weights + 0.5
    bordered = np.pad(K + np.diag(0.3 / weights), (1, 0), constant_values=1)
    bordered[0, 0] = 0
    solution = np.linalg.solve(bordered, np.pad(y, ((1, 0), (0, 0))))
    model = zg.KernelRidge(0.3, kernel="rbf", fit_intercept=True).fit(stored(X), y, weights)
    expected = K @ solution[1:] + solution[0]
    np.testing.assert_allclose(model.predict(stored(X)), expected, rtol=0, atol=5e-7)
    np.testing.assert_allclose(model.intercept_, solution[0], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("width", "alpha", "solver"), [(9000, 3, "cg"), (30, 1e-3, "cg"), (600, 1e-4, "cholesky")]
)
def test_the_linear_kernel_on_sparse_rows(width, alpha, solver):
    _, y, weights = problem(900)
    X = sparse.random_array((1000, width), density=8 / width, format="csr", random_state=0)
    ours = zg.KernelRidge(alpha, n_jobs=3).fit(X[:900], y, weights)
    theirs = kernel_ridge.KernelRidge(alpha).fit(X[:900], y, weights)
    assert ours.solver_ == solver and zg.verify(ours, X[:900], y, weights).ok
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=0, atol=3e-6)


def test_a_large_fit_does_not_hold_the_matrix():
    X, y, _ = problem(5000, 1)
    model = zg.KernelRidge(kernel="rbf").fit(X[:500], y[:500])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.solver_ == "cg" and peak < 8 * len(X) ** 2 / 2
    residuals = rbf_kernel(X[:300], X) @ model.dual_coef_ + model.dual_coef_[:300] - y[:300]
    assert np.abs(residuals).max() < 1e-6


@pytest.mark.parametrize("route", ["cg"], indirect=True)
@pytest.mark.parametrize(
    ("alpha", "scale", "weight", "tol"),
    [(5, 1, 1, 1e-11), (1e-3, 1, 1, 1e-6), (1, 1e25, 1, 1e-6), (1e60, 1, 1e60, 1e-6)],
)
def test_float32_steps_cost_no_accuracy(route, alpha, scale, weight, tol):
    X, y, _ = problem(600, 1)
    model = zg.KernelRidge(alpha, kernel="rbf", gamma=0.3 / scale**2, tol=tol)
    model.fit(X * scale, y, np.full(len(y), weight))
    K = rbf_kernel(X, gamma=0.3)
    expected = K @ np.linalg.solve(K + alpha / weight * np.eye(len(y)), y)
    assert model.solver_ == route and model.certificate_.ok
    np.testing.assert_allclose(model.predict(X * scale), expected, rtol=0, atol=tol)


def test_verify_takes_the_rows_in_any_order_and_finds_edits():
    X, y, weights = problem(60)
    X[30:] = X[:30]
    model = zg.KernelRidge(kernel="rbf", fit_intercept=True).fit(X, y, weights)
    assert zg.verify(model, X[::-1], y[::-1], weights[::-1]).ok
    assert not zg.verify(model, X, y).ok and not zg.verify(model, X[1:], y[1:], weights[1:]).ok
    before = model.predict(X)
    model.intercept_ += 1e-3
    np.testing.assert_allclose(model.predict(X), before + 1e-3)
    assert not zg.verify(model, X, y, weights).ok


@pytest.mark.parametrize("alpha", [1.0, [0.01, 1.0, 100.0]])
def test_verify_tells_equal_rows_apart_by_any_target(alpha):
    rng = np.random.default_rng(0)
    X, order = rng.integers(0, 3, (90, 2)), rng.permutation(90)
    y = np.eye(3)[rng.integers(0, 3, 90)] * [1e6, 1, 1e-6]
    model = zg.KernelRidge(alpha, kernel="rbf").fit(X, y)
    assert zg.verify(model, X[order], y[order]).ok
    assert not zg.verify(model, X, y[order]).ok


def test_sparse_rows_without_entries_give_the_mean():
    X, y = sparse.csr_array((600, 100)), np.arange(600.0)
    assert zg.KernelRidge(fit_intercept=True).fit(X, y).predict(X[:1]) == pytest.approx(y.mean())


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("n_centers", [None, 20])
@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_targets_that_cannot_be_squared_are_refused(unit, n_centers):
    X, y, _ = problem(60)
    with pytest.raises(zg.InputError, match="scale the target"):
        zg.KernelRidge(kernel="rbf", n_centers=n_centers).fit(X, y * [1, unit])


def test_a_fit_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(exact, "_LARGEST_MATRIX", 0)
    X, y, _ = problem(600)
    with pytest.warns(zg.ConvergenceWarning, match="iterations ran out"):
        zg.KernelRidge(1e-3, kernel="laplacian", max_iter=2).fit(X, y)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"alpha": alpha} for alpha in (-1, [1, 2, 3])),
        {"kernel": "rfb"},
        {"tol": 0},
        {"fit_intercept": "no"},
        {"n_centers": True},
    ],
)
def test_a_bad_setting_is_named(wrong):
    with pytest.raises(zg.InputError, match=next(iter(wrong))):
        zg.KernelRidge(**wrong).fit(*problem(20))


@pytest.mark.parametrize("chosen", [{}, {"kernel": "rbf", "fit_intercept": True, "n_centers": 150}])
def test_scikit_learns_checks(chosen):
    check_estimator(zg.KernelRidge(**chosen), on_skip=None)
