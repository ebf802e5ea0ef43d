"""Small pairs of classes are solved in batches, and must come out as each would alone."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import MUST_CONVERGE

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
