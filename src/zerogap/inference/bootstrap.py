"""The wild cluster bootstrap of t statistics, and the intervals that invert its test.

Each replication multiplies every cluster's residuals from the restricted fit by a random weight.
No replication is fitted: see Roodman, MacKinnon, Nielsen and Webb (2019), "Fast and wild: bootstrap
inference in Stata using boottest".
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zerogap.arrays import Floats
from zerogap.data.dataset import Block
from zerogap.inference.auxiliary import Auxiliary
from zerogap.inference.few_clusters import ClusteredRows
from zerogap.inference.hypotheses import Hypothesis, TTest
from zerogap.inference.result import Inference
from zerogap.least_squares.factor import lengths
from zerogap.params import is_whole, require, require_choice, require_number

DRAWS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * np.repeat([-1, 1], 3),
}
_ENTRIES_AT_ONCE = 1 << 20
_TIE = 1e-9  # Draws that are alike in all clusters give back the sample's own t, but for rounding.
_DOUBLINGS, _BISECTIONS = 20, 40  # From one standard error, out to a limit and then in on it.


@dataclass(frozen=True)
class Draws:
    """A multiplier for each cluster in each replication: all the patterns, if they are so few."""

    reps: int
    weights: str
    seed: int

    def __post_init__(self) -> None:
        require("reps", self.reps, is_whole(self.reps, 1), "a whole number, at least 1")
        require("seed", self.seed, is_whole(self.seed, 0), "a whole number, at least 0")
        require_choice("weights", self.weights, tuple(DRAWS))

    def batches(self, n_clusters: int) -> Iterator[Floats]:
        values, size = DRAWS[self.weights], max(_ENTRIES_AT_ONCE // n_clusters, 1)
        count, random = min(len(values) ** n_clusters, self.reps), np.random.default_rng(self.seed)
        for first in range(0, count, size):
            numbers = np.arange(first, min(first + size, count))
            if count == len(values) ** n_clusters:
                places = len(values) ** np.arange(n_clusters)
                yield values[numbers[:, None] // places % len(values)]
            else:
                yield random.choice(values, (len(numbers), n_clusters))


class WildBootstrap:
    """Of the t statistic of one unit direction, with the null hypothesis imposed.

    If the estimate is δ from its null value, the restricted residuals are e + δ·Qc. So a
    replication's estimate is linear in δ and its variance quadratic: five numbers serve every δ.
    """

    def __init__(self, rows: ClusteredRows, direction: Floats, draws: Draws) -> None:
        along = rows.q_rows[:, : rows.rank] @ direction
        sums = [rows.sums(rows.q_rows, column) for column in (rows.residuals, along)]
        scores = [part[:, : rows.rank] @ direction for part in sums]
        self._deviation, found = float(np.linalg.norm(scores[0])), []
        for signs in draws.batches(len(rows.sizes)):
            constant, linear = (
                signs * own - signs @ part @ sums[1].T
                for own, part in zip(scores, sums, strict=True)
            )
            pairs = (constant, constant), (2 * constant, linear), (linear, linear)
            variance = (np.einsum("bg,bg->b", *pair) for pair in pairs)
            found.append([signs @ scores[0], signs @ scores[1], *variance])
        self._terms = np.hstack(found)

    def pvalue(self, distance: float) -> float:
        """The share of replications whose |t| exceeds the sample's."""
        estimates = self._terms[0] + distance * self._terms[1]
        variances = np.array([1, distance, distance**2]) @ self._terms[2:]
        bound = (distance / self._deviation) ** 2 * (1 + _TIE)
        return float(np.mean(np.square(estimates) > bound * variances))

    def limit(self, sign: int, alpha: float) -> float:
        """The distance, on one side, at which the test starts to reject."""
        inside, outside = 0.0, sign * self._deviation
        for _ in range(_DOUBLINGS):
            if self.pvalue(outside) < alpha:
                break
            inside, outside = outside, 2 * outside
        else:
            return sign * math.inf
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if self.pvalue(middle) < alpha else (middle, outside)
        return inside


def bootstrap_table(
    fit: Inference, block: Block, hypothesis: Hypothesis | None, draws: Draws, alpha: float
) -> pd.DataFrame:
    """`fit` has clustered errors. An estimate that has none gets no test."""
    require_number("alpha", alpha, lambda value: 0 < value < 1, "between 0 and 1")
    rows = ClusteredRows.of(Auxiliary(fit, block), "The wild bootstrap")
    if hypothesis is None:
        matrix, test = np.eye(len(fit.names)), TTest(fit.params, fit.bse, math.inf)
    else:
        matrix, test = fit._restrictions(hypothesis, None)[0], fit.t_test(hypothesis)
    directions, distances = fit._directions(matrix), test.effect - test.against
    found = np.full((len(matrix), 3), np.nan)
    for place, size in enumerate(lengths(directions.T)):
        if test.sd[place] > 0:
            bootstrap = WildBootstrap(rows, directions[place] / size, draws)
            ends = (test.effect[place] - size * bootstrap.limit(sign, alpha) for sign in (1, -1))
            found[place] = bootstrap.pvalue(distances[place] / size), *ends
    table = np.column_stack([test.effect, test.tvalue, found])
    labels = [_combination(row, fit.names) for row in matrix]
    return pd.DataFrame(table, labels, ["estimate", "tvalue", "pvalue", "lower", "upper"])


def _combination(multiples: Floats, names: tuple[str, ...]) -> str:
    pairs = zip(multiples, names, strict=True)
    text = " ".join(
        f"{'+-'[int(k < 0)]} {f'{abs(k):g} * ' * int(abs(k) != 1)}{name}" for k, name in pairs if k
    )
    return text.removeprefix("+ ")
