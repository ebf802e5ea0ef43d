"""`lag` in a formula goes by the time column, within a unit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import zerogap as zg

PERIODS = np.tile(np.arange(12), 3)
CLOCKS = {
    "years": 1990 + PERIODS,
    "censuses": 1900 + 10 * PERIODS,
    "fractions": np.round(1990 + PERIODS / 12, 3),
    "month ends": pd.date_range("2020-01-31", periods=12, freq="ME")[PERIODS],
    "quarters": pd.period_range("2020Q1", periods=12, freq="Q")[PERIODS],
    "weeks as text": pd.date_range("2020-01-01", periods=12, freq="7D").astype(str)[PERIODS],
    "days of 23 hours": pd.date_range("2024-03-26", periods=12, tz="Europe/Paris")[PERIODS],
    "hours": pd.date_range("2024-03-26", periods=12, freq="h")[PERIODS],
}


def panel(clock="years"):
    """Shuffled, with a period that every unit lacks and one that only the first does."""
    x, y = np.random.default_rng(0).normal(size=(2, 3, 12))
    x[:, 7] = x[0, 3] = np.nan
    before, after = np.full((2, 3, 12), np.nan)
    before[:, 1:], after[:, :-2] = x[:, :-1], x[:, 2:]
    columns = {"x": x, "y": y, "before": before, "after": after}
    rows = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    rows = rows.assign(t=CLOCKS[clock], g=np.repeat(list("abc"), 12))
    return rows.dropna(subset="x").sample(frac=1, random_state=0)


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_lag_stays_within_its_unit_and_bridges_no_gap(clock):
    rows = panel(clock)
    lagged = zg.ols("y ~ lag(x) + lag(x, -2)", rows, time="t", unit="g")
    expected = zg.ols("y ~ before + after", rows)
    assert lagged.index.equals(expected.index)
    assert_allclose(lagged.params, expected.params)


def test_a_row_that_is_not_fitted_still_gives_its_lag():
    rows = panel()
    rows.loc[rows.t == 1991, "y"] = np.nan
    lagged = zg.ols("y ~ lag(x, time=t, unit=g) | g", pl.DataFrame(rows.to_dict("list")))
    assert_allclose(lagged.params, zg.ols("y ~ before | g", rows).params)


def test_a_saved_model_keeps_the_step_of_its_times(tmp_path):
    rows = panel()
    zg.save(zg.ols("y ~ lag(x)", rows, time="t", unit="g"), tmp_path / "lag.zg")
    loaded = zg.load(tmp_path / "lag.zg")
    assert_allclose(loaded.predict(rows), zg.ols("y ~ before", rows).predict(rows))
    assert loaded.predict(rows[rows.t % 2 == 0]).isna().all()


def test_categories_and_conditions_can_be_lagged():
    rows = panel()
    rows["sign"] = np.where(rows.x > 0, "up", "down")
    for term in "lag(sign)", "lag(x > 0)":
        lagged = zg.ols(f"y ~ {term}", rows, time="t", unit="g")
        assert_allclose(lagged.params, zg.ols("y ~ I(before > 0)", rows).params)


def test_a_slope_goes_through_the_lags_too():
    fit = zg.ols("y ~ x + lag(x)", panel(), time="t", unit="g")
    assert fit.slopes().estimate.to_dict() == {"x": pytest.approx(fit.params.iloc[1:].sum())}


@pytest.mark.parametrize(
    ("term", "options", "cause"),
    [
        ("lag(x)", {}, "needs the time column"),
        ("lag(x)", {"time": "t"}, "name the unit"),
        ("lag(x)", {"time": "g"}, "holds text"),
        ("lag(x)", {"time": "x"}, "whole number of steps"),
        ("lag(x)", {"time": "year"}, "a column's name"),
        ("lag(x, 0.5)", {"time": "t", "unit": "g"}, "whole number of periods"),
        ("lag(x, time=t // 2, unit=g)", {}, "an earlier row's too"),
    ],
)
def test_a_lag_without_one_meaning_is_refused(term, options, cause):
    with pytest.raises(zg.InputError, match=cause):
        zg.ols(f"y ~ {term}", panel(), **options)


def test_slopes_count_a_row_that_has_a_lag_and_no_value_of_its_own():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(1, 2, (36, 2)), columns=["x", "y"])
    table = table.assign(d=random.integers(0, 2, 36) * 1.0, t=PERIODS, unit=np.arange(36) // 12)
    table.loc[[5, 20], ["x", "d"]] = np.nan
    fit = zg.ols("y ~ lag(x) + lag(d) | unit", table, time="t", unit="unit")
    found = fit.slopes()
    assert found.contrast.to_dict() == {"x": "dY/dX", "d": "1 - 0"}
    assert_allclose(found.loc[["x", "d"], ["estimate", "std_err"]].T, [fit.params, fit.bse])
