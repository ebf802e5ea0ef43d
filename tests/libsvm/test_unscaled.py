"""On unscaled columns a linear kernel's Σ coefficient·vector cancels to noise."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import zerogap as zg
from zerogap.formats.libsvm import libsvm_file


def households(n_rows, n_classes=2):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n_rows, 4))
    X = (Z * [2e4, 10, 1, 1e5] + [5e4, 40, 0, 3e5]).round()
    X[:, 2] = Z[:, 2] > 0
    scores = Z @ [1, 0.5, 0.5, -1] + rng.normal(size=n_rows)
    y = scores.argsort().argsort() * n_classes // n_rows
    dump_svmlight_file(X, y, "train", zero_based=False)
    return X, y


@pytest.mark.parametrize(("n_rows", "n_classes"), [(3000, 2), (600, 3), (300, 10)])
def test_the_file_predicts_as_the_fit_does_and_verifies(ours, theirs, n_rows, n_classes):
    X, y = households(n_rows, n_classes)
    model = zg.SVC(kernel="linear", C=100, break_ties=False).fit(X, y)
    wins = np.sort(model.decision_function(X).round().reshape(n_rows, -1))
    untied = wins[:, -1] > wins[:, -2] if n_classes > 2 else slice(None)
    zg.save(model, "saved.zg")
    ours("export saved.zg --to libsvm")
    assert "Optimal" in ours("svm-train -t 0 -c 100 train").out
    for path in ("saved.model", "train.model"):
        theirs(f"svm-predict train {path} out")
        assert np.array_equal(np.loadtxt("out")[untied], model.predict(X)[untied])
        assert "C = 100" in ours(f"verify {path} train").out
    text = Path("train.model").read_text()
    Path("wrong").write_text(re.sub(r"rho (\S+)", lambda m: f"rho {float(m[1]) + 0.05}", text))
    ours("verify wrong train", code=1)


def test_scaled_columns_keep_libsvms_own_layout(ours, theirs, sample):
    sample("heart_scale")
    bodies = []
    for run in (ours, theirs):
        run("svm-train -t 0 -e 1e-7 train")
        bodies.append(np.loadtxt("train.model", skiprows=8, usecols=0))
    np.testing.assert_allclose(*bodies, atol=1e-4)


def test_an_edit_changes_only_what_was_edited():
    X, y = households(3000)
    model = zg.SVC(kernel="linear", C=100).fit(X, y)
    before = model.decision_function(X)
    model.intercept_ += 0.25
    np.testing.assert_allclose(model.decision_function(X), before + 0.25, atol=1e-12)
    model.dual_coef_, model.intercept_ = -3 * model.dual_coef_, -3 * model.intercept_
    before = -3 * (before + 0.25)
    np.testing.assert_allclose(model.decision_function(X), before, atol=1e-12)
    model.dual_coef_[0, 0] += 2.0**-36
    after = before + 2.0**-36 * X @ model.support_vectors_[0]
    np.testing.assert_allclose(model.decision_function(X), after, atol=1e-2)


def test_a_file_that_would_predict_otherwise_replaces_nothing(ours, monkeypatch):
    households(3000)
    Path("model").write_text("earlier")
    monkeypatch.setattr(libsvm_file, "with_planes_as_vectors", lambda model: model)
    assert "would not predict" in ours("svm-train -t 0 -c 100 train model", code=1).err
    assert Path("model").read_text() == "earlier"
