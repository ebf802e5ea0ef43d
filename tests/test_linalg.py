"""The shared linear algebra, and what each part does when its matrix is singular."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import nnls
from sklearn.linear_model import Lasso

from zerogap.linalg import cholesky
from zerogap.linalg.cg import conjugate_gradients
from zerogap.linalg.coordinate_descent import Penalty
from zerogap.linalg.l1_quadratic import Quadratic, minimise
from zerogap.linalg.mehrotra import PrimalDual, predictor_corrector

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(30, 6)), RANDOM.normal(size=30)
A, B = X.T @ X, X.T @ Y


@pytest.mark.parametrize(
    "factor", [cholesky.factor, cholesky.factor_in_place, cholesky.factor_with_numpy]
)
def test_a_factor_is_upper_triangular_or_none(factor):
    triangle = np.triu(factor(A.copy()))
    assert triangle.T @ triangle == approx(A)
    assert cholesky.solve_factored(triangle, B) == approx(np.linalg.solve(A, B))
    assert factor(np.diag([1.0, -1.0])) is None


def test_a_singular_matrix_is_cut_to_its_rank_or_regularised():
    repeated = X[:, [0, 1, 2, 0, 1]]
    singular, right = repeated.T @ repeated, repeated.T @ Y
    order, triangle = cholesky.pivoted_factor(singular, 1e-9)
    assert triangle.T @ triangle == approx(singular[np.ix_(order[:3], order[:3])])
    solution = cholesky.regularised_solver(singular, singular.diagonal())(right)
    assert singular @ solution == approx(right)


def test_conjugate_gradients_solve_stop_when_asked_and_report_a_flat_direction():
    def run(matrix, **options):
        return conjugate_gradients(matrix.dot, B, lambda r: r / A.diagonal(), 50, 1e-24, **options)

    assert run(A).solution == approx(np.linalg.solve(A, B))
    assert run(A).flat_direction is None
    assert run(A, is_interrupted=lambda: True).steps == 1
    assert run(0 * A).flat_direction == approx(B / A.diagonal())


def test_coordinate_descent_gives_the_lasso():
    penalty = Penalty(np.ones(6), np.zeros(6), positive=False)
    found = minimise(Quadratic(A, B, Y @ Y), penalty, np.array([3.0]), np.zeros(6), 1e-13, 1000)
    weights = found.weights[0]
    expected = Lasso(3.0 / len(X), fit_intercept=False, tol=1e-12).fit(X, Y).coef_
    assert 0 < np.count_nonzero(weights) == np.count_nonzero(expected) < 6
    assert weights == approx(expected)


def test_the_predictor_corrector_gives_non_negative_least_squares():
    x, z, _ = point = PrimalDual(np.ones(6), np.ones(6))

    def linearise():
        def step(products):
            move = np.linalg.solve(A + np.diag(z / x), products / x - (A @ x - B))
            return PrimalDual(move, products / x - z * (1 + move / x))

        return step

    *_, falls = predictor_corrector(point, linearise, lambda: point.complementarity < 1e-12)
    expected = nnls(X, Y)[0]
    assert x == approx(expected, abs=1e-9)
    assert ((falls.slacks > 0.5) == (expected == 0)).all()
