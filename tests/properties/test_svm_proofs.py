"""A fit and `verify` give one verdict, and a proved optimum is Clarabel's, on awkward problems."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import zerogap as zg
from tests.kernel_svm.oracle import features_of, primal_optimum
from tests.kernel_svm.problems import ESTIMATORS, KERNEL_ESTIMATORS
from tests.linear_svm.problems import objective, optimum

pytestmark = pytest.mark.filterwarnings(
    "ignore::zerogap.errors.ConvergenceWarning", "ignore:The specified nu is infeasible"
)
KERNELS = ["linear", "linear", "rbf", "rbf", "poly", "sigmoid", "laplacian", "precomputed"]


def problem(name, seed, sizes=(3, 40)):
    """An estimator, and its X, y and weights."""
    rng = np.random.default_rng([seed, *name.encode()])

    def pick(*options):
        return options[rng.integers(len(options))]

    def chance(probability):
        return rng.random() < probability

    n, d = int(rng.integers(*sizes)), int(rng.integers(1, 7))
    X = rng.normal(size=(n, d))
    if chance(0.2):
        X = X.round()
    if chance(0.2):
        X[rng.integers(n, size=n // 3)] = X[rng.integers(n, size=n // 3)]
    y = X @ rng.normal(size=d) + pick(0, 0.1, 1) * rng.normal(size=n)
    if chance(0.2):
        X[:, -1] = X[:, 0]
    if chance(0.2):
        X[:, rng.integers(d)] = pick(0, 1, 7.3)
    if chance(0.3):
        X = X * 10.0 ** rng.integers(-3, 5, d)
    if chance(0.2):
        X = X + 10.0 ** rng.integers(0, 7, d)
    weights = pick(None, None, rng.integers(0, 4, n) * 1.0, 10 ** rng.uniform(-2, 2, n))
    if weights is not None:
        weights[:2] = np.maximum(weights[:2], 1)

    chosen = {}
    if name.endswith("SVC"):
        y = y.argsort().argsort() * pick(2, 2, 3, 5) // n
        y[:2] = 0, 1
        chosen["class_weight"] = pick(None, None, "balanced", {0: 5.0})
    elif name.endswith("SVR"):
        y = y * pick(1, 1, 1e-4, 1e4) + pick(0, 0, 1e3)
    if name not in ("NuSVC", "OneClassSVM"):
        chosen["C"] = pick(1e-4, 0.01, 1, 1, 100, 1e4, 1e6)
    if name in ("NuSVC", "NuSVR", "OneClassSVM"):
        chosen["nu"] = pick(0.01, 0.1, 0.3, 0.5, 0.5, 1.0)
    if name in ("SVR", "LinearSVR"):
        chosen["epsilon"] = pick(0, 0.1, 1)
    if name in ("SVC", "SVR", "NuSVR") and chance(0.1):
        chosen["C"] = np.inf
    if name in KERNEL_ESTIMATORS:
        chosen |= {"kernel": pick(*KERNELS), "gamma": pick("scale", "scale", "auto")}
        chosen |= {"degree": pick(2, 3), "coef0": pick(0, 1)}
        X = X @ X.T if chosen["kernel"] == "precomputed" else X
    else:
        chosen |= pick({}, {}, {"fit_intercept": False}, {"intercept_scaling": 10.0})
        loss = "hinge" if name == "LinearSVC" else "epsilon_insensitive"
        chosen["loss"] = pick(loss, "squared_" + loss)
        if name == "LinearSVC":
            chosen["penalty"] = pick("l1", "l2")
    if chance(0.2):
        chosen["tol"] = pick(1e-6, 1e-9)
    if chance(0.2) and chosen.get("kernel") != "precomputed":
        X = sparse.csr_array(X)
    if chance(0.1):
        chosen["max_iter"] = pick(1, 5, 30)
    elif chosen.get("kernel") in ("sigmoid", "precomputed"):
        chosen["max_iter"] = 100_000  # With no exact solver to help it, SMO can crawl.
    if chance(0.1):
        X = X.astype(np.float32)
    return getattr(zg, name)(**chosen), X, y, weights


def fitted(name, seeds, sizes=(3, 40)):
    for seed in seeds:
        model, *data = problem(name, seed, sizes)
        try:
            yield seed, model.fit(*data), data
        except zg.InputError as refusal:
            assert isinstance(refusal, zg.NotSeparableError) or "nu is infeasible" in str(refusal)


def assert_one_verdict(seed, model, data):
    own, checked = model.certificate_, zg.verify(model, *data)
    assert [part.ok for part in own] == [part.ok for part in checked], (seed, own, checked)
    # Proved or not, a fit's multipliers are feasible and give its plane.
    assert all(not part.reason or "overlap" in part.reason for part in checked), (seed, checked)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fit_and_verify_agree(name):
    proved = 0
    for seed, model, data in fitted(name, range(300)):
        assert_one_verdict(seed, model, data)
        proved += model.certificate_.ok
    assert proved > (140 if name == "NuSVC" else 230)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_they_agree_where_the_solver_stops_at_the_tolerance(name):
    for case in fitted(name, range(8), sizes=(210, 600)):
        assert_one_verdict(*case)


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("SVC", [757, 1012, 1975, 2333]),  # A violation within rounding error of the tolerance.
        ("NuSVC", [394, 529, 961, 1116, 1270, 1485, 2184, 2296, 3315]),  # An extreme margin.
        ("NuSVR", [368, 420, 481, 531, 571, 1039, 1379, 1472, 1604, 1880]),  # A closed tube.
    ],
)
def test_they_agree_on_the_edge(name, seeds):
    for case in fitted(name, seeds):
        assert_one_verdict(*case)


def test_a_closed_tubes_plane_is_the_sum_of_what_its_pulls_leave():
    for case in fitted("NuSVR", [5177, 6474], sizes=(3, 25)):
        assert_one_verdict(*case)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_clarabels_optimum_lies_between_primal_and_dual(name):
    compared = 0
    for seed in range(300, 500):
        model, X, y, weights = problem(name, seed)
        is_scaled = abs(X).max() < 100 and 0.1 < np.abs(y).max() < 100 and X.dtype == np.float64
        is_convex = getattr(model, "kernel", "linear") not in ("sigmoid", "precomputed")
        if not (is_scaled and is_convex and getattr(model, "C", 1) <= 100):
            continue
        weights = np.ones(len(y)) if weights is None else weights
        if name.endswith("SVC"):
            y = np.minimum(y, 1)
            model.set_params(class_weight=None)
        if name == "NuSVC":  # Beyond this no ν is feasible.
            model.nu *= 0.999 * 2 * np.bincount(y, weights).min() / weights.sum()
        if not model.fit(X, y, weights).certificate_.ok:
            continue
        rows = sparse.csr_array(X).toarray()
        if name in KERNEL_ESTIMATORS:
            best = primal_optimum(name, model, features_of(model, rows, weights), y, weights)[0]
        else:
            targets = 2 * y - 1 if name == "LinearSVC" else y
            best = optimum(model.model_.settings, rows, targets, weights)
            reached = objective(model.model_, rows, targets, weights)
            assert reached == approx(best, rel=2 * model.tol + 1e-7, abs=1e-8), seed
        if np.isfinite(best):
            checked, accuracy = zg.verify(model, X, y, weights), 1e-6 * abs(best) + 1e-8
            assert checked.dual - accuracy <= best <= checked.primal + accuracy, seed
            compared += 1
    assert compared >= 15
