"""`zg.quantile` against R's quantreg 6.1, and the commands and reports that are built on it.

d <- read.csv("penguins.csv", na.strings = c("", "NA")); d$w <- d$bill_depth_mm / 17
f <- body_mass_g ~ bill_length_mm + flipper_length_mm + sex
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_pinball_score, mean_pinball_loss

import zerogap as zg
from zerogap.cli import main

PATH = zg.datasets.path("penguins")
PENGUINS = pd.read_csv(PATH).eval("w = bill_depth_mm / 17")
FORMULA = "body_mass_g ~ bill_length_mm + flipper_length_mm + sex"
NEW = {"bill_length_mm": [45], "flipper_length_mm": [200], "sex": ["male"]}
SAMPLES = Path(__file__).parent / "samples"
# m <- rq(f, q, d, weights = w); coef(m); m$rho; summary(m, se = kind)$coef[, 2]
R = {
    (0.23, None): {
        "params": [-6262.606232, -9.206798867, 51.98300283, 286.898017],
        "loss": 35224.22805,
        "nid": [356.027504, 7.00987148, 2.38729107, 53.3719881],
        "ker": [480.545183, 7.28627495, 2.79469589, 72.9075681],
        "iid": [329.707235, 5.59194343, 2.11878028, 47.8313658],
    },
    (0.9, None): {
        "params": [-4438.45815, 7.929515419, 42.42290749, 492.2026432],
        "loss": 20134.86344,
        "nid": [417.953283, 6.33198506, 2.55653692, 72.0108622],
        "ker": [383.152028, 9.83729728, 2.93339422, 66.4471179],
        "iid": [388.895664, 6.59579869, 2.49913977, 56.4179634],
    },
    (0.5, "w"): {
        "params": [-5327.071753, -8.211217787, 48.30722587, 362.3673573],
        "loss": 47819.60887,  # sum(w * abs(resid(m))) / 2, as rho leaves the weights out.
        "nid": [368.462857, 6.80888757, 2.41892582, 55.2089071],
        "ker": [434.114718, 8.17602605, 3.04020439, 63.5238916],
        "iid": [307.030064, 4.75750731, 1.94038645, 43.0408726],
    },
}
kinds = pytest.mark.parametrize("kind", ["nid", "ker", "iid"])


@kinds
@pytest.mark.parametrize(("q", "weights"), R)
def test_it_matches_quantreg(q, weights, kind):
    fit, theirs = zg.quantile(FORMULA, PENGUINS, q, weights=weights, cov_type=kind), R[q, weights]
    np.testing.assert_allclose(fit.params, theirs["params"], rtol=1e-9)
    np.testing.assert_allclose(fit.bse, theirs[kind], rtol=1e-8)
    assert fit.loss == pytest.approx(theirs["loss"], rel=1e-9)
    assert f"{fit.loss:.6g} in total" in str(fit)
    assert (fit.nobs, fit.n_dropped) == (333, 11)


def test_its_tests_and_intervals_match_quantreg():
    fit = zg.quantile(FORMULA, PENGUINS, q=0.23)
    # summary(m, se = "nid")$coef[c(2, 4), 4]
    assert fit.pvalues.iloc[[1, 3]].tolist() == pytest.approx([0.1899617966, 1.450399e-07])
    # With d <- na.omit(d): anova(m, rq(body_mass_g ~ sex, 0.23, d)), and the same against ~ 1
    assert fit.f_test("bill_length_mm = 0, flipper_length_mm = 0").fvalue == pytest.approx(
        416.15372
    )
    assert fit.fvalue == pytest.approx(364.9977646)
    # 1 - m$rho / rq(body_mass_g ~ 1, 0.23, d)$rho
    assert fit.prsquared == pytest.approx(0.5098470641)
    # predict(m, new, interval = "confidence", se = "nid")
    found = fit.predict_interval(NEW).loc[0, ["prediction", "lower", "upper"]]
    assert found.tolist() == pytest.approx([4006.586402, 3929.849279, 4083.323525])
    assert (fit.resid < 0).mean() <= 0.23 <= (fit.resid <= 0).mean()


@kinds
def test_frequency_weights_are_repeats_and_units_do_not_matter(kind):
    counts = np.random.default_rng(0).integers(0, 4, len(PENGUINS))
    repeated = PENGUINS.loc[PENGUINS.index.repeat(counts)].eval("body_mass_g = body_mass_g / 1e12")
    fit = zg.quantile(FORMULA, PENGUINS, 0.23, freq_weights=counts, cov_type=kind)
    expected = zg.quantile(FORMULA, repeated, 0.23, cov_type=kind)
    np.testing.assert_allclose(fit.bse, 1e12 * expected.bse, rtol=1e-7)
    assert fit.df_resid == expected.df_resid


def test_a_constant_hidden_in_a_category_changes_no_statistic():
    fit, plain = (zg.quantile(FORMULA + end, PENGUINS, 0.23) for end in (" - 1", ""))
    assert (fit.fvalue, fit.prsquared) == pytest.approx((plain.fvalue, plain.prsquared))


def test_dependent_columns_get_no_figures_and_spoil_no_others():
    table = PENGUINS.eval("twice = 2 * bill_length_mm")
    with pytest.warns(UserWarning, match="Dependent columns: bill_length_mm, twice"):
        fit = zg.quantile(f"{FORMULA} + twice", table, 0.23)
    assert fit.params[["bill_length_mm", "twice"]].isna().all()
    assert fit.bse["flipper_length_mm"] == pytest.approx(R[0.23, None]["nid"][2])
    assert fit.predict(NEW | {"twice": [90]}).tolist() == pytest.approx([4006.586402])
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        assert fit.predict(NEW | {"twice": [0]}).isna().all()


@kinds
@pytest.mark.parametrize("y", [[1, 3], [1, 3, 5, 7, 9, 11], [0] * 99 + [1]])
def test_without_a_density_there_are_no_errors(y, kind):
    fit = zg.quantile("y ~ x", {"x": np.arange(len(y)) / 3, "y": y}, cov_type=kind)
    assert fit.bse.isna().all() and np.isnan(fit.fvalue)
    assert "No standard error for Intercept, x" in str(fit)


def test_a_formula_may_have_only_a_constant():
    assert zg.quantile("y ~ 1", {"y": np.arange(101.0)}, 0.25).params.tolist() == [25]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"q": 90}, "'q' parameter"),
        ({"q": [0.1, 0.9]}, "one number"),
        ({"cov_type": "HC1"}, "'nid', 'ker', 'iid'"),
        ({"formula": "body_mass_g ~ bill_length_mm | sex"}, "absorbs no effects"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(zg.InputError, match=message):
        zg.quantile(**{"formula": FORMULA, "data": PENGUINS} | given)


def test_a_result_is_verified_saved_and_pickled(tmp_path):
    fit = zg.quantile(FORMULA, PENGUINS, 0.23)
    zg.save(fit, tmp_path / "fit.zg")
    stored = zg.load(tmp_path / "fit.zg"), zg.load(SAMPLES / "formula.zg")
    for copy in (*stored, pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.summary().to_frame(), fit.summary().to_frame())
        pd.testing.assert_frame_equal(copy.predict_interval(NEW), fit.predict_interval(NEW))
        assert zg.verify(copy, PENGUINS).ok
        assert not zg.verify(copy, PENGUINS[:200]).ok


def test_stored_samples_predict_as_they_did():
    assert zg.load(SAMPLES / "table.zg").predict(NEW) == pytest.approx([4006.586402])
    assert zg.load(SAMPLES / "estimator.zg").predict([[5, 5]]) == pytest.approx([11])


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, code=0):
        status, (out, err) = main(list(map(str, words))), capsys.readouterr()
        assert bool(status) == bool(code), err
        return err if code else out

    return run


def test_the_commands_give_the_same_figures(run):
    line = "fit", PATH, "-m", "quantile", "-q", 0.23, "--formula", FORMULA
    facts = json.loads(run(*line, "--cov-type", "ker", "--json"))
    assert list(facts["inference"]["bse"].values()) == pytest.approx(R[0.23, None]["ker"])
    assert "pseudo R²" in run(*line, "-o", "model.zg")
    pd.DataFrame(NEW).to_csv("new.csv", index=False)
    run("predict", "model.zg", "new.csv", "--interval", "confidence", "-o", "out.csv")
    found = pd.read_csv("out.csv").loc[0].tolist()
    assert found == pytest.approx([4006.586402, 3929.849279, 4083.323525])

    scores, complete = json.loads(run("evaluate", "model.zg", PATH, "--json")), PENGUINS.dropna()
    for score in (mean_pinball_loss, d2_pinball_score):
        expected = score(complete.body_mass_g, zg.load("model.zg").predict(complete), alpha=0.23)
        assert scores[score.__name__] == pytest.approx(expected)

    assert "two quantiles" in run("predict", "model.zg", PATH, "--interval", "prediction", code=1)
    assert "--cluster does not apply" in run(*line, "--cluster", "island", code=1)
    assert "--cov-type does not apply" in run(*line, "--alpha", 1, "--cov-type", "iid", code=1)


def test_tuning_scores_the_pinball_loss_and_drops_noise(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(80, 20))).add_prefix("x")
    table.assign(y=3 * table.x0 + random.normal(size=80)).to_csv("data.csv", index=False)
    line = "fit", "data.csv", "-m", "quantile", "-q", 0.8, "-t", "y", "--json"
    plain, tuned = (json.loads(run(*line, "--cv", 4, *more)) for more in ([], ["--tune"]))
    assert tuned["model"] == "quantile-lasso"
    losses = [facts["held_out_score"]["mean_pinball_loss"] for facts in (tuned, plain)]
    assert 0 < losses[0] < losses[1]
    assert np.count_nonzero(list(tuned["coefficients"].values())) < 12


def test_the_report_explains_the_loss_the_share_and_the_zeros():
    X, y = np.column_stack([np.arange(7.0), [1, 0, 0, 1, 0, 0, 1]]), [0, 3, 1, 3, 9, 5, 6]
    model = zg.QuantileRegressor(quantile=0.6, alpha=0.1).fit(X, y)
    assert model.coef_.tolist() == [1, 0]
    text = " ".join(str(zg.explain(model, X, y)).split())
    assert "ρ = 0.6·5 = 3" in text
    assert "0.4·0.714286 − 0.6·0.285714 = 0.114286" in text
    assert "The nearest to entering is x2" in text
    assert "53.372" in str(zg.explain(zg.quantile(FORMULA, PENGUINS, 0.23)))
