"""Dates in a formula: days since 1970 that are known to be dates, so that text can name one."""

import datetime
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

DURATION = "duration"  # In place of a time zone, for a length of time.
MOMENTS = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period

_DAY = pd.Timedelta(days=1)
_TICKS_PER_DAY = 8_640_000_000  # Of 10 µs: float64 holds a count of days no more finely.


@dataclass(frozen=True, eq=False)
class Days:
    """One number or a column of them."""

    values: Any
    zone: str  # A time zone's name, "" for none, or DURATION.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype, copy=copy)

    @property
    def ticks(self) -> Any:
        """Equal for the same moment, in whatever unit it was given."""
        return np.round(np.multiply(self.values, float(_TICKS_PER_DAY)))

    def in_pandas(self) -> Any:
        microseconds = np.atleast_1d(self.ticks * 10).astype("m8[us]")
        if self.zone == DURATION:
            moments = pd.Series(microseconds)
        else:
            moments = pd.Series(np.datetime64(0, "us") + microseconds)
            if self.zone:
                moments = moments.dt.tz_localize("UTC").dt.tz_convert(self.zone)
        return moments if np.ndim(self.values) else moments[0]

    def as_categories(self) -> Any:
        """Named as dates, in their order."""
        moments = pd.Categorical(self.in_pandas())
        return moments.rename_categories([spelt(moment) for moment in moments.categories])


def spelt(moment: datetime.date | pd.Period) -> str:
    stamp = moment.start_time if isinstance(moment, pd.Period) else pd.Timestamp(moment)
    return str(stamp.date() if stamp.time() == datetime.time() else stamp)


def days_of(moment: Any, zone: str) -> Days:
    """Text, and a date without a time zone, are read in `zone`."""
    is_text = isinstance(moment, str)
    if isinstance(moment, datetime.timedelta | np.timedelta64) or (is_text and zone == DURATION):
        return Days(pd.Timedelta(moment) / _DAY, DURATION)
    if is_text and not re.match(r"\d{4}", moment):  # Else day and month could be either way round.
        raise ValueError(f"write the date {moment!r} with its year first, as in '2024-01-31'.")
    stamp = moment.start_time if isinstance(moment, pd.Period) else pd.Timestamp(moment)
    if stamp.tz is None and zone not in ("", DURATION):
        stamp = stamp.tz_localize(zone)
    days = (stamp.to_datetime64() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return Days(float(days), "" if stamp.tz is None else str(stamp.tz))


def days_of_each(moments: pd.Categorical, zone: str) -> Days:
    days = [days_of(moment, zone).values for moment in moments.categories]
    return Days(np.array([*days, np.nan])[moments.codes], zone)


def timed(series: Any) -> Any:
    """With pandas' own types for periods, `datetime.date` objects and Arrow's dates and times."""
    if series.dtype.kind in "biuf":
        return series
    if series.dtype == object:
        kind = pd.api.types.infer_dtype(series)
        if kind in ("date", "datetime"):
            zones = {getattr(moment, "tzinfo", None) for moment in series.dropna()}
            return pd.to_datetime(series, utc=len(zones) > 1)
        if kind == "period":
            series = series.infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.start_time
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind in "mM":
        arrow = series.array.__arrow_array__()
        return arrow.to_pandas(date_as_object=False).set_axis(series.index)
    return series


def zone_of(series: Any) -> str | None:
    """As `Days` has it, or None if the column holds neither dates nor durations."""
    series = timed(series)
    if series.dtype.kind == "m":
        return DURATION
    if series.dtype.kind == "M":
        return str(getattr(series.dtype, "tz", ""))
    return None
