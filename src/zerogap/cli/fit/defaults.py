"""The defaults of `zerogap fit` that follow the data, where the estimators have fixed ones."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.cli.fit.options import Request, given_options
from zerogap.data.dataset import Block
from zerogap.kernels.specs import spec_of, suits_standardising
from zerogap.registry import MODELS, SVM, ModelSpec
from zerogap.runtime.threads import thread_count
from zerogap.tables.profile import Moments, Preprocessing

# An exact fit costs about rows² · (features + 14) multiplications, and kernel ridge 20 times that.
_OUTER_COST, _RIDGE_PASSES = 14, 20
_COST_PER_SECOND, _MINUTE = 3e10, 60  # For one thread of a modest processor.


def suitable_model(has_classes: bool, has_text: bool, request: Request) -> ModelSpec:
    """What `--model auto` stands for. Among thousands of words, a plane is as good as a kernel."""
    if not has_text:
        return MODELS["svc" if has_classes else "least_squares"]
    linear = MODELS["linear_svc" if has_classes else "linear_svr"]
    kernel = MODELS["svc" if has_classes else "svr"]
    given = set(given_options(request.parameters))
    return kernel if given & (kernel.parameters - linear.parameters) else linear


def can_stream(spec: ModelSpec, request: Request) -> bool:
    """Whether the fit can go by passes over the file, holding one batch of rows."""
    parameters = request.parameters
    return spec.streams or (parameters.n_centers is not None and not parameters.probability)


def slow_fit_note(spec: ModelSpec, settings: Any, rows: Block) -> str | None:
    """What to say before an exact kernel fit that is going to take minutes."""
    if "n_centers" not in spec.parameters or settings.n_centers is not None:
        return None
    kernel = spec_of(settings.kernel)
    if kernel is None or kernel.name == "linear" or not kernel.is_psd(settings.coef0):
        return None
    n_rows = len(rows.y)
    cost = (
        n_rows * (rows.X.size + _OUTER_COST * n_rows) * (1 if spec.module == SVM else _RIDGE_PASSES)
    )
    if cost / (_COST_PER_SECOND * thread_count(settings.n_jobs)) < _MINUTE:
        return None
    return (
        f"An exact fit of {n_rows:,} rows may take minutes or more, as its time grows with their "
        "square. --n-centers 1000 fits over that many of the rows, in linear time."
    )


def as_penalised(request: Request) -> Request:
    """A quantile regression that is given a penalty, or asked to tune one, is a lasso."""
    if request.spec is MODELS["quantile"] and (request.parameters.alpha or request.tuning.tune):
        return replace(request, spec=MODELS["quantile_lasso"])
    return request


def imputes(spec: ModelSpec, request: Request) -> bool:
    """Standard errors would take filled values for observed ones, and a kernel's have no mean."""
    if request.columns.impute is not None:
        return request.columns.impute
    return not spec.standard_errors and request.parameters.kernel != "precomputed"


def preprocessing(spec: ModelSpec, settings: Any, request: Request) -> Preprocessing:
    kernel = settings.kernel if "kernel" in spec.parameters else "linear"
    standardise = request.columns.standardise
    if standardise is None:
        standardise = spec.standardises and suits_standardising(kernel)
    return Preprocessing(
        impute=imputes(spec, request),
        standardise=standardise,
        baselines=spec.standard_errors,
        intercept=settings.fit_intercept if "fit_intercept" in spec.parameters else True,
        keep_case=request.columns.keep_case,
        # Far from every training date a kernel vanishes or explodes, whatever else a row holds.
        clip_dates=kernel not in ("linear", "precomputed"),
    )


def in_target_units(
    spec: ModelSpec, settings: Any, request: Request, deviation: float, tuned: Collection[str] = ()
) -> Any:
    """A regression's settings, with the defaults that it would have on a standardised target."""
    if spec.module != SVM or not 0 < deviation < math.inf:
        return settings
    names = {"epsilon"} & spec.parameters
    if not settings.is_squared:  # A squared loss has the units of the penalty already.
        names.add("C")
    if not settings.is_primal and settings.n_centers is None:  # Otherwise it is a relative gap.
        names.add("tol")
    given = set(given_options(request.parameters))
    usual, free = spec.settings(), names - given - set(tuned)
    return replace(settings, **{name: getattr(usual, name) * deviation for name in free})


def deviation_of(rows: Block) -> float:
    """The targets' standard deviation."""
    moments = Moments()
    moments.add(rows.y, np.ones(len(rows.y)) if rows.weights is None else rows.weights)
    return moments.deviation
