"""t, z and F tests, and intervals. An infinite number of degrees of freedom means the normal."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.least_squares.factor import TINY, lengths

_SINGULAR = 1e-12  # A variance this far below the largest is rounding.
_NEGLIGIBLE = 1e-6  # The share of an estimate's variance that may go unmeasured.
_CONTRADICTION = 1e-8  # Restrictions that imply each other agree on their values this well.


@dataclass(frozen=True, eq=False)
class TTest:
    """Estimates, each tested against its own value."""

    effect: Floats
    sd: Floats
    df: float
    against: Floats | float = 0.0

    @property
    def tvalue(self) -> Floats:
        with np.errstate(all="ignore"):
            return (self.effect - self.against) / self.sd

    @property
    def pvalue(self) -> Floats:
        return 2 * special.stdtr(self.df, -np.abs(self.tvalue))  # type: ignore[no-any-return]

    def conf_int(self, alpha: float = 0.05) -> Floats:
        if not 0 < alpha < 1:
            raise InputError(f"alpha must lie between 0 and 1, as 0.05 does; got {alpha!r}.")
        margin = -special.stdtrit(self.df, alpha / 2) * self.sd
        return np.column_stack([self.effect - margin, self.effect + margin])


@dataclass(frozen=True)
class FTest:
    fvalue: float
    df_num: int
    df_denom: float

    @property
    def pvalue(self) -> float:
        return float(special.fdtrc(self.df_num, self.df_denom, self.fvalue))

    def __str__(self) -> str:
        return f"F({self.df_num}, {self.df_denom:.10g}) = {self.fvalue:.6g}, p = {self.pvalue:.3g}"


class Covariance:
    """Of a fit in orthonormal coordinates. Every error and test comes from here, so they agree.

    A direction gets NaN if it leans on an `unmeasured` one, or if its variance is zero but for
    rounding, or negative, as two-way clustering can make it.
    """

    def __init__(self, meat: Floats, unmeasured: Floats, scale: float) -> None:
        self.meat, self.unmeasured = meat, unmeasured
        self._least = _SINGULAR * meat.diagonal().max(initial=scale)

    def deviations(self, directions: Floats) -> Floats:
        """The standard error of each row."""
        sizes, units = _normalised(directions)
        variances = np.einsum("ij,ij->i", units @ self.meat, units)
        variances[(variances <= self._least) & (sizes > 0)] = np.nan
        if self.unmeasured.size:
            variances[self._unmeasured_shares(units) > _NEGLIGIBLE] = np.nan
        return sizes * np.sqrt(variances)  # type: ignore[no-any-return]

    def is_unmeasured(self, directions: Floats) -> Array:
        return self._unmeasured_shares(_normalised(directions)[1]) > _NEGLIGIBLE

    def wald(self, directions: Floats, estimates: Floats, values: Floats, df: float) -> FTest:
        """Test that the rows' estimates all equal their values."""
        scale = lengths(directions.T)
        scale[scale == 0] = 1
        left, sizes, right = np.linalg.svd(directions / scale[:, None], full_matrices=False)
        kept = sizes > _SINGULAR  # A restriction that others imply does not count.
        left, goals = left[:, kept], values / scale
        if np.abs(goals - left @ (left.T @ goals)).max() > _CONTRADICTION * np.abs(goals).max():
            raise InputError("These restrictions contradict each other.")
        standard = left.T @ ((estimates - values) / scale) / sizes[kept]
        return self.orthonormal_wald(right[kept], standard, df)

    def orthonormal_wald(self, directions: Floats, gaps: Floats, df: float) -> FTest:
        """Test that `gaps` are zero. It is NaN unless their covariance is positive definite."""
        fvalue = math.nan
        is_measured = (
            not self.unmeasured.size or self._unmeasured_shares(directions).sum() <= _NEGLIGIBLE
        )
        if len(gaps) and is_measured and np.isfinite(self.meat).all():
            variances, axes, _ = lapack.dsyevd(directions @ self.meat @ directions.T)
            if variances[0] > self._least:
                fvalue = float(np.square(gaps @ axes) @ (1 / variances)) / len(gaps)
        return FTest(fvalue, len(gaps), df)

    def _unmeasured_shares(self, units: Floats) -> Floats:
        return np.square(units @ self.unmeasured).sum(axis=1)  # type: ignore[no-any-return]


def _normalised(directions: Floats) -> tuple[Floats, Floats]:
    """The rows' lengths, and the rows at length one, whose squares cannot overflow."""
    sizes = lengths(directions.T)
    return sizes, directions / (sizes[:, None] + TINY)
