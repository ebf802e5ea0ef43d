"""Kernel ridge regression over the span of some centres, by passes over the rows.

It is ridge regression on the centres' features. One pass gives the normal equations, and further
ones their true residual, for iterative refinement and for the duality gap.
"""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.centres import Gram, Span, Targets, chunks, summed, weights_of
from zerogap.data.dataset import Block, Dataset
from zerogap.data.products import spans
from zerogap.kernel_ridge.model import KernelRidgeSettings
from zerogap.kernels.expansion import Expansion, finite, some

_MOST_REFINEMENTS = 8
_AIM = 1 / 20  # Of `tol`, which bounds a mean, so that single rows are within it.
_GRAM_VALUES = 1 << 21  # At a time. Fewer would spend their time adding up square matrices.


def _normal_equations(
    expansion: Expansion, whitening: Floats | None, intercept: Floats, block: Block
) -> tuple[Floats, Floats]:
    """`Gram.sums`, and the `_residual_sums` of a constant."""
    gram = Gram(expansion.size, whitening)
    sums = np.zeros((1 + expansion.size, 1 + len(intercept)))
    for part in chunks(block):
        rows, weights = expansion.rows(part.X), weights_of(part)
        residuals = part.y.reshape(len(weights), -1) - intercept
        for at in spans(len(weights), expansion.size, max(256, _GRAM_VALUES // expansion.size)):
            values = expansion.values(some(rows, at))
            gram.add(values, np.arange(len(values)), weights[at])
            _add_residuals(sums, values, residuals[at], weights[at])
    return gram.sums, sums


def _add_residuals(sums: Floats, values: Floats, residuals: Floats, weights: Floats) -> None:
    factors = np.column_stack([weights[:, None] * residuals, weights])
    sums[0] += factors.sum(0)
    sums[1:] += finite(factors.T @ values).T


def _residual_sums(
    expansion: Expansion, coefficients: Floats, intercept: Floats, block: Block
) -> Floats:
    """Σ weight·residual·(1, K(centres, x)) by target. The weights are a last target."""
    sums = np.zeros((1 + expansion.size, 1 + len(intercept)))
    for part in chunks(block):
        weights = weights_of(part)
        centred = part.y.reshape(len(weights), -1) - intercept
        for at, values in expansion.blocks(expansion.rows(part.X)):
            _add_residuals(sums, values, centred[at] - values @ coefficients, weights[at])
    return sums


class Descent(NamedTuple):
    direction: Floats  # Minus the gradient, by (intercept, w) and target.
    error: Floats  # √(2·gap) of each target.


def descent(
    dataset: Dataset,
    span: Span,
    coefficients: Floats,
    intercept: Floats,
    settings: KernelRidgeSettings,
) -> Descent:
    one_pass = partial(_residual_sums, span.expansion, coefficients, intercept)
    sums: Floats = dataset.reduce(one_pass, add)
    return _descent(sums, span, coefficients, settings)


def _descent(
    sums: Floats, span: Span, coefficients: Floats, settings: KernelRidgeSettings
) -> Descent:
    """The dual point is the weighted residuals, less their mean if there is an intercept."""
    alphas = settings.alphas(coefficients.shape[1])
    totals, features = sums[0], span.inverse.T @ sums[1:]
    by_w = features[:, :-1] - alphas * (span.root @ coefficients)
    mean = totals[:-1] / totals[-1] * settings.fit_intercept
    twice_gap = np.square(by_w - features[:, -1:] * mean).sum(0) / alphas + totals[-1] * mean**2
    return Descent(np.vstack([totals[:-1], by_w]), np.sqrt(twice_gap))


def solve(
    dataset: Dataset, span: Span, targets: Targets, settings: KernelRidgeSettings
) -> tuple[Floats, Floats, Floats, int]:
    """The coefficients, the intercepts, each target's `Descent.error`, and the steps taken."""
    alphas = settings.alphas(len(targets.sizes))
    coefficients = np.zeros((span.expansion.size, len(alphas)))
    intercept = np.atleast_1d(targets.mean * settings.fit_intercept)
    gram = Gram(span.expansion.size, span.whitening(targets.weight / alphas.min()))
    normal_equations = partial(_normal_equations, span.expansion, gram.whitening, intercept)
    gram.sums, sums = dataset.reduce(normal_equations, summed)
    flat = targets.weight if settings.fit_intercept else None
    solvers = {alpha: span.solver(gram, alpha, flat) for alpha in set(alphas.tolist())}
    found, steps = _descent(sums, span, coefficients, settings), 0
    while steps < (settings.max_iter or _MOST_REFINEMENTS):
        before = (found.error / targets.sizes).max()
        if before <= _AIM * settings.tol:
            break
        step = np.empty((1 + len(coefficients), len(alphas)))
        for alpha, solver in solvers.items():
            step[:, alphas == alpha] = solver(found.direction[:, alphas == alpha])
        coefficients, intercept = coefficients + step[1:], intercept + step[0]
        found, steps = descent(dataset, span, coefficients, intercept, settings), steps + 1
        if (found.error / targets.sizes).max() > before / 2:
            break
    return coefficients, intercept, found.error, steps
