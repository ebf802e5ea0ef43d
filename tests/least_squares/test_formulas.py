import json
import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import zerogap as zg
from zerogap.data.products import dense
from zerogap.formula.design import learn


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
        "bs(a, df=5) + poly(b, 3) + scale(`odd name`):g",
        "0 + cr(k * a, df=3)",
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


def test_new_rows_get_the_fitted_rows_means(table):
    fit = zg.ols("y ~ I((a - a.mean()) / np.std(a)) + I(b / b.max())", table)
    assert_allclose(fit.predict(table[:2]), fit.fittedvalues[:2])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("np.where(a > 2, 'up', 'down')", "I(a > 2)"),
        ("C(g, Treatment(1))", "C(g, Treatment('q'))"),
        ("k.astype(str)", "C(k, levels=[1, 10, 3])"),
        ("np.vander(a, 3)[:, :2]", "I(a**2) + a"),
    ],
)
def test_patsys_spellings(table, written, meant):
    assert_allclose(zg.ols(f"y ~ {written}", table).params, zg.ols(f"y ~ {meant}", table).params)


@pytest.mark.parametrize("name", ["weights", "freq_weights", "cluster"])
def test_a_series_in_another_order_than_the_rows_is_refused(table, name):
    with pytest.raises(zg.InputError, match=f"{name} has the data's row labels in another order"):
        zg.ols("y ~ a", table.sort_values("a"), **{name: table.k})


@pytest.mark.parametrize(
    "right",
    ["poly(a, 30):poly(b, 30):poly(a + b, 20)", "C(a, Sum)", "bs(a, knots=a)", "C(k, Helmert)"],
)
def test_a_formula_cannot_exhaust_memory(right):
    rows = np.arange(200_000)
    table = {"y": rows, "a": np.sin(rows), "b": np.cos(rows), "k": rows % 4000}
    with pytest.raises(zg.InputError, match=r"the limit is|at most|more than"):
        learn(f"y ~ {right}", table)


def test_statsmodels_spellings_of_tests(table):
    fit = zg.ols("y ~ a + b + g", table)
    assert fit.f_test("(a = 0), (b = 2)") == fit.f_test("a = 0, b = 2")
    assert fit.f_test("(a + 1) = (b)") == fit.f_test("a - b = -1")
    assert fit.anova("II").equals(fit.anova(2))


def test_a_fit_is_verified_from_its_frame(table):
    gappy = table.assign(a=table.a.where(table.index > 4))
    fit = zg.ols("np.log(y) ~ a * g", gappy, weights="b")
    assert zg.verify(fit, gappy, sample_weight=gappy.b).ok
    assert not zg.verify(fit, table, sample_weight=table.b).ok


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (zg.ols, {"weights": "w"}),
        (zg.ols, {"weights": "b", "freq_weights": "w"}),
        (zg.ols, {"cluster": "w"}),
        (zg.ols, {"cluster": "w^g"}),
        (zg.quantile, {"weights": "w"}),
        (zg.quantile, {"freq_weights": "w"}),
    ],
)
def test_verify_reads_the_weights_and_clusters_that_the_fit_named(table, function, named):
    gappy = table.assign(w=np.where(table.index > 4, 1 + table.index % 7, np.nan))
    fit = function("y ~ a + g", gappy, **named)
    assert zg.verify(fit, gappy).ok and zg.explain(fit, gappy).ok
    assert not zg.verify(fit, gappy.assign(w=gappy.w.fillna(50))).ok


@pytest.mark.parametrize("errors", [{"cov_type": "HC1"}, {"cov_type": "HC3"}, {"cluster": "many"}])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_robust_errors_whatever_the_units(table, errors, unit):
    scaled = zg.ols("y ~ a + g", table.assign(a=table.a * unit), **errors)
    assert_allclose(scaled.pvalues, zg.ols("y ~ a + g", table, **errors).pvalues)


def test_a_response_whose_squares_vanish_is_refused(table):
    with pytest.raises(zg.InputError, match="y is too large or too small"):
        zg.ols("y ~ a", table.assign(y=table.y * 1e-200))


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
        "bs(a, None, None, 10**9)",
        "bs(a, knots=[a, a])",
        "clip(poly(a, 1), a, b)",
        "where(poly(a, 1), a, b)",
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
        ("y ~ I(a^2)", r"write a power as a\*\*2"),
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


@pytest.mark.parametrize(("fitter", "level"), [(zg.ols, 4.0), (zg.quantile, 3.0)])
def test_an_intercept_alone_is_verified_and_explained(fitter, level):
    rows = pd.DataFrame({"y": [1.0, 2, 3, 4, 10] * 5})
    fit = fitter("y ~ 1", rows)
    assert zg.verify(fit, rows).ok and not zg.verify(fit, rows + 1).ok
    report = zg.explain(fit)
    assert report.ok and f"predicts y = {level:g}." in report.to_text()
    assert "<svg" in report.to_html()
