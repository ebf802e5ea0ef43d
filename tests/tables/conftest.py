import json
import shlex
import shutil
from typing import NamedTuple

import polars as pl
import pytest

from zerogap import datasets
from zerogap.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def table(self):
        assert self.code == 0, self.err
        return pl.read_csv(self.out.encode(), null_values="")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a `zerogap` command line in a folder that holds the bundled tables."""
    monkeypatch.chdir(tmp_path)
    for name in ("houses", "penguins"):
        shutil.copy(datasets.path(name), tmp_path)
    return lambda line: Result(main(shlex.split(line)), *capsys.readouterr())
