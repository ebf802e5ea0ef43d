"""`zerogap` as a whole process, beside the script that one would write with pandas."""

import json
import shutil
import subprocess
import sys

from benchmarks.libraries import OURS
from benchmarks.tables import Table, Trial, scratch

SCRIPT = "pandas and scikit-learn"
_FEATURES = 20
_ROWS_PER_FILE = 300_000  # 50 MB. More would show in the command's peak memory, which it inherits.

_READ = "import pandas as pd; table = pd.read_csv(sys.argv[1]).dropna(); y = table.pop(sys.argv[2])"
_SVC = (
    "from sklearn.svm import SVC; X = pd.get_dummies(table, dtype=float); "
    "X = (X - X.mean()) / X.std(); print(SVC().fit(X, y).score(X, y))"
)
_LINE = (
    "from sklearn.linear_model import LinearRegression; "
    "X = pd.get_dummies(table, drop_first=True, dtype=float); "
    "print(LinearRegression().fit(X, y).score(X, y))"
)


def _run(*words):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _command(*words):
    return Trial(lambda: _run(*words), is_command=True)


def _gaussian(n_rows, seed=0):
    import numpy as np
    import polars as pl

    table = np.random.default_rng(seed).standard_normal((_FEATURES + 1, n_rows))
    table[-1] += np.arange(_FEATURES) @ table[:-1]
    return pl.DataFrame(dict(zip([*(f"x{j}" for j in range(_FEATURES)), "y"], table, strict=True)))


def _csv(name):
    from zerogap import datasets

    if name == "penguins":
        return datasets.path(name)
    if not (path := scratch() / f"{name}.csv").exists():
        if name == "flights":
            from benchmarks import data

            columns = [
                "arr_delay",
                "dep_delay",
                "distance",
                "air_time",
                "carrier",
                "origin",
                "dest",
            ]
            data.flights_table()[columns].to_csv(path, index=False)
        else:
            _gaussian(1_000_000).write_csv(path, float_precision=6)
    return path


def _ours(task):
    if task is None:
        return _command("-m", "zerogap", "--help")
    return _command("-m", "zerogap", "fit", _csv(task[0]), "--target", task[1])


def _script(task):
    if task is None:
        return None
    name, target, script = task
    return _command("-c", f"import sys; {_READ}; {script}", _csv(name), target)


def _imports(task):
    return _command("-c", "import pandas, sklearn.svm") if task and task[0] == "penguins" else None


def _write_parts(folder, n_files):
    """Also the answer, from the normal equations: these columns are all but orthogonal."""
    import numpy as np

    gram = 0
    for number in range(n_files):
        part = _gaussian(_ROWS_PER_FILE, seed=number)
        part.write_parquet(folder / f"{number}.parquet", compression="uncompressed")
        Z = np.column_stack([np.ones(len(part)), part.to_numpy()])
        gram = gram + Z.T @ Z
    return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])


def _streamed(n_files):
    (folder := scratch() / "parts").mkdir()
    expected = _write_parts(folder, n_files)
    fit = ("-m", "zerogap", "fit", "--target", "y", "--json")

    def judge(printed):
        shutil.rmtree(folder)
        facts = json.loads(printed)
        theta = [facts["intercept"], *facts["coefficients"].values()]
        return {"Rows": f"{facts['rows']:,}", "Largest error": abs(theta - expected).max()}

    return Trial(
        lambda: _run(*fit, folder / "*.parquet"),
        judge,
        warm_up=lambda: _run(*fit, folder / "0.parquet"),
        is_command=True,
    )


TABLES = [
    Table(
        "commands",
        "The command line",
        "Whole processes, from a CSV file to a score on the training rows. Ours also proves its "
        "answer and gives standard errors. The last column only imports pandas and sklearn.svm.",
        {
            "--help": None,
            "penguins, SVC": ("penguins", "species", _SVC),
            "penguins, least squares": ("penguins", "body_mass_g", _LINE),
            "flights, least squares, 123 levels": ("flights", "arr_delay", _LINE),
            "1,000,000×20, least squares": ("gaussian", "y", _LINE),
        },
        {OURS: _ours, SCRIPT: _script, "importing them": _imports},
        against=[SCRIPT],
    ),
    Table(
        "streaming",
        "Least squares on files, in little memory",
        "`zerogap fit` with default options on a glob of 200 Parquet files. The "
        "error is against the normal equations, summed in NumPy.",
        {"10 GB of Parquet": 200},
        {OURS: _streamed},
        limit=600,
    ),
]
