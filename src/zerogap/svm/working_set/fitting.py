"""Solve on a working set, have the blocks name the rows that its answer misses, and repeat.

With β = 0 elsewhere, the working set's solution is feasible for the whole problem, so each round
raises the dual. Rows far from mattering leave again: memory follows the support vectors.
"""

import time
from dataclasses import replace
from itertools import count

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError, NotSeparableError
from zerogap.matrix.dataset import Dataset
from zerogap.runtime.control import Control
from zerogap.svm.formulations import largest_nu
from zerogap.svm.kernel_fit.fitting import KernelFit
from zerogap.svm.kernel_fit.hard_tube import no_tube
from zerogap.svm.kernel_fit.solving import WIDEST_GAP, working_tolerance
from zerogap.svm.kernels.functions import scale_gamma
from zerogap.svm.models import KernelModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.verification import (
    NOT_ITS_CLASSES,
    NOT_ITS_ROWS,
    has_other_classes,
    refuted,
    support_is_in,
)
from zerogap.svm.working_set.rows import FIRST_ROWS, Census, Rows
from zerogap.svm.working_set.survey import Survey, Surveyor, most

_GROWTH = 2  # Newcomers in a round, for each support vector.
_IDLE_SHARE = 0.5  # Of the newcomers' number: rows that stay although they support nothing.
_ROUNDS_OF_LEAVING = 30  # After these the set only grows, so that it cannot cycle.
_STOPS = ("time_limit", "iteration_limit")


def fit_by_rounds(
    dataset: Dataset, settings: SvmSettings, control: Control, earlier: KernelModel | None
) -> KernelModel:
    if settings.probability:
        raise InputError("probability=True needs all the rows in memory, to hold some of them out.")
    started, census = time.monotonic(), _census(dataset, settings)
    # Half of the tolerance is left for the rows outside.
    inner = replace(settings, tol=settings.tol / 2)
    if settings.gamma == "scale" and settings.kernel != "linear":
        inner = replace(inner, gamma=scale_gamma(census.moments, dataset.n_features))
    support = np.empty(0, np.intp) if earlier is None else earlier.support
    rows = census.first_rows(dataset, support, _needed_costs(census))
    start, steps = earlier and _within(rows, earlier), np.zeros(len(census.pairs), np.intp)
    for number in count():
        model = _solve(census, rows, _less_spent(inner, started, steps.max()), start)
        assert model.certificate is not None and model.iterations is not None
        steps, stop = steps + model.iterations, model.certificate.status
        surveyor = Surveyor.of(census, model, rows, FIRST_ROWS + _GROWTH * len(model.support))
        survey = surveyor.survey(dataset)
        stop = "time_limit" if control.out_of_time() else stop
        is_last = stop in _STOPS or survey.n_missing == 0
        if is_last or survey.worst.max() <= working_tolerance(settings, rows.y, rows.weights):
            proof = surveyor.certificate(rows, survey)
            if is_last or (proof.ok and proof.gap <= WIDEST_GAP * settings.tol):
                break
        done = 1 - np.log1p(survey.n_missing) / np.log1p(census.counts.sum())
        control.report(done, violation=survey.worst.max())
        model = replace(model, support=rows.numbers[model.support])
        idle = _IDLE_SHARE * surveyor.quota if number < _ROUNDS_OF_LEAVING else len(rows.y)
        rows = _renewed(rows, model.support, survey, int(idle))
        start = _within(rows, model)
    if stop in _STOPS:
        parts = [part if part.ok else replace(part, status=stop) for part in proof]
        proof = SvmCertificate.worst_of(parts)
    support = rows.numbers[model.support]
    return replace(model, settings=settings, support=support, iterations=steps, certificate=proof)


def verify_by_passes(model: KernelModel, dataset: Dataset) -> SvmCertificate:
    census = _census(dataset, model.settings)
    if has_other_classes(model, census.classes):
        return refuted(model, NOT_ITS_CLASSES)
    rows = census.first_rows(dataset, model.support)
    local = _within(rows, model)
    if local is None or not support_is_in(local, rows.X):
        return refuted(model, NOT_ITS_ROWS)
    surveyor = Surveyor.of(census, local, rows)
    return surveyor.certificate(rows, surveyor.survey(dataset))


def _census(dataset: Dataset, settings: SvmSettings) -> Census:
    if settings.kernel == "precomputed":
        raise InputError("kernel='precomputed' needs the whole matrix in memory.")
    return Census.of(dataset, settings)


def _needed_costs(census: Census) -> Floats | float:
    """What each class must cost in the working set, for Σ|β| to reach what ν asks for."""
    settings, totals = census.settings, census.totals
    if settings.has_hard_tube:
        return 0.0
    if settings.formulation != "nu_svc":
        return settings.nu * totals * (settings.formulation in ("nu_svr", "one_class"))
    largest = largest_nu(totals)
    if settings.nu > largest * (1 + 1e-12):
        raise InputError(
            f"The specified nu is infeasible: a class is too rare for nu={settings.nu:g}. "
            f"Choose a nu of at most {largest:.4g}."
        )
    return settings.nu * (totals + totals.max()) / 2  # type: ignore[no-any-return]


def _less_spent(settings: SvmSettings, started: float, steps: int) -> SvmSettings:
    seconds = settings.max_time and max(started + settings.max_time - time.monotonic(), 1e-9)
    max_iter = max(settings.max_iter - int(steps), 0) if settings.max_iter >= 0 else -1
    return replace(settings, max_time=seconds, max_iter=max_iter)


def _solve(
    census: Census, rows: Rows, settings: SvmSettings, start: KernelModel | None
) -> KernelModel:
    """ν is a share of all the rows, and so a greater share of these."""
    whole, held = (
        np.take(of, census.pairs).sum(1) for of in (census.totals, census.totals_of(rows))
    )
    control, nus = Control(settings.max_time), (settings.nu * whole / held).clip(max=1).tolist()
    try:
        with control.running():
            return KernelFit(census.training(rows), settings, control, start, nus).model()
    except NotSeparableError as error:
        numbers = rows.numbers[list(error.rows)].tolist()
        if settings.has_hard_tube:
            raise no_tube(settings, numbers) from None
        raise NotSeparableError(
            f"No hard margin exists: the classes' convex hulls overlap, as {len(numbers)} rows "
            f"show, among them {numbers[:8]}. Use a finite C, or a richer kernel.",
            numbers,
        ) from None


def _renewed(rows: Rows, support: Indices, survey: Survey, idle: int) -> Rows:
    closeness = np.where(np.isin(rows.numbers, support), np.inf, survey.held_misses)
    rows = rows.at(most(closeness, len(support) + idle)).joined(survey.newcomers)
    return rows.at(rows.numbers.argsort())


def _within(rows: Rows, model: KernelModel) -> KernelModel | None:
    """The model with its `support` counted within `rows`, if they include it."""
    found = np.isin(model.support, rows.numbers).all()
    return replace(model, support=rows.numbers.searchsorted(model.support)) if found else None
