"""From rows and settings to the linear programme, and from its solution to a proved model.

    minimise  Σᵢ wᵢ·ρ(yᵢ - b - xᵢ·β) / Σᵢ wᵢ  +  alpha·‖β‖₁,    ρ(r) = max(q·r, (q - 1)·r)

Koenker and Bassett (1978), with scikit-learn's scaling. The dual has a multiplier aᵢ for each row:

    maximise  aᵀy   subject to   q - 1 ≤ aᵢ·Σw/wᵢ ≤ q,   Σᵢ aᵢ = 0,   |Σᵢ aᵢxᵢⱼ| ≤ alpha.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.certificate import QuantileCertificate, Status
from zerogap.data.dataset import Block
from zerogap.data.products import dense, shifted, spans, times, transposed_times, typical_shift
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.linalg.cholesky import EPSILON
from zerogap.quantiles import routes
from zerogap.quantiles.interior_point import wide_coefficients
from zerogap.quantiles.model import QuantileSettings, pinball_losses
from zerogap.quantiles.programme import Budget, Programme, l1_norms
from zerogap.runtime.threads import parallel_map, thread_count

WIDE_FEATURES = 100  # With more, a fit whose coefficients will be sparse takes a working set.
_TALL = 20  # With so many rows for each column, a working set saves little.
_SAMPLED_ROWS, _FAR_OFFSET = 200, 10.0  # A column is shifted if it lies so many spreads from zero.
_FIRST_WORKING_SET = 20
_SPARSE_ROUNDS = 16  # What a working set still has to cost, in rounds of its present size.
_SCREENED_PER_SQUARE = 30  # X's entries, over the square of a working set that costs as much.
_PROGRESS = 1e-9  # A fall of the objective that is no rounding error.
_NEARLY_ACTIVE = 0.2  # A column whose correlation is this near to alpha stays in the working set.
_DENSE_ENTRIES = 500_000  # So few are quicker as a dense matrix, however many are zero.
_ZERO = 1e-13  # Of the largest term of the fit: a penalised one below this is rounding.
_FEASIBLE = 1e-12  # Of a column's L1 norm: what a sum down it may be out by.
_ROUNDING = 16 * EPSILON  # Of a residual, relative to the terms that it is the sum of.


class Solution(NamedTuple):
    intercept: float
    coef: Floats
    multipliers: Floats  # One for each row.
    route: str


@dataclass(frozen=True, eq=False)
class QuantileProblem:
    X: Matrix
    y: Floats
    shares: Floats  # The weights, which sum to one.
    settings: QuantileSettings
    shift: Floats  # The columns' origin, where an intercept allows one.
    norms: Floats  # Each column's mean distance from that.

    @classmethod
    def of(cls, rows: Block, settings: QuantileSettings) -> "QuantileProblem":
        X, weights = rows.X, np.ones(len(rows.y)) if rows.weights is None else rows.weights
        shares = weights / weights.max()
        shares /= shares.sum()
        shift = typical_shift(X, rows.weights) if settings.fit_intercept else np.zeros(X.shape[1])
        if shift.any():  # It slows every pass, so it is kept only where it saves digits.
            some = np.flatnonzero(shares)[:: 1 + len(shares) // _SAMPLED_ROWS]
            spreads = l1_norms(X[some], np.full(len(some), 1 / len(some)), shift)
            shift[~(np.abs(shift) > _FAR_OFFSET * spreads)] = 0.0
        return cls(X, rows.y, shares, settings, shift, l1_norms(X, shares, shift))

    def solve(self, budget: Budget, coef: Floats | None = None) -> Solution:
        """`coef` is where to start."""
        alpha, (n_rows, n_features) = self.settings.alpha, self.X.shape
        coef = np.zeros(n_features) if coef is None else coef
        tail = min(self.settings.quantile, 1 - self.settings.quantile)
        may_enter = (1 - tail) * self.norms > alpha  # The others' sums cannot reach alpha.
        most_at_once = max(WIDE_FEATURES, min(n_rows // _TALL, routes.DENSE_COLUMNS - 1))
        columns = np.flatnonzero(may_enter)
        needs_all = not alpha and (n_features <= n_rows or self._suit_highs(columns))
        if n_features <= most_at_once or needs_all:
            return self._solve_on(columns, coef, budget)
        is_working, least = may_enter & (coef != 0), np.inf
        may_screen = alpha > 0
        while True:
            found = self._solve_on(np.flatnonzero(is_working), coef, budget)
            coef, excess = found.coef, self._excess(found.multipliers)
            violators = np.flatnonzero(~is_working & (excess > _FEASIBLE * tail))
            if not len(violators) or budget.exhausted():
                return found._replace(route=f"working_set+{found.route}")
            objective = self.objective(found.intercept, coef)
            if objective < (1 - _PROGRESS) * least:  # Otherwise columns could come and go for ever.
                is_near = is_working & (excess > -_NEARLY_ACTIVE * alpha / self.norms)
                is_working, least = (coef != 0) | is_near, objective
            count = max(_FIRST_WORKING_SET, np.count_nonzero(coef))
            is_working[violators[np.argsort(-excess[violators])[:count]]] = True
            working = np.flatnonzero(is_working)
            if self._are_cheaper(columns, working):
                is_working = may_enter.copy()
            elif may_screen and self._is_screening_cheaper(columns, working):
                coef, may_screen, least = self._screened(columns, budget), False, np.inf
                is_working = coef != 0

    def _are_cheaper(self, columns: Indices, working: Indices) -> bool:
        """Whether one round of these would cost less than the rounds that a working set needs."""
        if self._suit_highs(columns):
            return self._n_entries(columns) <= _SPARSE_ROUNDS * self._n_entries(working)
        return len(columns) <= min(2 * len(working), len(self.y))

    def _is_screening_cheaper(self, columns: Indices, working: Indices) -> bool:
        n_rows = len(self.y)
        n_entries = self._n_entries(columns) if is_sparse(self.X) else n_rows * len(columns)
        is_wide = n_rows <= min(len(columns), routes.DENSE_COLUMNS)
        return is_wide and max(n_entries, n_rows**2) <= _SCREENED_PER_SQUARE * len(working) ** 2

    def _screened(self, columns: Indices, budget: Budget) -> Floats:
        """Coefficients near the optimum, which show the columns that a round needs."""
        rows, scales = np.flatnonzero(self.shares), self._scales(columns)
        first, coef = int(self.settings.fit_intercept), np.zeros(self.X.shape[1])
        X, y = self._matrix(rows, columns, scales, 0)[:, first:], self.y[rows]
        bounds = self._bounds(rows, self.settings.alpha * scales)
        found = wide_coefficients(X, y - first * np.median(y), *bounds, bool(first), budget)
        coef[columns] = scales * found
        return coef

    def _scales(self, columns: Indices) -> Floats:
        """Powers of two, so that scaling rounds nothing."""
        scales: Floats = np.ldexp(1.0, -np.frexp(self.norms[columns].clip(1e-300, 1e300))[1])
        return scales

    def _bounds(self, rows: Indices, costs: Floats) -> tuple[Floats, Floats]:
        """Of the multipliers of these rows, and then of the penalties."""
        quantile, shares = self.settings.quantile, self.shares[rows]
        lower, upper = (quantile - 1) * shares, quantile * shares
        return np.concatenate([lower, -costs]), np.concatenate([upper, costs])

    @cached_property
    def _column_counts(self) -> Indices:
        return np.bincount(self.X.indices, minlength=self.X.shape[1])

    def _n_entries(self, columns: Indices) -> int:
        """Of a sparse programme on these columns, with an intercept and penalties."""
        return int(self._column_counts[columns].sum()) + len(self.y) + len(columns)

    def _suit_highs(self, columns: Indices) -> bool:
        # With a penalty, screening competes, and its matrix has the rows' number for its size.
        size = min(len(columns), len(self.y)) if self.settings.alpha else len(columns)
        return is_sparse(self.X) and routes.suits_highs(self._n_entries(columns), size)

    def _solve_on(self, columns: Indices, coef: Floats, budget: Budget) -> Solution:
        """With the other coefficients held at zero."""
        settings, rows = self.settings, np.flatnonzero(self.shares)
        first, scales, y = int(settings.fit_intercept), self._scales(columns), self.y[rows]
        costs = settings.alpha * scales if settings.alpha else np.empty(0)
        lower, upper = self._bounds(rows, costs)
        multipliers, found = np.zeros(len(self.y)), np.zeros(len(coef))
        if not first + len(columns):
            multipliers[rows] = np.where(y > 0, upper, lower)
            return Solution(0.0, found, multipliers, "simplex")

        centre = first * np.partition(y, len(y) // 2)[len(y) // 2]
        programme = Programme(
            self._matrix(rows, columns, scales, len(costs)),
            np.concatenate([y - centre, np.zeros(len(costs))]),
            lower,
            upper,
        )
        start = np.concatenate([np.zeros(first), coef[columns] / scales])
        theta, duals, route = routes.solve(programme, start, budget)
        if settings.alpha:
            theta[np.abs(theta) < _ZERO * np.abs(theta).max()] = 0.0
        multipliers[rows], found[columns] = duals[: len(rows)], theta[first:] * scales + 0.0
        intercept = centre + (theta[0] - found @ self.shift) if first else 0.0
        return Solution(float(intercept), found, multipliers, route)

    def _matrix(self, rows: Indices, columns: Indices, scales: Floats, n_penalties: int) -> Matrix:
        """That part of [1, X], shifted and scaled, above a unit row for each penalty."""
        first, shift = int(self.settings.fit_intercept), self.shift[columns]
        X, shape = self.X, (len(rows) + n_penalties, first + len(columns))
        is_large = is_sparse(X) and shape[0] * shape[1] > max(_DENSE_ENTRIES, X.nnz)
        if len(columns) and (is_large or self._suit_highs(columns)):
            from scipy import sparse

            Z = shifted(X[rows][:, columns], shift)
            Z.data *= scales[Z.indices]
            Z = sparse.hstack([sparse.csr_array(np.ones((len(rows), first))), Z], "csr")
            return sparse.vstack([Z, sparse.eye_array(n_penalties, shape[1], k=first)], "csr")
        Z = np.zeros(shape)
        if n_penalties:
            np.fill_diagonal(Z[len(rows) :, first:], 1.0)
        data, is_whole = Z[: len(rows)], (len(rows), len(columns)) == X.shape

        def fill(span: slice) -> None:
            part = dense(X[span] if is_whole else X[rows[span]][:, columns])
            data[span, :first] = 1.0
            np.multiply(shifted(part, shift), scales, out=data[span, first:])

        parts = list(spans(len(rows), shape[1] if is_sparse(X) else X.shape[1]))
        parallel_map(fill, parts, thread_count(self.settings.n_jobs) if len(parts) > 1 else 1)
        return Z

    def correlations(self, multipliers: Floats) -> Floats:
        """Σᵢ aᵢxᵢⱼ, which is alpha times the sign of any coefficient that is not zero."""
        return transposed_times(self.X, multipliers, self.shift)

    def _excess(self, multipliers: Floats) -> Floats:
        """By how much each correlation exceeds alpha, relative to its column."""
        excess = np.abs(self.correlations(multipliers)) - self.settings.alpha
        return np.asarray(excess / np.where(self.norms, self.norms, 1.0))

    def objective(self, intercept: float, coef: Floats) -> float:
        losses = pinball_losses(self.y - intercept - times(self.X, coef), self.settings.quantile)
        return float(self.shares @ losses + self.settings.alpha * np.abs(coef).sum())

    def certify(
        self, intercept: float, coef: Floats, found: Solution, stop: Status | None = None
    ) -> QuantileCertificate:
        """Any coefficients, against the bound of `found`'s multipliers, which are checked here."""
        settings, shares, quantile = self.settings, self.shares, self.settings.quantile
        multipliers = found.multipliers.clip((quantile - 1) * shares, quantile * shares)
        total = multipliers.sum() * settings.fit_intercept
        size = max(np.abs(multipliers).sum(), min(quantile, 1 - quantile))
        violation = float(self._excess(multipliers).max(initial=abs(total)) / size)
        level = (found.intercept + found.coef @ self.shift) * settings.fit_intercept
        primal, dual = self.objective(intercept, coef), float(multipliers @ (self.y - level))
        if not np.isfinite(dual):
            raise InputError("The objective overflows: scale the features or the target.")
        terms = shares @ np.abs(self.y) + (self.norms + np.abs(self.shift)) @ np.abs(found.coef)
        excess = primal - dual - _ROUNDING * terms
        gap = 0.0 if excess <= 0 or not primal else float(excess / primal)
        is_proved = gap <= settings.tol and violation <= settings.tol
        return QuantileCertificate(
            status="optimal" if is_proved else stop or "stalled",
            tol=settings.tol,
            primal=primal,
            dual=dual,
            gap=gap,
            infeasibility=violation,
        )
