"""The columns of a pandas or Polars frame, as arrays of numbers or as categories.

Dates become days since 1970, and durations days.
"""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from operator import getitem
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import pandas as pd

from zerogap.arrays import Array
from zerogap.data.distributed import collected
from zerogap.data.validation import EXACT_IN_FLOATS
from zerogap.errors import InputError
from zerogap.runtime.forks import with_polars

if TYPE_CHECKING:
    import polars as pl

DURATION = "duration"  # In place of a time zone, for a length of time.
_MAX_ENTRIES = 500_000_000  # 4 GB, which a few words of a formula could otherwise far exceed.
_FEW_PER_ROW = 50  # With no more numbers for each row, the table itself is what is large.
_PLAIN_LEVELS = str, int, float, tuple, np.number, np.bool_

# A NumPy array with NaN for what is missing, or a `pd.Categorical`. Whole numbers that neither
# int64 nor float64 can hold, such as long ids beside a gap, are an array of Python's own.
Values = Any


class Frame:
    """A data frame of any library. `lines` are its rows' line numbers, if it came from a file."""

    roles: Mapping[str, str] = {}  # The names of its "time" and "unit" columns, for `lag`.

    def __init__(self, data: Any, lines: "pl.Series | None" = None) -> None:
        self._lines = lines
        (data,) = collected(data=data)
        if isinstance(data, Mapping | pd.Series):
            data = pd.DataFrame({name: _as_column(values) for name, values in data.items()})
        elif not isinstance(data, pd.DataFrame):
            try:
                data = with_polars(_collected, data)
            except (TypeError, AttributeError):
                raise InputError(f"data must be a data frame, not {type(data).__name__}.") from None
        self.native, self.names = data, list(data.columns)
        self.index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
        self._taken: dict[str, Any] = {}  # pandas is slow to hand out a column.

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> Values:
        if (count := self.names.count(name)) != 1:
            fault = "There is no column" if count == 0 else "More than one column is named"
            raise InputError(
                f"{fault} {name!r}. The columns are: {', '.join(map(str, self.names))}."
            )
        return values_of(self._column(name))

    def locate(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"at row {row}" if self._lines is None else f"on line {self._lines[row]}"

    def _column(self, name: str) -> Any:
        if name not in self._taken:
            self._taken[name] = self.native[name]
        return self._taken[name]

    def series(self, name: str) -> Any:
        """The column in pandas, with its own type, for the methods of that type."""
        column = self._column(name)
        if isinstance(column, pd.Series):
            return with_pandas_times(column) if column.dtype == object else column
        series = pd.Series(column.to_numpy())
        if zone := getattr(column.dtype, "time_zone", None):
            return series.dt.tz_localize("UTC").dt.tz_convert(zone)
        return series

    def zone(self, name: str) -> str | None:
        """As `Days` has it, or None if the column holds neither dates nor durations."""
        if isinstance(self.native, pd.DataFrame) or self._column(name).dtype.is_temporal():
            return zone_of(self.series(name))
        return None

    def is_boolean(self, name: str) -> bool:
        """Whether the column holds truth values, which its `Values` hide if any is missing."""
        column = self._column(name)
        return (
            holds_booleans(column)
            if isinstance(column, pd.Series)
            else column.dtype.to_python() is bool
        )

    def select(self, names: list[str]) -> "Frame":
        """A copy, which later changes to the caller's frame do not reach."""
        if isinstance(self.native, pd.DataFrame) or not names:
            arrays = {name: self._column(name).array for name in names}
            return Frame(pd.DataFrame(arrays, self.index, copy=True))
        return Frame(with_polars(getitem, self.native, names))

    def held(self) -> "Frame":
        """Without a copy of any values, but safe from the caller's sorting or assigning columns."""
        is_pandas = isinstance(self.native, pd.DataFrame)
        return Frame(self.native.copy(deep=False), self._lines) if is_pandas else self

    def take(self, rows: Array) -> "Frame":
        if isinstance(self.native, pd.DataFrame):
            return Frame(self.native.iloc[rows])
        return Frame(with_polars(getitem, self.native, rows))


def _collected(data: Any) -> Any:
    return nw.from_native(data).lazy().collect().to_polars()


def _as_column(values: Any) -> Any:
    if isinstance(values, list | tuple) and are_long_integers(values):
        return np.array(values, object)  # pandas would make floats of those beside a gap.
    return [values] if np.ndim(values) == 0 else values


def values_of(column: Any) -> Values:
    """A column of any library as `Values`."""
    if type(column).__module__.startswith("polars"):
        column = with_polars(_from_polars, column)
    if np.ndim(column) != 1:
        return np.asarray(column, float)
    series = column if isinstance(column, pd.Series) else pd.Series(_as_column(column))
    if series.dtype in (np.float64, np.int64):
        return series.to_numpy()
    if series.dtype != np.int32 and are_long_integers(series):
        return _long_integers(series)
    if series.dtype == object:
        series = series.infer_objects()
    series = with_pandas_times(series)
    kind = series.dtype.kind
    if kind in "mM":
        moments = series.to_numpy(f"{kind}8[{series.dt.unit}]")  # In UTC, if they have a zone.
        return moments.view(f"m8[{series.dt.unit}]") / np.timedelta64(1, "D")
    if kind in "biu" and not series.hasnans:
        return series.to_numpy(bool if kind == "b" else np.int64)
    if kind in "biuf" or (kind == "O" and _holds_numbers(series)):
        return series.to_numpy(float, na_value=np.nan)
    return pd.Categorical(series)


def are_long_integers(values: Any) -> bool:
    """Whether these are whole numbers, gaps aside, that floats would round."""
    if pd.api.types.infer_dtype(values) not in ("integer", "integer-na", "decimal"):
        return False
    present = pd.Series(values, dtype=getattr(values, "dtype", object)).dropna()
    largest = 0 if present.empty else max(float(present.max()), -float(present.min()))
    if not EXACT_IN_FLOATS <= largest < np.inf:
        return False
    return present.dtype.kind in "iu" or all(value == int(value) for value in present)


def _long_integers(series: Any) -> Array:
    present = series.notna().to_numpy()
    values = np.full(len(series), np.nan, object)
    values[present] = list(map(int, series[present].tolist()))
    fits = present.all() and -(2**63) <= values.min() <= values.max() < 2**63
    return values.astype(np.int64) if fits else values


def holds_booleans(values: Any) -> bool:
    """Of an array or a pandas Series, which may have gaps."""
    if not isinstance(values, np.ndarray | pd.Series) or values.ndim != 1:
        return False
    if values.dtype == object:
        return bool(pd.api.types.infer_dtype(values) == "boolean")
    return bool(values.dtype.kind == "b")


def _holds_numbers(series: Any) -> bool:
    numeric = "boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"
    return pd.api.types.infer_dtype(series) in numeric


def _from_polars(column: Any) -> Any:
    import polars as pl

    if column.dtype in (pl.String, pl.Categorical):
        column = column.cast(pl.String)
        column = column.cast(pl.Enum(column.drop_nulls().unique().sort()))
    if isinstance(column.dtype, pl.Enum):
        codes = column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, pd.Index(column.dtype.categories.to_list()))
    is_whole = column.dtype.is_integer() or column.dtype.is_decimal()
    is_wider_than_numpys = str(column.dtype).endswith("Int128")
    if is_whole and (column.has_nulls() or is_wider_than_numpys):
        is_long = (column.cast(pl.Float64).abs() >= EXACT_IN_FLOATS).any()
        return column.to_list() if is_long else column.cast(pl.Float64).to_numpy()
    return column.to_numpy()


def is_missing(values: Values) -> Array:
    missing = np.asarray(pd.isna(values))
    return missing if missing.ndim == 1 else np.asarray(missing.any(axis=1))


def date_text(moment: datetime.date | pd.Period) -> str:
    stamp = moment.start_time if isinstance(moment, pd.Period) else pd.Timestamp(moment)
    return str(stamp.date() if stamp.time() == datetime.time() else stamp)


def with_pandas_times(series: Any) -> Any:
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
    series = with_pandas_times(series)
    if series.dtype.kind == "m":
        return DURATION
    if series.dtype.kind == "M":
        return str(getattr(series.dtype, "tz", ""))
    return None


def plain_level(level: Any) -> Any:
    """One that is an object, such as an interval of `pd.cut`, is known by its text."""
    if isinstance(level, _PLAIN_LEVELS):
        return level
    if isinstance(level, Decimal):
        return int(level) if level == level.to_integral_value() else float(level)
    return date_text(level) if isinstance(level, datetime.date | pd.Period) else str(level)


def require_room(n_rows: int, n_per_row: int) -> None:
    """Of the numbers that a formula adds to each row of its table."""
    if n_rows * n_per_row > _MAX_ENTRIES and n_per_row > _FEW_PER_ROW:
        raise InputError(
            f"The formula adds {n_per_row} numbers to each of {n_rows} rows; "
            f"the limit is {_MAX_ENTRIES} in all."
        )
