"""Scores of predictions, under scikit-learn's names, each with a 95% confidence interval.

The intervals take the rows as independent draws, and the model as fixed. A share has Wilson's
(1927), and a mean of shares combines those by Zou and Donner's (2008) method. The AUC's variance is
that of DeLong, DeLong and Clarke-Pearson (1988). A regression's errors are normal on a logarithmic
scale, by the delta method. A weight is a number of repeats.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.model import CoreModel
from zerogap.quantiles.model import pinball_losses, weighted_quantile
from zerogap.registry import MODELS

LEVEL = 0.95
_Z = 1.959963984540054  # The normal quantile for that level.


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


_UNDEFINED = Estimate(math.nan, math.nan, math.nan)


def share(part: float, whole: float) -> Estimate:
    if not whole:
        return _UNDEFINED
    centre = (part + _Z**2 / 2) / (whole + _Z**2)
    reach = _Z * math.sqrt(max(part * (1 - part / whole), 0) + _Z**2 / 4) / (whole + _Z**2)
    return Estimate(part / whole, max(centre - reach, 0.0), min(centre + reach, 1.0))


@dataclass(frozen=True, eq=False)
class Classification:
    """Classes are given by their positions. Those that the model does not know come last."""

    actual: Indices
    predicted: Indices
    weights: Floats
    n_classes: int
    scores: Floats | None = None  # A column for each known class; of two, a vector for the later.

    @cached_property
    def confusion(self) -> Floats:
        """A row for each actual class, and a column for each predicted one."""
        n = self.n_classes
        cells = np.bincount(self.actual * n + self.predicted, self.weights, n * n)
        return np.asarray(cells, float).reshape(n, n)

    @property
    def support(self) -> Floats:
        return np.asarray(self.confusion.sum(1))

    @property
    def accuracy(self) -> Estimate:
        return share(self.confusion.trace(), self.confusion.sum())

    @property
    def majority_accuracy(self) -> Estimate:
        return share(self.support.max(), self.confusion.sum())

    @property
    def precision(self) -> list[Estimate]:
        return list(map(share, self.confusion.diagonal(), self.confusion.sum(0)))

    @property
    def recall(self) -> list[Estimate]:
        return list(map(share, self.confusion.diagonal(), self.support))

    @property
    def f1(self) -> Floats:
        """NaN for a class that is neither there nor predicted."""
        sizes = self.support + self.confusion.sum(0)
        return np.asarray(2 * self.confusion.diagonal() / np.where(sizes > 0, sizes, np.nan))

    @property
    def balanced_accuracy(self) -> Estimate:
        """The mean recall of the classes that are there."""
        values, lows, highs = np.array(self.recall)[self.support > 0].T
        below, above = (math.dist(ends, values) / len(values) for ends in (lows, highs))
        return Estimate(values.mean(), values.mean() - below, values.mean() + above)

    @cached_property
    def ranked_classes(self) -> dict[int, Floats]:
        """The score of each class that has both rows of its own and others."""
        if self.scores is None:
            return {}
        scores = {1: self.scores} if self.scores.ndim == 1 else dict(enumerate(self.scores.T))
        is_mixed = (self.support > 0) & (np.count_nonzero(self.support) > 1)
        return {code: values for code, values in scores.items() if is_mixed[code]}

    def by_score(self, code: int) -> tuple[Indices, Floats, Floats]:
        """Each row's rank among the distinct scores; and by rank, the class's rows and the rest."""
        ranks = np.unique(self.ranked_classes[code], return_inverse=True)[1]
        is_own = self.actual == code
        own, rest = (np.bincount(ranks, self.weights * side) for side in (is_own, ~is_own))
        return ranks, np.asarray(own, float), np.asarray(rest, float)

    @cached_property
    def roc_auc(self) -> Estimate:
        """Of many classes, the mean over each class against the rest."""
        if not (codes := list(self.ranked_classes)):
            return _UNDEFINED
        area, influence = 0.0, np.zeros(len(self.actual))
        for code in codes:
            ranks, own, rest = self.by_score(code)
            beaten = (rest.cumsum() - rest / 2) / rest.sum()
            beating = 1 - (own.cumsum() - own / 2) / own.sum()
            auc = float(own @ beaten / own.sum())
            of_own, of_rest = (beaten - auc) / own.sum(), (beating - auc) / rest.sum()
            influence += np.where(self.actual == code, of_own[ranks], of_rest[ranks]) / len(codes)
            area += auc / len(codes)
        # Wilson's interval, of as many rows as give that variance. A perfect ranking has none.
        variance = float(self.weights @ influence**2)
        least = float(self.support[self.support > 0].min())
        n_rows = max(area * (1 - area) / variance, least) if variance > 1e-20 else least
        return share(area * n_rows, n_rows)._replace(value=area)


@dataclass(frozen=True, eq=False)
class Regression:
    actual: Floats
    predicted: Floats
    weights: Floats
    quantile: float | None = None  # What the predictions aim at, if that is not the mean.

    @property
    def of_the_mean(self) -> "Regression":
        """With every row predicted by the mean of them all."""
        origin = self.actual[0]  # So that a constant is its own mean exactly.
        mean = origin + np.average(self.actual - origin, weights=self.weights)
        return Regression(self.actual, np.full(len(self.actual), mean), self.weights)

    @property
    def of_the_quantile(self) -> "Regression":
        """With every row predicted by that quantile of them all."""
        level = weighted_quantile(self.actual, self.weights, self._level)
        return replace(self, predicted=np.full(len(self.actual), level))

    @property
    def errors(self) -> Floats:
        return self.predicted - self.actual

    @property
    def _level(self) -> float:
        return self.quantile or 0.5

    @property
    def _pinball_losses(self) -> Floats:
        return pinball_losses(-self.errors, self._level)

    @property
    def mean_pinball_loss(self) -> Estimate:
        return self._ratio(self._pinball_losses, np.ones(len(self.actual)))

    @property
    def d2_pinball_score(self) -> Estimate:
        return _complement(self._ratio(self._pinball_losses, self.of_the_quantile._pinball_losses))

    @property
    def mean_absolute_error(self) -> Estimate:
        return self._ratio(np.abs(self.errors), np.ones(len(self.actual)))

    @property
    def root_mean_squared_error(self) -> Estimate:
        return Estimate(*map(math.sqrt, self._ratio(self.errors**2, np.ones(len(self.actual)))))

    @property
    def r2(self) -> Estimate:
        return _complement(self._ratio(self.errors**2, self.of_the_mean.errors**2))

    def _ratio(self, above: Floats, below: Floats) -> Estimate:
        """Of the sums of two terms that are never negative."""
        top, bottom, n_rows = self.weights @ above, self.weights @ below, self.weights.sum()
        if not bottom:
            return _UNDEFINED
        value = float(top / bottom)
        if n_rows <= 1:
            return _UNDEFINED._replace(value=value)
        if not top:
            return Estimate(0.0, 0.0, 0.0)
        variance = self.weights @ (above / top - below / bottom) ** 2 * n_rows / (n_rows - 1)
        with np.errstate(over="ignore"):
            factor = float(np.exp(_Z * np.sqrt(variance)))
        return Estimate(value, value / factor, value * factor)


def _complement(share: Estimate) -> Estimate:
    return Estimate(1 - share.value, 1 - share.high, 1 - share.low)


def quantile_of(model: CoreModel) -> float | None:
    """The quantile that a model predicts, if it predicts one."""
    return model.settings.quantile if "quantile" in MODELS[model.kind].parameters else None
