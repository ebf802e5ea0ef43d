"""Arithmetic, comparisons and logic in a formula, on numbers, categories and dates.

A missing operand gives a missing result, and whole numbers neither overflow nor lose digits.
"""

import ast
import datetime
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zerogap.arrays import Array
from zerogap.formula.frames import DURATION, are_long_integers, date_text, values_of

MOMENTS = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period
_DAY = pd.Timedelta(days=1)
_TICKS_PER_DAY = 8_640_000_000  # Of 10 µs: float64 holds a count of days no more finely.
_ARITHMETIC: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_EXACT = ast.Add, ast.Sub, ast.FloorDiv, ast.Mod  # Long integers keep every digit in these.
_LOGIC: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
}
_ORDER = ast.Lt, ast.LtE, ast.Gt, ast.GtE
_CONNECTIVES = ast.BitAnd, ast.BitOr, ast.Invert


@dataclass(frozen=True, eq=False)
class Days:
    """Dates as days since 1970, or durations as days: one number or a column of them."""

    values: Any
    zone: str  # A time zone's name, "" for none, or DURATION.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return (np.array if copy else np.asarray)(self.values, dtype)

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
        return moments.rename_categories(date_text)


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


def operate(sign: type, operands: tuple[Any, ...], is_fitting: bool) -> Any:
    """A likely mistake is refused only while fitting, so that a stored formula keeps working."""
    if sign in _ORDER:
        operands = _ordered(operands)
    zones = [operand.zone for operand in operands if isinstance(operand, Days)]
    if zones or any(isinstance(operand, MOMENTS) for operand in operands):
        if is_fitting and sign in _LOGIC and _has_date_and_number(operands):
            raise ValueError(
                "it compares a date with a number. Write a date in quotes, as in "
                "t >= '2008-01-01', or count days from one, as in t - '2008-01-01' > 30."
            )
        return _operate_on_dates(sign, operands, zones[0] if zones else "")
    if is_fitting and sign in _LOGIC and set(map(_is_text, operands)) >= {True, False}:
        raise ValueError("it compares text with numbers, which are never equal.")
    if is_fitting and sign in _CONNECTIVES and not all(map(_is_true_or_false, operands)):
        raise ValueError("&, | and ~ need truth values, as in (a > 1) & (b > 2).")
    return _elementwise(sign, *operands)


def _elementwise(sign: type, *operands: Any) -> Any:
    if sign in (ast.Eq, ast.NotEq) and all(isinstance(one, pd.Categorical) for one in operands):
        both = operands[0].categories.union(operands[1].categories)  # Each batch has its own.
        operands = tuple(one.set_categories(both, ordered=False) for one in operands)
    if sign in _LOGIC:
        result = np.asarray(_LOGIC[sign](*map(_comparable, operands)))
        unknown = sum(pd.isna(operand) for operand in operands) > 0  # Never quietly false.
        return np.where(unknown, np.nan, result) if np.any(unknown) else result
    if sign is ast.BitXor:
        raise ValueError("write a power as a**2, not a^2.")
    if sign not in _ARITHMETIC:
        raise ValueError("a formula cannot hold this operator.")
    wide = float if sign in (ast.Mult, ast.Pow) else np.int64  # Whole numbers must not overflow.
    if sign in _EXACT and any(map(_is_long_integers, operands)):  # As in C(id // 100).
        exact = (
            one if _is_long_integers(one) else as_numbers(one).astype(object) for one in operands
        )
        return values_of(_ARITHMETIC[sign](*exact))
    result = _ARITHMETIC[sign](*(as_numbers(operand) + wide(0) for operand in operands))
    return result.item() if result.ndim == 0 else result


def _operate_on_dates(sign: type, operands: tuple[Any, ...], zone: str) -> Any:
    if any(isinstance(operand, pd.Categorical) for operand in operands):
        return _elementwise(sign, *operands)
    dated = [days_of(one, zone) if isinstance(one, (str, *MOMENTS)) else one for one in operands]
    if sign in _LOGIC:
        return _elementwise(sign, *(Days(one, zone).ticks for one in dated))
    result = _elementwise(sign, *dated)
    zones = [one.zone for one in dated if isinstance(one, Days) and one.zone != DURATION]
    if sign not in (ast.Add, ast.Sub):
        return result
    return Days(result, zones[0] if len(zones) == 1 else DURATION)


def _is_iso_date(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value) is not None


def _ordered(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """Dates that were read as text have no order until they are read as dates."""
    beside_date = any(map(_is_iso_date, operands))

    def ordered(values: Any) -> Any:
        if not isinstance(values, pd.Categorical) or values.ordered:
            return values
        if beside_date or all(map(_is_iso_date, values.categories)):
            return days_of_each(values, "")
        raise ValueError("text has no order, unless it is dates or an ordered category.")

    return tuple(map(ordered, operands))


def _has_date_and_number(operands: tuple[Any, ...]) -> bool:
    """2008 would count as days since 1970, which is July 1975."""
    has_date = any(isinstance(one, Days) and one.zone != DURATION for one in operands)
    return has_date and not all(
        isinstance(one, (Days, str, pd.Categorical, *MOMENTS)) for one in operands
    )


def _is_text(values: Any) -> bool | None:
    """None for what may equal text as well as other values."""
    if isinstance(values, pd.Categorical):
        kind = values.categories.inferred_type
        is_either = kind.startswith(("mixed", "datetime", "period", "empty"))
        return None if is_either else kind == "string"
    if isinstance(values, np.ndarray) and values.dtype.kind not in "biuf":
        return None
    return isinstance(values, str)


def _is_true_or_false(values: Any) -> bool:
    numbers = as_numbers(values)
    return numbers.dtype == bool or bool((np.isin(numbers, (0, 1)) | np.isnan(numbers)).all())


def _comparable(values: Any) -> Any:
    if isinstance(values, str | pd.Categorical) or _is_long_integers(values):
        return values
    return as_numbers(values)


def _is_long_integers(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == object and are_long_integers(values)


def as_numbers(values: Any) -> Array:
    array = one_column(values)
    if _is_long_integers(array):
        return array.astype(float)
    if array.dtype.kind not in "biuf":
        raise ValueError("it needs numbers, but is given text.")
    return array


def one_column(values: Any) -> Array:
    """Broadcasting anything wider could take memory for every pair of rows."""
    array = np.asarray(values, object if isinstance(values, str) else None)
    if array.ndim > 1:
        raise ValueError("it needs one column, but is given several.")
    return array
