"""Every figure beside statsmodels', on the Palmer penguins."""

import pickle
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

import zerogap as zg
from zerogap.data.dataset import Block
from zerogap.inference.covariance import CovarianceOptions, infer_block, infer_dataset
from zerogap.least_squares.settings import LeastSquaresSettings

FORMULA = "mass ~ sex + bill + flipper + depth"
FIGURES = """params bse tvalues pvalues rsquared rsquared_adj fvalue f_pvalue llf aic bic
    scale ssr ess nobs df_model df_resid"""


@pytest.fixture(scope="module")
def penguins():
    table = zg.datasets.penguins().drop_nulls().to_pandas()
    table.columns = ["species", "island", "bill", "depth", "flipper", "mass", "sex", "year"]
    row = np.arange(len(table))
    return table.assign(w=1 + row % 4, nest=row // 7, day=row % 23)


def assert_agree(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-8, atol=1e-300)


def errors_for(kind, table):
    """Our arguments and statsmodels'."""
    if kind == "HAC":
        return {"cov_type": kind, "maxlags": 4}, {"cov_type": kind, "cov_kwds": {"maxlags": 4}}
    if isinstance(kind, str):
        return {"cov_type": kind}, {"cov_type": kind}
    groups = table[kind].to_numpy().squeeze()
    return {"cluster": kind}, {"cov_type": "cluster", "cov_kwds": {"groups": groups}}


KINDS = ["nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC", ["nest"], ["nest", "day"]]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", [FORMULA, "mass ~ 0 + bill + depth"])
@pytest.mark.parametrize("use_t", [None, False])
def test_every_figure(penguins, kind, weights, formula, use_t):
    ours, theirs = errors_for(kind, penguins)
    ours, theirs = ours | {"use_t": use_t}, theirs | {"use_t": use_t is None}
    precisions = penguins.w if weights else np.ones(len(penguins))
    ours = zg.ols(formula, penguins, weights=weights, **ours)
    theirs = smf.wls(formula, penguins, weights=precisions).fit(**theirs)
    for name in FIGURES.split():
        assert_agree(getattr(ours, name), getattr(theirs, name))
    assert_agree(ours.conf_int(0.1), theirs.conf_int(0.1))
    assert_agree(ours.cov_params(), theirs.cov_params())
    hypothesis = "bill = 2 * depth, depth = -30"
    for test, figures in (
        ("t_test", "effect sd tvalue pvalue"),
        ("f_test", "fvalue pvalue df_denom"),
    ):
        found, expected = getattr(ours, test)(hypothesis), getattr(theirs, test)(hypothesis)
        for name in figures.split():
            assert_agree(getattr(found, name), getattr(expected, name))
    new = penguins[::40]
    expected = theirs.get_prediction(new, weights=new.w).summary_frame(0.2)
    found = ours.get_prediction(new, weights="w").summary_frame(0.2)
    if ours.n_clusters and ours.use_t:  # Only its t_test counts the clusters' degrees of freedom.
        rows = theirs.model.exog[::40]
        assert_agree(found.iloc[:, 2:4], theirs.t_test(rows).conf_int(0.2))
        found, expected = found.iloc[:, :2], expected.iloc[:, :2]
    assert_agree(found, expected)


def test_hypotheses_in_every_form(penguins):
    fit = zg.ols("mass ~ C(sex, Sum) * bill", penguins)
    expected = fit.f_test(([[0, 1, 0, -1], [0, 0, 0.5, 1]], [0, -1e-3]))
    sex = "C(sex, Sum)[S.female]"
    assert_agree(fit.f_test(f"{sex} = {sex}:bill = -(bill / 2 + 1e-3)").fvalue, expected.fvalue)
    assert_agree(fit.f_test(["bill", "2 * bill"]).fvalue, fit.tvalues["bill"] ** 2)
    with pytest.raises(zg.InputError, match="must be linear in: Intercept"):
        fit.t_test("bill * bill = 1")


def test_a_constant_hidden_in_the_columns_centres_r_squared(penguins):
    formula = "mass ~ 0 + species + bill"
    ours, theirs = zg.ols(formula, penguins), smf.ols(formula, penguins).fit()
    for name in FIGURES.split():
        assert_agree(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "HAC"], ids=str)
def test_frequency_weights_are_repeated_rows(penguins, kind):
    table = penguins.assign(count=penguins.day % 3 * (penguins.nest > 0))
    errors = errors_for(kind, table)[0] | {"weights": "w"}
    ours = zg.ols(FORMULA, table, freq_weights="count", **errors)
    repeated = zg.ols(FORMULA, table.loc[table.index.repeat(table["count"])], **errors)
    for name in FIGURES.split():
        assert_agree(getattr(ours, name), getattr(repeated, name))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_zero_weights_are_absent_rows_and_offsets_change_no_slope(penguins, kind):
    kept, errors = (penguins.nest % 5 > 0).to_numpy(), errors_for(kind, penguins)[0]
    moved = penguins.assign(flipper=penguins.flipper + 1e12, mass=penguins.mass + 1e12)
    ours = zg.ols(FORMULA, moved, weights=kept, **errors)
    expected = zg.ols(FORMULA, penguins[kept], **errors)
    assert_agree([*ours.pvalues[1:], ours.fvalue], [*expected.pvalues[1:], expected.fvalue])


@pytest.mark.parametrize("typ", [1, 2, 3])
def test_the_anova_table(penguins, typ):
    formula = "mass ~ species * sex + bill"
    theirs = sm.stats.anova_lm(smf.ols(formula, penguins).fit(), typ=typ)
    ours = zg.ols(formula, penguins).anova(typ)
    if typ == 1:  # statsmodels puts every categorical term first, so only these have the same past.
        ours = ours.loc[["species", "sex", "Residual"]]
    assert_agree(ours[theirs.columns], theirs.loc[ours.index])


def test_influence_and_inflation(penguins):
    ours, fit = zg.ols(FORMULA, penguins), smf.ols(FORMULA, penguins).fit()
    found, theirs = ours.influence(), fit.get_influence()
    assert_agree(ours.resid, fit.resid)
    assert_agree(found.leverage, theirs.hat_matrix_diag)
    assert_agree(found.studentized_internal, theirs.resid_studentized_internal)
    assert_agree(found.studentized_external, theirs.resid_studentized_external)
    assert_agree(found.cooks_distance, theirs.cooks_distance[0])
    assert_agree(ours.vif[1:], [variance_inflation_factor(fit.model.exog, j) for j in range(1, 5)])


def test_the_estimator_gives_the_same_inference(penguins):
    X, y = penguins[["bill", "depth"]], penguins.mass
    model, theirs = (
        zg.LinearRegression().fit(X, y, penguins.w),
        sm.WLS(y, sm.add_constant(X), penguins.w),
    )
    assert model.summary().to_frame().index.tolist() == ["Intercept", "bill", "depth"]
    assert_agree(model.summary().to_frame()["std err"], theirs.fit().bse)
    assert_agree(model.inference().aic, theirs.fit().aic)
    robust = model.inference(X, y, penguins.w, cov_type="HC1", use_t=True)
    assert_agree(robust.pvalues, theirs.fit(cov_type="HC1", use_t=True).pvalues)
    with pytest.raises(zg.InputError, match="pass X and y too"):
        model.summary(cov_type="HC1")
    with pytest.raises(zg.InputError, match="not the rows"):
        model.summary(X[:100], y[:100], cov_type="HC1")


@pytest.mark.filterwarnings("ignore:Dependent columns|No prediction")
def test_only_what_is_identified_can_be_tested(penguins):
    table = penguins.assign(double=2 * penguins.bill)
    fit, plain = zg.ols("mass ~ bill + double + depth", table), zg.ols("mass ~ bill + depth", table)
    assert_agree(fit.t_test("bill + 2 * double").sd, plain.bse["bill"])
    with pytest.raises(zg.InputError, match="depend on each other: bill, double"):
        fit.f_test("bill = 0")
    intervals = fit.get_prediction(table[:2].assign(double=[2 * table.bill[0], 0])).conf_int()
    assert_agree(intervals[0], plain.get_prediction(table[:1]).conf_int()[0])
    assert np.isnan(intervals[1]).all()


@dataclass
class Scattered:
    """Uneven blocks, with the passes and their summaries pickled as on a cluster."""

    whole: Block
    n_features: int

    def reduce(self, summarise, merge):
        summarise, merge = pickle.loads(pickle.dumps((summarise, merge)))
        blocks = (self.whole.rows(*span) for span in pairwise([0, 1, 3, 9, 10, 200, 333]))
        return reduce(merge, (pickle.loads(pickle.dumps(summarise(block))) for block in blocks))


@pytest.mark.parametrize("kind", ["nonrobust", "HC1", "HC3", "HAC", "cluster"])
@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_any_division_into_blocks_gives_the_same_errors(penguins, kind, solver):
    weights = penguins.w.to_numpy(float) * ~np.isin(penguins.index, [0, 9, 50])
    X = np.column_stack([penguins[["bill", "depth"]], pd.get_dummies(penguins.species)]).astype(
        float
    )
    block = Block(X, penguins.mass.to_numpy(float), weights)
    block = replace(block, groups=penguins[["nest", "day"]].to_numpy())
    settings = LeastSquaresSettings(solver=solver)
    ours = infer_dataset(Scattered(block, X.shape[1]), settings, CovarianceOptions(kind))
    expected = infer_block(block, settings, CovarianceOptions(kind))
    assert_agree([ours.params, ours.bse], [expected.params, expected.bse])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HC9"}, "cov_type must be one of"),
        ({"cov_type": "cluster"}, "give both or neither"),
        ({"cluster": np.zeros(333)}, "at least two clusters"),
        ({"maxlags": 3}, "cov_type='HAC', 'NW' or 'DK' only"),
        ({"cov_type": "HAC", "freq_weights": "w"}, "no frequency weights"),
        ({"weights": [1, 2]}, "each of the 333 rows"),
        ({"weights": "sex"}, "weights must hold numbers"),
        ({"cov_kwds": {"kernel": "uniform"}}, "kernel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_are_refused_by_name(penguins, options, message):
    with pytest.raises(zg.InputError, match=message):
        zg.ols(FORMULA, penguins, **options)


def test_names_stay_text_in_every_form_of_the_summary():
    name = "<b>$x_1$|면적\\"
    table = pd.DataFrame({name: [1, 2, 3, 5], "b": [1, 0, 0, 1]})
    summary = zg.LinearRegression().fit(table, [1, 3, 2, 9]).summary()
    assert name in str(summary) and name in summary.to_frame().index
    assert "&lt;b&gt;$x_1$|면적\\" in summary._repr_html_()
    assert r"| \<b\>\$x\_1\$\|면적\\ |" in summary.as_markdown()
    assert (
        r"\textless{}b\textgreater{}\$x\_1\$\textbar{}면적\textbackslash{} &" in summary.as_latex()
    )
