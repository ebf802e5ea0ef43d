"""What users vary: tiny inputs, other types and layouts, odd data and extreme settings."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks import data
from benchmarks.libraries import OURS, SKLEARN, each, estimator
from benchmarks.tables import Table, Trial

_CLASSIFIERS = ("SVC", "NuSVC", "LinearSVC")
_OTHERS = ("SVR", "NuSVR", "OneClassSVM", "LinearSVR", "LinearRegression", "Ridge", "RidgeCV")


@dataclass(frozen=True)
class Variation:
    change: Callable = lambda X, y: (X, y)
    parameters: dict = field(default_factory=dict)
    model: str = "SVC"
    data: str = "letter-binary"
    rows: int = 8_000
    one_thread: bool = False


def _pandas(X, y):
    import pandas as pd

    return pd.DataFrame(X).add_prefix("x"), pd.Series(y)


def _polars(X, y):
    import polars as pl

    return pl.DataFrame(X), pl.Series(y)


def _sparse(X, y):
    from scipy.sparse import csr_matrix

    return csr_matrix(X * (X > 0.5)), y


def _hundred_classes(X, y):
    return X, np.argmax(X @ np.random.default_rng(0).normal(size=(X.shape[1], 100)), axis=1)


def _rare_positives(X, y):
    return X, y * (np.cumsum(y) <= len(y) // 100)


def _duplicates(X, y):
    rows = np.random.default_rng(0).integers(len(y) // 20, size=len(y))
    return X[rows], y[rows]


_LAYOUTS = {
    "float32": lambda X, y: (X.astype(np.float32), y),
    "Fortran order": lambda X, y: (np.asfortranarray(X), y),
    "pandas": _pandas,
    "Polars": _polars,
}


def _prepared(library, variation):
    if variation.one_thread:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    X, y, _ = data.load(variation.data, variation.rows)
    return estimator(library, variation.model, **variation.parameters), *variation.change(X, y)


def _fit(library, variation):
    model, X, y = _prepared(library, variation)
    return Trial(lambda: model.fit(X, y), answer=lambda fitted: fitted.predict(X[:1000]))


def _predict_one_row(library, variation):
    model, X, y = _prepared(library, variation)
    predict, row = model.fit(X, y).predict, X[:1]
    return Trial(lambda: predict(row))


def _agreement(variation, results):
    return {"Agreement": f"{np.mean(results[OURS].answer == results[SKLEARN].answer):.1%}"}


def _every_estimator(rows):
    tasks = {name: Variation(model=name, rows=rows) for name in _CLASSIFIERS}
    tasks |= {name: Variation(model=name, data="diamonds", rows=rows) for name in _OTHERS}
    return tasks | {
        "SVC, 26 classes": Variation(data="letter", rows=rows),
        "SVC, linear kernel": Variation(parameters={"kernel": "linear"}, rows=rows),
        "SVC, pandas": Variation(_pandas, rows=rows),
        "SVC, sparse": Variation(_sparse, rows=rows),
    }


TABLES = [
    Table(
        "small-fits",
        "Fits of 100 rows",
        "Default parameters. The classifiers fit letter (16 features), the others diamonds (26).",
        _every_estimator(100),
        each(_fit, (OURS, SKLEARN)),
    ),
    Table(
        "one-row",
        "Predictions of one row",
        "The same estimators, fitted to 1,000 rows.",
        _every_estimator(1_000),
        each(_predict_one_row, (OURS, SKLEARN)),
    ),
    Table(
        "variations",
        "SVC on varied input",
        """
8,000 rows of letter-binary and default parameters, with one thing changed in each row. Agreement
is with scikit-learn's labels on 1,000 of those rows, each library breaking tied votes its own way.
""",
        {name: Variation(change) for name, change in _LAYOUTS.items()}
        | {
            "sparse": Variation(_sparse),
            "100 classes": Variation(_hundred_classes),
            "1% positives": Variation(_rare_positives),
            "each row 20 times": Variation(_duplicates),
            "C = 0.001": Variation(parameters={"C": 1e-3}),
            "C = 10,000": Variation(parameters={"C": 1e4}),
            "gamma = 0.00001": Variation(parameters={"gamma": 1e-5}),
            "gamma = 100": Variation(parameters={"gamma": 100}),
            "polynomial kernel": Variation(parameters={"kernel": "poly"}),
            "linear kernel": Variation(parameters={"kernel": "linear"}),
            "one thread": Variation(one_thread=True),
        },
        each(_fit),
        compare=_agreement,
    ),
]
