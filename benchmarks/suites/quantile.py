"""Quantile regression against R's quantreg, scikit-learn and statsmodels."""

import shutil
import subprocess
from dataclasses import replace
from functools import partial

from benchmarks.libraries import OURS, SKLEARN, each, estimator
from benchmarks.suites.panels import served
from benchmarks.tables import Table, Trial, scratch

_NUMBERS = ["month", "day", "sched_dep_time", "sched_arr_time", "dep_delay", "distance"]
_MOST_ROWS_FOR_SLOW_PEERS = 10_000

# It fits once for each line that it reads, and answers with the coefficients.
_QUANTREG = """
suppressMessages(library(quantreg))
given <- commandArgs(TRUE)
n <- as.integer(given[2])
table <- matrix(readBin(given[1], "double", file.size(given[1]) / 8), n)
X <- cbind(1, table[, -1]); y <- table[, 1]
fit_with <- function(seed) {
  set.seed(seed)
  suppressWarnings(rq.fit(X, y, as.numeric(given[3]), method = given[4]))
}
seed <- Find(function(seed) !inherits(try(fit_with(seed), TRUE), "try-error"), 1:200, nomatch = 1)
input <- file("stdin", "r")
while (length(readLines(input, 1))) {
  cat(sprintf("%.17g", fit_with(seed)$coefficients), "\\n")
  flush(stdout())
}
"""


def _problem(task):
    import numpy as np
    import pandas as pd

    from benchmarks.data import flights_table

    n_rows, quantile = task
    table = flights_table().dropna(subset="arr_delay")
    table = table.sample(n_rows, random_state=0) if n_rows else table
    X = pd.get_dummies(table[[*_NUMBERS, "carrier", "origin"]], drop_first=True).to_numpy(float)
    return np.ascontiguousarray(X), table["arr_delay"].to_numpy(float), quantile


def _loss(X, y, quantile, theta):
    import numpy as np

    residuals = y - theta[0] - X @ np.asarray(theta[1:])
    return np.maximum(quantile * residuals, (quantile - 1) * residuals).mean()


def _estimator(library, task):
    X, y, quantile = _problem(task)
    if library == SKLEARN and len(y) > _MOST_ROWS_FOR_SLOW_PEERS:
        return None
    model = estimator(library, "QuantileRegressor", quantile=quantile, alpha=0)
    return Trial(
        partial(model.fit, X, y),
        answer=lambda fit: _loss(X, y, quantile, [fit.intercept_, *fit.coef_]),
        warm_up=partial(model.fit, X[:100], y[:100]),
    )


def _statsmodels(task):
    from statsmodels.api import QuantReg, add_constant

    X, y, quantile = _problem(task)
    if len(y) > _MOST_ROWS_FOR_SLOW_PEERS:
        return None
    model = QuantReg(y, add_constant(X))
    return Trial(partial(model.fit, quantile), answer=lambda fit: _loss(X, y, quantile, fit.params))


def _quantreg(method, task):
    import numpy as np

    program = shutil.which("Rscript")
    found = 'quit(status = system.file(package = "quantreg") == "")'
    if not program or subprocess.run([program, "-e", found]).returncode:
        return None
    X, y, quantile = _problem(task)
    np.vstack([y, X.T]).tofile(path := scratch() / "flights.double")
    (script := scratch() / "quantreg.R").write_text(_QUANTREG)
    trial = served([program, script, path, str(len(y)), str(quantile), method])
    # The warm-up keeps R's start and its reading of the file off the clock.
    return replace(trial, answer=partial(_loss, X, y, quantile), warm_up=trial.run)


def _penalised(library, task):
    import numpy as np

    from benchmarks import data

    shape, alpha = task
    X, y, _ = data.uncorrelated(*shape)
    model = estimator(library, "QuantileRegressor", alpha=alpha)

    def judge(fit):
        loss = _loss(X, y, 0.5, [fit.intercept_, *fit.coef_])
        return {"Objective": f"{loss + alpha * np.abs(fit.coef_).sum():.9f}"}

    return Trial(partial(model.fit, X, y), judge)


def _excesses(task, results):
    ours = results[OURS].answer
    peers = (getattr(results.get(name), "answer", None) for name in list(_CONTESTANTS)[1:])
    texts = ("–" if loss is None else f"{loss / ours - 1:.0e}" for loss in peers)
    return {"Loss above ours": " / ".join(texts)}


_CONTESTANTS = {
    OURS: partial(_estimator, OURS),
    "quantreg pfn": partial(_quantreg, "pfn"),
    "quantreg fn": partial(_quantreg, "fn"),
    SKLEARN: partial(_estimator, SKLEARN),
    "statsmodels": _statsmodels,
}

TABLES = [
    Table(
        "quantile-fit",
        "Quantile regression",
        "The arrival delay from up to 23 unscaled features, with no penalty. The last column "
        "is each peer's pinball loss, recomputed here, relative to ours. scikit-learn and "
        f"statsmodels run on at most {_MOST_ROWS_FOR_SLOW_PEERS:,} rows, and statsmodels' time "
        "includes standard errors. quantreg needs its `Rscript` on the `PATH`; its matrix is made "
        "before the clock starts. Its `pfn` fails when its sample misses a rare carrier, so it "
        "gets the first seed with which it does not.",
        {
            "median, 100 flights": (100, 0.5),
            "median, 10,000 flights": (10_000, 0.5),
            "median, all 327,346": (None, 0.5),
            "0.9 quantile, all 327,346": (None, 0.9),
        },
        _CONTESTANTS,
        compare=_excesses,
        limit=30,
    ),
    Table(
        "quantile-lasso",
        "Quantile regression with an L1 penalty",
        "The median, from uncorrelated Gaussian columns, at an alpha so weak that hundreds of them "
        "or nearly one for each row are used. A percentage is the share of entries that are not "
        "zero. scikit-learn calls HiGHS.",
        {
            "100 × 500": ((100, 500), 0.005),
            "300 × 3,000, 1%": ((300, 3000, 0.01), 0.001),
            "1,000 × 3,000, 0.3%": ((1000, 3000, 0.003), 0.0005),
            "1,000 × 300, 1%": ((1000, 300, 0.01), 0.0001),
        },
        each(_penalised, (OURS, SKLEARN)),
        limit=20,
    ),
]
