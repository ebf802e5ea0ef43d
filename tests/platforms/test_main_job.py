"""The main job, from Python and as commands, against scikit-learn's LIBSVM and NumPy's LAPACK.

Every platform runs this file, so it needs no extra and no reference data, and starts no process.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.svm import SVC

import zerogap as zg
from zerogap.cli import main

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1200, 5))
AMOUNTS = X @ [1.0, -2.0, 0.5, 0.0, 3.0] + 4 + RANDOM.normal(size=len(X))
LABELS = np.where(X[:, 0] * X[:, 1] + 0.3 * RANDOM.normal(size=len(X)) > 0, 1, -1)
DESIGN = np.column_stack([np.ones(len(X)), X])
COEFFICIENTS, (SQUARES,), *_ = np.linalg.lstsq(DESIGN, AMOUNTS, rcond=None)


@pytest.fixture(scope="module")
def decisions():
    return SVC(C=2, gamma=0.25, tol=1e-8).fit(X, LABELS).decision_function(X)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder whose name is not plain, and gives what it printed."""
    (folder := tmp_path / "données [1] 자료").mkdir()
    monkeypatch.chdir(folder)

    def run(line, code=0):
        result, (out, err) = main(line.split()), capsys.readouterr()
        assert result == code, err
        return out

    return run


def write_csv(name, target):
    frame = pd.DataFrame(X, columns=["a", "b", "c", "größe", "길이"]).assign(y=target)
    frame.to_csv(name, index=False, lineterminator="\r\n")


def test_a_kernel_svm_in_python(decisions, tmp_path):
    model = zg.SVC(C=2, gamma=0.25, tol=1e-6, n_jobs=2).fit(X, LABELS)
    assert_allclose(model.decision_function(X), decisions, atol=1e-4)
    assert zg.verify(model, X, LABELS).ok
    assert not zg.verify(model, X, LABELS[::-1]).ok
    assert zg.explain(model, X, LABELS).ok
    for _ in range(2):  # The second replaces a file that has been read.
        zg.save(model, tmp_path / "model.zg")
        assert np.array_equal(zg.load(tmp_path / "model.zg").predict(X), model.predict(X))


def test_least_squares_in_python():
    model = zg.LinearRegression().fit(X, AMOUNTS)
    assert_allclose([model.intercept_, *model.coef_], COEFFICIENTS, atol=1e-12)
    assert zg.verify(model, X, AMOUNTS).ok
    fit = zg.ols("y ~ a + b + c + d + e", pd.DataFrame(X, columns=[*"abcde"]).assign(y=AMOUNTS))
    variances = np.diag(np.linalg.inv(DESIGN.T @ DESIGN)) * SQUARES / (len(X) - 6)
    assert_allclose(fit.bse, np.sqrt(variances), rtol=1e-10)


def test_a_classifier_of_a_csv_file(run, decisions):
    write_csv("rows.csv", np.where(LABELS > 0, "예", "no"))
    write_csv("other.csv", np.where(LABELS[::-1] > 0, "예", "no"))
    run("fit rows.csv -t y -C 2 --gamma 0.25 --tol 1e-6 --no-standardise -o model.zg")
    assert "Optimal" in run("verify model.zg rows.csv")
    run("verify model.zg other.csv", code=1)
    run("predict model.zg rows.csv -o out.csv")
    assert (
        pd.read_csv("out.csv").iloc[:, 0].tolist() == np.where(decisions > 0, "예", "no").tolist()
    )
    assert "support vectors" in run("explain model.zg rows.csv")


def test_a_regression_of_a_csv_file(run):
    write_csv("rows.csv", AMOUNTS)
    assert "길이" in run("fit rows.csv -t y -o model.zg")
    assert "Optimal" in run("verify model.zg rows.csv")
    run("predict model.zg *.csv -o out.tsv")
    assert_allclose(pd.read_csv("out.tsv").iloc[:, 0], DESIGN @ COEFFICIENTS, atol=1e-10)
    assert "normal equations" in run("explain model.zg rows.csv")


def test_libsvm_files(run, decisions):
    pairs = [" ".join(f"{j}:{x:.17g}" for j, x in enumerate(row, 1)) for row in X]
    Path("train").write_text("".join(map("{} {}\n".format, LABELS, pairs)))
    Path("test").write_text("".join(map("nan {}\n".format, pairs)))
    run("svm-train -c 2 -g 0.25 -e 1e-6 train model")
    run("svm-predict test model out")
    assert np.array_equal(np.loadtxt("out"), np.sign(decisions))
