"""Regression with C = ∞, against Clarabel, scikit-learn and linear programming."""

import pickle

import numpy as np
import pytest
import sklearn.svm
from pytest import approx
from scipy import sparse
from scipy.optimize import linprog

import zerogap as zg
from tests.kernel_svm.oracle import explicit_features, minimise
from tests.kernel_svm.problems import MUST_CONVERGE, wave

pytestmark = MUST_CONVERGE


def narrowest_tube(features, y):
    design, one = np.c_[features, np.ones(len(y))], np.ones((len(y), 1))
    rows = np.r_[np.c_[design, -one], np.c_[-design, -one]]
    return linprog(np.r_[0 * design[0], 1], rows, np.r_[y, -y], bounds=(None, None)).fun


def test_a_worked_case():
    model = zg.SVR(kernel="linear", C=np.inf, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    assert (model.coef_[0, 0], model.intercept_[0]) == approx((1.5, 0.5))
    assert (model.certificate_.primal, model.certificate_.dual) == approx((1.125, 1.125))


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("rows", [20, 700])
@pytest.mark.parametrize("room", [0.5, 0.98, 1.02, 1.1])
def test_it_is_the_flattest_or_the_named_rows_fit_no_tube(kernel, rows, room):
    X, y = wave(rows, 3)
    features = explicit_features(kernel, X)
    epsilon = room * narrowest_tube(features, y)
    model = zg.SVR(kernel=kernel, degree=2, gamma=1, coef0=1, C=np.inf, epsilon=epsilon, tol=1e-6)
    if room < 1:
        with pytest.raises(zg.NotSeparableError, match="No hard tube") as refusal:
            model.fit(X, y)
        named = list(refusal.value.rows)
        assert narrowest_tube(features[named], y[named]) > epsilon
        return
    design = np.c_[features, np.ones(rows)]
    optimum, w = minimise(
        features.shape[1], np.zeros(1), np.r_[design, -design], np.r_[y, -y] - epsilon
    )
    model.fit(X, y)
    assert model.dual_coef_[0] @ features[model.support_] == approx(w, abs=1e-4)
    assert np.abs(model.predict(X) - y).max() == approx(epsilon, abs=1e-6)
    assert zg.verify(model, X, y).dual == approx(optimum, rel=1e-6)
    assert zg.verify(model, X, y).ok


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_it_is_scikit_learns(storage):
    X, y = wave(60)
    ours = zg.SVR(C=np.inf).fit(storage(X), y)
    theirs = sklearn.svm.SVR(C=np.inf, tol=1e-6).fit(X, y)
    assert ours.predict(X + 0.1) == approx(theirs.predict(X + 0.1), abs=1e-3)
    assert zg.verify(theirs.set_params(tol=1e-3), X, y).ok


def test_nu_svr_interpolates():
    X, y = wave(40)
    model = zg.NuSVR(C=np.inf, gamma=0.5).fit(X, y)
    K = np.exp(-0.5 * np.square(X[:, None] - X).sum(2))
    bordered = np.block([[K, np.ones((40, 1))], [np.ones(40), 0]])
    solution = np.linalg.solve(bordered, np.append(y, 0))
    assert np.r_[model.dual_coef_[0], model.intercept_] == approx(solution, rel=1e-6)
    with pytest.raises(zg.NotSeparableError, match="passes through"):
        model.fit(X[[0, 1, 0]], y[:3])


def test_the_units_of_the_features_do_not_decide_whether_it_exists():
    X = wave(50, 3)[0]
    y = X @ [1, 2, 3.0]
    unscaled = X * [1e-3, 1, 1e3]
    model = zg.SVR(kernel="linear", C=np.inf).fit(unscaled, y)
    assert np.abs(model.predict(unscaled) - y).max() == approx(0.1, abs=1e-3)


def test_a_row_of_no_weight_may_lie_outside():
    X, y, weights = [[0], [1], [2], [1]], [0, 2, 4, 9], [1, 0.01, 50, 0]
    model = zg.SVR(kernel="linear", C=np.inf, epsilon=0.5).fit(X, y, weights)
    assert model.coef_[0] == approx([1.5])
    assert zg.verify(model, X, y, weights).ok
    assert not zg.verify(model, X, y).ok


def test_a_soft_tube_does_not_pass_for_a_hard_one():
    X, y = wave(60)
    soft = sklearn.svm.SVR(C=1, tol=1e-6).fit(X, y)
    assert not zg.verify(soft.set_params(C=np.inf, tol=1e-3), X, y).ok


def test_noise_in_many_rows_is_refused_by_a_neighbourhood():
    X, y = wave(20_000, 2)
    with pytest.raises(zg.NotSeparableError, match=r"epsilon=0\.1") as refusal:
        zg.SVR(C=np.inf, max_time=60).fit(X, y)
    assert len(refusal.value.rows) <= 256


@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
def test_it_is_saved_and_explained(name, tmp_path):
    X, y = wave(30)
    model = getattr(zg, name)(C=np.inf).fit(X, y)
    zg.save(model, tmp_path / "tube.zg")
    for copy in zg.load(tmp_path / "tube.zg"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict(X), model.predict(X))
        assert zg.verify(copy, X, y).ok
    text = str(zg.explain(model, X, y))
    assert "makes the tube hard" in " ".join(text.split())
    assert "ξᵢ" not in text


def test_rows_in_blocks_give_the_same_tube():
    import dask.array as da

    X = wave(6000, 2)[0]
    y = X @ [1, 2.0] + np.random.default_rng(1).uniform(-0.08, 0.08, len(X))
    blocks = da.from_array(X, chunks=(1000, 2)), da.from_array(y, chunks=1000)
    model = zg.SVR(kernel="linear", C=np.inf, tol=1e-6)
    whole = model.fit(X, y).coef_
    assert model.fit(*blocks).coef_ == approx(whole, abs=1e-5)
    assert zg.verify(model, *blocks).ok
    with pytest.raises(zg.NotSeparableError, match="No hard tube"):
        model.set_params(epsilon=0.05).fit(*blocks)
