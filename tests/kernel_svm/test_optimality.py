"""Fits too large for a reference solver, judged by the KKT conditions in float64."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import KERNEL_ESTIMATORS, MUST_CONVERGE, blobs, data_for, scores

pytestmark = MUST_CONVERGE


def assert_optimal(model, X, y, weights=None):
    found = kkt_violation(model.fit(X, y, weights), X, y, weights)
    assert found <= model.tol
    assert model.certificate_.ok
    assert zg.verify(model, X, y, weights).ok
    return found


def test_the_judge_itself_notices_faults():
    X, y = blobs(100)
    model = svm.SVC(tol=1e-6).fit(X, y)
    assert kkt_violation(model, X, y) < 1e-5
    assert kkt_violation(svm.SVC(tol=0.5).fit(X, y), X, y) > 0.05
    model.intercept_ += 0.01
    assert kkt_violation(model, X, y) == approx(0.01, abs=1e-5)
    model.dual_coef_[0, 0] /= 2
    assert kkt_violation(model, X, y) == np.inf


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian"])
@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_every_formulation_and_kernel_with_weights(name, kernel):
    X, y = data_for(name, 1500, features=7, classes=3)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(y))
    assert_optimal(getattr(zg, name)(kernel=kernel, coef0=1), X + 1, y, weights)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_a_tolerance_of_1e_9_is_reached(name, kernel):
    X, y = data_for(name, 1200)
    assert_optimal(getattr(zg, name)(kernel=kernel, tol=1e-9), X + 1, y)


@pytest.mark.parametrize(
    "parameters",
    [
        {"C": 1e-6},
        {"C": 1e3},
        {"C": 1e6, "gamma": 0.01},
        {"C": 1e6, "kernel": "linear"},
        {"gamma": 1e-8},
        {"gamma": 0},
        {"gamma": 1e3},
        {"shrinking": False},
        {"cache_size": 0.01},
        {"kernel": "poly", "degree": 0},
        {"kernel": "poly", "degree": 5, "coef0": 1},
        {"kernel": "sigmoid"},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_extreme_settings(name, parameters):
    model, (X, y) = getattr(zg, name)(**parameters), data_for(name, 700)
    if parameters.get("degree") == 0:  # scikit-learn has no formula for it to be judged by.
        assert np.ptp(scores(model.fit(X, y), X)) < 1e-9
    else:
        assert_optimal(model, X, y)


AWKWARD = {
    "float32": lambda X, y: (X.astype(np.float32), y),
    "Fortran order": lambda X, y: (np.asfortranarray(X), y),
    "strided": lambda X, y: (X[::-2, ::2], y[::-2]),
    "integers": lambda X, y: (X.round().astype(int), y),
    "booleans": lambda X, y: (X > 0, y),
    "unscaled": lambda X, y: (X * np.logspace(-3, 4, X.shape[1]), y),
    "an outlier": lambda X, y: (np.r_[X[:1] * 1e4, X[1:]], y),
    "duplicates": lambda X, y: (X[np.arange(len(y)) % 40], y[np.arange(len(y)) % 40]),
    "contradictions": lambda X, y: (X[np.arange(len(y)) % 40], y),
    "all rows equal": lambda X, y: (0 * X + 1, y),
    "rare positives": lambda X, y: (X, y * (np.cumsum(y) < 6)),
    "sorted rows": lambda X, y: (X[np.argsort(y)], np.sort(y)),
    "many features": lambda X, y: (X @ np.random.default_rng(0).normal(size=(6, 333)), y),
    "many classes": lambda X, y: (X, (X[:, :5] > 0) @ 2 ** np.arange(5)),
    "sparse": lambda X, y: (sparse.csc_matrix(X * (X > 1)), y),
}


@pytest.mark.parametrize("change", AWKWARD)
def test_awkward_data(change):
    assert_optimal(zg.SVC(C=10), *AWKWARD[change](*blobs(2000, features=6)))


@pytest.mark.parametrize("features", [10, 200])
def test_a_fit_on_threads_is_optimal_and_agrees_with_scikit_learn(features):
    X, y = blobs(4000, features, apart=2.5)
    model = zg.SVC(C=10, n_jobs=2)
    found = assert_optimal(model, X, y)
    fresh = blobs(1000, features, seed=1)[0]
    assert np.mean(model.predict(fresh) == svm.SVC(C=10).fit(X, y).predict(fresh)) >= 0.998
    assert model.certificate_.kkt_violation == approx(found, abs=model.tol / 4)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
def test_wide_sparse_data_stays_sparse(kernel):
    narrow, y = blobs(600, features=30)
    narrow = sparse.csr_array(narrow * (narrow > 0.5))
    wide = sparse.csr_array((narrow.data, narrow.indices * 10_000, narrow.indptr), (600, 300_000))
    model = zg.SVC(kernel=kernel, gamma=0.05, tol=1e-6)
    expected = model.fit(narrow.toarray(), y).decision_function(narrow)
    tracemalloc.start()
    found = model.fit(wide, y).decision_function(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == approx(expected, abs=1e-4)
    assert peak < np.prod(wide.shape) * 8 / 20


@pytest.mark.parametrize("rows", [50, 900])
@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_precomputed_and_callable_kernels_give_the_named_kernels_model(name, rows):
    X, y = data_for(name, rows, classes=3)
    fresh, estimator = X[:30] + 0.1, getattr(zg, name)
    expected = scores(estimator(gamma="auto", tol=1e-7).fit(X, y), fresh)
    called = estimator(kernel=rbf_kernel, tol=1e-7).fit(X, y)
    given = estimator(kernel="precomputed", tol=1e-7).fit(rbf_kernel(X), y)
    assert scores(called, fresh) == approx(expected, abs=1e-4)
    assert scores(given, rbf_kernel(fresh, X)) == approx(expected, abs=1e-4)
    assert zg.verify(called, X, y).ok
    assert zg.verify(given, rbf_kernel(X), y).ok


def test_a_sigmoid_kernel_claims_a_stationary_point_only():
    certificate = zg.SVC(kernel="sigmoid").fit(*blobs(60)).certificate_
    assert not certificate.convex
    assert "stationary point" in str(certificate)


def test_margins_and_certificates_of_each_pair_are_those_of_separate_fits():
    X, y = blobs(150, classes=3)
    model = zg.SVC(gamma=0.2).fit(X, y)
    for number, pair in enumerate([(0, 1), (0, 2), (1, 2)]):
        alone = svm.SVC(gamma=0.2, tol=1e-8).fit(X[np.isin(y, pair)], y[np.isin(y, pair)])
        beta = alone.dual_coef_[0]
        squared_norm = beta @ rbf_kernel(alone.support_vectors_, gamma=0.2) @ beta
        assert model.margin_[number] == approx(2 / np.sqrt(squared_norm), rel=1e-4)
        assert model.certificate_[number].dual == approx(np.abs(beta).sum() - squared_norm / 2)
    assert model.certificate_.gap == max(part.gap for part in model.certificate_)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("rows", [40, 1000])
def test_a_hard_margin_with_a_kernel_of_distances(rows, kernel):
    X, y = blobs(rows, features=6, classes=3, apart=3)
    model = zg.SVC(C=np.inf, kernel=kernel, gamma=0.5)
    assert_optimal(model, X, y)
    assert np.array_equal(model.predict(X), y)

    with pytest.raises(zg.NotSeparableError) as refusal:
        model.fit(np.r_[X, X[7:8]], np.r_[y, (y[7] + 1) % 3])
    assert {7, rows} <= set(refusal.value.rows)
