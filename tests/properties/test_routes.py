"""The route never matters: a model predicts the same in memory, stored, by command and exported."""

import io
import pickle
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.sparse import csr_array

import zerogap as zg
from zerogap.cli import main

# Each column's spread and centre.
UNITS = {
    "scaled": ([1, 1, 1, 1], [0, 0, 0, 0]),
    "unscaled": ([2e4, 10, 1, 1e5], [5e4, 40, 0, 3e5]),
    "offset": ([1, 1, 30, 0.01], [1.7e9, -2000, 1e6, 37]),
}
MODELS = [
    ("SVC", 2, {"kernel": "linear", "C": 100}),
    ("SVC", 4, {"kernel": "linear", "C": 100, "break_ties": False, "probability": True}),
    ("SVC", 12, {"kernel": "linear", "break_ties": False}),
    ("SVC", 2, {"probability": True, "class_weight": "balanced"}),
    ("SVC", 4, {"C": 10}),
    ("SVC", 3, {"kernel": "laplacian", "probability": True}),
    ("SVC", 2, {"kernel": "poly", "degree": 2, "coef0": 1}),
    ("NuSVC", 2, {"kernel": "linear", "nu": 0.8}),
    ("NuSVC", 3, {"break_ties": False, "nu": 0.7}),
    ("SVR", 0, {"kernel": "linear", "C": 10}),
    ("SVR", 0, {"kernel": "sigmoid"}),
    ("NuSVR", 0, {"kernel": "linear"}),
    ("NuSVR", 0, {}),
    ("OneClassSVM", 0, {"kernel": "linear"}),
    ("OneClassSVM", 0, {}),
    ("SVCCV", 2, {"cv": 2}),
    ("LinearSVC", 2, {"loss": "hinge"}),
    ("LinearSVC", 2, {"fit_intercept": False}),
    ("LinearSVC", 5, {"penalty": "l1"}),
    ("LinearSVR", 0, {}),
    ("LinearRegression", 0, {}),
    ("Ridge", 0, {}),
    ("RidgeCV", 0, {}),
]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def problem(seed, units, n_classes):
    """Rows to fit, their targets, and new rows."""
    rng, (spreads, centres) = np.random.default_rng(seed), UNITS[units]
    Z = rng.normal(size=(200, 4))
    y = Z[:150] @ rng.normal(size=4) + rng.normal(size=150) / 2
    if n_classes:
        y = rng.permutation(20)[y.argsort().argsort() * n_classes // 150] - 5
    X = Z * spreads + centres
    return X[:150], y, X[150:]


def fitted(name, parameters, X, y):
    with warnings.catch_warnings():  # An unproved model must travel unchanged too.
        warnings.simplefilter("ignore", zg.ConvergenceWarning)
        return getattr(zg, name)(**parameters).fit(X, y)


def command(line):
    assert main(line.split()) == 0


def original(line):
    if shutil.which(line.split()[0]) is None:
        pytest.skip("LIBSVM and LIBLINEAR are not installed")
    return subprocess.run(line.split(), capture_output=True, text=True, check=True).stdout


def write_rows(path, X, y):
    pairs = (" ".join(f"{j}:{value!r}" for j, value in enumerate(row, 1)) for row in X.tolist())
    Path(path).write_text("".join(map("{} {}\n".format, y, pairs)))


def by_onnx(inputs):
    command("export model.zg --to onnx -o model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession("model.onnx", options).run(None, inputs)


def by_command(new):
    pd.DataFrame(new, columns=list("abcd")).to_csv("new.csv", index=False)
    command("predict model.zg new.csv -o out.csv")
    return np.loadtxt("out.csv", skiprows=1)


def assert_same(found, expected, share=1e-6):
    """To a share of the values' range, beyond the rounding of numbers of their size."""
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=share * np.ptp(expected))


def assert_every_route_agrees(model, new):
    zg.save(model, "model.zg")
    expected = model.predict(new)
    methods = [m for m in ("predict", "decision_function", "predict_proba") if hasattr(model, m)]
    for copy in (zg.load("model.zg"), pickle.load(io.BytesIO(pickle.dumps(model)))):
        for method in methods:
            assert np.array_equal(getattr(copy, method)(new), getattr(model, method)(new))
    assert_same(by_command(new), expected)
    for method, found in zip(methods, by_onnx({"X": new}), strict=True):
        assert_same(found, getattr(model, method)(new), share=1e-5)
    if getattr(model, "kernel", None) == "laplacian":
        return
    command("export model.zg --to libsvm")
    write_rows("new", new, np.zeros(len(new)))
    original("svm-predict new model.model out")
    untied = np.ones(len(new), bool)
    if getattr(model, "break_ties", False) and len(model.classes_) > 2:  # LIBSVM cannot do that.
        votes = np.sort(model.decision_function(new).round())
        untied = votes[:, -1] > votes[:, -2]
    assert_same(np.loadtxt("out")[untied], expected[untied])


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("seed", range(len(MODELS)), ids=[f"{n}-{k}" for n, k, _ in MODELS])
def test_an_estimator(seed, units):
    name, n_classes, parameters = MODELS[seed]
    X, y, new = problem(seed, units, n_classes)
    if (
        units == "offset"
        and name in ("SVC", "NuSVC", "NuSVR", "OneClassSVM")
        and "kernel" not in parameters
    ):
        parameters = parameters | {"gamma": 0.01}  # "scale" would leave only rounding errors.
    if units == "offset" and parameters.get("kernel") == "poly":
        X, new = X % 1000, new % 1000  # As would products of numbers near 1e9.
    if parameters.get("fit_intercept") is False:
        new[0] = 0  # On the boundary.
    is_sparse = seed % 3 == 0 and units != "offset"
    assert_every_route_agrees(fitted(name, parameters, csr_array(X) if is_sparse else X, y), new)


@pytest.mark.parametrize(
    ("name", "n_classes", "parameters"),
    [("SVC", 2, {"kernel": "linear"}), ("SVR", 0, {}), ("LinearSVC", 3, {}), ("Ridge", 0, {})],
)
def test_an_edited_estimator(name, n_classes, parameters):
    X, y, new = problem(0, "unscaled", n_classes)
    model = fitted(name, parameters, X, y)
    scores = getattr(model, "decision_function", model.predict)
    before = scores(new)
    model.intercept_ += 0.5
    assert_same(scores(new), before + 0.5)
    assert_every_route_agrees(model, new)


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_renamed_classes(name):
    X, y, new = problem(0, "scaled", 2)
    model = fitted(name, {}, X, y)
    before = model.predict(new)
    model.classes_ = model.classes_ + 100
    assert np.array_equal(model.predict(new), before + 100)
    assert_every_route_agrees(model, new)


def test_an_edit_that_only_some_routes_would_follow_is_refused():
    model = zg.SVC().fit(*problem(0, "scaled", 2)[:2])
    with pytest.raises(ValueError, match="read-only"):
        model.support_vectors_ *= 2


def test_a_parameter_that_is_set_after_the_fit():
    X, y, new = problem(0, "scaled", 12)
    model = zg.SVC().fit(X, y)
    before = model.predict(new)
    assert_every_route_agrees(model.set_params(break_ties=False), new)
    assert (model.predict(new) != before).any()


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("flags", ["svc", "svr --kernel linear", "linear-svc", "least-squares"])
def test_a_tables_model(flags, units):
    X, y, new = problem(1, units, 2 if "svc" in flags else 0)
    pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_csv("table.csv", index=False)
    command(f"fit table.csv --target y --model {flags} -o model.zg")
    model, columns = zg.load("model.zg"), dict(zip("abcd", new.T.copy(), strict=True))
    expected = model.predict(pd.DataFrame(columns))
    assert np.array_equal(
        pickle.loads(pickle.dumps(model)).predict(pd.DataFrame(columns)), expected
    )
    assert_same(by_command(new), expected)
    assert_same(by_onnx(columns)[0], expected)
    command("export model.zg --to libsvm")
    write_rows("new", new, np.zeros(len(new)))
    if Path("model.range").exists():
        Path("new").write_text(original("svm-scale -r model.range new"))
    original("svm-predict new model.model out")
    assert_same(np.loadtxt("out"), expected, share=1e-5)  # svm-scale keeps six digits.


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize(
    ("line", "name", "n_classes", "parameters"),
    [
        ("svm-train -t 0 -s 3 -e 1e-5", "SVR", 0, {"kernel": "linear", "tol": 1e-5}),
        ("svm-train -t 0 -c 100", "SVC", 2, {"kernel": "linear", "C": 100}),
        ("liblinear-train -B 1 -R", "LinearSVC", 3, {}),
    ],
)
def test_a_trainers_file(line, name, n_classes, parameters, units):
    X, y, new = problem(2, units, n_classes)
    write_rows("train", X, y)
    write_rows("new", new, np.zeros(len(new)))
    command(f"{line} train model")
    original(f"{line.split('-')[0]}-predict new model out")
    assert_same(np.loadtxt("out"), zg.load("model").predict(new))
    assert_same(np.loadtxt("out"), fitted(name, parameters, X, y).predict(new), share=1e-3)
    command("verify model train")
