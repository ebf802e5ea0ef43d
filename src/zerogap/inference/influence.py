"""A fit in orthonormal coordinates, and each row's residual, leverage and influence.

With √D·[1, X - shift] = QR, a row's leverage is the squared length of its row of Q. The diagnostics
are those of Belsley, Kuh and Welsch (1980), "Regression Diagnostics", and of Cook (1977),
"Detection of influential observation in linear regression".
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.data.dataset import Block
from zerogap.data.products import spans, times

_UNIT_LEVERAGE = 1e-10  # A row this close to leverage one has a coefficient to itself.
_MIN_CHUNK_ROWS = 256  # Fewer make a slow matrix product.


@dataclass(frozen=True, eq=False)
class CentredFit:
    """The fit about the data's own centre, where offsets cost no digits."""

    shift: Floats  # Of [X, y].
    theta: Floats  # Over the shifted [1, X], for the shifted y.
    inverse_root: Floats  # R⁻¹, with a row of zeros for each column outside the basis.

    def __setstate__(self, state: dict[str, Floats]) -> None:
        if "whitener" in state:  # Its name in version 0.1.0.
            state["inverse_root"] = state.pop("whitener")
        vars(self).update(state)

    @property
    def rank(self) -> int:
        return int(self.inverse_root.shape[1])

    def residuals(self, block: Block) -> Floats:
        """Observation minus prediction, as statisticians have it."""
        fitted = times(block.X, self.theta[1:], self.shift[:-1])
        fitted += self.theta[0]
        np.subtract(block.y - self.shift[-1], fitted, out=fitted)
        return fitted

    def weighted_residuals(self, block: Block) -> Floats:
        residuals = self.residuals(block)
        return residuals if block.weights is None else block.weights * residuals

    def orthonormal(self, X: Matrix) -> Floats:
        """The rows of Q, before their weights."""
        q_rows = times(X, self.inverse_root[1:], self.shift[:-1])
        q_rows += self.inverse_root[0]
        return q_rows

    def directions(self, ones: Floats, slopes: Floats) -> Floats:
        """Combinations of the intercept and the slopes, in orthonormal coordinates."""
        shifted: Floats = np.hstack([ones, slopes - ones * self.shift[:-1]])
        return shifted @ self.inverse_root

    def coefficient_directions(self) -> Floats:
        """The `directions` of the intercept and of each slope."""
        directions = self.inverse_root.copy()
        directions[0] -= self.shift[:-1] @ directions[1:]
        return directions

    def chunks(self, block: Block) -> Iterator[tuple[Block, Floats]]:
        """Cache-sized runs of rows, each with its rows of Q."""
        for span in spans(len(block.y), len(self.theta), least=_MIN_CHUNK_ROWS):
            rows = block.rows(span.start, span.stop)
            yield rows, self.orthonormal(rows.X)


def precisions(block: Block) -> Floats | float:
    """The weight of one observation of each row."""
    if block.weights is None:
        return 1.0
    return block.weights if block.repeats is None else per_repeat(block.weights, block)


def per_repeat(values: Floats, block: Block) -> Floats:
    """Each row's value divided by its frequency weight."""
    if block.repeats is None:
        return values
    return np.divide(values, block.repeats, out=np.zeros_like(values), where=block.repeats > 0)


def leverages(block: Block, q_rows: Floats) -> Floats:
    return precisions(block) * np.einsum("ij,ij->i", q_rows, q_rows)  # type: ignore[no-any-return]


def one_minus_leverage(leverage: Floats, at_one: float) -> Floats:
    """1 - h, or `at_one` for a row that the fit is bound to pass through."""
    return np.where(leverage < 1 - _UNIT_LEVERAGE, 1 - leverage, at_one)


@dataclass(frozen=True, eq=False)
class Influence:
    """Regression diagnostics, with an entry for each row.

    Attributes
    ----------
    residuals : ndarray
        Observation minus prediction.
    leverage : ndarray
        The diagonal of the hat matrix.
    studentized_internal, studentized_external : ndarray
        Each residual over its standard deviation, estimated with the row and without it.
    cooks_distance : ndarray
        How far the fitted values would move without the row.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> zg.LinearRegression().fit(X, y).inference().influence(X, y).leverage.round(2)
    array([0.7, 0.3, 0.3, 0.7])
    """

    residuals: Floats
    leverage: Floats
    studentized_internal: Floats
    studentized_external: Floats
    cooks_distance: Floats


def influence_of(centred: CentredFit, block: Block, scale: float, df_resid: float) -> Influence:
    leverage = np.concatenate([leverages(*chunk) for chunk in centred.chunks(block)])
    residuals, unexplained = centred.residuals(block), one_minus_leverage(leverage, np.nan)
    with np.errstate(all="ignore"):  # An exact fit has nothing to studentise by.
        internal = residuals * np.sqrt(precisions(block) / (scale * unexplained))
        external = internal * np.sqrt((df_resid - 1) / (df_resid - internal**2))
        cooks = internal**2 * leverage / (unexplained * centred.rank)
    return Influence(residuals, leverage, internal, external, cooks)
