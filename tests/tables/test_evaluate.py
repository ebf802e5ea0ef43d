"""`zerogap evaluate`, `fit --test` and `--scoring`, against scikit-learn's scores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import binomtest, norm
from sklearn import linear_model, metrics, svm
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import zerogap as zg
from zerogap.tables import csv
from zerogap.tuning.folds import shuffled_splits
from zerogap.tuning.metrics import Classification, Regression


@pytest.fixture
def table(run):
    """The test rows. t.csv has others."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(300, 2)), columns=["a", "b"])
    table["y"] = table.a - table.b + random.normal(size=300)
    table["two"] = np.where(table.y > 1, "yes", "no")
    table["three"] = np.digitize(table.y, [-1, 1.5])
    table[:150].to_csv("t.csv", index=False)
    table[150:].to_csv("test.csv", index=False)
    return table[150:].reset_index(drop=True)


@pytest.mark.parametrize("options", ["-t two", "-t three -m svc", "-t three -m linear-svc"])
def test_a_classifier_has_scikit_learns_scores(run, table, options, monkeypatch):
    at_the_fit = run(f"fit t.csv {options} --features a b --test test.csv --json -o m.zg").json
    monkeypatch.setattr(csv, "CHUNK_BYTES", 2000)
    found, model = run("evaluate m.zg test.csv --json").json, zg.load("m.zg")
    assert found == at_the_fit["test_score"]
    y, predicted, scores = (
        table[options.split()[1]],
        model.predict(table),
        model.decision_function(table),
    )
    right = int((y == predicted).sum())
    assert found["accuracy"] == pytest.approx(right / 150)
    assert found["intervals"]["accuracy"] == pytest.approx(
        list(binomtest(right, 150).proportion_ci(method="wilson"))
    )
    assert found["baseline"]["accuracy"] == pytest.approx(y.value_counts().max() / 150)
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, predicted)
    )
    truth = y if scores.ndim == 1 else pd.get_dummies(y)
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, scores))
    precision, recall, *_ = metrics.precision_recall_fscore_support(y, predicted)
    assert list(found["precision"].values()) == pytest.approx(precision)
    assert list(found["recall"].values()) == pytest.approx(recall)
    assert found["confusion_matrix"] == metrics.confusion_matrix(y, predicted).tolist()


@pytest.mark.parametrize("options", ["-t y --features a b -m svr", "--formula 'y ~ a * b'"])
def test_a_regression_has_scikit_learns_scores(run, table, options):
    run(f"fit t.csv {options} -o m.zg")
    found, predicted = run("evaluate m.zg test.csv --json").json, zg.load("m.zg").predict(table)
    for key in ("r2", "root_mean_squared_error", "mean_absolute_error"):
        score = getattr(metrics, key.replace("r2", "r2_score"))
        assert found[key] == pytest.approx(score(table.y, predicted))
        assert found["baseline"][key] == pytest.approx(score(table.y, [table.y.mean()] * 150))
        assert found["intervals"][key][0] < found[key] < found["intervals"][key][1]


def test_the_intervals_cover_the_truth():
    random, covered, ones = np.random.default_rng(0), [], np.ones(200)
    for _ in range(400):
        x, noise = random.normal(size=(2, 200))
        line = Regression(2 * x + noise, 2 * x, ones)
        y = (random.random(200) < 0.25).astype(int)
        split = Classification(y, (x + y > 0.5).astype(int), ones, 2, x + y)
        pairs = [
            (line.r2, 0.8),
            (line.root_mean_squared_error, 1),
            (line.mean_absolute_error, np.sqrt(2 / np.pi)),
            (split.balanced_accuracy, norm.cdf(0.5)),
            (split.roc_auc, norm.cdf(0.5**0.5)),
        ]
        covered.append([found.low <= truth <= found.high for found, truth in pairs])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 5, abs=0.03)


def test_a_new_class_is_a_mistake_and_a_row_without_an_answer_is_skipped(run, table):
    run("fit t.csv -t two --features a b -o m.zg")
    table.loc[0, "two"], table.loc[1, "two"], table.loc[2, "a"] = "maybe", None, np.nan
    table.rename(columns={"two": "truth"}).to_csv("test.csv", index=False)
    assert "no column 'two'" in run("evaluate m.zg test.csv").err
    found = run("evaluate m.zg test.csv --target truth --json").json
    assert (found["rows"], found["rows_skipped"], found["recall"]["maybe"]) == (149, 1, 0)
    right = (zg.load("m.zg").predict(table) == table.two).sum()
    assert found["accuracy"] == pytest.approx(right / 149)


def test_frequency_weights_are_repeats(run, table):
    counted = table.assign(n=1 + table.index % 3)
    counted.to_csv("counted.csv", index=False)
    table.loc[table.index.repeat(counted.n)].to_csv("repeated.csv", index=False)
    for target, keys in (("two", ["accuracy", "roc_auc"]), ("y", ["r2", "mean_absolute_error"])):
        run(f"fit counted.csv -t {target} --features a b --freq-weights n -o m.zg")
        one, other = (
            run(f"evaluate m.zg {name}.csv --json").json for name in ("counted", "repeated")
        )
        for key in keys:
            assert one["intervals"][key] == pytest.approx(other["intervals"][key])


def test_other_models_and_data(run, table):
    X = table[["a", "b"]]
    dump_svmlight_file(X, table.three, "rows", zero_based=False)
    estimator = zg.SVC().fit(X, table.three)
    zg.save(estimator, "python.zg")
    run("svm-train -q rows theirs.model")
    expected = pytest.approx(estimator.score(X, table.three))
    assert run("evaluate python.zg test.csv --target three --json").json["accuracy"] == expected
    assert run("fit rows -m svc --test rows --json").json["test_score"]["accuracy"] == expected
    printed = run("svm-predict rows theirs.model out").out
    assert (
        f"({round(150 * run('evaluate theirs.model rows --json').json['accuracy'])}/150)" in printed
    )


def test_a_one_class_model_with_and_without_answers(run, table):
    fit = run("fit t.csv -m one-class --nu 0.2 --features a b --test test.csv -o m.zg --json")
    model = zg.load("m.zg")
    predicted, scores = model.predict(table), model.decision_function(table)
    found = fit.json["test_score"]
    assert found["outliers"] == pytest.approx((predicted < 0).mean())
    wilson = binomtest(int((predicted < 0).sum()), 150).proportion_ci(method="wilson")
    assert found["intervals"]["outliers"] == pytest.approx(list(wilson))
    assert "이상치 비율" in run("evaluate m.zg test.csv --language ko").out
    truth = np.where(table.three == 1, 1, -1)
    found = run("evaluate m.zg test.csv --target three --outliers 0 --outliers 2 --json").json
    assert found["confusion_matrix"] == metrics.confusion_matrix(truth, predicted).tolist()
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, scores))
    for words in "--target two", "--target two --outliers maybe":
        assert "--outliers. The rows have 'no', 'yes'" in run(f"evaluate m.zg test.csv {words}").err
    dump_svmlight_file(table[["a", "b"]], truth, "rows", zero_based=False)
    run("svm-train -q -s 2 -n 0.2 rows theirs.model")
    right = round(150 * run("evaluate theirs.model rows --json").json["accuracy"])
    assert f"({right}/150)" in run("svm-predict rows theirs.model out").out


def test_absorbed_effects_are_scored_as_their_indicators_are(run, table):
    table.loc[0, "two"], table.loc[1, "y"], table["n"] = "maybe", np.nan, 1 + table.index % 3
    table.to_csv("test.csv", index=False)
    fit = run("fit t.csv --formula 'exp(y / 9) ~ a | two' --test test.csv -o m.zg --json")
    peer = smf.ols("np.exp(y / 9) ~ a + two", pd.read_csv("t.csv")).fit()
    actual, predicted = np.exp(table.y[2:] / 9), peer.predict(table[2:])
    found = fit.json["test_score"]
    assert (found["rows"], found["rows_skipped"]) == (148, 2)
    assert found["r2"] == pytest.approx(metrics.r2_score(actual, predicted))
    found = run("evaluate m.zg test.csv --weights n --json").json
    assert found["r2"] == pytest.approx(
        metrics.r2_score(actual, predicted, sample_weight=table.n[2:])
    )


def test_a_panel_skips_the_rows_with_a_new_level_or_without_a_lag(run, table):
    table.assign(t=table.index).to_csv("t.csv", index=False)
    run("fit t.csv --formula 'y ~ lag(a) + C(three) | two' --time t -o m.zg")
    table.loc[5, "three"] = 7
    table.assign(t=table.index).to_csv("test.csv", index=False)
    result = run("predict m.zg test.csv")
    assert result.table["prediction"].is_null().arg_true().to_list() == [0, 5]
    assert "No prediction for 2 rows" in result.err and "C(three) is '7'" in result.err
    assert run("evaluate m.zg test.csv --json").json["rows_skipped"] == 2


def test_the_report_has_the_test_scores(run, table):
    words = "-t y --features a b --test test.csv --report page.html --language ko --json"
    r2 = run(f"fit t.csv {words}").json["test_score"]["r2"]
    page = Path("page.html").read_text(encoding="utf-8")
    assert "평가 점수" in page and f"test.csv 평가 결과. R² 값은 {r2:.4g}입니다." in page


@pytest.mark.parametrize(("target", "words"), [("two", "the majority"), ("y", "the mean")])
def test_the_text_and_the_page(run, table, target, words):
    table.replace("yes", "<b>$yes$").to_csv("t.csv", index=False)
    assert words in run(f"fit t.csv -t {target} --features a b --test t.csv -o m.zg").out
    assert "95% interval" in run("evaluate m.zg t.csv -o page.html").out
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count("<figure>") == 2 and words in page and "<b>$" not in page
    korean = run("evaluate m.zg t.csv --language ko").out
    assert "95% 신뢰구간" in korean and words not in korean
    assert run("evaluate m.zg t.csv -o t.csv").code == 1


@pytest.mark.parametrize(
    ("target", "name", "key"),
    [
        *(
            ("two", name, name)
            for name in ("balanced_accuracy", "roc_auc", "f1", "precision", "recall")
        ),
        ("three", "f1_macro", "f1_macro"),
        ("y", "r2", "r2"),
        ("y", "neg_mean_absolute_error", "mean_absolute_error"),
    ],
)
def test_scoring_is_scikit_learns(run, table, target, name, key):
    y, model, options = table[target], svm.SVC(tol=1e-8, break_ties=True), "-m svc --tol 1e-8"
    if target == "y":
        model, options = linear_model.Ridge(), "-m ridge --standardise"
    found = run(f"fit test.csv -t {target} --features a b {options} --cv 3 --scoring {name} --json")
    folds = shuffled_splits(np.zeros(150) if target == "y" else y.to_numpy(), 3, 0)
    y = y == "yes" if target == "two" else y
    peer = make_pipeline(StandardScaler(), model)
    expected = cross_val_score(peer, table[["a", "b"]], y, cv=folds, scoring=name).mean()
    assert found.json["held_out_score"] == {"folds": 3, key: pytest.approx(abs(expected))}


def test_tuning_follows_the_score_and_an_unsuitable_one_is_refused(run, table):
    facts = run("fit t.csv -t y --features a b -m ridge --tune --scoring mae --json").json
    assert facts["held_out_score"]["mean_absolute_error"] == min(
        facts["tuning"]["mean_absolute_error"]
    )
    assert "MAE on held-out rows" in run("fit t.csv -t y --features a b --cv 3 --scoring mae").out
    assert "one of r2, rmse, mae" in run("fit t.csv -t y --cv 3 --scoring accuracy").err
    assert "--tune or --cv" in run("fit t.csv -t y --scoring r2").err
