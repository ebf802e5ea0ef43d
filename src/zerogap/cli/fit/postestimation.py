"""The tests and averages that `zerogap fit` can add to the summary of a formula's fit."""

from typing import Any

import numpy as np
import pandas as pd

from zerogap.cli.fit.options import Afterwards
from zerogap.inference.covariance import CLASSICAL
from zerogap.inference.observations import Observations
from zerogap.inference.ols import OlsResult, fit_formula
from zerogap.text import printable

_TITLES = {
    "bootstrap": "Wild cluster bootstrap",
    "diagnostics": "Diagnostics",
    "nested_test": "Test of the nested model",
    "slopes": "Average slopes and contrasts",
}


def tables_of(fit: OlsResult, given: Observations, asked: Afterwards) -> dict[str, pd.DataFrame]:
    tables = {}
    if asked.bootstrap is not None:
        tables["bootstrap"] = fit.wild_bootstrap(
            reps=asked.bootstrap, weights=asked.draws or "rademacher", seed=asked.seed or 0
        )
    if asked.diagnostics:
        tables["diagnostics"] = fit.diagnostics()
    if asked.nested is not None:
        given.usable &= np.asarray(fit.kept)
        test = fit.nested_test(fit_formula(asked.nested, given, CLASSICAL, None, None))
        tables["nested_test"] = pd.DataFrame(vars(test) | {"pvalue": test.pvalue}, [asked.nested])
    if asked.slopes:
        tables["slopes"] = fit.slopes()
    return tables


def facts(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    return {
        name: table.reset_index(names="name").to_dict("records") for name, table in tables.items()
    }


def text(tables: dict[str, pd.DataFrame]) -> str:
    parts = []
    for name, table in tables.items():
        notes = [f"{test}: {note}" for test, note in table.get("note", pd.Series()).items() if note]
        shown = table.drop(columns="note", errors="ignore").rename(index=printable)
        body = shown.to_string(na_rep="-", float_format="{:.6g}".format)
        parts.append("\n".join([_TITLES[name], printable(body, keep="\n"), *notes]))
    return "\n\n".join(parts)
