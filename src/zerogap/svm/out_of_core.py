"""What is known of all the rows, and how some of them are fetched.

One pass in which each block judges its own rows under a model, and the proof that it yields.

A row outside the working set has β = 0, so its optimality condition is that it does not miss its
margin or tube. Each class has a *side* for each sub-problem that it is in; regression has two.

Solve on a working set, have the blocks name the rows that its answer misses, and repeat.

With β = 0 elsewhere, the working set's solution is feasible for the whole problem, so each round
raises the dual. Rows far from mattering leave again: memory follows the support vectors.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import SvmCertificate
from zerogap.data.dataset import Block, Dataset
from zerogap.data.products import stacked
from zerogap.errors import InputError, NotSeparableError
from zerogap.kernels.functions import entry_moments, scale_gamma
from zerogap.runtime.progress import Control
from zerogap.svm.certify import (
    NOT_ITS_CLASSES,
    NOT_ITS_ROWS,
    has_other_classes,
    own_decisions,
    refuted,
    support_is_in,
    verify_expansion,
)
from zerogap.svm.formulations import largest_nu
from zerogap.svm.hard_margin import no_tube
from zerogap.svm.kernel_fit import KernelFit
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import class_pairs, folded_lines
from zerogap.svm.settings import SvmSettings
from zerogap.svm.solution import WIDEST_GAP, working_tolerance
from zerogap.svm.subproblems import Subproblem, Training, resolve_class_weights

FIRST_ROWS = 1000
_FIRST_OF_A_CLASS = 20  # However rare it is.
_SPARE = 1.25  # Of the cost that ν needs, so that one draw nearly always has enough.


class Rows(NamedTuple):
    numbers: Indices
    X: Matrix
    y: Array  # As in `Training`.
    weights: Floats

    def at(self, places: Array) -> "Rows":
        return Rows._make(values[places] for values in self)

    def joined(self, other: "Rows") -> "Rows":
        return Rows._make(map(stacked, zip(self, other, strict=True)))


def lots(rows: Rows, *seeds: int) -> Floats:
    """A number in [0, 1) for each row: the same again if a lost worker's pass is redone."""
    return np.random.default_rng([*seeds, *rows.numbers[:1]]).random(len(rows.numbers))


@dataclass(frozen=True, eq=False)
class Census:
    """Without classes, all rows count as one class."""

    settings: SvmSettings
    classes: Array | None
    class_weights: Floats
    counts: Indices  # Per class, as are the totals of the rows' costs.
    totals: Floats
    moments: Floats  # Of each block's entries.

    @classmethod
    def of(cls, dataset: Dataset, settings: SvmSettings) -> "Census":
        weights, counts, moments = dataset.reduce(partial(_count, settings), _add)
        labels = sorted(weights)
        totals, sizes = (np.array([of[label] for label in labels]) for of in (weights, counts))
        classes = np.array(labels) if settings.classifies else None
        factors = resolve_class_weights(settings, classes, totals) if classes is not None else [1.0]
        return cls(settings, classes, np.array(factors), sizes, totals * factors, np.array(moments))

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return class_pairs(len(self.totals)) or [(0, 0)]

    def rows_of(self, block: Block) -> Rows:
        """Those that weigh something."""
        numbers, y = block.first_row + np.arange(len(block.y)), block.y
        if self.classes is not None:
            y = np.searchsorted(self.classes, y)
        if block.weights is None:
            return Rows(numbers, block.X, y, np.ones(len(y)))
        rows = Rows(numbers, block.X, y, block.weights)
        return rows if block.weights.all() else rows.at(block.weights > 0)

    def labels(self, rows: Rows) -> Indices:
        return np.zeros(len(rows.y), np.intp) if self.classes is None else rows.y

    def totals_of(self, rows: Rows) -> Floats:
        return self.class_weights * np.bincount(self.labels(rows), rows.weights, len(self.totals))

    def training(self, rows: Rows) -> Training:
        class_weights = None if self.classes is None else self.class_weights
        return Training(rows.X, rows.y, rows.weights, self.classes, class_weights)

    def first_rows(self, dataset: Dataset, wanted: Indices, needed: Floats | float = 0.0) -> Rows:
        """The `wanted` rows, and a sample that has every class, each at the cost `needed`."""
        shares = np.maximum(FIRST_ROWS / self.counts.sum(), _FIRST_OF_A_CLASS / self.counts)
        shares = np.maximum(shares, _SPARE * needed / self.totals)
        while True:
            rows = dataset.reduce(partial(_draw, self, shares, wanted), Rows.joined)
            totals = self.totals_of(rows)
            lacking = ((totals < needed) | (totals == 0)) & (shares < 1)
            if not lacking.any():
                return rows
            shares = shares * (1 + lacking)


_Counts = tuple[Counter[Any], Counter[Any], list[Floats]]


def _count(settings: SvmSettings, block: Block) -> _Counts:
    weights = np.ones(len(block.y)) if block.weights is None else block.weights
    y = block.y if settings.classifies else np.zeros(len(weights))
    labels, codes, counts = np.unique(y[weights > 0], return_inverse=True, return_counts=True)
    totals, sizes = (
        Counter(dict(zip(labels.tolist(), values.tolist(), strict=True)))
        for values in (np.bincount(codes, weights[weights > 0]), counts)
    )
    return totals, sizes, [entry_moments(block.X, weights)]


def _add(left: _Counts, right: _Counts) -> _Counts:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


def _draw(census: Census, shares: Floats, wanted: Indices, block: Block) -> Rows:
    rows = census.rows_of(block)
    drawn = lots(rows, census.settings.random_state) < shares[census.labels(rows)]
    return rows.at(drawn | np.isin(rows.numbers, wanted))


_NEAR_SHARE = 0.25  # Of the newcomers, at most: rows that do not miss, but soon might.
_NEXT_TO_NOTHING = 1e-100  # A row of no cost at all would be held out of the proof.


class Survey(NamedTuple):
    worst: Floats  # (classes, sides): the greatest miss outside the working set.
    slack: Floats  # Likewise, Σ weight·miss over the rows that do miss.
    n_missing: int
    held_misses: Floats  # The greatest of each row of the working set.
    newcomers: Rows
    urgency: Floats  # Of the newcomers.


@dataclass(frozen=True, eq=False)
class Surveyor:
    census: Census
    model: KernelModel  # Its `support` counts within the working set.
    held: Indices  # The working set's rows, ascending.
    width: float  # Of a regression's tube.
    quota: int  # Of newcomers.

    @classmethod
    def of(cls, census: Census, model: KernelModel, rows: Rows, quota: int = 0) -> "Surveyor":
        width = float(model.settings.epsilon)
        if model.settings.has_hard_tube:
            width = model.settings.hard_tube_width
        elif model.settings.formulation == "nu_svr":  # The support vector nearest to f shows it.
            residuals = rows.y[model.support] - model.predict(rows.X)[model.support]
            width = max(min(residuals * np.sign(model.dual_coef[0]), default=0.0), 0.0)
        # The dataset has its own threads, and a fresh model carries no caches along.
        sent = replace(model, settings=replace(model.settings, n_jobs=1), certificate=None)
        return cls(census, sent, rows.numbers, width, quota)

    @property
    def _regresses(self) -> bool:
        return self.model.settings.regresses

    @property
    def _harmless(self) -> float:
        """The miss of a row that has no bearing on the proof."""
        return -self.width if self._regresses else -1.0

    def survey(self, dataset: Dataset) -> Survey:
        merge: Callable[[Survey, Survey], Survey] = partial(_merge, self.quota)
        return dataset.reduce(self._survey_block, merge)

    def _misses(self, rows: Rows, members: Indices, label: int) -> Floats:
        decisions = own_decisions(self.model, rows.X, members, label)
        if self._regresses:
            return (rows.y[members, None] - decisions) * [1, -1] - self.width
        if self.census.classes is None:
            return -decisions
        return 1 - decisions * np.where(np.arange(decisions.shape[1]) < label, -1, 1)

    def _survey_block(self, block: Block) -> Survey:
        rows, n_classes = self.census.rows_of(block), len(self.census.totals)
        labels, outside = self.census.labels(rows), ~np.isin(rows.numbers, self.held)
        worst = np.full((n_classes, max(n_classes - 1, 1 + self._regresses)), self._harmless)
        slack, greatest = np.zeros_like(worst), np.empty(len(labels))
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            misses = self._misses(rows, members, label)
            greatest[members], misses = misses.max(1), misses[outside[members]]
            worst[label] = misses.max(0, initial=self._harmless)
            slack[label] = rows.weights[members[outside[members]]] @ misses.clip(0)
        missing = outside & (greatest > 0)
        # By lot, since the worst rows are mostly noise, and a set of them alone would mislead.
        urgency = np.where(missing, 1 + lots(rows, len(self.held)), greatest)
        near = math.ceil(_NEAR_SHARE * self.quota * len(labels) / self.census.counts.sum())
        chosen = np.flatnonzero(outside)
        chosen = chosen[most(urgency[chosen], min(self.quota, missing.sum() + near))]
        return Survey(
            worst, slack, missing.sum(), greatest[~outside], rows.at(chosen), urgency[chosen]
        )

    def certificate(self, rows: Rows, survey: Survey) -> SvmCertificate:
        """That of all the rows: two on each side stand in for those outside the working set.

        One has their worst miss, at a cost that gives it all their slack. The other is harmless,
        and has the rest of their cost, which ν is a share of.
        """
        census, harmless = self.census, self._harmless
        misses = np.maximum(survey.worst, _NEXT_TO_NOTHING)
        costs = (census.class_weights[:, None] * survey.slack / misses).clip(_NEXT_TO_NOTHING)
        absent = (census.totals - census.totals_of(rows))[:, None]
        # Regression's two sides share their rows.
        rest = (absent - costs.sum()) * [0.5, 0.5] if self._regresses else absent - costs

        def stand_ins(sign: int, label: int, side: int) -> Floats:
            """Their y, costs and decisions."""
            y, worst = 0 if census.classes is None else sign, survey.worst[label, side]
            decisions = y - sign * (np.array([worst, harmless]) + self.width * self._regresses)
            return np.array([[y, y], [costs[label, side], max(rest[label, side], 0)], decisions])

        def completed(
            number: int, part: Subproblem, coefficients: Floats, products: Floats, intercept: float
        ) -> tuple[Subproblem, Floats, Floats, float]:
            earlier, later = census.pairs[number]
            sides = folded_lines(earlier, later) if later else (0, 1)
            columns = [stand_ins(1, earlier, sides[0])]
            columns.append(np.array([part.y, part.costs, products + intercept]))
            if later or self._regresses:
                columns.append(stand_ins(-1, later, sides[1]))
            y, all_costs, decisions = np.hstack(columns)
            coefficients = np.pad(coefficients, (2, len(y) - len(products) - 2))
            part = part._replace(y=y, costs=all_costs)
            return part, coefficients, decisions - intercept, intercept

        model = replace(self.model, settings=census.settings)
        return verify_expansion(model, census.training(rows), completed)


def most(values: Floats, count: int) -> Indices:
    """The places of the `count` greatest values, ascending."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def _merge(quota: int, left: Survey, right: Survey) -> Survey:
    urgency = np.append(left.urgency, right.urgency)
    chosen = most(urgency, quota)
    return Survey(
        np.maximum(left.worst, right.worst),
        left.slack + right.slack,
        left.n_missing + right.n_missing,
        np.append(left.held_misses, right.held_misses),
        left.newcomers.joined(right.newcomers).at(chosen),
        urgency[chosen],
    )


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
