"""A pipeline of scikit-learn's classes, fitted under the patch, goes to production as any other."""

SCRIPT = """
import numpy as np, onnxruntime, skl2onnx, skops.io
import zerogap as zg
zg.patch_sklearn()
import zerogap.skl2onnx
from sklearn import datasets, linear_model, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X, y = datasets.load_wine(return_X_y=True)
X = X.astype(np.float32)
for model in (
    svm.SVC(), svm.SVC(probability=True), svm.LinearSVC(), svm.SVR(), svm.OneClassSVM(nu=0.1),
    linear_model.Ridge(), linear_model.LassoCV(cv=2), zg.SVC(),
):
    pipeline = make_pipeline(StandardScaler(), model).fit(X[::2], y[::2])
    options = {"nocl": False} if isinstance(model, svm.LinearSVC) else None
    graph = skl2onnx.to_onnx(pipeline, X[:1], options=options and {id(model): options})
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    found = session.run(None, {"X": X[1::2]})[0].ravel()
    np.testing.assert_allclose(found, pipeline.predict(X[1::2]), atol=1e-5)
    stored = skops.io.dumps(pipeline)
    untrusted = skops.io.get_untrusted_types(data=stored)
    assert (skops.io.loads(stored, trusted=untrusted).predict(X) == pipeline.predict(X)).all()
    print(untrusted)
"""


def test_patched_pipelines_convert_and_store(python):
    assert python("-c", SCRIPT).split() == ["[]"] * 7 + ["['zerogap.estimators.kernel_svm.SVC']"]
