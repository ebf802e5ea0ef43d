"""The programs of LIBSVM and LIBLINEAR beside ours, as whole processes, and the data reader."""

import io
import re
import shutil
import subprocess
import sys
from functools import partial

from benchmarks.libraries import OURS, SKLEARN
from benchmarks.tables import Table, Trial, scratch

ORIGINAL = "C program"
_A9A_ROWS = 32_561
_OURS = (sys.executable, "-m", "zerogap")


def _a9a(n_rows, name="a9a"):
    """A file of its first rows, repeated if there are too few."""
    from benchmarks import data

    lines = data.reference_file(f"libsvm/{name}").read_bytes().splitlines(keepends=True)
    path = scratch() / f"{name}-{n_rows}"
    path.write_bytes(b"".join((lines * (1 + n_rows // len(lines)))[:n_rows]))
    return path


def _run(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def _files(program, n_rows):
    """Both contestants predict with the same model, which we train on all of a9a."""
    if program.endswith("scale"):
        return [_a9a(n_rows)]
    if program.endswith("train"):
        return [_a9a(n_rows), scratch() / "trained"]
    model = scratch() / f"{program}.model"
    if not model.exists():
        _run(*_OURS, program.replace("predict", "train"), _a9a(_A9A_ROWS), model)
    return [_a9a(n_rows, "a9a.t"), model, scratch() / "predictions"]


def _process(launcher, task):
    program, n_rows = task
    if not launcher and shutil.which(program) is None:
        return None
    files = _files(program, n_rows)

    def judge(printed):
        if program.endswith("train"):
            predict = program.replace("train", "predict")
            printed = _run(
                *_OURS, predict, _a9a(4_000, "a9a.t"), files[1], scratch() / "predictions"
            )
        found = re.search(r"Accuracy = (\S+)", printed)
        return {"Test accuracy": found[1]} if found else {}

    def warm_up():  # Ours compiles on its first run; the C programs need nothing.
        return launcher and _run(*launcher, program, *files)

    return Trial(lambda: _run(*launcher, program, *files), judge, warm_up=warm_up, is_command=True)


def _text(task):
    if task == "a9a, 10 times":
        return _a9a(10 * _A9A_ROWS).read_bytes()
    import numpy as np

    line = "1 " + " ".join(f"{index}:%.17g" for index in range(1, 51)) + "\n"
    rows = np.random.default_rng(0).normal(size=(20_000, 50)).tolist()
    return "".join(line % tuple(row) for row in rows).encode()


def _read_ours(task):
    from zerogap.formats.libsvm.data import read_data

    text = _text(task)
    return Trial(lambda: read_data(io.BytesIO(text), task), answer=lambda _: len(text))


def _read_scikit_learn(task):
    from sklearn.datasets import load_svmlight_file

    text = _text(task)
    return Trial(lambda: load_svmlight_file(io.BytesIO(text)))


def _throughput(task, results):
    return {"MB/s": f"{results[OURS].answer / results[OURS].seconds / 1e6:.0f}"}


_SIZES = {
    "svm-train": (1_000, 4_000, 8_000, _A9A_ROWS),
    "svm-predict": (500, 2_000, 16_281),
    "svm-scale": (_A9A_ROWS, 8 * _A9A_ROWS),
    "liblinear-train": (_A9A_ROWS, 8 * _A9A_ROWS),
    "liblinear-predict": (16_281, 32 * _A9A_ROWS),
}

TABLES = [
    Table(
        "programs",
        "The LIBSVM and LIBLINEAR programs",
        "Whole processes with default flags, on rows of a9a (32,561 to train, 16,281 to test; "
        "larger files repeat them). The small sizes show where the C programs win on start-up.",
        {
            f"{program}, {n_rows:,} rows": (program, n_rows)
            for program, sizes in _SIZES.items()
            for n_rows in sizes
        },
        {OURS: partial(_process, _OURS), ORIGINAL: partial(_process, ())},
    ),
    Table(
        "libsvm-reading",
        "Reading LIBSVM's data format",
        "From bytes in memory to a sparse matrix, on one thread.",
        ["a9a, 10 times", "a million 17-digit numbers"],
        {OURS: _read_ours, SKLEARN: _read_scikit_learn},
        compare=_throughput,
    ),
]
