"""From decision values to scores, probabilities and the winning class, as the models do it."""

from typing import Any, NamedTuple

import numpy as np

from zerogap.io.onnx.graph import Tensor
from zerogap.svm.models import KernelModel
from zerogap.svm.probability import LEAST_PAIR_PROBABILITY, Calibration


class Verdict(NamedTuple):
    scores: Tensor  # `decision_function`, as a matrix even where that is a vector.
    merits: Tensor  # A column for each class; the first largest wins.
    probabilities: Tensor | None = None


def judge(model: Any, decisions: Tensor, logistic: bool) -> Verdict:
    if not isinstance(model, KernelModel):
        merits = decisions * np.array([-1.0, 1.0]) if len(model.intercept) == 1 else decisions
        return Verdict(decisions, merits, _normalised(_logistic(merits)) if logistic else None)
    sigmoids, n_classes = model.sigmoids, len(model.n_support)
    chances = None if sigmoids is None else _calibrated(sigmoids, decisions, n_classes)
    earlier, later = np.eye(n_classes)[np.array(model.pairs).T]
    wins = (decisions > 0.0).cast().affine(earlier - later, later.sum(0))
    lead = decisions.then("MatMul", earlier - later)
    if len(model.pairs) == 1:
        return Verdict(decisions.then("Neg"), lead if model.settings.break_ties else wins, chances)
    scores = wins + lead / ((lead.then("Abs") + 1.0) * 3.0)
    return Verdict(scores, scores if model.settings.break_ties else wins, chances)


def _calibrated(calibration: Calibration, decisions: Tensor, n_classes: int) -> Tensor:
    against = decisions * calibration.slope + calibration.offset
    if n_classes == 2:
        return _logistic(against * np.array([-1.0, 1.0]))
    return _coupled(_logistic(against.then("Neg")), n_classes)


def _logistic(log_odds: Tensor) -> Tensor:
    return (log_odds.then("Neg").then("Exp") + 1.0).then("Reciprocal")


def _normalised(shares: Tensor) -> Tensor:
    return shares / shares.summed()


def _coupled(pairwise: Tensor, n_classes: int) -> Tensor:
    """The system of `svm.probability`, solved by Gauss-Jordan steps: ONNX has no solver."""
    pairwise = pairwise.then("Clip", LEAST_PAIR_PROBABILITY, 1 - LEAST_PAIR_PROBABILITY)
    earlier, later = np.triu_indices(n_classes, 1)
    places = np.zeros((n_classes, n_classes), int)
    places[earlier, later] = places[later, earlier] = np.arange(len(earlier))
    identity, above = np.eye(n_classes), np.triu(np.ones((n_classes, n_classes)), 1)
    beats = pairwise.take(places) * (above - above.T) + above.T
    system = 1.0 - beats * beats.then("Transpose", perm=[0, 2, 1])
    system = system + (beats * beats).summed() * identity
    system = system.beside(system.take([0], axis=2) * 0.0 + 1.0, axis=2)
    for step in range(n_classes):
        row = system.take([step])
        column = system.take([step], axis=2) - identity[:, [step]]
        system = system - column * (row / row.take([step], axis=2))
    return _normalised(system.take(n_classes, axis=2).then("Max", np.finfo(float).tiny))
