"""A sub-problem's loss, Huber-smoothed over a width δ as `smoothed_loss` describes.

A function is Σcⱼ·K(zⱼ, ·) + b over the centres z. Vectors over its parameters begin with b, and go
on with either c or the weights w of the span's features.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.centres import chunks, weights_of
from zerogap.data.dataset import Block
from zerogap.svm.linear import smoothed_loss
from zerogap.svm.linear.smoothed_loss import BINS, COST_ABOVE, COST_BELOW, COSTS, ROW_NUMBER, TARGET


class Iterate(NamedTuple):
    """A function, and the δ at which its loss is smoothed."""

    coefficients: Floats
    intercept: float
    delta: float

    @property
    def vector(self) -> Floats:
        return np.append(self.intercept, self.coefficients)

    def moved(self, step: Floats) -> "Iterate":
        return Iterate(self.coefficients + step[1:], self.intercept + step[0], self.delta)

    def scaled(self, factor: float) -> "Iterate":
        return Iterate(factor * self.coefficients, factor * self.intercept, self.delta)


@dataclass(frozen=True)
class Loss:
    costs: tuple[float, float]  # C, times the weights of the pair's classes.
    epsilon: float = 0.0
    pair: tuple[Any, Any] | None = None  # The labels of the positive and the negative class.
    most_cost: float = math.inf  # Of a row.

    def tables(self, block: Block) -> Iterator[tuple[Matrix, Floats]]:
        """The rows that have a cost, some at a time, with their loss table."""
        for part in chunks(block):
            weights, table = weights_of(part), np.empty((len(part.y), 4))
            table[:, ROW_NUMBER] = part.first_row + np.arange(len(table))
            above, below = self.costs[0] * weights, self.costs[1] * weights
            if self.pair is None:
                table[:, TARGET] = part.y
            else:
                is_positive, is_negative = part.y == self.pair[0], part.y == self.pair[1]
                table[:, TARGET] = 2.0 * is_positive - 1
                above, below = above * is_positive, below * is_negative
            table[:, COST_ABOVE], table[:, COST_BELOW] = above, below
            table[:, COSTS] = np.minimum(table[:, COSTS], self.most_cost)
            at = np.flatnonzero(above + below)
            if len(at) == len(table):
                yield part.X, table
            elif len(at):
                yield part.X[at], table[at]


def costs_at(table: Floats, residuals: Floats) -> Floats:
    """Each row's cost on the side of its residual."""
    return np.where(residuals > 0, table[:, COST_ABOVE], table[:, COST_BELOW])


class Derivatives(NamedTuple):
    multipliers: Floats
    curvatures: Floats
    hinge: float  # The loss at δ = 0.
    smoothing_gap: float  # The part of the duality gap that δ leaves.

    @classmethod
    def at(cls, residuals: Floats, table: Floats, epsilon: float, delta: float) -> "Derivatives":
        out = np.empty((3, len(residuals)))
        hinge, dual, _, _ = smoothed_loss.differentiate(
            residuals, table, epsilon, False, delta, out
        )
        return cls(out[smoothed_loss.BETA], out[smoothed_loss.CURVATURE], hinge, hinge - dual)


def breakpoints(
    residuals: Floats, rates: Floats, table: Floats, epsilon: float, delta: float
) -> Floats:
    """Of the loss along a line, for `smoothed_loss.first_root`. Those of blocks add up."""
    found = np.zeros((1 + BINS, 2))
    smoothed_loss.bin_breakpoints(residuals, rates, table, epsilon, False, delta, found)
    return found


def by_sign(multipliers: Floats) -> Floats:
    """The positive ones in one row, and the negative ones in another."""
    return np.array([np.maximum(multipliers, 0), np.minimum(multipliers, 0)])
