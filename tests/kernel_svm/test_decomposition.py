"""The stages of a large solve: shards of rows, Newton steps, and float64 for a few rows."""

from collections import Counter

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from sklearn.metrics.pairwise import rbf_kernel

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import KERNEL_ESTIMATORS, MUST_CONVERGE, blobs, data_for
from zerogap.kernels.sources import ComputedSource
from zerogap.runtime import progress
from zerogap.svm import routes
from zerogap.svm.dual_qp import DualProblem
from zerogap.svm.smo import decomposition, products
from zerogap.svm.smo.newton import newton_step
from zerogap.svm.smo.shards import Shards

pytestmark = MUST_CONVERGE


@pytest.fixture
def shard_turns(monkeypatch, force_route):
    """Makes a few thousand rows enough for shards, and lists their turns."""
    force_route(routes.ROUTES, "smo")
    turns, advance = [], Shards.advance
    monkeypatch.setattr(decomposition, "_SHARD_ROWS", 1000)
    monkeypatch.setattr(decomposition, "_LEAST_MOVED", 2)
    monkeypatch.setattr(decomposition, "_ABUNDANT", 0.3)
    monkeypatch.setattr(products, "_COST_PER_PAUSE", 1e7)
    monkeypatch.setattr(Shards, "advance", lambda *given: turns.append(advance(*given)))
    return turns


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
@pytest.mark.parametrize("shrinking", [True, False])
def test_shards_reach_one_optimum_on_any_number_of_threads(name, shrinking, shard_turns):
    X, y = data_for(name, 5000)
    one, three = (getattr(zg, name)(n_jobs=n, shrinking=shrinking).fit(X, y) for n in (1, 3))
    assert shard_turns
    assert kkt_violation(one, X, y) <= one.tol
    assert np.array_equal(one.dual_coef_, three.dual_coef_)


def test_a_fit_that_stops_among_the_shards_tells_its_true_state(shard_turns):
    X, y = blobs(5000)
    with pytest.warns(zg.ConvergenceWarning, match="max_iter"):
        model = zg.SVC(max_iter=700).fit(X, y)
    own, redone = model.certificate_, zg.verify(model, X, y)
    assert shard_turns
    assert own.kkt_violation == pytest.approx(kkt_violation(model, X, y), rel=1e-9)
    assert own.gap == pytest.approx(redone.gap, rel=1e-4)


def test_shards_that_lack_a_class(shard_turns, monkeypatch):
    monkeypatch.setattr(decomposition, "_LEAST_MOVED", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REPORTS", 0)
    X, y = blobs(5000)
    y[np.flatnonzero(y)[3:]] = 0
    model = zg.SVC(C=100, verbose=True).fit(X, y)
    assert shard_turns
    assert kkt_violation(model, X, y) <= model.tol


def test_a_large_c_takes_float64_only_for_the_rows_near_the_margin(monkeypatch):
    entries, sums = Counter(), ComputedSource.sums

    def counted(source, sources, weights, targets, dtype):
        entries[dtype] += len(sources) * len(targets)
        return sums(source, sources, weights, targets, dtype)

    monkeypatch.setattr(ComputedSource, "sums", counted)
    X, y = blobs(6000, features=8)
    model = zg.SVC(C=100).fit(X, y)
    assert kkt_violation(model, X, y) <= model.tol
    assert entries[np.float64] < 0.5 * len(y) * len(model.support_)
    assert model.certificate_.dual == pytest.approx(zg.verify(model, X, y).dual, rel=1e-4)


def free_variables(split, width, size=40):
    """A kernel matrix, and a problem that starts inside a box which its optimum meets."""
    rng = np.random.default_rng(0)
    K, bound = rbf_kernel(rng.normal(size=(size, width))), np.ones(size)
    start, gradient = rng.uniform(-0.5, 0.5, size), rng.normal(scale=0.3, size=size)
    return K, DualProblem(np.arange(size), gradient, -bound, bound, split, start)


def rise(beta, K, part):
    return (beta - part.start) @ (part.linear + K @ (beta - part.start) / 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("split", [15, 40])
def test_a_newton_step_finds_the_bounds_of_the_optimum(dtype, split):
    K, part = free_variables(split, width=6)
    groups = np.array([np.isin(part.rows, part.rows[group]) for group in part.groups], float)
    sums = LinearConstraint(groups, groups @ part.start, groups @ part.start)
    best = minimize(rise, part.start, (K, part), bounds=[(-1, 1)] * 40, constraints=sums, tol=1e-12)
    beta = newton_step(K, part, dtype)
    assert beta == pytest.approx(best.x, abs=1e-3)
    assert np.array_equal(np.abs(beta) == 1, np.abs(best.x) > 1 - 1e-6)
    assert groups @ beta == pytest.approx(groups @ part.start, abs=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1, 0, -1])
def test_a_newton_step_on_a_singular_matrix_is_feasible_and_no_worse(dtype, scale):
    K, part = free_variables(split=40, width=1)
    beta = newton_step(scale * K, part, dtype)
    assert rise(beta, scale * K, part) <= 0
    assert np.abs(beta).max() <= 1
    assert beta.sum() == pytest.approx(part.start.sum(), abs=1e-13)
