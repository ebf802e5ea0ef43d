"""liblinear-train -C: double C, for each width of a regression's tube, until the model settles."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.cli.libsvm.scores import accuracy, mean_squared_error
from zerogap.io.libsvm.data import LibsvmData
from zerogap.io.libsvm.model import LibsvmModel
from zerogap.svm.models import SvmModel
from zerogap.svm.settings import SvmSettings

WarmTrainer = Callable[[LibsvmData, SvmSettings, SvmModel | None], LibsvmModel]

# LIBLINEAR's grid.
_LARGEST_C = {"linear_svc": 2.0**10, "linear_svr": 2.0**20}
_N_TUBES = 20
_NEGLIGIBLE_GAIN = 0.1  # The share of the zero model's loss that the first C may save at most.
# A path ends when doubling C has moved the weights by less than this share, so many times running.
_SETTLED, _SETTLED_STEPS = 1e-3, 3


class _Trial(NamedTuple):
    badness: float
    in_passing: str
    as_best: str


def search(
    data: LibsvmData,
    settings: SvmSettings,
    folds: Indices,
    fit: WarmTrainer,
    options: SimpleNamespace,
) -> None:
    print(f"Doing parameter search with {folds.max() + 1}-fold cross validation.")
    splits = [(data.rows(folds != fold), data.rows(folds == fold)) for fold in np.unique(folds)]
    actual = np.concatenate([held_out.y for _, held_out in splits])
    trials = []
    for epsilon in [0.0] if settings.classifies else _tubes(data.y, options.epsilon):
        first = replace(settings, epsilon=epsilon)
        first = replace(first, C=options.cost or _least_useful_cost(data, first))
        for tried, predicted in _path(splits, first, fit):
            trials.append(_judged(tried, predicted, actual))
            if not options.quiet:
                print(f"log2c={np.log2(tried.C):7.2f}\t{trials[-1].in_passing}")
    print(min(trials, key=lambda trial: trial.badness).as_best)


def _judged(settings: SvmSettings, predicted: Floats, actual: Floats) -> _Trial:
    if settings.classifies:
        rate = accuracy(predicted, actual)
        return _Trial(-rate, f"rate={rate:g}", f"Best C = {settings.C:g}  CV accuracy = {rate:g}%")
    error = mean_squared_error(predicted, actual)
    return _Trial(
        error,
        f"p={settings.epsilon:7.2f}\tMean squared error={error:g}",
        f"Best C = {settings.C:g} Best p = {settings.epsilon:g}  CV MSE = {error:g}",
    )


def _tubes(y: Floats, widest: float | None) -> list[float]:
    widths = np.arange(_N_TUBES)[::-1] * np.abs(y).max() / _N_TUBES
    return widths[widths <= (np.inf if widest is None else widest)].tolist()  # type: ignore[no-any-return]


def _least_useful_cost(data: LibsvmData, settings: SvmSettings) -> float:
    """Below this power of two the penalty holds the model all but at zero."""
    bias = (settings.intercept_scaling or 1.0) if settings.fit_intercept else 0.0
    sizes = np.abs(data.y)
    with np.errstate(all="ignore"):
        longest = (data.X**2).sum(1).max() + bias**2
        if settings.classifies:
            share = 1 / (2 * len(sizes))
        else:
            loss = ((sizes - settings.epsilon).clip(0) ** 2).sum()
            share = _NEGLIGIBLE_GAIN**2 * loss / (8 * sizes.sum() ** 2)
        cost = 2 ** np.floor(np.log2(share / longest))
    return float(min(cost, _LARGEST_C[settings.formulation]) if cost > 0 else 1.0)


def _path(
    splits: list[tuple[LibsvmData, LibsvmData]], settings: SvmSettings, fit: WarmTrainer
) -> Iterator[tuple[SvmSettings, Floats]]:
    """`settings` with C doubled and doubled again, each with its held-out predictions by fold."""
    starts: list[SvmModel | None] = [None] * len(splits)
    before, n_settled = np.zeros(1), 0
    while True:
        models = [
            fit(rest, settings, start) for (rest, _), start in zip(splits, starts, strict=True)
        ]
        parts = [model.predict(fold) for model, (_, fold) in zip(models, splits, strict=True)]
        yield settings, np.concatenate(parts)
        starts = [model.model_ for model in models]
        weights = np.vstack([model.model_.planes for model in models])
        is_still = np.linalg.norm(weights - before) < _SETTLED * np.linalg.norm(weights)
        before, n_settled = weights, (n_settled + 1) * is_still
        if n_settled == _SETTLED_STEPS or _LARGEST_C[settings.formulation] / settings.C < 2:
            return
        settings = replace(settings, C=2 * settings.C)
