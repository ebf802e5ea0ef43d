"""What a pass does with one block of rows: it sums the loss and its gradient, and samples rows.

A row's importance is how likely the next step is to carry it into the quadratic part of the loss,
which depends on its distance from there in units of its own standard error (Portnoy and Koenker,
1997, "The Gaussian hare and the Laplacian tortoise").
"""

import math
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.centres import summed
from zerogap.data.dataset import Block
from zerogap.kernels.expansion import Expansion, finite
from zerogap.kernels.functions import fits_float32
from zerogap.runtime.jit import fastmath
from zerogap.svm.linear.smoothed_loss import COST_ABOVE, COST_BELOW, TARGET
from zerogap.svm.over_centres.loss import Derivatives, Iterate, Loss, breakpoints, by_sign
from zerogap.svm.over_centres.sampling import PrioritySample, Sampler

NEXT_STEP = 0.35  # The expected length of a step, against the one before.


class SamplingPlan(NamedTuple):
    size: int
    seed: int | None  # None takes the rows nearest to the quadratic part.
    last_step: Floats  # In (b, c).
    probes: Floats  # Random steps in (b, c), whose effects on a row estimate its standard error.
    next_length: float  # Expected of the next step, in standard errors.


class Sums(NamedTuple):
    """The positive multipliers and the negative ones are summed apart."""

    hinge: float
    totals: Floats  # Σ multiplier
    gains: Floats  # Σ multiplier·(target - b) - ε|multiplier|
    products: Floats  # Σ multiplier·K(centres, x)
    breakpoints: Any  # Of the loss from the start of the last step.


def sample_by_cost(loss: Loss, intercept: float, size: int, block: Block) -> PrioritySample:
    """With the residuals of a constant function."""
    sampler = Sampler(size, 0)
    for _, table in loss.tables(block):
        costs = np.maximum(table[:, COST_ABOVE], table[:, COST_BELOW])
        sampler.offer(table, table[:, TARGET] - intercept, costs)
    return sampler.sample(block)


@fastmath
def _importances(
    table: Floats, residuals: Floats, changes: Floats, epsilon: float, delta: float, length: float
) -> Floats:
    """About each row's chance of reaching the quadratic part, times its leverage there.

    The columns of `changes` are the effects of the last step, and then of each probe.
    """
    found = np.zeros(len(table))
    for i in range(len(table)):
        variance = 0.0
        for probe in range(1, changes.shape[1]):
            variance += changes[i, probe] ** 2
        move = math.sqrt(length**2 * variance + (NEXT_STEP * changes[i, 0]) ** 2) + 1e-9 * delta
        for column, sign in (COST_ABOVE, 1.0), (COST_BELOW, -1.0):
            excess, leverage = sign * residuals[i] - epsilon, table[i, column] * variance
            distance = max(-excess, excess - delta, 0.0) / move
            found[i] += leverage / (leverage + delta + move) / (1 + distance**2)
    return found


def summarise(
    float64: Expansion,
    float32: Expansion | None,
    loss: Loss,
    f: Iterate,
    plan: SamplingPlan,
    block: Block,
) -> tuple[Sums, PrioritySample]:
    """In float32, if that is given and the rows are within its range."""
    epsilon, size, sampler = loss.epsilon, float64.size, Sampler(plan.size, plan.seed)
    sums = (0.0, np.zeros(2), np.zeros(2), np.zeros((2, size)), 0.0)
    vectors = np.column_stack([f.vector, plan.last_step, plan.probes])
    for X, table in loss.tables(block):
        expansion = float32 if float32 and fits_float32(X) else float64
        columns = vectors[1:].astype(expansion.dtype)
        values, signed = np.empty((len(table), vectors.shape[1])), np.empty((2, len(table)))
        centred, hinge, products = table[:, TARGET] - f.intercept, 0.0, np.zeros((2, size))
        for at, kernel in expansion.blocks(expansion.rows(X)):
            values[at] = kernel @ columns
            found = Derivatives.at(centred[at] - values[at, 0], table[at], epsilon, f.delta)
            hinge, signed[:, at] = hinge + found.hinge, by_sign(found.multipliers)
            for own, factors in zip(products, signed[:, at], strict=True):
                own += factors.astype(expansion.dtype) @ kernel  # Quicker than both at once.
        residuals, changes = centred - finite(values)[:, 0], values[:, 1:] + vectors[0, 1:]
        rates, totals = changes[:, 0].copy(), signed.sum(1)
        along = breakpoints(residuals + rates, rates, table, epsilon, f.delta)
        gains = signed @ centred - epsilon * np.abs(totals)
        sums = summed(sums, (hinge, totals, gains, products, along))
        if plan.seed is None:
            importances = 1 / (f.delta + np.abs(np.abs(residuals) - epsilon - f.delta / 2))
        else:
            length = plan.next_length
            importances = _importances(table, residuals, changes, epsilon, f.delta, length)
        sampler.offer(table, residuals, importances)
    return Sums(*sums), sampler.sample(block)


def merge(
    left: tuple[Sums, PrioritySample], right: tuple[Sums, PrioritySample]
) -> tuple[Sums, PrioritySample]:
    return Sums(*summed(left[0], right[0])), PrioritySample.merge(left[1], right[1])
