"""Tables that are sparse about their medians: stored so, with the same kernel values."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.metrics.pairwise import pairwise_kernels

import zerogap as zg
from zerogap.kernels.expansion import Expansion
from zerogap.kernels.functions import Kernel

PARAMETERS = {"gamma": 0.01, "degree": 3, "coef0": 0.5}


def table(n_rows, standardised=True):
    """Three measurements and four categories, of which one has a dominant level."""
    rng = np.random.default_rng(0)
    levels = [np.eye(count)[rng.integers(count, size=n_rows)] for count in (40, 12, 7)]
    X = np.hstack([rng.random((n_rows, 3)), *levels, rng.random((n_rows, 1)) < 0.9])
    return (X - X.mean(0)) / X.std(0) if standardised else X


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid", "laplacian"])
def test_a_standardised_table_is_compressed_and_keeps_its_values(name, form):
    X, kernel = table(900), Kernel(name, **PARAMETERS)
    assert len(kernel.layout(form(X)).points(form(X), np.float32).values) <= 7 * len(X)
    others = np.vstack([X[:40], np.zeros(X.shape[1]), X[:9] + 0.25])  # Some have no zeros at all.
    expected = pairwise_kernels(X, others, name, filter_params=True, **PARAMETERS)
    for given in others, sparse.csr_array(others):
        np.testing.assert_allclose(kernel(form(X), given), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", ["chi2", "cosine"])
def test_kernels_that_allow_no_shift_use_the_zeros(name):
    X, kernel = table(900, standardised=False), Kernel(name, gamma=0.1)
    X[0], X[1] = 0, 1e-30 * X[1]
    assert len(kernel.layout(X).points(X, np.float32).values) <= 7 * len(X)
    X_unit = X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)
    expected = X_unit @ X_unit[:50].T
    if name == "chi2":
        expected = pairwise_kernels(X, X[:50], name, gamma=0.1)
    np.testing.assert_allclose(kernel(X, X[:50]), expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("name", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_a_wild_row_keeps_its_distances(name, metric, form):
    X = table(900)
    X[1:3, 0] = 1e10  # Rows that no sample holds.
    expected = np.exp(-0.01 * cdist(X, X[:5], metric))
    np.testing.assert_allclose(Kernel(name, gamma=0.01)(form(X), X[:5]), expected, atol=1e-12)


def texts(n_rows, unit, seed=0):
    """Wide sparse rows, beside an unscaled column that is filled and two that mostly are not."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 1500)) * (rng.random((n_rows, 1500)) < 0.01)
    X[:, 0] = unit * rng.integers(1, 4, n_rows) + rng.integers(0, 3, n_rows)
    X[:, [700, -1]] = (np.pi * unit + rng.random((n_rows, 2))) * (rng.random((n_rows, 2)) < 0.3)
    return X


@pytest.mark.parametrize("unit", [1e3, 1e8])
@pytest.mark.parametrize("width", [900, 1500])
@pytest.mark.parametrize("name", ["rbf", "laplacian", "chi2"])
def test_unscaled_columns_cost_sparse_rows_no_digits(name, width, unit):
    A, B, kernel = texts(100, unit)[:, -width:], texts(70, unit, 1)[:, -width:], Kernel(name, 0.2)
    above, below = np.square(A[:, None] - B), A[:, None] + B + 1e-300
    terms = {"rbf": above, "laplacian": np.sqrt(above), "chi2": above / below}[name]
    expected, (A, B) = np.exp(-0.2 * terms.sum(2)), map(sparse.csr_array, (A, B))
    vectors = Expansion(kernel, A)
    assert len(vectors.own.points.starts) and (expected > 1e-3).mean() > 0.05
    np.testing.assert_allclose(kernel(A, B), expected, rtol=0, atol=1e-13)
    np.testing.assert_allclose(vectors.values(vectors.rows(B)), expected.T, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("width", "unit"), [(1500, 300), (1500, 1e8), (900, 1e8)])
def test_fits_beside_unscaled_columns(width, unit):
    X = texts(600, unit)[:, -width:]
    K, rows = np.exp(-0.2 * cdist(X, X, "sqeuclidean")), sparse.csr_array(X)
    y = X[:, 1:100].sum(1)
    model = zg.KernelRidge(0.01, kernel="rbf", gamma=0.2).fit(rows, y)
    expected = K @ np.linalg.solve(K + 0.01 * np.eye(len(K)), y)
    np.testing.assert_allclose(model.predict(rows), expected, rtol=0, atol=1e-7)
    ours = zg.SVC(gamma=0.2, tol=1e-5).fit(rows, y > 0.4)
    expected = svm.SVC(kernel="precomputed", tol=1e-5).fit(K, y > 0.4).decision_function(K)
    np.testing.assert_allclose(ours.decision_function(rows), expected, rtol=0, atol=1e-4)


def test_sparse_rows_too_far_for_any_sum_are_stored_densely_or_refused():
    X, kernel = texts(100, 1e15), Kernel("rbf", 0.2)
    rows, expected = sparse.csr_array(X), np.exp(-0.2 * cdist(X, X, "sqeuclidean"))
    np.testing.assert_allclose(kernel(rows, rows), expected, rtol=0, atol=1e-13)
    rows.resize(100, 10**6)
    with pytest.raises(zg.InputError, match="Scale the features"):
        kernel(rows, rows)


def test_short_rows_keep_their_products_beside_a_large_median():
    X = table(900, standardised=False)
    X[:, -1] *= 1e9
    short = X[X[:, -1] == 0]
    np.testing.assert_allclose(Kernel("poly")(X, short), (X @ short.T) ** 3, rtol=1e-13)


@pytest.mark.parametrize("spacing", [1, 10, 10**7])
def test_sparse_rows_with_a_filled_column_meet_columns_that_they_lack(spacing):
    rng = np.random.default_rng(0)
    A, B = (rng.random((n, 200)) * (rng.random((n, 200)) < 0.03) for n in (300, 30))
    A[:, 5], B[:, 5], A[:, [0, 50, 199]] = 1e4 + rng.random(300), 1e4, 0

    def spaced(X):
        rows, columns = X.nonzero()
        entries = X[rows, columns], (rows, columns * spacing)
        return sparse.csr_array(entries, shape=(len(X), 200 * spacing))

    expected = np.exp(-cdist(A, B, "sqeuclidean"))
    np.testing.assert_allclose(Kernel("rbf")(spaced(A), spaced(B)), expected, rtol=1e-13)


def test_threads_compress_alike():
    X = table(9000)
    layout, rows = Kernel("poly").layout(X), np.arange(len(X))[::-1].copy()
    alone, shared = (layout.points(X, np.float32, rows, threads) for threads in (1, 3))
    for one, other in zip(alone, shared, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("name", ["rbf", "poly"])
def test_a_fit_is_scikit_learns(name):
    X = table(2600)
    y = X[:, 0] + X[:, 3:20].sum(1) / 4 + np.sin(np.arange(len(X))) > 0
    ours = zg.SVC(kernel=name, coef0=1, tol=1e-5).fit(X[:2500], y[:2500])
    theirs = svm.SVC(kernel=name, coef0=1, tol=1e-5).fit(X[:2500], y[:2500])
    np.testing.assert_array_equal(ours.support_vectors_, X[ours.support_])
    held_out = X[2500:]
    np.testing.assert_allclose(
        ours.decision_function(held_out), theirs.decision_function(held_out), atol=1e-3
    )
