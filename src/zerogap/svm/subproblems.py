"""A fit's sub-problems: one for each pair of classes, or else just one."""

import warnings
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.errors import InputError
from zerogap.svm.formulations import largest_nu
from zerogap.svm.multiclass import class_pairs
from zerogap.svm.settings import SvmSettings
from zerogap.svm.training import Training


class Subproblem(NamedTuple):
    members: Indices  # Rows of the training data; none weighs zero.
    y: Floats  # For a pair, +1 on the earlier class, whose rows come first.
    costs: Floats
    name: str = ""


class Subproblems:
    """Builds each on request, since all at once would repeat every row for every other class."""

    def __init__(self, training: Training, settings: SvmSettings) -> None:
        self._training, self._costs = training, training.costs
        present = np.flatnonzero(training.weights > 0)
        if training.classes is None:
            self.rows_by_class, self.pairs, self.sizes = [present], [(0, 0)], [len(present)]
            return
        self._labels = training.classes.tolist()
        codes = training.y[present]
        order = present[np.argsort(codes, kind="stable")]
        self.rows_by_class = np.split(order, np.cumsum(np.bincount(codes))[:-1])
        self.pairs = class_pairs(len(self._labels))
        counts = [len(rows) for rows in self.rows_by_class]
        self.sizes = [counts[earlier] + counts[later] for earlier, later in self.pairs]
        if settings.formulation == "nu_svc":
            self._check_nu(settings.nu)

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, number: int) -> Subproblem:
        earlier, later = self.pairs[number]
        members = self.rows_by_class[earlier]
        if self._training.classes is None:
            return Subproblem(members, self._training.y[members], self._costs[members])
        y = np.empty(self.sizes[number])
        y[: len(members)], y[len(members) :] = 1.0, -1.0
        members = np.concatenate([members, self.rows_by_class[later]])
        return Subproblem(members, y, self._costs[members], self.name(number))

    def name(self, number: int) -> str:
        earlier, later = self.pairs[number]
        return f"{self._labels[earlier]} against {self._labels[later]}"

    @cached_property
    def pair_table(self) -> Indices:
        return np.fromiter(chain.from_iterable(self.pairs), np.intp).reshape(-1, 2)

    def joined(self, numbers: Indices) -> tuple[Subproblem, Indices]:
        """Several pairs one after another, and the edges between them."""
        sides = [self.rows_by_class[label] for label in self.pair_table[numbers].ravel().tolist()]
        counts, members = np.array(list(map(len, sides))), np.concatenate(sides)
        y = np.tile([1.0, -1.0], len(numbers)).repeat(counts)
        return Subproblem(members, y, self._costs[members]), np.append(0, counts.cumsum()[1::2])

    def _check_nu(self, nu: float) -> None:
        """Refuse a ν that suits no pair of classes. A pair that it overshoots takes its largest."""
        totals = np.array([self._costs[rows].sum() for rows in self.rows_by_class])
        largest = largest_nu(totals)
        if nu <= largest * (1 + 1e-12):
            return
        rare, common = self._labels[totals.argmin()], self._labels[totals.argmax()]
        cause = (
            f"The specified nu is infeasible: class {rare!r} is too rare beside {common!r} for "
            f"nu={nu:g}. Choose a nu of at most {largest:.4g}."
        )
        counts = np.sort(np.bincount(self._training.y, self._training.weights))
        if nu > (2 * counts[:-1] / (counts[:-1] + counts[1:])).max() * (1 + 1e-12):
            raise InputError(cause)
        warnings.warn(
            f"{cause} Each such pair takes its largest nu, and leans to its commoner class.",
            stacklevel=5,
        )
