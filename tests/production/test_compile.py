"""After `zerogap compile MODEL`, a server compiles nothing. check_full_compile.py has the rest."""

import os
import pickle
import platform
from pathlib import Path

import pytest

import zerogap as zg
from zerogap.cli import main

IS_X86 = platform.machine() in ("x86_64", "AMD64")
TARGET = {
    "NUMBA_CPU_NAME": "x86-64-v3" if IS_X86 else "generic",
    "NUMBA_CPU_FEATURES": "+avx2,+fma" if IS_X86 else "+neon",
}
# Permissions would not stop root.
CONTAINER = """
import errno, os, sys
import llvmlite.binding

def read_only(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        if not isinstance(arguments[0], int) and arguments[0] != os.devnull:
            raise OSError(errno.EROFS, "Read-only file system")

sys.addaudithook(read_only)
features = llvmlite.binding.get_host_cpu_features()
features["rdpid"] = not features.get("rdpid")
llvmlite.binding.get_host_cpu_features = lambda: features
llvmlite.binding.get_host_cpu_name = lambda: "generic"
"""
REQUESTS = """
import pickle
import numpy as np, pandas as pd, polars as pl
from numba.core import event
from scipy import sparse
import zerogap as zg

models, expected, X = pickle.load(open("fitted.pkl", "rb"))
many = np.tile(X, (40, 1))
with event.install_recorder("numba:compile") as compiles:
    for name, model in models.items():
        for served in model, zg.load(f"{name}.zg"):
            for rows in (
                X.tolist(), many, pd.DataFrame(X), pd.DataFrame(many, dtype="float32"),
                pl.DataFrame(X).to_numpy(), sparse.coo_matrix(X), sparse.csc_array(many),
            ):
                found = served.predict(rows)[: len(X)]
                assert np.allclose(found, expected[name]), name
            for rows in X[7:8], X[::-3], (X * 9).astype("int16"), X > 0.5, X.astype("float16"):
                for method in "predict", "decision_function", "predict_log_proba":
                    getattr(served, method, len)(rows)
    assert zg.load("table.zg").predict(zg.datasets.penguins())[0] == "Adelie"
print([started.data["dispatcher"].__name__ for _, started in compiles.buffer])
"""
SAMPLE = "from zerogap.runtime.jit import compiled\n@compiled\ndef doubled(x): return 2 * x\n"
ONE_FUNCTION = """
from zerogap.sample import doubled
print(doubled(21), len(doubled.stats.cache_hits))
"""


def test_a_server_compiles_nothing(python, image, rows, tmp_path):
    X, labels, y = rows
    models = {
        "classes": zg.SVC(probability=True).fit(X, labels.view("uint32")[::4]),
        "ridge": zg.KernelRidge(kernel="laplacian").fit(X, y),
        "centres": zg.SVR(n_centers=9).fit(X.astype("float32"), y),
        "lasso": zg.Lasso(0.01).fit(X, y),
    }
    for name, model in models.items():
        zg.save(model, tmp_path / f"{name}.zg")
    expected = {name: model.predict(X) for name, model in models.items()}
    (tmp_path / "fitted.pkl").write_bytes(pickle.dumps((models, expected, X)))
    table = str(zg.datasets.path("penguins"))
    assert main(["fit", table, "--target", "species", "-o", str(tmp_path / "table.zg")]) == 0

    files, settings = (
        [path.name for path in tmp_path.glob("*.zg")],
        {"NUMBA_CACHE_DIR": ""} | TARGET,
    )
    said = python("-m", "zerogap", "compile", *files, **settings)
    assert str(image) in said and "lasso.zg: compiled no functions" in said
    assert f"NUMBA_CPU_NAME={TARGET['NUMBA_CPU_NAME']}" in said
    for path in image.rglob("*"):
        os.utime(path, (0, 0))
    assert python("-c", CONTAINER + REQUESTS, HOME="/nonexistent", **settings) == "[]\n"


@pytest.mark.parametrize(("folder", "target", "hits"), [("", {}, 0), ("cache", TARGET, 1)])
def test_another_processor_needs_the_target_named(python, image, folder, target, hits):
    (image / "sample.py").write_text(SAMPLE)
    assert python("-c", ONE_FUNCTION, NUMBA_CACHE_DIR=folder, **target) == "42 0\n"
    served = python("-c", CONTAINER + ONE_FUNCTION, NUMBA_CACHE_DIR=folder, **target)
    assert served == f"42 {hits}\n"


def test_code_that_cannot_be_stored_fails_the_build(python, image):
    (image / "sample.py").write_text(SAMPLE)
    code = """
import sys; sys.stderr = sys.stdout
from zerogap.cli import main, workload
from zerogap.sample import doubled
workload.FITS = {"sample": lambda: doubled(1)}
print(main(["compile"]))
"""
    said = python("-c", CONTAINER + code)
    assert "cannot be stored" in said and "NUMBA_CACHE_DIR" in said and said.endswith("1\n")


def test_a_file_that_is_no_model_is_refused(capsys):
    assert main(["compile", str(Path(__file__))]) == 1
    assert "not a model file" in capsys.readouterr().err
