"""Kernel ridge regression over the span of some centres, by passes over the rows.

It is ridge regression on the centres' features. One pass gives the normal equations, and further
ones their true residual, for iterative refinement and for the duality gap.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.centres import GramPass, Span, Targets, chunks, summed, weights_of
from zerogap.data.dataset import Block, Dataset
from zerogap.kernel_ridge.model import KernelRidgeSettings
from zerogap.kernels.expansion import Expansion
from zerogap.linalg.cholesky import regularised_solver

_MOST_REFINEMENTS = 8
_AIM = 1 / 20  # Of `tol`, which bounds a mean, so that single rows are within it.


def _gram(gram_pass: GramPass, block: Block) -> Floats:
    gram = gram_pass.zeros()
    for part in chunks(block):
        gram_pass.add(gram, gram_pass.expansion.rows(part.X), weights_of(part))
    return gram


def _residual_sums(
    expansion: Expansion, coefficients: Floats, intercept: Floats, block: Block
) -> tuple[Floats, Floats]:
    """Σ weight·residual, and the same times K(centres, x). The weights are a last target."""
    totals = np.zeros(1 + len(intercept))
    products = np.zeros((expansion.size, len(totals)))
    for part in chunks(block):
        rows, weights = expansion.rows(part.X), weights_of(part)[:, None]
        residuals = part.y.reshape(len(weights), -1) - intercept
        if coefficients.any():
            residuals = residuals - expansion.sums(coefficients, rows)
        factors = np.hstack([weights * residuals, weights])
        totals += factors.sum(0)
        products += expansion.transposed_sums(factors, rows)
    return totals, products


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
    """The dual point is the weighted residuals, less their mean if there is an intercept."""
    alphas, sums = settings.alphas(len(intercept)), partial(_residual_sums, span.expansion)
    totals, products = dataset.reduce(partial(sums, coefficients, intercept), summed)
    features = span.inverse.T @ products
    by_w = features[:, :-1] - alphas * (span.root @ coefficients)
    mean = totals[:-1] / totals[-1] * settings.fit_intercept
    twice_gap = np.square(by_w - features[:, -1:] * mean).sum(0) / alphas + totals[-1] * mean**2
    return Descent(np.vstack([totals[:-1], by_w]), np.sqrt(twice_gap))


def solve(
    dataset: Dataset, span: Span, targets: Targets, settings: KernelRidgeSettings
) -> tuple[Floats, Floats, Floats, int]:
    """The coefficients, the intercepts, each target's `Descent.error`, and the steps taken."""
    alphas, first = settings.alphas(len(targets.sizes)), int(not settings.fit_intercept)
    gram_pass = span.gram_pass(targets.weight / alphas.min())
    hessian = span.hessian(gram_pass, dataset.reduce(partial(_gram, gram_pass), np.add))
    penalised = np.append(0.0, np.ones(span.rank))[first:]
    hessian = np.ascontiguousarray(hessian[first:, first:])
    solvers = {
        alpha: regularised_solver(hessian, hessian.diagonal() + alpha * penalised)
        for alpha in set(alphas.tolist())
    }
    coefficients = np.zeros((span.expansion.size, len(alphas)))
    intercept = np.atleast_1d(targets.mean * settings.fit_intercept)
    found, steps = descent(dataset, span, coefficients, intercept, settings), 0
    while steps < (settings.max_iter or _MOST_REFINEMENTS):
        before = (found.error / targets.sizes).max()
        if before <= _AIM * settings.tol:
            break
        step = np.zeros_like(found.direction)
        for alpha, solver in solvers.items():
            step[first:, alphas == alpha] = solver(found.direction[first:, alphas == alpha])
        coefficients, intercept = coefficients + span.inverse @ step[1:], intercept + step[0]
        found, steps = descent(dataset, span, coefficients, intercept, settings), steps + 1
        if (found.error / targets.sizes).max() > before / 2:
            break
    return coefficients, intercept, found.error, steps
