"""Tests of what least squares assumes of its errors, with the defaults of R's lmtest.

Breusch and Pagan (1979), studentised as by Koenker (1981); Breusch (1978) and Godfrey (1978);
Durbin and Watson (1950), with exact p-values by numerical inversion; Ramsey's (1969) RESET;
Jarque and Bera (1980). Under precision weights, they test the residuals times the weights' roots.
"""

import math
from dataclasses import replace
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import integrate, special
from scipy.sparse import csr_array, eye_array

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.dataset import Block
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.formula.periods import Periods
from zerogap.inference.auxiliary import Auxiliary, effects_of, less_effects
from zerogap.inference.covariance import infer_block
from zerogap.inference.hypotheses import FTest
from zerogap.inference.influence import precisions
from zerogap.inference.result import ratio
from zerogap.inference.within import WithinInference

if TYPE_CHECKING:
    from zerogap.inference.ols import OlsResult

_EXACT_BELOW = 100  # Rows. With more, Durbin and Watson's statistic is taken as normal.
_NAMES = "Breusch-Pagan", "Breusch-Godfrey", "Durbin-Watson", "RESET", "Jarque-Bera"


class _Test(NamedTuple):
    statistic: float = math.nan
    df: float = math.nan
    df_denom: float = math.nan
    pvalue: float = math.nan
    note: str = ""


def _chi_squared(statistic: float, df: int, note: str = "") -> _Test:
    if not df:
        return _Test(note="The model leaves nothing for it to test.")
    return _Test(statistic, df, pvalue=float(special.chdtrc(df, statistic)), note=note)


def diagnose(result: "OlsResult", places: Periods | None, order: int) -> pd.DataFrame:
    """`places` are those of the fitted rows. Without them, the rows are in the order of time."""
    fit, tests = result.inference, _Residuals(result)
    if fit.is_exact or fit.df_resid <= 0:
        raise InputError("The fit passes through every row, which leaves no errors to test.")
    if isinstance(fit, WithinInference) and fit.instrument_tests:
        found = [_Test(note="It does not hold with instruments.")] * 4
    else:
        found = [tests.breusch_pagan(), *tests.serial(places, order), tests.reset()]
    return pd.DataFrame([*found, tests.jarque_bera()], list(_NAMES))


class _Residuals:
    def __init__(self, result: "OlsResult") -> None:
        self._result, self._fit, self._block = result, result.inference, result.block
        self._auxiliary = Auxiliary(self._fit, self._block)
        self._roots = self._auxiliary.roots[:, 0]
        raw = self._fit.centred.residuals(self._block) / math.sqrt(self._fit.scale)
        self._standard, self._weighted = raw * np.sqrt(precisions(self._block)), raw * self._roots
        repeats = 1.0 if self._block.repeats is None else self._block.repeats
        self._counts: Floats = np.where(self._roots > 0, repeats, 0.0)
        self._absorbed = self._fit.df_absorbed if isinstance(self._fit, WithinInference) else 0

    def _centred(self, values: Floats) -> Floats:
        return values - np.average(values, weights=self._counts)

    def breusch_pagan(self) -> _Test:
        """Does the variance change with the regressors or the effects?"""
        X, squares = self._block.X, self._centred(np.square(self._standard))
        total = float(self._counts @ np.square(squares))
        if self._absorbed:
            columns = np.column_stack([dense(X), squares])
            within = less_effects(columns, effects_of(self._fit), self._counts)
            X, squares = within[:, :-1], within[:, -1]
        settings = replace(self._fit.model.settings, fit_intercept=True)
        fit = infer_block(Block(X, squares, self._counts), settings)
        df = fit.df_model + max(self._absorbed - 1, 0)
        return _chi_squared(self._fit.nobs * max(1 - ratio(fit.ssr, total), 0), df)

    def reset(self) -> _Test:
        """Do the fitted values' squares and cubes add to the fit?"""
        fitted = np.where(self._roots > 0, self._result.fittedvalues.to_numpy(), 0)
        if self._fit.has_constant or self._absorbed:  # The span is the same, with more digits.
            fitted = self._centred(fitted)
        fitted = fitted / (np.abs(fitted).max() or 1)
        squares, count = self._explained(np.column_stack([fitted**2, fitted**2 * fitted]))
        df = self._fit.df_resid - count
        if not count or df <= 0:
            return _Test(note="The model leaves nothing for it to test.")
        test = FTest(ratio(squares * df, (self._fit.df_resid - squares) * count), count, df)
        return _Test(test.fvalue, count, df, test.pvalue)

    def jarque_bera(self) -> _Test:
        """Are the skewness and the kurtosis those of a normal distribution?"""
        errors = self._centred(self._standard)
        powers = (squares := np.square(errors)), squares * errors, np.square(squares)
        second, third, fourth = (np.average(power, weights=self._counts) for power in powers)
        excess = third**2 / second**3 + (fourth / second**2 - 3) ** 2 / 4
        return _chi_squared(self._fit.nobs / 6 * excess, 2)

    def _explained(self, columns: Floats) -> tuple[float, int]:
        """The squares that further columns explain, in residual variances, and their rank."""
        axes = self._auxiliary.new_axes(columns)
        return float(np.square(self._weighted @ axes).sum()), axes.shape[1]

    def serial(self, places: Periods | None, order: int) -> list[_Test]:
        if self._block.repeats is not None:
            return [_Test(note="Repeated rows have no order in time.")] * 2
        if places is None and self._absorbed:
            return [_Test(note="With absorbed effects, it needs the time and the unit.")] * 2
        present = self._roots > 0
        if places is None:
            places = Periods(np.zeros(len(present), int), present.cumsum() - 1)
        places = Periods(np.where(present, places.units, -1), places.periods)
        if order > np.ptp(places.periods):
            raise InputError(f"order is {order}, but the rows span fewer periods.")
        return [self._breusch_godfrey(places, order), self._durbin_watson(places)]

    def _breusch_godfrey(self, places: Periods, order: int) -> _Test:
        """Do earlier residuals explain later ones? One that is not there counts as zero."""
        padded, roots = np.append(self._weighted, 0), np.where(self._roots > 0, self._roots, 1)
        lags = [padded[places.earlier(lag)] / roots for lag in range(1, order + 1)]
        squares, count = self._explained(np.column_stack(lags))
        note = "Units' effects make it reject too often in a short panel." if self._absorbed else ""
        return _chi_squared(self._fit.nobs * squares / self._fit.df_resid, count, note)

    def _durbin_watson(self, places: Periods) -> _Test:
        """The p-value is against positive correlation."""
        earlier, fit, design = places.earlier(1), self._fit, self._result.design
        pairs = np.flatnonzero(earlier >= 0), earlier[earlier >= 0]
        if not len(pairs[0]):
            return _Test(note="No two rows are one period apart.")
        changes = self._weighted[pairs[0]] - self._weighted[pairs[1]]
        statistic = float(changes @ changes / fit.df_resid)
        if set(design.response_columns) & set(design.columns):
            return _Test(statistic, note="Its p-value does not hold beside a lag of the response.")
        largest = max(effects_of(fit), key=itemgetter(1), default=None)
        if (axes := self._auxiliary.effect_axes(largest and largest[0])) is None:
            return _Test(statistic, note="The effects have too many levels for its p-value.")
        Q = [np.hstack([self._auxiliary.q_rows(), axes])]
        if largest:  # Its indicators are orthogonal as they are, and so can stay sparse.
            codes, roots = largest[0], self._roots
            units = roots / np.sqrt(np.bincount(codes, np.square(roots)))[codes]
            Q.append(csr_array((units, codes, np.arange(len(codes) + 1))))
        return _Test(statistic, pvalue=_durbin_watson_tail(statistic, pairs, Q, self._roots > 0))


def _durbin_watson_tail(
    statistic: float, pairs: tuple[Array, Array], Q: list[Matrix], present: Array
) -> float:
    """The chance that eᵀAe/eᵀe is lower, for A = ΔᵀΔ and normal e orthogonal to Q's blocks."""
    identity = eye_array(len(present), format="csr")
    differences = (identity[pairs[0]] - identity[pairs[1]])[:, present]
    A, Q = differences.T @ differences, [block[present] for block in Q]
    n_rows, rank = A.shape[0], sum(block.shape[1] for block in Q)
    if n_rows < _EXACT_BELOW:
        rest = np.linalg.qr(np.hstack(list(map(dense, Q))), "complete")[0][:, rank:]
        return _chance_of_negative(np.linalg.eigvalsh(rest.T @ (A @ rest)) - statistic)
    moved, df = [A @ block for block in Q], n_rows - rank
    inner = [[block.T @ image for image in moved] for block in Q]
    trace = A.trace() - sum(row[place].trace() for place, row in enumerate(inner))
    squares = _squares([A]) - 2 * _squares(moved) + sum(map(_squares, inner))
    variance = 2 * (squares - trace**2 / df) / (df * (df + 2))
    return float(special.ndtr(ratio(statistic - trace / df, math.sqrt(max(variance, 0)))))


def _squares(matrices: list[Matrix]) -> float:
    entries = (matrix.data if is_sparse(matrix) else matrix for matrix in matrices)
    return float(sum(np.vdot(each, each) for each in entries))


def _chance_of_negative(weights: Floats) -> float:
    """Of a sum of independent χ²(1) variables with these weights."""
    if not weights.min() < 0 < weights.max():  # The statistic can have only one value.
        return math.nan
    # Along Re s = c, the inversion integral of the moment-generating function is the tail itself.
    # Its least value on the real axis is the best c: small tails then keep their digits.
    grid = np.linspace(0, 1, 200)[1:-1] / (2 * weights.min())

    def log_integrand(s: complex) -> complex:
        return complex(-np.log(1 - 2 * s * weights).sum() / 2 - np.log(-s))

    centre = min(grid, key=lambda s: log_integrand(s).real)
    peak = log_integrand(centre)
    area, _ = integrate.quad(
        lambda t: np.exp(log_integrand(centre * (1 - 1j * t)) - peak).real, 0, np.inf, limit=200
    )
    return min(float(-centre * area * math.exp(peak.real) / math.pi), 1.0)
