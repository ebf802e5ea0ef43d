"""LinearSVC and LinearSVR against Clarabel and LIBLINEAR, and the cases that others get wrong."""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from sklearn import svm

import zerogap as zg
from tests.linear_svm.problems import (
    INTERCEPTS,
    LOSSES,
    MUST_CONVERGE,
    assert_optimal,
    awkward,
    case,
    objective,
    optimum,
    words_in_unlike_units,
)
from zerogap.errors import ConvergenceWarning, InputError
from zerogap.svm.family import fit, verify

pytestmark = MUST_CONVERGE
each_loss = pytest.mark.parametrize("loss", LOSSES)


@each_loss
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_small_problems_reach_clarabels_optimum(loss, penalty):
    for seed, (C, intercept) in enumerate(product([1e-4, 1.0, 1e4], INTERCEPTS)):
        X, score, weights = awkward(seed, [40, 300][seed % 2], 1 + seed)
        y, settings = case(loss, score, C=C, penalty=penalty, **intercept)
        assert_optimal(X, y, weights, settings, 1e-5 if penalty == "l1" else 1e-7)


@each_loss
def test_tall_unscaled_problems_reach_it_too(loss):
    X, score, weights = awkward(1, 2500, 6)
    y, settings = case(loss, score, tol=1e-8)
    assert_optimal(X * 10.0 ** np.arange(-2, 4), y, weights, settings, 1e-7)


@each_loss
@pytest.mark.parametrize("unit", [1.0, 1e3], ids=["scaled", "one unscaled column"])
def test_wide_sparse_problems_reach_it_too(loss, unit):
    random = np.random.default_rng(0)
    words = sparse.random_array((600, 5000), density=0.001, random_state=random)
    X = sparse.hstack([words, unit * random.normal(size=(600, 1))], format="csr")
    y, settings = case(loss, words @ random.normal(size=5000) + random.normal(size=600))
    assert_optimal(X, y, random.integers(0, 3, 600).astype(float), settings, 1e-4)


@each_loss
def test_wide_rows_in_unlike_units_are_proved_in_few_steps(loss):
    X, score = words_in_unlike_units(400, 4500)
    y, settings = case(loss, score, max_iter=400)
    model = fit(X, y, None, settings)
    assert verify(model, X, y).ok
    assert objective(model, X, y, np.ones(400)) == approx(model.certificate.dual, rel=1e-4)


@pytest.mark.parametrize("intercept", INTERCEPTS)
def test_a_weak_l1_penalty_does_not_zigzag(intercept):
    X, score = words_in_unlike_units(250, 1500)
    y, settings = case("squared_hinge", score, penalty="l1", max_iter=100, **intercept)
    model = fit(X, y, None, settings)
    assert verify(model, X, y).ok
    assert objective(model, X, y, np.ones(250)) == approx(model.certificate.dual, rel=1e-4)
    assert np.count_nonzero(model.planes) <= 250


def test_an_l1_penalty_keeps_thousands_of_sparse_columns():
    random = np.random.default_rng(0)
    X = sparse.random_array((2600, 8000), density=0.003, random_state=random, format="csr")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # For LIBLINEAR.
    y, settings = case("squared_hinge", X @ random.normal(size=8000), penalty="l1")
    model, theirs = (
        fit(X, y, None, settings),
        svm.LinearSVC(penalty="l1", tol=1e-5, max_iter=10**5).fit(X, y),
    )
    assert np.count_nonzero(model.planes) > 1500
    reference = replace(model, planes=theirs.coef_, intercept=theirs.intercept_)
    reached, best = (objective(each, X, y, np.ones(2600)) for each in (model, reference))
    assert best * (1 - 1e-4) <= reached <= best * (1 + 1e-4)


def test_an_l1_penalty_on_wide_rows_leaves_exact_zeros():
    X, score, weights = awkward(1, 80, 300)
    y, settings = case("squared_hinge", score, penalty="l1", C=0.05)
    assert_optimal(X, y, weights, settings, 1e-7)
    assert 0 < np.count_nonzero(fit(X, y, weights, settings).planes) < 60


@each_loss
@pytest.mark.parametrize("C", [1e-6, 1e10])
def test_extreme_c_is_proved(loss, C):
    for seed, n_rows in enumerate([30, 400, 3000]):
        X, score, weights = awkward(seed, n_rows, 4)
        y, settings = case(loss, X[:, 0] + 0.5 if "hinge" in loss and seed == 1 else score, C=C)
        assert verify(fit(X, y, weights, settings), X, y, weights).ok


def test_a_fit_that_rounding_keeps_from_its_proof_ends_by_itself():
    random = np.random.default_rng(2)
    X = random.normal(size=(20_000, 10))
    slopes, offsets = random.normal(size=10) / 3, random.choice([0, 1.7e9], 10)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = zg.LinearSVR().fit(X + offsets, X @ slopes)
    assert model.n_iter_ < 200
    assert model.coef_ == approx(slopes, abs=1e-6)


@each_loss
@pytest.mark.parametrize("n_rows", [30, 150])
def test_weights_equal_repeated_rows(loss, n_rows):
    X, score, weights = awkward(4, n_rows, 5)
    (y, settings), repeats = case(loss, score), weights.astype(int)
    weighted = fit(X, y, weights, settings)
    repeated = fit(X.repeat(repeats, 0), y.repeat(repeats), None, settings)
    assert weighted.raw_decisions(X) == approx(repeated.raw_decisions(X), abs=1e-10)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("chosen", [{}, {"loss": "hinge"}, {"penalty": "l1"}])
def test_a_penalised_intercept_and_class_weights_give_liblinears_model(classes, chosen):
    X, score, _ = awkward(5, 120, 3)
    y = np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score)
    chosen = chosen | {"intercept_scaling": 2.0, "class_weight": {0: 3.0}, "C": 0.1}
    ours = zg.LinearSVC(**chosen).fit(X, y)
    theirs = svm.LinearSVC(tol=1e-9, max_iter=10**6, random_state=0, **chosen).fit(X, y)
    assert ours.decision_function(X) == approx(theirs.decision_function(X), abs=1e-5)


@pytest.mark.parametrize(("loss", "slope"), [("hinge", 1.0), ("squared_hinge", 0.8)])
@pytest.mark.parametrize("offset", [100, 1.7e9])
def test_the_classifiers_intercept_is_free(loss, slope, offset):
    X = offset + np.array([[0.0], [1], [3], [4]])
    model = zg.LinearSVC(loss=loss).fit(X, [-1, -1, 1, 1])
    assert model.coef_[0, 0] == approx(slope, rel=1e-12)
    assert -model.intercept_[0] / model.coef_[0, 0] == approx(offset + 2, abs=1e-5)


def test_the_regressors_intercept_is_free():
    x = np.arange(-2.0, 3)
    model = zg.LinearSVR().fit(x[:, None], 1000 + x)
    assert (model.coef_[0], model.intercept_[0]) == approx((1, 1000), rel=1e-12)


def test_unscaled_features_are_solved_at_once():
    model = zg.LinearSVC(loss="hinge").fit([[0], [1e4], [2e4], [3e4]], [-1, 1, -1, 1])
    assert (model.coef_[0, 0], model.intercept_[0]) == approx((2 / 30000, -1), rel=1e-9)
    assert model.n_iter_ == 1


@pytest.mark.parametrize("loss", LOSSES[:2])
def test_storage_does_not_change_the_model(loss):
    X, score, _ = awkward(3, 3000, 40)
    y, settings = case(loss, score, tol=1e-10)
    long_indices = sparse.csr_array(X)
    long_indices.indices = long_indices.indices.astype(np.int64)
    long_indices.indptr = long_indices.indptr.astype(np.int64)
    expected = approx(fit(X, y, None, settings).planes, abs=1e-6)
    for given in X.astype(np.float32), np.asfortranarray(X), long_indices:
        assert fit(given, y, None, settings).planes == expected


@each_loss
def test_verification_refuses_another_plane_or_other_data(loss):
    X, score, _ = awkward(2, 1000, 5)
    y, settings = case(loss, score)
    model = fit(X, y, None, settings)
    assert not verify(replace(model, planes=1.05 * model.planes), X, y).ok
    assert not verify(replace(model, intercept=model.intercept + 0.2), X, y).ok
    assert not verify(model, X, y[::-1]).ok
    through_origin = fit(X, y, None, replace(settings, fit_intercept=False))
    assert not verify(replace(through_origin, intercept=np.ones(1)), X, y).ok


def test_no_forged_multipliers_prove_a_wrong_plane():
    X, score, weights = awkward(2, 100, 5)
    y, settings = case("hinge", score)
    model, best = fit(X, y, weights, settings), optimum(settings, X, y, weights)
    for forged in 1e3 * y, np.ones(100), 3 * model.witnesses[0].multipliers:
        witness = replace(model.witnesses[0], multipliers=1.0 * forged)
        assert verify(replace(model, witnesses=(witness,)), X, y, weights).dual <= best * (1 + 1e-8)


@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 2}, "iteration_limit"), ({"max_time": 1e-9}, "time_limit")]
)
def test_an_early_stop_says_so_and_a_warm_start_goes_on(limit, status):
    X, score, _ = awkward(1, 2000, 10)
    y, settings = case("hinge", score)
    with pytest.warns(ConvergenceWarning, match="gap"):
        stopped = fit(X, y, None, replace(settings, **limit))
    assert stopped.certificate.status == status
    finished = fit(X, y, None, settings, warm_start=stopped)
    assert finished.certificate.ok
    assert fit(X, y, None, settings, warm_start=finished).iterations[0] == 0


@each_loss
@pytest.mark.parametrize("n_rows", [50, 1000])
def test_overflow_never_passes_for_a_model(loss, n_rows):
    X, score, _ = awkward(1, n_rows, 3)
    y, settings = case(loss, score)
    with pytest.raises((InputError, ConvergenceWarning), match=r"[Ss]cale the features"):
        fit(1e200 * X, y, None, settings)


@each_loss
@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("X", [np.zeros((300, 2)), sparse.csr_array((300, 5000))], ids=["0", "nil"])
def test_features_that_say_nothing_get_no_weight(loss, penalty, X):
    y, settings = case(loss, np.arange(300.0) % 3, penalty=penalty)
    assert not fit(X, y, None, settings).planes.any()
