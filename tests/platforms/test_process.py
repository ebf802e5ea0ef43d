"""What differs between systems for a real process: streams, devices, locales and new workers."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import zerogap as zg
from zerogap.cli import main

ZEROGAP = [sys.executable, "-m", "zerogap"]
N_ROWS = 40_000  # Their predictions overfill any pipe.


@pytest.fixture(autouse=True)
def _with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{row / 7},{row % 11}\n" for row in range(N_ROWS))
    Path("rows.csv").write_text(f"길이,y\n{rows}", encoding="utf-8")
    assert main(["fit", "rows.csv", "-t", "y", "-o", "model.zg"]) == 0


def test_output_is_utf8_with_line_feeds_under_any_code_page():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    line = [*ZEROGAP, "predict", "model.zg", "-", "--keep", "길이"]
    done = subprocess.run(
        line, input=Path("rows.csv").read_bytes(), capture_output=True, env=environment
    )
    assert main(["predict", "model.zg", "rows.csv", "--keep", "길이", "-o", "out.csv"]) == 0
    assert (done.returncode, done.stdout) == (0, Path("out.csv").read_bytes())
    done = subprocess.run([*ZEROGAP, "fit", "없음.csv"], capture_output=True, env=environment)
    assert "없음.csv" in done.stderr.decode()


def test_a_closed_pipe_ends_a_command_in_silence():
    line = [*ZEROGAP, "predict", "model.zg", "rows.csv"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_null_device_is_an_output():
    assert main(["fit", "rows.csv", "-t", "y", "-o", os.devnull]) == 0
    assert main(["predict", "model.zg", "rows.csv", "-o", os.devnull]) == 0
    assert sorted(path.name for path in Path().iterdir()) == ["model.zg", "rows.csv"]


def test_an_input_is_not_overwritten_under_another_name(capsys):
    if not Path("ROWS.csv").exists():  # Only some file systems ignore case.
        Path("ROWS.csv").hardlink_to("rows.csv")
    assert main(["predict", "model.zg", "rows.csv", "-o", "ROWS.csv"]) == 1
    assert "would overwrite an input" in capsys.readouterr().err


def test_a_failure_leaves_no_draft_beside_a_read_only_file():
    Path("out.csv").write_bytes(b"earlier")
    Path("out.csv").chmod(stat.S_IREAD)
    Path("bad.csv").write_bytes(b"other\n1\n")
    assert main(["predict", "model.zg", "bad.csv", "-o", "out.csv"]) == 1
    assert Path("out.csv").read_bytes() == b"earlier"
    assert not list(Path().glob(".*"))


def test_a_spawned_worker_fits():
    X = np.arange(12.0).reshape(6, 2) ** 2
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        model = pool.submit(zg.LinearRegression().fit, X, X @ [2, -1] + 3).result()
    np.testing.assert_allclose([*model.coef_, model.intercept_], [2, -1, 3])
