"""Bad input gets one clear `InputError` that names its cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import zerogap as zg
from tests.kernel_svm.problems import ESTIMATORS, blobs

X, y = blobs(20)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def spoilt(values, place, value):
    values = values.astype(float)
    values[place] = value
    return values


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    ("features", "weights", "cause"),
    [
        (spoilt(X, (3, 1), np.nan), None, "NaN.* row 3, column 1"),
        (spoilt(X, (5, 0), -np.inf), None, "infinity at row 5, column 0"),
        (sparse.csr_array(spoilt(X, (3, 1), np.nan)), None, "NaN.* row 3, column 1"),
        (FRAME.astype("Float64").mask(X[3, 1] == FRAME), None, "NaN.* row 3"),
        (pl.DataFrame(spoilt(X, (3, 1), np.nan)).fill_nan(None), None, "NaN.* row 3"),
        (FRAME.assign(b="text"), None, "must hold numbers.*text"),
        (FRAME.assign(b=pd.Timestamp("2020-01-01")), None, "must hold numbers"),
        ([[1, 2], [3]] * 10, None, "X"),
        (X[:0], None, "empty"),
        (X[:, 0], None, "Reshape"),
        (X, spoilt(0 * y + 1, 2, -1), "negative at row 2"),
        (X, spoilt(0 * y + 1, 2, np.nan), "sample_weight contains NaN"),
        (X, 0 * y, "zero for every row"),
        (X, y[:5], "20 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_features_and_weights(name, features, weights, cause):
    with pytest.raises(zg.InputError, match=cause):
        getattr(zg, name)().fit(features, y, weights)


@pytest.mark.parametrize(
    ("name", "targets", "cause"),
    [
        ("SVC", 0 * y, "only one class"),
        ("LinearSVC", ["a"] * 20, "only one class: 'a'"),
        ("SVC", X[:, 0], "continuous"),
        ("SVC", spoilt(y, 4, np.nan), "NaN.* row 4"),
        ("SVC", ["a", "b", None, "a"] * 5, "missing.* row 2"),
        ("SVC", pd.Series(["a", "b", None, "a"] * 5, dtype="string"), "missing.* row 2"),
        ("SVC", np.array(["a", 1] * 10, object), "mix text and numbers"),
        ("SVC", y[:5], "20 rows"),
        ("SVC", None, "y is None"),
        ("SVR", spoilt(y, 4, np.inf), "infinity at row 4"),
        ("SVR", ["a"] * 20, "y must hold numbers"),
        ("SVR", X, "1d"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_targets(name, targets, cause):
    with pytest.raises(zg.InputError, match=cause):
        getattr(zg, name)().fit(X, targets)


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("SVC", "C", 0),
        ("SVC", "C", np.nan),
        ("SVC", "C", "1"),
        ("LinearSVR", "C", np.inf),
        ("SVC", "kernel", "gaussian"),
        ("SVC", "gamma", -1),
        ("SVC", "degree", 2.5),
        ("SVC", "tol", 0),
        ("SVC", "probability", "no"),
        ("SVC", "class_weight", {7: 1}),
        ("SVC", "class_weight", {0: -1}),
        ("SVC", "decision_function_shape", "flat"),
        ("SVC", "random_state", "seed"),
        ("SVC", "n_jobs", 0),
        ("SVC", "n_jobs", "all"),
        ("SVC", "max_time", -1),
        ("SVC", "device", "tpu"),
        ("NuSVC", "nu", 1.5),
        ("SVR", "epsilon", -1),
        ("LinearSVC", "multi_class", "crammer_singer"),
        ("LinearSVC", "dual", "primal"),
        ("LinearSVC", "device", "tpu"),
        ("LinearSVR", "loss", "hinge"),
    ],
    ids=str,
)
def test_a_bad_parameter_is_refused_by_name(name, parameter, value):
    with pytest.raises(zg.InputError, match=parameter):
        getattr(zg, name)(**{parameter: value}).fit(X, y)


def test_an_infeasible_nu_is_refused_with_the_largest_that_works():
    with pytest.raises(zg.InputError, match=r"nu.*infeasible.*0\.2"):
        zg.NuSVC(nu=0.5).fit(X, np.arange(20) < 2)


def test_coefficients_of_another_shape_are_refused():
    model = zg.SVC().fit(X, y)
    model.dual_coef_ = model.dual_coef_[:, 1:]
    with pytest.raises(zg.InputError, match="shapes"):
        model.predict(X)


def test_a_precomputed_kernel_must_be_square():
    with pytest.raises(zg.InputError, match="square"):
        zg.SVC(kernel="precomputed").fit(X, y)


@pytest.mark.parametrize(
    "model", [zg.SVC(), zg.SVC(kernel="poly", gamma=1), zg.SVR(kernel="linear")], ids=str
)
def test_values_that_overflow_are_refused(model):
    with pytest.raises(zg.InputError, match=r"(overflows|square): scale the"):
        model.fit(X * 1e200, y)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_bad_rows_to_predict(name):
    model = getattr(zg, name)().fit(FRAME, y)
    for rows, cause in [
        (FRAME.rename(columns={"b": "z"}), "(?s)unseen.*- z.*missing.*- b"),
        (FRAME[list("dcba")], "same order"),
        (FRAME.assign(c=np.nan), "NaN.* row 0, column 2"),
    ]:
        with pytest.raises(zg.InputError, match=cause):
            model.predict(rows)
    with pytest.raises(zg.InputError, match=f"X has 3 features, but {name} is expecting 4"):
        model.fit(X, y).predict(X[:, :3])


def test_an_asymmetric_kernel_is_refused_but_not_one_of_float32():
    K = X @ X.T
    assert zg.SVC(kernel="precomputed").fit(K + 1e-7 * np.triu(K), y).certificate_.ok
    K[2, 7] += 0.5
    with pytest.raises(zg.InputError, match=r"symmetric, but K\[(2, 7|7, 2)\]"):
        zg.SVC(kernel="precomputed").fit(K, y)
    with pytest.raises(zg.InputError, match=r"NaN.* row 3, column 1"):
        zg.SVC(kernel="precomputed").fit(spoilt(K, (3, 1), np.nan), y)


@pytest.mark.parametrize(
    ("features", "labels", "cause"),
    [
        (np.ma.masked_equal(X, X[3, 1]), y, "NaN.* row 3, column 1"),
        (sparse.csr_array((y + 1.0, y * 9, np.arange(21)), shape=(20, 4)), y, "outside its"),
        (X, ["a", "b", np.nan, "a"] * 5, "NaN.* row 2"),
        (X, X[:, 0].astype(object), "continuous"),
    ],
)
def test_faults_that_a_conversion_would_hide(features, labels, cause):
    with pytest.raises(zg.InputError, match=cause):
        zg.SVC().fit(features, labels)
