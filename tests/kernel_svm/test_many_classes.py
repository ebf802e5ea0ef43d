"""Small pairs of classes are solved in batches, and must come out as each would alone."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from sklearn import svm

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import MUST_CONVERGE, blobs, wave

pytestmark = MUST_CONVERGE


@pytest.mark.parametrize("C", [1, 1e5])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "laplacian"])
def test_classes_of_very_different_sizes(kernel, C):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(7), [1, 2, 9, 30, 33, 70, 500]))
    X = rng.normal(size=(len(y), 4)) + rng.normal(size=(7, 4))[y] + 3
    weights = rng.choice([0.5, 1, 3], len(y))
    model = zg.SVC(kernel=kernel, C=C, gamma=0.1, tol=1e-5, decision_function_shape="ovo")
    decisions = model.fit(X, y, weights).decision_function(X)
    assert kkt_violation(model, X, y, weights) <= model.tol
    if C == 1:  # At the large C the batch may leave every pair to be refined.
        assert "batched_smo" in model.solver_
    assert model.certificate_[15].name == "3 against 4"
    pair, margin = (y == 3) | (y == 4), model.margin_[15]
    model.fit(X[pair], y[pair], weights[pair])
    assert decisions[pair, 15] == approx(-model.decision_function(X[pair]), abs=1e-3)
    assert model.margin_ == approx([margin], rel=1e-3)


def test_wide_sparse_rows():
    X = sparse.random_array(
        (600, 50_000), density=0.001, format="csr", random_state=np.random.default_rng(0)
    )
    y = np.arange(600) % 12
    model = zg.SVC().fit(X, y)
    assert model.solver_ == "batched_smo"
    assert kkt_violation(model, X, y) <= model.tol


@pytest.mark.parametrize("rows", [60, 600, 2400])
@pytest.mark.parametrize(("name", "options"), [("SVC", {"C": 30}), ("NuSVC", {"nu": 0.4})])
def test_each_pair_has_the_certificate_that_verify_finds(name, options, rows):
    X, y = blobs(rows, classes=4)
    options = options | {"decision_function_shape": "ovo"}
    model = getattr(zg, name)(**options).fit(X, y)
    assert model.solver_.startswith("batched_smo")
    stored, checked = pickle.loads(pickle.dumps(model.certificate_)), zg.verify(model, X, y)
    assert stored == model.certificate_
    for own, true in zip([stored, *stored], [checked, *checked], strict=True):
        assert (own.name, own.status) == (true.name, "optimal")
        assert own.kkt_violation == approx(true.kkt_violation, abs=1e-9)
        assert own.gap == approx(true.gap, abs=1e-9)
    assert [part.dual for part in stored] == approx([part.dual for part in checked], rel=1e-10)
    expected = getattr(svm, name)(**options, tol=1e-7).fit(X, y).decision_function(X)
    assert model.decision_function(X) == approx(expected, abs=2e-2)


@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_a_regression_in_a_batch(epsilon):
    X, y = wave(900)
    model = zg.SVR(C=10, epsilon=epsilon).fit(X, y)
    assert model.solver_.startswith("batched_smo")
    assert kkt_violation(model, X, y) <= model.tol


def test_dear_kernel_values_prove_the_violation_all_the_same():
    X, y = blobs(1800, 300, classes=3, apart=0.1)
    model = zg.SVC(C=10).fit(X, y)
    assert model.solver_ == "batched_smo"
    assert model.certificate_.kkt_violation == approx(kkt_violation(model, X, y), abs=1e-9)


def test_threads_do_not_change_a_batch():
    X, y = blobs(1500, classes=6)
    one, two = (zg.SVC(n_jobs=n, probability=True).fit(X, y) for n in (1, 2))
    assert np.array_equal(one.dual_coef_, two.dual_coef_)
    assert np.array_equal(one.predict_proba(X), two.predict_proba(X))
