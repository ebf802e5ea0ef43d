"""`zerogap fit --tune` and `--cv`, against scikit-learn pipelines refitted in each fold."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, svm
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import zerogap as zg
from zerogap.cli import main
from zerogap.tuning.folds import shuffled_splits

ERROR = "neg_mean_squared_error"


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A wild value and a lone level, which would show if they leaked into their folds."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(90, 2)) * [1, 30], columns=["a", "b"])
    frame["kind"] = ["lone", *random.choice(["p", "q", "r"], 89)]
    frame["y"] = frame.a + np.sin(frame.b / 20) + random.normal(size=90) / 2
    frame["label"] = np.where(frame.y > 0.5, "high", "low")
    frame.loc[1, "a"] = 40
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.fixture
def fit(capsys):
    def facts(line):
        assert main(["fit", *line.split(), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return facts


def standardised(regression):
    return TransformedTargetRegressor(regression, transformer=StandardScaler())


def pipeline(model, scales=True):
    numbers = StandardScaler() if scales else "passthrough"
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((numbers, ["a", "b"]), (levels, ["kind"])), model)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("-m svr -C 3 --epsilon 0.1 --tol 1e-7", pipeline(svm.SVR(C=3, tol=1e-7))),
        (
            "-m svr --no-standardise --tol 1e-7",
            pipeline(standardised(svm.SVR(tol=1e-7)), scales=False),
        ),
        ("-m nu-svr --tol 1e-7", pipeline(standardised(svm.NuSVR(tol=1e-7)))),
        ("-m ridge --alpha 20 --standardise", pipeline(linear_model.Ridge(20))),
        ("-m ridge-cv", pipeline(linear_model.RidgeCV(), scales=False)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_learnt_is_learnt_inside_each_fold(table, fit, options, model):
    found = fit(f"t.csv -t y --exclude label --cv 4 {options}")
    errors = cross_val_score(
        model, table, table.y, cv=shuffled_splits(np.zeros(90), 4, 0), scoring=ERROR
    )
    assert found["held_out_score"] == {
        "folds": 4,
        "rmse": pytest.approx((-errors.mean()) ** 0.5, 1e-4),
    }
    assert "tuning" not in found


def test_many_levels_stay_sparse_and_give_the_same_score(table, fit):
    table = pd.concat([table] * 3, ignore_index=True).assign(
        kind=lambda t: "k" + (t.index % 100).astype(str)
    )
    table.to_csv("t.csv", index=False)
    found = fit("t.csv -t y --exclude label --cv 3 -m svr --tol 1e-7")["held_out_score"]["rmse"]
    cv, model = shuffled_splits(np.zeros(270), 3, 0), pipeline(standardised(svm.SVR(tol=1e-7)))
    assert -(found**2) == pytest.approx(
        cross_val_score(model, table, table.y, cv=cv, scoring=ERROR).mean(), 1e-4
    )


@pytest.mark.parametrize(
    ("options", "model", "names"),
    [
        ("-t label -m svc --tol 1e-7", svm.SVC(tol=1e-7), ["C", "gamma"]),
        ("-t label -m nu-svc --gamma 0.5 --tol 1e-7", svm.NuSVC(tol=1e-7), ["nu", "gamma"]),
        ("-t label -m linear-svc --tol 1e-9", zg.LinearSVC(tol=1e-9), ["C"]),
        ("-t y -m linear-svr --tol 1e-9", zg.LinearSVR(tol=1e-9), ["C"]),
        ("-t y -m ridge --standardise", linear_model.Ridge(), ["alpha"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tuning_scores_every_cell_and_fits_the_best(table, fit, options, model, names):
    found = fit(f"t.csv --features a,b,kind --tune --cv 2 -o m.zg {options}")
    classifies, tuning, steps = "label" in options, found["tuning"], pipeline(model)
    y = table.label if classifies else table.y
    grid = [{f"{steps.steps[-1][0]}__{name}": values for name, values in tuning["grid"].items()}]
    cv = shuffled_splits(y.to_numpy() if classifies else np.zeros(90), 2, 0)
    theirs = GridSearchCV(steps, grid, cv=cv, scoring=None if classifies else ERROR).fit(table, y)
    expected = theirs.cv_results_["mean_test_score"]
    scores = np.array(tuning["accuracy"]) if classifies else -np.square(tuning["rmse"])
    assert list(tuning["grid"]) == names
    np.testing.assert_allclose(np.sort(scores, None), np.sort(expected), rtol=1e-3)
    place = tuple(tuning["grid"][name].index(tuning["best"][name]) for name in names)
    assert scores[place] == scores.max()
    assert {name: found["parameters"][name] for name in names} == tuning["best"]
    assert main(["verify", "m.zg", "t.csv"]) == 0


def test_clusters_are_held_out_whole(table, fit):
    found = fit("t.csv -t y --features a,b --cluster kind --cov-type cluster --cv 4")
    folds = {"cv": LeaveOneGroupOut(), "groups": table.kind, "scoring": ERROR}
    errors = cross_val_score(linear_model.LinearRegression(), table[["a", "b"]], table.y, **folds)
    assert found["held_out_score"]["rmse"] == pytest.approx((-errors.mean()) ** 0.5)


def test_a_formula_and_libsvm_data(table, fit):
    by_name = fit("t.csv -t y --features a,b --cv 3")["held_out_score"]
    assert fit("t.csv --formula y~a+b --cv 3")["held_out_score"] == pytest.approx(by_name)
    dump_svmlight_file(table[["a", "b"]], table.y, "t.svm", zero_based=False)
    assert fit("t.svm --cv 3")["held_out_score"] == pytest.approx(by_name)
    assert fit("t.svm -m svr --tune")["held_out_score"]["folds"] == 5


def test_kernel_ridge_is_tuned_alike_on_libsvm_data_and_on_a_table(table, fit):
    dump_svmlight_file(table[["a", "b"]], table.y, "t.svm", zero_based=False)
    options = "-m kernel-ridge --tune --cv 2 --no-standardise"
    expected = fit(f"t.csv -t y --features a,b {options}")["held_out_score"]
    assert fit(f"t.svm {options}")["held_out_score"] == pytest.approx(expected)


def test_the_text_names_each_score_and_the_report_has_the_heat_map(table, capsys, tmp_path):
    line = "fit t.csv -t label --exclude y --tune --verbose --report r.html"
    assert main(line.split()) == 0
    out, err = capsys.readouterr()
    assert "Accuracy on the training rows" in out and "Accuracy on held-out rows, in 5 folds" in out
    assert err.startswith("Tuning: ")
    section = (tmp_path / "r.html").read_text().split("Choosing the settings")[-1]
    assert "<svg" in section and "by C, gamma" in section


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-t y --tune", "nothing to choose in least-squares"),
        ("-t label --tune -C 1 --gamma 1", "leave out --C or --gamma"),
        ("-m one-class --cv 3", "needs a target"),
        ("-t y --cv 1", "from 2 to the number of rows, 90"),
        ("-t y --cv 91", "from 2 to the number of rows, 90"),
        ("-t y --cv 3 --memory 1", "--memory does not go with --cv"),
        ("--formula y~center(a) --cv 3", "center(a)"),
    ],
)
def test_refusals_name_the_cause(table, capsys, options, cause):
    assert main(["fit", "t.csv", *options.split()]) == 1
    assert cause in capsys.readouterr().err


def test_folds_are_even_in_size_and_in_each_class():
    labels = np.repeat(["a", "b", "c", "d"], [50, 7, 2, 1])
    splits = shuffled_splits(labels, 5, 1)
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == list(range(60))
    for training, held_out in splits:
        assert len(held_out) == 12 and sorted([*training, *held_out]) == list(range(60))
        assert (labels[held_out] == "a").sum() == 10 and 1 <= (labels[held_out] == "b").sum() <= 2


def test_rows_in_time_order_are_held_out_in_blocks(table, fit):
    facts = fit("t.csv -t y --features a b --cov-type HAC --cv 4")
    line, X = linear_model.LinearRegression(), table[["a", "b"]]
    errors = cross_val_score(line, X, table.y, cv=KFold(4), scoring=ERROR)
    assert facts["held_out_score"]["rmse"] == pytest.approx(np.sqrt(-errors.mean()))
