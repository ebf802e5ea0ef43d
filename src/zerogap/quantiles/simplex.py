"""The simplex method of Barrodale and Roberts (1973), which ends on an exact vertex.

The fit passes through a basis of as many rows as it has coefficients. Each step lets go of one of
them, and follows that edge past other rows for as long as the objective falls. The first steps
bring in a row for each column, so any θ can be the start.

Ties among the rows could make it cycle: `routes` perturbs the targets so that there are none.
"""

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.products import dense
from zerogap.quantiles.programme import DEPENDENT, NO_ROW, Budget, Programme, Vertex, column_masses

_ROUNDING = 1e-14  # Of the sum of its terms' sizes: what a multiplier may leave its bounds by.
_LEAST_PIVOT = 1e-11  # Of the edge's largest coordinate.
_STEPS_PER_FACTORISATION = 50
_MOST_STEPS_PER_COLUMN = 500  # Tens of times what is usual.
_FIRST_SORTED = 256  # A step seldom passes more rows than this.


def simplex(programme: Programme, start: Floats, budget: Budget) -> Vertex:
    state = _Basis(programme, start)
    for place in range(programme.n_columns):
        state.bring_in(place)
    stale = 0
    state.factor()
    for _ in range(_MOST_STEPS_PER_COLUMN * programme.n_columns):
        if budget.exhausted():
            break
        moved = state.improve()
        if not (moved or stale):
            break
        stale, budget.iterations = stale + 1, budget.iterations + moved
        if not moved or stale >= max(_STEPS_PER_FACTORISATION, programme.n_columns):
            state.factor()
            stale = 0
    return state.vertex()


class _Basis:
    def __init__(self, programme: Programme, start: Floats) -> None:
        self.programme, self.widths, size = programme, programme.widths, programme.n_columns
        self.rows = np.full(size, NO_ROW)
        self.residuals = programme.residuals(start)
        self.sides = np.where(self.residuals > 0, 1.0, -1.0)  # Zero for the rows of the basis.
        self.lower, self.upper = np.full(size, -np.inf), np.full(size, np.inf)  # Of those rows.
        self.masses = column_masses(programme.Z, self.widths)
        self.gram = programme.gram(self.widths)
        # Each row of `edges` moves the fit off one row of the basis, and leaves it on the others.
        self.edges: Floats = np.eye(size)
        self.gram_edges = self.gram.copy()
        self.descent = self._fixed_multipliers() @ programme.Z

    def factor(self) -> None:
        """Start afresh from the basis, without the rounding errors that the updates gathered."""
        programme = self.programme
        self.edges[:] = np.linalg.inv(programme.basis_matrix(self.rows)).T
        self.gram_edges = self.edges @ self.gram
        multipliers = self._fixed_multipliers()
        self.descent = multipliers @ programme.Z
        # At an extreme quantile the multipliers are far smaller than their bounds are apart.
        self.errors = _ROUNDING * np.abs(multipliers).sum() / self.widths.sum() * self.masses

    def bring_in(self, place: int) -> None:
        """Give this column a row, unless it depends on those before it."""
        edge = self.edges[place]
        moves, fall = self.programme.Z @ edge, edge @ self.descent
        if self.widths @ np.abs(moves) > DEPENDENT * (np.abs(edge) @ self.masses):
            self._step(place, moves if fall > 0 else -moves, abs(fall))

    def improve(self) -> bool:
        """Follow the steepest edge. False if none descends."""
        multipliers = -(self.edges @ self.descent)
        rounding = np.abs(self.edges) @ self.errors
        falls = np.maximum(self.lower - multipliers, multipliers - self.upper) - rounding
        lengths = np.sqrt(np.abs(np.einsum("ij,ij->i", self.edges, self.gram_edges))) + rounding
        place = int(np.argmax(np.where(falls > 0, falls / lengths, -1.0)))
        if not falls[place] > 0:
            return False
        sign = 1.0 if multipliers[place] < self.lower[place] else -1.0
        return self._step(place, self.programme.Z @ (sign * self.edges[place]), falls[place])

    def vertex(self) -> Vertex:
        programme, multipliers = self.programme, self._fixed_multipliers()
        has_row = self.rows != NO_ROW
        basic = np.linalg.solve(programme.basis_matrix(self.rows).T, -(multipliers @ programme.Z))
        multipliers[self.rows[has_row]] = basic[has_row]
        return Vertex(programme.through(self.rows), multipliers, self.rows)

    def _fixed_multipliers(self) -> Floats:
        return np.where(self.sides > 0, self.programme.upper, -self.sides * self.programme.lower)

    def _step(self, place: int, moves: Floats, fall: float) -> bool:
        """Move the fitted values along `moves`, until the objective stops falling."""
        programme, leaving = self.programme, self.rows[place]
        met = self._rows_met(moves, fall, _LEAST_PIVOT * np.abs(self.edges[place]).max())
        if not len(met):
            return False
        passed, entering = met[:-1], met[-1]
        self.residuals -= max(self.residuals[entering] / moves[entering], 0.0) * moves
        self.residuals[entering] = 0.0

        rows, changes = programme.Z[met], -self.sides[met] * self.widths[met]
        bounds = programme.upper if self.sides[entering] > 0 else programme.lower
        changes[-1] = -bounds[entering]
        self.descent += changes @ rows
        self.sides[passed] *= -1
        self.sides[entering] = 0.0
        if leaving != NO_ROW:
            self.sides[leaving] = -np.sign(moves[leaving])
            bounds = programme.upper if self.sides[leaving] > 0 else programme.lower
            self.descent += bounds[leaving] * dense(programme.Z[leaving : leaving + 1])[0]

        pivots = self.edges @ dense(rows[-1:])[0]
        for matrix in (self.edges, self.gram_edges):
            own = matrix[place] / pivots[place]
            matrix -= pivots[:, None] * own
            matrix[place] = own
        self.rows[place] = entering
        self.lower[place], self.upper[place] = programme.lower[entering], programme.upper[entering]
        return True

    def _rows_met(self, moves: Floats, fall: float, least_move: float) -> Indices:
        """In order, up to the one at which the slope turns: a weighted quantile of distances."""
        ahead = np.flatnonzero(self.sides * moves > least_move)
        distances, count = self.residuals[ahead] / moves[ahead], _FIRST_SORTED
        while True:
            if 2 * count < len(ahead):
                nearest = distances.argpartition(count)[:count]
                met = ahead[nearest[distances[nearest].argsort()]]
            else:
                met = ahead[distances.argsort()]
            last = (self.widths[met] * np.abs(moves[met])).cumsum().searchsorted(fall)
            if last < len(met) or len(met) == len(ahead):
                return met[: last + 1]
            count *= 8
