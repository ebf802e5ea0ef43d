"""A Cholesky factor as good as QR's, for one pass that measures only its weak directions.

The columns Q = Z·R⁻¹ should be orthonormal. Between singular directions i and j they miss that by
ε/(σᵢσⱼ), so QᵀQ is known already except along the few small σ. Its Cholesky factor corrects R.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from zerogap.arrays import Floats
from zerogap.least_squares.basis import Basis, solve_upper
from zerogap.least_squares.factor import EPSILON, lengths
from zerogap.matrix.dataset import Block, Dataset
from zerogap.matrix.products import shifted, spans

_ACCURATE = 1e-11
_LEAST_ROWS = 4096  # Slicing a sparse matrix more finely costs more than multiplying it.


def sharpened(dataset: Dataset, basis: Basis) -> Basis:
    if basis.factor.is_root or basis.error <= _ACCURATE:
        return basis
    left, values, _ = np.linalg.svd(basis.triangle / lengths(basis.triangle))
    weak = left[:, values**2 * _ACCURATE < EPSILON * values[0] ** 2]
    directions = basis.unwhiten(weak)[:, : 1 + dataset.n_features].T
    products = partial(
        _products, directions=directions, shift=basis.factor.shift[: dataset.n_features]
    )
    errors = basis.whiten(dataset.reduce(products, add).T) - weak
    errors -= weak @ (weak.T @ errors) / 2  # Counted in both of the next line's terms.
    upper: Floats = np.linalg.cholesky(np.eye(len(left)) + errors @ weak.T + weak @ errors.T).T
    return replace(
        basis,
        triangle=np.asfortranarray(upper @ basis.triangle),
        coupling=solve_upper(upper, basis.coupling, transposed=True),
        error=max(_ACCURATE, EPSILON * basis.condition),
    )


def _products(block: Block, directions: Floats, shift: Floats) -> Floats:
    """ZᵀDZ·directions, for the shifted Z = [1, X]."""
    total = np.zeros_like(directions)
    for span in spans(len(block.y), len(shift), least=_LEAST_ROWS):
        rows = shifted(block.X[span], shift)
        images = rows @ directions[1:] + directions[0]
        if block.weights is not None:
            images *= block.weights[span, None]
        total[0] += images.sum(axis=0)
        total[1:] += rows.T @ images
    return total
