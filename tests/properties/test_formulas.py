"""Generated formulas give statsmodels' fit, and a fitted row's prediction is its fitted value."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import zerogap as zg

N_ROWS = 240
RESPONSES = "y", "np.log(y)", "I(y - 2 * b)", "np.sqrt(y)"
NUMBERS = (
    *("a", "b", "k", "gappy", "Q('odd name')", "np.log(a)", "np.exp(-b)", "I(a**2)", "I(a / b)"),
    *("I(k % 3)", "center(a)", "standardize(b)", "I((a - np.mean(a))**2)", "I(b / max(b))"),
    *("np.maximum(a, 3)", "np.where(g == 'p', a, 0)", "np.round(b)", "I(1 * (a > a.median()))"),
    *("I(1 * (t > '2024-03-01'))", "np.clip(b, 2, 4)", "I(a * (h != 'v'))"),
)
SPLINES = "bs(c, df=4)", "cr(c, df=3)", "cc(c, df=3)", "bs(c, df=4, include_intercept=True)"
CATEGORIES = (
    *("g", "h", "C(j)", "C(g, Sum)", "C(h, Treatment('v'))", "C(j, Helmert)", "C(j, Poly)"),
    *("C(g, Diff)", "C(flag)", "C(a > 3)", "C(h, levels=['v', 'u'])", "patchy"),
)
CALLERS = "a.where(a > 2, 0)", "doubled(b)", "t.dt.month", "C(g.str.upper())", "a.clip(upper=b)"
SHAPES = (
    *("{0} + {1}", "{0} * {1}", "{0}:{1}", "{0} / {1}", "{0} + {0}:{1}", "({0} + {1}):{2}"),
    *("({0} + {1} + {2})**2", "{0} * {1} - {0}", "{0}:{1} + {1}:{2}", "{0} * ({1} + {2})"),
    *("{0} / ({1} + {2})", "({0} + {1}) / {2}", "{0}:{1}:{2}", "{0} * {1} * {2} - {0}:{1}:{2}"),
)
INTERCEPTS = "{}", "{}", "0 + {}", "{} - 1", "1 + {}"


def doubled(values):
    return 2 * values


def standardised(values):
    return (values - values.mean()) / values.std()


def winsorised(values):
    return values.clip(upper=values.quantile(0.995))


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    names = "y", "a", "b", "c", "gappy", "odd name"
    labels = {"g": list("pqr"), "h": list("uv"), "j": [3, 1, 10], "k": range(9), "flag": [0, 1]}
    table = pd.DataFrame(
        {name: random.uniform(1, 5, N_ROWS) for name in names}
        | {name: random.choice(levels, N_ROWS) for name, levels in labels.items()}
    )
    return table.assign(
        flag=table.flag == 1,
        gappy=table.gappy.mask(table.index % 17 == 3),
        patchy=pd.Series(random.choice(["m", "n"], N_ROWS)).mask(table.index % 19 == 5),
        t=pd.Timestamp("2024-01-01") + pd.to_timedelta(random.permutation(N_ROWS), "D"),
    )


def generated(seed, factors):
    random = np.random.default_rng(seed)
    right = random.choice(SHAPES).format(*random.choice(factors, 3, replace=False))
    return f"{random.choice(RESPONSES)} ~ {random.choice(INTERCEPTS).format(right)}"


def indexes():
    shuffled = np.random.default_rng(1).permutation(N_ROWS)
    return [
        pd.Index(shuffled),
        pd.RangeIndex(5, 5 + N_ROWS),
        pd.Index(shuffled % 7),
        pd.Index([f"row {number}" for number in shuffled]),
        pd.MultiIndex.from_arrays([shuffled % 3, shuffled]),
    ]


def quietly(function, *arguments):
    """Generated terms often repeat each other, and both libraries say so."""
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_fit_is_that_of_statsmodels(table, first):
    for seed in range(first, first + 50):
        formula = generated(seed, [*NUMBERS, *SPLINES, *CATEGORIES * 2, *CALLERS])
        # patsy learns knots and means from the rows that it goes on to drop.
        learns = any(name in formula for name in ("center(", "standardize(", "df="))
        data = table.dropna() if learns else table
        ours, theirs = quietly(zg.ols, formula, data), smf.ols(formula, data)
        columns, sizes, _ = np.linalg.svd(theirs.exog, full_matrices=False)
        basis = columns[:, sizes > 1e-11 * sizes[0]]
        assert (ours.nobs, ours.df_resid) == (len(basis), len(basis) - basis.shape[1]), formula
        expected = basis @ (basis.T @ theirs.endog)
        assert_allclose(ours.fittedvalues, expected, atol=1e-7, err_msg=formula)
        if basis.shape == theirs.exog.shape:
            assert not ours.dependent_columns, formula
            theirs = theirs.fit()
            assert ours.rsquared == pytest.approx(theirs.rsquared), formula
            if set(ours.names) == set(theirs.params.index) and "bs(" not in formula:
                for figure in "params", "bse":
                    mine, other = getattr(ours, figure), getattr(theirs, figure)
                    assert_allclose(mine[other.index], other, 1e-6, 1e-8, err_msg=formula)


@pytest.mark.parametrize("first", [0, 20])
def test_a_fitted_rows_prediction_is_its_fitted_value(table, first, tmp_path):
    for seed in range(first, first + 20):
        formula = generated(1000 + seed, [*NUMBERS, *SPLINES, *CATEGORIES, *CALLERS * 2])
        fit = quietly(zg.ols, formula, table)
        fitted, relabelled = fit.fittedvalues, table.set_axis(indexes()[seed % 5])
        models = [pickle.loads(pickle.dumps(fit)), quietly(zg.ols, formula, relabelled)]
        if not any(factor in formula for factor in CALLERS):
            zg.save(fit, tmp_path / "fit.zg")
            models.append(zg.load(tmp_path / "fit.zg"))
        rows = np.random.default_rng(seed).choice(fitted.index, 9)
        for model in models:
            for chosen, batch in [
                (rows[:1], table.iloc[rows[:1]]),
                (rows, relabelled.iloc[rows]),
                (rows, pl.from_pandas(table.iloc[rows])),
            ]:
                assert_allclose(model.predict(batch), fitted[chosen], atol=1e-8, err_msg=formula)


@pytest.mark.parametrize(
    "term",
    [
        *("C(pd.qcut(a, 4, labels=False))", "C(pd.qcut(k, 2, labels=False))", "pd.cut(a, 3)"),
        *("a.rank()", "a.cumsum()", "a.cummax()", "a.ewm(span=3).mean()", "np.arange(len(a))"),
        *("standardised(a)", "winsorised(a)", "center(a.rank())", "gappy.ffill()", "outside"),
        *("a.groupby(g).transform('mean')", "g.map(a.groupby(g).mean()).astype(float)"),
        *(
            "g.cat.remove_unused_categories().cat.codes",
            "k.duplicated()",
            "I(a - a[0])",
            "I(a / a.size)",
        ),
    ],
)
def test_a_term_learnt_from_all_the_rows_is_refused_for_some_of_them(table, term):
    table, outside = table.astype({"g": "category"}), np.sin(np.arange(N_ROWS))  # noqa: F841
    fit = zg.ols(f"y ~ b + {term}", table)
    for model in fit, pickle.loads(pickle.dumps(fit)):
        assert_allclose(model.predict(table.set_axis(indexes()[0])), fit.fittedvalues)
        for batch in table[:5], table[7:8], table[::-1], table.assign(b=0):
            with pytest.raises(zg.InputError, match="depends on") as refusal:
                model.predict(batch)
            assert str(refusal.value).split(" depends")[0] in term


@pytest.mark.parametrize(
    "term", ["a.shift(1)", "a.diff()", "a.rolling(3).mean()", "a.groupby(g).shift(-1)"]
)
def test_a_lag_is_taken_from_the_rows_as_they_are_given(table, term):
    fit = zg.ols(f"y ~ {term}", table[:200])
    theirs = smf.ols(f"y ~ {term}", table[:200]).fit()
    for batch in table[50:70], table[190:]:
        assert_allclose(fit.predict(batch), theirs.predict(batch))
    with pytest.raises(zg.InputError, match="depends on neighbouring rows"):
        fit.predict(table[:200:3])


@pytest.mark.parametrize("index", indexes(), ids=lambda index: f"{index[0]}")
@pytest.mark.parametrize(
    "term",
    [
        *("a.where(a > 3, 0)", "a.mask(g == 'p', b)", "gappy.fillna(b)", "a.add(np.log(b))"),
        *("a.shift(1).where(b > 2, a)", "a.groupby(g).transform('mean')", "data.a.where(b > 3, 0)"),
        *("np.add(a, data.b)", "I(a * data.b)", "I((a + b).where(t.dt.month > 3, 0))"),
    ],
)
def test_the_index_does_not_matter(table, index, term):
    data = table
    expected = smf.ols(f"y ~ {term}", data).fit().params
    data = table.set_axis(index)
    assert_allclose(zg.ols(f"y ~ {term}", data).params, expected)


@pytest.mark.parametrize("term", ["a.sort_values()", "a.groupby(g).rolling(2).mean()", "other"])
def test_values_in_another_order_than_the_rows_are_refused(table, term):
    other = table.a.sort_values()  # noqa: F841
    with pytest.raises(zg.InputError, match="in another order"):
        zg.ols(f"y ~ {term}", table)
