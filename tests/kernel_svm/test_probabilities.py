import pickle
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from pytest import approx
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import log_loss
from sklearn.svm import SVC

import zerogap as zg
from tests.kernel_svm.problems import MUST_CONVERGE, blobs
from zerogap.cli import main
from zerogap.svm.calibration import Calibration

pytestmark = MUST_CONVERGE

CORNERS, XOR = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]]), np.array([0, 0, 1, 1])


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("rows", [40, 900])
@pytest.mark.parametrize(
    "model",
    [
        zg.SVC(),
        zg.NuSVC(),
        zg.SVC(kernel="linear"),
        zg.SVC(break_ties=False, class_weight={"a": 5}),
    ],
    ids=str,
)
def test_probabilities_never_change_the_classifier(model, rows, classes):
    X, y = blobs(rows, classes=classes, apart=2.5)
    y = np.array(list("abcde"))[y]
    plain, model = clone(model).fit(X, y), clone(model).set_params(probability=True).fit(X, y)
    anywhere = np.random.default_rng(0).normal(scale=2, size=(2000, 4))
    assert np.array_equal(model.predict(anywhere), plain.predict(anywhere))
    assert np.array_equal(model.decision_function(anywhere), plain.decision_function(anywhere))
    chances = model.predict_proba(anywhere)
    assert chances.sum(1) == approx(1)
    assert chances.min() >= 0
    assert (model.classes_[chances.argmax(1)] == model.predict(anywhere)).mean() > 0.6
    assert np.allclose(model.predict_log_proba(anywhere), np.log(chances))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_probabilities_are_near_the_true_ones(kernel, classes):
    rng, centres = np.random.default_rng(0), 1.3 * np.eye(classes)
    y = rng.integers(classes, size=3000)
    X = centres[y] + rng.normal(size=(len(y), classes))
    model = zg.SVC(kernel=kernel, gamma=0.05, probability=True).fit(X[:2000], y[:2000])
    truth = softmax(X[2000:] @ centres, axis=1)
    assert np.abs(model.predict_proba(X[2000:]) - truth).mean() < 0.03


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_many_small_pairs_are_calibrated_as_well_as_by_scikit_learn(kernel):
    rng, centres = np.random.default_rng(0), 1.3 * np.eye(6)
    y = rng.integers(6, size=1900)
    X = centres[y] + rng.normal(size=(len(y), 6))
    options = {"kernel": kernel, "gamma": 0.05, "probability": True, "random_state": 0}
    ours, theirs = (
        log_loss(y[900:], kind(**options).fit(X[:900], y[:900]).predict_proba(X[900:]))
        for kind in (zg.SVC, SVC)
    )
    assert ours < 1.01 * theirs


@pytest.mark.parametrize("rows", [150, 800])
def test_a_model_that_memorises_noise_is_not_confident(rows):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(rows, 10)), rng.integers(2, size=rows)
    fresh = rng.normal(size=(500, 10))
    chances = zg.SVC(C=100, probability=True).fit(X, y).predict_proba(fresh)
    assert np.abs(chances - 0.5).mean() < 0.12


def test_calibration_leaves_the_machine_alone():
    X, y = blobs(600, classes=3)
    plain, calibrated = (
        zg.SVC(probability=flag, decision_function_shape="ovo").fit(X, y) for flag in (False, True)
    )
    assert np.array_equal(calibrated.decision_function(X), plain.decision_function(X))
    assert calibrated.probA_.shape == calibrated.probB_.shape == (3,)
    assert not hasattr(plain, "predict_proba")
    assert zg.verify(calibrated, X, y).ok


def test_rows_of_no_weight_take_no_part():
    X, y = blobs(300)
    weights = np.arange(300) < 200
    expected = zg.SVC(probability=True, tol=1e-8).fit(X[:200], y[:200]).predict_proba(X)
    found = zg.SVC(probability=True, tol=1e-8).fit(X, np.where(weights, y, 1 - y), weights)
    assert found.predict_proba(X) == approx(expected, abs=1e-2)


def test_a_rare_class_keeps_its_recall_on_every_route(tmp_path):
    rng = np.random.default_rng(0)
    y = (rng.random(3000) < 0.03).astype(int)
    X = rng.normal(size=(3000, 2)) + 1.3 * y[:, None]
    model = zg.SVC(class_weight="balanced", gamma=0.1, probability=True).fit(X[:1500], y[:1500])
    theirs = SVC(class_weight="balanced", gamma=0.1).fit(X[:1500], y[:1500])
    X, y, path = X[1500:], y[1500:], tmp_path / "rare.zg"
    labels, chances = model.predict(X), model.predict_proba(X)
    assert labels[y == 1].mean() == theirs.predict(X[y == 1]).mean() > 0.5
    assert chances[:, 1].mean() == approx(y.mean(), abs=0.01)

    zg.save(model, path)
    assert np.array_equal(zg.load(path).predict(X), labels)
    main(["export", str(path), "--to", "onnx"])
    session = onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    found = session.run(["prediction", "scores", "probabilities"], {"X": X})
    assert np.array_equal(found[0], labels)
    assert found[1] == approx(model.decision_function(X))
    assert found[2] == approx(chances)


def test_xor_keeps_its_labels():
    model = zg.SVC(C=10, probability=True).fit(CORNERS, XOR)
    assert np.array_equal(model.predict(CORNERS), XOR)
    assert np.array_equal(model.predict_proba(CORNERS).argmax(1), XOR)


@pytest.mark.parametrize("seed", range(12))
def test_a_probability_never_falls_as_its_score_rises(seed):
    rng = np.random.default_rng(seed)
    X, y, fresh = rng.normal(size=(40, 3)), np.arange(40) < 10, rng.normal(size=(200, 3))
    model = zg.SVC(C=10, probability=True).fit(X, y)
    chances = model.predict_proba(fresh)[model.decision_function(fresh).argsort(), 1]
    assert (np.diff(chances) >= 0).all()
    assert chances.mean() == approx(0.25, abs=0.1)


def test_a_stored_sigmoid_that_falls_is_levelled(tmp_path):
    model = zg.SVC(C=10, probability=True).fit(CORNERS, XOR)
    model.model_ = replace(model.model_, calibration=Calibration(np.array([2.0]), np.array([0.4])))
    zg.save(model, tmp_path / "xor.zg")
    for stored in zg.load(tmp_path / "xor.zg"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(stored.predict(CORNERS), XOR)
        chances = stored.predict_proba(CORNERS)[:, 1]
        assert chances[:2].max() < chances[2:].min()
        assert chances == approx(1 / (1 + np.exp(-0.4)), abs=1e-5)


@pytest.mark.parametrize("model", [zg.SVC(), zg.NuSVC(nu=0.05), zg.SVC(C=np.inf)], ids=str)
@pytest.mark.parametrize("counts", [(1, 1), (1, 2), (20, 1, 1), (9, 1, 2, 1, 3, 1)])
def test_classes_of_one_row_are_calibrated(model, counts):
    y = np.arange(len(counts)).repeat(counts)
    X = np.random.default_rng(0).normal(size=(len(y), 2)) + 5 * y[:, None]
    calibrated = clone(model).set_params(probability=True).fit(X, y)
    assert np.array_equal(calibrated.predict(X), clone(model).fit(X, y).predict(X))
    assert calibrated.predict_proba(X).sum(1) == approx(1)
    assert (calibrated.probA_ < 0).all()


def test_bagging_survives_a_draw_with_one_row_of_a_class():
    X, y = blobs(40, apart=8)
    y[:2] = 2
    bag = BaggingClassifier(zg.SVC(probability=True), n_estimators=8, random_state=0).fit(X, y)
    assert bag.score(X, y) > 0.9


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_folds_follow_a_tight_tolerance(kernel):
    X, y = load_iris(return_X_y=True)
    model = zg.SVC(kernel=kernel, probability=True, tol=1e-8)
    of_dense, of_sparse = (model.fit(rows, y).predict_proba(X) for rows in (X, csr_array(X)))
    assert of_sparse == approx(of_dense, abs=1e-6)


def test_a_hard_margin_can_be_calibrated():
    X, y = blobs(200, apart=8)
    model = zg.SVC(C=np.inf, kernel="linear", probability=True).fit(X, y)
    assert model.predict_proba(X)[np.arange(200), y].min() > 0.5
