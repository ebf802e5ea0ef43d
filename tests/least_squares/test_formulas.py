import json
import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import zerogap as zg
from zerogap.least_squares.formula.design import learn
from zerogap.matrix.products import dense


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    numbers = {name: random.uniform(1, 5, 600) for name in ("y", "a", "b", "odd name")}
    labels = {"g": list("pqr"), "h": ["서울", "é", "x y"], "k": [3, 1, 10], "many": np.arange(150)}
    return pd.DataFrame(numbers | {name: random.choice(of, 600) for name, of in labels.items()})


@pytest.mark.parametrize(
    "right",
    [
        "a * g + C(k)",
        "0 + g:h + a:g",
        "g:h:C(k)",
        "(a + b + g)**2",
        "g / a - 1",
        "np.log(a) + I(a**2 / 3) + {a - b} + I(g == 'p') + np.sqrt(`odd name`) + Q('odd name')",
        "bs(a, df=5) + poly(b, 3) + scale(`odd name`):g + cr(k * a, df=3)",
        "C(g, Sum) * C(h, Treatment('é')) + C(k, contr.poly) + C(a > 2, contr.helmert)",
        "C(g, levels=['r', 'q', 'p'])",
        "C(many) * a + h",
        ".",
    ],
)
def test_the_columns_are_those_of_formulaic(table, right):
    expected = formulaic.model_matrix(f"y ~ {right}", table).rhs.drop(
        columns="Intercept", errors="ignore"
    )
    for data in table, pl.from_pandas(table):
        design, rows = learn(f"y ~ {right}", data)
        assert design.feature_names == tuple(expected.columns)
        assert_allclose(dense(rows.X), expected.astype(float), atol=1e-12)
        assert_allclose(dense(design.rows(data[5:6]).X), expected[5:6].astype(float), atol=1e-12)


def test_predictions_keep_their_rows_and_refuse_unknown_categories(table):
    fit = zg.ols("np.log(y) ~ center(a) + g", table)
    new = table[:3].assign(a=[table.a[0], np.nan, table.a[2]]).set_axis([7, 7, 2])
    expected = pd.Series([fit.fittedvalues[0], np.nan, fit.fittedvalues[2]], [7, 7, 2])
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(fit)).predict(new), expected)
    assert fit.get_prediction({"a": None, "g": "p"}).summary_frame().isna().all(axis=None)
    with pytest.raises(zg.InputError, match="g is 'z' at row 1, a category that"):
        fit.predict(new.assign(a=1, g=list("pzp")))


def test_column_types_as_they_come(table):
    expected = zg.ols("y ~ g + k + I(k**30)", table.astype({"k": float})).params
    for types in {"g": "string", "k": "Int8"}, {"g": object, "k": object}, {"g": "category"}:
        assert_allclose(zg.ols("y ~ g + k + I(k**30)", table.astype(types)).params, expected)
    dated = table.assign(day=pd.Timestamp("1970-01-01") + pd.to_timedelta(table.k, "D"))
    for data in dated, pl.from_pandas(dated).lazy():
        assert_allclose(zg.ols("y ~ day", data).params, zg.ols("y ~ k", table).params)


def test_a_comparison_with_a_missing_value_is_missing(table):
    gappy = table.assign(a=table.a.where(table.index > 4), g=table.g.where(table.index < 598))
    assert zg.ols("y ~ I(a > 2) + np.where(g == 'p', 1, 0)", gappy).n_dropped == 7
    assert zg.ols("y ~ np.where(np.isnan(a), 0, a)", gappy).n_dropped == 0


def test_the_callers_own_functions_and_variables(table):
    def doubled(values):
        return 2 * values

    power = 2  # noqa: F841
    fit = zg.ols("y ~ doubled(a) + I(b**power) + C(g.str.upper()) + a.shift(1)", table)
    plain = table.assign(twice=2 * table.a, square=table.b**2, before=table.a.shift(1))
    assert_allclose(fit.params, zg.ols("y ~ twice + square + g + before", plain).params)
    assert_allclose(fit.predict(table)[1:], fit.fittedvalues)


def test_a_design_is_plain_data(table):
    design = zg.ols("y ~ bs(a, df=4) + scale(b) + C(k, Sum):g", table).design
    assert design.context is None and set(design.columns) == {"a", "b", "k", "g"}
    assert json.loads(json.dumps(vars(design)))["levels"]["g"] == ["p", "q", "r"]


@pytest.mark.parametrize(
    "factor",
    [
        "open('made', 'w')",
        "I(__import__('os').mkdir('made'))",
        "np.save('made', a)",
        "a.tofile('made')",
        "I(a.__class__)",
        "I([open('made', 'w') for _ in a])",
        "center(a, _state=open('made', 'w'))",
        "np.log(a, b)",
        "poly(a, 10**9)",
        "I('x' * 10**12)",
    ],
)
def test_a_formula_from_a_file_cannot_run_code(table, factor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(zg.InputError):
        learn(f"y ~ {factor}", table)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ nope", "There is no column 'nope'"),
        ("y ~ np.log(nope)", "There is no column 'nope'"),
        ("y ~ `no such`", "There is no column 'no such'"),
        ("y ~ a +", "Cannot read the formula"),
        ("a + b", "must have the form"),
        ("y + a ~ b", "one response"),
        ("y ~ 0", "nothing to fit"),
        ("y ~ a + y", "on both sides"),
        ("y ~ I(poly(a, 1) + b)", "needs one column"),
        ("g ~ a", "g must hold numbers"),
        ("y ~ np.log(g)", "needs numbers"),
        ("y ~ np.log(k - 1)", r"np.log\(k - 1\) is infinite at row"),
        ("y ~ np.log(-a)", "No row has all the values"),
        ("y ~ C(g, Treatment('z'))", "Cannot code"),
        ("y ~ C(a):C(b)", "the limit is"),
    ],
)
def test_faults_are_named(table, formula, message):
    with pytest.raises(zg.InputError, match=message):
        zg.ols(formula, table)
