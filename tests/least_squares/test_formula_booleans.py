"""A Boolean in a formula is a category, as it is in R and patsy."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import zerogap as zg

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RANDOM.normal(size=80),
        "z": RANDOM.normal(size=80),
        "b": RANDOM.random(80) < 0.5,
        "c": RANDOM.random(80) < 0.5,
        "g": RANDOM.choice(list("pqr"), 80),
    }
).assign(y=lambda rows: 3 + rows.x * (1 + rows.b) + RANDOM.normal(size=80))
TERMS = ["b", "x:b", "0 + b + x", "b / x", "x / b", "b * x", "b:c", "g:b", "0 + b + g", "0 + g + b"]


@pytest.mark.parametrize("terms", [*TERMS, "x:I(z > 0)", "0 + I(b & c)", "x:I(b * 1)"])
def test_the_model_is_that_of_patsy(terms):
    ours, theirs = zg.ols(f"y ~ {terms}", DATA), smf.ols(f"y ~ {terms}", DATA).fit()
    expected = theirs.params.rename(
        lambda name: name.replace("b[T.True]", "b").replace("c[T.True]", "c")
    )
    assert ours.params.to_dict() == pytest.approx(expected.to_dict())
    assert_allclose(ours.predict(DATA[DATA.b]), theirs.predict(DATA[DATA.b]))


@pytest.mark.parametrize("kind", ["boolean", object, "polars"])
@pytest.mark.parametrize(
    "factor", ["b", "Q('b')", "I(~b)", "I(z > 0)", "np.where(z > 0, True, False)"]
)
def test_a_missing_value_leaves_it_a_category(kind, factor):
    columns = DATA.to_dict("list")
    columns["b"][0] = columns["z"][0] = None
    data = pl.DataFrame(columns) if kind == "polars" else pd.DataFrame(columns).astype({"b": kind})
    theirs = smf.ols(f"y ~ x:{factor}", DATA[1:]).fit()
    assert_allclose(zg.ols(f"y ~ x:{factor}", data).params, theirs.params)


def test_so_does_the_gap_that_a_lag_leaves():
    theirs = smf.ols("y ~ x:b", DATA.assign(b=DATA.b.shift(1, fill_value=False))[1:]).fit()
    assert_allclose(zg.ols("y ~ x:b.shift(1)", DATA).params, theirs.params)


def test_a_saved_fit_keeps_both_slopes(tmp_path):
    zg.save(zg.ols("y ~ b / x", DATA), tmp_path / "fit.zg")
    expected = smf.ols("y ~ b / x", DATA).fit().fittedvalues
    assert_allclose(zg.load(tmp_path / "fit.zg").predict(DATA), expected)


def test_a_fit_stored_with_one_slope_keeps_its_meaning():
    stored = zg.load(Path(__file__).parent / "samples/boolean_slope.zg")
    expected = smf.ols("y ~ I(x * b)", DATA).fit()
    assert list(stored.params.index) == ["Intercept", "x:b"]
    assert_allclose(stored.predict(DATA), expected.fittedvalues)
