"""Seeded awkward data, and the optimum that Clarabel finds for it."""

import clarabel
import numpy as np
import pytest
from pytest import approx
from scipy import sparse

from zerogap.svm.dual_qp import DualProblem
from zerogap.svm.family import fit, verify
from zerogap.svm.settings import SvmSettings

LOSSES = ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]
INTERCEPTS = [{}, {"intercept_scaling": 3.0}, {"fit_intercept": False}]
MUST_CONVERGE = pytest.mark.filterwarnings("error::zerogap.errors.ConvergenceWarning")


def awkward(seed, n_rows, n_features):
    """Rows with duplicates, a noisy score that makes some of them contradict, and zero weights."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_features))
    X = X.round() if seed % 3 == 0 else X
    X[-n_rows // 5 :] = X[: -(-n_rows // 5)]
    score = X @ random.normal(size=n_features) + random.normal(size=n_rows)
    weights = random.integers(0, 4, n_rows).astype(float)
    weights[[score.argmin(), score.argmax()]] = 1
    return X, score, weights


def quadratic_programme(P, q, equal, sums, at_most, limits):
    """The least ½vᵀPv + q·v with equal·v = sums and at_most·v ≤ limits."""
    options = clarabel.DefaultSettings()
    options.verbose, options.max_threads = False, 1
    options.tol_gap_abs, options.tol_gap_rel, options.tol_feas = 1e-14, 1e-10, 1e-10
    cones = [clarabel.ZeroConeT(len(sums)), clarabel.NonnegativeConeT(len(limits))]
    rows = sparse.vstack([sparse.csr_array(equal), sparse.csr_array(at_most)], format="csc")
    solution = clarabel.DefaultSolver(
        sparse.triu(P, format="csc"), q, rows, np.r_[sums, limits], cones, options
    ).solve()
    assert "Solved" in str(solution.status)
    return solution.obj_val


def objective(model, X, y, weights):
    settings, f = model.settings, X @ model.planes[0] + model.intercept[0]
    misses = 1 - y * f if settings.classifies else np.abs(y - f) - settings.epsilon
    plane = np.append(model.planes[0], model.intercept / (settings.intercept_scaling or np.inf))
    penalty = np.abs(plane).sum() if settings.penalty == "l1" else plane @ plane / 2
    power = 2 if settings.loss.startswith("squared") else 1
    return penalty + settings.C * weights @ misses.clip(0) ** power


def optimum(settings, X, y, weights):
    """The variables are the plane, its entries' magnitudes, and each row's slack."""
    X, y, costs = X[weights > 0], y[weights > 0], settings.C * weights[weights > 0]
    unit = (settings.intercept_scaling or 1.0) * settings.fit_intercept
    design = sparse.hstack([sparse.csr_array(X), np.full((len(y), 1), unit)])
    penalised = np.append(np.ones(X.shape[1]), unit != 1)
    slack, same = sparse.eye_array(len(y)), sparse.eye_array(len(penalised))
    rows = [[None, None, -slack], [same, -same, None], [-same, -same, None]]
    if settings.classifies:
        rows += [[sparse.diags_array(-1.0 * y) @ design, None, -slack]]
        limits = -np.ones(len(y))
    else:
        rows += [[-design, None, -slack], [design, None, -slack]]
        limits = settings.epsilon + np.r_[-y, y]
    l1, squared = settings.penalty == "l1", settings.loss.startswith("squared")
    rows = sparse.block_array(rows)
    return quadratic_programme(
        sparse.diags_array(np.r_[penalised * (not l1), 0 * penalised, 2 * costs * squared]),
        np.r_[0 * penalised, penalised * l1, costs * (not squared)],
        np.empty((0, rows.shape[1])),
        [],
        rows,
        np.r_[np.zeros(len(y) + 2 * len(penalised)), limits],
    )


def dual_problem(formulation, score, costs):
    """The five kernel formulations' duals, written out afresh."""
    size, rows, zeros = len(score), np.arange(len(score)), np.zeros(len(score))
    y = np.where(score > np.median(score), 1.0, -1.0)
    if formulation == "svc":
        return DualProblem(
            rows, -y, np.minimum(y * costs, 0), np.maximum(y * costs, 0), size, zeros
        )
    if formulation == "one_class":
        return DualProblem(rows, zeros, zeros, costs, size, 0.3 * costs)
    if formulation == "nu_svc":
        rows = np.argsort(-y, kind="stable")
        split, bounds = int((y > 0).sum()), (y * costs)[rows]
        sides = np.split(bounds, [split])
        total = 0.9 * min(abs(side.sum()) for side in sides)
        start = np.concatenate([side * total / abs(side.sum()) for side in sides])
        return DualProblem(rows, zeros, np.minimum(bounds, 0), np.maximum(bounds, 0), split, start)
    rows, lower, upper = np.r_[rows, rows], np.r_[zeros, -costs], np.r_[costs, zeros]
    if formulation == "svr":
        return DualProblem(
            rows, np.r_[0.1 - score, -0.1 - score], lower, upper, 2 * size, 0 * upper
        )
    return DualProblem(rows, -np.r_[score, score], lower, upper, size, 0.2 * (lower + upper))


def dual_optimum(features, problem):
    """The dual's least value for K = features·featuresᵀ, with w = Σβx as further variables."""
    size, width = len(problem.rows), features.shape[1]
    members = np.zeros((len(problem.groups), size + width))
    for line, group in enumerate(problem.groups):
        members[line, group] = 1
    box = sparse.eye_array(size, size + width)
    return quadratic_programme(
        sparse.diags_array(np.r_[np.zeros(size), np.ones(width)]),
        np.r_[problem.linear, np.zeros(width)],
        np.r_[members, np.c_[features[problem.rows].T, -np.eye(width)]],
        np.r_[members[:, :size] @ problem.start, np.zeros(width)],
        sparse.vstack([box, -box]),
        np.r_[problem.upper, -problem.lower],
    )


def assert_feasible(problem, beta):
    assert (problem.lower <= beta).all()
    assert (beta <= problem.upper).all()
    for group in problem.groups:
        assert abs((beta - problem.start)[group].sum()) <= 1e-13 * np.abs(beta).sum()


def violation(problem, beta, gradient):
    return max(
        gradient[group][(beta > problem.lower)[group]].max(initial=-np.inf)
        - gradient[group][(beta < problem.upper)[group]].min(initial=np.inf)
        for group in problem.groups
    )


FORMULATIONS = ["svc", "nu_svc", "svr", "nu_svr", "one_class"]


def case(loss, score, **chosen):
    if "hinge" in loss:
        y = np.where(score > np.median(score), 1, -1)
        return y, SvmSettings.of("linear_svc", loss=loss, **chosen)
    return score, SvmSettings.of("linear_svr", loss=loss, epsilon=0.2, **chosen)


def assert_optimal(X, y, weights, settings, within):
    model, best = fit(X, y, weights, settings), optimum(settings, X, y, weights)
    reached = objective(model, X, y, weights)
    assert reached == approx(best, rel=within)
    for certificate in model.certificate, verify(model, X, y, weights):
        assert certificate.ok
        assert certificate.primal == approx(reached, rel=1e-9)
        assert certificate.dual <= best * (1 + 1e-8)
    return model


def words_in_unlike_units(n_rows, n_features):
    random = np.random.default_rng(3)
    words = sparse.random_array((n_rows, n_features), density=20 / n_features, random_state=random)
    units = sparse.diags_array(10 ** random.uniform(-3, 5, n_features))
    return (words @ units).tocsr(), words @ random.normal(size=n_features)
