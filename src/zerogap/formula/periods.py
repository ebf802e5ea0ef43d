"""Each row's place in a panel: its unit, and its period as a whole number of steps.

The step is the longest that divides every difference between times, as in fixest, so a census of
every tenth year has no gaps. Dates that fall on one day of the month, or on its last, count months.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from zerogap.arrays import Array, Floats, Indices
from zerogap.data.groups import numbered
from zerogap.errors import InputError
from zerogap.formula.frames import DURATION, Frame, is_missing
from zerogap.formula.operators import Days, as_numbers, days_of_each

_OFF_STEP = 0.02  # Of a step. Months written as 1990.083 are this far from twelfths.
_MAX_PERIODS = 1 << 31  # With as many units, a row's key still fits in 64 bits.


@dataclass(frozen=True, eq=False)
class Periods:
    """No two rows have the same unit and period. Both are -1 where either is missing."""

    units: Indices
    periods: Indices

    @cached_property
    def _keys(self) -> pd.Index:
        keys = self.units * _MAX_PERIODS + self.periods
        return pd.Index(np.where(self.units < 0, -1 - np.arange(len(keys)), keys))

    def earlier(self, steps: int) -> Indices:
        """The row of the same unit that is so many periods before each, or else -1."""
        wanted = self.periods - steps
        rows = self._keys.get_indexer(self._keys - steps)
        return np.where((self.units >= 0) & (wanted >= 0) & (wanted < _MAX_PERIODS), rows, -1)

    def take(self, rows: Array) -> "Periods":
        return Periods(self.units[rows], self.periods[rows])


def periods_of(time: Any, unit: Any, frame: Frame, calendar: dict[str, Any]) -> Periods:
    """An empty `calendar` learns the step from these rows, and keeps it for later ones."""
    periods = period_numbers(time, frame, calendar)
    units = np.zeros(len(periods), int)
    if unit is not None:
        units = pd.factorize(unit if isinstance(unit, pd.Categorical) else np.asarray(unit))[0]
    units[periods < 0] = -1
    found = Periods(units, np.where(units < 0, -1, periods))
    if not np.diff(np.sort(found._keys)).all():  # Quicker than the hashing of `is_unique`.
        place = frame.locate(int(found._keys.duplicated().argmax()))
        if unit is None:
            raise InputError(
                f"The time {place} is an earlier row's too. In a panel, name the unit."
            )
        raise InputError(f"The unit and the time {place} are an earlier row's too.")
    return found


def period_numbers(time: Any, frame: Frame, calendar: dict[str, Any]) -> Indices:
    """Counted from the first of these rows' times; -1 for a missing one."""
    if isinstance(time, pd.Categorical):
        try:
            time = days_of_each(time, "")
        except (TypeError, ValueError):
            raise InputError("The time must hold numbers or dates, but it holds text.") from None
    present = ~is_missing(as_numbers(time))
    periods = np.full(len(present), -1)
    if not present.any():
        return periods
    codes, distinct = numbered(as_numbers(time)[present])
    distinct = distinct.astype(float)
    if not np.isfinite(distinct).all():
        raise InputError("The time cannot be infinite.")
    if isinstance(time, Days):
        distinct = _calendar_numbers(Days(distinct, time.zone), calendar)
    distinct = distinct - distinct[0]
    steps = distinct / calendar.setdefault("step", _step(distinct))
    if (uneven := (np.abs(steps - steps.round()) > _OFF_STEP) | (steps >= _MAX_PERIODS)).any():
        row = np.flatnonzero(present)[uneven[codes].argmax()]
        raise InputError(
            f"The time {frame.locate(int(row))} is not a whole number of steps from the first. "
            "Number the periods, and name that column as the time."
        )
    periods[present] = steps.round()[codes]
    return periods


def _calendar_numbers(times: Days, calendar: dict[str, Any]) -> Floats:
    """Months, or days by the local clock, where the dates count those; or else ticks."""
    moments = times.in_pandas()
    if "counts" not in calendar:
        if times.zone == DURATION or moments.dt.time.nunique() > 1:
            calendar["counts"] = "ticks"
        elif moments.dt.day.nunique() == 1 or moments.dt.is_month_end.all():
            calendar["counts"] = "months"
        else:
            calendar["counts"] = "days"
    if calendar["counts"] == "ticks":
        return np.asarray(times.ticks)
    local = moments.dt.tz_localize(None).to_numpy()
    return np.asarray(local.astype("M8[M]" if calendar["counts"] == "months" else "M8[D]"), float)


def _step(offsets: Floats) -> float:
    if not offsets[-1]:
        return 1.0
    if (offsets % 1 == 0).all():
        return float(np.gcd.reduce(offsets.astype(np.int64)))
    gaps = np.diff(offsets)
    return float(offsets[-1] / np.round(gaps / gaps.min()).sum())


def lagged(values: Any, rows: Indices) -> Any:
    """The values of those rows, and missing ones for -1."""
    if isinstance(values, Days):
        return Days(lagged(values.values, rows), values.zone)
    if isinstance(values, pd.Categorical):
        return values.take(rows, allow_fill=True)
    taken = np.asarray(values)[rows]
    taken = taken if taken.dtype == object else taken.astype(float)
    taken[rows < 0] = np.nan
    return taken
