"""What a fit makes of each row: its residual, its orthonormal coordinates and its influence."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.matrix.dataset import Block
from zerogap.matrix.products import spans, times

# A row whose leverage is this close to one has a coefficient to itself, and no residual to judge.
_ALONE = 1e-10


@dataclass(frozen=True, eq=False)
class Plane:
    """The fit about the data's own centre, where offsets cost no digits."""

    shift: Floats  # Of [X, y].
    theta: Floats  # Over the shifted [1, X], for the shifted y.
    whitener: Floats  # The shifted [1, X] times this has orthonormal columns, under the weights.

    def residuals(self, block: Block) -> Floats:
        """Observation minus prediction, as statisticians have it."""
        fitted = times(block.X, self.theta[1:], self.shift[:-1])
        fitted += self.theta[0]
        return np.subtract(block.y - self.shift[-1], fitted, out=fitted)  # type: ignore[no-any-return]

    def whitened(self, X: Matrix) -> Floats:
        """The orthonormal coordinates of rows."""
        return times(X, self.whitener[1:], self.shift[:-1]) + self.whitener[0]  # type: ignore[no-any-return]

    def directions(self, ones: Floats, slopes: Floats) -> Floats:
        """The same for combinations of the coefficients, which may lack the intercept."""
        return np.hstack([ones, slopes - ones * self.shift[:-1]]) @ self.whitener  # type: ignore[no-any-return]

    def coefficients(self) -> Floats:
        """The directions of the intercept and of each slope."""
        directions = self.whitener.copy()
        directions[0] -= self.shift[:-1] @ directions[1:]
        return directions

    def chunks(self, block: Block) -> Iterator[tuple[Block, Floats]]:
        """Cache-sized runs of rows, each with its orthonormal coordinates."""
        for span in spans(len(block.y), len(self.theta), least=256):
            rows = block.rows(span.start, span.stop)
            yield rows, self.whitened(rows.X)


def precisions(block: Block) -> Floats | float:
    """The weight of one observation of each row."""
    if block.weights is None:
        return 1.0
    return block.weights if block.repeats is None else per_repeat(block.weights, block)


def per_repeat(values: Floats, block: Block) -> Floats:
    if block.repeats is None:
        return values
    return np.divide(values, block.repeats, out=np.zeros_like(values), where=block.repeats > 0)


def leverages(block: Block, whitened: Floats) -> Floats:
    return precisions(block) * np.einsum("ij,ij->i", whitened, whitened)  # type: ignore[no-any-return]


def freedom(leverage: Floats, alone: float) -> Floats:
    """1 - h, or `alone` for a row that the fit is bound to pass through."""
    return np.where(leverage < 1 - _ALONE, 1 - leverage, alone)


@dataclass(frozen=True, eq=False)
class Influence:
    """For each row. The studentised residuals' deviation is estimated with it and without it."""

    residuals: Floats
    leverage: Floats
    studentized_internal: Floats
    studentized_external: Floats
    cooks_distance: Floats


def influence_of(plane: Plane, block: Block, scale: float, df_resid: float) -> Influence:
    leverage = np.concatenate([leverages(*chunk) for chunk in plane.chunks(block)])
    residuals, free = plane.residuals(block), freedom(leverage, np.nan)
    with np.errstate(all="ignore"):  # An exact fit has nothing to studentise by.
        internal = residuals * np.sqrt(precisions(block) / (scale * free))
        external = internal * np.sqrt((df_resid - 1) / (df_resid - internal**2))
        cooks = internal**2 * leverage / (free * plane.whitener.shape[1])
    return Influence(residuals, leverage, internal, external, cooks)
