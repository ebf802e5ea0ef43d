"""Wide rows of whole multiples of one step, as pixels are, are multiplied as integers."""

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV

import zerogap as zg
from zerogap.kernels import lattice
from zerogap.kernels.expansion import Expansion
from zerogap.kernels.functions import Kernel
from zerogap.kernels.matrix import KernelData, KernelMatrix
from zerogap.runtime import simd

BOTH = {np.float32, np.float64}


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(lattice, "MULTIPLIES_PAIRS", True)


def pixels(rows=1000, width=131, classes=2, share=1):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    means = rng.uniform(100, 125, (classes, width))
    X = np.clip(np.rint(means[y] + 50 * rng.normal(size=(rows, width))), 0, 255)
    return X * (rng.random(X.shape) < share), y


def precisions(X):
    lattices = lattice.Lattice.candidates(X, may_shift=True, cost=np.inf)
    return {dtype for each in lattices for dtype in each.points(X, threads=2)}


def test_a_lattice_serves_only_the_precisions_to_which_every_row_is_on_it():
    X, _ = pixels()
    assert precisions(X) == precisions(X / 255) == precisions(X / 127.5 - 1) == BOTH
    assert precisions(X + np.arange(X.shape[1]) / 8) == BOTH
    assert precisions((X / 255).astype(np.float32)) == {np.float32}
    assert precisions(X / X.std(0)) == precisions(np.ones_like(X)) == set()
    for change, expected in (1e-9, {np.float32}), (0.5, set()), (2.0**16, set()), (1e300, set()):
        changed = X.copy()
        changed[-1, -1] += change  # No sample of the rows holds the last.
        assert precisions(changed) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["rbf", "poly", "linear"])
def test_kernel_values_up_to_the_longest_rows(name, dtype):
    X, _ = pixels()
    X[-1], X[-2], X[-3, 0], X[-4, -1] = 2800, -2700, 32_000, -32_000
    X /= 256  # So that the expected products are exact too.
    kernel = Kernel(name, gamma=1e-4)
    matrix = KernelMatrix(KernelData(X, kernel, 2, must_be_dense=False), kernel, np.float32)
    assert matrix.data.points(dtype).step == 1 / 256
    rows, out = np.arange(len(X)), np.empty((77, simd.whole_strips(len(X), dtype)), dtype)
    found = matrix.fill(rows[-77:], rows, out, 2)[:, : len(X)]
    options = {"gamma": 1e-4, "coef0": 0, "degree": 3}
    expected = pairwise_kernels(X[-77:], X, name, filter_params=True, **options)
    np.testing.assert_allclose(found, expected, rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["rbf", "poly"])
@pytest.mark.parametrize(("least", "share"), [(0, 1), (0, 0.4), (-100, 1), (1000, 1)])
def test_other_rows_meet_bytes_on_their_lattice_or_off_it(name, dtype, least, share):
    X = (least + pixels(share=share)[0]) / 256
    X[:2] = [[least / 256], [(least + 255) / 256]]
    vectors, bits = Expansion(Kernel(name, 0.01), X, dtype), 8 if simd.MULTIPLIES_BYTES else 16
    assert vectors.own.points.bits == bits
    beyond = 16 if bits == 16 else 0
    for change, found in (0, bits), (1 / 256, beyond), (-1 / 256, beyond), (0.001, 0):
        rows = vectors.rows(X[:70] + change)
        assert rows.points.bits == found
        expected = (0.01 * (X[:70] + change) @ X.T) ** 3
        if name == "rbf":
            expected = np.exp(-0.01 * cdist(X[:70] + change, X, "sqeuclidean"))
        error = 100 * np.finfo(dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(vectors.values(rows), expected, rtol=0, atol=error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("SVC", (1200, 131, 3), {"C": 10}),
        ("SVC", (1000, 131, 2, 0.4), {}),  # Off the lattice, these rows are stored sparsely.
        ("SVC", (3200, 260, 2), {}),
        ("SVC", (2100, 50, 2), {"kernel": "poly"}),
        ("SVR", (1000, 131, 3), {}),
        ("OneClassSVM", (1000, 131, 2), {"nu": 0.1}),
    ],
)
def test_fits_agree_with_libsvm(name, shape, options, dtype):
    X, y = pixels(*shape)
    X = (X / 255).astype(dtype)
    ours = getattr(zg, name)(tol=1e-5, **options).fit(X, y)
    theirs = getattr(svm, name)(tol=1e-5, **options).fit(X, y)
    method, new = "predict" if name == "SVR" else "decision_function", X[:100] + 0.001
    for rows in X[:100], new:
        assert getattr(ours, method)(rows) == approx(getattr(theirs, method)(rows), abs=1e-3)
    assert zg.verify(ours, X, y).ok


@pytest.mark.parametrize("cache_size", [None, 1])
def test_a_search_scores_held_out_rows_as_libsvm_does(cache_size):
    X, y = pixels(1600)
    X, y = X / 255, np.where(np.arange(len(y)) % 7 == 0, 1 - y, y)
    X[0] += 0.001 * (cache_size or 0)  # Then only the folds without that row are on the lattice.
    ours = zg.SVCCV(Cs=[1, 10], gammas=[0.1], cv=3, scoring="roc_auc", cache_size=cache_size)
    theirs = GridSearchCV(svm.SVC(gamma=0.1), {"C": [1, 10]}, cv=3, scoring="roc_auc", refit=False)
    scores = (search.fit(X, y).cv_results_["mean_test_score"] for search in (ours, theirs))
    assert next(scores) == approx(next(scores), abs=1e-3)
