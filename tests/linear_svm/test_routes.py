"""Each route of the linear SVMs, alone and as chosen, so that no fallback hides a broken one."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import QuantileRegressor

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
from zerogap.runtime.progress import Control
from zerogap.svm.family import fit
from zerogap.svm.linear import routes
from zerogap.svm.linear.certify import certify, row_terms
from zerogap.svm.linear.multipliers import method_of_multipliers
from zerogap.svm.linear.polish import MOST_POLISHED_ROWS, polish
from zerogap.svm.linear.primal import Budget
from zerogap.svm.linear.problem import LinearProblem
from zerogap.svm.linear.routes import ROUTES
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import prepare

pytestmark = MUST_CONVERGE
UNSQUARED, SQUARED = LOSSES[::2], LOSSES[1::2]
SOLVES = {
    "dense_qp": (["l2"], LOSSES),
    "compiled_newton": (["l2", "l1"], SQUARED),
    "primal_cd": (["l1"], SQUARED),
    "dual_cd": (["l2", "l1"], LOSSES),
    "multipliers": (["l2"], UNSQUARED),
    "newton": (["l2"], LOSSES),
    "newton_cg": (["l2"], LOSSES),
    "proximal_newton": (["l1"], LOSSES),
    "interior_point": (["l1"], SQUARED),
}


def words(n_rows, n_features, per_row=8, decades=0):
    random = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_features), density=per_row / n_features, random_state=random)
    score = X @ random.normal(size=n_features) + random.normal(size=n_rows) / 4
    units = sparse.diags_array(10 ** random.uniform(-decades, decades, n_features))
    return (X @ units).tocsr(), score


def dense(X, score):
    return X.toarray(), score


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize(
    ("name", "penalty", "loss"),
    [(name, *solved) for name, kinds in SOLVES.items() for solved in product(*kinds)],
)
def test_each_route_alone_reaches_clarabels_optimum(name, penalty, loss, intercept, force_route):
    force_route(ROUTES, name)
    X, score = words(120, 300)
    y, settings = case(loss, score, penalty=penalty, tol=1e-7, **intercept)
    assert assert_optimal(X, y, np.arange(120.0) % 3, settings, 1e-6).solver == name


@pytest.mark.parametrize(
    ("name", "data", "chosen"),
    [
        ("dense_qp", lambda: awkward(1, 200, 5), {"loss": "hinge"}),
        ("newton", lambda: awkward(1, 201, 5), {"loss": "hinge"}),
        ("dense_qp", lambda: awkward(1, 50, 40), {}),
        ("compiled_newton", lambda: awkward(1, 100, 4), {}),
        ("compiled_newton", lambda: awkward(1, 10_000, 9), {}),
        ("newton", lambda: awkward(1, 10_001, 9), {}),
        ("dual_cd", lambda: words(1000, 600), {}),
        ("dual_cd", lambda: words(100, 600), {}),
        ("primal_cd", lambda: words(1000, 600), {"penalty": "l1"}),
        ("primal_cd", lambda: words(1000, 600, 3), {"penalty": "l1", "C": 10}),
        ("dual_cd", lambda: words(1000, 600), {"penalty": "l1", "C": 10}),
        ("newton", lambda: words(1000, 255), {}),
        (
            "multipliers",
            lambda: words(2600, 4200, 3, 1),
            {"loss": "hinge", "C": 30, "max_iter": 200},
        ),
        ("newton_cg", lambda: words(2600, 4200), {"C": 1000, "tol": 1e-8, "max_iter": 150}),
        ("dense_qp", lambda: words_in_unlike_units(400, 4500), {"loss": "hinge"}),
        ("dense_qp", lambda: words_in_unlike_units(400, 1200), {"loss": "hinge"}),
        ("compiled_newton", lambda: awkward(1, 1000, 5), {"penalty": "l1"}),
        ("proximal_newton", lambda: awkward(1, 1000, 40), {"penalty": "l1"}),
        ("interior_point", lambda: dense(*words_in_unlike_units(250, 1500)), {"penalty": "l1"}),
    ],
)
def test_a_problem_takes_the_route_that_was_made_for_it(name, data, chosen):
    X, score, *_ = data()
    assert zg.LinearSVC(**chosen).fit(X, score > np.median(score)).solver_ == name


@pytest.mark.parametrize(("penalty", "C"), [("l1", 100), ("l1", 1e4), ("l2", 300)])
def test_coordinate_descent_proves_a_weak_penalty_on_words(penalty, C):
    X, score = words(800, 1500)
    y, settings = case("squared_hinge", score, penalty=penalty, C=C)
    assert assert_optimal(X, y, np.ones(800), settings, 1e-4).solver == "dual_cd"


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", LOSSES[:2])
def test_large_dense_columns_beside_words_take_few_sweeps(loss, intercept):
    X, score = words(800, 1500)
    numbers = np.random.default_rng(1).normal(size=(800, 3))
    X = sparse.hstack([numbers * [3, 30, 1000], X], format="csr")
    y, settings = case(loss, score + numbers.sum(1), **intercept)
    model = assert_optimal(X, y, np.ones(800), settings, 1e-4)
    assert (model.solver, model.iterations[0] < 100) == ("dual_cd", True)
    again = fit(X, y, None, replace(settings, C=2), warm_start=model)
    assert (again.solver, again.iterations[0] < 100) == ("dual_cd", True)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_strong_penalty_still_lets_the_intercept_move(loss):
    X, score = words(800, 1500)
    y, settings = case(loss, score, C=1e-4)
    weights = np.where(score > np.median(score), 5.0, 1.0)
    model = assert_optimal(X, y, weights, settings, 1e-4)
    assert (model.solver, model.iterations[0] < 40) == ("dual_cd", True)


def test_rows_that_were_set_aside_do_not_let_a_weak_l1_penalty_diverge():
    """Words as frequent as in a language, in unlike units, and one text with both labels."""
    random = np.random.default_rng(0)
    columns = (2000 ** random.random((1000, 12))).astype(int) - 1
    X = sparse.csr_array((np.ones(columns.size), (np.arange(1000).repeat(12), columns.ravel())))
    score = X[:, :50] @ random.normal(size=50) + 0.2 * random.normal(size=1000)
    X = X @ sparse.diags_array(10 ** random.uniform(-1, 1, X.shape[1]))
    y = np.where(score > np.quantile(score, 0.8), 1, -1)
    X, y = sparse.vstack([X, X[:1]]), np.r_[y, -y[0]]
    settings = SvmSettings.of("linear_svc", loss="squared_hinge", penalty="l1", C=1e4)
    assert assert_optimal(X, y, np.ones(1001), settings, 1e-4).solver == "dual_cd"


def test_the_interior_point_starts_far_enough_out_for_a_large_cost(force_route):
    force_route(ROUTES, "interior_point")
    X, y = load_breast_cancer(return_X_y=True)
    settings = SvmSettings.of("linear_svc", loss="squared_hinge", penalty="l1", C=1e4)
    assert assert_optimal(X, 2 * y - 1, np.ones(len(y)), settings, 1e-4).iterations[0] < 70


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_small_classes_that_share_threads_get_the_same_weights(penalty):
    X, score = words(300, 600, 30)
    y = np.argsort(score) % 5
    alone, shared = (zg.LinearSVC(penalty, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert (alone.coef_ == shared.coef_).all()


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("loss", LOSSES[:2])
def test_coordinate_descent_goes_on_from_a_model_for_other_costs(penalty, loss):
    X, score = words(800, 1500)
    y, settings = case(loss, score, penalty=penalty, C=2)
    best = optimum(settings, X, y, np.ones(800))
    for labels, C in (y, 1.0), (y, 4.0), (-y, 2.0), (np.r_[-y[:20], y[20:]], 2.0):
        earlier = fit(X, labels, None, replace(settings, C=C))
        model = fit(X, y, None, settings, warm_start=earlier)
        assert objective(model, X, y, np.ones(800)) == approx(best, rel=1e-4)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_empty_columns_get_no_weight_and_change_no_other(penalty):
    X, score = words(300, 400)
    y, settings = case("squared_hinge", score, penalty=penalty)
    hashed = sparse.csr_array((X.data, 7 + 100 * X.indices, X.indptr), (300, 40_000))
    model = assert_optimal(hashed, y, np.ones(300), settings, 1e-8)
    assert model.planes[0, 7:40_000:100] == approx(fit(X, y, None, settings).planes[0], abs=1e-5)
    assert np.count_nonzero(model.planes) == np.count_nonzero(model.planes[0, 7::100])
    assert fit(hashed, y, None, settings, warm_start=model).solver == "warm_start"


def test_a_warm_start_that_is_already_proved_is_named():
    X, score, _ = awkward(1, 1000, 5)
    y, settings = case("hinge", score)
    assert fit(X, y, None, settings, warm_start=fit(X, y, None, settings)).solver == "warm_start"


def test_the_manual_lists_every_route_with_its_thresholds(documented_routes):
    documented = documented_routes("Linear SVMs")
    assert set(documented) == {route.name for route in ROUTES} == {*SOLVES, "warm_start"}
    for name, threshold in [
        ("dense_qp", routes.TINY_ROWS),
        ("dense_qp", MOST_POLISHED_ROWS),
        ("compiled_newton", routes.COMPILED_WORK),
        ("primal_cd", routes.SHORT_ROW),
        ("primal_cd", routes.MOST_SOLVED),
        ("dual_cd", routes.WIDE_FEATURES),
        ("multipliers", routes.FACTORED_COORDINATES),
        ("newton", routes.FACTORED_COORDINATES),
        ("newton_cg", routes.FACTORED_COORDINATES),
        ("interior_point", MOST_POLISHED_ROWS),
    ]:
        assert f" {threshold:,} " in documented[name]


@pytest.mark.parametrize("quantile", [0.2, 0.9])
def test_unequal_costs_on_the_two_sides_give_a_quantile(quantile):
    """At a large C the penalty no longer moves the vertex that the linear programme has."""
    random, C = np.random.default_rng(0), 1e3
    X = random.normal(size=(80, 3))
    y = X.sum(1) + random.normal(size=80)
    settings = SvmSettings.of("linear_svr", C=C, epsilon=0.0)
    problem = LinearProblem.in_memory(prepare(X, y, None, settings), settings)
    primal = problem.primal(0, 1)
    primal.rows.y[:, COST_ABOVE] *= quantile
    primal.rows.y[:, COST_BELOW] *= 1 - quantile
    theirs = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y)
    expected, residuals = np.append(theirs.intercept_, theirs.coef_), y - theirs.predict(X)

    exact = polish(primal, problem.cold_start(primal), Control())
    assert exact.at.theta == approx(expected, abs=1e-8)
    _, costs, beta = row_terms(primal, exact)
    off = np.abs(residuals) > 1e-8
    assert costs[off] == approx(C * np.where(residuals > 0, quantile, 1 - quantile)[off])
    assert np.abs(beta[off]) == approx(costs[off])

    rounds = method_of_multipliers(primal, problem.cold_start(primal), Budget(Control(), 1e-9))
    proved = next(found for found in rounds if certify(primal, found, 1e-9).ok)
    assert proved.at.theta == approx(expected, abs=1e-5)
