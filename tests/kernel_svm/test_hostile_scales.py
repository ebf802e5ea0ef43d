"""Units, offsets and wild rows must not change an answer, nor make a false claim."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import MUST_CONVERGE, blobs

pytestmark = MUST_CONVERGE
X, y = blobs(3000, 4)


@pytest.mark.parametrize(
    ("rows", "offset"), [(slice(None), 1.7e9), (slice(0, None, 2), 1e7), (7, 1e12)]
)
def test_rows_far_from_the_origin(rows, offset):
    far = X.copy()
    far[rows] += offset
    model = zg.SVC(gamma=0.25).fit(far, y)
    K = np.exp(-0.25 * cdist(far, model.support_vectors_, "sqeuclidean"))
    decisions = K @ model.dual_coef_[0] + model.intercept_
    assert model.decision_function(far) == approx(decisions, abs=1e-6)
    free = model.support_[np.abs(model.dual_coef_[0]) < 1]
    assert np.abs(decisions[free]) == approx(1, abs=model.tol)


def test_sparse_rows_too_far_apart_are_refused():
    rows = sparse.random_array((300, 2000), density=0.01, format="csr", rng=0) * 1e8
    with pytest.raises(zg.InputError, match="Scale the features"):
        zg.SVC(gamma=1).fit(rows, y[:300])


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_thin_hard_margin_between_unscaled_features_is_found(storage):
    features, labels = load_breast_cancer(return_X_y=True)
    model = zg.SVC(kernel="linear", C=np.inf).fit(storage(features), labels)
    assert ((2 * labels - 1) * model.decision_function(features)).min() == approx(1, abs=1e-3)
    assert zg.verify(model, storage(features), labels).ok


def test_overlap_is_shown_by_a_handful_of_rows():
    with pytest.raises(zg.NotSeparableError) as refusal:
        zg.SVC(kernel="linear", C=np.inf).fit(X, np.arange(len(X)) % 2)
    assert len(refusal.value.rows) <= X.shape[1] + 2


def test_small_targets_are_fitted_and_not_taken_for_zero():
    targets = 1e-6 * np.sin(X[:400, 0])
    assert zg.SVR(C=1e-5, epsilon=1e-8).fit(X[:400], targets).score(X[:400], targets) > 0.99


@pytest.mark.parametrize("rows", [40, 1000])
@pytest.mark.parametrize("C", [1e3, 1e6])
def test_a_tube_that_closes_on_noise_free_targets(rows, C):
    targets = X[:rows] @ [1, 2, 3, 4.0]
    model = zg.NuSVR(kernel="linear", C=C).fit(X[:rows], targets)
    assert model.coef_[0] == approx([1, 2, 3, 4], abs=1e-4)
    assert zg.verify(model, X[:rows], targets).ok


def test_a_kernel_of_low_rank_at_a_large_c():
    model = zg.SVC(kernel="poly", degree=2, coef0=1, gamma=2, C=1e4).fit(X[:1200], y[:1200])
    assert kkt_violation(model, X[:1200], y[:1200]) <= model.tol
