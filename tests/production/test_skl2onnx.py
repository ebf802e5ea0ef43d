"""ONNX Runtime gives our predictions, in the outputs that scikit-learn's classes would have."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DoubleTensorType
from sklearn import ensemble, linear_model, multiclass, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import zerogap as zg
import zerogap.skl2onnx
from zerogap.kernels.specs import KERNELS

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
PLAIN = {"zipmap": False}


def served(model, X, **arguments):
    """The outputs by name."""
    graph = to_onnx(model, X[:1], **arguments)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    if any(node.output[0].startswith("zerogap") for node in graph.graph.node):
        onnx.checker.check_model(graph)
    if isinstance(X, np.ndarray):
        inputs = {"X": X}
    else:
        inputs = {one.name: X[[one.name]].to_numpy() for one in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(found, expected, tolerance=1e-11):
    if expected.dtype.kind == "f":
        assert_allclose(found.reshape(expected.shape), expected, tolerance, tolerance)
    else:
        assert_array_equal(found.ravel(), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-7)])
def test_every_estimator(estimators, rows, dtype, tolerance):
    X = rows[0]
    for model in estimators.values():
        options = PLAIN if hasattr(model, "classes_") else None
        first, *rest = served(model, X.astype(dtype), options=options).values()
        assert_same(first, model.predict(X), tolerance)
        for numbers in rest:
            method = getattr(model, "predict_proba", model.decision_function)
            assert numbers.dtype == dtype
            assert_same(numbers, method(X), tolerance)


@pytest.mark.parametrize("kernel", [*KERNELS, "precomputed"])
@pytest.mark.parametrize("opset", [9, 13])
def test_every_kernel_and_opset(rows, kernel, opset):
    X, labels, _ = rows
    X = X @ X.T if kernel == "precomputed" else X
    model = zg.SVC(kernel=kernel, probability=True).fit(X, labels)
    outputs = served(model, X, options=PLAIN, target_opset=opset)
    assert_same(outputs["label"], model.predict(X))
    assert_same(outputs["probabilities"], model.predict_proba(X), 1e-9)


def test_centres_and_several_targets(rows):
    X, labels, y = rows
    Y = np.column_stack([y, X[:, 2], -y])
    for model, targets in [
        (zg.SVC(n_centers=9), labels),
        (zg.SVR(n_centers=9), y),
        (zg.KernelRidge(kernel="laplacian", n_centers=9, fit_intercept=True), Y),
        (zg.KernelRidge(), Y),
        (zg.RidgeCV(), Y),
        (zg.Lasso(0.01), Y),
        (MultiOutputRegressor(zg.SVR(kernel="laplacian")), Y),
    ]:
        found, *_ = served(model.fit(X, targets), X).values()
        assert found.shape[1:] == ((1,) if targets is y else targets.shape[1:])
        assert_same(found, model.predict(X), 1e-9)


def outline(outputs):
    return [
        (name, sorted(value[0])) if isinstance(value, list) else (name, value.shape, value.dtype)
        for name, value in outputs.items()
    ]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("SVC", {}, None),
        ("NuSVC", {}, {"zipmap": False, "raw_scores": True}),
        ("SVC", {"probability": True}, None),
        ("SVC", {"probability": True}, {"zipmap": "columns"}),
        ("SVC", {"probability": True}, {"zipmap": False, "output_class_labels": True}),
        ("SVC", {"decision_function_shape": "ovo"}, PLAIN),
        ("LinearSVC", {}, None),
        ("LinearSVC", {}, {"raw_scores": True}),
        ("OneClassSVM", {}, None),
        ("SVR", {}, None),
        ("Ridge", {}, None),
    ],
)
def test_outputs_are_those_of_the_namesake(rows, name, settings, options, n_classes):
    X, y = rows[0].astype(np.float32), np.arange(90) % n_classes + 3
    theirs = getattr(svm, name, None) or getattr(linear_model, name)
    ours, theirs = (cls(**settings).fit(X, y) for cls in (getattr(zg, name), theirs))
    assert outline(served(ours, X, options=options)) == outline(served(theirs, X, options=options))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [("no", "예"), (False, True), (2.0, 7.0), (-1, 1)])
def test_zipmap_and_raw_scores(rows, classes, dtype):
    X, y = rows[0], np.array(classes)[(rows[2] > 0.8).astype(int)]
    model = zg.SVC(probability=True).fit(X, y)
    labels, maps = served(model, X.astype(dtype)).values()
    assert_array_equal(labels, model.predict(X))
    assert_allclose([one[classes[1]] for one in maps], model.predict_proba(X)[:, 1], 1e-6)
    options = {"zipmap": False, "raw_scores": True, "nocl": True}
    places, scores = served(model, X.astype(dtype), options=options).values()
    assert_array_equal(model.classes_[places], model.predict(X))
    assert_allclose(scores, np.outer(model.decision_function(X), [-1, 1]), 1e-6)


@pytest.mark.parametrize("search", ["inside", "outside"])
def test_a_searched_pipeline_of_a_table(search):
    table = zg.datasets.penguins().drop_nulls().to_pandas()
    X, y = table[["bill_length_mm", "bill_depth_mm", "island", "sex"]], table["species"]
    columns = make_column_transformer(
        (StandardScaler(), ["bill_length_mm", "bill_depth_mm"]),
        (OneHotEncoder(), ["island", "sex"]),
    )
    svc = zg.SVC(probability=True)
    if search == "inside":
        model = make_pipeline(columns, GridSearchCV(svc, {"C": [1, 10]}, cv=2))
    else:
        model = GridSearchCV(make_pipeline(columns, svc), {"svc__C": [1, 10]}, cv=2)
    labels, probabilities = served(model.fit(X, y), X, options=PLAIN).values()
    assert_array_equal(labels, model.predict(X))
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(zg.SVC(), cv=2),
        CalibratedClassifierCV(zg.LinearSVC(), cv=2),
        multiclass.OneVsOneClassifier(zg.LinearSVC()),
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
        multiclass.OneVsRestClassifier(CalibratedClassifierCV(zg.SVC(), cv=2)),
        ensemble.BaggingClassifier(zg.SVC(probability=True), 2, random_state=0),
        ensemble.StackingClassifier(
            [(k, zg.SVC(kernel=k, probability=True)) for k in KERNELS], cv=2
        ),
    ],
    ids=[
        "calibrated",
        "calibrated-linear",
        "pairs",
        "not-ours",
        "rest-calibrated",
        "bagging",
        "stacking",
    ],
)
def test_ensembles(rows, model, n_classes):
    X, y = rows[0], np.digitize(rows[2], [0.7, 1.0][: n_classes - 1])
    model.fit(X, y)
    labels, numbers = served(model, X.astype(np.float32), options={id(model): PLAIN}).values()
    assert_array_equal(labels.ravel(), model.predict(X))
    if hasattr(model, "predict_proba"):
        assert_allclose(numbers, model.predict_proba(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Label .* is present in all")
@pytest.mark.parametrize("member", [zg.LinearSVC(), zg.SVC(probability=True)], ids=repr)
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "constant first"])
def test_one_vs_rest_goes_by_the_scores(rows, member, task):
    X, labels, y = rows
    tags = y[:, None] > [0.6, 1, -9]
    targets = {"binary": y > 1, "multiclass": labels}
    targets |= {"multilabel": tags, "constant first": tags[:, ::-1]}
    model = multiclass.OneVsRestClassifier(member).fit(X, targets[task])
    new = np.random.default_rng(1).random((500, 4), np.float32)
    found, numbers = served(model, new, options={id(model): PLAIN}).values()
    assert_array_equal(found, model.predict(new))
    method = model.predict_proba if hasattr(member, "predict_proba") else model.decision_function
    expected = method(new)
    assert_allclose(numbers, expected if expected.ndim == 2 else np.c_[-expected, expected], 1e-6)
    if not model.multilabel_:
        assert_array_equal(served(model, new)["output_label"], found)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.AdaBoostClassifier(zg.LinearSVC(C=100), n_estimators=2, random_state=0),
        ensemble.BaggingClassifier(zg.SVC(), 2, random_state=0),
        multiclass.OneVsRestClassifier(make_pipeline(StandardScaler(), zg.SVC())),
    ],
    ids=["boosting", "bagging", "pipelines"],
)
def test_ensembles_that_skl2onnx_would_get_wrong_are_refused(rows, model):
    X, _, y = rows
    with pytest.raises(zg.InputError, match=type(model).__name__):
        to_onnx(model.fit(X, y > 0.8), X.astype(np.float32))


def test_a_search_with_a_fixed_number_of_rows(rows):
    X, y = rows[0], rows[2] > 0.8
    model = GridSearchCV(zg.LinearSVC(), {"C": [1, 10]}, cv=2).fit(X, y)
    outputs = served(model, X, initial_types=[("X", DoubleTensorType(X.shape))])
    assert_same(outputs["probabilities"], model.decision_function(X))


def test_a_frame_goes_straight_to_an_estimator():
    table = zg.datasets.penguins().drop_nulls().to_pandas()
    X = table[["bill_length_mm", "flipper_length_mm"]]
    model = zg.SVR().fit(X, table["body_mass_g"])
    assert_same(served(model, X)["variable"], model.predict(X))


def test_a_row_with_nan_gets_no_answer(estimators):
    X = np.array([[0.5, np.nan, 0.5, 0.5], [0.5] * 4])
    assert np.isnan(served(estimators["SVR"], X)["variable"]).tolist() == [[True], [False]]
    assert served(estimators["LinearSVC"], X)["label"][0] == ""


def test_refusals_and_subclasses(rows):
    class Mine(zg.SVR):
        pass

    X, _, y = rows
    with pytest.raises(zg.InputError, match="Python function"):
        to_onnx(zg.SVR(kernel=lambda A, B: A @ B.T).fit(X, y), X)
    zerogap.skl2onnx.register(Mine)
    model = Mine().fit(X, y)
    assert_same(served(model, X)["variable"], model.predict(X))
    with pytest.raises(zg.InputError, match="at least 9"):
        to_onnx(model, X, target_opset=8)
