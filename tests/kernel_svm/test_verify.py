"""`zg.verify` accepts what is optimal and nothing else, whoever fitted it."""

import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from sklearn import linear_model, svm

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import ESTIMATORS, KERNEL_ESTIMATORS, blobs, data_for, scores
from zerogap.cli import main

EVERY_KIND = [*ESTIMATORS, "LinearRegression", "Ridge"]


def fitted(library, name, **parameters):
    X, y = data_for(name, 300, classes=3)
    return getattr(library, name)(**parameters).fit(X, y), X, y


@pytest.mark.parametrize("name", EVERY_KIND)
def test_an_estimator_and_its_core_model_pass(name):
    model, X, y = fitted(zg, name)
    assert zg.verify(model, X, y).ok
    assert zg.verify(model.model_, X, y) == zg.verify(model, X, y)


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_the_figures_are_the_fits_own(name):
    model, X, y = fitted(zg, name)
    for found, claimed in zip(zg.verify(model, X, y), model.certificate_, strict=True):
        assert (found.primal, found.dual) == approx((claimed.primal, claimed.dual), rel=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("edit", ["scale", "one entry", "intercept"])
@pytest.mark.parametrize("name", EVERY_KIND)
def test_altered_coefficients_fail_and_predictions_follow_them(name, edit, classes):
    X, y = data_for(name, 120, classes=classes)
    model = getattr(zg, name)().fit(X, y)
    before, field = scores(model, X), "dual_coef_" if name in KERNEL_ESTIMATORS else "coef_"
    if edit == "scale":
        setattr(model, field, getattr(model, field) * 1.2)
    elif edit == "one entry":
        getattr(model, field).flat[0] += 0.3
    else:
        model.intercept_ += 0.3
    assert not zg.verify(model, X, y).ok
    assert not np.allclose(scores(model, X), before)


@pytest.mark.parametrize("name", EVERY_KIND)
def test_other_data_fails(name):
    model, X, y = fitted(zg, name)
    assert not zg.verify(model, *data_for(name, 300, classes=3, seed=1)).ok
    assert not zg.verify(model, X[:200], y[:200]).ok
    assert not zg.verify(model, X, y, 1 + (X[:, 0] > 0)).ok
    assert not zg.verify(model, np.r_[X, X[:30] + 3], np.r_[y, y[30:60]]).ok
    assert name == "OneClassSVM" or not zg.verify(model, X, np.roll(y, 1)).ok


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_scikit_learns_models_are_judged_as_our_independent_code_judges_them(name, kernel, storage):
    X, y = data_for(name, 150, classes=3)
    X, weights = storage(X + 1), np.arange(150) % 4
    model = getattr(svm, name)(kernel=kernel, tol=1e-4).fit(X, y, weights).set_params(tol=1e-2)
    assert zg.verify(model, X, y, weights).ok
    assert not zg.verify(model, X, y).ok
    if name != "NuSVC":  # Whose violation we count in the units of the margin.
        assert zg.verify(model.fit(X, y), X, y).kkt_violation == approx(
            kkt_violation(model, X, y), rel=1e-3, abs=1e-9
        )


@pytest.mark.parametrize("kernel", ["rbf", "precomputed", lambda A, B: A @ B.T])
def test_a_binary_model_of_scikit_learns_passes_until_it_is_altered(kernel):
    X, y = blobs(100)
    X, y = X @ X.T if kernel == "precomputed" else X, np.array(["no", "yes"])[y]
    model = svm.SVC(kernel=kernel, class_weight={"yes": 2}, tol=1e-5).fit(X, y).set_params(tol=1e-3)
    assert zg.verify(model, X, y).ok
    model.dual_coef_ *= 0.9
    assert not zg.verify(model, X, y).ok


def test_scikit_learns_false_success_at_a_large_c_is_exposed(svmguide1):
    X, y = (part[::6] for part in svmguide1)
    model = svm.SVC(C=1e6, gamma=0.1).fit(X, y)
    assert model.fit_status_ == 0
    assert not zg.verify(model, X, y).ok


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (zg.SVC(), "not fitted"),
        (svm.SVC(), "not fitted"),
        (linear_model.Lasso().fit(*blobs(10)), "got Lasso"),
        ("model.zg", "got str"),
    ],
)
def test_what_cannot_be_verified_is_named(model, cause):
    with pytest.raises(zg.InputError, match=cause):
        zg.verify(model, *blobs(10))


@pytest.mark.parametrize("target", ["species", "body_mass_g"])
def test_a_model_of_a_table_with_gaps(target, tmp_path):
    path, table = zg.datasets.path("penguins"), zg.datasets.penguins()
    assert main(["fit", str(path), "--target", target, "-o", str(tmp_path / "model.zg")]) == 0
    model = zg.load(tmp_path / "model.zg")
    assert zg.verify(model, path).ok
    assert zg.verify(model, table.drop(target), table[target]).ok
    assert not zg.verify(model, table[:200]).ok


def test_columns_in_another_order_are_refused():
    frame = zg.datasets.houses().select("area", "rooms")
    with pytest.raises(zg.InputError, match="columns"):
        zg.verify(zg.SVR().fit(frame, range(4)), frame.select("rooms", "area"), range(4))


def test_targets_are_needed_except_by_a_one_class_model():
    model, X, _ = fitted(zg, "OneClassSVM")
    assert zg.verify(model, X).ok
    with pytest.raises(zg.InputError, match="needs y"):
        zg.verify(*fitted(zg, "SVR")[:2])


def test_verify_does_not_import_scikit_learn():
    program = "import sys, zerogap; zerogap.verify; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_an_intercept_that_is_no_number_fails(name):
    model, X, y = fitted(zg, name)
    model.intercept_[-1] = np.nan
    assert not zg.verify(model, X, y).ok
