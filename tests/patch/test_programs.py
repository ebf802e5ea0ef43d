"""`python -m zerogap.patch` against plain `python`, and the benchmark's scripts at a small size."""

import runpy
import subprocess
import sys

import joblib
import pytest

import zerogap as zg
from benchmarks.suites.scripts import SCRIPTS, agreement, write_table

PROGRAM = """
import atexit, pickle, sys
class Own: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own())))))
print(__name__, globals().get("__file__"), __package__, sys.argv, sys.path, "numpy" in sys.modules)
exec(sys.argv[1])
"""


def run(folder, *words):
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tools").mkdir()
    for name in "program", "__main__":
        (tmp_path / f"tools/{name}.py").write_text(PROGRAM)
    (tmp_path / "broken.py").write_text("def (")
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        ["tools/program.py", "pass", "-m", "--help"],
        ["tools/program.py", "sys.exit(3)"],
        ["tools/program.py", "1 / 0"],
        ["tools/program.py", "raise KeyboardInterrupt"],
        ["-m", "tools.program", "1 / 0"],
        ["-m", "absent"],
        ["-c", PROGRAM, "sys.exit('words')"],
        ["tools", "pass"],
        ["broken.py"],
    ],
    ids=["script", "exit", "error", "interrupt", "module", "absent", "code", "folder", "syntax"],
)
def test_a_program_runs_as_under_python(folder, words):
    assert run(folder, "-m", "zerogap.patch", *words) == run(folder, *words)


def test_no_program_is_an_error(folder):
    for words, message in ([], "usage"), (["-m"], "usage"), (["absent.py"], "absent.py"):
        code, _, printed = run(folder, "-m", "zerogap.patch", *words)
        assert code == 2 and message in printed


def test_later_imports_are_patched_and_a_fallback_is_one_line(folder):
    code = (
        "from sklearn.linear_model import Ridge; X, y = [[0], [1], [3]], [0, 1, 2]; "
        "print(Ridge().fit(X, y).certificate_.ok); [Ridge(solver='lsqr').fit(X, y) for _ in 'ab']"
    )
    status, printed, logged = run(folder, "-m", "zerogap.patch", "-c", code)
    assert (status, printed) == (0, "True\n")
    assert logged.count("\n") == 1 and "solver='lsqr'" in logged


@pytest.mark.usefixtures("data_dir")
@pytest.mark.parametrize(
    ("script", "rows"),
    {
        "grid_search": 400,
        "text": 700,
        "regression": 150,
        "learning_curve": 400,
        "probabilities": 1400,
    }.items(),
)
def test_a_script_prints_the_same(script, rows, tmp_path, monkeypatch, capsys):
    write_table(script, rows, table := tmp_path / "table.csv")
    monkeypatch.setattr(sys, "argv", [script, str(table)])
    printed = []
    for switch in zg.unpatch_sklearn, zg.patch_sklearn:
        switch()
        with joblib.parallel_config("threading"):  # Processes have their own tests.
            runpy.run_path(str(SCRIPTS / f"{script}.py"), run_name="__main__")
        printed.append(capsys.readouterr().out)
    assert printed[0] and printed[1] == printed[0]


def test_the_benchmark_tells_rounding_from_disagreement():
    assert agreement("a 0.51 7", "a 0.51 7") == "identical"
    assert agreement("a 0.52 1.0", "a 0.51 1.0") == "1 of 2 decimals differ, by at most 0.01"
    assert agreement("a 0.51 7", "a 0.51 8") == "different"
