"""The meat of the sandwich when errors are correlated over time, in rows of any order.

Scores j periods apart get Bartlett's weight 1 - j/(lags + 1). Newey and West (1987) pair those of
one unit. Driscoll and Kraay (1998), "Consistent covariance matrix estimation with spatially
dependent panel data", first add up each period's, which allows any correlation between units.
"""

import numpy as np

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.formula.periods import Periods
from zerogap.inference.auxiliary import Auxiliary


def serial_meat(rows: Auxiliary, kind: str, lags: int | None) -> tuple[Floats, int, int]:
    """The meat, its lags and the number of periods. The rows' groups are periods, then units."""
    block = rows.block
    assert block.groups is not None
    if block.repeats is not None and kind != "DK":
        raise InputError(f"cov_type={kind!r} needs one row for each time, so no frequency weights.")
    periods, *units = block.groups[rows.present].T.astype(int)
    scores = (rows.q_rows() * rows.residuals[:, None])[rows.present]
    distinct, places = np.unique(periods, return_inverse=True)
    if len(distinct) < 2:
        raise InputError(f"cov_type={kind!r} needs at least two periods.")
    if lags is None:
        lags = int(len(distinct) ** 0.25)  # As fixest has it.
    if lags > (span := distinct[-1] - distinct[0]):
        raise InputError(f"maxlags is {lags}, but the rows span only {span + 1} periods.")
    if kind == "DK":
        totals = np.zeros((len(distinct), scores.shape[1]))
        np.add.at(totals, places, scores)
        scores, periods = totals, distinct
    panel = Periods(units[0] if units else np.zeros_like(periods), periods)
    meat = scores.T @ scores
    for lag in range(1, lags + 1):
        earlier = panel.earlier(lag)
        products = scores[earlier >= 0].T @ scores[earlier[earlier >= 0]]
        meat += (1 - lag / (lags + 1)) * (products + products.T)
    return meat, lags, len(distinct)
