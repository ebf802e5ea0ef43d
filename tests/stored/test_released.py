"""What zerogap 0.1.0 pickled opens whole, and predicts as it did then."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import zerogap as zg

SAMPLES = Path(__file__).with_name("release-0.1.0")
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
TABLE = pd.read_csv(SAMPLES / "rows.csv")
INPUTS = {"table": TABLE, "frame": TABLE[list("abc")], "array": TABLE[list("abc")].to_numpy()}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def unpickled(name):
    return pickle.loads((SAMPLES / f"{name}.pkl").read_bytes())


def assert_predicts(model, expected):
    rows = INPUTS[expected["input"]][:6]
    methods = {"predict", "decision_function", "predict_proba"} & expected.keys()
    assert "predict" in methods
    for method in methods:
        found = np.asarray(getattr(model, method)(rows))
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected[method], rtol=1e-10, atol=1e-12)
        else:
            assert found.tolist() == expected[method]


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"svc-probability"}))
def test_a_pickled_model_predicts_as_it_did_and_pickles_again(name):
    model = unpickled(name)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert_predicts(copy, EXPECTED[name])
        assert all(hasattr(copy, attribute) for attribute in EXPECTED[name].get("attributes", ()))


def test_a_calibrated_model_keeps_its_probabilities_and_predicts_by_its_own_decisions():
    model, expected = unpickled("svc-probability"), EXPECTED["svc-probability"]
    rows = INPUTS["array"][:6]
    np.testing.assert_allclose(model.predict_proba(rows), expected["predict_proba"], rtol=1e-10)
    votes = [
        (1 * (a > 0) + (b > 0), 1 * (a <= 0) + (c > 0), 1 * (b <= 0) + (c <= 0))
        for a, b, c in expected["pairs"]
    ]
    assert model.predict(rows).tolist() == model.classes_[np.argmax(votes, axis=1)].tolist()
    model.set_params(decision_function_shape="ovo")
    np.testing.assert_allclose(model.decision_function(rows), expected["pairs"], rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "target"),
    [("svc", "label"), ("linear-svr", "y"), ("linear-regression", "y"), ("svr-cv", "y")],
)
def test_a_pickled_estimator_verifies_explains_saves_and_refits(name, target, tmp_path):
    model, X, y = unpickled(name), INPUTS[EXPECTED[name]["input"]], TABLE[target]
    assert model.solver_ == model.model_.solver
    assert zg.verify(model, X, y).ok
    assert zg.explain(model, X, y).ok
    zg.save(model, tmp_path / "model.zg")
    assert_predicts(zg.load(tmp_path / "model.zg"), EXPECTED[name])
    assert model.fit(X, y).certificate_.ok


def test_a_file_of_joblib():
    assert_predicts(joblib.load(SAMPLES / "svc.joblib"), EXPECTED["svc"])


def test_an_unfitted_estimator():
    assert unpickled("unfitted").get_params() == zg.SVC(C=7).get_params()


def test_results():
    results = unpickled("results")
    X, y = INPUTS["frame"], TABLE["y"]
    assert results["certificate"].ok
    assert results["least_squares_certificate"].ok
    assert str(results["summary"]) == str(results["inference"].summary())
    np.testing.assert_allclose(results["inference"].bse, zg.ols("y ~ a + b + c", TABLE).bse)
    assert results["search"].best == unpickled("svc-cv").best_params_
    np.testing.assert_allclose(np.square(results["t_test"].tvalue), results["f_test"].fvalue)
    assert results["objective"].loss([0, 0, 0, 0]) == pytest.approx(y @ y / 2)
    assert len(unpickled("ols").resid) == len(X)
