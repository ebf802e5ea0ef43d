"""What a formula's words mean: its left side, powers, dates, awkward names and its limits."""

import datetime
import json
import pickle
from decimal import Decimal
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import zerogap as zg
from zerogap.formula.terms import parse

M = pd.DataFrame(
    {
        "x": np.arange(1, 9),
        "y": [2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.8, 16.1],
        "z": [3.0, 1, 4, 1, 5, 9, 2, 6],
        "g": list("abababba"),
        "t": pd.date_range("2024-01-01", periods=8),
    }
)
DATES = {
    "timestamps": M,
    "nanoseconds": M.astype({"t": "datetime64[ns]"}),
    "zoned": M.assign(t=M.t.dt.tz_localize("Asia/Seoul")),
    "objects": M.assign(t=M.t.dt.date),
    "periods": M.assign(t=M.t.dt.to_period("D")),
    "date32": M.assign(t=M.t.dt.date.astype(pd.ArrowDtype(pa.date32()))),
    "arrow": M.assign(t=M.t.dt.tz_localize("Asia/Seoul")).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas(M).cast({"t": pl.Date}),
    "polars zoned": pl.from_pandas(M.assign(t=M.t.dt.tz_localize("America/Lima"))),
}


def line(x, y=M.y):
    return np.polyfit(np.asarray(x, float), y, 1)[::-1]


def reloaded(fit, folder):
    zg.save(fit, folder / "fit.zg")
    return zg.load(folder / "fit.zg")


@pytest.mark.parametrize(
    "left", ["y - z", "y / z", "y * z", "100 * y", "y ** 2", "-y", "y - 1", "y + 1", "(y - z) / x"]
)
def test_the_left_side_is_arithmetic(left):
    fit = zg.ols(f"{left} ~ x", M)
    assert_allclose(fit.params, line(M.x, M.eval(left)))
    assert fit.target == left and zg.verify(fit, M).ok


@pytest.mark.parametrize("left", ["`y 1` - z", "log(`y 1` / z)", "{Q('y 1') + z}"])
def test_a_dot_leaves_out_every_column_of_the_response(left):
    data = M[["x", "z"]].assign(**{"y 1": M.y})
    assert zg.ols(f"{left} ~ .", data).names == ("Intercept", "x")


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + x^2", "I(x**2)"),
        ("x + x**2", "I(x**2)"),
        ("z * (x)**3", "I(x**3)"),
        ("x**0.5", "I(x**0.5)"),
        ("log(x)^2", "I(log(x)**2)"),
        ("(x:z)**2", "I((x * z)**2)"),
        ("x + x*x", "I(x**2)"),
        ("x:z:x", "I(x**2)"),
        ("x - 2", "inside I()"),
        ("x / 2", "inside I()"),
        (". - typo", "no column 'typo'"),
        ("I(x == '3')", "compares text with numbers"),
        ("I(g == 1)", "compares text with numbers"),
        ("I(t > '01/02/2024')", "year first"),
        ("I(x & 1)", "need truth values"),
        ("max(x, 3)", "maximum(a, b)"),
        ("nothing(x)", "no function 'nothing'"),
        ("log(Petal.Width)", "no column 'Petal.Width'"),
    ],
)
def test_what_would_silently_mean_something_else_is_refused(right, message):
    with pytest.raises(zg.InputError) as refusal:
        zg.ols(f"y ~ {right}", M)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "right",
    [
        *("(a + b + c + d)**3 - a:b", "(a + b) * (a + c)", "(a + b:c + d)^2", "b %in% a + d"),
        *("(a + b) / (c + d) + 0", "-1 + d * c * b", "(1 + a):b", ". - b + .:a", "(a + b)**9"),
    ],
)
def test_terms_are_in_formulaics_order(right):
    context = {"__formulaic_variables_available__": list("abcd")}
    expected = formulaic.Formula(f"y ~ {right}", _context=context).rhs
    expected = [tuple(one.expr for one in term.factors if one.expr != "1") for term in expected]
    assert parse(f"y ~ {right}", list("abcd")).terms == expected


@pytest.mark.parametrize("data", DATES.values(), ids=DATES)
def test_dates_of_every_type(data, tmp_path):
    day, stamp = datetime.date(2024, 1, 4), np.datetime64("2024-01-04")  # noqa: F841
    for term, column in {
        "I(t == '2024-01-04')": M.x == 4,
        "I(t > '2024-01-04')": M.x > 4,
        "I('2024-01-04 12:00' >= t)": M.x <= 4,
        "I(t - '2024-01-04')": M.x - 4,
        "I(t - min(t) > '2 days')": M.x > 3,
        "I(t != day)": M.x != 4,
        "I(t < stamp)": M.x < 4,
        "I(t + pd.Timedelta(days=1) > pd.Timestamp('2024-01-04'))": M.x > 3,
        "I((t - t.min()).dt.days)": M.x - 1,
        "t.dt.day": M.x,
    }.items():
        fit = zg.ols(f"y ~ {term}", data)
        assert_allclose(fit.params, line(column), err_msg=term)
        model = reloaded(fit, tmp_path) if fit.design.context is None else fit
        assert_allclose(model.predict(data[3:5]), fit.fittedvalues[3:5], err_msg=term)
    fit = zg.ols("y ~ t", data)
    assert fit.params["t"] == pytest.approx(line(M.x)[1])
    assert_allclose(fit.predict({"t": ["2024-01-02"]}), fit.fittedvalues[1])


def test_dates_that_were_read_as_text_have_an_order():
    assert_allclose(zg.ols("y ~ I(t > '2024-01-04')", M.astype({"t": str})).params, line(M.x > 4))


def test_dates_as_categories_are_named_as_dates(tmp_path):
    data = M.assign(t=np.repeat(M.t[:2].dt.date, 4).to_numpy())
    fit = reloaded(zg.ols("y ~ C(t, Treatment('2024-01-02'))", data), tmp_path)
    assert fit.names[1].endswith("[T.2024-01-01]")
    assert_allclose(fit.predict(M[:2]), [M.y[:4].mean(), M.y[4:].mean()])


@pytest.mark.parametrize("kind", [object, pd.ArrowDtype(pa.decimal128(9, 2))])
def test_decimals_are_numbers(kind):
    data = M.assign(x=pd.Series([Decimal(int(x)) / 4 for x in M.x], dtype=kind))
    assert_allclose(zg.ols("y ~ x", data).params, line(M.x / 4))


@pytest.mark.parametrize(
    "name", ["yield", "class", "area m²", "m²", "µg", "Petal.Length", "z.1", "o", "a)~'b", "ﬁt"]
)
def test_a_column_may_have_any_name(name, tmp_path):
    data = M.rename(columns={"x": name})
    spellings = [f"`{name}`", f"Q({name!r})"] + [name] * (" " not in name and "~" not in name)
    for spelling in spellings:
        for term, column in {
            spelling: M.x,
            f"np.log({spelling})": np.log(M.x),
            f"I({spelling} / {spelling}.max())": M.x / 8,
        }.items():
            fit = zg.ols(f"y ~ {term}", data)
            assert_allclose(fit.params, line(column), atol=1e-12)
            assert_allclose(reloaded(fit, tmp_path).predict(data[:2]), fit.fittedvalues[:2])
        assert_allclose(zg.ols(f"{spelling} - z ~ y", data).params, line(M.y, M.x - M.z))


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("factor(x > 4)", M.x > 4),
        ("I(x / max(x))", M.x / 8),
        ("round(x / 3)", (M.x / 3).round()),
        ("round(x / 3, 1)", (M.x / 3).round(1)),
        ("I(x - np.mean(x))", M.x - 4.5),
        ("I(x / np.std(x) + z / z.std())", M.x / M.x.std(ddof=0) + M.z / M.z.std()),
        ("I(z > quantile(z, 0.7))", M.z > M.z.quantile(0.7)),
    ],
)
def test_common_functions_are_stored(term, column, tmp_path):
    fit = zg.ols(f"y ~ {term}", M)
    assert_allclose(fit.params, line(column))
    for model in reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit)):
        assert_allclose(model.predict(M[:2]), fit.fittedvalues[:2])


def test_the_callers_own_function_comes_before_a_common_one():
    def factor(values):
        return 3 * values

    assert_allclose(zg.ols("y ~ factor(x)", M).params, line(3 * M.x))


def test_intervals_as_categories_are_stored(tmp_path):
    data = M.assign(band=pd.cut(M.x, [0, 3, 6, 9]))
    fit = zg.ols("y ~ C(band, Treatment('(3, 6]'))", data)
    for model in reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit)):
        assert_allclose(model.predict(data[5:]), data.groupby("band").y.transform("mean")[5:])


@pytest.mark.parametrize(
    "right", ["cr(a, df=4)", "cc(a, df=4) + cr(b, df=3)", "g * cr(a, df=3)", "0 + g + cs(a, df=3)"]
)
def test_a_spline_does_not_repeat_the_constant(right):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(80, 3)), columns=list("yab")).assign(g=list("pq") * 40)
    fit, full = zg.ols(f"y ~ {right}", data), formulaic.model_matrix(right, data).to_numpy(float)
    assert not fit.dependent_columns and len(fit.params) == np.linalg.matrix_rank(full)
    assert_allclose(fit.fittedvalues, full @ np.linalg.lstsq(full, data.y)[0], atol=1e-10)


NAMES = [f"x{number}" for number in range(40)]


@pytest.mark.parametrize(
    "right",
    [
        *(".**5", ".**1000000000", "(.**3):(.**3)", " * ".join(NAMES)),
        ":".join(f"C({name} > 0)" for name in NAMES),
        ":".join(f"C({name} > 99)" for name in NAMES),
    ],
    ids=range(6),
)
def test_a_formula_is_refused_before_it_is_multiplied_out(right):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 41)), columns=["y", *NAMES])
    with pytest.raises(zg.InputError, match="the limit is"):
        zg.ols(f"y ~ {right}", data)


def test_a_sum_of_thousands_of_terms():
    names = [f"x{number}" for number in range(3000)]
    assert parse("y ~ 0 + " + " + ".join(names), names).terms == [(name,) for name in names]


SAMPLES = Path(__file__).with_name("samples")
FROZEN = json.loads((SAMPLES / "predictions.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", FROZEN)
def test_a_file_of_version_1_keeps_the_meaning_that_its_formula_had(name, tmp_path):
    stored = zg.load(SAMPLES / name)
    for model in stored, reloaded(stored, tmp_path):
        assert_allclose(model.predict(M), FROZEN[name])


def test_a_pickle_that_took_date_objects_for_categories():
    data = DATES["objects"]
    fit = zg.ols("y ~ 0 + t", data.astype({"t": str}))
    state = vars(fit.design) | {"levels": {"t": data.t.tolist()}}
    del state["dates"], state["fitted"]
    design = object.__new__(type(fit.design))
    design.__setstate__(state)
    assert_allclose(design.rows(data).X, np.eye(8))
