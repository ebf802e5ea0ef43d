"""Absorbed fixed effects with clustered errors, beside fixest and pyfixest."""

import os
import shutil
import subprocess
import sys
from functools import partial

from benchmarks.libraries import OURS
from benchmarks.tables import Table, Trial, scratch

_FLIGHTS = "arr_delay ~ dep_delay + distance | tailnum + "
_WORKERS = "y ~ x1 + x2 | worker + firm + year"
_WARM_UP_ROWS = 20_000
_ROWS_PER_WORKER = 10

# A peer reads the table, and then fits its first rows once for each count that it is sent.
_FIXEST = """
library(fixest); setFixest_notes(FALSE); setFixest_nthreads(0)
given <- commandArgs(TRUE); files <- list.files(given[1], full.names = TRUE)
read <- function(file) {
  if (endsWith(file, ".txt")) return(replace(x <- readLines(file), x == "", NA))
  readBin(file, if (endsWith(file, ".int")) "integer" else "double", file.size(file) / 4)
}
table <- as.data.frame(setNames(lapply(files, read), sub("[.].*", "", basename(files))))
requests <- file("stdin", "r")
while (length(count <- readLines(requests, 1))) {
  rows <- if (count == "all") table else head(table, as.integer(count))
  fit <- feols(as.formula(given[2]), rows, cluster = given[3])
  cat(sprintf("%.17g", c(coef(fit), se(fit))), "\\n"); flush(stdout())
}
"""
_PYFIXEST = """
import sys, warnings, pandas, pyfixest
path, formula, cluster, name = sys.argv[1:]
warnings.simplefilter("ignore")
table = pandas.read_parquet(path)
for count in sys.stdin:
    rows = table if count.strip() == "all" else table[: int(count)]
    fit = pyfixest.feols(
        formula, rows, vcov={"CRV1": cluster}, demeaner=getattr(pyfixest, name)(),
        lean=True, copy_data=False, store_data=False,
    )
    print(*fit.coef(), *fit.se(), flush=True)
"""


def _problem(task):
    """The table of the columns that are used, the formula, and the column of clusters."""
    from benchmarks import data, panels

    if not isinstance(task, str):
        return panels.workers_and_firms(*task), _WORKERS, "worker"
    flights, formula = data.flights_table(), _FLIGHTS + task
    used = formula.translate(str.maketrans("~|+^", "    ")).split()
    return flights[used], formula, "tailnum"


def _ours(task):
    import numpy as np

    import zerogap as zg

    table, formula, cluster = _problem(task)
    return Trial(
        partial(zg.ols, formula, table, cluster=cluster),
        answer=lambda fit: np.append(fit.params, fit.bse),
        warm_up=partial(zg.ols, formula, table[:_WARM_UP_ROWS], cluster=cluster),
    )


def served(command):
    import numpy as np

    peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def fit(count):
        print(count, file=peer.stdin, flush=True)
        if not (line := peer.stdout.readline()):
            raise RuntimeError(f"{command[0]} gave no answer.")
        return np.array(line.split(), float)

    return Trial(
        partial(fit, "all"),
        answer=lambda figures: figures,
        warm_up=partial(fit, _WARM_UP_ROWS),
        process=peer.pid,
    )


def _fixest(task):
    program, found = shutil.which("Rscript"), 'quit(status = system.file(package = "fixest") == "")'
    if not program or subprocess.run([program, "-e", found]).returncode:
        return None
    table, formula, cluster = _problem(task)
    shutil.rmtree(folder := scratch() / "columns", ignore_errors=True)
    folder.mkdir()
    for name, column in table.items():
        if column.dtype.kind == "i":
            column.to_numpy("int32").tofile(folder / f"{name}.int")
        elif column.dtype.kind == "f":
            column.to_numpy().tofile(folder / f"{name}.double")
        else:
            (folder / f"{name}.txt").write_text("\n".join(column.fillna("")) + "\n")
    (script := scratch() / "fixest.R").write_text(_FIXEST)
    return served([program, script, folder, formula, cluster])


def _pyfixest(demeaner, task):
    python = os.environ.get("PYFIXEST_PYTHON", sys.executable)
    found = "import importlib.util as u, sys; sys.exit(not u.find_spec('pyfixest'))"
    if subprocess.run([python, "-I", "-c", found]).returncode:
        return None
    table, formula, cluster = _problem(task)
    table = table.dropna(subset=cluster)  # It refuses a row without its cluster.
    table.to_parquet(path := scratch() / "panel.parquet")
    return served([python, "-I", "-c", _PYFIXEST, path, formula, cluster, demeaner])


def _differences(task, results):
    ours = results[OURS].answer
    peers = (results.get(name) for name in list(_CONTESTANTS)[1:])
    texts = (f"{abs(peer.answer / ours - 1).max():.0e}" if peer else "–" for peer in peers)
    return {"Difference": " / ".join(texts)}


def _per_row(task, results):
    n_rows, ours = task[2] * _ROWS_PER_WORKER, results[OURS]
    return {
        "ns a row": f"{ours.seconds / n_rows * 1e9:.0f}",
        "Memory / columns": f"{ours.megabytes * 2**20 / (6 * 8 * n_rows):.2f}",
    }


_CONTESTANTS = {
    OURS: _ours,
    "fixest": _fixest,
    "pyfixest": partial(_pyfixest, "MapDemeaner"),
    "pyfixest, LSMR": partial(_pyfixest, "LsmrDemeaner"),
}

TABLES = [
    Table(
        "fixed-effects",
        "Least squares: absorbed effects",
        f"From a frame to clustered errors. The flights are `{_FLIGHTS}…`. The panels are "
        f"`{_WORKERS}` on 2,000,000 rows: 200,000 workers move among 20,000 firms on a ring, often "
        "and far (chance 0.2 a year, to any firm) or seldom and near (0.03, by up to 10 firms). "
        "The peers use every core, at their own looser tolerances; the last column is their "
        "largest relative difference from our coefficients and errors. They need `Rscript` with "
        "fixest on the `PATH`, and pyfixest here or in the Python that `PYFIXEST_PYTHON` names.",
        {
            "flights, dest + month": "dest + month",
            "flights, carrier^flight + month^day": "carrier^flight + month^day",
            "well-connected panel": (0.2, 10_000),
            "poorly connected panel": (0.03, 10),
        },
        _CONTESTANTS,
        compare=_differences,
        limit=30,
    ),
    Table(
        "large-panels",
        "Least squares: absorbed effects on many rows",
        "The same panels, with ten times the workers and firms. The last column is the memory that "
        "the fit adds, over that of the table's six columns.",
        {
            f"{name}, {workers * _ROWS_PER_WORKER:,} rows": (
                chance,
                reach or workers // 20,
                workers,
            )
            for name, chance, reach in [
                ("well connected", 0.2, None),
                ("poorly connected", 0.03, 10),
            ]
            for workers in (200_000, 2_000_000)
        },
        {OURS: _ours},
        compare=_per_row,
    ),
]
