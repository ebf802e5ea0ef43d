"""t, z and F tests, and intervals. An infinite number of degrees of freedom means the normal."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.least_squares.factor import lengths

_SINGULAR = 1e-12  # A variance this far below the largest is rounding.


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


def wald(directions: Floats, gaps: Floats, meat: Floats, df_denom: float) -> FTest:
    """Test that `gaps` are zero, given that their covariance is directions·meat·directionsᵀ."""
    scale = lengths(directions.T)
    scale[scale == 0] = 1
    left, values, right = np.linalg.svd(directions / scale[:, None], full_matrices=False)
    kept = values > _SINGULAR  # A restriction that others imply does not count.
    standard = left[:, kept].T @ (gaps / scale) / values[kept]
    return orthonormal_wald(right[kept], standard, meat, df_denom)


def orthonormal_wald(directions: Floats, gaps: Floats, meat: Floats, df_denom: float) -> FTest:
    """The same for orthonormal directions. Too few clusters leave it singular, and so NaN."""
    fvalue = math.nan
    if len(gaps) and np.isfinite(meat).all():
        variances, axes, _ = lapack.dsyevd(directions @ meat @ directions.T)
        if np.abs(variances).min() > _SINGULAR * variances[-1]:
            fvalue = float(np.square(gaps @ axes) @ (1 / variances)) / len(gaps)
    return FTest(fvalue, len(gaps), df_denom)
