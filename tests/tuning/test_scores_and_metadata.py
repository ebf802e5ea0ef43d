"""The default scores of the searches, and the metadata that they hand to splitters and scorers."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import linear_model, svm
from sklearn.metrics import balanced_accuracy_score, make_scorer, mean_squared_error, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    StratifiedKFold,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import zerogap as zg
from zerogap.cli import main

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(48, 3))
Y = X @ [1, 2, 0] + RANDOM.normal(size=48)
GROUPS, WEIGHTS = np.arange(48) % 8, RANDOM.uniform(0.2, 3, 48)
SEARCHES = {
    "SVCCV": (lambda **given: zg.SVCCV(Cs=[0.1, 3], gammas=[0.3], **given), Y > 0),
    "SVRCV": (lambda **given: zg.SVRCV(Cs=[0.1, 3], gammas=[0.3], **given), Y),
    "RidgeCV": (zg.RidgeCV, Y),
}
each_search = pytest.mark.parametrize(("search", "y"), SEARCHES.values(), ids=SEARCHES)


def rare_class(n_rows=600, n_rare=24):
    y = np.arange(n_rows) % (n_rows // n_rare) == 0
    return np.random.default_rng(1).normal(size=(n_rows, 2)) + 1.3 * y[:, None], y


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("class_weight", ["balanced", {True: 24.0}], ids=str)
def test_tuning_keeps_the_rare_class_that_its_weight_asks_for(class_weight):
    X, y = rare_class()
    model = zg.SVCCV(class_weight=class_weight).fit(X, y)
    fresh = np.random.default_rng(2).normal(size=(500, 2)) + 1.3
    assert model.predict(fresh).mean() > 0.7
    assert model.search_.measure == "class-weighted accuracy"


@pytest.mark.parametrize("weights", [None, np.random.default_rng(0).uniform(0.5, 2, 600)])
def test_the_score_of_balanced_classes_is_balanced_accuracy(weights):
    model = zg.SVCCV(Cs=[0.1, 30], gammas=[0.3, 9], class_weight="balanced")
    found = model.fit(*rare_class(), weights).scores_
    expected = model.set_params(scoring="balanced_accuracy").fit(*rare_class(), weights).scores_
    np.testing.assert_allclose(found, expected)


def test_given_class_weights_weigh_the_held_out_rows():
    def score(model, X, y):
        return model.score(X, y, np.where(y == "yes", 7, 1))

    X, y = rare_class()
    y, options = np.where(y, "yes", "no"), {"class_weight": {"yes": 7}, "tol": 1e-7}
    ours = zg.SVCCV(Cs=[1, 30], gammas=[0.3], **options).fit(X, y)
    theirs = GridSearchCV(svm.SVC(gamma=0.3, **options), {"C": [1, 30]}, scoring=score).fit(X, y)
    np.testing.assert_allclose(*(of.cv_results_["mean_test_score"] for of in (ours, theirs)))


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("cv", [LeaveOneOut(), StratifiedKFold(6)], ids=["one", "six"])
def test_folds_that_lack_a_class_are_scored_together(cv):
    X, y = rare_class(40, 4)
    options = {"class_weight": "balanced", "tol": 1e-7}
    predicted = cross_val_predict(svm.SVC(C=5, gamma=1, **options), X, y, cv=cv)
    ours = zg.SVCCV(Cs=[5], gammas=[1], cv=cv, **options).fit(X, y)
    assert ours.best_score_ == pytest.approx(balanced_accuracy_score(y, predicted))


@pytest.mark.parametrize("model", ["svc", "linear-svc"])
def test_the_command_line_counts_class_weights(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = rare_class()
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.where(y, "yes", "no")}).to_csv(
        "t.csv", index=False
    )
    line = f"fit t.csv -t y -m {model} --class-weight balanced".split()
    assert main([*line, "--tune", "--json", "-o", "t.zg"]) == 0
    score = json.loads(capsys.readouterr().out)["held_out_score"]
    assert score["class_weighted"] and 0.75 < score["accuracy"] < 0.9
    fresh = pd.DataFrame(np.random.default_rng(2).normal(size=(500, 2)) + 1.3, columns=["a", "b"])
    assert (zg.load("t.zg").predict(fresh) == "yes").mean() > 0.7
    assert main([*line, "--cv", "3", "-o", "u.zg"]) == 0
    assert "Class-weighted accuracy on held-out rows, in 3 folds" in capsys.readouterr().out


@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(5)], ids=["one", "five"])
@pytest.mark.parametrize("y", [Y[:8], np.column_stack([Y, X[:, 0] ** 2])[:8]], ids=["1", "2"])
def test_ridge_with_a_fold_of_one_row_takes_the_best_alpha(cv, y):
    alphas = [100.0, 0.3, 10.0]
    scores = [
        r2_score(y, cross_val_predict(linear_model.Ridge(alpha), X[:8], y, cv=cv))
        for alpha in alphas
    ]
    model = zg.RidgeCV(alphas, cv=cv).fit(X[:8], y)
    assert model.alpha_ == alphas[np.argmax(scores)]
    assert model.best_score_ == pytest.approx(max(scores))


def test_ridge_fits_a_single_row():
    with pytest.warns(UserWarning, match="NaN for every alpha"):
        model = zg.RidgeCV(store_cv_results=True).fit(X[:1], Y[:1])
    assert model.predict(X[:2]) == pytest.approx(Y[0]) and model.cv_results_.shape == (1, 3)


@each_search
def test_a_split_may_hold_tuples(search, y):
    split = range(30), range(30, 48)
    as_tuples, as_lists = (search(cv=[list(map(kind, split))]).fit(X, y) for kind in (tuple, list))
    assert as_tuples.best_score_ == as_lists.best_score_


def test_svr_with_a_fold_of_one_row():
    predicted = cross_val_predict(svm.SVR(C=3, gamma=0.3, tol=1e-8), X[:8], Y[:8], cv=5)
    model = zg.SVRCV(Cs=[3], gammas=[0.3], tol=1e-8).fit(X[:8], Y[:8])
    assert model.best_score_ == pytest.approx(r2_score(Y[:8], predicted), abs=1e-5)


@pytest.mark.parametrize("cv", [None, 3])
def test_ridge_takes_the_first_alpha_if_none_has_a_score(cv):
    with pytest.warns(UserWarning, match="NaN for every alpha"):
        model = zg.RidgeCV([5.0, 1.0], cv=cv, scoring=lambda *_: np.nan).fit(X, Y)
    assert model.alpha_ == 5 and np.isnan(model.best_score_)


@pytest.mark.parametrize("scoring", [None, "r2"])
@pytest.mark.parametrize("shape", [(8,), (8, 1), (8, 2)], ids=str)
def test_ridge_stores_results_in_the_shape_of_y(shape, scoring):
    y, options = np.resize(Y, shape), {"store_cv_results": True, "scoring": scoring}
    found = zg.RidgeCV(**options).fit(X[:8], y).cv_results_
    assert found.shape == (*shape, 3)
    np.testing.assert_allclose(found, linear_model.RidgeCV(**options).fit(X[:8], y).cv_results_)


@each_search
@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_reach_the_splitter_through_other_estimators(search, y, is_routed):
    expected = search(cv=list(GroupKFold(3).split(X, y, GROUPS))).fit(X, y).best_score_
    with sklearn.config_context(enable_metadata_routing=is_routed):
        model = search(cv=GroupKFold(3))
        assert model.fit(X, y, groups=GROUPS).best_score_ == expected
        pipeline = make_pipeline(FunctionTransformer(), sklearn.clone(model))
        name = "groups" if is_routed else f"{pipeline.steps[-1][0]}__groups"
        assert pipeline.fit(X, y, **{name: GROUPS})[-1].best_score_ == expected
        nested = cross_validate(pipeline, X, y, cv=2, params={name: GROUPS}, error_score="raise")
        assert np.isfinite(nested["test_score"]).all()


@each_search
def test_groups_may_be_for_the_outer_folds_alone(search, y, routing):
    found = cross_validate(search(), X, y, cv=GroupKFold(2), params={"groups": GROUPS})
    expected = cross_validate(search(), X, y, cv=list(GroupKFold(2).split(X, y, GROUPS)))
    np.testing.assert_array_equal(found["test_score"], expected["test_score"])


@each_search
def test_weights_are_routed_to_the_fits_and_the_scorer(search, y, routing):
    model = search(cv=3, scoring="neg_mean_squared_error")
    with sklearn.config_context(enable_metadata_routing=False):
        expected = model.fit(X, y * 1, WEIGHTS).best_score_
    pipeline = make_pipeline(sklearn.clone(model).set_fit_request(sample_weight=True))
    assert pipeline.fit(X, y * 1, sample_weight=WEIGHTS)[-1].best_score_ == expected


@pytest.mark.parametrize("request_", [True, False, "importance"])
def test_a_scorer_and_a_splitter_get_what_they_request(request_, routing):
    scorer = make_scorer(mean_squared_error, greater_is_better=False)
    options = {
        "scoring": scorer.set_score_request(sample_weight=request_),
        "cv": GroupKFold(3).set_split_request(groups="site"),
    }
    given = {"sample_weight": WEIGHTS, "site": GROUPS}
    given |= {"importance": WEIGHTS[::-1]} if request_ == "importance" else {}
    ridge = linear_model.Ridge().set_fit_request(sample_weight=True)
    theirs = GridSearchCV(ridge, {"alpha": [0.1, 1, 10]}, **options).fit(X, Y, **given)
    assert zg.RidgeCV(**options).fit(X, Y, **given).best_score_ == pytest.approx(theirs.best_score_)
    svr = svm.SVR(gamma=0.3, tol=1e-8).set_fit_request(sample_weight=True)
    theirs = GridSearchCV(svr, {"C": [1, 3]}, **options).fit(X, Y, **given)
    ours = zg.SVRCV(Cs=[1, 3], gammas=[0.3], tol=1e-8, **options).fit(X, Y, **given)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-5)


def test_metadata_that_nothing_takes_is_refused():
    with pytest.raises(zg.InputError, match="enable_metadata_routing"):
        zg.SVRCV().fit(X, Y, site=GROUPS)
    with pytest.raises(zg.InputError, match="LeaveOneGroupOut"):
        zg.RidgeCV().fit(X, Y, groups=GROUPS)
