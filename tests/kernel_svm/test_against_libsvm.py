"""Each formulation and kernel against the real LIBSVM, on real files."""

import numpy as np
import pytest
from libsvm import svm, svmutil
from pytest import approx
from threadpoolctl import threadpool_limits

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import MUST_CONVERGE

pytestmark = MUST_CONVERGE
TYPES = ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"]
KERNELS = ["linear", "poly", "rbf", "sigmoid"]


@pytest.fixture(autouse=True, scope="module")
def one_openmp_thread():
    """On a busy machine, LIBSVM's threads spin for minutes waiting for each other."""
    with threadpool_limits(1, "openmp"):
        yield


def as_dicts(X):
    rows = X.tolil()
    return [
        {j + 1: x for j, x in zip(*row, strict=True)}
        for row in zip(rows.rows, rows.data, strict=True)
    ]


def libsvm_decisions(model, X, y):
    """With the rows sorted by label, so that its classes have our order."""
    order = np.argsort(y, kind="stable")
    labels = np.unique(y, return_inverse=True)[1] if hasattr(model, "classes_") else y
    flags = {"c": "C", "n": "nu", "p": "epsilon", "d": "degree", "r": "coef0", "e": "tol"}
    options = [
        f"-{flag} {getattr(model, key)}" for flag, key in flags.items() if hasattr(model, key)
    ]
    options += [f"-q -s {TYPES.index(type(model).__name__)} -t {KERNELS.index(model.kernel)}"]
    trained = svmutil.svm_train(labels[order], as_dicts(X[order]), " ".join(options))
    # svmutil.svm_predict overruns its buffer for a ν-SVC of more than two classes.
    decisions = np.empty((X[:500].shape[0], len(model.intercept_)))
    for row, values in zip(as_dicts(X[:500]), decisions, strict=True):
        nodes, _ = svm.gen_svm_nodearray(row)
        svm.libsvm.svm_predict_values(trained, nodes, np.ctypeslib.as_ctypes(values))
    return decisions


def assert_agreement(model, X, y, within):
    expected = libsvm_decisions(model.fit(X, y), X, y)
    if hasattr(model, "classes_"):
        found = model.set_params(decision_function_shape="ovo").decision_function(X[:500])
        found = -found if found.ndim == 1 else found
    else:
        found = getattr(model, "decision_function", model.predict)(X[:500])
    assert found.ravel() == approx(expected.ravel(), abs=within * max(1, np.abs(expected).max()))
    assert kkt_violation(model, X, y) <= model.tol


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", TYPES)
def test_every_type_and_kernel(libsvm_file, name, kernel):
    X, y = libsvm_file("housing_scale" if name.endswith("SVR") else "heart_scale")
    assert_agreement(getattr(zg, name)(kernel=kernel, gamma="auto", tol=1e-6), X, y, within=1e-3)


@pytest.mark.parametrize(
    ("file", "rows", "name", "parameters"),
    [
        ("dna.scale", 2000, "SVC", {"C": 8}),
        ("dna.scale", 1000, "NuSVC", {"nu": 0.3}),
        ("dna.scale", 1000, "SVC", {"kernel": "linear", "C": 0.1}),
        ("svmguide1", 3089, "SVC", {}),
        ("a9a", 4000, "SVC", {}),
        ("a9a", 3000, "OneClassSVM", {"nu": 0.2}),
        ("a9a", 2000, "NuSVR", {}),
        ("w8a", 4000, "SVC", {"C": 100}),
        ("w8a", 3000, "SVR", {"C": 10}),
    ],
    ids=str,
)
def test_larger_files_at_the_default_tolerance(libsvm_file, file, rows, name, parameters):
    X, y = libsvm_file(file)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    model = getattr(zg, name)(gamma="auto", **parameters)
    assert_agreement(model, X[chosen], y[chosen], within=0.02)
