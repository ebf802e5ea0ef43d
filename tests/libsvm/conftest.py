import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from zerogap.cli import main


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ours(capsys):
    """Runs one of our commands in this process, and insists on its exit code."""

    def run(line, code=0):
        result = main(line.split())
        printed = capsys.readouterr()
        assert result == code, printed.err
        return printed

    return run


@pytest.fixture
def theirs():
    """Runs the real program."""

    def run(line):
        words = line.split()
        if shutil.which(words[0]) is None:
            pytest.skip(f"{words[0]} is not installed")
        done = subprocess.run(words, capture_output=True, text=True, check=True)
        return SimpleNamespace(out=done.stdout, err=done.stderr)

    return run


@pytest.fixture
def sample(data_dir):
    """Writes about `n_rows` spaced lines of a reference file as `train`, and others as `test`."""

    def write(name, n_rows=150):
        lines = (data_dir / "libsvm" / name).read_bytes().rstrip().splitlines(keepends=True)
        step = max(2, len(lines) // n_rows)
        Path("train").write_bytes(b"".join(lines[::step]))
        Path("test").write_bytes(b"".join(lines[1::step]))

    return write


@pytest.fixture(scope="session")
def mutate():
    """A few random edits, of the bytes that matter to these formats."""
    pieces = [bytes([byte]) for byte in b"0123456789 \t\n\r:.+-ex#,_\0\x0b\xff"]
    pieces += [b"", b"", b"", b"nan", b"1e999", b"2000000000"]

    def edit(text, rng):
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 0, 1, 1, 4]) :]
        return text[: rng.randrange(len(text) + 1)] if rng.random() < 0.1 else text

    return edit
