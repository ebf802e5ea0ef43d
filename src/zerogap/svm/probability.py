"""From decision values to probabilities: a sigmoid for each pair of classes, then coupling."""

from dataclasses import dataclass

import numpy as np

from zerogap.arrays import Floats

# LIBSVM's clamp, which keeps the coupling's system regular.
LEAST_PAIR_PROBABILITY = 1e-7
_ENTRIES_PER_BATCH = 1 << 22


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
        batches = 1 + len(against) * n_classes**2 // _ENTRIES_PER_BATCH
        parts = np.array_split(_logistic(-against), batches)
        return np.vstack([_couple(part, n_classes) for part in parts])

    def log_odds(self, decisions: Floats, n_classes: int) -> Floats:
        """The later of two classes against the earlier, or else each class against the rest."""
        if n_classes == 2:
            return decisions[:, 0] * self.slope[0] + self.offset[0]  # type: ignore[no-any-return]
        chances = self.probabilities(decisions, n_classes)
        return np.log(chances) - np.log1p(-chances)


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
