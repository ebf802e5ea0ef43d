"""Models that skops and MLflow store open in another process, with only their own class trusted."""

import io
import json
import pickle
import zipfile

import mlflow
import numpy as np
import pytest
import skops.io
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skops.io.exceptions import UntrustedTypesFoundException

import zerogap as zg


def name_of(model):
    return f"{type(model).__module__}.{type(model).__name__}"


def test_skops_asks_to_trust_only_the_estimator(estimators, rows):
    X, labels, y = rows
    for name, model in estimators.items():
        stored = skops.io.dumps(model)
        assert skops.io.get_untrusted_types(data=stored) == [name_of(model)]
        twin = skops.io.loads(stored, trusted=[type(model)])
        assert vars(twin).keys() == vars(model).keys()
        assert twin.certificate_ == model.certificate_
        assert zg.verify(twin, X, labels if "SVC" in name else y).ok


def test_edits_sparse_vectors_and_unfitted_estimators_survive(rows):
    X, _, y = rows
    model = zg.SVR().fit(sparse.csr_array(X), y)
    before, model.intercept_ = model.predict(X), model.intercept_ + 1
    for _ in "before the edit is noticed", "after":
        stored = skops.io.dumps(model)
        twin = skops.io.loads(stored, trusted=skops.io.get_untrusted_types(data=stored))
        np.testing.assert_allclose(twin.predict(X), before + 1)
        np.testing.assert_array_equal(twin.predict(X), model.predict(X))
    assert skops.io.loads(skops.io.dumps(zg.SVC(C=3)), trusted=[zg.SVC]).C == 3


def test_a_kernel_function_has_to_be_trusted_by_name(rows):
    from sklearn.metrics.pairwise import rbf_kernel

    X, _, y = rows
    model = zg.SVR(kernel=rbf_kernel).fit(X, y)
    with pytest.raises(UntrustedTypesFoundException, match="rbf_kernel"):
        skops.io.loads(stored := skops.io.dumps(model), trusted=[zg.SVR])
    twin = skops.io.loads(stored, trusted=[zg.SVR, rbf_kernel])
    np.testing.assert_array_equal(twin.predict(X), model.predict(X))


def test_arrays_that_do_not_fit_together_never_reach_compiled_code(estimators):
    whole, damaged = zipfile.ZipFile(io.BytesIO(skops.io.dumps(estimators["SVR"]))), io.BytesIO()
    state = json.loads(whole.read("schema.json"))["content"]["content"]
    victim = state["_model"]["content"]["support_vectors"]["file"]
    np.save(short := io.BytesIO(), np.zeros((1, 4)))
    with zipfile.ZipFile(damaged, "w") as archive:
        for name in whole.namelist():
            archive.writestr(name, short.getvalue() if name == victim else whole.read(name))
    with pytest.raises(zg.InputError, match="damaged: support_vectors has the shape"):
        skops.io.loads(damaged.getvalue(), trusted=[zg.SVR])


def test_another_process_serves_every_kind(estimators, rows, python, tmp_path):
    X, labels, _ = rows
    models = dict(estimators, pipeline=make_pipeline(StandardScaler(), zg.SVC()).fit(X, labels))
    models["search"] = GridSearchCV(models["pipeline"], {"svc__C": [1, 3]}, cv=2).fit(X, labels)
    for name, model in models.items():
        trusted = skops.io.get_untrusted_types(data=skops.io.dumps(model))
        assert sum(one.startswith("zerogap") for one in trusted) == 1
        mlflow.sklearn.save_model(
            model, tmp_path / name, skops_trusted_types=trusted, pip_requirements=[]
        )
        assert (tmp_path / name / "model.skops").exists()
    expected = {name: model.predict(X) for name, model in models.items()}
    (tmp_path / "expected.pkl").write_bytes(pickle.dumps((X, expected)))
    code = """
        import pickle, mlflow
        X, expected = pickle.load(open("expected.pkl", "rb"))
        for name, predictions in expected.items():
            # It loads as mlflow.sklearn does, through skops.
            assert (mlflow.pyfunc.load_model(name).predict(X) == predictions).all(), name
            print(name)

        mlflow.set_tracking_uri("mlruns")
        mlflow.sklearn.autolog(log_models=False)
        with mlflow.start_run() as run:
            mlflow.sklearn.load_model("pipeline").set_params(svc__C=7).fit(X, X[:, 0] > 0.5)
        logged = mlflow.get_run(run.info.run_id).data
        assert logged.params["svc__C"] == "7" and logged.metrics["training_accuracy_score"] > 0.9
    """
    assert python("-c", code, MLFLOW_ALLOW_FILE_STORE="true").split() == list(models)
