"""From decision values to probabilities: a sigmoid for each pair of classes, then coupling."""

from dataclasses import dataclass

import numpy as np

from zerogap.arrays import Floats

# LIBSVM's clamp, which keeps the coupling's system regular.
LEAST_PAIR_PROBABILITY = 1e-7
# For a machine whose held-out decisions tell nothing: all but flat, yet it keeps the rows' order.
UNINFORMED_SLOPE = -1e-6
_ENTRIES_PER_BATCH = 1 << 16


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
        chances, step = np.empty((len(against), n_classes)), 1 + _ENTRIES_PER_BATCH // n_classes**2
        for start in range(0, len(against), step):
            span = slice(start, start + step)
            chances[span] = _couple(_logistic(-against[span]), n_classes)
        return chances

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
    shares = np.linalg.solve(system, np.ones(n_classes)).clip(np.finfo(float).tiny)
    return shares / shares.sum(1, keepdims=True)  # type: ignore[no-any-return]
