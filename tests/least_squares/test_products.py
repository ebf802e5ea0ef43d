from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from zerogap.data import double_double, products
from zerogap.data.gram import gram
from zerogap.data.gram_operator import gram_operator

STORAGES = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "strided": lambda X: np.pad(X, 1, constant_values=np.nan)[1:-1, 1:-1],
    "reversed": lambda X: X[::-1],
    "sparse": lambda X: csr_array(X * (X > 1)),
}
storages = pytest.mark.parametrize("storage", STORAGES)


@storages
@pytest.mark.parametrize(
    "shape",
    [(1, 1), (500, 3), (241, 12), (500, 13), (500, 31), (300, 32), (2000, 70), (30, 1300)],
    ids=str,
)
def test_products_are_those_of_the_shifted_matrix(storage, shape):
    random = np.random.default_rng(0)
    X = STORAGES[storage](random.normal(size=shape) + np.arange(shape[1]))
    extra, weights = random.normal(size=(shape[0], 2)), np.arange(1.0, 1 + shape[0]) % 3
    shift = products.typical_shift(X, weights)
    Z = np.column_stack([np.ones(shape[0]), products.dense(X) - shift, extra])
    assert_allclose(gram(X, weights, shift, extra), Z.T * weights @ Z, atol=1e-9)
    assert_allclose(gram(X, None, shift, extra), Z.T @ Z, atol=1e-9)
    assert_allclose(products.times(X, shift, shift), Z[:, 1:-2] @ shift, atol=1e-9)
    assert_allclose(products.transposed_times(X, extra, shift), Z[:, 1:-2].T @ extra, atol=1e-9)


@storages
def test_doubled_products_have_thirty_digits(storage):
    random, exact = np.random.default_rng(0), np.vectorize(lambda x: Fraction(float(x)), "O")
    X, Y, weights = STORAGES[storage](random.normal(2, size=(300, 3))), *random.random((2, 300, 1))
    theta, shift = random.normal(size=(2, 1, 5)) * [[[1]], [[1e-17]]], random.normal(size=3)
    Z = exact(np.column_stack([np.ones(300), products.dense(X), Y]))
    residuals = Z @ exact(theta).sum(axis=0)[0]
    expected = exact(weights[:, 0]) * residuals @ (Z[:, :4] - exact([0, *shift]))
    found = exact(double_double.residual_products(X, Y, weights[:, 0], theta, shift)).sum(axis=0)
    assert np.abs(found[0, :4] - expected).max() < 1e-27


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("density", [0, 0.01, 0.6], ids=["empty", "short rows", "long rows"])
@pytest.mark.parametrize("shape", [(1, 3), (1301, 50)])
def test_the_gram_operator_multiplies_by_the_gram_matrix(monkeypatch, shape, density, transposed):
    monkeypatch.setattr("zerogap.data.gram_operator._ENTRIES_PER_THREAD", 1)
    random = np.random.default_rng(0)
    X = random.normal(size=shape) * (random.random(shape) < density)
    scales = random.random(len(X))
    A = X.T * scales if transposed else scales[:, None] * X
    v = random.normal(size=A.shape[1])
    for stored in X, csr_array(X):
        assert_allclose(gram_operator(stored, scales, 3, transposed)(v), A.T @ (A @ v), atol=1e-10)


@pytest.mark.parametrize("first", [7.0, 0.0])
def test_a_sparse_shift_reaches_entries_that_are_not_stored(first):
    X, shift = np.array([[first, 0, 1], [5, 2, 0], [6, 0, 0]]), np.array([5.0, 0, 0])
    np.testing.assert_array_equal(products.shifted(csr_array(X), shift).toarray(), X - shift)
