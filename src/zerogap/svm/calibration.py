"""From decision values to probabilities: a sigmoid for each pair of classes, then coupling.

The sigmoid P(positive) = 1 / (1 + exp(slope·f + offset)) is fitted by maximum likelihood (Platt,
1999, "Probabilistic outputs for support vector machines and comparisons to regularized likelihood
methods"). Decision values are binned, so that the fit costs the same for any number of rows, and
the slope is held below zero. The pairs are coupled as in Wu, Lin and Weng (2004, "Probability
estimates for multi-class classification by pairwise coupling").
"""

import math
from dataclasses import dataclass

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.runtime.jit import allocation_free, inlined

# LIBSVM's clamp, which keeps the coupling's system regular.
LEAST_PAIR_PROBABILITY = 1e-7
# For a pair whose held-out decisions tell nothing: all but flat, yet it keeps the rows' order.
UNINFORMED_SLOPE = -1e-6
_ENTRIES_PER_BATCH = 1 << 16  # Of the coupling's systems, so that they stay in cache.
_BINS = 128  # For each class.
_WEIGHT, _SUM = range(2)  # What a bin holds: its rows' weight, and their weighted f.


def _logistic(log_odds: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -log_odds))


@dataclass(frozen=True, eq=False)
class Calibration:
    """The earlier class of a pair has probability 1 / (1 + exp(slope·f + offset))."""

    slope: Floats  # LIBSVM's probA
    offset: Floats  # LIBSVM's probB

    def probabilities(self, decisions: Floats, n_classes: int) -> Floats:
        against = decisions * self.slope + self.offset
        if n_classes == 2:
            return _logistic(np.hstack([-against, against]))
        probabilities, step = (
            np.empty((len(against), n_classes)),
            1 + _ENTRIES_PER_BATCH // n_classes**2,
        )
        for start in range(0, len(against), step):
            span = slice(start, start + step)
            probabilities[span] = _couple(_logistic(-against[span]), n_classes)
        return probabilities

    def levelled(self, typical: Floats) -> "Calibration":
        """With each sigmoid that falls as f rises held at its value for the pair's `typical` f."""
        slope = np.where(self.slope > 0, UNINFORMED_SLOPE, self.slope)
        return Calibration(slope, self.offset + (self.slope - slope) * typical)


def _couple(pairwise: Floats, n_classes: int) -> Floats:
    """Wu, Lin and Weng's second method: minimise Σ (rⱼᵢpᵢ - rᵢⱼpⱼ)² subject to Σp = 1."""
    pairwise = pairwise.clip(LEAST_PAIR_PROBABILITY, 1 - LEAST_PAIR_PROBABILITY)
    earlier, later = np.triu_indices(n_classes, 1)
    beats = np.zeros((len(pairwise), n_classes, n_classes))
    beats[:, earlier, later], beats[:, later, earlier] = pairwise, 1 - pairwise
    # Adding 11ᵀ leaves the constrained minimum alone and makes the matrix definite.
    system = 1 - beats * beats.transpose(0, 2, 1)
    diagonal = np.arange(n_classes)
    system[:, diagonal, diagonal] += (beats**2).sum(1)
    shares = np.linalg.solve(system, np.ones((1, n_classes, 1)))[..., 0].clip(np.finfo(float).tiny)
    probabilities: Floats = shares / shares.sum(1, keepdims=True)
    return probabilities


def fit_sigmoid(decisions: Floats, positive: Array, weights: Floats) -> tuple[float, float]:
    slope, offset = _fit(decisions, positive, weights, np.zeros((2, _BINS, 2)))
    if slope < 0:
        return slope, offset
    # The loss is convex, so the best sigmoid that does not fall is flat, at the targets' mean.
    positives, negatives = float(weights[positive].sum()), float(weights[~positive].sum())
    expected = positives * (positives + 1) / (positives + 2) + negatives / (negatives + 2)
    return UNINFORMED_SLOPE, math.log((positives + negatives - expected) / expected)


@inlined
def _loss_derivatives(
    bins: Floats, targets: tuple[float, float], slope: float, offset: float
) -> tuple[float, ...]:
    """The loss, its gradient, and the three entries of its Hessian."""
    loss = by_slope = by_offset = twice_by_slope = mixed = twice_by_offset = 0.0
    for side in range(2):
        for place in range(_BINS):
            weight = bins[side, place, _WEIGHT]
            if weight > 0:
                f = bins[side, place, _SUM] / weight
                against = slope * f + offset
                tail = math.exp(-abs(against))
                probability = (tail if against > 0 else 1.0) / (1 + tail)
                loss += weight * (
                    max(against, 0.0) + math.log1p(tail) - (1 - targets[side]) * against
                )
                residual, curvature = (
                    weight * (targets[side] - probability),
                    weight * tail / (1 + tail) ** 2,
                )
                by_slope, by_offset = by_slope + residual * f, by_offset + residual
                twice_by_slope += curvature * f * f
                mixed, twice_by_offset = mixed + curvature * f, twice_by_offset + curvature
    return loss, by_slope, by_offset, twice_by_slope + 1e-12, mixed, twice_by_offset + 1e-12


@allocation_free
def _fit(decisions: Floats, positive: Array, weights: Floats, bins: Floats) -> tuple[float, float]:
    positives = negatives = centre = spread = 0.0
    for k in range(len(decisions)):
        if positive[k]:
            positives += weights[k]
        else:
            negatives += weights[k]
        centre += decisions[k] / len(decisions)
    for k in range(len(decisions)):
        spread += abs(decisions[k] - centre) / len(decisions)
    spread = spread if spread > 1e-12 * abs(centre) else 1.0
    for k in range(len(decisions)):
        f = (decisions[k] - centre) / spread
        place = min(int(_BINS / 2 * (1 + f / (4 + abs(f)))), _BINS - 1)
        bins[int(positive[k]), place, _WEIGHT] += weights[k]
        bins[int(positive[k]), place, _SUM] += weights[k] * f

    targets = 1 / (negatives + 2), (positives + 1) / (positives + 2)  # Platt's, short of 0 and 1.
    # Newton's method, with the step halved while the loss rises.
    slope, offset = 0.0, math.log((negatives + 1) / (positives + 1))
    lowest, slope_step, offset_step = math.inf, 0.0, 0.0
    for _ in range(200):
        loss, g, h, a, b, c = _loss_derivatives(
            bins, targets, slope - slope_step, offset - offset_step
        )
        if not loss <= lowest:
            slope_step, offset_step = slope_step / 2, offset_step / 2
            continue
        slope, offset, lowest = slope - slope_step, offset - offset_step, loss
        slope_step, offset_step = (
            (c * g - b * h) / (a * c - b * b),
            (a * h - b * g) / (a * c - b * b),
        )
        if g * slope_step + h * offset_step <= 1e-10 * loss:
            break
    return slope / spread, offset - slope * centre / spread
