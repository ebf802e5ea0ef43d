"""Units, offsets and wild rows must not change an answer, nor make a false claim."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer
from sklearn.metrics.pairwise import rbf_kernel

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


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_a_closed_tubes_multipliers_sum_to_zero(kernel, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(rng.integers(10, 60), 4))
    model = zg.NuSVR(kernel=kernel, degree=1, C=1e6).fit(rows, rows @ [1, 2, 3, 4.0])
    assert abs(math.fsum(model.dual_coef_[0])) <= 1e-13 * np.abs(model.dual_coef_).sum()


def test_a_closed_tube_of_many_duals_keeps_to_nu():
    rows, targets = np.zeros((10, 1)), np.array([0, 0, 0, 0, 0, 0, 0, 0, 1, -1.0])
    rows[:2] = 1
    model = zg.NuSVR(kernel="linear", C=1e4, nu=0.3).fit(rows, targets)
    assert np.abs(model.dual_coef_).sum() <= 3e4 * (1 + 1e-12)
    assert model.certificate_.dual == approx(2e4)
    assert zg.verify(model, rows, targets).ok


def test_the_sums_are_checked_against_the_multipliers_and_not_their_bounds():
    targets = X[:40] @ [1, 2, 3, 4.0]
    model = zg.SVR(kernel="poly", degree=1, C=1e12).fit(X[:40], targets)
    assert zg.verify(model, X[:40], targets).ok
    model.dual_coef_ = model.dual_coef_ + 1e-6 * np.eye(1, len(model.support_))
    assert "sum" in zg.verify(model, X[:40], targets).reason


def test_a_kernel_of_low_rank_at_a_large_c():
    model = zg.SVC(kernel="poly", degree=2, coef0=1, gamma=2, C=1e4).fit(X[:1200], y[:1200])
    assert kkt_violation(model, X[:1200], y[:1200]) <= model.tol


def test_a_fit_is_judged_by_the_intercept_that_it_can_store():
    far, labels = X[:300] + 1.7e9, y[:300]
    assert zg.verify(zg.SVC(kernel="linear").fit(far, labels), far, labels).ok
    with pytest.warns(zg.ConvergenceWarning, match="Rounding"):
        model = zg.SVC(kernel="linear", tol=1e-9).fit(far, labels)
    assert model.certificate_ == zg.verify(model, far, labels)


def test_mingled_classes_are_shown_to_overlap_by_a_neighbourhood():
    features, labels = blobs(20_000, 4)
    with pytest.raises(zg.NotSeparableError) as refusal:
        zg.SVC(C=np.inf, gamma=0.25, max_time=60).fit(features, labels)
    rows = list(refusal.value.rows)
    assert len(rows) < 600
    sizes, axes = np.linalg.eigh(rbf_kernel(features[rows], gamma=0.25))
    images, side = (axes * np.sqrt(sizes.clip(0))).T, labels[rows]
    conditions = np.vstack([images * (2 * side - 1), side, 1 - side])
    _, distance = nnls(conditions, np.append(np.zeros(len(rows)), [1, 1]), maxiter=10**5)
    assert distance < 2e-6


def test_a_one_class_machine_does_not_mind_the_unit_of_its_weights():
    plain, light = (zg.OneClassSVM(nu=0.1).fit(X, None, weight) for weight in (1.0, 1e-6))
    assert 1e6 * light.decision_function(X) == approx(plain.decision_function(X), abs=0.01)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_row_that_overflows_the_kernel_gets_no_prediction(kernel):
    with pytest.raises(zg.InputError, match="overflows"):
        zg.SVC(kernel=kernel).fit(X[:50], y[:50]).predict([[1e308, -1e308, 0, 0]])


def test_narrow_numpy_parameters_are_plain_numbers():
    narrow = zg.SVC(C=np.int8(100), cache_size=np.int16(200), tol=np.float32(2**-10))
    wide = np.tile(X[:600], 40)
    expected = zg.SVC(C=100, tol=2**-10).fit(wide, y[:600]).dual_coef_
    assert np.array_equal(narrow.fit(wide, y[:600]).dual_coef_, expected)


def test_small_targets_are_fitted_as_finely_by_passes():
    da = pytest.importorskip("dask.array")
    targets, model = 1e-4 * np.sin(3 * X[:, 0]), zg.SVR(C=1e-7, epsilon=1e-5)
    expected = model.fit(X, targets).predict(X)
    assert model.fit(da.from_array(X, (700, 4)), targets).predict(X) == approx(expected, abs=5e-7)


def test_an_indefinite_kernel_is_named_as_the_cause_of_no_hard_margin():
    with pytest.raises(zg.NotSeparableError, match="indefinite"):
        zg.SVC(kernel="sigmoid", C=np.inf).fit(X[:300], X[:300, 0] > 0)
