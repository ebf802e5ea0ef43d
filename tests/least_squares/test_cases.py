"""Small inputs that other tools get wrong, and more of each kind."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import zerogap as zg

storages = pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, csr_array])


@storages
@pytest.mark.parametrize("unit", [1e-12, 1e6, 1e15])
def test_rank_does_not_depend_on_units(stored, unit):
    a, d = np.arange(1, 7) * unit, np.array([0, 1, 1, 0, 0, 1])
    model = zg.LinearRegression().fit(stored(np.column_stack([a, d])), 1 + 2 * a / unit + 5 * d)
    assert_allclose([*model.coef_, model.intercept_], [2 / unit, 5, 1], rtol=1e-13)
    assert model.rank_ == 2 and model.dependent_columns_ == []


def test_float32_input():
    k = np.arange(20_000)
    X = np.column_stack([1000 + k % 7, 5000 + k % 11]).astype(np.float32)
    model = zg.LinearRegression().fit(X, 2 * X[:, 0] - X[:, 1] + 3)
    assert_allclose([*model.coef_, model.intercept_], [2, -1, 3], rtol=1e-14)


@storages
@pytest.mark.parametrize("offset", [1.7e9, 1.7e12, 1e15])
def test_large_offsets(stored, offset):
    k = np.arange(10.0)
    X = stored((offset + k)[:, None])
    model = zg.LinearRegression().fit(X, 3 + 2 * k)
    assert_allclose([*model.coef_, model.intercept_], [2, 3 - 2 * offset], rtol=1e-15)
    assert zg.verify(model, X, 3 + 2 * k).ok


def test_a_large_offset_beside_the_users_own_constant():
    k = np.arange(10.0)
    X = np.column_stack([np.ones(10), 1.7e9 + k])
    y = 3 + 2 * k + np.cos(k)
    own = zg.LinearRegression(fit_intercept=False).fit(X, y).inference(X, y)
    usual = zg.LinearRegression().fit(X[:, 1:], y).inference()
    assert_allclose(
        [*own.params, *own.bse, own.rsquared], [*usual.params, *usual.bse, usual.rsquared]
    )


@storages
@pytest.mark.parametrize("solver", ["auto", "normal", "qr", "svd", "gd", "newton"])
def test_dependent_columns(stored, solver):
    X = stored(np.eye(3).repeat(2, axis=0))
    model = zg.LinearRegression(solver=solver).fit(X, [1, 3, 4, 6, 7, 9])
    assert_allclose(model.coef_, [-3, 0, 3], atol=1e-8)
    assert_allclose(model.predict(np.eye(3)), [2, 5, 8])
    assert model.dependent_columns_ == [0, 1, 2]
    fit = model.inference()
    assert fit.df_resid == 3 and np.isnan(fit.pvalues).all()
    assert "Dependent columns: Intercept, x0, x1, x2." in str(fit.summary())


@pytest.mark.parametrize("n_rows", [40, 100_000])
@pytest.mark.parametrize(
    "twin",
    [
        lambda t: t + 273.15,
        lambda t: t * 1.8 + 32,
        lambda t: (t + 1.7e9) / 3600,
        lambda t: t * 1e-9,
    ],
)
def test_a_column_in_other_units_is_dependent_and_spoils_no_other(twin, n_rows):
    t, other, noise = np.random.default_rng(0).normal(size=(3, n_rows))
    table = pd.DataFrame({"t": t, "other": other * 1e-8, "twin": twin(t), "y": t + other + noise})
    fit, without = zg.ols("y ~ t + other + twin", table), zg.ols("y ~ t + other", table)
    assert set(fit.dependent_columns) - {"Intercept"} == {"t", "twin"}
    assert fit.df_resid == without.df_resid and fit.pvalues[["t", "twin"]].isna().all()
    assert_allclose(
        [fit.params.other, fit.bse.other], [without.params.other, without.bse.other], 1e-6
    )
    assert_allclose(fit.fittedvalues, without.fittedvalues, atol=1e-5)
    assert zg.verify(fit.model_, table.iloc[:, :3], table.y).ok


def test_a_constant_column_gets_no_coefficient():
    X = np.column_stack([np.full(6, 0.1), np.zeros(6), np.arange(6), [0.3, 0.1 + 0.2] * 3])
    model = zg.LinearRegression().fit(X, [1, 3, 2, 5, 9, 9])
    assert_allclose(model.coef_, [0, 0, 61 / 35, 0], atol=1e-14)
    assert model.dependent_columns_ == [0, 1, 3]


def test_no_intercept():
    X, y = [[1], [2], [3]], [11, 10, 12]
    model = zg.LinearRegression(fit_intercept=False).fit(X, y)
    assert model.score(X, y) == pytest.approx(-21.18, abs=0.005)
    for summary in model.summary(), zg.ols("y ~ 0 + x", {"x": [1, 2, 3], "y": y}).summary():
        assert dict(summary.facts)["uncentred R²"].startswith("0.878")


@storages
@pytest.mark.parametrize("solver", ["auto", "normal", "qr", "gd", "cg"])
@pytest.mark.parametrize("weight", [0, 1])
def test_a_missing_value_in_arrays_is_named(stored, solver, weight):
    X, y, weights = np.arange(12.0).reshape(6, 2) ** 2, np.arange(6.0), [1, 1, 1, 1, weight, 1]
    model = zg.LinearRegression(solver=solver)
    with pytest.raises(zg.InputError, match=r"y contains NaN .* row 4"):
        model.fit(stored(X), np.where(y == 4, np.nan, y), weights)
    model.set_params(solver="auto").fit(stored(X), y)
    X[4, 1] = np.inf
    with pytest.raises(zg.InputError, match="X contains infinity at row 4, column 1"):
        model.predict(stored(X))
    with pytest.raises(zg.InputError, match="X contains infinity at row 4, column 1"):
        model.set_params(solver=solver).fit(stored(X), y, weights)


@pytest.mark.parametrize("gap", ["y", "x", "w", "g"])
def test_a_missing_value_in_a_frame_drops_the_row_with_its_weight_and_cluster(gap):
    y, x = np.random.default_rng(0).normal(size=(2, 20))
    table = pd.DataFrame({"y": y, "x": x, "w": np.arange(1.0, 21), "g": list("abcde") * 4})
    expected = zg.ols("y ~ center(x)", table.drop(3), weights="w", cluster="g")
    table.loc[3, gap] = None
    fit = zg.ols("y ~ center(x)", table, weights=table.w.to_numpy(), cluster=table.g)
    assert_allclose([fit.params, fit.bse], [expected.params, expected.bse], 1e-12)
    assert fit.n_dropped == 1 and "19 (1 with missing values dropped)" in str(fit.summary())


@pytest.mark.parametrize("kind", ["weights", "freq_weights"])
def test_zero_weights(kind):
    table = {"x": np.arange(6), "y": [1, 3, 2, 5, 9, 9]}
    fit = zg.ols("y ~ x", table, **{kind: [1, 1, 1, 1, 0, 0]})
    assert fit.df_resid == 2
    assert_allclose([fit.params["x"], fit.bse["x"]], [1.1, 0.520], atol=5e-4)


def test_the_ridge_intercept_is_not_penalised():
    model = zg.Ridge(alpha=1).fit([[-1], [0], [1]], [99, 100, 101])
    assert_allclose([*model.coef_, model.intercept_], [2 / 3, 100], rtol=1e-15)
