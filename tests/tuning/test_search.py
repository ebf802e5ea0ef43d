"""SVCCV and SVRCV against GridSearchCV over separate fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit
from sklearn.utils import estimator_checks

import zerogap as zg
from zerogap.svm import kernel_path

CS, GAMMAS = [10.0, 0.1, 1.0], [0.3, "scale"]


def classes(rows=150, count=3, features=6):
    return make_classification(
        rows, features, n_informative=4, n_classes=count, flip_y=0.1, random_state=0
    )


def quantities(rows=150):
    X, y = make_friedman1(rows, 6, noise=1, random_state=0)
    return X, y / 5


def mean_decision(estimator, X, y):
    """Unlike accuracy, it shows any change to the fitted function."""
    values = getattr(estimator, "decision_function", estimator.predict)(X)
    return float(np.abs(values).mean())


def assert_same_cells(ours, plain, X, y, atol=2e-3, **fit):
    grid = {"C": ours.Cs} | ({"gamma": ours.gammas} if ours.gammas else {})
    theirs = GridSearchCV(plain, grid, cv=ours.cv, scoring=ours.scoring, refit=False)
    found, expected = ours.fit(X, y, **fit).cv_results_, theirs.fit(X, y, **fit).cv_results_
    assert found["params"] == expected["params"]
    for key in expected:
        if key.endswith("test_score") and not key.startswith("rank"):
            np.testing.assert_allclose(found[key], expected[key], atol=atol, err_msg=key)
    return theirs


@pytest.mark.parametrize(
    "scoring", [None, "f1_macro", "balanced_accuracy", "roc_auc", "neg_mean_absolute_error"]
)
def test_every_cell_and_the_choice_are_those_of_a_grid_search(scoring):
    X, y = classes(count=2 if scoring == "roc_auc" else 3)
    ours = zg.SVCCV(Cs=CS, gammas=GAMMAS, scoring=scoring, tol=1e-8)
    theirs = assert_same_cells(ours, svm.SVC(tol=1e-8, break_ties=True), X, y, atol=1e-9)
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert (ours.cv_results_["rank_test_score"] == theirs.cv_results_["rank_test_score"]).all()
    refitted = zg.SVC(**ours.best_params_, tol=1e-8).fit(X, y)
    assert (ours.decision_function(X) == refitted.decision_function(X)).all()
    assert (ours.best_estimator_.predict(X) == refitted.predict(X)).all()


@pytest.mark.parametrize("rows", [150, 700, 1100], ids=["whole", "float32", "decomposed"])
@pytest.mark.parametrize("scoring", [None, mean_decision])
def test_regression(rows, scoring):
    ours = zg.SVRCV(Cs=CS, gammas=GAMMAS, epsilon=0.2, cv=ShuffleSplit(1, random_state=0))
    assert_same_cells(ours.set_params(scoring=scoring), svm.SVR(epsilon=0.2), *quantities(rows))


@pytest.mark.parametrize(
    ("rows", "count", "options"),
    [
        (150, 2, {"kernel": "poly", "degree": 2, "coef0": 1.0}),
        (150, 3, {"class_weight": {0: 3.0}}),
        (600, 8, {}),
        (2600, 2, {}),
    ],
    ids=lambda value: str(value).split(" at 0x")[0],
)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
def test_decision_values_in_every_cell(rows, count, options, storage):
    X, y = classes(rows, count)
    options = options | {"decision_function_shape": "ovo"}
    cv = ShuffleSplit(1, test_size=0.3, random_state=0)
    ours = zg.SVCCV(Cs=CS, gammas=GAMMAS, cv=cv, scoring=mean_decision, **options)
    assert_same_cells(ours, svm.SVC(**options), storage(X), y, atol=4e-3)


@pytest.mark.parametrize("rows", [120, 2200])
def test_a_path_to_a_huge_C_on_separable_classes_and_on_noisy_ones(rows):
    X, y = classes(rows, 2)
    cv, Cs = ShuffleSplit(1, random_state=0), [1e-3, 1.0, 1e3, 1e6 if rows < 1000 else 3e3]
    ours = zg.SVCCV(Cs=Cs, gammas=[0.02, 2.0], cv=cv, scoring=mean_decision)
    assert_same_cells(ours, zg.SVC(tol=1e-6), X, y, atol=1e-2)


@pytest.mark.parametrize("kernel", ["linear", "precomputed", rbf_kernel])
def test_kernels_without_gamma(kernel):
    X, y = classes(count=2)
    ours = zg.SVCCV(Cs=CS, kernel=kernel, cv=3, scoring=mean_decision, tol=1e-6)
    X = rbf_kernel(X) if kernel == "precomputed" else X
    assert_same_cells(ours, svm.SVC(kernel=kernel, tol=1e-6), X, y)
    assert list(ours.best_params_) == ["C"]


def test_weights_reach_the_fits_and_the_scores_and_groups_the_splitter():
    X, y = classes()
    weights, groups = np.arange(150) % 4, np.arange(150) // 10
    for scoring in (None, "f1_macro"):
        ours = zg.SVCCV(Cs=CS, gammas=[0.3], cv=GroupKFold(3), scoring=scoring, tol=1e-8)
        plain = svm.SVC(tol=1e-8, break_ties=True)
        assert_same_cells(ours, plain, X, y, 1e-9, sample_weight=weights + 0.5, groups=groups)
    ours = zg.SVRCV(Cs=CS, gammas=GAMMAS, cv=3)
    assert_same_cells(ours, zg.SVR(), *quantities(), sample_weight=weights)
    with pytest.warns(UserWarning, match="unweighted"):
        ours.set_params(scoring=mean_decision).fit(*quantities(), sample_weight=weights)


def test_probabilities_are_calibrated_inside_each_fold():
    ours = zg.SVCCV(Cs=CS, gammas=[0.3], cv=3, scoring="neg_log_loss", probability=True)
    assert_same_cells(ours, zg.SVC(probability=True), *classes(), atol=1e-2)


@pytest.mark.parametrize("rows", [400, 2500])
def test_balanced_classes_at_a_small_C_take_the_middle_of_their_optimal_intercepts(rows):
    """Every multiplier is at its bound, and either end of the range would predict one class."""
    X, y = classes(rows, 2)
    X, y = np.delete(X, np.flatnonzero(y)[::3], 0), np.delete(y, np.flatnonzero(y)[::3])
    ours = zg.SVCCV(Cs=[1e-4, 1e-3, 3e-3], gammas=[0.3], class_weight="balanced")
    assert_same_cells(ours.set_params(scoring="accuracy"), zg.SVC(class_weight="balanced"), X, y)
    assert (ours.set_params(scoring=mean_decision).fit(X, y).scores_ < 0.2).all()


def test_a_fold_may_lack_a_class():
    X, y = classes()
    order = y.argsort()
    ours = zg.SVCCV(Cs=CS, gammas=[0.3], cv=KFold(2), class_weight="balanced", tol=1e-8)
    ours.set_params(scoring="accuracy")
    assert_same_cells(
        ours, zg.SVC(class_weight="balanced", tol=1e-8), X[order], y[order], atol=1e-9
    )


@pytest.mark.parametrize("rows", [200, 2000])
@pytest.mark.parametrize("cache_size", [None, 0.1])
def test_many_features_share_their_distances_if_there_is_room(rows, cache_size, monkeypatch):
    X, y = classes(rows, 2, features=320)
    fills, fill = [], kernel_path.fetch
    monkeypatch.setattr(kernel_path, "fetch", lambda *given: fills.append(fill(*given)))
    cv = ShuffleSplit(1, random_state=0)
    ours = zg.SVCCV(Cs=[0.5, 5], gammas=[1e-3, "scale"], cv=cv, scoring=mean_decision)
    assert_same_cells(ours.set_params(cache_size=cache_size), zg.SVC(tol=1e-6), X + 100, y)
    assert bool(fills) == (cache_size is None)


@pytest.mark.parametrize(
    ("estimator", "features", "atol"),
    [
        (zg.SVCCV(class_weight="balanced"), 6, 0),
        (zg.SVCCV(probability=True), 6, 0),
        (zg.SVRCV(), 6, 0),
        (zg.SVCCV(), 320, 2e-3),  # Shared distances round differently.
    ],
    ids=lambda value: str(value).split(" at 0x")[0],
)
def test_no_held_out_row_influences_its_folds_models(estimator, features, atol):
    X, y = classes(300, features=features)
    probes, seen = X[:20].copy(), []

    def record(model, *_):
        seen.append(getattr(model, "decision_function", model.predict)(probes))
        return 0.0

    folds = [(np.arange(200), np.arange(200, 300))]
    estimator.set_params(Cs=CS, gammas=[1 / features, "scale"], cv=folds, scoring=record, n_jobs=1)
    estimator.fit(X, y)
    X[200:], y[200:] = X[200:] * 50 + 1000, 0
    estimator.fit(X, y)
    assert len(seen) == 12
    np.testing.assert_allclose(seen[:6], seen[6:], rtol=0, atol=atol)


def test_the_default_grid_follows_the_scale_of_the_data():
    X, y = quantities()
    plain = zg.SVRCV(cv=3).fit(X, y)
    scaled = zg.SVRCV(cv=3, epsilon=100).fit(X * 1000 + 5e6, y * 1000)
    assert scaled.best_params_["C"] == pytest.approx(plain.best_params_["C"] * 1e3)
    assert scaled.best_params_["gamma"] == pytest.approx(plain.best_params_["gamma"] / 1e6)
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=1e-3)


def test_the_default_grid_grows_past_its_edge_and_a_given_one_does_not():
    X = np.random.default_rng(0).uniform(size=(300, 1))
    y = np.sin(60 * X[:, 0]) > 0  # Stripes far narrower than the data's spread.
    grown, fixed = zg.SVCCV().fit(X, y), zg.SVCCV(Cs=5, gammas=5).fit(X, y)
    assert fixed.scores_.shape == (5, 5, 5) and fixed.best_params_["gamma"] == fixed.gammas_[-1]
    assert fixed.gammas_[-1] < grown.best_params_["gamma"] < grown.gammas_[-1]
    assert grown.Cs_[0] < grown.best_params_["C"] < grown.Cs_[-1]
    assert grown.best_score_ > fixed.best_score_
    again = zg.SVCCV(Cs=grown.Cs_, gammas=grown.gammas_).fit(X, y)
    np.testing.assert_allclose(again.search_.means, grown.search_.means, atol=0.011)


def test_tasks_can_be_sent_elsewhere_and_threads_change_nothing(monkeypatch):
    def scores(**options):
        return zg.SVCCV(Cs=CS, gammas=GAMMAS, scoring="f1_macro", **options).fit(*classes()).scores_

    def remote_map(*job):
        parcels.append(pickle.dumps(job))
        return map(*pickle.loads(parcels[-1]))

    alone, parcels = scores(n_jobs=1), []
    assert (scores(n_jobs=4) == alone).all()
    monkeypatch.setattr("zerogap.estimators.tuned_svm.cluster_map", lambda: remote_map)
    assert (scores(verbose=True) == alone).all() and len(parcels) == 1


def test_fits_that_stop_early_are_counted():
    with pytest.warns(zg.ConvergenceWarning) as caught:
        zg.SVCCV(Cs=[1, 10], gammas=[0.3], cv=3, max_iter=2).fit(*classes(600))
    assert "6 of the 6 cross-validation fits" in str(caught[0].message)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"Cs": []}, "'Cs'"),
        ({"Cs": 2.5}, "'Cs'"),
        ({"Cs": [1, -1]}, "'C' parameter must be positive"),
        ({"gammas": "scale"}, "'gammas'"),
        ({"gammas": [1.0], "kernel": "linear"}, "'gammas'"),
        ({"cv": 1}, "'cv'"),
        ({"cv": GroupKFold(2)}, "groups"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0], [1])]}, "fold 1 of 1: .* two classes"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"scoring": ["accuracy", "f1"]}, "one scorer"),
        ({"scoring": lambda *_: np.nan, "Cs": 1}, "No setting has a score"),
        ({"Cs": [np.inf], "kernel": "linear"}, "No hard margin"),
    ],
    ids=lambda value: str(value).split(" at 0x")[0],
)
def test_refusals_name_the_cause(options, cause):
    with pytest.raises(zg.InputError, match=cause):
        zg.SVCCV(**options).fit(*classes())


@pytest.mark.parametrize("cls", ["SVCCV", "SVRCV"])
def test_scikit_learns_own_checks(cls):
    model = getattr(zg, cls)(Cs=[1, 10], gammas=["scale"], cv=2)
    results = estimator_checks.check_estimator(model, on_skip=None, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    failed.pop("check_array_api_input", None)  # It runs only if SCIPY_ARRAY_API was set at start.
    assert failed == {}
    estimator_checks.check_dataframe_column_names_consistency(cls, model)


@pytest.mark.parametrize("estimator", [zg.SVCCV(), zg.SVRCV(scoring=mean_decision)], ids=["c", "r"])
def test_save_verify_and_explain(estimator, tmp_path):
    X, y = classes()
    X = pd.DataFrame(X, columns=list("abcdef"))
    estimator.set_params(Cs=np.array(CS), gammas=GAMMAS, cv=KFold(3)).fit(X, y)
    zg.save(estimator, tmp_path / "tuned.zg")
    loaded = zg.load(tmp_path / "tuned.zg")
    assert type(loaded) is type(estimator) and loaded.best_params_ == estimator.best_params_
    assert pd.DataFrame(loaded.cv_results_).equals(pd.DataFrame(estimator.cv_results_))
    assert (loaded.predict(X) == estimator.best_estimator_.predict(X)).all()
    assert zg.verify(loaded, X, y).ok and not zg.verify(loaded, X, y[::-1]).ok
    assert "The best of 6 settings" in " ".join(str(zg.explain(loaded, X, y)).split())
    with pytest.raises(zg.InputError, match="unsaved KFold"):
        loaded.fit(X, y)


@pytest.mark.parametrize("options", [{"kernel": "sigmoid"}, {"kernel": "poly", "coef0": -1.0}])
def test_an_indefinite_kernel_scores_the_stationary_point_that_a_fit_would_reach(options):
    ours = zg.SVRCV(Cs=CS, gammas=[0.3, 3.0], cv=3, **options)
    assert_same_cells(ours, zg.SVR(**options), *quantities(), atol=1e-9)


def test_a_precomputed_kernel_may_be_a_list():
    X, y = classes()
    search, K = zg.SVCCV(kernel="precomputed", Cs=CS), rbf_kernel(X)
    assert search.fit(K.tolist(), y).best_score_ == search.fit(K, y).best_score_
