import numpy as np
import pytest
from pytest import approx
from scipy.special import softmax

import zerogap as zg
from tests.kernel_svm.problems import MUST_CONVERGE, blobs

pytestmark = MUST_CONVERGE


@pytest.mark.parametrize("classes", [2, 4])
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
def test_the_three_predictions_agree_on_the_winner(model, rows, classes):
    X, y = blobs(rows, classes=classes, apart=2.5)
    model.set_params(probability=True).fit(X, np.array(list("abcd"))[y])
    anywhere = np.random.default_rng(0).normal(scale=2, size=(2000, 4))
    chances, scores = model.predict_proba(anywhere), model.decision_function(anywhere)
    assert chances.sum(1) == approx(1)
    assert chances.min() >= 0
    assert np.array_equal(model.predict(anywhere), model.classes_[chances.argmax(1)])
    assert np.array_equal(scores > 0 if classes == 2 else scores.argmax(1), chances.argmax(1))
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


def test_a_hard_margin_can_be_calibrated():
    X, y = blobs(200, apart=8)
    model = zg.SVC(C=np.inf, kernel="linear", probability=True).fit(X, y)
    assert model.predict_proba(X)[np.arange(200), y].min() > 0.5
