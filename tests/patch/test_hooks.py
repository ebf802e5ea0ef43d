"""The patch among scikit-learn's other parts: workers, pickles, subclasses, routing, undoing."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import joblib
import numpy as np
import pytest
import sklearn
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingClassifier, StackingRegressor
from sklearn.feature_selection import RFE
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import zerogap as zg
from zerogap.patch import hooks

X = np.random.default_rng(0).normal(size=(240, 4))
Y = X @ [1, -2, 0, 0.5] + np.random.default_rng(1).normal(size=len(X))
LABELS = np.digitize(Y, [-1, 1])


def is_ours(model):
    return hasattr(model, "certificate_")


def test_undoing_restores_every_class_and_a_model_still_predicts():
    classes = [*svm.SVC.__mro__, svm.LinearSVC, lm.Ridge, lm.LassoCV, joblib.parallel.BatchedCalls]
    before = [dict(vars(cls)) for cls in classes], list(sys.meta_path)
    zg.patch_sklearn()
    zg.patch_sklearn()
    zg.unpatch_sklearn()
    assert ([dict(vars(cls)) for cls in classes], sys.meta_path) == before

    zg.patch_sklearn()
    model = svm.SVC().fit(X, LABELS)
    scores = model.decision_function(X)
    assert zg.verify(model, X, LABELS).ok
    zg.unpatch_sklearn()
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-10)


def test_a_fit_that_falls_back_drops_the_last_certificate():
    zg.patch_sklearn()
    for model in svm.SVC(), svm.LinearSVC(), lm.Lasso():
        assert is_ours(model.fit(X, LABELS))
        assert not is_ours(model.set_params(tol=0.5).fit(X, LABELS))


def test_a_function_that_has_moved_is_left_out_with_a_line(monkeypatch, caplog):
    monkeypatch.setitem(hooks._REPLACEMENTS, "sklearn.kernel_ridge", {"Gone.fit": "nothing"})
    zg.patch_sklearn()
    assert "Gone.fit is not patched" in caplog.text
    assert is_ours(lm.Ridge().fit(X, Y))


def test_an_unproved_fit_is_redone_on_the_same_folds(monkeypatch, caplog):
    expected = lm.LassoCV(cv=3).fit(X, Y)
    zg.patch_sklearn()
    monkeypatch.setattr(zg.ElasticNetCV, "fit", lambda *_: zg.errors.warn_unproved("Not proved"))
    folds = KFold(3).split(X)
    model = lm.LassoCV(cv=folds).fit(X, Y)
    assert model.cv is folds and "Not proved" in caplog.text
    np.testing.assert_array_equal(model.mse_path_, expected.mse_path_)


@pytest.mark.parametrize("backend", ["loky", "threading", "spawn"])
def test_joblibs_workers_follow_the_patch_on_and_off(backend):
    def fitted_by_us():
        chosen = multiprocessing.get_context(backend) if backend == "spawn" else backend
        tasks = (joblib.delayed(svm.SVC().fit)(X, LABELS) for _ in range(2))
        return ["_zerogap_certificate" in vars(m) for m in joblib.Parallel(2, chosen)(tasks)]

    if backend == "loky":  # Its workers are reused.
        assert fitted_by_us() == [False, False]
    zg.patch_sklearn()
    assert fitted_by_us() == [True, True]
    if backend == "loky":
        found = cross_validate(lm.Ridge(), X, Y, n_jobs=2, return_estimator=True)
        assert all(model.certificate_.ok for model in found["estimator"])
        zg.unpatch_sklearn()
        assert fitted_by_us() == [False, False]


def test_a_spawned_process_is_patched():
    zg.patch_sklearn()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(lm.Ridge().fit, X, Y).result().certificate_.ok


def test_pickles_pass_both_ways(tmp_path):
    models = [svm.SVC(), svm.NuSVR(), svm.LinearSVC(), lm.LassoCV(), lm.RidgeCV(), KernelRidge()]
    plain = [clone(model).fit(X, LABELS) for model in models]
    stored, expected = pickle.dumps(plain), [model.predict(X) for model in plain]
    zg.patch_sklearn()
    np.testing.assert_allclose([model.predict(X) for model in pickle.loads(stored)], expected)

    assert all(is_ours(model.fit(X, LABELS)) for model in models)
    path = tmp_path / "models.pickle"
    path.write_bytes(pickle.dumps((models, X, [model.predict(X) for model in models])))
    script = (
        "import sys, pickle, numpy; sys.modules['zerogap'] = None; "
        "models, X, expected = pickle.load(open(sys.argv[1], 'rb')); "
        "numpy.testing.assert_allclose([model.predict(X) for model in models], expected)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


class Shifted(lm.Ridge):
    def __init__(self, shift=1.0):
        super().__init__(alpha=3)
        self.shift = shift

    def fit(self, X, y):
        return super().fit(X, y + self.shift)


class Squared(KernelRidge):
    def _get_kernel(self, X, Y=None):
        return super()._get_kernel(X, Y) ** 2


@pytest.mark.parametrize(
    ("model", "inner"),
    [
        (Shifted(), lambda model: model),
        (make_pipeline(StandardScaler(), svm.SVR()), lambda model: model["svr"]),
        (GridSearchCV(svm.SVC(), {"C": [0.1, 1]}), lambda model: model.best_estimator_),
        (BaggingClassifier(svm.LinearSVC(), 3, random_state=0), lambda m: m.estimators_[0]),
        (BaggingClassifier(svm.SVC(), 3, random_state=0), lambda model: model.estimators_[0]),
        (OneVsRestClassifier(svm.SVC()), lambda model: model.estimators_[0]),
        (CalibratedClassifierCV(svm.LinearSVC()), lambda m: m.calibrated_classifiers_[0].estimator),
        (RFE(svm.SVR(kernel="linear")), lambda model: model.estimator_),
        (lm.RANSACRegressor(random_state=0), lambda model: model.estimator_),
        (TransformedTargetRegressor(), lambda model: model.regressor_),
        (StackingRegressor([("svr", svm.SVR())]), lambda model: model.final_estimator_),
        (Squared(), None),
        (lm.MultiTaskLasso(0.1), None),
        (lm.LogisticRegression(solver="liblinear"), None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_subclasses_and_estimators_that_hold_others(model, inner):
    y = Y > 0 if is_classifier(model) else Y[:, None] if "Multi" in repr(model) else Y
    expected = clone(model).fit(X, y)
    zg.patch_sklearn()
    model = clone(model).fit(X, y)
    assert repr(model) == repr(expected)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=5e-3)
    assert inner is None or inner(model).certificate_.ok


def test_metadata_is_routed():
    weights = np.linspace(0.1, 3, len(Y))
    expected = lm.Ridge().fit(X, Y, weights).coef_
    zg.patch_sklearn()
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(lm.Ridge().set_fit_request(sample_weight=True))
        model.fit(X, Y, sample_weight=weights)
    assert is_ours(model[-1])
    np.testing.assert_allclose(model[-1].coef_, expected)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: lm.Ridge(alpha=-1).fit(X, Y),
        lambda: lm.Lasso().fit(X * np.nan, Y),
        lambda: lm.LinearRegression().fit(X, Y, weights=Y),
        lambda: svm.NuSVC(nu=0.99).fit(X, Y > 2),
        lambda: svm.LinearSVC(loss="hinge", dual=False).fit(X, LABELS),
        lambda: lm.LassoCV().fit(X, np.column_stack([Y, Y])),
    ],
    ids=["parameter", "data", "argument", "nu", "combination", "targets"],
)
def test_errors_are_scikit_learns(fit, caplog):
    with pytest.raises((ValueError, TypeError)) as expected:
        fit()
    zg.patch_sklearn()
    with pytest.raises(expected.type) as found:
        fit()
    assert str(found.value) == str(expected.value)
    assert found.value.__context__ is None and caplog.messages == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "cls", [svm.SVC, svm.LinearSVR, lm.LinearRegression, lm.Lasso], ids=lambda cls: cls.__name__
)
def test_every_check_that_scikit_learn_passes_still_passes(cls):
    def failures():
        results = check_estimator(cls(), on_fail=None)
        return {result["check_name"] for result in results if result["status"] == "failed"}

    zg.patch_sklearn()
    ours = failures()
    zg.unpatch_sklearn()
    assert not ours or ours <= failures()
