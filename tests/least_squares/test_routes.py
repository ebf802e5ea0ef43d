"""Each route alone, with no fallback to hide it, and the table that chooses among them."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import nnls

import zerogap as zg
from zerogap.data.dataset import Block
from zerogap.least_squares import routes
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
        ((10, 65), False, {"positive": True}, "qr"),
        ((10, 65), False, {"positive": True, "alpha": 1}, "active_set qr"),
        ((3000, 2000), True, {}, "normal qr"),
        ((3000, 2001), True, {}, "cg normal qr"),
        ((3000, 1001), True, {"alpha": 1}, "cg normal qr"),
        ((3000, 5000), True, {}, "cg dual qr"),
        ((8001, 9000), True, {}, "cg"),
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
