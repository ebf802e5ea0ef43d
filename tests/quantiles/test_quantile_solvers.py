"""The linear programme's solvers, against Clarabel and scikit-learn."""

import tracemalloc
from dataclasses import replace

import clarabel
import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.utils.estimator_checks import check_estimator

import zerogap as zg
from zerogap.quantiles import problem, routes

KINDS = [
    "plain",
    "ties",
    "duplicates",
    "dependent",
    "unscaled",
    "offset",
    "outliers",
    "rare",
    "exact",
    "constant",
]


def hostile(kind, seed, n=120, p=5):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p))
    y = X[:, :3].sum(axis=1) + random.standard_t(2, n)
    if kind == "ties":
        X, y = (X > 0.5).astype(float), np.round(y / 2)
    elif kind == "duplicates":
        rows = random.integers(0, n // 6, n)
        X, y = X[rows], y[rows]
    elif kind == "dependent":
        X[:, 1], X[:, 3], X[:, 4] = 3 * X[:, 0], X[:, 0] - X[:, 2], 0.1
    elif kind == "unscaled":
        X *= np.geomspace(1e-8, 1e8, p)
    elif kind == "offset":
        X[:, 0], y = X[:, 0] + 1e6, y + 1e5
    elif kind == "outliers":
        y[:3], X[5, 0] = 1e4, 1e4
    elif kind == "rare":
        X[:, 3:] = random.random((n, p - 3)) < 3 / n
        y += 50 * X[:, 3]
    elif kind == "exact":
        y = X[:, 0] / 3 + np.where(random.random(n) < 0.1, y, 0)
    elif kind == "constant":
        y[:] = 7.0
    return X, y, random.integers(0, 4, n) if seed % 2 else None


def objective(model, X, y, weights):
    residuals, q = y - X @ model.coef_ - model.intercept_, model.quantile
    losses = np.where(residuals > 0, q * residuals, (q - 1) * residuals)
    return np.average(losses, weights=weights) + model.alpha * np.abs(model.coef_).sum()


def optimum(model, X, y, weights):
    """By Clarabel, on the dual, in standardised units."""
    weights = np.ones(len(y)) if weights is None else weights
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    total, q, eye = weights.sum(), model.quantile, sparse.eye_array(len(y))
    if model.fit_intercept:
        X, y = X - np.median(X, axis=0), y - np.median(y)
    sizes = np.abs(X).max(axis=0)
    X, limits = X[:, sizes > 0] / sizes[sizes > 0], total * model.alpha / sizes[sizes > 0]
    limits, ones = np.minimum(limits, total), np.ones((int(model.fit_intercept), len(y)))
    equal, bounded = (ones, X.T) if model.alpha else (np.vstack([ones, X.T]), X.T[:0])
    limits = limits[: len(bounded)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    found = clarabel.DefaultSolver(
        sparse.csc_array((len(y), len(y))),
        -y,
        sparse.vstack([sparse.csr_array(np.vstack([equal, bounded, -bounded])), eye, -eye], "csc"),
        np.concatenate([np.zeros(len(equal)), limits, limits, q * weights, (1 - q) * weights]),
        [clarabel.ZeroConeT(len(equal)), clarabel.NonnegativeConeT(2 * (len(limits) + len(y)))],
        settings,
    ).solve()
    assert "Solved" in str(found.status)
    return -found.obj_val / total


def assert_optimal(model, X, y, weights, given=None):
    model.fit(X if given is None else given, y, weights)
    assert model.certificate_.ok, model.certificate_
    reached = objective(model, X, y, weights)
    assert reached == pytest.approx(optimum(model, X, y, weights), rel=1e-7, abs=1e-9)
    assert model.certificate_.primal == pytest.approx(reached, rel=1e-8, abs=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_it_matches_clarabel(kind):
    for seed, q in enumerate([0.5, 0.25, 0.9, 0.001, 0.999, 0.5]):
        for alpha in (0, 0.02):
            model = zg.QuantileRegressor(quantile=q, alpha=alpha, fit_intercept=seed < 5)
            assert_optimal(model, *hostile(kind, seed))


@pytest.mark.parametrize("route", routes.ROUTES, ids=lambda route: route.name)
@pytest.mark.parametrize("kind", ["plain", "ties", "dependent", "rare", "exact"])
def test_each_route_solves_dense_and_sparse_rows(route, kind, monkeypatch):
    monkeypatch.setattr(routes, "ROUTES", [replace(route, is_preferred=lambda programme: True)])
    monkeypatch.setattr(problem, "_DENSE_ENTRIES", 0)
    for seed, (q, alpha, store) in enumerate([(0.5, 0, np.array), (0.95, 0.002, sparse.csr_array)]):
        X, y, weights = hostile(kind, seed, n=2000)
        model = zg.QuantileRegressor(quantile=q, alpha=alpha)
        assert_optimal(model, X, y, weights, store(X))
        assert model.solver_ == route.name


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_a_weak_penalty_on_wide_rows_is_solved(kind, store):
    for seed, q in enumerate([0.5, 0.9, 0.02]):
        X, y, weights = hostile(kind, seed, n=30, p=150)
        model = zg.QuantileRegressor(quantile=q, alpha=0.002, fit_intercept=seed < 2)
        assert_optimal(model, X, y, weights, store(X))


@pytest.mark.parametrize("kind", ["plain", "ties", "unscaled", "outliers", "constant"])
@pytest.mark.parametrize("alpha", [0, 1e-4])
def test_very_sparse_rows_are_solved(kind, alpha):
    for seed, q in enumerate([0.5, 0.99]):
        X, y, weights = hostile(kind, seed, n=300, p=150)
        X *= np.random.default_rng(seed).random(X.shape) < 0.02
        model = zg.QuantileRegressor(quantile=q, alpha=alpha)
        assert_optimal(model, X, y, weights, sparse.csr_array(X))
        assert seed or kind != "plain" or model.solver_.endswith("highs")


def test_an_inexact_answer_of_highs_is_solved_again(monkeypatch):
    def rough(*arguments, **options):
        found = linprog(*arguments, **options)
        found.x += 1e-6
        return found

    linprog = optimize.linprog
    monkeypatch.setattr(optimize, "linprog", rough)
    X, y, weights = hostile("plain", 0, n=300, p=150)
    X *= np.random.default_rng(0).random(X.shape) < 0.02
    model = zg.QuantileRegressor(alpha=0)
    assert_optimal(model, X, y, weights, sparse.csr_array(X))
    assert model.solver_ == "simplex"


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_more_columns_than_rows_take_a_working_set(alpha):
    X, y, weights = hostile("plain", 1, n=40, p=300)
    model = zg.QuantileRegressor(alpha=alpha)
    assert_optimal(model, X, y, weights)
    assert model.solver_.startswith("working_set+")
    assert np.count_nonzero(model.coef_) < np.count_nonzero(weights)


@pytest.mark.parametrize("alpha", [0, 0.03, 0.15, 1])
@pytest.mark.parametrize("store", [np.array, np.asfortranarray, sparse.csc_array])
def test_it_ends_on_scikit_learns_vertex(alpha, store):
    X, y, weights = hostile("plain", 3, p=8)
    ours, theirs = (
        library.QuantileRegressor(quantile=0.37, alpha=alpha).fit(store(X), y, weights)
        for library in (zg, linear_model)
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-10)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-10)
    assert np.array_equal(ours.coef_ == 0, theirs.coef_ == 0)


def test_where_many_fits_are_optimal_it_gives_one_that_passes_through_rows():
    model = zg.QuantileRegressor(alpha=0).fit([[0], [0], [1], [1]], [-1, 1, -2, 2])
    assert np.abs(model.predict([[0], [1]])).tolist() == [1, 2]


def test_neither_units_nor_the_size_of_an_outlier_change_the_fit():
    X, y, _ = hostile("plain", 0, n=6000)
    y[0] = 1e3
    expected = zg.QuantileRegressor(alpha=0).fit(X, y).coef_
    y[0] = 1e18
    for x_unit, y_unit in (1, 1), (1e-150, 1e100), (1e200, 1e-50):
        model = zg.QuantileRegressor(alpha=0).fit(X * x_unit, y * y_unit)
        np.testing.assert_allclose(model.coef_ * x_unit / y_unit, expected, rtol=1e-9)


def test_noise_far_below_the_signal_is_still_fitted():
    X, noise, _ = hostile("plain", 0, n=1000)
    model = zg.QuantileRegressor(alpha=0).fit(X, X[:, 0] + 1e-11 * noise)
    expected = zg.QuantileRegressor(alpha=0).fit(X, noise).coef_
    np.testing.assert_allclose((model.coef_ - np.eye(5)[0]) * 1e11, expected, atol=1e-3)


def test_verify_takes_rows_in_any_order_and_measures_an_edit():
    X, y, weights = hostile("ties", 1)
    model = zg.QuantileRegressor(quantile=0.8, alpha=0.01).fit(X, y, weights)
    assert zg.verify(model, X[::-1], y[::-1], weights[::-1]).ok
    least = objective(model, X, y, weights)
    model.coef_ = model.coef_ + 1e-5
    found = zg.verify(model, X, y, weights)
    assert not found.ok
    assert found.gap == pytest.approx(1 - least / objective(model, X, y, weights), rel=1e-5)


@pytest.mark.parametrize("n", [120, 6000])
@pytest.mark.parametrize(
    ("options", "status"),
    [({"maxiter": 1}, "iteration_limit"), ({"time_limit": 1e-9}, "time_limit")],
)
def test_a_limit_warns_and_leaves_a_usable_model(n, options, status):
    X, y, _ = hostile("plain", 0, n=n, p=10)
    with pytest.warns(zg.ConvergenceWarning, match="ran out"):
        model = zg.QuantileRegressor(alpha=0, solver_options=options).fit(X, y)
    assert model.certificate_.status == status
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize(
    "given",
    [{"quantile": 0}, {"quantile": 50}, {"alpha": -1}, {"solver": "x"}, {"solver_options": 3}],
)
def test_a_bad_parameter_is_named(given):
    with pytest.raises(zg.InputError, match=f"'{next(iter(given))}' parameter"):
        zg.QuantileRegressor(**given).fit([[0], [1]], [0, 1])


def test_a_fit_copies_the_rows_only_once():
    X, y, _ = hostile("plain", 0, n=40_000, p=50)
    model = zg.QuantileRegressor(alpha=0).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


@pytest.mark.parametrize("alpha", [1.0, 0.0])
def test_it_keeps_scikit_learns_contract(alpha):
    check_estimator(zg.QuantileRegressor(alpha=alpha), on_skip=None)


def test_nearly_dependent_columns_are_still_told_apart():
    for seed in range(12):
        X, y, weights = hostile("plain", seed, n=2000, p=20)
        expected = zg.QuantileRegressor(alpha=0).fit(X, y, weights).certificate_.primal
        X[:, 1] = X[:, 0] + 1e-10 * X[:, 1]
        found = zg.QuantileRegressor(alpha=0).fit(X, y, weights).certificate_
        assert found.ok and found.primal == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", ["unscaled", "dependent", "ties"])
def test_orthonormal_columns_give_the_same_optimum(kind, monkeypatch):
    monkeypatch.setattr(routes, "_FEASIBLE", -1)
    for seed, alpha in enumerate([0, 0.02]):
        model = zg.QuantileRegressor(quantile=0.3, alpha=alpha)
        assert_optimal(model, *hostile(kind, seed))
        assert model.solver_ == "simplex+orthogonalise"


def test_the_manual_lists_the_routes(documented_routes):
    names = [route.name for route in routes.ROUTES]
    assert list(documented_routes("Quantile regression")) == [
        *names,
        "working_set",
        "orthogonalise",
    ]
