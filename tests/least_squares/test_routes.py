"""Each route alone, with no fallback to hide it, and the table that chooses among them."""

import pickle
from pathlib import Path

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import nnls

import zerogap as zg
from zerogap.data.dataset import Block
from zerogap.least_squares import cg, nonnegative, routes
from zerogap.least_squares.routes import ROUTES, Problem
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.routes import applicable

NAMES = list(dict.fromkeys(route.name for route in ROUTES))


def augmented(X, y, weights, alpha):
    """The ridge problem as plain least squares in the slopes."""
    roots = np.sqrt(weights)
    A = (X - np.average(X, 0, weights)) * roots[:, None]
    b = (y - np.average(y, 0, weights)) * roots
    return np.vstack([A, alpha**0.5 * np.eye(X.shape[1])]), np.append(b, np.zeros(X.shape[1]))


@pytest.mark.parametrize("shape", [(60, 8), (20, 70)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", NAMES)
def test_each_route_finds_the_optimum_alone(force_route, name, shape):
    random = np.random.default_rng(0)
    X, y = random.normal(size=shape), random.normal(size=shape[0])
    weights = random.uniform(0.5, 2, shape[0])
    positive = name == "active_set"
    force_route(ROUTES, *([name, "dual"] if positive else [name]))  # Its steps are ridge fits.
    solver = name if name in ("gd", "newton", "svd") else "auto"
    model = zg.Ridge(2.0, solver=solver, positive=positive).fit(X, y, weights)
    assert model.solver_ == name
    assert model.certificate_.ok
    system = augmented(X, y, weights, 2.0)
    expected = nnls(*system)[0] if positive else np.linalg.lstsq(*system)[0]
    assert_allclose(model.coef_, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("shape", "is_sparse", "settings", "expected"),
    [
        ((100, 5), False, {}, "normal qr"),
        ((10, 64), False, {}, "normal qr"),
        ((10, 65), False, {}, "dual qr"),
        ((10, 65), False, {"solver": "normal"}, "dual qr"),
        ((100, 5), False, {"solver": "normal"}, "normal"),
        ((10, 65), False, {"solver": "qr"}, "qr"),
        ((100, 5), False, {"solver": "cg"}, "cg"),
        ((10, 65), False, {"positive": True}, "dual qr"),
        ((10, 65), False, {"positive": True, "alpha": 1}, "active_set qr"),
        ((3000, 250), True, {}, "normal qr"),
        ((3000, 2000), True, {}, "cg normal qr"),
        ((3000, 2001), True, {}, "cg normal qr"),
        ((3000, 1001), True, {"alpha": 1}, "cg normal qr"),
        ((3000, 5000), True, {}, "cg dual qr"),
        ((8001, 9000), True, {}, "cg"),
        ((401, 2001), True, {}, "cg dual cg qr"),
        ((100, 2001), True, {}, "dual cg qr"),
        ((100, 8001), True, {"alpha": 1}, "dual cg"),
    ],
)
def test_the_order_of_the_routes(shape, is_sparse, settings, expected):
    X = sparse.csr_array(shape) if is_sparse else np.zeros(shape)
    problem = Problem(Block(X, np.zeros(shape[0])), LeastSquaresSettings(**settings))
    assert [route.name for route in applicable(ROUTES, problem)] == expected.split()


@pytest.mark.parametrize(("gap", "expected"), [(1e-3, "normal"), (1e-7, "qr")])
def test_cholesky_gives_way_to_qr_on_ill_conditioned_columns(gap, expected):
    a, b, y = np.random.default_rng(0).normal(size=(3, 100))
    assert zg.LinearRegression().fit(np.column_stack([a, a + gap * b]), y).solver_ == expected


def test_the_manual_lists_the_routes_and_their_thresholds(documented_routes):
    rows = documented_routes("Least squares")
    assert list(rows) == NAMES
    assert f"{routes._MAX_SPARSE_FACTORED:,} features" in rows["cg"]
    assert f"{routes._MAX_AS_FALLBACK:,} rows" in rows["dual"]
    manual = " ".join((Path(__file__).parents[2] / "docs/solvers.md").read_text("utf-8").split())
    assert f"and more than {routes._ALWAYS_FACTORED}." in manual
    assert f"{routes._MAX_SPARSE_RIDGE:,} of each under a penalty" in manual
    assert f"more than {routes.MAX_FACTORED:,} features" in manual
    assert f"{routes._FEWEST_STEPS} or more" in rows["cg"]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "flaw", ["none", "copy", "near copy", "empty", "exact", "offset", "levels"]
)
def test_sparse_fits_leave_the_factor_until_it_is_needed(monkeypatch, flaw, fit_intercept):
    monkeypatch.setattr(routes, "_FACTOR_COST", 2000)
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 60)) * (random.random((2000, 60)) < 0.1) * np.geomspace(1, 99, 60)
    X[:, 0] = {
        "copy": X[:, 1],
        "near copy": X[:, 1] + 1e-4 * X[:, 0],
        "empty": 0,
        "offset": X[:, 0] + 1000,
        "levels": 1 - X[:, 1],
    }.get(flaw, X[:, 0])
    y = X @ (1 / np.geomspace(1, 99, 60)) + (flaw != "exact") * random.normal(size=2000)
    weights = random.uniform(0.5, 2, 2000)
    expected = zg.LinearRegression(fit_intercept=fit_intercept, solver="qr").fit(X, y, weights)
    rows = sparse.csr_array(X)
    model = zg.LinearRegression(fit_intercept=fit_intercept).fit(rows, y, weights)
    rows.data[:] = 0
    assert model.solver_ == "cg" or flaw in ("near copy", "offset")
    assert zg.verify(model, X, y, weights).ok
    assert model.rank_ == 60 - (flaw in ("copy", "empty") or (flaw == "levels" and fit_intercept))
    assert_allclose(model.model_.theta, expected.model_.theta, rtol=1e-10, atol=1e-11)
    assert_allclose(model.inference().bse, expected.inference().bse, rtol=1e-6)
    assert_allclose(model.singular_, expected.singular_, rtol=1e-6, atol=1e-4)
    if model.rank_ == 60:
        found, known = (fit.certificate_.condition_number for fit in (model, expected))
        assert found == pytest.approx(known, rel=0.1)
    model.partial_fit(X, y, weights)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("unit", [1e6, 1e9])
def test_wide_data_in_unlike_units_get_the_shortest_solution(unit):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(12, 70)), random.normal(size=12)
    X[:, -4:] *= unit
    model = zg.LinearRegression().fit(X, y)
    with mpmath.workdps(50):
        centring = mpmath.eye(12)[:11, :] - mpmath.ones(11, 12) / 12
        A, b = centring * mpmath.matrix(X.tolist()), centring * mpmath.matrix(y.tolist())
        expected = np.array((A.T * mpmath.lu_solve(A * A.T, b)).tolist(), float).ravel()
    assert (model.solver_, model.rank_) == ("dual", 11)
    assert_allclose(model.coef_, expected, rtol=1e-11)
    assert_allclose(model.singular_[:11], np.linalg.svd(X - X.mean(0))[1][:11], rtol=1e-5)
    X[1] = X[0]
    assert zg.LinearRegression().fit(X, y).rank_ == 10


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("common", [0, 3], ids=["exact fit", "correlated"])
def test_wide_positive_fits_reach_the_least_loss(storage, common):
    random = np.random.default_rng(0)
    X = random.normal(size=(30, 600)) + common * random.normal(size=(30, 3)) @ random.random(
        (3, 600)
    )
    Y, weights = random.normal(size=(30, 2)), random.uniform(0.5, 2, 30)
    model = zg.LinearRegression(positive=True).fit(storage(X), Y, weights)
    assert (model.solver_, model.rank_) == ("dual", 29)
    assert model.coef_.min() == 0
    assert zg.verify(model, X, Y, weights).ok
    for y, coef in zip(Y.T, model.coef_, strict=True):
        A, b = augmented(X, y, weights, 0.0)
        assert_allclose(A @ coef, A @ nnls(A, b)[0], atol=1e-10)


@pytest.mark.parametrize("shape", [(300, 140), (140, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize("kind", ["plain", "few", "none", "copies", "near copies"])
def test_large_positive_fits_reach_the_least_loss(monkeypatch, shape, kind):
    random = np.random.default_rng(0)
    X, y, weights = random.normal(size=shape), random.normal(size=shape[0]), np.ones(shape[0])
    if kind in ("few", "none"):
        X += 9 * (random.normal(size=len(y)) if kind == "few" else -y)[:, None]
    elif kind != "plain":
        X[:, 5:10] = X[:, :5] + (kind == "near copies") * 1e-8 * X[:, 5:10]
        y = X[:, :10].sum(axis=1)
    if kind in ("plain", "few"):
        monkeypatch.delattr(nonnegative, "_by_orthogonal_steps")
    model = zg.LinearRegression(positive=True).fit(X, y)
    assert model.coef_.min() == 0
    assert np.count_nonzero(model.coef_) <= model.rank_
    A, b = augmented(X, y, weights, 0.0)
    assert_allclose(A @ model.coef_, A @ nnls(A, b)[0], atol=1e-11)


@pytest.mark.parametrize("rows", [range(510), [*range(509), 0]], ids=["distinct", "repeated"])
def test_wide_sparse_fits_find_their_singular_values_when_asked(tmp_path, rows):
    random = np.random.default_rng(0)
    X = sparse.csr_array((random.random((510, 1500)) - 0.99).clip(0) * 100)[list(rows)]
    y, centred = random.normal(size=510), X.toarray() - X.mean(axis=0)
    coef, _, rank, values = np.linalg.lstsq(centred, y - y.mean())
    asked, pickled, saved = (zg.LinearRegression().fit(X, y) for _ in range(3))
    X.data[:] = 0
    zg.save(saved, tmp_path / "model.zg")
    for model in asked, pickle.loads(pickle.dumps(pickled)), zg.load(tmp_path / "model.zg"):
        assert (model.solver_, model.rank_) == ("cg", rank)
        assert_allclose(model.coef_, coef, atol=1e-11)
        assert_allclose(model.singular_, values, atol=1e-10)


def test_a_weak_penalty_on_positive_coefficients_needs_no_factor():
    random = np.random.default_rng(0)
    X, y = (random.random((60, 300)) - 0.97).clip(0) * 30, random.normal(size=60)
    model = zg.Ridge(1e-7, positive=True).fit(X, y)
    assert model.solver_ == "active_set"
    assert_allclose(model.coef_, nnls(*augmented(X, y, np.ones(60), 1e-7))[0], atol=1e-6)


def refitted_errors(X, y, alpha):
    """Each row's squared error under the fit to the others, to many digits."""
    with mpmath.workdps(800):
        rows, y, n = mpmath.matrix(X.tolist()), mpmath.matrix(y.tolist()), len(y)
        kernel, errors = rows * rows.T, []
        for row in range(n):
            others = [other for other in range(n) if other != row]
            system = [[kernel[i, j] + alpha * (i == j) for j in others] + [1] for i in others]
            fit = mpmath.lu_solve([*system, [1] * (n - 1) + [0]], [y[i] for i in others] + [0])
            errors.append(y[row] - mpmath.fdot([kernel[row, i] for i in others] + [1], fit))
    return np.array(errors, float) ** 2


@pytest.mark.parametrize("width", [4, 70], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("unit", "penalty", "scaled"),
    [(1e-100, 1e-200, 70), (1, 1, 70), (1e100, 1e200, 70), (1e170, 1, 70)]
    + [(unit, 1, 2) for unit in (1e6, 1e12, 1e170)],
)
def test_leave_one_out_errors_are_those_of_refitting(width, unit, penalty, scaled):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(9, width)), random.normal(size=9)
    X[:, -scaled:] *= unit
    alphas = np.array([0.1, 50]) * penalty
    model = zg.RidgeCV(alphas, store_cv_results=True).fit(X, y)
    assert model.certificate_.ok
    for found, alpha in zip(model.cv_results_.T, alphas, strict=True):
        assert_allclose(found, refitted_errors(X, y, alpha), rtol=1e-9)


def test_a_repeated_row_spoils_no_leave_one_out_error_under_a_weak_penalty():
    random = np.random.default_rng(0)
    X, y = 1e6 * random.normal(size=(9, 70)), random.normal(size=9)
    X[1] = X[0]
    model = zg.RidgeCV([0.1, 50], store_cv_results=True).fit(X, y)
    assert_allclose(model.cv_results_[:, 0], refitted_errors(X, y, 0.1), rtol=1e-9)


def nearly_dependent_sparse(shape):
    random = np.random.default_rng(0)
    X = random.normal(size=shape) * (random.random(shape) < 0.2)
    X[:, 1] = X[:, 0] * (1 + 1e-4 * random.normal(size=len(X)))
    return X, random.normal(size=len(X))


@pytest.mark.parametrize("shape", [(200, 40), (40, 200)], ids=["tall", "wide"])
@pytest.mark.parametrize("steps", [3, 12, None])
def test_a_large_sparse_ridge_certificate_bounds_the_distance(force_route, shape, steps):
    force_route(ROUTES, "cg")
    X, y = nearly_dependent_sparse(shape)
    settings = LeastSquaresSettings(alpha=0.1, max_iter=steps)
    model = routes.fit_block(Block(sparse.csr_array(X), y), settings)
    A, b = augmented(X, y, np.ones(len(y)), 0.1)
    distance = np.linalg.norm(A @ (model.coef - np.linalg.lstsq(A, b)[0])) / np.linalg.norm(b)
    assert distance <= model.certificate.gradient_norm * 1.001
    assert model.certificate.ok == (steps is None)


def test_nearly_equal_sparse_rows_are_not_proved_by_a_small_gradient(force_route):
    force_route(ROUTES, "cg")
    X, y = nearly_dependent_sparse((40, 200))
    X[1] = X[0] * (1 + 1e-7 * np.random.default_rng(0).normal(size=200))
    model = routes.fit_block(Block(sparse.csr_array(X), y), LeastSquaresSettings())
    distance = np.linalg.norm(model.predict(X) - y) / np.linalg.norm(y - y.mean())
    assert distance <= 2e-9 or not model.certificate.ok


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(200, 70), (70, 200)], ids=["tall", "wide"])
@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("alpha", [0, 1])
def test_sparse_columns_too_extreme_to_square_are_fitted(monkeypatch, shape, unit, alpha):
    monkeypatch.setattr(routes, "_FACTOR_COST", 2000)
    X, y = nearly_dependent_sparse(shape)
    X[:, 1] = np.roll(X[:, 2], 1) * unit
    model = zg.Ridge(alpha).fit(sparse.csr_array(X), y)
    assert_allclose(model.predict(X), zg.Ridge(alpha, solver="qr").fit(X, y).predict(X), atol=1e-8)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_few_null_vectors_are_projected_out(monkeypatch, fit_intercept):
    random = np.random.default_rng(0)
    codes = [(levels * random.random(4000) ** 5).astype(int) for levels in (90, 40, 5)]
    X = np.hstack([np.eye(2 + each.max())[each] for each in codes] + [random.random((4000, 1))])
    y, centre = random.normal(size=(4000, 2)), fit_intercept * X.mean(axis=0)
    expected = np.linalg.lstsq(X - centre, y)[0].T
    model, steps = zg.LinearRegression(solver="cg", fit_intercept=fit_intercept), []
    for nullity in 10, 0:
        monkeypatch.setattr(cg, "_MAX_NULLITY", nullity)
        steps.append(model.fit(sparse.csr_array(X), y).n_iter_)
        assert_allclose(model.coef_, expected, atol=1e-10)
    assert 2 * steps[0] < steps[1]
    monkeypatch.setattr(routes, "_FACTOR_COST", 2000)
    model.set_params(solver="auto").fit(sparse.csr_array(X), X @ expected[0])
    assert model.solver_ == "cg"
    assert model.inference().is_exact


def test_verify_sees_large_sparse_coefficients_that_are_wrong_together(monkeypatch):
    monkeypatch.setattr(routes, "_MAX_SPARSE_FACTORED", 2)
    X, y = nearly_dependent_sparse((200, 40))
    model = zg.LinearRegression().fit(sparse.csr_array(X), y)
    assert zg.verify(model, sparse.csr_array(X), y).ok
    change = np.linalg.svd(X - X.mean(axis=0))[2][-1] / 100
    model.coef_, model.intercept_ = model.coef_ + change, model.intercept_ - X.mean(0) @ change
    assert not zg.verify(model, sparse.csr_array(X), y).ok
