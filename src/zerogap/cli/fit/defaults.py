"""The defaults of `zerogap fit` that follow the data, where the estimators have fixed ones."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.cli.fit.options import Request
from zerogap.data.dataset import Block
from zerogap.kernels.specs import suits_standardising
from zerogap.registry import MODELS, SVM, ModelSpec
from zerogap.tables.profile import Moments, Preprocessing


def suitable_model(has_classes: bool, has_text: bool, request: Request) -> ModelSpec:
    """What `--model auto` stands for. Among thousands of words, a plane is as good as a kernel."""
    if not has_text:
        return MODELS["svc" if has_classes else "least_squares"]
    linear = MODELS["linear_svc" if has_classes else "linear_svr"]
    kernel = MODELS["svc" if has_classes else "svr"]
    given = {name for name, value in vars(request.parameters).items() if value is not None}
    return kernel if given & (kernel.parameters - linear.parameters) else linear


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
    if not settings.is_primal:  # It bounds an error in the target's units, and not a relative gap.
        names.add("tol")
    given = {name for name, value in vars(request.parameters).items() if value is not None}
    usual, free = spec.settings(), names - given - set(tuned)
    return replace(settings, **{name: getattr(usual, name) * deviation for name in free})


def deviation_of(rows: Block) -> float:
    """The targets' standard deviation."""
    moments = Moments()
    moments.add(rows.y, np.ones(len(rows.y)) if rows.weights is None else rows.weights)
    return moments.deviation
