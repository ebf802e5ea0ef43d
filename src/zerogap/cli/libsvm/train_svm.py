"""svm-train. It reports each sub-problem in LIBSVM's lines, and then the certificate."""

from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.cli.libsvm import common
from zerogap.cli.libsvm.common import ONE_CLASS_ONLY
from zerogap.cli.libsvm.programs import opened, require, warn
from zerogap.formats.atomic import replacing
from zerogap.formats.libsvm.data import LibsvmData, read_data, select_features
from zerogap.formats.libsvm.libsvm_file import (
    FORMULATIONS,
    KERNELS,
    N_DENSITY_MARKS,
    checked_kernel_file,
)
from zerogap.formats.libsvm.model import LibsvmModel, file_order, pair_order
from zerogap.kernels.functions import Kernel
from zerogap.registry import MODELS
from zerogap.svm.family import fit
from zerogap.svm.formulations import largest_nu
from zerogap.svm.models import KernelModel
from zerogap.svm.settings import SvmSettings
from zerogap.tuning.folds import assign_folds

# LIBSVM estimates a regression's errors on five folds, and drops those beyond five deviations.
_LAPLACE_FOLDS = 5
_LAPLACE_OUTLIER = 5 * 2**0.5


def train(options: SimpleNamespace, data_path: str, model_path: str | None = None) -> None:
    settings = _settings(options)
    with opened(data_path) as stream:
        data = read_data(stream, data_path)
    settings = replace(settings, gamma=options.gamma or 1 / int(data.features[-1]))
    settings = common.with_classes(settings, data.y, options.weights)
    if settings.formulation == "nu_svc":
        _require_feasible(settings.nu, data.y)
    if options.folds:
        strata = _strata(data.y) if settings.classifies else None
        folds = common.folds_for(len(data.y), options.folds, strata)
        predicted = common.cross_validate(data, settings, folds, _fit)
        common.print_validation(predicted, data.y, settings)
        return
    model_path = common.model_path_for(data_path, model_path)
    model = _fit(data, settings)
    if options.probability and not settings.classifies:
        model = _with_error_model(model, data, settings)
    content = checked_kernel_file(model)
    with replacing(model_path) as file:
        file.write(content)
    if not options.quiet:
        print(*_report(model, data), sep="\n")


def _settings(options: SimpleNamespace) -> SvmSettings:
    """As in LIBSVM, a parameter is checked only if the chosen type uses it."""
    require(0 <= options.svm_type < len(FORMULATIONS), "unknown svm type")
    require(0 <= options.kernel < len(KERNELS), "unknown kernel type")
    formulation = list(FORMULATIONS.values())[options.svm_type]
    chosen: dict[str, Any] = {"kernel": list(KERNELS.values())[options.kernel]}
    require(options.gamma >= 0, "gamma < 0")
    require(options.degree >= 0, "degree of polynomial kernel < 0")
    require(options.cache is None or options.cache > 0, "cache_size <= 0")
    require(options.tolerance > 0, "eps <= 0")
    require(options.shrinking in (0, 1), "shrinking != 0 and shrinking != 1")
    require(options.probability in (0, 1), "probability != 0 and probability != 1")
    spec = MODELS[formulation]
    if "C" in spec.parameters:
        require(options.cost > 0, "C <= 0")
        chosen["C"] = options.cost
    if "nu" in spec.parameters:
        require(0 < options.nu <= 1, "nu <= 0 or nu > 1")
        chosen["nu"] = options.nu
    if "epsilon" in spec.parameters:
        require(options.epsilon >= 0, "p < 0")
        chosen["epsilon"] = options.epsilon
    if options.weights and formulation != "svc":
        warn("WARNING: as in LIBSVM, -w has an effect on C-SVC (-s 0) alone.")
        options.weights.clear()
    return SvmSettings(
        formulation,
        degree=options.degree,
        coef0=options.coef0,
        probability=bool(options.probability) and spec.classifies,
        break_ties=False,
        shrinking=bool(options.shrinking),
        cache_size=options.cache,
        tol=options.tolerance,
        **chosen,
    )


def _require_feasible(nu: float, y: Floats) -> None:
    most = largest_nu(np.unique(y, return_counts=True)[1].astype(float))
    require(nu <= most, f"specified nu is infeasible: these classes allow at most {most:g}")


def _strata(y: Floats) -> Indices:
    """Each row's class, numbered in the file's order."""
    labels = file_order(y)
    return labels.argsort()[np.searchsorted(np.sort(labels), y)]


def _fit(data: LibsvmData, settings: SvmSettings) -> LibsvmModel:
    labels = file_order(data.y) if settings.classifies else None
    y = data.y if labels is None else data.y.astype(np.intp)
    if labels is not None and len(labels) == 1:
        return LibsvmModel(
            model_=_constant(labels, settings), features=np.array([1]), labels=labels
        )
    if settings.kernel != "precomputed":
        return LibsvmModel(
            model_=fit(data.X, y, None, settings), features=data.features, labels=labels
        )
    features, columns = np.unique(_serial_numbers(data), return_inverse=True)
    K = select_features(data.X, data.features, features).toarray().take(columns, axis=1)
    model: Any = fit(K, y, None, settings)
    model = replace(model, n_features=len(features), support=columns[model.support])
    return LibsvmModel(model_=model, features=features, labels=labels)


def _serial_numbers(data: LibsvmData) -> Indices:
    """Which column of a precomputed kernel belongs to each row."""
    serials = select_features(data.X, data.features, np.array([0])).toarray()[:, 0]
    require(
        np.isin(serials, data.features[data.features > 0]).all(),
        "each row of a precomputed kernel must begin with 0:serial_number, "
        f"a whole number from 1 to {data.features[-1]}",
    )
    return np.asarray(serials, np.intp)


def _constant(labels: Indices, settings: SvmSettings) -> KernelModel:
    """The classifier of a single class: it has no pairs, and no support vectors."""
    return KernelModel(
        settings=settings,
        n_features=1,
        intercept=np.empty(0),
        classes=labels,
        kernel=Kernel(settings.kernel, float(settings.gamma), settings.degree, settings.coef0),
        support=np.empty(0, np.intp),
        support_vectors=np.empty((0, 1)),
        n_support=np.zeros(1, np.intp),
        dual_coef=np.empty((0, 0)),
    )


def _with_error_model(model: LibsvmModel, data: LibsvmData, settings: SvmSettings) -> LibsvmModel:
    """What -b 1 means where there are no classes."""
    if settings.formulation == "one_class":
        return replace(model, density_marks=_density_marks(model.decision_function(data)))
    require(len(data.y) > 1, "-b 1 needs at least two rows")
    folds = assign_folds(len(data.y), _LAPLACE_FOLDS)
    errors = np.abs(common.cross_validate(data, settings, folds, _fit) - data.y)
    usual = errors[errors <= _LAPLACE_OUTLIER * errors.mean()]
    return replace(model, laplace_scale=float(usual.mean()))


def _density_marks(decisions: Floats) -> Floats | None:
    """The middles of five equal shares of the rows on either side of the boundary."""
    per_side = N_DENSITY_MARKS // 2
    outside, inside = np.sort(decisions[decisions < 0]), np.sort(decisions[decisions >= 0])
    if min(len(outside), len(inside)) < per_side:
        warn(f"WARNING: probabilities need {per_side} rows on each side of the boundary: left out.")
        return None
    steps = np.arange(per_side)
    lower = outside[steps * len(outside) // per_side]
    upper = inside[(steps + 1) * len(inside) // per_side - 1]
    edges: Floats = np.concatenate([lower, [0.0], upper])
    return (edges[:-1] + edges[1:]) / 2


def _report(whole: LibsvmModel, data: LibsvmData) -> Iterator[str]:
    model: KernelModel = whole.model_
    if model.certificate is None:
        yield from (ONE_CLASS_ONLY, "Total nSV = 0")
        return
    if whole.labels is None:
        yield from _subproblem_lines(
            model, 0, 1.0, np.ones(len(data.y)), _chosen_epsilon(whole, data)
        )
    else:
        assert model.classes is not None and model.class_weights is not None
        counts, pairs = np.unique(data.y, return_counts=True)[1], model.pairs
        for part, sign in zip(*pair_order(whole.order), strict=True):
            sides = list(pairs[part])
            yield from _subproblem_lines(
                model, part, sign, model.class_weights[sides].repeat(counts[sides])
            )
        yield f"Total nSV = {len(model.support)}"
    yield str(model.certificate)


def _subproblem_lines(
    model: KernelModel, part: int, sign: float, costs: Floats, epsilon: float | None = None
) -> Iterator[str]:
    """`costs` multiply C for each of its rows; the earlier class's come first."""
    assert model.iterations is not None and model.margins is not None and model.certificate
    settings, coefficients = model.settings, model.coefficients_of(part)
    total, objective = np.abs(coefficients).sum(), -model.certificate[part].dual
    C = 1.0 if settings.formulation == "one_class" else settings.C
    yield f"optimization finished, #iter = {model.iterations[part]}"
    if settings.formulation == "nu_svc":
        C, objective = total / (settings.nu * len(costs)), 2 / model.margins[part] ** 2
        yield f"C = {C:f}"
    elif epsilon is not None:
        yield f"epsilon = {epsilon:f}"
    elif settings.formulation != "one_class" and costs[0] == costs[-1]:
        yield f"nu = {total / (C * costs.sum()):f}"
    bounds = C * np.where(coefficients > 0, costs[0], costs[-1])
    yield f"obj = {objective:f}, rho = {-sign * model.intercept[part]:f}"
    n_bounded = np.isclose(np.abs(coefficients), bounds, rtol=1e-9, atol=0).sum()
    yield f"nSV = {np.count_nonzero(coefficients)}, nBSV = {n_bounded}"


def _chosen_epsilon(whole: LibsvmModel, data: LibsvmData) -> float | None:
    """The ε that ν-SVR chose, which is the error that a share ν of the rows exceed."""
    model: KernelModel = whole.model_
    if model.settings.formulation != "nu_svr":
        return None
    errors = np.abs(whole.predict(data) - data.y)
    return float(np.quantile(errors, 1 - model.settings.nu, method="inverted_cdf"))
