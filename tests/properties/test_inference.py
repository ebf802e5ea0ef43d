"""What must hold of every fit, whatever its covariance, its weights and its dependent columns."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import zerogap as zg

pytestmark = pytest.mark.filterwarnings("ignore:Dependent columns")

ERRORS = [{"cov_type": kind} for kind in ("nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC")]
ERRORS += [{"cluster": "firm"}, {"cluster": ["firm", "year"]}]
WEIGHTS = [{}, {"weights": "w"}, {"weights": "w", "freq_weights": "count"}]
FORMULAS = [
    "y ~ a + b + g",
    "y ~ 0 + a + b",
    "y ~ b + twin + g + a",  # Dependent columns.
    "y ~ a + b + C(firm)",  # The clusters' own effects.
    "y ~ a + b + first",  # A row of leverage one.
]
CASES = [
    pytest.param(seed, formula, errors | weights, id=f"{formula} {errors | weights}")
    for seed, (formula, errors, weights) in enumerate(product(FORMULAS, ERRORS, WEIGHTS))
    if errors.get("cov_type") != "HAC" or "freq_weights" not in weights
]


def table_of(seed):
    random = np.random.default_rng(seed)
    rows = np.arange(random.integers(60, 120))
    a, b, noise = random.normal(size=(3, len(rows)))
    columns = {
        "y": (a / 4 + noise * (1 + abs(b))) * 10.0 ** random.integers(-6, 7),
        "a": a * 10.0 ** random.integers(-6, 7),
        "b": b + 5,
        "twin": 3 * (b + 5) - 1,
        "first": rows == 0,
        "g": random.permutation(np.resize(list("pqr"), len(rows))),
        "firm": random.permutation(rows % 15),
        "year": random.permutation(rows % 11),
        "w": random.uniform(0.5, 4, len(rows)) * (rows % 20 != 19),
        "count": 1 + rows % 3,
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(("seed", "formula", "options"), CASES)
def test_every_way_of_asking_agrees(seed, formula, options):
    fit = zg.ols(formula, table_of(seed), **options)
    known = fit.params.dropna().index
    assert "a" in known and (np.isfinite(fit.bse["a"]) or len(fit.n_clusters) == 2)
    assert_allclose(np.diag(fit.cov_params()), fit.bse**2)
    for name in known[:5]:
        t, f = fit.t_test({name: 0}), fit.f_test(name)
        assert_allclose([t.tvalue[0] ** 2, f.fvalue], fit.tvalues[name] ** 2)
        assert_allclose([t.pvalue[0], f.pvalue], fit.pvalues[name])
        ends = fit.conf_int(0.1).loc[name]
        assert_allclose(t.conf_int(0.1)[0], ends)
        for end in ends.dropna():
            assert_allclose(fit.f_test({name: end}).pvalue, 0.1)
    if not fit.dependent_columns:
        slopes = [name for name in fit.names if name != "Intercept"]
        assert_allclose(fit.f_test(slopes).pvalue, fit.f_pvalue)
    table = fit.anova(2 + seed % 2)
    assert_allclose(table.loc["a", "PR(>F)"], fit.pvalues["a"])
    if "g" in table.index:
        assert_allclose(table.F["g"], fit.f_test("g[T.q], g[T.r]").fvalue)


@pytest.mark.parametrize(("seed", "formula", "options"), CASES)
def test_the_order_of_rows_does_not_matter(seed, formula, options):
    table = table_of(seed)
    is_in_time = options.get("cov_type") == "HAC"  # Which only reversal keeps.
    moved = table[::-1] if is_in_time else table.sample(frac=1, random_state=seed)
    fit, other = zg.ols(formula, table, **options), zg.ols(formula, moved, **options)
    for figure in "params", "bse", "pvalues", "fvalue":
        assert_allclose(getattr(other, figure), getattr(fit, figure))
    assert_allclose(other.predict(table), fit.fittedvalues)


@pytest.mark.parametrize("errors", ERRORS, ids=str)
def test_dependent_columns_change_no_other_figure(errors):
    table = table_of(0)
    fit = zg.ols("y ~ a * g + b + twin", table, weights="w", **errors)
    plain = zg.ols("y ~ a * g + b", table, weights="w", **errors)
    known = fit.params.dropna().index
    assert len(known) == 5
    assert_allclose(fit.conf_int().loc[known], plain.conf_int().loc[known])
    assert_allclose(fit.f_test("b + 3 * twin").pvalue, plain.pvalues["b"])
    for typ in 1, 2, 3:
        assert_allclose(fit.anova(typ).F[["a", "g", "a:g"]], plain.anova(typ).F[["a", "g", "a:g"]])


@pytest.mark.parametrize("kind", ["HC0", "HC3"])
@pytest.mark.parametrize("typ", [2, 3])
@pytest.mark.parametrize("seed", range(2))
def test_robust_anova_is_that_of_statsmodels(kind, typ, seed):
    table, formula = table_of(seed), "y ~ g * b + year"
    ours = zg.ols(formula, table, cov_type=kind).anova(typ)[["df", "F", "PR(>F)"]]
    theirs = anova_lm(smf.ols(formula, table).fit(), typ=typ, robust=kind.lower())
    assert_allclose(ours, theirs.loc[ours.index, ours.columns])
