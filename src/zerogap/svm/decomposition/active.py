"""The variables still in play, and the choice of the next block among them.

Shrinking sets aside variables that rest at a bound with no wish to leave it. Their rows' products
then go stale, and catch up when the variables are restored.
"""

from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.runtime.compiling import allocation_free
from zerogap.svm.dual import DualProblem

# Each shrink costs a catching-up of its own, so it must set aside at least this share.
_WORTHWHILE_SHRINK = 0.15


class Stale(NamedTuple):
    """Rows set aside, when the rows that stayed (`sources`) had these coefficients."""

    targets: Indices
    sources: Indices
    coefficients: Floats


@allocation_free
def _survey(
    problem: DualProblem,
    beta: Floats,
    products: Floats,
    variables: Indices,
    reach: Floats,
    best: Floats,
    places: Indices,
) -> tuple[float, float]:
    """Survey one group's variables, dealt in turn into the buckets of `best` and `places`.

    Row 0 of `reach` takes the scores of those that can rise, and row 1 the negated scores of
    those that can fall; each bucket takes its highest of either. Returns the two highest of all.
    """
    bucket, buckets = 0, best.shape[1]
    for k in range(buckets):
        best[0, k] = best[1, k] = -np.inf
    for k in range(len(variables)):
        v = np.uintp(variables[k])
        score = -(products[np.uintp(problem.rows[v])] + problem.linear[v])
        rise = score if beta[v] < problem.upper[v] else -np.inf
        fall = -score if beta[v] > problem.lower[v] else -np.inf
        reach[k, 0], reach[k, 1] = rise, fall
        if rise > best[0, bucket]:
            best[0, bucket], places[0, bucket] = rise, v
        if fall > best[1, bucket]:
            best[1, bucket], places[1, bucket] = fall, v
        bucket = bucket + 1 if bucket + 1 < buckets else 0
    top = low = -np.inf
    for k in range(buckets):
        top, low = max(top, best[0, k]), max(low, best[1, k])
    return top, low


class _Group:
    """One group's active variables, as last surveyed."""

    def __init__(self, variables: Indices) -> None:
        self.variables = variables

    def survey(self, problem: DualProblem, beta: Floats, products: Floats, buckets: int) -> float:
        self.reach = np.empty((len(self.variables), 2))
        best, places = np.empty((2, buckets)), np.empty((2, buckets), np.intp)
        self.top, self.low = _survey(
            problem, beta, products, self.variables, self.reach, best, places
        )
        self.violators = places[best > [[-self.low], [-self.top]]]
        return self.top + self.low

    def near_violating(self, slack: Floats | float) -> Indices:
        """Which variables would be part of a violating pair if their scores moved by `slack`."""
        rising, falling = self.reach.T
        return (rising + slack >= -self.low) | (falling + slack >= -self.top)  # type: ignore[no-any-return]


class ActiveSet:
    def __init__(self, problem: DualProblem, n_rows: int) -> None:
        self._problem, self._n_rows = problem, n_rows
        self._stale: list[Stale] = []
        self.restore()

    def __len__(self) -> int:
        return sum(len(group.variables) for group in self._groups)

    @property
    def variables(self) -> Indices:
        return np.concatenate([group.variables for group in self._groups])

    @property
    def is_shrunk(self) -> bool:
        return len(self) < len(self._problem.rows)

    def restore(self) -> list[Stale]:
        """Bring every variable back. The caller makes the stale rows catch up."""
        self._groups = [_Group(np.arange(span.start, span.stop)) for span in self._problem.groups]
        self.rows = np.arange(self._n_rows)
        stale, self._stale = self._stale, []
        return stale

    def survey(self, beta: Floats, products: Floats, wanted: int) -> float:
        """The KKT violation. It also finds about `wanted` violators.

        They are the worst of their buckets, not the worst of all: that takes one pass, and
        spreads them over the data.
        """
        buckets = max(1, wanted // (2 * len(self._groups)))
        return max(0.0, *(g.survey(self._problem, beta, products, buckets) for g in self._groups))

    @property
    def violators(self) -> Indices:
        return np.concatenate([group.violators for group in self._groups])

    def shrink(self, coefficients: Floats, slack: float) -> None:
        """Set aside what the last survey found more than `slack` from violating."""
        staying = [group.near_violating(slack) for group in self._groups]
        if sum(map(np.count_nonzero, staying)) > (1 - _WORTHWHILE_SHRINK) * len(self):
            return
        needed = np.zeros(self._n_rows, bool)
        for group, stays in zip(self._groups, staying, strict=True):
            group.variables = group.variables[stays]
            needed[self._problem.rows[group.variables]] = True
        leaving, self.rows = self.rows[~needed[self.rows]], np.flatnonzero(needed)
        self._stale.append(Stale(leaving, self.rows, coefficients[self.rows]))

    def doubtful_rows(self, errors: Floats) -> Indices:
        """The rows that could set the last survey's violation, were they off by up to `errors`."""
        doubtful = np.zeros(self._n_rows, bool)
        for group in self._groups:
            rows = self._problem.rows[group.variables]
            for reach in group.reach.T:
                if len(rows) and (surely := (reach - errors[rows]).max()) > -np.inf:
                    doubtful[rows[reach + errors[rows] >= surely]] = True
        return np.flatnonzero(doubtful)
