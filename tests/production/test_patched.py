"""A pipeline of scikit-learn's classes, fitted under the patch, goes to production as any other."""

import numpy as np
import onnxruntime
import pytest
import skl2onnx
import skops.io
from sklearn import datasets, linear_model, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import zerogap as zg
import zerogap.skl2onnx


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "model",
    [
        svm.SVC(),
        svm.SVC(probability=True),
        svm.LinearSVC(),
        svm.SVR(),
        svm.OneClassSVM(nu=0.1),
        linear_model.Ridge(),
        linear_model.LassoCV(cv=2),
        zg.SVC(C=2),
    ],
    ids=repr,
)
def test_patched_pipelines_convert_and_store(model, request):
    request.addfinalizer(zg.unpatch_sklearn)
    zg.patch_sklearn()
    X, y = datasets.load_wine(return_X_y=True)
    X = X.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), model).fit(X[::2], y[::2])
    options = {id(model): {"nocl": False}} if isinstance(model, svm.LinearSVC) else None
    graph = skl2onnx.to_onnx(pipeline, X[:1], options=options)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    found = session.run(None, {"X": X[1::2]})[0].ravel()
    np.testing.assert_allclose(found, pipeline.predict(X[1::2]), atol=1e-5)
    trusted = [zg.SVC] if isinstance(model, zg.SVC) else []
    stored = skops.io.loads(skops.io.dumps(pipeline), trusted=trusted)
    np.testing.assert_array_equal(stored.predict(X), pipeline.predict(X))
