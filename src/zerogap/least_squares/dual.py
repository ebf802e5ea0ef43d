"""More features than rows: factor the small matrix AAᵀ, where A is the weighted and centred X.

The answer lies in A's row space, so it is the shortest one.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from zerogap.arrays import Floats
from zerogap.least_squares.centred import Centred
from zerogap.least_squares.conditioning import conditioning
from zerogap.least_squares.factor import triangle_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.dataset import Block

_CHOLESKY_CONDITION = 1e5  # Each correction then gains six digits or more.
_CORRECTED_CONDITION = 10, 1e3  # One correction for each of these that the condition exceeds.


def fit_dual(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel | None:
    """slopes = Aᵀ(AAᵀ + α)⁻¹b. None if, without a penalty, the rows are nearly dependent."""
    with np.errstate(all="ignore"):  # Data too extreme to square fail the test of the condition.
        data = Centred(block, settings.fit_intercept)
        square, filler = data.row_gram()
    return solve_dual(data, square, filler, settings)


def solve_dual(
    data: Centred, square: Floats, filler: Floats, settings: LeastSquaresSettings
) -> LeastSquaresModel | None:
    """From `data.row_gram()`."""
    alpha, square = settings.penalty, square.copy()
    square.ravel()[:: len(square) + 1] += alpha
    triangle, condition = _cholesky(square)
    if not condition < _CHOLESKY_CONDITION:
        if not alpha:
            return None
        axes = np.eye(len(square))
        stack = np.vstack([data.transposed_times(axes).T, filler, math.sqrt(alpha) * axes])
        triangle = triangle_of(stack)
        condition = conditioning(triangle, 0)[0]
    duals = lapack.dpotrs(triangle, data.targets.T)[0].T
    slopes = data.transposed_times(duals)
    for _ in range(np.searchsorted(_CORRECTED_CONDITION, condition)):
        step = lapack.dpotrs(triangle, (data.targets - data.times(slopes) - alpha * duals).T)[0].T
        duals, slopes = duals + step, slopes + data.transposed_times(step)
    model = data.model(slopes, settings, "stalled", solver="dual")
    rank = data.n_features if alpha else data.n_rows - data.has_intercept
    certificate = replace(model.certificate, rank=rank, condition_number=condition)
    if alpha:
        return replace(model, certificate=certificate)
    squares = np.linalg.eigvalsh(square - np.outer(filler, filler))[::-1]
    return replace(
        model,
        certificate=certificate,
        singular_values=np.sqrt(squares.clip(0)),
        unidentified=np.arange(1 - data.has_intercept, 1 + data.n_features),
    )


def _cholesky(square: Floats) -> tuple[Floats, float]:
    try:  # NumPy's, since SciPy's threads would fight those that have just made the matrix.
        triangle = np.asarray(np.linalg.cholesky(square).T, float)
    except np.linalg.LinAlgError:
        return square, math.inf
    return triangle, conditioning(triangle, 0)[0]
