"""The meat of the sandwich when errors are correlated over time.

Scores j periods apart get Bartlett's weight 1 - j/(lags + 1). Newey and West (1987), "A simple,
positive semi-definite, heteroskedasticity and autocorrelation consistent covariance matrix", pair
those of one unit. Driscoll and Kraay (1998), "Consistent covariance matrix estimation with
spatially dependent panel data", first add up each period's, which allows any correlation between
units.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.groups import numbered
from zerogap.data.products import spans
from zerogap.errors import InputError
from zerogap.inference.clusters import cluster_scores
from zerogap.inference.influence import CentredFit


def timed_meat(
    dataset: InMemory, centred: CentredFit, kind: str, lags: int | None
) -> tuple[Floats, int, int]:
    """The meat, its lags and the number of periods. The rows' groups are periods, then units."""
    if kind == "DK":
        ((groups, scores),) = cluster_scores(dataset, centred)
    else:
        block = dataset.whole
        assert block.groups is not None
        _require_single_rows(block, kind)
        scores = np.vstack([_scores(centred, *chunk) for chunk in centred.chunks(block)])
        groups = block.groups if block.weights is None else block.groups[block.weights > 0]
    periods, *units = groups.T.astype(np.int64)
    if (count := len(numbered(periods).labels)) < 2:
        raise InputError(f"cov_type={kind!r} needs at least two periods.")
    if lags is None:
        lags = int(count**0.25)  # As fixest has it.
    if lags > (span := np.ptp(periods)):
        raise InputError(f"maxlags is {lags}, but the rows span only {span + 1} periods.")
    # The units follow each other in time, too far apart to be paired.
    times = periods + units[0] * (span + lags + 1) if units else periods
    if (times[1:] < times[:-1]).any():
        order = times.argsort()
        times, scores = times[order], scores[order]
    return _bartlett_with_gaps(scores, times, lags), lags, count


def _require_single_rows(block: Block, kind: str) -> None:
    if block.repeats is not None:
        raise InputError(f"cov_type={kind!r} needs one row for each time, so no frequency weights.")


def _scores(centred: CentredFit, rows: Block, q_rows: Floats) -> Floats:
    """Those of the rows of positive weight, over `q_rows`."""
    q_rows *= centred.weighted_residuals(rows)[:, None]
    return q_rows if rows.weights is None else q_rows[rows.weights > 0]


def _bartlett_with_gaps(scores: Floats, times: Array, lags: int) -> Floats:
    """As `_bartlett`, at rising whole `times`. So a row's partners are among the `lags` before."""
    from scipy.sparse import csr_array

    half, steps = np.zeros((scores.shape[1],) * 2), np.arange(min(lags + 1, len(times)))
    for span in spans(len(times), len(steps)):
        earlier = np.arange(*span.indices(len(times)))[:, None] - steps
        is_before_start, earlier = earlier < 0, earlier.clip(0)
        weights = (1 - (times[span, None] - times[earlier]) / (lags + 1)).clip(0)
        weights[is_before_start], weights[:, 0] = 0.0, 0.5
        band = weights.ravel(), earlier.ravel(), np.arange(0, earlier.size + 1, len(steps))
        half += scores[span].T @ (csr_array(band, (len(earlier), len(times))) @ scores)
    return half + half.T


class _Segment(NamedTuple):
    """Consecutive rows, with the scores at either end that can still meet a neighbour's."""

    meat: Floats
    head: Floats
    tail: Floats


def hac_lags(maxlags: int | None, nobs: float) -> int:
    """By default, the rule of thumb of Newey and West."""
    lags = int(4 * (nobs / 100) ** (2 / 9) if maxlags is None else maxlags)
    if lags >= nobs:
        raise InputError(f"maxlags is {lags}, but there are only {nobs:.0f} rows.")
    return lags


def consecutive_meat(dataset: Dataset, centred: CentredFit, lags: int) -> Floats:
    """Rows are consecutive in time, and those of zero weight are absent."""
    segments = partial(_by_window, centred=centred, lags=lags)
    whole: _Segment = dataset.reduce(segments, partial(_join, lags=lags))
    return whole.meat


def _by_window(block: Block, centred: CentredFit, lags: int) -> _Segment:
    _require_single_rows(block, "HAC")

    def segment(rows: Block, q_rows: Floats) -> _Segment:
        scores = _scores(centred, rows, q_rows)
        return _Segment(_bartlett(scores, lags), scores[:lags], _last(scores, lags))

    return reduce(partial(_join, lags=lags), (segment(*chunk) for chunk in centred.chunks(block)))


def _bartlett(scores: Floats, lags: int) -> Floats:
    """Σ (1 - |s - t|/(lags + 1))·uₛuₜᵀ: that weight is the share of windows holding both rows."""
    totals = np.cumsum(np.pad(scores, [(lags + 1, lags), (0, 0)]), axis=0)
    windows = totals[lags + 1 :] - totals[: -lags - 1]
    return windows.T @ windows / (lags + 1)


def _join(left: _Segment, right: _Segment, lags: int) -> _Segment:
    joined = _bartlett(np.vstack([left.tail, right.head]), lags)
    across = joined - _bartlett(left.tail, lags) - _bartlett(right.head, lags)
    head, tail = np.vstack([left.head, right.head]), np.vstack([left.tail, right.tail])
    return _Segment(left.meat + right.meat + across, head[:lags], _last(tail, lags))


def _last(scores: Floats, count: int) -> Floats:
    return scores[max(len(scores) - count, 0) :]
