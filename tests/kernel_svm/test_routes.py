"""Each route is taken where the manual says, and solves its problems with no fallback behind it."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import KERNEL_ESTIMATORS, MUST_CONVERGE, blobs, data_for, wave
from zerogap.svm import routes

pytestmark = MUST_CONVERGE


@pytest.mark.parametrize(
    ("estimator", "shape", "expected"),
    [
        (zg.SVC(), (200, 4, 5), "batched_smo"),
        (zg.SVC(), (200, 4, 2), "smo"),
        (zg.SVC(probability=True), (300, 4, 3), "batched_smo"),
        (zg.SVC(max_iter=10**6), (200, 4, 5), "smo"),
        (zg.NuSVC(), (300, 4, 5), "batched_smo"),
        (zg.SVC(kernel="linear"), (routes.LONGEST_LINEAR_SMO + 1, 4), "primal_newton"),
        (zg.SVC(kernel="linear", C=0.1), (routes.LONGEST_LINEAR_SMO, 4), "smo"),
        (zg.SVC(kernel="linear", C=1e6), (100, 4), "primal_newton"),
        (zg.SVC(kernel=rbf_kernel), (100, 4), "smo_given"),
        (zg.SVC(), (routes.FEW_ROWS, 150), "smo"),
        (zg.SVC(), (1200, 150), "batched_smo"),
        (zg.SVC(cache_size=1), (1600, 150), "smo_cached+decomposition"),
        (zg.SVC(), (2500, 4), "smo+decomposition"),
        (zg.SVC(C=1e6), (700, 3), "smo+decomposition+dense_qp"),
        (zg.SVC(C=np.inf), (20, 30), "smo+hard_margin"),
    ],
    ids=lambda value: str(value).split(" at 0x")[0],
)
def test_the_route_that_a_problem_takes(estimator, shape, expected):
    assert estimator.fit(*blobs(*shape)).solver_ == expected


def test_a_hard_tube_says_so():
    assert zg.SVR(C=np.inf, gamma=2).fit(*wave(20)).solver_ == "smo+hard_tube"


def test_rows_that_are_not_in_memory_go_by_chunking():
    import dask.array as da

    X, y = blobs(1300)
    model = zg.SVC().fit(da.from_array(X, (700, -1)), da.from_array(y, 700))
    assert model.solver_ == "smo+chunking"
    assert kkt_violation(model, X, y) <= model.tol


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
@pytest.mark.parametrize(
    ("route", "kernel"),
    [("primal_newton", "linear"), ("smo", "linear"), ("smo", "rbf"), ("smo_cached", "rbf")],
)
def test_a_forced_route_solves_every_formulation(name, route, kernel, force_route):
    force_route(routes.ROUTES, route)
    X, y = data_for(name, 600)
    model = getattr(zg, name)(kernel=kernel).fit(X + 1, y)
    assert model.solver_.split("+")[0] == route
    assert kkt_violation(model, X + 1, y) <= model.tol


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "laplacian"])
def test_the_batch_alone_solves_every_pair(kernel, force_route):
    force_route(routes.ROUTES, "batched_smo")
    X, y = blobs(300, classes=3)
    model = zg.SVC(kernel=kernel, C=0.3).fit(X, y)
    assert model.solver_ == "batched_smo"
    assert kkt_violation(model, X, y) <= model.tol


def test_a_batch_solves_slow_pairs_exactly():
    X, y = blobs(400, 2, classes=5, apart=0.1)
    model = zg.SVC(C=1e6).fit(X, y)
    assert model.solver_ == "batched_smo+dense_qp"
    assert kkt_violation(model, X, y) <= model.tol


@pytest.mark.parametrize("model", [zg.SVC(), zg.NuSVC(nu=0.8), zg.SVC(probability=True)], ids=str)
def test_a_batch_hands_over_a_long_pair_with_many_support_vectors(model):
    X, y = blobs(4800, classes=3)
    X[y == 2] += 10  # Its pairs need few, unless ν asks for them.
    model.fit(X, y)
    assert model.solver_.endswith("smo+decomposition")
    assert model.solver_.startswith("batched_smo") == isinstance(model, zg.SVC)
    assert zg.verify(model, X, y).ok


def test_a_pair_that_does_not_suit_the_batch_shows_in_the_route():
    X, y = blobs(400, 2, classes=4)
    X, y = np.delete(X, np.flatnonzero(y == 0)[:90], 0), np.delete(y, np.flatnonzero(y == 0)[:90])
    with pytest.warns(UserWarning, match="takes its largest nu"):
        model = zg.NuSVC(nu=0.5).fit(X, y)
    assert model.solver_.startswith("batched_smo+smo")
    assert zg.verify(model, X, y).ok


def test_the_manual_lists_the_routes_in_order_with_their_thresholds(documented_routes):
    rows = documented_routes("Kernel SVMs")
    assert list(rows) == [*(route.name for route in routes.ROUTES), *routes.STAGES]
    thresholds = {
        "batched_smo": [routes.LONGEST_BATCHED, routes.FEW_ROWS, routes.COSTLY_ENTRY],
        "primal_newton": [routes.WIDEST_PRIMAL, routes.LONGEST_LINEAR_SMO, routes.UNSCALED],
        "smo_cached": [
            routes.FEW_ROWS,
            routes.WORTH_CACHING,
            routes.ROWS_PER_MULTIPLICATION,
            routes.ALWAYS_WORTH_CACHING,
        ],
    }
    for name, values in thresholds.items():
        assert all(f" {value:,.0f} " in rows[name] for value in values), name
