"""Changing the import is the whole migration from `sklearn.svm`."""

import inspect
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import zerogap as zg
from benchmarks.kkt import dense
from tests.kernel_svm.problems import ESTIMATORS, KERNEL_ESTIMATORS, blobs, data_for, scores

OTHER_DEFAULTS = {"break_ties", "cache_size", "intercept_scaling", "probability"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        *(getattr(zg, name)() for name in ESTIMATORS),
        *(zg.SVC(kernel=name) for name in ("linear", "tanimoto", "cosine")),
    ],
    ids=str,
)
def test_scikit_learns_own_checks(model):
    results = estimator_checks.check_estimator(model, on_skip=None, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    failed.pop("check_array_api_input", None)  # It runs only if SCIPY_ARRAY_API was set at start.
    assert failed == {}
    estimator_checks.check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_parameters_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(home, name)).parameters for home in (zg, svm))
    centres = {"n_centers"} if name in ("SVC", "SVR") else set()
    assert set(ours) - set(theirs) == {"n_jobs", "max_time", "warm_start", "device"} | centres
    for key, parameter in theirs.items():
        assert ours[key].kind == parameter.kind
        assert key in OTHER_DEFAULTS or ours[key].default == parameter.default


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("name", "classes"), [(name, 2) for name in ESTIMATORS] + [("SVC", 4), ("LinearSVC", 4)]
)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_fitted_attributes_have_the_same_types_layout_and_values(name, classes, kernel, storage):
    X, y = data_for(name, 60, classes=classes)
    X = storage(X + 1)
    options = {"kernel": kernel}
    if name not in KERNEL_ESTIMATORS:
        options = {"intercept_scaling": 1, "fit_intercept": kernel == "rbf", "max_iter": 10**6}
    ours, theirs = (getattr(home, name)(tol=1e-9, **options).fit(X, y) for home in (zg, svm))
    # Without classes, scikit-learn's n_support_ can be uninitialised memory.
    unrelated = {"n_iter_"} if name.endswith("SVC") else {"n_iter_", "n_support_"}
    for key in dir(theirs):
        if key.endswith("_") and not key.startswith("_") and hasattr(theirs, key):
            found, expected = getattr(ours, key), getattr(theirs, key)
            assert type(found) is type(expected), key
            assert np.shape(found) == np.shape(expected), key
            assert key in unrelated or dense(found) == approx(dense(expected), abs=2e-3), key
    assert scores(ours, X) == approx(scores(theirs, X), abs=2e-3)
    assert ours.predict(X).dtype == theirs.predict(X).dtype


def test_pairwise_scores_and_unbroken_ties_are_scikit_learns():
    X, y = blobs(90, classes=4, apart=0.5)
    options = {"decision_function_shape": "ovo", "break_ties": False, "tol": 1e-8}
    ours, theirs = (home.SVC(**options).fit(X, y) for home in (zg, svm))
    assert ours.decision_function(X + 0.3) == approx(theirs.decision_function(X + 0.3), abs=1e-5)
    assert np.array_equal(ours.predict(X + 0.3), theirs.predict(X + 0.3))


def test_break_ties_can_be_changed_after_the_fit():
    X, y = blobs(90, classes=5, apart=0.5)
    model, fresh = zg.SVC().fit(X, y), blobs(2000, seed=1)[0]
    unbroken = zg.SVC(break_ties=False).fit(X, y).predict(fresh)
    assert not np.array_equal(model.predict(fresh), unbroken)
    assert np.array_equal(model.set_params(break_ties=False).predict(fresh), unbroken)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learns_own_parameters_are_taken_as_they_are(name):
    model = getattr(zg, name)(**getattr(svm, name)().get_params()).fit(*data_for(name, 40))
    assert model.certificate_.ok
    assert not hasattr(model, "predict_proba")


def test_one_class_scores_are_scikit_learns():
    X, _ = blobs(80)
    ours, theirs = (home.OneClassSVM(nu=0.2, tol=1e-8).fit(X) for home in (zg, svm))
    assert ours.score_samples(X) == approx(theirs.score_samples(X), abs=1e-5)


def test_a_grid_search_over_a_pipeline_scores_as_scikit_learns_does():
    X, y = blobs(200, classes=3)
    grid = {"svc__C": [0.1, 10], "svc__gamma": ["scale", 1]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3).fit(X, y).cv_results_
        for model in (zg.SVC(), svm.SVC(break_ties=True, tol=1e-8))
    )
    assert ours["mean_test_score"] == approx(theirs["mean_test_score"])


def test_cross_validation_cuts_a_precomputed_kernel_both_ways():
    X, y = blobs(90)
    expected = cross_val_score(zg.SVC(kernel="linear"), X, y)
    assert cross_val_score(zg.SVC(kernel="precomputed"), X @ X.T, y) == approx(expected)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "Polars"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_frames_give_the_arrays_model_and_survive_pickling(name, library):
    X, y = data_for(name, 60, classes=3)
    X[:, 0] = X[:, 0].round()
    y = np.array(["가", "é", "z"])[y] if name.endswith("SVC") else y
    frame = library.DataFrame({"n": X[:, 0].astype(int), "a": X[:, 1], "b": X[:, 2], "c": X[:, 3]})
    model = getattr(zg, name)().fit(frame, library.Series(y), library.Series(np.ones(60)))
    expected = scores(getattr(zg, name)().fit(X, y), X)
    for copy in (model, pickle.loads(pickle.dumps(model)), model._from_record(model._to_record())):
        assert copy.feature_names_in_.tolist() == ["n", "a", "b", "c"]
        assert scores(copy, frame) == approx(expected)
        assert copy.certificate_ == model.certificate_


def test_sparsify_and_densify_keep_the_model():
    X, y = blobs(60, classes=3)
    model = zg.LinearSVC().fit(X, y)
    expected = model.decision_function(X)
    assert sparse.issparse(model.sparsify().coef_)
    assert np.array_equal(model.decision_function(X), expected)
    assert isinstance(model.densify().coef_, np.ndarray)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_shares_no_memory_with_its_data_and_leaves_it_alone(name):
    X, y = data_for(name, 300)
    weights, fresh = np.ones(300), X.copy()
    model = getattr(zg, name)().fit(X, y, weights)
    assert np.array_equal(X, fresh)
    assert (weights == 1).all()
    twin = pickle.loads(pickle.dumps(model))
    X[:] = 0
    assert np.array_equal(scores(model, fresh), scores(twin, fresh))


def fit_and_score(name):
    X, y = data_for(name, 3500 if name in ("SVC", "SVR") else 700)
    options = {"probability": True} if name == "NuSVC" else {}
    return scores(getattr(zg, name)(n_jobs=2, **options).fit(X, y), X)


@pytest.fixture(scope="module")
def first_scores():
    return [fit_and_score(name) for name in ESTIMATORS]


def test_fits_from_several_threads_at_once_are_identical(first_scores):
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(fit_and_score, ESTIMATORS * 2)), first_scores * 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fits_in_a_forked_worker_are_identical(first_scores):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_equal(pool.map_async(fit_and_score, ESTIMATORS).get(120), first_scores)
