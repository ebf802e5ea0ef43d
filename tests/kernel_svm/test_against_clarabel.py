"""Each formulation against its *primal* problem, solved by Clarabel in explicit features."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linprog

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.oracle import explicit_features, features_of, minimise, primal_optimum
from tests.kernel_svm.problems import KERNEL_ESTIMATORS, MUST_CONVERGE, blobs

pytestmark = MUST_CONVERGE
KERNELS = ["linear", "poly", "rbf", "laplacian"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)


@st.composite
def awkward_data(draw, classifies):
    """Few rows, perhaps on a grid, repeated, contradictory, or of no weight."""
    rng = np.random.default_rng(draw(st.integers(0, 2**20)))
    size = draw(st.integers(4, 30))
    X = rng.normal(size=(size, draw(st.integers(1, 5))))
    X = X.round() if draw(st.booleans()) else X
    y = X[:, 0] + rng.normal(scale=0.5, size=size)
    y = (y > np.median(y)).astype(int) if classifies else y
    again = rng.integers(size, size=draw(st.integers(0, 8)))
    X, y = np.r_[X, X[again]], np.r_[y, 1 - y[again] if draw(st.booleans()) else y[again]]
    weights = rng.choice(draw(st.sampled_from([[1.0], [0, 1.0, 2], [0.01, 1, 30]])), len(y))
    assume(len(set(y[weights > 0])) > 1)
    return X, y, weights


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
@seeded
@given(
    data=st.data(),
    C=st.sampled_from([1, 1e-4, 0.1, 30, 1e4, 1e6]),
    nu=st.sampled_from([0.5, 0.05, 0.3, 0.8, 1.0]),
    epsilon=st.sampled_from([0.1, 0, 1, 10]),
    gamma=st.sampled_from(["scale", "auto", 0.02, 2]),
)
def test_the_optimum_is_clarabels(name, kernel, data, **drawn):
    X, y, weights = data.draw(awkward_data(name.endswith("SVC")))
    model = getattr(zg, name)(kernel=kernel, degree=2, coef0=1, tol=1e-5)
    model.set_params(**{key: drawn[key] for key in drawn if key in model.get_params()})
    if name == "NuSVC":  # Beyond this no ν is feasible.
        model.nu *= 0.999 * 2 * np.bincount(y, weights).min() / weights.sum()
    features = features_of(model, X, weights)
    optimum, w = primal_optimum(name, model, features, y, weights)
    assume(np.isfinite(optimum))
    assume(name != "NuSVC" or w @ w > 1e-4)  # Or else there is no margin to scale to 1.

    model.fit(X, y, weights)
    ours = model.dual_coef_[0] @ features[model.support_]
    if name == "NuSVC":
        ours *= model.nu * weights.sum() / np.abs(model.dual_coef_).sum()
    assert kkt_violation(model, X, y, weights) <= model.tol
    assert model.certificate_.dual == approx(optimum, rel=1e-6, abs=1e-7)
    assert model.certificate_.primal >= optimum - 1e-6 * abs(optimum) - 1e-7
    assert np.sum((ours - w) ** 2) <= 1e-6 * (1 + abs(optimum))
    assert zg.verify(model, X, y, weights).ok


def hulls_overlap(features, y):
    sides = np.r_[((2 * y - 1)[:, None] * features).T, [y, 1 - y]]
    return linprog(0 * y, A_eq=sides, b_eq=np.r_[np.zeros(features.shape[1]), 1, 1]).success


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("rows", [20, 700])
@settings(seeded, max_examples=12)
@given(seed=st.integers(0, 1000), apart=st.sampled_from([6, 1, 3, 5, 9]))
def test_a_hard_margin_is_the_widest_or_the_named_hulls_overlap(kernel, rows, seed, apart):
    X, y = blobs(rows, 3, seed=seed, apart=apart)
    features = explicit_features(kernel, X)
    model = zg.SVC(kernel=kernel, degree=2, gamma=1, coef0=1, C=np.inf, tol=1e-6)
    try:
        model.fit(X, y)
    except zg.NotSeparableError as refusal:
        named = list(refusal.rows)
        assert hulls_overlap(features[named], y[named])
        return
    signed = (2 * y - 1)[:, None] * np.c_[features, np.ones(rows)]
    optimum, w = minimise(features.shape[1], np.zeros(1), signed, np.ones(rows))
    assume(np.isfinite(optimum))
    assert model.margin_ == approx([2 / np.linalg.norm(w)], rel=1e-4)
    assert ((2 * y - 1) * model.decision_function(X)).min() == approx(1, abs=1e-5)
    assert zg.verify(model, X, y).ok
