"""Small problems with answers known by hand, many of which other libraries get wrong."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import KERNEL_ESTIMATORS, MUST_CONVERGE, blobs, data_for, scores

pytestmark = MUST_CONVERGE
CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


def column(*values):
    return np.array(values, float)[:, None]


def alphas(model, rows):
    return np.bincount(model.support_, np.abs(model.dual_coef_[0]), rows)


def test_four_points():
    model = zg.SVC(kernel="linear", C=np.inf).fit([[2, 2], [3, 3], [0, 0], [-1, 0]], [1, 1, -1, -1])
    assert alphas(model, 4) == approx([0.25, 0, 0.25, 0])
    assert model.coef_ == approx(np.array([[0.5, 0.5]]))
    assert model.intercept_ == approx([-1])
    assert model.margin_ == approx([np.sqrt(8)])
    assert model.certificate_.ok
    assert (model.certificate_.primal, model.certificate_.dual) == approx((0.25, 0.25))


def test_xor_has_no_separating_line():
    with pytest.raises(zg.NotSeparableError) as refusal:
        zg.SVC(kernel="linear", C=np.inf).fit(CORNERS, CORNERS.prod(1))
    assert sorted(refusal.value.rows) == [0, 1, 2, 3]


def test_xor_with_a_quadratic_kernel():
    model = zg.SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=np.inf)
    model.fit(CORNERS, CORNERS.prod(1))
    anywhere = np.random.default_rng(0).normal(size=(20, 2))
    assert alphas(model, 4) == approx([1 / 8] * 4)
    assert model.intercept_ == approx([0], abs=1e-9)
    assert model.decision_function(anywhere) == approx(anywhere.prod(1))


def test_without_free_vectors_the_intercept_is_the_middle_of_its_interval():
    model = zg.SVC(kernel="linear", C=0.01).fit(column(0, 1, 3, 8), [0, 0, 1, 1])
    assert model.coef_[0] == approx([0.1])
    assert model.intercept_ == approx([(-1 + 0.2) / 2])


@pytest.mark.parametrize("unit", [1e2, 1e4, 1e6])
@pytest.mark.parametrize("repeats", [1, 150])
def test_unscaled_features(unit, repeats):
    X, y = np.tile(column(0, 1, 2, 3) * unit, (repeats, 1)), [-1, 1, -1, 1] * repeats
    model = zg.SVC(kernel="linear").fit(X, y)
    assert model.coef_[0] * unit == approx([2 / 3], rel=1e-3)
    assert model.intercept_ == approx([-1], rel=1e-3)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_large_offsets(storage):
    X, y = storage(1.7e9 + column(0, 1, 3, 4)), [-1, -1, 1, 1]
    model = zg.SVC(kernel="linear").fit(X, y)
    assert model.coef_[0, 0] == approx(1)
    assert model.decision_function(X) == approx([-2, -1, 1, 2], abs=1e-5)
    assert zg.verify(model, X, y).ok


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
@pytest.mark.parametrize("rows", [60, 900])
def test_an_offset_changes_nothing(rows, kernel, storage):
    X, y = blobs(rows)
    X = np.round(X * 64) / 64  # So that adding the offset is exact.
    near, far = (
        zg.SVC(kernel=kernel, gamma=0.25, tol=1e-6).fit(storage(Z), y).decision_function(storage(Z))
        for Z in (X, X + 1.7e9)
    )
    assert far == approx(near, abs=1e-3)


def test_no_hard_margin_exists():
    with pytest.raises(zg.NotSeparableError, match=r"0.*2.*1|1.*0.*2|0.*1.*2") as refusal:
        zg.SVC(kernel="linear", C=np.inf).fit(column(0, 1, 2), [-1, 1, -1])
    assert sorted(refusal.value.rows) == [0, 1, 2]


def test_large_c(svmguide1):
    model = zg.SVC(C=1e6, gamma=0.1).fit(*svmguide1)
    assert kkt_violation(model, *svmguide1) <= 1e-3


def test_a_class_of_one_row_is_calibrated():
    X, y = column(*range(7), 9), [0] * 7 + [1]
    chances = zg.SVC(probability=True).fit(X, y).predict_proba(X)[:, 1]
    assert chances.argmax() == 7
    assert chances[:6].max() < 0.5


def test_tied_votes_go_to_the_top_score():
    rng, ties = np.random.default_rng(0), 0
    for _ in range(10):
        X, grid = rng.normal(size=(15, 2)), rng.normal(scale=2, size=(500, 2))
        model = zg.SVC(kernel="linear").fit(X, np.arange(15) % 3)
        decisions = model.decision_function(grid)
        assert np.array_equal(model.predict(grid), decisions.argmax(1))
        ties += (decisions.round() == 1).all(1).sum()
    assert ties > 0


def test_weights_are_repeats():
    X, y, weights = column(0, 1, 2, 3, 10), np.array([0, 0, 1, 1, 0]), [1, 1, 1, 1, 6]
    weighted, repeated = (
        zg.SVC().fit(X, y, weights),
        zg.SVC().fit(X.repeat(weights, 0), y.repeat(weights)),
    )
    assert weighted.gamma_ == approx(1 / X.repeat(weights).var())
    assert weighted.decision_function(X) == approx(repeated.decision_function(X))


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_weights_are_repeats_in_a_larger_fit(name):
    X, y = data_for(name, 500, classes=3)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    weighted = getattr(zg, name)(tol=1e-8).fit(X, y, weights)
    repeated = getattr(zg, name)(tol=1e-8).fit(X.repeat(weights, 0), y.repeat(weights))
    assert scores(weighted, X) == approx(scores(repeated, X), abs=1e-5)


def test_zero_weights_with_a_precomputed_kernel():
    K = column(9, 8, -1, 1) @ column(9, 8, -1, 1).T
    model = zg.SVC(kernel="precomputed").fit(K, [1, 1, 0, 1], [0, 0, 1, 1])
    assert model.decision_function(K) == approx([9, 8, -1, 1])
    assert model.support_.tolist() == [2, 3]


@pytest.mark.parametrize("estimator", [zg.SVC, zg.NuSVC])
def test_balanced_classes_count_the_weights(estimator):
    model = estimator(class_weight="balanced").fit(column(0, 1, 2, 3), [0, 0, 1, 1], [3, 3, 1, 1])
    assert model.class_weight_ == approx([2 / 3, 2])


@pytest.mark.parametrize("estimator", [zg.SVC, zg.NuSVC])
def test_class_weights_are_weights_of_rows(estimator):
    X, y = blobs(80)
    by_class = estimator(gamma=0.3, class_weight={1: 2}).fit(X, y).decision_function(X)
    assert by_class == approx(estimator(gamma=0.3).fit(X, y, 1 + y).decision_function(X))
    assert by_class != approx(estimator(gamma=0.3).fit(X, y).decision_function(X), abs=0.05)


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_64_bit_sparse_indices(name):
    narrow, wide = sparse.csr_array(np.eye(4)), sparse.csr_array(np.eye(4))
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    expected, found = (scores(getattr(zg, name)().fit(X, [0, 0, 1, 1]), X) for X in (narrow, wide))
    assert np.array_equal(found, expected)
