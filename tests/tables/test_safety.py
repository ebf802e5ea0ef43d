"""No command overwrites a file that no one named, steers a terminal, or leaves a draft behind."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zerogap as zg
from zerogap.cli import main
from zerogap.formats.atomic import replacing

CODES = "\x1b[2J\x9b\u202e"
RAW = re.compile("[\x1b\x9b\u202e]")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).normal(size=(2, 60))
    labels = np.where(a + b > 0, f"up{CODES}", "down")
    frame = pd.DataFrame({f"a{CODES}": a, "b": b, "c": a * b, "label": labels})
    frame.to_csv("table.csv", index=False)
    return frame


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("flags", "in_the_way", "naming"),
    [
        ("--to libsvm", "mine.model", "-o mine.model"),
        ("--to libsvm", "mine.range", "--ranges mine.range"),
        ("--to libsvm -o other.model", "other.range", "--ranges other.range"),
        ("--to onnx", "mine.onnx", "-o mine.onnx"),
    ],
)
def test_export_overwrites_only_what_was_named(table, capsys, flags, in_the_way, naming):
    assert main(["fit", "table.csv", "--target", "label", "-o", "mine.zg"]) == 0
    Path(in_the_way).write_text("precious")
    before, line = files(), f"export mine.zg {flags}"
    assert main(line.split()) == 1
    assert f"{in_the_way} exists already" in capsys.readouterr().err
    assert files() == before
    assert main(f"{line} {naming}".split()) == 0
    assert files()[in_the_way] != b"precious"
    assert main(line.split()) == 0  # The same bytes again lose nothing.


@pytest.mark.parametrize("program", ["svm-train", "liblinear-train"])
def test_a_trainers_default_name_replaces_only_a_model(table, program):
    Path("data").write_text("1 1:1\n-1 1:-1\n")
    assert main([program, "data"]) == main([program, "-c", "2", "data"]) == 0
    Path("data.model").write_text("precious")
    assert main([program, "data"]) == 1
    assert Path("data.model").read_text() == "precious"


def test_no_command_sends_escape_codes_to_a_terminal(table, capsys, monkeypatch):
    Path("broken").write_text(f"1 1:{CODES}\n")
    table.assign(b=[CODES, *table.b[1:]]).to_csv("strange.csv", index=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for line in [
        f"fit table.csv --target label --probability -o m{CODES}.zg",
        "fit table.csv --target label --json",
        "fit table.csv --target b",
        "fit table.csv --formula b~c+label",
        "fit table.csv --target absent",
        f"fit table.csv --{CODES}",
        f"predict m{CODES}.zg table.csv --probabilities --keep label",
        f"predict m{CODES}.zg table.csv --json",
        f"predict m{CODES}.zg strange.csv",
        f"verify m{CODES}.zg table.csv",
        f"explain m{CODES}.zg table.csv",
        f"explain m{CODES}.zg table.csv --row 1",
        f"export m{CODES}.zg --to libsvm",
        f"export m{CODES}.zg --to onnx",
        f"example -o {CODES}",
        "svm-train broken",
        f"svm-train absent{CODES}",
    ]:
        main(line.split(" "))
        printed = "".join(capsys.readouterr())
        assert re.search(r"\\x1b|\\u001b", printed), (line, printed)
        assert not RAW.search(printed), line
        if "predict" in line and "--json" in line:
            assert {next(iter(row.values())) for row in json.loads(printed)} == set(table.label)


def test_a_pipe_gets_the_labels_as_they_are(table, capsys):
    main(["fit", "table.csv", "--target", "label", "-o", "m.zg"])
    capsys.readouterr()
    main(["predict", "m.zg", "table.csv"])
    assert f"up{CODES}\n" in capsys.readouterr().out


def test_printed_results_and_errors_are_escaped(table):
    fit = zg.ols("b ~ c + label", table)
    with pytest.raises(zg.InputError) as error:
        zg.ols("b ~ absent", table)
    for shown in (fit, fit.summary(), fit.anova(), zg.explain(fit), error.value):
        assert not RAW.search(str(shown))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_command_that_is_terminated_while_writing_leaves_no_draft(tmp_path, number):
    script = f"""
import os, signal
from zerogap.cli import main
signal.signal({number}, signal.SIG_DFL)
os.fsync = lambda _: signal.raise_signal({number})
main()
"""
    (tmp_path / "out").write_text("earlier")
    done = subprocess.run([sys.executable, "-c", script, "example", "-o", "out"], cwd=tmp_path)
    assert done.returncode == -number
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "earlier"}


def test_the_library_leaves_its_hosts_signals_alone(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    with replacing(tmp_path / "out"):
        assert signal.getsignal(signal.SIGTERM) is before
