"""Residuals r = [1, X, Y]·θ and their products [1, X]ᵀDr, in double-double arithmetic.

A double-double number is a pair (high, low) that stands for their exact sum; an array of them has
that pair as its first axis. The steps are the error-free transformations TwoSum and TwoProductFMA,
as in Dot2 of Ogita, Rump and Oishi (2005), "Accurate sum and dot product".
"""

from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.products import UNWEIGHTED, Strided, compressed, frozen, strided
from zerogap.data.validation import is_sparse
from zerogap.runtime.jit import compiled, inlined
from zerogap.runtime.simd import broadcast, fused, lanes, load, peek, store

_CHUNK = 256  # Rows transposed at a time: a whole number of strips.
_PITCH = _CHUNK + 8  # A power of two would map every column to the same cache sets.


@inlined
def _two_sum(left: Any, right: Any) -> tuple[Any, Any]:
    high = left + right
    taken = high - left
    return high, (left - (high - taken)) + (right - taken)


@inlined
def _add_product(
    high: Any, low: Any, plain: Any, other_high: Any, other_low: Any
) -> tuple[Any, Any]:
    """(high, low) + plain·(other_high, other_low), for numbers or strips."""
    product = fused(plain, other_high, 0.0)  # A bare product could be fused into the next sum.
    lost = fused(plain, other_low, fused(plain, other_high, 0.0 - product))
    high, rounding = _two_sum(high, product)
    return high, low + (rounding + lost)


def of(plain: Floats) -> Floats:
    pair = np.zeros((2, *plain.shape))
    pair[0] = plain
    return pair


def add(left: Floats, right: Floats) -> Floats:
    """The sum of two double-double arrays."""
    two_sum = _two_sum.py_func  # type: ignore[attr-defined]
    high, low = two_sum(left[0], right[0])
    return np.array(two_sum(high, low + left[1] + right[1]))


@compiled
def subtract(pair: Floats, plain: Floats) -> None:
    """Take a matrix from a double-double one, in place."""
    for row in range(plain.shape[0]):
        for column in range(plain.shape[1]):
            high, low = _two_sum(pair[0, row, column], -plain[row, column])
            high, low = _two_sum(high, low + pair[1, row, column])
            pair[0, row, column], pair[1, row, column] = high, low


def residual_products(
    X: Matrix, Y: Floats, weights: Floats | None, theta: Floats, shift: Floats
) -> Floats:
    """[1, X - shift]ᵀDr and then rᵀDr for each row of θ; all double-double."""
    n_rows, n_features = X.shape
    weights = UNWEIGHTED if weights is None else frozen(weights)
    out = np.zeros((2, theta.shape[1], n_features + 2))
    if is_sparse(X):
        _sparse_products(*compressed(X), strided(Y), weights, theta, out)
    else:
        chunk = np.zeros((theta.shape[2] + 4, _PITCH))
        _dense_products(strided(X), strided(Y), n_rows, weights, theta, chunk, out)
    _shift_products(out, frozen(shift))
    return out


@inlined
def _transpose(source: Strided, start: int, count: int, chunk: Floats, first: int) -> None:
    origin, row_step, column_step, width = source
    if row_step < column_step:
        for column in range(width):
            for at in range(count):
                value = peek(origin, (start + at) * row_step + column * column_step)
                chunk[np.uintp(first + column), at] = value
    else:
        for at in range(count):
            for column in range(width):
                value = peek(origin, (start + at) * row_step + column * column_step)
                chunk[np.uintp(first + column), at] = value


@inlined
def _chunk_residuals(chunk: Floats, count: int, theta: Floats, fit: int) -> None:
    """Below the columns lie the weights. The next three rows get r and the double-double Dr."""
    width, zero = theta.shape[2], broadcast(0, chunk)
    for at in range(0, count, lanes(chunk)):
        high = low = zero
        for column in range(width):
            if theta[0, fit, column] != 0:
                values = load(chunk, column * _PITCH + at)
                high, low = _add_product(
                    high, low, values, theta[0, fit, column], theta[1, fit, column]
                )
        high, low = _two_sum(high, low)
        store(chunk, (width + 1) * _PITCH + at, high)
        high, low = _add_product(zero, zero, load(chunk, width * _PITCH + at), high, low)
        store(chunk, (width + 2) * _PITCH + at, high)
        store(chunk, (width + 3) * _PITCH + at, low)


@inlined
def _chunk_product(chunk: Floats, count: int, column: int, spill: Floats) -> tuple[float, float]:
    weighted, size = (len(chunk) - 2) * _PITCH, lanes(chunk)
    highs = lows = broadcast(0, chunk)
    for at in range(0, count, size):
        pair = load(chunk, weighted + at), load(chunk, weighted + _PITCH + at)
        highs, lows = _add_product(highs, lows, load(chunk, column * _PITCH + at), pair[0], pair[1])
    store(spill, 0, highs)
    store(spill, size, lows)
    high = low = 0.0
    for lane in range(size):
        high, rounding = _two_sum(high, spill[lane])
        low += rounding + spill[size + lane]
    return high, low


@compiled
def _dense_products(
    X: Strided, Y: Strided, n_rows: int, weights: Floats, theta: Floats, chunk: Floats, out: Floats
) -> None:
    width, last = theta.shape[2], out.shape[2] - 1
    spill = np.empty(2 * lanes(chunk))
    for start in range(0, n_rows, _CHUNK):
        count = min(_CHUNK, n_rows - start)
        _transpose(X, start, count, chunk, 1)
        _transpose(Y, start, count, chunk, last)
        for at in range(_CHUNK):
            chunk[0, at] = 1.0
            if at < count:
                chunk[width, at] = weights[start + at] if len(weights) else 1.0
            else:
                chunk[width, at] = 0.0
        for fit in range(theta.shape[1]):
            _chunk_residuals(chunk, count, theta, fit)
            for place in range(last + 1):
                column = place if place < last else width + 1  # Last of all, r itself.
                high, low = _chunk_product(chunk, count, column, spill)
                out[0, fit, place], rounding = _two_sum(out[0, fit, place], high)
                out[1, fit, place] += rounding + low


@inlined
def _accumulate(out: Floats, fit: int, place: int, plain: float, high: float, low: float) -> None:
    pair = _add_product(out[0, fit, place], out[1, fit, place], plain, high, low)
    out[0, fit, place], out[1, fit, place] = pair


@compiled
def _sparse_products(
    data: Array,
    columns: Array,
    starts: Array,
    Y: Strided,
    weights: Floats,
    theta: Floats,
    out: Floats,
) -> None:
    origin, row_step, column_step, n_targets = Y
    last = out.shape[2] - 1
    for fit in range(theta.shape[1]):
        highs, lows = theta[0, fit], theta[1, fit]
        for row in range(len(starts) - 1):
            high, low = highs[0], lows[0]
            for at in range(starts[row], starts[row + 1]):
                place = 1 + columns[at]
                high, low = _add_product(high, low, np.float64(data[at]), highs[place], lows[place])
            for at in range(n_targets):
                target = peek(origin, row * row_step + at * column_step)
                high, low = _add_product(high, low, target, highs[last + at], lows[last + at])
            residual, low = _two_sum(high, low)
            weight = weights[row] if len(weights) else 1.0
            high, low = _add_product(0.0, 0.0, weight, residual, low)
            _accumulate(out, fit, 0, 1.0, high, low)
            for at in range(starts[row], starts[row + 1]):
                _accumulate(out, fit, 1 + columns[at], np.float64(data[at]), high, low)
            _accumulate(out, fit, last, residual, high, low)


@compiled
def _shift_products(out: Floats, shift: Floats) -> None:
    for fit in range(out.shape[1]):
        for place in range(1, out.shape[2] - 1):
            _accumulate(out, fit, place, -shift[place - 1], out[0, fit, 0], out[1, fit, 0])
