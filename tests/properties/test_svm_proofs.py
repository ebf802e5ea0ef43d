"""A fit and `verify` give one verdict, and a proved optimum is Clarabel's, on awkward problems."""

import numpy as np
import pytest
from scipy import sparse

import zerogap as zg
from tests.kernel_svm.problems import ESTIMATORS, KERNEL_ESTIMATORS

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
