"""ONNX Runtime and the real svm-predict must reproduce our predictions."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import zerogap as zg

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 120, 4))
TARGETS = {
    "two": np.where(X[:, 0] * X[:, 1] + X[:, 2] > 0, 5, -3),
    "four": np.array(["ant", "bee", "고양이", "dog"])[(X + rng.normal(size=X.shape)).argmax(1)],
    "real": X @ [1, -2, 0.5, 0] + np.sin(3 * X[:, 3]) + 40,
    "several": X[:, :2] * [3, -1] + X[:, 2:] ** 2,
}
BOTH_FORMATS = [
    ("SVC", "two", {}),
    ("SVC", "two", {"kernel": "linear", "break_ties": False}),
    ("SVC", "four", {"kernel": "poly", "coef0": 1.5, "break_ties": False}),
    ("NuSVC", "four", {"kernel": "sigmoid", "gamma": 0.05, "nu": 0.6, "break_ties": False}),
    ("SVR", "real", {}),
    ("SVR", "real", {"epsilon": 99.0}),
    ("NuSVR", "real", {"kernel": "poly", "degree": 2}),
    ("OneClassSVM", "real", {}),
    ("LinearSVC", "two", {}),
    ("LinearSVC", "four", {}),
    ("LinearSVR", "real", {}),
    ("LinearRegression", "real", {}),
    ("Ridge", "real", {"alpha": 30.0}),
]
ONNX_ALONE = [
    ("SVC", "four", {}),
    ("SVC", "two", {"probability": True}),
    ("SVC", "four", {"probability": True}),
    ("SVC", "four", {"kernel": "laplacian"}),
    ("SVR", "real", {"gamma": 1e5}),
    ("LinearRegression", "several", {}),
]


def saved(name, target, parameters, data=X):
    model = getattr(zg, name)(**parameters).fit(data, TARGETS[target])
    zg.save(model, "model.zg")
    return model


def run_onnx(inputs, path="model.onnx"):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(actual, expected, tolerance=1e-9):
    assert actual.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize(("name", "target", "parameters"), BOTH_FORMATS + ONNX_ALONE)
def test_onnx_reproduces_every_kind_of_model(ours, name, target, parameters):
    model, rows = saved(name, target, parameters), np.vstack([NEW, X + 1e-3])
    ours("export model.zg --to onnx")
    outputs = run_onnx({"X": rows})
    assert_same(outputs["prediction"], model.predict(rows))
    if hasattr(model, "decision_function"):
        assert_same(outputs["scores"], model.decision_function(rows))
    if parameters.get("probability"):
        assert_same(outputs["probabilities"], model.predict_proba(rows))


@pytest.mark.parametrize(
    ("parameters", "train", "test"),
    [
        ({}, X + 1.7e9, NEW + 1.7e9),
        ({}, csr_array(X * (X > 0)), NEW),
        ({}, X.astype(np.float32), NEW),
        ({"kernel": "precomputed"}, X @ X.T, NEW @ X.T),
    ],
    ids=["offset", "sparse", "float32", "precomputed"],
)
def test_onnx_whatever_the_training_data(ours, parameters, train, test):
    model = saved("SVR", "real", parameters, train)
    ours("export model.zg --to onnx")
    assert_same(run_onnx({"X": test})["prediction"], model.predict(test))


def test_onnx_gives_no_label_to_a_row_with_a_gap(ours):
    saved("SVC", "two", {})
    ours("export model.zg --to onnx")
    with pytest.raises(Exception, match="a row holds NaN or infinity"):
        run_onnx({"X": np.array([[0, np.nan, 0, 0]])})


@pytest.mark.parametrize("train", ["svm-train -b 1", "svm-train", "liblinear-train -s 0"])
@pytest.mark.parametrize("name", ["heart_scale", "dna.scale"])
def test_onnx_of_the_originals_models(ours, theirs, sample, train, name):
    sample(name)
    theirs(f"{train} train model")
    ours("export model --to onnx")
    model, rows = zg.load("model"), load_svmlight_file("test")[0].toarray()
    rows[0] = 0  # A tie, for a linear model without a bias.
    outputs = run_onnx({"X": rows})
    assert_same(outputs["prediction"], model.predict(rows))
    if model.is_calibrated:
        assert_same(outputs["probabilities"], model.predict_proba(rows))


@pytest.mark.parametrize("flags", ["--target species --probability", "--target body_mass_g"])
def test_onnx_holds_a_tables_preprocessing(ours, flags):
    ours("example penguins -o penguins.csv")
    ours(f"fit penguins.csv {flags} --drop-missing -o model.zg")
    ours("export model.zg --to onnx")
    model, table = zg.load("model.zg"), pl.read_csv("penguins.csv", null_values=["NA", ""])
    table[0, "island"] = "Atlantis"
    columns = {
        column.name: table[column.name].cast(pl.String).fill_null("").to_numpy()
        if column.kind == "category"
        else table[column.name].cast(pl.Float64).to_numpy()
        for column in model.encoding.columns
    }
    outputs = run_onnx(columns)
    with pytest.warns(UserWarning, match="Atlantis"):
        expected = model.predict(table)
    if "probabilities" in outputs:
        expected = np.array([label or "" for label in expected])
        classes = json.loads(onnx.load("model.onnx").metadata_props[0].value)
        assert classes == ["Adelie", "Chinstrap", "Gentoo"]
        assert np.isnan(outputs["probabilities"][0]).all()
        assert_same(outputs["probabilities"][1:], model.predict_proba(table[1:]))
    assert_same(outputs["prediction"], expected)


@pytest.mark.parametrize(("name", "target", "parameters"), BOTH_FORMATS)
def test_svm_predict_reproduces_every_kind_of_model(ours, theirs, name, target, parameters):
    model = saved(name, target, parameters)
    printed = ours("export model.zg --to libsvm").out
    dump_svmlight_file(NEW, np.zeros(len(NEW)), "test", zero_based=False)
    theirs("svm-predict test model.model out")
    expected = model.predict(NEW)
    if target == "four":
        assert "0 = ant, 1 = bee, 2 = dog, 3 = 고양이" in printed
        expected = np.searchsorted(model.classes_, expected)
    assert_same(np.loadtxt("out"), expected)


def test_standardising_is_exported_as_a_range_file(ours, theirs):
    units = np.array([1000, 0.01, 1, 5])
    table = pl.DataFrame(X * units + 7, schema=list("abcd")).with_columns(y=TARGETS["real"])
    table.write_csv("table.csv")
    ours("fit table.csv --target y --model svr -o model.zg")
    assert "1 = a, 2 = b" in ours("export model.zg --to libsvm").out
    dump_svmlight_file(X * units + 7, TARGETS["real"], "test", zero_based=False)
    Path("scaled").write_text(theirs("svm-scale -r model.range test").out)
    theirs("svm-predict scaled model.model out")
    assert_same(np.loadtxt("out"), zg.load("model.zg").predict(table), 1e-5)  # Six digits survive.


def test_what_a_format_cannot_hold_is_refused(ours):
    saved("SVC", "two", {"kernel": "laplacian"})
    assert "laplacian" in ours("export model.zg --to libsvm", code=1).err
    saved("LinearRegression", "several", {})
    assert "one target" in ours("export model.zg --to libsvm", code=1).err
    ours("example penguins -o penguins.csv")
    ours("fit penguins.csv --target species -o model.zg")
    assert "'island'" in ours("export model.zg --to libsvm", code=1).err
    ours("fit penguins.csv --formula body_mass_g~island -o model.zg")
    assert "--formula" in ours("export model.zg --to onnx", code=1).err
    assert "would overwrite" in ours("export model.zg --to onnx -o model.zg", code=1).err
    assert sorted(path.name for path in Path().iterdir()) == ["model.zg", "penguins.csv"]
