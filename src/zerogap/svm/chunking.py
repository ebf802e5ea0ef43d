"""A kernel model on rows that are not in memory, by chunking (Boser, Guyon and Vapnik, 1992, "A
training algorithm for optimal margin classifiers").

Each round solves the problem on a chunk of the rows, and one pass then finds the violators among
the rest. With β = 0 outside it, the chunk's solution is feasible for the whole problem, so each
round raises the dual. Rows far from the margin leave again: memory follows the support vectors.

A row outside the chunk is optimal unless it violates its margin or tube. Each class has a *side*
for each sub-problem that it is in; regression has two, above and below the tube.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import NamedTuple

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
from zerogap.svm.formulations import formulation_of
from zerogap.svm.hard_margin import no_tube
from zerogap.svm.kernel_fit import KernelFit
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import class_pairs, folded_lines
from zerogap.svm.routes import solver_name
from zerogap.svm.settings import SvmSettings
from zerogap.svm.solution import WIDEST_GAP
from zerogap.svm.subproblems import ClassCensus, Subproblem, Training, resolve_class_weights

_FIRST_ROWS = 1000  # In the first chunk: enough to place the boundary roughly.
_FIRST_OF_A_CLASS = 20  # However rare it is.
_NU_SURPLUS = 1.25  # Of the cost that ν needs, so that one draw nearly always has enough.
_GROWTH = 2  # Rows that enter in a round, for each support vector.
_NEAR_SHARE = 0.25  # Of those, at most: rows that are no violators, but soon might be.
_IDLE_SHARE = 0.5  # Of their number: rows that stay although they support nothing.
_ROUNDS_OF_LEAVING = 30  # After these the chunk only grows, so that it cannot cycle.
_TINY = 1e-100  # A row of no cost at all would be held out of the proof.
_STOPS = ("time_limit", "iteration_limit")


class Chunk(NamedTuple):
    numbers: Indices
    X: Matrix
    y: Array  # As in `Training`.
    weights: Floats

    def at(self, places: Array) -> "Chunk":
        return Chunk._make(values[places] for values in self)

    def joined(self, other: "Chunk") -> "Chunk":
        return Chunk._make(map(stacked, zip(self, other, strict=True)))


def _uniform(rows: Chunk, *seeds: int) -> Floats:
    """A number in [0, 1) for each row: the same again if a lost worker's pass is redone."""
    return np.random.default_rng([*seeds, *rows.numbers[:1]]).random(len(rows.numbers))


@dataclass(frozen=True, eq=False)
class _DataSummary:
    """What one pass tells of all the rows. Without classes, they count as one class."""

    settings: SvmSettings
    classes: Array | None
    class_weights: Floats
    counts: Indices  # Per class, as are the totals of the rows' costs.
    totals: Floats
    moments: Floats  # Of each block's entries.

    @classmethod
    def of(cls, dataset: Dataset, settings: SvmSettings) -> "_DataSummary":
        if settings.kernel == "precomputed":
            raise InputError("kernel='precomputed' needs the whole matrix in memory.")
        census, moments = dataset.reduce(partial(_count, settings), _add)
        classes, weights = None, np.ones(1)
        if settings.classifies:
            classes = census.classes
            weights = resolve_class_weights(settings, classes, census.totals)
        totals = census.totals * weights
        return cls(settings, classes, weights, census.counts, totals, np.array(moments))

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return class_pairs(len(self.totals)) or [(0, 0)]

    def rows_of(self, block: Block) -> Chunk:
        """Those that weigh something."""
        numbers, y = block.first_row + np.arange(len(block.y)), block.y
        if self.classes is not None:
            y = np.searchsorted(self.classes, y)
        if block.weights is None:
            return Chunk(numbers, block.X, y, np.ones(len(y)))
        rows = Chunk(numbers, block.X, y, block.weights)
        return rows if block.weights.all() else rows.at(block.weights > 0)

    def labels(self, rows: Chunk) -> Indices:
        return np.zeros(len(rows.y), np.intp) if self.classes is None else rows.y

    def totals_of(self, rows: Chunk) -> Floats:
        return self.class_weights * np.bincount(self.labels(rows), rows.weights, len(self.totals))

    def training(self, rows: Chunk) -> Training:
        class_weights = None if self.classes is None else self.class_weights
        return Training(rows.X, rows.y, rows.weights, self.classes, class_weights)

    def first_rows(self, dataset: Dataset, wanted: Indices, needed: Floats | float = 0.0) -> Chunk:
        """The `wanted` rows, and a sample that has every class, each at the cost `needed`."""
        shares = np.maximum(_FIRST_ROWS / self.counts.sum(), _FIRST_OF_A_CLASS / self.counts)
        shares = np.maximum(shares, _NU_SURPLUS * needed / self.totals)
        while True:
            rows = dataset.reduce(partial(_draw, self, shares, wanted), Chunk.joined)
            totals = self.totals_of(rows)
            lacking = ((totals < needed) | (totals == 0)) & (shares < 1)
            if not lacking.any():
                return rows
            shares = np.where(lacking, 2 * shares, shares)


_Counts = tuple[ClassCensus, list[Floats]]


def _count(settings: SvmSettings, block: Block) -> _Counts:
    weights = np.ones(len(block.y)) if block.weights is None else block.weights
    y = block.y if settings.classifies else np.zeros(len(weights))
    return ClassCensus.of(y, weights), [entry_moments(block.X, weights)]


def _add(left: _Counts, right: _Counts) -> _Counts:
    (census, moments), (other_census, other_moments) = left, right
    return census.merge(other_census), moments + other_moments


def _draw(summary: _DataSummary, shares: Floats, wanted: Indices, block: Block) -> Chunk:
    rows = summary.rows_of(block)
    drawn = _uniform(rows, summary.settings.random_state) < shares[summary.labels(rows)]
    return rows.at(drawn | np.isin(rows.numbers, wanted))


class _Violations(NamedTuple):
    """What a pass finds of the rows under a model."""

    worst: Floats  # (classes, sides): the greatest violation outside the chunk.
    slack: Floats  # Likewise, Σ weight·violation over the violators.
    n_violators: int
    held_violations: Floats  # The greatest of each row of the chunk.
    entering: Chunk
    priority: Floats  # Of those that enter.


@dataclass(frozen=True, eq=False)
class _KktCheck:
    """Sent to each block of rows, to check the KKT conditions there."""

    summary: _DataSummary
    model: KernelModel  # Its `support` counts within the chunk.
    held: Indices  # The chunk's rows, ascending.
    width: float  # Of a regression's tube.
    quota: int  # Of rows that may enter.

    @classmethod
    def of(
        cls, summary: _DataSummary, model: KernelModel, rows: Chunk, quota: int = 0
    ) -> "_KktCheck":
        width = float(model.settings.epsilon)
        if model.settings.has_hard_tube:
            width = model.settings.hard_tube_width
        elif model.settings.formulation == "nu_svr":  # The support vector nearest to f shows it.
            residuals = rows.y[model.support] - model.predict(rows.X)[model.support]
            width = max(min(residuals * np.sign(model.dual_coef[0]), default=0.0), 0.0)
        # The dataset has its own threads, and a fresh model carries no caches along.
        sent = replace(model, settings=replace(model.settings, n_jobs=1), certificate=None)
        return cls(summary, sent, rows.numbers, width, quota)

    @property
    def _regresses(self) -> bool:
        return self.model.settings.regresses

    @property
    def _satisfied(self) -> float:
        """The violation of a row that has no bearing on the proof."""
        return -self.width if self._regresses else -1.0

    def scan(self, dataset: Dataset) -> _Violations:
        merge: Callable[[_Violations, _Violations], _Violations] = partial(_merge, self.quota)
        return dataset.reduce(self._scan_block, merge)

    def _violations(self, rows: Chunk, members: Indices, label: int) -> Floats:
        decisions = own_decisions(self.model, rows.X, members, label)
        if self._regresses:
            return (rows.y[members, None] - decisions) * [1, -1] - self.width
        if self.summary.classes is None:
            return -decisions
        return 1 - decisions * np.where(np.arange(decisions.shape[1]) < label, -1, 1)

    def _scan_block(self, block: Block) -> _Violations:
        rows, n_classes = self.summary.rows_of(block), len(self.summary.totals)
        labels, outside = self.summary.labels(rows), ~np.isin(rows.numbers, self.held)
        worst = np.full(
            (n_classes, 2 if self._regresses else max(n_classes - 1, 1)), self._satisfied
        )
        slack, greatest = np.zeros_like(worst), np.empty(len(labels))
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            violations = self._violations(rows, members, label)
            greatest[members], violations = violations.max(1), violations[outside[members]]
            worst[label] = violations.max(0, initial=self._satisfied)
            slack[label] = rows.weights[members[outside[members]]] @ violations.clip(0)
        violating = outside & (greatest > 0)
        # At random, since the worst rows are mostly noise, and a set of them alone would mislead.
        priority = np.where(violating, 1 + _uniform(rows, len(self.held)), greatest)
        near = math.ceil(_NEAR_SHARE * self.quota * len(labels) / self.summary.counts.sum())
        chosen = np.flatnonzero(outside)
        chosen = chosen[_top(priority[chosen], min(self.quota, violating.sum() + near))]
        return _Violations(
            worst, slack, violating.sum(), greatest[~outside], rows.at(chosen), priority[chosen]
        )

    def certificate(self, rows: Chunk, scanned: _Violations) -> SvmCertificate:
        """The whole problem's. Two artificial rows on each side stand for those outside the chunk.

        One has their worst violation, at a cost that gives it all their slack. The other has
        none, and has the rest of their cost, which ν is a share of.
        """
        summary, satisfied = self.summary, self._satisfied
        width = self.width if self._regresses else 0.0
        violations = np.maximum(scanned.worst, _TINY)
        costs = (summary.class_weights[:, None] * scanned.slack / violations).clip(_TINY)
        absent = (summary.totals - summary.totals_of(rows))[:, None]
        # Regression's two sides share their rows.
        rest = (absent - costs.sum()) * [0.5, 0.5] if self._regresses else absent - costs

        def artificial_rows(sign: int, label: int, side: int) -> Floats:
            """Their y, costs and decisions."""
            y, worst = 0 if summary.classes is None else sign, scanned.worst[label, side]
            decisions = y - sign * (np.array([worst, satisfied]) + width)
            return np.array([[y, y], [costs[label, side], max(rest[label, side], 0)], decisions])

        def completed(
            number: int, part: Subproblem, coefficients: Floats, products: Floats, intercept: float
        ) -> tuple[Subproblem, Floats, Floats, float]:
            earlier, later = summary.pairs[number]
            first, second = map(int, folded_lines(earlier, later)) if later else (0, 1)
            columns = [artificial_rows(1, earlier, first)]
            columns.append(np.array([part.y, part.costs, products + intercept]))
            if later or self._regresses:
                columns.append(artificial_rows(-1, later, second))
            y, all_costs, decisions = np.hstack(columns)
            coefficients = np.pad(coefficients, (2, len(y) - len(products) - 2))
            part = part._replace(y=y, costs=all_costs)
            return part, coefficients, decisions - intercept, intercept

        model = replace(self.model, settings=summary.settings)
        return verify_expansion(model, summary.training(rows), completed)


def _top(values: Floats, count: int) -> Indices:
    """The places of the `count` greatest values, ascending."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def _merge(quota: int, left: _Violations, right: _Violations) -> _Violations:
    priority = np.append(left.priority, right.priority)
    chosen = _top(priority, quota)
    return _Violations(
        np.maximum(left.worst, right.worst),
        left.slack + right.slack,
        left.n_violators + right.n_violators,
        np.append(left.held_violations, right.held_violations),
        left.entering.joined(right.entering).at(chosen),
        priority[chosen],
    )


def fit_by_chunking(
    dataset: Dataset, settings: SvmSettings, control: Control, earlier: KernelModel | None
) -> KernelModel:
    if settings.probability:
        raise InputError("probability=True needs all the rows in memory, to hold some of them out.")
    started, summary = time.monotonic(), _DataSummary.of(dataset, settings)
    formulation = formulation_of(settings)
    # Half of the tolerance is left for the rows outside.
    inner = replace(settings, tol=settings.tol / 2)
    if settings.gamma == "scale" and settings.kernel != "linear":
        gamma = scale_gamma(summary.moments, dataset.n_features, inner.kernel)
        inner = replace(inner, gamma=gamma)
    support = np.empty(0, np.intp) if earlier is None else earlier.support
    rows = summary.first_rows(dataset, support, formulation.required_costs(summary.totals))
    start, steps = earlier and _within(rows, earlier), np.zeros(len(summary.pairs), np.intp)
    stages = ["chunking"]
    for number in count():
        model = _solve(summary, rows, _less_spent(inner, started, steps.max()), start)
        assert model.certificate is not None and model.iterations is not None
        steps, stop = steps + model.iterations, model.certificate.status
        stages += model.solver.split("+")
        check = _KktCheck.of(summary, model, rows, _FIRST_ROWS + _GROWTH * len(model.support))
        scanned = check.scan(dataset)
        stop = "time_limit" if control.out_of_time() else stop
        is_last = stop in _STOPS or scanned.n_violators == 0
        if is_last or scanned.worst.max() <= formulation.tolerance(rows.y, rows.weights):
            proof = check.certificate(rows, scanned)
            if is_last or (proof.ok and proof.gap <= WIDEST_GAP * settings.tol):
                break
        done = 1 - np.log1p(scanned.n_violators) / np.log1p(summary.counts.sum())
        control.report(done, violation=scanned.worst.max())
        model = replace(model, support=rows.numbers[model.support])
        idle = _IDLE_SHARE * check.quota if number < _ROUNDS_OF_LEAVING else len(rows.y)
        rows = _next_chunk(rows, model.support, scanned, int(idle))
        start = _within(rows, model)
    if stop in _STOPS:
        parts = [part if part.ok else replace(part, status=stop) for part in proof]
        proof = SvmCertificate.worst_of(parts)
    model = replace(model, support=rows.numbers[model.support], solver=solver_name(stages))
    return replace(model, settings=settings, iterations=steps, certificate=proof)


def verify_by_passes(model: KernelModel, dataset: Dataset) -> SvmCertificate:
    summary = _DataSummary.of(dataset, model.settings)
    if has_other_classes(model, summary.classes):
        return refuted(model, NOT_ITS_CLASSES)
    rows = summary.first_rows(dataset, model.support)
    local = _within(rows, model)
    if local is None or not support_is_in(local, rows.X):
        return refuted(model, NOT_ITS_ROWS)
    check = _KktCheck.of(summary, local, rows)
    return check.certificate(rows, check.scan(dataset))


def _less_spent(settings: SvmSettings, started: float, steps: int) -> SvmSettings:
    seconds = settings.max_time and max(started + settings.max_time - time.monotonic(), 1e-9)
    max_iter = max(settings.max_iter - int(steps), 0) if settings.max_iter >= 0 else -1
    return replace(settings, max_time=seconds, max_iter=max_iter)


def _solve(
    summary: _DataSummary, rows: Chunk, settings: SvmSettings, start: KernelModel | None
) -> KernelModel:
    """ν is a share of all the rows, and so a greater share of these."""
    whole, held = (
        np.take(of, summary.pairs).sum(1) for of in (summary.totals, summary.totals_of(rows))
    )
    control, nus = Control(settings.max_time), (settings.nu * whole / held).clip(max=1).tolist()
    try:
        with control.running():
            return KernelFit(summary.training(rows), settings, control, start, nus).model()
    except NotSeparableError as error:
        numbers = rows.numbers[list(error.rows)]
        if settings.has_hard_tube:
            raise no_tube(settings, numbers) from None
        raise NotSeparableError(
            f"No hard margin exists: the classes' convex hulls overlap, as {len(numbers)} rows "
            f"show, among them {numbers[:8].tolist()}. Use a finite C, or a richer kernel.",
            numbers.tolist(),
        ) from None


def _next_chunk(rows: Chunk, support: Indices, scanned: _Violations, idle: int) -> Chunk:
    closeness = np.where(np.isin(rows.numbers, support), np.inf, scanned.held_violations)
    rows = rows.at(_top(closeness, len(support) + idle)).joined(scanned.entering)
    return rows.at(rows.numbers.argsort())


def _within(rows: Chunk, model: KernelModel) -> KernelModel | None:
    """The model with its `support` counted within `rows`, if they include it."""
    found = np.isin(model.support, rows.numbers).all()
    return replace(model, support=rows.numbers.searchsorted(model.support)) if found else None
