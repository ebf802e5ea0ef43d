"""liblinear-train -C: double C, for each width of a regression's tube, until the model settles."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace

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
# A path ends when doubling C has moved the weights by less than this share, so many times running.
_SETTLED, _SETTLED_STEPS = 1e-3, 3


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
    tried = []
    for epsilon in [0.0] if settings.classifies else _tubes(data.y, options.epsilon):
        first = replace(settings, epsilon=epsilon)
        first = replace(first, C=options.cost or _least_useful_cost(data, first))
        for C, predicted in _path(splits, first, fit):
            if settings.classifies:
                rate = accuracy(predicted, actual)
                tried.append((-rate, f"Best C = {C:g}  CV accuracy = {rate:g}%"))
                line = f"rate={rate:g}"
            else:
                error = mean_squared_error(predicted, actual)
                tried.append((error, f"Best C = {C:g} Best p = {epsilon:g}  CV MSE = {error:g}"))
                line = f"p={epsilon:7.2f}\tMean squared error={error:g}"
            if not options.quiet:
                print(f"log2c={np.log2(C):7.2f}\t{line}")
    print(min(tried, key=lambda trial: trial[0])[1])


def _tubes(y: Floats, widest: float | None) -> list[float]:
    widths = np.arange(_N_TUBES)[::-1] * np.abs(y).max() / _N_TUBES
    return widths[widths <= (np.inf if widest is None else widest)].tolist()  # type: ignore[no-any-return]


def _least_useful_cost(data: LibsvmData, settings: SvmSettings) -> float:
    """Below this power of two the penalty holds the model all but at zero."""
    longest = (data.X**2).sum(1).max() + settings.fit_intercept * (
        settings.intercept_scaling or 1
    ) ** 2
    loss = ((np.abs(data.y) - settings.epsilon).clip(0) ** 2).sum()
    with np.errstate(all="ignore"):
        share = (
            1 / (2 * len(data.y))
            if settings.classifies
            else loss / (800 * np.abs(data.y).sum() ** 2)
        )
        cost = 2 ** np.floor(np.log2(share / longest))
    return float(min(cost, _LARGEST_C[settings.formulation]) if cost > 0 else 1.0)


def _path(
    splits: list[tuple[LibsvmData, LibsvmData]], settings: SvmSettings, fit: WarmTrainer
) -> Iterator[tuple[float, Floats]]:
    """Each C from that of `settings` up, with its held-out predictions, fold after fold."""
    starts: list[SvmModel | None] = [None] * len(splits)
    before, n_settled = np.zeros(1), 0
    while True:
        models = [
            fit(rest, settings, start) for (rest, _), start in zip(splits, starts, strict=True)
        ]
        parts = [model.predict(fold) for model, (_, fold) in zip(models, splits, strict=True)]
        yield settings.C, np.concatenate(parts)
        starts = [model.model_ for model in models]
        weights = np.vstack([model.model_.planes for model in models])
        is_still = np.linalg.norm(weights - before) < _SETTLED * np.linalg.norm(weights)
        before, n_settled = weights, (n_settled + 1) * is_still
        if n_settled == _SETTLED_STEPS or _LARGEST_C[settings.formulation] / settings.C < 2:
            return
        settings = replace(settings, C=2 * settings.C)
