"""The exact solver and the feature-space solver, on the duals of all five formulations."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

from tests.linear_svm.problems import (
    FORMULATIONS,
    assert_feasible,
    awkward,
    dual_optimum,
    dual_problem,
    violation,
)
from zerogap.runtime.progress import Control
from zerogap.svm.dense_qp import solve_dense
from zerogap.svm.dense_qp.interior_point import near_optimum
from zerogap.svm.linear.linear_kernel import solve_linear

each_formulation = pytest.mark.parametrize("formulation", FORMULATIONS)


def value(K, problem, beta):
    return beta @ K[np.ix_(problem.rows, problem.rows)] @ beta / 2 + problem.linear @ beta


def rbf(X, gamma):
    return np.exp(-gamma * ((X[:, None] - X) ** 2).sum(2))


@each_formulation
@pytest.mark.parametrize("seed", range(6))
def test_exact_solver_and_interior_point_agree_with_clarabel(formulation, seed):
    X, score, weights = awkward(seed, 40, 1 + seed)
    problem = dual_problem(formulation, score, 10.0 ** (seed - 3) * weights)
    K, optimum = X @ X.T, approx(dual_optimum(X, problem), rel=1e-7, abs=1e-9)
    assert value(K, problem, solve_dense(K, problem, Control()).beta) == optimum
    near, _ = near_optimum(K[np.ix_(problem.rows, problem.rows)], problem, Control())
    assert_feasible(problem, near)
    assert value(K, problem, near) == optimum


@each_formulation
@pytest.mark.parametrize("C", [1e-6, 1.0, 1e6, 1e10])
def test_exact_solver_leaves_only_rounding_in_a_singular_kernel(formulation, C):
    for seed in range(4):
        X, score, weights = awkward(seed, 60, 3)
        K, problem = rbf(X, 10.0**-seed), dual_problem(formulation, score, C * (1 + weights))
        solution = solve_dense(K, problem, Control())
        K = K[np.ix_(problem.rows, problem.rows)]
        terms = (K @ np.abs(solution.beta) + np.abs(problem.linear)).max()
        assert solution.status == "optimal"
        assert_feasible(problem, solution.beta)
        assert solution.gradient == approx(K @ solution.beta + problem.linear, abs=1e-14 * terms)
        assert violation(problem, solution.beta, solution.gradient) <= 1e-12 * terms


def test_hundreds_of_free_variables_are_solved_and_a_restart_stays_put():
    X, score, _ = awkward(1, 700, 6)
    K, problem = rbf(X, 2.0), dual_problem("svc", score, np.full(700, 100.0))
    solution = solve_dense(K, problem, Control())
    assert violation(problem, solution.beta, K @ solution.beta + problem.linear) < 1e-10
    again = solve_dense(K, problem._replace(start=solution.beta), Control())
    assert again.iterations <= 2
    assert again.beta == approx(solution.beta, abs=1e-8)


def test_a_group_with_no_interior_stays_at_its_bounds():
    X, score, _ = awkward(2, 30, 2)
    problem = dual_problem("one_class", score, np.ones(30))._replace(start=np.ones(30))
    assert (solve_dense(X @ X.T, problem, Control()).beta == 1).all()
    assert (near_optimum(X @ X.T, problem, Control())[0] == 1).all()


@each_formulation
@pytest.mark.parametrize("seed", range(4))
def test_feature_space_solver_agrees_with_clarabel(formulation, seed):
    X, score, weights = awkward(seed, 400, 2 + 3 * seed)
    X = X + 1 if formulation == "one_class" else X  # Else the origin is inside, and w = 0.
    problem = dual_problem(formulation, score, 10.0 ** (2 * seed - 4) * weights)
    given = sparse.csr_array(X) if seed % 2 else X
    solution, w = solve_linear(given, problem, 1e-7, Control())
    assert solution.status == "optimal"
    assert_feasible(problem, solution.beta)
    assert w == approx(solution.beta @ X[problem.rows], rel=1e-8, abs=1e-9)
    assert violation(problem, solution.beta, X[problem.rows] @ w + problem.linear) <= 1e-7
    assert w @ w / 2 + problem.linear @ solution.beta == approx(dual_optimum(X, problem), rel=1e-6)


@pytest.mark.parametrize("formulation", FORMULATIONS[:4])
def test_feature_space_solver_minds_neither_units_nor_offsets(formulation):
    X, score, weights = awkward(3, 3000, 4)
    X, problem = X * [1, 1e3, 0.125, 1], dual_problem(formulation, score, weights)
    solution, w = solve_linear(X, problem, 1e-5, Control())
    moved, w_moved = solve_linear(X + np.array([1.7e9, 0, 0, 0]), problem, 1e-5, Control())
    assert solution.status == moved.status == "optimal"
    assert w_moved == approx(w, rel=1e-3, abs=1e-5)
