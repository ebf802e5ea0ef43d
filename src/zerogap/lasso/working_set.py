"""Wide or sparse data: solve on a working set of columns, and check the rest by passes over X.

Johnson and Guestrin (2015), "Blitz: a principled meta-algorithm for scaling sparse optimization".
A pass costs little more for ten residuals than for one, so neighbouring alphas are solved together
and share it. Like the strong rules of Tibshirani et al. (2012), it also foretells which columns the
next alphas will need. A wrong guess costs time only, since each gap is taken over all the columns.
"""

import math

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.validation import require_finite
from zerogap.lasso.certify import Point, gap_despite_rounding, require_moderate
from zerogap.lasso.columns import Columns, Submatrix, centre
from zerogap.lasso.descent import descend, residuals_of
from zerogap.lasso.model import Path
from zerogap.lasso.settings import ElasticNetSettings
from zerogap.linalg.coordinate_descent import Penalty
from zerogap.linalg.l1_quadratic import (
    Quadratic,
    Solutions,
    duality_gap,
    empty_active_set,
    minimise,
)
from zerogap.runtime.threads import single_threaded_blas

_WINDOW = 10  # Alphas that share a pass.
_WIDEST_WINDOW = 0.5  # The least alpha of a window over the one before it; past this, guesses fail.
_LIKELY = 0.9  # A column joins if its correlation is foreseen to reach this share of its penalty.
_LEAST_ALPHA = 1e-100  # Stands for zero where alphas divide.
_FEW_COLUMNS = 100  # So many may always join at once.
_ROUGH = 0.1  # Of the least gap so far: the goal of a solve that cannot be the last.
_MANY_USED = 0.4  # Of a working set. So many non-zero weights foretell a dense solution.
_TRIAL_ROUNDS = 3  # Of sweeps, before the Gram matrix is made after all.
_PASSES_PER_ROUND, _ROUND_OVERHEAD = 12, 1_000_000  # The second is Python's, in multiplications.
_SQUARED_FOR_ONE_ALPHA, _SQUARED_WITH_RIDGE = 50, 400  # Columns.
_FEW_ROWS = 400  # Even sparse columns soon grow dependent on so few.
_VERY_FEW_ROWS = 100  # Not even a ridge penalty makes sweeps quick on so few.
_ALWAYS_SQUARED = 1500  # Columns, whose Gram matrix takes 18 MB.


def _most_squared(X: Matrix) -> int:
    """The most columns to keep a Gram matrix of. With its factor, it stays smaller than X."""
    return max(_ALWAYS_SQUARED, math.isqrt(X.size // 3))


def _gram_limit(columns: Columns, n_alphas: int, has_ridge: bool) -> float:
    """The most columns whose Gram matrix is made without trying sweeps first."""
    n_rows, n_features = columns.X.shape
    if columns.is_sparse and (has_ridge or n_rows > _FEW_ROWS):
        return max(math.sqrt(columns.X.nnz), _FEW_COLUMNS)
    if n_alphas > 1:  # A path uses it many times.
        return math.inf
    if n_rows >= n_features:
        return _SQUARED_FOR_ONE_ALPHA
    # Many columns beside few rows are never nearly orthogonal, but a ridge penalty makes up for it.
    is_helped = has_ridge and n_rows > _VERY_FEW_ROWS
    return max(n_rows, _SQUARED_WITH_RIDGE) if is_helped else math.inf


class _WorkingSet:
    """Columns in slots, with their Gram matrix if that is affordable and pays.

    A newcomer takes the slot of a column that leaves, so the others keep their Cholesky factor.
    Columns that are nearly orthogonal take a few sweeps, which cost less than their Gram matrix. So
    past `gram_limit` columns sweeps are tried, and the matrix is made only if they are slow.
    """

    def __init__(self, problem: "WorkingSetProblem", gram_limit: float) -> None:
        self._problem, X = problem, problem.columns.X
        self._most_squared = _most_squared(X)
        self._gram_limit = min(gram_limit, self._most_squared)
        self.indices, self.weights = np.empty(0, np.intp), np.empty(0)
        self.submatrix = problem.columns.submatrix(self.indices, problem.shares)
        self._hessian: Floats = np.empty((0, 0))
        self._active = empty_active_set(0)
        # Room for a dense submatrix to grow in. It takes memory only as it is filled.
        room = 0 if problem.columns.is_sparse else min(self._most_squared, X.shape[1])
        self._rows: Floats = np.empty((room, X.shape[0]))

    @property
    def has_gram(self) -> bool:
        return len(self.indices) <= self._gram_limit

    def looks_dense(self) -> bool:
        """Whether so many weights will be non-zero that growing by stages would repeat sweeps."""
        count, width = np.count_nonzero(self.weights), self._problem.n_features
        is_swept = self._gram_limit < width <= min(self._most_squared, len(self._problem.target))
        return bool(is_swept and count > _MANY_USED * len(self.indices))

    def admit(self, newcomers: Indices, is_idle: Array) -> None:
        """`is_idle` marks the slots that may be taken."""
        if not len(newcomers):
            return
        problem, count = self._problem, len(self.indices)
        is_free = is_idle & (self.weights == 0)
        is_free[self._active.members[: self._active.size[0]]] = False
        slots = np.append(is_free.nonzero()[0], count + np.arange(len(newcomers)))[: len(newcomers)]
        size = max(count, slots[-1] + 1)
        self.indices, self.weights = _padded(self.indices, size), _padded(self.weights, size)
        self.indices[slots] = newcomers
        if not self.has_gram:
            self._hessian, self._active = np.empty((0, 0)), empty_active_set(0)
        if size > self._most_squared or problem.columns.is_sparse:
            self._rows = np.empty(0)
            del self.submatrix  # Before its successor is made.
            self.submatrix = problem.columns.submatrix(self.indices, problem.shares)
        else:
            self._extend_submatrix(newcomers, slots, count)
        require_moderate(1.0, np.empty(0), self.submatrix.squares)
        if self.has_gram:
            new = self.submatrix.of(slice(count, None) if slots[0] == count else slots)
            self._extend_gram(new, slots, count)

    def _extend_submatrix(self, newcomers: Indices, slots: Indices, count: int) -> None:
        size = len(self.indices)
        end = self._rows[count:size] if slots[0] == count else None  # It spares a copy.
        new = self._problem.columns.submatrix(newcomers, self._problem.shares, end)
        if end is None:
            self._rows[slots] = new.rows
        old = self.submatrix
        means, squares = _padded(old.means, size), _padded(old.squares, size)
        means[slots], squares[slots] = new.means, new.squares
        self.submatrix = Submatrix(self._rows[:size], np.zeros(size), means, squares)

    def _extend_gram(self, new: Submatrix, slots: Indices, count: int) -> None:
        problem, size = self._problem, len(self.indices)
        if size > len(self._hessian):
            self._reserve(min(2 * size, self._most_squared, problem.n_features), count)
        with np.errstate(all="ignore"):
            block = new.gram(self.submatrix, problem.columns.threads)
        self._hessian[slots, :size], self._hessian[:size, slots] = block, block.T

    def _reserve(self, capacity: int, count: int) -> None:
        hessian, active, size = self._hessian, self._active, self._active.size[0]
        self._hessian, self._active = np.empty((capacity, capacity)), empty_active_set(capacity)
        self._hessian[:count, :count] = hessian[:count, :count]
        self._active.factor[:size, :size] = active.factor[:size, :size]
        self._active.members[:size], self._active.size[0] = active.members[:size], size

    def _trial_rounds(self) -> int:
        """For each alpha: a few, and as many more as the Cholesky factor would cost."""
        work = _PASSES_PER_ROUND * int(self.submatrix.rows.size) + _ROUND_OVERHEAD
        return _TRIAL_ROUNDS + len(self.indices) ** 3 // (6 * work)

    def solve(self, penalty: Penalty, alphas: Floats, gap: float, max_sweeps: int) -> Solutions:
        problem = self._problem
        if not self.has_gram:
            is_trial = len(self.indices) <= self._most_squared
            rows = self.submatrix, problem.target, problem.roots
            rounds = min(max_sweeps, self._trial_rounds()) if is_trial else max_sweeps
            found = descend(*rows, penalty, alphas, self.weights, gap, rounds)
            if not is_trial or found.gaps.max() <= gap:
                return found
            self._gram_limit, self.weights = self._most_squared, found.weights[0]
            self._extend_gram(self.submatrix, np.arange(len(self.indices)), 0)
        linear = self.submatrix.rows @ problem.target
        quadratic = Quadratic(self._hessian, linear, problem.null_squares)
        return minimise(quadratic, penalty, alphas, self.weights, gap, max_sweeps, self._active)


def _padded(vector: Array, size: int) -> Array:
    return np.concatenate([vector, np.zeros(size - len(vector), vector.dtype)])


class WorkingSetProblem:
    """The rows of one target, under one set of weights."""

    def __init__(self, columns: Columns, y: Floats, weights: Floats | None) -> None:
        self.columns, self.n_features = columns, columns.X.shape[1]
        self._targets, self._weights = y.reshape(len(y), -1), weights
        self.n_targets = self._targets.shape[1]
        self.shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
        self.roots = np.sqrt(self.shares)
        target, (mean, squares) = self._targets[:, :1].T.copy(), np.empty((2, 1))
        with np.errstate(all="ignore"), single_threaded_blas():
            centre(target, self.shares, columns.fit_intercept, mean, squares)
            self.target, self.target_mean, self.null_squares = target[0], mean[0], float(squares[0])
            self.correlations = columns.correlations(target, self.shares)[1][0]
        if not (np.isfinite(self.correlations).all() and target.all()):  # Else NaN would show.
            require_finite(columns.X, "X")
        require_moderate(self.null_squares, self.correlations, np.empty(0))

    def for_target(self, target: int) -> "WorkingSetProblem":
        return WorkingSetProblem(self.columns, self._targets[:, target], self._weights)

    def correlations_at(self, path: Path) -> Floats:
        """Zᵀr at the path's last alpha."""
        submatrix = self.columns.submatrix(path.columns, self.shares)
        residual = residuals_of(submatrix, self.target, self.roots, path.weights[-1:])
        correlations: Floats = self.columns.correlations(residual, self.shares)[1][0]
        return correlations

    def path(
        self, settings: ElasticNetSettings, alphas: Floats, goal: float, start: Floats | None = None
    ) -> Path:
        """`goal` is the relative gap to try for, which may be less than the tolerance."""
        with single_threaded_blas():
            return _PathSolver(self, settings, alphas, goal * self.null_squares / 2).follow(start)


class _PathSolver:
    """One walk down the alphas."""

    def __init__(
        self, problem: WorkingSetProblem, settings: ElasticNetSettings, alphas: Floats, gap: float
    ) -> None:
        self._problem, self._settings, self._alphas, self._gap = problem, settings, alphas, gap
        self._penalty = penalty = settings.unit_penalty(problem.n_features)
        self._inverse_l1 = np.divide(1, penalty.l1, np.zeros(len(penalty.l1)), where=penalty.l1 > 0)
        # The proof for an unpenalised column needs an exact solve, which sweeps do not give.
        is_penalised = penalty.l1.all() and alphas.all()
        gram_limit = _gram_limit(problem.columns, len(alphas), settings.l1_ratio < 1)
        self._working = _WorkingSet(problem, gram_limit if is_penalised else math.inf)
        self._squares, self._gaps, self._intercepts = np.empty((3, len(alphas)))
        self._sweeps = np.zeros(len(alphas), np.intp)
        # While many columns wait for their turn, an exact solve on the others would be wasted.
        self._is_rough, self._latest_gap = False, problem.null_squares / 2
        self._solved: list[tuple[Indices, Floats]] = []  # Columns, and weights at some alphas.

    def follow(self, start: Floats | None) -> Path:
        working, alphas, done = self._working, self._alphas, 0
        start = np.zeros(self._problem.n_features) if start is None else start
        working.admit(np.flatnonzero((self._penalty.l1 == 0) | (start != 0)), np.empty(0, bool))
        working.weights = start[working.indices] * (working.submatrix.squares > 0)
        stop = self._end_of_window(0)
        entries = self._entry_alphas(self._problem.correlations, slice(None))
        self._admit(slice(None), entries > _LIKELY * alphas[stop - 1], entries, False)
        while done < len(alphas):
            done, stop = self._advance(done, stop)
        columns = np.unique(np.concatenate([indices for indices, _ in self._solved]))
        weights, done = np.zeros((len(alphas), len(columns))), 0
        for indices, block in self._solved:
            weights[done : done + len(block), columns.searchsorted(indices)] = block
            done += len(block)
        solver = "working_set" if working.has_gram else "working_set+coordinate_descent"
        figures = self._intercepts, self._squares, self._gaps, self._sweeps
        return Path(alphas, columns, weights, *figures, self._problem.null_squares, solver)

    def _end_of_window(self, first: int) -> int:
        alphas = self._alphas
        near = alphas[first : first + _WINDOW] >= _WIDEST_WINDOW * alphas[max(first - 1, 0)]
        return min(first + max(1, int(near.sum())), len(alphas))

    def _entry_alphas(self, correlations: Floats, checked: Indices | slice) -> Floats:
        """The alpha below which each column would enter, were the residual to stay as it is."""
        slopes = correlations if self._penalty.positive else np.abs(correlations)
        return slopes * self._inverse_l1[checked]

    def _admit(
        self, checked: Indices | slice, is_wanted: Array, ranks: Floats, evicts: bool
    ) -> None:
        """Admit the best ranked of the wanted columns: no more than have non-zero weights.

        A dense solution takes all that are wanted, and the rest too if they are the fewer.
        """
        working, everywhere = self._working, np.zeros(self._problem.n_features, bool)
        everywhere[checked] = is_wanted
        is_idle = evicts & ~everywhere[working.indices] & (self._penalty.l1[working.indices] > 0)
        everywhere[working.indices] = False
        places = everywhere[checked].nonzero()[0]
        most = max(_FEW_COLUMNS, int(np.count_nonzero(working.weights)))
        self._is_rough = len(places) > most and len(self._alphas) == 1
        if working.looks_dense():
            if 2 * (len(working.indices) + len(places)) > len(everywhere):
                self._is_rough = False
                working.admit(np.setdiff1d(np.arange(len(everywhere)), working.indices), is_idle)
                return
        elif len(places) > most:
            places = np.sort(places[np.argpartition(ranks[places], -most)[-most:]])
        working.admit(places if isinstance(checked, slice) else checked[places], is_idle)

    def _advance(self, first: int, stop: int) -> tuple[int, int]:
        """Solve and check a window of alphas, and ready the next. Returns where that lies."""
        problem, working, alphas = self._problem, self._working, self._alphas[first:stop]
        penalty, max_sweeps = self._penalty.of(working.indices), self._settings.max_sweeps
        spent = int(self._sweeps[first:stop].min())
        goal = max(self._gap, self._is_rough * _ROUGH * self._latest_gap)
        found = working.solve(penalty, alphas, goal, max(max_sweeps - spent, 1))
        residuals = residuals_of(working.submatrix, problem.target, problem.roots, found.weights)
        least = _LIKELY * _WIDEST_WINDOW * alphas[-1] * self._penalty.l1
        if len(working.indices) < problem.n_features:
            checked, correlations = problem.columns.correlations(residuals, problem.shares, least)
        else:
            checked, correlations = np.empty(0, np.intp), np.empty((len(alphas), 0))
        entries = self._entry_alphas(correlations, checked)
        is_outside = np.ones(problem.n_features, bool)
        is_outside[working.indices] = False
        entries *= is_outside[checked]
        inside, greatest = residuals @ working.submatrix.rows.T, entries.max(axis=1, initial=0.0)
        count = 0
        for row, alpha in enumerate(alphas):
            self._sweeps[first + row] += found.sweeps[row]
            scale = alpha / greatest[row] if greatest[row] > alpha else 1.0
            squares = float(residuals[row] @ residuals[row])
            point = Point(found.weights[row], inside[row].copy(), squares, problem.null_squares)
            gap = self._gap_at(point, penalty.times(alpha), scale)
            may_improve = (scale < 1 or goal > self._gap) and self._sweeps[first + row] < max_sweeps
            self._latest_gap = min(gap, self._latest_gap)
            if gap > self._gap and may_improve:
                break
            self._squares[first + row], self._gaps[first + row] = squares, gap
            count += 1
        proved, done = found.weights[:count], first + count
        used = proved.any(axis=0)
        self._solved.append((working.indices[used], proved[:, used]))
        self._intercepts[first:done] = problem.target_mean - proved @ working.submatrix.means
        working.weights = found.weights[min(count, len(alphas) - 1)].copy()
        if done == len(self._alphas):
            return done, done
        stop = self._end_of_window(done) if count else done + (len(alphas) + 1) // 2
        ranks = self._forecast(alphas, correlations, checked, self._alphas[stop - 1])
        if count < len(alphas):
            failed = entries[count:] / alphas[count:, None].clip(_LEAST_ALPHA)
            ranks = np.maximum(ranks, failed.max(axis=0))
            ahead = ranks.max(initial=0) + failed[0]
            ranks += np.where(failed[0] > 1, ahead, 0)  # These must come first.
        self._admit(checked, ranks > _LIKELY, ranks, count > 0)
        return done, stop

    def _forecast(
        self, alphas: Floats, correlations: Floats, checked: Indices | slice, alpha: float
    ) -> Floats:
        """Each column's correlation at a further alpha, over its penalty there."""
        middle, latest = (len(alphas) - 1) // 2, correlations[-1]
        if (run := alphas[middle] - alphas[-1]) > 0:
            latest = latest + (latest - correlations[middle]) * min((alphas[-1] - alpha) / run, 4)
        return self._entry_alphas(latest, checked) / max(alpha, _LEAST_ALPHA)

    def _gap_at(self, point: Point, penalty: Penalty, scale: float) -> float:
        gap, submatrix = duality_gap(*point[:3], penalty, scale), self._working.submatrix
        if gap <= self._settings.tolerance * point.null_squares / 2 or scale < 1:
            return gap
        norms = np.sqrt(submatrix.squares)
        return gap_despite_rounding(
            point, penalty, norms, lambda at: submatrix.of(at).gram(submatrix.of(at))
        )
