import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

import zerogap
from zerogap.runtime.jit import compiled, fastmath

SOURCE = """
from zerogap.runtime.jit import compiled

@compiled
def doubled(x):
    return 2 * x
"""
DAMAGES = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "noise": lambda content: content[::-1],
}


@pytest.fixture
def hits(tmp_path, monkeypatch):
    """Imports a compiled function anew, calls it, and tells whether the cache served it."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (path := tmp_path / "sample.py").write_text(SOURCE)

    def call():
        module = importlib.util.module_from_spec(
            importlib.util.spec_from_file_location("sample", path)
        )
        monkeypatch.setitem(sys.modules, "sample", module)
        module.__loader__.exec_module(module)
        assert (module.doubled(21), module.doubled(0.25)) == (42, 0.5)
        return len(module.doubled.stats.cache_hits) == 2

    assert not call() and call()
    return call


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_compiled_again_and_replaced(hits, tmp_path, suffix, damage):
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert not hits() and hits()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_that_cannot_be_written_is_done_without(hits, tmp_path, suffix):
    for path in list(tmp_path.rglob(f"*.{suffix}")):
        path.unlink()
        path.mkdir()  # Permissions would not stop root.
    assert not hits() and not hits()
    assert not list(tmp_path.rglob("*.tmp.*"))


def test_machine_code_with_a_wrong_byte_never_runs(hits, tmp_path):
    for path in tmp_path.rglob("*.nbc"):
        content = bytearray(path.read_bytes())
        content[len(content) // 8] ^= 0xFF
        path.write_bytes(content)
    assert not hits() and hits()


def test_one_signatures_code_never_serves_another(hits, tmp_path):
    first, second = tmp_path.rglob("*.nbc")
    shutil.copy(first, second)
    assert not hits() and hits()


def test_an_upgrade_of_another_file_replaces_the_machine_code(run_python, tmp_path):
    package, unwanted = tmp_path / "zerogap", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(zerogap.__file__).parent, package, ignore=unwanted)
    sample = "from zerogap.constants import FACTOR\n" + SOURCE.replace("2 * x", "FACTOR * x")
    code = "from zerogap.sample import doubled; print(doubled(1), len(doubled.stats.cache_hits))"

    def run_with(factor, shift=""):
        (package / "sample.py").write_text(shift + sample)
        (package / "constants.py").write_text(f"FACTOR = {factor}\n")
        os.utime(package / "constants.py", (0, 0))  # As some installers leave every file.
        return run_python(code, tmp_path, NUMBA_CACHE_DIR="", PYTHONDONTWRITEBYTECODE="1")

    assert run_with(2) == ["2 0"]
    assert run_with(2) == ["2 1"]
    assert run_with(3) == ["3 0"]
    assert run_with(3, shift="\n") == ["3 0"]
    assert sorted(path.suffix for path in package.rglob("*.nb[ic]")) == [".nbc", ".nbi"]


def test_exact_arithmetic_does_not_depend_on_the_first_caller(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    @compiled
    def rounding_error(a, b):
        return ((a + b) - a) - b

    @fastmath
    def caller(a, b):
        return rounding_error(a, b)

    assert caller(1.0, 1e-20) == rounding_error(1.0, 1e-20) == -1e-20


def test_numba_disable_jit_is_left_to_the_users_own_functions(run_python):
    code = """
        import numba, numpy as np, zerogap as zg
        from zerogap.runtime.jit import compiled
        from zerogap.runtime.simd import load_short, total

        @compiled
        def never_cached(x):
            return np.abs(x).max() + total(load_short(x, 0))

        print(never_cached(np.arange(4.0)), len(never_cached.signatures))
        X, y = [[0], [1], [3], [4]], [0, 0, 1, 1]
        print(zg.SVC().fit(X, y).predict(X), zg.LinearRegression().fit(X, y).coef_.round(9))
        print(type(numba.njit(lambda: 0)).__name__)
    """
    printed = run_python(code, NUMBA_DISABLE_JIT="1")
    assert printed == ["9.0 1", "[0 0 1 1] [0.3]", "function"]
