"""liblinear-train, with its search for C (Chu, Ho, Tsai, Lin and Lin, 2015)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.cli.libsvm import common
from zerogap.cli.libsvm.common import accuracy, mean_squared_error
from zerogap.cli.libsvm.programs import opened, require, warn
from zerogap.formats.atomic import replacing
from zerogap.formats.libsvm.data import LibsvmData, read_data
from zerogap.formats.libsvm.liblinear_file import (
    SOLVER_NAMES,
    checked_linear_file,
    require_few_features,
    solver_settings,
)
from zerogap.formats.libsvm.model import LibsvmModel, file_order
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.family import fit
from zerogap.svm.linear.primal import LARGE
from zerogap.svm.models import LinearModel, SvmModel
from zerogap.svm.settings import SvmSettings

_SOLVERS = (1, 2, 3, 5, 11, 12, 13)
_SEARCH_FOLDS = 5
_MOSTLY_FILLED = 0.5  # From here on a dense matrix is hardly larger, and much faster.
# LIBLINEAR's grid for -C.
_LARGEST_C = {"linear_svc": 2.0**10, "linear_svr": 2.0**20}
_N_EPSILONS = 20
_NEGLIGIBLE_GAIN = 0.1  # The share of the zero model's loss that the first C may save at most.
# A path ends when doubling C has moved the weights by less than this share, so many times running.
_SETTLED, _SETTLED_STEPS = 1e-3, 3

_Split = tuple[LibsvmData, LibsvmData]  # The rows to train on, and those held out.


def train(options: SimpleNamespace, data_path: str, model_path: str | None = None) -> None:
    solver = _solver(options)
    settings = _settings(options, solver)
    with opened(data_path) as stream:
        data = read_data(stream, data_path, least_index=1)
    if data.X.nnz > _MOSTLY_FILLED * np.prod(data.X.shape):
        data = replace(data, X=data.X.toarray())
    settings = common.with_classes(settings, data.y, options.weights)
    if options.search:
        folds = common.folds_for(len(data.y), options.folds or _SEARCH_FOLDS)
        _search(data, settings, folds, options)
    elif options.folds:
        folds = common.folds_for(len(data.y), options.folds)
        predicted = common.cross_validate(data, settings, folds, _fit)
        common.print_validation(predicted, data.y, settings)
    else:
        require_few_features(data.features)
        model_path = common.model_path_for(data_path, model_path)
        model = _fit(data, settings)
        content = checked_linear_file(model, solver, options.bias)
        with replacing(model_path) as file:
            file.write(content)
        if not options.quiet:
            _report(model)


def _solver(options: SimpleNamespace) -> str:
    number = options.solver
    if number is None and options.search:
        warn("Solver not specified. Using -s 2")
    if number is None:
        number = 2 if options.search else 1
    require(number in SOLVER_NAMES, "unknown solver type")
    require(
        number in _SOLVERS,
        f"solver {number} ({SOLVER_NAMES[number]}) is not supported; "
        f"choose -s from {', '.join(map(str, _SOLVERS))}",
    )
    return SOLVER_NAMES[number]


def _settings(options: SimpleNamespace, solver: str) -> SvmSettings:
    cost = 1.0 if options.cost is None else options.cost
    epsilon = 0.1 if options.epsilon is None else options.epsilon
    require(cost > 0, "C <= 0")
    require(epsilon >= 0, "p < 0")
    require(options.tolerance is None or options.tolerance > 0, "eps <= 0")
    require(options.nu is None, "-n belongs to solver 21 (ONECLASS_SVM), which is not supported")
    require(np.isfinite(options.bias), "-B must be a finite number")
    require(options.bias == 1 or not options.free_bias, "-R needs -B 1")
    if options.weights and "SVR" in solver:
        warn("WARNING: -w has no effect on a regression.")
    settings = solver_settings(
        solver,
        C=cost,
        epsilon=epsilon,
        fit_intercept=options.bias > 0,
        intercept_scaling=options.bias if options.bias > 0 and not options.free_bias else None,
    )
    # LIBLINEAR's usual tolerances, such as 0.1, would be far too loose as duality gaps.
    return replace(settings, tol=min(settings.tol, options.tolerance or settings.tol))


def _fit(data: LibsvmData, settings: SvmSettings, start: SvmModel | None = None) -> LibsvmModel:
    labels = file_order(data.y) if settings.classifies else None
    model: SvmModel
    if labels is not None and len(labels) == 1:
        width = len(data.features)
        model = LinearModel(
            settings=settings,
            n_features=width,
            intercept=np.zeros(1),
            classes=labels,
            planes=np.zeros((1, width)),
        )
    else:
        model = fit(data.X, data.y, None, settings, warm_start=start)
    return LibsvmModel(model_=model, features=data.features, labels=labels)


def _report(whole: LibsvmModel) -> None:
    model = whole.model_
    if model.certificate is None:
        print(common.ONE_CLASS_ONLY)
        return
    for part in whole.order if len(model.planes) > 1 else [0]:
        print(f"\noptimization finished, #iter = {model.iterations[part]}")
        print(f"Objective value = {model.certificate[part].primal:f}")
    print(model.certificate)


class _Trial(NamedTuple):
    loss: float
    line: str  # Printed as the search goes.
    best_line: str  # Printed at the end, for the trial of least loss.


def _search(
    data: LibsvmData, settings: SvmSettings, folds: Indices, options: SimpleNamespace
) -> None:
    """-C: for each epsilon of a regression, double C until the model settles."""
    print(f"Doing parameter search with {folds.max() + 1}-fold cross validation.")
    splits = [(data.rows(folds != fold), data.rows(folds == fold)) for fold in np.unique(folds)]
    actual = np.concatenate([held_out.y for _, held_out in splits])
    trials = []
    for epsilon in [0.0] if settings.classifies else _epsilons(data.y, options.epsilon):
        first = replace(settings, epsilon=epsilon)
        first = replace(first, C=options.cost or _least_useful_cost(data, first))
        for tried, predicted in _path(splits, first):
            trials.append(_trial(tried, predicted, actual))
            if not options.quiet:
                print(f"log2c={np.log2(tried.C):7.2f}\t{trials[-1].line}")
    print(min(trials, key=lambda trial: trial.loss).best_line)


def _trial(settings: SvmSettings, predicted: Floats, actual: Floats) -> _Trial:
    if settings.classifies:
        rate = accuracy(predicted, actual)
        return _Trial(-rate, f"rate={rate:g}", f"Best C = {settings.C:g}  CV accuracy = {rate:g}%")
    error = mean_squared_error(predicted, actual)
    return _Trial(
        error,
        f"p={settings.epsilon:7.2f}\tMean squared error={error:g}",
        f"Best C = {settings.C:g} Best p = {settings.epsilon:g}  CV MSE = {error:g}",
    )


def _epsilons(y: Floats, widest: float | None) -> list[float]:
    widths = np.arange(_N_EPSILONS)[::-1] * np.abs(y).max() / _N_EPSILONS
    return [width for width in widths.tolist() if widest is None or width <= widest]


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


def _validate(
    settings: SvmSettings, job: tuple[_Split, SvmModel | None]
) -> tuple[LibsvmModel, Floats]:
    (rest, fold), start = job
    model = _fit(rest, settings, start)
    return model, model.predict(fold)


def _path(splits: list[_Split], settings: SvmSettings) -> Iterator[tuple[SvmSettings, Floats]]:
    """`settings` with C doubled and doubled again, each with its held-out predictions by fold."""
    starts: list[SvmModel | None] = [None] * len(splits)
    before, n_settled, cores = np.zeros(1), 0, thread_count()
    at_once = min(cores, len(splits)) if splits[0][0].X.size >= LARGE else 1
    while True:
        each = replace(settings, n_jobs=max(1, cores // at_once))
        jobs = list(zip(splits, starts, strict=True))
        models, parts = zip(*parallel_map(partial(_validate, each), jobs, at_once), strict=True)
        yield settings, np.concatenate(parts)
        starts = [model.model_ for model in models]
        weights = np.vstack([model.model_.planes for model in models])
        is_settled = np.linalg.norm(weights - before) < _SETTLED * np.linalg.norm(weights)
        before, n_settled = weights, n_settled + 1 if is_settled else 0
        if n_settled == _SETTLED_STEPS or _LARGEST_C[settings.formulation] / settings.C < 2:
            return
        settings = replace(settings, C=2 * settings.C)
