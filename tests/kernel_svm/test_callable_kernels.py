"""A callable kernel may be any object, and is given rows of the type that the user gave."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.sparse import csr_array
from sklearn import svm
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

import zerogap as zg
from tests.kernel_svm.problems import KERNEL_ESTIMATORS, MUST_CONVERGE, blobs, data_for, scores

pytestmark = MUST_CONVERGE

BITS = np.random.default_rng(0).random((90, 12)) < 0.4
LABELS = BITS[:, :2].sum(1)
PACKED = (BITS.astype(np.uint64) << np.arange(0, 60, 5, np.uint64)).sum(1, keepdims=True) | 1 << 63


def shared_bits(A, B):
    return (A[:, None] & B).sum(2)


def shared_packed_bits(A, B):
    return np.bitwise_count(A & B.T)


def shared_sparse_bits(A, B):
    return shared_bits(A.toarray(), B.toarray())


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
@pytest.mark.parametrize("kernel", [Matern(), 2 * RBF(3) + WhiteKernel()], ids=["matern", "sum"])
def test_an_unhashable_kernel_fits_as_in_scikit_learn(name, kernel):
    X, y = data_for(name, 60)
    ours, theirs = (getattr(at, name)(kernel=kernel, tol=1e-8).fit(X, y) for at in (zg, svm))
    assert scores(ours, X + 0.1) == approx(scores(theirs, X + 0.1), abs=1e-4)
    assert zg.verify(ours, X, y).ok


def test_an_unhashable_kernel_is_tuned_pickled_and_explained():
    X, y = blobs(60)
    model = zg.SVCCV(kernel=Matern(), Cs=[1, 10], cv=3, probability=True).fit(X, y)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert "your own" in str(zg.explain(model, X, y))


@pytest.mark.parametrize(
    ("kernel", "X"),
    [
        (shared_bits, BITS),
        (shared_bits, BITS.tolist()),
        (shared_bits, pd.DataFrame(BITS)),
        (shared_bits, BITS.astype(np.int8)),
        (shared_packed_bits, PACKED),
        (shared_sparse_bits, csr_array(BITS)),
    ],
    ids=["array", "list", "frame", "int8", "uint64", "sparse"],
)
def test_booleans_and_integers_keep_their_type(kernel, X):
    options = {"tol": 1e-8, "decision_function_shape": "ovo"}
    model = zg.SVC(kernel=kernel, probability=True, **options).fit(X, LABELS)
    expected = svm.SVC(kernel="linear", **options).fit(BITS, LABELS).decision_function(BITS)
    assert model.decision_function(X) == approx(expected, abs=1e-4)
    assert zg.verify(model, X, LABELS).ok
    assert zg.SVCCV(kernel=kernel, Cs=[1, 10], cv=3).fit(X, LABELS).score(X, LABELS) == 1


def test_new_rows_take_the_training_rows_type_only_if_they_lose_nothing():
    model = zg.SVC(kernel=shared_bits).fit(BITS, LABELS)
    assert np.array_equal(model.predict(BITS * 1.0), model.predict(BITS))
    assert "your own" in str(zg.explain(model, BITS, LABELS))
    given, named = (
        zg.SVR(kernel=kernel, tol=1e-8).fit(BITS.astype(int), LABELS)
        for kernel in (lambda A, B: A @ B.T, "linear")
    )
    assert given.predict(BITS / 2) == approx(named.predict(BITS / 2), abs=1e-5)
