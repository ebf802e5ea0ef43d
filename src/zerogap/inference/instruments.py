"""The tests of a two-stage least-squares fit: of its instruments' strength, need and validity.

All are worked out from the columns' coordinates in an orthonormal basis, with no pass over rows.
Wu (1973) and Hausman (1978), in the form of a regression on the first stages' residuals; Sargan
(1958); Cragg and Donald (1993). The threshold of ten is that of Staiger and Stock (1997).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from zerogap.arrays import Floats
from zerogap.inference.hypotheses import FTest
from zerogap.inference.result import ratio
from zerogap.text import for_stdout

WEAK_BELOW = 10
_EXPLAINED = 1e-7  # Of a regressor's length: the instruments leave nothing of it but rounding.


@dataclass(frozen=True)
class ChiSquaredTest:
    """A test whose statistic has a χ² distribution.

    Attributes
    ----------
    statistic : float
        Its value.
    df : int
        The degrees of freedom.
    pvalue : float
        The upper tail.

    Examples
    --------
    >>> import zerogap as zg
    >>> formula = "body_mass_g ~ 1 | species | flipper_length_mm ~ bill_length_mm + bill_depth_mm"
    >>> zg.ols(formula, zg.datasets.penguins()).sargan.df
    1
    """

    statistic: float
    df: int

    @property
    def pvalue(self) -> float:
        """The upper tail of the χ² distribution."""
        return float(special.chdtrc(self.df, self.statistic))

    def __str__(self) -> str:
        return for_stdout(chi_squared_line, self)


def chi_squared_line(test: ChiSquaredTest) -> str:
    return f"χ²({test.df}) = {test.statistic:.6g}, p = {test.pvalue:.3g}"


@dataclass(frozen=True, kw_only=True)
class InstrumentTests:
    endogenous: tuple[str, ...]
    instruments: tuple[str, ...]  # Those that are left out of the second stage.
    first_stage_f: tuple[FTest, ...]  # Of those instruments, with classical errors.
    first_stage_wald: tuple[FTest, ...] = ()  # The same under the fit's own covariance.
    cragg_donald: float
    wu_hausman: FTest
    sargan: ChiSquaredTest | None  # None without more instruments than endogenous regressors.

    @property
    def least_f(self) -> float:
        every = (test.fvalue for test in (*self.first_stage_f, *self.first_stage_wald))
        return float(np.fmin.reduce([self.cragg_donald, *every]))

    @property
    def are_weak(self) -> bool:
        return self.least_f < WEAK_BELOW


def remainder(columns: Floats, given: Floats) -> Floats:
    """The columns' residuals from least squares on the `given` ones, which are independent."""
    basis = np.linalg.qr(given)[0]
    return np.asarray(columns - basis @ (basis.T @ columns))


def instrument_tests(
    exogenous: Floats,
    instruments: Floats,
    endogenous: Floats,
    response: Floats,
    names: tuple[tuple[str, ...], tuple[str, ...]],
    nobs: float,
    n_absorbed: int,
) -> InstrumentTests:
    """From coordinates. `names` are those of the endogenous regressors and of the instruments."""
    Z, D, y = (remainder(part, exogenous) for part in (instruments, endogenous, response))
    (_, n_instruments), (_, n_endogenous) = Z.shape, D.shape
    df = nobs - n_absorbed - exogenous.shape[1]
    errors = remainder(D, Z)
    fitted, df_first, df_joint = D - errors, df - n_instruments, df - 2 * n_endogenous
    explained, left = _squares(fitted), _squares(errors)
    first = tuple(
        FTest(ratio(top * df_first, bottom * n_instruments), n_instruments, df_first)
        for top, bottom in zip(explained.tolist(), left.tolist(), strict=True)
    )
    basis, triangle = np.linalg.qr(fitted)
    # Cragg and Donald's statistic is the least F of any combination of the regressors.
    worst = np.linalg.norm(np.linalg.solve(triangle.T, errors.T), 2) ** 2
    hausman = math.nan
    if (left > _EXPLAINED**2 * explained).all():
        ordinary, joint = remainder(y, D), remainder(y, np.hstack([fitted, errors]))
        hausman = ratio(_squares(ordinary - joint) * df_joint, _squares(joint) * n_endogenous)
    residuals = y - D @ np.linalg.solve(triangle, basis.T @ y)
    sargan = nobs * ratio(_squares(residuals - remainder(residuals, Z)), _squares(residuals))
    n_spare = n_instruments - n_endogenous
    return InstrumentTests(
        endogenous=names[0],
        instruments=names[1],
        first_stage_f=first,
        cragg_donald=ratio(df_first, float(worst) * n_instruments),
        wu_hausman=FTest(float(hausman), n_endogenous, df_joint),
        sargan=ChiSquaredTest(float(sargan), n_spare) if n_spare else None,
    )


def _squares(columns: Floats) -> Any:
    return np.square(columns).sum(axis=0)
