"""No estimate, error, test or interval that the data do not support."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import zerogap as zg
from zerogap.cli import main

SAMPLES = Path(__file__).with_name("samples")  # Written in version 1, and never again.
EIGHT = pd.DataFrame(
    {
        "x": np.arange(1, 9),
        "y": [2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.8, 16.1],
        "g": list("aaaabbbb"),
        "k": list("pppqqqqr"),
        "w": np.arange(1, 9) * 100,
    }
)


@pytest.fixture(scope="module")
def panel():
    """Twelve firms over seven years. A firm's `size` is fixed; no big firm is late and open."""
    random = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(84), 7)
    x, big = random.normal(size=84), firm > 5
    y = x + firm / 4 + random.normal(size=84)
    shift = np.where(big, year % 2, year % 3)
    columns = {"y": y, "x": x, "firm": firm, "year": year, "size": firm**2, "shift": shift}
    return pd.DataFrame(columns | {"big": np.where(big, "yes", "no")})


def blanks(figures):
    return figures.index[figures.isna()].tolist()


def test_a_dictionary_tests_its_values():
    fit = zg.ols("y ~ x", EIGHT)
    assert_allclose([*fit.t_test({"x": 2}).pvalue, fit.f_test({"x": 2}).pvalue], 0.970, atol=5e-4)


@pytest.mark.parametrize(
    "hypothesis",
    [
        {"x": 2, "Intercept": -1},
        {1: 2.5},
        ["x = 2", "g[T.b] = x"],
        [0, 1, -1],
        [[0, 1, 0], [0, 0, 1]],
        ([0, 0, 1], 2),
        (np.eye(3)[1:], [2, 1]),
        (np.eye(3)[1:], [[2], [1]]),
        pd.DataFrame([[0, 1, -1]], columns=["Intercept", "g[T.b]", "x"]),
    ],
    ids=str,
)
def test_hypotheses_mean_what_they_do_in_statsmodels(hypothesis):
    ours, theirs = zg.ols("y ~ g + x", EIGHT), smf.ols("y ~ g + x", EIGHT).fit()
    for fit in ours, ours.inference:
        assert_allclose(fit.t_test(hypothesis).pvalue, theirs.t_test(hypothesis).pvalue)
        assert_allclose(fit.f_test(hypothesis).pvalue, theirs.f_test(hypothesis).pvalue)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ({"z": 1}, "no coefficient 'z'"),
        ({"x": "two"}, "A hypothesis is"),
        ({}, "needs 2 numbers"),
        (None, "needs 2 numbers"),
        (([0, 1], [1, 2]), "2 values for 1"),
        ((0, 1, 2), "the pair"),
        ([0, np.nan], "NaN"),
        ("x = 1, x = 2", "contradict"),
        (pd.Series({"x": 1, "Intercept": 0}), "in the order"),
    ],
)
def test_a_hypothesis_that_could_be_misread_is_refused(hypothesis, message):
    with pytest.raises(zg.InputError, match=message):
        zg.ols("y ~ x", EIGHT).f_test(hypothesis)


def test_a_term_is_named_as_printed_or_as_written(panel):
    table = panel.assign(**{"x-year": panel.x**3, "floor area": np.exp(panel.x)})
    terms = ["I(x**2)", "`x-year`", "np.sqrt(`floor area`)", "x:I(year>2)", "x", "year"]
    fit = zg.ols(f'y ~ {" + ".join(terms)} + C(big,Treatment("yes"))', table)
    for name in fit.names:
        assert_allclose(fit.t_test(f"{name} = 0").pvalue, fit.pvalues[name])
    written = [*terms, 'C(big,Treatment("yes"))[T.no]']
    for hypothesis in written, dict.fromkeys(written, 0):
        assert_allclose(np.sort(fit.t_test(hypothesis).effect), np.sort(fit.params[1:]))
    assert_allclose(fit.t_test("x - year").effect, fit.params["x"] - fit.params["year"])


def test_anova_follows_the_covariance():
    fit = zg.ols("y ~ x", EIGHT.assign(y=[2, 4, 6, 8, 11, 9, 20, 10]), cov_type="HC3")
    assert_allclose([fit.anova(typ).loc["x", "PR(>F)"] for typ in (1, 2, 3)], 0.101, atol=5e-4)


@pytest.mark.parametrize("errors", [{"cov_type": "HC0"}, {"cov_type": "HC3"}, {"cov_type": "HAC"}])
@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_single_row_gives_no_robust_error(errors, unit):
    table = EIGHT.assign(y=EIGHT.y * unit)
    fit = zg.ols("y ~ x + k", table, weights="w", **errors)
    assert blanks(fit.bse) == blanks(fit.pvalues) == blanks(fit.conf_int()[0]) == ["k[T.r]"]
    assert_allclose(fit.bse[:3], zg.ols("y ~ x + k", table[:7], weights="w", **errors).bse)
    assert np.isnan([fit.fvalue, fit.f_test("k[T.r] = x").pvalue, fit.anova(2).F["k"]]).all()
    assert "No standard error for k[T.r]: the estimate rests on a single row" in str(fit)


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g + x", "y ~ 0 + g"])
def test_a_single_cluster_gives_no_error(formula):
    fit = zg.ols(formula, EIGHT, cluster="g")
    assert fit.bse.drop("x", errors="ignore").isna().all() and np.isnan(fit.f_pvalue)
    assert "rests on a single cluster" in str(fit)


@pytest.mark.parametrize("cluster", [["firm"], ["firm", "year"]])
def test_a_slope_keeps_its_error_beside_the_clusters_own_effects(panel, cluster):
    formula, groups = "y ~ x + C(firm) + C(year)", panel[cluster].to_numpy().squeeze()
    fit = zg.ols(formula, panel, cluster=cluster)
    theirs = smf.ols(formula, panel).fit(cov_type="cluster", cov_kwds={"groups": groups})
    kept = fit.bse.dropna()
    assert len(kept) == (7 if len(cluster) == 1 else 1)
    assert_allclose(kept, np.diag(theirs.cov_params().loc[kept.index, kept.index]) ** 0.5)
    assert np.isnan(fit.fvalue) and "No overall test" in str(fit)


@pytest.mark.parametrize("n_clusters", [3, 400])
@pytest.mark.parametrize("treated", [[0], [1], [0, 2]])
def test_one_treated_cluster_gives_no_error_and_two_do(n_clusters, treated):
    random, cluster = np.random.default_rng(0), np.arange(4000) % n_clusters
    X, y = random.normal(size=(4000, 5)), random.normal(size=4000)
    X[:, 0] = np.isin(cluster, treated) * (1 + X[:, 0] ** 2)
    found = zg.LinearRegression().fit(X, y).inference(X, y, cluster=cluster)
    assert np.isnan(found.bse).tolist() == [False, len(treated) == 1, *[False] * 4]


@pytest.mark.filterwarnings("ignore:Dependent columns|No prediction")
def test_a_category_of_weight_zero_has_no_fitted_value():
    fit = zg.ols("y ~ k", EIGHT, weights=[1] * 7 + [0])
    assert blanks(fit.fittedvalues) == [7]
    assert_allclose(fit.predict(EIGHT), fit.fittedvalues)


def test_no_f_from_an_indefinite_covariance(panel):
    formula, groups = "y ~ poly(x, 5)", panel[["shift", "year"]].to_numpy()
    powers = "y ~ x + I(x**2) + I(x**3) + I(x**4) + I(x**5)"
    theirs = smf.ols(powers, panel).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert np.linalg.eigvalsh(theirs.cov_params().iloc[1:, 1:])[0] < -1e-6
    assert np.isnan(zg.ols(formula, panel, cluster=["shift", "year"]).fvalue)


def test_a_group_that_never_varies_gives_no_robust_error():
    fit = zg.ols("y ~ 0 + g", EIGHT.assign(y=[0.7] * 4 + [1, 2, 4, 8]), cov_type="HC1")
    assert blanks(fit.bse) == ["g[a]"] and "comes out as zero" in str(fit)


@pytest.mark.parametrize("errors", [{}, {"cov_type": "HC1"}, {"cluster": "year"}])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_an_exact_fit_has_no_errors(panel, errors, offset):
    table = panel.assign(x=panel.x + offset, y=0.1 * panel.x + 0.3)
    fit = zg.ols("y ~ x + firm", table, **errors)
    assert_allclose(fit.params["x"], 0.1, 1e-6)
    assert np.isnan([*fit.bse, *fit.pvalues, fit.fvalue, *fit.anova().F]).all()
    assert np.isnan([*fit.t_test("firm").pvalue, *fit.influence().cooks_distance]).all()
    assert "passes through every row" in str(fit)
    summary = zg.LinearRegression().fit(table[["x", "firm"]], table.y).summary()
    assert summary.to_frame()["std err"].isna().all()


def test_small_errors_are_still_errors(panel):
    fit = zg.ols("y ~ x", panel.assign(y=panel.x + 1e-11 * panel.year), cov_type="HC1")
    assert_allclose(fit.bse, 1e-11 * zg.ols("year ~ x", panel, cov_type="HC1").bse, 1e-4)


def test_what_is_not_identified_has_no_estimate(panel, tmp_path):
    with pytest.warns(UserWarning, match=r"Dependent columns: size, C\(firm\)"):
        fit = zg.ols("y ~ x + size + C(firm)", panel)
    without = zg.ols("y ~ x + C(firm)", panel)
    zg.save(fit, tmp_path / "m.zg")
    for found in fit, zg.load(tmp_path / "m.zg"):
        assert_allclose(found.params.dropna(), without.params[:2])
        assert blanks(found.summary().to_frame().coef) == blanks(fit.params)
        assert_allclose(found.predict(panel), without.fittedvalues)
    X = np.column_stack([panel.x, panel.x, panel.year])
    model = zg.LinearRegression().fit(X, panel.y)
    assert np.isfinite(model.coef_).all()
    assert blanks(model.summary().to_frame().coef) == ["x0", "x1"]
    assert "Dependent columns" in str(zg.explain(model, X, panel.y))


@pytest.mark.filterwarnings("ignore:Dependent columns")
def test_an_empty_cell_has_no_prediction(panel):
    fit, new = zg.ols("y ~ big * C(shift)", panel), {"big": ["yes", "no"], "shift": [2, 2]}
    expected = [np.nan, panel.y[panel["shift"] == 2].mean()]
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        assert_allclose(fit.predict(new), expected)
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        assert_allclose(fit.get_prediction(new).summary_frame()["mean"], expected)


@pytest.mark.filterwarnings("ignore:Dependent columns")
def test_a_fitted_row_near_zero_keeps_its_prediction():
    table = {"x": np.arange(-4, 5) / 10, "y": np.cos(np.arange(9))}
    fit = zg.ols("y ~ x + I((x + 0.7) * 3 - 2.1)", table)
    assert_allclose(fit.predict(table), fit.fittedvalues)


def test_a_prediction_interval_needs_the_rows_weight(tmp_path):
    theirs = smf.wls("y ~ x", EIGHT, weights=EIGHT.w).fit()
    expected = theirs.get_prediction(EIGHT, weights=EIGHT.w).conf_int(obs=True)
    zg.save(fit := zg.ols("y ~ x", EIGHT, weights="w"), tmp_path / "m.zg")
    for found in fit, zg.load(tmp_path / "m.zg"):
        assert_allclose(found.get_prediction(EIGHT).conf_int(obs=True), expected)
    gappy = fit.get_prediction({"x": [1, 2], "w": [100, None]}).conf_int(obs=True)
    assert_allclose(gappy, [expected[0], [np.nan] * 2])
    unnamed = zg.ols("y ~ x", EIGHT, weights=[2, 0.5] * 4)
    for prediction in fit.get_prediction({"x": 1}), unnamed.get_prediction(EIGHT):
        assert np.isfinite(prediction.conf_int()).all()
        with pytest.raises(zg.InputError, match="needs each new row's weight"):
            prediction.summary_frame()
    counted = zg.ols("y ~ x", EIGHT, freq_weights="w")
    assert np.isfinite(counted.get_prediction({"x": 1}).conf_int(obs=True)).all()


def test_the_command_line_leaves_the_same_blanks(panel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    panel.to_csv("panel.csv", index=False)
    Path("new.csv").write_text("big,shift\nyes,2\nno,2\n")
    fit = ["fit", "panel.csv", "--formula", "y ~ big * C(shift)", "--cluster", "firm", "-o", "m.zg"]
    assert main([*fit, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["inference"]
    with pytest.warns(UserWarning, match="Dependent columns"):
        expected = zg.ols("y ~ big * C(shift)", panel, cluster="firm")
    for name in "params", "pvalues":
        assert_allclose(np.array([*found[name].values()], float), getattr(expected, name))
    assert main(["predict", "m.zg", "new.csv", "--interval", "confidence", "-o", "p.csv"]) == 0
    assert "No prediction for 1 row" in capsys.readouterr().err
    assert pd.read_csv("p.csv").isna().to_numpy().tolist() == [[True] * 3, [False] * 3]
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        assert np.isnan(zg.load("m.zg").predict("new.csv")).tolist() == [True, False]


def test_the_command_line_prints_no_undetermined_coefficient(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    EIGHT.to_csv("eight.csv", index=False)
    assert main(["fit", "eight.csv", "--formula", "y ~ x + w", "--positive"]) == 0
    assert "Dependent columns: x, w." in capsys.readouterr().out


def test_the_command_line_guesses_no_weight(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    EIGHT.to_csv("eight.csv", index=False)
    zg.save(zg.LinearRegression().fit(EIGHT[["x"]], EIGHT.y, EIGHT.w), "m.zg")
    assert main(["predict", "m.zg", "eight.csv", "--interval", "confidence"]) == 0
    assert main(["predict", "m.zg", "eight.csv", "--interval", "prediction"]) != 0
    assert "needs each row's weight" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("lone_row", "y ~ x + k", {"cov_type": "HC3", "weights": "w", "use_t": False}),
        ("two_clusters", "y ~ g", {"cluster": "g"}),
        ("exact", "I(x / 10 + 0.3) ~ x", {}),
    ],
)
def test_results_stored_in_version_1_get_the_same_blanks(name, formula, options, tmp_path):
    expected, old = zg.ols(formula, EIGHT, **options), zg.load(SAMPLES / f"{name}.zg")
    zg.save(old, tmp_path / "again.zg")
    pickled = [pickle.loads(path.read_bytes()) for path in SAMPLES.glob(f"{name}.pickle")]
    for found in old, zg.load(tmp_path / "again.zg"), *pickled:
        for figure in "params", "bse", "pvalues", "fvalue", "rsquared":
            assert_allclose(getattr(found, figure), getattr(expected, figure))
        assert found.is_weighted == ("weights" in options)
    assert_allclose(old.predict(EIGHT), expected.fittedvalues)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("treated", "errors", "is_blank"),
    [
        ("firm == 37 and year > 3", {"cluster": "firm"}, True),
        ("firm != 37 and year > 3", {"cluster": "firm"}, True),
        ("firm == 0 and year > 3", {"cluster": ["year", "firm"]}, True),
        ("firm in (5, 37) and year > 3", {"cluster": "firm"}, False),
        ("firm < 9 and year == 3", {"cov_type": "DK", "time": "year"}, True),
        ("firm == 37 and year == 3", {"cov_type": "HC1"}, True),
        ("firm == 37 and year == 3", {"cov_type": "HC3"}, True),
        ("firm == 37 and year > 3", {"cov_type": "HC1"}, False),
    ],
)
def test_absorbed_effects_hide_no_single_cluster_or_row(treated, errors, is_blank, weights):
    random, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(2400), 40)
    table = pd.DataFrame(random.uniform(1, 2, (2400, 3)), columns=["x", "y", "w"])
    table = table.assign(firm=firm, year=year)[(random.random(2400) < 0.9) | (year == 3)]
    table = table.assign(d=table.eval(treated) * 1.0)
    fit = zg.ols("y ~ x + d | firm + year", table, weights=weights, **errors)
    explicit = zg.ols("y ~ x + d + C(firm) + C(year)", table, weights=weights, **errors)
    assert blanks(fit.bse) == blanks(explicit.bse[["x", "d"]]) == ["d"] * is_blank
    assert ("No standard error for d: the estimate rests on a single" in str(fit)) == is_blank


def test_a_pickle_keeps_the_effects_and_clusters_and_no_other_column(panel):
    table = panel.assign(block=panel.firm // 2, secret="confidential")
    fit = zg.ols("y ~ x | year", table, cluster="block")
    stored = pickle.dumps(fit)
    assert b"secret" not in stored and b"confidential" not in stored
    for cluster in "year", "block":
        found = pickle.loads(stored).with_errors(cluster=cluster)
        assert_allclose(found.bse, zg.ols("y ~ x | year", table, cluster=cluster).bse)
