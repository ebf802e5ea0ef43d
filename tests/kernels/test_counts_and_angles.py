"""What is special to the chi2, Tanimoto and cosine kernels: zeros, signs and scales."""

import numpy as np
import onnxruntime
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import chi2_kernel, cosine_similarity
from sklearn.utils.estimator_checks import check_estimator

import zerogap as zg
from benchmarks.kkt import kkt_violation
from zerogap.cli import main
from zerogap.kernels.functions import Kernel

PEERS = {
    "chi2": lambda A, B: chi2_kernel(A, B, gamma=0.1),
    "cosine": cosine_similarity,
    "tanimoto": lambda A, B: (1 - cdist(A, B, "jaccard")) * A.any(1)[:, None],
}


def bits(n_rows=300, width=200, density=0.05):
    """Some rows are all zero."""
    rng = np.random.default_rng(0)
    X = (rng.random((n_rows, width)) < density).astype(float)
    X[::50] = 0
    return X, (X @ rng.normal(size=width) > 0).astype(int)


def exported(model, path):
    zg.save(model, stored := path / "model.zg")
    assert main(["export", str(stored), "--to", "onnx", "-o", str(path / "model.onnx")]) == 0
    return onnxruntime.InferenceSession(path / "model.onnx")


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_they_agree_with_scikit_learn_on_rows_of_zeros_too(name, stored, tmp_path):
    X, y = bits()
    K = PEERS[name](X, X)
    np.testing.assert_allclose(Kernel(name, 0.1)(stored(X), stored(X)), K, atol=1e-14)
    model = zg.SVC(kernel=name, gamma=0.1, tol=1e-7).fit(stored(X), y)
    expected = svm.SVC(kernel="precomputed", tol=1e-7).fit(K, y).decision_function(K)
    np.testing.assert_allclose(model.decision_function(stored(X)), expected, atol=1e-5)
    (scores,) = exported(model, tmp_path).run(["scores"], {"X": X})
    np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_the_unit_of_the_features_does_not_matter(name, unit):
    X, y = bits(2500, 12, 0.4)
    model, scaled = (zg.SVC(kernel=name).fit(X * size, y) for size in (1, unit))
    assert zg.verify(scaled, X * unit, y).ok
    expected = model.decision_function(X)
    np.testing.assert_allclose(scaled.decision_function(X * unit), expected, atol=0.01)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_chi2_refuses_negative_entries(stored):
    X, y = bits()
    model, wrong = zg.SVC(kernel="chi2").fit(stored(X), y), X.copy()
    wrong[7, 3] = -2
    for use in (model.predict, lambda rows: zg.SVC(kernel="chi2").fit(rows, y)):
        with pytest.raises(zg.InputError, match=r"Negative values.*column 3 of X holds -2"):
            use(stored(wrong))


def test_chi2_scales_gamma_by_the_size_of_the_counts():
    X, y = bits()
    model = zg.SVC(kernel="chi2").fit(X, y)
    assert model.gamma_ == pytest.approx(X.mean() / (X.shape[1] * X.var()))
    assert kkt_violation(model, X, y) <= model.tol


def test_chi2_passes_scikit_learns_checks():
    negative = {"check_class_weight_classifiers": "It ignores the tag positive_only."}
    check_estimator(zg.SVC(kernel="chi2"), expected_failed_checks=negative, on_skip=None)
    X, y = make_blobs(centers=3, random_state=0, cluster_std=20)  # That check's data, shifted.
    model = zg.SVC(kernel="chi2", class_weight={0: 1000, 1: 1e-4, 2: 1e-4}).fit(X - X.min(), y)
    assert (model.predict(X - X.min()) == 0).mean() > 0.87


def test_chi2_is_drawn_up_to_the_axes():
    X = np.random.default_rng(0).random((30, 2))
    y = X[:, 0] > X[:, 1]
    assert "<svg" in zg.explain(zg.SVC(kernel="chi2").fit(X, y), X, y).to_html()


def test_an_exported_chi2_model_gives_nan_for_a_negative_entry(tmp_path):
    X, y = bits(40, 5, 0.5)
    session = exported(zg.SVR(kernel="chi2").fit(X, y), tmp_path)
    (found,) = session.run(["prediction"], {"X": np.array([X[1], X[1] - 0.25])})
    assert np.isnan(found).tolist() == [False, True]


@pytest.mark.parametrize("name", ["chi2", "tanimoto"])
def test_the_command_line_keeps_counts_as_they_are(name, tmp_path):
    X = np.random.default_rng(0).poisson(9.0, (80, 3)) / 2
    y, table, stored = X[:, 0] > X[:, 1], tmp_path / "rows.csv", tmp_path / "model.zg"
    np.savetxt(table, np.c_[X, y], "%g", ",", header="a,b,c,y", comments="")
    assert main(["fit", str(table), "-t", "y", "--kernel", name, "-o", str(stored)]) == 0
    expected = zg.SVC(kernel=name).fit(X, y).decision_function(X)
    np.testing.assert_allclose(np.ravel(zg.load(stored).decision_function(table)), expected)
