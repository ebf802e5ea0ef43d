"""The scores that `zerogap fit --scoring` names. Each is of one fold, as in scikit-learn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array
from zerogap.data.dataset import Block
from zerogap.errors import InputError
from zerogap.tuning.metrics import Classification, Regression, quantile_of


class Scorer(NamedTuple):
    key: str  # In JSON.
    measure: str  # In sentences, and for `Search`.
    of_fold: Callable[[Any], float]  # Higher is better.
    classifies: bool = True
    is_binary: bool = False  # It is about the later of two classes.


def _or_zero(value: float) -> float:
    return float(np.nan_to_num(value))


_RMSE = Scorer("rmse", "RMSE", lambda s: -(s.root_mean_squared_error.value**2), False)
_MAE = Scorer("mean_absolute_error", "MAE", lambda s: -s.mean_absolute_error.value, False)
SCORERS = {
    "accuracy": Scorer("accuracy", "accuracy", lambda s: s.accuracy.value),
    "balanced_accuracy": Scorer(
        "balanced_accuracy", "balanced accuracy", lambda s: s.balanced_accuracy.value
    ),
    "roc_auc": Scorer("roc_auc", "AUC", lambda s: s.roc_auc.value),
    "f1": Scorer("f1", "F1", lambda s: _or_zero(s.f1[1]), is_binary=True),
    "f1_macro": Scorer("f1_macro", "macro F1", lambda s: np.nanmean(s.f1)),
    "precision": Scorer(
        "precision", "precision", lambda s: _or_zero(s.precision[1].value), is_binary=True
    ),
    "recall": Scorer("recall", "recall", lambda s: _or_zero(s.recall[1].value), is_binary=True),
    "r2": Scorer("r2", "R²", lambda s: s.r2.value, False),
    "rmse": _RMSE,
    "mae": _MAE,
    "pinball": Scorer(
        "mean_pinball_loss", "pinball loss", lambda s: -s.mean_pinball_loss.value, False
    ),
}
_OTHER_NAMES = {
    "auc": "roc_auc",
    "roc_auc_ovr": "roc_auc",
    "root_mean_squared_error": "rmse",
    "mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
    "mean_pinball_loss": "pinball",
}


def scorer_named(name: str, classes: Array | None) -> Scorer:
    key = name.lower().replace("-", "_").removeprefix("neg_")
    suitable = {
        own: scorer
        for own, scorer in SCORERS.items()
        if scorer.classifies == (classes is not None)
        and not (scorer.is_binary and classes is not None and len(classes) > 2)
    }
    if (scorer := suitable.get(_OTHER_NAMES.get(key, key))) is None:
        target = "a regression" if classes is None else f"{len(classes):,} classes"
        raise InputError(f"--scoring for {target} is one of {', '.join(suitable)}; got {name!r}.")
    return scorer


def score(key: str, classes: Array | None, model: Any, rows: Block) -> float:
    """A `folds.Score`, once its first arguments are given. `classes` are those of all the rows."""
    scorer = next(scorer for scorer in SCORERS.values() if scorer.key == key)
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    if not weights.any():
        return np.nan
    if classes is None:
        return scorer.of_fold(
            Regression(rows.y, model.predict(rows.X), weights, quantile_of(model))
        )
    if key == "roc_auc":  # Its scores go by the classes of the fold's own model.
        classes = np.append(model.classes, np.setdiff1d(classes, model.classes))
    order = classes.argsort()
    actual, predicted = (
        order[classes.searchsorted(labels, sorter=order)]
        for labels in (rows.y, model.predict(rows.X))
    )
    decisions = model.decision_function(rows.X) if key == "roc_auc" else None
    return scorer.of_fold(Classification(actual, predicted, weights, len(classes), decisions))
