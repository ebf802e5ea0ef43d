"""What `zerogap fit` does with gaps, free text, dates and a target's units, given no options."""

import datetime
import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import linear_model, svm
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import zerogap as zg
from zerogap.tables import csv
from zerogap.tuning.folds import shuffled_splits


class Filled(TransformerMixin, BaseEstimator):
    """Standardised numbers with zero in the gaps, and a flag for each column that had any."""

    def fit(self, X, y=None):
        self.scaler_, self.flagged_ = StandardScaler().fit(X), X.columns[X.isna().any()]
        return self

    def transform(self, X):
        return np.hstack([np.nan_to_num(self.scaler_.transform(X)), X[self.flagged_].isna()])


def by_hand(model):
    levels = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(
        make_column_transformer((Filled(), ["a", "b", "c"]), (levels, ["k"])), model
    )


def gappy(n_rows, seed):
    """Few rows are complete, and that `a` is missing says something."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(5, 2, (n_rows, 3)), columns=list("abc"))
    table["k"] = random.choice(["p", "q", "r", None], n_rows)
    table["y"] = table.b - table.c + (table.k == "q") + random.normal(size=n_rows)
    table.loc[random.random(n_rows) < 0.6, "a"] = np.nan
    table.loc[random.random(n_rows) < 0.2, "b"] = np.nan
    return table.assign(y=table.y + 3 * table.a.isna())


@pytest.fixture
def tables(run):
    training, new = gappy(160, 0), gappy(30, 1)
    new.loc[0, "c"], new.loc[1, "k"] = np.nan, "unseen"
    new.loc[2, ["a", "b", "c", "k"]] = None
    training.to_csv("t.csv", index=False)
    new.to_csv("new.csv", index=False)
    return training, new


def on_a_standard_target(model):
    return TransformedTargetRegressor(model, transformer=StandardScaler())


PEERS = {
    "-m svr --tol 1e-7": on_a_standard_target(svm.SVR(tol=1e-8)),
    "-m nu-svr --tol 1e-7": on_a_standard_target(svm.NuSVR(tol=1e-8)),
    "-m ridge --standardise": linear_model.Ridge(),
}


@pytest.mark.parametrize("options", PEERS)
def test_every_row_is_used_and_answered_as_by_a_pipeline(run, tables, options):
    training, new = tables
    facts = run(f"fit t.csv -t y {options} --cv 4 --json -o m.zg").json
    assert (facts["rows"], facts["filled"]) == (160, dict(training[["a", "b", "k"]].isna().sum()))
    peer = by_hand(PEERS[options])
    result = run("predict m.zg new.csv")
    assert "'unseen' (first on line 3): taken as none of the known" in result.err
    expected = peer.fit(training, training.y).predict(new)
    np.testing.assert_allclose(result.table["prediction"], expected, atol=1e-4)
    folds, error = shuffled_splits(np.zeros(160), 4, 0), "neg_mean_squared_error"
    errors = cross_val_score(peer, training, training.y, cv=folds, scoring=error)
    assert facts["held_out_score"]["rmse"] == pytest.approx((-errors.mean()) ** 0.5, 1e-4)
    assert run("verify m.zg t.csv").code == 0


def test_least_squares_refuses_to_lose_most_rows(run, tables):
    training, new = tables
    refusal = run("fit t.csv -t y").err
    assert f"only {len(training.dropna())} of 160" in refusal
    assert f"'a' {training.a.isna().sum()}" in refusal and "--impute" in refusal
    for model in ("least-squares", "svr"):
        facts = run(f"fit t.csv -t y -m {model} --drop-missing --json -o m.zg").json
        assert facts["rows"] == len(training.dropna())
        assert run("predict m.zg t.csv").table["prediction"].count() == facts["rows"]
    assert run("fit t.csv -t y --impute -o m.zg").code == 0
    peer = by_hand(linear_model.LinearRegression()).fit(training, training.y)
    expected = peer.predict(new.replace("unseen", training.k.mode()[0]))
    result = run("predict m.zg new.csv")
    assert "taken as the commonest level" in result.err
    np.testing.assert_allclose(result.table["prediction"], expected)


def test_imputed_least_squares_answers_a_row_that_breaks_a_dependence(run):
    assert run("fit penguins.csv -t year -m least-squares --impute -o m.zg").code == 0
    new = pd.read_csv("penguins.csv", nrows=2)
    new.loc[0, "body_mass_g"] = np.nan  # In training, it is only missing with the other sizes.
    new.to_csv("new.csv", index=False)
    result = run("predict m.zg new.csv")
    assert "open for 1 of these" in result.err
    with pytest.warns(match="open for 1 of these"):
        np.testing.assert_allclose(result.table["prediction"], zg.load("m.zg").predict(new))


@pytest.mark.parametrize("options", ["-m ridge", "--impute", "-m linear-svr --tol 1e-9"])
def test_a_streamed_fit_fills_as_one_in_memory_does(run, tables, monkeypatch, options):
    held = run(f"fit t.csv -t y {options} --json").json
    monkeypatch.setattr(csv, "CHUNK_BYTES", 2000)
    streamed = run(f"fit t.csv -t y {options} --memory 0.001 --json").json
    assert streamed["streamed"] and not held["streamed"]
    assert streamed["coefficients"] == pytest.approx(held["coefficients"], abs=1e-4)


@pytest.mark.parametrize("model", ["svr", "nu-svr", "linear-svr"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_regression_does_not_depend_on_the_targets_unit(run, tables, model, unit):
    tables[0].assign(y=tables[0].y * unit).to_csv("scaled.csv", index=False)
    plain, scaled = (run(f"fit {name}.csv -t y -m {model} --json").json for name in ("t", "scaled"))
    assert scaled["training_score"]["r2"] == pytest.approx(plain["training_score"]["r2"], abs=2e-3)
    assert scaled["certificate"]["ok"]
    assert run(f"fit scaled.csv -t y -m {model} -C 2 --json").json["parameters"]["C"] == 2


def onnx_predictions(columns):
    return onnxruntime.InferenceSession("m.onnx").run(["prediction"], columns)[0]


@pytest.mark.parametrize("options", ["-m svr", "-m ridge", "--impute"])
def test_onnx_fills_too(run, tables, options):
    new = tables[1]
    run(f"fit t.csv -t y {options} -o m.zg")
    assert run("export m.zg --to onnx").code == 0
    columns = {name: new[name].to_numpy(float) for name in "abc"}
    found = onnx_predictions(columns | {"k": new.k.fillna("").to_numpy(object)})
    np.testing.assert_allclose(found, run("predict m.zg new.csv").table["prediction"], atol=1e-9)


def test_libsvms_files_refuse_flags_by_name(run, tables):
    run("fit t.csv -t y -m svr --exclude k -o m.zg")
    assert "missing values ('a', 'b')" in run("export m.zg --to libsvm").err


def test_a_kernel_holds_a_date_at_the_end_of_its_range(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=120)})
    table["calls"] = random.normal(size=120)
    table["churn"] = np.where(table.calls > 0.7, "Yes", "No")
    table.to_csv("t.csv", index=False)
    table.assign(day="2025-06-01").to_csv("later.csv", index=False)
    table.assign(day=table.day.max()).to_csv("last.csv", index=False)
    run("fit t.csv -t churn -o m.zg")
    later, last = run("predict m.zg later.csv --scores"), run("predict m.zg last.csv --scores")
    assert later.out == last.out and (table.churn == list(later.table["prediction"])).mean() > 0.9
    assert "120 rows lie beyond the training dates in 'day'" in later.err and not last.err
    run("export m.zg --to onnx")
    days = np.full(120, float((datetime.date(2025, 6, 1) - datetime.date(1970, 1, 1)).days))
    found = onnx_predictions({"day": days, "calls": table.calls.to_numpy()})
    assert found.tolist() == later.table["prediction"].to_list()


def test_a_line_goes_on_in_time_and_far_rows_are_counted(run):
    Path("t.csv").write_text("day,y\n" + "".join(f"2024-01-{d},{d}\n" for d in range(10, 21)))
    Path("new.csv").write_text("day\n2024-01-22\n2024-01-31\n2024-01-01\n")
    run("fit t.csv -t y -o m.zg")
    result = run("predict m.zg new.csv")
    np.testing.assert_allclose(result.table["prediction"], [22, 31, 1])
    assert "2 rows lie far outside the training data in 'day' (first on line 3)" in result.err
    with pytest.warns(match="2 rows lie far outside"):
        zg.load("m.zg").predict("new.csv")


ENGLISH = "the a film plot was I it very quite and Actors scene", "good", "not good"
KOREAN = "영화 정말 이 배우 연기가 그 너무 내용이 진짜 좀 음악도", "좋아요", "안 좋아요"


class Words(TfidfVectorizer):
    def fit_transform(self, texts, y=None):
        self.fit(texts)
        self.idf_ = self.idf_ / [len(term.split()) for term in self.get_feature_names_out()]
        return self.transform(texts)


def reviews(language, n_rows=150):
    """Only a word of one syllable, or a pair, tells the classes apart."""
    random, (others, praise, blame) = np.random.default_rng(0), language
    labels = random.choice(["pos", "neg"], n_rows)
    texts = [
        f"{' '.join(random.choice(others.split(), 6))}, {praise if label == 'pos' else blame}! w{n}"
        for n, label in enumerate(labels)
    ]
    table = pd.DataFrame({"review": texts, "label": labels})
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize("language", [ENGLISH, KOREAN], ids=["English", "Korean"])
def test_free_text_is_scikit_learns_tf_idf(run, language):
    table = reviews(language)
    facts = run("fit t.csv -t label --cv 3 --tol 1e-8 --json -o m.zg").json
    assert facts["model"] == "linear-svc" and language[2] in facts["words"]["neg"][:2]
    peer = Words(token_pattern=r"\w+", ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    expected, model = peer.fit_transform(table.review), zg.load("m.zg")
    assert facts["features"] == [f"review: {term}" for term in peer.get_feature_names_out()]
    np.testing.assert_allclose(model.features(table).X.toarray(), expected.toarray())
    assert facts["held_out_score"]["accuracy"] > 0.95
    new = [unicodedata.normalize("NFD", language[2]).upper(), None, "?!", "unheard"]
    predicted = model.predict({"review": new})
    assert predicted[0] == "neg" and set(predicted) <= {"pos", "neg"}
    assert f"review: {language[2]}" in run("explain m.zg t.csv").out
    assert run("verify m.zg t.csv").code == 0
    for kind in ("onnx", "libsvm"):
        assert "'review'" in run(f"export m.zg --to {kind}").err


def test_words_are_learnt_inside_each_fold_and_stream(run, monkeypatch):
    table = reviews(ENGLISH).assign(y=lambda t: (t.label == "pos") + t.index / 100)
    table.to_csv("t.csv", index=False)
    line = "fit t.csv -t y --exclude label --json"
    assert run(line).json["model"] == "linear-svr"
    words = Words(token_pattern=r"\w+", ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    peer, folds = (
        make_pipeline(words, linear_model.Ridge(tol=1e-10)),
        shuffled_splits(np.zeros(150), 3, 0),
    )
    errors = cross_val_score(
        peer, table.review, table.y, cv=folds, scoring="neg_mean_squared_error"
    )
    held = run(f"{line} -m ridge --cv 3").json
    assert held["held_out_score"]["rmse"] == pytest.approx((-errors.mean()) ** 0.5, 1e-6)
    monkeypatch.setattr(csv, "CHUNK_BYTES", 2000)
    streamed = run(f"{line} -m ridge --memory 0.001").json
    assert streamed["streamed"]
    assert streamed["coefficients"] == pytest.approx(held["coefficients"], abs=1e-8)


def test_names_and_repeated_sentences_are_not_free_text(run):
    rows = range(60)
    names = [f"Lee{n}, Mr. John Henry" for n in rows]
    answers = [f"agrees with statement number {n % 4}" for n in rows]
    pd.DataFrame({"name": names, "answer": answers, "y": [n % 2 for n in rows]}).to_csv(
        "t.csv", index=False
    )
    facts = run("fit t.csv -t y --json").json
    assert (facts["model"], list(facts["left_out"]), len(facts["features"])) == ("svc", ["name"], 4)
    assert "name: john henry" in run("fit t.csv -t y --text name --json").json["features"]
