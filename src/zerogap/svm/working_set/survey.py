"""One pass in which each block judges its own rows under a model, and the proof that it yields.

A row outside the working set has β = 0, so its optimality condition is that it does not miss its
margin or tube. Each class has a *side* for each sub-problem that it is in; regression has two.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.matrix.dataset import Block, Dataset
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import folded_lines
from zerogap.svm.subproblems import Subproblem
from zerogap.svm.verification import own_decisions, verify_expansion
from zerogap.svm.working_set.rows import Census, Rows, lots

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
