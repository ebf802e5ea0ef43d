"""Each row of the table of kernels, through everything that reads it, against plain NumPy.

A new kernel needs only its formula here.
"""

import re
import subprocess
import sys

import array_api_strict
import numpy as np
import onnxruntime
import pytest
from libsvm import svmutil
from scipy import sparse
from sklearn import svm

import zerogap as zg
from zerogap.cli import main
from zerogap.kernels.functions import Kernel
from zerogap.kernels.specs import KERNEL_NAMES, KERNELS
from zerogap.runtime import device

GAMMA, DEGREE, COEF0 = 0.125, 2, 0.25
# Of rows x and z, with the features on the last axis.
FORMULAS = {
    "linear": lambda x, z: (x * z).sum(-1),
    "poly": lambda x, z: (GAMMA * (x * z).sum(-1) + COEF0) ** DEGREE,
    "rbf": lambda x, z: np.exp(-GAMMA * ((x - z) ** 2).sum(-1)),
    "sigmoid": lambda x, z: np.tanh(GAMMA * (x * z).sum(-1) + COEF0),
    "laplacian": lambda x, z: np.exp(-GAMMA * np.abs(x - z).sum(-1)),
    "chi2": lambda x, z: np.exp(-GAMMA * ratio((x - z) ** 2, x + z).sum(-1)),
    "tanimoto": lambda x, z: ratio((x * z).sum(-1), (x * x + z * z - x * z).sum(-1)),
    "cosine": lambda x, z: ratio((x * z).sum(-1), np.sqrt((x * x).sum(-1) * (z * z).sum(-1))),
}


def ratio(above, below):
    return above / np.where(below == 0, 1, below)


@pytest.fixture(params=KERNELS)
def name(request):
    return request.param


def matrix(name, A, B):
    return np.array([FORMULAS[name](x, B) for x in A])


def parameters(name):
    values = {"gamma": GAMMA, "degree": DEGREE, "coef0": COEF0}
    return {"kernel": name} | {key: values[key] for key in KERNELS[name].parameters}


def problem(n_rows=120, width=3, density=1.0):
    """No entry is negative, as some kernels require."""
    X = (
        sparse.random_array(
            (n_rows, width), density=density, random_state=np.random.default_rng(0)
        ).toarray()
        * 2
    )
    scores = X @ np.cos(np.arange(width)) + np.random.default_rng(0).normal(0, 0.3, n_rows)
    return X, (scores > np.median(scores)).astype(int)


def decisions(name, model, X, rows):
    """Of a fitted SVC, from its coefficients and the formula."""
    coefficients = sparse.csr_array(model.dual_coef_).toarray()[0]
    return matrix(name, rows, X[model.support_]) @ coefficients + model.intercept_[0]


def assert_optimal(name, model, X, y):
    """The KKT conditions, with the formula's values."""
    margins = (2 * y - 1) * decisions(name, model, X, X)
    alpha = np.zeros(len(X))
    alpha[model.support_] = np.abs(sparse.csr_array(model.dual_coef_).toarray()[0])
    assert margins[alpha < model.C].min(initial=np.inf) >= 1 - model.tol
    assert margins[alpha > 0].max() <= 1 + model.tol


def export(model, path, to):
    zg.save(model, stored := path.with_suffix(".zg"))
    return main(["export", str(stored), "--to", to, "--output", str(path)])


def test_the_table_is_whole():
    assert set(FORMULAS) == set(KERNELS)
    assert len({spec.code for spec in KERNELS.values()}) == len(KERNELS)
    bases = {spec.base for spec in KERNELS.values()}
    assert len({base.code for base in bases}) == len(bases)


def test_docstrings_name_every_kernel():
    public = [getattr(zg, name) for name in zg.__all__]
    takers = [c for c in public if hasattr(c, "get_params") and "kernel" in c().get_params()]
    assert zg.SVC in takers
    for estimator in takers:
        entry = re.search(r"kernel : .*?\n\s*\w+ : ", estimator.__doc__, re.DOTALL)[0]
        assert set(re.findall(r'"(\w+)"', entry)) == set(KERNEL_NAMES)


def test_the_table_imports_no_heavy_library():
    code = "import sys, zerogap.kernels.specs; assert not {'numpy', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_a_row_declares(name):
    spec, (X, _) = KERNELS[name], problem(40)
    K, bases = matrix(name, X, X), spec.base.term(np, X[:, None], X).sum(-1)
    if spec.is_psd(COEF0):
        assert np.linalg.eigvalsh(K).min() > -1e-12 * K.max()
    assert np.allclose(matrix(name, X + 1, X + 1), K) == spec.base.is_shift_invariant
    assert np.allclose(bases.diagonal(), 0) == spec.base.is_distance
    doubled = spec.base.term(np, 2 * X[:, None], 2 * X).sum(-1)
    np.testing.assert_allclose(doubled, 2**spec.base.power * bases)
    if spec.half_at is not None:
        far = np.array([(spec.half_at / GAMMA) ** (1 / spec.base.power)])
        assert FORMULAS[name](np.zeros(1), far) == pytest.approx(0.5)


# A small problem, one whose rows come on demand, one whose rows are cached, and a sparse one.
@pytest.mark.parametrize("shape", [(120, 3, 1), (700, 3, 1), (300, 110, 0.3), (300, 600, 0.02)])
def test_the_processor(name, shape):
    X, y = problem(*shape)
    rows = sparse.csr_array(X) if shape[2] < 0.1 else X
    values = Kernel(name, GAMMA, DEGREE, COEF0)(rows, rows[:20])
    np.testing.assert_allclose(values, matrix(name, X, X[:20]), rtol=1e-12, atol=1e-13)
    model = zg.SVC(**parameters(name)).fit(rows, y)
    assert_optimal(name, model, X, y)
    expected = decisions(name, model, X, X)
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-10)


def test_a_device(name, monkeypatch):
    stand_in = device.Device(array_api_strict, array_api_strict.Device("device1"))
    monkeypatch.setitem(device.DEVICES, "cuda", lambda: stand_in)
    X, y = problem(700)
    model = zg.SVC(**parameters(name), device="cuda").fit(X, y)
    assert_optimal(name, model, X, y)
    np.testing.assert_allclose(model.decision_function(X), decisions(name, model, X, X), atol=1e-10)


def test_a_saved_model(name, tmp_path):
    X, y = problem()
    model = zg.SVC(**parameters(name)).fit(X, y)
    zg.save(model, tmp_path / "model.zg")
    loaded = zg.load(tmp_path / "model.zg")
    expected = decisions(name, model, X, X + 0.1)
    np.testing.assert_allclose(loaded.decision_function(X + 0.1), expected, atol=1e-10)
    assert zg.verify(loaded, X, y).ok


def test_onnx(name, tmp_path):
    X, y = problem()
    model = zg.SVC(**parameters(name)).fit(X, y)
    assert export(model, tmp_path / "model.onnx", "onnx") == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (scores,) = session.run(["scores"], {"X": X + 0.1})
    np.testing.assert_allclose(scores.ravel(), decisions(name, model, X, X + 0.1), atol=1e-10)


def test_libsvm_files(name, tmp_path, capsys):
    X, y = problem()
    model, path = zg.SVC(**parameters(name)).fit(X, y), tmp_path / "model.txt"
    if KERNELS[name].libsvm_name is None:
        assert export(model, path, "libsvm") != 0
        assert name in capsys.readouterr().err.lower()
        return
    assert export(model, path, "libsvm") == 0
    labels, *_ = svmutil.svm_predict([], X, svmutil.svm_load_model(str(path)), "-q")
    np.testing.assert_array_equal(labels, decisions(name, model, X, X) > 0)


def test_the_explanation(name):
    X, y = problem(30)
    text = str(zg.explain(zg.SVC(**parameters(name)).fit(X, y), X, y))
    formulas = {other: spec.text.format(degree="²") for other, spec in KERNELS.items()}
    del formulas["linear"]  # Its explanation is of a plane.
    assert [other for other in formulas if formulas[other] in text] == (
        [] if name == "linear" else [name]
    )


def test_tuning(name):
    X, y = problem()
    fixed = {key: value for key, value in parameters(name).items() if key != "gamma"}
    takes_gamma = "gamma" in KERNELS[name].parameters
    searched = zg.SVCCV(**fixed, Cs=2, cv=2).fit(X, y)
    assert ("gamma" in searched.best_params_) == takes_gamma

    train, test = np.arange(80), np.arange(80, 120)
    grid = {"Cs": [0.5, 2.0], "cv": [(train, test)], "tol": 1e-6}
    if takes_gamma:
        grid["gammas"] = [GAMMA]
    scores = zg.SVCCV(**fixed, **grid).fit(X, y).cv_results_["mean_test_score"]
    K = matrix(name, X, X[train])
    expected = [
        svm.SVC(kernel="precomputed", C=C, tol=1e-6).fit(K[train], y[train]).score(K[test], y[test])
        for C in grid["Cs"]
    ]
    np.testing.assert_allclose(scores, expected)


def test_the_command_line(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = problem()
    np.savetxt("rows.csv", np.c_[X, y], "%.17g", ",", header="a,b,c,y", comments="")
    fit = ["fit", "rows.csv", "--target", "y", "--model", "svc", "--no-standardise"]
    options = [f"--{key}={value}" for key, value in parameters(name).items()]
    assert main([*fit, *options, "--output", "model.zg"]) == 0
    assert ("gamma = " in capsys.readouterr().out) == ("gamma" in KERNELS[name].parameters)
    model = zg.SVC(**parameters(name)).fit(X, y)
    scores = zg.load("model.zg").decision_function(dict(zip("abc", X.T, strict=True)))
    np.testing.assert_allclose(np.ravel(scores), decisions(name, model, X, X), atol=1e-8)
    for unused in {"gamma", "degree", "coef0"} - set(KERNELS[name].parameters):
        assert main([*fit, f"--kernel={name}", f"--{unused}=2"]) != 0
        assert unused in capsys.readouterr().err
