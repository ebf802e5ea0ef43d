import numpy as np
import polars as pl
import pytest

from zerogap.cli import main
from zerogap.explanation.document import Table


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `zerogap` in an empty folder and returns what it printed, with single spaces."""
    monkeypatch.chdir(tmp_path)

    def run(command, code=0):
        capsys.readouterr()
        assert main(command.split() if isinstance(command, str) else command) == code
        printed = capsys.readouterr()
        return " ".join((printed.err if code else printed.out).split())

    return run


@pytest.fixture(scope="session")
def table():
    """Finds an explanation's first table with a given column, as {first cell: other cells}."""

    def table(explanation, column):
        blocks = [block for section in explanation.sections for block in section.blocks]
        found = next(b for b in blocks if isinstance(b, Table) and column in b.header)
        return {row[0]: list(row[1:]) for row in found.rows}

    return table


@pytest.fixture(scope="session")
def awkward():
    """A table whose names would be markup, mathematics or missing glyphs if they were not text."""
    rng = np.random.default_rng(0)
    size, cost, noise = rng.normal(size=(3, 40))
    kinds = np.where(size + noise > 0, "$비싼$", "_<b>été</b> & 'co'")
    script = '</script><img src="x" onerror="alert(1)">'
    return pl.DataFrame(
        {"면적": size, "$a_{ coût$": cost, script: size - cost + noise, "종류": kinds}
    )
