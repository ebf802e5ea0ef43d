"""`--formula` means what it does in `zg.ols`, and its model predicts the fitted values."""

import numpy as np
import pandas as pd
import pytest

import zerogap as zg


@pytest.fixture
def table(run):
    random = np.random.default_rng(0)
    names = "y", "x", "yield", "area m²", "µg", "Petal.Length", "Petal"
    table = pd.DataFrame({name: random.uniform(1, 5, 30).round(3) for name in names})
    table = table.assign(k=table.index % 3, t=pd.date_range("2024-01-01", periods=30))
    table.loc[4, "y"] = table.loc[6, "Petal"] = np.nan
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize(
    "formula",
    [
        "y - x ~ np.log(`yield`) + sqrt(`area m²`) + log(`µg`) + I(µg**2)",
        "y / Petal.Length ~ log(Petal.Length) + factor(k) + round(x)",
        "y ~ I(x / max(x)) + I((µg - µg.mean())**2) + I(Petal.Length > median(Petal.Length))",
        "y ~ I(t == '2024-01-04') + I(t > '2024-01-14') + I(t - min(t))",
        "y ~ cr(x, df=4)",
    ],
)
def test_a_formula_is_that_of_python(run, table, formula):
    expected = zg.ols(formula, table)
    facts = run(f'fit t.csv --formula "{formula}" --json -o m.zg').json
    assert facts["inference"]["bse"] == pytest.approx(expected.bse.to_dict())
    table[:4].to_csv("new.csv", index=False)
    predicted = run("predict m.zg new.csv").table["prediction"]
    np.testing.assert_allclose(predicted, expected.fittedvalues[:4])
    assert run("verify m.zg t.csv").code == 0


def test_a_dot_leaves_out_columns_however_they_are_spelt(run, table):
    table[["y", "x", "k", "yield"]].to_csv("t.csv", index=False)
    assert run("fit t.csv --formula 'log(Y) - `yield` ~ . - K' --json").json["features"] == ["x"]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + x^2", "I(x**2)"),
        ("y ~ . - typo", "no column 'typo'"),
        ("y ~ log(Petal.Width)", "Petal.Width"),
        ("y ~ log(Sepal.Width)", "Sepal.Width"),
        ("y ~ x.rank()", "cannot be used"),
        ("y ~ I(x == '2024-01-04')", "compares text with numbers"),
    ],
)
def test_a_refusal_names_its_cause(run, table, formula, cause):
    result = run(f'fit t.csv --formula "{formula}"')
    assert result.code != 0 and cause in result.err
