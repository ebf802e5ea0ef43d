"""Predictions are made a batch at a time, so that many classes need little memory."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.sparse import csr_array
from sklearn import svm

import zerogap as zg
from zerogap.cli import main, predictions


def products(A, B):
    return A @ B.T


def classes(count, rows_each=3):
    rng, y = np.random.default_rng(0), np.arange(count).repeat(rows_each)
    return rng.normal(size=(count, 5))[y] * 3 + rng.normal(size=(len(y), 5)), y


def traced(function, *arguments):
    """The result, and the most megabytes that were held on the way to it."""
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (zg.SVC(n_jobs=2, probability=True), 10_000),
        (zg.SVC(kernel="linear"), 10_000),
        (zg.SVC(kernel=products), 10_000),
        (zg.LinearSVC(), 200_000),
    ],
    ids=["rbf", "linear", "callable", "LinearSVC"],
)
def test_all_the_decisions_are_never_held_at_once(model, rows):
    model.fit(*classes(40))
    X = np.random.default_rng(1).integers(-5, 6, size=(rows, 5))
    for method in ("predict", "decision_function", "predict_proba")[
        : 2 + hasattr(model, "predict_proba")
    ]:
        apply = getattr(model, method)
        alone = np.concatenate([apply(X[[row]] * 1.0) for row in range(0, rows, rows // 20)])
        together, megabytes = traced(apply, X)
        assert megabytes - together.nbytes / 1e6 < 30  # The decisions would take over 60.
        assert together[:: rows // 20] == approx(alone, abs=1e-11)


def test_a_million_rows_of_a_hundred_classes():
    X, y = classes(100, rows_each=1)
    model = zg.LinearSVC().fit(X, y)
    predicted, megabytes = traced(model.predict, np.tile(X, (10_000, 1)))
    assert megabytes - predicted.nbytes / 1e6 < 300  # The scores would take 800.
    expected = (X @ model.coef_.T + model.intercept_).argmax(axis=1)
    assert np.array_equal(predicted, np.tile(expected, 10_000))


def test_the_command_line_fits_very_many_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = classes(150, rows_each=20)
    table = pl.DataFrame(X, list("abcde")).with_columns(kind=pl.Series([f"k{k}" for k in y]))
    table.write_csv("all.csv")
    _, megabytes = traced(main, ["fit", "all.csv", "-t", "kind", "-o", "m.zg"])
    assert megabytes < 130  # A number for each row and pair of classes would take 268.
    assert zg.load("m.zg").model_.certificate.ok


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_batches_give_scikit_learns_decisions(kernel, store):
    X, y = classes(30)
    new = np.random.default_rng(1).normal(size=(3000, 5)) * 3
    if kernel == "precomputed":
        X, new = X @ X.T, new @ X.T
    options = {"kernel": kernel, "tol": 1e-9, "C": 10, "decision_function_shape": "ovo"}
    found = zg.SVC(**options).fit(store(X), y).decision_function(store(new))
    assert np.abs(found - svm.SVC(**options).fit(X, y).decision_function(new)).max() < 1e-2


def test_a_linear_fit_and_its_proof_never_unfold_the_coefficients():
    X, y = classes(100, rows_each=20)
    model = zg.SVC(kernel="linear").fit(X[:200], y[:200])
    _, megabytes = traced(model.fit, X, y)
    assert megabytes < model.model_.dual_coef.shape[1] * 4950 * 8 / 1e6 / 2
    assert zg.verify(model, X, y).ok
    assert "coefficients" not in vars(model.model_)


@pytest.mark.parametrize("model", [zg.SVC(kernel="linear", C=100), zg.LinearSVC(C=100)], ids=str)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_plane_that_overflows_names_no_class(model):
    model.fit([[0, 0.1], [0.1, 0]], [0, 1])
    with pytest.raises(zg.InputError, match="overflows"):
        model.predict([[1e308, 1e308]])


def test_the_command_line_writes_wide_results_in_pieces(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = classes(8, rows_each=10)
    table = pl.DataFrame(X, list("abcde")).with_columns(kind=pl.Series([f"k{k}" for k in y]))
    table.write_csv("all.csv")
    table.with_columns(table["a"].scatter(57, None)).write_csv("gap.csv")
    main(["fit", "all.csv", "-t", "kind", "--probability", "--drop-missing", "-o", "m.zg"])
    command = ["predict", "m.zg", "gap.csv", "--scores", "--probabilities", "--keep", "kind"]
    capsys.readouterr()
    main(command)
    whole = capsys.readouterr()
    monkeypatch.setattr(predictions, "CELLS_PER_BATCH", 200)
    main(command)
    assert capsys.readouterr() == whole
    assert whole.out.count("\n") == 81
    assert "line 59" in whole.err
