"""The simplex method of Barrodale and Roberts (1973), which ends on an exact vertex.

The fit passes through a basis of as many rows as it has coefficients. Each step lets go of one of
them, and follows that edge past other rows for as long as the objective falls. The first steps
bring in a row for each column, so any θ can be the start.

Ties among the rows could make it cycle: `routes` perturbs the targets so that there are none.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.validation import is_sparse
from zerogap.quantiles.programme import DEPENDENT, NO_ROW, Budget, Programme, Vertex, l1_norms
from zerogap.runtime.jit import compiled, fastmath

_ROUNDING = 1e-14  # Of the sum of its terms' sizes: what a multiplier may leave its bounds by.
_LEAST_PIVOT = 1e-11  # Of the edge's largest coordinate.
_STEPS_PER_FACTORISATION = 50
_MOST_STEPS_PER_COLUMN = 500  # Tens of times what is usual.
_WORK_PER_CALL = 20_000_000  # Multiplications between looks at the clock.
_NO_INDICES = np.empty(0, np.intp)


class _Rows(NamedTuple):
    """The programme. Z is in CSR form, or dense and flat if `starts` is empty."""

    values: Floats
    columns: Indices
    starts: Indices
    lower: Floats
    upper: Floats
    widths: Floats


class _Basis(NamedTuple):
    rows: Indices
    residuals: Floats
    sides: Floats  # The residuals' signs, and zero for the rows of the basis.
    # Each row of `edges` moves the fit off one row of the basis, and leaves it on the others.
    edges: Floats
    gram_edges: Floats
    descent: Floats


def simplex(programme: Programme, start: Floats, budget: Budget) -> Vertex:
    Z, widths, size = programme.Z, programme.widths, programme.n_columns
    if is_sparse(Z):
        matrix = Z.data, Z.indices.astype(np.intp), Z.indptr.astype(np.intp)
    else:
        matrix = Z.ravel(), _NO_INDICES, _NO_INDICES
    rows = _Rows(*matrix, programme.lower, programme.upper, widths)
    norms, gram = l1_norms(Z, widths), programme.gram(widths)
    residuals = programme.residuals(start)
    sides = np.where(residuals > 0, 1.0, -1.0)
    multipliers = _fixed_multipliers(programme, sides)
    errors, descent = _rounding(programme, multipliers) * norms, multipliers @ Z
    basis = _Basis(np.full(size, NO_ROW), residuals, sides, np.eye(size), gram.copy(), descent)
    per_call = 1 + _WORK_PER_CALL // (Z.size + 4 * size**2)
    for first in range(0, size, per_call):
        _bring_in(rows, basis, norms, first, min(first + per_call, size))
    stale, period = size, max(_STEPS_PER_FACTORISATION, size)  # Each row brought in is a step.
    last = min(budget.iterations + _MOST_STEPS_PER_COLUMN * size, budget.max_iter)
    while budget.iterations < last and not budget.exhausted():
        wanted = int(min(per_call, period - stale, last - budget.iterations))
        taken = _improve(rows, basis, errors, wanted)
        stale, budget.iterations = stale + taken, budget.iterations + taken
        if not stale:
            break
        if taken < wanted or stale >= period:
            errors, stale = _factor(programme, basis, gram) * norms, 0
    multipliers, has_row = _fixed_multipliers(programme, sides), basis.rows != NO_ROW
    basic = np.linalg.solve(programme.basis_matrix(basis.rows).T, -(multipliers @ Z))
    multipliers[basis.rows[has_row]] = basic[has_row]
    return Vertex(partial(programme.through, basis.rows), multipliers, basis.rows)


def _fixed_multipliers(programme: Programme, sides: Floats) -> Floats:
    return np.where(sides > 0, programme.upper, -sides * programme.lower)


def _factor(programme: Programme, basis: _Basis, gram: Floats) -> float:
    """Start afresh, without the updates' errors. Returns the descent's, per unit of L1 norm."""
    basis.edges[:] = np.linalg.inv(programme.basis_matrix(basis.rows)).T
    np.matmul(basis.edges, gram, out=basis.gram_edges)
    multipliers = _fixed_multipliers(programme, basis.sides)
    basis.descent[:] = multipliers @ programme.Z
    return _rounding(programme, multipliers)


def _rounding(programme: Programme, multipliers: Floats) -> float:
    """At an extreme quantile the multipliers are far smaller than their bounds are apart."""
    return float(_ROUNDING * np.abs(multipliers).sum() / programme.widths.sum())


@fastmath
def _products(matrix: Floats, vector: Floats, sign: float) -> Floats:
    """sign·matrix·vector, for a flat matrix."""
    size = np.uintp(len(vector))
    products = np.empty(len(matrix) // len(vector))
    for row in range(len(products)):
        total, start = 0.0, np.uintp(row) * size
        for column in range(size):
            total += matrix[start + column] * vector[column]
        products[row] = sign * total
    return products


@compiled
def _moves(rows: _Rows, edge: Floats, sign: float) -> Floats:
    """sign·Z·edge."""
    values, columns, starts = rows.values, rows.columns, rows.starts
    if len(starts) == 0:
        return _products(values, edge, sign)
    moves = np.zeros(len(starts) - 1)
    for row in range(len(moves)):
        for at in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            moves[row] += sign * values[at] * edge[np.uintp(columns[at])]
    return moves


@compiled
def _add_row(rows: _Rows, row: int, factor: float, total: Floats) -> None:
    if len(rows.starts) == 0:
        values = rows.values[row * len(total) :]
        for column in range(len(total)):
            total[column] += factor * values[column]
    else:
        for at in range(rows.starts[row], rows.starts[row + 1]):
            total[rows.columns[at]] += factor * rows.values[at]


@fastmath
def _sums(edge: Floats, signed: Floats, sizes: Floats) -> tuple[float, float]:
    """edge·signed, and |edge|·sizes."""
    first = second = 0.0
    for column in range(len(edge)):
        first += edge[column] * signed[column]
        second += abs(edge[column]) * sizes[column]
    return first, second


@compiled
def _bring_in(rows: _Rows, basis: _Basis, norms: Floats, first: int, stop: int) -> None:
    """Give each of these columns a row, unless it depends on those before it."""
    for place in range(first, stop):
        fall, size = _sums(basis.edges[place], basis.descent, norms)
        moves = _moves(rows, basis.edges[place], 1.0 if fall > 0 else -1.0)
        if _sums(moves, rows.widths, rows.widths)[1] > DEPENDENT * size:
            _step(rows, basis, place, moves, abs(fall))


@compiled
def _improve(rows: _Rows, basis: _Basis, errors: Floats, most: int) -> int:
    """Follow the steepest edge, up to `most` times or until none descends. Returns how often."""
    for taken in range(most):
        best, steepest, best_fall, sign = -1, -1.0, 0.0, 0.0
        for place in range(len(basis.rows)):
            row = basis.rows[place]
            if row == NO_ROW:
                continue
            edge = basis.edges[place]
            slope, rounding = _sums(edge, basis.descent, errors)
            fall = max(rows.lower[row] + slope, -slope - rows.upper[row]) - rounding
            if fall > 0:
                length = abs(_sums(edge, basis.gram_edges[place], errors)[0]) ** 0.5 + rounding
                if fall / length > steepest:
                    best, steepest, best_fall = place, fall / length, fall
                    sign = 1.0 if -slope < rows.lower[row] else -1.0
        if best < 0:
            return taken
        if not _step(rows, basis, best, _moves(rows, basis.edges[best], sign), best_fall):
            return taken
    return most


@compiled
def _step(rows: _Rows, basis: _Basis, place: int, moves: Floats, fall: float) -> bool:
    """Move the fitted values along `moves`, until the objective stops falling."""
    sides, residuals, size = basis.sides, basis.residuals, len(basis.rows)
    largest = 0.0
    for entry in basis.edges[place]:
        largest = max(largest, abs(entry))
    met = _rows_met(rows.widths, basis, moves, fall, _LEAST_PIVOT * largest)
    if len(met) == 0:
        return False
    entering, leaving = met[-1], basis.rows[place]
    length = max(residuals[entering] / moves[entering], 0.0)
    for row in range(len(moves)):
        residuals[row] -= length * moves[row]
    for row in met[:-1]:
        _add_row(rows, row, -sides[row] * rows.widths[row], basis.descent)
        sides[row] = -sides[row]
    bounds = rows.upper if sides[entering] > 0 else rows.lower
    _add_row(rows, entering, -bounds[entering], basis.descent)
    residuals[entering] = sides[entering] = 0.0
    if leaving != NO_ROW:
        sides[leaving] = -np.sign(moves[leaving])
        bounds = rows.upper if sides[leaving] > 0 else rows.lower
        _add_row(rows, leaving, bounds[leaving], basis.descent)

    new_row = np.zeros(size)
    _add_row(rows, entering, 1.0, new_row)
    pivots = _products(basis.edges.ravel(), new_row, 1.0)
    for matrix in (basis.edges, basis.gram_edges):
        for column in range(size):
            matrix[place, column] /= pivots[place]
            new_row[column] = matrix[place, column]
        for other in range(size):
            pivot = pivots[other]
            if other != place and pivot != 0:
                for column in range(size):
                    matrix[other, column] -= pivot * new_row[column]
    basis.rows[place] = entering
    return True


@compiled
def _rows_met(
    widths: Floats, basis: _Basis, moves: Floats, fall: float, least_move: float
) -> Indices:
    """The rows that are passed, and last the one at which the slope turns.

    That is a weighted quantile of their distances, which Hoare's selection finds without sorting.
    """
    ahead, distances, count = np.empty(len(moves), np.intp), np.empty(len(moves)), 0
    for row in range(len(moves)):
        ahead[count], distances[row] = row, basis.residuals[row] / moves[row]
        count += basis.sides[row] * moves[row] > least_move
    start, stop = 0, count
    while stop - start > 1:
        middle, cut, passed = (start + stop) // 2, start, 0.0
        pivot = ahead[middle]
        ahead[middle] = ahead[stop - 1]
        for at in range(start, stop - 1):
            row = ahead[at]
            is_nearer = distances[row] < distances[pivot]
            ahead[at], ahead[cut] = ahead[cut], row
            passed += is_nearer * widths[row] * abs(moves[row])
            cut += is_nearer
        ahead[stop - 1] = ahead[cut]
        ahead[cut] = pivot
        through = passed + widths[pivot] * abs(moves[pivot])
        if cut > start and passed >= fall:
            stop = cut
        elif through >= fall:
            stop, start = cut + 1, cut
        else:
            start, fall = cut + 1, fall - through
    return ahead[:stop]
