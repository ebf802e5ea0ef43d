"""Checked training data, its classes, and its sub-problems: one per pair of classes, or one."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.dataset import Dataset
from zerogap.data.distributed import dataset_of
from zerogap.data.validation import (
    as_labels,
    as_matrix,
    as_targets,
    as_weights,
    is_sparse,
    require_discrete,
)
from zerogap.errors import InputError
from zerogap.kernels.given import callable_rows
from zerogap.kernels.packing import middle
from zerogap.params import is_finite
from zerogap.svm.formulations import NU_ROUNDING, largest_nu
from zerogap.svm.multiclass import class_pairs, folded_lines, pair_table
from zerogap.svm.settings import SvmSettings

_MIXED_LABELS = "The labels in y mix text and numbers."


@dataclass(frozen=True, eq=False)
class Training:
    X: Matrix
    y: Array  # Positions in `classes`, or regression targets; zeros for one-class.
    weights: Floats  # The user's, or ones. A weight is a number of repeats.
    classes: Array | None = None
    class_weights: Floats | None = None

    @property
    def costs(self) -> Floats:
        """What multiplies C for each row."""
        if self.class_weights is None:
            return self.weights
        return self.weights * self.class_weights[self.y]


def prepare(X: Any, y: Any, weights: Any, settings: SvmSettings) -> Training:
    if callable(settings.kernel):
        X = callable_rows(X)
    else:  # The pass that checks a kernel matrix for symmetry also finds NaN.
        X = as_matrix(X, check_finite=settings.is_primal or settings.kernel != "precomputed")
    n_rows = X.shape[0]
    weights = np.ones(n_rows) if weights is None else as_weights(weights, n_rows)
    if settings.formulation == "one_class":
        return Training(X, np.zeros(n_rows), weights)
    if not settings.classifies:
        return Training(X, _as_vector(y, n_rows), weights)

    classes, codes, totals = _numbered_classes(as_labels(y, n_rows), weights)
    return Training(X, codes, weights, classes, resolve_class_weights(settings, classes, totals))


def _numbered_classes(labels: Array, weights: Floats) -> tuple[Array, Indices, Floats]:
    """The sorted classes, each row's position among them, and their total weights."""
    try:  # A class whose rows all weigh nothing is as absent as rows repeated zero times.
        classes = np.unique(labels[weights > 0])
        codes = np.minimum(classes.searchsorted(labels), len(classes) - 1)
    except TypeError:
        raise InputError(_MIXED_LABELS) from None
    return classes, codes, np.bincount(codes, weights, len(classes)).astype(float, copy=False)


@dataclass(frozen=True)
class ClassCensus:
    """Each class's weight and number of rows, in a form that blocks of rows can merge."""

    weights: Counter[Any] = field(default_factory=Counter)
    rows: Counter[Any] = field(default_factory=Counter)

    @classmethod
    def of(cls, labels: Array, weights: Floats) -> "ClassCensus":
        present = weights > 0
        classes, codes, totals = _numbered_classes(labels[present], weights[present])
        names = classes.tolist()
        return cls(
            Counter(dict(zip(names, totals.tolist(), strict=True))),
            Counter(dict(zip(names, np.bincount(codes).tolist(), strict=True))),
        )

    def merge(self, other: "ClassCensus") -> "ClassCensus":
        if len({isinstance(label, str) for label in self.rows | other.rows}) > 1:
            raise InputError(_MIXED_LABELS)
        return ClassCensus(self.weights + other.weights, self.rows + other.rows)

    @property
    def classes(self) -> Array:
        return np.array(sorted(self.weights))

    @property
    def totals(self) -> Floats:
        return np.array([self.weights[label] for label in sorted(self.weights)])

    @property
    def counts(self) -> Indices:
        return np.array([self.rows[label] for label in sorted(self.weights)])


def _as_vector(y: Any, n_rows: int, first_row: int = 0) -> Floats:
    targets = as_targets(y, n_rows, first_row=first_row)
    if targets.ndim != 1:
        raise InputError(f"y should be a 1d array, but its shape is {targets.shape}.")
    return targets


def _as_classes(y: Any, n_rows: int, first_row: int) -> Array:
    return require_discrete(as_labels(y, n_rows, first_row))


def elsewhere(X: Any, y: Any, weights: Any, settings: SvmSettings) -> Dataset | None:
    """The rows, if they are not for `prepare` to take whole."""
    y = None if settings.formulation == "one_class" else y
    return dataset_of(X, y, weights, _as_classes if settings.classifies else _as_vector)


def resolve_class_weights(settings: SvmSettings, classes: Array, totals: Floats) -> Floats:
    """Each class's weight, given the total weight of its rows."""
    labels = classes.tolist()
    if len(labels) < 2:
        raise InputError(
            f"A classifier needs at least two classes, but y has only one class: {labels[0]!r}."
        )
    if settings.class_weight == "balanced":
        return float(totals.sum()) / (len(labels) * totals)
    if not (chosen := settings.class_weight):
        return np.ones(len(labels))
    # A fold of a cross-validation may lack a class, so a spare key alone is no mistake.
    if (spare := set(chosen) - set(labels)) and set(labels) - set(chosen):
        raise InputError(
            f"class_weight names {sorted(spare, key=str)}, but the classes are {labels}."
        )
    weights = [chosen.get(label, 1.0) for label in labels]
    if not all(is_finite(weight) and weight > 0 for weight in weights):
        raise InputError(f"class_weight must be positive and finite; got {chosen!r}.")
    return np.array(weights, float)


class Subproblem(NamedTuple):
    members: Indices  # Rows of the training data; none weighs zero.
    y: Floats  # For a pair, +1 on the earlier class, whose rows come first.
    costs: Floats
    name: str = ""


def pair_name(labels: list[Any], number: int) -> str:
    """Of a sub-problem. Without labels there is one, which needs none."""
    if not labels:
        return ""
    earlier, later = pair_table(len(labels))[number].tolist()
    return f"{labels[earlier]} against {labels[later]}"


class Subproblems:
    """Builds each on request, since all at once would repeat every row for every other class."""

    def __init__(self, training: Training, settings: SvmSettings) -> None:
        self._training, self.costs = training, training.costs
        self.rows = training.weights.nonzero()[0]  # Those that are present, by class.
        self.labels: list[Any] = []
        counts = np.array([len(self.rows)])
        if training.classes is not None:
            self.labels, codes = training.classes.tolist(), training.y[self.rows]
            self.rows, counts = self.rows[codes.argsort(kind="stable")], np.bincount(codes)
        self.starts = np.zeros(len(counts) + 1, np.intp)  # Of the classes, in `rows`.
        counts.cumsum(out=self.starts[1:])
        self.rows_by_class = [self.rows[a:b] for a, b in pairwise(self.starts.tolist())]
        self._table = pair_table(len(counts))
        self.sizes = counts[self._table[:, 0]]
        if training.classes is not None:
            self.sizes += counts[self._table[:, 1]]
        if settings.formulation == "nu_svc":
            self._check_nu(settings.nu)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, number: int) -> Subproblem:
        earlier, later = self._table[number].tolist()
        members = self.rows_by_class[earlier]
        if self._training.classes is None:
            return Subproblem(members, self._training.y[members], self.costs[members])
        y = np.empty(self.sizes[number])
        y[: len(members)], y[len(members) :] = 1.0, -1.0
        members = np.concatenate([members, self.rows_by_class[later]])
        name = pair_name(self.labels, number)
        return Subproblem(members, y, self.costs[members], name)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return class_pairs(len(self.rows_by_class)) or [(0, 0)]

    @cached_property
    def sides(self) -> Indices:
        """For each sub-problem's two classes: the start and the stop in `rows`, and the line of
        `dual_coef`. Without classes, both are all the rows."""
        sides = np.empty((len(self), 2, 3), np.intp)
        sides[..., 0], sides[..., 1] = self.starts[self._table], self.starts[self._table + 1]
        sides[:, 0, 2], sides[:, 1, 2] = folded_lines(*self._table.T)
        return sides

    def blank_table(self, *leading: int) -> Floats:
        """Zeros, with the lines of `dual_coef` and a column for each of `rows`."""
        return np.zeros((*leading, max(len(self.starts) - 2, 1), len(self.rows)))

    def support_of(self, table: Floats) -> tuple[Indices, Indices, Floats]:
        """The support vectors by class, their counts, and `dual_coef`."""
        used = np.flatnonzero(table if len(table) == 1 else table.any(0))
        edges, dual_coef = used.searchsorted(self.starts), table.take(used, 1)
        dual_coef += 0.0  # A negative zero would show in exported files.
        return self.rows[used], edges[1:] - edges[:-1], dual_coef

    def read(self, table: Floats, number: int) -> Floats:
        """A sub-problem's values in such a table."""
        if len(self) == 1:
            return table.flatten()
        return np.concatenate([table[line, a:b] for a, b, line in self.sides[number].tolist()])

    def write(self, table: Floats, number: int, values: Floats) -> None:
        if len(self) == 1:
            table[0] = values
            return
        (a, b, first), (c, d, second) = self.sides[number].tolist()
        table[first, a:b], table[second, c:d] = values[: b - a], values[b - a :]

    def _check_nu(self, nu: float) -> None:
        """Refuse a ν that suits no pair of classes. A pair that it overshoots takes its largest."""
        totals = np.array([self.costs[rows].sum() for rows in self.rows_by_class])
        largest = largest_nu(totals)
        if nu <= largest * NU_ROUNDING:
            return
        rare, common = self.labels[totals.argmin()], self.labels[totals.argmax()]
        cause = (
            f"The specified nu is infeasible: class {rare!r} is too rare beside {common!r} for "
            f"nu={nu:g}. Choose a nu of at most {largest:.4g}."
        )
        counts = np.sort(np.bincount(self._training.y, self._training.weights))
        if nu > (2 * counts[:-1] / (counts[:-1] + counts[1:])).max() * NU_ROUNDING:
            raise InputError(cause)
        warnings.warn(
            f"{cause} Each such pair takes its largest nu, and leans to its commoner class.",
            stacklevel=5,
        )


def linear_origin(X: Matrix, settings: SvmSettings) -> Floats | None:
    """A new origin, which spares digits and, when Σβ = 0, changes only the intercept."""
    movable = settings.kernel == "linear" and settings.formulation != "one_class"
    return middle(X) if movable and not is_sparse(X) else None
