"""The four houses, worked by hand, and the solvers that walk on their loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import zerogap as zg

X = np.array([[5, 2], [5, 3], [7, 2], [7, 3]])
PRICES = [5, 6.5, 6.5, 7]
THETA, BEST = [2, 0.5, 0.5], [0.75, 0.5, 1]
HESSIAN = [[4, 24, 10], [24, 148, 60], [10, 60, 26]]


@pytest.mark.parametrize("stored", [np.asarray, csr_array])
def test_the_worked_values(stored):
    houses = zg.LeastSquares(stored(X), PRICES)
    assert houses.predictions(THETA).tolist() == [5.5, 6, 6.5, 7]
    assert houses.residuals(THETA).tolist() == [0.5, -0.5, 0, 0]
    assert houses.loss(THETA) == 0.25 and houses.loss(BEST) == 0.125
    shares = [[0.5, 2.5, 1], [-0.5, -2.5, -1.5], [0, 0, 0], [0, 0, 0]]
    assert houses.contributions(THETA).tolist() == shares
    assert houses.gradient(THETA).tolist() == [0, 0, -0.5]
    assert houses.hessian().tolist() == HESSIAN
    assert_allclose(houses.newton_step(THETA), BEST)


def test_the_parabolas():
    intercept, area, rooms = (zg.LeastSquares(X, PRICES).along(THETA, axis) for axis in np.eye(3))
    steps = np.array([-1, 0.3, 2])
    assert_allclose(intercept(steps), 0.25 + 2 * steps**2)
    assert_allclose(area(steps), 0.25 + 74 * steps**2)
    assert_allclose(rooms(steps), 0.25 - 0.5 * steps + 13 * steps**2)
    assert_allclose([rooms(0.01), rooms(-0.01)], [0.2463, 0.2563])
    assert_allclose([(rooms(step) - 0.25) / step for step in (0.01, 0.001)], [-0.37, -0.487])


def test_weights_and_the_penalty_reach_every_quantity():
    objective = zg.LeastSquares(X, PRICES, [1, 2, 0, 3], alpha=0.7)
    theta, direction = np.array([1.0, -2, 3]), np.array([0.5, 1, -1])
    residuals = theta[0] + X @ theta[1:] - PRICES
    assert_allclose(objective.loss(theta), (residuals**2 @ [1, 2, 0, 3] + 0.7 * 13) / 2)
    moved = objective.loss(theta + direction)
    assert_allclose(objective.along(theta, direction)(1), moved)
    second = objective.gradient(theta) @ direction + direction @ objective.hessian() @ direction / 2
    assert_allclose(objective.loss(theta) + second, moved)
    with pytest.raises(zg.InputError, match="θ must hold 3 numbers"):
        objective.loss([1, 2])


@pytest.mark.parametrize("solver", ["auto", "normal", "qr", "svd", "gd", "newton", "cg"])
def test_every_solver_reaches_the_minimum(solver):
    model = zg.LinearRegression(solver=solver, tol=1e-10).fit(X, PRICES)
    assert_allclose([model.intercept_, *model.coef_], BEST, rtol=1e-8)
    assert model.certificate_.ok


def test_newton_takes_one_step():
    model = zg.LinearRegression(solver="newton").fit(X, PRICES)
    assert model.n_iter_ == 1
    assert_allclose(model.trace_.thetas, [[0, 0, 0], BEST])


def test_a_learning_rate_gives_the_textbook_steps():
    with pytest.warns(zg.ConvergenceWarning, match="the iterations ran out"):
        model = zg.LinearRegression(solver="gd", learning_rate=0.01, max_iter=50).fit(X, PRICES)
    ones, theta = np.column_stack([np.ones(4), X]), np.zeros(3)
    for traced, loss in zip(model.trace_.thetas, model.trace_.losses, strict=True):
        assert_allclose([*traced, loss], [*theta, np.square(ones @ theta - PRICES).sum() / 2])
        theta = theta - 0.01 * ones.T @ (ones @ theta - PRICES)
    assert model.n_iter_ == 50 and model.certificate_.status == "iteration_limit"


def test_a_diverging_step_names_the_largest_stable_one():
    stable = 2 / np.linalg.eigvalsh(HESSIAN)[-1]
    with pytest.raises(zg.InputError, match=f"largest stable step is {stable:.6g}"):
        zg.LinearRegression(solver="gd", learning_rate=stable * 1.001).fit(X, PRICES)


def test_the_line_search_descends_whatever_the_units():
    random = np.random.default_rng(0)
    data = random.normal(size=(50, 3)) @ random.normal(size=(3, 3)) * [1e-6, 1, 1e6] + [0, 1e9, 0]
    targets = random.normal(size=(50, 2))
    model = zg.LinearRegression(solver="gd").fit(data, targets)
    assert_allclose(model.coef_, zg.LinearRegression().fit(data, targets).coef_, rtol=1e-3)
    assert all((np.diff(trace.losses) <= 1e-12).all() for trace in model.trace_)
