import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from libsvm import svmutil
from sklearn.datasets import load_svmlight_file
from threadpoolctl import threadpool_limits

FILES = {0: "dna.scale", 1: "dna.scale", 2: "heart_scale", 3: "housing_scale", 4: "housing_scale"}
KERNELS = ["-t 0", "-t 1 -d 2 -r 1", "-t 2", "-t 3 -g 0.005", "-t 4"]


def numbers_in(text):
    return np.array(re.findall(r"-?\d+\.?\d*(?:e[+-]\d+)?", text), float)


def precompute():
    """Replace `train` and `test` by a kernel's values, with the training rows shuffled."""
    train = load_svmlight_file("train", n_features=200)[0]
    for name in ("train", "test"):
        X, y = load_svmlight_file(name, n_features=200)
        lines = [
            f"{label} 0:{serial} " + " ".join(f"{j}:{k:.10g}" for j, k in enumerate(row, 1)) + "\n"
            for serial, (label, row) in enumerate(
                zip(y, (X @ train.T).toarray() / 9, strict=True), 1
            )
        ]
        Path(name).write_text("".join(lines[::-1]))


def predict_with_both(ours, theirs, model, probability=0):
    """Insists that the two programs agree about `model`, and gives the predictions."""
    mine = ours(f"svm-predict -b {probability} test {model} ours").out
    real = theirs(f"svm-predict -b {probability} test {model} theirs").out
    headings = [Path(name).read_text().splitlines()[0] for name in ("ours", "theirs")]
    skip = int(headings[1].startswith("labels"))
    table, expected = (np.loadtxt(name, skiprows=skip, ndmin=2) for name in ("ours", "theirs"))
    if skip:  # LIBSVM couples probabilities only to within 0.005 / classes, which can swap a tie.
        assert headings[0] == headings[1]
        np.testing.assert_allclose(table[:, 1:], expected[:, 1:], atol=0.005)
        is_clear = np.diff(np.sort(expected[:, 1:])[:, -2:])[:, 0] > 0.01
        assert np.array_equal(table[is_clear, 0], expected[is_clear, 0])
    else:
        np.testing.assert_allclose(table, expected, rtol=1e-10, atol=1e-10)
        assert mine == real
    return table[:, 0]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("svm_type", "probability"), [*((s, 0) for s in FILES), *((s, 1) for s in FILES if s != 2)]
)
def test_models_cross_both_ways(ours, theirs, sample, svm_type, kernel, probability):
    sample(FILES[svm_type], 100)
    if kernel == "-t 4":
        precompute()
    flags = f"-s {svm_type} {kernel} -n 0.3 -e 1e-6 -b {probability}"
    ours(f"svm-train {flags} train ours.model")
    theirs(f"svm-train {flags} train theirs.model")
    mine, real = (predict_with_both(ours, theirs, f"{who}.model") for who in ("ours", "theirs"))
    assert np.isclose(mine, real, atol=1e-3).mean() > 0.98
    if probability:
        predict_with_both(ours, theirs, "ours.model", 1)
        predict_with_both(ours, theirs, "theirs.model", 1)


@pytest.mark.parametrize("kernel", KERNELS)
@threadpool_limits.wrap(limits=1, user_api="openmp")  # LIBSVM's threads spin on a busy machine.
def test_one_class_probabilities_cross_both_ways(ours, sample, kernel):
    """Debian's programs are older than this feature, so LIBSVM's Python package judges."""
    sample("heart_scale", 100)
    if kernel == "-t 4":
        precompute()
    y, rows = svmutil.svm_read_problem("train")
    problem = svmutil.svm_problem(y, rows, isKernel=kernel == "-t 4")
    flags = f"-s 2 {kernel} -e 1e-7 -b 1 -q"
    svmutil.svm_save_model("theirs.model", svmutil.svm_train(problem, svmutil.svm_parameter(flags)))
    ours(f"svm-train {flags} train ours.model")
    marks = []
    for model in ("ours.model", "theirs.model"):
        ours(f"svm-predict -b 1 test {model} out")
        labels, _, chances = svmutil.svm_predict(
            *svmutil.svm_read_problem("test"), svmutil.svm_load_model(model), "-b 1 -q"
        )
        assert Path("out").read_text().startswith("label normal outlier\n")
        np.testing.assert_allclose(np.loadtxt("out", skiprows=1), np.c_[labels, chances])
        marks.append(numbers_in(re.search("marks.*", Path(model).read_text())[0]))
    # Rows on the boundary fall to either side of it, which shifts the quantiles a little.
    np.testing.assert_allclose(*marks, atol=0.1 * np.ptp(marks[1]))


@pytest.mark.parametrize("name", ["a9a", "w8a", "svmguide1", "heart_scale"])
def test_default_models_of_the_reference_files_cross(ours, theirs, sample, name):
    sample(name, 400)
    ours("svm-train train")
    theirs("svm-train train theirs.model")
    mine, real = (predict_with_both(ours, theirs, m) for m in ("train.model", "theirs.model"))
    assert (mine == real).mean() > 0.99


@pytest.mark.parametrize("flags", ["-s 0 -w1 2 -w1 1.5", "-s 1", "-s 2", "-s 3 -b 0", "-s 4 -c 3"])
def test_training_prints_libsvms_figures(ours, theirs, sample, flags):
    sample(FILES[int(flags[3])])
    reports = [run(f"svm-train {flags} -e 1e-6 train").out for run in (ours, theirs)]
    mine, real = (
        "\n".join(re.findall(r"^(?:nu|C|epsilon|obj|nSV|Total) .*", r, re.M)) for r in reports
    )
    assert re.sub(r"[-\d.]", "", mine) == re.sub(r"[-\d.]", "", real)
    np.testing.assert_allclose(numbers_in(mine), numbers_in(real), rtol=1e-3, atol=1e-4)
    assert "Optimal: " in reports[0]


@pytest.mark.parametrize("flags", ["-s 0 -c 4", "-s 1", "-s 2", "-s 3 -t 4", "-s 4"])
def test_cross_validation_has_libsvms_folds_and_scores(ours, theirs, sample, flags):
    sample(FILES[int(flags[3])])
    if "-t 4" in flags:
        precompute()
    mine, real = (run(f"svm-train -q -v 4 -e 1e-6 {flags} train").out for run in (ours, theirs))
    assert re.sub(r"[\d.]", "", mine) == re.sub(r"[\d.]", "", real)
    np.testing.assert_allclose(numbers_in(mine), numbers_in(real), rtol=1e-4)
    assert not Path("train.model").exists()


def test_the_laplace_scale_is_libsvms(ours, theirs, sample):
    sample("housing_scale")
    scales = []
    for run in (ours, theirs):
        run("svm-train -s 3 -b 1 -e 1e-6 train")
        scales.append(float(re.search("probA (.*)", Path("train.model").read_text())[1]))
    assert scales[0] == pytest.approx(scales[1], rel=1e-5)


@pytest.mark.parametrize(
    ("text", "flags"),
    [("4 1:1\n4 2:1\n", ""), ("4 1:1\n4.5 2:1\n", "-s 3 -p 9"), ("1\n2\n2\n", "")],
)
def test_degenerate_models_cross(ours, theirs, text, flags):
    Path("train").write_text(text)
    Path("test").write_text("4 1:1\n2 2:3\n")
    ours(f"svm-train {flags} train ours.model")
    theirs(f"svm-train {flags} train theirs.model")
    for model in ("ours.model", "theirs.model"):
        ours(f"svm-predict test {model} ours")
        theirs(f"svm-predict test {model} theirs")
        assert Path("ours").read_text() == Path("theirs").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("svm-train -c 0 data", "ERROR: C <= 0"),
        ("svm-train -s 9 data", "ERROR: unknown svm type"),
        ("svm-train -s 1 -n 0.9 data", "ERROR: specified nu is infeasible"),
        ("svm-train -t 4 data", "ERROR: each row of a precomputed kernel"),
        ("svm-train -g fast data", "Cannot read the number in -g fast"),
        ("svm-train -x 1 data", "Unknown option: -x"),
        ("svm-train -v 1 data", "n-fold cross validation: n must >= 2"),
        ("svm-train data -c 10", "Options come first"),
        ("svm-train data data", "ERROR: Writing data would overwrite an input"),
        ("svm-train data absent/model", "ERROR: absent/model cannot be written"),
        ("svm-scale vast", "ERROR: Scaling the value 0 overflows"),
        ("svm-train absent", "can't open input file absent"),
        ("svm-train halves", "ERROR: a model file's classes are whole numbers"),
        ("svm-train broken", "Wrong input format at line 2"),
        ("svm-predict broken data.model out", "Wrong input format at line 2"),
        ("svm-predict data absent out", "can't open model file absent"),
        ("svm-predict data data out", "ERROR: data is not a model file"),
        ("svm-predict -b 1 data data.model out", "Model does not support probability"),
        ("svm-scale -l 2 data", "inconsistent lower/upper specification"),
        ("svm-scale -s a -r b data", "cannot use -r and -s simultaneously"),
        ("svm-scale -r data data", "ERROR: data is not a usable range file"),
    ],
)
def test_a_failure_names_its_cause_and_touches_no_file(ours, line, message):
    for name, text in {
        "data": "1 1:1\n1 1:2\n1 1:3\n-1 1:-1\n",
        "halves": "0.5 1:1\n1.5 1:2\n",
        "broken": "1 1:1\n1 1=2\n",
        "vast": "1 1:1e308\n1 1:-1e308\n",
        "out": "earlier",
    }.items():
        Path(name).write_text(text)
    ours("svm-train data")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert ours(line, code=1).err.startswith(message)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("flags", ["", "-l 0", "-l -0.375 -u 7 -y -1 2.5"])
@pytest.mark.parametrize("name", ["svmguide1", "housing_scale", "w8a", "dna.scale"])
def test_scaling_gives_identical_bytes(ours, theirs, sample, name, flags):
    sample(name, 300)
    assert (
        ours(f"svm-scale {flags} -s ours train").out
        == theirs(f"svm-scale {flags} -s theirs train").out
    )
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    mine, real = ours("svm-scale -r theirs test"), theirs("svm-scale -r ours test")
    assert mine.out == real.out
    assert re.findall(r"(?:index|#nonzeros) \d+", mine.err) == re.findall(
        r"(?:index|#nonzeros) \d+", real.err
    )


def test_scaling_a_huge_index(ours):
    Path("data").write_text("1 2000000000:4\n2 3:1\n")
    assert ours("svm-scale data").out == "1 3:-1 2000000000:1 \n2 3:1 2000000000:-1 \n"


def test_the_single_executable_serves_grid_py_without_slow_imports(theirs, sample, monkeypatch):
    sample("heart_scale")
    executable = Path(sys.executable).with_name("zerogap-svm-train")
    monkeypatch.setenv("PATH", str(executable.parent), prepend=os.pathsep)  # It runs `python`.
    grid = "svm-grid -log2c 1,1,1 -log2g -5,-5,1 -gnuplot null -out null -svmtrain {} train"
    best = theirs(grid.format(executable)).out.splitlines()[-1]
    assert best == theirs(grid.format(shutil.which("svm-train"))).out.splitlines()[-1]
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = set(theirs(f"{executable} train").err.split())
    assert "numpy" in imported
    assert not imported & {"polars", "rich", "sklearn", "cyclopts", "pandas"}
