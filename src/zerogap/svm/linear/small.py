"""Newton's method for a squared loss in one compiled call, where Python would cost the most."""

import numpy as np

from zerogap.arrays import Floats
from zerogap.matrix.products import dense, shifted
from zerogap.runtime.compiling import inlined, vectorised
from zerogap.svm.exact import cholesky
from zerogap.svm.linear import losses
from zerogap.svm.linear.effort import Effort
from zerogap.svm.linear.losses import BINS, LONGEST_STEP, SQUARED_WIDTH, TARGET
from zerogap.svm.linear.primal import Candidate, Point, Primal

_MOST_WORK = 1_000_000  # Rows × coordinates², beyond which passes in tiles are quicker.
_MOST_STEPS = 30


def is_small(problem: Primal) -> bool:
    return problem.model.squared and problem.n_rows * len(problem.penalised) ** 2 <= _MOST_WORK


def solve_small(problem: Primal, at: Point, effort: Effort) -> Candidate:
    model, rows, plane = problem.model, problem.rows, at.plane.copy()
    Z = np.empty((len(plane), problem.n_rows))
    Z[0], Z[1:] = model.unit, dense(shifted(rows.X, model.shift)).T
    most = int(min(_MOST_STEPS, effort.max_iter - effort.iterations))
    effort.iterations += _descend(Z, rows.y, model.epsilon, problem.penalised, most, plane)
    return Candidate(Point(plane, SQUARED_WIDTH))


@vectorised
def _descend(
    Z: Floats, terms: Floats, epsilon: float, penalised: Floats, most: int, plane: Floats
) -> int:
    """Improve `plane`, and count the steps. Z has a row for each coordinate."""
    size, n_rows = Z.shape
    residuals, rates, response = np.empty(n_rows), np.empty(n_rows), np.empty((3, n_rows))
    step, factor, kinks = np.empty(size), np.empty((size + 1, size)), np.empty((1 + BINS, 2))
    squared = size > 0  # As a constant, it would have the loss's functions compiled once more.
    for count in range(most):
        _scores(Z, plane, residuals)
        for i in range(n_rows):
            residuals[i] = terms[i, TARGET] - residuals[i]
        losses.respond(residuals, terms, epsilon, squared, SQUARED_WIDTH, response)
        _direction(Z, response, penalised, plane, factor, step)
        _scores(Z, step, rates)
        kinks[:] = slope = value = 0.0
        losses.bin_kinks(residuals, rates, terms, epsilon, squared, SQUARED_WIDTH, kinks)
        for j in range(size):
            slope += penalised[j] * step[j] * step[j]
            value += penalised[j] * step[j] * plane[j]
        length, crossed = losses.first_root(kinks, slope, value, LONGEST_STEP)
        for j in range(size):
            plane[j] += length * step[j]
        if not crossed:
            return count + 1
    return most


@inlined
def _scores(Z: Floats, plane: Floats, scores: Floats) -> None:
    scores[:] = 0.0
    for j in range(len(plane)):
        for i in range(len(scores)):
            scores[i] += plane[j] * Z[j, i]


@inlined
def _direction(
    Z: Floats, response: Floats, penalised: Floats, plane: Floats, factor: Floats, step: Floats
) -> None:
    size, column = len(plane), factor[-1]
    for j in range(size):
        pull = 0.0
        for i in range(Z.shape[1]):
            pull += response[0, i] * Z[j, i]
        step[j] = pull - penalised[j] * plane[j]
        for k in range(j + 1):
            entry = penalised[j] * (k == j)
            for i in range(Z.shape[1]):
                entry += response[1, i] * Z[j, i] * Z[k, i]
            column[k] = entry
        cholesky.append(factor, j, column, cholesky.RIDGE * column[j] or 1.0)
    cholesky.solve_transposed(factor, size, step)
    cholesky.solve(factor, size, step)
