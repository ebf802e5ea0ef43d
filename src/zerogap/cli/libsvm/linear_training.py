"""liblinear-train."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from zerogap.cli.libsvm import training
from zerogap.cli.libsvm.linear_search import search
from zerogap.cli.libsvm.program import opened, require, warn
from zerogap.io.atomic import replacing
from zerogap.io.libsvm.data import LibsvmData, read_data
from zerogap.io.libsvm.linear_file import (
    SOLVER_NAMES,
    checked_linear_file,
    require_few_features,
    solver_settings,
)
from zerogap.io.libsvm.model import LibsvmModel
from zerogap.io.libsvm.ordering import file_order
from zerogap.svm.fitting import fit
from zerogap.svm.models import LinearModel, SvmModel
from zerogap.svm.settings import SvmSettings

_SOLVERS = (1, 2, 3, 5, 11, 12, 13)
_SEARCH_FOLDS = 5
_MOSTLY_FILLED = 0.5  # From here on a dense matrix is hardly larger, and much faster.


def train(options: SimpleNamespace, data_path: str, model_path: str | None = None) -> None:
    solver = _solver(options)
    settings = _settings(options, solver)
    with opened(data_path) as stream:
        data = read_data(stream, data_path, least_index=1)
    if data.X.nnz > _MOSTLY_FILLED * np.prod(data.X.shape):
        data = replace(data, X=data.X.toarray())
    settings = training.with_classes(settings, data.y, options.weights)
    if options.search:
        folds = training.folds_for(len(data.y), options.folds or _SEARCH_FOLDS)
        search(data, settings, folds, _fit, options)
    elif options.folds:
        folds = training.folds_for(len(data.y), options.folds)
        predicted = training.cross_validate(data, settings, folds, _fit)
        training.print_validation(predicted, data.y, settings)
    else:
        require_few_features(data.features)
        model_path = training.model_path_for(data_path, model_path)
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
        print(training.ONE_CLASS_ONLY)
        return
    for part in whole.order if len(model.planes) > 1 else [0]:
        print(f"\noptimization finished, #iter = {model.iterations[part]}")
        print(f"Objective value = {model.certificate[part].primal:f}")
    print(model.certificate)
