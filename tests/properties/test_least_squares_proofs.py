"""A least-squares fit and `verify` agree, and what they call optimal is optimal."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import lsq_linear

import zerogap as zg

EPSILON = np.finfo(float).eps
SOLVERS = ["auto", "auto", "normal", "qr", "svd", "cg", "cg", "newton", "gd"]
FLAWS = ["constant", "zero", "copy", "offset", "unscaled", "dummies", "close", "rare"]


@dataclass
class Problem:
    model: object
    X: object
    y: np.ndarray
    weights: np.ndarray | None = None


def flawed(X, flaw, rng):
    j, k = rng.integers(X.shape[1], size=2)
    if flaw == "constant":
        X[:, j] = rng.choice([7.3, 0.1, 1.0, -1e6 / 3])
    elif flaw == "zero":
        X[:, j] = 0
    elif flaw == "copy":
        X[:, j] = X[:, k] * rng.choice([1, -2, 1024])
    elif flaw == "offset":
        X[:, j] += X[:, j].std() * 10.0 ** rng.integers(2, 7)
    elif flaw == "unscaled":
        X *= 10.0 ** rng.integers(-4, 6, X.shape[1])
    elif flaw == "dummies":
        X[:, j] = rng.random(len(X)) < 0.5
        X[:, k] = 1 - X[:, j]
    elif flaw == "close":
        X[:, j] = X[:, k] + X[:, k].std() * 10.0 ** -rng.integers(2, 6) * rng.normal(size=len(X))
    elif flaw == "rare":
        X[:, j] *= rng.random(len(X)) < 0.2


def problem(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([2, 3, 5, 8, 20, 50])
    n_features = rng.choice([1, 2, 3, 5, 8, 70], p=[0.1, 0.2, 0.2, 0.2, 0.2, 0.1])
    X = rng.normal(size=(n_rows, n_features))
    shape = (2,) if rng.random() < 0.2 else ()
    y = X @ rng.normal(size=(n_features, *shape))
    y += rng.choice([0, 1e-3, 1]) * rng.normal(size=y.shape)
    y = y * rng.choice([1, 1, 1e-5, 1e6]) + rng.choice([0, 0, 3, 1e4])
    if rng.random() < 0.02:
        y[:] = 7.3
    for flaw in rng.choice(FLAWS, rng.integers(4), replace=False):
        flawed(X, flaw, rng)
    if rng.random() < 0.15:
        X = X.astype(np.float32)
    if rng.random() < 0.25:
        X = sparse.csr_array(X)
    weights = None
    if rng.random() < 0.4:
        weights = rng.uniform(0.1, 3, n_rows) * rng.choice([1, 1e-4, 1e4])
        weights[2:] *= rng.random(n_rows - 2) > rng.choice([0, 0.3])

    options = {"fit_intercept": bool(rng.random() < 0.75)}
    kind = rng.choice([zg.LinearRegression, zg.Ridge, zg.RidgeCV], p=[0.45, 0.4, 0.15])
    if kind is zg.RidgeCV:
        options["alpha_per_target"] = bool(rng.random() < 0.3)
    else:
        options["solver"] = str(rng.choice(SOLVERS))
        if options["solver"] not in ("cg", "newton", "gd"):
            options["positive"] = bool(rng.random() < 0.4)
        if options["solver"] == "gd":
            options["max_iter"] = 200
    if kind is zg.Ridge:
        options["alpha"] = rng.choice([1e-8, 1e-3, 1.0, 1e3], shape if rng.random() < 0.5 else None)
    return Problem(kind(**options), X, y, weights)


def excess(case, target):
    """How far the sum of squares lies above the least that SciPy finds, and how far it may."""
    model = case.model
    X = (case.X.toarray() if sparse.issparse(case.X) else case.X).astype(np.longdouble)
    y = case.y.reshape(len(X), -1)[:, target].astype(np.longdouble)
    weights = np.ones(len(X)) if case.weights is None else case.weights
    alphas = getattr(model, "alpha_", getattr(model, "alpha", 0.0))
    alpha = np.broadcast_to(alphas, case.y.shape[1:] or 1)[target]
    coef = np.atleast_2d(model.coef_)[target]
    intercept = np.broadcast_to(model.intercept_, case.y.shape[1:] or 1)[target]

    rows = np.column_stack([X, y])
    if model.fit_intercept:
        rows -= rows[0].copy()
        rows -= np.average(rows, 0, weights)
    rows *= np.sqrt(weights)[:, None]
    rows = np.vstack([rows, np.sqrt(alpha) * np.eye(len(coef), len(coef) + 1)])
    A, b = rows[:, :-1], rows[:, -1]
    scale, spread = np.linalg.norm(A, axis=0), np.linalg.norm(b)
    unit, goal = (
        (A / np.where(scale > 0, scale, 1)).astype(float),
        (b / (spread or 1)).astype(float),
    )
    if getattr(model, "positive", False):
        best = lsq_linear(unit, goal, (0, np.inf), "bvls", tol=1e-15).x
    else:
        best = np.linalg.lstsq(unit, goal, rcond=1e-11)[0]
    least = np.linalg.norm(unit @ best - goal) * spread
    errors = np.sqrt(weights) * (X @ coef + intercept - y)
    found = np.sqrt(errors @ errors + alpha * coef @ coef)
    size = np.linalg.norm(np.sqrt(weights) * (np.abs(X) @ np.abs(coef) + abs(intercept)))
    slack = model.certificate_.tol * spread * 10 + 100 * EPSILON * size
    return found**2 - least**2, slack**2 + (slack * 1e-3 + 1e-10 * spread) * least


def faults(case):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "Not proved optimal")
        try:
            model = case.model.fit(case.X, case.y, case.weights)
        except zg.InputError as error:
            return [] if "solver='normal' squares" in str(error) else [repr(error)]
        own, checked = model.certificate_, zg.verify(model, case.X, case.y, case.weights)
    found = []
    if own.ok != checked.ok:
        found.append(f"the fit says {own} and verify says {checked}")
    if not own.ok and getattr(model, "solver", "auto") not in ("gd", "cg"):
        found.append(f"unproved: {own}")
    for target in range(case.y[0].size * (own.ok or checked.ok)):
        above, allowed = excess(case, target)
        if not above <= allowed:
            found.append(f"false proof: {above:.3g} above the optimum, not {allowed:.3g}; {own}")
    return found


def assert_no_faults(cases):
    found = {seed: faults(case) for seed, case in cases}
    assert {seed: texts for seed, texts in found.items() if texts} == {}


@pytest.mark.parametrize("first", range(0, 2500, 500))
def test_fit_and_verify_agree_and_are_right(first):
    assert_no_faults((seed, problem(seed)) for seed in range(first, first + 500))


def test_so_they_do_on_the_routes_for_large_sparse_data(monkeypatch):
    for limit in "_MAX_SPARSE_FACTORED", "_MAX_SPARSE_RIDGE":
        monkeypatch.setattr(f"zerogap.least_squares.routes.{limit}", 2)
    cases = {seed: problem(seed) for seed in range(300)}
    for case in cases.values():
        case.X = sparse.csr_array(case.X)
        if getattr(case.model, "solver", "cg") != "cg":
            case.model.set_params(solver="auto", max_iter=None)
    assert_no_faults(cases.items())


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [
        zg.LinearRegression(positive=True),
        zg.Ridge(1e-30, positive=True),
        zg.Ridge(1e-8, solver="newton"),
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(10))
def test_a_constant_column_does_not_spoil_the_proof(seed, model, storage):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(50, 2)), np.full(50, 7.3)])
    y = X @ [1, 2, 0] + rng.normal(size=50)
    assert faults(Problem(model, storage(X), y)) == []
    assert model.coef_[-1] == pytest.approx(0, abs=1e-12)


def nearly_equal_columns():
    """y follows their small difference, which no one coefficient's gradient shows."""
    rng = np.random.default_rng(0)
    X, difference = rng.normal(size=(40, 3)), rng.normal(size=40)
    X[:, 1] = X[:, 0] + 1e-6 * difference
    return X, X[:, 0] + X[:, 2] + 0.1 * difference + 0.1 * rng.normal(size=40)


@pytest.mark.parametrize("alpha", [0.0, 1e-12, 1e-9])
@pytest.mark.parametrize("max_iter", [None, 1, 2, 3])
def test_conjugate_gradients_do_not_stop_at_a_small_gradient(alpha, max_iter):
    model = zg.Ridge(alpha, solver="cg", max_iter=max_iter)
    assert faults(Problem(model, *nearly_equal_columns())) == []
    assert model.certificate_.ok or max_iter


@pytest.mark.parametrize("options", [{}, {"positive": True}, {"solver": "cg"}], ids=str)
def test_verify_sees_coefficients_that_are_wrong_together(options):
    X, y = nearly_equal_columns()
    X[:, 0] *= -1  # Both coefficients are then positive.
    model = zg.LinearRegression(**options).fit(X, y)
    assert zg.verify(model, X, y).ok
    shift = np.linalg.lstsq(np.column_stack([np.ones(40), X[:, 1:]]), X[:, 0])[0] * 100
    model.intercept_ -= shift[0]
    model.coef_ = model.coef_ + np.append(100, -shift[1:])
    assert not zg.verify(model, X, y).ok


def test_positive_coefficients_of_columns_that_differ_only_by_rounding():
    x, noise = np.random.default_rng(0).normal(size=(2, 20))
    for sign in 1, -1:
        X, y = np.column_stack([x, 1e10 + x]), x + sign * noise
        model = zg.LinearRegression(positive=True).fit(X, y)
        assert model.certificate_.ok and zg.verify(model, X, y).ok
        assert model.coef_.sum() == pytest.approx(np.polyfit(x, y, 1)[0], 1e-5)
