"""Lassos and elastic nets on hostile problems, by every route, against Clarabel."""

import clarabel
import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import zerogap as zg
from zerogap.lasso import routes, working_set

ROUTES = ["gram", "working_set", "working_set+coordinate_descent"]
FAULTS = ["plain", "unscaled", "collinear", "repeated", "offset", "one-hot", "wide", "outliers"]


def hostile(seed):
    """X, y, weights and the parameters of an elastic net."""
    rng, fault = np.random.default_rng(seed), FAULTS[seed % len(FAULTS)]
    n, p = (15, 40) if fault == "wide" else (rng.integers(30, 80), rng.integers(8, 25))
    X = rng.normal(size=(n, p))
    if fault == "collinear":
        X = X[:, :2] @ rng.normal(size=(2, p)) + 1e-3 * X
    elif fault == "repeated":
        X[:, 1], X[:, 2], X[:, 3], X[:, 4] = X[:, 0], -2 * X[:, 0], 7.3, 0
    elif fault == "one-hot":
        X = np.eye(p)[rng.integers(p, size=n)]
    y = X[:, :6] @ rng.normal(size=6) + 0.3 * rng.normal(size=n) + 2
    if fault == "unscaled":
        X *= 10.0 ** rng.uniform(-4, 6, p)
    elif fault == "offset":
        X, y = X + 1e5 * rng.normal(size=p), y + 1e6
    elif fault == "outliers":
        X[0], y[1] = 1e3 * X[0], 1e3
    weights = (
        rng.choice([0, 0.01, 1, 50], n, p=[0.1, 0.2, 0.6, 0.1]) if rng.random() < 0.5 else None
    )
    parameters = {
        "alpha": 10 ** rng.uniform(-4, -0.5),
        "l1_ratio": rng.choice([1, 1, 1, 0.5, 0.01, 0]),
        "positive": rng.random() < 0.3,
        "fit_intercept": fault == "offset" or rng.random() < 0.7,
        "penalty_factor": rng.choice([0, 0.1, 1, 1, 1, 5], p) if rng.random() < 0.4 else np.ones(p),
    }
    return X, y, weights, parameters


def objective(X, y, weights, parameters, coef, intercept):
    ratio, factors = parameters["l1_ratio"], parameters["penalty_factor"]
    penalty = factors @ (ratio * abs(coef) + (1 - ratio) * coef**2 / 2)
    loss = np.average((y - X @ coef - intercept) ** 2, weights=weights) / 2
    return loss + parameters["alpha"] * penalty


def by_clarabel(X, y, weights, parameters):
    """The optimal objective, and the null model's. Its variables are w⁺ and w⁻, in unit columns."""
    shares = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    means, mean = shares @ X * parameters["fit_intercept"], shares @ y * parameters["fit_intercept"]
    Z, t = (X - means) * np.sqrt(shares)[:, None], (y - mean) * np.sqrt(shares)
    norms, size, p = np.linalg.norm(Z, axis=0), np.linalg.norm(t), X.shape[1]
    norms[norms < 1e-12] = 1
    strength = parameters["alpha"] * parameters["penalty_factor"]
    l1, l2 = strength * parameters["l1_ratio"], strength * (1 - parameters["l1_ratio"])
    parts = np.eye(p) if parameters["positive"] else np.hstack([np.eye(p), -np.eye(p)])
    P = parts.T @ ((Z.T @ Z + np.diag(l2)) / np.outer(norms, norms)) @ parts
    q = (l1 / norms @ abs(parts) - t @ Z / norms @ parts) / size
    options = clarabel.DefaultSettings()
    options.verbose = False
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = 1e-12
    bounds = -sparse.identity(len(q), format="csc"), np.zeros(len(q))
    cones = [clarabel.NonnegativeConeT(len(q))]
    found = clarabel.DefaultSolver(
        sparse.csc_matrix(np.triu(P)), q, *bounds, cones, options
    ).solve()
    coef = parts @ np.clip(found.x, 0, None) * size / norms
    return objective(X, y, weights, parameters, coef, mean - means @ coef), size**2 / 2


@pytest.fixture(params=ROUTES)
def route(request, force_route, monkeypatch):
    force_route(routes.ROUTES, request.param.partition("+")[0])
    monkeypatch.setattr(working_set, "_FEW_COLUMNS", 3)
    if "+" in request.param:
        monkeypatch.setattr(working_set, "_most_squared", lambda X: 0)
    return request.param


@pytest.mark.parametrize("seed", range(40))
def test_the_optimum_is_clarabels_and_the_certificate_brackets_it(route, seed):
    X, y, weights, parameters = hostile(seed)
    rows = sparse.csr_array(X) if seed % 3 == 0 else X
    model = zg.ElasticNet(**parameters).fit(rows, y, weights)
    best, null = by_clarabel(X, y, weights, parameters)
    reached = objective(X, y, weights, parameters, model.coef_, model.intercept_)
    assert model.solver_ == route or not model.coef_.any()
    assert reached <= best + (2e-4 if "+" in route else 1e-9) * null
    assert not parameters["positive"] or model.coef_.min() >= 0
    for certificate in (model.certificate_, zg.verify(model, rows, y, weights)):
        assert certificate.ok
        assert certificate.primal == pytest.approx(reached, abs=1e-9 * null)
        assert certificate.dual <= best + 1e-9 * null


@pytest.mark.parametrize("seed", [132, 360, 597, 715])
def test_unpenalised_columns_beside_ridge_or_constant_ones_are_proved(seed):
    X, y, weights, parameters = hostile(seed)
    rows = sparse.csr_array(X) if seed % 3 == 0 else X
    model = zg.ElasticNet(**parameters).fit(rows, y, weights)
    best, null = by_clarabel(X, y, weights, parameters)
    for certificate in (model.certificate_, zg.verify(model, rows, y, weights)):
        assert certificate.ok and certificate.dual <= best + 1e-9 * null


@pytest.mark.parametrize("seed", range(24))
def test_verify_never_understates_the_distance_from_the_optimum(seed):
    X, y, weights, parameters = hostile(seed)
    model = zg.ElasticNet(**parameters).fit(X, y, weights)
    best, null = by_clarabel(X, y, weights, parameters)
    coef, intercept, rng = model.coef_, model.intercept_, np.random.default_rng(seed)
    for size in (1e-6, 1e-2, 0.3):
        model.coef_ = coef * (1 + size * rng.normal(size=len(coef)))
        model.intercept_ = intercept + size * parameters["fit_intercept"]
        certificate = zg.verify(model, X, y, weights)
        reached = objective(X, y, weights, parameters, model.coef_, model.intercept_)
        assert certificate.primal == pytest.approx(reached, rel=1e-6)
        assert certificate.dual <= best + 1e-9 * max(null, reached)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, np.float32, sparse.csc_array])
def test_every_point_of_a_path_is_within_its_recomputed_gap(route, storage, l1_ratio):
    rng = np.random.default_rng(0)
    X = np.float32(rng.normal(size=(40, 120)).cumsum(axis=1) * (rng.random((40, 120)) < 0.3))
    X, y = X.astype(float), X[:, ::30].sum(axis=1) + rng.normal(size=40)
    alphas, coefs, gaps = zg.enet_path(storage(X), y, l1_ratio=l1_ratio, alphas=25, eps=0.01)
    l1, l2, residuals = 40 * alphas * l1_ratio, 40 * alphas * (1 - l1_ratio), y[:, None] - X @ coefs
    scales = np.minimum(1, l1 / abs(X.T @ residuals - l2 * coefs).max(axis=0))
    squares = (residuals**2).sum(axis=0) + l2 * (coefs**2).sum(axis=0)
    found = squares * (1 + scales**2) / 2 + l1 * abs(coefs).sum(axis=0) - scales * (y @ residuals)
    assert found.max() <= 1e-4 * (y @ y)
    np.testing.assert_allclose(gaps, found / 40, atol=1e-11 * (y @ y))
    assert abs(coefs[:, 0]).max() < 1e-12 < abs(coefs[:, 1]).max()


def test_raw_powers_are_fitted_or_else_not_called_optimal(route, recwarn):
    x = np.linspace(50, 100, 200)
    y = np.sin(x / 3)
    for degree in (3, 5, 12):
        X = x[:, None] ** np.arange(1, degree + 1)
        model = zg.Lasso(alpha=0).fit(X, y)
        best = np.mean((np.polynomial.Chebyshev.fit(x, y, degree)(x) - y) ** 2) / 2
        is_optimal = np.mean((model.predict(X) - y) ** 2) / 2 <= best + 1e-4 * y.var()
        assert model.certificate_.ok == zg.verify(model, X, y).ok == is_optimal
        assert is_optimal or degree == 12
    assert "Not proved optimal" in str(recwarn.pop(zg.ConvergenceWarning).message)


def test_a_fit_that_runs_out_of_sweeps_says_so(route):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 30)).cumsum(axis=1)
    with pytest.warns(zg.ConvergenceWarning, match="iterations ran out"):
        model = zg.Lasso(1e-3, max_iter=1).fit(X, rng.normal(size=50))
    assert (model.certificate_.status, model.n_iter_) == ("iteration_limit", 1)


@pytest.mark.parametrize("storage", [np.asarray, lambda X: X[::-1].copy()[::-1], sparse.csr_array])
@pytest.mark.parametrize("shape", [(600, 800), (900, 720)])
@pytest.mark.parametrize("options", [{"l1_ratio": 0.1}, {"l1_ratio": 1, "positive": True}])
def test_rough_solves_on_the_way_to_many_columns_end_at_the_optimum(shape, storage, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.1)
    X[:, 0], X[:, 1] = 7.0, X[:, 1] + 100
    y, weights = X[:, :300].sum(axis=1) + rng.normal(size=len(X)), rng.integers(0, 4, len(X))
    model = zg.ElasticNet(0.01, tol=1e-9, **options).fit(storage(X), y, weights)
    peer = linear_model.ElasticNet(0.01, tol=1e-12, max_iter=100_000, **options).fit(X, y, weights)
    assert model.solver_.startswith("working_set")
    assert model.certificate_.ok
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-3)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_collinear", [False, True])
def test_sweeps_are_tried_before_a_large_gram_matrix(
    is_collinear, storage, force_route, monkeypatch
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 300)) + 30 * is_collinear * rng.normal(size=(600, 1))
    y = (X - X.mean(axis=1, keepdims=True)) @ rng.normal(size=300) + rng.normal(size=600)
    exact = zg.Lasso(0.01, tol=1e-10).fit(X, y)
    force_route(routes.ROUTES, "working_set")
    monkeypatch.setattr(working_set, "_gram_limit", lambda *_: 150)
    model = zg.Lasso(0.01).fit(storage(X), y)
    assert model.solver_ == "working_set" + "+coordinate_descent" * (not is_collinear)
    assert zg.verify(model, X, y).ok
    assert model.certificate_.primal <= exact.certificate_.primal + 1e-4 * y.var()
